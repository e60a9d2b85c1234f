"""The executors that suites are run on. Workers are slow to start, so tests share theirs."""

import contextlib
import os
import signal
import tempfile
import time
from functools import cache
from pathlib import Path

import pytest

from streamflow import Conf, Context

RAY = pytest.param("ray", marks=pytest.mark.ray)
REMOTE = ["local[2]", RAY]
EXECUTORS = ["local", "3 partitions", *REMOTE]

resources = contextlib.ExitStack()  # closed at the end of the session


def partitioned(count):
    """In this process."""
    return Context(conf=Conf().set("spark.default.parallelism", count))


def context_for(executor):
    if executor.endswith(" partitions"):
        return partitioned(int(executor.split()[0]))
    return Context() if executor == "local" else _shared(executor)


def new_context(master, **options):
    """With two workers of its own."""
    if master == "ray":
        ray_cluster()
        options = {"workers": 2} | options
    return Context(master, **options)


@cache
def _shared(master):
    context = resources.enter_context(new_context(master))
    context.range(1).map(abs).count()  # starts them, which must not be done on a test's loop
    return context


def private_ray(home):
    """The environment for a Ray that stays on loopback, and tells nobody of itself.

    Even without usage statistics, a head asks clouds' metadata addresses where it is running,
    unless this file says.
    """
    Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return {
        "HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, that means loopback
        "RAY_health_check_initial_delay_ms": "0",
        "RAY_health_check_period_ms": "1000",
    }


@cache
def ray_cluster():
    """Joined by this process. Its head has CPUs for every test's workers."""
    patch = resources.enter_context(pytest.MonkeyPatch.context())
    for name, value in private_ray(resources.enter_context(tempfile.TemporaryDirectory())).items():
        patch.setitem(os.environ, name, value)
    import ray
    from ray.cluster_utils import Cluster

    cluster = Cluster()
    resources.callback(cluster.shutdown)
    cluster.add_node(num_cpus=12, include_dashboard=False, node_ip_address="127.0.0.1")
    ray.init(cluster.address)
    resources.callback(ray.shutdown)
    return cluster


def worker_ids(context):
    count = context.defaultParallelism
    return context.range(count, numSlices=count).map(lambda _: os.getpid()).collect()


def die_once(marker, how=signal.SIGKILL):
    """Ends the worker that calls it, unless one has done so before."""
    with contextlib.suppress(FileExistsError):
        marker.touch(exist_ok=False)
        os.kill(os.getpid(), how)


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except FileNotFoundError, ProcessLookupError:
        return True


def wait_until(condition):
    deadline = time.monotonic() + 50
    while not condition():
        assert time.monotonic() < deadline, "it did not come about"
        time.sleep(0.01)

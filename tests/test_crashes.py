"""A crash before and after every durable step, and real kills."""

import asyncio
import copy
import itertools
import os
import shutil
import socket
import sys
import textwrap
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from operator import add, sub

import polars as pl
import pytest

from streamflow import Context, StreamingContext
from streamflow.checkpoint import MemoryStore, chains, compactor, journal, layout
from streamflow.checkpoint.inspection import Inspection
from streamflow.core import disk
from streamflow.receivers import Receiver
from streamflow.testing import ManualClock
from tests.executors import EXECUTORS, context_for, ray_cluster
from tests.helpers import Crash, CrashingStore, collected, flat, process, running_sum, turns
from tests.test_docs import ROOT

PAIRS = [[("a", 1), ("b", 2), ("c", 1)], [("a", -1)], [], [("b", 3), ("d", 1)], [("a", 5)]]
NEVER = 10**9


def session(key, value, state):
    if state.isTimingOut():
        return key, state.get()
    state.update([*(state.getOption() or []), value])
    return None


class InlineLane:
    """Holds the loop during each call, so that the journal's steps always come in one order."""

    def __init__(self, name): ...

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_): ...

    async def run(self, function, *args):
        with ThreadPoolExecutor(1) as thread:  # where workers may be waited for
            return thread.submit(function, *args).result()


class World:
    """A store and two file outputs, whose durable steps are counted together."""

    def __init__(self, directory, monkeypatch, master):
        self.directory, self.store, self.delivered = directory, CrashingStore(NEVER), set()
        self.masters = itertools.cycle([master, "local", master, "3 partitions", "2 partitions"])
        self.compactions, publish = [], disk.publish

        def crashing_publish(draft, target):
            self.store.step()
            publish(draft, target)
            self.store.step()

        monkeypatch.setattr(disk, "publish", crashing_publish)
        monkeypatch.setattr(disk, "sync", lambda path: None)  # no power is cut here
        monkeypatch.setattr(journal, "Lane", InlineLane)
        monkeypatch.setattr(
            compactor, "Lane", lambda name: self.compactions.append(1) or InlineLane(name)
        )
        monkeypatch.setattr(chains, "_SMALL_BYTES", 0)  # so that these few keys are compacted

    def reset(self):
        shutil.rmtree(self.directory, ignore_errors=True)
        self.store.blobs, self.delivered = {}, set()

    def build(self, ssc):
        pairs = ssc.queueStream(PAIRS)
        totals = pairs.updateStateByKey(lambda new, old: running_sum(new, old) or None)
        totals.union(pairs.mapWithState(session, 2)).saveAsJsonFiles(self.directory / "state")
        pairs.reduceByKeyAndWindow(add, sub, 2).changes().saveAsTextFiles(self.directory / "sums")
        pairs.window(3, 2).foreachRDD(
            lambda b: self.delivered.add((b.batchId, b.time, *sorted(b.collect())))
        )

    def crashes(self, steps):
        """Run the job, and say whether it had more than `steps` steps."""
        ssc = StreamingContext(context_for(next(self.masters)), clock=ManualClock())
        ssc.checkpoint(self.store)
        self.build(ssc)
        self.store.steps = steps
        with suppress(Crash):
            asyncio.run(ssc.run(availableNow=True))
        return self.store.steps < 0

    def output(self):
        read = Context().textFile
        files = {path.name: sorted(read(path).collect()) for path in self.directory.iterdir()}
        return files, self.delivered


@pytest.fixture(params=EXECUTORS[1:])
def master(request):
    """Runs take turns on it and in this process, so each finds the other's checkpoint."""
    return request.param


@pytest.fixture
def world(tmp_path, monkeypatch, master):
    return World(tmp_path / "output", monkeypatch, master)


@pytest.mark.slow
@pytest.mark.parametrize("steps_of_recovery", [[], [0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 14]])
def test_a_crash_at_any_step_changes_no_output(world, master, steps_of_recovery):
    world.crashes(NEVER)
    expected, step_count = copy.deepcopy(world.output()), NEVER - world.store.steps
    assert '["c",[1]]' in expected[0]["state-3000"]  # a timeout
    assert step_count > 80
    assert world.compactions
    for steps in range(
        0, step_count, 7 if steps_of_recovery else 3 if master in ("local[2]", "ray") else 1
    ):
        world.reset()
        world.crashes(steps)
        for more in steps_of_recovery:
            world.crashes(more)
        assert not world.crashes(NEVER)
        assert world.output() == expected, steps
        saved = layout.read_contents(world.store.blobs).chains
        in_use = {name for operator, chain in saved.items() for name in chain.names(operator)}
        assert world.store.blobs.keys() == in_use | {"manifest", "plan"}


class Framed(World):
    def build(self, ssc):
        frames = ssc.queueStream(PAIRS).toFrames()
        for name, rows in (("running", frames), ("window", frames.window(2))):
            sums = rows.aggregate(by="column_0", total=("column_1", "sum"))
            sums.changes().saveAsParquetFiles(self.directory / name)

    def output(self):
        paths = self.directory.iterdir()
        return {path.name: sorted(pl.read_parquet(path / "*.parquet").rows()) for path in paths}


@pytest.mark.slow
def test_a_crash_at_any_step_changes_no_output_of_frames(tmp_path, monkeypatch, master):
    world = Framed(tmp_path / "output", monkeypatch, master)
    world.crashes(NEVER)
    expected, step_count = world.output(), NEVER - world.store.steps
    assert expected["window-3000"] == [("a", -1), ("b", None), ("c", None)]
    for steps in range(0, step_count, 2 if master == "3 partitions" else 7):
        world.reset()
        world.crashes(steps)
        world.crashes(steps % 9)
        assert not world.crashes(NEVER)
        assert world.output() == expected, steps


class Enriching(World):
    """Whether a record's enrichment fails changes from one call to the next."""

    calls = itertools.count()

    async def enrich(self, number):
        if next(self.calls) % 3 == 0:
            raise ConnectionError
        return number

    def build(self, ssc):
        results, failures = ssc.queueStream([range(4), range(4, 8)]).tryMapAsync(self.enrich)
        results.saveAsTextFiles(self.directory / "enriched")
        failures.map(lambda failure: failure.record).saveAsTextFiles(self.directory / "failed")


def test_a_flaky_enrichers_records_each_reach_one_of_its_two_sinks(tmp_path, monkeypatch, master):
    world = Enriching(tmp_path / "output", monkeypatch, master)
    world.crashes(NEVER)
    for steps in range(NEVER - world.store.steps):
        world.reset()
        assert world.crashes(steps)
        world.crashes(steps % 7)
        assert not world.crashes(NEVER)
        assert sorted(map(int, flat(world.output()[0].values()))) == list(range(8)), steps


class FlakyStore(MemoryStore):
    """One write goes wrong, and the store works on. Bases are slow, so one is often under way."""

    def __init__(self, failing, takes_effect):
        super().__init__()
        self._writes, self._failing, self._takes_effect = itertools.count(), failing, takes_effect

    async def write(self, put, delete=()):
        fails = next(self._writes) == self._failing
        await turns(200 if all(name.startswith("state/") for name in put) else 1)
        if self._takes_effect or not fails:
            await super().write(put, delete)
        if fails:
            raise Crash


class Acknowledging(Receiver):
    def __init__(self):
        self._numbers, self.acknowledged = itertools.count(), set()

    async def receive_available(self, intake):
        while len(self.acknowledged) < 12:
            await intake.push(number := next(self._numbers))
            await intake.logged()
            self.acknowledged.add(number)

    receive = receive_available


@pytest.mark.parametrize("takes_effect", [False, True])
def test_one_failed_write_loses_no_acknowledged_record_and_doubles_none(monkeypatch, takes_effect):
    monkeypatch.setattr(chains, "_SMALL_BYTES", 0)
    for failing in range(40):
        ssc = StreamingContext(clock=ManualClock(), maxBatchBytes=1)
        ssc.checkpoint(FlakyStore(failing, takes_effect))
        pairs = ssc.receiverStream(receiver := Acknowledging()).map(lambda n: (n, 1))
        counts = collected(pairs.mapWithState(count_on).stateSnapshots())
        for _ in range(2):
            with suppress(Crash):
                asyncio.run(ssc.run(availableNow=True))
        assert dict(counts[-1]).keys() >= receiver.acknowledged
        assert set(dict(counts[-1]).values()) == {1}


def count_on(key, one, state):
    state.update((state.getOption() or 0) + one)


@pytest.mark.parametrize("masters", ["local local[2]", pytest.param("ray", marks=pytest.mark.ray)])
def test_twenty_kills_lose_and_double_nothing(masters):
    settings = {"MASTERS": masters}
    if masters == "ray":
        settings["RAY_ADDRESS"] = ray_cluster().address
    command = sys.executable, "-m", "tests.kills", "20"
    with process(*command, cwd=ROOT, env=os.environ | settings) as harness:
        output, errors = harness.communicate()
    assert (harness.returncode, errors) == (0, "")
    assert output.startswith("20 kills")


def test_the_log_has_all_that_a_socket_gave_while_the_sink_was_blocked(tmp_path):
    program = f"""
        import sys, threading
        from streamflow import StreamingContext

        ssc = StreamingContext(batchDuration=0.01)
        ssc.checkpoint({str(tmp_path)!r})
        lines = ssc.socketServerStream(0)
        blocks = sys.argv[1] == "block"
        lines.foreachRDD(lambda rdd: threading.Event().wait() if blocks else rdd.foreach(print))
        ssc.start()
        print(lines.port if blocks else "", file=sys.stderr, flush=True)
        ssc.awaitTermination() if blocks else ssc.stop()
    """
    command = sys.executable, "-c", textwrap.dedent(program)
    with (
        process(*command, "block") as job,
        socket.create_connection(("127.0.0.1", int(job.stderr.readline()))) as sender,
    ):
        for count in range(1, 21):
            sender.sendall(b"%d\n" % count)
            while logged_records(tmp_path) < count:
                time.sleep(0.01)
    with process(*command, "print") as job:
        assert job.communicate()[0].split() == [str(count) for count in range(1, 21)]


def logged_records(path):
    (source,) = Inspection(path).summary()["sources"].values()
    return source["logged_records"]

"""Whole programs on workers: under `python`, and under `streamflow run`."""

import os
import secrets
import signal
import socket
import sys
import textwrap

import pytest

from tests.executors import RAY, has_ended, private_ray, ray_cluster, wait_until
from tests.helpers import free_port, process

RUN = sys.executable, "-m", "streamflow", "run"

COUNTER = """
    import sys
    from dataclasses import dataclass
    from streamflow import Context, StreamingContext

    @dataclass
    class Total:
        count: int = 0

    def update(new, old):
        seen.add(len(new))
        return Total(len(new) + (old or Total()).count)

    print("loaded", flush=True)
    sc = Context(sys.argv[1] if sys.argv[1:] else "local", workers=2)
    seen = sc.accumulator(0)
    ssc = StreamingContext(sc, 0.05)
    ssc.checkpoint("state")
    totals = ssc.textFileStream("in").map(lambda word: (word, 1)).updateStateByKey(update)
    totals.foreachRDD(lambda rdd: print(sorted(rdd.collect()), seen.value, flush=True))
"""


def script(home, text, name="app.py"):
    (home / name).write_text(textwrap.dedent(text))


def finished(home, *command, **options):
    with process(*command, cwd=home, **options) as running:
        output, errors = running.communicate()
    return running.returncode, output.splitlines(), errors


def environment(master):
    return os.environ | ({"RAY_ADDRESS": ray_cluster().address} if master == "ray" else {})


@pytest.mark.parametrize("name", ["local[2]", RAY])
def test_a_script_without_a_guard_goes_on_from_its_checkpoint_anywhere(tmp_path, name):
    script(tmp_path, COUNTER + "    import asyncio; asyncio.run(ssc.run(availableNow=True))")
    script(tmp_path, COUNTER, "job.py")
    (tmp_path / "in").mkdir()
    commands = [(sys.executable, "app.py", master) for master in (name, "local", name)]
    commands.insert(1, (*RUN, "job.py", "--master", name, "--available-now"))
    for count, command in enumerate(commands, 1):
        (tmp_path / "in" / str(count)).write_text("a\nb\n")
        status, lines, errors = finished(tmp_path, *command, env=environment(name))
        shown = f"[('a', Total(count={count})), ('b', Total(count={count}))] 2"
        assert (status, lines) == (0, ["loaded", shown]), errors


@pytest.mark.parametrize("name", ["local[2]", RAY])
def test_no_worker_outlives_a_killed_driver(tmp_path, name):
    script(
        tmp_path,
        f"""
        import os, re
        from streamflow import Context

        def hold_the_gil(_):
            open(f"worker {{os.getpid()}}".join([{str(tmp_path) + "/"!r}, ""]), "w").close()
            re.match("(a+)+b", "a" * 99)

        Context({name!r}, workers=2).range(2).foreach(hold_the_gil)
        """,
    )
    with process(sys.executable, "app.py", cwd=tmp_path, env=environment(name)) as driver:
        wait_until(lambda: len(list(tmp_path.glob("worker *"))) == 2)
        driver.kill()
        wait_until(lambda: all(has_ended(p.name.split()[1]) for p in tmp_path.glob("worker *")))


HABITS = """
    import decimal, functools, sys
    from random import random

    import settings

    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    @functools.singledispatch
    def kind(value):
        return "other"

    kind.register(int, lambda value: "int")

    class Lazy:
        @functools.cached_property
        def third(self):
            return str(decimal.Decimal(1) / 3)

    two = settings.sc.range(2)
    decimal.DefaultContext.prec = 3
    print(two.map(lambda n: (fibonacci(50), kind(n), Lazy().third, sys.argv[1:])).first())
    print(len({*two.map(lambda _: random()).collect(), *two.map(lambda _: random()).collect()}))
    print(two.map(lambda n: settings.seen.add(1) or settings.LIMIT).sum(), settings.seen.value)
"""


def test_a_scripts_usual_habits_work_on_workers(tmp_path):
    script(tmp_path, HABITS)
    settings = "import streamflow; sc = streamflow.Context('local[2]'); seen = sc.accumulator(0)"
    script(tmp_path, settings + "; LIMIT = 3", "settings.py")
    expected = ["(12586269025, 'int', '0.333', ['word'])", "4", "6 2"]
    assert finished(tmp_path, sys.executable, "app.py", "word") == (0, expected, "")


ANNOTATED = """
    import threading
    from dataclasses import dataclass
    from typing import TYPE_CHECKING, NamedTuple
    from streamflow import Context

    if TYPE_CHECKING:
        from decimal import Decimal

    stays_here = threading.Lock()

    class Price(NamedTuple):
        amount: Decimal

    @dataclass
    class Chain:
        price: Price
        rest: Chain | None = None

        def last(self) -> Decimal:
            return self.rest.last() if self.rest else self.price.amount

    def chain(n: Decimal, *, step: Decimal = 1) -> Chain:
        return Chain(Price(n), chain(n - step) if n > 7 else None)

    with Context("local[2]") as sc:
        print(sc.parallelize([9, 3]).map(chain).map(Chain.last).collect())
"""


def test_annotations_may_name_what_is_defined_later_or_never(tmp_path):
    script(tmp_path, ANNOTATED)
    assert finished(tmp_path, sys.executable, "app.py") == (0, ["[7, 3]"], "")


TYPED = """
    import xml
    from dataclasses import dataclass
    from typing import TYPE_CHECKING, NewType, TypedDict
    from pydantic import BaseModel, TypeAdapter
    from streamflow import Context

    if TYPE_CHECKING:
        import xml.dom.minidom
        from decimal import Decimal

    type Tree[T] = T | list[Tree[T]]
    type Money = Decimal
    Id = NewType("Id", int)

    class Order(TypedDict):
        id: Id
        parts: Tree[int]

    @dataclass(slots=True)
    class Slotted:
        count: int

    class Outer(BaseModel):
        inner: Inner

    class Inner(BaseModel):
        count: int

    def parse[T: Decimal, *Rest](n: T, *_: *Rest, node: xml.dom.minidom.Node = None) -> Money:
        order = TypeAdapter(Order).validate_python({"id": n, "parts": [n, [n]]})
        return order, TypeAdapter(Slotted).validate_python({"count": n}), Outer(inner={"count": n})

    with Context("local[2]") as sc:
        print(*sc.parallelize(["2"]).map(parse).first(), sep="\\n")
"""


def test_a_scripts_types_arrive_whole(tmp_path):
    script(tmp_path, TYPED)
    expected = ["{'id': 2, 'parts': [2, [2]]}", "Slotted(count=2)", "inner=Inner(count=2)"]
    assert finished(tmp_path, sys.executable, "app.py") == (0, expected, "")


SERVER = """
    import sys
    from streamflow import StreamingContext

    def make():
        ssc = StreamingContext(batchDuration=3600)
        ssc.checkpoint("not this one")
        ssc.socketServerStream(int(sys.argv[1])).map(int).foreachRDD(lambda r: print(r.collect()))
        return ssc
"""


def connected(port):
    with socket.socket() as sender:
        wait_until(lambda: sender.connect_ex(("127.0.0.1", port)) == 0)
        return sender.dup()


@pytest.mark.parametrize(
    ("target", "ending"),
    [
        ("app.py:make", ""),
        ("app.py", "    job = make()\n    if __name__ == '__main__': sys.exit(9)"),
        ("app.py", "    if __name__ == '__main__': import asyncio; asyncio.run(make().run())"),
        ("app.py", "    job = make(); job.start(); job.awaitTermination()"),
    ],
)
def test_sigterm_drains_the_job(tmp_path, target, ending):
    script(tmp_path, SERVER + ending)
    options = "--master", "local[2]", "--checkpoint", "state", "--", str(port := free_port())
    with process(*RUN, target, *options, cwd=tmp_path) as job, connected(port) as sender:
        sender.sendall(b"1\n2\n")
        job.send_signal(signal.SIGTERM)
        assert (job.communicate()[0], job.returncode) == ("[1, 2]\n", 0)
    assert {path.name for path in tmp_path.iterdir()} - {"__pycache__"} == {"app.py", "state"}


def test_a_signal_that_comes_twice_at_once_is_one(tmp_path):
    text = """
        import os, time, streamflow

        def signal_twice(batch):
            for _ in range(2):
                os.kill(os.getpid(), 15)
                time.sleep(0.005)

        ssc = streamflow.StreamingContext(batchDuration=0.3)
        ssc.pushStream().foreachRDD(signal_twice)
    """
    script(tmp_path, text)
    with process(*RUN, "app.py", cwd=tmp_path) as job:
        assert "finishing the records" in job.communicate()[1]
    assert job.returncode == 0


def test_a_checkpoint_under_the_guard_is_not_dropped_in_silence(tmp_path):
    text = """
        from streamflow import StreamingContext
        ssc = StreamingContext()
        ssc.queueStream([[1]]).pprint()
        if __name__ == "__main__":
            ssc.checkpoint("state")
    """
    script(tmp_path, text)
    with process(*RUN, "app.py", cwd=tmp_path) as job:
        assert "checkpoint under its __main__ guard" in job.communicate()[1]


def test_a_failed_job_exits_with_an_error(tmp_path):
    script(tmp_path, SERVER)
    command = *RUN, "app.py:make", "--", str(port := free_port())
    with process(*command, cwd=tmp_path) as job, connected(port) as sender:
        sender.sendall(b"x\n")
        job.send_signal(signal.SIGINT)
        assert "failed in map() at " in job.communicate()[1]
    assert job.returncode == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["gone.py"], "there is no file gone.py"),
        (["app.py"], "run app.py:one or app.py:two"),
        (["app.py:three"], "nothing named 'three'"),
        (["app.py:number"], "expected a StreamingContext"),
        (["empty.py"], "makes no StreamingContext"),
        (["app.py:one", "--master", "yarn"], "master must be"),
    ],
)
def test_what_cannot_be_run_is_named(tmp_path, arguments, message):
    script(tmp_path, "", "empty.py")
    script(tmp_path, "from streamflow import StreamingContext as S\none, two, number = S(), S(), 1")
    status, _, errors = finished(tmp_path, *RUN, *arguments)
    assert (status, message in errors, "Traceback" in errors) == (1, True, False), errors


SUM = """
    import sys
    from streamflow import Context

    pairs = Context(sys.argv[1]).range(300_000).map(lambda n: (n, str(n))).partitionBy(2)
    print(len(pairs.collect()), pairs.context.defaultParallelism > 0)
"""


@pytest.mark.ray
def test_ray_is_started_if_there_is_none_and_ends_with_the_script(tmp_path):
    script(tmp_path, SUM)
    settings = os.environ | private_ray(tmp_path) | {"RAY_ADDRESS": "local"}
    status, lines, errors = finished(tmp_path, sys.executable, "app.py", "ray", env=settings)
    assert (status, lines[-1:]) == (0, ["300000 True"]), errors


@pytest.mark.ray
def test_an_address_may_be_the_heads_or_its_client_servers(tmp_path):
    script(tmp_path, SUM)
    settings, head, client = os.environ | private_ray(tmp_path), free_port(), free_port()
    settings |= {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex()}
    settings["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # its client server forks while gRPC is at work
    start = f"""start --head --block --num-cpus 2 --include-dashboard false --port {head}
        --node-ip-address 127.0.0.1 --ray-client-server-port {client}"""
    with process(sys.executable, "-m", "ray.scripts.scripts", *start.split(), env=settings) as ray:
        try:
            connected(client).close()
            for port in (head, client):
                command = sys.executable, "app.py", f"ray://127.0.0.1:{port}"
                status, lines, errors = finished(tmp_path, *command, env=settings)
                assert (status, lines[-1:]) == (0, ["300000 True"]), errors
        finally:
            ray.terminate()
            ray.wait()
    status, _, errors = finished(tmp_path, *command, env=settings)
    assert (status, f"no Ray answers at 127.0.0.1:{client}" in errors) == (1, True)

"""mapAsync and its kin, and failures as streams."""

import asyncio
import itertools
import json
import threading
from collections import Counter
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar

import pytest

from streamflow import CheckpointError, Context, Failure, StreamingContext, StreamingError
from streamflow.checkpoint import MemoryStore
from streamflow.testing import ManualClock, run_batches
from tests.executors import EXECUTORS, context_for
from tests.helpers import Crash, collected, crash, flat, turns, until

pytestmark = pytest.mark.usefixtures("no_back_off")


async def double(number):
    await turns(number % 5)
    return 2 * number


@pytest.mark.parametrize("master", EXECUTORS)
def test_results_keep_their_order_and_their_partitions(master):
    context = context_for(master)
    batches = [context.parallelize(range(n), 3) for n in (100, 0, 2)]
    mapped = run_batches(lambda s: s.mapAsync(double).glom(), batches, context=context)
    assert mapped == run_batches(lambda s: s.map(lambda n: 2 * n).glom(), batches, context=context)


def test_there_is_no_batch_where_the_parent_has_none():
    def build(stream):
        return stream.window(2, 2).tryMapAsync(lambda number: double(number))[0]

    assert run_batches(build, [[1], [2]]) == [None, [2, 4]]


async def test_calls_run_on_the_hosts_loop_and_never_more_than_asked_for(ssc):
    running, peak, full = set(), [], asyncio.Event()

    async def call(number):
        running.add(number)
        peak.append(len(running))
        if len(running) == 50:
            full.set()
        await full.wait()
        running.remove(number)
        return threading.current_thread()

    threads = collected(ssc.queueStream([range(500)]).mapAsync(call, concurrency=50))
    await ssc.run(availableNow=True)
    assert (max(peak), set(flat(threads))) == (50, {threading.current_thread()})


async def test_a_function_that_never_waits_still_shares_the_loop(ssc):
    host_turns = itertools.count()

    async def host():
        while True:
            await asyncio.sleep(0)
            turn[0] = next(host_turns)

    async def note(_):
        return turn[0]

    turn, task = [0], asyncio.create_task(host())
    batches = collected(ssc.queueStream([range(100_000)]).mapAsync(note))
    await ssc.run(availableNow=True)
    task.cancel()
    await asyncio.wait([task])
    assert max(Counter(flat(batches)).values()) < 20_000


async def test_a_failure_cancels_the_other_calls_and_names_its_record(ssc):
    cleaned, began = [], []

    async def call(number):
        began.append(number)
        if number == 2:
            raise KeyError(number)
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0)
            cleaned.append(number)

    collected(ssc.queueStream([range(100)]).mapAsync(call, concurrency=3))
    with pytest.raises(KeyError, match=r"batch 0 .* mapAsync\(\) at .*, on record 2"):
        await ssc.run(availableNow=True)
    assert (began, sorted(cleaned)) == ([0, 1, 2], [0, 1])


async def test_a_job_that_is_aborted_cancels_its_calls_and_then_closes_the_resource(clock):
    ssc, steps = StreamingContext(clock=clock, drainTimeout=1), []

    @asynccontextmanager
    async def pool():
        yield "pool"
        steps.append("closed")

    async def hang(_, resource):
        steps.append(resource)
        try:
            await asyncio.Event().wait()
        finally:
            steps.append("cancelled")

    collected((events := ssc.pushStream()).mapAsync(hang, resource=pool))
    async with ssc:
        await events.send(1)
        ssc.requestStop()
        await until(lambda: steps)
        clock.advance(1)
        with pytest.raises(StreamingError, match="did not drain"):
            await ssc.awaitTerminationAsync()
    assert steps == ["pool", "cancelled", "closed"]


def test_each_try_has_the_timeout_and_the_record_as_it_came():
    tries = Counter()

    async def flaky(record):
        tries[name := record.pop()] += 1
        if name == "hangs" or tries[name] == 1:
            await asyncio.Event().wait()
        if tries[name] == 2:
            raise ConnectionError
        return name

    def build(stream):
        results, failures = stream.tryMapAsync(flaky, timeout=0.01, retries=2)
        return results.union(failures.map(lambda failure: failure[:2]))

    expected = ["mends", (["hangs"], "TimeoutError: no result within 0.01 s")]
    assert run_batches(build, [[["hangs"], ["mends"]]]) == [expected]
    assert tries == {"hangs": 3, "mends": 3}


def test_no_record_sees_the_context_variables_of_another():
    tenant = ContextVar("tenant", default=None)

    async def call(name):
        found = tenant.get()
        tenant.set(name)
        return found

    assert run_batches(lambda s: s.mapAsync(call, concurrency=2), [list("abcde")]) == [[None] * 5]


async def test_a_host_may_start_its_tasks_eagerly():
    tenant = ContextVar("tenant")

    async def call(name):
        tenant.set(name)
        return name

    asyncio.get_running_loop().set_task_factory(asyncio.eager_task_factory)
    ssc = StreamingContext()
    batches = collected(ssc.queueStream([["a", "b"]]).mapAsync(call))
    await ssc.run(availableNow=True)
    assert flat(batches) == ["a", "b"]


def test_a_cancellation_that_is_not_the_jobs_is_a_failure():
    async def awaits_a_cancelled_future(_):
        (future := asyncio.get_running_loop().create_future()).cancel()
        await future

    async def cancels_itself(_):
        asyncio.current_task().cancel()
        await asyncio.sleep(0)

    ((failure,),) = run_batches(lambda s: s.tryMapAsync(awaits_a_cancelled_future)[1], [[1]])
    assert failure.error.endswith("awaited something that was cancelled")
    with pytest.raises(StreamingError, match="task was cancelled"):
        run_batches(lambda s: s.mapAsync(cancels_itself), [[1]])


class Client:
    def __init__(self):
        self.steps = []

    async def __aenter__(self):
        self.steps.append("open")
        return self.steps

    async def __aexit__(self, *_):
        self.steps.append("close")


@pytest.mark.parametrize("form", ["object", "function", "async function"])
async def test_a_resource_is_opened_once_for_each_run(ssc, form):
    client = Client()

    async def connect():
        return client

    async def call(record, steps):
        steps.append(record)

    resource = {"object": client, "function": lambda: client, "async function": connect}[form]
    collected(ssc.queueStream([[1, 2], [3]]).mapAsync(call, resource=resource))
    for _ in range(2):
        await ssc.run(availableNow=True)
    assert client.steps == ["open", 1, 2, 3, "close"] * 2


async def summed(numbers):
    return [sum(numbers)]


async def yielded(numbers):
    for number in numbers:
        yield number
        yield -number


@pytest.mark.parametrize(
    ("function", "options", "expected"),
    [
        (summed, {}, [[3], [0], [12]]),
        (summed, {"chunkSize": 2, "retries": 1}, [[3], [], [7, 5]]),
        (yielded, {"timeout": 60}, [[1, -1, 2, -2], [], [3, -3, 4, -4, 5, -5]]),
    ],
)
def test_a_function_of_partitions(function, options, expected):
    sc = Context()
    batch = sc.union([sc.parallelize(part) for part in ([1, 2], [], [3, 4, 5])])
    build = lambda s: s.mapPartitionsAsync(function, **options).glom()  # noqa: E731
    assert run_batches(build, [batch], context=sc) == [expected]


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (lambda s: s.tryMapAsync(str, retries=9)[0], TypeError, "returned a plain str"),
        (lambda s: s.mapPartitionsAsync(lambda ns: double(1)), TypeError, "yields or returns"),
        (lambda s: s.mapAsync(yielded), TypeError, "mapPartitionsAsync"),
        (lambda s: s.mapAsync(double, resource=Client), TypeError, r"\(record, resource\)"),
        (lambda s: s.mapAsync(lambda a, b: 0, resource=dict), TypeError, "asynccontextmanager"),
        (lambda s: s.mapAsync(lambda a, b: 0, resource=1), TypeError, "class or function"),
        (lambda s: s.mapAsync(double, concurrency=0), ValueError, "concurrency"),
        (lambda s: s.tryMap(double), TypeError, "tryMapAsync"),
        (lambda s: s.map(lambda n: n[0]).tryMap(str)[0], TypeError, "map"),
    ],
)
def test_a_mistake_is_an_error_and_no_records_failure(build, error, message):
    with pytest.raises(error, match=message):
        run_batches(build, [[1]])


@pytest.mark.parametrize("master", EXECUTORS)
def test_try_map_gives_each_record_to_one_stream(master):
    def parse(record):
        return int(record.pop())

    def build(stream):
        results, failures = stream.tryMap(parse)
        return results.union(failures)

    first, (failure,) = run_batches(build, [[["1"], ["2"]], [["x"]]], context=context_for(master))
    assert first == [1, 2]
    error = "ValueError: invalid literal for int() with base 10: 'x'"
    assert failure == Failure(["x"], error, failure.operator, 1)
    assert failure.operator.startswith(f"tryMap() at {__file__}:")


def test_failures_that_nobody_reads_are_not_dropped_in_silence(caplog):
    assert run_batches(lambda s: s.tryMap(int)[0], [["1"], ["x"], ["y"]]) == [[1], [], []]
    (message,) = caplog.messages
    assert message.startswith("no output reads the failures of tryMap()")


def test_any_failure_can_be_saved_as_json(tmp_path):
    def fail(_):
        raise ValueError("\udc80")

    ssc = StreamingContext()
    ssc.queueStream([[b"\xff", {"a": 1}]]).tryMap(fail)[1].saveAsJsonFiles(tmp_path / "bad")
    asyncio.run(ssc.run(availableNow=True))
    rows = map(json.loads, Context().textFile(tmp_path / "bad-*").collect())
    expected = [(r"b'\xff'", r"ValueError: \udc80"), ({"a": 1}, r"ValueError: \udc80")]
    assert [(row["record"], row["error"]) for row in rows] == expected


async def test_a_slow_record_is_not_lost_when_the_others_have_finished(ssc, clock):
    finished, slow = [], asyncio.Event()

    async def call(number):
        if number == 0:
            await slow.wait()
        finished.append(number)
        return number

    ssc.checkpoint(store := MemoryStore())
    batches = collected((events := ssc.pushStream()).mapAsync(call))
    async with ssc:
        await events.sendAll(range(5))
        clock.advance(1)
        await until(lambda: len(finished) == 4)
        at_the_kill = dict(store.blobs)
        slow.set()
    store.blobs = at_the_kill
    await ssc.run(availableNow=True)
    assert batches == [[0, 1, 2, 3, 4]] * 2


def replay(store, build, crashes=False, **options):
    """The last batch that an output got."""
    ssc = StreamingContext(clock=ManualClock())
    ssc.checkpoint(store, **options)
    stream = build(ssc.queueStream([[1]]))
    batches = collected(stream)
    if crashes:
        stream.foreachRDD(crash)
    with suppress(Crash):
        asyncio.run(ssc.run(availableNow=True))
    return batches[-1]


async def old(number):
    return [number, "old"]


async def new(number):
    return [number, "new"]


async def other(number):
    return ["other"]


@pytest.mark.parametrize(
    ("edited", "options", "expected"),
    [
        (lambda s: s.mapAsync(new).union(s.mapAsync(other)), {}, [[1, "old"], ["other"]]),
        (lambda s: s.mapAsync(other).union(s.mapAsync(new)), {}, [["other"], [1, "old"]]),
        (lambda s: s.mapAsync(new), {}, [[1, "new"]]),
        (lambda s: s.mapAsync(old), {}, [[1, "old"]]),
        (
            lambda s: s.mapAsync(new).union(s.mapAsync(other)),
            {"discard": ["unfinished@0"]},
            [[1, "new"], ["other"]],
        ),
    ],
)
def test_a_replay_gives_each_operator_its_own_saved_results(edited, options, expected):
    store = MemoryStore()
    replay(store, lambda s: s.mapAsync(old).union(s.mapAsync(other)), crashes=True)
    assert replay(store, edited, **options) == expected


@pytest.mark.parametrize("setting", [str, list])
def test_of_two_operators_with_one_code_the_remaining_one_gets_no_results_of_the_other(setting):
    def look_up(table):
        async def call(_):
            return table

        return call

    def both(stream):
        return stream.mapAsync(look_up(setting("a"))).union(stream.mapAsync(look_up(setting("b"))))

    replay(store := MemoryStore(), both, crashes=True)
    assert replay(store, lambda s: s.mapAsync(look_up(setting("b")))) == [setting("b")]


def test_results_are_saved_before_later_functions_can_change_them():
    def build(stream):
        return stream.mapAsync(old).map(lambda result: result.append("seen") or result)

    store = MemoryStore()
    assert replay(store, build, crashes=True) == replay(store, build) == [[1, "old", "seen"]]


def test_an_error_over_saved_results_says_how_to_get_new_ones():
    store = MemoryStore()
    replay(store, lambda s: s.mapAsync(old), crashes=True)
    with pytest.raises(TypeError, match=r"discard=\['unfinished@0'\]"):
        replay(store, lambda s: s.mapAsync(double).map(abs))


def test_a_result_that_cannot_be_saved_stops_the_batch_before_any_output():
    async def lock(_):
        return threading.Lock()

    with pytest.raises(CheckpointError, match=r"a result of mapAsync\(\) at"):
        replay(MemoryStore(), lambda s: s.mapAsync(lock))

"""view() and live()."""

import asyncio
import threading
from dataclasses import dataclass, field
from operator import add, sub

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamflow import NotRunningError, StreamingContext, StreamingError
from streamflow.checkpoint import MemoryStore
from streamflow.sinks import mirrors
from streamflow.testing import ManualClock
from tests.executors import context_for
from tests.helpers import collected, committed, running_sum, turns, until


def until_zero(key, value, state):
    if not state.isTimingOut():
        total = (state.getOption() or 0) + value
        state.update(total) if total else state.remove()


VIEWED = {
    "updateStateByKey": lambda s: s.updateStateByKey(
        lambda new, old: running_sum(new, old) or None, initialRDD=[("z", 9)]
    ),
    "mapWithState": lambda s: s.mapWithState(until_zero, 3, {"z": 9}).stateSnapshots(),
    "a keyed window": lambda s: s.reduceByKeyAndWindow(add, sub, 3, 2),
    "groups": lambda s: s.groupByKeyAndWindow(2, 1),
    "a window": lambda s: s.window(3, 2),
    "a count": lambda s: s.countByWindow(4, 2),
    "derived": lambda s: s.window(2).reduceByKey(add).mapValues(abs),
}
PAIRS = st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([-1, 1])), max_size=3)


@pytest.mark.parametrize("build", VIEWED.values(), ids=VIEWED)
@settings(max_examples=10)
@given(st.lists(st.lists(PAIRS, min_size=1, max_size=3), min_size=1, max_size=3))
def test_a_view_is_the_last_batch_at_once_after_a_restart_too(build, runs):
    async def run(store, batches, context, views):
        ssc = StreamingContext(context, clock=ManualClock())
        ssc.checkpoint(store)
        stream = build(ssc.queueStream(batches))
        seen = stream.view() if views else collected(stream)
        await ssc.run(availableNow=True)
        return sorted(await seen.items()) if views else seen

    viewing, collecting, batches, expected = MemoryStore(), MemoryStore(), [], [[]]
    for more in runs:
        batches += more
        expected += asyncio.run(run(collecting, batches, None, views=False))
        for context in (context_for("local[2]"), None):  # the second has no batch to run
            assert asyncio.run(run(viewing, batches, context, views=True)) == sorted(expected[-1])


async def test_a_view_shows_a_batch_only_once_it_is_committed_and_never_waits(ssc, clock):
    entered, release = threading.Event(), threading.Event()

    def update(new, old):
        if new == [2]:  # "a" has its new state already
            entered.set()
            release.wait()
        return running_sum(new, old)

    totals = ssc.queueStream([[("a", 1), ("b", 1)], [("a", 5), ("b", 2)]]).updateStateByKey(update)
    view, live, results = totals.view(), totals.live(), totals.results()
    async with ssc:
        assert (await view.get("a", 0), await view.items(), view.batchId) == (0, [], None)
        clock.advance(2)
        await anext(results)
        assert await view.get("a") is None
        second = asyncio.create_task(anext(results))
        await until(entered.is_set)
        assert await view.items() == [("a", 1), ("b", 1)]
        release.set()
        await second
        assert (await view.get("a"), (await anext(aiter(live))).batchId) == (1, 0)
    assert (await view.get("a"), view.batchId, view.time.timestamp()) == (6, 1, 2)


async def test_after_queue_join_the_view_has_it(ssc, clock):
    queue = asyncio.Queue()
    state = ssc.queueStream(queue).mapWithState(until_zero)
    async with ssc:
        view = state.view()  # the job's only output, named after its start
        for total in (1, 2, 3):
            queue.put_nowait(("a", 1))
            await turns()
            clock.advance(1)
            await queue.join()
            assert await view.get("a") == total


async def test_a_reader_gets_copies(ssc):
    totals = ssc.queueStream([[("a", 1)]]).updateStateByKey(lambda new, old: new)
    views = totals.view(), totals.mapValues(list).view()
    await ssc.run(availableNow=True)
    for view in views:
        (await view.get("a")).clear()
        (await view.items())[0][1].clear()
        assert await view.get("a") == [1]


@dataclass
class User:
    name: str
    visits: int = field(compare=False)


async def test_a_view_follows_what_equality_overlooks(ssc):
    def visit(new, old):
        return User("Ada", old.visits + 1 if old else 1)

    view = ssc.queueStream([[("a", 1)]] * 3).updateStateByKey(visit).view()
    await ssc.run(availableNow=True)
    assert (await view.get("a")).visits == 3


async def test_many_readers_of_a_large_batch_share_one_index(ssc, monkeypatch):
    threads, run = [], mirrors.run_in_thread
    monkeypatch.setattr(mirrors, "run_in_thread", lambda read: threads.append(1) or run(read))
    view = ssc.queueStream([[(n, -n) for n in range(5000)]]).view()
    await ssc.run(availableNow=True)
    assert await asyncio.gather(*map(view.get, range(50))) == [-n for n in range(50)]
    assert len(threads) == 1


@pytest.mark.parametrize("most_layers", [2, 64])
async def test_a_slow_listing_is_of_one_commit_and_does_not_hold_the_job(
    ssc, clock, monkeypatch, most_layers
):
    monkeypatch.setattr(mirrors, "_MOST_LAYERS", most_layers)
    monkeypatch.setattr(mirrors, "LIGHT_BYTES", 0)
    entered, release = threading.Event(), threading.Event()

    def slow_copy(value):
        entered.set()
        release.wait()
        return value

    monkeypatch.setattr(mirrors, "copy_value", slow_copy)
    batches = [[(key, 1) for key in range(start, 1000)] for start in (500, 400, 300, 200, 100)]
    view = ssc.queueStream(batches).updateStateByKey(running_sum).view()
    async with ssc:
        clock.advance(2)
        await committed(ssc, 1)
        listing = asyncio.create_task(view.items())
        await until(entered.is_set)
        clock.advance(3)
        await committed(ssc, 4)
        release.set()
        assert dict(await listing) == {key: 1 + (key >= 500) for key in range(400, 1000)}
        assert dict(await view.items()) == {key: min(key // 100, 5) for key in range(100, 1000)}


async def test_a_failed_job_goes_on_showing_its_last_commit(ssc):
    view = (
        ssc.queueStream([[("a", 1)], [("a", 1), ("b", "x")]]).updateStateByKey(running_sum).view()
    )
    with pytest.raises(TypeError):
        await ssc.run(availableNow=True)
    assert await view.items() == [("a", 1)]


async def test_mistakes_with_views(ssc, monkeypatch):
    monkeypatch.setattr("streamflow.engine.program.MEETING_SECONDS", 0)
    numbers = ssc.queueStream([[1]])
    view = numbers.view()
    with pytest.raises(NotRunningError, match="async with ssc"):
        await view.get(1)
    async with ssc:
        assert await numbers.view().items() == []
        with pytest.raises(StreamingError, match="before it starts"):
            numbers.count().view()
    await ssc.run(availableNow=True)
    with pytest.raises(TypeError, match=r"try items\(\)"):
        await view.get(1)


async def test_live_readers_come_and_go_and_each_is_told_what_it_missed(ssc, clock):
    windows = ssc.queueStream([[n] for n in range(10)]).window(2, 2)
    live = windows.live()

    async def read(reader):
        batch = await anext(reader)
        return batch.collect(), batch.skipped

    async with ssc:
        quick, slow = aiter(live), aiter(live)
        gone = asyncio.create_task(read(aiter(live)))
        await turns()
        gone.cancel()
        for start in range(0, 8, 2):
            clock.advance(2)
            assert await read(quick) == ([start, start + 1], 0)
            if not start:
                assert await read(slow) == ([0, 1], 0)
        assert await read(slow) == ([6, 7], 2)
        assert await read(aiter(windows.live())) == ([6, 7], 0)


async def test_a_live_reader_can_join_a_state_that_has_only_a_view(ssc, clock):
    sums = ssc.queueStream([[("a", 1)], [("b", 2)]]).reduceByKeyAndWindow(add, sub, 5)
    sums.view()
    async with ssc:
        clock.advance(1)
        await committed(ssc, 0)
        reader = aiter(sums.live())
        clock.advance(1)
        assert (await anext(reader)).collect() == [("a", 1), ("b", 2)]


async def test_a_failure_reaches_every_live_reader(ssc):
    live = ssc.queueStream([["x"]]).map(int).live()
    readers = [asyncio.create_task(anext(aiter(live))) for _ in range(3)]
    with pytest.raises(ValueError, match="invalid literal") as raised:
        await ssc.run(availableNow=True)
    assert await asyncio.gather(*readers, return_exceptions=True) == [raised.value] * 3

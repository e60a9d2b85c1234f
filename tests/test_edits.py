"""New code on old state."""

import asyncio
from datetime import date
from functools import partial
from operator import add

import pytest

from streamflow import CheckpointError, StreamingContext
from streamflow.checkpoint import MemoryStore
from streamflow.sinks import Sink
from streamflow.testing import ManualClock
from tests.helpers import Crash, collected, items, running_sum


@pytest.fixture
def run():
    """Each call gives one more record to what `build` makes, and returns each stream's value."""
    store = MemoryStore()

    def run_once(build, discard=(), **options):
        ssc = StreamingContext(clock=ManualClock(), **options)
        ssc.checkpoint(store, discard=discard)
        outputs = [collected(stream) for stream in build(ssc.iterStream(items(("k", 1))))]
        before = dict(store.blobs)
        try:
            asyncio.run(ssc.run())
        except CheckpointError:
            assert store.blobs == before
            raise
        return [[value for _, value in batches[-1]] for batches in outputs]

    return run_once


def sums(pairs, **options):
    return pairs.updateStateByKey(running_sum, **options)


def lists(pairs, **options):
    return pairs.updateStateByKey(lambda new, old: [*(old or []), *new], **options)


def tens(pairs):
    return pairs.mapValues(lambda n: 10 * n)


def times(factor):
    return lambda new, old: factor * sum(new) + (old or 0)


def scaled(factor, new, old):
    return factor * sum(new) + (old or 0)


def test_stateless_edits_and_new_operators_keep_the_state(run):
    assert run(lambda s: [sums(s), sums(tens(s)), lists(s)]) == [[1], [10], [[1]]]

    def edited(s):
        s = s.filter(lambda pair: pair[1])
        window = s.reduceByKeyAndWindow(add, None, 3)
        return [
            window,
            sums(s.map(tuple)),
            sums(tens(s).filter(bool)),
            lists(s),
            sums(s.mapValues(abs)),
        ]

    assert run(edited, maxBatchBytes=999) == [[1], [2], [20], [[1, 1]], [1]]


def test_the_function_of_an_operator_that_is_alone_or_named_may_change(run):
    run(lambda s: [sums(s), sums(s, name="a"), sums(tens(s), name="b")])

    def edited(s):
        return [s.updateStateByKey(times(2), name=name) for name in ("b", "a", None)]

    assert run(edited) == [[12], [3], [3]]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (sums, lists),
        (sums, lambda s: sums(tens(s))),
        (lambda s: sums(s.transform(lambda rdd: rdd.mapValues(abs))), lambda s: sums(tens(s))),
        (lambda s: s.updateStateByKey(times(1)), lambda s: s.updateStateByKey(times(2))),
        (
            lambda s: s.updateStateByKey(partial(scaled, 1)),
            lambda s: s.updateStateByKey(partial(scaled, 2)),
        ),
        (lambda s: sums(s.filter(lambda r: r[1])), lambda s: sums(s.filter(lambda r: not r[1]))),
        (
            lambda s: sums(s.filter(lambda r: r[0] in ("k", "l"))),
            lambda s: sums(s.filter(lambda r: r[0] in ("m", "n"))),
        ),
        (
            lambda s: sums(s.filter({("k", 1)}.__contains__)),
            lambda s: sums(s.filter({1}.__contains__)),
        ),
        (lambda s: s.window(3), lambda s: tens(s).window(3)),
        (
            lambda s: s.reduceByKeyAndWindow(add, None, 3),
            lambda s: s.reduceByKeyAndWindow(max, None, 3),
        ),
    ],
)
def test_operators_that_changed_places_are_refused(run, first, second):
    run(lambda s: [first(s), second(s)])
    for edited in (
        lambda s: [second(s), first(s)],
        lambda s: [second(s).filter(bool), second(s), first(s)],
    ):
        with pytest.raises(
            CheckpointError, match=rf"holds \w+#\d .* {__file__}:\d+ may be another"
        ):
            run(edited)
    with pytest.raises(CheckpointError, match=r"#1.* may be another(?s:.*)#2.* no such operator"):
        run(lambda s: [second(s)])
    assert len(run(lambda s: [first(s), second(s)])) == 2


def test_annotating_a_function_does_not_make_it_another(run):
    def bare(new, old):
        def size(value):
            return abs(value)

        return sum(map(size, new)) + (old or 0)

    def annotated(new: list[int], old: int | None) -> int:
        def size(value: int) -> int:
            return abs(value)

        return sum(map(size, new)) + (old or 0)

    run(lambda s: [s.updateStateByKey(bare), lists(s)])
    assert len(run(lambda s: [s.updateStateByKey(annotated), lists(s)])) == 2


def test_a_name_settles_which_is_which(run):
    run(lambda s: [sums(s), lists(s)])
    with pytest.raises(CheckpointError, match="name='updateStateByKey#2'"):
        run(lambda s: [lists(s), sums(s)])
    assert run(lambda s: [lists(s, name="updateStateByKey#2"), sums(s)]) == [[[1, 1]], [2]]


@pytest.mark.parametrize(
    ("edited", "message", "values"),
    [
        (lambda s: [sums(s), s.window(4)], "window#1 as window over 2 batches.* over 4", [[1]]),
        (lambda s: [sums(s)], "window#1 .* no such operator", []),
    ],
)
def test_state_that_does_not_fit_is_refused_unless_discarded(run, edited, message, values):
    run(lambda s: [sums(s), s.window(2)])
    with pytest.raises(CheckpointError, match=rf"{message}(?s:.*)discard=\['window#1@0'\]"):
        run(edited)
    assert run(edited, discard=["window#1@0"]) == [[2], *values]
    assert run(edited, discard=["window#1@0"]) == [[3], *(2 * each for each in values)]


def test_another_interval_is_refused(run):
    run(lambda s: [sums(s)])
    with pytest.raises(CheckpointError, match="batchDuration=1, not 2"):
        run(lambda s: [sums(s)], batchDuration=2)


async def test_sources_that_changed_places_are_refused(tmp_path):
    store = MemoryStore()

    async def read(*names):
        ssc = StreamingContext()
        ssc.checkpoint(store)
        collected(ssc.union(*(ssc.textFileStream(tmp_path, name) for name in names)))
        await ssc.run(availableNow=True)

    await read("a", "b")
    await read("a", "b", "c")
    for names in ("ba", "bc"):
        with pytest.raises(CheckpointError, match=r"b as textFileStream#2, .* as textFileStream#1"):
            await read(*names)


class Target(Sink):
    def __init__(self, origin, fails):
        self.origin, self.fails = origin, fails

    async def stage(self, batch):
        if self.fails:
            raise Crash


async def write_to(store, targets, fails=False):
    """Each target is a letter for where it writes, a factor for what, and maybe a name."""
    ssc = StreamingContext()
    ssc.checkpoint(store)
    numbers = ssc.queueStream([[1]])
    for origin, factor, *name in targets.split():
        stream = numbers.map(partial(scaled, int(factor), [1]))
        stream.saveTo(Target(origin, fails), name="".join(name))
    await ssc.run(availableNow=True)
    return ssc.status().batch_id


@pytest.mark.parametrize("edited", ["a2 a1", "a2", "a3 a1 a2", "b1 a2", "a4 a3", "a1x a2y"])
async def test_outputs_must_be_told_apart_while_a_batch_is_unfinished(edited):
    with pytest.raises(Crash):
        await write_to(store := MemoryStore(), "a1 a2", fails=True)
    with pytest.raises(CheckpointError, match=r"batch 0 is unfinished, .* name='saveTo#1'"):
        await write_to(store, edited)
    await write_to(store, "a1 a2")
    assert await write_to(store, edited) == 0


@pytest.mark.parametrize(
    ("first", "edited"),
    [("a1 a2", "a1 a2 a3"), ("a1 a2", "a1"), ("a1", "b2"), ("a1 a2", "a4saveTo#2 a3saveTo#1")],
)
async def test_those_that_can_be_go_on(first, edited):
    with pytest.raises(Crash):
        await write_to(store := MemoryStore(), first, fails=True)
    assert await write_to(store, edited) == 0


async def test_a_list_may_grow_but_not_be_another():
    store, day = MemoryStore(), date(2020, 1, 1)

    async def read(batches):
        ssc = StreamingContext()
        ssc.checkpoint(store)
        seen = collected(ssc.queueStream(batches))
        await ssc.run(availableNow=True)
        return seen

    assert len(await read([[1, day, Crash()], [2, object()]])) == 2
    assert await read([[day, Crash(), 1], [2, object()], [3]]) == [[3]]
    for other in ([[9]], [[8, day, Crash()], [2, object()], [3], [4]]):
        with pytest.raises(CheckpointError, match="3 batches of a list that began otherwise"):
            await read(other)

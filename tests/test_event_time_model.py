"""Any disorder, cut, executor and crash must give what sorting and grouping offline gives."""

import asyncio
import itertools
from collections import defaultdict
from contextlib import suppress
from operator import itemgetter

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamflow import Session, Sliding, StreamingContext, Tumbling
from streamflow.receivers import Source
from streamflow.testing import ManualClock
from tests.executors import EXECUTORS, context_for
from tests.helpers import Crash, CrashingStore

LATENESS, GAP, BEFORE, AFTER = 6, 4, 2, 5
SHAPES = [(10, 10, 0), (7, 7, 3), (10, 5, 0), (9, 6, 1)]  # size, slide, offset
TIME, KEY, NUMBER = map(itemgetter, range(3))


class Log(Source):
    """Each partition is a list of runs of records, and a batch takes one run of each."""

    bounded = True

    def __init__(self, runs):
        self.runs = runs

    async def partitions(self, final):
        return {name: len(runs) for name, runs in self.runs.items()}

    async def read(self, partition, start, end, limit):
        return self.runs[partition][start or 0], (start or 0) + 1


@st.composite
def logs(draw):
    """Two sources. Each partition goes at its own pace, and is in order but for LATENESS."""
    numbers, sources = itertools.count(), []
    event = st.tuples(st.integers(-20, 160), st.sampled_from(["a", "b", None]), st.integers(0, 12))
    for partition_count in (draw(st.integers(1, 3)), 1):
        sources.append(source := {})
        for name in "pqr"[:partition_count]:
            events = draw(st.lists(event, min_size=3, max_size=25))
            events.sort(key=lambda each: each[0] + each[2])
            records = [(halves / 2, key, next(numbers)) for halves, key, _ in events]
            cuts = sorted(draw(st.lists(st.integers(0, len(records)), min_size=2, max_size=7)))
            source[name] = [records[a:b] for a, b in itertools.pairwise([0, *cuts, None])]
    return sources


def records_of(*sources):
    return sorted(
        (r for s in sources for runs in s.values() for run in runs for r in run), key=TIME
    )


def offline_windows(records, size, slide, offset):
    groups = defaultdict(list)
    for record, start in itertools.product(records, range(offset - 10 * slide, 100, slide)):
        if start <= TIME(record) < start + size:
            groups[KEY(record), (start, start + size)].append(record)
    return groups


def offline_sessions(records):
    by_key = defaultdict(list)
    for record in records:
        sessions = by_key[KEY(record)]
        if not sessions or TIME(record) - TIME(sessions[-1][-1]) > GAP:
            sessions.append([])
        sessions[-1].append(record)
    sessions = (session for each in by_key.values() for session in each)
    return {(KEY(s[0]), (TIME(s[0]), TIME(s[-1]) + GAP)): s for s in sessions}


def offline_join(lefts, rights):
    for left in lefts:
        near = (r for r in rights if -BEFORE <= TIME(r) - TIME(left) <= AFTER)
        for right in [r for r in near if KEY(r) == KEY(left)] or [None]:
            yield KEY(left), (left, right)


def appended(total, value):
    total.append(value)
    return total


def extended(total, other):
    total += other
    other.clear()
    return total


def run(build, sources, master, crashes):
    """Each output's records. A batch that is given again must be the same."""
    store, outputs = CrashingStore(0), defaultdict(dict)
    masters = itertools.cycle([master, "local", master, "2 partitions"])

    def note(name, batch):
        records = sorted(batch.collect(), key=repr)
        assert outputs[name].setdefault(batch.batchId, records) == records

    for store.steps in [*crashes, 10**9]:
        ssc = StreamingContext(context_for(next(masters)), clock=ManualClock())
        ssc.checkpoint(store)
        for name, stream in build(*(ssc.sourceStream(Log(s)) for s in sources)).items():
            stream.foreachRDD(lambda batch, name=name: note(name, batch))
        with suppress(Crash):
            asyncio.run(ssc.run(availableNow=True))
    return {name: [r for b in sorted(o) for r in o[b]] for name, o in outputs.items()}


def as_dict(pairs):
    assert len(dict(pairs)) == len(pairs)  # each window once
    return dict(pairs)


def upserted(changes):
    return {name: value for name, value in dict(changes).items() if value is not None}


CRASHES = st.lists(st.integers(0, 40), max_size=3)


@pytest.mark.parametrize("master", EXECUTORS)
@settings(max_examples=20)
@given(logs(), st.sampled_from([*SHAPES, None, None]), CRASHES)
def test_windows(master, sources, shape, crashes):
    def build(first, second):
        window = Session(GAP) if shape is None else Sliding(*shape[:2], offset=shape[2])
        events = first.union(second).filter(bool).cache()
        windows = events.eventTimeWindow(window, TIME, KEY, LATENESS, value=NUMBER)
        return {
            "late": windows.late(),
            "count": (counts := windows.count()),
            "early": counts.changes(),
            "reduce": windows.reduce(max),
            "aggregate": windows.aggregate([], appended, extended).mapValues(sorted),
            "list": events.eventTimeWindow(window, TIME, KEY, LATENESS, name="lists").toList(),
        }

    records, got = records_of(*sources), run(build, sources, master, crashes)
    groups = offline_sessions(records) if shape is None else offline_windows(records, *shape)
    assert got["late"] == []
    assert as_dict(got["count"]) == {name: len(group) for name, group in groups.items()}
    assert upserted(got["early"]) == dict(got["count"])
    numbers = {name: sorted(map(NUMBER, group)) for name, group in groups.items()}
    assert as_dict(got["reduce"]) == {name: each[-1] for name, each in numbers.items()}
    assert as_dict(got["aggregate"]) == numbers
    assert {name: sorted(map(NUMBER, each)) for name, each in got["list"]} == numbers
    assert all(each == sorted(each, key=TIME) for _, each in got["list"])


@pytest.mark.parametrize("master", EXECUTORS)
@settings(max_examples=20)
@given(logs(), CRASHES)
def test_joins(master, sources, crashes):
    def build(*sides):
        left, right = (side.map(lambda record: (KEY(record), record)) for side in sides)
        options = {"before": BEFORE, "after": AFTER, "maxLateness": LATENESS}
        return {
            how: left.intervalJoin(right, lambda pair: TIME(pair[1]), how=how, name=how, **options)
            for how in ("inner", "left")
        }

    got = run(build, sources, master, crashes)
    expected = sorted(offline_join(*map(records_of, sources)), key=repr)
    assert sorted(got["left"], key=repr) == expected
    assert sorted(got["inner"], key=repr) == [each for each in expected if each[1][1]]


@pytest.mark.parametrize("master", EXECUTORS)
@settings(max_examples=12)
@given(logs(), st.sampled_from(SHAPES), CRASHES)
def test_frames(master, sources, shape, crashes):
    def build(first, second):
        size, slide, offset = shape
        window = (
            Tumbling(size, offset=offset) if size == slide else Sliding(size, slide, offset=offset)
        )
        schema = {"t": pl.Float64, "k": pl.String, "n": pl.Int64}
        windows = first.union(second).toFrames(schema=schema).eventTimeWindow(window, "t", LATENESS)
        totals = windows.aggregate("k", n=("n", "sum"), began=("t", "first"), ended=("t", "last"))
        outputs = {"totals": totals, "early": totals.changes(), "late": windows.late()}
        return {name: frames.toRecords() for name, frames in outputs.items()}

    def pairs(rows):
        return [((r["k"], (r["window_start"], r["window_end"])), [*r.values()][3:]) for r in rows]

    got, groups = (
        run(build, sources, master, crashes),
        offline_windows(records_of(*sources), *shape),
    )
    expected = {n: [sum(map(NUMBER, g)), TIME(g[0]), TIME(g[-1])] for n, g in groups.items()}
    assert got["late"] == []
    assert as_dict(pairs(got["totals"])) == expected == dict(pairs(got["early"]))

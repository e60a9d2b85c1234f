import asyncio
import json
import random
import sqlite3
from contextlib import closing, suppress
from decimal import Decimal

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamflow import CheckpointError, Context, SchemaError, StreamingContext
from streamflow.checkpoint import MemoryStore
from streamflow.checkpoint.inspection import Inspection
from streamflow.testing import ManualClock, run_batches
from tests.executors import EXECUTORS, REMOTE, context_for, die_once
from tests.helpers import Crash, collected, flat

SCHEMA = {"k": pl.String, "v": pl.Int64}
HOWS = ("count", "sum", "min", "max", "mean", "first", "last")
EVERY = {how: ("v", how) for how in HOWS} | {"rows": ("*", "count")}
TICKS = 6


def summary(values):
    given = [value for value in values if value is not None]
    mean = sum(given) / len(given) if given else None
    bounds = min(given, default=None), max(given, default=None)
    return len(given), sum(given), *bounds, mean, values[0], values[-1], len(values)


def as_pairs(frames):
    def pair(row):
        key, *values = row.values()
        return key, None if values[-1] is None else tuple(values)

    return frames.toRecords().map(pair)


def by_frames(lines, form, length, slide):
    frames = lines.toFrames(form, SCHEMA).sql("SELECT * FROM self WHERE v IS NULL OR v <> 3")
    frames = frames.transform(lambda rows: rows.with_columns(pl.col("v") * 2))
    running, window = frames.aggregate(by="k", **EVERY), frames.window(length, slide)
    windowed = window.aggregate(by="k", **EVERY)
    again = window.transform(lambda rows: rows).aggregate(by="k", **EVERY)
    aggregates = running, running.changes(), windowed, windowed.changes(), again
    return [*map(as_pairs, aggregates), window.toRecords().map(lambda row: tuple(row.values()))]


def by_records(pairs, length, slide):
    pairs = pairs.filter(lambda pair: pair[1] != 3).mapValues(lambda v: v and v * 2)
    running = pairs.updateStateByKey(lambda new, old: (old or []) + new)
    windowed = pairs.groupByKeyAndWindow(length, slide).mapValues(summary)
    changes = running.changes().mapValues(summary)
    return [
        running.mapValues(summary),
        changes,
        windowed,
        None,
        windowed,
        pairs.window(length, slide),
    ]


def shown(build, batches, master, store=None, crash_at=None, into=None):
    ssc, into = StreamingContext(context_for(master), clock=ManualClock()), into or {}
    ssc.checkpoint(store or MemoryStore())

    def crash(batch):
        if batch.batchId == crash_at:
            raise Crash

    for index, stream in enumerate(build(source := ssc.queueStream(batches))):
        if stream:
            stream.foreachRDD(
                lambda b, at=index: into.update({(at, b.batchId): sorted(b.collect(), key=repr)})
            )
    source.foreachRDD(crash)
    with suppress(Crash):
        asyncio.run(ssc.run(availableNow=True))
    return into


PAIRS = st.lists(
    st.tuples(st.sampled_from(["a", "b", None]), st.none() | st.integers(-3, 3)), max_size=4
)
ENCODINGS = {
    None: lambda pair: pair,
    "json": lambda pair: json.dumps(dict(zip(SCHEMA, pair, strict=True))),
    "csv": lambda pair: ",".join("" if part is None else str(part) for part in pair),
}


@pytest.mark.parametrize("master", EXECUTORS)
@settings(max_examples=12)
@given(
    st.lists(PAIRS, min_size=TICKS, max_size=TICKS),
    st.sampled_from(list(ENCODINGS)),
    st.integers(1, 3),
    st.integers(1, 2),
    st.integers(0, TICKS),
)
def test_frames_agree_with_records_through_a_crash(master, batches, form, length, slide, crash_at):
    batches = [[pair for pair in batch if pair != (None, None)] for batch in batches]
    expected = shown(lambda s: by_records(s, length, slide), batches, "local")
    before = {}
    for (index, batch_id), pairs in list(expected.items()):
        if index == 2:
            now = dict(pairs)
            changed = ((k, now.get(k)) for k in before | now if before.get(k) != now.get(k))
            expected[3, batch_id], before = sorted(changed, key=repr), now
    store, got = MemoryStore(), {}
    encoded = [list(map(ENCODINGS[form], batch)) for batch in batches]
    for crash in (crash_at, None):
        got = shown(lambda s: by_frames(s, form, length, slide), encoded, master, store, crash, got)
    assert got == expected


def rows_of(build, *inputs, **options):
    def to_rows(*streams):
        frames = build(*(stream.toFrames(None, SCHEMA) for stream in streams))
        return frames.toRecords().map(lambda row: tuple(row.values()))

    return [sorted(batch) for batch in run_batches(to_rows, *inputs, **options)]


@pytest.mark.parametrize("master", EXECUTORS)
def test_sql_names_other_streams_and_static_tables(master):
    sc, names = context_for(master), pl.DataFrame({"k": ["a"], "name": ["Ada"]})
    query = """SELECT name, age, self.v + other.v FROM self
        JOIN other USING (k) JOIN names USING (k) JOIN ages USING (k)"""
    ages = sc.parallelize([{"k": "a", "age": 36}])
    inputs = [[("a", 1), ("b", 1)], [("a", 1)]], [[("a", 2)], []]
    assert rows_of(
        lambda one, other: one.sql(query, other=other, names=names, ages=ages), *inputs, context=sc
    ) == [[("Ada", 36, 3)], []]


def test_sql_loses_no_rows_for_a_stream_that_has_no_columns_yet():
    def build(one, other):
        return (
            one.toFrames()
            .sql("SELECT * FROM self UNION SELECT * FROM o", o=other.toFrames())
            .toRecords()
        )

    with pytest.raises(SchemaError, match="give it schema="):
        run_batches(build, [[], [{"n": 1}]], [[]])


def test_steps_make_one_plan_and_a_step_with_two_readers_is_computed_once():
    def spy(rows):
        return rows.with_columns(
            spied=pl.col("v").map_batches(lambda v: calls.append(1) or v, pl.Int64)
        )

    def branch(frames):
        (spied := frames.transform(spy)).foreachFrame(len)
        return spied.sql("SELECT spied FROM self")

    calls = []
    assert rows_of(lambda f: f.transform(spy).sql("SELECT k FROM self"), [[("a", 1)]]) == [[("a",)]]
    assert not calls  # the plan needs no such column
    assert (rows_of(branch, [[("a", 1)]]), calls) == ([[(1,)]], [1])


@pytest.mark.parametrize(
    ("build", "error", "message"),
    [
        (
            lambda f: f.sql("SELECT gone FROM self"),
            pl.exceptions.PolarsError,
            r"failed in sql\(\) at .*test_frames",
        ),
        (
            lambda f: f.transform(lambda r: r.cast({"k": int})),
            pl.exceptions.PolarsError,
            r"failed in transform\(\)",
        ),
        (lambda f: f.transform(lambda r: None), TypeError, "must return a LazyFrame"),
        (
            lambda f: f.aggregate(by="gone", n=("v", "sum")),
            pl.exceptions.PolarsError,
            "'gone' is none of",
        ),
        (lambda f: f.aggregate(n=("k", "sum")), TypeError, "'k' is String"),
        (lambda f: f.aggregate(n=("v", "median")), ValueError, "one of mean, count"),
        (lambda f: f.aggregate(by="k", n=("v", "sum")), OverflowError, r"sum\(v\).*\('a',\)"),
        (lambda f: f.window(2).aggregate(n=("v", "sum")), OverflowError, r"sum\(v\)"),
    ],
)
def test_errors_name_their_cause(build, error, message):
    with pytest.raises(error, match=message):
        rows_of(build, [[("a", 2**62)]] * 2)


def test_an_aggregate_needs_no_key_and_sums_past_its_columns_width():
    def build(frames):
        return frames.transform(lambda rows: rows.cast({"v": pl.Int8})).aggregate(name=("v", "sum"))

    assert rows_of(build, [[], [("a", 100)] * 2, [], [("b", 100)]]) == [
        [],
        [(200,)],
        [(200,)],
        [(300,)],
    ]


def totals(path, count, master="local", **aggregates):
    ssc = StreamingContext(context_for(master), clock=ManualClock())
    ssc.checkpoint(path)
    batches = [[(str(n), 1) for n in range(300)], *[[("7", 1)]] * 30][:count]
    view = ssc.queueStream(batches).toFrames(None, SCHEMA).aggregate(by="k", **aggregates).view()
    asyncio.run(ssc.run(availableNow=True))
    return view


@pytest.mark.parametrize("master", EXECUTORS)
def test_a_view_reads_state_that_was_saved_as_deltas(master, tmp_path):
    totals(tmp_path, 20, master, total=("v", "sum"))
    view = totals(tmp_path, 20, master, renamed=("v", "sum"))  # which has no batch to run
    found = [asyncio.run(view.get(key)) for key in ("7", "8", "x", 7, None, ("7",))]
    assert found == [{"renamed": 20}, {"renamed": 1}, None, None, None, None]
    assert len(asyncio.run(view.items())) == 300
    assert Inspection(tmp_path).summary()["operators"]["aggregate#1"]["keys"] is None
    with pytest.raises(CheckpointError, match=r"(?s)needs the state.*max\(v\).*discard="):
        totals(tmp_path, 21, master, total=("v", "max"))


@pytest.mark.parametrize("master", REMOTE)
def test_a_lost_worker_changes_no_aggregate(master, tmp_path):
    ssc = StreamingContext(context_for(master), clock=ManualClock())
    ssc.checkpoint(tmp_path / "state")
    pairs = ssc.queueStream([[("a", n)] * 2 for n in range(4)])
    pairs = pairs.map(lambda pair: (pair[1] == 2 and die_once(tmp_path / "died")) or pair)
    sums = collected(pairs.toFrames().aggregate(by="column_0", s=("column_1", "sum")).toRecords())
    asyncio.run(ssc.run(availableNow=True))
    assert ([row["s"] for row in flat(sums)], ssc.status().workers_lost) == ([0, 2, 6, 12], 1)


async def test_async_for_gives_frames_that_are_the_readers_own(ssc, clock):
    sums = (
        ssc.queueStream([[("a", 1)], [("a", 2)]]).toFrames(None, SCHEMA).aggregate(s=("v", "sum"))
    )
    seen = []
    async with ssc:
        clock.advance(2)
        async for frame in sums:
            seen.append((frame.batchId, frame.item()))
            frame[0, "s"] = 99
    assert seen == [(0, 1), (1, 3)]


async def test_live_gives_the_newest_frame(ssc):
    rows = ssc.queueStream([[("a", 1)], [("a", 2)]]).toFrames(None, SCHEMA)
    live = rows.aggregate(s=("v", "sum")).live()
    await ssc.run(availableNow=True)
    assert [(frame.batchId, frame.item()) async for frame in live] == [(1, 3)]


def test_frames_reach_parquet_json_and_sql_and_spill(tmp_path):
    with closing(sqlite3.connect(tmp_path / "db", isolation_level=None)) as database:
        database.execute("CREATE TABLE totals (k TEXT PRIMARY KEY, v INT)")
        ssc = StreamingContext(Context(memoryBudget=0), clock=ManualClock())
        ssc.checkpoint(tmp_path / "state")
        frames = ssc.queueStream([[("a", 1)], [], [("a", 2)]]).toFrames(None, SCHEMA)
        frames.window(3).saveAsParquetFiles(tmp_path / "window")
        frames.saveAsParquetFiles(tmp_path / "rows")
        frames.saveAsJsonFiles(tmp_path / "json")
        changes = frames.aggregate(by="k", v=("v", "sum")).changes()
        changes.saveToSql(f"sqlite+aiosqlite:///{tmp_path}/db", "totals", "k")
        asyncio.run(ssc.run(availableNow=True))
        assert database.execute("SELECT * FROM totals").fetchall() == [("a", 3)]
    assert pl.read_parquet(tmp_path / "window-3000" / "*.parquet").rows() == [("a", 1), ("a", 2)]
    assert pl.read_parquet(tmp_path / "rows-2000" / "*.parquet").schema == SCHEMA
    assert Context().textFile(tmp_path / "json-3000").collect() == ['{"k":"a","v":2}']


def test_sums_of_floats_change_only_if_their_rows_do():
    dice = random.Random(0)
    batches = [[(n % 3000, dice.random()) for n in range(9000)] for _ in range(8)] + [[]] * 2

    def build(stream):
        sums = stream.toFrames().window(30).aggregate(by="column_0", total=("column_1", "sum"))
        return sums.changes().toRecords().count()

    assert run_batches(build, batches)[-3:] == [[3000], [0], [0]]


def test_an_edited_aggregate_is_refused_other_keys_and_still_tells_who_left():
    def run(count, build):
        ssc = StreamingContext(clock=ManualClock())
        ssc.checkpoint(store)
        rows = ssc.queueStream([[{"k": "a", "c (x)": 1}], []][:count]).toFrames()
        batches = collected(build(rows).toRecords())
        asyncio.run(ssc.run(availableNow=True))
        return batches

    store, rows = MemoryStore(), ("*", "count")
    run(1, lambda f: f.aggregate(by=["k", "c (x)"], n=rows))
    with pytest.raises(CheckpointError, match="needs the state"):
        run(2, lambda f: f.aggregate(by="k", n=rows))
    store = MemoryStore()
    run(1, lambda f: f.window(1).aggregate(by="k", n=rows).changes())
    renamed = run(2, lambda f: f.window(1).aggregate(by="k", m=rows).changes())
    assert renamed == [[{"k": "a", "m": None}]]


def test_a_window_that_refuses_an_edit_between_slides_can_be_run_as_it_was():
    def run(count, how):
        ssc = StreamingContext(clock=ManualClock())
        ssc.checkpoint(store)
        rows = ssc.queueStream([[("a", 1)]] * count).toFrames(None, SCHEMA)
        batches = collected(rows.window(4, 4).aggregate(n=("v", how)).toRecords())
        asyncio.run(ssc.run(availableNow=True))
        return batches

    store = MemoryStore()
    run(1, "sum")
    with pytest.raises(CheckpointError, match=r"has no max\(v\)"):
        run(4, "max")
    assert run(4, "sum") == [[{"n": 4}]]


def test_a_sum_of_decimals_does_not_wrap_around():
    def build(stream):
        return stream.toFrames().aggregate(total=("value", "sum")).toRecords()

    with pytest.raises(OverflowError, match="38 digits"):
        run_batches(build, [[Decimal("9e37")] * 2])

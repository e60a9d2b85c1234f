"""When windows close, what is late, and what the watermark believes."""

import asyncio
import json
import time
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from operator import add, itemgetter

import polars as pl
import pytest

from streamflow import CheckpointError, Session, Sliding, StreamingContext, Tumbling, Window
from streamflow.checkpoint import MemoryStore
from streamflow.checkpoint.inspection import Inspection
from streamflow.testing import ManualClock, run_batches
from tests.helpers import Crash, collected, committed, crash, flat, items
from tests.test_event_time_model import Log

MINUTE = Tumbling(60)
TODAY = 1_700_000_040  # a whole minute


def itself(record):
    return record


def counts(stream, window=MINUTE, **options):
    """Of times, as (start, count)."""
    windows = stream.eventTimeWindow(window, itself, **options)
    return windows.count().map(lambda each: (each[0][1].start, each[1])), windows.late()


def both(*inputs, window=MINUTE, batches=None, **options):
    """Each batch's closed windows, and then its late times. The last batch only ends the input."""

    def build(first, *others):
        closed, late = counts(first.context().union(first, *others), window, **options)
        return closed.union(late)

    return run_batches(build, *inputs, batches=batches or max(map(len, inputs)) + 1)


def watermark(ssc):
    (status,) = ssc.status().watermarks.values()
    return status


def test_a_window_is_given_once_when_the_watermark_passes_its_end():
    got = both([[5, 61], [69.9, 7], [70], [100]], maxLateness=10)
    assert got == [[], [], [(0, 2)], [], [(60, 4)]]


def test_results_name_their_key_and_window():
    def build(words):
        return words.eventTimeWindow(
            Tumbling(timedelta(minutes=1)), itemgetter(0), itemgetter(1)
        ).count()

    [[((key, window), count)]] = run_batches(build, [[(65, "a"), (70, "a")]])
    assert (key, window, window.end, count) == ("a", Window(60, 120), 120, 2)


def test_a_late_record_is_counted_logged_and_given(caplog):
    assert both([[5, 130], [10, 125], [59]]) == [[(0, 1)], [10], [59], [(120, 2)]]
    assert "1 late behind the watermark 130 (1970-01-01 00:02:10 UTC) (2 so far)" in caplog.text


def test_a_record_that_missed_one_sliding_window_is_late_and_counts_in_the_other():
    assert both([[12], [7], [3]], window=Sliding(10, 5)) == [[], [7], [3], [(5, 2), (10, 1)]]


def test_fractions_of_a_second_are_exact():
    assert both([[0.3, 0.7]], window=Tumbling(0.1)) == [[(0.3, 1)], [(0.7, 1)]]
    assert both([[0.1], [0.3]], window=Session(0.2)) == [[], [], [(0.1, 2)]]


def test_a_record_joins_two_sessions_and_early_results_take_them_back():
    def build(times):
        return times.eventTimeWindow(Session(5), itself, maxLateness=99).count().changes()

    got = run_batches(build, [[0, 10], [5]])
    assert got[1] == [((None, (0, 5)), None), ((None, (10, 15)), None), ((None, (0, 15)), 3)]


def test_times_of_every_kind():
    berlin = timezone(timedelta(hours=1))
    times = [datetime(1970, 1, 1, 1, 0, 5, tzinfo=berlin), Decimal("6.5"), 7, 8.0]
    assert flat(both([times])) == [(0, 4)]


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (datetime(2026, 1, 1), "naive datetime"),
        ("2026-01-01", "fromisoformat"),
        (None, "not None"),
        (True, "not True"),
        (float("nan"), "finite"),
        (float("-inf"), "finite"),
    ],
    ids=str,
)
def test_what_is_no_time_is_named(bad, message):
    with pytest.raises((TypeError, ValueError), match=message) as caught:
        both([[1, bad, 2]])
    assert f"on record {bad!r}" in caught.value.__notes__[0]


def test_mistakes_are_refused_where_they_are_written():
    stream = StreamingContext().queueStream([])
    with pytest.raises(TypeError, match="Tumbling"):
        stream.eventTimeWindow(60, itself)
    with pytest.raises(ValueError, match="5 s and 10 s"):
        Sliding(5, 10)
    with pytest.raises(ValueError, match="maxLateness"):
        stream.eventTimeWindow(MINUTE, itself, maxLateness=-1)
    with pytest.raises(ValueError, match="no time lies between"):
        stream.intervalJoin(stream, itself, before=-2, after=1)
    with pytest.raises(TypeError, match="Tumbling and Sliding"):
        stream.toFrames("json").eventTimeWindow(Session(1), "t")


def test_a_function_that_raises_stop_iteration_loses_no_records():
    with pytest.raises(RuntimeError, match="StopIteration"):
        both([[1, 2]], key=lambda _: next(iter(())))


# The watermark


def test_it_follows_the_slowest_input():
    got = both([[10], [1000], [2000]], [[], [20], [70]])
    assert got == [[], [], [(0, 2)], [(60, 1), (960, 1), (1980, 1)]]


def test_an_idle_input_is_passed_over_and_the_watermark_does_not_go_back_for_it():
    got = both([[70], [71], [130], [131], [132]], [[5], [], [], [100], [101]], idleTimeout=2)
    assert got[:5] == [[], [], [(0, 1), (60, 2)], [100], [101]]


@pytest.mark.parametrize("window", [Tumbling(2), Session(2)], ids=repr)
def test_one_event_and_then_silence(window):
    assert both([[0]], window=window, idleTimeout=3, batches=6) == [[], [], [], [(0, 1)], [], []]
    assert both([[0]], window=window) == [[], [(0, 1)]]


def test_a_pause_closes_no_window_that_a_live_stream_could_still_add_to():
    got = both(
        [[0], *[[]] * 90, [95]], window=Tumbling(100), maxLateness=5, idleTimeout=2, batches=200
    )
    assert [(index, batch) for index, batch in enumerate(got) if batch] == [(91 + 10, [(0, 2)])]


def test_a_long_pause_leaves_a_replay_its_next_window():
    assert flat(both([[0], *[[]] * 200, [61]])) == [(0, 1), (60, 1)]


def test_an_input_of_milliseconds_is_not_followed_when_the_others_are_idle():
    got = both([[TODAY], [], [], [], [TODAY + 9]], [[TODAY * 1000] * 3] * 5, idleTimeout=2)
    assert flat(got) == [(TODAY, 2), (TODAY * 1000, 15)]


@pytest.mark.parametrize("batches", range(1, 5))
async def test_the_last_windows_reach_a_batch_window(ssc, tmp_path, batches):
    for number in range(batches):
        (tmp_path / str(number)).write_text("1")
    closed = counts(ssc.textFileStream(tmp_path, maxFilesPerBatch=1).map(int))[0]
    shown = collected(closed.window(2, 2))
    await ssc.run(availableNow=True)
    assert flat(shown) == [(0, batches)]


def test_in_frames_a_quiet_input_that_lags_is_not_late():
    def build(busy, quiet):
        rows = busy.union(quiet).toFrames(schema={"value": pl.Int64})
        return rows.eventTimeWindow(MINUTE, "value").late().toRecords()

    assert (
        flat(run_batches(build, [[600 + n] * 1000 for n in range(4)], [[n] for n in range(4)]))
        == []
    )


@pytest.mark.parametrize("far", [10**6, TODAY * 1000, 10**30])
@pytest.mark.parametrize("batches", [[[5, "far", 6]], [[5, 6], ["far"]], [["far", 5, 6]]], ids=str)
def test_one_time_far_ahead_closes_nothing(batches, far, caplog):
    batches = [[far if each == "far" else each for each in batch] for batch in batches]
    got = both([*batches, [7], [61]])
    assert flat(got[:-1]) == [(0, 3)]
    assert [count for _, count in got[-1]] == [1, 1]  # it is not lost either
    assert "does not follow" in caplog.text


def test_a_clock_that_stays_in_the_future_is_never_followed():
    future = time.time() + 10**6
    got = both([[future], [TODAY], [TODAY], [future] * 9, [future] * 9, [TODAY + 1]])
    assert (flat(got[:-1]), got[-1][0]) == ([], (TODAY, 3))


def test_a_clock_that_is_a_little_fast_makes_no_one_else_late():
    now = time.time() - 1
    got = both([[now - 1, now, now + 1800], [now]], window=Session(60))
    assert [count for _, count in flat(got)] == [3, 1]


def test_a_real_gap_is_believed_once_the_input_stays_beyond_it():
    day = 86_400
    assert both([[1, 2, 3], [day], [day + 1], [day + 2]])[:4] == [[], [], [], [(0, 3)]]
    assert both([[1, 2, 3], [day]], maxJump=day)[1] == [(0, 3)]


def test_sparse_times_move_it_step_by_step():
    got = both([list(range(0, 3000 * 2000, 3000))])
    assert (len(got[0]), len(got[1])) == (1999, 1)


async def test_files_that_cover_the_same_time_make_nothing_late(tmp_path):
    for server in "abc":
        (tmp_path / server).write_text("".join(f"{second}\n" for second in range(300)))
    ssc = StreamingContext(maxBatchRecords=100)
    closed, late = map(collected, counts(ssc.textFileStream(tmp_path).map(int)))
    await ssc.run(availableNow=True)
    assert (flat(closed), flat(late)) == ([(start, 180) for start in range(0, 300, 60)], [])
    assert max(map(len, closed)) <= 2  # as the last file is read


async def test_files_that_follow_each_other_can_be_taken_as_one(tmp_path):
    for number in range(3):
        (tmp_path / str(number)).write_text(f"{60 * number}\n")
    ssc = StreamingContext()
    times = ssc.textFileStream(tmp_path, maxFilesPerBatch=1).map(int)
    closed = collected(counts(times, byPartition=False)[0])
    await ssc.run(availableNow=True)
    assert closed == [[], [(0, 1)], [(60, 1)], [(120, 1)]]


async def same(record):
    return record


@pytest.mark.parametrize(
    "through",
    [lambda s: s.mapAsync(same), lambda s: s.tryMap(int)[0], lambda s: s.transform(itself)],
    ids=["mapAsync", "tryMap", "transform"],
)
async def test_partitions_are_told_apart_through_other_operators(ssc, through):
    log = Log({"slow": [[1, 70], [71], [72]], "fast": [[1000], [2000], [3000]]})
    closed = collected(counts(through(ssc.sourceStream(log)))[0])
    await ssc.run(availableNow=True)
    assert closed[:2] == [[(0, 1)], []]


async def test_after_a_shuffle_it_goes_by_the_oldest_of_a_backlog(ssc):
    log = Log({"slow": [[1, 70], [71], [72]], "fast": [[1000], [2000], [3000]]})
    closed, late = map(collected, counts(ssc.sourceStream(log).repartition(2)))
    await ssc.run(availableNow=True)
    assert (closed[:2], flat(late)) == ([[], [(0, 1)]], [])


# A live job


async def test_silence_closes_a_window_and_the_status_tells(ssc, clock):
    times = ssc.pushStream()
    closed, late = map(collected, counts(times, idleTimeout=100))
    async with ssc:
        await times.send(5)
        clock.advance(1)
        await committed(ssc, 0)
        assert (watermark(ssc).watermark, watermark(ssc).waits_for) == (5, "pushStream#1")
        clock.advance(100)
        await committed(ssc, 2)
        assert closed == [[], [], [(0, 1)]]
        await times.send(6)
    assert (flat(late), watermark(ssc).late) == ([6], 1)


async def test_a_stop_without_a_checkpoint_gives_what_is_open(ssc, clock):
    times = ssc.pushStream()
    closed = collected(counts(times)[0])
    async with ssc:
        await times.send(5)
        clock.advance(1)
        await committed(ssc, 0)
    assert closed == [[], [(0, 1)]]


async def test_the_end_of_input_gives_what_is_open_even_with_a_checkpoint(ssc):
    ssc.checkpoint(MemoryStore())
    closed = collected(counts(ssc.iterStream(items(5, 6)))[0])
    await ssc.run()
    assert flat(closed) == [(0, 2)]


async def test_a_stop_keeps_open_windows_and_downtime_is_no_silence(ssc, clock, tmp_path):
    ssc.checkpoint(tmp_path)
    times = ssc.pushStream()
    closed, late = map(collected, counts(times, idleTimeout=100))
    async with ssc:
        await times.sendAll([5, 65])
    assert flat(closed) == [(0, 1)]
    summary = (await asyncio.to_thread(Inspection, tmp_path)).summary()["operators"]
    assert [(each["keys"], each["watermark"]) for each in summary.values()] == [(1, 65)]
    clock.advance(86_400)
    async with ssc:
        clock.advance(1)
        await committed(ssc, 1)
        await times.sendAll([6, 66])
        clock.advance(1)
        await committed(ssc, 2)
        clock.advance(100)
        await committed(ssc, 4)
    assert (flat(closed), flat(late)) == ([(0, 1), (60, 2)], [6])


async def test_runs_on_what_is_available_keep_open_windows_until_the_final_one(ssc, tmp_path):
    ssc.checkpoint(MemoryStore())
    closed = collected(counts(ssc.textFileStream(tmp_path).map(int))[0])
    for name in "12":
        (tmp_path / name).write_text(name)
        await ssc.run(availableNow=True)
    assert flat(closed) == []
    await ssc.run(availableNow=True, final=True)
    assert flat(closed) == [(0, 2)]


async def test_a_replay_decides_idleness_as_the_first_try_did(clock):
    store, runs = MemoryStore(), []
    for fails in (True, False):
        ssc = StreamingContext(clock=clock)
        ssc.checkpoint(store)
        times = ssc.pushStream()
        closed = counts(times, idleTimeout=100)[0]
        runs.append(collected(closed))
        if not fails:
            await ssc.run(availableNow=True)
            continue
        closed.map(crash).foreachRDD(lambda _: None)
        with pytest.raises(Crash):  # noqa: PT012
            async with ssc:
                await times.send(5)
                clock.advance(1)
                await committed(ssc, 0)
                clock.advance(100)
                await ssc.awaitTerminationAsync()
    assert runs == [[[], []], [[(0, 1)]]]


@pytest.mark.parametrize(
    "edit",
    [
        lambda s: s.eventTimeWindow(Tumbling(30), itself).count(),
        lambda s: s.eventTimeWindow(MINUTE, itself).reduce(add),
    ],
    ids=["size", "aggregate"],
)
async def test_another_window_is_refused_the_saved_state(edit):
    store, first, second = MemoryStore(), StreamingContext(), StreamingContext()
    counts(first.queueStream([[1]]))[0].pprint()
    edit(second.queueStream([[1]])).pprint()
    first.checkpoint(store), second.checkpoint(store)
    await first.run(availableNow=True)
    with pytest.raises(CheckpointError, match=r"as eventTimeWindow Tumbling\(60\).count\(\), but"):
        await second.run(availableNow=True)


@pytest.mark.parametrize("kind", ["tumbling", "sliding", "session", "join", "frames"])
def test_state_is_freed_as_the_watermark_moves(kind, tmp_path):
    ssc, sizes = StreamingContext(clock=ManualClock()), []
    ssc.checkpoint(tmp_path)
    pairs = ssc.queueStream([[(t, t) for t in range(n, n + 50)] for n in range(0, 2000, 50)])
    if kind == "join":
        results = pairs.intervalJoin(pairs, itemgetter(1), before=10, after=10)
    elif kind == "frames":
        frames = pairs.toFrames(schema={"k": pl.Int64, "t": pl.Int64})
        results = (
            frames.eventTimeWindow(Sliding(20, 10), "t").aggregate("k", n=("*", "count")).glom()
        )
    else:
        window = {"tumbling": Tumbling(20), "sliding": Sliding(20, 10), "session": Session(20)}
        results = pairs.eventTimeWindow(window[kind], itemgetter(1), itemgetter(0)).toList()

    def measure(batch):
        if batch.batchId in (2, 39):
            sizes.append(
                len(Inspection(tmp_path)._table(next(iter(ssc.status().watermarks))).values)
            )

    results.foreachRDD(measure)
    asyncio.run(ssc.run(availableNow=True))
    assert sizes[1] <= sizes[0] + 10 <= 60


# Joins and frames


def test_a_left_join_gives_pairs_at_once_and_the_lonely_when_that_is_certain():
    def build(views, clicks):
        joined = views.intervalJoin(clicks, itemgetter(1), after=10, how="left")
        return joined.union(joined.late())

    views, clicks = (
        [[("a", 1), ("b", 2)], [("c", 12)], [("c", 13)], []],
        [[("a", 11)], [("x", 12)], [("x", 13)], [("b", 5)]],
    )
    got = run_batches(build, views, clicks, batches=5)
    assert got[:4] == [[("a", (1, 11))], [], [("b", (2, None))], [("right", ("b", 5))]]


def test_frames_take_aware_datetimes_and_give_them_back():
    def build(lines):
        at = pl.col("at").str.to_datetime(time_zone="UTC")
        rows = lines.toFrames("json").transform(lambda rows: rows.with_columns(at))
        totals = rows.eventTimeWindow(MINUTE, "at").aggregate(mean=("n", "mean"))
        return totals.toRecords().union(totals.late().toRecords())

    def line(clock, n):
        return json.dumps({"at": f"2024-05-01T12:{clock}Z", "n": n})

    got = run_batches(
        build, [[], [line("00:01", 1), line("00:02", 2), line("01:00", 3)], [line("00:59", 4)], []]
    )
    start = datetime(2024, 5, 1, 12, tzinfo=UTC)
    assert got[1] == [
        {"window_start": start, "window_end": start + timedelta(minutes=1), "mean": 1.5}
    ]
    assert got[2] == [{"at": start + timedelta(seconds=59), "n": 4}]


@pytest.mark.parametrize(
    ("bad", "message"),
    [(datetime(2026, 1, 1), "naive datetime"), ("soon", "not String"), (float("nan"), "no time")],
    ids=str,
)
def test_a_column_that_holds_no_times_is_named(bad, message):
    def build(rows):
        return rows.toFrames().eventTimeWindow(MINUTE, "t").aggregate(n=("*", "count")).toRecords()

    with pytest.raises((TypeError, ValueError), match=f"'t' .*{message}"):
        run_batches(build, [[{"t": bad}]])


def test_a_replay_whose_times_are_each_a_jump_apart_closes_windows_as_it_goes():
    given = run_batches(
        lambda s: s.eventTimeWindow(Tumbling(60), lambda t: t).count(),
        [[1e9 + day * 86400] for day in range(12)],
    )
    assert [len(windows) for windows in given[5:11]] == [1] * 6


def test_three_outliers_that_disagree_make_nothing_late():
    times = [1, 2, 3, 4, 30 * 86400, 60 * 86400, 90 * 86400, 5, 6]
    late = run_batches(
        lambda s: s.eventTimeWindow(Tumbling(60), lambda t: t).late(), [[1e9 + t] for t in times]
    )
    assert late == [[]] * 9


def test_one_time_less_than_a_jump_ahead_is_not_followed_if_the_input_goes_on_behind_it():
    assert both([[1, 3000, 2, 3], [4]])[:2] == [[], []]


def test_windows_of_windows_have_no_late_records():
    def build(times):
        fine, coarse = (counts(times, Tumbling(size))[0] for size in (10, 600))
        totals = fine.union(coarse).eventTimeWindow(
            MINUTE, itemgetter(0), value=itemgetter(1), idleTimeout=1
        )
        return totals.reduce(add).map(itemgetter(1))

    assert sum(flat(run_batches(build, [range(n, n + 5) for n in range(0, 1300, 5)]))) == 2 * 1300


async def test_a_batch_window_above_makes_no_backlog_late(tmp_path):
    for server in "ab":
        (tmp_path / server).write_text("".join(f"{second}\n" for second in range(1000)))
    ssc = StreamingContext(maxBatchRecords=100)
    closed, late = map(collected, counts(ssc.textFileStream(tmp_path).map(int).window(3, 3)))
    await ssc.run(availableNow=True)
    assert (sum(count for _, count in flat(closed)), flat(late)) == (2000, [])


async def test_a_log_that_was_rotated_holds_nothing_back(ssc, tmp_path):
    ssc.checkpoint(MemoryStore())
    closed = collected(counts(ssc.tailStream(tmp_path / "*.log").map(int))[0])
    (tmp_path / "a.log").write_text("1\n")
    await ssc.run(availableNow=True)
    (tmp_path / "a.log").rename(tmp_path / "a.log.1")
    (tmp_path / "a.log").write_text("61\n")
    await ssc.run(availableNow=True)
    assert flat(closed) == [(0, 1)]

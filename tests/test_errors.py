import asyncio
import linecache
import queue
import re
from datetime import timedelta
from functools import partial
from operator import add

import pytest

from streamflow import Context, StreamingContext, StreamingError
from streamflow.testing import run_batches
from tests.helpers import collected, flat, items, running_sum


def note_of(error):
    (note,) = error.__notes__
    return note


async def double(x):
    return 2 * x


async def test_the_users_error_reaches_the_consumer_with_a_note(ssc):
    numbers = ssc.iterStream(items("1", "x", "3")).map(int)
    with pytest.raises(ValueError, match="invalid literal") as raised:
        async with ssc:
            [batch async for batch in numbers]
    note = re.fullmatch(
        r"streamflow: batch 0 \(.*\) failed in map\(\) at (.*):(\d+), on record 'x'",
        note_of(raised.value),
    )
    assert ".map(int)" in linecache.getline(note[1], int(note[2]))
    assert (ssc.status().state, ssc.status().error) == ("failed", raised.value)
    assert ssc.status().batch_id is None


def fail_on_two(value, *_):
    if value in (2, [2], ("k", 2)):
        raise KeyError(value)
    return [1]


@pytest.mark.parametrize(
    ("operator", "record", "build"),
    [
        ("map", "('k', 2)", lambda s: s.filter(bool).map(fail_on_two).count()),
        ("filter", "('k', 2)", lambda s: s.map(tuple).filter(fail_on_two)),
        ("flatMap", "('k', 2)", lambda s: s.flatMap(lambda r: (fail_on_two(r) for _ in "a"))),
        ("reduceByKey", "('k', 2)", lambda s: s.window(2).reduceByKey(lambda a, b: fail_on_two(b))),
        (
            "reduceByKey",
            "('j', 2)",
            lambda s: (
                s.window(2).map(lambda r: ("j", r[1])).reduceByKey(lambda a, b: fail_on_two(b))
            ),
        ),
        ("updateStateByKey", "('k', [2])", lambda s: s.updateStateByKey(fail_on_two)),
        (
            "reduceByKeyAndWindow",
            "('k', 2)",
            lambda s: s.reduceByKeyAndWindow(lambda a, b: fail_on_two(b), add, 2),
        ),
        ("transform", None, lambda s: s.transform(lambda rdd: (fail_on_two(*rdd.take(1)), rdd)[1])),
        ("foreachRDD", None, lambda s: (s.foreachRDD(lambda rdd: fail_on_two(*rdd.take(1))), s)[1]),
    ],
)
def test_the_note_names_the_operator_the_batch_and_the_record(operator, record, build):
    with pytest.raises(KeyError) as raised:
        run_batches(build, [[("k", 1)], [("k", 2)]])
    note = note_of(raised.value)
    assert re.match(rf"streamflow: batch 1 .* in {operator}\(\) at {re.escape(__file__)}:\d+", note)
    assert record is None or note.endswith(f"on record {record}")


def test_records_that_are_not_pairs_are_named():
    with pytest.raises(ValueError, match=r"on record 'word'; it needs \(key, value\) pairs"):
        run_batches(lambda s: s.updateStateByKey(running_sum), [["word"]])


def test_a_transform_that_returns_no_rdd_is_named():
    with pytest.raises(TypeError, match=r"returns must be an RDD, not \[1\]"):
        run_batches(lambda s: s.transform(lambda rdd: rdd.collect()), [[1]])


def raise_(error, *_):
    raise error


@pytest.mark.parametrize(
    "make", [TimeoutError, SystemExit, lambda: ExceptionGroup("own", [KeyError()])]
)
async def test_awkward_errors_come_out_as_themselves(ssc, make):
    error = make()
    collected(ssc.iterStream(items(1)).map(partial(raise_, error)))
    with pytest.raises(type(error)) as raised:
        await ssc.run()
    assert raised.value is error


@pytest.mark.parametrize("kind", [StopIteration, StopAsyncIteration])
@pytest.mark.parametrize("in_output", [False, True])
async def test_an_error_that_would_end_a_loop_does_not(ssc, kind, in_output):
    stream = ssc.iterStream(items(1))
    if in_output:
        stream.foreachRDD(partial(raise_, kind()))
    results = stream.map(bool if in_output else partial(raise_, kind())).results()
    with pytest.raises(RuntimeError, match=kind.__name__):
        async with ssc:
            [batch async for batch in results]


async def test_an_output_that_awaits_something_cancelled_fails_the_job(ssc):
    future = asyncio.get_running_loop().create_future()
    future.cancel()
    ssc.iterStream(items(1)).foreachRDD(lambda rdd: future)
    with pytest.raises(StreamingError, match="cancelled"):
        await ssc.run()


async def test_what_a_source_gave_before_it_failed_is_processed(ssc):
    async def failing():
        yield 1
        raise OSError("gone")

    batches = collected(ssc.iterStream(failing()))
    with pytest.raises(OSError, match="gone"):
        await ssc.run()
    assert flat(batches) == [1]


@pytest.mark.parametrize(
    ("mistake", "kind", "message"),
    [
        (lambda c, s: s.map(double), TypeError, "mapAsync"),
        (lambda c, s: s.filter(partial(double)), TypeError, "cannot await"),
        (lambda c, s: s.transform(double), TypeError, "cannot await"),
        (lambda c, s: s.map("upper"), TypeError, r"function of \(record\)"),
        (lambda c, s: s.map(lambda k, v: k), TypeError, r"takes \(k, v\)"),
        (lambda c, s: s.reduceByKey(lambda a: a), TypeError, r"function of \(a, b\)"),
        (lambda c, s: s.reduceByKey(add, 0), ValueError, "numPartitions must be at least 1"),
        (lambda c, s: s.foreachRDD(lambda: 1), TypeError, r"\(rdd\) or \(time, rdd\)"),
        (lambda c, s: s.foreachRDD(lambda rdd: (yield)), TypeError, "generator"),
        (lambda c, s: s.window(2.5), ValueError, r"2\.5 s.* 1 s"),
        (lambda c, s: s.window(0.2), ValueError, r"0\.2 s.* 1 s"),
        (lambda c, s: s.window(2, 2).window(timedelta(seconds=3)), ValueError, "3 s.* 2 s"),
        (lambda c, s: s.window("3s"), TypeError, "seconds or a timedelta"),
        (lambda c, s: s.reduceByKeyAndWindow(add, 30, 10), TypeError, "pass None for invFunc"),
        (lambda c, s: s.reduceByKeyAndWindow(add, 30), TypeError, "pass None for invFunc"),
        (lambda c, s: s.window(1, name="a").window(1, name="a"), ValueError, "two operators"),
        (lambda c, s: s.updateStateByKey(running_sum, initialRDD=0), TypeError, "list of records"),
        (lambda c, s: s.reduceByWindow(add, 30, 10), TypeError, "pass None for invReduceFunc"),
        (lambda c, s: s.countByWindow(2.5, 1), ValueError, r"2\.5 s.* 1 s"),
        (lambda c, s: s.mapWithState(add), TypeError, r"function of \(key, value, state\)"),
        (lambda c, s: s.mapWithState(max, 0), ValueError, "idleTimeout must be"),
        (lambda c, s: s.mapValues(double), TypeError, "mapAsync"),
        (lambda c, s: s.join(c.sparkContext.range(1)), TypeError, r"stream\.transform\("),
        (lambda c, s: s.union(s.window(2, 2)), ValueError, "same slide duration, not 1 s and 2 s"),
        (lambda c, s: c.union(), ValueError, "at least one stream"),
        (lambda c, s: s.transformWith(lambda a: a, s), TypeError, r"\(time, rdd, other_rdd\)"),
        (lambda c, s: s.repartition(10**9), ValueError, "at most 100000"),
        (lambda c, s: s.persist("MEMORY_ONLY"), TypeError, "StorageLevel"),
        (lambda c, s: s.slice(0, 1), StreamingError, r"ssc\.remember"),
        (lambda c, s: c.remember(1) or s.slice(0, 1), StreamingError, "has started"),
        (lambda c, s: c.binaryRecordsStream(".", 0), ValueError, "recordLength"),
        (lambda c, s: c.tailStream("s3://bucket/log"), ValueError, "only local files"),
        (lambda c, s: c.checkpoint("ftp://host/out"), ValueError, "keep a second writer out"),
        (lambda c, s: c.fileStream(".", "xml"), ValueError, "'json', 'csv' or 'parquet'"),
        (lambda c, s: c.kafkaStream("a.*", "host:1"), ValueError, "re.compile"),
        (lambda c, s: s.saveTo(print), TypeError, "foreachRDD"),
        (lambda c, s: StreamingContext(1), TypeError, "batchDuration="),
        (lambda c, s: StreamingContext(batchDuration=0), ValueError, "at least 0.001"),
        (lambda c, s: StreamingContext(batchDuration=float("nan")), ValueError, "finite"),
        (lambda c, s: Context("yarn"), ValueError, "'local'"),
        (lambda c, s: c.socketTextStream("localhost", "9999"), TypeError, "port must be an int"),
        (lambda c, s: c.socketTextStream(9999, "localhost"), TypeError, r"\(hostname, port\)"),
        (lambda c, s: c.socketServerStream(70000), ValueError, "65535"),
        (lambda c, s: c.queueStream(queue.Queue()), TypeError, "asyncio.Queue"),
        (lambda c, s: c.queueStream(["a b"]), TypeError, "list of records, not 'a b'"),
        (lambda c, s: c.iterStream([1]), TypeError, "queueStream"),
        (lambda c, s: c.pushStream(maxRate=0), ValueError, "for no limit, pass None"),
        (lambda c, s: c.queueStream([], maxRate=1), TypeError, "maxRate is for a Queue"),
        (lambda c, s: s.foreachRDD(print, retryOn="all"), TypeError, "class of exception"),
        (lambda c, s: c.textFileStream(".", encoding="utf-9"), LookupError, "utf-9"),
        (lambda c, s: c.textFileStream(".", pattern="*/*.txt"), ValueError, "not paths"),
        (lambda c, s: c.start(), StreamingError, "no output"),
        (lambda c, s: c.awaitTermination(), StreamingError, r"start\(\) first"),
    ],
)
def test_a_bad_argument_fails_where_it_is_written(mistake, kind, message):
    ssc = StreamingContext()
    with pytest.raises(kind, match=message):
        mistake(ssc, ssc.queueStream([[1]]))


@pytest.mark.parametrize(
    "build",
    [
        lambda s: s.reduceByKey(max),
        lambda s: s.groupByKey(),
        lambda s: s.mapValues(str),
        lambda s: s.join(s.map(lambda _: (1, 1))),
        lambda s: s.map(lambda _: (1, 1)).join(s),
        lambda s: s.partitionBy(2),
        lambda s: s.updateStateByKey(lambda new, old: 1),
        lambda s: s.mapWithState(lambda key, value, state: 1),
        lambda s: s.intervalJoin(s, lambda _: 1),
    ],
)
def test_a_dict_of_two_fields_is_no_pair(build):
    with pytest.raises(TypeError, match="a dict is not a pair") as raised:
        run_batches(build, [[{"shop": "ber", "amount": 1}]])
    assert "needs (key, value) pairs" in raised.value.__notes__[0]

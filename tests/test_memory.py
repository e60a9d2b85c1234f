"""What is remembered can be sliced, and everything else goes at once."""

import gc
import sys
import threading
import weakref
from datetime import datetime
from operator import add, sub

import pytest

from streamflow import Context, StorageLevel, StreamingContext
from streamflow.testing import run_batches
from tests.helpers import collected, running_sum


def records_of(rdds):
    return [rdd.collect() for rdd in rdds]


async def test_slice_gives_the_remembered_batches(ssc):
    ssc.remember(2)
    numbers, during = ssc.queueStream([[n] for n in range(1, 7)]), []
    pairs = numbers.map(str).window(2, 2)
    pairs.pprint(0)
    numbers.foreachRDD(lambda time, _: during.append(numbers.slice(time.timestamp() - 0.5, time)))
    await ssc.run(availableNow=True)
    assert [records_of(rdds) for rdds in during[:3]] == [[[1]], [[1], [2]], [[2], [3]]]
    assert records_of(numbers.slice(0, 99)) == [[4], [5], [6]]
    assert records_of(pairs.slice(datetime.fromtimestamp(5), 6)) == [["3", "4"], ["5", "6"]]
    assert numbers.slice(7, 9) == []


@pytest.mark.parametrize(("persist", "expected"), [(False, 3), (True, 1)])
async def test_a_slice_is_unchanged_and_computed_again_unless_persisted(ssc, persist, expected):
    ssc.remember(10)
    calls = []
    lists = ssc.queueStream([[[1, 2]]]).map(lambda values: calls.append(values.pop()) or values)
    collected((lists.persist(StorageLevel.DISK_ONLY) if persist else lists).map(list.pop))
    await ssc.run(availableNow=True)
    assert [await rdd.collectAsync() for rdd in lists.slice(0, 9) * 2] == [[[1]]] * 2
    assert calls == [2] * expected


@pytest.fixture
def without_the_cycle_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("without_the_cycle_collector")
@pytest.mark.parametrize(
    ("build", "most"),
    [
        (lambda s: s.cache(), 1),
        (lambda s: s.window(3), 3),
        (lambda s: s.window(1, 5), 1),
        (lambda s: s.context().remember(4) or s, 5),
        (lambda s: s.map(lambda r: (0, r)).groupByKeyAndWindow(3, 1), 3),
        (lambda s: s.map(lambda r: (r, r)).mapWithState(lambda k, v, st: v and st.update(0), 2), 3),
    ],
)
def test_a_batch_and_what_was_made_for_it_go_when_nothing_needs_them(build, most):
    made, alive = [], []

    class Marker(frozenset):  # a record that can be watched
        __reduce__ = None  # and is never copied

    def make(time, rdd):
        sc, marker = rdd.context, Marker([time])
        shared, total, table = sc.broadcast(1), sc.accumulator(0), sc.parallelize([(0, marker)])
        made.append([weakref.ref(each) for each in (marker, shared, total, table, rdd)])
        joined = rdd.keyBy(lambda n: total.add(shared.value) or n).join(table.cache())
        return joined.map(lambda row: row[1][1]).cache()

    def watched(numbers):
        markers = numbers.transform(make)
        markers.foreachRDD(lambda _: alive.append(sum(any(r() for r in refs) for refs in made)))
        return build(markers).count()

    run_batches(watched, [[0]] * 20)
    assert len(made) == 20
    assert max(alive) <= most


async def test_the_number_of_objects_does_not_grow_with_the_batches(ssc):
    table, counts = Context().parallelize([(n, n) for n in range(9)]), {}
    ssc.remember(3)
    pairs = ssc.queueStream([[(n % 7, 1)] for n in range(600)])

    def measure(batch):
        if batch.batchId in (99, 589):
            gc.collect()
            counts[batch.batchId] = sys.getallocatedblocks()

    ssc.union(
        pairs.transform(lambda rdd: rdd.join(table).cache()),
        pairs.window(5).reduceByKeyAndWindow(add, sub, 4).changes(),
        pairs.reduceByKeyAndWindow(max, None, 9).updateStateByKey(running_sum),
        pairs.mapWithState(lambda key, value, state: value and state.update(value), 3),
    ).foreachRDD(measure)
    await ssc.run(availableNow=True)
    assert counts[589] - counts[99] < 400  # less than one a batch


async def test_an_iterator_that_an_output_began_outlives_the_job():
    ssc, begun = StreamingContext(), []
    ssc.queueStream([range(9999)]).foreachRDD(
        lambda batch: (begun.append(batch.toLocalIterator()), next(begun[0]))
    )
    await ssc.run(availableNow=True)
    assert len(list(begun[0])) == 9998


@pytest.mark.parametrize("is_pushed", [False, True])
async def test_a_batchs_records_are_not_freed_on_the_loop(is_pushed):
    freed_on = []

    class Record:
        def __del__(self):
            freed_on.append(threading.current_thread())

    async def records():
        for _ in range(3000):
            yield Record()

    ssc = StreamingContext(maxBatchRecords=1000)
    listed = ssc.queueStream([range(1000)] * 3).map(lambda _: Record())
    (ssc.iterStream(records()).map(id) if is_pushed else listed).foreachRDD(lambda _: None)
    await ssc.run(availableNow=True)
    assert sum(thread is not threading.current_thread() for thread in freed_on) >= 2000

import asyncio
import re
import signal
from datetime import datetime

import pytest
from confluent_kafka import Consumer, TopicPartition
from confluent_kafka.admin import NewPartitions

from streamflow import (
    CheckpointError,
    DataLossError,
    KafkaRecord,
    OffsetRange,
    StreamingContext,
    StreamingError,
    Tumbling,
)
from streamflow.checkpoint import MemoryStore
from streamflow.testing import check_sink, check_source
from tests.executors import context_for, die_once, wait_until
from tests.helpers import Crash, collected, crash, flat
from tests.services.topics import Topics


@pytest.fixture(params=["local", "local[2]"])
def master(request, kafka):
    """For the tests that `read`."""
    kafka.context = context_for(request.param)
    return request.param


def read(kafka, topics, store=None, crashes=False, most=1000, **options):
    """Each batch's records and ranges."""
    ssc, batches = StreamingContext(kafka.context, maxBatchRecords=most), []
    if store:
        ssc.checkpoint(store)
    stream = ssc.kafkaStream(topics, options.pop("servers", kafka.servers), **options)
    stream.foreachRDD(lambda batch: batches.append((batch.collect(), batch.offsetRanges())))
    if crashes:
        stream.foreachRDD(crash)
    asyncio.run(ssc.run(availableNow=True))
    return batches


def values(*args, **options):
    return [record.value for records, _ in read(*args, **options) for record in records]


@pytest.mark.usefixtures("master")
def test_a_record_has_all_that_kafka_has_of_it(kafka):
    topic = kafka.create(2)
    kafka.send(
        topic, b"v", key=b"k", headers=[("h", b"1"), ("h", None)], partition=1, timestamp=1500
    )
    kafka.send(topic, None, partition=1, timestamp=2000)
    assert read(kafka, topic) == [
        (
            [
                KafkaRecord(b"k", b"v", (("h", b"1"), ("h", None)), topic, 1, 0, 1.5),
                KafkaRecord(None, None, (), topic, 1, 1, 2.0),
            ],
            [OffsetRange(topic, 1, 0, 2)],
        )
    ]


@pytest.mark.usefixtures("master")
def test_many_records_keep_their_order_in_each_partition(kafka):
    topic, sent = kafka.create(3), [b"%d" % number for number in range(5000)]
    for partition in range(3):
        kafka.send(topic, *sent, partition=partition)
    records = flat(records for records, _ in read(kafka, topic, most=1700))
    for partition in range(3):
        assert [record.value for record in records if record.partition == partition] == sent


@pytest.mark.usefixtures("master")
def test_ranges_end_by_position_over_gaps_markers_and_aborted_records(kafka):
    topic, store = kafka.create(), MemoryStore()
    kafka.send(topic, b"0", b"1")
    kafka.transact(topic, b"x", b"x", commits=False)
    kafka.transact(topic, b"5")
    ((records, ranges),) = read(kafka, topic, store)
    assert ([r.offset for r in records], ranges) == ([0, 1, 5], [OffsetRange(topic, 0, 0, 7)])
    kafka.transact(topic, b"x", commits=False)
    with pytest.raises(Crash):
        read(kafka, topic, store, crashes=True)
    assert read(kafka, topic, store) == [([], [OffsetRange(topic, 0, 7, 9)])]
    assert read(kafka, topic, store) == []


def test_workers_consume_and_one_that_dies_changes_nothing(kafka, tmp_path):
    topic, sent, marker = kafka.create(2), [b"%d" % n for n in range(300)], tmp_path / "died"
    for partition in range(2):
        kafka.send(topic, *sent, partition=partition)
    ssc, sizes = StreamingContext(context_for("local[2]"), maxBatchRecords=200), []
    stream = ssc.kafkaStream(topic, kafka.servers)
    stream.foreachRDD(
        lambda rdd: sizes.append([sum(len(b) for b in p if b.home) for p in rdd._partitions])
    )
    got = collected(stream.map(lambda r: (r.offset == 150 and die_once(marker)) or r.value))
    asyncio.run(ssc.run(availableNow=True))
    assert sorted(flat(got)) == sorted(sent * 2)
    assert (sizes, ssc.status().workers_lost) == ([[100, 100]] * 3, 1)


@pytest.mark.usefixtures("master")
def test_frames_come_from_kafka_and_go_back(kafka):
    source, target = kafka.create(), kafka.create()
    kafka.send(source, b'{"k": "a", "v": 1}', b'{\n"k": "a",\n"v": 2\n}', None, b"\xff")
    ssc = StreamingContext(kafka.context)
    frames = ssc.kafkaStream(source, kafka.servers).toFrames("json")
    frames.aggregate(by="k", total=("v", "sum")).saveToKafka(target, kafka.servers)
    rejected = collected(frames.rejected().map(lambda failure: failure.record.offset))
    asyncio.run(ssc.run(availableNow=True))
    assert [message.value() for message in kafka.read(target)] == [b'{"k":"a","total":3}']
    assert rejected == [[2, 3]]


def test_a_first_offset_of_two_billion(broker, kafka):
    topic = kafka.create()
    broker.stop(signal.SIGTERM)
    for segment in (broker.home / "data" / f"{topic}-0").glob("0*"):
        segment.rename(segment.with_stem(f"{2 * 10**9:020}"))
    broker.start()
    Topics(kafka.servers).send(topic, b"a")
    assert read(kafka, topic)[0][1] == [OffsetRange(topic, 0, 2 * 10**9, 2 * 10**9 + 1)]


def test_the_source_conforms(kafka):
    topic, expected = kafka.create(2), [b"0", b"1", b"2", b"3", b"4"]
    kafka.send(topic, *expected[:2], partition=0)
    kafka.transact(topic, b"x", commits=False)
    kafka.transact(topic, *expected[2:])
    check_source(lambda ssc: ssc.kafkaStream(topic, kafka.servers).map(lambda r: r.value), expected)


@pytest.mark.parametrize(
    ("start", "expected"),
    [
        ("earliest", [b"old", b"newer"]),
        ("latest", []),
        (datetime.fromtimestamp(15), [b"newer"]),
        (datetime.fromtimestamp(25), []),
    ],
)
def test_where_to_begin_matters_only_at_the_first_start(kafka, start, expected):
    topic, store = kafka.create(), MemoryStore()
    kafka.send(topic, b"old", timestamp=10_000)
    kafka.send(topic, b"newer", timestamp=20_000)
    assert values(kafka, topic, store, startFrom=start) == expected
    kafka.send(topic, b"later")
    assert values(kafka, topic, store, startFrom=start) == [b"later"]


@pytest.mark.parametrize(
    ("fate", "message"), [("aged out", "offsets 1 to 2 of .*-0 are gone"), ("anew", "made anew")]
)
@pytest.mark.usefixtures("master")
def test_missing_offsets_are_an_error_and_skipping_is_opt_in(kafka, fate, message):
    topic, store = kafka.create(), MemoryStore()
    kafka.send(topic, b"read")
    read(kafka, topic, store)
    if fate == "anew":
        kafka.delete(topic)
        kafka.create(name=topic)
    else:
        kafka.send(topic, b"lost", b"lost")
        (deletion,) = kafka.admin.delete_records([TopicPartition(topic, 0, 3)]).values()
        deletion.result()
    kafka.send(topic, b"kept")
    with pytest.raises(DataLossError, match=message):
        read(kafka, topic, store)
    assert values(kafka, topic, store, skipMissing=True) == [b"kept"]


@pytest.mark.usefixtures("master")
def test_an_unfinished_batch_that_has_aged_out_is_refused(kafka):
    topic, store = kafka.create(), MemoryStore()
    kafka.send(topic, b"a", b"b")
    with pytest.raises(Crash):
        read(kafka, topic, store, crashes=True)
    (deletion,) = kafka.admin.delete_records([TopicPartition(topic, 0, 1)]).values()
    deletion.result()
    with pytest.raises(CheckpointError, match=r"no longer holds offsets 0 to 1.*discard="):
        read(kafka, topic, store)


def test_a_live_job_finds_new_topics_and_partitions_and_mirrors_its_offsets(kafka):
    first = kafka.create()
    ssc = StreamingContext(batchDuration=0.05)
    stream = ssc.kafkaStream(re.compile(f"{first}.*"), kafka.servers, groupId=first)
    batches = collected(stream.map(lambda record: record.value))
    ssc.start()
    try:
        kafka.send(first, b"a")
        wait_until(lambda: flat(batches) or ssc.status().error)
        kafka.send(first, b"b")  # it comes just after the end of its partition was reported
        kafka.send(kafka.create(name=f"{first}-too"), b"c")
        kafka.admin.create_partitions([NewPartitions(first, 2)])[first].result()
        wait_until(lambda: kafka.partitions(first) == 2)
        kafka.send(first, b"d", partition=1)
        wait_until(lambda: len(flat(batches)) == 4 or ssc.status().error)
    finally:
        ssc.stop()
    assert sorted(flat(batches)) == [b"a", b"b", b"c", b"d"]
    group = Consumer(kafka.settings | {"group.id": first})
    assert [at.offset for at in group.committed([TopicPartition(first, n) for n in (0, 1)])] == [
        2,
        1,
    ]
    group.close()


def test_source_and_sink_ride_out_a_restart_of_the_broker(broker, kafka):
    source, target = kafka.create(2), kafka.create()
    ssc = StreamingContext(batchDuration=0.05)
    stream = ssc.kafkaStream(source, kafka.servers, maxRate=20)
    stream.saveToKafka(target, kafka.servers)
    batches, sent = collected(stream), [b"%d" % number for number in range(60)]
    kafka.send(source, *sent[:40])
    ssc.start()
    try:
        wait_until(lambda: len(flat(batches)) > 5)
        broker.stop(signal.SIGTERM)
        broker.start()
        (kafka := Topics(kafka.servers)).send(source, *sent[40:])
        wait_until(lambda: len(flat(batches)) >= 60 or ssc.status().error)
    finally:
        ssc.stop()
    assert sorted(message.value() for message in kafka.read(target)) == sorted(sent)


def test_tls_and_a_password(broker, kafka):
    kafka.send(topic := kafka.create(), b"a")
    config = {
        "security.protocol": "SASL_SSL",
        "ssl.ca.location": str(broker.certificate),
        "sasl.mechanism": "PLAIN",
        "sasl.username": "ada",
        "sasl.password": "secret",
    }
    assert values(kafka, topic, servers=broker.secure_servers, config=config) == [b"a"]
    with pytest.raises(StreamingError, match="Authentication failed"):
        read(kafka, topic, servers=broker.secure_servers, config=config | {"sasl.password": "no"})


def write(kafka, topic, *batches):
    ssc = StreamingContext()
    ssc.queueStream(batches).saveToKafka(topic, kafka.servers)
    asyncio.run(ssc.run(availableNow=True))


def test_a_topic_that_is_not_there_fails_the_start(kafka):
    with pytest.raises(ConnectionError, match="has no topic 'nowhere'"):
        read(kafka, "nowhere")
    with pytest.raises(StreamingError, match="has no topic 'nowhere'"):
        write(kafka, "nowhere", [b"a"])


def test_what_the_sink_makes_of_each_kind_of_record(kafka):
    topic, whole = kafka.create(), KafkaRecord(b"k", b"v", (("h", b"1"),), "other", 9, 9, 9)
    write(kafka, topic, ["é", ("k", {"n": 1}), (1, None), [1, 2], whole])
    assert [(m.key(), m.value(), m.headers()) for m in kafka.read(topic)] == [
        (None, "é".encode(), None),
        (b"k", b'{"n":1}', None),
        (b"1", None, None),
        (None, b"[1,2]", None),
        (b"k", b"v", [("h", b"1")]),
    ]


def test_a_record_that_is_too_large_is_named_and_nothing_of_its_batch_shows(kafka):
    topic = kafka.create()
    with pytest.raises(StreamingError, match=r"(?s)too large.*on record \(b'big'"):
        write(kafka, topic, [b"first"], [b"second", ("big", bytes(2_000_000))])
    assert [message.value() for message in kafka.read(topic)] == [b"first"]


def test_the_sink_conforms(kafka):
    topic = kafka.create(2)
    check_sink(
        lambda stream: stream.saveToKafka(topic, kafka.servers),
        [b"a", b"b", b"c"],
        lambda: [message.value() for message in kafka.read(topic)],
    )


def test_an_old_process_that_wakes_up_again_is_fenced(kafka):
    async def job(store, before_commit):
        ssc = StreamingContext()
        ssc.checkpoint(store)
        stream = ssc.queueStream([[b"a"], [b"b"]])
        stream.saveToKafka(topic, kafka.servers)
        stream.foreachRDD(before_commit)
        await ssc.run(availableNow=True)

    async def be_replaced(batch):
        if batch.batchId == 1:
            copy = MemoryStore()
            copy.blobs = dict(store.blobs)
            await job(copy, lambda _: None)

    topic, store = kafka.create(), MemoryStore()
    with pytest.raises(StreamingError, match="has taken over"):
        asyncio.run(job(store, be_replaced))
    assert [message.value() for message in kafka.read(topic)] == [b"a", b"b"]


@pytest.mark.usefixtures("master")
def test_partitions_that_go_at_different_paces_make_nothing_late(kafka):
    topic = kafka.create(2)
    for partition, step in enumerate((1, 20)):
        kafka.send(topic, *(b"%d" % time for time in range(0, 3000, step)), partition=partition)
    ssc = StreamingContext(kafka.context, maxBatchRecords=200)
    windows = ssc.kafkaStream(topic, kafka.servers).eventTimeWindow(
        Tumbling(100), lambda r: int(r.value)
    )
    counts, late = collected(windows.count()), collected(windows.late())
    asyncio.run(ssc.run(availableNow=True))
    assert ([count for _, count in flat(counts)], flat(late)) == ([105] * 30, [])
    assert len(counts[-1]) < 30  # they closed along the way

"""Kafka: a transaction for each batch."""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer, TopicPartition

from streamflow.core import arguments
from streamflow.core.blame import Site
from streamflow.core.blocks import Partition
from streamflow.core.errors import StreamingError
from streamflow.core.kafka import REQUEST_SECONDS, Cluster
from streamflow.core.lanes import Lane, paced
from streamflow.core.offsets import KafkaRecord
from streamflow.engine.contracts import Sink, SinkSession
from streamflow.operators.saving import to_json
from streamflow.rdd import Batch
from streamflow.sinks.gathering import blocks_of

type _Message = tuple[bytes | None, bytes | None, list[Any] | None]

_DEFAULTS = {
    "partitioner": "murmur2_random",  # so a key goes where Java's clients put it
    # Once librdkafka 2.16 has forgotten its brokers in an outage, it never sends the offsets.
    "metadata.recovery.strategy": "none",
}
_RESUMES = 5


class KafkaSink(Sink[Any]):
    """The batch's id is committed with its records, as the offset of a group of the sink's own.

    A transaction cannot be taken up again after a crash, so all of it happens in `commit`.
    """

    def __init__(
        self, site: Site, topic: str, servers: str | Iterable[str], config: Mapping[str, Any]
    ) -> None:
        arguments.instance("topic", topic, str)
        self._site = site
        self._topic = topic
        self._cluster = Cluster(servers, config, ["transactional.id", "group.id"])
        self.origin = self._cluster.servers

    async def open(self, session: SinkSession) -> int | None:
        self._session = session
        name = hashlib.sha256(session.name.encode()).hexdigest()[:8]
        self._lane = await Lane("kafka-sink").__aenter__()
        try:
            self._last = await self._lane.run(self._connect, f"streamflow-{session.job_id}-{name}")
        except BaseException:
            await self.close()
            raise
        return self._last if self._last >= 0 else None

    async def stage(self, batch: Batch[Any]) -> None:
        blocks = await blocks_of(batch, self._session) if batch.batchId > self._last else []
        self._messages = await self._session.run_sync(self._encode, blocks)

    async def commit(self, batch_id: int) -> None:
        messages, self._messages = self._messages, []
        if messages:
            await self._lane.run(self._write, messages, batch_id)
            self._last = batch_id

    async def close(self) -> None:
        self._lane.submit(vars(self).pop, "_producer", None)  # freeing it waits for its threads
        await self._lane.__aexit__()

    def _connect(self, id_: str) -> int:
        producer = self._producer = Producer(
            self._cluster.settings({**_DEFAULTS, "transactional.id": id_})
        )
        reader = Consumer(self._cluster.settings({"group.id": id_, "enable.auto.commit": False}))
        try:
            if producer.list_topics(self._topic, REQUEST_SECONDS).topics[self._topic].error:
                raise StreamingError(
                    f"Kafka at {self._cluster.servers} has no topic {self._topic!r}"
                )
            self._resuming(producer.init_transactions)  # fences the last writer
            self._group = reader.consumer_group_metadata()
            (saved,) = reader.committed([TopicPartition(self._topic, 0)], 6 * REQUEST_SECONDS)
            if saved.error:
                raise KafkaException(saved.error)
        except KafkaException as error:
            raise self._cluster.explain(error, producer) from error
        finally:
            reader.close()
        return max(int(saved.offset), -1)

    def _encode(self, blocks: Partition) -> list[_Message]:
        messages = []
        for record in paced(*blocks):
            try:
                messages.append(_message(record))
            except (TypeError, UnicodeError) as error:
                self._site.blame(error, record)
                raise
        return messages

    def _write(self, messages: list[_Message], batch_id: int) -> None:
        producer = self._producer
        try:
            producer.begin_transaction()
            for message in paced(messages):
                self._produce(*message)
            mark = [TopicPartition(self._topic, 0, batch_id)]
            self._resuming(producer.send_offsets_to_transaction, mark, self._group)
            self._resuming(producer.commit_transaction)
        except KafkaException as error:
            raise self._abandon(error) from error

    def _produce(self, key: bytes | None, value: bytes | None, headers: list[Any] | None) -> None:
        while True:
            try:
                return self._producer.produce(self._topic, value, key, headers=headers or [])
            except BufferError:
                self._producer.poll(0.01)
            except KafkaException as error:
                if error.args[0].code() == KafkaError.MSG_SIZE_TOO_LARGE:
                    self._site.blame(error, (key, value), "; see message.max.bytes")
                raise

    def _resuming(self, step: Callable[..., None], *args: Any) -> None:
        for _ in range(_RESUMES):
            try:
                return step(*args, REQUEST_SECONDS)
            except KafkaException as error:
                if not error.args[0].retriable():
                    raise
        return step(*args, REQUEST_SECONDS)

    def _abandon(self, error: KafkaException) -> Exception:
        """Only a transaction that surely was aborted may be written again."""
        cause = error.args[0]
        if not (cause.fatal() or cause.retriable()):
            try:
                self._producer.abort_transaction(REQUEST_SECONDS)
            except KafkaException as failure:
                cause = failure.args[0]
            else:
                if cause.code() != KafkaError.MSG_SIZE_TOO_LARGE:
                    return self._cluster.explain(error, self._producer)
        advice = ""
        if "fence" in f"{cause.name()} {cause.str()}".lower():
            advice = ". Another run of this job has taken over, or the transaction timed out"
        failed = StreamingError(f"Kafka at {self._cluster.servers}: {cause.str()}{advice}")
        failed.__notes__ = getattr(error, "__notes__", [])
        return failed


def _message(record: Any) -> _Message:
    if isinstance(record, KafkaRecord):
        return _bytes(record.key), _bytes(record.value), list(record.headers)
    if type(record) is tuple and len(record) == 2:
        return _bytes(record[0]), _bytes(record[1]), None
    return None, _bytes(record), None


def _bytes(value: Any) -> bytes | None:
    if value is None or isinstance(value, bytes):
        return value
    return value.encode() if isinstance(value, str) else to_json(value)

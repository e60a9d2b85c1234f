"""Kafka, in the direct style: a batch is a range of offsets in each partition."""

import logging
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

from confluent_kafka import KafkaException

from streamflow.compute.executor import Executor
from streamflow.compute.shelved import Shelved
from streamflow.core.blocks import Block, from_partition
from streamflow.core.errors import CheckpointError, DataLossError
from streamflow.core.kafka import Cluster
from streamflow.core.lanes import Lane
from streamflow.core.offsets import KafkaRecord, OffsetRange
from streamflow.engine.contracts import NO_LIMIT, Limit, Source, Span
from streamflow.receivers.kafka_fetcher import FIXED, Fetched, Fetcher, Order, OutOfRange, at_offset
from streamflow.receivers.kafka_topics import Topics

log = logging.getLogger("streamflow")


class KafkaSource(Source[KafkaRecord]):
    lag_unit = "records"

    def __init__(
        self,
        topics: str | Iterable[str] | re.Pattern[str],
        servers: str | Iterable[str],
        start_from: str | datetime,
        group: str,
        skips_missing: bool,
        config: Mapping[str, Any],
    ) -> None:
        if not isinstance(start_from, datetime) and start_from not in ("earliest", "latest"):
            raise ValueError(
                f"startFrom must be 'earliest', 'latest' or a datetime: {start_from!r}"
            )
        self._cluster = Cluster(servers, config, FIXED)
        self._topics = Topics(topics, self._cluster)
        self._start_from = start_from
        self._group = group
        self._skips_missing = skips_missing
        self.origin = f"{self._topics} at {self._cluster.servers}"

    async def open(self) -> None:
        self._lane = await Lane("kafka").__aenter__()
        self._begun: Collection[str] = ()  # the partitions that consumers have
        self._theirs: Shelved[Fetcher] | None = None  # the workers'
        self._committed: Mapping[str, OffsetRange] = {}
        try:
            await self._lane.run(self._connect)
        except BaseException:
            await self._lane.__aexit__()
            raise

    async def close(self) -> None:
        try:
            await self._lane.run(self._disconnect)
        finally:
            await self._lane.__aexit__()

    async def partitions(self, final: bool) -> Mapping[str, OffsetRange]:
        return await self._call(self._topics.ends)

    async def first_positions(self, ends: Mapping[str, OffsetRange]) -> Mapping[str, OffsetRange]:
        if isinstance(self._start_from, datetime):
            return await self._call(self._topics.at_time, ends, self._start_from)
        return ends if self._start_from == "latest" else await self._call(self._topics.firsts, ends)

    def has_more(self, position: OffsetRange, end: OffsetRange) -> bool:
        return position.untilOffset < end.untilOffset or position.topicId != end.topicId

    def lag(self, position: OffsetRange | None, end: OffsetRange) -> int:
        return max(0, end.untilOffset - (position.untilOffset if position else 0))

    def committed(self, positions: Mapping[str, OffsetRange]) -> None:
        moved = [at for name, at in positions.items() if at is not self._committed.get(name)]
        self._committed = positions
        if moved:
            self._lane.submit(self._fetcher.commit, moved)

    async def read(self, partition: str, start: Any, end: Any, limit: Limit) -> tuple[Any, Any]:
        blocks, moved = await self.read_next({partition: Span(start, end)}, limit)
        return blocks, moved.get(partition, start)

    async def read_next(
        self, spans: Mapping[str, Span], limit: Limit
    ) -> tuple[list[Block], dict[str, Any]]:
        return await self._call(self._read_next, spans, limit)

    async def read_again(self, spans: Mapping[str, Span]) -> list[Block]:
        return await self._call(self._read_again, {name: end for name, (_, end) in spans.items()})

    async def _call[T](self, function: Callable[..., T], *args: Any) -> T:
        try:
            return await self._lane.run(function, *args)
        except KafkaException as error:
            raise await self._lane.run(self._topics.explain, error) from error

    def _connect(self) -> None:
        self._fetcher = Fetcher(self._cluster, self._group)
        self._topics.connect()

    def _disconnect(self) -> None:
        self._topics.disconnect()
        self._fetcher.close()
        self._theirs = None  # a worker may be stuck, so they are closed by being freed

    def _read_next(
        self, spans: Mapping[str, Span], limit: Limit
    ) -> tuple[list[Block], dict[str, OffsetRange]]:
        ends = {name: end for name, (_, end) in spans.items()}
        # The consumer keeps the partitions that are idle too, or it would fetch them anew.
        starts = {name: self._committed[name] for name in self._begun if name in self._committed}
        starts = {n: at for n, at in starts.items() if n in self._topics.listed and n not in spans}
        starts |= self._starts(spans)
        try:
            blocks, reached = self._fetch(Order(starts, ends, limit, is_exact=False))
        except OutOfRange as error:
            return [], self._skip(starts[error.partition], error.partition)
        self._begun = starts.keys()
        moved = {
            name: replace(at, fromOffset=starts[name].untilOffset)
            for name, at in sorted(reached.items())
            if at.untilOffset != starts[name].untilOffset
            or (name in spans and starts[name] is not spans[name].start)
        }
        return _in_order(moved, blocks), moved

    def _read_again(self, ends: Mapping[str, OffsetRange]) -> list[Block]:
        ends = {name: end for name, end in ends.items() if end.fromOffset < end.untilOffset}
        try:
            for name, end in ends.items():
                if (
                    name not in self._topics.listed
                    or self._topics.listed[name].topicId != end.topicId
                ):
                    raise OutOfRange(name)
            starts = {name: at_offset(end, end.fromOffset) for name, end in ends.items()}
            blocks, _ = self._fetch(Order(starts, ends, NO_LIMIT, is_exact=True))
        except OutOfRange as error:
            gone = ends[error.partition]
            raise CheckpointError(
                f"the unfinished batch cannot be replayed: {error.partition} no longer holds "
                f"offsets {gone.fromOffset} to {gone.untilOffset - 1}"
            ) from None
        return _in_order(ends, blocks)

    def _starts(self, spans: Mapping[str, Span]) -> dict[str, OffsetRange]:
        starts, unknown = {}, {}
        for name, (start, end) in spans.items():
            if start is not None and start.topicId == end.topicId:
                starts[name] = start
            else:
                if start is not None:
                    self._lose(f"{name} was made anew, so its offsets from {start.untilOffset} on")
                unknown[name] = end
        return starts | self._topics.firsts(unknown)

    def _skip(self, start: OffsetRange, name: str) -> dict[str, OffsetRange]:
        first = self._topics.firsts({name: start})[name]
        if first.untilOffset > start.untilOffset:
            self._lose(f"offsets {start.untilOffset} to {first.untilOffset - 1} of {name}")
        else:
            self._lose(f"{name} has been cut short, so its offsets up to {start.untilOffset}")
        return {name: first}

    def _lose(self, what: str) -> None:
        if not self._skips_missing:
            raise DataLossError(
                f"{what} are gone from Kafka. To go on from the earliest that it has, pass "
                "skipMissing=True to kafkaStream()."
            )
        log.warning("%s are gone from Kafka, and are skipped", what)

    def _fetch(self, order: Order) -> Fetched:
        """Each partition stays with one consumer, which goes on fetching it between batches."""
        if not self._workers:
            return self._fetcher.fetch(order)
        starts, ends, limit, is_exact = order
        fetchers = self._workers_fetchers(self._workers)
        numbers = {name: number for number, name in enumerate(sorted(self._topics.listed))}
        names: list[list[str]] = [[] for _ in range(len(fetchers))]
        for name in starts:
            names[numbers.get(name, 0) % len(names)].append(name)
        own_ends = [{name: ends[name] for name in own if name in ends} for own in names]
        backlogs = [
            sum(max(0, end.untilOffset - starts[name].untilOffset) for name, end in own.items())
            for own in own_ends
        ]
        limits = [limit] * len(names) if is_exact else _shares(limit, backlogs)
        orders = [
            Order({name: starts[name] for name in own}, until, share, is_exact)
            for own, until, share in zip(names, own_ends, limits, strict=True)
        ]
        results = fetchers.feed(orders, Fetcher.fetch)
        return Fetched(
            {name: blocks for each in results for name, blocks in each.blocks.items()},
            {name: at for each in results for name, at in each.reached.items()},
        )

    def _workers_fetchers(self, workers: Executor) -> Shelved[Fetcher]:
        if (
            not self._theirs
            or not len(self._theirs.survivors()) == len(self._theirs) == workers.size
        ):
            makers = [partial(Fetcher, self._cluster, self._group)] * workers.size
            self._theirs = Shelved.of(workers, makers)
        return self._theirs


def _in_order(names: Iterable[str], blocks: Mapping[str, list[Block]]) -> list[Block]:
    return [block for name in names for block in from_partition(name, blocks.get(name, []))]


def _shares(limit: Limit, backlogs: list[int]) -> list[Limit]:
    """Even ones, but what one has no use for goes to the others."""
    records, left = [0] * len(backlogs), limit.records
    for done, index in enumerate(sorted(range(len(backlogs)), key=backlogs.__getitem__)):
        records[index] = min(backlogs[index], -(-left // (len(backlogs) - done)))
        left -= records[index]
    return [Limit(count, -(-limit.bytes * count // (sum(records) or 1))) for count in records]

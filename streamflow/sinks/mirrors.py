"""What is behind a view: a stream's contents as of the last commit."""

import threading
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from itertools import chain, islice
from operator import methodcaller
from typing import Any, NamedTuple

from streamflow.core.blocks import Partition, count_records
from streamflow.core.lanes import paced, run_in_thread, slices
from streamflow.core.signal import Signal
from streamflow.core.spill import DiskBlock
from streamflow.core.values import copy_value
from streamflow.core.weights import weigh, weigh_record
from streamflow.engine.contracts import Sink, SinkSession
from streamflow.operators.changes import ABSENT
from streamflow.rdd import Batch
from streamflow.sinks.gathering import blocks_of

LIGHT_BYTES = 128 * 1024  # are quicker to copy on the loop than to hand to a thread

_SHARD = 4096  # keys
_MOST_LAYERS = 64


class Mirror[S](Sink[Any]):
    """A commit replaces what it shows, in one step."""

    _shown: S

    def __init__(self) -> None:
        self.is_loaded = False
        self.batch_id: int | None = None
        self.time: datetime | None = None
        self._has_thread = False
        self._thread_ended = Signal()

    @abstractmethod
    async def get(self, key: Any) -> Any:
        """The value itself, or `None`."""

    @abstractmethod
    async def items(self) -> list[Any]:
        """Copies."""

    @abstractmethod
    async def _next(self, blocks: Partition) -> S: ...

    async def open(self, session: SinkSession) -> None:
        self._session, self.is_loaded = session, False

    async def stage(self, batch: Batch[Any]) -> None:
        self._time = batch.time
        self._staged = await self._next(await blocks_of(batch, self._session))

    def committed(self, batch_id: int) -> None:
        self._shown, self.is_loaded = self._staged, True
        self.batch_id, self.time = (batch_id, self._time) if batch_id >= 0 else (None, None)

    async def off_loop[T](self, read: Callable[[], T]) -> T:
        """One at a time, however many readers there are."""
        await self._thread_ended.until(lambda: not self._has_thread)
        self._has_thread = True
        try:
            return await run_in_thread(read)
        finally:
            self._has_thread = False
            self._thread_ended.notify()


@dataclass
class _Records:
    blocks: Partition
    index: dict[Any, Any] | None = None  # made by the first `get`

    def indexed(self) -> dict[Any, Any]:
        if self.index is None:
            try:
                self.index = dict(paced(*self.blocks))
            except (TypeError, ValueError) as error:
                raise TypeError(f"get() needs (key, value) pairs; try items(): {error}") from None
        return self.index

    def copies(self) -> list[Any]:
        return list(map(copy_value, paced(*self.blocks)))


class BatchMirror(Mirror[_Records]):
    """Holds the last batch, whatever its records are."""

    async def get(self, key: Any) -> Any:
        shown = self._shown
        if shown.index is None and not _is_light(shown.blocks):
            await self._thread_ended.until(lambda: shown.index is not None or not self._has_thread)
            if shown.index is None:
                await self.off_loop(shown.indexed)
        return shown.indexed().get(key)

    async def items(self) -> list[Any]:
        shown = self._shown
        return shown.copies() if _is_light(shown.blocks) else await self.off_loop(shown.copies)

    async def _next(self, blocks: Partition) -> _Records:
        return _Records(blocks)


class FrameMirror(Mirror[Any]):
    """Holds the last frame of aggregates, or `None`. A lookup scans its key columns."""

    async def get(self, key: Any) -> Any:
        return await self._read(methodcaller("get", key))

    async def items(self) -> list[Any]:
        return await self._read(methodcaller("items")) or []

    async def _next(self, blocks: Partition) -> Any:
        return next(chain.from_iterable(blocks), None)

    async def _read(self, read: Callable[[Any], Any]) -> Any:
        if (frame := self._shown) is None:
            return None
        is_light = weigh_record(frame) <= LIGHT_BYTES // 8  # rows grow as they become dicts
        return read(frame) if is_light else await self.off_loop(lambda: read(frame))


class _Changes:
    """A batch of changes, indexed in small dicts: a large one holds the GIL long as it grows."""

    def __init__(self, blocks: Partition) -> None:
        self.blocks = blocks
        number = count_records(blocks) // _SHARD | 1
        shards = self._shards = [dict[Any, Any]() for _ in range(number)]
        for key, value in paced(*blocks):
            shards[hash(key) % number][key] = value

    def get(self, key: Any) -> Any:
        return self._shards[hash(key) % len(self._shards)].get(key, ABSENT)

    def forget(self) -> None:
        """The table has them now."""
        for shard in chain.from_iterable(slices([self._shards], 1)):
            shard.clear()
        self.blocks = []


class _State(NamedTuple):
    table: dict[Any, Any]
    layers: list[_Changes]  # over it, oldest first


class StateMirror(Mirror[_State]):
    """Follows an operator's changes.

    They go into the table while a later batch runs, and themselves hide that from `get`. While
    `items` is listing the table they pile up instead, since no reader may hold the job up.
    """

    def __init__(self) -> None:
        super().__init__()
        self._still = threading.Lock()  # held while the table is listed or changed

    async def get(self, key: Any) -> Any:
        table, layers = self._shown
        for layer in reversed(layers):
            if (value := layer.get(key)) is not ABSENT:
                return value
        return table.get(key)

    async def items(self) -> list[Any]:
        if self._still.acquire(blocking=False):
            try:
                table, layers = self._shown
                sample = max(map(weigh_record, islice(table.values(), 16)), default=0)
                if sample * len(table) <= LIGHT_BYTES and all(_is_light(x.blocks) for x in layers):
                    return self._copies()
            finally:
                self._still.release()
        return await self.off_loop(self._copies_when_still)

    async def _next(self, blocks: Partition) -> _State:
        if self.is_loaded and not (any(blocks) or self._shown.layers):
            return self._shown
        return await self._session.run_sync(self._merge, blocks)  # type: ignore[no-any-return]

    def _merge(self, blocks: Partition) -> _State:
        if not self.is_loaded:
            return _State(_applied([blocks], {}), [])
        table, layers = self._shown
        if self._still.acquire(blocking=False):
            try:
                for layer in layers:
                    _applied([layer.blocks], table)
                    layer.forget()
                layers = []
            finally:
                self._still.release()
        elif len(layers) >= _MOST_LAYERS:
            table, layers = _applied([x.blocks for x in layers], dict(paced(table.items()))), []
        return _State(table, [*layers, _Changes(blocks)] if any(blocks) else layers)

    def _copies_when_still(self) -> list[Any]:
        with self._still:
            return self._copies()

    def _copies(self) -> list[Any]:
        table, layers = self._shown
        changes = dict(paced(*(block for layer in layers for block in layer.blocks)))
        held = ((key, changes.pop(key, value)) for key, value in paced(table.items()))
        pairs = chain(held, paced(changes.items()))  # by then, only new keys are left there
        return [(key, copy_value(value)) for key, value in pairs if value is not None]


def _applied(batches: list[Partition], table: dict[Any, Any]) -> dict[Any, Any]:
    for key, value in paced(*chain.from_iterable(batches)):
        if value is None:
            table.pop(key, None)
        else:
            table[key] = value
    return table


def _is_light(blocks: Partition) -> bool:
    if DiskBlock in map(type, blocks) or count_records(blocks) > _SHARD:
        return False
    return sum(map(weigh, blocks)) <= LIGHT_BYTES

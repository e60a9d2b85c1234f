"""The feed of a replayable source: keeps its positions, and reads a range for each batch."""

import logging
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any

from streamflow.compute.executor import Executor
from streamflow.compute.outlook import WHOLE, Supply
from streamflow.core.backoff import retrying
from streamflow.core.blocks import Block, Rejection, count_records
from streamflow.core.lanes import paced, run_in_thread
from streamflow.engine.contracts import Limit, Source, Span
from streamflow.engine.feed import Cut
from streamflow.engine.program import Mode
from streamflow.engine.reports import Lag
from streamflow.engine.status import SourceStatus
from streamflow.engine.throttle import Throttle

log = logging.getLogger("streamflow")

_FEW_PARTITIONS = 500  # which are quicker to go through on the loop than on a thread
_RETRIES = 8


class Cursor:
    def __init__(
        self,
        id_: str,
        source: Source[Any],
        position: dict[str, Any] | None,
        throttle: Throttle,
        mode: Mode,
        durable: bool,
        executor: Executor,
    ) -> None:
        self._id = id_
        self._source = source
        self._first_start = position is None
        self._mode = mode
        self._durable = durable
        self._executor = executor
        self._ends: Mapping[str, Any] = {}
        self._unread: dict[str, Any] = {}  # of those ends, the ones that have not been reached
        self._unlisted: list[str] = []  # partitions that have a position, and are gone
        self._final = False  # the ends have been listed for the last time
        self._is_stale = False  # they were listed before a replay moved the positions
        self._held_back: set[str] = set()
        self.position = position or {}
        self.throttle = throttle
        self.stopping = False
        self.status = SourceStatus()

    async def open(self) -> None:
        self._source.has_checkpoint = self._durable
        self._source._workers = self._executor if self._executor.is_remote else None
        await self._source.open()
        try:
            self._source.committed(self.position)
            await self._list(final=self._mode.available_now)
            if self._first_start:
                self.position = dict(await self._source.first_positions(self._ends))
                self._source.committed(self.position)
                await self._compare()
        except BaseException:
            await self._source.close()
            raise
        self._note_end()

    async def close(self) -> None:
        await self._source.close()

    def stop(self) -> None:
        self.stopping = True
        self._note_end()

    def next_input_tick(self) -> int | None:
        return 0 if (self._final or self.stopping) and self._has_input() else None

    async def cut(self, tick: float, limit: Limit) -> Cut:
        if self._final or self.stopping:
            return await self._with_retries(partial(self._cut, limit))
        try:
            cut = await self._cut(limit)
        except self._source.retries_on as error:  # the next tick will try again
            self._report(error)
            return Cut()
        self.status.error = None
        return cut

    async def replay(self, end: dict[str, Any]) -> Cut:
        """`end` has the partitions that moved, and `None` for those that were forgotten."""
        self._is_stale = self._final
        spans = {
            name: Span(self.position.get(name), at) for name, at in end.items() if at is not None
        }
        return self._cut_of(await self._with_retries(partial(self._source.read_again, spans)), end)

    def supply(self, cut: Cut, tick: float) -> Supply:
        source, moved = self._source, cut.end or {}
        given = {name: count_records(part.blocks) for name, part in cut.by_partition().items()}
        behind = frozenset(
            name
            for name, end in self._unread.items()
            if moved.get(name) is None or source.has_more(moved[name], end)
        )
        lasting = frozenset(name for name, end in self._ends.items() if source.may_grow(end))
        # Of the others that have not been begun, one stands for all.
        unbegun = sorted(n for n in behind - lasting if n not in self.position and n not in moved)
        behind -= frozenset(unbegun[1:])
        is_exhausted = (source.bounded or self._mode.is_final) and not behind and not self._is_stale
        return Supply(
            dict.fromkeys(moved, 1) if WHOLE in given else given,  # it has not marked its blocks
            lasting,
            behind if source.has_backlog else frozenset(),
            is_exhausted or (self.status.ended and not self._durable and not cut.blocks),
            is_heard=not self.status.error,
        )

    def lag(self) -> Lag | None:
        source, position, unread = self._source, self.position, self._unread.copy()
        if not source.lag_unit:
            return None
        try:
            amount = sum(source.lag(position.get(name), end) for name, end in unread.items())
            return Lag(int(amount), str(source.lag_unit))
        except Exception as error:  # being watched must not fail a job
            log.warning("%s cannot tell its lag, which is left out: %r", self._id, error)
            source.lag_unit = ""
            return None

    def position_after(self, cut: Cut) -> dict[str, Any]:
        position = {**self.position, **cut.end}
        for name in [name for name, at in cut.end.items() if at is None]:
            del position[name]
        return position

    def commit(self, cut: Cut, position: Any) -> None:
        if cut.end is not None:
            self.position, self._unlisted = position, []
            self._source.committed(position)
            for name, at in cut.end.items():
                if name in self._unread and not self._source.has_more(at, self._unread[name]):
                    del self._unread[name]
                self._held_back.discard(name)
                # With a checkpoint, a later run will get to it.
                if at is not None and not self._durable and self._source.holds_back(at):
                    self._held_back.add(name)
        self.status.pending = 0
        self._note_end()

    async def _cut(self, limit: Limit) -> Cut:
        if self._is_stale or (not self._final and (self._held_back or not self.stopping)):
            await self._list(final=self._final or self.stopping)
        spans = {name: Span(self.position.get(name), end) for name, end in self._left().items()}
        blocks, moved = await self._source.read_next(spans, limit) if spans else ([], {})
        if self._final and not moved:
            self._unread, self._unlisted = {}, []  # it will never give what it listed
        return self._cut_of(blocks, dict.fromkeys(self._unlisted) | moved or None)

    async def _list(self, final: bool) -> None:
        self._ends = await self._source.partitions(final)
        await self._compare()
        self._final, self._is_stale = final, False

    async def _compare(self) -> None:
        ends, position, has_more = self._ends, self.position, self._source.has_more

        def compare() -> tuple[dict[str, Any], list[str]]:
            unread = {
                name: end
                for name, end in paced(ends.items())
                if name not in position or has_more(position[name], end)
            }
            return unread, [name for name in paced(position) if name not in ends]

        is_few = len(ends) + len(position) <= _FEW_PARTITIONS
        self._unread, self._unlisted = compare() if is_few else await run_in_thread(compare)

    def _has_input(self) -> bool:
        return self._is_stale or bool(self._left())

    def _left(self) -> Mapping[str, Any]:
        """What is left to read. At a stop, most of that can stay in the source."""
        if not self.stopping:
            return self._unread
        return {
            name: self._ends[name]
            for name in self._held_back
            if name in (self._unread if self._final else self._ends)
        }

    async def _with_retries[T](self, attempt: Callable[[], Awaitable[T]]) -> T:
        result = await retrying(attempt, _RETRIES, self._source.retries_on, self._report)
        self.status.error = None
        return result

    def _report(self, error: Exception) -> None:
        if str(error) != str(self.status.error):
            log.warning("%s will try again: %s", self._id, error)
        self.status.error = error

    def _cut_of(self, blocks: list[Block], end: dict[str, Any] | None) -> Cut:
        count = count_records(blocks)
        self.status.received += count - self.status.pending  # it may be read again
        self.status.pending = count
        for block in blocks:
            if isinstance(block, Rejection):
                self.status.note_rejection(self._id, block.reason)
        return Cut(blocks, end, self._source.blocks_are_partitions)

    def _note_end(self) -> None:
        bounded = self._source.bounded and not self._mode.outlives_bounded_sources
        self.status.ended = (bounded or self._final or self.stopping) and not self._has_input()

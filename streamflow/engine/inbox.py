"""The feed of a receiver: cuts what it has pushed into batches."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from streamflow.compute.outlook import WHOLE, Supply
from streamflow.core.blocks import count_records
from streamflow.core.codec import damaged
from streamflow.engine.buffer import Buffer
from streamflow.engine.contracts import Limit, Receiver
from streamflow.engine.feed import Cut
from streamflow.engine.intake import Intake
from streamflow.engine.journal import Journal
from streamflow.engine.log_writer import LogWriter
from streamflow.engine.reports import Lag
from streamflow.engine.waiting_senders import WaitingSenders

if TYPE_CHECKING:
    from streamflow.engine.job import Job

_ROUNDS_AT_STOP = 100  # of records that the job sends itself; it might never run out of them


class Inbox:
    def __init__(
        self, id_: str, receiver: Receiver[Any], buffer: Buffer, journal: Journal, job: Job
    ) -> None:
        self._recovered = buffer.status.pending
        self._rounds_at_stop = 0
        self._end_of_round = 0
        self.id = id_
        self.receiver = receiver
        self.buffer = buffer
        self.throttle = buffer.throttle
        self.status = buffer.status
        self.job = job
        self.changed = job.program.changed
        self.failed_at: int | None = None  # records received, when the receiver last failed
        self.stopping = False
        self.is_exhausted = False  # the receiver has ended of its own accord
        self.is_closed = False
        self.log = LogWriter(id_, buffer, journal, self.changed) if journal.durable else None
        self.senders = WaitingSenders(buffer, self.changed, self.refuses_offers)
        self.intake: Intake[Any] = Intake(self)

    @property
    def position(self) -> int:
        return self.buffer.first

    async def open(self) -> None:
        await self.receiver.open()

    async def close(self) -> None:
        try:
            if self.log:
                await self.log.close()
        finally:
            self.is_closed = True
            self.changed.notify()
            await self.receiver.close()

    def stop(self) -> None:
        self.stopping, self.buffer.is_paced = True, False
        self.changed.notify()

    def end(self) -> None:
        """The receiver has."""
        self.status.ended, self._end_of_round = True, self.buffer.end
        self.changed.notify()

    def refuses_offers(self) -> bool:
        job, is_over = self.job, self.stopping or self.status.ended or self.is_closed
        return is_over or job.stop_requested or job.error is not None

    def next_input_tick(self) -> int | None:
        return None if self._rounds_at_stop > _ROUNDS_AT_STOP else self.buffer.oldest_tick()

    async def cut(self, tick: float, limit: Limit) -> Cut:
        if self.failed_at is not None and self.status.received > self.failed_at:
            self.failed_at = self.status.error = None
        end = self.buffer.end_of_batch(tick, limit)
        if end == self.position:
            return Cut()
        if self.log:
            await self.log.reaches(end)
        return await self.replay(end)

    async def replay(self, end: int) -> Cut:
        if end > self.buffer.end:
            raise damaged(f"the log of {self.id} lacks the end of the unfinished batch")
        return Cut(self.buffer.until(end), end)

    def supply(self, cut: Cut, tick: float) -> Supply:
        end = self.position if cut.end is None else cut.end
        one_more = Limit(end - self.position + 1, sys.maxsize)
        is_behind = self.buffer.end_of_batch(tick, one_more) > end
        is_drained = end == self.buffer.end or self._rounds_at_stop > _ROUNDS_AT_STOP
        return Supply(
            {WHOLE: count_records(cut.blocks)},
            behind=frozenset([WHOLE] * is_behind),
            has_ended=self.status.ended and is_drained and (self.is_exhausted or not self.log),
        )

    def lag(self) -> Lag:
        return Lag(self.status.pending, "records")

    def position_after(self, cut: Cut) -> Any:
        return cut.end

    def commit(self, cut: Cut, position: Any) -> None:
        if cut.end is not None:
            self.buffer.release(cut.end)
            if self.status.ended and cut.end >= self._end_of_round:
                self._rounds_at_stop += 1
                self._end_of_round = self.buffer.end
            count = count_records(cut.blocks)
            recovered = min(count, self._recovered)
            self._recovered -= recovered
            self.receiver.committed(count - recovered, recovered)

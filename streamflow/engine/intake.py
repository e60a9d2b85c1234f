"""Intake: a receiver's way into the job."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from streamflow.core import codec
from streamflow.core.blocks import Block, Rejection
from streamflow.core.concurrency import RECORDS_PER_TURN, map_in_turns
from streamflow.core.errors import JobFullError
from streamflow.core.values import copy_values
from streamflow.engine.events import ReceiverError

if TYPE_CHECKING:
    from streamflow.engine.inbox import Inbox


log = logging.getLogger("streamflow")

_PLAIN = frozenset({str, bytes, int, float})


class Intake[T]:
    """Use it from the job's event loop. Once the job has failed, every wait raises its error.

    A push accepts first and waits for room afterwards. So cancelling one loses nothing, and a
    receiver that awaits its pushes stops reading while the buffer is full. A pushed record belongs
    to the job: do not change it.
    """

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._buffer = inbox.buffer
        self._job = inbox.job
        self._left_of_turn = 0  # records
        self._what = f"a record of {inbox.id}"
        self.source = inbox.id

    @property
    def stopping(self) -> bool:
        return self._inbox.stopping

    async def push(self, record: T) -> None:
        self._buffer.add_record(record)
        self._left_of_turn -= 1
        if self._left_of_turn <= 0 or self._buffer.is_heavy:
            await self.room()

    async def push_blocks(self, blocks: Iterable[Block]) -> None:
        """Push whole blocks, such as those of a `LineCutter`."""
        for block in blocks:
            self._add(block)
        await self.room()

    async def room(self) -> int:
        """Let other tasks run, and return once there is room: for about how many records."""
        await asyncio.sleep(0)
        inbox, buffer = self._inbox, self._buffer
        if (room := buffer.room()) <= 0:
            buffer.note_fullness()
            await inbox.changed.until(lambda: buffer.room() > 0 or inbox.is_closed)
            room = buffer.room()
        if inbox.is_closed:
            self._job.refuse()
        self._left_of_turn = min(room, RECORDS_PER_TURN)
        return room

    async def offer(self, records: list[T], timeout: float | None = None) -> None:
        """For input that can be turned away: accept copies of all `records`, or raise and of none.

        It waits up to `timeout` for room, and returns once they are safe.
        """
        inbox, is_many = self._inbox, len(records) > RECORDS_PER_TURN
        copies = await map_in_turns(self._copies, records) if is_many else self._copies(records)
        if self._job.errands.include_caller():
            self._buffer.add_records(copies)
        elif inbox.refuses_offers():
            self._job.refuse()
        elif not inbox.senders.try_to_hand_in(copies):
            outcome = await inbox.senders.hand_in(copies, timeout)
            if outcome == "timed out":
                raise JobFullError(f"{self.source} had no room within {timeout:g} s")
            if outcome == "closed":
                self._job.refuse()
        self._left_of_turn -= len(records) + 1
        if inbox.log and records:
            if not await inbox.log.reaches(self._buffer.end):
                self._job.refuse()
        elif self._left_of_turn <= 0:
            self._left_of_turn = RECORDS_PER_TURN
            await asyncio.sleep(0)

    async def logged(self) -> None:
        """Return once all that was pushed is in the checkpoint, if any. Acknowledge after this."""
        if self._inbox.log and not await self._inbox.log.reaches(self._buffer.end):
            self._job.refuse()

    async def sleep(self, seconds: float) -> None:
        """Wait on the job's clock, which a test may have replaced."""
        clock = self._job.program.clock
        await clock.sleep_until(clock.now() + seconds)

    def reject(self, record: Any, reason: str) -> None:
        """Count and log input that cannot become a record, and pass it to `rejected()`."""
        self._add(Rejection(record, reason))

    def report(self, error: BaseException | None) -> None:
        """Show trouble that the receiver is riding out; `None` says that it is over."""
        status = self._buffer.status
        if error is not None and str(error) != str(status.error):
            log.warning("%s: %s", self.source, error)
            self._job.bus.emit(ReceiverError(self.source, error))
        status.error = error

    def _add(self, block: Block) -> None:
        self._buffer.add_block(block)
        if isinstance(block, Rejection):
            self._buffer.status.note_rejection(self.source, block.reason)

    def _copies(self, records: list[Any]) -> list[Any]:
        if _PLAIN.issuperset(map(type, records)):
            return records.copy()
        if self._inbox.log:
            # A record that the log could not take or give back must fail its sender, not the job.
            records = codec.decode(codec.encode(records, self._what), self._what)
        return copy_values(records)  # which also parts those that have something in common

"""Intake: a receiver's way into the job."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Iterable
from typing import TYPE_CHECKING, Generic, TypeVar

from streamflow.core.blocks import Block
from streamflow.engine.events import ReceiverError

if TYPE_CHECKING:
    from streamflow.engine.inbox import Inbox

T = TypeVar("T")

log = logging.getLogger("streamflow")

_PUSHES_PER_TURN = 256  # so that a receiver that never has to wait still shares the loop


class Intake(Generic[T]):
    """Use it from the job's event loop. A pushed record belongs to the job: do not change it.

    A push accepts first and waits for room afterwards. So cancelling one loses nothing, and a
    receiver that awaits its pushes stops reading while the buffer is full.
    """

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox
        self._buffer = inbox.buffer
        self._pushes = 0
        self.source = inbox.id

    @property
    def stopping(self) -> bool:
        return self._inbox.stopping

    async def push(self, record: T) -> None:
        self._buffer.add_record(record)
        self._pushes += 1
        if self._pushes >= _PUSHES_PER_TURN or not self._buffer.has_room():
            await self.room()

    async def push_blocks(self, blocks: Iterable[Block]) -> None:
        """Push whole blocks, such as those of a `LineCutter`."""
        for block in blocks:
            self._buffer.add_block(block)
        await self.room()

    async def room(self) -> None:
        """Let other tasks run, and return once the buffer has room."""
        self._pushes = 0
        await asyncio.sleep(0)
        await self._inbox.changed.until(self._buffer.has_room)

    async def logged(self) -> None:
        """Return once all that was pushed is in the checkpoint, if any. Acknowledge after this."""
        await self._inbox.logged()

    async def sleep(self, seconds: float) -> None:
        """Wait on the job's clock, which a test may have replaced."""
        await self._inbox.clock.sleep_until(self._inbox.clock.now() + seconds)

    def reject(self, reason: str) -> None:
        """Count and log input that cannot become a record. A flood is logged ever more thinly."""
        status = self._buffer.status
        status.rejected += 1
        if status.rejected <= 100 or status.rejected.bit_count() == 1:
            log.warning("%s rejected input (%d so far): %s", self.source, status.rejected, reason)

    def report(self, error: BaseException | None) -> None:
        """Show trouble that the receiver is riding out; `None` says that it is over."""
        status = self._buffer.status
        if error is not None and str(error) != str(status.error):
            log.warning("%s: %s", self.source, error)
            self._inbox.bus.emit(ReceiverError(self.source, error))
        status.error = error

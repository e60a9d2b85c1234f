"""What a job tells its listeners, and the thread on which it does."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime

from streamflow.core.clock import Clock
from streamflow.core.lanes import Lane

log = logging.getLogger("streamflow")


@dataclass(frozen=True, slots=True)
class BatchInfo:
    batch_id: int
    time: datetime
    records: dict[str, int]  # by source


@dataclass
class Event:
    at: float = field(default=0.0, init=False)  # on the job's clock


@dataclass
class StreamingStarted(Event):
    job_id: str


@dataclass
class StreamingStopped(Event):
    error: BaseException | None


@dataclass
class ReceiverStarted(Event):
    source: str


@dataclass
class ReceiverError(Event):
    source: str
    error: BaseException


@dataclass
class ReceiverStopped(Event):
    source: str


@dataclass
class BatchSubmitted(Event):
    batch: BatchInfo


@dataclass
class BatchStarted(Event):
    batch: BatchInfo


@dataclass
class BatchCompleted(Event):
    batch: BatchInfo
    processing_seconds: float


@dataclass
class OutputOperationStarted(Event):
    batch: BatchInfo
    output: str


@dataclass
class OutputOperationCompleted(Event):
    batch: BatchInfo
    output: str


class Bus:
    """Calls listeners in order, off the event loop. One that raises is logged and kept."""

    def __init__(self, listeners: list[Callable[[Event], None]], clock: Clock) -> None:
        self._listeners = listeners
        self._clock = clock
        self._last: Future[None] | None = None
        self.lane = Lane("listeners")

    def emit(self, event: Event) -> None:
        if self._listeners:
            event.at = self._clock.now()
            self._last = self.lane.submit(self._deliver, event)

    async def caught_up(self) -> None:
        """The job awaits this between batches, which is what bounds the backlog of events."""
        if self._last and not self._last.done():
            await asyncio.shield(asyncio.wrap_future(self._last))

    def _deliver(self, event: Event) -> None:
        for listener in self._listeners:
            try:
                listener(event)
            except Exception:
                log.exception("a listener failed on %s", type(event).__name__)

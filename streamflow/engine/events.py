"""What a job tells its listeners, and the thread on which it does."""

import asyncio
import logging
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from datetime import datetime

from streamflow.core.clock import Clock
from streamflow.core.lanes import Lane
from streamflow.engine.reports import BatchReport, Gauges, Outline

log = logging.getLogger("streamflow")


@dataclass(frozen=True, slots=True)
class OutputInfo:
    index: int
    name: str
    started: float | None = None
    ended: float | None = None
    error: BaseException | None = None


@dataclass(frozen=True, slots=True)
class BatchInfo:
    batch_id: int
    time: datetime
    records: dict[str, int]  # by source
    submitted: float  # when it fell due
    started: float | None = None
    ended: float | None = None
    outputs: tuple[OutputInfo, ...] = ()


@dataclass(eq=False)
class Event:
    at: float = field(default=0.0, init=False)  # on the job's clock, as all times here are


@dataclass(eq=False)
class StreamingStarted(Event):
    job_id: str


@dataclass(eq=False)
class StreamingStopped(Event):
    error: BaseException | None


@dataclass(eq=False)
class ReceiverEvent(Event):
    source: str


class ReceiverStarted(ReceiverEvent): ...


class ReceiverStopped(ReceiverEvent): ...


@dataclass(eq=False)
class ReceiverError(ReceiverEvent):
    error: BaseException


@dataclass(eq=False)
class BatchEvent(Event):
    batch: BatchInfo


class BatchSubmitted(BatchEvent): ...


class BatchStarted(BatchEvent): ...


@dataclass(eq=False)
class BatchCompleted(BatchEvent):
    report: BatchReport | None  # if the job is watched


@dataclass(eq=False)
class BatchFailed(BatchEvent):
    report: BatchReport | None
    error: BaseException


@dataclass(eq=False)
class JobDescribed(Event):
    """Before a watched job starts, and whenever it has gained an output."""

    outline: Outline


@dataclass(eq=False)
class Pulse(Event):
    """Of a watched job: at its start and end, and every few seconds in which no batch ends."""

    gauges: Gauges


@dataclass(eq=False)
class OutputEvent(Event):
    batch: BatchInfo
    output: OutputInfo


class OutputOperationStarted(OutputEvent): ...


class OutputOperationCompleted(OutputEvent): ...


type Listener = Callable[[Event], None]


class Bus:
    """Calls listeners in order, off the event loop. One that raises is logged and kept."""

    def __init__(self, listeners: list[Listener], clock: Clock) -> None:
        self._listeners = listeners
        self.own: list[Listener] = []  # of this run alone
        self._clock = clock
        self._last: Future[None] | None = None
        self.lane = Lane("listeners")

    def emit(self, event: Event) -> None:
        if self._listeners or self.own:
            event.at = self._clock.now()
            self._last = self.lane.submit(self._deliver, event)

    async def caught_up(self) -> None:
        """The job awaits this between batches, which is what bounds the backlog of events."""
        if self._last and not self._last.done():
            await asyncio.shield(asyncio.wrap_future(self._last))

    def _deliver(self, event: Event) -> None:
        for listener in (*self._listeners, *self.own):
            try:
                listener(event)
            except Exception:
                log.exception("a listener failed on %s", type(event).__name__)

"""What a StreamingContext has been told to do. Each start makes a new job out of it."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from streamflow.compute.history import History
from streamflow.compute.streams import Stream
from streamflow.context import Context
from streamflow.core.calls import Call
from streamflow.core.clock import Clock
from streamflow.core.errors import NotRunningError, StreamingError
from streamflow.core.signal import Signal
from streamflow.core.storage import StorageLevel
from streamflow.engine.contracts import Limit, Receiver, Sink, Source
from streamflow.engine.events import Listener
from streamflow.engine.journal import Journal, NoJournal
from streamflow.engine.scaling import Bounds

if TYPE_CHECKING:
    from streamflow.engine.job import Job


# How long a job and its user, started as two tasks, wait for each other before they complain.
MEETING_SECONDS = 1.0


@dataclass(frozen=True, slots=True)
class Output:
    name: str
    stream: Stream
    sink: Sink[Any]
    call: Call
    recalls: Stream | None = None  # whose last batch the sink is given at the start
    kind: str = ""  # only of one that may keep its last batch under its name
    is_named: bool = False


@dataclass(frozen=True, slots=True)
class Inlet:
    connector: Receiver[Any] | Source[Any]
    max_rate: float | None
    level: StorageLevel  # of a receiver's waiting blocks


@dataclass(frozen=True, slots=True)
class Mode:
    """What differs between the ways to run a program."""

    available_now: bool = False
    is_final: bool = False  # what is available now is all that there will be
    outlives_bounded_sources: bool = False  # as PySpark does its queues
    flushes_windows: bool = True  # at the end, in batches of their own


@dataclass(slots=True)
class Program:
    context: Context
    interval: float
    clock: Clock
    max_batch: Limit
    backpressure: bool
    max_lag: float
    drain_timeout: float | None
    owner: object  # the StreamingContext, which so lives as long as its job runs
    worker_bounds: Bounds | None = None
    history: History | None = None
    inputs: dict[str, Inlet] = field(default_factory=dict)
    outputs: list[Output] = field(default_factory=list)
    state_names: set[str] = field(default_factory=set)
    listeners: list[Listener] = field(default_factory=list)
    is_watched: bool = False  # some listener wants to know where the time goes
    new_event_log: Callable[[], AbstractAsyncContextManager[Listener]] | None = None
    # From a function that tells whether the job has been asked to stop.
    new_journal: Callable[[Callable[[], bool]], Journal] = field(default=lambda _: NoJournal())
    job: Job | None = None  # the latest
    changed: Signal = field(default_factory=Signal)
    # Of a commit or a job's end. Readers wait for this one: they may be many, and it is rare.
    published: Signal = field(default_factory=Signal)

    @property
    def active_job(self) -> Job | None:
        """The job, from its start until it has ended and its host has left."""
        return self.job if self.job and not (self.job.ended and self.job.departure) else None

    async def latest_job(self) -> Job:
        """The active job; else the one that ran last; else, once it starts, the first."""
        if not self.active_job:
            await asyncio.sleep(0)  # a task that starts the job again may be next in line
            await self.changed.until(lambda: self.job)
        assert self.job is not None
        return self.job

    async def expected_job(self, action: str) -> Job:
        """Like `latest_job`, for one who is not to wait long for a first start."""
        try:
            async with asyncio.timeout(None if self.job else MEETING_SECONDS):
                return await self.latest_job()
        except TimeoutError:
            raise NotRunningError(
                f"the job is not running; {action} inside `async with ssc:`"
            ) from None

    def watch(self, listener: Listener) -> None:
        """Add a listener that gets reports too. It may join a job that has started."""
        self.is_watched = True
        self.listeners.append(listener)
        for event in self.job.reporter.so_far() if self.job else ():
            listener(event)
        self.changed.notify()

    def require_idle(self, what: str) -> None:
        if self.active_job:
            raise StreamingError(f"{what} must come before the job starts, or after it has stopped")

    def add_input(self, kind: str, inlet: Inlet) -> str:
        self.require_idle(f"{kind}()")
        connector = inlet.connector
        if any(connector is other.connector for other in self.inputs.values()):
            raise ValueError(f"{connector!r} feeds a stream already; use that stream twice instead")
        id_ = _numbered(kind, list(self.inputs))
        self.inputs[id_] = inlet
        return id_

    def claim_state_name(self, name: str) -> None:
        if not isinstance(name, str) or not name:
            raise ValueError(f"name must be a non-empty str, not {name!r}")
        if name in self.state_names:
            raise ValueError(f"two operators are named {name!r}; give each a name of its own")
        self.state_names.add(name)

    def add_output(
        self,
        kind: str,
        stream: Stream,
        sink: Sink[Any],
        name: str | None = None,
        recalls: Stream | None = None,
    ) -> None:
        self.require_idle(f"{kind}()")
        _append(self.outputs, kind, Output(name or "", stream, sink, _call(kind), recalls))

    def add_saving_output(
        self, kind: str, stream: Stream, sink: Sink[Any], name: str | None
    ) -> None:
        """One that may keep its last batch under its name."""
        self.add_output(kind, stream, sink, name)
        self.outputs[-1] = replace(self.outputs[-1], kind=kind, is_named=bool(name))

    def add_late_output(
        self, kind: str, stream: Stream, sink: Sink[Any], recalls: Stream | None = None
    ) -> None:
        """To the active job alone."""
        assert self.active_job
        _append(self.active_job.outputs, kind, Output("", stream, sink, _call(kind), recalls))
        self.changed.notify()

    def find_sink[S](self, stream: Stream, kind: type[S]) -> S | None:
        outputs = (self.active_job or self).outputs
        found = (o.sink for o in outputs if o.stream is stream and type(o.sink) is kind)
        return next(found, None)


def _call(kind: str) -> Call:
    return Call.here(kind.partition("(")[0])


def _append(outputs: list[Output], kind: str, output: Output) -> None:
    taken = [other.name for other in outputs]
    if output.name in taken:
        raise ValueError(f"two outputs are named {output.name!r}; give each a name of its own")
    outputs.append(replace(output, name=output.name or _numbered(kind, taken)))


def _numbered(kind: str, taken: list[str]) -> str:
    return f"{kind}#{1 + sum(name.startswith(f'{kind}#') for name in taken)}"

"""One run of a program: owns every task, can be stopped, and ends with an outcome."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import dataclass, replace
from functools import partial
from types import TracebackType
from typing import Any, NoReturn
from weakref import WeakSet

import anyio

from streamflow.core.crew import Crew, Work, guarded, run_unless
from streamflow.core.errors import DrainTimeoutError, NotRunningError, StreamingError
from streamflow.engine.assembly import Assembly
from streamflow.engine.cycle import Cycle
from streamflow.engine.errands import Errands
from streamflow.engine.events import Bus, StreamingStarted
from streamflow.engine.inbox import Inbox
from streamflow.engine.intake import Intake
from streamflow.engine.program import Mode, Program
from streamflow.engine.reporter import Reporter
from streamflow.engine.scaling import Scaler
from streamflow.engine.status import JobStatus, State
from streamflow.engine.supervision import receive
from streamflow.engine.throttle import Governor

log = logging.getLogger("streamflow")

_LAST_EVENTS_SECONDS = 0.5


@dataclass(frozen=True, slots=True)
class Departure:
    """The host has left its `async with`, in `task`."""

    task: asyncio.Task[Any] | None
    clean: bool


class Job:
    """Others wait on `program.changed` for the public attributes."""

    def __init__(self, program: Program, mode: Mode) -> None:
        self.program = program
        self.mode = mode
        self.bus = Bus(program.listeners, program.clock)
        self.errands = Errands()
        is_timed = program.backpressure and not mode.available_now
        self.governor = Governor(program.max_batch, program.interval, is_timed)
        self._executor = program.context._scheduler.executor
        bounds = program.worker_bounds if self._executor.is_remote else None
        self.scaler = Scaler(bounds, program.changed)
        self.loop = asyncio.get_running_loop()
        self._changed = program.changed
        journal = program.new_journal(lambda: self.stop_requested)
        self._parts = Assembly(self, journal, self._note_error)
        self.reporter = Reporter(self, self._parts.feeds, journal)
        self._cycle: Cycle | None = None
        self._event_log = AsyncExitStack()
        self._aborted = False
        self._traceback: TracebackType | None = None
        self.outputs = list(program.outputs)
        self.started = False
        self.stop_requested = False
        self.departure: Departure | None = None
        self.ended = False
        self.error: BaseException | None = None
        self.told_of_error: WeakSet[asyncio.Task[Any]] = WeakSet()

    # These four may be called from any thread.

    def request_stop(self) -> None:
        self.stop_requested = True
        self._changed.notify()

    def depart(self, departure: Departure) -> None:
        self.departure = departure
        self.request_stop()

    def abort(self) -> None:
        """End without draining."""
        self._aborted = True
        self._changed.notify()

    def status(self) -> JobStatus:
        state: State = "running" if self.started else "starting"
        if self.ended or self.error is not None:
            state = "stopped" if self.error is None else "failed"
        elif self.stop_requested:
            state = "stopping"
        feeds = self._parts.feeds.copy().items()
        sources = {id_: replace(feed.status, limit=feed.throttle.records) for id_, feed in feeds}
        status = JobStatus(state, error=self.error, sources=sources)
        if self.started and self._executor.is_remote:
            status = replace(status, workers=self._executor.size)
        if cycle := self._cycle:
            outputs = {name: replace(each) for name, each in cycle.statuses.copy().items()}
            status = replace(
                status,
                outputs=outputs,
                watermarks=cycle.watermarks,
                workers_lost=cycle.workforce.losses,
                processing_time=cycle.processing_time,
                delay=cycle.delay,
            )
            if (done := cycle.progress).batches:
                status = replace(status, batch_id=done.batches - 1, time=done.grid.time(done.tick))
        return status

    def raise_error(self, task: asyncio.Task[Any] | None) -> None:
        if self.error is not None:
            if task:
                self.told_of_error.add(task)
            # A service may be told a million times, and each would add to the traceback.
            raise self.error.with_traceback(self._traceback)

    def refuse(self) -> NoReturn:
        """Tell the caller why the job can do no more for it."""
        self.raise_error(asyncio.current_task())
        raise NotRunningError("the job has been stopped")

    def intake(self, source: str) -> Intake[Any] | None:
        feed = self._parts.feeds.get(source)
        return feed.intake if isinstance(feed, Inbox) else None

    def wait_for_consumer(self, waits: bool) -> None:
        self.governor.wait_for_consumer(waits)
        self._changed.notify()

    async def rescale(self, size: int) -> None:
        """A caller for whom the running batch may be waiting does not wait for it in turn."""
        wish = self.scaler.ask(size)
        if not self.errands.include_caller():
            wish.is_awaited = True
            await self._changed.until(
                lambda: wish.is_over or self.ended or self.governor.waits_for_consumer
            )
            wish.is_awaited = False
        if wish.error:
            raise wish.error
        if self.ended and not wish.is_over:
            self.refuse()

    async def run(self) -> None:
        """Raises nothing but its own cancellation. The outcome is in `error`."""
        try:
            async with self._event_log, self.bus.lane, Crew(self._fail) as crew:
                crew.spawn(self._enforce_drain_deadline)
                try:
                    await self._unless_aborted(self._work, self._note_error)
                except asyncio.CancelledError:
                    self._note_error(StreamingError("the job's task was cancelled"))
                    self.abort()
                    raise
                finally:
                    self.reporter.stop()
                    await self._unless_aborted(self.bus.caught_up, self._fail)
                    with anyio.move_on_after(_LAST_EVENTS_SECONDS):  # they tell why it was aborted
                        await self.bus.caught_up()
        finally:
            self._report()
            self.ended = True
            self._changed.notify()
            self.program.published.notify()

    async def _unless_aborted(self, work: Work, on_error: Callable[[BaseException], None]) -> None:
        await run_unless(work, on_error, self._changed, lambda: self._aborted)

    async def _work(self) -> None:
        # The error is noted before the clean-up, so that none from there takes its place.
        async with self._parts.resources, Crew(self._fail) as crew:
            await guarded(partial(self._start_and_run, crew), self._note_error)

    async def _start_and_run(self, crew: Crew) -> None:
        parts = self._parts
        if new_event_log := self.program.new_event_log:
            self.bus.own.append(await self._event_log.enter_async_context(new_event_log()))
        self.reporter.pulse()
        crew.spawn(self.reporter.keep_pulsing)
        await parts.open_feeds(self.outputs)
        if self.outputs:
            self._cycle = await parts.open_cycle(self.outputs)
        await parts.record_start()
        self.bus.emit(StreamingStarted(parts.recovered.progress.job_id))
        crew.spawn(self._stop_feeds_when_asked)
        if not self.mode.available_now:
            crew.spawn(parts.ticker.run)
        for feed in parts.feeds.values():
            if isinstance(feed, Inbox):
                crew.spawn(partial(self._receive, feed))
                for chore in parts.chores(feed):
                    crew.spawn(chore)
        self.started = True
        self.reporter.pulse()
        self._changed.notify()

        if self._cycle is None:  # the stream that someone iterates becomes the only output
            self.wait_for_consumer(True)
            await self._changed.until(lambda: self.outputs or self.departure)
            self.wait_for_consumer(False)
            if not self.outputs:
                return
            self._cycle = await parts.open_cycle(self.outputs)
        crew.spawn(partial(self.scaler.serve, self._cycle.workforce))
        await self._cycle.run(parts.recovered.plan)

    async def _receive(self, inbox: Inbox) -> None:
        if (error := await receive(inbox, self.mode.available_now)) is not None:
            self._note_error(error)
            self.request_stop()

    async def _stop_feeds_when_asked(self) -> None:
        await self._changed.until(lambda: self.stop_requested)
        for feed in self._parts.feeds.values():
            feed.stop()
        self._changed.notify()

    async def _enforce_drain_deadline(self) -> None:
        if (timeout := self.program.drain_timeout) is not None:
            await self._changed.until(lambda: self.stop_requested)
            await self.program.clock.sleep_until(self.program.clock.now() + timeout)
            left = self._records_left()
            message = f"the job did not drain in {timeout:g} s; {left} records were left"
            raise DrainTimeoutError(message, left)

    def _fail(self, error: BaseException) -> None:
        self._note_error(error)
        self.abort()

    def _note_error(self, error: BaseException) -> None:
        if self.error is None:
            self.error, self._traceback = error, error.__traceback__
            self._changed.notify()
        elif error is not self.error:
            log.error("a further error, after the one that ended the job", exc_info=error)

    def _records_left(self) -> int:
        return sum(feed.status.pending for feed in self._parts.feeds.values())

    def _report(self) -> None:
        if self.error is not None and self.started:
            log.error("the job failed: %r", self.error)
        if (left := self._records_left()) and not self._parts.journal.durable:
            log.warning("the job ended with %d accepted records undelivered", left)

"""One run of a program: opens what it needs, owns every task, and ends with an outcome."""

import asyncio
import logging
import uuid
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import anyio

from streamflow.compute.graph import Graph
from streamflow.compute.streams import Input, ancestry
from streamflow.core.clock import Grid
from streamflow.core.errors import DrainTimeoutError, StreamingError
from streamflow.core.lanes import Lane
from streamflow.engine import recovery
from streamflow.engine.buffer import Buffer
from streamflow.engine.contracts import Receiver, SinkSession
from streamflow.engine.cursor import Cursor
from streamflow.engine.cycle import ConsumerAbsent, Cycle
from streamflow.engine.events import Bus, StreamingStarted, StreamingStopped
from streamflow.engine.feed import Feed
from streamflow.engine.inbox import Inbox
from streamflow.engine.journal import Progress, Recovered
from streamflow.engine.program import Mode, Program
from streamflow.engine.schedule import Schedule
from streamflow.engine.status import JobStatus, State
from streamflow.engine.ticker import Ticker

log = logging.getLogger("streamflow")


@dataclass(frozen=True, slots=True)
class Departure:
    """The host has left its `async with`, in `task`."""

    task: asyncio.Task[Any] | None
    clean: bool


class Job:
    """Others wait on `program.changed` for the public attributes."""

    def __init__(self, program: Program, mode: Mode) -> None:
        self._program = program
        self._mode = mode
        self._changed = program.changed
        self._journal = program.new_journal()
        self._bus = Bus(program.listeners, program.clock)
        self._lane = Lane("job")
        self._feeds: dict[str, Feed] = {}
        self._cycle: Cycle | None = None
        self._aborted = False
        self._scope = anyio.CancelScope()
        self.outputs = list(program.outputs)
        self.started = False
        self.stop_requested = False
        self.departure: Departure | None = None
        self.ended = False
        self.error: BaseException | None = None
        self.told_of_error: set[asyncio.Task[Any] | None] = set()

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
        if self.ended:
            state = "stopped" if self.error is None else "failed"
        elif self.stop_requested:
            state = "stopping"
        sources = {id_: replace(feed.status) for id_, feed in self._feeds.copy().items()}
        if self._cycle and (done := self._cycle.progress).batches:
            return JobStatus(
                state, done.batches - 1, done.grid.time(done.tick), self.error, sources
            )
        return JobStatus(state, error=self.error, sources=sources)

    def fail(self, error: BaseException) -> None:
        self._note_error(error)
        self._scope.cancel()

    def raise_error(self) -> None:
        if self.error is not None:
            self.told_of_error.add(asyncio.current_task())
            raise self.error

    async def run(self) -> None:
        """Raises nothing but its own cancellation. The outcome is in `error`."""
        try:
            async with self._bus.lane:
                await self._guarded(self._run)
                self._bus.emit(StreamingStopped(self.error))
                with anyio.move_on_after(0 if self._aborted else None):
                    await self._bus.caught_up()
        except asyncio.CancelledError:
            self._note_error(StreamingError("the job's task was cancelled"))
            raise
        finally:
            self._report()
            self.ended = True
            self._changed.notify()

    async def _run(self) -> None:
        async with AsyncExitStack() as resources:
            await resources.enter_async_context(self._lane)
            recovered = await resources.enter_async_context(self._journal) or self._first_start()
            async with anyio.create_task_group() as tasks:
                self._scope = tasks.cancel_scope

                def spawn(work: Callable[[], Awaitable[None]]) -> None:
                    tasks.start_soon(self._guarded, work)

                spawn(self._end_when_aborted)
                await self._guarded(partial(self._work, recovered, resources, spawn))
                tasks.cancel_scope.cancel()

    async def _guarded(self, work: Callable[[], Awaitable[None]]) -> None:
        """Keep errors away from task groups, which would wrap them."""
        try:
            await work()
        except asyncio.CancelledError as error:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            failure = StreamingError("an output or a source awaited something that was cancelled")
            failure.__cause__ = error
            self.fail(failure)
        except BaseException as error:
            self.fail(error)

    def _first_start(self) -> Recovered:
        grid = Grid.starting(self._program.clock.now(), self._program.interval)
        return Recovered(Progress(uuid.uuid4().hex, grid))

    async def _work(
        self,
        recovered: Recovered,
        resources: AsyncExitStack,
        spawn: Callable[[Callable[[], Awaitable[None]]], None],
    ) -> None:
        program, progress = self._program, recovered.progress
        last_run = recovered.plan.tick if recovered.plan else progress.tick
        ticker = Ticker(program.clock, progress.grid, last_run, self._changed)
        sources = self._sources_read() if self.outputs else list(program.inputs)
        recovery.check_sources(recovered, program.interval, sources)
        for id_ in sources:
            feed = self._new_feed(id_, recovered, ticker)
            await feed.open()
            resources.push_async_callback(self._guarded, feed.close)
            self._feeds[id_] = feed
        positions = progress.positions | {id_: feed.position for id_, feed in self._feeds.items()}
        recovered.progress = replace(progress, positions=positions)
        await self._journal.commit(recovered.progress, {}, ())
        if self.outputs:
            self._cycle = await self._new_cycle(recovered, ticker, resources)

        self._bus.emit(StreamingStarted(progress.job_id))
        spawn(self._stop_when_asked)
        if not self._mode.available_now:
            spawn(ticker.run)
        for feed in self._feeds.values():
            if isinstance(feed, Inbox):
                spawn(partial(self._receive, feed))
                if self._journal.durable:
                    spawn(feed.keep_logging)
        self.started = True
        self._changed.notify()

        if self._cycle is None:  # the stream that someone iterates becomes the only output
            await self._changed.until(lambda: self.outputs or self.departure)
            if not self.outputs:
                return
            recovery.check_sources(recovered, program.interval, self._sources_read())
            self._cycle = await self._new_cycle(recovered, ticker, resources)
        with suppress(ConsumerAbsent):
            await self._cycle.run(recovered.plan)

    def _sources_read(self) -> list[str]:
        streams = ancestry([output.stream for output in self.outputs])
        return [stream.id for stream in streams if isinstance(stream, Input)]

    def _new_feed(self, id_: str, recovered: Recovered, ticker: Ticker) -> Feed:
        program, connector = self._program, self._program.inputs[id_]
        position, size = recovered.progress.positions.get(id_), program.max_batch_bytes
        if isinstance(connector, Receiver):
            buffer = Buffer(size, ticker, self._changed, position or 0, recovered.log.get(id_, []))
            return Inbox(id_, connector, buffer, program, self._journal, self._bus)
        return Cursor(id_, connector, position, size, self._mode, self._journal.durable)

    async def _new_cycle(
        self, recovered: Recovered, ticker: Ticker, resources: AsyncExitStack
    ) -> Cycle:
        program, progress = self._program, recovered.progress
        graph = Graph([output.stream for output in self.outputs], program.context._scheduler)
        progress = replace(progress, operators=recovery.check_operators(progress, graph))
        resources.callback(graph.close)
        await self._lane.run(graph.restore, recovered.state)
        recovered.state, recovered.log = {}, {}  # in other hands now
        for output in self.outputs:
            session = SinkSession(progress.job_id, output.name, self._lane.run)
            last_committed = await output.sink.open(session)
            resources.push_async_callback(self._guarded, output.sink.close)
            recovery.check_sink(output.name, last_committed, progress)
        feeds = {id_: self._feeds[id_] for id_ in self._sources_read()}
        flushes = self._mode.flushes_windows and not self._journal.durable
        schedule = Schedule(
            program, ticker, graph, feeds.values(), self._mode.available_now, flushes
        )
        return Cycle(
            program,
            self.outputs,
            feeds,
            graph,
            schedule,
            self._journal,
            self._bus,
            self._lane,
            progress,
        )

    async def _receive(self, inbox: Inbox) -> None:
        if error := await inbox.receive(self._mode.available_now):
            self._note_error(error)
            self.request_stop()

    async def _stop_when_asked(self) -> None:
        await self._changed.until(lambda: self.stop_requested)
        for feed in self._feeds.values():
            feed.stop()
        self._changed.notify()
        if (timeout := self._program.drain_timeout) is not None:
            await self._program.clock.sleep_until(self._program.clock.now() + timeout)
            left = self._records_left()
            message = f"the job did not drain in {timeout:g} s; {left} records were left"
            raise DrainTimeoutError(message, left)

    async def _end_when_aborted(self) -> None:
        await self._changed.until(lambda: self._aborted)
        self._scope.cancel()

    def _note_error(self, error: BaseException) -> None:
        if self.error is None:
            self.error = error
        elif error is not self.error:
            log.error("a further error, after the one that ended the job", exc_info=error)

    def _records_left(self) -> int:
        return sum(feed.status.pending for feed in self._feeds.values())

    def _report(self) -> None:
        if self.error is not None and self.started:
            log.error("the job failed: %r", self.error)
        if (left := self._records_left()) and not self._journal.durable:
            log.warning("the job ended with %d accepted records undelivered", left)

"""`stream.results()`: an output for `async for` that loses no batch."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from functools import partial
from typing import Any

import anyio

from streamflow.compute.streams import Stream
from streamflow.core import loops
from streamflow.core.errors import NotRunningError, StreamingError
from streamflow.engine import program as programs
from streamflow.engine.contracts import Sink, SinkSession
from streamflow.engine.delivery import ConsumerAbsent
from streamflow.engine.job import Job
from streamflow.engine.program import Program
from streamflow.rdd import Batch
from streamflow.sinks.gathering import Forecast

log = logging.getLogger("streamflow")

PATIENCE_SECONDS = 10.0


class Results[T](Sink[T]):
    """Every batch of a stream, for one consumer at a time. The job waits for that consumer.

    Asking for a batch acknowledges the one before. Cancelling the wait for a batch loses nothing.
    Iteration ends with the job, and raises the job's error if it failed.
    """

    def __init__(self, program: Program, late: bool = False) -> None:
        self._program = program
        self._changed = program.changed
        self._offered: Batch[T] | None = None
        self._held: Batch[T] | None = None
        self._holder: asyncio.Task[Any] | None = None  # has a batch, not yet acknowledged
        self._consumer: asyncio.Task[Any] | None = None  # asked last, and has not left its loop
        self._token: object = None  # of the `async for` that asked last
        self._waiting = False
        self.late = late  # it joined a running job, and is no part of the program

    def __aiter__(self) -> AsyncIterator[Batch[T]]:
        return _Loop(partial(_ready, self))

    def __anext__(self) -> Coroutine[Any, Any, Batch[T]]:
        # Not `async def`: under `wait_for`, the body would run in a task other than the consumer's.
        return self.next(asyncio.current_task(), None)

    async def next(self, task: asyncio.Task[Any] | None, token: object) -> Batch[T]:
        if self._waiting or (self._holder and self._holder is not task and self._is_present()):
            raise StreamingError(
                "another task is reading these results; call results() once for each reader, "
                "before the job starts, or use live()"
            )
        self._consumer, self._token, self._waiting = task, token, True
        try:
            job = await self._program.latest_job()
            self._acknowledge(job)
            await self._changed.until(lambda: self._offered is not None or job.ended)
        finally:
            self._waiting = False
            self._changed.notify()
        if self._offered is None:
            job.raise_error(task)
            raise StopAsyncIteration
        self._held, self._offered, self._holder = self._offered, None, task
        job.errands.enlist(task)
        return self._held

    def leave(self, token: object, raised: bool) -> None:
        """An `async for` has ended. If it `raised`, the batch that it had is offered again."""
        if self._token is token:
            if raised and self._holder:
                self._offered, self._holder = self._held, None
            self._consumer = None
            self._changed.notify()

    async def open(self, session: SinkSession) -> None:
        self._forecast = Forecast(session)

    async def stage(self, batch: Batch[T]) -> None:
        await self._forecast.prepare(batch)
        self._offered = batch
        self._changed.notify()

    async def commit(self, batch_id: int) -> None:
        job = await self._program.latest_job()
        patience = anyio.current_time() + PATIENCE_SECONDS
        while not self._is_acknowledged(job):
            if job.departure and not self._is_present():
                raise ConsumerAbsent
            job.wait_for_consumer(not self._is_present())
            with anyio.CancelScope(deadline=patience) as waiting:
                await self._change(job)
            job.wait_for_consumer(False)
            if waiting.cancelled_caught:
                patience = float("inf")
                if job.departure or not self._is_present():
                    log.warning(
                        "the job is waiting for batch %d to be consumed. Keep iterating over its "
                        "results() while it runs, or stop it and leave the loop.",
                        batch_id,
                    )

    async def close(self) -> None:
        self._offered = self._held = self._holder = None

    def _acknowledge(self, job: Job) -> None:
        if (holder := self._holder) is None:
            return
        if holder.done() and (holder.cancelled() or holder.exception()):
            self._offered, self._holder = self._held, None  # it died with the batch in its hands
            return
        # A task that reads several streams in step could never ask them all at once.
        for output in job.outputs:
            if isinstance(output.sink, Results) and output.sink._holder is holder:
                output.sink._held = output.sink._holder = None
        self._changed.notify()

    def _is_acknowledged(self, job: Job) -> bool:
        if self._offered is not None:
            return False
        departure = job.departure
        return self._holder is None or bool(
            departure and departure.clean and departure.task is self._holder
        )

    def _is_present(self) -> bool:
        job, task = self._program.job, self._consumer
        departed = job.departure.task if job and job.departure else None
        return self._waiting or not (task is None or task.done() or task is departed)

    async def _change(self, job: Job) -> None:
        """Wait until the batch is acknowledged, or the consumer or the host comes or goes."""

        def look() -> tuple[object, ...]:
            return self._consumer, self._is_present(), job.departure

        def notify(_: object) -> None:
            self._changed.notify()

        before, consumer = look(), self._consumer
        if consumer:
            consumer.get_loop().call_soon_threadsafe(consumer.add_done_callback, notify)
        try:
            await self._changed.until(lambda: self._is_acknowledged(job) or look() != before)
        finally:
            if consumer:
                consumer.get_loop().call_soon_threadsafe(consumer.remove_done_callback, notify)


class _Loop[T]:
    """One `async for`. Python drops it when the loop ends, which is how the job learns of that."""

    def __init__(self, find: Callable[[], Awaitable[Results[T]]]) -> None:
        self._find = find
        self._results: Results[T] | None = None
        self._token = object()
        self._code = loops.code_of_loop()

    def __del__(self) -> None:
        if self._results is not None:
            self._results.leave(self._token, loops.is_unwinding(self._code))

    def __aiter__(self) -> _Loop[T]:
        return self

    def __anext__(self) -> Coroutine[Any, Any, Batch[T]]:
        return self._next(asyncio.current_task())

    async def _next(self, task: asyncio.Task[Any] | None) -> Batch[T]:
        if self._results is None:
            self._results = await self._find()
        return await self._results.next(task, self._token)


def results_of(program: Program, stream: Stream) -> Results[Any]:
    if not (job := program.active_job):
        results: Results[Any] = Results(program)
        program.add_output("results", stream, results)
        return results
    if (found := program.find_sink(stream, Results)) and found.late:
        return found
    if job.outputs:
        raise StreamingError(
            f"the job is running with the output {job.outputs[0].name}, so a new reader would "
            "miss batches. Call stream.results() before the start and iterate over that to get "
            "every batch, or iterate over stream.live() to get the newest."
        )
    results = Results(program, late=True)
    program.add_late_output("results", stream, results)
    return results


def iterate(program: Program, stream: Stream) -> AsyncIterator[Batch[Any]]:
    async def find() -> Results[Any]:
        with anyio.move_on_after(programs.MEETING_SECONDS):
            await program.changed.until(lambda: program.active_job)
        if not program.active_job:
            raise NotRunningError("the job is not running; iterate inside `async with ssc:`")
        return results_of(program, stream)

    return _Loop(find)


async def _ready[T](results: Results[T]) -> Results[T]:
    return results

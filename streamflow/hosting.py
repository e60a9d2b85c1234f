"""A job's home in a service: one task in the caller's event loop."""

import asyncio
from collections.abc import Callable

import anyio

from streamflow.core import launch
from streamflow.core.errors import StreamingError
from streamflow.engine import program as programs
from streamflow.engine.job import Departure, Job
from streamflow.engine.program import Mode, Program

CANCELLED_DRAIN_SECONDS = 5.0

NO_OUTPUT = (
    "the job has no output. Add one before it starts, such as pprint(), foreachRDD() or "
    "results(), or iterate over a stream inside `async with ssc:`"
)


class Hosted:
    """A job in one task. No task group spans the host's own code: it would cancel that code when
    the job failed, and wrap its errors.
    """

    def __init__(self, program: Program, mode: Mode) -> None:
        if program.active_job:
            raise StreamingError("the job is running already; stop it before starting it again")
        launch.has_begun = True
        self._changed = program.changed
        self.job = program.job = Job(program, mode)
        for watch in launch.watchers:
            watch(program)
        self._task = asyncio.create_task(self.job.run(), name="streamflow job", eager_start=False)
        self._changed.notify()

    async def started(self) -> None:
        try:
            await self._changed.until(lambda: self.job.started or self.job.ended)
        except BaseException as error:
            if not self.job.started:  # or it may have accepted records already
                self.job.abort()
            await self.leave(error)
            raise
        if not self.job.started:
            await self.leave(None)

    async def run_to_end(self, on_start: Callable[[], None] = lambda: None) -> None:
        job = self.job
        await self.started()
        try:
            on_start()
            with anyio.move_on_after(programs.MEETING_SECONDS):
                await self._changed.until(lambda: job.outputs or job.stop_requested)
            if not (job.outputs or job.stop_requested):
                raise StreamingError(NO_OUTPUT)
            await self._changed.until(lambda: job.ended or job.stop_requested)
        except BaseException as error:
            await self.leave(error)
            raise
        await self.leave(None)

    async def leave(self, error: BaseException | None) -> None:
        """Drain and join. Raise the job's error, unless this task has had it or has its own."""
        job, task = self.job, asyncio.current_task()
        job.depart(Departure(task, clean=error is None))
        try:
            if not isinstance(error, asyncio.CancelledError):
                await asyncio.wait([self._task])
        finally:
            # If the job still runs, this task was cancelled. A second cancel ends the drain.
            with anyio.CancelScope(shield=True):
                try:
                    await asyncio.wait([self._task], timeout=CANCELLED_DRAIN_SECONDS)
                finally:
                    job.abort()
                    await asyncio.wait([self._task])
        if error is None and task not in job.told_of_error:
            job.raise_error(task)

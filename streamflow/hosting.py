"""The two homes of a job: a task in the caller's event loop, or a thread with a loop of its own."""

import asyncio
import atexit
import logging
import sys
import threading
from collections.abc import Callable

import anyio

from streamflow.core.errors import StreamingError
from streamflow.core.lanes import on_lane
from streamflow.engine.job import Departure, Job
from streamflow.engine.program import Mode, Program
from streamflow.sinks import consumers

log = logging.getLogger("streamflow")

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
        self._changed = program.changed
        self.job = program.job = Job(program, mode)
        self._task = asyncio.create_task(self.job.run(), name="streamflow job")
        self._changed.notify()

    async def started(self) -> None:
        try:
            await self._changed.until(lambda: self.job.started or self.job.ended)
        except BaseException as error:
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
            with anyio.move_on_after(consumers.MEETING_SECONDS):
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
            job.raise_error()


class Background:
    """A job for a script: on a thread and a uvloop of its own, behind calls that block."""

    def __init__(self, program: Program, mode: Mode) -> None:
        if not program.outputs:
            raise StreamingError(NO_OUTPUT)
        self._started = threading.Event()
        self._ended = threading.Event()
        self._error: BaseException | None = None
        self._raised = False
        self._given_up = False
        self._job: Job | None = None
        self._thread = threading.Thread(
            target=self._run, args=(program, mode), name="streamflow-loop", daemon=True
        )
        atexit.register(self._drain)  # a script that simply ends loses nothing
        self._thread.start()
        self._started.wait()
        if self._job is None:
            self.wait(None)

    def wait(self, timeout: float | None) -> bool:
        """Whether the job ended in time. Ctrl-C drains it; a second one exits the program."""
        try:
            if not self._ended.wait(timeout):
                return False
        except KeyboardInterrupt:
            log.warning("finishing the records that were accepted; Ctrl-C again exits at once")
            self._drain()
        self._thread.join()
        if self._error is not None:
            self._raised = True
            raise self._error
        return True

    def stop(self) -> None:
        if on_lane() or threading.current_thread() is self._thread:
            self._request_stop()  # the job is waiting for the caller, so it cannot be waited for
        elif not (self._raised or self._given_up):
            self._drain()
            self.wait(None)

    def _request_stop(self) -> None:
        if self._job:
            self._job.request_stop()

    def _drain(self) -> None:
        try:
            self._request_stop()
            self._ended.wait()
        except KeyboardInterrupt:
            self._given_up = True
            atexit.unregister(self._drain)
            if self._job:
                self._job.abort()
            raise SystemExit(130) from None

    def _run(self, program: Program, mode: Mode) -> None:
        def on_start() -> None:
            self._job = program.job
            self._started.set()

        async def host() -> None:
            try:
                await Hosted(program, mode).run_to_end(on_start)
            except BaseException as error:
                self._error = error

        try:
            anyio.run(host, backend_options={"use_uvloop": sys.platform != "win32"})
        finally:
            atexit.unregister(self._drain)
            self._ended.set()
            self._started.set()

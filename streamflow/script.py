"""A job's home in a script: a thread with an event loop of its own, behind calls that block."""

import concurrent.futures.thread  # noqa: F401 - so that its exit hook runs after ours
import logging
import sys
import threading
from functools import cache

import anyio

from streamflow.core.errors import StreamingError
from streamflow.core.lanes import current_lane
from streamflow.engine.job import Job
from streamflow.engine.program import Mode, Program
from streamflow.hosting import NO_OUTPUT, Hosted

log = logging.getLogger("streamflow")


class Background:
    def __init__(self, program: Program, mode: Mode) -> None:
        if not program.outputs:
            raise StreamingError(NO_OUTPUT)
        self._started = threading.Event()
        self._ended = threading.Event()
        self._error: BaseException | None = None
        self._job: Job | None = None
        self._thread = threading.Thread(
            target=self._run, args=(program, mode), name="streamflow-loop", daemon=True
        )
        _stop_unattended_at_exit()
        _unattended.add(self)
        self._thread.start()
        self._started.wait()
        if not (self._job and self._job.started):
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
        _unattended.discard(self)
        if self._error is not None:
            raise self._error
        return True

    def stop(self) -> None:
        if current_lane() or threading.current_thread() is self._thread:
            self._request_stop()  # the job is waiting for the caller, so it cannot be waited for
        elif self in _unattended:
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
            _unattended.discard(self)
            if self._job:
                self._job.abort()
            raise SystemExit(130) from None

    def _run(self, program: Program, mode: Mode) -> None:
        async def host() -> None:
            try:
                hosted = Hosted(program, mode)
                self._job = hosted.job
                await hosted.run_to_end(self._started.set)
            except BaseException as error:
                self._error = error

        try:
            anyio.run(host, backend_options={"use_uvloop": sys.platform != "win32"})
        finally:
            self._ended.set()
            self._started.set()


_unattended: set[Background] = set()  # started, and nobody has been told how they ended


def _stop_unattended() -> None:
    """A script that simply ends loses nothing, and is shown its job's error."""
    for background in list(_unattended):
        try:
            background.stop()
        except SystemExit:
            return
        except Exception:
            log.exception("the job failed, and the script did not wait for it")


@cache
def _stop_unattended_at_exit() -> None:
    # By the time `atexit` hooks run, thread pools refuse work, so outputs that use one would fail.
    threading._register_atexit(_stop_unattended)  # type: ignore[attr-defined]

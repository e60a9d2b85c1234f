"""Workers that are child processes, each at the end of a socket pair."""

import fcntl
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress

from streamflow.core.errors import StreamingError, WorkerLostError
from streamflow.executors.fleet import Link
from streamflow.executors.wire import Parcel, Reply, Request
from streamflow.executors.worker import Worker

# Not `multiprocessing`: forking a process with threads is unsafe, and spawning runs its script.
_PROGRAM = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from streamflow.executors.processes import serve; serve(int(sys.argv[1]))"
)
_BUFFER_BYTES = 4 * 1024 * 1024


class Processes:
    def __init__(self, environment: dict[str, str]) -> None:
        self._environment = environment

    def default_size(self) -> int:
        return os.process_cpu_count() or 1

    def start(self, count: int) -> list[Link]:
        links: list[_Child] = []
        try:
            links += (_Child(self._environment) for _ in range(count))
            for link in links:
                link.receive()  # so that no batch's time includes the start
        except BaseException as error:
            for link in links:
                link.kill()
            if isinstance(error, WorkerLostError):
                error.add_note("streamflow: it was starting; see what it wrote to stderr")
            raise
        return [*links]

    def wrap(self, data: bytes) -> Parcel:
        return data

    def unwrap(self, parcel: Parcel) -> bytes:
        return bytes(parcel)


class _Child:
    def __init__(self, environment: dict[str, str]) -> None:
        if not sys.executable:
            raise StreamingError("workers need sys.executable, which this Python does not have")
        ours, theirs = socket.socketpair()
        with ours, theirs:
            for end in (ours, theirs):
                end.setblocking(True)
                end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *map(str, sys.path)],
                stdin=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                env=os.environ | environment,
                start_new_session=True,  # Ctrl-C is for the driver, which needs them to drain
            )
            self._file = ours.makefile("rwb")
            self._poll = select.poll()
            self._poll.register(ours, select.POLLIN)

    def send(self, request: Request) -> None:
        try:
            pickle.dump(request, self._file, pickle.HIGHEST_PROTOCOL)
            self._file.flush()
        except OSError, ValueError:
            raise self._loss() from None

    def has_replied(self, seconds: float) -> bool:
        # What it has forked may keep the socket open.
        return bool(self._poll.poll(seconds * 1000)) or self._process.poll() is not None

    def receive(self) -> Reply:
        if self._process.poll() is not None:
            raise self._loss()
        try:
            return pickle.load(self._file)  # type: ignore[no-any-return]
        except OSError, ValueError, EOFError, pickle.UnpicklingError:
            raise self._loss() from None

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        for file in (self._process.stdin, self._file):
            with suppress(OSError, ValueError):
                file.close()  # type: ignore[union-attr]

    def _loss(self) -> WorkerLostError:
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(1)
        self.kill()
        code = self._process.returncode
        how = f"was ended by signal {-code}" if code < 0 else f"exited with status {code}"
        return WorkerLostError(f"the worker process {self._process.pid} {how}")


def serve(descriptor: int) -> None:
    _end_with_the_driver()
    for number in (signal.SIGINT, signal.SIGTERM):  # a supervisor sends it to the whole service
        signal.signal(number, lambda *_: None)
    os.set_inheritable(descriptor, False)
    worker, file = Worker(), socket.socket(fileno=descriptor).makefile("rwb")
    reply: Reply | None = None
    try:
        while True:
            pickle.dump(reply, file, pickle.HIGHEST_PROTOCOL)
            file.flush()
            del reply
            reply = worker.serve(pickle.load(file))
    except OSError, EOFError, pickle.UnpicklingError:
        os._exit(0)


def _end_with_the_driver() -> None:
    """Standard input is a pipe that the driver holds open, and never writes to."""
    lifeline = os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    threading.Thread(target=_watch_parent, args=[os.getppid()], daemon=True).start()
    if sys.platform == "linux":  # where the kernel can do it, even while a function holds the GIL
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _watch_parent(driver: int) -> None:
    """A process that the driver has forked holds the pipe open too."""
    while os.getppid() == driver:
        time.sleep(1)
    os._exit(0)

"""StreamingContext: makes the source streams, and runs the job that is built on them."""

import asyncio
import codecs
import os
from collections.abc import AsyncIterable, Coroutine, Iterable
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

from streamflow.checkpoint.journal import StoredJournal
from streamflow.checkpoint.store import Store
from streamflow.compute.plan import Union
from streamflow.compute.streams import Input, Stream
from streamflow.context import Context
from streamflow.core import arguments
from streamflow.core.arguments import Duration
from streamflow.core.clock import Clock, SystemClock
from streamflow.core.errors import StreamingError
from streamflow.core.lines import MAX_LINE_BYTES
from streamflow.dstream import DStream
from streamflow.engine.contracts import Receiver, Source
from streamflow.engine.program import Mode, Program
from streamflow.engine.status import JobStatus
from streamflow.hosting import Hosted
from streamflow.listener import StreamingListener
from streamflow.rdd import RDD
from streamflow.receivers.files import TextFileSource
from streamflow.receivers.queues import IterableReceiver, ListSource, QueueReceiver
from streamflow.receivers.sockets import SocketClient, SocketServer
from streamflow.script import Background

T = TypeVar("T")


class ServerStream(DStream[str]):
    def __init__(self, ssc: "StreamingContext", stream: Stream, server: SocketServer) -> None:
        super().__init__(ssc, stream)
        self._server = server

    @property
    def port(self) -> int:
        """The port that is listened on; if 0 was asked for, known once the job has started."""
        return self._server.bound_port


class StreamingContext:
    """Building one touches no event loop, so it can be done at import. It can be started again.

    `maxBatchBytes` caps what one source gives to one batch; a receiver buffers twice that.
    A job that is more than `maxLag` behind skips its empty intervals. A stop that takes longer
    than `drainTimeout` raises `DrainTimeoutError`.
    """

    def __init__(
        self,
        sparkContext: Context | None = None,
        batchDuration: Duration = 1.0,
        *,
        clock: Clock | None = None,
        maxBatchBytes: int = 64 * 1024 * 1024,
        maxLag: Duration | None = None,
        drainTimeout: Duration | None = None,
    ) -> None:
        self.sparkContext = Context() if sparkContext is None else sparkContext
        remedy = "; for the interval, write batchDuration="
        arguments.instance("sparkContext", self.sparkContext, Context, remedy)
        arguments.instance("clock", clock := clock or SystemClock(), Clock)
        interval = arguments.seconds("batchDuration", batchDuration)
        self._program = Program(
            self.sparkContext,
            interval,
            clock,
            arguments.integer("maxBatchBytes", maxBatchBytes),
            max(30, 10 * interval) if maxLag is None else arguments.seconds("maxLag", maxLag),
            None if drainTimeout is None else arguments.seconds("drainTimeout", drainTimeout),
        )
        self._background: Background | None = None
        self._stop_requested = False

    # Sources

    def socketTextStream(
        self, hostname: str, port: int, *, maxLineBytes: int = MAX_LINE_BYTES
    ) -> DStream[str]:
        """Lines from a TCP server such as `nc -lk`. Connects, and reconnects, with back-off."""
        arguments.instance("hostname", hostname, str, "; the order is (hostname, port)")
        arguments.integer("port", port, most=65535)
        client = SocketClient(hostname, port, arguments.integer("maxLineBytes", maxLineBytes))
        return DStream(self, self._input("socketTextStream", client))

    def socketServerStream(
        self,
        port: int,
        host: str = "127.0.0.1",
        *,
        maxLineBytes: int = MAX_LINE_BYTES,
        maxConnections: int = 1024,
    ) -> ServerStream:
        """Lines from TCP clients. Clients past `maxConnections` wait until another has left."""
        arguments.integer("port", port, least=0, most=65535)
        arguments.instance("host", host, str)
        arguments.integer("maxLineBytes", maxLineBytes)
        arguments.integer("maxConnections", maxConnections)
        server = SocketServer(host, port, maxLineBytes, maxConnections)
        return ServerStream(self, self._input("socketServerStream", server), server)

    def queueStream(
        self,
        rdds: asyncio.Queue[T] | Iterable[RDD[T] | Iterable[T]],
        oneAtATime: bool = True,
        default: RDD[T] | Iterable[T] | None = None,
    ) -> DStream[T]:
        """The records of an `asyncio.Queue`; or, from a list, one item as each batch.

        A queue's `task_done` is called at commit, so `await queue.join()` means processed.
        """
        if isinstance(rdds, asyncio.Queue):
            if default is not None or not oneAtATime:
                raise TypeError("oneAtATime and default are for a list of batches, not a Queue")
            return DStream(self, self._input("queueStream", QueueReceiver(rdds)))
        arguments.instance("rdds", rdds, Iterable, "; pass an asyncio.Queue or a list of batches")
        as_rdd = self.sparkContext._as_rdd
        batches = [as_rdd("each batch of queueStream", batch) for batch in rdds]
        if batches and not oneAtATime:
            batches = [RDD(self.sparkContext, Union([batch._plan for batch in batches]))]
        source = ListSource(batches, None if default is None else as_rdd("default", default))
        return DStream(self, self._input("queueStream(list)", source))

    def iterStream(self, iterable: AsyncIterable[T]) -> DStream[T]:
        """What an async iterable yields. The source ends when the iterable does."""
        remedy = "; call an async generator function first, and give a list to queueStream()"
        arguments.instance("iterable", iterable, AsyncIterable, remedy)
        return DStream(self, self._input("iterStream", IterableReceiver(iterable)))

    def textFileStream(
        self,
        directory: str | os.PathLike[str],
        pattern: str = "*",
        newFilesOnly: bool = False,
        maxFilesPerBatch: int | None = None,
        encoding: str = "utf-8",
        *,
        maxLineBytes: int = MAX_LINE_BYTES,
        settleTime: Duration = 3.0,
    ) -> DStream[str]:
        """Lines from the files in `directory`, oldest file first.

        A last line without a line end is read once its file has not changed for `settleTime`.
        """
        arguments.instance("pattern", pattern, str)
        if "/" in pattern:
            raise ValueError(f"pattern matches names inside the directory, not paths: {pattern!r}")
        "".encode(encoding)  # raises for anything but a text encoding
        source = TextFileSource(
            Path(directory).absolute(),
            pattern,
            codecs.lookup(encoding).name,
            arguments.integer("maxLineBytes", maxLineBytes),
            arguments.seconds("settleTime", settleTime, least=0),
            newFilesOnly,
            None
            if maxFilesPerBatch is None
            else arguments.integer("maxFilesPerBatch", maxFilesPerBatch),
        )
        return DStream(self, self._input("textFileStream", source))

    def receiverStream(self, receiver: Receiver[T]) -> DStream[T]:
        arguments.connector(
            "receiver", receiver, Receiver, "; subclass streamflow.receivers.Receiver"
        )
        return DStream(self, self._input("receiverStream", receiver))

    def sourceStream(self, source: Source[T]) -> DStream[T]:
        arguments.connector("source", source, Source, "; subclass streamflow.receivers.Source")
        return DStream(self, self._input("sourceStream", source))

    # Settings

    def checkpoint(self, directory: Store) -> None:
        """Keep state, positions and accepted input in a store, and go on from there at a start."""
        remedy = "; directories are not supported yet. Stateful operators run without a checkpoint"
        arguments.instance("the checkpoint", directory, Store, remedy)
        self._program.require_idle("checkpoint()")
        self._program.new_journal = partial(StoredJournal, directory)

    def addStreamingListener(self, streamingListener: StreamingListener) -> None:
        arguments.connector("streamingListener", streamingListener, StreamingListener, "")
        self._program.listeners.append(streamingListener.onEvent)

    # In a service

    async def __aenter__(self) -> Self:
        """Start the job. Sources are open, and servers listen, when this returns."""
        self._hosted = Hosted(self._program, Mode())
        await self._hosted.started()
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Drain, then end. Raises the job's error, if this task has not had it yet."""
        await self._hosted.leave(error)

    def run(self, availableNow: bool = False) -> Coroutine[Any, Any, None]:
        """Await this to run until a stop is requested or every source has ended.

        With `availableNow`, work off what the sources hold now, without waiting for ticks.
        Cancelling it stops the job, which then has five seconds to drain.
        """
        self._stop_requested = False  # here, so that a stop counts even before the task has begun
        return self._run(Mode(available_now=availableNow))

    def requestStop(self) -> None:
        """Have the job drain and end. Never blocks; safe from any thread and from an output."""
        self._stop_requested = True
        if job := self._program.active_job:
            job.request_stop()

    def status(self) -> JobStatus:
        return self._program.job.status() if self._program.job else JobStatus("new")

    # In a script

    def start(self) -> None:
        """Start the job on a background thread."""
        self._background = Background(self._program, Mode(outlives_bounded_sources=True))

    def awaitTermination(self, timeout: Duration | None = None) -> None:
        """Block until the job has ended, and raise its error if it failed.

        Ctrl-C drains the job and returns. A second Ctrl-C exits the program at once.
        """
        self._wait(timeout)

    def awaitTerminationOrTimeout(self, timeout: Duration) -> bool:
        """Like `awaitTermination`, and says whether the job has ended."""
        return self._wait(timeout)

    def stop(self, stopSparkContext: bool = True, stopGraceFully: bool = False) -> None:
        """Drain the job and block until it has ended; from inside the job, only request that.

        The arguments are PySpark's and change nothing: a stop never drops accepted records, and
        a `Context` holds nothing that needs stopping.
        """
        self.requestStop()
        if self._background:
            self._background.stop()

    async def _run(self, mode: Mode) -> None:
        hosted = Hosted(self._program, mode)
        if self._stop_requested:
            hosted.job.request_stop()
        await hosted.run_to_end()

    def _wait(self, timeout: Duration | None) -> bool:
        if self._background is None:
            raise StreamingError("call start() first; in async code, use `await ssc.run()`")
        seconds = None if timeout is None else arguments.seconds("timeout", timeout, least=0)
        return self._background.wait(seconds)

    def _input(self, kind: str, connector: Receiver[Any] | Source[Any]) -> Input:
        return Input([], 1, self._program.add_input(kind, connector))

"""StreamingContext: runs the job that is built on its streams."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self
from weakref import WeakKeyDictionary

from streamflow.compute.executor import resize
from streamflow.compute.history import History
from streamflow.context import Context
from streamflow.core import arguments, launch
from streamflow.core.arguments import Duration
from streamflow.core.blame import Site, user_function
from streamflow.core.clock import Clock, SystemClock
from streamflow.core.errors import StreamingError
from streamflow.core.lanes import run_in_thread
from streamflow.core.places import Options
from streamflow.dstream import DStream
from streamflow.dstream.base import require_one_slide
from streamflow.engine.contracts import Limit
from streamflow.engine.program import Mode, Program
from streamflow.engine.scaling import Bounds
from streamflow.engine.status import JobStatus
from streamflow.executors import MOST_WORKERS
from streamflow.hosting import Hosted
from streamflow.inputs import Inputs
from streamflow.listener import StreamingListener, tell
from streamflow.operators import partitions
from streamflow.operators.reading import PathName
from streamflow.rdd import RDD
from streamflow.script import Background

if TYPE_CHECKING:
    from streamflow.checkpoint import Store
    from streamflow.checkpoint.journal import Checkpointing


_contexts: WeakKeyDictionary[StreamingContext, None] = WeakKeyDictionary()


class StreamingContext(Inputs):
    """Building one touches no event loop, so it can be done at import. It can be started again.

    `maxBatchBytes` and `maxBatchRecords` cap what one source gives to one batch, and `backpressure`
    lowers that to what fits in an interval; it is on unless a `clock` is given.
    A job that is more than `maxLag` behind skips its empty intervals. A stop that takes longer
    than `drainTimeout` raises `DrainTimeoutError`. With `maxWorkers`, the number of workers
    follows the load, down to `minWorkers` or one. `eventLog` is a directory or URL for
    `streamflow history`, which is kept to `eventLogBytes`.
    """

    def __init__(
        self,
        sparkContext: Context | None = None,
        batchDuration: Duration = 1.0,
        *,
        clock: Clock | None = None,
        maxBatchBytes: int = 64 * 1024 * 1024,
        maxBatchRecords: int = 500_000,
        backpressure: bool | None = None,
        maxLag: Duration | None = None,
        drainTimeout: Duration | None = None,
        minWorkers: int | None = None,
        maxWorkers: int | None = None,
        eventLog: PathName | None = None,
        eventLogBytes: int = 256 * 1024 * 1024,
        eventLogOptions: Options = None,
    ) -> None:
        self.sparkContext = Context() if sparkContext is None else sparkContext
        remedy = "; for the interval, write batchDuration="
        arguments.instance("sparkContext", self.sparkContext, Context, remedy)
        backpressure = clock is None if backpressure is None else backpressure
        arguments.instance("backpressure", backpressure, bool)
        arguments.instance("clock", clock := clock or SystemClock(), Clock)
        interval = arguments.seconds("batchDuration", batchDuration)
        self._program = Program(
            self.sparkContext,
            interval,
            clock,
            Limit(
                arguments.integer("maxBatchRecords", maxBatchRecords),
                arguments.integer("maxBatchBytes", maxBatchBytes),
            ),
            backpressure,
            max(30, 10 * interval) if maxLag is None else arguments.seconds("maxLag", maxLag),
            None if drainTimeout is None else arguments.seconds("drainTimeout", drainTimeout),
            owner=self,
            worker_bounds=_bounds(minWorkers, maxWorkers),
        )
        if (eventLog := launch.event_log or eventLog) is not None:
            from streamflow.monitor.event_log import EventLog
            from streamflow.monitor.folders import folder_at

            most = arguments.integer("eventLogBytes", eventLogBytes, least=64 * 1024)
            self._program.new_event_log = partial(
                EventLog, folder_at(eventLog, eventLogOptions), most
            )
            self._program.is_watched = True
        self._background: Background | None = None
        self._stop_requested = False
        self._checkpointing: Checkpointing | None = None
        _contexts[self] = None
        if launch.checkpoint:
            self.checkpoint(launch.checkpoint)

    @classmethod
    def getOrCreate(
        cls, checkpointPath: PathName | Store, setupFunc: Callable[[], StreamingContext]
    ) -> StreamingContext:
        """`setupFunc()`, with this checkpoint. It is always called: new code runs on old state."""
        from streamflow.checkpoint.journal import Checkpointing, store_at

        store = store_at(checkpointPath)
        user_function("getOrCreate", setupFunc)
        arguments.instance("what setupFunc returns", ssc := setupFunc(), StreamingContext)
        options = ssc._checkpointing or Checkpointing(store)
        ssc.checkpoint(store, lockTimeout=options.lock_timeout, discard=options.discard)
        return ssc

    @classmethod
    def getActiveOrCreate(
        cls, checkpointPath: PathName | Store | None, setupFunc: Callable[[], StreamingContext]
    ) -> StreamingContext:
        user_function("getActiveOrCreate", setupFunc)
        if active := cls.getActive():
            return active
        return setupFunc() if checkpointPath is None else cls.getOrCreate(checkpointPath, setupFunc)

    @classmethod
    def getActive(cls) -> StreamingContext | None:
        """A context whose job is running: of several, the one that was made last."""
        for ssc in reversed(every_context()):
            if (job := ssc._program.job) and not job.ended:
                return ssc
        return None

    # Several streams

    def union[T](self, *dstreams: DStream[T]) -> DStream[T]:
        require_one_slide("union", self, dstreams)
        first, *others = dstreams
        return first._apply(partitions.union(Site.of_caller("union")), *others)

    def transform[T](
        self,
        dstreams: Sequence[DStream[Any]],
        transformFunc: Callable[[tuple[RDD[Any], ...]], RDD[T] | None],
    ) -> DStream[T]:
        """Make each batch with `transformFunc(rdds)`, which gets an RDD of each stream."""
        site = user_function("transform", transformFunc, "rdds").site
        require_one_slide("transform", self, dstreams)
        first, *others = dstreams
        return first._transform(site, lambda _, *rdds: transformFunc(rdds), *others)

    # Settings

    def checkpoint(
        self,
        directory: PathName | Store,
        *,
        lockTimeout: Duration = 0,
        discard: Iterable[str] = (),
        storageOptions: Options = None,
    ) -> None:
        """Keep state, positions and accepted input in `directory`, and go on from there at a start.

        A start waits up to `lockTimeout` for another job to let go of it; at a URL, it takes over
        at once. It is refused if saved state does not fit the program, and the error says what to
        pass as `discard` to drop it.
        """
        from streamflow.checkpoint.journal import Checkpointing, StoredJournal, store_at

        self._program.require_idle("checkpoint()")
        names = [discard] if isinstance(discard, str) else list(discard)
        timeout = arguments.seconds("lockTimeout", lockTimeout, least=0)
        store = store_at(launch.checkpoint or directory, storageOptions)
        self._checkpointing = Checkpointing(store, timeout, names)
        self._program.new_journal = partial(StoredJournal, self._checkpointing)

    def remember(self, duration: Duration) -> None:
        """Keep every stream's batches in memory for `duration`, for `slice` to read."""
        self._program.require_idle("remember()")
        self._program.history = History(arguments.seconds("duration", duration))

    def addStreamingListener(self, streamingListener: StreamingListener) -> None:
        arguments.connector("streamingListener", streamingListener, StreamingListener, "")
        self._program.listeners.append(partial(tell, streamingListener, self._program.inputs))

    # In a service

    async def __aenter__(self) -> Self:
        """Start the job. Sources are open, and servers listen, when this returns."""
        self._hosted = Hosted(self._program, Mode(launch.available_now))
        await self._hosted.started()
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        """Drain, then end. Raises the job's error, if this task has not had it yet."""
        await self._hosted.leave(error)

    def run(self, availableNow: bool = False, *, final: bool = False) -> Coroutine[Any, Any, None]:
        """Await this to run until a stop is requested or every source has ended.

        With `availableNow`, work off what the sources hold now, without waiting for ticks; `final`
        makes that the end of input, which closes event-time windows even if there is a checkpoint.
        Cancelling it stops the job, which then has five seconds to drain.
        """
        if final and not availableNow:
            raise ValueError("final=True needs availableNow=True")
        self._stop_requested = False  # here, so that a stop counts even before the task has begun
        return self._run(Mode(availableNow or launch.available_now, final))

    async def awaitTerminationAsync(self) -> None:
        """Wait until the job has ended, and raise its error. Cancelling this leaves it running."""
        job = await self._program.expected_job("wait for it")
        await self._program.published.until(lambda: job.ended)
        job.raise_error(asyncio.current_task())

    async def rescale(self, n: int) -> None:
        """Go on with `n` workers, between two batches. On "local" there are none to change.

        Called while a batch waits for the caller, it returns at once, and follows that batch.
        """
        arguments.integer("n", n, most=MOST_WORKERS)
        executor, job = self.sparkContext._scheduler.executor, self._program.active_job
        if (bounds := self._program.worker_bounds) and bounds.clamp(n) != n:
            raise ValueError(f"n must be from minWorkers to maxWorkers, {tuple(bounds)}, not {n}")
        if executor.is_remote and job and not job.ended:
            await job.rescale(n)
        else:
            await run_in_thread(resize, executor, n)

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
        mode = Mode(launch.available_now, outlives_bounded_sources=True)
        self._background = Background(self._program, mode)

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

        `stopGraceFully` is PySpark's and changes nothing: a stop never drops accepted records.
        """
        self.requestStop()
        if stopSparkContext:
            self.sparkContext.stop()  # its workers stay until the job has ended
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


def every_context() -> list[StreamingContext]:
    """Oldest first."""
    return [ssc for reference in _contexts.keyrefs() if (ssc := reference())]


def _bounds(least: int | None, most: int | None) -> Bounds | None:
    if most is None and least is not None:
        raise TypeError("minWorkers needs maxWorkers too")
    if most is None:
        return None
    least = 1 if least is None else arguments.integer("minWorkers", least, most=MOST_WORKERS)
    return Bounds(least, arguments.integer("maxWorkers", most, least=least, most=MOST_WORKERS))

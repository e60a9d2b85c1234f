"""Testing stream programs on virtual time."""

from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from streamflow.conformance import check_sink, check_source
from streamflow.context import Context
from streamflow.core import arguments
from streamflow.core.arguments import Duration
from streamflow.core.clock import microseconds
from streamflow.core.signal import Signal
from streamflow.dstream import DStream
from streamflow.engine.program import Mode
from streamflow.rdd import RDD, Batch
from streamflow.script import Background
from streamflow.streaming import StreamingContext

__all__ = ["ManualClock", "check_sink", "check_source", "run_batches"]


class ManualClock:
    """A clock that moves only when it is told to. Pass it as `StreamingContext(clock=...)`."""

    def __init__(self, start: float | datetime = 0.0) -> None:
        self._now = microseconds(start.timestamp() if isinstance(start, datetime) else start)
        self._moved = Signal()

    def now(self) -> float:
        return self._now / 1_000_000

    def advance(self, duration: Duration) -> None:
        """Move on, from any thread. It does not wait for the batches that this makes due."""
        self._now += microseconds(arguments.seconds("duration", duration, least=0))
        self._moved.notify()

    async def sleep_until(self, moment: float) -> None:
        await self._moved.until(lambda: self._now >= microseconds(moment))


def run_batches[T](
    build: Callable[..., DStream[T]],
    *inputs: Iterable[RDD[Any] | Iterable[Any]],
    batches: int | None = None,
    batchDuration: Duration = 1.0,
    context: Context | None = None,
) -> list[list[T] | None]:
    """Run `build(*streams)` on the real engine without waiting, and return what it yields.

    Each input is a list of batches, followed by empty ones until there have been `batches`
    intervals (by default, as many as the longest input has). The result has one entry for each
    interval: the records, or `None` where the stream yields no batch.
    """
    if not inputs:
        raise TypeError("run_batches() needs at least one input: a list of batches")
    queues = [list(batches_of_input) for batches_of_input in inputs]
    count = max(map(len, queues)) if batches is None else arguments.integer("batches", batches)
    ssc = StreamingContext(context, batchDuration, clock=ManualClock())
    stream = build(*(ssc.queueStream([*queue, *[[]] * count][:count]) for queue in queues))
    arguments.instance("what build returns", stream, DStream, "; for frames, add toRecords()")
    results: list[list[T] | None] = [None] * count

    def record(batch: Batch[T]) -> None:
        results[batch.batchId] = batch.collect()

    stream.foreachRDD(record)
    Background(ssc._program, Mode(available_now=True, flushes_windows=False)).wait(None)
    return results

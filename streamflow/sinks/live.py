"""`stream.live()`: an output for `async for` that may skip batches."""

import asyncio
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from streamflow.compute.graph import can_join
from streamflow.compute.streams import Stream
from streamflow.core.errors import StreamingError
from streamflow.core.lanes import run_in_thread
from streamflow.engine.contracts import Sink, SinkSession
from streamflow.engine.program import Program
from streamflow.rdd import Batch
from streamflow.sinks.gathering import copy_bytes


class _Edition(NamedTuple):
    number: int  # batch ids will not do: a stream may have no batch at most of them
    batch: Batch[Any]


class Live[T](Sink[T]):
    """The newest batch of a stream, for any number of readers. The job waits for none of them."""

    def __init__(self, program: Program) -> None:
        self._program = program
        self._count = 0
        self._newest: _Edition | None = None

    def __aiter__(self) -> AsyncIterator[Batch[T]]:
        return _LiveLoop(self)

    async def after(self, seen: int) -> _Edition:
        def news() -> _Edition | None:
            newest = self._newest
            return newest if newest and newest.number > seen else None

        job = await self._program.latest_job()
        await self._program.published.until(lambda: news() or job.ended)
        if edition := news():
            return edition
        job.raise_error(asyncio.current_task())
        raise StopAsyncIteration

    async def open(self, session: SinkSession) -> None:
        self._newest = None

    async def stage(self, batch: Batch[T]) -> None:
        await copy_bytes(batch, run_in_thread)  # it is read while the workers are at the next
        self._staged = batch

    def committed(self, batch_id: int) -> None:
        self._count += 1
        self._newest = _Edition(self._count, self._staged)


class _LiveLoop[T]:
    def __init__(self, live: Live[T]) -> None:
        self._live = live
        self._seen = 0

    def __aiter__(self) -> _LiveLoop[T]:
        return self

    async def __anext__(self) -> Batch[T]:
        number, shared = await self._live.after(self._seen)
        parts, ranges = shared._partitions, shared._ranges
        batch: Batch[T] = Batch(shared.context, parts, shared.batchId, shared.time, ranges)
        batch.skipped = number - self._seen - 1 if self._seen else 0
        self._seen = number
        return batch


def live_of(program: Program, stream: Stream) -> Live[Any]:
    if live := program.find_sink(stream, Live):
        return live
    live, job = Live(program), program.active_job
    if not job:
        program.add_output("live", stream, live)
    elif job.outputs and not can_join(stream, [output.stream for output in job.outputs]):
        raise StreamingError("the job does not compute this stream; call live() before it starts")
    else:
        program.add_late_output("live", stream, live)
    return live

"""Sources inside the process: sends, an asyncio queue, an async iterable, a list of batches."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Mapping, Sequence
from typing import TypeVar

from streamflow.compute.task import Pipe
from streamflow.core.blocks import Block, RecordBlock
from streamflow.core.lanes import Lane
from streamflow.engine.contracts import Limit, Receiver, Source
from streamflow.engine.intake import Intake
from streamflow.rdd import RDD

T = TypeVar("T")

# What `Queue.get` raises after `Queue.shutdown`, from Python 3.13 on.
_SHUT_DOWN = getattr(asyncio, "QueueShutDown", ())


class PushReceiver(Receiver[T]):
    """Its senders use the intake themselves."""

    async def receive(self, intake: Intake[T]) -> None:
        await asyncio.Event().wait()

    async def receive_available(self, intake: Intake[T]) -> None: ...


class QueueReceiver(Receiver[T]):
    restarts_on = ()

    def __init__(self, queue: asyncio.Queue[T]) -> None:
        self._queue = queue
        self._unfinished = 0

    async def open(self) -> None:
        self._from_earlier_runs = self._unfinished

    async def receive(self, intake: Intake[T]) -> None:
        try:
            while True:
                record = await self._queue.get()
                self._unfinished += 1
                await intake.push(record)
        except _SHUT_DOWN:
            return

    async def receive_available(self, intake: Intake[T]) -> None:
        for _ in range(self._queue.qsize()):
            if self._queue.empty():
                return
            self._unfinished += 1
            await intake.push(self._queue.get_nowait())

    def committed(self, count: int, recovered: int) -> None:
        recovered = min(recovered, self._from_earlier_runs)  # the rest came from another queue
        self._from_earlier_runs -= recovered
        self._unfinished -= count + recovered
        for _ in range(count + recovered):
            self._queue.task_done()


class IterableReceiver(Receiver[T]):
    def __init__(self, iterable: AsyncIterable[T] | Callable[[], AsyncIterable[T]]) -> None:
        self._iterable = iterable
        if isinstance(iterable, AsyncIterable):  # it would have ended, or give its records again
            self.restarts_on = ()

    async def receive(self, intake: Intake[T]) -> None:
        iterable = self._iterable if isinstance(self._iterable, AsyncIterable) else self._iterable()
        try:
            async for record in iterable:
                await intake.push(record)
        finally:
            # Cancelled while it ran, a generator has ended. Cancelled at a push, it must too.
            if isinstance(iterable, AsyncGenerator):
                await iterable.aclose()

    async def receive_available(self, intake: Intake[T]) -> None:
        # An iterable cannot tell what it holds now, so availableNow takes all that it yields.
        if not intake.stopping:
            await self.receive(intake)


class ListSource(Source[T]):
    """One RDD for each batch, and then `default` for ever, if there is one."""

    blocks_are_partitions = True
    has_backlog = False
    lag_unit = "batches"

    def __init__(self, rdds: list[RDD[T]], default: RDD[T] | None) -> None:
        self._rdds = rdds
        self._default = default
        self.bounded = default is None

    async def open(self) -> None:
        self._lane = await Lane("queue").__aenter__()

    async def close(self) -> None:
        await self._lane.__aexit__()

    async def partitions(self, final: bool) -> Mapping[str, int]:
        if self._default is None or final:
            return {"queue": len(self._rdds)} if self._rdds else {}
        return {"queue": -1}  # an end that is never reached

    async def read(
        self, partition: str, start: int | None, end: int, limit: Limit
    ) -> tuple[Sequence[Block], int]:
        index = start or 0
        rdd = self._rdds[index] if index < len(self._rdds) else self._default
        if rdd is None or 0 <= end <= index:
            return [], index
        run = rdd.context._scheduler.run
        is_ours = rdd.context._scheduler.executor is self._workers
        blocks = await self._lane.run(rdd._act, lambda pipes: run(pipes, _as_block, not is_ours))
        return blocks, index + 1


def _as_block(pipe: Pipe) -> Block:
    return RecordBlock(list(pipe))

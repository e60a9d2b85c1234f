"""Sources inside the process: sends, an asyncio queue, an async iterable."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterable, Callable

from streamflow.engine.contracts import Receiver
from streamflow.engine.intake import Intake


class PushReceiver[T](Receiver[T]):
    """Its senders use the intake themselves."""

    async def receive(self, intake: Intake[T]) -> None:
        await asyncio.Event().wait()

    async def receive_available(self, intake: Intake[T]) -> None: ...


class QueueReceiver[T](Receiver[T]):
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
        except asyncio.QueueShutDown:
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


class IterableReceiver[T](Receiver[T]):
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

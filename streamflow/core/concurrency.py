"""Awaiting a function for many items, some at a time, without keeping the loop from other work."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextvars import Context, copy_context
from time import perf_counter
from typing import Any

from streamflow.core.crew import Crew
from streamflow.core.errors import StreamingError
from streamflow.core.lanes import SLICE_SECONDS
from streamflow.core.signal import Signal

RECORDS_PER_TURN = 256  # of quick work on the loop, before other tasks get to run

_STARTS_PER_TURN = 16


async def map_in_turns(function: Callable[[list[Any]], list[Any]], items: list[Any]) -> list[Any]:
    """`function` maps a few items at a time."""
    results: list[Any] = []
    for start in range(0, len(items), RECORDS_PER_TURN):
        results += function(items[start : start + RECORDS_PER_TURN])
        await asyncio.sleep(0)
    return results


async def map_concurrently(
    call: Callable[[Any], Awaitable[Any]],
    items: Sequence[Any],
    concurrency: int,
    blame: Callable[[Exception, Any], None],
) -> list[Any]:
    """The results, in order. The first error cancels the other calls, and is raised after them."""
    return await _Map(call, items, blame).run(min(concurrency, len(items)))


class _Map:
    """A few workers take items in turn, which costs far less than a task for each item."""

    def __init__(
        self,
        call: Callable[[Any], Awaitable[Any]],
        items: Sequence[Any],
        blame: Callable[[Exception, Any], None],
    ) -> None:
        self._call = call
        self._blame = blame
        self._waiting = (numbered for numbered in enumerate(items))
        self._results: list[Any] = [None] * len(items)
        self._errors: list[BaseException] = []
        self._context = copy_context()
        self._crew = Crew(self._fail)
        self._workers = 0
        self._is_over = False  # no item is left to begin
        self._changed = Signal()
        self._turn_ends, self._turn_is_over = perf_counter() + SLICE_SECONDS, False

    async def run(self, most_workers: int) -> list[Any]:
        async with self._crew:
            try:
                while self._workers < most_workers and not self._is_over:
                    # While calls do not wait, more workers would only make each turn longer.
                    more = min(self._workers or 1, _STARTS_PER_TURN, most_workers - self._workers)
                    for _ in range(0 if self._turn_is_over else more):
                        self._start_worker()
                    await asyncio.sleep(0)
                await self._changed.until(lambda: self._errors or not self._workers)
            finally:
                self._stop()
        if self._errors:
            raise self._errors[0]
        return self._results

    def _start_worker(self) -> None:
        self._workers += 1
        self._context.run(self._crew.spawn, self._work).add_done_callback(self._note_end)

    async def _work(self) -> None:
        call, results, context = self._call, self._results, self._context
        for index, item in self._waiting:
            try:
                results[index] = await call(item)
            except Exception as error:
                self._blame(error, item)
                raise
            if perf_counter() > self._turn_ends:
                await self._give_way()
            if not _is_as_it_was(context):
                if not self._is_over:
                    self._start_worker()  # no item may see the context variables of another
                return
        self._is_over = True

    def _note_end(self, worker: asyncio.Task[None]) -> None:
        self._workers -= 1
        if worker.cancelled():
            self._fail(StreamingError("an async function's task was cancelled"))
        self._changed.notify()

    async def _give_way(self) -> None:
        if not self._turn_is_over:
            self._turn_is_over = True
            asyncio.get_running_loop().call_soon(self._begin_turn)
        await asyncio.sleep(0)

    def _begin_turn(self) -> None:
        """All workers share one slice of each turn of the loop."""
        self._turn_ends = perf_counter() + SLICE_SECONDS
        self._turn_is_over = False

    def _fail(self, error: BaseException) -> None:
        self._errors.append(error)
        self._stop()
        self._changed.notify()

    def _stop(self) -> None:
        self._is_over = True
        self._waiting.close()


def _is_as_it_was(context: Context) -> bool:
    try:
        return copy_context() == context
    except Exception:  # a value that will not be compared is not the one that was there
        return False

"""Threads for user code and other blocking work, paced so that the event loop stays responsive."""

import asyncio
import contextvars
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextlib import suppress
from functools import partial
from itertools import chain, islice
from queue import SimpleQueue
from typing import Any, Self

import anyio

from streamflow.core import cargo

SLICE_SECONDS = 0.0003
_FREED_AT_ONCE = 4096
_WAKE_UP_NS = 1500  # below the CPU time that waking a thread costs, above the clocks' jitter


class _Abandoned(BaseException):
    """Unwinds work whose result nobody waits for any more."""


class _LaneThread(threading.Thread):
    lane: Lane | None = None
    abandoned = False
    _slice_began = 0.0
    _others_cpu = 0

    def give_way(self, now: float) -> None:
        if self.abandoned:
            raise _Abandoned
        if now - self._slice_began < SLICE_SECONDS / 2:
            return
        # Only sleeping hands the GIL over, and the shortest sleep costs a sixth of a slice. A
        # thread that waits for the GIL has just used some CPU, so sleep only if another one has.
        others_cpu = time.process_time_ns() - time.thread_time_ns()
        if others_cpu - self._others_cpu > _WAKE_UP_NS:
            time.sleep(0)
        self._others_cpu = others_cpu
        self._slice_began = time.perf_counter()


class Lane(Executor):
    """One thread that runs calls in order, and ends with its `async with` block.

    Shared pools will not do: their threads outlive the job, and a stuck user function in one
    would keep the process from exiting.
    """

    def __init__(self, name: str) -> None:
        self._calls: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.thread = _LaneThread(target=self._serve, name=f"streamflow-{name}", daemon=True)
        self.thread.lane = self

    async def __aenter__(self) -> Self:
        self.thread.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        self.thread.abandoned = True
        self._calls.put(None)
        # A user function cannot be interrupted. If one is running, the thread ends after it.
        with anyio.move_on_after(0.25, shield=True):
            while self.thread.is_alive():  # noqa: ASYNC110 - a thread's end cannot be awaited
                await anyio.sleep(0.001)

    def submit[**P, T](self, fn: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        future: Future[T] = Future()
        self._calls.put(partial(_fulfil, future, partial(fn, *args, **kwargs)))
        return future

    async def run[T](self, function: Callable[..., T], *args: Any) -> T:
        """Call `function` on the thread. Cancelling stops the waiting, not the call."""
        outcome = asyncio.get_running_loop().create_future()
        self._calls.put(partial(contextvars.copy_context().run, _report, outcome, function, args))
        result, error = await outcome
        if error is not None:
            raise error
        return result  # type: ignore[no-any-return]

    def discard(self, box: list[Any]) -> None:
        """Free the list in `box` here, in slices, unless it is in use. Safe in a finalizer."""
        if threading.current_thread() is self.thread:
            _empty_if_unused(box)
        elif not self.thread.abandoned:
            self._calls.put(partial(_empty_if_unused, box))

    def _serve(self) -> None:
        while (call := self._calls.get()) is not None:
            call()
            del call  # or an idle thread would keep the last batch alive
        self.thread.lane = None


def _fulfil(future: Future[Any], call: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)


def _report(outcome: asyncio.Future[Any], function: Callable[..., Any], args: Any) -> None:
    if outcome.cancelled():
        return
    # Errors travel as values, because asyncio refuses some (StopIteration).
    report: tuple[Any, BaseException | None]
    try:
        report = function(*args), None
    except BaseException as error:
        report = None, error
    with suppress(RuntimeError):  # the loop has closed
        outcome.get_loop().call_soon_threadsafe(_settle, outcome, report)


def _settle(outcome: asyncio.Future[Any], report: object) -> None:
    if not outcome.cancelled():
        outcome.set_result(report)


async def run_in_thread[T](function: Callable[..., T], *args: Any) -> T:
    """Call `function` on a lane of its own."""
    async with Lane("call") as lane:
        return await lane.run(function, *args)


def slices[T](collections: Iterable[Collection[T]], size: int = 16) -> Iterator[Iterable[T]]:
    """Cut `collections` into slices that take the caller about 0.3 ms each, the first of `size`.

    On a lane, other threads get the GIL between slices. Use up each slice before taking the next.
    """
    for collection in collections:
        items, left = iter(collection), len(collection)
        while left:
            count = min(size, left)
            left -= count
            began = time.perf_counter()
            yield islice(items, count)
            ended = time.perf_counter()
            fitting = int(count * SLICE_SECONDS / (ended - began + 1e-9))
            size = max(1, min(fitting, max(size, 4 * count)))
            if isinstance(thread := threading.current_thread(), _LaneThread):
                thread.give_way(ended)


def paced[T](*collections: Collection[T]) -> Iterator[T]:
    """Iterate over `collections` in `slices`."""
    return paced_lazily(collections)


def paced_lazily[T](collections: Iterable[Collection[T]]) -> Iterator[T]:
    # A worker has no host to give way to.
    return chain.from_iterable(collections if cargo.in_worker else slices(collections))


class Column[T](list[T]):
    """A long list that gives way while it is freed, which takes milliseconds for 100,000 items."""

    __slots__ = ()

    def __del__(self) -> None:
        if len(self) > _FREED_AT_ONCE and current_lane():
            _empty(self)


def _empty_if_unused(box: list[Any]) -> None:
    # The box has one reference, and the call another.
    if sys.getrefcount(box[0]) == 2 and isinstance(box[0], list):
        _empty(box[0])


def _empty(items: list[Any]) -> None:
    with suppress(_Abandoned):
        for start in paced(range(0, len(items), 256)[::-1]):
            del items[start:]


def listed[T](items: Collection[T]) -> list[T]:
    """Like `list`, for what may be too long to copy or free in one go."""
    return list(items) if len(items) <= _FREED_AT_ONCE else Column(paced(items))


def give_way() -> None:
    """For work that is not done in `slices`."""
    if isinstance(thread := threading.current_thread(), _LaneThread):
        thread.give_way(time.perf_counter())


def current_lane() -> Lane | None:
    return thread.lane if isinstance(thread := threading.current_thread(), _LaneThread) else None

"""Waiting for a condition on plain attributes."""

import asyncio
from collections.abc import Callable
from contextlib import suppress


class Signal:
    """Whoever changes what a waiter looks at calls `notify`. Bound to no loop and no thread."""

    def __init__(self) -> None:
        self._waiters: dict[asyncio.Future[None], Callable[[], object]] = {}

    async def until(self, condition: Callable[[], object]) -> None:
        """Return once `condition()` is true; without yielding, if it already is."""
        while not condition():
            waiter = asyncio.get_running_loop().create_future()
            self._waiters[waiter] = condition
            try:
                if not condition():  # another thread may have changed it meanwhile
                    await waiter
            finally:
                del self._waiters[waiter]

    def notify(self) -> None:
        """Wake those whose condition holds. Safe from any thread, finalizer or signal handler."""
        for waiter, condition in self._waiters.copy().items():
            if condition():
                with suppress(RuntimeError):  # its loop has closed
                    waiter.get_loop().call_soon_threadsafe(_wake, waiter)


def _wake(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)

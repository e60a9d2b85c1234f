"""Owned tasks that run users' coroutines.

A task group will not do. It wraps errors, and anyio's cancels every `await` once it is cancelled,
which would cut short the `finally` blocks of code that was written for asyncio.
"""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Self

from streamflow.core.errors import StreamingError
from streamflow.core.signal import Signal

type Work = Callable[[], Awaitable[object]]

_CLEAN_UP_SECONDS = 5.0


class Crew:
    """Leaving the block cancels the tasks and joins them. Their errors go to `on_error`."""

    def __init__(self, on_error: Callable[[BaseException], None]) -> None:
        self._on_error = on_error
        self._tasks: dict[asyncio.Task[None], None] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        interruption = None
        while running := [task for task in self._tasks if task.cancel()]:
            try:
                await asyncio.wait(running, timeout=_CLEAN_UP_SECONDS)
            except asyncio.CancelledError as error:
                interruption = error
        if interruption:
            raise interruption

    def spawn(self, work: Work) -> asyncio.Task[None]:
        # Whatever the host's task factory prefers: `work` must not begin inside its spawner.
        guard = guarded(work, self._on_error)
        task = asyncio.create_task(guard, name="streamflow", eager_start=False)
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        return task


async def guarded(work: Work, on_error: Callable[[BaseException], None]) -> None:
    """Do `work`, and let nothing out but the cancellation of this task."""
    try:
        await work()
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        failure = StreamingError("an output or a source awaited something that was cancelled")
        failure.__cause__ = error
        on_error(failure)
    except BaseException as error:
        on_error(error)


async def run_unless(
    work: Work,
    on_error: Callable[[BaseException], None],
    changed: Signal,
    interrupted: Callable[[], object],
) -> bool:
    """Do `work`, but cancel it if `interrupted()` comes true. Return whether it was cancelled."""
    async with Crew(on_error) as crew:
        task = crew.spawn(work)
        task.add_done_callback(lambda _: changed.notify())
        await changed.until(lambda: task.done() or interrupted())
    return task.cancelled()

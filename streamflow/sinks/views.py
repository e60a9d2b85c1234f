"""`stream.view()`: an output that request handlers read whenever they like."""

from datetime import datetime
from typing import Any, overload

from streamflow.compute.streams import Stream
from streamflow.core.errors import StreamingError
from streamflow.core.values import ATOMS, copy_value
from streamflow.core.weights import weigh_record
from streamflow.engine.program import Program
from streamflow.sinks.mirrors import LIGHT_BYTES, Mirror


class View[K, V]:
    """Reads give copies, never wait for the running batch, and go on after the job has ended."""

    def __init__(self, mirror: Mirror[Any], program: Program) -> None:
        self._mirror = mirror
        self._program = program

    @property
    def batchId(self) -> int | None:
        """Of the batch that it shows, as is `time`; `None` until the job has committed one."""
        return self._mirror.batch_id

    @property
    def time(self) -> datetime | None:
        return self._mirror.time

    @overload
    async def get(self, key: K) -> V | None: ...
    @overload
    async def get[T](self, key: K, default: T) -> V | T: ...
    async def get(self, key: K, default: Any = None) -> Any:
        await self._loaded()
        value = await self._mirror.get(key)
        if type(value) in ATOMS:
            return default if value is None else value
        is_light = weigh_record(value) <= LIGHT_BYTES
        return (
            copy_value(value)
            if is_light
            else await self._mirror.off_loop(lambda: copy_value(value))
        )

    async def items(self) -> list[tuple[K, V]]:
        """Every key with its value, all as of one commit."""
        await self._loaded()
        return await self._mirror.items()

    async def _loaded(self) -> None:
        mirror = self._mirror
        if not mirror.is_loaded:
            job = await self._program.expected_job("read the view")
            await self._program.published.until(lambda: mirror.is_loaded or job.ended)
            if not mirror.is_loaded:
                job.refuse()


def view_for(
    program: Program, kind: type[Mirror[Any]], stream: Stream, first: Stream
) -> View[Any, Any]:
    """A view that begins with the last batch of `first`, and then follows `stream`."""
    if (mirror := program.find_sink(stream, kind)) is None:
        mirror, job = kind(), program.active_job
        if not job:
            program.add_output("view", stream, mirror, recalls=first)
        elif job.outputs:
            raise StreamingError("the job is running; call view() before it starts")
        else:
            program.add_late_output("view", stream, mirror, recalls=first)
    return View(mirror, program)

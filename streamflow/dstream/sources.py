"""The streams that come straight from a source."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

from streamflow.compute.streams import Input, aspect_of
from streamflow.core import arguments
from streamflow.core.arguments import Duration
from streamflow.core.errors import JobFullError, StreamingError
from streamflow.core.failures import Failure
from streamflow.dstream.classes import DStream
from streamflow.engine.contracts import Source
from streamflow.engine.intake import Intake
from streamflow.engine.job import Job
from streamflow.receivers.sockets import SocketServer

if TYPE_CHECKING:
    from streamflow.streaming import StreamingContext

T_co = TypeVar("T_co", covariant=True)


class SourceStream(DStream[T_co]):
    def __init__(self, ssc: StreamingContext, stream: Input) -> None:
        super().__init__(ssc, stream)
        self._id = stream.id
        self._connector = self._program.inputs[stream.id].connector

    def rejected(self) -> DStream[Failure]:
        """A `Failure` for each piece of input that could not become a record.

        Once this has been called, a bad line in a file no longer stops the job.
        """
        if isinstance(self._connector, Source):
            self._connector.rejects_bad_input = True
        return DStream(self._ssc, aspect_of(self._stream, "failures"))


class ServerStream(SourceStream[str]):
    @property
    def port(self) -> int:
        """The port that is listened on; if 0 was asked for, known once the job has started."""
        assert isinstance(self._connector, SocketServer)
        return self._connector.bound_port


class PushStream[T](SourceStream[T]):
    async def send(self, record: T, timeout: Duration | None = None) -> None:
        """Give the job a copy of `record`, and return once that is safe.

        While the job is full this waits, in line; after `timeout` it raises `JobFullError`. A job
        that has been stopped raises `NotRunningError`. After either, the record was not accepted.
        A failed job raises its error. If this is cancelled, the record may have been accepted.
        """
        await self._offer([record], timeout)

    async def sendAll(self, records: Iterable[T], timeout: Duration | None = None) -> None:
        """Like `send`, for all of `records` or none."""
        if isinstance(records, str | bytes | Mapping) or not isinstance(records, Iterable):
            kind = type(records).__name__
            raise TypeError(f"sendAll() needs a list of records, not a {kind}; for one, use send()")
        await self._offer(list(records), timeout)

    async def _offer(self, records: list[T], timeout: Duration | None) -> None:
        seconds = None if timeout is None else arguments.seconds("timeout", timeout, least=0)
        job = self._program.job
        if job is None or not job.started or job.ended:
            job = await self._started_job(seconds)
        if (intake := job.intake(self._id)) is None:
            raise StreamingError(f"no output reads {self._id}, so its records would be lost")
        if job.loop is asyncio.get_running_loop():
            await intake.offer(records, seconds)
        else:
            await _offer_from_afar(job, intake, records, seconds)

    async def _started_job(self, seconds: float | None) -> Job:
        job = await self._program.expected_job("send")
        try:
            async with asyncio.timeout(seconds):
                await self._program.changed.until(lambda: job.started or job.ended)
        except TimeoutError:
            raise JobFullError(f"the job had not started within {seconds:g} s") from None
        if job.ended:
            job.refuse()
        return job


class HttpStream(PushStream[Any]):
    def __init__(self, ssc: StreamingContext, stream: Input) -> None:
        super().__init__(ssc, stream)
        from streamflow.receivers.http import HttpApp, HttpServer

        assert isinstance(self._connector, HttpServer)
        self._server = self._connector
        self.app = self._server.app = HttpApp(self.sendAll, self._server.admission)
        """An ASGI app, to mount in your own."""

    @property
    def port(self) -> int | None:
        """The port that is listened on; if 0 was asked for, known once the job has started."""
        return self._server.bound_port


async def _offer_from_afar(
    job: Job, intake: Intake[Any], records: list[Any], seconds: float | None
) -> None:
    """From another thread's loop, such as a script's beside `ssc.start()`."""
    offer = intake.offer(records, seconds)
    try:
        outcome = asyncio.run_coroutine_threadsafe(offer, job.loop)
    except RuntimeError:  # the loop has closed
        offer.close()
        job.refuse()
    if job.ended and outcome.cancel():  # the loop may never get to it
        job.refuse()
    await asyncio.wrap_future(outcome)

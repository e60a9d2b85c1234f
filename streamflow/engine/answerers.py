"""Where an async operator's function is awaited: on the job's loop, or on each worker's own."""

from contextlib import ExitStack, suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

import anyio

from streamflow.compute.scheduler import Scheduler
from streamflow.compute.shelved import Shelved
from streamflow.compute.streams import Answerer, Awaited
from streamflow.compute.task import Pipe
from streamflow.core import codec
from streamflow.core.blame import UserFunction
from streamflow.core.blocks import Partition, RecordBlock
from streamflow.core.errors import WorkerLostError
from streamflow.core.lanes import Lane, paced, run_in_thread, slices

type Encoded = list[bytes]  # one partition

_CLOSING_SECONDS = 5.0  # a worker may be stuck in a function


class Answer(NamedTuple):
    """For one partition."""

    blocks: Partition
    encoded: Encoded  # if it is to be saved
    is_blank: bool  # no records went in or came out


class Place(Protocol):
    async def open(self) -> None: ...

    async def answer(self, pipes: list[Pipe], batch_id: int, saves: bool) -> list[Answer]: ...

    async def close(self) -> None: ...


class OnLoop:
    def __init__(self, node: Awaited, scheduler: Scheduler, lane: Lane) -> None:
        self._node, self._scheduler, self._lane = node, scheduler, lane

    async def open(self) -> None:
        self._opened = self._node.open()
        self._answerer = await self._opened.__aenter__()

    async def answer(self, pipes: list[Pipe], batch_id: int, saves: bool) -> list[Answer]:
        asked = await self._lane.run(self._records, pipes)
        results = await self._answerer(asked, batch_id)
        is_blank = not (any(asked) or any(results))
        what = result_of(self._node) if saves and not is_blank else None
        answers = (_answer(records, what, is_blank) for records in results)
        return await self._lane.run(list, answers) if what else list(answers)

    async def close(self) -> None:
        await self._opened.__aexit__(None, None, None)

    def _records(self, pipes: list[Pipe]) -> list[list[Any]]:
        return [list(paced(*blocks)) for blocks in self._scheduler.collect(pipes)]


class OnWorkers:
    def __init__(self, node: Awaited, scheduler: Scheduler, lane: Lane) -> None:
        self._node, self._executor, self._lane = node, scheduler.executor, lane
        self._stations = Shelved[_Station](self._executor, [])

    async def open(self) -> None:
        assert self._node.on_workers
        count = self._executor.size
        makers = [partial(_Station, self._node.on_workers, count)] * count
        self._stations = await self._lane.run(Shelved.of, self._executor, makers)

    async def answer(self, pipes: list[Pipe], batch_id: int, saves: bool) -> list[Answer]:
        what = result_of(self._node) if saves else None
        return await self._lane.run(
            self._stations.feed_nearest, pipes, _Station.answer, batch_id, what
        )

    async def close(self) -> None:
        stations, self._stations = self._stations.survivors(), Shelved(self._executor, [])
        with suppress(WorkerLostError), anyio.move_on_after(_CLOSING_SECONDS):
            await run_in_thread(stations.call, _Station.close)


class _Station:
    """A worker's event loop, which runs between batches too, with the resource open on it."""

    def __init__(self, opener: UserFunction, workers: int) -> None:
        from anyio.from_thread import start_blocking_portal

        with ExitStack() as resources:
            self._portal = resources.enter_context(start_blocking_portal())
            opened = self._portal.wrap_async_context_manager(opener.call(workers))
            self._answerer: Answerer = resources.enter_context(opened)
            self._resources = resources.pop_all()

    def answer(self, pipe: Pipe, batch_id: int, what: str | None) -> Answer:
        asked = list(pipe)
        (records,) = self._portal.call(self._answerer, [asked], batch_id)
        return _answer(records, what, not (asked or records))

    def close(self) -> None:
        self._resources.close()


def result_of(node: Awaited) -> str:
    return f"a result of {node.site}"


def decoded(encoded: Encoded, what: str) -> Partition:
    return [RecordBlock([record for piece in encoded for record in codec.decode(piece, what)])]


def _answer(records: list[Any], what: str | None, is_blank: bool) -> Answer:
    encoded = [codec.encode(list(part), what) for part in slices([records])] if what else []
    return Answer([RecordBlock(records)], encoded, is_blank)

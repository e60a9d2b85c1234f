"""A list of batches as a source."""

import marshal
import zlib
from collections.abc import Mapping, Sequence
from typing import TypeVar

from streamflow.compute.plan import Plan
from streamflow.compute.task import Pipe
from streamflow.core.blocks import Block, RecordBlock, chunks
from streamflow.core.lanes import Lane
from streamflow.engine.contracts import Limit, Source
from streamflow.rdd import RDD

T = TypeVar("T")

Position = tuple[int, int]  # how many batches have been read, and a checksum of those

_ENDLESS = (-1, 0)


class ListSource(Source[T]):
    """One RDD for each batch, and then `default` for ever, if there is one.

    Like a file, it is read from its top again unless it begins with what was read.
    """

    blocks_are_partitions = True
    has_backlog = False
    lag_unit = "batches"

    def __init__(self, rdds: list[RDD[T]], default: RDD[T] | None) -> None:
        self._rdds = rdds
        self._default = default
        self._checksums = [0]  # of each number of batches
        self.bounded = default is None

    async def open(self) -> None:
        self._lane = await Lane("queue").__aenter__()
        if self.has_checkpoint:
            self._checksums = await self._lane.run(_checksums, self._rdds)

    async def close(self) -> None:
        await self._lane.__aexit__()

    async def partitions(self, final: bool) -> Mapping[str, Position]:
        if self._default is None or final:
            return {"queue": self._after(len(self._rdds))} if self._rdds else {}
        return {"queue": _ENDLESS}

    async def read(
        self, partition: str, start: Position | None, end: Position, limit: Limit
    ) -> tuple[Sequence[Block], Position | None]:
        index = self._index(start)
        rdd = self._rdds[index] if index < len(self._rdds) else self._default
        if rdd is None or 0 <= end[0] <= index:
            return [], start
        run = rdd.context._scheduler.run
        is_ours = rdd.context._scheduler.executor is self._workers
        blocks = await self._lane.run(rdd._act, lambda pipes: run(pipes, _as_block, not is_ours))
        return blocks, self._after(index + 1)

    def lag(self, position: Position | None, end: Position) -> int:
        return max(0, end[0] - self._index(position))

    def _after(self, count: int) -> Position:
        return count, self._checksums[min(count, len(self._checksums) - 1)]

    def _index(self, position: Position | None) -> int:
        return position[0] if position and position == self._after(position[0]) else 0


def _as_block(pipe: Pipe) -> Block:
    return RecordBlock(list(pipe))


def _checksums(rdds: list[RDD[T]]) -> list[int]:
    """Only built-in types have the same bytes in every run. Others count by their number."""
    checksums = [checksum := 0]
    for rdd in rdds:
        for records in chunks(rdd.toLocalIterator()) if _is_listed(rdd._plan) else ():
            try:
                checksum = zlib.crc32(marshal.dumps(records, 2), checksum)
            except ValueError:
                checksum = zlib.crc32(bytes(len(records)), checksum)
        checksums.append(checksum := zlib.crc32(b"\n", checksum))
    return checksums


def _is_listed(plan: Plan) -> bool:
    return plan.name in ("parallelize", "union") and all(map(_is_listed, plan.parents))

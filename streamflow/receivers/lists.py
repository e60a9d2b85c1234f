"""A list of batches as a source."""

import re
import reprlib
import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from streamflow.compute.plan import Plan
from streamflow.compute.task import Pipe
from streamflow.core.blocks import Block, RecordBlock
from streamflow.core.errors import CheckpointError
from streamflow.core.lanes import Lane
from streamflow.engine.contracts import Limit, Source
from streamflow.rdd import RDD

Position = tuple[int, int]  # how many batches have been read, and a checksum of those

_ENDLESS = (-1, 0)
_ADDRESS = re.compile(r" at 0x\w+")

_outline = reprlib.Repr()  # which, unlike `repr`, lists a set in one order
_outline.maxstring = _outline.maxother = 200
_outline.maxlevel, _outline.maxdict = 3, 16


class ListSource[T](Source[T]):
    """One RDD for each batch, and then `default` for ever, if there is one.

    A checkpoint has only its place in the list, so the list must still begin with what was read.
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

    def committed(self, positions: Mapping[str, Position]) -> None:
        if self._rdds and (at := positions.get("queue")) and at != self._after(at[0]):
            raise CheckpointError(
                f"the checkpoint has read {at[0]} batches of a list that began otherwise. Add new "
                "batches at its end, or give queueStream() an asyncio.Queue, or start from a new "
                "checkpoint."
            )

    async def partitions(self, final: bool) -> Mapping[str, Position]:
        if self._default is None or final:
            return {"queue": self._after(len(self._rdds))} if self._rdds else {}
        return {"queue": _ENDLESS}

    async def read(
        self, partition: str, start: Position | None, end: Position, limit: Limit
    ) -> tuple[Sequence[Block], Position | None]:
        index = start[0] if start else 0
        if end[0] == index + 1 and end != self._after(index + 1):
            raise CheckpointError(f"the unfinished batch, item {index} of its list, has changed")
        rdd = self._rdds[index] if index < len(self._rdds) else self._default
        if rdd is None or 0 <= end[0] <= index:
            return [], start
        run = rdd.context._scheduler.run
        is_ours = rdd.context._scheduler.executor is self._workers
        blocks = await self._lane.run(rdd._act, lambda pipes: run(pipes, _as_block, not is_ours))
        return blocks, self._after(index + 1)

    def lag(self, position: Position | None, end: Position) -> int:
        return max(0, end[0] - (position[0] if position else 0))

    def _after(self, count: int) -> Position:
        return count, self._checksums[min(count, len(self._checksums) - 1)]


def _as_block(pipe: Pipe) -> Block:
    return RecordBlock(list(pipe))


def _checksums[T](rdds: list[RDD[T]]) -> list[int]:
    """Whatever the order within a batch, since that of a set differs from run to run."""
    checksums = [0]
    for rdd in rdds:
        total = sum(map(_checksum, rdd.toLocalIterator())) if _is_listed(rdd._plan) else 0
        checksums.append(zlib.crc32(b"%d" % total, checksums[-1]))
    return checksums


def _checksum(record: Any) -> int:
    text = record if type(record) is str else _ADDRESS.sub("", _outline.repr(record))
    return zlib.crc32(text.encode(errors="replace"))


def _is_listed(plan: Plan) -> bool:
    return plan.name in ("parallelize", "union") and all(map(_is_listed, plan.parents))

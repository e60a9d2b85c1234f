"""A running source, as the batch cycle sees it."""

from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from streamflow.compute.graph import Dealt
from streamflow.compute.outlook import WHOLE, Origin, Supply
from streamflow.core.blocks import Block, Partition, count_records, split_evenly
from streamflow.core.held import held_in, home_of
from streamflow.engine.contracts import Limit
from streamflow.engine.reports import Lag
from streamflow.engine.status import SourceStatus
from streamflow.engine.throttle import Throttle


@dataclass(frozen=True, slots=True)
class Cut:
    """One source's share of a batch."""

    blocks: list[Block] = field(default_factory=list)
    end: Any = None  # what `replay` needs to make it again; `None` if the source has not moved
    blocks_are_partitions: bool = False

    def by_partition(self) -> dict[str, Cut]:
        """Of the source."""
        blocks = defaultdict[str, list[Block]](list)
        for block in self.blocks:
            blocks[block.partition or WHOLE].append(block)
        return {name: replace(self, blocks=its_own) for name, its_own in blocks.items()}

    def dealt(self, source: str, count: int, supply: Supply | None) -> Dealt:
        """Into about `count` partitions. If a watermark follows it, none mixes the source's."""
        if supply is None or not self.blocks:
            return Dealt(self.partitions(count))
        partitions, origins, total = [], list[Origin | None](), count_records(self.blocks) or 1
        for name, part in self.by_partition().items():
            its_own = part.partitions(max(1, round(count * count_records(part.blocks) / total)))
            partitions += its_own
            origins += [Origin(source, name) if name in supply.given else None] * len(its_own)
        return Dealt(partitions, origins)

    def partitions(self, count: int) -> list[Partition]:
        if self.blocks_are_partitions and self.blocks:
            return [[block] for block in self.blocks]
        if not held_in([self.blocks]):
            return _even_shares(self.blocks, count)
        partitions: list[Partition] = [[]]  # a run of blocks that one worker has read is one
        home = home_of(self.blocks)
        for block in self.blocks:
            if (now := home_of([block]) or home) != home:
                partitions.append([])
            partitions[-1].append(block)
            home = now
        return partitions


def _even_shares(blocks: list[Block], count: int) -> list[Partition]:
    """By records: a batch that came in one block must keep every worker busy too."""
    if count == 1:
        return [blocks]
    waiting, partitions = deque(blocks), list[Partition]()
    for share in split_evenly(range(count_records(blocks)), count):
        partitions.append(partition := [])
        room = len(share)
        while room:
            if len(block := waiting.popleft()) > room:
                block, rest = block.split(room)
                waiting.appendleft(rest)
            partition.append(block)
            room -= len(block)
    partitions[-1] += waiting  # rejections
    return partitions


class Feed(Protocol):
    status: SourceStatus
    throttle: Throttle
    stopping: bool

    @property
    def position(self) -> Any:
        """As committed."""

    async def open(self) -> None: ...

    async def close(self) -> None: ...

    def stop(self) -> None:
        """Take nothing new."""

    def next_input_tick(self) -> int | None:
        """The first tick for which input is known to wait."""

    async def cut(self, tick: float, limit: Limit) -> Cut:
        """What waits for `tick`, up to `limit`."""

    async def replay(self, end: Any) -> Cut:
        """The cut that ended at `end` in an earlier run."""

    def supply(self, cut: Cut, tick: float) -> Supply:
        """As `cut`, which was made for `tick`, leaves it."""

    def lag(self) -> Lag | None:
        """As of the last commit, if that is known."""

    def position_after(self, cut: Cut) -> Any: ...

    def commit(self, cut: Cut, position: Any) -> None: ...

"""What the driver has in place of a block or an object that a worker holds."""

from abc import abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from streamflow.core.blocks import Block, Partition


class HeldBlock(Block):
    """A task that is given one finds the block itself. Each reading here makes new records."""

    token: Hashable
    count: int
    weight: int
    is_spare = False  # it can be computed again, so it is not saved from a worker that leaves
    watchers = frozenset[Callable[[], None]]()  # are told when the driver reads it

    @property
    @abstractmethod
    def home(self) -> Hashable: ...

    @property
    @abstractmethod
    def is_lost(self) -> bool: ...

    @property
    @abstractmethod
    def is_copied(self) -> bool:
        """The driver has its bytes, and needs no worker to read it."""

    @abstractmethod
    def load(self) -> Block:
        """A copy of the block itself."""

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        for tell in self.watchers:
            tell()
        return iter(self.load())

    def detached(self) -> Block:
        return self


@dataclass(eq=False)
class Box[T](Block):
    """An object that stays where a task returned it. Tasks that are given the box run there."""

    content: T

    def __len__(self) -> int:
        return 1

    def __iter__(self) -> Iterator[Any]:
        yield self.content

    def detached(self) -> Block:
        return self


def held_in(partitions: Iterable[Partition]) -> list[HeldBlock]:
    return [block for blocks in partitions for block in blocks if isinstance(block, HeldBlock)]


def loaded(blocks: Partition) -> Partition:
    return [block.load() if isinstance(block, HeldBlock) else block for block in blocks]


def any_lost(partitions: Iterable[Partition]) -> bool:
    return any(block.is_lost for block in held_in(partitions))


def home_of(blocks: Partition) -> Hashable:
    """The same for blocks that one worker holds, and `None` if they are all here."""
    return next((block.home for block in blocks if isinstance(block, HeldBlock)), None)

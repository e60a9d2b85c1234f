"""Where retained blocks are kept: in memory up to a budget, and past it as their level says."""

import logging
import threading
import weakref
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar

from streamflow.core.blocks import Block, Partition
from streamflow.core.cargo import Cargo
from streamflow.core.spill import DiskBlock, Spill, Unpicklable
from streamflow.core.weights import weigh

log = logging.getLogger("streamflow")


@dataclass(frozen=True, slots=True)
class StorageLevel:
    """Where records are kept: with both `useMemory` and `useDisk`, on disk past the budget."""

    useDisk: bool
    useMemory: bool
    useOffHeap: bool
    deserialized: bool
    replication: int = 1

    NONE: ClassVar[StorageLevel]
    DISK_ONLY: ClassVar[StorageLevel]
    DISK_ONLY_2: ClassVar[StorageLevel]
    DISK_ONLY_3: ClassVar[StorageLevel]
    MEMORY_ONLY: ClassVar[StorageLevel]
    MEMORY_ONLY_2: ClassVar[StorageLevel]
    MEMORY_AND_DISK: ClassVar[StorageLevel]
    MEMORY_AND_DISK_2: ClassVar[StorageLevel]
    MEMORY_AND_DISK_DESER: ClassVar[StorageLevel]
    OFF_HEAP: ClassVar[StorageLevel]

    def __str__(self) -> str:
        places = {"Disk": self.useDisk, "Memory": self.useMemory, "OffHeap": self.useOffHeap}
        form = "Deserialized" if self.deserialized else "Serialized"
        return " ".join([*filter(places.get, places), form, f"{self.replication}x Replicated"])


StorageLevel.NONE = StorageLevel(False, False, False, False)
StorageLevel.DISK_ONLY = StorageLevel(True, False, False, False)
StorageLevel.DISK_ONLY_2 = StorageLevel(True, False, False, False, 2)
StorageLevel.DISK_ONLY_3 = StorageLevel(True, False, False, False, 3)
StorageLevel.MEMORY_ONLY = StorageLevel(False, True, False, False)
StorageLevel.MEMORY_ONLY_2 = StorageLevel(False, True, False, False, 2)
StorageLevel.MEMORY_AND_DISK = StorageLevel(True, True, False, False)
StorageLevel.MEMORY_AND_DISK_2 = StorageLevel(True, True, False, False, 2)
StorageLevel.MEMORY_AND_DISK_DESER = StorageLevel(True, True, False, True)
StorageLevel.OFF_HEAP = StorageLevel(True, True, True, False)


class Storage(Cargo):
    """A block counts against the budget for as long as anything holds it. Its methods block."""

    def __init__(self, budget: int, directory: str | None = None) -> None:
        self.budget = budget
        self.spill = Spill(directory)
        self._lock = threading.Lock()
        self._weights: dict[weakref.ref[Block], int] = {}
        self._freed: deque[weakref.ref[Block]] = deque()  # a finalizer can take no lock
        self._used = 0
        self._has_warned = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Storage, (self.budget, self.spill.directory)

    def has_room(self, weight: int) -> bool:
        with self._lock:
            self._forget_freed()
            return self._used + weight <= self.budget

    def keep(self, blocks: Iterable[Block], level: StorageLevel) -> Partition:
        return [self._keep(block, level) for block in blocks if len(block)]

    def evict(self, block: Block, level: StorageLevel) -> Block:
        """The block on disk; or, if it does not pickle and `level` lets it stay, as it is."""
        try:
            return self.spill.write(block)
        except Unpicklable as error:
            if not level.useMemory:
                raise error.cause from None
            if not self._has_warned:
                log.warning("records stay in memory, past its budget: %r", error.cause)
            self._has_warned = True
            return block

    def _keep(self, block: Block, level: StorageLevel) -> Block:
        reference = weakref.ref(block, self._freed.append)
        if isinstance(block, DiskBlock) or (level.useMemory and reference in self._weights):
            return block
        weight = weigh(block)
        leaves = level.useDisk and not (level.useMemory and self.has_room(weight))
        if leaves and (evicted := self.evict(block, level)) is not block:
            return evicted
        with self._lock:
            self._forget_freed()
            self._used += weight - self._weights.get(reference, 0)
            self._weights[reference] = weight
        return block

    def _forget_freed(self) -> None:
        while self._freed:
            self._used -= self._weights.pop(self._freed.popleft(), 0)

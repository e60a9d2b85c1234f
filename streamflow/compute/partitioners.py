"""Which partition a key belongs to."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol

from streamflow.compute.hashing import portable_hash
from streamflow.core.cargo import Cargo


class Partitioning(Protocol):
    def now(self) -> Partitioner: ...


@dataclass(frozen=True, slots=True, weakref_slot=True)
class Partitioner(Cargo):
    numPartitions: int
    partitionFunc: Callable[[Any], int] = portable_hash

    def __call__(self, key: Any) -> int:
        return operator.index(self.partitionFunc(key) % self.numPartitions)

    def now(self) -> Partitioner:
        return self

    def of_each(self, keys: list[Any]) -> list[int]:
        function, count = self.partitionFunc, self.numPartitions
        return [function(key) % count for key in keys]


@dataclass(frozen=True, slots=True)
class Elastic:
    """A stream's default, which follows the number of workers."""

    count: Callable[[], int]

    def now(self) -> Partitioner:
        return _by_hash(self.count())


_by_hash = lru_cache(maxsize=64)(Partitioner)

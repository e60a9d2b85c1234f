"""What an RDD is, apart from its records: its plan, its name, and whether it is kept."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar
from weakref import WeakSet

from streamflow.compute.hashing import portable_hash
from streamflow.compute.partitioners import Partitioner
from streamflow.compute.plan import Plan, Transformation
from streamflow.compute.task import Pipe
from streamflow.core import arguments
from streamflow.core.storage import StorageLevel
from streamflow.operators.joins import is_table

if TYPE_CHECKING:
    from streamflow.context import Context
    from streamflow.rdd.classes import RDD

T_co = TypeVar("T_co", covariant=True)

_ids = count()
_made: ContextVar[WeakSet[Base[Any]] | None] = ContextVar("RDDs made", default=None)


class Base(Generic[T_co]):  # noqa: UP046 - inferred, its subclasses would not be covariant
    def __init__(self, context: Context, plan: Plan) -> None:
        self.context = context
        self._plan = plan
        self._id = next(_ids)
        self._name: str | None = None
        if plan.streaming and (made := _made.get()) is not None:
            made.add(self)

    def __repr__(self) -> str:
        return f"<RDD {self._name or self._id}: {self._plan.name}>"

    def id(self) -> int:
        return self._id

    def name(self) -> str | None:
        return self._name

    def setName(self, name: str) -> Self:
        self._name = name
        return self

    def toDebugString(self) -> bytes:
        """The lineage: a line for each node, with its number of partitions."""
        lines, seen, unvisited = [], set(), [(0, self._plan)]
        while unvisited:
            depth, plan = unvisited.pop()
            lines.append(f"{'  ' * depth}({plan.partition_count}) {plan.name}")
            if plan not in seen:
                seen.add(plan)
                unvisited += [(depth + 1, parent) for parent in reversed(plan.parents)]
        return "\n".join(lines).encode()

    def getNumPartitions(self) -> int:
        return self._plan.partition_count

    @property
    def partitioner(self) -> Partitioner | None:
        return self._plan.partitioner

    @property
    def ctx(self) -> Context:
        return self.context

    # Keeping the records

    def cache(self) -> Self:
        return self.persist()

    def persist(self, storageLevel: StorageLevel = StorageLevel.MEMORY_ONLY) -> Self:
        """Keep the records once they are computed, for as long as this RDD is referenced."""
        arguments.instance("storageLevel", storageLevel, StorageLevel)
        self._plan.level = storageLevel
        return self

    def unpersist(self, blocking: bool = False) -> Self:
        """Drop the kept records, and the indexes that joins have made of them."""
        self._plan.release()
        return self

    def getStorageLevel(self) -> StorageLevel:
        return self._plan.level

    @property
    def is_cached(self) -> bool:
        return self._plan.level != StorageLevel.NONE

    def localCheckpoint(self) -> None:
        """From the next action on, keep the records and let go of the RDDs that they came from."""
        self._plan.forgets_parents = True

    def checkpoint(self) -> None:
        """`localCheckpoint`, in a temporary file unless the RDD is persisted otherwise."""
        if not self.is_cached:
            self._plan.level = StorageLevel.DISK_ONLY
        self.localCheckpoint()

    def isCheckpointed(self) -> bool:
        return self._plan.forgets_parents and self._plan.stored is not None

    def isLocallyCheckpointed(self) -> bool:
        return self._plan.forgets_parents and self._plan.level != StorageLevel.DISK_ONLY

    def _apply(self, transformation: Transformation, *others: RDD[Any]) -> RDD[Any]:
        return self.context._rdd(transformation(self._plan, *map(plan_of, others)))

    def _pipes(self) -> list[Pipe]:
        return self.context._scheduler.pipes(self._plan)

    def _act[R](self, action: Callable[[list[Pipe]], R]) -> R:
        return self.context._scheduler.persevere(lambda: action(self._pipes()))

    def _partitioner(
        self,
        numPartitions: int | None,
        partitionFunc: Callable[[Any], int] = portable_hash,
        *others: RDD[Any],
    ) -> Partitioner:
        """As in PySpark, by default as many partitions as go in, unless the `Conf` says."""
        plans = [self._plan, *map(plan_of, others)]
        # The index of a table is good for one number of partitions, and batches have any.
        has_table = bool(others) and any(is_table(plan, plans) for plan in plans)
        if numPartitions is None and not (has_table or self.context._fixes_parallelism):
            lie_alike = self.partitioner and all(p.partitioner == self.partitioner for p in plans)
            numPartitions = sum(p.partition_count for p in plans[: 1 if lie_alike else None]) or 1
        return self.context._partitioner(numPartitions, partitionFunc)


def plan_of(rdd: RDD[Any], name: str = "other") -> Plan:
    if not isinstance(rdd, Base):
        raise TypeError(f"{name} must be an RDD, not {rdd!r}; context.parallelize() makes one")
    return rdd._plan


@contextmanager
def lending(plans: list[Plan]) -> Iterator[None]:
    """While user code has RDDs of `plans`. If it reads or holds on to one, they are stored.

    Otherwise they stay open to fusion, and their records are not copied.
    """
    held: WeakSet[Base[Any]] = WeakSet()
    token = _made.set(held)
    for plan in plans:
        plan.lent = True
    try:
        yield
    finally:
        _made.reset(token)
        for plan in plans:
            plan.lent = False
            plan.keep |= bool(held)

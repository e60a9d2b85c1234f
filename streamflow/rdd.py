"""RDD: a lazy, partitioned collection. Batch: the RDD that a stream hands to an output."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import datetime
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from streamflow.compute.plan import Data, Plan, Union
from streamflow.compute.task import Pipe, Shelf
from streamflow.core import arguments
from streamflow.core.blame import user_function
from streamflow.core.blocks import Partition
from streamflow.core.lanes import run_in_thread
from streamflow.operators import stateless

if TYPE_CHECKING:
    from streamflow.context import Context

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")
K = TypeVar("K", bound=Hashable)
V = TypeVar("V")


class RDD(Generic[T_co]):
    """Transformations are lazy. Actions compute on the calling thread, and block it."""

    def __init__(self, context: Context, plan: Plan) -> None:
        self.context = context
        self._plan = plan

    def map(self, f: Callable[[T_co], U], preservesPartitioning: bool = False) -> RDD[U]:
        return self._apply(stateless.map_records(f))

    def flatMap(
        self, f: Callable[[T_co], Iterable[U]], preservesPartitioning: bool = False
    ) -> RDD[U]:
        return self._apply(stateless.flat_map(f))

    def filter(self, f: Callable[[T_co], object]) -> RDD[T_co]:
        return self._apply(stateless.filter_records(f))

    def mapPartitions(
        self, f: Callable[[Iterator[T_co]], Iterable[U]], preservesPartitioning: bool = False
    ) -> RDD[U]:
        return self._apply(stateless.map_partitions(f))

    def glom(self) -> RDD[list[T_co]]:
        """Each partition as one list."""
        return self.mapPartitions(_as_one_list)

    def reduceByKey(
        self: RDD[tuple[K, V]], func: Callable[[V, V], V], numPartitions: int | None = None
    ) -> RDD[tuple[K, V]]:
        reduce = user_function("reduceByKey", func, "a", "b")
        partition_count = self.context._partition_count(numPartitions)
        return self._apply(stateless.reduce_by_key(reduce, partition_count))

    def union(self, other: RDD[U]) -> RDD[T_co | U]:
        arguments.instance("other", other, RDD, "; make one with context.parallelize()")
        return RDD(self.context, Union([self._plan, other._plan]))

    def cache(self) -> Self:
        """Keep the records once they are computed, for as long as this RDD is referenced."""
        self._plan.keep = True
        return self

    def collect(self) -> list[T_co]:
        records: list[T_co] = []
        for blocks in self.context._scheduler.gather_pipes(self._pipes()):
            for block in blocks:
                records += block
        return records

    async def collectAsync(self) -> list[T_co]:
        """`collect`, off the event loop. Cancelling it abandons the computation."""
        return await run_in_thread(self.collect)

    def count(self) -> int:
        return sum(self.context._scheduler.run(self._pipes(), _count))

    def take(self, num: int) -> list[T_co]:
        """The first `num` records. Computes no more of the last stage than it needs."""
        arguments.integer("num", num, least=0)
        taken: list[T_co] = []
        for pipe in self._pipes():
            if len(taken) < num:
                taken += self.context._scheduler.run([pipe], partial(_take, num - len(taken)))[0]
        return taken

    def isEmpty(self) -> bool:
        return not self.take(1)

    def _apply(self, transformation: stateless.Transformation) -> RDD[Any]:
        return RDD(self.context, transformation(self._plan))

    def _pipes(self) -> list[Pipe]:
        return self.context._scheduler.pipes(self._plan)


class Batch(RDD[T_co]):
    """A stream's records at one time: already computed, and readable for as long as it is held."""

    def __init__(
        self,
        context: Context,
        partitions: list[Partition],
        batchId: int,
        time: datetime,
        *,
        shared: bool = False,
    ) -> None:
        super().__init__(context, Data(partitions, keep=True))
        self._partitions = partitions
        self._shared = shared
        self.batchId = batchId
        self.time = time

    def __repr__(self) -> str:
        return f"<Batch {self.batchId} at {self.time}>"

    def _pipes(self) -> list[Pipe]:
        # As a rule the records are this batch's own, so collect() on the loop need not copy them.
        return [Pipe(blocks, self._shared) for blocks in self._partitions]

    def _for_many_readers(self) -> Batch[T_co]:
        return Batch(self.context, self._partitions, self.batchId, self.time, shared=True)


def _as_one_list(records: Iterator[U]) -> list[list[U]]:
    return [list(records)]


def _count(pipe: Pipe, _: Shelf) -> int:
    return pipe.count()


def _take(count: int, pipe: Pipe, _: Shelf) -> list[Any]:
    return list(islice(pipe, min(count, sys.maxsize)))

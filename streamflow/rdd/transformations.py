"""The transformations of any RDD."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from streamflow.compute.hashing import portable_hash
from streamflow.compute.plan import chained
from streamflow.core import arguments
from streamflow.core.blame import Site, user_function
from streamflow.core.values import ResultIterable
from streamflow.operators import joins, keyed, partitions, records, sampling, sorting
from streamflow.rdd.base import Base

if TYPE_CHECKING:
    from streamflow.rdd.classes import RDD

T_co = TypeVar("T_co", covariant=True)


class Transformations(Base[T_co]):
    # Record by record

    def map[U](self, f: Callable[[T_co], U], preservesPartitioning: bool = False) -> RDD[U]:
        return self._apply(records.each("map", f, preservesPartitioning))

    def flatMap[U](
        self, f: Callable[[T_co], Iterable[U]], preservesPartitioning: bool = False
    ) -> RDD[U]:
        return self._apply(records.each("flatMap", f, preservesPartitioning))

    def filter(self, f: Callable[[T_co], object]) -> RDD[T_co]:
        return self._apply(records.each("filter", f))

    def keyBy[K: Hashable](self, f: Callable[[T_co], K]) -> RDD[tuple[K, T_co]]:
        return self._apply(records.each("keyBy", f))

    def sample(self, withReplacement: bool, fraction: float, seed: int | None = None) -> RDD[T_co]:
        """Each record with a chance of `fraction`; with replacement, that often on average."""
        arguments.non_negative("fraction", fraction)
        site = Site.of_caller("sample")
        return self._apply(sampling.sample(site, withReplacement, lambda _: fraction, seed))

    def randomSplit(self, weights: Sequence[float], seed: int | None = None) -> list[RDD[T_co]]:
        splits = sampling.random_split(Site.of_caller("randomSplit"), list(weights), seed)
        return [self._apply(split) for split in splits]

    # Partition by partition

    def mapPartitions[U](
        self, f: Callable[[Iterator[T_co]], Iterable[U]], preservesPartitioning: bool = False
    ) -> RDD[U]:
        return self._apply(records.each("partition", f, preservesPartitioning, "mapPartitions"))

    def mapPartitionsWithIndex[U](
        self, f: Callable[[int, Iterator[T_co]], Iterable[U]], preservesPartitioning: bool = False
    ) -> RDD[U]:
        function = user_function("mapPartitionsWithIndex", f, "index", "iterator")
        return self._apply(records.with_index(function, preservesPartitioning))

    mapPartitionsWithSplit = mapPartitionsWithIndex  # PySpark has both names

    def glom(self) -> RDD[list[T_co]]:
        """Each partition as one list."""
        return self._apply(records.glom())

    def pipe(
        self, command: str, env: Mapping[str, str] | None = None, checkCode: bool = False
    ) -> RDD[str]:
        """The lines that `command` prints, given a partition's records as lines. No shell runs."""
        return self._apply(records.pipe(command, env, checkCode))

    def coalesce(self, numPartitions: int, shuffle: bool = False) -> RDD[T_co]:
        """Neighbouring partitions joined, in order; with `shuffle`, what `repartition` gives."""
        deal = partitions.repartition if shuffle else partitions.coalesce
        count = self.context._partition_count(numPartitions)
        return self._apply(deal(Site.of_caller("coalesce"), count))

    def repartition(self, numPartitions: int) -> RDD[T_co]:
        return self.coalesce(numPartitions, shuffle=True)

    def zipWithIndex(self) -> RDD[tuple[T_co, int]]:
        return self._apply(partial(partitions.zip_with_index, Site.of_caller("zipWithIndex")))

    def zipWithUniqueId(self) -> RDD[tuple[T_co, int]]:
        """Of n partitions, partition k numbers its records k, k + n, k + 2n and so on."""
        site = Site.of_caller("zipWithUniqueId")
        return self._apply(partial(partitions.zip_with_unique_id, site))

    # Across partitions

    def distinct(self, numPartitions: int | None = None) -> RDD[T_co]:
        site = Site.of_caller("distinct")
        return self._apply(keyed.distinct(site, self._partitioner(numPartitions)))

    def groupBy[K: Hashable](
        self,
        f: Callable[[T_co], K],
        numPartitions: int | None = None,
        partitionFunc: Callable[[K], int] = portable_hash,
    ) -> RDD[tuple[K, ResultIterable[T_co]]]:
        partitioner = self._partitioner(numPartitions, partitionFunc)
        group = keyed.group_by_key(Site.of_caller("groupBy"), partitioner)
        return self._apply(chained(records.each("keyBy", f, operator="groupBy"), group))

    def sortBy(
        self,
        keyfunc: Callable[[T_co], Any],
        ascending: bool = True,
        numPartitions: int | None = None,
    ) -> RDD[T_co]:
        return self._sorted("sortBy", keyfunc, ascending, numPartitions)

    # With another RDD

    def union[U](self, other: RDD[U]) -> RDD[T_co | U]:
        return self._apply(partitions.union(Site.of_caller("union")), other)

    __add__ = union

    def intersection(self, other: RDD[T_co]) -> RDD[T_co]:
        """The records that both have, once each."""
        partitioner = self._partitioner(None, portable_hash, other)
        site = Site.of_caller("intersection")
        return self._apply(partial(joins.intersection, site, partitioner), other)

    def subtract(self, other: RDD[T_co], numPartitions: int | None = None) -> RDD[T_co]:
        partitioner = self._partitioner(numPartitions, portable_hash, other)
        return self._apply(partial(joins.subtract, Site.of_caller("subtract"), partitioner), other)

    def cartesian[U](self, other: RDD[U]) -> RDD[tuple[T_co, U]]:
        return self._apply(partial(partitions.cartesian, Site.of_caller("cartesian")), other)

    def zip[U](self, other: RDD[U]) -> RDD[tuple[T_co, U]]:
        """Both must have as many partitions, and as many records in each."""
        return self._apply(partial(partitions.zip_records, Site.of_caller("zip")), other)

    def _sorted(
        self, name: str, keyfunc: Callable[[Any], Any], ascending: bool, count: int | None
    ) -> RDD[Any]:
        with_key = records.each("keyBy", keyfunc, operator=name)
        count = self._partitioner(count).numPartitions
        return self._apply(sorting.sort_by(Site.of_caller(name), with_key, ascending, count))

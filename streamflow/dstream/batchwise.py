"""The operators that look at one batch at a time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVar, overload

from streamflow.compute.hashing import portable_hash
from streamflow.compute.shuffle import shuffle
from streamflow.core.blame import Site, user_function, wants_time
from streamflow.core.values import ResultIterable
from streamflow.dstream.base import Base, require_one_slide
from streamflow.operators import joins, keyed, partitions, records
from streamflow.rdd import RDD

if TYPE_CHECKING:
    from streamflow.dstream.classes import DStream

T_co = TypeVar("T_co", covariant=True)


class Batchwise(Base[T_co]):
    def map[U](self, f: Callable[[T_co], U], preservesPartitioning: bool = False) -> DStream[U]:
        return self._apply(records.each("map", f, preservesPartitioning))

    def flatMap[U](
        self, f: Callable[[T_co], Iterable[U]], preservesPartitioning: bool = False
    ) -> DStream[U]:
        return self._apply(records.each("flatMap", f, preservesPartitioning))

    def filter(self, f: Callable[[T_co], object]) -> DStream[T_co]:
        return self._apply(records.each("filter", f))

    def count(self) -> DStream[int]:
        """One record in each batch: how many records it had."""
        return self._apply(records.count)

    def countByValue[K: Hashable](self: Batchwise[K]) -> DStream[tuple[K, int]]:
        site = Site.of_caller("countByValue")
        return self._apply(keyed.count_by_value(site, self._context._partitioning(None)))

    def reduce[T](self: Batchwise[T], func: Callable[[T, T], T]) -> DStream[T]:
        """One record in each batch that had any."""
        return self._apply(keyed.reduce(user_function("reduce", func, "a", "b")))

    # Partitions

    def mapPartitions[U](
        self, f: Callable[[Iterator[T_co]], Iterable[U]], preservesPartitioning: bool = False
    ) -> DStream[U]:
        return self._apply(records.each("partition", f, preservesPartitioning, "mapPartitions"))

    def mapPartitionsWithIndex[U](
        self, f: Callable[[int, Iterator[T_co]], Iterable[U]], preservesPartitioning: bool = False
    ) -> DStream[U]:
        function = user_function("mapPartitionsWithIndex", f, "index", "iterator")
        return self._apply(records.with_index(function, preservesPartitioning))

    def glom(self) -> DStream[list[T_co]]:
        """Each partition as one list."""
        return self._apply(records.glom())

    def repartition(self, numPartitions: int) -> DStream[T_co]:
        count = self._context._partition_count(numPartitions)
        return self._apply(partitions.repartition(Site.of_caller("repartition"), count))

    def partitionBy[K: Hashable, V](
        self: Batchwise[tuple[K, V]],
        numPartitions: int,
        partitionFunc: Callable[[K], int] = portable_hash,
    ) -> DStream[tuple[K, V]]:
        partitioner = self._context._partitioner(numPartitions, partitionFunc)
        return self._apply(shuffle(Site.of_caller("partitionBy"), partitioner))

    # Pairs

    def mapValues[K: Hashable, V, U](
        self: Batchwise[tuple[K, V]], f: Callable[[V], U]
    ) -> DStream[tuple[K, U]]:
        return self._apply(records.each("mapValues", f))

    def flatMapValues[K: Hashable, V, U](
        self: Batchwise[tuple[K, V]], f: Callable[[V], Iterable[U]]
    ) -> DStream[tuple[K, U]]:
        return self._apply(records.each("flatMapValues", f))

    def reduceByKey[K: Hashable, V](
        self: Batchwise[tuple[K, V]], func: Callable[[V, V], V], numPartitions: int | None = None
    ) -> DStream[tuple[K, V]]:
        reduce = user_function("reduceByKey", func, "a", "b")
        return self._apply(keyed.reduce_by_key(reduce, self._context._partitioning(numPartitions)))

    def combineByKey[K: Hashable, V, U](
        self: Batchwise[tuple[K, V]],
        createCombiner: Callable[[V], U],
        mergeValue: Callable[[U, V], U],
        mergeCombiners: Callable[[U, U], U],
        numPartitions: int | None = None,
    ) -> DStream[tuple[K, U]]:
        to = self._context._partitioning(numPartitions)
        return self._apply(keyed.combine_by_key(createCombiner, mergeValue, mergeCombiners, to))

    def groupByKey[K: Hashable, V](
        self: Batchwise[tuple[K, V]], numPartitions: int | None = None
    ) -> DStream[tuple[K, ResultIterable[V]]]:
        partitioner = self._context._partitioning(numPartitions)
        return self._apply(keyed.group_by_key(Site.of_caller("groupByKey"), partitioner))

    # With another stream. The result has this one's slide; a batch that `other` lacks is empty.

    def union[U](self, other: DStream[U]) -> DStream[T_co | U]:
        require_one_slide("union", self._ssc, [self, other])
        return self._apply(partitions.union(Site.of_caller("union")), other)

    def cogroup[K: Hashable, V, U](
        self: Batchwise[tuple[K, V]], other: DStream[tuple[K, U]], numPartitions: int | None = None
    ) -> DStream[tuple[K, tuple[ResultIterable[V], ResultIterable[U]]]]:
        partitioner = self._context._partitioning(numPartitions)
        return self._apply(joins.cogroup(Site.of_caller("cogroup"), partitioner), other)

    def join[K: Hashable, V, U](
        self: Batchwise[tuple[K, V]], other: DStream[tuple[K, U]], numPartitions: int | None = None
    ) -> DStream[tuple[K, tuple[V, U]]]:
        return self._join("join", other, numPartitions)

    def leftOuterJoin[K: Hashable, V, U](
        self: Batchwise[tuple[K, V]], other: DStream[tuple[K, U]], numPartitions: int | None = None
    ) -> DStream[tuple[K, tuple[V, U | None]]]:
        return self._join("leftOuterJoin", other, numPartitions)

    def rightOuterJoin[K: Hashable, V, U](
        self: Batchwise[tuple[K, V]], other: DStream[tuple[K, U]], numPartitions: int | None = None
    ) -> DStream[tuple[K, tuple[V | None, U]]]:
        return self._join("rightOuterJoin", other, numPartitions)

    def fullOuterJoin[K: Hashable, V, U](
        self: Batchwise[tuple[K, V]], other: DStream[tuple[K, U]], numPartitions: int | None = None
    ) -> DStream[tuple[K, tuple[V | None, U | None]]]:
        return self._join("fullOuterJoin", other, numPartitions)

    # Any function of RDDs

    @overload
    def transform[U](self, func: Callable[[RDD[T_co]], RDD[U] | None]) -> DStream[U]: ...
    @overload
    def transform[U](self, func: Callable[[datetime, RDD[T_co]], RDD[U] | None]) -> DStream[U]: ...
    def transform[U](self, func: Callable[..., RDD[U] | None]) -> DStream[U]:
        """Make each batch with `func(rdd)` or `func(time, rdd)`, which may call actions."""
        return self._transform(*_with_time("transform", func, "rdd"))

    @overload
    def transformWith[U, V](
        self,
        func: Callable[[RDD[T_co], RDD[U]], RDD[V] | None],
        other: DStream[U],
        keepSerializer: bool = False,
    ) -> DStream[V]: ...
    @overload
    def transformWith[U, V](
        self,
        func: Callable[[datetime, RDD[T_co], RDD[U]], RDD[V] | None],
        other: DStream[U],
        keepSerializer: bool = False,
    ) -> DStream[V]: ...
    def transformWith[V, U](
        self, func: Callable[..., RDD[V] | None], other: DStream[U], keepSerializer: bool = False
    ) -> DStream[V]:
        """Make each batch with `func(rdd, other_rdd)` or `func(time, rdd, other_rdd)`."""
        return self._transform(*_with_time("transformWith", func, "rdd", "other_rdd"), other)

    def _join(self, kind: str, other: DStream[Any], numPartitions: int | None) -> DStream[Any]:
        partitioner = self._context._partitioning(numPartitions)
        return self._apply(joins.join(Site.of_caller(kind), partitioner), other)


def _with_time(
    operator: str, func: Callable[..., Any], *parameters: str
) -> tuple[Site, Callable[..., Any]]:
    if wants_time(operator, func, *parameters):
        return user_function(operator, func, "time", *parameters).site, func
    return user_function(operator, func, *parameters).site, lambda _, *rdds: func(*rdds)

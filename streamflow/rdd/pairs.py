"""The transformations of an RDD of (key, value) pairs."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from streamflow.compute.hashing import portable_hash
from streamflow.compute.plan import chained
from streamflow.compute.shuffle import shuffle
from streamflow.core import arguments
from streamflow.core.blame import Site, user_function
from streamflow.core.values import ResultIterable
from streamflow.operators import joins, keyed, records, sampling, sorting
from streamflow.rdd.transformations import Transformations

if TYPE_CHECKING:
    from streamflow.rdd.classes import RDD

T_co = TypeVar("T_co", covariant=True)


def _itself(key: Any) -> Any:
    return key


class Pairs(Transformations[T_co]):
    # Record by record

    def keys[K: Hashable, V](self: Pairs[tuple[K, V]]) -> RDD[K]:
        return self._apply(records.keys(Site.of_caller("keys")))

    def values[K: Hashable, V](self: Pairs[tuple[K, V]]) -> RDD[V]:
        return self._apply(records.values(Site.of_caller("values")))

    def mapValues[K: Hashable, V, U](
        self: Pairs[tuple[K, V]], f: Callable[[V], U]
    ) -> RDD[tuple[K, U]]:
        return self._apply(records.each("mapValues", f))

    def flatMapValues[K: Hashable, V, U](
        self: Pairs[tuple[K, V]], f: Callable[[V], Iterable[U]]
    ) -> RDD[tuple[K, U]]:
        return self._apply(records.each("flatMapValues", f))

    def sampleByKey[K: Hashable, V](
        self: Pairs[tuple[K, V]],
        withReplacement: bool,
        fractions: Mapping[K, float],
        seed: int | None = None,
    ) -> RDD[tuple[K, V]]:
        for fraction in fractions.values():
            arguments.non_negative("each fraction", fraction)
        site = Site.of_caller("sampleByKey")
        return self._apply(sampling.sample(site, withReplacement, lambda r: fractions[r[0]], seed))

    # One record for each key

    def reduceByKey[K: Hashable, V](
        self: Pairs[tuple[K, V]],
        func: Callable[[V, V], V],
        numPartitions: int | None = None,
        partitionFunc: Callable[[K], int] = portable_hash,
    ) -> RDD[tuple[K, V]]:
        partitioner = self._partitioner(numPartitions, partitionFunc)
        reduce = user_function("reduceByKey", func, "a", "b")
        return self._apply(keyed.reduce_by_key(reduce, partitioner))

    def combineByKey[K: Hashable, V, U](
        self: Pairs[tuple[K, V]],
        createCombiner: Callable[[V], U],
        mergeValue: Callable[[U, V], U],
        mergeCombiners: Callable[[U, U], U],
        numPartitions: int | None = None,
        partitionFunc: Callable[[K], int] = portable_hash,
    ) -> RDD[tuple[K, U]]:
        partitioner = self._partitioner(numPartitions, partitionFunc)
        combine = keyed.combine_by_key(createCombiner, mergeValue, mergeCombiners, partitioner)
        return self._apply(combine)

    def aggregateByKey[K: Hashable, V, U](
        self: Pairs[tuple[K, V]],
        zeroValue: U,
        seqFunc: Callable[[U, V], U],
        combFunc: Callable[[U, U], U],
        numPartitions: int | None = None,
        partitionFunc: Callable[[K], int] = portable_hash,
    ) -> RDD[tuple[K, U]]:
        """Each key begins with a copy of `zeroValue` in each partition that has the key."""
        to = self._partitioner(numPartitions, partitionFunc)
        return self._apply(
            keyed.aggregate_by_key(zeroValue, seqFunc, combFunc, to, "aggregateByKey")
        )

    def foldByKey[K: Hashable, V](
        self: Pairs[tuple[K, V]],
        zeroValue: V,
        func: Callable[[V, V], V],
        numPartitions: int | None = None,
        partitionFunc: Callable[[K], int] = portable_hash,
    ) -> RDD[tuple[K, V]]:
        to = self._partitioner(numPartitions, partitionFunc)
        return self._apply(keyed.aggregate_by_key(zeroValue, func, func, to, "foldByKey"))

    def groupByKey[K: Hashable, V](
        self: Pairs[tuple[K, V]],
        numPartitions: int | None = None,
        partitionFunc: Callable[[K], int] = portable_hash,
    ) -> RDD[tuple[K, ResultIterable[V]]]:
        partitioner = self._partitioner(numPartitions, partitionFunc)
        return self._apply(keyed.group_by_key(Site.of_caller("groupByKey"), partitioner))

    # Placing and sorting

    def partitionBy[K: Hashable, V](
        self: Pairs[tuple[K, V]],
        numPartitions: int | None,
        partitionFunc: Callable[[K], int] = portable_hash,
    ) -> RDD[tuple[K, V]]:
        """Each pair in partition `partitionFunc(key) % numPartitions`."""
        partitioner = self._partitioner(numPartitions, partitionFunc)
        return self._apply(shuffle(Site.of_caller("partitionBy"), partitioner))

    def sortByKey[K: Hashable, V](
        self: Pairs[tuple[K, V]],
        ascending: bool = True,
        numPartitions: int | None = None,
        keyfunc: Callable[[K], Any] = _itself,
    ) -> RDD[tuple[K, V]]:
        user_function("sortByKey", keyfunc, "key")
        return self._sorted("sortByKey", sorting.by_key(keyfunc), ascending, numPartitions)

    def repartitionAndSortWithinPartitions[K: Hashable, V](
        self: Pairs[tuple[K, V]],
        numPartitions: int | None = None,
        partitionFunc: Callable[[K], int] = portable_hash,
        ascending: bool = True,
        keyfunc: Callable[[K], Any] = _itself,
    ) -> RDD[tuple[K, V]]:
        site = user_function("repartitionAndSortWithinPartitions", keyfunc, "key").site
        return self._apply(
            chained(
                shuffle(site, self._partitioner(numPartitions, partitionFunc)),
                records.built_in(site, "keyBy", sorting.by_key(keyfunc), keeps_keys=True),
                sorting.sort_each_partition(site, ascending),
            )
        )

    # With another RDD

    def join[K: Hashable, V, U](
        self: Pairs[tuple[K, V]], other: RDD[tuple[K, U]], numPartitions: int | None = None
    ) -> RDD[tuple[K, tuple[V, U]]]:
        return self._join("join", other, numPartitions)

    def leftOuterJoin[K: Hashable, V, U](
        self: Pairs[tuple[K, V]], other: RDD[tuple[K, U]], numPartitions: int | None = None
    ) -> RDD[tuple[K, tuple[V, U | None]]]:
        return self._join("leftOuterJoin", other, numPartitions)

    def rightOuterJoin[K: Hashable, V, U](
        self: Pairs[tuple[K, V]], other: RDD[tuple[K, U]], numPartitions: int | None = None
    ) -> RDD[tuple[K, tuple[V | None, U]]]:
        return self._join("rightOuterJoin", other, numPartitions)

    def fullOuterJoin[K: Hashable, V, U](
        self: Pairs[tuple[K, V]], other: RDD[tuple[K, U]], numPartitions: int | None = None
    ) -> RDD[tuple[K, tuple[V | None, U | None]]]:
        return self._join("fullOuterJoin", other, numPartitions)

    def cogroup[K: Hashable, V, U](
        self: Pairs[tuple[K, V]], other: RDD[tuple[K, U]], numPartitions: int | None = None
    ) -> RDD[tuple[K, tuple[ResultIterable[V], ResultIterable[U]]]]:
        partitioner = self._partitioner(numPartitions, portable_hash, other)
        return self._apply(joins.cogroup(Site.of_caller("cogroup"), partitioner), other)

    def groupWith[K: Hashable](
        self: Pairs[tuple[K, Any]], other: RDD[tuple[K, Any]], *others: RDD[tuple[K, Any]]
    ) -> RDD[tuple[K, tuple[ResultIterable[Any], ...]]]:
        """`cogroup`, for any number of RDDs."""
        partitioner = self._partitioner(None, portable_hash, other, *others)
        return self._apply(joins.cogroup(Site.of_caller("groupWith"), partitioner), other, *others)

    def subtractByKey[K: Hashable, V](
        self: Pairs[tuple[K, V]], other: RDD[tuple[K, Any]], numPartitions: int | None = None
    ) -> RDD[tuple[K, V]]:
        partitioner = self._partitioner(numPartitions, portable_hash, other)
        site = Site.of_caller("subtractByKey")
        return self._apply(partial(joins.subtract_by_key, site, partitioner), other)

    def _join(self, kind: str, other: RDD[Any], numPartitions: int | None) -> RDD[Any]:
        partitioner = self._partitioner(numPartitions, portable_hash, other)
        return self._apply(joins.join(Site.of_caller(kind), partitioner), other)

"""The actions that reduce an RDD to a summary. Each works a partition at a time, and merges."""

import builtins
import heapq
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from functools import partial, reduce
from itertools import chain, islice
from typing import Any, TypeVar

from streamflow.compute.partitioners import Partitioner
from streamflow.compute.plan import chained
from streamflow.core import arguments
from streamflow.core.blame import Site, UserFunction, user_function
from streamflow.core.values import copy_value
from streamflow.operators import keyed, records, statistics
from streamflow.operators.statistics import BoundedFloat, StatCounter
from streamflow.rdd.base import Base

T_co = TypeVar("T_co", covariant=True)

_ONE_PARTITION = Partitioner(1)


class Summaries(Base[T_co]):
    def reduce[T](self: Summaries[T], f: Callable[[T, T], T]) -> T:
        """`f` sees the records in order, so it need only be associative."""
        function = user_function("reduce", f, "a", "b")
        return self._reduced("reduce", partial(_reduce, function))  # type: ignore[no-any-return]

    def fold[T](self: Summaries[T], zeroValue: T, op: Callable[[T, T], T]) -> T:
        return self._aggregate("fold", zeroValue, op, op, [zeroValue])

    def aggregate[U](
        self, zeroValue: U, seqOp: Callable[[U, T_co], U], combOp: Callable[[U, U], U]
    ) -> U:
        """Each partition begins with a copy of `zeroValue`, and so does the merging of them."""
        return self._aggregate("aggregate", zeroValue, seqOp, combOp, [zeroValue])

    def treeReduce[T](self: Summaries[T], f: Callable[[T, T], T], depth: int = 2) -> T:
        arguments.integer("depth", depth)
        return self.reduce(f)

    def treeAggregate[U](
        self,
        zeroValue: U,
        seqOp: Callable[[U, T_co], U],
        combOp: Callable[[U, U], U],
        depth: int = 2,
    ) -> U:
        """Like `aggregate`, but only the partitions begin with `zeroValue`."""
        arguments.integer("depth", depth)
        first = [] if self.getNumPartitions() else [zeroValue]
        return self._aggregate("treeAggregate", zeroValue, seqOp, combOp, first)

    def max(self, key: Callable[[T_co], Any] | None = None) -> T_co:
        return self._reduced("max", partial(heapq.nlargest, 1, key=key))  # type: ignore[no-any-return]

    def min(self, key: Callable[[T_co], Any] | None = None) -> T_co:
        return self._reduced("min", partial(heapq.nsmallest, 1, key=key))  # type: ignore[no-any-return]

    def top(self, num: int, key: Callable[[T_co], Any] | None = None) -> list[T_co]:
        """The `num` largest records, largest first."""
        arguments.integer("num", num, least=0)
        return self._narrowed("top", partial(heapq.nlargest, num, key=key))

    def takeOrdered(self, num: int, key: Callable[[T_co], Any] | None = None) -> list[T_co]:
        """The `num` smallest records, smallest first."""
        arguments.integer("num", num, least=0)
        return self._narrowed("takeOrdered", partial(heapq.nsmallest, num, key=key))

    # By key

    def countByValue[K: Hashable](self: Summaries[K]) -> defaultdict[K, int]:
        count = keyed.count_by_value(Site.of_caller("countByValue"), _ONE_PARTITION)
        return defaultdict(int, self._apply(count).toLocalIterator())

    def countByKey[K: Hashable](self: Summaries[tuple[K, Any]]) -> defaultdict[K, int]:
        site = Site.of_caller("countByKey")
        count = chained(records.keys(site), keyed.count_by_value(site, _ONE_PARTITION))
        return defaultdict(int, self._apply(count).toLocalIterator())

    def reduceByKeyLocally[K: Hashable, V](
        self: Summaries[tuple[K, V]], func: Callable[[V, V], V]
    ) -> dict[K, V]:
        function = user_function("reduceByKeyLocally", func, "a", "b")
        return self._apply(keyed.reduce_by_key(function, _ONE_PARTITION)).collectAsMap()

    # Of numbers

    def sum[T](self: Summaries[T]) -> T:
        return self._reduced("sum", lambda part: [sum(part)])  # type: ignore[no-any-return]

    def stats(self: Summaries[float]) -> StatCounter:
        counters = self._of_each_partition("stats", lambda part: [StatCounter(part)])
        return reduce(StatCounter.mergeStats, counters, StatCounter())

    def mean(self: Summaries[float]) -> float:
        return self.stats().mean()

    def variance(self: Summaries[float]) -> float:
        return self.stats().variance()

    def sampleVariance(self: Summaries[float]) -> float:
        return self.stats().sampleVariance()

    def stdev(self: Summaries[float]) -> float:
        return self.stats().stdev()

    def sampleStdev(self: Summaries[float]) -> float:
        return self.stats().sampleStdev()

    def histogram(self, buckets: int | Sequence[Any]) -> tuple[Sequence[Any], list[int]]:
        """The edges, and the count between each two. `None` and NaN are left out."""
        counted: Summaries[Any] = self
        if isinstance(buckets, int):
            arguments.integer("buckets", buckets)
            site = Site.of_caller("histogram")
            counted = self._apply(
                records.built_in(site, "filter", statistics.is_comparable)
            ).cache()
            edges: Sequence[Any] = statistics.even_edges(counted.min(), counted.max(), buckets)
        else:
            statistics.check_edges(edges := buckets)
        rows = counted._of_each_partition(
            "histogram", lambda part: [statistics.bucket_counts(edges, part)]
        )
        return edges, [builtins.sum(row[n] for row in rows) for n in range(len(edges) - 1)]

    # PySpark estimates these. Here they are exact, however long that takes.

    def countApprox(self, timeout: int, confidence: float = 0.95) -> int:
        return self._apply(records.count).first()  # type: ignore[no-any-return]

    def countApproxDistinct[K: Hashable](self: Summaries[K], relativeSD: float = 0.05) -> int:
        return len(self.countByValue())

    def sumApprox(self: Summaries[float], timeout: int, confidence: float = 0.95) -> BoundedFloat:
        return BoundedFloat(self.sum())

    def meanApprox(self: Summaries[float], timeout: int, confidence: float = 0.95) -> BoundedFloat:
        return BoundedFloat(self.mean())

    def _of_each_partition(self, name: str, summarize: Callable[[Any], list[Any]]) -> list[Any]:
        return self._apply(records.built_in(Site.of_caller(name), "partition", summarize)).collect()

    def _narrowed(self, name: str, narrow: Callable[[Any], list[Any]]) -> list[Any]:
        """Apply `narrow` to each partition, and then to all that is left."""
        left = self._of_each_partition(name, narrow)
        with Site.of_caller(name).blaming():
            return narrow(iter(left))

    def _reduced(self, name: str, narrow: Callable[[Any], list[Any]]) -> Any:
        if not (left := self._narrowed(name, narrow)):
            raise ValueError(f"{name}() needs a record, but the RDD is empty")
        return left[0]

    def _aggregate[U](
        self, name: str, zero: U, add: Callable[..., U], merge: Callable[[U, U], U], first: list[U]
    ) -> U:
        adding = user_function(name, add, "total", "record")
        merging = user_function(name, merge, "total", "other_total")
        totals = self._of_each_partition(name, lambda part: _reduce(adding, chain([zero], part)))
        return _reduce(merging, [*first, *totals])[0]  # type: ignore[no-any-return]


def _reduce(function: UserFunction, items: Iterable[Any]) -> list[Any]:
    """One total, or none if there are no items."""
    rest: Iterator[Any] = iter(items)
    call = function.call
    for total in map(copy_value, islice(rest, 1)):
        for item in rest:
            try:
                total = call(total, item)
            except Exception as error:
                function.site.blame(error, item)
                raise
        return [total]
    return []

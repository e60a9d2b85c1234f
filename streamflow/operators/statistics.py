"""Summaries of numbers."""

import math
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from copy import copy
from itertools import pairwise
from typing import Any, Self


class StatCounter:
    """Count, mean, variance and extremes, in one pass that does not lose precision (Welford's)."""

    def __init__(self, values: Iterable[float] = ()) -> None:
        self._count = 0
        self._mean = 0.0
        self._squares = 0.0  # the sum of squared distances from the mean
        self._min = math.inf
        self._max = -math.inf
        for value in values:
            self.merge(value)

    def merge(self, value: float) -> Self:
        distance = value - self._mean
        self._count += 1
        self._mean += distance / self._count
        self._squares += distance * (value - self._mean)
        self._min, self._max = min(self._min, value), max(self._max, value)
        return self

    def mergeStats(self, other: StatCounter) -> Self:
        if other._count:
            count, distance = self._count + other._count, other._mean - self._mean
            share = other._count / count
            self._squares += other._squares + self._count * share * distance * distance
            self._mean += distance * share
            self._count = count
            self._min, self._max = min(self._min, other._min), max(self._max, other._max)
        return self

    def copy(self) -> Self:
        return copy(self)

    def count(self) -> int:
        return self._count

    def mean(self) -> float:
        return self._mean

    def sum(self) -> float:
        return self._count * self._mean

    def min(self) -> float:
        return self._min

    def max(self) -> float:
        return self._max

    def variance(self) -> float:
        return self._squares / self._count if self._count else math.nan

    def sampleVariance(self) -> float:
        return self._squares / (self._count - 1) if self._count > 1 else math.nan

    def stdev(self) -> float:
        return math.sqrt(self.variance())

    def sampleStdev(self) -> float:
        return math.sqrt(self.sampleVariance())

    def asDict(self, sample: bool = False) -> dict[str, float]:
        """As in PySpark, the spread is the sample's unless `sample` is true."""
        variance = self.variance() if sample else self.sampleVariance()
        plain = {name: getattr(self, name)() for name in ("count", "mean", "sum", "min", "max")}
        return plain | {"stdev": math.sqrt(variance), "variance": variance}

    def __repr__(self) -> str:
        names = ("count", "mean", "stdev", "max", "min")
        return f"({', '.join(f'{name}: {getattr(self, name)()}' for name in names)})"


class BoundedFloat(float):
    """What the approximate actions return. They are exact here, so both bounds are the value."""

    confidence = 1.0

    @property
    def low(self) -> float:
        return float(self)

    high = low


def is_comparable(value: Any) -> bool:
    return value is not None and value == value  # NaN is not


def even_edges(low: Any, high: Any, count: int) -> list[Any]:
    if count == 1 or low == high:
        return [low, high]
    try:
        span = high - low
        width = span // count if span % count == 0 else span / count
    except TypeError:
        raise TypeError(f"histogram() cannot divide {low!r} to {high!r}; list the edges") from None
    if isinstance(width, float) and not math.isfinite(width):
        raise ValueError("histogram() cannot divide an infinite range; list the edges")
    return [*(low + n * width for n in range(count)), high]


def check_edges(edges: Sequence[Any]) -> None:
    if not isinstance(edges, list | tuple):
        raise TypeError(f"buckets must be a number of buckets or a list of edges, not {edges!r}")
    if len(edges) < 2 or not all(map(is_comparable, edges)):
        raise ValueError(f"buckets needs two or more edges, none of them None or NaN: {edges!r}")
    if any(low >= high for low, high in pairwise(edges)):
        raise ValueError(f"the edges of buckets must rise: {edges!r}")


def bucket_counts(edges: Sequence[Any], values: Iterable[Any]) -> list[int]:
    """A bucket holds its lower edge, and the last its upper edge too."""
    counts = [0] * (len(edges) - 1)
    for value in filter(is_comparable, values):
        if edges[0] <= value <= edges[-1]:
            counts[bisect_right(edges, value, hi=len(counts)) - 1] += 1
    return counts

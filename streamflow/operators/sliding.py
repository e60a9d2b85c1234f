"""Reducing a sliding window by key, at a cost that follows what enters and leaves it."""

from collections import deque
from collections.abc import Callable
from typing import Any, TypeAlias

from streamflow.compute.task import Pipe
from streamflow.core.blame import UserFunction
from streamflow.core.blocks import PairBlock, Partition
from streamflow.core.lanes import paced
from streamflow.core.values import ATOMS, copy_value

Reducer: TypeAlias = Callable[[Any, Any], Any]


class _Inexact(Exception):
    """A value is not an int, so subtracting it might not undo adding it."""


class _RunningTotals:
    """Adds what enters and subtracts what leaves. Only for ints, on which that is exact."""

    def __init__(self, reduce: Reducer, inverse: Reducer) -> None:
        self._reduce = reduce
        self._inverse = inverse
        self._totals: dict[Any, int] = {}
        self._pane_counts: dict[Any, int] = {}

    def push(self, key: Any, value: Any) -> None:
        count = self._pane_counts.get(key, 0)
        if count and type(value) is int:
            value = self._reduce(self._totals[key], value)
        if type(value) is not int:
            raise _Inexact
        self._totals[key] = value
        self._pane_counts[key] = count + 1

    def pop(self, key: Any, value: Any) -> None:
        if count := self._pane_counts[key] - 1:
            total = self._inverse(self._totals[key], value)
            if type(total) is not int:
                raise _Inexact
            self._totals[key] = total
            self._pane_counts[key] = count
        else:
            del self._totals[key], self._pane_counts[key]

    def totals(self) -> dict[Any, Any]:
        return self._totals


class _Queue:
    """One key's values in two stacks, so that their total needs neither an inverse nor a rescan."""

    __slots__ = ("newer", "newer_total", "older")

    def __init__(self, value: Any) -> None:
        self.older = [value]  # the oldest on top, each reduced with all that lie under it
        self.newer: list[Any] = []  # as they came
        self.newer_total: Any = None


class _TwoStacks:
    """Works for any associative function, and keeps the values' order."""

    def __init__(self, reduce: Reducer) -> None:
        def reduce_copies(left: Any, right: Any) -> Any:
            # Each value is used many times, and the function may change its arguments.
            if type(left) in ATOMS and type(right) in ATOMS:
                return reduce(left, right)
            return reduce(copy_value(left), copy_value(right))

        self._reduce = reduce_copies
        self._queues: dict[Any, _Queue] = {}
        self._totals: dict[Any, Any] = {}
        self._stale: dict[Any, _Queue] = {}

    def push(self, key: Any, value: Any) -> None:
        if (queue := self._queues.get(key)) is None:
            self._queues[key] = _Queue(value)
            self._totals[key] = value
        else:
            queue.newer_total = self._reduce(queue.newer_total, value) if queue.newer else value
            queue.newer.append(value)
            self._stale[key] = queue

    def pop(self, key: Any, _: Any) -> None:
        queue = self._queues[key]
        older, newer = queue.older, queue.newer
        older.pop()
        if newer and not older:
            older.append(newer.pop())
            while newer:
                older.append(self._reduce(newer.pop(), older[-1]))
            queue.newer_total = None
        if older:
            self._stale[key] = queue
        else:
            del self._queues[key], self._totals[key]
            self._stale.pop(key, None)

    def totals(self) -> dict[Any, Any]:
        for key, queue in paced(self._stale.items()):
            oldest = queue.older[-1]
            self._totals[key] = self._reduce(oldest, queue.newer_total) if queue.newer else oldest
        self._stale = {}
        return self._totals


class SlidingReduction:
    """One partition of a reduced window. Each pane has at most one value for a key."""

    def __init__(self, reduce: UserFunction, inverse: UserFunction | None) -> None:
        self._reduce = reduce
        self._panes: deque[tuple[int, Partition]] = deque()
        self._method: _RunningTotals | _TwoStacks = (
            _RunningTotals(reduce.call, inverse.call) if inverse else _TwoStacks(reduce.call)
        )

    @classmethod
    def empty(
        cls, reduce: UserFunction, inverse: UserFunction | None, _: Pipe
    ) -> "SlidingReduction":
        return cls(reduce, inverse)

    def enter(self, pane: Pipe, tick: int) -> None:
        self._panes.append((tick, pane.blocks))
        self._apply(self._method.push, pane.blocks)

    def expire(self, through: int) -> None:
        while self._panes and self._panes[0][0] <= through:
            self._apply(self._method.pop, self._panes.popleft()[1])

    def contents(self) -> Partition:
        try:
            return [PairBlock.of(self._method.totals())]
        except Exception as error:
            self._reduce.site.blame(error)
            raise

    def _apply(self, change: Callable[[Any, Any], None], pane: Partition) -> None:
        key = value = None
        try:
            for key, value in paced(*pane):
                change(key, value)
        except _Inexact:
            pass
        except Exception as error:
            self._reduce.site.blame(error, (key, value))
            raise
        else:
            return
        self._method = _TwoStacks(self._reduce.call)
        for _, held in self._panes:
            self._apply(self._method.push, held)

"""Three ways to keep each key's total over a window, at the cost of what enters and leaves it."""

from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol

from streamflow.core.blame import UserFunction
from streamflow.core.lanes import paced
from streamflow.core.values import ATOMS, ResultIterable, copy_value

type Pane = Iterable[tuple[Any, Any]]  # at most one value for each key


class Inexact(Exception):
    """The inverse might not undo the function."""


class Totals(Protocol):
    by_key: dict[Any, Any]

    def push(self, pane: Pane) -> None: ...

    def pop(self, pane: Pane) -> None:
        """Take out the oldest pane, which is `pane`."""

    def settle(self) -> None:
        """Bring `by_key` up to date."""


class RunningTotals:
    """Adds what enters and subtracts what leaves. Only for ints, on which that is exact."""

    def __init__(self, reduce: UserFunction, inverse: UserFunction) -> None:
        self._reduce = reduce
        self._inverse = inverse
        self._pane_counts: dict[Any, int] = {}
        self.by_key: dict[Any, Any] = {}

    def push(self, pane: Pane) -> None:
        totals, counts, reduce = self.by_key, self._pane_counts, self._reduce.call
        for key, value in pane:
            count = counts.get(key, 0)
            if count and type(value) is int:
                try:
                    value = reduce(totals[key], value)
                except Exception as error:
                    self._reduce.site.blame(error, (key, value))
                    raise
            if type(value) is not int:
                raise Inexact
            totals[key] = value
            counts[key] = count + 1

    def pop(self, pane: Pane) -> None:
        totals, counts, inverse = self.by_key, self._pane_counts, self._inverse.call
        for key, value in pane:
            if count := counts[key] - 1:
                try:
                    total = inverse(totals[key], value)
                except ZeroDivisionError:  # nothing undoes a factor of 0
                    raise Inexact from None
                except Exception as error:
                    self._inverse.site.blame(error, (key, value))
                    raise
                if type(total) is not int:
                    raise Inexact
                totals[key] = total
                counts[key] = count
            else:
                del totals[key], counts[key]

    def settle(self) -> None: ...


class _Stacks:
    """One key's values."""

    __slots__ = ("newer", "newer_total", "older")

    def __init__(self, value: Any) -> None:
        self.older = [value]  # the oldest on top, each reduced with all that lie under it
        self.newer: list[Any] = []  # as they came
        self.newer_total: Any = None


class TwoStacks:
    """Works for any associative function, and keeps the values' order."""

    def __init__(self, reduce: UserFunction) -> None:
        self._site = reduce.site
        self._reduce = _on_copies(reduce.call)
        self._stacks: dict[Any, _Stacks] = {}  # from a key's second value on: many have only one
        self._stale: dict[Any, _Stacks] = {}
        self.by_key: dict[Any, Any] = {}

    def push(self, pane: Pane) -> None:
        find, totals, stale, reduce = self._stacks.get, self.by_key, self._stale, self._reduce
        for key, value in pane:
            if key not in totals:
                totals[key] = value
                continue
            if (stacks := find(key)) is None:
                stacks = self._stacks[key] = _Stacks(totals[key])
            try:
                stacks.newer_total = reduce(stacks.newer_total, value) if stacks.newer else value
            except Exception as error:
                self._site.blame(error, (key, value))
                raise
            stacks.newer.append(value)
            stale[key] = stacks

    def pop(self, pane: Pane) -> None:
        for key, _ in pane:
            if (stacks := self._stacks.get(key)) is None:
                del self.by_key[key]
                continue
            stacks.older.pop()
            if stacks.older:
                self._stale[key] = stacks
            elif stacks.newer:
                self._turn_over(stacks)
                self._stale[key] = stacks
            else:
                del self._stacks[key], self.by_key[key]
                self._stale.pop(key, None)

    def settle(self) -> None:
        totals, reduce = self.by_key, self._reduce
        for key, stacks in paced(self._stale.items()):
            oldest = stacks.older[-1]
            totals[key] = reduce(oldest, stacks.newer_total) if stacks.newer else oldest
        self._stale = {}

    def _turn_over(self, stacks: _Stacks) -> None:
        older, newer, reduce = stacks.older, stacks.newer, self._reduce
        older.append(total := newer.pop())
        while newer:
            older.append(total := reduce(newer.pop(), total))
        stacks.newer_total = None


def _on_copies(reduce: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    def reduce_copies(left: Any, right: Any) -> Any:
        # Each value is used many times, and the function may change its arguments.
        if type(left) in ATOMS and type(right) in ATOMS:
            return reduce(left, right)
        return reduce(copy_value(left), copy_value(right))

    return reduce_copies


class Groups:
    """Joins lists. Two stacks would hold each value once for every pane before its own."""

    def __init__(self) -> None:
        self._values: dict[Any, deque[Any]] = {}
        self._stale: dict[Any, deque[Any]] = {}
        self.by_key: dict[Any, Any] = {}

    def push(self, pane: Pane) -> None:
        for key, values in pane:
            if (held := self._values.get(key)) is None:
                held = self._values[key] = deque()
            held.extend(values)
            self._stale[key] = held

    def pop(self, pane: Pane) -> None:
        for key, values in pane:
            held = self._stale[key] = self._values[key]
            for _ in values:
                held.popleft()
            if not held:
                del self._values[key], self._stale[key]
                self.by_key.pop(key, None)

    def settle(self) -> None:
        for key, held in paced(self._stale.items()):
            self.by_key[key] = ResultIterable(held)
        self._stale = {}

"""How a window's records become one value, by way of parts that can be merged in any order."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Any, ClassVar

from streamflow.core.blame import UserFunction
from streamflow.core.lanes import paced
from streamflow.core.values import ATOMS, copy_value

_ABSENT: Any = object()


class Count:
    name = "count()"
    reads_values = False
    grows = False  # with each record, so parts are merged only at the end

    def fold(self, parts: Counter[Any], slots: Iterable[Any], *_: list[Any]) -> None:
        parts.update(slots)

    def merge(self, parts: list[Any]) -> Any:
        """It leaves `parts` as they are."""
        return sum(parts)


@dataclass(frozen=True)
class Fold:
    name: str
    add: UserFunction
    combine: UserFunction
    start: UserFunction | None = None  # makes a total of a first value
    reads_values: ClassVar = True
    grows: ClassVar = False

    def fold(
        self, parts: dict[Any, Any], slots: Iterable[Any], values: list[Any], _: list[int]
    ) -> None:
        add, start, get = self.add.call, self.start and self.start.call, parts.get
        for slot, value in zip(slots, paced(values), strict=True):
            total = get(slot, _ABSENT)
            try:
                if total is not _ABSENT:
                    parts[slot] = add(total, value)
                else:  # other records may hold the value too
                    parts[slot] = start(copy_value(value)) if start else copy_value(value)
            except Exception as error:
                self.add.site.blame(error, value)
                raise

    def merge(self, parts: list[Any]) -> Any:
        if len(parts) == 1:
            return parts[0]
        total, combine = copy_value(parts[0]), self.combine.call
        try:
            for part in parts[1:]:
                total = combine(total, part if type(part) in ATOMS else copy_value(part))
        except Exception as error:
            self.combine.site.blame(error, detail=f", on merging {total!r:.200} and {part!r:.200}")
            raise
        return total


class Collect:
    name = "toList()"
    reads_values = True
    grows = True

    def fold(
        self, parts: dict[Any, Any], slots: Iterable[Any], values: list[Any], times: list[int]
    ) -> None:
        for slot, timed in zip(slots, zip(times, values, strict=True), strict=True):
            parts.setdefault(slot, []).append(timed)

    def merge(self, parts: list[Any]) -> Any:
        return [value for _, value in sorted(chain.from_iterable(parts), key=itemgetter(0))]


Aggregator = Count | Fold | Collect

"""Which blobs hold an operator's state, and when to write it anew."""

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field, replace
from itertools import count
from urllib.parse import quote

from streamflow.compute.deposits import Blob, Depot
from streamflow.compute.snapshots import PART_BYTES, Snapshot

_DELTA_OVERHEAD = 256  # bytes, which also stand for the time to load one
_SMALL_BYTES = 64 * 1024  # of deltas that are not worth a compaction
_MOST_DELTAS = 4096
_MOST_KEY_PARTS = 64


@dataclass(frozen=True, slots=True)
class Base:
    """An operator's whole state at some time: each part's name and size."""

    keys: dict[str, int] = field(default_factory=dict)
    values: dict[str, int] = field(default_factory=dict)
    items: int = 0  # keys and records

    @property
    def size(self) -> int:
        return sum(self.keys.values()) + sum(self.values.values())


@dataclass(frozen=True, slots=True)
class Chain:
    """A base, and the deltas since, which are numbered from `first` to before `end`."""

    base: Base = field(default_factory=Base)
    first: int = 0
    end: int = 0
    delta_bytes: int = 0
    newest_bytes: int = 0  # of the last delta
    items: int = 0
    most_items: int = 0  # since the base

    def names(self, operator: str) -> list[str]:
        deltas = (delta_name(operator, number) for number in range(self.first, self.end))
        return [*self.base.keys, *self.base.values, *deltas]

    def with_delta(self, size: int, items: int, blobs: int) -> Chain:
        """Each worker's share of a batch's changes has a number of its own."""
        return replace(
            self,
            end=self.end + blobs,
            delta_bytes=self.delta_bytes + size + blobs * _DELTA_OVERHEAD,
            newest_bytes=size,
            items=items,
            most_items=max(items, self.most_items),
        )

    def rebased(self, base: Base, at: Chain) -> Chain:
        """With a base that holds the state of when this chain was `at`."""
        since, most = self.delta_bytes - at.delta_bytes, max(base.items, self.items)
        return replace(self, base=base, first=at.end, delta_bytes=since, most_items=most)

    def is_due(self) -> bool:
        """Whether it needs a new base. Deltas load slowly, so they may reach only half of one."""
        deltas, size = self.end - self.first, self.base.size + self.delta_bytes + self.newest_bytes
        # A state that has gained keys has grown, and not all in its deltas is waste.
        live = self.base.size * min(max(self.items / (self.base.items or 1), 1), 2)
        outgrown = size - live > max(live / 2, _SMALL_BYTES) or deltas > _MOST_DELTAS
        shrunk = 2 * self.items < self.most_items and size > _SMALL_BYTES
        return deltas > 0 and (outgrown or shrunk)

    def is_swamped_by(self, delta_bytes: int) -> bool:
        """Whether a delta is so large that a new base had better be written in its place."""
        return delta_bytes > max(self.base.size / 2, _SMALL_BYTES)

    def has_outrun(self, at: Chain) -> bool:
        """Whether so much has come since it was `at` that the job should wait for the base."""
        return self.delta_bytes - at.delta_bytes > max(self.base.size // 4, _SMALL_BYTES)


class NewBase:
    """Encodes a whole state. `base` is complete once `parts` has been used up.

    Keys cost far more to save than numbers do. If the keys have only been added to since the
    `previous` base of this run, it goes on using that one's parts.
    """

    def __init__(
        self,
        operator: str,
        number: int,
        whole: Snapshot,
        previous: NewBase | None,
        depot: Depot | None,
    ) -> None:
        self._columns, self._counts = whole.columns, whole.counts
        if previous and not previous._is_prefix_of(self._columns):
            previous = None
        self.base: Base = Base(dict(previous.base.keys) if previous else {}, {}, whole.items)
        blobs = whole.as_base(depot, previous._counts if previous else [])
        self.parts = self._named(delta_name(operator, number), blobs)

    def _is_prefix_of(self, columns: list[Hashable]) -> bool:
        is_small = len(self.base.keys) < _MOST_KEY_PARTS + self.base.size // PART_BYTES
        return is_small and None not in columns and columns == self._columns

    def _named(self, stem: str, blobs: Iterator[tuple[str, Blob]]) -> Iterator[tuple[str, Blob]]:
        sizes = {"keys": self.base.keys, "values": self.base.values}
        numbers = {kind: count() for kind in sizes}
        for kind, blob in blobs:
            name = f"{stem}.{kind}.{next(numbers[kind])}"
            sizes[kind][name] = len(blob)
            yield name, blob


def delta_name(operator: str, number: int) -> str:
    return f"state/{quote(operator, safe='#')}/{number}"

"""Blocks: the runs of records that sources produce, stages pass on and windows keep."""

from abc import abstractmethod
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any

import orjson

from streamflow.core.lanes import Lane, current_lane, listed, paced, slices
from streamflow.core.values import are_immutable, copy_values

_FEW = 256  # records, which are quick to free anywhere


class Block(Collection[Any]):
    """Records that are never added to or removed."""

    bound_for: int | None = None  # the partition to which a shuffle is sending it
    partition: str | None = None  # of the source that gave it

    @abstractmethod
    def detached(self) -> Block:
        """The same records, safe to change: this very block if none of them can be changed."""

    def in_memory(self) -> Block:
        """The same records, after all that `detached` would do but for copying them."""
        return self

    def split(self, count: int) -> tuple[Block, Block]:
        """The first `count` records, and the others."""
        records = list(self)
        return RecordBlock(records[:count]), RecordBlock(records[count:])

    def as_lines(self) -> bytes | None:
        """Its records as a line each, if they are text that this leaves as it is."""
        return None

    def __contains__(self, record: object) -> bool:
        return record in iter(self)


type Partition = list[Block]


@dataclass(eq=False)
class TextBlock(Block):
    """Whole lines of valid UTF-8, each with its line end, undecoded until they are read."""

    data: bytes
    count: int
    source: str  # a file's path, or a connection's address
    first_line: int

    def __len__(self) -> int:
        return self.count

    def __iter__(self) -> Iterator[Any]:
        text = self.data.decode()
        if "\r" in text:
            text = text.replace("\r\n", "\n")
        lines = text.split("\n")
        lines.pop()
        return iter(lines)

    def as_lines(self) -> bytes | None:
        return self.data

    def detached(self) -> Block:
        return self

    def split(self, count: int) -> tuple[Block, Block]:
        cut = after_lines(self.data, count)
        return (
            type(self)(self.data[:cut], count, self.source, self.first_line),
            type(self)(self.data[cut:], self.count - count, self.source, self.first_line + count),
        )


class JsonBlock(TextBlock):
    """A JSON value on each line. Nested ones are quicker to parse for each reader than to copy."""

    def __iter__(self) -> Iterator[Any]:
        return map(orjson.loads, super().__iter__())

    def as_lines(self) -> None:
        return None


@dataclass(eq=False)
class Rejection(Block):
    """Input that could not become a record. It travels with the records, and holds none."""

    record: Any
    reason: str

    def __len__(self) -> int:
        return 0

    def __iter__(self) -> Iterator[Any]:
        return iter(())

    def detached(self) -> Block:
        return self


@dataclass(eq=False)
class RecordBlock(Block):
    """The event loop often drops the last reference, and freeing a batch's records would stall it.

    So they go back to the first lane that had them.
    """

    records: Sequence[Any]
    immutable: bool | None = None  # until that has been checked
    lane: Lane | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        self.lane = current_lane()

    def __del__(self) -> None:
        if self.lane and len(self.records) > _FEW:
            box, self.records = [self.records], ()
            self.lane.discard(box)

    def __len__(self) -> int:
        return len(self.records)

    def __iter__(self) -> Iterator[Any]:
        self.lane = self.lane or current_lane()
        return iter(self.records)

    def __getstate__(self) -> dict[str, Any]:
        state = vars(self) | {"records": _PacedList(self.records)}
        state.pop("lane", None)
        return state

    def as_lines(self) -> bytes | None:
        return lines_of(self.records)

    def in_memory(self) -> RecordBlock:
        if self.immutable is None:
            self.immutable = all(are_immutable(list(part)) for part in slices([self.records]))
        return self

    def detached(self) -> RecordBlock:
        if self.in_memory().immutable:
            return self
        copies = (copy_values(list(part)) for part in slices([self.records]))
        return RecordBlock(list(chain.from_iterable(copies)), immutable=False)


@dataclass(eq=False)
class PairBlock(Block):
    """(key, value) records as two columns, so that no tuple exists until someone reads it."""

    keys: list[Any]  # may go on beyond the values
    values: RecordBlock

    @classmethod
    def of(cls, pairs: dict[Any, Any]) -> PairBlock:
        return cls(listed(pairs), RecordBlock(listed(pairs.values())))

    def __del__(self) -> None:
        if (values := getattr(self, "values", None)) and values.lane and len(values) > _FEW:
            box, self.keys = [self.keys], []
            values.lane.discard(box)

    def __len__(self) -> int:
        return len(self.values)

    def __iter__(self) -> Iterator[tuple[Any, Any]]:
        return zip(self.keys, self.values, strict=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"keys": _PacedList(self.keys[: len(self)])}

    def in_memory(self) -> Block:
        self.values.in_memory()
        return self

    def detached(self) -> Block:
        return PairBlock(self.keys, self.values.detached())


@dataclass(frozen=True, slots=True)
class _PacedList:
    """Pickles as a list, but lets other threads have the GIL meanwhile."""

    items: Sequence[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.items, range):
            return range, (self.items.start, self.items.stop, self.items.step)
        return list, (), None, paced(self.items) if current_lane() else iter(self.items)


def lines_of(texts: Sequence[Any]) -> bytes | None:
    with suppress(TypeError, UnicodeError):
        data = "\n".join(texts).encode() if isinstance(texts[0], str) else b"\n".join(texts)
        if count_lines(data) < len(texts):
            return data + b"\n"
    return None


def count_lines(data: bytes) -> int:
    # `count` looks at each byte. This searches with memchr, three times as fast on long lines.
    return len(data) - len(data.replace(b"\n", b""))


def after_lines(data: bytes, count: int) -> int:
    """The offset after `count` line ends, or the end if there are fewer."""
    if count >= len(data) or count_lines(data) < count:
        return len(data)
    return len(data) - len(data.split(b"\n", count)[-1])


def chunks[T](records: Iterator[T], size: int = 1024) -> Iterator[list[T]]:
    while chunk := list(islice(records, size)):
        yield chunk


def from_partition(name: str, blocks: Partition) -> Partition:
    for block in blocks:
        block.partition = name
    return blocks


def count_records(blocks: Partition) -> int:
    return sum(map(len, blocks))


def split_evenly[S: (list[Any], range)](items: S, count: int) -> list[S]:
    """`count` runs that, in order, have the items in order."""
    return [items[len(items) * n // count : len(items) * (n + 1) // count] for n in range(count)]

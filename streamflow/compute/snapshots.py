"""An operator's state on its way to a checkpoint. It is encoded where it is held."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from streamflow.compute.deltas import (
    Delta,
    Numbered,
    key_pieces,
    pack,
    value_pieces,
)
from streamflow.compute.deposits import Blob, Depot
from streamflow.compute.executor import Executor
from streamflow.compute.restoring import Saved
from streamflow.core.blocks import Block
from streamflow.core.held import Box, home_of

PART_BYTES = 4 * 1024 * 1024  # of a base; the log waits while one is written


class Share(NamedTuple):
    """A delta, and what the driver must know of it."""

    delta: Block  # a box
    changed: int
    removed: int
    held: int
    records: int
    column: Hashable
    home: Hashable = None  # of its values, where the box itself is on the driver

    @classmethod
    def of(cls, delta: Delta, home: Hashable = None) -> Share:
        counts = len(delta.values), len(delta.removed), delta.held, delta.records
        return cls(Box(delta), *counts, delta.column, home)


class Snapshot:
    """All of an operator's state, or what has changed of it. Later batches leave it alone."""

    def __init__(self, executor: Executor, owner: str, shares: list[Share]) -> None:
        self._executor, self._owner = executor, owner
        self._by_home: defaultdict[Hashable, dict[int, Any]] = defaultdict(dict)
        for number, share in enumerate(shares):
            if share.changed or share.removed:
                self._by_home[share.home or home_of([share.delta])][number] = share.delta
        self.counts = [share.changed for share in shares]
        self.columns = [share.column for share in shares]
        self.items = sum(share.held + share.records for share in shares)
        self.is_empty = not self._by_home
        self.is_partial = sum(self.counts) < sum(share.held for share in shares)

    def as_delta(self, depot: Depot | None) -> list[Blob]:
        encode = partial(_encode_delta, self._owner, self._used(depot))
        return self._executor.run([partial(encode, boxes) for boxes in self._by_home.values()])

    def as_base(
        self, depot: Depot | None = None, saved_keys: Sequence[int] = ()
    ) -> Iterator[tuple[str, Blob]]:
        """Blobs of "keys", but for each partition's first `saved_keys`, and of "values"."""
        encoders: list[Any] = [
            Box(_Encoder(self._owner, boxes, saved_keys, self._used(depot)))
            for boxes in self._by_home.values()
        ]
        while encoders:
            results = self._executor.run([partial(_encode_more, each) for each in encoders])
            yield from (part for parts, _ in results for part in parts)
            encoders = [rest for _, rest in results if rest is not None]

    def whole(self) -> Saved:
        parts = sorted(self.as_base(), key=lambda part: part[0])
        return Saved(self._owner, [blob for _, blob in parts if isinstance(blob, bytes)])

    def _used(self, depot: Depot | None) -> Depot:
        return depot if depot and self._executor.is_remote else bytes


def _unboxed(boxes: dict[int, Box[Delta]]) -> Numbered:
    return [(number, box.content) for number, box in boxes.items()]


def _encode_delta(owner: str, depot: Depot, boxes: dict[int, Box[Delta]]) -> Blob:
    deltas = _unboxed(boxes)
    (blob,) = pack([*key_pieces(deltas, owner), *value_pieces(deltas, owner)], math.inf)
    return depot(blob)


@dataclass
class _Encoder:
    owner: str
    boxes: dict[int, Box[Delta]]
    saved_keys: Sequence[int]
    depot: Depot
    parts: Iterator[tuple[str, bytes]] | None = None  # once it is where it will stay


def _encode_more(box: Box[_Encoder]) -> tuple[list[tuple[str, Blob]], Box[_Encoder] | None]:
    encoder, parts, size = box.content, [], 0
    if encoder.parts is None:
        encoder.parts = _parts(_unboxed(encoder.boxes), encoder.owner, encoder.saved_keys)
    for kind, blob in encoder.parts:
        parts.append((kind, encoder.depot(blob)))
        if (size := size + len(blob)) > PART_BYTES:
            return parts, box
    return parts, None


def _parts(deltas: Numbered, owner: str, saved_keys: Sequence[int]) -> Iterator[tuple[str, bytes]]:
    yield from (("keys", b) for b in pack(key_pieces(deltas, owner, saved_keys), PART_BYTES))
    yield from (("values", b) for b in pack(value_pieces(deltas, owner), PART_BYTES))

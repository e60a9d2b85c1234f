"""Deltas, in which any operator saves its state, and the table that they add up to.

They are pickled in pieces, because one big pickle would hold the GIL from start to end. A blob is
a list of pieces. A partition's keys come first, and its values take them up in order.
"""

import pickle
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import compress, islice, repeat
from typing import Any, Literal

from streamflow.core import codec
from streamflow.core.errors import CheckpointError
from streamflow.core.lanes import paced, slices

type Piece = tuple[Literal["keys", "values", "removed"], int, bytes]  # of a partition


@dataclass(frozen=True, slots=True)
class Delta:
    """Sets some keys and removes others. Later batches must leave all that it holds alone."""

    keys: Iterable[Any]  # may go on beyond the values
    values: Collection[Any]
    removed: Sequence[Any] = ()
    ticks: Sequence[int] = ()  # for an operator that keeps one with each key
    held: int = 0  # keys in the partition, after this
    records: int = 0  # in those keys' values, if they are batches
    are_batches: bool = False  # its values
    column: Hashable = None  # whole deltas with one mark here begin with the same keys


type Numbered = list[tuple[int, Delta]]  # by partition


@dataclass(slots=True)
class Table:
    values: dict[Any, Any] = field(default_factory=dict)
    ticks: dict[Any, int] = field(default_factory=dict)  # for every key, or for none


def key_pieces(deltas: Numbered, owner: str, skip: Sequence[int] = ()) -> Iterator[Piece]:
    """The keys, but for the first `skip` of each partition."""
    for partition, delta in deltas:
        first = skip[partition] if skip else 0
        keys = islice(delta.keys, first, None)
        for part in slices([range(first, len(delta.values))]):
            yield "keys", partition, _encode_keys(list(islice(keys, len(list(part)))), owner)


def value_pieces(deltas: Numbered, owner: str) -> Iterator[Piece]:
    for partition, delta in deltas:
        ticks = iter(delta.ticks)
        for part in slices([delta.values], 1 if delta.are_batches else 16):  # a batch is large
            columns = (values := list(part)), list(islice(ticks, len(values)))
            yield "values", partition, codec.encode(columns, f"the state of {owner}")
        for part in slices([delta.removed]):
            yield "removed", partition, _encode_keys(list(part), owner)


def pack(pieces: Iterable[Piece], blob_bytes: float) -> Iterator[bytes]:
    """Blobs of about `blob_bytes`."""
    packed, size = [], 0
    for piece in pieces:
        packed.append(piece)
        if (size := size + len(piece[2])) > blob_bytes:
            yield codec.encode(packed, "state")
            packed, size = [], 0
    if packed:
        yield codec.encode(packed, "state")


def decode_table(
    blobs: Iterable[bytes],
    owner: str,
    loads: codec.Loads = pickle.loads,
    wanted: Callable[[list[Any]], list[bool]] | None = None,
) -> Table:
    what, table = f"the saved state of {owner}", Table()
    waiting: defaultdict[int, deque[Any]] = defaultdict(deque)
    for blob in blobs:
        for kind, partition, piece in paced(codec.decode(blob, what, loads)):
            content = codec.decode(piece, what, loads)
            if kind == "keys":
                waiting[partition] += content
            elif kind == "values":
                values, ticks = content
                keys = list(map(deque.popleft, repeat(waiting[partition], len(values))))
                if wanted:
                    mask = wanted(keys)
                    keys, values, ticks = (list(compress(c, mask)) for c in (keys, values, ticks))
                table.values.update(zip(keys, values, strict=True))
                table.ticks.update(zip(keys, ticks, strict=False))
            else:
                for key in content:
                    table.values.pop(key, None)
                    table.ticks.pop(key, None)
    return table


def _encode_keys(keys: list[Any], owner: str) -> bytes:
    what = f"the state of {owner}"
    piece = codec.encode(keys, what, is_tree=type(keys[0]) is str)
    if type(keys[0]) is not str and codec.decode(codec.encode(keys[0], what), what) != keys[0]:
        raise CheckpointError(
            f"{what} cannot be checkpointed: its key {keys[0]!r} does not equal a copy of itself"
        )
    return piece

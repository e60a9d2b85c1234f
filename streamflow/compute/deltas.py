"""Deltas, in which any operator saves its state. Each sets some keys and removes others."""

from collections.abc import Collection, Iterable
from typing import Any

from streamflow.core import codec
from streamflow.core.lanes import paced, slices


def encode_delta(changed: Collection[tuple[Any, Any]], removed: list[Any], owner: str) -> bytes:
    what = f"the state of {owner}"
    # In pieces, because one big pickle would hold the GIL from start to end.
    pieces = [codec.encode(dict(part), what) for part in slices([changed])]
    return codec.encode((pieces, removed), what)


def decode_deltas(deltas: Iterable[bytes], owner: str) -> dict[Any, Any]:
    what = f"the saved state of {owner}"
    state: dict[Any, Any] = {}
    for delta in deltas:
        pieces, removed = codec.decode(delta, what)
        for piece in paced(pieces):
            state.update(codec.decode(piece, what))
        for key in paced(removed):
            state.pop(key, None)
    return state

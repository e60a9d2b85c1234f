"""Keyed state, and the deltas in which any operator's state is saved."""

from collections.abc import Collection, Iterable
from typing import Any

from streamflow.core import codec
from streamflow.core.lanes import paced, slices


class StatePartition:
    """The committed values of some keys, under the overlay of the batch that is running."""

    def __init__(self, committed: dict[Any, Any]) -> None:
        self.committed = committed
        self.changed: dict[Any, Any] = {}
        self.removed: list[Any] = []

    def commit(self) -> None:
        _apply(self.committed, self.changed.items(), self.removed)
        self.changed, self.removed = {}, []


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
        for piece in pieces:
            _apply(state, codec.decode(piece, what).items(), [])
        _apply(state, (), removed)
    return state


def _apply(state: dict[Any, Any], changed: Collection[tuple[Any, Any]], removed: list[Any]) -> None:
    state.update(paced(changed))
    for key in paced(removed):
        del state[key]

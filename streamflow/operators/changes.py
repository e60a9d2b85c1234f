"""What `.changes()` yields: (key, new value) for a key that changed, (key, None) if it left."""

from collections.abc import Iterator, Mapping
from typing import Any

from streamflow.core.blocks import PairBlock, Partition, RecordBlock
from streamflow.core.lanes import Column, paced
from streamflow.core.values import ATOMS, are_immutable

ABSENT: Any = object()


def changes(before: Mapping[Any, Any], now: Mapping[Any, Any]) -> Partition:
    """`before` has each key that may have changed, with its earlier value or `ABSENT`."""
    keys, values = Column[Any](), Column[Any]()
    for key, old in paced(before.items()):
        new = now.get(key, ABSENT)
        if not same_value(old, new):
            keys.append(key)
            values.append(None if new is ABSENT else new)
    return [PairBlock(keys, RecordBlock(values))]


def same_value(old: Any, new: Any) -> bool:
    """Whether a reader would see no change: NaN is NaN, and an object is the same as its copy."""
    if old is new:  # if it can change, then it could not be copied, and nobody can tell
        return type(new) in ATOMS or are_immutable([new])
    try:
        return _alike(old, new)
    except Exception:  # circular, or not to be taken apart
        return False


def _alike(old: Any, new: Any) -> bool:
    kind = type(old)
    if old is new or kind is not type(new):
        return old is new
    if kind in ATOMS or kind is set or kind is bytearray:
        return bool(old == new or (old != old and new != new))
    if kind is list or kind is tuple:
        return len(old) == len(new) and all(map(_alike, old, new))  # noqa: B912 - slower
    if isinstance(old, dict):
        return old.keys() == new.keys() and all(_alike(old[key], new[key]) for key in old)
    return _alike(_parts(old), _parts(new))  # its own `==` may look at only some of it


def _parts(value: Any) -> list[Any]:
    """What pickling would save of an object."""
    return [list(part) if isinstance(part, Iterator) else part for part in value.__reduce_ex__(4)]

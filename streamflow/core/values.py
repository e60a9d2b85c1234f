"""Value semantics: where a record has two owners, each gets a copy unless it cannot change."""

import copyreg
import dataclasses
import io
import pickle
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from copy import copy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from fractions import Fraction
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address
from itertools import chain
from operator import is_
from pathlib import PurePath
from types import FunctionType, NoneType
from typing import Any
from uuid import UUID

ATOMS = frozenset(
    {NoneType, bool, int, float, complex, str, bytes, frozenset, range, object, re.Match}
    | {date, datetime, time, timedelta, Decimal, Fraction, UUID, IPv4Address, IPv6Address}
)
_SHARED = (type, FunctionType, BaseException)  # many exceptions do not survive pickling
_MAX_DEPTH = 16  # anything deeper, or circular, is copied


class Unchanging:
    """A base for our own records that are never copied."""


class ResultIterable[T](list[T]):
    """The values of one key, as `groupByKey` and `cogroup` give them."""

    __slots__ = ()

    @property
    def data(self) -> list[T]:
        return self


_CONTAINERS = frozenset({tuple, list, dict, set, ResultIterable})


def are_immutable(values: Collection[Any]) -> bool:
    """Whether all `values` are atoms, or tuples and frozen dataclasses of such."""
    for _ in range(_MAX_DEPTH):
        kinds = set(map(type, values))
        if kinds <= ATOMS:
            return True
        readers = {kind: read for kind in kinds - ATOMS if (read := _reader_of_parts(kind))}
        if len(readers) < len(kinds - ATOMS):
            return False
        if kinds != {tuple}:
            values = [readers[type(value)](value) for value in values if type(value) in readers]
        values = list(chain.from_iterable(values))
    return False


@lru_cache(maxsize=256)
def _reader_of_parts(kind: Any) -> Callable[[Any], Iterable[Any]] | None:
    """For a type that can change only through its parts, a function that lists them."""
    if issubclass(kind, tuple):
        return iter
    if issubclass(kind, Enum | PurePath | Unchanging):
        return lambda _: ()
    if "__dataclass_params__" in vars(kind) and kind.__dataclass_params__.frozen:
        names = [field.name for field in dataclasses.fields(kind)]
        if not any("__slots__" in vars(base) for base in kind.__mro__):
            return lambda value: vars(value).values()  # which may be more than its fields
        return lambda value: [getattr(value, name, None) for name in names]
    return None


def copy_value(value: Any) -> Any:
    """A deep copy. What cannot be pickled is a handle, such as a lock, and is shared."""
    if type(value) in ATOMS:
        return value
    try:
        return _copy_tree(value, set())
    except Exception:  # also of an object's own methods, which pickling will meet again
        pass
    try:
        return _through_pickle(value)
    except Exception:
        return _copy_around_handles(value)


def copy_values(values: list[Any]) -> list[Any]:
    """Like `copy_value` for each, and several times as fast for rows of atoms."""
    kinds = set(map(type, values))
    if kinds <= ATOMS:
        return values.copy()
    if kinds in ({dict}, {list}):
        parts = chain(values, map(dict.values, values)) if dict in kinds else values
        if ATOMS.issuperset(map(type, chain.from_iterable(parts))):
            return [value.copy() for value in values]
    return list(map(copy_value, values))


def _copy_around_handles(value: Any) -> Any:
    """Containers are data even if they hold a handle. Any other object that holds one is one."""
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(copy_value, value))
    if isinstance(value, Iterator) and not isinstance(value, io.IOBase):
        raise TypeError(f"{value!r} can be read only once, but has two readers; make it a list")
    if not (isinstance(value, dict | set | list | deque) or dataclasses.is_dataclass(value)):
        return value
    duplicate: Any = copy(value)
    if isinstance(value, dict):
        for key, item in value.items():
            duplicate[key] = copy_value(item)
    elif isinstance(value, list | deque):
        duplicate.clear()
        duplicate.extend(map(copy_value, value))
    elif not isinstance(value, set):
        for field in dataclasses.fields(value):
            object.__setattr__(duplicate, field.name, copy_value(getattr(value, field.name, None)))
    return duplicate


class _NoTree(Exception):
    """The value holds one container twice, or what only pickling can copy."""


def _copy_tree(value: Any, seen: set[int]) -> Any:
    # For what JSON could hold, and dataclasses, this is several times faster than pickling.
    kind: Any = type(value)
    if kind not in _CONTAINERS and _reader_of_parts(kind) and are_immutable([value]):
        return value
    if kind is not tuple:
        if id(value) in seen:
            raise _NoTree
        seen.add(id(value))
    if kind not in _CONTAINERS:
        return _copy_row(value, seen)
    if kind in (set, dict) and not (ATOMS.issuperset(map(type, value)) or are_immutable(value)):
        raise _NoTree  # its keys need copying too
    if kind is set or (len(value) > 8 and are_immutable(value.values() if kind is dict else value)):
        return kind(value)  # of a tuple, that is the tuple itself
    if kind is tuple:
        parts = [p if type(p) in ATOMS else _copy_tree(p, seen) for p in value]
        return value if all(map(is_, parts, value)) else tuple(parts)  # noqa: B912 - slower
    duplicate = kind(value)
    for place, part in value.items() if kind is dict else enumerate(value):
        if type(part) not in ATOMS:
            duplicate[place] = _copy_tree(part, seen)
    return duplicate


def _copy_row(value: Any, seen: set[int]) -> Any:
    kind: Any = type(value)
    if not _is_row_class(kind):
        raise _NoTree
    make, arguments, state, *items = value.__reduce_ex__(pickle.HIGHEST_PROTOCOL)
    if type(state) is not dict or any(items) or len(arguments) > 1:
        raise _NoTree
    state = {k: v if type(v) in ATOMS else _copy_tree(v, seen) for k, v in state.items()}
    duplicate = make(*arguments)
    if hasattr(kind, "__setstate__"):
        duplicate.__setstate__(state)
    else:
        vars(duplicate).update(state)
    return duplicate


@lru_cache(maxsize=256)
def _is_row_class(kind: Any) -> bool:
    """A dataclass or a pydantic model that is pickled in the usual way, and is nowhere a key."""
    return (
        (dataclasses.is_dataclass(kind) or hasattr(kind, "__pydantic_fields__"))
        and kind.__hash__ is None
        and kind.__reduce_ex__ is object.__reduce_ex__
        and kind.__reduce__ is object.__reduce__
        and kind not in copyreg.dispatch_table
    )


def _through_pickle(value: Any) -> Any:
    # Several times faster than deepcopy, and it meets a handle before it has built anything.
    buffer = io.BytesIO()
    dumper = _Dumper(buffer, pickle.HIGHEST_PROTOCOL)
    dumper.shared = []
    dumper.dump(value)
    buffer.seek(0)
    loader = _Loader(buffer)
    loader.shared = dumper.shared
    return loader.load()


class _Dumper(pickle.Pickler):
    """Passes by reference what has an identity rather than a value. So local classes work too."""

    shared: list[Any]

    def reducer_override(self, obj: Any) -> Any:
        is_handle = type(obj) in (object, re.Match) or type(obj).__module__.startswith("asyncio.")
        if is_handle or (isinstance(obj, _SHARED) and obj is not _Loader):
            self.shared.append(obj)
            return _Loader, (len(self.shared) - 1,)
        return NotImplemented


class _Loader(pickle.Unpickler):
    shared: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == (__name__, _Loader.__name__):
            return self.shared.__getitem__
        return super().find_class(module, name)

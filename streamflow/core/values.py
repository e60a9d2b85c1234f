"""Value semantics: where a record has two owners, each gets a copy unless it cannot change."""

import io
import pickle
from collections.abc import Collection
from datetime import date, datetime, time, timedelta
from itertools import chain
from types import FunctionType, NoneType
from typing import Any

ATOMS = frozenset(
    {NoneType, bool, int, float, complex, str, bytes, frozenset, range, object}
    | {date, datetime, time, timedelta}
)
_SHARED = (type, FunctionType, BaseException)  # many exceptions do not survive pickling


def are_immutable(values: Collection[Any]) -> bool:
    """Whether all `values` are atoms, or tuples of such at any depth."""
    while True:
        kinds = set(map(type, values))
        others = kinds - ATOMS
        if not others:
            return True
        if not all(issubclass(kind, tuple) for kind in others):
            return False
        tuples = values if others == kinds else [v for v in values if isinstance(v, tuple)]
        values = list(chain.from_iterable(tuples))


def copy_value(value: Any) -> Any:
    """A deep copy. What cannot be pickled is a handle, such as a lock, and is shared."""
    kind = type(value)
    if kind in ATOMS or (kind is tuple and are_immutable(value)):
        return value
    if kind is set or (kind is list and are_immutable(value)):
        return value.copy()
    if kind is dict and are_immutable(value.values()):
        return value.copy()
    try:
        return _through_pickle(value)
    except Exception:
        if kind is list or kind is tuple:
            return kind(map(copy_value, value))
        if kind is dict:
            return {key: copy_value(item) for key, item in value.items()}
        return value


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
        is_handle = type(obj) is object or type(obj).__module__.startswith("asyncio.")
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

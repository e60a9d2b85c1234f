"""What the driver and a worker say to each other, and how they pickle it."""

import copyreg
import dataclasses
import io
import pickle
from collections.abc import Callable, Hashable
from itertools import islice
from types import FunctionType
from typing import Any, NamedTuple

import cloudpickle

from streamflow.core.blocks import PairBlock, RecordBlock, chunks
from streamflow.core.lanes import give_way, paced
from streamflow.executors.definitions import reduce_class, reduce_function
from streamflow.executors.reducers import reduce_dispatcher, reducers
from streamflow.executors.surroundings import Surroundings

type Token = Hashable  # names what a worker keeps: a block, cargo or a class
type Parcel = Any  # a pickle, or a cluster's reference to one


class Request(NamedTuple):
    number: int
    place: tuple[int, int]  # the worker's index, and how many there are
    surroundings: Surroundings | None  # if they have changed
    releases: list[Token]
    introductions: list[tuple[Token, Parcel]]  # of classes and functions, loaded at once
    arrivals: list[tuple[Token, Parcel]]  # loaded at their first use
    tasks: list[bytes]
    deliver: bool
    exports: list[Token]


class Made(NamedTuple):
    """A block in a result. With a parcel, it is on its way to another worker, and is not kept."""

    token: Token
    records: int
    weight: int
    is_fixed: bool
    parcel: Parcel


class Reply(NamedTuple):
    outcome: bytes  # the results, the error or `None`, and the reporters' news
    made: list[Made]
    exports: list[Parcel]


def kept(token: Token) -> Any:
    """Stands in a pickle for what its reader has under `token`."""
    raise NotImplementedError


class Dumper(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self) -> None:
        self.buffer = io.BytesIO()
        self.dispatch_table = copyreg.dispatch_table | reducers()
        super().__init__(self.buffer, pickle.HIGHEST_PROTOCOL)

    def dumps(self, value: object) -> bytes:
        self.dump(value)
        return self.buffer.getvalue()

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is PairBlock and (texts := _joined(obj)):
            return _pairs_of, (texts, obj.values)
        if obj is dataclasses.MISSING:  # a copy would be a field's default
            return getattr, (dataclasses, "MISSING")
        is_definition = kind is FunctionType or isinstance(obj, type)
        if not is_definition or _is_ours(obj):  # cloudpickle takes long to find that out
            return NotImplemented
        if kind is not FunctionType:
            return reduce_class(obj, super().reducer_override)
        if (reduced := reduce_dispatcher(obj)) is not NotImplemented:
            return reduced
        return reduce_function(obj, super().reducer_override)


def _is_ours(definition: Any) -> bool:
    module = definition.__module__ or ""
    return module.startswith("streamflow.") and "<" not in definition.__qualname__


def _joined(block: PairBlock) -> list[str]:
    """Keys that are all text travel several times faster like this."""
    texts = []
    for keys in chunks(islice(block.keys, len(block))):
        if set(map(type, keys)) != {str} or (text := "\0".join(keys)).count("\0") >= len(keys):
            return []
        texts.append(text)
    return texts


def _pairs_of(texts: list[str], values: RecordBlock) -> PairBlock:
    keys: list[str] = []
    for text in paced(texts):
        keys += text.split("\0")
    return PairBlock(keys, values)


class Loader(pickle.Unpickler):
    def __init__(self, data: bytes, find: Callable[[Token], Any]) -> None:
        super().__init__(_PacedBytes(data) if len(data) > 1 << 17 else io.BytesIO(data))
        self._find = find

    def find_class(self, module: str, name: str) -> Any:
        return self._find if (module, name) == _KEPT else super().find_class(module, name)


class _PacedBytes(io.BytesIO):
    """Unpickling holds the GIL, but for where it reads the next 64 KiB."""

    def read(self, size: int | None = -1) -> bytes:
        give_way()
        return super().read(size)


_KEPT = (__name__, kept.__name__)

"""Pickling on the driver, which leaves out what workers keep: blocks, cargo and classes."""

import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import count
from types import FunctionType
from typing import Any

from streamflow.core.cargo import Cargo
from streamflow.core.held import HeldBlock
from streamflow.executors.wire import Dumper, Parcel, Token, kept

_UNPICKLABLE = "streamflow: records and functions that go to workers must be picklable"


@dataclass(eq=False)
class Packed:
    parcel: Parcel
    cargo: list[Cargo] = field(default_factory=list)  # that it refers to, as it does `blocks`
    blocks: list[Any] = field(default_factory=list)
    token: Token = None


class Packer:
    """Each piece of cargo is pickled once. `release` is told, from any thread, when one is gone."""

    def __init__(self, wrap: Callable[[bytes], Parcel], release: Callable[[Token], None]) -> None:
        self._wrap, self._release = wrap, release
        self._lock = threading.RLock()
        self._tokens = count()
        self._packed: dict[int, Packed] = {}  # by the original's id
        self._begun: set[int] = set()
        self._originals = weakref.WeakValueDictionary[Token, Any]()
        # Records may carry a script's class to any worker, so all of them are given these.
        self.introductions: dict[Token, Packed] = {}

    def task(self, task: Callable[[], Any]) -> Packed:
        try:
            packed = _Dumper(self, None).pack(task)
        except Exception as error:
            error.add_note(_UNPICKLABLE)
            raise
        for cargo in self.all_cargo(packed):
            cargo._check()
        return packed

    def cargo(self, original: object) -> Packed:
        if packed := self._packed.get(id(original)):
            return packed
        with self._lock:
            return self._packed.get(id(original)) or self._pack(original)

    def all_cargo(self, packed: Packed) -> Iterator[Cargo]:
        for original in packed.cargo:
            yield original
            yield from self.all_cargo(self.cargo(original))

    def original(self, token: Token) -> Any:
        return self._originals[token]

    def _pack(self, original: Any) -> Packed:
        if id(original) in self._begun:
            raise TypeError("a broadcast or an accumulator holds a class whose methods use it")
        is_cargo = isinstance(original, Cargo)
        dumper = _Dumper(self, root := original._for_workers() if is_cargo else original)
        self._begun.add(id(original))
        try:
            # The list is pickled last, by when it has been filled.
            packed = dumper.pack((root, dumper.named))
        except Exception as error:
            raise original._explain(error) if is_cargo else error from None
        finally:
            self._begun.remove(id(original))
        packed.parcel, packed.token = self._wrap(packed.parcel), next(self._tokens)
        self._packed[id(original)], self._originals[packed.token] = packed, original
        if not is_cargo:
            self.introductions[packed.token] = packed
        weakref.finalize(original, _forget, weakref.ref(self), id(original)).atexit = False
        for kind in dumper.classes:
            self.cargo(kind)
        return packed


def _forget(reference: weakref.ref[Packer], original: int) -> None:
    if packer := reference():
        token = packer._packed.pop(original).token
        packer.introductions.pop(token, None)
        packer._release(token)


class _Dumper(Dumper):
    """Of a task, or of the cargo `root`. That takes classes along, as they are by now."""

    def __init__(self, packer: Packer, root: object) -> None:
        super().__init__()
        self._packer, self._root = packer, root
        self._packed = Packed(b"")
        self.classes: list[type] = []  # that a worker cannot import
        self.named: list[Any] = []  # those, and such functions, at the top of their script

    def pack(self, value: object) -> Packed:
        self._packed.parcel = self.dumps(value)
        return self._packed

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, Cargo) and obj is not self._root:
            self._packed.cargo.append(obj)
            return kept, (self._packer.cargo(obj).token,)
        if isinstance(obj, HeldBlock):
            self._packed.blocks.append(obj)
            return kept, (obj.token,)
        reduced = super().reducer_override(obj)
        if reduced is not NotImplemented and isinstance(obj, type | FunctionType):
            if isinstance(obj, type):
                if self._root is None:
                    return kept, (self._packer.cargo(obj).token,)
                self.classes.append(obj)
            if getattr(sys.modules.get(obj.__module__), obj.__qualname__, None) is obj:
                self.named.append(obj)
        return reduced

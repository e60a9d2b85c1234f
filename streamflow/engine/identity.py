"""Telling a job's stateful operators from one another, across edits of the program.

A checkpoint holds no functions, only digests. Whether a function has changed goes by the names,
constants and operators that it uses, and not by its bytecode, which changes with every Python.
"""

import dataclasses
import dis
import hashlib
import operator
import re
import reprlib
from collections.abc import Iterator, Sized
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, MethodType
from typing import Any

from streamflow.compute.plan import Plan
from streamflow.compute.streams import (
    Awaited,
    Derived,
    Input,
    Stateful,
    Stream,
    ancestry,
    sources_of,
)
from streamflow.core.cargo import Cargo

_CONSTANTS = (bool, int, float, str, bytes)
_SETTINGS = (*_CONSTANTS, tuple, list, set, frozenset, dict, range, Enum, PurePath, re.Pattern)
_GETTERS = (operator.itemgetter, operator.attrgetter, operator.methodcaller)

_in_full = reprlib.Repr()  # which, unlike `repr`, lists a set in one order
_in_full.maxtuple = _in_full.maxlist = _in_full.maxset = _in_full.maxfrozenset = 1000
_in_full.maxdict = _in_full.maxstring = _in_full.maxother = 1000
_in_full.maxlevel = 2


@dataclass(frozen=True, slots=True)
class Identity:
    operator: str
    length: int
    slide: int
    shape: str
    functions: frozenset[int]  # its own
    traits: frozenset[int]  # the sources and functions above it, and what they all close over

    def __str__(self) -> str:
        window = f" over {self.length} batches, every {self.slide}" if self.length else ""
        return f"{self.operator}{window} {self.shape}".rstrip()

    def likeness(self, other: Identity) -> float:
        return len(self.traits & other.traits) / len(self.traits | other.traits)


def identify(node: Stateful) -> Identity:
    own = _functions_in(node.start)
    functions, traits = list(own), set()
    for stream in ancestry([node]):
        functions += _functions_of(stream)
        if isinstance(stream, Input):
            traits.add(stream.id)
        elif isinstance(stream, Stateful) and stream is not node:
            traits.add(f"{stream.site.operator} {stream.length}")
    for function in functions:
        traits.update(_traits(function, depth=3))
    fingerprints = (_digest(_fingerprint(function)) for function in own)
    return Identity(
        node.site.operator,
        node.length,
        node.slide,
        node.shape,
        frozenset(fingerprints),
        frozenset(map(_digest, traits)),
    )


def signature(stream: Stream, label: str) -> int:
    """The same for as long as `label` is, and the code of `stream` and of all above it."""
    functions = [function for each in ancestry([stream]) for function in _functions_of(each)]
    settings = [repr(held) for f in functions for held in _held_by(f) if type(held) in _CONSTANTS]
    words = [label, *sources_of([stream]), *map(_fingerprint, functions), *settings]
    return _digest(" ".join(words))


def _functions_of(stream: Stream) -> list[Any]:
    return _functions_in(_machinery_of(stream))


def cargo_of(streams: list[Stream]) -> Iterator[Cargo]:
    """The functions of `streams` that will go to workers, as far as they are known by now."""
    for stream in ancestry(streams):
        machinery = stream.on_workers if isinstance(stream, Awaited) else _machinery_of(stream)
        yield from (part for part in _parts_of(machinery) if isinstance(part, Cargo))


def _machinery_of(stream: Stream) -> Any:
    match stream:
        case Derived():
            return stream.derive
        case Stateful():
            return stream.start
        case Awaited():
            return stream.open
    return None


def _functions_in(machinery: Any) -> list[Any]:
    """The users' functions that one of our own closures or partials holds."""
    return [part for part in _parts_of(machinery) if callable(part) and not _is_machinery(part)]


def _parts_of(machinery: Any) -> Iterator[Any]:
    seen, unvisited = set(), [machinery]
    while unvisited:
        if id(item := unvisited.pop()) in seen or isinstance(item, Plan):
            continue
        seen.add(id(item))
        yield item
        if isinstance(item, tuple):
            unvisited += item
        elif _is_machinery(item) and dataclasses.is_dataclass(item):
            unvisited += [getattr(item, field.name) for field in dataclasses.fields(item)]
        elif _is_machinery(item):
            unvisited += _held_by(item)


def _is_machinery(item: Any) -> bool:
    return not _is_users(item.func if isinstance(item, partial) else item)


def _is_users(function: Any) -> bool:
    return not (getattr(function, "__module__", None) or "").startswith("streamflow.")


def _held_by(function: Any) -> list[Any]:
    if isinstance(function, partial):
        return [function.func, *function.args, *function.keywords.values()]
    if not isinstance(function, FunctionType):
        return []
    held = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # a variable that has no value yet
            held.append(cell.cell_contents)
    return held


def _traits(function: Any, depth: int) -> Iterator[str]:
    """These are only compared for likeness, so they may be fine and unsteady."""
    yield (fingerprint := _fingerprint(function))
    if isinstance(function, FunctionType):
        yield " ".join(_instructions(function.__code__))
    bound = [getattr(function, name, None) for name in ("__self__", "__func__")]
    for held in [*_held_by(function), *bound] if depth else ():
        if callable(held):
            yield from _traits(held, depth - 1)
        elif isinstance(held, _SETTINGS) and not (isinstance(held, Sized) and len(held) > 1000):
            with suppress(KeyError, RuntimeError):  # the host may be changing it just now
                yield f"{fingerprint} {_in_full.repr(held)}"


def _instructions(code: CodeType) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if isinstance(value := instruction.argval, CodeType):
            yield from _instructions(value)
        else:
            yield f"{instruction.opname} {_in_full.repr(value)}"


def _fingerprint(function: Any) -> str:
    while isinstance(function, partial | MethodType):
        function = function.func if isinstance(function, partial) else function.__func__
    if isinstance(function, FunctionType):
        return " ".join(sorted(set(_words(function.__code__)) - {repr(function.__doc__)}))
    if isinstance(function, _GETTERS):
        return repr([part for part in function.__reduce__()[1] if isinstance(part, _CONSTANTS)])
    return str(getattr(function, "__qualname__", type(function).__qualname__))


def _words(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for instruction in dis.get_instructions(code):
        name, value = instruction.opname, instruction.argval
        if isinstance(value, CodeType):
            yield from () if value.co_name == "__annotate__" else _words(value)
        elif name in ("LOAD_CONST", "LOAD_SMALL_INT"):
            # Compilers differ in which slices they make constants, and add bools of their own.
            parts = [value.start, value.stop, value.step] if isinstance(value, slice) else [value]
            yield from (repr(part) for part in parts if type(part) in (int, float, str, bytes))
        elif name == "COMPARE_OP":
            yield value
        elif name == "BINARY_OP" and instruction.argrepr != "[]":
            yield instruction.argrepr


def _digest(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:4])

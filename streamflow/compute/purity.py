"""Telling from its bytecode that a function only computes, so that a call can be left out."""

import dis
import io
import pickle
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NoReturn

PLAIN_TYPES = frozenset({bool, int, float, str, bytes, tuple, list, dict, set, frozenset})
# None of these has an effect, or looks at its caller.
BUILT_INS = frozenset(
    {kind.__name__ for kind in PLAIN_TYPES}
    | {"abs", "all", "any", "divmod", "isinstance", "len", "max", "min", "pow", "round", "sum"}
    | {"enumerate", "filter", "map", "range", "reversed", "sorted", "zip"}
)
_ATTRIBUTES = frozenset(name for kind in PLAIN_TYPES for name in dir(kind) if name[0] != "_")


def is_pure(function: Callable[..., Any]) -> bool:
    """Whether it can reach nothing but its arguments, as long as those are of `PLAIN_TYPES`."""
    return (
        type(function) is FunctionType
        and not (function.__closure__ or function.__kwdefaults__)
        and all(
            type(default) in (type(None), int, float) for default in function.__defaults__ or ()
        )
        and (names := _globals_read(function.__code__)) is not None
        and names <= BUILT_INS
        and not any(name in function.__globals__ for name in names)
    )


def plain_bytes(value: Any) -> bytes:
    """Tells 1 from 1.0, and 0.0 from -0.0. Raises unless all of `value` is of plain types."""
    _PlainPickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, obj: Any) -> NoReturn:  # which plain types do not come to
        raise TypeError(f"{type(obj)} is not plain")


@lru_cache(maxsize=1024)
def _globals_read(code: CodeType) -> frozenset[str] | None:
    """`None` if it does anything else with a name, but for reading a plain type's attribute."""
    names = set[str]()
    for instruction in dis.get_instructions(code):
        operation, value = instruction.opname, instruction.argval
        if isinstance(value, CodeType):
            if (inner := _globals_read(value)) is None:
                return None
            names |= inner
        elif operation == "LOAD_GLOBAL":
            names.add(value)
        elif operation == "LOAD_BUILD_CLASS" or (
            instruction.opcode in dis.hasname
            and not (operation == "LOAD_ATTR" and value in _ATTRIBUTES)
        ):
            return None
    return frozenset(names)

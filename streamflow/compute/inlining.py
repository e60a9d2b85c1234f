"""Writing a simple lambda's body into a fused loop, which saves a call for every record.

Simple means built from parameters, constants, tuples, attributes, subscripts and operators. Such a
body names nothing outside itself and calls nothing, so it means the same wherever it stands.
"""

import dis
import inspect
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType, TracebackType
from typing import Any


def inline(function: Callable[..., Any], *arguments: str) -> str | None:
    """An expression that does what calling `function` on the named variables does, if simple."""
    if type(function) is not FunctionType or function.__code__.co_name != "<lambda>":
        return None
    return _checked_body(function.__code__, arguments)


@lru_cache(maxsize=1024)
def returns_pair(code: CodeType) -> bool:
    """Whether an inlined body is of the form `(a, b)`."""
    return _instructions(code)[-2] == ("BUILD_TUPLE", "2")


def add_frame(traceback: TracebackType, function: Callable[..., Any]) -> None:
    """Put the frame that an inlined function would have had below `traceback`'s first."""
    code = function.__code__
    stand_in = compile("currentframe()", code.co_filename, "eval").replace(co_name=code.co_name)
    frame = eval(stand_in, {"currentframe": inspect.currentframe})
    traceback.tb_next = TracebackType(traceback.tb_next, frame, -1, code.co_firstlineno)


@lru_cache(maxsize=1024)
def _checked_body(code: CodeType, arguments: tuple[str, ...]) -> str | None:
    parameters = code.co_varnames
    if not code.co_argcount == len(parameters) == len(arguments):
        return None
    body = _body(code, {name: name for name in parameters})
    if body is None:
        return None
    # Bytecode changes with every Python. A reading of it counts only if it compiles to the same.
    again = eval(f"lambda {', '.join(parameters)}: {body}", {}).__code__
    if _instructions(again) != _instructions(code):
        return None
    return _body(code, dict(zip(parameters, arguments, strict=True)))


def _instructions(code: CodeType) -> list[tuple[str, str]]:
    return [(each.opname, repr(each.argval)) for each in dis.get_instructions(code)]


def _body(code: CodeType, names: dict[str, str]) -> str | None:
    stack: list[str] = []
    for instruction in dis.get_instructions(code):
        operation, value = instruction.opname, instruction.argval
        if operation.startswith("LOAD_FAST"):
            stack += [names[name] for name in (value if isinstance(value, tuple) else [value])]
        elif operation in ("LOAD_CONST", "LOAD_SMALL_INT") and not isinstance(value, CodeType):
            stack.append(f"({value!r})")
        elif operation == "BUILD_TUPLE" and value:
            stack[-value:] = [f"({', '.join(stack[-value:])},)"]
        elif operation == "LOAD_ATTR":
            stack[-1] += f".{value}"
        elif operation == "BINARY_SUBSCR" or (operation, instruction.argrepr) == (
            "BINARY_OP",
            "[]",
        ):
            stack[-2:] = [f"{stack[-2]}[{stack[-1]}]"]
        elif operation in ("BINARY_OP", "COMPARE_OP"):
            symbol = instruction.argrepr if operation == "BINARY_OP" else value
            stack[-2:] = [f"({stack[-2]} {symbol} {stack[-1]})"]
        elif operation not in ("RESUME", "RETURN_VALUE"):
            return None
    return stack[-1]

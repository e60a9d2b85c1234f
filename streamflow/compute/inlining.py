"""Writing a simple lambda's body into a fused loop, which saves a call for every record.

Simple means built from parameters, globals, constants, tuples, attributes, subscripts, operators,
and calls of a few built-ins and of the methods of text and dicts. Such a body means the same
wherever it stands. Other calls may not: pandas' `query` and warnings look at their caller's frame.
"""

import dis
import inspect
from collections.abc import Callable
from functools import lru_cache
from types import CodeType, FunctionType, TracebackType
from typing import Any, NamedTuple

from streamflow.compute.purity import BUILT_INS

_METHODS = frozenset({*dir(str), "decode", "get", "items", "keys", "values"})


class Body(NamedTuple):
    expression: str
    pair: tuple[str, str] | None  # if it is of the form `(a, b)`
    has_calls: bool  # or it changes nothing


def inline(function: Callable[..., Any], scope: str, *arguments: str) -> Body | None:
    """What does the same as calling `function` on the named variables, if that is simple.

    The variable `scope` is to hold the function's globals.
    """
    if type(function) is not FunctionType or (code := function.__code__).co_name != "<lambda>":
        return None
    own = frozenset(name for name in code.co_names if name in function.__globals__)
    return None if own & BUILT_INS else _checked_body(code, own, scope, arguments)


def add_frame(traceback: TracebackType, function: Callable[..., Any]) -> None:
    """Put the frame that an inlined function would have had below `traceback`'s first."""
    code = function.__code__
    stand_in = compile("currentframe()", code.co_filename, "eval").replace(co_name=code.co_name)
    frame = eval(stand_in, {"currentframe": inspect.currentframe})
    traceback.tb_next = TracebackType(traceback.tb_next, frame, -1, code.co_firstlineno)


@lru_cache(maxsize=1024)
def _checked_body(
    code: CodeType, own: frozenset[str], scope: str, arguments: tuple[str, ...]
) -> Body | None:
    parameters = code.co_varnames
    if not code.co_argcount == len(parameters) == len(arguments):
        return None
    body = _body(code, {name: name for name in (*own, *parameters)})
    if body is None:
        return None
    # Bytecode changes with every Python. A reading of it counts only if it compiles to the same.
    again = eval(f"lambda {', '.join(parameters)}: {body.expression}", {}).__code__
    if _instructions(again) != _instructions(code):
        return None
    in_scope = {name: f"{scope}[{name!r}]" for name in own}
    return _body(code, in_scope | dict(zip(parameters, arguments, strict=True)))


def _instructions(code: CodeType) -> list[tuple[str, str]]:
    return [(each.opname, repr(each.argval)) for each in dis.get_instructions(code)]


def _body(code: CodeType, names: dict[str, str]) -> Body | None:
    stack: list[str] = []
    pair, has_calls = ("", "", ""), False
    for instruction in dis.get_instructions(code):
        operation, value = instruction.opname, instruction.argval
        if operation.startswith("LOAD_FAST"):
            stack += [names[name] for name in (value if isinstance(value, tuple) else [value])]
        elif operation in ("LOAD_CONST", "LOAD_SMALL_INT") and not isinstance(value, CodeType):
            stack.append(f"({value!r})")
        elif operation == "LOAD_GLOBAL" and (value in BUILT_INS or value in names):
            stack.append(names.get(value, value))
        elif operation == "BUILD_TUPLE" and value:
            parts = stack[-value:]
            stack[-value:] = [f"({', '.join(parts)},)"]
            pair = (stack[-1], parts[0], parts[1]) if value == 2 else pair
        elif operation == "LOAD_ATTR":
            stack[-1] += f".{value}"
        elif operation == "CALL":
            function, *arguments = stack[-value - 1 :]
            if function not in BUILT_INS and function.rpartition(".")[2] not in _METHODS:
                return None
            stack[-value - 1 :], has_calls = [f"{function}({', '.join(arguments)})"], True
        elif operation == "BINARY_OP" and instruction.argrepr == "[]":
            if stack[-2].strip("()").isdigit():  # the compiler would warn of it
                return None
            stack[-2:] = [f"{stack[-2]}[{stack[-1]}]"]
        elif operation in ("BINARY_OP", "COMPARE_OP"):
            symbol = instruction.argrepr if operation == "BINARY_OP" else value
            stack[-2:] = [f"({stack[-2]} {symbol} {stack[-1]})"]
        elif operation == "CONTAINS_OP":
            stack[-2:] = [f"({stack[-2]} {'not in' if value else 'in'} {stack[-1]})"]
        elif operation not in ("RESUME", "RETURN_VALUE", "PUSH_NULL"):
            return None
    return Body(stack[-1], pair[1:] if pair[0] == stack[-1] else None, has_calls)

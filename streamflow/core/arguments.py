"""Argument checks, so that a mistake fails on the line that makes it."""

import codecs
import inspect
import math
from annotationlib import Format
from collections.abc import Callable
from datetime import timedelta
from types import FunctionType
from typing import Any

type Duration = float | timedelta


def seconds(name: str, duration: Duration, *, least: float = 0.001) -> float:
    if isinstance(duration, timedelta):
        duration = duration.total_seconds()
    if isinstance(duration, bool) or not isinstance(duration, int | float):
        raise TypeError(f"{name} must be a number of seconds or a timedelta, not {duration!r}")
    if not (least <= duration and math.isfinite(duration)):
        raise ValueError(f"{name} must be finite and at least {least:g} s, not {duration!r}")
    return duration


def integer(name: str, value: int, *, least: int = 1, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, int):
        raise TypeError(f"{name} must be an int, not {value!r}")
    if not least <= value <= most:
        allowed = f"at least {least}" + ("" if most == math.inf else f" and at most {most}")
        raise ValueError(f"{name} must be {allowed}, not {value}")
    return value


def non_negative(name: str, value: float) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and at least 0, not {value!r}")
    return value


def positive(name: str, value: float) -> float:
    if not non_negative(name, value):
        raise ValueError(f"{name} must be above 0; for no limit, pass None")
    return value


def errors(name: str, kinds: Any) -> tuple[type[Exception], ...]:
    listed = tuple(kinds) if isinstance(kinds, tuple | list) else (kinds,)
    if not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in listed):
        raise TypeError(f"{name} must be a class of exception, or a tuple of them, not {kinds!r}")
    return listed


def instance(name: str, value: object, kind: type, remedy: str = "") -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be of type {kind.__name__}, not {value!r}{remedy}")


def encoding(name: str) -> str:
    """The standard name of a text encoding."""
    "".encode(name)  # raises for any other codec
    return codecs.lookup(name).name


def is_async(function: Callable[..., Any]) -> bool:
    return any(
        inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate)
        for candidate in (function, type(function).__call__)
    )


def connector(name: str, value: object, contract: type, remedy: str) -> None:
    """Check that `value` is a `contract`, with each method async or plain as it is there."""
    instance(name, value, contract, remedy)
    for method, declared in inspect.getmembers(contract, inspect.isfunction):
        if is_async(declared) != is_async(getattr(value, method)):
            kind = "an async def" if is_async(declared) else "a plain def"
            raise TypeError(f"{type(value).__name__}.{method} must be {kind}")


def signature_of(function: Callable[..., Any]) -> inspect.Signature:
    # Its annotations may name what is imported only for a type checker.
    return inspect.signature(function, follow_wrapped=False, annotation_format=Format.STRING)


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether `function` takes `count` positional arguments, as far as it tells."""
    code = function.__code__ if type(function) is FunctionType else None
    if code and (code.co_argcount, code.co_kwonlyargcount) == (count, 0):
        return True  # quickly, because code in `transform` asks in every batch
    try:
        signature = signature_of(function)
    except ValueError:  # many built-ins have no signature
        return True
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True

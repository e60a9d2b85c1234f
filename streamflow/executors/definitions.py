"""Pickling a script's functions, classes and types, where cloudpickle would lose part of them.

Annotations, bounds and aliases are evaluated on first use, and may name what is never imported.
"""

import functools
import inspect
import sys
from annotationlib import Format, ForwardRef, call_evaluate_function, get_annotations
from collections.abc import Callable
from contextlib import suppress
from enum import EnumType
from types import FunctionType
from typing import Any, NewType, ParamSpec, TypeAliasType, TypeVar, TypeVarTuple

import cloudpickle

from streamflow.core.cargo import scripts

type Reduce = Callable[[Any], Any]  # cloudpickle's; `NotImplemented` if workers can import it

_STARS = {TypeVar: "", TypeVarTuple: "*", ParamSpec: "**"}


def reduce_function(function: FunctionType, reduce: Reduce) -> Any:
    try:
        return reduce(function)
    except Exception:  # if not from its annotations, it comes again
        return reduce(_with_forward_references(function))


def reduce_class(kind: type, reduce: Reduce) -> Any:
    if (reduced := reduce(kind)) is NotImplemented or len(reduced) == 2:
        return reduced
    if rebuild := getattr(kind, "model_rebuild", None):  # pydantic's, which may have waited
        rebuild(raise_errors=False)
        reduced = reduce(kind)
    _, arguments, (attributes, _), *_ = reduced
    if kind.__annotate__:
        attributes["__annotations__"] = get_annotations(kind, format=Format.FORWARDREF)
    if (slots := vars(kind).get("__slots__")) and not isinstance(kind, EnumType):
        arguments[3]["__slots__"] = slots  # they cannot be added afterwards
    return reduced


def _with_forward_references(function: FunctionType) -> FunctionType:
    twin = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
        function.__kwdefaults__,
    )
    functools.update_wrapper(twin, function)
    twin.__dict__ = function.__dict__
    twin.__annotations__ = get_annotations(function, format=Format.FORWARDREF)
    return twin


def _reduce_alias(alias: Any) -> Any:
    """As its `type` statement and the names in that, which may include its own."""
    evaluate = alias.evaluate_value
    if _is_shared(alias):
        return alias.__reduce__()
    if type(evaluate) is not FunctionType:
        make = functools.partial(TypeAliasType, type_params=alias.__type_params__)
        return make, (alias.__name__, alias.__value__)
    parameters = [_STARS[type(each)] + each.__name__ for each in alias.__type_params__]
    head = alias.__name__ + (f"[{', '.join(parameters)}]" if parameters else "")
    statement = f"type {head} = {call_evaluate_function(evaluate, Format.STRING)}"
    used = inspect.getclosurevars(evaluate)
    names = {**used.globals, **used.nonlocals}
    return _alias, (statement, alias.__name__, alias.__module__), names, None, None, _give_names


def _alias(statement: str, name: str, module: str) -> Any:
    exec(statement, names := {"__name__": module})
    return names[name]


def _give_names(alias: Any, names: dict[str, Any]) -> None:
    alias.evaluate_value.__globals__.update(names)


def _reduce_new_type(new: Any) -> Any:
    return new.__reduce__() if _is_shared(new) else (NewType, (new.__name__, new.__supertype__))


def _reduce_variable(variable: Any) -> Any:
    if type(variable) is TypeVar:
        with suppress(Exception):  # from its bound
            return cloudpickle.Pickler.dispatch_table[TypeVar](variable)
    return type(variable), (variable.__name__,)


def _is_shared(named: Any) -> bool:
    module = named.__module__
    return module not in scripts() and getattr(sys.modules.get(module), named.__name__, 0) is named


TYPE_REDUCERS: dict[type, Reduce] = dict.fromkeys(_STARS, _reduce_variable) | {
    ForwardRef: lambda name: (ForwardRef, (name.__forward_arg__,)),  # without all of its globals
    NewType: _reduce_new_type,
    TypeAliasType: _reduce_alias,
}

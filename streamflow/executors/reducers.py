"""How to pickle the things in users' functions that cloudpickle gets wrong, or refuses."""

import functools
import marshal
import random
import sys
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from streamflow.core.cargo import Cargo, scripts
from streamflow.executors.definitions import TYPE_REDUCERS

_CLOUDPICKLES = dict(cloudpickle.Pickler.dispatch_table)


def reducers() -> dict[type, Callable[[Any], Any]]:
    """A plain dict, which is quicker than cloudpickle's chain of them."""
    if numpy := sys.modules.get("numpy.random"):
        return _REDUCERS | {numpy.RandomState: _reduce_dice}
    return _REDUCERS


def reduce_dispatcher(function: FunctionType) -> Any:
    """`NotImplemented`, unless it is a `singledispatch` function that workers cannot import."""
    if function.__code__ is not _DISPATCHER_CODE or _is_importable(function):
        return NotImplemented
    registry = dict(function.registry)  # type: ignore[attr-defined]
    return functools.singledispatch, (registry[object],), registry, None, None, _register


def _register(dispatcher: Any, registry: dict[type, Any]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)


def _reduce_dice(dice: Any) -> Any:
    """`from random import random` is a method of the shared generator. Each worker has its own."""
    for module in filter(None, map(sys.modules.get, ("random", "numpy.random"))):
        if dice is module.shuffle.__self__:
            return _dice_of, (module,)
    return dice.__reduce__()


def _dice_of(module: ModuleType) -> Any:
    return module.shuffle.__self__


def _reduce_cache(cached: Any) -> Any:
    if _is_importable(cached):
        return cached.__qualname__
    return _cached, (cached.__wrapped__, cached.cache_parameters())


def _cached(function: Callable[..., Any], parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def _reduce_module(module: ModuleType) -> Any:
    """Of a script, all but its contexts, RDDs and streams."""
    if module.__name__ not in scripts():
        return _CLOUDPICKLES[ModuleType](module)
    names = {
        name: value
        for name, value in vars(module).items()
        if not name.startswith("__")
        and (isinstance(value, Cargo) or not type(value).__module__.startswith("streamflow."))
    }
    return ModuleType, (module.__name__,), names


def _is_importable(function: Any) -> bool:
    return function.__module__ not in scripts() and "<" not in function.__qualname__


_DISPATCHER_CODE = functools.singledispatch(repr).__code__  # type: ignore[attr-defined]
_REDUCERS = {
    **_CLOUDPICKLES,
    **TYPE_REDUCERS,
    CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),  # with its file's name
    ModuleType: _reduce_module,
    random.Random: _reduce_dice,
    type(functools.cache(repr)): _reduce_cache,
    functools.cached_property: lambda p: (type(p), (p.func,), {"attrname": p.attrname}),
}

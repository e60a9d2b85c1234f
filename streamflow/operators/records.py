"""Operators that look at one record, or one partition, at a time."""

import os
import shlex
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from operator import itemgetter
from typing import Any

from streamflow.compute.plan import Plan, Stages, Transformation, in_place, narrow
from streamflow.compute.steps import Step, StepKind
from streamflow.compute.task import Pipe, count_pipe
from streamflow.core import arguments
from streamflow.core.blame import Site, UserFunction, user_function
from streamflow.core.blocks import RecordBlock
from streamflow.core.lanes import paced

_PARAMETERS = {"mapValues": "value", "flatMapValues": "value", "partition": "iterator"}
_KEEP_KEYS = ("filter", "mapValues", "flatMapValues")


def each(
    kind: StepKind, f: Callable[[Any], Any], keeps_keys: bool = False, operator: str = ""
) -> Transformation:
    """Apply a user's function. `operator` is the name in errors, if that is not `kind`."""
    function = user_function(operator or kind, f, _PARAMETERS.get(kind, "record"))
    return narrow(Step(kind, function), keeps_keys or kind in _KEEP_KEYS)


def built_in(
    site: Site, kind: StepKind, function: Callable[[Any], Any], keeps_keys: bool = False
) -> Transformation:
    return narrow(Step(kind, UserFunction(function, site)), keeps_keys or kind in _KEEP_KEYS)


def keys(site: Site) -> Transformation:
    return built_in(site, "map", itemgetter(0))


def values(site: Site) -> Transformation:
    return built_in(site, "map", itemgetter(1))


def under_one_key(site: Site) -> Transformation:
    return built_in(site, "map", lambda record: (None, record))


def as_keys(site: Site) -> Transformation:
    return built_in(site, "map", lambda record: (record, None))


def with_index(function: UserFunction, keeps_keys: bool = False) -> Transformation:
    """Apply `function(index, records)` to each partition."""

    def arrange(_: Stages, pipes: list[Pipe]) -> list[Pipe]:
        return [pipe.through(function.site, _call, function, n) for n, pipe in enumerate(pipes)]

    return lambda parent: in_place(function.site.operator, parent, arrange, keeps_keys)


def _call(function: UserFunction, *args: Any) -> Any:
    return function.call(*args)


def glom() -> Transformation:
    return built_in(Site.of_caller("glom"), "partition", lambda records: [list(records)])


def count(parent: Plan) -> Plan:
    """One record: the number of records."""

    def arrange(stages: Stages, pipes: list[Pipe]) -> list[Pipe]:
        return [Pipe([RecordBlock([sum(stages.glance(pipes, count_pipe))])])]

    return Plan("count", [parent], 1, arrange)


def pipe(command: str, env: Mapping[str, str] | None, check: bool) -> Transformation:
    arguments.instance("command", command, str)
    if not (words := shlex.split(command)):
        raise ValueError("pipe() needs a command")
    run = partial(_through_command, words, dict(env or {}), check)
    return built_in(Site.of_caller("pipe"), "partition", run)


def _through_command(
    words: list[str], env: dict[str, str], check: bool, records: Iterator[Any]
) -> Iterable[str]:
    text = "".join([str(record).rstrip("\n") + "\n" for record in records])
    environment = {"PATH": os.environ.get("PATH", os.defpath), **env}
    done = subprocess.run(
        words, input=text.encode(), stdout=subprocess.PIPE, env=environment, check=check
    )
    return paced(done.stdout.decode().removesuffix("\n").split("\n") if done.stdout else [])

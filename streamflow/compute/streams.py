"""The three kinds of node that every DStream is made of. They are a template and hold no data."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from typing import TypeAlias

from streamflow.compute.plan import Plan
from streamflow.compute.scheduler import Scheduler
from streamflow.core.blame import Site


class Operator(ABC):
    """A stateful node during one run. After an exception, only `close` is called."""

    @abstractmethod
    def restore(self, deltas: list[bytes] | None) -> None:
        """Take up the saved state, or with `None` the initial one. Always the first call."""

    @abstractmethod
    def advance(self, tick: int, batch: Plan) -> Plan | None:
        """Take in the parent's batch. Return this node's, if it has one at `tick`."""

    @abstractmethod
    def save(self, whole: bool) -> list[bytes]:
        """Deltas that lead to the present state: from the last commit, or if `whole` from none."""

    @abstractmethod
    def commit(self) -> None:
        """The running batch is done."""

    @abstractmethod
    def close(self) -> None:
        """Free what the executor holds for this operator."""


_written = count()


@dataclass(eq=False)
class _Node:
    parents: list["Stream"]
    slide: int  # it has a batch at every tick that is a multiple of this
    order: int = field(default_factory=lambda: next(_written), init=False)


@dataclass(eq=False)
class Input(_Node):
    id: str


@dataclass(eq=False)
class Derived(_Node):
    derive: Callable[[datetime, list[Plan]], Plan]


@dataclass(eq=False)
class Stateful(_Node):
    site: Site
    name: str | None
    start: Callable[[Scheduler, str], Operator]  # from a scheduler and the operator's id
    length: int = 0  # of a window, in ticks


Stream: TypeAlias = Input | Derived | Stateful


def ancestry(streams: list[Stream]) -> list[Stream]:
    """`streams` and all that they are derived from, parents first."""
    found: set[Stream] = set()
    unvisited = list(streams)
    while unvisited:
        if (stream := unvisited.pop()) not in found:
            found.add(stream)
            unvisited += stream.parents
    return sorted(found, key=lambda stream: stream.order)

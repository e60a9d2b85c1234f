"""The kinds of node that every DStream is made of. They are a template and hold no data."""

import math
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Set
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from datetime import datetime
from itertools import count
from typing import Any, Literal

from streamflow.compute.outlook import Moment
from streamflow.compute.plan import Plan
from streamflow.compute.restoring import Saved
from streamflow.compute.scheduler import Scheduler
from streamflow.compute.snapshots import Share
from streamflow.core.blame import Site, UserFunction
from streamflow.core.calls import Call
from streamflow.core.storage import StorageLevel

# All that an operator holds; the keys that changed; what its function returned; what it set aside.
type Aspect = Literal["contents", "changes", "emitted", "failures"]


class Running:
    """Tells operators of the running batch. If they held the graph, nothing would free them."""

    at: Moment
    floor: float  # the least of those of the operators above the running one


@dataclass(frozen=True, slots=True)
class WatermarkStatus:
    watermark: float | None = None
    """Seconds since the epoch."""
    late: int = 0
    """Records that came too late, since the state began."""
    waits_for: str | None = None
    """The slowest input."""


@dataclass(frozen=True, slots=True)
class Setting:
    """What an operator is told when a run begins."""

    scheduler: Scheduler
    id: str
    aspects: Set[Aspect]  # that the job reads; the others must cost nothing. It may gain some.
    recalled: bool  # `restore` must return the contents
    level: StorageLevel  # for the batches that it holds
    running: Running


class Operator(ABC):
    """A stateful node on one set of workers. After an exception, it is dropped."""

    timer: int | None = None
    """The tick from which it may have something to do without any input."""

    awaits_end = False
    """It holds results that it will give once its sources have ended."""

    has_fired = False
    """In the running batch, it may have given results that no record of that batch led to."""

    floor = math.inf
    """The earliest event time that its later results may have."""

    status: WatermarkStatus | None = None

    @abstractmethod
    def restore(self, saved: Saved | None, tick: int) -> Plan | None:
        """Take up the state that was saved at `tick`, or with `None` the initial one.

        If it is `recalled`, return its contents as it last showed them, if it ever did.
        """

    @abstractmethod
    def advance(self, tick: int, *batches: Plan) -> Mapping[Aspect, Plan]:
        """Take in each parent's batch. Return this node's own, if it has any at `tick`."""

    @abstractmethod
    def save(self, whole: bool) -> list[Share]:
        """For each partition, what has changed since the last commit; or if `whole`, everything."""

    @abstractmethod
    def size(self) -> int:
        """How many keys, records or rows it holds."""

    @abstractmethod
    def commit(self) -> None:
        """The running batch is done."""


_written = count()


@dataclass(eq=False)
class _Node:
    parents: list[Stream]
    slide: int  # it can have a batch at every tick that is a multiple of this
    order: int = field(default_factory=lambda: next(_written), init=False)
    level: StorageLevel = field(default=StorageLevel.NONE, init=False)
    aspects: dict[Aspect, AspectOf] = field(default_factory=dict, init=False)
    call: Call = field(default_factory=Call.here, init=False)


@dataclass(eq=False)
class Input(_Node):
    id: str


@dataclass(eq=False)
class Derived(_Node):
    derive: Callable[[datetime, list[Plan]], Plan | None]


@dataclass(eq=False)
class Stateful(_Node):
    """It has no batches itself: only its aspects have."""

    site: Site
    name: str | None
    start: Callable[[Setting], Operator]
    length: int = 0  # of a window, in ticks
    shape: str = ""  # what else its state depends on
    has_watermark: bool = False


@dataclass(eq=False)
class Fork(_Node):
    """Makes a batch for each of its aspects, in one pass over its parent's."""

    site: Site
    start: Callable[[Setting], Callable[[Plan], Mapping[Aspect, Plan]]]


# From the records of each partition and the batch's id, to those of each partition of the result.
type Answerer = Callable[[list[list[Any]], int], Awaitable[list[list[Any]]]]


@dataclass(eq=False)
class Awaited(_Node):
    """Its batches are made on the event loop, and might come out otherwise a second time."""

    site: Site
    open: Callable[[], AbstractAsyncContextManager[Answerer]]
    on_workers: UserFunction | None = None  # the same as `open`, if workers may call it
    writes: bool = False  # as an output does, so the answers before its own must be saved first


@dataclass(eq=False)
class AspectOf(_Node):
    """An input's only aspect is its failures."""

    aspect: Aspect


type Stream = Input | Derived | Stateful | Fork | Awaited | AspectOf


def aspect_of(node: Stream, aspect: Aspect) -> AspectOf:
    """The same node each time, so that `live()` and `slice` find the one that the job computes."""
    return node.aspects.setdefault(aspect, AspectOf([node], node.slide, aspect))


def ancestry(streams: list[Stream], through: tuple[type, ...] = (_Node,)) -> list[Stream]:
    """`streams` and all that they are derived from `through` nodes of some kinds, parents first."""
    found: set[Stream] = set()
    unvisited = list(streams)
    while unvisited:
        if (stream := unvisited.pop()) not in found:
            found.add(stream)
            unvisited += stream.parents if isinstance(stream, through) else ()
    return sorted(found, key=lambda stream: stream.order)


def sources_of(streams: list[Stream]) -> list[str]:
    """The ids of the inputs that feed `streams`."""
    return [stream.id for stream in ancestry(streams) if isinstance(stream, Input)]

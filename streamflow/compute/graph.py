"""A job's stream graph during one run: evaluates the template at a tick, and holds its state."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Mapping, Sequence
from itertools import count
from typing import NamedTuple

from streamflow.compute import tracing
from streamflow.compute.history import History
from streamflow.compute.outlook import Moment, Origin
from streamflow.compute.plan import Plan, data
from streamflow.compute.reach import Reach
from streamflow.compute.restoring import Saved
from streamflow.compute.scheduler import Scheduler
from streamflow.compute.snapshots import Snapshot
from streamflow.compute.streams import (
    Aspect,
    AspectOf,
    Awaited,
    Derived,
    Fork,
    Input,
    Operator,
    Running,
    Setting,
    Stateful,
    Stream,
    WatermarkStatus,
    ancestry,
)
from streamflow.compute.task import Pipe
from streamflow.core.blocks import Partition, RecordBlock, Rejection
from streamflow.core.clock import round_up
from streamflow.core.failures import Failure
from streamflow.core.lanes import paced
from streamflow.core.storage import StorageLevel

type Batches = list[list[Partition] | None]  # only to be read; `None` where there is no batch


class Dealt(NamedTuple):
    """A source's records."""

    partitions: list[Partition]
    origins: Sequence[Origin | None] = ()


class Question(NamedTuple):
    node: Awaited
    pipes: list[Pipe]


class Graph:
    """`recalled` are the streams whose last batch `begin` is to make again."""

    def __init__(
        self,
        outputs: list[Stream],
        recalled: list[Stream],
        scheduler: Scheduler,
        history: History | None,
    ) -> None:
        self._scheduler = scheduler
        self._history = history
        self._running = Running()
        self._aspects: defaultdict[Stream, set[Aspect]] = defaultdict(set)
        self._survey(outputs)
        self._to_recall = recalled
        self._recalled = ancestry(recalled, through=(Derived, AspectOf))
        self.stateful = stateful_by_id(self._streams)
        self._above = {
            node: [n for n in ancestry(node.parents) if isinstance(n, Stateful) and n.has_watermark]
            for node in self.stateful.values()
        }
        self.inputs = {node.id: node for node in self._nodes(Input)}
        self.awaited = self._nodes(Awaited)
        self.reach = Reach(self._streams, self._aspects)
        self._operators: dict[Stateful, Operator] = {}
        self._forks = {n: n.start(self._setting(str(n.site), n)) for n in self._nodes(Fork)}

    def restore(self, saved: Mapping[str, Saved], tick: int) -> dict[Stream, Plan | None]:
        """Start every operator anew, on the workers that there are now. Return their contents."""
        self._operators = {n: n.start(self._setting(id_, n)) for id_, n in self.stateful.items()}
        return {
            node: self._operators[node].restore(saved.get(id_), tick)
            for id_, node in self.stateful.items()
        }

    def begin(self, saved: Mapping[str, Saved], last: Moment) -> Batches:
        """Restore, and return the last batch of each recalled stream."""
        if self._history:
            self._history.clear()
        contents = self.restore(saved, last.tick)
        plans: dict[Stream, Plan] = {}
        for stream in self._recalled:
            plan = None
            match stream:
                case AspectOf(parents=[parent], aspect="contents"):
                    plan = contents[parent]
                case Derived() if all(parent in plans for parent in stream.parents):
                    plan = stream.derive(last.time, [plans[parent] for parent in stream.parents])
            if plan is not None:
                plans[stream] = plan
        return [self._finish(plans.get(stream)) for stream in self._to_recall]

    def compute(
        self,
        at: Moment,
        by_source: Iterable[tuple[str, Dealt]],
        wanted: list[Stream],
        turn_to: Callable[[Stream], None],
    ) -> Generator[Question | Batches, list[Partition]]:
        """Advance every operator. Yield each question, to be sent its answer, and then `wanted`.

        `turn_to` is told of each stream as the work on it begins.
        """
        inputs, self._running.at = dict(by_source), at
        if wanted != self._wanted:
            self._survey(wanted)
        plans: dict[Stream, Plan] = {}
        aspects: dict[Stream, Mapping[Aspect, Plan]] = {}
        if self._history:
            self._history.add(at.time, plans)
        for stream in self._streams:
            turn_to(stream)
            tracing.turn_to(stream.call.id)
            plan = None
            match stream:
                case Input():
                    partitions, origins = inputs[stream.id]
                    plan = data(stream.id, partitions, streaming=True, origins=origins)
                case AspectOf(parents=[Input() as source]):
                    plan = _rejected(source.id, inputs[source.id].partitions, at.batch_id)
                case AspectOf(parents=[parent]):
                    plan = aspects.get(parent, {}).get(stream.aspect)
                case Stateful(parents=[parent, *_]) if at.tick % parent.slide == 0:
                    parents = [plans.get(parent) or _no_records() for parent in stream.parents]
                    floors = (self._operators[node].floor for node in self._above[stream])
                    self._running.floor = min(floors, default=math.inf)
                    aspects[stream] = self._operators[stream].advance(at.tick, *parents)
                case Derived(parents=[parent]) if parent not in plans:
                    pass
                case Derived() if at.tick % stream.slide == 0:
                    parents = [plans.get(parent) or _no_records() for parent in stream.parents]
                    plan = stream.derive(at.time, parents)
                case Fork(parents=[parent]) if parent in plans:
                    aspects[stream] = self._forks[stream](plans[parent])
                case Awaited(parents=[parent]) if parent in plans:
                    partitions = yield Question(
                        stream, pipes := self._scheduler.pipes(plans[parent])
                    )
                    origins = plans[parent].origins if len(partitions) == len(pipes) else ()
                    plan = data(stream.site.operator, partitions, streaming=True, origins=origins)
            if plan is not None:
                self._retain(stream, plan, wanted.count(stream))
                plans[stream] = plan
                if tracing.current.get():
                    _claim(plan, stream)
        batches = []
        for stream in wanted:
            turn_to(stream)
            tracing.turn_to(stream.call.id)
            batches.append(self._finish(plans.get(stream)))
        yield batches

    def save(self, operator: str, whole: bool) -> Snapshot:
        shares = self._operators[self.stateful[operator]].save(whole)
        return Snapshot(self._scheduler.executor, operator, shares)

    def commit(self) -> None:
        for operator in self._operators.values():
            operator.commit()

    def close(self) -> None:
        self._operators = {}

    def next_timer(self, after: int) -> int | None:
        """The next tick at which some operator has something to do without any input."""
        ticks = (
            round_up(max(operator.timer, after + 1), stream.slide)
            for stream, operator in self._operators.items()
            if operator.timer is not None
        )
        return min(ticks, default=None)

    def sizes(self) -> dict[str, int]:
        return {id_: self._operators[node].size() for id_, node in self.stateful.items()}

    def has_fired(self) -> bool:
        return any(operator.has_fired for operator in self._operators.values())

    def awaiting_end(self) -> list[Stream]:
        return [node for node, operator in self._operators.items() if operator.awaits_end]

    def watermarks(self) -> dict[str, WatermarkStatus]:
        statuses = {id_: self._operators[node].status for id_, node in self.stateful.items()}
        return {id_: status for id_, status in statuses.items() if status}

    def _survey(self, wanted: list[Stream]) -> None:
        self._wanted = wanted
        self._streams = ancestry(wanted)
        parts = self._nodes(AspectOf)
        for part in parts:
            self._aspects[part.parents[0]].add(part.aspect)
        readers = (stream for stream in self._streams if stream not in parts)
        self._readers = Counter(parent for stream in readers for parent in stream.parents)

    def _nodes[N: Stream](self, kind: type[N]) -> list[N]:
        return [stream for stream in self._streams if isinstance(stream, kind)]

    def _setting(self, id_: str, node: Stream) -> Setting:
        asked = (stream.level for stream in (*node.aspects.values(), *node.parents))
        level = next((x for x in asked if x != StorageLevel.NONE), StorageLevel.MEMORY_AND_DISK)
        recalled = node in self._recalled
        return Setting(self._scheduler, id_, self._aspects[node], recalled, level, self._running)

    def _retain(self, stream: Stream, plan: Plan, outputs: int) -> None:
        # A later slice needs the input as it came, and should see what the outputs saw.
        remembered = self._history is not None and (outputs > 0 or not plan.parents)
        plan.keep |= remembered or self._readers[stream] + outputs > 1
        if stream.level != StorageLevel.NONE:
            plan.level = stream.level

    def _finish(self, plan: Plan | None) -> list[Partition] | None:
        return None if plan is None else self._scheduler.finish(plan)


def can_join(stream: Stream, outputs: Collection[Stream]) -> bool:
    """Whether a running job with these outputs can give the batches of `stream` too."""
    is_contents = isinstance(stream, AspectOf) and stream.aspect == "contents"
    return (stream.parents[0] if is_contents else stream) in ancestry(list(outputs))


def _claim(plan: Plan, stream: Stream) -> None:
    """Mark the plans that `stream` has made as its own."""
    is_aside = isinstance(stream, AspectOf) and stream.aspect == "failures"
    unvisited = [] if is_aside and stream.call is stream.parents[0].call else [plan]
    while unvisited:
        if (each := unvisited.pop()).node is None and each.streaming:
            each.node = stream.call.id
            unvisited += each.parents


def _rejected(source: str, partitions: list[Partition], batch_id: int) -> Plan:
    failures = [
        Failure(block.record, block.reason, source, batch_id)
        for block in paced(*partitions)
        if isinstance(block, Rejection)
    ]
    return data(source, [[RecordBlock(failures)]], streaming=True)


def _no_records() -> Plan:
    return data("no batch", [], streaming=True)


def stateful_by_id(all_streams: list[Stream]) -> dict[str, Stateful]:
    """An unnamed operator counts only its own kind, so edits to stateless code keep its id."""
    streams = [stream for stream in all_streams if isinstance(stream, Stateful)]
    named = {stream.name for stream in streams}
    by_id: dict[str, Stateful] = {}
    for stream in streams:
        numbered = (f"{stream.site.operator}#{number}" for number in count(1))
        free = next(id_ for id_ in numbered if id_ not in named and id_ not in by_id)
        by_id[stream.name or free] = stream
    return by_id

"""Where a batch's time goes: to which nodes, in which stages, on which workers.

A node is the id of a `Call`. Nothing is measured unless the running batch has a trace.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from time import perf_counter as now
from typing import Any, Literal, NamedTuple

from streamflow.compute.metering import Cost, TaskReport, measured
from streamflow.compute.steps import Merge, Step
from streamflow.compute.task import Pipe
from streamflow.core.blocks import count_records

type Account = int | Literal["engine", "checkpoint"]

MOST_STAGES = 200  # that are listed; a function may call any number of actions


class Tasks(NamedTuple):
    """Of one stage, on one worker."""

    number: int
    seconds: float
    longest: float

    def plus(self, other: Tasks | None) -> Tasks:
        number, seconds, longest = other or (0, 0, 0)
        return Tasks(self.number + number, self.seconds + seconds, max(self.longest, longest))


class Stage(NamedTuple):
    account: Account  # for which it was run
    nodes: list[int]  # whose steps are in it
    began: float  # since the batch did
    seconds: float
    workers: dict[str, Tasks]  # none if it failed


class Count(NamedTuple):
    records: int
    is_exact: bool


class Trace:
    def __init__(self) -> None:
        self.seconds = defaultdict[Account, float](float)
        self.counts: dict[int, Count] = {}  # of what each node gave
        self.stages: list[Stage] = []
        self.account: Account = "engine"
        self.began = self.since = now()

    def turn_to(self, account: Account) -> None:
        since, self.since = self.since, now()
        self.seconds[self.account] += self.since - since
        self.account = account

    def add_stage(self, began: float, reports: Sequence[TaskReport]) -> None:
        """Its steps get their share of its time. The running account keeps the rest."""
        seconds, by_node = now() - began, defaultdict[int, list[Cost]](list)
        workers: dict[str, Tasks] = {}
        for worker, spent, costs in reports:
            workers[worker] = Tasks(1, spent, spent).plus(workers.get(worker))
            for node, cost in costs.items():
                by_node[node].append(cost)
        spent_by = {n: max(0, sum(c.seconds for c in costs)) for n, costs in by_node.items()}
        whole = max(sum(r.seconds for r in reports), sum(spent_by.values()), 1e-9)
        busy = min(seconds, max((tasks.seconds for tasks in workers.values()), default=0))
        for node, its_costs in by_node.items():
            self.seconds[node] += (share := busy * spent_by[node] / whole)
            self.seconds[self.account] -= share
            records = round(sum(cost.records for cost in its_costs))
            self.counts[node] = Count(records, all(cost.is_exact for cost in its_costs))
        self._list(Stage(self.account, sorted(by_node), began - self.began, seconds, workers))

    def _list(self, stage: Stage) -> None:
        """The engine's own are many and small, so those in a row count as one."""
        last = self.stages[-1] if self.stages else None
        if last and last.account == stage.account and isinstance(stage.account, str):
            added = {name: t.plus(last.workers.get(name)) for name, t in stage.workers.items()}
            seconds = last.seconds + stage.seconds
            self.stages[-1] = last._replace(seconds=seconds, workers=last.workers | added)
        elif len(self.stages) < MOST_STAGES:
            self.stages.append(stage)


current: ContextVar[Trace | None] = ContextVar("trace", default=None)


def turn_to(account: Account) -> None:
    """The time from now on goes on `account`."""
    if trace := current.get():
        trace.turn_to(account)


@contextmanager
def charging(account: Account | None) -> Iterator[None]:
    if account is None or (trace := current.get()) is None:
        yield
        return
    before = trace.account
    trace.turn_to(account)
    yield  # after an error it stays, and tells where that was
    trace.turn_to(before)


def stage[R](
    run: Callable[[Sequence[Any]], list[Any]], tasks: Sequence[Callable[[], R]]
) -> list[R]:
    """`run(tasks)`, as a stage of the running batch."""
    if not tasks or (trace := current.get()) is None:
        return run(tasks)
    began, outcomes = now(), []
    try:
        outcomes = run([partial(measured, task) for task in tasks])
    finally:
        trace.add_stage(began, [report for _, report in outcomes])
    return [result for result, _ in outcomes]


def marked(pipes: list[Pipe], node: int | None) -> list[Pipe]:
    """The steps that are no node's yet become this one's."""
    if node is None:
        return pipes

    def mark(step: Step | Merge) -> Step | Merge:
        if isinstance(step, Step) and step.node is None:
            return Step(step.kind, step.function, node)
        return step

    return [Pipe(pipe.blocks, pipe.shared, tuple(map(mark, pipe.steps))) for pipe in pipes]


def count(node: int | None, pipes: list[Pipe]) -> None:
    """Note what a node gave, if that is there already."""
    if node is not None and (trace := current.get()) and not any(pipe.steps for pipe in pipes):
        trace.counts[node] = Count(sum(count_records(pipe.blocks) for pipe in pipes), True)

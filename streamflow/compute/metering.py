"""What each step of a task costs and gives. Timing every call would double the cost of cheap ones.

So the first records are timed, and after those as many as 0.25% of the time pays for. They
stand for the rest.
"""

import os
import socket
import sys
from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from functools import cache
from itertools import chain, compress, islice, repeat
from operator import length_hint
from random import Random
from time import perf_counter as now
from typing import Any, NamedTuple

from streamflow.compute.steps import Step
from streamflow.core import cargo
from streamflow.core.blame import Function

_FIRST, _FEW = 128, 16
_TIMING_SECONDS, _BUDGET = 0.25e-6, 0.0025  # what timing one call costs; and of all the time

_random = Random()  # not the module's own, which a user may have seeded


class Tally:
    """Of one step. What has been measured since `settle` does not yet stand for any other."""

    def __init__(self, node: int, sign: int = 1) -> None:
        self.node, self.sign = node, sign
        self.seconds = self.records = self.fresh_seconds = self.fresh_records = 0.0
        self.calls = 0
        self.is_exact = True
        if (tallies := _tallies.get()) is not None:
            tallies.append(self)

    def settle(self, scale: float) -> None:
        self.seconds += max(0, self.fresh_seconds) * scale
        self.records += self.fresh_records * scale
        self.is_exact &= scale == 1
        self.fresh_seconds = self.fresh_records = 0


class Cost(NamedTuple):
    seconds: float
    records: float  # that it gave
    is_exact: bool


class TaskReport(NamedTuple):
    worker: str
    seconds: float
    costs: dict[int, Cost]  # by node


_tallies: ContextVar[list[Tally] | None] = ContextVar("tallies", default=None)


def measured[R](task: Callable[[], R]) -> tuple[R, TaskReport]:
    token, began = _tallies.set(tallies := list[Tally]()), now()
    try:
        result = task()
    finally:
        _tallies.reset(token)
    seconds, costs = now() - began, dict[int, Cost]()
    for tally in tallies:
        tally.settle(1)
        spent = tally.sign * tally.seconds + (costs[tally.node][0] if tally.node in costs else 0)
        costs[tally.node] = Cost(spent, tally.records, tally.is_exact)  # a node's last step counts
    return result, TaskReport(_worker() if cargo.in_worker else "driver", seconds, costs)


def is_metered(step: Step) -> bool:
    return step.node is not None and _tallies.get() is not None


def runs(
    records: Iterable[Any], tallies: list[Tally], total: int | None = None
) -> Iterator[tuple[bool, Iterator[Any]]]:
    """`records` in runs, each to be used up in turn, and whether it is to be timed."""
    ticks = repeat(True, sys.maxsize)
    rest = compress(records, ticks) if total is None else iter(records)  # which counts them

    def taken(count: int) -> int:
        return sys.maxsize - length_hint(ticks) if total is None else min(count, total)

    began, timed, seen = now(), 0, 0
    for size in chain([_FIRST], repeat(_FEW)):
        before = seen
        yield True, islice(rest, size)
        if (seen := taken(before + size)) < before + size:
            return
        timed += size
        cost = _TIMING_SECONDS * sum(tally.calls for tally in tallies) / timed
        one_in = cost / (_BUDGET * (now() - began + 1e-9) / seen)
        if size == _FEW and one_in > 1:  # no more than have been seen, since those may mislead
            skipped = int(min(size * (one_in - 1), seen) * _random.uniform(0.5, 1.5))
            yield False, islice(rest, skipped)
            seen = taken(seen + skipped)
        for tally in tallies:
            tally.settle((seen - before) / size)


def timed_step(step: Step, tallies: list[Tally]) -> Step:
    """It adds to a tally of its own, which goes into `tallies`."""
    if step.node is None:
        return step
    tallies.append(tally := Tally(step.node))
    call, kind, overhead = step.function.call, step.kind, _overhead()

    def timed(record: Any) -> Any:
        began = now()
        result = call(record)
        tally.fresh_seconds += now() - began - overhead
        tally.calls += 1
        if kind not in ("flatMap", "flatMapValues"):
            result = bool(result) if kind == "filter" else result
            tally.fresh_records += result if kind == "filter" else 1
        elif isinstance(result, list | tuple):
            tally.fresh_records += len(result)
        else:
            return _timed_items(iter(result), tally)
        return result

    return Step(kind, Function(timed, step.function.site))


def timed_iterator(records: Iterable[Any], tally: Tally) -> Iterator[Any]:
    """The tally gets the time that it takes to make `records`, and their number."""
    return chain.from_iterable(
        _timed_items(run, tally) if is_timed else run for is_timed, run in runs(records, [tally])
    )


def _timed_items(items: Iterator[Any], tally: Tally) -> Iterator[Any]:
    overhead, began = _overhead(), now()
    for item in items:
        tally.fresh_seconds += now() - began - overhead
        tally.fresh_records += 1
        tally.calls += 1
        yield item
        began = now()
    tally.fresh_seconds += now() - began - overhead


@cache
def _overhead() -> float:
    """Of reading the clock."""
    return min(-(now() - now()) for _ in range(100))


@cache
def _worker() -> str:
    return f"{socket.gethostname()}:{os.getpid()}"

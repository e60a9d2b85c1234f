"""Turns a plan into stages, and runs them on an executor."""

from collections.abc import Sequence
from functools import partial
from typing import Any, TypeVar

from streamflow.compute.plan import Data, Fold, Narrow, Plan, Shuffle, Union, parents_of
from streamflow.compute.task import Ending, Executor, Pipe, Shelf, Task
from streamflow.core.blocks import Block, PairBlock, Partition
from streamflow.core.lanes import paced

R = TypeVar("R")


class Scheduler:
    """Its methods block. It holds no lock, so an action may be called from any thread or task."""

    def __init__(self, executor: Executor) -> None:
        self._executor = executor
        self.parallelism = executor.parallelism

    def run(self, pipes: Sequence[Pipe], ending: Ending[R]) -> list[R]:
        """Run one stage: a task for each pipe."""
        return self._executor.run([Task(pipe, ending) for pipe in pipes])

    def gather(self, plan: Plan) -> list[Partition]:
        """Compute `plan` into partitions that are the caller's own."""
        return self.gather_pipes(self.pipes(plan))

    def pipes(self, plan: Plan) -> list[Pipe]:
        """Run every stage of `plan` but the last, which is left for the caller to end."""
        _keep_nodes_read_twice(plan)
        return self._pipes(plan)

    def _pipes(self, plan: Plan) -> list[Pipe]:
        if plan.stored is None:
            pipes = self._unkept_pipes(plan)
            if not (plan.keep or plan.lent):
                return pipes
            plan.stored = self.gather_pipes(pipes)
        return [Pipe(blocks, shared=True) for blocks in plan.stored]

    def _unkept_pipes(self, plan: Plan) -> list[Pipe]:
        match plan:
            case Data():
                return [Pipe(blocks) for blocks in plan.partitions]
            case Narrow():
                return [pipe.then(plan.step) for pipe in self._pipes(plan.parent)]
            case Union():
                return [pipe for parent in plan.parents for pipe in self._pipes(parent)]
            case Shuffle():
                return self._shuffle(plan)

    def gather_pipes(self, pipes: list[Pipe]) -> list[Partition]:
        if any(pipe.steps or pipe.shared for pipe in pipes):
            return self.run(pipes, _gather)
        return [pipe.blocks for pipe in pipes]

    def _shuffle(self, plan: Shuffle) -> list[Pipe]:
        count = plan.partition_count
        sent = self.run(self._pipes(plan.parent), partial(_fold_and_split, plan.fold, count))
        pipes = [Pipe([blocks[index] for blocks in sent]) for index in range(count)]
        if len(sent) > 1:
            merged = self.run(pipes, partial(_fold_and_split, plan.merge, 1))
            pipes = [Pipe(blocks) for blocks in merged]
        return pipes


def _keep_nodes_read_twice(plan: Plan) -> None:
    seen, unvisited = set(), [plan]
    while unvisited:
        node = unvisited.pop()
        if node in seen:
            node.keep = True
        elif node.stored is None:
            seen.add(node)
            unvisited += parents_of(node)


def _gather(pipe: Pipe, _: Shelf) -> Partition:
    return pipe.gather()


def _fold_and_split(fold: Fold, count: int, pipe: Pipe, _: Shelf) -> list[Block]:
    folded = pipe.fold(fold)
    if count == 1:
        return [PairBlock.of(folded)]
    parts: list[dict[Any, Any]] = [{} for _ in range(count)]
    for key, value in paced(folded.items()):
        parts[hash(key) % count][key] = value
    return [PairBlock.of(part) for part in parts]

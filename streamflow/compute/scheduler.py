"""Turns a plan into stages, and runs them on an executor."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial

from streamflow.compute import tracing
from streamflow.compute.executor import Executor
from streamflow.compute.plan import Plan, Recipe
from streamflow.compute.task import Ending, Pipe
from streamflow.core.attempts import attempts, current_attempt
from streamflow.core.blocks import Partition, RecordBlock, chunks
from streamflow.core.held import held_in
from streamflow.core.spill import DiskBlock
from streamflow.core.storage import Storage, StorageLevel

log = logging.getLogger("streamflow")

_MOST_STEPS = 100  # in one pipe, whose iterators nest


class Scheduler:
    """Its methods block. It holds no lock, so an action may be called from any thread or task."""

    def __init__(self, executor: Executor, storage: Storage, parallelism: int | None) -> None:
        self.executor = executor
        self.storage = storage
        self.is_remote = executor.is_remote
        self._parallelism = parallelism

    def parallelism(self) -> int:
        return self._parallelism or self.executor.size

    def persevere[R](self, action: Callable[[], R]) -> R:
        """Call `action`, and again if a worker is lost. Within a batch, the job sees to that."""
        if not self.is_remote or current_attempt():
            return action()
        for attempt in attempts(lambda error: log.warning("%s; computing again", error)):
            with attempt:
                return action()
        raise AssertionError

    def run[R](self, pipes: Sequence[Pipe], ending: Ending[R], deliver: bool = False) -> list[R]:
        return self.executor.run([partial(ending, pipe) for pipe in pipes], deliver)

    def glance[R](self, pipes: Sequence[Pipe], ending: Ending[R]) -> list[R]:
        """Like `run`, for an `ending` that needs no worker unless the pipes have steps."""
        return self.run(pipes, ending) if _have_steps(pipes) else list(map(ending, pipes))

    def share(self, pipes: list[Pipe]) -> list[Pipe]:
        return _shared(self._computed(pipes))

    def finish(self, plan: Plan) -> list[Partition]:
        """Compute `plan` into partitions that others may hold too, and that are quick to read."""
        return self.glance(self.pipes(plan), partial(_finish, self.storage))

    def gather_pipes(self, pipes: list[Pipe]) -> list[Partition]:
        if any(pipe.steps or pipe.shared for pipe in pipes):
            return self.run(pipes, Pipe.gather)
        return [pipe.blocks for pipe in pipes]

    def collect(self, pipes: list[Pipe]) -> list[Partition]:
        """Compute `pipes` into partitions that are the caller's own, and need no worker."""
        if _have_steps(pipes):
            return self.run(pipes, Pipe.gather, deliver=True)
        self.executor.copy(held_in(pipe.blocks for pipe in pipes))
        # A batch that is run again needs its input as it came.
        return [Pipe(pipe.blocks, pipe.shared or self.is_remote).gather() for pipe in pipes]

    def pipes(self, plan: Plan) -> list[Pipe]:
        """Run every stage of `plan` but the last, which is left for the caller to end."""
        # A loop, not recursion: a program that adds to an RDD in a loop makes a very deep plan.
        recipes, readers = _survey(plan)
        ready: dict[Plan, list[Pipe]] = {}
        waiting = [plan]
        while waiting:
            node = waiting[-1]
            stored, parents, arrange = recipes[node]
            if node in ready:
                waiting.pop()
            elif stored is not None:
                ready[node] = _shared(stored)
            elif missing := [parent for parent in reversed(parents) if parent not in ready]:
                waiting += missing
            else:
                with tracing.charging(node.node):
                    pipes = arrange(self, *(ready[parent] for parent in parents))
                    ready[node] = self._retain(
                        node, tracing.marked(pipes, node.node), readers[node]
                    )
                tracing.count(node.node, ready[node])
                for parent in parents:
                    readers[parent] -= 1
                    if not readers[parent]:
                        ready[parent] = []  # frees what earlier stages made
        return ready[plan]

    def _retain(self, node: Plan, pipes: list[Pipe], readers: int) -> list[Pipe]:
        if not node.is_kept:
            too_deep = any(len(pipe.steps) > _MOST_STEPS for pipe in pipes)
            return self.share(pipes) if readers > 1 or too_deep else pipes
        if node.level != StorageLevel.NONE:
            partitions = self.run(pipes, partial(_persist, self.storage, node.level))
        else:
            partitions = self._computed(pipes)
        node.store(partitions)
        if attempt := current_attempt():  # what its functions added to accumulators may be undone
            attempt.at_end.append(partial(_keep_if, node))
        return _shared(partitions)

    def _computed(self, pipes: list[Pipe]) -> list[Partition]:
        return self.gather_pipes([pipe if pipe.steps else Pipe(pipe.blocks) for pipe in pipes])


def _survey(plan: Plan) -> tuple[dict[Plan, Recipe], Counter[Plan]]:
    """Each node that is needed as it is now, since other threads store and unpersist nodes."""
    recipes: dict[Plan, Recipe] = {}
    readers: Counter[Plan] = Counter()
    unvisited = [plan]
    while unvisited:
        node = unvisited.pop()
        readers[node] += 1
        if node not in recipes:
            recipes[node] = recipe = node.recipe
            if recipe.stored is None:
                unvisited += recipe.parents
    return recipes, readers


def _shared(partitions: list[Partition]) -> list[Pipe]:
    return [Pipe(blocks, shared=True) for blocks in partitions]


def _have_steps(pipes: Sequence[Pipe]) -> bool:
    return any(pipe.steps for pipe in pipes)


def _keep_if(node: Plan, counts: bool) -> None:
    if node.parents and not (counts or node.streaming):
        node.stored = None


def _finish(storage: Storage, pipe: Pipe) -> Partition:
    blocks = pipe.gather() if pipe.steps else pipe.blocks
    on_disk = sum(block.weight for block in blocks if isinstance(block, DiskBlock))
    loads = not on_disk or storage.has_room(on_disk)
    return [b.in_memory() if loads or not isinstance(b, DiskBlock) else b for b in blocks]


def _persist(storage: Storage, level: StorageLevel, pipe: Pipe) -> Partition:
    # Chunk by chunk, so that a partition which will not fit is never in memory whole.
    return storage.keep(map(RecordBlock, chunks(iter(pipe))) if pipe.steps else pipe.blocks, level)

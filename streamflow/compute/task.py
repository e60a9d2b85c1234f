"""Pipes: one partition's share of a stage, as plain data that can be pickled and run anywhere."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from streamflow.compute.fusion import MAX_STEPS, run_fused
from streamflow.compute.metering import Tally, timed_iterator
from streamflow.compute.steps import Fold, Merge, Step
from streamflow.core.blame import Function, Site
from streamflow.core.blocks import (
    Block,
    PairBlock,
    Partition,
    RecordBlock,
    TextBlock,
    chunks,
    count_records,
)
from streamflow.core.lanes import paced, paced_lazily

_RUN = 128


@dataclass(frozen=True, slots=True)
class Pipe:
    """One partition's records, not yet computed: its blocks, and the steps they go through."""

    blocks: Partition
    shared: bool = False  # others read these blocks too
    steps: tuple[Step | Merge, ...] = ()

    def then(self, step: Step | Merge) -> Pipe:
        return Pipe(self.blocks, self.shared, (*self.steps, step))

    def through(self, site: Site, function: Callable[..., Iterable[Any]], *args: Any) -> Pipe:
        """The pipe of `function(*args, records)`."""
        return self.then(Step("partition", Function(partial(function, *args), site)))

    def __iter__(self) -> Iterator[Any]:
        records: Iterable[Any] = self._run(None)
        return iter(records)

    def fold(self, fold: Fold) -> dict[Any, Any]:
        return self._run(fold)  # type: ignore[no-any-return]

    def gather(self) -> Partition:
        """The records, in blocks that are the caller's own."""
        pipe, merge = self.before_merge()
        if merge:
            return [PairBlock.of(pipe.fold(merge))]
        return [RecordBlock(list(self))] if self.steps else list(self._own_blocks())

    def columns(self) -> Iterator[tuple[Sequence[Any], Sequence[Any]]]:
        """Its pairs in short runs, each as the keys and the values."""
        if self.steps or not all(isinstance(block, PairBlock) for block in self.blocks):
            for run in chunks(iter(self), _RUN):
                yield [key for key, _ in run], [value for _, value in run]
            return
        for block in self._own_blocks():
            assert isinstance(block, PairBlock)
            for start in paced(range(0, len(block), _RUN)):
                run_of = slice(start, min(start + _RUN, len(block)))
                yield block.keys[run_of], block.values.records[run_of]

    def before_merge(self) -> tuple[Pipe, Fold | None]:
        """If a merge is its only step: for a reader that looks up each key, and can do that too."""
        match self.steps:
            case [Merge(fold)]:
                return Pipe(self.blocks, self.shared), fold
        return self, None

    def _own_blocks(self) -> Iterable[Block]:
        return (block.detached() for block in self.blocks) if self.shared else self.blocks

    def _run(self, fold: Fold | None) -> Any:
        records: Iterable[Any] = paced_lazily(self._own_blocks())
        fusible: list[Step] = []
        for step in self.steps:
            if isinstance(step, Merge):
                records = _merged(step.fold, records)
                continue
            if fusible and (step.kind == "partition" or len(fusible) == MAX_STEPS):
                records, fusible = run_fused(records, fusible, None, self._locate), []
            if step.kind == "partition" and step.node is not None and self.blocks:
                records = _metered_partition(step.node, step.function, records)
            elif step.kind == "partition":
                records = _map_partition(step.function, records)
            else:
                fusible.append(step)
        if not (fusible or fold):
            return records
        count = count_records(self.blocks) if len(fusible) == len(self.steps) else None
        return run_fused(records, fusible, fold, self._locate, count)

    def _locate(self, record: Any) -> str:
        for block in self.blocks:
            if isinstance(block, TextBlock) and isinstance(record, str) and record in block:
                return (
                    f" (from line {block.first_line + list(block).index(record)} of {block.source})"
                )
        return ""


def concatenate(site: Site, pipes: list[Pipe]) -> Pipe:
    if len(pipes) == 1:
        return pipes[0]
    if any(pipe.steps for pipe in pipes):
        return Pipe([]).through(site, chain, *pipes)
    blocks = [block for pipe in pipes for block in pipe.blocks]
    return Pipe(blocks, any(pipe.shared for pipe in pipes))


def _merged(fold: Fold, pairs: Iterable[Any]) -> Iterator[Any]:
    return paced(run_fused(pairs, [], fold, lambda _: "").items())


def _map_partition(function: Function, records: Iterable[Any]) -> Iterator[Any]:
    try:
        yield from function.call(iter(records))
    except Exception as error:
        function.site.blame(error)
        raise


def _metered_partition(node: int, function: Function, records: Iterable[Any]) -> Iterator[Any]:
    """Its own time is that of its output, less that of its input."""
    taken = timed_iterator(records, Tally(node, sign=-1))
    return timed_iterator(_map_partition(function, taken), Tally(node))


type Ending[R] = Callable[[Pipe], R]  # what a task does with its pipe


def count_pipe(pipe: Pipe) -> int:
    return sum(1 for _ in pipe) if pipe.steps else count_records(pipe.blocks)

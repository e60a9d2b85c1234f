"""The shuffle: moving pairs to the partition of their key, folded before and after."""

import operator
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from typing import Any
from zlib import crc32

from streamflow.compute.hashing import portable_hash
from streamflow.compute.partitioners import Partitioner, Partitioning
from streamflow.compute.plan import Plan, Stages, Transformation
from streamflow.compute.steps import Fold, Merge
from streamflow.compute.task import Pipe, concatenate
from streamflow.core.blame import NEEDS_PAIRS, Site, as_pairs
from streamflow.core.blocks import Block, PairBlock, Partition, RecordBlock
from streamflow.core.lanes import paced


def shuffle(
    site: Site, partitioning: Partitioning, fold: Fold | None = None, merge: Fold | None = None
) -> Transformation:
    """With `fold`, each parent partition sends one value for a key, and `merge` joins those."""

    def arrange(to: Partitioner | None, stages: Stages, pipes: list[Pipe]) -> list[Pipe]:
        if to is None:
            return _folded(stages, pipes, fold)
        moved = exchange(stages, pipes, site, to, fold)
        return [pipe.then(Merge(merge)) for pipe in moved] if merge and len(pipes) > 1 else moved

    def transform(parent: Plan) -> Plan:
        to = partitioning.now()
        # To a count, the key is the whole record.
        in_place = parent.partitioner == to and not (fold and fold.kind == "count")
        arranged = partial(arrange, None if in_place else to)
        return Plan(site.operator, [parent], to.numPartitions, arranged, to, bool(fold))

    return transform


def exchange(
    stages: Stages, pipes: list[Pipe], site: Site, to: Partitioner, fold: Fold | None = None
) -> list[Pipe]:
    """Each key's pairs stay in their order."""
    if to.numPartitions == 1:
        if stages.is_remote and not fold and len(pipes) > 1:  # or one worker would do all steps
            pipes = [Pipe(blocks) for blocks in stages.gather_pipes(pipes)]
        return [concatenate(site, _folded(stages, pipes, fold))]
    received: list[Partition] = [[] for _ in range(to.numPartitions)]
    for sent in stages.run(pipes, partial(_split, site, to, fold)):
        for index, block in sent.items():
            received[index].append(block)
    return [Pipe(blocks) for blocks in received]


def _folded(stages: Stages, pipes: list[Pipe], fold: Fold | None) -> list[Pipe]:
    return [Pipe([block]) for block in stages.run(pipes, partial(_fold, fold))] if fold else pipes


def _fold(fold: Fold, pipe: Pipe) -> Block:
    return PairBlock.of(pipe.fold(fold))


def _split(site: Site, to: Partitioner, fold: Fold | None, pipe: Pipe) -> dict[int, Block]:
    pairs: Iterable[Any] = paced(pipe.fold(fold).items()) if fold else as_pairs(site, pipe)
    columns: defaultdict[Any, tuple[list[Any], list[Any]]] = defaultdict(lambda: ([], []))
    function, count = to.partitionFunc, to.numPartitions
    text = str if function is portable_hash else None  # whose hash costs less than a call would
    for pair in pairs:
        try:
            key, value = pair
        except Exception as error:
            site.blame(error, pair, NEEDS_PAIRS)
            raise
        try:
            if type(key) is text and key.isascii():
                keys, values = columns[crc32(key.encode()) % count]
            else:
                keys, values = columns[operator.index(function(key) % count)]
        except Exception as error:
            site.blame(error, pair, "; its key must be hashable, or partitionFunc give it an int")
            raise
        keys.append(key)
        values.append(value)
    return addressed(columns.items())


def addressed(columns: Iterable[tuple[int, tuple[list[Any], list[Any]]]]) -> dict[int, Block]:
    """Of each partition's keys and values, a block that is bound for it."""
    blocks: dict[int, Block] = {n: PairBlock(k, RecordBlock(v)) for n, (k, v) in columns if k}
    for index, block in blocks.items():
        block.bound_for = index
    return blocks

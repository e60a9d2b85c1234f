"""Operators that put partitions together, or deal them out anew, without looking at keys."""

from collections.abc import Iterable, Iterator
from itertools import accumulate, count, zip_longest
from typing import Any

from streamflow.compute.partitioners import Partitioner
from streamflow.compute.plan import Plan, Stages, Transformation, chained, origins_of
from streamflow.compute.shuffle import shuffle
from streamflow.compute.task import Pipe, concatenate, count_pipe
from streamflow.core.blame import Site, UserFunction
from streamflow.core.blocks import split_evenly
from streamflow.core.lanes import paced
from streamflow.core.values import are_immutable, copy_value
from streamflow.operators import records

_ENDED = object()


def union(site: Site) -> Transformation:
    """The parents' partitions one after another; side by side if their keys lie alike."""

    def one_after_another(_: Stages, *parents: list[Pipe]) -> list[Pipe]:
        return [pipe for pipes in parents for pipe in pipes]

    def side_by_side(_: Stages, *parents: list[Pipe]) -> list[Pipe]:
        return [concatenate(site, list(pipes)) for pipes in zip(*parents, strict=True)]

    def transform(*plans: Plan) -> Plan:
        parents = [plan for plan in plans if plan.partition_count]
        shared = parents[0].partitioner if parents else None
        if shared and all(parent.partitioner == shared for parent in parents):
            return Plan("union", parents, shared.numPartitions, side_by_side, shared)
        origins = [origin for parent in parents for origin in origins_of(parent)]
        return Plan("union", list(plans), len(origins), one_after_another, origins=origins)

    return transform


def coalesce(site: Site, most: int) -> Transformation:
    def arrange(_: Stages, pipes: list[Pipe]) -> list[Pipe]:
        return [concatenate(site, run) for run in split_evenly(pipes, min(most, len(pipes)))]

    return lambda parent: Plan("coalesce", [parent], min(most, parent.partition_count), arrange)


def repartition(site: Site, partition_count: int) -> Transformation:
    """Each partition deals its records out in turn, beginning at its own index."""
    number = records.with_index(UserFunction(lambda index, part: enumerate(part, index), site))
    return chained(number, shuffle(site, Partitioner(partition_count, int)), records.values(site))


def zip_records(site: Site, left: Plan, right: Plan) -> Plan:
    if left.partition_count != right.partition_count:
        raise ValueError(
            f"zip() needs two RDDs with as many partitions, not {left.partition_count} and "
            f"{right.partition_count}"
        )

    def arrange(_: Stages, lefts: list[Pipe], rights: list[Pipe]) -> list[Pipe]:
        return [one.through(site, _zip, other) for one, other in zip(lefts, rights, strict=True)]

    return Plan("zip", [left, right], left.partition_count, arrange)


def zip_with_index(site: Site, parent: Plan) -> Plan:
    def arrange(stages: Stages, pipes: list[Pipe]) -> list[Pipe]:
        pipes = [*stages.share(pipes[:-1]), *pipes[-1:]]  # nothing is counted from the last
        starts = accumulate(stages.run(pipes[:-1], count_pipe), initial=0)
        return [p.through(site, _numbered, 1, at) for p, at in zip(pipes, starts, strict=False)]

    return Plan("zipWithIndex", [parent], parent.partition_count, arrange)


def zip_with_unique_id(site: Site, parent: Plan) -> Plan:
    step = parent.partition_count
    number = UserFunction(lambda index, part: _numbered(step, index, part), site)
    return records.with_index(number)(parent)


def cartesian(site: Site, left: Plan, right: Plan) -> Plan:
    def arrange(stages: Stages, lefts: list[Pipe], rights: list[Pipe]) -> list[Pipe]:
        lefts, rights = stages.share(lefts), stages.share(rights)
        return [one.through(site, _product, other) for one in lefts for other in rights]

    return Plan("cartesian", [left, right], left.partition_count * right.partition_count, arrange)


def _zip(rights: Pipe, lefts: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
    for pair in zip_longest(lefts, rights, fillvalue=_ENDED):
        if pair[0] is _ENDED or pair[1] is _ENDED:
            raise ValueError("zip() needs as many records in each partition of the two RDDs")
        yield pair


def _numbered(step: int, start: int, part: Iterator[Any]) -> Iterable[tuple[Any, int]]:
    return zip(part, count(start, step))


def _product(rights: Pipe, lefts: Iterator[Any]) -> Iterator[tuple[Any, Any]]:
    others = list(rights)
    shareable = are_immutable(others)
    for one in lefts:
        pairs = ((one, other) for other in paced(others))
        yield from pairs if shareable and are_immutable([one]) else map(copy_value, pairs)

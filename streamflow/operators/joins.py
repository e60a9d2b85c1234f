"""Joins. One side becomes an index for each partition, and the other is streamed past it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

from streamflow.compute.partitioners import Partitioner, Partitioning
from streamflow.compute.plan import Plan, Stages, Transformation, chained
from streamflow.compute.shuffle import shuffle
from streamflow.compute.task import Pipe
from streamflow.core.blame import NEEDS_PAIRS, Site, as_pairs
from streamflow.core.blocks import Block
from streamflow.core.held import any_lost
from streamflow.core.lanes import current_lane, paced, slices
from streamflow.core.values import ResultIterable, are_immutable, copy_value
from streamflow.operators import keyed, records

type _Pairs = Iterator[tuple[Any, Any]]

# Whether the left and the right side keep their records that have no match.
_OUTER = {
    "join": (False, False),
    "leftOuterJoin": (True, False),
    "rightOuterJoin": (False, True),
    "fullOuterJoin": (True, True),
}
_MANY = 256  # matches for one record, past which they are paced


@dataclass(eq=False)
class _Index(Block):
    """Only this module reads one, and copies each value that it hands on."""

    values_by_key: dict[Any, tuple[Any, ...]]
    immutable: bool

    def __len__(self) -> int:
        return len(self.values_by_key)

    def __iter__(self) -> _Pairs:
        return iter(self.values_by_key.items())

    def detached(self) -> Block:
        return self

    def copy_of(self, key: Any) -> ResultIterable[Any]:
        values = self.values_by_key.get(key, ())
        return ResultIterable(values if self.immutable else map(copy_value, values))


def join(site: Site, partitioning: Partitioning) -> Transformation:
    """The kind of join is the name of the operator at `site`."""
    outer_left, outer_right = _OUTER[site.operator]

    def transform(left: Plan, right: Plan) -> Plan:
        partitioner = partitioning.now()
        rows = partial(_joined, site, outer_left, outer_right, False)
        if _is_better_indexed(left, right):
            left, right, rows = right, left, partial(_joined, site, outer_right, outer_left, True)
        return _probe(site, partitioner, left, _indexed(site, partitioner, right, [left]), rows)

    return transform


def cogroup(site: Site, partitioning: Partitioning) -> Transformation:
    def arrange(_: Stages, *sides: list[Pipe]) -> list[Pipe]:
        indexes = ([_index_in(pipe) for pipe in pipes] for pipes in zip(*sides, strict=True))
        return [Pipe([]).through(site, _cogrouped, each) for each in indexes]

    def transform(*sides: Plan) -> Plan:
        partitioner = partitioning.now()
        indexes = [_indexed(site, partitioner, side, sides) for side in sides]
        return Plan(site.operator, indexes, partitioner.numPartitions, arrange, partitioner, True)

    return transform


def subtract_by_key(site: Site, partitioner: Partitioner, left: Plan, right: Plan) -> Plan:
    index = _indexed(site, partitioner, right, [left])
    return _probe(site, partitioner, left, index, partial(_selected, site, False))


def subtract(site: Site, partitioner: Partitioner, left: Plan, right: Plan) -> Plan:
    return _select_records(site, partitioner, False, records.as_keys(site)(left), right)


def intersection(site: Site, partitioner: Partitioner, left: Plan, right: Plan) -> Plan:
    if _is_better_indexed(left, right):
        left, right = right, left
    once_each = keyed.count_by_value(site, partitioner)(left)
    return _select_records(site, partitioner, True, once_each, right)


def _select_records(
    site: Site, partitioner: Partitioner, present: bool, pairs: Plan, among: Plan
) -> Plan:
    index = _indexed(site, partitioner, among, [pairs], whole_records=True)
    selected = _probe(site, partitioner, pairs, index, partial(_selected, site, present))
    return records.keys(site)(selected)


def is_table(side: Plan, others: Sequence[Plan]) -> bool:
    """Whether `side` is static and is being joined for a batch, so that others will follow."""
    return not side.streaming and bool(current_lane() or any(other.streaming for other in others))


def _is_better_indexed(left: Plan, right: Plan) -> bool:
    return is_table(left, [right]) and (right.streaming or left.serial < right.serial)


def _indexed(
    site: Site,
    partitioner: Partitioner,
    side: Plan,
    others: Sequence[Plan],
    whole_records: bool = False,
) -> Plan:
    """A table keeps its index."""
    lasts = is_table(side, others)
    index = side.indexes.get((partitioner, whole_records)) if lasts else None
    if index and not any_lost(index.stored or ()):
        return index
    group = keyed.lists_by_key(site, partitioner)
    groups = (chained(records.as_keys(site), group) if whole_records else group)(side)
    index = Plan("index", [groups], partitioner.numPartitions, _arrange_index)
    if lasts:
        index.forgets_parents = True  # or the table and its index would keep each other alive
        side.indexes[partitioner, whole_records] = index
    return index


def _arrange_index(stages: Stages, pipes: list[Pipe]) -> list[Pipe]:
    return [Pipe([index]) for index in stages.run(pipes, _build_index)]


def _build_index(groups: Pipe) -> _Index:
    table = {key: tuple(values) for key, values in groups}
    parts = slices([table.values()])
    return _Index(table, all(are_immutable(list(chain.from_iterable(part))) for part in parts))


def _index_in(pipe: Pipe) -> Block:
    (index,) = pipe.blocks
    return index


def _probe(
    site: Site,
    partitioner: Partitioner,
    side: Plan,
    index: Plan,
    rows: Callable[[_Index, _Pairs], Iterable[Any]],
) -> Plan:
    def arrange(_: Stages, pipes: list[Pipe], indexes: list[Pipe]) -> list[Pipe]:
        both = zip(pipes, indexes, strict=True)
        return [pipe.through(site, rows, _index_in(index)) for pipe, index in both]

    parents = [shuffle(site, partitioner)(side), index]
    return Plan(site.operator, parents, partitioner.numPartitions, arrange, partitioner)


def _joined(
    site: Site, outer: bool, index_outer: bool, index_first: bool, index: _Index, pairs: _Pairs
) -> _Pairs:
    find, shareable = index.values_by_key.get, index.immutable
    no_match = (None,) if outer else ()
    seen = set()
    for pair in as_pairs(site, pairs):
        try:
            key, value = pair
            matches = find(key, no_match)
        except Exception as error:
            site.blame(error, pair, NEEDS_PAIRS)
            raise
        if index_outer:
            seen.add(key)
        if shareable and len(matches) == 1:
            yield key, ((matches[0], value) if index_first else (value, matches[0]))
            continue
        for match in paced(matches) if len(matches) > _MANY else matches:
            ours = value if len(matches) == 1 else copy_value(value)
            theirs = match if shareable else copy_value(match)
            yield key, ((theirs, ours) if index_first else (ours, theirs))
    for key in paced(index.values_by_key) if index_outer else ():
        for theirs in () if key in seen else index.copy_of(key):
            yield key, ((theirs, None) if index_first else (None, theirs))


def _selected(site: Site, present: bool, index: _Index, pairs: _Pairs) -> _Pairs:
    table = index.values_by_key
    for pair in as_pairs(site, pairs):
        try:
            key, value = pair
            found = key in table
        except Exception as error:
            site.blame(error, pair, NEEDS_PAIRS)
            raise
        if found is present:
            yield key, value


def _cogrouped(indexes: list[_Index], _: Iterator[Any]) -> _Pairs:
    for key in paced(dict.fromkeys(paced(*(index.values_by_key for index in indexes)))):
        yield key, tuple([index.copy_of(key) for index in indexes])

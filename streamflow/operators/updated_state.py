"""updateStateByKey."""

from collections.abc import Callable, Collection, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import chain, compress, count, repeat
from operator import ne
from random import Random
from types import NoneType
from typing import Any
from uuid import uuid4

from streamflow.compute.deltas import Delta, Table
from streamflow.compute.plan import Plan
from streamflow.compute.snapshots import Share
from streamflow.compute.steps import Fold
from streamflow.compute.streams import Aspect
from streamflow.compute.task import Pipe
from streamflow.core.blame import UserFunction
from streamflow.core.blocks import PairBlock, Partition, RecordBlock
from streamflow.core.lanes import Column, listed, paced, slices
from streamflow.core.values import ATOMS, are_immutable, copy_value
from streamflow.operators.aspects import plans_of
from streamflow.operators.changes import same_value
from streamflow.operators.keyed import lists_by_key
from streamflow.operators.keyed_state import KeyedState, NewPartition

_NOTHING_NEW = object()
_RUN = 1024
_SAMPLE = 128
_TOLD_BY_EQUALITY = {int, str, NoneType}


class UpdateState(KeyedState):
    def advance(self, tick: int, *batches: Plan) -> dict[Aspect, Plan]:
        (batch,) = batches
        single = batch.distinct_keys and batch.partitioner == self._partitioner
        if not single:
            batch = lists_by_key(self._function.site, self._partitioner)(batch)
        pipes = self._scheduler.pipes(batch)
        args = (self._function, single, self._aspects)
        results = self._state.feed(pipes, _StatePartition.update, *args)
        return plans_of(self._id, results, self._partitioner)

    def save(self, whole: bool) -> list[Share]:
        return super().save(whole or all(self._state.call(_StatePartition.is_cheaper_whole)))

    def _new_partition(self, tick: int) -> NewPartition:
        return _StatePartition


class _StatePartition:
    """States in a column beside their keys. The running batch's overlay is a second column.

    Every batch visits every state. Walking a column does that without touching the keys, which
    lie all over memory. Keys are only ever appended to their list, so earlier batches share it.
    """

    def __init__(self, table: Table) -> None:
        states = table.values
        self._keys = list(paced(states))
        self._column = uuid4().int  # changes when the keys get a new list
        self._committed: Sequence[Any] = list(paced(states.values()))
        self._overlay: Sequence[Any] = self._committed  # `None` in it removes the key
        self._kinds = self._committed_kinds = set(map(type, paced(self._committed)))
        self._latest = PairBlock(self._keys, RecordBlock(self._committed))
        self._rows = _numbered(self._keys, states)  # quicker than making a second dict

    def __len__(self) -> int:
        return len(self._committed)

    def update(
        self, batch: Pipe, function: UserFunction, single: bool, aspects: Set[Aspect]
    ) -> dict[Aspect, Partition]:
        """Call the update function for every key, held or new. `single`: each comes just once."""
        states = self._updated(self._arrivals_by_row(batch), function, single)
        self._overlay, keys = states, self._keys
        self._kinds = kinds = set(map(type, paced(states)))
        if NoneType in kinds:
            self._column += 1
            kept = [state is not None for state in paced(states)]
            keys, states = (list(compress(paced(column), kept)) for column in (keys, states))
        self._latest = PairBlock(keys, RecordBlock(states, immutable=kinds <= ATOMS or None))
        results: dict[Aspect, Partition] = {"contents": self.contents()}
        if "changes" in aspects:
            changed = self._changed_rows(same_value)
            keys, states = (listed(_Rows(c, changed)) for c in (self._keys, self._overlay))
            results["changes"] = [PairBlock(keys, RecordBlock(states))]
        return results

    def contents(self) -> Partition:
        return [self._latest]

    def is_cheaper_whole(self) -> bool:
        """Numbers save so fast that, if an eighth have changed, it does not pay to find which."""
        news, olds = self._overlay, self._committed
        if news is olds or not self._kinds | self._committed_kinds <= {int, float}:
            return False
        rows = Random(len(news)).sample(range(len(news)), min(len(news), _SAMPLE))
        return 8 * sum(row >= len(olds) or news[row] != olds[row] for row in rows) > len(rows)

    def save(self, whole: bool) -> Delta:
        latest = self._latest
        if whole:
            return Delta(latest.keys, latest.values.records, held=len(latest), column=self._column)
        rows, removed = self._changed_rows(_saved_alike), []
        if NoneType in self._kinds:
            removed = [self._keys[row] for row in paced(rows) if self._overlay[row] is None]
            rows = [row for row in paced(rows) if self._overlay[row] is not None]
        return Delta(_Rows(self._keys, rows), _Rows(self._overlay, rows), removed, held=len(latest))

    def commit(self) -> None:
        if self._latest.keys is not self._keys:
            self._keys, self._rows = self._latest.keys, _numbered(self._latest.keys, {})
        self._committed = self._overlay = self._latest.values.records
        self._committed_kinds = self._kinds

    def _changed_rows(self, same: Callable[[Any, Any], bool]) -> list[int]:
        if self._overlay is self._committed:
            return []
        news, olds = self._overlay, self._committed
        if self._kinds | self._committed_kinds <= _TOLD_BY_EQUALITY:
            return _unequal_rows(news, olds)
        return [
            row
            for row, new, old in zip(count(), paced(news), self._old_states())
            if (new is not old or type(new) not in ATOMS) and not same(old, new)
        ]

    def _updated(self, arrived: list[Any], function: UserFunction, single: bool) -> list[Any]:
        update, nothing, olds = function.call, _NOTHING_NEW, self._old_states()
        if not self._committed_kinds <= ATOMS:
            olds = map(copy_value, olds)
        states: list[Any] = Column()
        try:
            for part in slices([arrived]):
                run: list[Any] = []  # a plain list is quicker to add to
                for new, old in zip(part, olds, strict=False):
                    run.append(update([] if new is nothing else [new] if single else new, old))
                states += run
        except Exception as error:
            new = arrived[row := len(states) + len(run)]
            values = [] if new is nothing else [new] if single else new
            function.site.blame(error, (self._keys[row], values))
            raise
        return states

    def _arrivals_by_row(self, batch: Pipe) -> list[Any]:
        keys, rows, nothing = self._keys, self._rows, _NOTHING_NEW
        arrived, run = Column[Any](), [nothing] * _RUN
        for start in paced(range(0, len(keys), _RUN)):
            arrived += run[: len(keys) - start]
        batch, merge = batch.before_merge()
        for its_keys, values in batch.columns():
            # Looked up in one go, they wait for memory side by side.
            found: list[Any] = list(map(rows.get, its_keys))
            for key, new, row in zip(its_keys, values, found, strict=True):
                if row is None and (row := rows.setdefault(key, len(keys))) == len(keys):
                    keys.append(key)
                    arrived.append(new)
                elif arrived[row] is nothing:
                    arrived[row] = new
                else:
                    arrived[row] = _merged(merge, key, arrived[row], new)
        return arrived

    def _old_states(self) -> Iterator[Any]:
        return chain(self._committed, repeat(None))


def _merged(merge: Fold | None, key: Any, total: Any, new: Any) -> Any:
    assert merge is not None and merge.function is not None  # noqa: PT018
    try:
        is_own = type(total) in ATOMS or not merge.copies_first
        return merge.function.call(total if is_own else copy_value(total), new)
    except Exception as error:
        merge.site.blame(error, (key, new))
        raise


def _numbered(keys: list[Any], rows: dict[Any, int]) -> dict[Any, int]:
    rows.update(zip(paced(keys), count()))
    return rows


def _unequal_rows(news: Sequence[Any], olds: Sequence[Any]) -> list[int]:
    rows: list[int] = Column()
    for start in paced(range(0, len(news), _RUN)):
        new, old = news[start : start + _RUN], olds[start : start + _RUN]
        if new != old:
            rows += compress(range(start, start + _RUN), map(ne, new, chain(old, repeat(None))))
    return rows


@dataclass(frozen=True, slots=True)
class _Rows(Collection[Any]):
    """Some of a column. Not listed, so that saving fetches each item from memory only once."""

    column: Sequence[Any]
    rows: list[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Any]:
        return map(self.column.__getitem__, self.rows)

    def __contains__(self, item: object) -> bool:
        return item in iter(self)


def _saved_alike(old: Any, new: Any) -> bool:
    # Equal is not enough for other types, nor for zeros: 1 == True, and 0.0 == -0.0.
    kind = type(new)
    is_simple = kind is type(old) and kind in (int, float, str, bytes)
    return (new == old and bool(new)) if is_simple else (new is old and are_immutable([new]))

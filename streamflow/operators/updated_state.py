"""updateStateByKey."""

from array import array
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import chain, compress, count, repeat
from operator import ne, setitem
from random import Random
from types import NoneType
from typing import Any, NamedTuple
from uuid import uuid4

from streamflow.compute.deltas import Delta, Table
from streamflow.compute.plan import Plan
from streamflow.compute.purity import PLAIN_TYPES, is_pure, plain_bytes
from streamflow.compute.snapshots import Share
from streamflow.compute.steps import Fold
from streamflow.compute.streams import Aspect
from streamflow.compute.task import Pipe
from streamflow.core.blame import UserFunction
from streamflow.core.blocks import PairBlock, Partition, RecordBlock
from streamflow.core.lanes import Column, listed, paced, slices
from streamflow.core.values import ATOMS, are_immutable, copy_value
from streamflow.operators.aspects import plans_of
from streamflow.operators.changes import ABSENT, same_value
from streamflow.operators.keyed import lists_by_key
from streamflow.operators.keyed_state import KeyedState, NewPartition

_RUN = 1024
_SAMPLE = 128
_SCALARS = {int, float, str, bytes}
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


class _Visit(NamedTuple):
    """The rows that a batch may have changed, and their states."""

    rows: Sequence[int] = ()
    before: Sequence[Any] = ()  # may end before the rows of new keys
    after: Sequence[Any] = ()

    def changed(self, differ: Callable[[Any, Any], object]) -> list[int]:
        olds = chain(self.before, repeat(None))
        return Column(compress(self.rows, map(differ, olds, paced(self.after), strict=False)))


class _StatePartition:
    """States in a column beside their keys. The running batch's overlay is a second column.

    Walking a column does not touch the keys, which lie all over memory. Keys are only ever
    appended to their list, so earlier batches share it.
    """

    def __init__(self, table: Table) -> None:
        states = table.values
        self._keys = list(paced(states))
        self._column = uuid4().int  # changes when the keys get a new list
        self._committed: Sequence[Any] = list(paced(states.values()))
        self._overlay: Sequence[Any] = self._committed  # `None` in it removes the key
        self._kinds = set(map(type, paced(self._committed)))  # of the overlay, and maybe others
        self._committed_kinds = self._kinds
        self._latest = PairBlock(self._keys, RecordBlock(self._committed))
        self._rows = _numbered(self._keys, states)  # quicker than making a second dict
        self._visit = _Visit()
        self._unproven: Sequence[Any] = self._committed  # the other states are at rest

    def __len__(self) -> int:
        return len(self._committed)

    def update(
        self, batch: Pipe, function: UserFunction, single: bool, aspects: Set[Aspect]
    ) -> dict[Aspect, Partition]:
        """`single`: each key comes with one value, and not a list of them."""
        self._advance(*self._arrivals(batch), function, single)
        keys, states, kinds = self._keys, self._overlay, self._kinds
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
        (_, olds, news), held = self._visit, len(self._overlay)
        if 8 * len(news) <= held or not self._kinds | self._committed_kinds <= {int, float}:
            return False
        sample = Random(held).sample(range(len(news)), min(len(news), _SAMPLE))
        changed = sum(at >= len(olds) or news[at] != olds[at] for at in sample)
        return 8 * changed * len(news) > len(sample) * held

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
        self._committed_kinds = self._kinds = self._kinds - {NoneType}
        self._unproven, self._visit = self._visit.after, _Visit()

    def _changed_rows(self, same: Callable[[Any, Any], bool]) -> list[int]:
        is_simple = self._kinds | self._committed_kinds <= _TOLD_BY_EQUALITY
        return self._visit.changed(ne if is_simple else lambda old, new: not same(old, new))

    def _arrivals(self, batch: Pipe) -> tuple[Sequence[int], list[Any]]:
        """The row of each key that has come, once, and what it has come with."""
        keys, row_of, news = self._keys, self._rows, Column[Any]()
        rows = array("q")  # the ints themselves lie all over memory too
        batch, merge = batch.before_merge()
        for its_keys, values in batch.columns():
            # Looked up in one go, they wait for memory side by side.
            found: list[Any] = list(map(row_of.get, its_keys))
            for at in [at for at, row in enumerate(found) if row is None]:
                found[at] = row = row_of.setdefault(its_keys[at], len(keys))
                if row == len(keys):
                    keys.append(its_keys[at])
            rows.fromlist(found)
            news += values
        return _merged(merge, keys, rows, news) if merge else (rows, news)

    def _advance(
        self, rows: Sequence[int], news: list[Any], function: UserFunction, single: bool
    ) -> None:
        held = len(self._keys)
        # Picking a row out costs about as much as walking five.
        if 5 * len(rows) < held and self._is_at_rest(function.call):
            if rows:
                states = self._overlay = _padded(self._committed, held)
                before = listed(_Rows(states, rows))
                self._visit = _Visit(
                    rows, before, self._updated(rows, news, before, function, single)
                )
                _scatter(self._visit.after, rows, states)
                self._kinds = self._kinds | set(map(type, paced(self._visit.after)))
        else:
            _scatter(news, rows, by_row := _padded((), held, ABSENT))
            self._overlay = self._updated(range(held), by_row, self._committed, function, single)
            self._visit = _Visit(range(held), self._committed, self._overlay)
            self._kinds = set(map(type, paced(self._overlay)))

    def _is_at_rest(self, update: Callable[..., Any]) -> bool:
        """Whether nobody could tell if the keys without new values were not visited."""
        if not (self._committed_kinds <= PLAIN_TYPES and is_pure(update)):
            return False
        states = set(paced(self._unproven)) if self._committed_kinds == {int} else self._unproven
        return all(state is None or _stays(update, state) for state in paced(states))

    def _updated(
        self,
        rows: Sequence[int],
        news: list[Any],
        before: Sequence[Any],
        function: UserFunction,
        single: bool,
    ) -> list[Any]:
        update, nothing = function.call, ABSENT
        olds: Iterator[Any] = chain(before, repeat(None))
        if not self._committed_kinds <= ATOMS:
            olds = map(copy_value, olds)
        states: list[Any] = Column()
        try:
            for part in slices([news]):
                run: list[Any] = []  # a plain list is quicker to add to
                for new, old in zip(part, olds, strict=False):
                    run.append(update([] if new is nothing else [new] if single else new, old))
                states += run
        except Exception as error:
            new = news[at := len(states) + len(run)]
            values = [] if new is nothing else [new] if single else new
            function.site.blame(error, (self._keys[rows[at]], values))
            raise
        return states


def _stays(update: Callable[..., Any], state: Any) -> bool:
    try:
        if type(state) in _SCALARS and _saved_alike(state, update([], state)):
            return True  # without pickling, which costs several times as much
        return plain_bytes(state) == plain_bytes(update([], copy_value(state)))
    except Exception:  # if it is the function's, a visit will raise it again
        return False


def _merged(
    merge: Fold, keys: list[Any], rows: Sequence[int], news: list[Any]
) -> tuple[Sequence[int], list[Any]]:
    assert merge.function is not None
    totals, distinct, add = _padded((), len(keys), ABSENT), array("q"), merge.function.call
    try:
        for row, new in zip(paced(rows), news, strict=True):
            if (total := totals[row]) is ABSENT:
                totals[row] = new
                distinct.append(row)
            else:
                is_own = type(total) in ATOMS or not merge.copies_first
                totals[row] = add(total if is_own else copy_value(total), new)
    except Exception as error:
        merge.site.blame(error, (keys[row], new))
        raise
    return distinct, listed(_Rows(totals, distinct))


def _padded(column: Sequence[Any], length: int, filler: Any = None) -> list[Any]:
    copy = Column[Any]()
    for start in paced(range(0, length, _RUN)):
        copy += column[start : start + _RUN]
        copy += [filler] * (min(start + _RUN, length) - len(copy))
    return copy


def _scatter(items: Iterable[Any], rows: Sequence[int], column: list[Any]) -> None:
    deque(map(setitem, repeat(column), paced(rows), items), maxlen=0)


def _numbered(keys: list[Any], rows: dict[Any, int]) -> dict[Any, int]:
    rows.update(zip(paced(keys), count()))
    return rows


@dataclass(frozen=True, slots=True)
class _Rows(Collection[Any]):
    """Some of a column. Not listed, so that saving fetches each item from memory only once."""

    column: Sequence[Any]
    rows: Sequence[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Any]:
        return map(self.column.__getitem__, self.rows)

    def __contains__(self, item: object) -> bool:
        return item in iter(self)


def _saved_alike(old: Any, new: Any) -> bool:
    # Equal is not enough for other types, nor for zeros: 1 == True, and 0.0 == -0.0.
    kind = type(new)
    is_simple = kind is type(old) and kind in _SCALARS
    return (new == old and bool(new)) if is_simple else (new is old and are_immutable([new]))

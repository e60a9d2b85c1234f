"""updateStateByKey."""

from collections.abc import Iterator
from itertools import chain, compress, count, repeat
from types import NoneType
from typing import Any

from streamflow.compute.deltas import decode_deltas, encode_delta
from streamflow.compute.plan import Data, Plan, Shuffle
from streamflow.compute.scheduler import Scheduler
from streamflow.compute.streams import Operator
from streamflow.compute.task import Pipe
from streamflow.core.blame import UserFunction
from streamflow.core.blocks import PairBlock, Partition, RecordBlock
from streamflow.core.lanes import paced
from streamflow.core.values import ATOMS, copy_value
from streamflow.operators.shelved import Shelved
from streamflow.operators.stateless import first_by_key, group_by_key

_NOTHING_NEW = object()


class UpdateState(Operator):
    def __init__(
        self,
        update: UserFunction,
        initial: Plan,
        partition_count: int,
        scheduler: Scheduler,
        id_: str,
    ) -> None:
        self._update = update
        self._initial = initial
        self._partition_count = partition_count
        self._scheduler = scheduler
        self._id = id_
        self._state: Shelved[_StatePartition] = Shelved(scheduler, partition_count)

    def restore(self, deltas: list[bytes] | None) -> None:
        pairs = self._initial
        if deltas is not None:
            pairs = Data([[PairBlock.of(decode_deltas(deltas, self._id))]])
        # Dealt out anew, so that a checkpoint depends on neither hashes nor the partition count.
        deal = first_by_key(self._update.site, self._partition_count)
        self._state.create(_StatePartition, self._scheduler.pipes(deal(pairs)))

    def advance(self, tick: int, batch: Plan) -> Plan:
        # After a shuffle each key has one value, and is in the right partition already.
        single = isinstance(batch, Shuffle) and batch.partition_count == self._partition_count
        if not single:
            batch = group_by_key(self._update.site, self._partition_count)(batch)
        pipes = self._scheduler.pipes(batch)
        return Data(
            self._state.feed(pipes, _StatePartition.update, self._update, single), keep=True
        )

    def save(self, whole: bool) -> list[bytes]:
        return [delta for delta in self._state.call(_StatePartition.save, whole, self._id) if delta]

    def commit(self) -> None:
        self._state.call(_StatePartition.commit)

    def close(self) -> None:
        self._state.drop()


class _StatePartition:
    """States in a column beside their keys. The running batch's overlay is a second column.

    Every batch visits every state. Walking a column does that without touching the keys, which
    lie all over memory. Keys are only ever appended to their list, so earlier batches share it.
    """

    def __init__(self, pairs: Pipe) -> None:
        self._keys: list[Any] = []
        self._committed: list[Any] = []
        for key, state in pairs:
            self._keys.append(key)
            self._committed.append(state)
        self._rows = _rows_of(self._keys)
        self._overlay = self._committed  # `None` in it removes the key
        self._latest = PairBlock(self._keys, RecordBlock(self._committed))

    def update(self, batch: Pipe, function: UserFunction, single: bool) -> Partition:
        """Call the update function for every key, held or new, and return all the new states."""
        arrived = self._arrivals_by_row(batch)
        update, states = function.call, list[Any]()
        try:
            for new, old in zip(paced(arrived), self._old_states(), strict=False):
                values = [] if new is _NOTHING_NEW else [new] if single else new
                states.append(update(values, old if type(old) in ATOMS else copy_value(old)))
        except Exception as error:
            function.site.blame(error, (self._keys[len(states)], values))
            raise
        self._overlay, keys = states, self._keys
        kinds = set(map(type, paced(states)))
        if NoneType in kinds:
            kept = [state is not None for state in paced(states)]
            keys, states = (list(compress(paced(column), kept)) for column in (keys, states))
        self._latest = PairBlock(keys, RecordBlock(states, immutable=kinds <= ATOMS))
        return [self._latest]

    def save(self, whole: bool, owner: str) -> bytes | None:
        if whole:
            return encode_delta(self._latest, [], owner)
        changed, removed = [], []
        for row, new, old in zip(count(), paced(self._overlay), self._old_states()):
            if new is not old and not _same(new, old):
                if new is None:
                    removed.append(self._keys[row])
                else:
                    changed.append((self._keys[row], new))
        return encode_delta(changed, removed, owner) if changed or removed else None

    def commit(self) -> None:
        if self._latest.keys is not self._keys:
            self._keys, self._rows = self._latest.keys, _rows_of(self._latest.keys)
        self._committed = self._overlay = self._latest.values.records

    def _arrivals_by_row(self, batch: Pipe) -> list[Any]:
        keys, rows = self._keys, self._rows
        arrived = [_NOTHING_NEW] * len(keys)
        for key, new in batch:
            row = rows.setdefault(key, len(keys))
            if row < len(keys):
                arrived[row] = new
            else:
                keys.append(key)
                arrived.append(new)
        return arrived

    def _old_states(self) -> Iterator[Any]:
        return chain(self._committed, repeat(None))


def _rows_of(keys: list[Any]) -> dict[Any, int]:
    return {key: row for row, key in enumerate(paced(keys))}


def _same(new: Any, old: Any) -> bool:
    # Equal is not enough for other types, nor for zeros: 1 == True, and 0.0 == -0.0.
    kind = type(new)
    return kind is type(old) and kind in (int, float, str, bytes) and new == old and bool(new)

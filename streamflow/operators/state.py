"""updateStateByKey."""

from typing import Any

from streamflow.compute.plan import Data, Plan, Shuffle
from streamflow.compute.scheduler import Scheduler
from streamflow.compute.state import StatePartition, decode_deltas, encode_delta
from streamflow.compute.streams import Operator
from streamflow.compute.task import Pipe
from streamflow.core.blame import UserFunction
from streamflow.core.blocks import PairBlock, Partition, RecordBlock
from streamflow.core.lanes import paced
from streamflow.core.values import ATOMS, copy_value
from streamflow.operators.shelved import Shelved
from streamflow.operators.stateless import group_by_key, reduce_by_key

_ABSENT = object()
_SAME_IF_EQUAL = frozenset({int, float, str, bytes})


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
        self._state: Shelved[StatePartition] = Shelved(scheduler, partition_count)

    def restore(self, deltas: list[bytes] | None) -> None:
        pairs = self._initial
        if deltas is not None:
            pairs = Data([[PairBlock.of(decode_deltas(deltas, self._id))]])
        # Dealt out anew, so that a checkpoint depends on neither hashes nor the partition count.
        deal = reduce_by_key(UserFunction(_keep_first, self._update.site), self._partition_count)
        self._state.create(_load, self._scheduler.pipes(deal(pairs)))

    def advance(self, tick: int, batch: Plan) -> Plan:
        # After a shuffle each key has one value, and is in the right partition already.
        single = isinstance(batch, Shuffle) and batch.partition_count == self._partition_count
        if not single:
            batch = group_by_key(self._update.site, self._partition_count)(batch)
        pipes = self._scheduler.pipes(batch)
        return Data(self._state.feed(pipes, _update, self._update, single), keep=True)

    def save(self, whole: bool) -> list[bytes]:
        return [delta for deltas in self._state.call(_save, whole, self._id) for delta in deltas]

    def commit(self) -> None:
        self._state.call(StatePartition.commit)

    def close(self) -> None:
        self._state.drop()


def _keep_first(first: Any, _: Any) -> Any:
    return first


def _load(pairs: Pipe) -> StatePartition:
    return StatePartition(dict(iter(pairs)))


def _save(state: StatePartition, whole: bool, owner: str) -> list[bytes]:
    deltas = [encode_delta(state.committed.items(), [], owner)] if whole else []
    if state.changed or state.removed:
        deltas.append(encode_delta(state.changed.items(), state.removed, owner))
    return deltas


def _update(state: StatePartition, batch: Pipe, function: UserFunction, single: bool) -> Partition:
    """Call the update function for every key, held or new, and return all the new states."""
    arrived = dict(iter(batch))
    update, take, changed = function.call, arrived.pop, state.changed
    keys, states = [], []
    key = values = None
    try:
        for key, old in paced(state.committed.items()):
            values = take(key, _ABSENT)
            values = [] if values is _ABSENT else [values] if single else values
            kind = type(old)
            new = update(values, old if kind in ATOMS else copy_value(old))
            if new is None:
                state.removed.append(key)
                continue
            keys.append(key)
            states.append(new)
            # A zero is not the same for being equal: there is -0.0.
            if new is not old and not (
                type(new) is kind and kind in _SAME_IF_EQUAL and new == old and new
            ):
                changed[key] = new
        for key, values in paced(arrived.items()):
            values = [values] if single else values
            if (new := update(values, None)) is not None:
                keys.append(key)
                states.append(new)
                changed[key] = new
    except Exception as error:
        function.site.blame(error, (key, values))
        raise
    return [PairBlock(keys, RecordBlock(states))]

"""mapWithState, whose cost follows the keys that a batch touches or times out."""

from collections.abc import Set
from functools import partial
from itertools import repeat
from typing import Any

from streamflow.compute.deltas import Delta, Table
from streamflow.compute.partitioners import Partitioning
from streamflow.compute.plan import Plan
from streamflow.compute.restoring import Saved
from streamflow.compute.shuffle import shuffle
from streamflow.compute.streams import Aspect, Setting
from streamflow.compute.task import Pipe
from streamflow.core.blame import NEEDS_PAIRS, UserFunction, as_pairs
from streamflow.core.blocks import PairBlock, Partition, RecordBlock
from streamflow.core.lanes import paced
from streamflow.core.values import ATOMS, copy_value
from streamflow.operators.aspects import plans_of
from streamflow.operators.changes import ABSENT, changes
from streamflow.operators.idleness import LastSeen
from streamflow.operators.keyed_state import KeyedState, NewPartition


class State[S]:
    """One key's state. It is valid only during the call that it was passed to."""

    __slots__ = ("_removed", "_timing_out", "_value")

    def __init__(self) -> None:
        self._value: Any = ABSENT
        self._removed = False
        self._timing_out = False

    def __repr__(self) -> str:
        return f"<State {self._value!r}>" if self.exists() else "<State, not set>"

    def exists(self) -> bool:
        return self._value is not ABSENT

    def get(self) -> S:
        if self._value is ABSENT:
            raise LookupError("this key has no state; ask exists() first, or use getOption()")
        return self._value  # type: ignore[no-any-return]

    def getOption(self) -> S | None:
        return None if self._value is ABSENT else self._value

    def update(self, newState: S) -> None:
        if self._removed or self._timing_out:
            raise self._refusal("updated")
        self._value = newState

    def remove(self) -> None:
        if self._removed or self._timing_out:
            raise self._refusal("removed")
        self._value, self._removed = ABSENT, True

    def isTimingOut(self) -> bool:
        """Whether this is the key's last call, after which its state is removed."""
        return self._timing_out

    def _refusal(self, what: str) -> ValueError:
        why = "is timing out; ask isTimingOut() first" if self._timing_out else "has been removed"
        return ValueError(f"the state cannot be {what}: it {why}")


class MapWithState(KeyedState):
    def __init__(
        self,
        function: UserFunction,
        initial: Plan,
        partitioning: Partitioning,
        setting: Setting,
        timeout: int | None,
    ) -> None:
        super().__init__(function, initial, partitioning, setting)
        self._timeout = timeout

    def advance(self, tick: int, *batches: Plan) -> dict[Aspect, Plan]:
        pipes = self._scheduler.pipes(shuffle(self._function.site, self._partitioner)(*batches))
        results = self._state.feed(pipes, _Partition.advance, self._function, tick, self._aspects)
        self._set_timer()
        return plans_of(self._id, results, self._partitioner)

    def restore(self, saved: Saved | None, tick: int) -> Plan | None:
        contents = super().restore(saved, tick)
        self._set_timer()
        return contents

    def _new_partition(self, tick: int) -> NewPartition:
        return partial(_Partition, self._timeout, tick)

    def _set_timer(self) -> None:
        if self._timeout is not None:
            ticks = self._state.call(_Partition.next_timeout)
            self.timer = min((tick for tick in ticks if tick is not None), default=None)


class _Partition:
    """Without a timeout no ticks are kept, so a program that gains one counts from its start."""

    def __init__(self, timeout: int | None, tick: int, table: Table) -> None:
        self._timeout = timeout
        self._states = table.values
        self._committed: dict[Any, Any] = {}  # of the keys that the running batch has touched
        ticks = table.ticks if timeout else {}
        # Ticks that are given now must be saved, or each restart would begin the wait anew.
        self._ticks_are_stale = bool(timeout) != bool(table.ticks)
        if timeout and not ticks:
            ticks.update(zip(paced(self._states), repeat(tick)))
        self._last_seen = LastSeen(ticks)

    def __len__(self) -> int:
        return len(self._states)

    def advance(
        self, batch: Pipe, function: UserFunction, tick: int, aspects: Set[Aspect]
    ) -> dict[Aspect, Partition]:
        emitted = self._map(batch, function)
        if self._timeout is not None:
            self._mark_seen(tick)
            emitted += self._time_out(function, tick - self._timeout)
        results: dict[Aspect, Partition] = {"emitted": [RecordBlock(emitted)]}
        if "contents" in aspects:
            results["contents"] = self.contents()
        if "changes" in aspects:
            results["changes"] = changes(self._committed, self._states)
        return results

    def contents(self) -> Partition:
        return [PairBlock.of(self._states)]

    def next_timeout(self) -> int | None:
        oldest = self._last_seen.earliest
        return None if oldest is None or self._timeout is None else oldest + self._timeout

    def save(self, whole: bool) -> Delta:
        states, touched = self._states, self._committed
        if whole or self._ticks_are_stale:
            keys, values = list(paced(states)), list(paced(states.values()))
        else:
            keys = [key for key in paced(touched) if key in states]
            values = [states[key] for key in paced(keys)]
        removed = [
            key for key, old in paced(touched.items()) if old is not ABSENT and key not in states
        ]
        ticks = [self._last_seen.ticks[key] for key in paced(keys)] if self._timeout else ()
        return Delta(keys, values, removed, ticks, len(states))

    def commit(self) -> None:
        self._committed, self._ticks_are_stale = {}, False

    def _map(self, batch: Pipe, function: UserFunction) -> list[Any]:
        states, committed, call = self._states, self._committed, function.call
        state: State[Any] = State()
        emitted = []
        for pair in as_pairs(function.site, batch):
            try:
                key, value = pair
                held = states.get(key, ABSENT)
            except Exception as error:
                function.site.blame(error, pair, NEEDS_PAIRS)
                raise
            if key not in committed:
                committed[key] = held
                if type(held) not in ATOMS:  # earlier batches may hold it too
                    held = copy_value(held)
            state._value = held
            try:
                result = call(key, value, state)
            except Exception as error:
                function.site.blame(error, pair)
                raise
            if type(state._value) in ATOMS or state._value is held:
                held = state._value
            else:  # other keys' records may hold the new value too
                held = copy_value(state._value)
            if held is ABSENT:
                states.pop(key, None)
                state._removed = False
            else:
                states[key] = held
            if result is not None:
                # It may hold the state, which the key's next record will change.
                emitted.append(result if type(held) in ATOMS else copy_value(result))
        return emitted

    def _mark_seen(self, tick: int) -> None:
        states, touched = self._states, self._committed
        held = [key for key in paced(touched) if key in states]
        self._last_seen.see(held, tick)
        if len(held) < len(touched):
            self._last_seen.forget([key for key in paced(touched) if key not in states])

    def _time_out(self, function: UserFunction, last_seen_by: int) -> list[Any]:
        state: State[Any] = State()
        state._timing_out = True
        emitted = []
        for key in self._last_seen.take_idle(last_seen_by):
            self._committed[key] = self._states.pop(key)
            state._value = copy_value(self._committed[key])
            try:
                result = function.call(key, None, state)
            except Exception as error:
                function.site.blame(error, detail=f", on the timeout of key {key!r}")
                raise
            if result is not None:
                emitted.append(result)
        return emitted

"""What updateStateByKey and mapWithState share: a state for each key, kept on the executor."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from operator import methodcaller
from typing import Any

from streamflow.compute.deltas import Table
from streamflow.compute.executor import Executor
from streamflow.compute.partitioners import Partitioner, Partitioning
from streamflow.compute.plan import Plan
from streamflow.compute.restoring import Saved
from streamflow.compute.shelved import Shelved
from streamflow.compute.snapshots import Share
from streamflow.compute.streams import Operator, Setting
from streamflow.compute.task import Pipe
from streamflow.core.blame import UserFunction
from streamflow.core.held import Box
from streamflow.core.lanes import paced
from streamflow.operators.aspects import keyed_plan
from streamflow.operators.keyed import first_by_key

type NewPartition = Callable[[Table], Any]


class KeyedState(Operator):
    """A partition's object has a length, `commit`, `contents`, and `save(whole)` for a `Delta`."""

    _state: Shelved[Any]

    def __init__(
        self, function: UserFunction, initial: Plan, partitioning: Partitioning, setting: Setting
    ) -> None:
        self._function = function
        self._initial = initial
        self._partitioner = partitioning.now()
        self._scheduler = setting.scheduler
        self._id = setting.id
        self._aspects = setting.aspects
        self._recalled = setting.recalled

    @abstractmethod
    def _new_partition(self, tick: int) -> NewPartition:
        """How to make a partition's object from its share of the saved or the initial state."""

    def restore(self, saved: Saved | None, tick: int) -> Plan | None:
        executor, to, new = self._scheduler.executor, self._partitioner, self._new_partition(tick)
        if saved is None:
            pipes = self._scheduler.pipes(first_by_key(self._function.site, to)(self._initial))
            self._state = Shelved.of(executor, [partial(_from_pairs, new, p) for p in pipes])
        else:
            self._state, _ = dealt_out(saved, executor, to, new)
        if not self._recalled:
            return None
        return keyed_plan(self._id, self._state.call(methodcaller("contents")), to)

    def save(self, whole: bool) -> list[Share]:
        return self._state.call(_share, whole)

    def size(self) -> int:
        return sum(self._state.call(len))

    def commit(self) -> None:
        self._state.tell(methodcaller("commit"))


def _share(partition: Any, whole: bool) -> Share:
    return Share.of(partition.save(whole))


def _from_pairs(new: NewPartition, pairs: Pipe) -> Any:
    return new(Table(dict(pairs)))


def dealt_out(
    saved: Saved,
    executor: Executor,
    to: Partitioner,
    new: NewPartition,
    drivers_key: str | None = None,
) -> tuple[Shelved[Any], Any]:
    """The partitions, and the value of `drivers_key`, which is none of theirs.

    Anew at each start, so a checkpoint depends on neither hashes nor the partition count.
    """
    count = min(executor.size, to.numPartitions)
    deal = partial(_dealt, new, to, count, drivers_key)
    shares, kept = zip(*saved.deal_out(executor, count, to.of_each, deal), strict=True)
    boxes = [shares[n % count][n // count] for n in range(to.numPartitions)]
    return Shelved(executor, boxes), next(filter(None, kept), None)


def _dealt(
    new: NewPartition,
    to: Partitioner,
    workers: int,
    drivers_key: str | None,
    worker: int,
    table: Table,
) -> tuple[list[Box[Any]], Any]:
    """One worker's partitions."""
    kept = table.values.pop(drivers_key, None) if drivers_key else None
    shares = {index: Table() for index in range(worker, to.numPartitions, workers)}
    if len(shares) == 1:
        return [Box(new(table))], kept
    for key, value in paced(table.values.items()):
        share = shares[to(key)]
        share.values[key] = value
        if key in table.ticks:
            share.ticks[key] = table.ticks[key]
    return [Box(new(share)) for share in shares.values()], kept

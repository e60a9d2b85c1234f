"""What the stores of event-time operators are made of."""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count
from typing import Any

from streamflow.compute.deltas import Delta, Table
from streamflow.compute.partitioners import Partitioner
from streamflow.compute.shuffle import addressed
from streamflow.core.blocks import Block, PairBlock, RecordBlock
from streamflow.core.lanes import listed, paced

Id = tuple[Any, ...]  # it begins with a record's key


class Ledger:
    """Entries that are replaced and never changed, and which of them the batch has touched."""

    def __init__(self, saved: Table) -> None:
        self.entries: dict[Id, Any] = saved.values
        self._was_saved: dict[Id, bool] = {}

    def __len__(self) -> int:
        return len(self.entries)

    def add(self, id_: Id, value: Any) -> None:
        self.entries[id_] = value
        self._was_saved.setdefault(id_, False)

    def replace(self, id_: Id, value: Any) -> None:
        self.entries[id_] = value
        self._was_saved.setdefault(id_, True)

    def take(self, id_: Id) -> Any:
        self._was_saved.setdefault(id_, True)
        return self.entries.pop(id_)

    def save(self, whole: bool) -> Delta:
        entries, touched = self.entries, self._was_saved
        if whole:
            return Delta(listed(entries), listed(entries.values()), held=len(entries))
        ids = [id_ for id_ in paced(touched) if id_ in entries]
        gone = [id_ for id_, saved in paced(touched.items()) if saved and id_ not in entries]
        return Delta(ids, [entries[id_] for id_ in paced(ids)], gone, held=len(entries))

    def commit(self) -> None:
        self._was_saved = {}


class Agenda:
    """Keys, by the earliest time at which the watermark concerns them."""

    def __init__(self) -> None:
        self._due: dict[Any, int] = {}
        self._heap: list[tuple[int, int, Any]] = []
        self._serials = count()  # keys need not be comparable

    def note(self, key: Any, time: int) -> None:
        if key not in self._due or time < self._due[key]:
            self._due[key] = time
            heappush(self._heap, (time, next(self._serials), key))

    def take_due(self, watermark: float) -> Iterator[Any]:
        """Forget and yield the keys whose time lies before `watermark`."""
        heap, due = self._heap, self._due
        for _ in paced(range(len(heap))):
            if heap[0][0] >= watermark:
                break
            time, _, key = heappop(heap)
            if due.get(key) == time:
                del due[key]
                yield key


def by_partition(ids: list[Id], values: list[Any], to: Partitioner) -> dict[int, Block]:
    if to.numPartitions == 1:
        return {0: PairBlock(ids, RecordBlock(values))}
    columns: list[tuple[list[Id], list[Any]]] = [([], []) for _ in range(to.numPartitions)]
    function, count = to.partitionFunc, to.numPartitions
    for id_, value in zip(paced(ids), values, strict=True):
        its_ids, its_values = columns[function(id_[0]) % count]
        its_ids.append(id_)
        its_values.append(value)
    return addressed(enumerate(columns))

"""Windows over batches. A pane is one batch of the parent stream; panes are all that is saved."""

from collections import deque
from functools import partial

from streamflow.compute.deltas import decode_deltas, encode_delta
from streamflow.compute.plan import Data, Plan
from streamflow.compute.scheduler import Scheduler
from streamflow.compute.streams import Operator
from streamflow.core.blame import UserFunction
from streamflow.core.blocks import Partition
from streamflow.core.clock import round_up
from streamflow.operators.shelved import Shelved
from streamflow.operators.sliding import SlidingReduction
from streamflow.operators.stateless import reduce_by_key


class Window(Operator):
    """At each multiple of `slide`, the panes of the last `length` ticks, oldest first."""

    def __init__(self, length: int, slide: int, scheduler: Scheduler, id_: str) -> None:
        self._length = length
        self._slide = slide
        self._scheduler = scheduler
        self._id = id_
        self._panes: deque[tuple[int, list[Partition]]] = deque()
        self._entered: dict[int, list[Partition]] = {}  # since the last commit
        self._left: list[int] = []

    def restore(self, deltas: list[bytes] | None) -> None:
        for tick, partitions in sorted(decode_deltas(deltas or [], self._id).items()):
            self._enter(tick, Data(partitions))
        self.commit()

    def advance(self, tick: int, batch: Plan) -> Plan | None:
        self._expire(self._start_of_next_window(tick))  # ticks may have been skipped
        if tick > self._start_of_next_window(tick):
            self._enter(tick, batch)
        contents = None if tick % self._slide else Data(self._contents(), keep=True)
        self._expire(self._start_of_next_window(tick + 1))
        return contents

    def save(self, whole: bool) -> list[bytes]:
        if whole:
            return [encode_delta(self._panes, [], self._id)]
        if self._entered or self._left:
            return [encode_delta(self._entered.items(), self._left, self._id)]
        return []

    def commit(self) -> None:
        self._entered, self._left = {}, []

    def close(self) -> None:
        """The panes are held here, not on the executor."""

    def _start_of_next_window(self, tick: int) -> int:
        """The last tick before the first window that ends at or after `tick`."""
        return round_up(tick, self._slide) - self._length

    def _enter(self, tick: int, batch: Plan) -> None:
        self._entered[tick] = self._scheduler.gather(batch)
        self._panes.append((tick, self._entered[tick]))

    def _expire(self, through: int) -> None:
        while self._panes and self._panes[0][0] <= through:
            tick, _ = self._panes.popleft()
            if self._entered.pop(tick, None) is None:
                self._left.append(tick)

    def _contents(self) -> list[Partition]:
        return [partition for _, partitions in self._panes for partition in partitions]


class ReducedWindow(Window):
    """A window reduced by key. The running reduction is rebuilt from the panes on a restart."""

    def __init__(
        self,
        reduce: UserFunction,
        inverse: UserFunction | None,
        partition_count: int,
        length: int,
        slide: int,
        scheduler: Scheduler,
        id_: str,
    ) -> None:
        super().__init__(length, slide, scheduler, id_)
        self._reduce_pane = reduce_by_key(reduce, partition_count)
        self._new_reduction = partial(SlidingReduction.empty, reduce, inverse)
        self._reduction: Shelved[SlidingReduction] = Shelved(scheduler, partition_count)

    def restore(self, deltas: list[bytes] | None) -> None:
        self._reduction.create(self._new_reduction)
        super().restore(deltas)

    def close(self) -> None:
        self._reduction.drop()

    def _enter(self, tick: int, batch: Plan) -> None:
        pane = self._reduce_pane(batch)
        pane.keep = True
        super()._enter(tick, pane)
        self._reduction.feed(self._scheduler.pipes(pane), SlidingReduction.enter, tick)

    def _expire(self, through: int) -> None:
        if self._panes and self._panes[0][0] <= through:
            super()._expire(through)
            self._reduction.call(SlidingReduction.expire, through)

    def _contents(self) -> list[Partition]:
        return self._reduction.call(SlidingReduction.contents)

"""Windows over batches. A pane is one batch of the parent stream; panes are all that is saved."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from streamflow.compute.deltas import Delta, Table
from streamflow.compute.partitioners import Partitioning
from streamflow.compute.plan import Plan, Transformation, data
from streamflow.compute.restoring import Saved
from streamflow.compute.shelved import Shelved
from streamflow.compute.shuffle import shuffle
from streamflow.compute.snapshots import Share
from streamflow.compute.streams import Aspect, Operator, Setting
from streamflow.compute.task import Pipe
from streamflow.core.blame import Site
from streamflow.core.blocks import Partition, count_records
from streamflow.core.clock import round_up
from streamflow.core.held import home_of
from streamflow.core.storage import Storage, StorageLevel
from streamflow.operators.aspects import plans_of
from streamflow.operators.sliding import SlidingWindow

type _Key = tuple[int, int] | str  # of what is saved: a pane's tick and partition, or this:
_SHOWN = "shown"  # the tick of the last window


class Window(Operator):
    """At each multiple of `slide`, the panes of the last `length` ticks, oldest first."""

    def __init__(self, length: int, slide: int, setting: Setting) -> None:
        self._length = length
        self._slide = slide
        self._scheduler = setting.scheduler
        self._id = setting.id
        self._aspects = setting.aspects
        self._recalled = setting.recalled
        # To show it again or tell its changes after a restart, it needs the last window shown.
        self._drops_early = not (setting.recalled or "changes" in setting.aspects)
        self._level = setting.level
        self._panes: deque[tuple[int, list[Partition]]] = deque()
        self._records = self._partition_count = 0
        self._shown: int | None = None
        self._entered: dict[int, list[Partition]] = {}  # since the last commit, as are the next two
        self._left: list[_Key] = []
        self._has_shown = False

    def restore(self, saved: Saved | None, tick: int) -> Plan | None:
        executor, entries = self._scheduler.executor, dict[Any, Any]()
        for share in saved.deal_out(executor, executor.size, _numbers, _values) if saved else ():
            entries |= share
        self._shown = entries.pop(_SHOWN, None)
        panes = [(at, data(self._id, partitions)) for at, partitions in saved_panes(entries)]
        for at, pane in panes:
            if at <= (self._shown or 0):
                self._enter(at, pane)
        shown = self._show(self._recalled)  # what changes next is told against this
        for at, pane in panes:
            if at > (self._shown or 0):
                self._enter(at, pane)
        self.commit()
        if self._drops_early and self._shown is not None:  # it would go out of date
            self._shown, self._left = None, [_SHOWN]
        return None if self._shown is None else shown.get("contents")

    def advance(self, tick: int, *batches: Plan) -> Mapping[Aspect, Plan]:
        ends = tick % self._slide == 0
        if ends or self._drops_early:
            self._expire(self._start_of_next_window(tick))
        if tick > self._start_of_next_window(tick):
            self._enter(tick, *batches)
        shown = self._show("contents" in self._aspects) if ends else {}
        if self._drops_early:
            self._expire(self._start_of_next_window(tick + 1))
        elif ends:
            self._shown, self._has_shown = tick, True
        return shown

    def save(self, whole: bool) -> list[Share]:
        """A share for each worker's part of the panes. The first has all that is no worker's."""
        by_home: defaultdict[Hashable, dict[_Key, Any]] = defaultdict(dict)
        for tick, partitions in self._panes if whole else self._entered.items():
            for index, blocks in enumerate(partitions):
                by_home[home_of(blocks)][tick, index] = blocks
        homeless = by_home.pop(None, {})
        if self._shown is not None and (whole or self._has_shown):
            homeless[_SHOWN] = self._shown
        (home, first), *others = by_home.items() or [(None, {})]
        held = self._partition_count + (self._shown is not None)
        shares = [Share.of(_delta(first | homeless, self._left, held, self._records), home)]
        return shares + [Share.of(_delta(entries, [], 0, 0), home) for home, entries in others]

    def size(self) -> int:
        return self._records

    def commit(self) -> None:
        self._entered, self._left, self._has_shown = {}, [], False

    def _start_of_next_window(self, tick: int) -> int:
        """The last tick before the first window that ends at or after `tick`."""
        return round_up(tick, self._slide) - self._length

    def _enter(self, tick: int, batch: Plan) -> None:
        scheduler = self._scheduler
        keep = partial(_kept, scheduler.storage, self._level)
        partitions = scheduler.run(scheduler.pipes(batch), keep)
        if records := sum(map(count_records, partitions)):
            self._records += records
            self._partition_count += len(partitions)
            self._entered[tick] = partitions
            self._panes.append((tick, partitions))

    def _expire(self, through: int) -> None:
        while self._panes and self._panes[0][0] <= through:
            tick, partitions = self._panes.popleft()
            self._records -= sum(map(count_records, partitions))
            self._partition_count -= len(partitions)
            if self._entered.pop(tick, None) is None:
                self._left += [(tick, index) for index in range(len(partitions))]

    def _show(self, contents: bool) -> Mapping[Aspect, Plan]:
        partitions = [partition for _, partitions in self._panes for partition in partitions]
        return {"contents": data(self._id, partitions or [[]], keep=True, streaming=True)}


class KeyedWindow(Window):
    """A window with one value for each key, which is rebuilt from the panes on a restart.

    `summarize` leaves a batch with one value for each key, partitioned by `partitioning`.
    """

    def __init__(
        self,
        site: Site,
        summarize: Transformation,
        new_partition: Callable[[bool], SlidingWindow],
        partitioning: Partitioning,
        length: int,
        slide: int,
        setting: Setting,
    ) -> None:
        super().__init__(length, slide, setting)
        self._summarize = summarize
        self._partitioner = partitioning.now()
        self._deal_out = shuffle(site, self._partitioner)
        self._new_partition = new_partition

    def restore(self, saved: Saved | None, tick: int) -> Plan | None:
        make = partial(self._new_partition, "changes" in self._aspects)
        count = self._partitioner.numPartitions
        self._sliding = Shelved.of(self._scheduler.executor, [make] * count)
        return super().restore(saved, tick)

    def advance(self, tick: int, *batches: Plan) -> Mapping[Aspect, Plan]:
        return super().advance(tick, self._summarize(*batches))

    def _enter(self, tick: int, batch: Plan) -> None:
        # Only a restored pane moves: it may have been saved in other partitions.
        super()._enter(tick, self._deal_out(batch))
        if tick in self._entered:
            pipes = [Pipe(blocks) for blocks in self._entered[tick]]
            self._sliding.feed(pipes, SlidingWindow.enter, tick)

    def _expire(self, through: int) -> None:
        if self._panes and self._panes[0][0] <= through:
            super()._expire(through)
            self._sliding.call(SlidingWindow.expire, through)

    def _show(self, contents: bool) -> Mapping[Aspect, Plan]:
        results = self._sliding.call(SlidingWindow.show, contents)
        return plans_of(self._id, results, self._partitioner)


def saved_panes(entries: Mapping[_Key, Any]) -> Iterator[tuple[int, list[Partition]]]:
    """Oldest first. A pane that was dealt out anew may have left some of its old partitions."""
    keys = sorted(key for key in entries if isinstance(key, tuple) and (key[0], 0) in entries)
    for tick, its_keys in groupby(keys, itemgetter(0)):
        yield tick, [entries[key] for key in its_keys]


def _kept(storage: Storage, level: StorageLevel, pipe: Pipe) -> Partition:
    return storage.keep(pipe.gather(), level)


def _delta(entries: dict[_Key, Any], removed: list[_Key], held: int, records: int) -> Delta:
    return Delta(
        list(entries), list(entries.values()), removed, (), held, records, are_batches=True
    )


def _numbers(keys: list[Any]) -> list[int]:
    return [0 if key == _SHOWN else key[1] for key in keys]


def _values(_: int, table: Table) -> dict[_Key, Any]:
    return table.values

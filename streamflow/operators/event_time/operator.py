"""What all event-time operators do with a batch: scan it, move the watermark, close what is due."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Set
from datetime import UTC, datetime
from functools import partial
from itertools import chain
from operator import methodcaller
from typing import Any, NamedTuple, Protocol

from streamflow.compute.deltas import Delta, Table
from streamflow.compute.partitioners import Partitioner, Partitioning
from streamflow.compute.plan import Plan, data, origins_of
from streamflow.compute.restoring import Saved
from streamflow.compute.shelved import Shelved
from streamflow.compute.snapshots import Share
from streamflow.compute.streams import Aspect, Operator, Setting, WatermarkStatus
from streamflow.compute.task import Pipe
from streamflow.core.blame import Site
from streamflow.core.blocks import Block, Partition
from streamflow.operators.event_time.times import Gauge, Sighting
from streamflow.operators.event_time.watermark import Policy, Watermark
from streamflow.operators.keyed_state import dealt_out

log = logging.getLogger("streamflow")

WATERMARK = "watermark"
"""Its key among the saved ones. All others are tuples that begin with a record's key."""


class Scan(NamedTuple):
    """Of one partition of a batch."""

    pieces: Mapping[int, Block]  # by the partition of the state
    late: Partition
    sighting: Sighting


class Move(NamedTuple):
    """Of the watermark, in one batch. At the end of input `after` is endless."""

    before: int | None
    after: float


class Store(Protocol):
    """One partition of the state."""

    def __len__(self) -> int: ...

    def advance(
        self, pieces: Pipe, move: Move, aspects: Set[Aspect]
    ) -> dict[Aspect, Partition]: ...

    def save(self, whole: bool) -> Delta: ...

    def commit(self) -> None: ...


class Logic(ABC):
    """What differs between the operators. It goes to workers."""

    site: Site

    @property
    @abstractmethod
    def span(self) -> int:
        """For how long a record may be needed."""

    def horizon(self, time: int) -> int:
        """The watermark at which a record of this time is needed no more."""
        return time + self.span + 1

    @abstractmethod
    def scan(self, side: int, gauge: Gauge, to: Partitioner, pipe: Pipe) -> Scan: ...

    @abstractmethod
    def store(self, saved: Table) -> Store: ...


class EventTime(Operator):
    def __init__(
        self, logic: Logic, policy: Policy, partitioning: Partitioning, setting: Setting
    ) -> None:
        self._logic, self._setting, self._to = logic, setting, partitioning.now()
        self._watermark = Watermark(policy, logic.horizon)
        self._late_reports = self._jump_reports = 0

    def restore(self, saved: Saved | None, tick: int) -> None:
        executor, count = self._setting.scheduler.executor, self._to.numPartitions
        new = self._logic.store
        if saved is None:
            self._stores = Shelved.of(executor, [partial(new, Table()) for _ in range(count)])
        else:
            by_key = Partitioner(count, partial(_by_first_part, self._to))
            self._stores, watermark = dealt_out(saved, executor, by_key, new, WATERMARK)
            self._watermark.restore(watermark)
            self.awaits_end = any(self._stores.call(len))
        self._note_commit()

    def advance(self, tick: int, *batches: Plan) -> dict[Aspect, Plan]:
        setting, watermark = self._setting, self._watermark
        outlook, scheduler, before = setting.running.at.outlook, setting.scheduler, watermark.value
        scan, gauge = self._logic.scan, watermark.gauge(outlook)
        sides = [
            scheduler.run(scheduler.pipes(batch), partial(scan, side, gauge, self._to))
            for side, batch in enumerate(batches)
        ]
        seen = [
            [(origin, each.sighting) for origin, each in zip(origins_of(batch), scans, strict=True)]
            for batch, scans in zip(batches, sides, strict=True)
        ]
        watermark.advance(outlook, seen, setting.running.floor)
        after = -math.inf if watermark.value is None else watermark.value
        move = Move(before, math.inf if watermark.has_ended else after)
        scans = list(chain.from_iterable(sides))
        pipes = [
            Pipe([each.pieces[index] for each in scans if index in each.pieces])
            for index in range(len(self._stores))
        ]
        shown, sizes = zip(*self._stores.feed(pipes, _advance, move, setting.aspects), strict=True)
        self.has_fired = self.awaits_end and (watermark.has_ended or watermark.value != before)
        self.awaits_end = any(sizes)
        is_at_rest = not (self.awaits_end or watermark.waits_for)
        self.floor = math.inf if is_at_rest else after - self._logic.span
        by_aspect = {aspect: [each[aspect] for each in shown] for aspect in shown[0]}
        if "emitted" in by_aspect:
            by_aspect["failures"] = [[block for each in scans for block in each.late]]
        # Kept, since the state or a compaction may hold the same values.
        return {
            a: data(setting.id, parts, keep=True, streaming=True) for a, parts in by_aspect.items()
        }

    def save(self, whole: bool) -> list[Share]:
        now = self._watermark.saved()
        values = [now] if whole or now != self._committed else []
        return [*self._stores.call(_share, whole), Share.of(Delta([WATERMARK], values, held=1))]

    def size(self) -> int:
        return sum(self._stores.call(len))

    def commit(self) -> None:
        self._stores.tell(methodcaller("commit"))
        self._report()
        self._note_commit()

    def _note_commit(self) -> None:
        watermark = self._watermark
        seconds = None if watermark.value is None else watermark.value / 1_000_000
        self._committed = watermark.saved()
        self.status = WatermarkStatus(seconds, watermark.late, watermark.waits_for)

    def _report(self) -> None:
        """A flood is logged ever more thinly."""
        watermark, site = self._watermark, self._logic.site
        if count := watermark.late - self._committed["late"]:
            self._late_reports += 1
            if self._late_reports <= 10 or self._late_reports.bit_count() == 1:
                message = "%s: %d late behind the watermark %s (%d so far); late() has them"
                log.warning(message, site, count, _shown(self._committed["value"]), watermark.late)
        if watermark.unbelieved is not None:
            self._jump_reports += 1
            if self._jump_reports.bit_count() == 1:
                message = (
                    "%s: the watermark does not follow a time as far ahead as %s; see maxJump="
                )
                log.warning(message, site, _shown(watermark.unbelieved))


def _advance(
    store: Store, pieces: Pipe, move: Move, aspects: Set[Aspect]
) -> tuple[dict[Aspect, Partition], int]:
    return store.advance(pieces, move, aspects), len(store)


def _share(store: Store, whole: bool) -> Share:
    return Share.of(store.save(whole))


def _by_first_part(to: Partitioner, key: Any) -> int:
    return 0 if key == WATERMARK else to(key[0])


def _shown(time: int) -> str:
    seconds = time / 1_000_000
    try:
        return f"{seconds:.15g} ({datetime.fromtimestamp(seconds, UTC):%Y-%m-%d %H:%M:%S} UTC)"
    except OverflowError, OSError, ValueError:
        return f"{seconds:.15g} (no date; is it in milliseconds?)"

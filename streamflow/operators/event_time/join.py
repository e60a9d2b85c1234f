"""intervalJoin. A pair is given once both have come, and a record is kept while it can pair."""

from bisect import bisect_left, insort
from collections.abc import Set
from dataclasses import dataclass
from itertools import count
from typing import Any

from streamflow.compute.deltas import Table
from streamflow.compute.partitioners import Partitioner
from streamflow.compute.streams import Aspect
from streamflow.compute.task import Pipe
from streamflow.core.blame import NEEDS_PAIRS, Site, UserFunction, as_pairs
from streamflow.core.blocks import Partition, RecordBlock
from streamflow.core.lanes import paced
from streamflow.operators.event_time.ledger import Agenda, Id, Ledger, by_partition
from streamflow.operators.event_time.operator import Logic, Move, Scan
from streamflow.operators.event_time.times import Gauge, Sighting, timed

SIDES = "left", "right"
LEFT, RIGHT = range(2)


@dataclass
class IntervalJoin(Logic):
    """A right record pairs with a left one if it is at most `before` earlier or `after` later."""

    site: Site
    times: tuple[UserFunction, UserFunction]
    before: int
    after: int
    keeps_left: bool

    @property
    def span(self) -> int:
        return max(self.before, self.after)

    def scan(self, side: int, gauge: Gauge, to: Partitioner, pipe: Pipe) -> Scan:
        sighting, late, ids, values = Sighting(), [], list[Id](), []
        for records, times in timed(pipe, self.times[side]):
            sighting.add(times, gauge)
            for record, time in zip(as_pairs(self.site, records), times, strict=True):
                try:
                    key, value = record
                    hash(key)
                except Exception as error:
                    self.site.blame(error, record, NEEDS_PAIRS)
                    raise
                if gauge.watermark is not None and time < gauge.watermark:
                    late.append((SIDES[side], record))
                else:
                    ids.append((key, side, time))
                    values.append(value)
        sighting.late = len(late)
        return Scan(by_partition(ids, values, to), [RecordBlock(late)], sighting)

    def store(self, saved: Table) -> _Waiting:
        return _Waiting(self, saved)


class _Waiting(Ledger):
    """An id is a key, side, time and serial. Its entry has a value, and whether that is alone."""

    def __init__(self, join: IntervalJoin, saved: Table) -> None:
        super().__init__(saved)
        self._keeps_left = join.keeps_left
        # How far the times of a record's partners may lie before its own, and after.
        self._reach = (join.before, join.after), (join.after, join.before)
        self._lines: dict[tuple[Any, int], list[tuple[int, int]]] = {}  # by key and side, in order
        self._agenda = Agenda()
        self._serials = count(max((id_[3] for id_ in paced(self.entries)), default=0) + 1)
        for id_ in paced(self.entries):
            self._line_up(*id_)

    def advance(self, pieces: Pipe, move: Move, aspects: Set[Aspect]) -> dict[Aspect, Partition]:
        return {"emitted": [RecordBlock(self._enter(pieces) + self._close(move.after))]}

    def _enter(self, pieces: Pipe) -> list[Any]:
        results: list[Any] = []
        for (key, side, time), value in pieces:
            is_paired, (before, after) = False, self._reach[side]
            if others := self._lines.get((key, 1 - side)):
                start, stop = (bisect_left(others, (t,)) for t in (time - before, time + after + 1))
                for other in others[start:stop]:
                    partner, is_alone = self.entries[id_ := (key, 1 - side, *other)]
                    if is_alone and side == RIGHT:
                        self.replace(id_, (partner, False))
                    results.append((key, (partner, value) if side else (value, partner)))
                is_paired = start < stop
            self.add(id_ := (key, side, time, next(self._serials)), (value, not is_paired))
            self._line_up(*id_)
        return results

    def _line_up(self, key: Any, side: int, time: int, serial: int) -> None:
        insort(self._lines.setdefault(name := (key, side), []), (time, serial))
        self._agenda.note(name, time + self._reach[side][1])

    def _close(self, watermark: float) -> list[Any]:
        results: list[Any] = []
        for key, side in self._agenda.take_due(watermark):
            line, after = self._lines[key, side], self._reach[side][1]
            over = bisect_left(line, (watermark - after,))
            for each in line[:over]:
                value, is_alone = self.take((key, side, *each))
                if is_alone and side == LEFT and self._keeps_left:
                    results.append((key, (value, None)))
            del line[:over]
            if line:
                self._agenda.note((key, side), line[0][0] + after)
            else:
                del self._lines[key, side]
        return results

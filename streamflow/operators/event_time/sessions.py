"""Session windows. A key's records in one pane as wide as the gap are always of one session."""

from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Collection, Set
from dataclasses import dataclass
from itertools import count
from operator import itemgetter
from typing import Any

from streamflow.compute.deltas import Table
from streamflow.compute.partitioners import Partitioner
from streamflow.compute.streams import Aspect
from streamflow.compute.task import Pipe
from streamflow.core.blocks import Partition, RecordBlock
from streamflow.core.lanes import listed, paced
from streamflow.operators.event_time.aggregators import Aggregator
from streamflow.operators.event_time.ledger import Agenda, Id, Ledger, by_partition
from streamflow.operators.event_time.operator import Move, Scan
from streamflow.operators.event_time.shapes import Session, Window, window_of
from streamflow.operators.event_time.times import Gauge, Sighting
from streamflow.operators.event_time.windows import Cutoffs, Folded, Slot, Windows

type _Open = tuple[int, int, tuple[Id, ...]]  # its first and last time, and its entries
type _Name = tuple[Any, Window]

_FIRST, _LAST = itemgetter(0), itemgetter(1)


@dataclass
class SessionWindows(Windows):
    shape: Session

    @property
    def span(self) -> int:
        return self.shape._gap

    def cutoffs(self, watermark: int) -> Cutoffs:
        return Cutoffs(watermark, watermark)

    def scan(self, side: int, gauge: Gauge, to: Partitioner, pipe: Pipe) -> Scan:
        folded = Folded(Counter(), [], Sighting())
        bounds: dict[Slot, tuple[int, int]] = {}
        for slots, times in self.fold(folded, pipe, gauge, self.shape._gap):
            for slot, time in zip(slots, times, strict=True):
                if (known := bounds.get(slot)) is None:
                    bounds[slot] = time, time
                elif time > known[1]:
                    bounds[slot] = known[0], time
                elif time < known[0]:
                    bounds[slot] = time, known[1]
        ids = [(slot[0], first, last) for slot, (first, last) in paced(bounds.items())]
        pieces = by_partition(ids, listed(folded.parts.values()), to)
        return Scan(pieces, [RecordBlock(folded.late)], folded.sighting)

    def store(self, saved: Table) -> _Sessions:
        return _Sessions(self.shape._gap, self.aggregator, saved)


class _Sessions(Ledger):
    """An entry has a part, and the first and last time that its session had when that was made."""

    def __init__(self, gap: int, aggregator: Aggregator, saved: Table) -> None:
        super().__init__(saved)
        self._gap, self._aggregator = gap, aggregator
        self._open: dict[Any, list[_Open]] = {}  # by key, in order of time
        self._agenda = Agenda()
        self._serials = count(max((id_[1] for id_ in paced(self.entries)), default=0) + 1)
        for id_, (first, last, _) in paced(self.entries.items()):
            self._join(id_[0], first, last, id_)

    def advance(self, pieces: Pipe, move: Move, aspects: Set[Aspect]) -> dict[Aspect, Partition]:
        before = self._around(pieces) if "changes" in aspects else None
        merge, grows, entries = self._aggregator.merge, self._aggregator.grows, self.entries
        for (key, first, last), part in pieces:
            sessions, index = self._join(key, first, last, id_ := (key, next(self._serials)))
            first, last, ids = sessions[index]
            if len(ids) == 1 or grows:
                self.add(id_, (first, last, part))
            else:
                parts = [entries[ids[0]][2], *[self.take(other)[2] for other in ids[1:-1]], part]
                self.replace(ids[0], (first, last, merge(parts)))
                sessions[index] = first, last, ids[:1]
        shown: dict[Aspect, Partition] = {}
        if before is not None:
            shown["changes"] = [RecordBlock(self._early(before, self._around(pieces)))]
        return shown | {"emitted": [RecordBlock(self._close(move.after))]}

    def _join(self, key: Any, first: int, last: int, id_: Id) -> tuple[list[_Open], int]:
        """Make one session of these times and all near them. Return the key's, and its place."""
        sessions, gap = self._open.setdefault(key, []), self._gap
        ids: tuple[Id, ...] = ()
        start = stop = bisect_left(sessions, first - gap, key=_LAST)
        while stop < len(sessions) and (near := sessions[stop])[0] <= last + gap:
            first, last, ids = min(first, near[0]), max(last, near[1]), ids + near[2]
            stop += 1
        sessions[start:stop] = [(first, last, (*ids, id_))]
        if not start:
            self._agenda.note(key, last + gap)
        return sessions, start

    def _around(self, pieces: Pipe) -> dict[_Name, tuple[Id, ...]]:
        """The sessions that these pieces are near."""
        found = {}
        for (key, first, last), _ in pieces:
            sessions = self._open.get(key, [])
            start = bisect_left(sessions, first - self._gap, key=_LAST)
            for session in sessions[start : bisect_right(sessions, last + self._gap, key=_FIRST)]:
                found[self._name(key, session)] = session[2]
        return found

    def _early(self, old: Collection[_Name], new: dict[_Name, tuple[Id, ...]]) -> list[Any]:
        merge, entries = self._aggregator.merge, self.entries
        totals = ((n, merge([entries[id_][2] for id_ in ids])) for n, ids in paced(new.items()))
        return [*((name, None) for name in paced(old) if name not in new), *totals]

    def _close(self, watermark: float) -> list[Any]:
        results, merge = [], self._aggregator.merge
        for key in self._agenda.take_due(watermark):
            sessions = self._open[key]
            over = bisect_left(sessions, watermark - self._gap, key=_LAST)
            for session in sessions[:over]:
                parts = [self.take(id_)[2] for id_ in session[2]]
                results.append((self._name(key, session), merge(parts)))
            del sessions[:over]
            if sessions:
                self._agenda.note(key, sessions[0][1] + self._gap)
            else:
                del self._open[key]
        return results

    def _name(self, key: Any, session: _Open) -> _Name:
        return key, window_of(session[0], session[1] + self._gap)

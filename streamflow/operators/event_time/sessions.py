"""Session windows. A key's records in one pane as wide as the gap are always of one session."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Set
from dataclasses import dataclass
from itertools import count
from operator import itemgetter
from typing import Any, TypeAlias

from streamflow.compute.deltas import Table
from streamflow.compute.partitioners import Partitioner
from streamflow.compute.streams import Aspect
from streamflow.compute.task import Pipe
from streamflow.core.blocks import Partition, RecordBlock
from streamflow.core.lanes import listed, paced
from streamflow.operators.event_time.aggregators import Aggregator
from streamflow.operators.event_time.ledger import Agenda, Id, Ledger, by_partition
from streamflow.operators.event_time.operator import Move, Scan
from streamflow.operators.event_time.shapes import Session, window_of
from streamflow.operators.event_time.times import Gauge, Sighting
from streamflow.operators.event_time.windows import Cutoffs, Folded, Slot, Windows

_Open: TypeAlias = tuple[int, int, tuple[Id, ...]]  # its first and last time, and its entries

_LAST = itemgetter(1)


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
        for slots, times in self.fold(folded, pipe, gauge, self.span):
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

    def store(self, saved: Table) -> "_Sessions":
        return _Sessions(self.span, self.aggregator, saved)


class _Sessions(Ledger):
    """An entry has a part, and the first and last time that its session had when that was made."""

    def __init__(self, gap: int, aggregator: Aggregator, saved: Table) -> None:
        super().__init__(saved)
        self._gap, self._aggregator = gap, aggregator
        self._open: dict[Any, tuple[_Open, ...]] = {}  # by key, in order of time
        self._agenda = Agenda()
        self._serials = count(max((id_[1] for id_ in paced(self.entries)), default=0) + 1)
        for id_, (first, last, _) in paced(self.entries.items()):
            first, last, ids, before, after = self._merged(id_[0], first, last)
            self._set(id_[0], (*before, (first, last, (*ids, id_)), *after))

    def advance(self, pieces: Pipe, move: Move, aspects: Set[Aspect]) -> dict[Aspect, Partition]:
        shown: dict[Aspect, Partition] = {}
        if "changes" in aspects:
            before = {key: self._open.get(key, ()) for (key, *_), _ in pieces}
        self._enter(pieces)
        if "changes" in aspects:
            shown["changes"] = [RecordBlock(self._early(before))]
        return shown | {"emitted": [RecordBlock(self._close(move.after))]}

    def _enter(self, pieces: Pipe) -> None:
        merge, grows = self._aggregator.merge, self._aggregator.grows
        for (key, first, last), part in pieces:
            first, last, ids, before, after = self._merged(key, first, last)
            if ids and not grows:
                parts = [self.take(id_)[2] for id_ in ids]
                self.add(ids[0], (first, last, merge([*parts, part])))
                ids = ids[:1]
            else:
                self.add(id_ := (key, next(self._serials)), (first, last, part))
                ids += (id_,)
            self._set(key, (*before, (first, last, ids), *after))

    def _merged(
        self, key: Any, first: int, last: int
    ) -> tuple[int, int, tuple[Id, ...], tuple[_Open, ...], tuple[_Open, ...]]:
        """With the sessions that are near enough; and then those before it, and those after."""
        if not (sessions := self._open.get(key)):
            return first, last, (), (), ()
        start = stop = bisect_left(sessions, first - self._gap, key=_LAST)
        ids: tuple[Id, ...] = ()
        while stop < len(sessions) and (near := sessions[stop])[0] <= last + self._gap:
            first, last, ids = min(first, near[0]), max(last, near[1]), ids + near[2]
            stop += 1
        return first, last, ids, sessions[:start], sessions[stop:]

    def _set(self, key: Any, sessions: tuple[_Open, ...]) -> None:
        if sessions:
            self._open[key] = sessions
            self._agenda.note(key, sessions[0][1] + self._gap)
        else:
            del self._open[key]

    def _early(self, before: dict[Any, tuple[_Open, ...]]) -> list[Any]:
        results: list[Any] = []
        for key, old in paced(before.items()):
            new, unchanged = self._open[key], set(map(id, old))
            still = {session[:2] for session in new}
            results += ((self._name(key, each), None) for each in old if each[:2] not in still)
            for session in new:
                if id(session) not in unchanged:
                    parts = [self.entries[id_][2] for id_ in session[2]]
                    results.append((self._name(key, session), self._aggregator.merge(parts)))
        return results

    def _close(self, watermark: float) -> list[Any]:
        results, merge = [], self._aggregator.merge
        for key in self._agenda.take_due(watermark):
            sessions = self._open[key]
            over = bisect_left(sessions, watermark - self._gap, key=_LAST)
            for session in sessions[:over]:
                parts = [self.take(id_)[2] for id_ in session[2]]
                results.append((self._name(key, session), merge(parts)))
            self._set(key, sessions[over:])
        return results

    def _name(self, key: Any, session: _Open) -> tuple[Any, Any]:
        return key, window_of(session[0], session[1] + self._gap)

"""Tumbling and sliding windows. An entry is one key's part of one pane."""

from bisect import bisect_left, insort
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from typing import Any

from streamflow.compute.deltas import Table
from streamflow.compute.partitioners import Partitioner
from streamflow.compute.streams import Aspect
from streamflow.compute.task import Pipe
from streamflow.core.blocks import Partition, RecordBlock
from streamflow.core.lanes import listed, paced
from streamflow.operators.event_time.aggregators import Aggregator
from streamflow.operators.event_time.ledger import Ledger, by_partition
from streamflow.operators.event_time.operator import Logic, Move, Scan
from streamflow.operators.event_time.shapes import Sliding, window_of
from streamflow.operators.event_time.times import Gauge, Sighting
from streamflow.operators.event_time.windows import Cutoffs, Folded, Windows


class Paned(Logic):
    shape: Sliding

    @property
    def span(self) -> int:
        return self.shape._size

    def horizon(self, time: int) -> int:
        return self.shape._last_end(time)


@dataclass
class PanedWindows(Windows, Paned):
    shape: Sliding

    def cutoffs(self, watermark: int) -> Cutoffs:
        return Cutoffs(self.shape._first_on_time(watermark), self.shape._first_open(watermark))

    def scan(self, side: int, gauge: Gauge, to: Partitioner, pipe: Pipe) -> Scan:
        folded = Folded(Counter(), [], Sighting())
        deque(self.fold(folded, pipe, gauge, self.shape._pane, self.shape._offset), maxlen=0)
        pieces = by_partition(listed(folded.parts), listed(folded.parts.values()), to)
        return Scan(pieces, [RecordBlock(folded.late)], folded.sighting)

    def store(self, saved: Table) -> _Panes:
        return _Panes(self.shape, self.aggregator, saved)


class _Panes(Ledger):
    """An entry's id is its key, its pane's start, and its number among the parts of those."""

    def __init__(self, shape: Sliding, aggregator: Aggregator, saved: Table) -> None:
        super().__init__(saved)
        self._shape, self._aggregator = shape, aggregator
        self._counts: dict[int, dict[Any, int]] = {}  # of parts, by pane and key
        for key, pane, _ in paced(self.entries):
            counts = self._counts.setdefault(pane, {})
            counts[key] = counts.get(key, 0) + 1
        self._starts = sorted(self._counts)

    def advance(self, pieces: Pipe, move: Move, aspects: Set[Aspect]) -> dict[Aspect, Partition]:
        self._enter(pieces)
        shown: dict[Aspect, Partition] = {}
        if "changes" in aspects:
            shown["changes"] = [RecordBlock(self._early(pieces, move.before))]
        return shown | {"emitted": [RecordBlock(self._close(move))]}

    def _enter(self, pieces: Pipe) -> None:
        merge, grows, by_pane = self._aggregator.merge, self._aggregator.grows, self._counts
        for (key, pane), part in pieces:
            if (counts := by_pane.get(pane)) is None:
                counts = by_pane[pane] = {}
                insort(self._starts, pane)
            count = counts.get(key, 0)
            if count and not grows:
                self.replace(id_ := (key, pane, 0), merge([self.entries[id_], part]))
            else:
                self.add((key, pane, count), part)
                counts[key] = count + 1

    def _early(self, pieces: Pipe, watermark: int | None) -> list[Any]:
        shape, touched = self._shape, defaultdict[int, dict[Any, None]](dict)
        for (key, pane), _ in pieces:
            first = shape._first_end(pane if watermark is None else max(pane, watermark))
            for end in range(first, shape._last_end(pane) + 1, shape._slide):
                touched[end][key] = None
        return [result for end in sorted(touched) for result in self._results(end, touched[end])]

    def _close(self, move: Move) -> list[Any]:
        shape, starts, closed = self._shape, self._starts, move.before
        results: list[Any] = []
        done = 0  # of the panes
        while done < len(starts):
            end = shape._first_end(starts[done] if closed is None else max(starts[done], closed))
            if end > move.after:
                break
            results += self._results(closed := end)
            while done < len(starts) and starts[done] < shape._first_open(end):
                for key, count in paced(self._counts.pop(starts[done]).items()):
                    for number in range(count):
                        self.take((key, starts[done], number))
                done += 1
        del starts[:done]
        return results

    def _results(self, end: int, keys: Iterable[Any] | None = None) -> Iterator[Any]:
        start, starts, entries = end - self._shape._size, self._starts, self.entries
        parts = defaultdict[Any, list[Any]](list)
        for pane in starts[bisect_left(starts, start) : bisect_left(starts, end)]:
            counts = self._counts[pane]
            if keys is not None:
                counts = {key: counts[key] for key in keys if key in counts}
            for key, count in paced(counts.items()):
                for number in range(count):
                    parts[key].append(entries[key, pane, number])
        window, merge = window_of(start, end), self._aggregator.merge
        return (((key, window), merge(its_own)) for key, its_own in paced(parts.items()))

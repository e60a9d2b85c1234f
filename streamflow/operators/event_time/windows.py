"""What tumbling, sliding and session windows share: folding a batch by key and pane."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, repeat
from typing import Any, NamedTuple

from streamflow.compute.task import Pipe
from streamflow.core.blame import Site, UserFunction
from streamflow.core.values import copy_value
from streamflow.operators.event_time.aggregators import Aggregator
from streamflow.operators.event_time.operator import Logic
from streamflow.operators.event_time.times import Gauge, Sighting, column, timed

Slot = tuple[Any, int]  # a key, and the start of a pane


class Readers(NamedTuple):
    """Of a record."""

    time: UserFunction
    key: UserFunction | None
    value: UserFunction | None


class Cutoffs(NamedTuple):
    on_time: int  # a record before this is late
    of_use: int  # and before this, it is left out


@dataclass
class Folded:
    parts: Counter[Any]  # by slot
    late: list[Any]
    sighting: Sighting


@dataclass
class Windows(Logic):
    site: Site
    readers: Readers
    aggregator: Aggregator

    @abstractmethod
    def cutoffs(self, watermark: int) -> Cutoffs: ...

    def fold(
        self, into: Folded, pipe: Pipe, gauge: Gauge, pane: int, offset: int = 0
    ) -> Iterator[tuple[list[Slot], list[int]]]:
        """Yield the slots and the times of each run of records."""
        time, key, value = self.readers
        cutoffs = None if gauge.watermark is None else self.cutoffs(gauge.watermark)
        for records, times in timed(pipe, time):
            oldest = into.sighting.add(times, gauge)
            if cutoffs and oldest < cutoffs.on_time:
                late = compress(records, map(cutoffs.on_time.__gt__, times))
                into.late += map(copy_value, late) if cutoffs.of_use < cutoffs.on_time else late
                of_use = list(map(cutoffs.of_use.__le__, times))
                records, times = list(compress(records, of_use)), list(compress(times, of_use))
            starts: Iterable[int] = repeat(first := oldest - (oldest - offset) % pane, len(times))
            if max(times, default=first) >= first + pane:
                starts = [each - (each - offset) % pane for each in times]
            keys = column(key, records) if key else [None] * len(records)
            values = column(value, records) if value and self.aggregator.reads_values else records
            slots = list(zip(keys, starts, strict=True))
            try:
                self.aggregator.fold(into.parts, slots, values, times)
            except TypeError as error:
                self.site.blame(error, detail="; its keys must be hashable")
                raise
            yield slots, times
        into.sighting.late = len(into.late)

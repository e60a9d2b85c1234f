"""Tumbling and sliding event-time aggregates of frames."""

from bisect import bisect_left, bisect_right
from collections.abc import Set
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import polars as pl

from streamflow.compute.deltas import Delta, Table
from streamflow.compute.partitioners import Partitioner
from streamflow.compute.streams import Aspect
from streamflow.compute.task import Pipe
from streamflow.core.blame import Site
from streamflow.core.blocks import Partition, RecordBlock
from streamflow.frames.aggregation import TIME, Aggregation, require_column
from streamflow.frames.frame import Frame, joined
from streamflow.operators.event_time.ledger import Ledger
from streamflow.operators.event_time.operator import Move, Scan
from streamflow.operators.event_time.panes import Paned
from streamflow.operators.event_time.shapes import Sliding
from streamflow.operators.event_time.times import NAIVE, RECENT, SAMPLED, Gauge, Sighting

START, END = "window_start", "window_end"

_PANE = "pane()"
_SEGMENT_ROWS = 20_000
_MOST_SECONDS = 9e12  # whose microseconds fit 64 bits


@dataclass
class FrameWindows(Paned):
    site: Site
    shape: Sliding
    column: str
    how: Aggregation

    def by(self, column: str) -> Aggregation:
        return replace(self.how, by=(column, *self.how.by), is_timed=True)

    def scan(self, side: int, gauge: Gauge, to: Partitioner, pipe: Pipe) -> Scan:
        if (batch := joined(pipe)) is None:
            return Scan({}, [], Sighting())
        with self.site.blaming():
            rows, shape = batch.table(), self.shape
            times, late = _microseconds(rows, self.column), rows.clear()
            sighting = _sighting(times, gauge)
            rows = rows.with_columns(times)
            if gauge.watermark is not None:
                late = batch.table().filter(times < shape._first_on_time(gauge.watermark))
            if gauge.watermark is not None and late.height:
                rows = rows.filter(times >= shape._first_open(gauge.watermark))
            sighting.late, how, time = late.height, self.by(_PANE), pl.col(TIME)
            pane = (time - (time - shape._offset) % shape._pane).alias(_PANE)
            parts = how.parts_of(Frame(rows.lazy().with_columns(pane)))
        zone = getattr(rows[self.column].dtype, "time_zone", None)
        return Scan({0: RecordBlock([(parts, zone)])}, [RecordBlock([Frame(late)])], sighting)

    def store(self, saved: Table) -> _Segments:
        return _Segments(self, saved)


class _Segments(Ledger):
    """An entry has all the rows of some panes. Its id has their range, and the time zone."""

    def __init__(self, windows: FrameWindows, saved: Table) -> None:
        super().__init__(saved)
        self._windows, self._shape = windows, windows.shape
        self._serials = count(max((id_[3] for id_ in self.entries), default=0) + 1)

    def __len__(self) -> int:
        return sum(frame.table().height for frame in self.entries.values())

    def advance(self, pieces: Pipe, move: Move, aspects: Set[Aspect]) -> dict[Aspect, Partition]:
        new = [(parts.table(), zone) for parts, zone in pieces]
        if not new and (id_ := next(iter(self.entries), None)):
            new = [(self.entries[id_].table().clear(), id_[4])]
        if not new:  # the stream does not know its columns yet
            return {}
        with self._windows.site.blaming():
            self._zone: str | None = new[0][1]
            shown = self._advance([table for table, _ in new], move, aspects)
            return {aspect: [RecordBlock([self._finished(t)])] for aspect, t in shown.items()}

    def save(self, whole: bool) -> Delta:
        return replace(super().save(whole), are_batches=True)

    def _advance(
        self, new: list[pl.DataFrame], move: Move, aspects: Set[Aspect]
    ) -> dict[Aspect, pl.DataFrame]:
        shape, pane = self._shape, pl.col(_PANE)
        touched = pl.concat([table[_PANE] for table in new]).unique().sort().to_list()
        reach = shape._size - shape._pane if "changes" in aspects else 0
        closed, closing = move.before, move.after

        def is_needed(first: int, last: int) -> bool:
            is_touched = bisect_left(touched, first - reach) < bisect_right(touched, last + reach)
            since = first if closed is None else max(first, closed)
            return is_touched or shape._first_end(since) <= closing

        old = [self.take(id_).table() for id_ in list(self.entries) if is_needed(*id_[1:3])]
        rows = self._windows.by(_PANE).merge(old + new)
        shown: dict[Aspect, pl.DataFrame] = {"emitted": self._by_window(rows, closed, closing)}
        if "changes" in aspects:
            keys = [END, *self._windows.how.by]
            changed = self._spread(pl.concat(new), closed, float("inf")).select(keys)
            so_far = self._by_window(rows, closed, float("inf"))
            shown["changes"] = so_far.join(changed, keys, "semi", nulls_equal=True)
        if closing < float("inf"):
            is_open = pane >= shape._first_open(int(closing)) if closing > -float("inf") else True
            self._keep(rows.filter(is_open).sort(_PANE))
        return shown

    def _keep(self, rows: pl.DataFrame) -> None:
        start, panes = 0, rows[_PANE]
        while start < rows.height:
            last = panes[min(start + _SEGMENT_ROWS, rows.height) - 1]
            stop = panes.search_sorted(last, "right")
            segment = rows[pl.int_range(start, stop, eager=True)]  # a slice would keep all rows
            self.add((None, panes[start], last, next(self._serials), self._zone), Frame(segment))
            start = stop

    def _spread(self, rows: pl.DataFrame, after: int | None, through: float) -> pl.DataFrame:
        """Each row once for each of its windows that ends between those."""
        shape, pane = self._shape, pl.col(_PANE)
        since = pane if after is None else pane.clip(lower_bound=after)
        first = since + shape._slide - (since - shape._offset - shape._size) % shape._slide
        last = (pane + shape._size).clip(upper_bound=int(max(-(2**62), min(through, 2**63 - 2))))
        if shape._size == shape._slide:
            return rows.filter(first <= last).with_columns(first.alias(END))
        ends = pl.int_ranges(first, last + 1, shape._slide).alias(END)
        return rows.filter(first <= last).with_columns(ends).explode(END)

    def _by_window(self, rows: pl.DataFrame, after: int | None, through: float) -> pl.DataFrame:
        spread = self._spread(rows, after, through)
        is_merged = self._shape._size == self._shape._slide
        return spread if is_merged else self._windows.by(END).merge([spread.sort(_PANE)])

    def _finished(self, parts: pl.DataFrame) -> Frame:
        def shown(time: pl.Expr) -> pl.Expr:
            if self._zone:
                return time.cast(pl.Datetime("us", self._zone))
            return time / 1_000_000

        end, how = pl.col(END), self._windows.how
        bounds = {START: shown(end - self._shape._size), END: shown(end)}
        return replace(how, by=(START, END, *how.by)).finish(parts.sort(END).with_columns(**bounds))


def _microseconds(rows: pl.DataFrame, column: str) -> pl.Series:
    require_column(column, rows.columns)
    times = rows[column]
    if isinstance(dtype := times.dtype, pl.Datetime):
        if dtype.time_zone is None:
            raise ValueError(f"{column!r} is {NAIVE}; give it one with dt.replace_time_zone()")
        is_time = times.is_not_null()
        converted = times.dt.epoch("us")
    elif dtype.is_numeric():
        seconds = times.cast(pl.Float64)
        is_time = (seconds.abs() < _MOST_SECONDS).fill_null(False)
        converted = (seconds * 1_000_000).round().cast(pl.Int64, strict=False)
    else:
        raise TypeError(
            f"{column!r} must hold seconds since the epoch or aware datetimes, not {dtype}; "
            "convert it in a transform()"
        )
    if not is_time.all():
        row = rows.filter(~is_time).row(0, named=True)
        raise ValueError(f"{column!r} is no time in the row {row!r:.300}; filter such rows out")
    return converted.alias(TIME)


def _sighting(times: pl.Series, gauge: Gauge) -> Sighting:
    if times.is_empty():
        return Sighting()
    time, low, high = pl.col(TIME), times.min(), times.max()
    landmarks: list[Any] = [low, high]
    if not gauge.is_plain(*landmarks):
        runs = times.to_frame().group_by(run=time // gauge.jump, past=time <= gauge.present)
        bounds = runs.agg(low=time.min(), high=time.max())
        landmarks = [*bounds["low"], *bounds["high"]]
    timely = times if gauge.watermark is None else times.filter(times >= gauge.watermark)
    oldest: Any = timely.min() if timely.len() else float("inf")
    sample = timely.gather_every(SAMPLED).to_list()
    return Sighting(times.tail(RECENT).to_list(), landmarks, sample, oldest)

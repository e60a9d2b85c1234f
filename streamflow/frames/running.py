"""The frame operators that keep state: aggregates, and a window's changes.

Each keeps one table, in one place. Polars spreads the work on it over that machine's cores.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Set
from functools import partial

import polars as pl

from streamflow.compute.deltas import Delta, Table
from streamflow.compute.plan import Plan, data
from streamflow.compute.restoring import Saved
from streamflow.compute.shelved import Shelved
from streamflow.compute.snapshots import Share
from streamflow.compute.streams import Aspect, Operator, Setting
from streamflow.compute.task import Pipe, concatenate
from streamflow.core.blame import Site
from streamflow.core.blocks import RecordBlock
from streamflow.core.errors import CheckpointError
from streamflow.core.held import Box
from streamflow.frames.aggregation import TOUCHED, Aggregation, changes
from streamflow.frames.frame import Frame, joined
from streamflow.operators.windows import Window

_ROWS_AT_ONCE = 100_000  # in one saved frame, whose pickling holds the GIL

Shown = dict[Aspect, RecordBlock]


class _State(ABC):
    """Saved as frames under rising keys."""

    _table: pl.DataFrame | None = None

    def __init__(self, site: Site, how: Aggregation, saved: list[Frame]) -> None:
        self._site, self._how, self._keys = site, how, how.by
        self._unsaved: pl.DataFrame | None = None  # the table itself, or some of its rows
        if saved:
            self._restore(saved)

    @abstractmethod
    def _restore(self, saved: list[Frame]) -> None: ...

    @abstractmethod
    def _advance(self, batch: Frame | None, aspects: Set[Aspect]) -> dict[Aspect, Frame]: ...

    def advance(self, pipe: Pipe, aspects: Set[Aspect]) -> Shown:
        with self._site.blaming():
            frames = self._advance(joined(pipe), aspects)
        return {aspect: RecordBlock([frame]) for aspect, frame in frames.items()}

    def save(self, whole: bool, tick: int) -> Share:
        table, rows = self._table, self._unsaved
        if table is None or (rows is None and not whole):
            return Share.of(Delta([], []))
        if rows is None or whole or 2 * rows.height >= table.height:
            rows = table
        starts = range(0, rows.height or 1, _ROWS_AT_ONCE)  # with no rows, it has its columns
        frames = [Frame(rows.slice(at, _ROWS_AT_ONCE), keys=self._keys) for at in starts]
        # What holds more than it saves is added to the earlier frames, and does not replace them.
        held = len(frames) if rows is table else len(frames) + 1
        keys = [(tick, at) for at in starts]
        return Share.of(Delta(keys, frames, held=held, records=table.height, are_batches=True))

    def size(self) -> int:
        return 0 if self._table is None else self._table.height

    def commit(self) -> None:
        self._unsaved = None


class Totals(_State):
    def _restore(self, saved: list[Frame]) -> None:
        """A row takes the place of any earlier one with its key."""
        by, names = self._how.by, [*self._how.by, *self._how.parts]
        for frame in saved:
            if set(frame.keys) != set(by) or set(names) - set(frame.table().columns):
                found = frame.table().columns
                raise CheckpointError(
                    f"{self._site} needs the state {names}, but the checkpoint has {found}."
                )
        rows = pl.concat([frame.table().select(names) for frame in saved])
        self._table = rows.unique(by, keep="last") if by else rows.tail(1)

    def _advance(self, batch: Frame | None, aspects: Set[Aspect]) -> dict[Aspect, Frame]:
        how, before = self._how, self._table
        units = how.units(batch) if batch else None
        if units is not None and (before is None or units.height):
            olds = [] if before is None else [before.with_columns(pl.lit(False).alias(TOUCHED))]
            merged = how.merge([*olds, units.with_columns(pl.lit(True).alias(TOUCHED))])
            self._table, self._unsaved = merged.drop(TOUCHED), merged.filter(TOUCHED).drop(TOUCHED)
        if self._table is None:
            return {}
        shown: dict[Aspect, Frame] = {"contents": how.finish(self._table)}
        if "changes" in aspects:
            touched = how.finish(self._table.clear() if self._unsaved is None else self._unsaved)
            old = None if before is None else how.finish(before)
            shown["changes"] = changes(old, touched, some_left=False)
        return shown


class LastShown(_State):
    def _restore(self, saved: list[Frame]) -> None:
        self._table, self._keys = pl.concat([frame.table() for frame in saved]), saved[0].keys

    def _advance(self, batch: Frame | None, aspects: Set[Aspect]) -> dict[Aspect, Frame]:
        if batch is None:
            return {}
        before = None if self._table is None else Frame(self._table, keys=self._keys)
        changed = changes(before, batch, some_left=True)
        self._table, self._keys = batch.table(), batch.keys
        if changed.table().height:
            self._unsaved = self._table
        return {"changes": changed}


class FrameOperator(Operator):
    def __init__(self, kind: type[_State], site: Site, how: Aggregation, setting: Setting) -> None:
        self._new: Callable[[list[Frame]], _State] = partial(kind, site, how)
        self._site, self._setting = site, setting

    def restore(self, saved: Saved | None, tick: int) -> Plan | None:
        executor, self._tick = self._setting.scheduler.executor, tick
        if saved is None:
            self._state = Shelved.of(executor, [partial(self._new, [])])
        else:
            self._state = Shelved(
                executor, saved.deal_out(executor, 1, list, partial(_boxed, self._new))
            )
        return self._shown(Pipe([])).get("contents") if self._setting.recalled else None

    def advance(self, tick: int, *batches: Plan) -> dict[Aspect, Plan]:
        self._tick = tick
        return self._shown(concatenate(self._site, self._setting.scheduler.pipes(*batches)))

    def save(self, whole: bool) -> list[Share]:
        return self._state.call(_State.save, whole, self._tick)

    def size(self) -> int:
        return sum(self._state.call(_State.size))

    def commit(self) -> None:
        self._state.tell(_State.commit)

    def _shown(self, pipe: Pipe) -> dict[Aspect, Plan]:
        (shown,) = self._state.feed([pipe], _State.advance, self._setting.aspects)
        return {a: data(self._setting.id, [[block]], streaming=True) for a, block in shown.items()}


class PartsWindow(Window):
    """Of each batch's aggregates. Parts that cannot be merged with the saved ones never commit."""

    def __init__(self, how: Aggregation, length: int, slide: int, setting: Setting) -> None:
        super().__init__(length, slide, setting)
        self._how, self._is_checked = how, False

    def advance(self, tick: int, *batches: Plan) -> Mapping[Aspect, Plan]:
        shown = super().advance(tick, *batches)
        if not self._is_checked and tick in self._entered:
            blocks = [block for _, pane in self._panes for part in pane for block in part]
            self._scheduler.run([Pipe(blocks)], partial(_check_parts, self._how))
            self._is_checked = True
        return shown


def _check_parts(how: Aggregation, panes: Pipe) -> None:
    how.merge([frame.table().clear() for frame in panes])


def _boxed(new: Callable[[list[Frame]], _State], _: int, table: Table) -> Box[_State]:
    return Box(new([table.values[key] for key in sorted(table.values)]))

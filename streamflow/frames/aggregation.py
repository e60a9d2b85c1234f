"""Aggregates, kept as parts that can be merged: a mean is a sum and a count."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from streamflow.core.errors import CheckpointError
from streamflow.frames.frame import Frame, stacked

ALL_ROWS = "*"
TOUCHED = "touched()"
TIME = "time()"

_PARTS = {"mean": ("total", "count")} | {
    how: (how,) for how in ("count", "sum", "min", "max", "first", "last")
}
_NO_KEY = "key()"
_TIME_OF = {"first": "min", "last": "max"}


@dataclass(frozen=True)
class Aggregation:
    """A part's column is named after what it holds, so saved parts outlive a renaming."""

    by: tuple[str, ...]
    outputs: tuple[tuple[str, str, str], ...]  # each one's name, column and how
    is_timed: bool = False  # first and last go by the column TIME

    @classmethod
    def of(cls, by: str | Sequence[str] | None, outputs: Mapping[str, Any]) -> Aggregation:
        keys = (by,) if isinstance(by, str) else tuple(by or ())
        if not all(isinstance(key, str) for key in keys) or len({*keys, *outputs}) < len(
            keys
        ) + len(outputs):
            raise ValueError(f"by must be columns' names, none twice nor an aggregate's: {by!r}")
        if not outputs:
            raise TypeError("aggregate() needs one or more, such as total=('amount', 'sum')")
        for name, pair in outputs.items():
            match pair:
                case (str(column), str(how)) if how in _PARTS and (
                    column != ALL_ROWS or how == "count"
                ):
                    continue
            raise ValueError(
                f"{name} must be (column, how), with one of {', '.join(_PARTS)}; or "
                f"('*', 'count'). It is {pair!r}"
            )
        check_names([*keys, *outputs, *(c for c, _ in outputs.values() if c != ALL_ROWS)])
        return cls(keys, tuple((name, column, how) for name, (column, how) in outputs.items()))

    @property
    def parts(self) -> dict[str, tuple[str, str]]:
        pairs = [(column, kind) for _, column, how in self.outputs for kind in _PARTS[how]]
        pairs += [(TIME, _TIME_OF[kind]) for _, kind in pairs if self.is_timed and kind in _TIME_OF]
        return {f"{kind}({column})": (column, kind) for column, kind in pairs}

    def units(self, batch: Frame) -> pl.DataFrame:
        """The parts of each row by itself."""
        schema = batch.lazy().collect_schema()
        for column in (*self.by, *(column for _, column, _ in self.outputs)):
            if column != ALL_ROWS:
                require_column(column, schema.names())
        units = {name: _unit(*part, schema) for name, part in self.parts.items()}
        return batch.then(lambda rows: rows.with_columns(**units).select(*self.by, *units)).table()

    def merge(self, tables: list[pl.DataFrame]) -> pl.DataFrame:
        """One row for each key. `tables` are of parts, oldest first."""
        names = [*self.by, *self.parts, *[TOUCHED] * (TOUCHED in tables[-1].columns)]
        if missing := {name for table in tables for name in names if name not in table.columns}:
            raise CheckpointError(
                f"the saved state has no {min(missing)}. To start it anew, give the operator "
                "another name= and discard its old state."
            )
        rows = stacked([table.select(names) for table in tables])
        merges, wide = [pl.col(TOUCHED).any()] if TOUCHED in names else [], []
        for name, (_, kind) in self.parts.items():
            part = pl.col(name)
            if kind == "sum" and isinstance(rows[name].dtype, pl.Decimal):
                _check_decimals(rows[name])
            if kind == "sum" and _may_overflow(rows[name]):
                wide.append(name)
                part = part.cast(pl.Int128)
            if self.is_timed and kind in _TIME_OF:
                part = part.sort_by(f"{_TIME_OF[kind]}({TIME})", maintain_order=True)
            merges.append(getattr(part, "sum" if kind in ("count", "total") else kind)())
        keys: list[Any] = list(self.by) or [pl.repeat(0, pl.len()).alias(_NO_KEY)]
        # The streaming engine adds floats in any order, so the same rows would give other sums.
        has_floats = any(rows[name].dtype.is_float() for name in self.parts)
        plan = rows.lazy().group_by(keys).agg(merges).select(names)
        merged = plan.collect(engine="in-memory" if has_floats else "auto")
        for name in wide:
            merged = merged.with_columns(self._narrowed(merged, name, rows[name].dtype))
        return merged

    def finish(self, parts: pl.DataFrame) -> Frame:
        columns = {name: _finished(column, how) for name, column, how in self.outputs}
        return Frame(parts.select(*self.by, **columns), keys=self.by)

    def of_batch(self, batch: Frame) -> Frame:
        return self.finish(self.merge([self.units(batch)]))

    def parts_of(self, batch: Frame) -> Frame:
        return Frame(self.merge([self.units(batch)]))

    def _narrowed(self, merged: pl.DataFrame, name: str, dtype: Any) -> pl.Series:
        if (narrow := merged[name].cast(dtype, strict=False)).has_nulls():
            key = merged.filter(narrow.is_null()).row(0)[: len(self.by)]
            raise OverflowError(
                f"{name} no longer fits {dtype} for the key {key}; cast the column to Float64"
            )
        return narrow


def require_column(column: str, names: list[str]) -> None:
    if column not in names:
        raise pl.exceptions.ColumnNotFoundError(f"{column!r} is none of {names}")


def check_names(columns: list[str]) -> None:
    for name in columns:
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            raise ValueError(f"to Polars {name!r} is a pattern, and not a column; rename it first")


def changes(before: Frame | None, now: Frame, some_left: bool) -> Frame:
    """The rows that are new or other; and for each key that has left, one of nulls."""
    if before is None:
        return now
    old, new, keys = before.table(), now.table(), list(now.keys)
    changed = new
    if old.schema == new.schema:  # or the program has been edited
        changed = new.join(old, new.columns, "anti", nulls_equal=True)
    if not some_left or old.select(before.keys).schema != new.select(keys).schema:
        return Frame(changed, keys=now.keys)
    if keys:
        left = old.select(keys).join(new, keys, "anti", nulls_equal=True)
        blanks = pl.concat([new.clear(), left], how="diagonal")
    else:
        blanks = new.clear(int(new.is_empty() and not old.is_empty()))
    return Frame(pl.concat([changed, blanks]), keys=now.keys)


def _unit(column: str, kind: str, schema: pl.Schema) -> pl.Expr:
    if column == ALL_ROWS:
        return pl.lit(1, pl.Int64)
    values, dtype = pl.col(column), schema[column]
    if kind == "count":
        return values.is_not_null().cast(pl.Int64)
    if kind in ("sum", "total"):
        if not (dtype.is_numeric() or dtype == pl.Boolean):
            raise TypeError(f"{column!r} is {dtype}, which has no sum or mean")
        if kind == "total" or dtype.is_float():
            return values.cast(pl.Float64)
        if isinstance(dtype, pl.Decimal):
            return values.cast(pl.Decimal(38, dtype.scale))
        if dtype != pl.UInt64:
            return values.cast(pl.Int64)
    return values


def _may_overflow(values: pl.Series) -> bool:
    """Polars' sums wrap around."""
    if values.dtype not in (pl.Int64, pl.UInt64):
        return False
    bounds: list[Any] = [values.min() or 0, values.max() or 0]
    return bool(max(map(abs, bounds)) * len(values) >= 2**63)


def _check_decimals(values: pl.Series) -> None:
    """They have no wider type to be added up in."""
    scale: int = values.dtype.scale  # type: ignore[attr-defined]
    if values.cast(pl.Float64).abs().sum() >= 10.0 ** (38 - scale):
        raise OverflowError(f"{values.name} may outgrow 38 digits; cast the column to Float64")


def _finished(column: str, how: str) -> pl.Expr:
    if how != "mean":
        return pl.col(f"{how}({column})")
    count = pl.col(f"count({column})")
    return pl.when(count > 0).then(pl.col(f"total({column})") / count)

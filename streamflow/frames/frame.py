"""A batch's rows as one record, so that windows, checkpoints and workers need nothing new."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from itertools import chain
from typing import Any

import polars as pl

from streamflow.core.blame import Site
from streamflow.core.lanes import paced
from streamflow.core.values import Unchanging

_ROWS_AT_ONCE = 256  # that become Python objects in one call


class Frame(Unchanging):
    """A plan until it is first read. `keys` are the columns by which it was aggregated."""

    def __init__(
        self,
        rows: pl.DataFrame | pl.LazyFrame,
        site: Site | None = None,
        keys: tuple[str, ...] = (),
    ) -> None:
        self._rows, self._site, self.keys = rows, site, keys

    def __sizeof__(self) -> int:
        return int(self.table().estimated_size())

    def __reduce__(self) -> tuple[Any, ...]:
        # Arrow's format lasts, unlike Polars' own.
        self.table().write_ipc(buffer := io.BytesIO())
        return from_arrow, (buffer.getvalue(), self.keys)

    def lazy(self) -> pl.LazyFrame:
        return self._rows.lazy()

    def then(self, step: Callable[[pl.LazyFrame], pl.LazyFrame]) -> Frame:
        return Frame(step(self.lazy()), self._site)

    def table(self) -> pl.DataFrame:
        """The caller's own, though no data is copied."""
        if isinstance(self._rows, pl.LazyFrame):
            try:
                self._rows = self._rows.collect()
            except Exception as error:
                if self._site:
                    self._site.blame(error, detail=", or a step of the same plan before it")
                raise
        return self._rows.clone()

    def dicts(self) -> Iterator[dict[str, Any]]:
        table = self.table()
        starts = paced(range(0, table.height, _ROWS_AT_ONCE))
        return chain.from_iterable(table.slice(at, _ROWS_AT_ONCE).to_dicts() for at in starts)

    def items(self) -> list[tuple[Any, dict[str, Any]]]:
        """Each row's key, which for several columns is a tuple, and its other columns."""
        pairs = ((tuple(map(row.pop, self.keys)), row) for row in self.dicts())
        return [(key[0] if len(key) == 1 else key, row) for key, row in pairs]

    def get(self, key: Any) -> dict[str, Any] | None:
        parts = (key,) if len(self.keys) == 1 else key
        if isinstance(parts, tuple) and len(parts) == len(self.keys):
            tests = (pl.col(n).eq_missing(pl.lit(v)) for n, v in zip(self.keys, parts, strict=True))
            with suppress(pl.exceptions.PolarsError, TypeError):  # it is of another type
                found = Frame(self.table().filter(True, *tests), keys=self.keys).items()
                return next((row for its_key, row in found if its_key == key), None)
        return None

    def as_parquet(self) -> bytes:
        self.table().write_parquet(buffer := io.BytesIO())
        return buffer.getvalue()


def joined(frames: Iterable[Frame]) -> Frame | None:
    """One under another."""
    if len(listed := list(frames)) < 2:
        return listed[0] if listed else None
    return Frame(stacked([frame.table() for frame in listed]))


def stacked(tables: list[pl.DataFrame]) -> pl.DataFrame:
    first, last = tables[0].schema, tables[-1].schema
    if other := next((table.schema for table in tables if table.schema != last), None):
        raise TypeError(
            f"the columns have changed from {dict(first if first != last else other)} to "
            f"{dict(last)}. If the program has, give the operator another name= and discard its "
            "old state."
        )
    return pl.concat(tables, rechunk=False)


def from_arrow(data: bytes, keys: tuple[str, ...]) -> Frame:
    """Checkpoints call it by this name."""
    return Frame(pl.read_ipc(data), keys=keys)

"""Making a table of records one by one. It is the slow way, and the one that says what fits."""

import csv
import dataclasses
import json
import re
import reprlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, Literal

import orjson
import polars as pl

from streamflow.core.cargo import Cargo
from streamflow.core.errors import SchemaError
from streamflow.core.lanes import paced
from streamflow.core.lines import json_loader
from streamflow.core.offsets import KafkaRecord
from streamflow.core.rows import ANY_DELIMITER, UNNAMED, named_fields
from streamflow.frames import values
from streamflow.frames.values import MISFITS, Fit

type Format = Literal["json", "csv", "text"] | None
type Row = dict[str, Any] | tuple[Any, ...]

SAMPLE = 10_000  # records, from which a schema is inferred
TEXT_COLUMN = "value"

_NUMBER = re.compile(r"[+-]?\.?[0-9]")


class _Unreadable(Exception):
    pass


@dataclass(frozen=True)
class Layout(Cargo):
    """What records are like, and the columns that they go into."""

    format: Format
    delimiter: str
    schema: pl.Schema
    has_header: bool = False  # from which the names were taken
    place: Literal["top", "later", "unknown"] = "unknown"  # of the records, in their file

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @cached_property
    def fits(self) -> dict[str, Fit]:
        fit_for = values.text_fit_for if self.format == "csv" else values.fit_for
        return {name: fit_for(dtype) for name, dtype in self.schema.items()}

    def table(self, records: list[Any]) -> tuple[pl.DataFrame, dict[int, str]]:
        """Those that fit; and for each of the others, by its index, why not."""
        misfits: dict[int, str] = {}
        rows = self._rows(records, misfits)
        columns = []
        for position, (name, dtype) in enumerate(self.schema.items()):
            cells = _cells(rows.values(), name, position)
            columns.append(self._column(name, dtype, cells, rows, misfits))
        table = pl.DataFrame(columns)
        return table.filter([n not in misfits for n in rows]) if misfits else table, misfits

    def inferred(self, sample: list[Any]) -> Layout:
        """With the columns of `sample`. Of CSV, it may have only their names so far."""
        layout = self
        if self.format == "csv" and not self.schema:
            layout = self._with_header(sample)
        rows = list(layout._rows(sample, {}, any_width=not layout.schema).values())
        if not rows:
            return layout
        names = layout.schema.names() or _names_in(rows)
        rows = [row for row in rows if isinstance(row, dict) or len(row) == len(names)]
        infer, schema = values.infer_from_text if self.format == "csv" else values.infer, {}
        for position, name in enumerate(paced(names)):
            try:
                schema[name] = infer(_cells(rows, name, position))
            except TypeError as error:
                raise SchemaError(f"column {name!r}: {error}") from None
        return dataclasses.replace(self, schema=pl.Schema(schema))

    @property
    def is_complete(self) -> bool:
        return bool(self.schema) and not (self.format == "csv" and pl.Null in self.schema.dtypes())

    def _with_header(self, sample: list[Any]) -> Layout:
        rows = list(self._rows(sample[:100], {}, any_width=True).values())
        if not rows or isinstance(header := rows[0], dict):
            return self
        names = [name.strip() for name in header]
        advice = "pass schema= for CSV without a header, and filter out any lines above one"
        if len(names) == 1 and (other := ANY_DELIMITER.search(names[0])):
            raise SchemaError(f"the header {names[0]!r} seems to need delimiter={other[0]!r}")
        is_data = any(values.infer_from_text([name]) != pl.String for name in names)
        is_title = len(rows) > 1 and all(len(row) != len(names) for row in rows[1:])
        if is_data or is_title or "" in names or len(set(names)) < len(names):
            raise SchemaError(f"the first line, {names}, does not look like a header; {advice}")
        return dataclasses.replace(self, schema=pl.Schema(dict.fromkeys(names, pl.Null)))

    def _rows(
        self, records: list[Any], misfits: dict[int, str], any_width: bool = False
    ) -> dict[int, Row]:
        rows, width = {}, len(self.schema)
        for index, record in enumerate(paced(records)):
            try:
                if (row := record if type(record) is dict else self._row(record)) is None:
                    continue
                if isinstance(row, tuple) and len(row) != width and not any_width:
                    advice = "; check delimiter=" * (self.format == "csv")
                    raise _Unreadable(
                        f"has {len(row)} fields, but the columns are {self.schema.names()}{advice}"
                    )
                if self.format == "csv" and isinstance(row, dict):
                    self._require_columns(row)
                rows[index] = row
            except _Unreadable as fault:
                misfits[index] = str(fault)
        return rows

    def _require_columns(self, row: dict[str, Any]) -> None:
        for name in self.schema:
            if name not in row and not name.startswith(UNNAMED):
                raise _Unreadable(f"has no column {name!r}")

    def _row(self, record: Any) -> Row | None:
        """`None` for a blank line or a header."""
        if self.format and isinstance(record, KafkaRecord) and (record := record.value) is None:
            raise _Unreadable("is a tombstone; filter those out")
        if self.format and isinstance(record, str | bytes):
            try:
                text = record if isinstance(record, str) else record.decode()
            except UnicodeError:
                raise _Unreadable("is not valid UTF-8") from None
            if self.format == "text":
                return (text,)
            if text.strip():
                return self._json_row(text) if self.format == "json" else self._csv_row(text)
            return None
        if (fields := None if type(record) is tuple else named_fields(record)) is not None:
            return fields
        if isinstance(record, tuple | list):
            return tuple(record)
        return {TEXT_COLUMN: self._alone(record)}

    def _alone(self, value: Any) -> Any:
        if self.schema and self.schema.names() != [TEXT_COLUMN]:
            advice = "; for lines, name their format" * isinstance(value, str | bytes)
            raise _Unreadable(f"is a {type(value).__name__}, and no row{advice}")
        return value

    def _json_row(self, text: str) -> Row:
        try:
            row = json_loader(text.encode())(text)
        except (orjson.JSONDecodeError, UnicodeError) as error:
            raise _Unreadable(f"is not one JSON value ({error})") from None
        if not isinstance(row, dict):
            raise _Unreadable("is not a JSON object")
        return json.loads(text, parse_float=Decimal) if self._has_decimals else row

    @cached_property
    def _has_decimals(self) -> bool:
        return "Decimal(" in str(self.schema.dtypes())

    def _csv_row(self, line: str) -> Row | None:
        try:
            (fields,) = csv.reader([line], delimiter=self.delimiter, strict=True)
        except csv.Error as error:
            raise _Unreadable(
                f"is not one row of CSV ({error}). For files whose fields hold line ends, use "
                "fileStream(directory, 'csv').toFrames('csv')"
            ) from None
        words = [field.strip().lower() for field in fields]
        if not any(words) or (self._words == words and self._may_be_header(fields)):
            return None
        least = 1 if self.place == "top" and self.has_header else max(2, len(words) // 2 + 1)
        if len(set(words) & set(self._words)) >= least and not any(map(_NUMBER.match, words)):
            # No one row is at fault: all after it would go into the wrong columns.
            raise SchemaError(f"the header {fields} is not {self.schema.names()}, in that order")
        return tuple(fields)

    def _may_be_header(self, fields: list[str]) -> bool:
        """One word that is the column's name may well be a value."""
        is_exact = self.place == "unknown" and fields == self.schema.names()
        return len(fields) > 1 or self.place == "top" or is_exact

    @cached_property
    def _words(self) -> list[str]:
        return [name.lower() for name in self.schema]

    def _column(
        self,
        name: str,
        dtype: Any,
        cells: list[Any],
        indexes: Iterable[int],
        misfits: dict[int, str],
    ) -> pl.Series:
        if self.format != "csv" and values.fits_at_a_glance(cells, dtype):
            with suppress(*MISFITS):
                return pl.Series(name, cells, dtype)
        fit, fitted = self.fits[name], []
        for index, cell in zip(indexes, paced(cells), strict=True):
            try:
                fitted.append(fit(cell))
            except (*MISFITS, AttributeError):
                fitted.append(None)
                fault = f"has {reprlib.repr(cell)} in column {name!r}, which is {_described(dtype)}"
                misfits.setdefault(index, fault)
        return pl.Series(name, fitted, dtype)


def _described(dtype: Any) -> str:
    if isinstance(dtype, pl.Datetime) and dtype.time_zone is None:
        return f"{dtype}; times with a zone need pl.Datetime('us', 'UTC')"
    return str(dtype) + ", since it was always null at first; pass schema=" * ("Null" in str(dtype))


def _cells(rows: Iterable[Row], name: str, position: int) -> list[Any]:
    return [row.get(name) if isinstance(row, dict) else row[position] for row in rows]


def _names_in(rows: list[Row]) -> list[str]:
    if isinstance(rows[0], tuple):
        return [f"column_{position}" for position in range(len(rows[0]))]
    names = list(dict.fromkeys(name for row in rows if isinstance(row, dict) for name in row))
    if odd := [name for name in names if not isinstance(name, str)]:
        raise SchemaError(f"a column's name must be text, not {odd[0]!r}")
    return names

"""CSV, as a dict of text for each row."""

import csv
import re
from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from streamflow.core.blocks import Block, RecordBlock, Rejection, TextBlock
from streamflow.core.errors import BadLineError
from streamflow.core.lanes import paced
from streamflow.core.rows import ANY_DELIMITER, UNNAMED
from streamflow.receivers.formats import Lines, LinesState, Text

_OTHER_DELIMITERS = re.compile(r"[;\t|\x01]")


@dataclass(frozen=True, slots=True)
class Dialect:
    delimiter: str | None  # `None` is a comma that nobody has vouched for
    skip_lines: int
    columns: tuple[str, ...] | None  # of files that have no header


class CsvState(NamedTuple):
    lines: LinesState | None
    columns: tuple[str, ...] | None
    is_spaced: bool = False  # as in "a, b"
    open_row: tuple[str, ...] = ()  # its lines so far, up to the middle of a quoted field


class Csv(Lines):
    def __init__(
        self, text: Text, dialect: Dialect, path: str, state: CsvState | None, rejects: bool
    ) -> None:
        state = state or CsvState(None, dialect.columns)
        super().__init__(text, path, state.lines, rejects)
        self._dialect = dialect
        _, self._columns, self._is_spaced, self._open_row = state

    def finish(self) -> list[Block]:
        blocks = super().finish()
        if row := self._open_row:
            self._open_row, line = (), self._cutter.line - len(row)
            blocks.append(self._bad(line, "".join(row), "opens a quote that is never closed"))
        return blocks

    def state(self) -> CsvState:
        return CsvState(super().state(), self._columns, self._is_spaced, self._open_row)

    def holds_back(self) -> bool:
        return super().holds_back() or bool(self._open_row)

    def state_after(self, lines: int) -> CsvState | None:
        after = super().state_after(lines)
        return CsvState(after, self._columns, self._is_spaced) if after and self._columns else None

    def _parse(self, block: TextBlock) -> list[Block]:
        skipped = max(0, self._dialect.skip_lines + 1 - block.first_line)
        first = block.first_line + skipped - len(self._open_row)
        lines = [*self._open_row, *[line + "\n" for line in block][skipped:]]
        self._open_row = ()
        while self._columns is None and lines:
            taken = self._read_header(lines, first)
            lines, first = lines[taken:], first + taken
        return self._read_rows(lines, first) if self._columns else []

    def _can_do_without(self, line: Rejection) -> bool:
        """Not without the header, nor without a part of a row."""
        return bool(self._columns) and not self._open_row and line.record.count('"') % 2 == 0

    def _reader(self, lines: list[str]) -> Any:
        delimiter, spaced = self._dialect.delimiter or ",", self._is_spaced
        return csv.reader(paced(lines), delimiter=delimiter, skipinitialspace=spaced, strict=True)

    def _read_header(self, lines: list[str], number: int) -> int:
        self._is_spaced = f"{self._dialect.delimiter or ','} " in lines[0]
        reader = self._reader(lines)
        try:
            names = [name.strip() for name in next(reader)]
        except csv.Error as error:
            if _is_cut_short(error):
                self._open_row = tuple(lines)
                return len(lines)
            self._check_delimiter(lines[0], number)
            self._refuse(number, f"is no header: {_explained(error)}")
        if named := [name for name in names if name]:
            if self._dialect.delimiter is None and (len(names) == 1 or _mostly_others(lines[0])):
                self._check_delimiter(lines[0], number)
            if len(names) == 1 and (other := ANY_DELIMITER.search(names[0])):
                advice = f"pass delimiter={other[0]!r}, or if it is one column, {_RENAME}"
                self._refuse(number, f"seems to be separated by {other[0]!r}; {advice}")
            has_gap = "" in names[names.index(named[0]) : names.index(named[-1])]
            if has_gap or (len(named) == 1 < len(names) and names[0]):
                self._refuse(
                    number, f"has columns without a name, as a title would; {_skip_advice(number)}"
                )
            if repeated := [name for name, count in Counter(named).items() if count > 1]:
                self._refuse(number, f"has two columns named {repeated[0]!r}; {_RENAME}")
            names = names[: names.index(named[-1]) + 1]
            self._columns = tuple(name or f"{UNNAMED}{at}" for at, name in enumerate(names))
        return int(reader.line_num)

    def _read_rows(self, lines: list[str], first: int) -> list[Block]:
        columns, reader, done = self._columns or (), self._reader(lines), 0
        width, records, rejections = len(columns), [], []
        is_doubtful = width == 1 and self._dialect.delimiter is None

        def reject(fault: str) -> None:
            text = "".join(lines[done : reader.line_num]).removesuffix("\n")
            rejections.append(self._bad(first + done, text, fault))

        while done < len(lines):
            try:
                for row in reader:
                    if is_doubtful and row:
                        self._check_delimiter(row[0], first + done)
                    if len(row) > width and not "".join(row[width:]).strip():
                        del row[width:]  # spreadsheets leave empty columns at the edges
                    if len(row) == width and (row[0].strip() or "".join(row).strip()):
                        records.append(dict(zip(columns, row)))  # noqa: B905 - a keyword is slow
                    elif "".join(row).strip():
                        reject(self._misfit(len(row), width))
                    done = reader.line_num
            except csv.Error as error:
                if _is_cut_short(error):
                    self._open_row = tuple(lines[done:])
                    break
                reject(f"is not valid CSV: {_explained(error)}")
                done = reader.line_num
        for unnamed in (name for at, name in enumerate(columns) if name == f"{UNNAMED}{at}"):
            for record in paced(records):
                if not record[unnamed]:
                    del record[unnamed]
        return [RecordBlock(records), *rejections]

    def _misfit(self, fields: int, width: int) -> str:
        advice = "check delimiter=, and if a title is above the header, pass skipLines="
        return (
            f"has {fields} fields, but the header {list(self._columns or ())} has {width}; {advice}"
        )

    def _check_delimiter(self, line: str, number: int) -> None:
        if self._dialect.delimiter is None and (other := _OTHER_DELIMITERS.search(line)):
            self._refuse(
                number,
                f"seems to be separated by {other[0]!r}. Pass delimiter={other[0]!r}, or "
                "delimiter=',' if it is not; and skipLines= for any lines above the header",
            )

    def _refuse(self, number: int, fault: str) -> NoReturn:
        """For what makes the whole file unreadable, rather than one row."""
        raise BadLineError(f"line {number} of {self._path} {fault}.")


_RENAME = "name them yourself with columns= and skipLines="


def _mostly_others(line: str) -> bool:
    return len(_OTHER_DELIMITERS.findall(line)) >= line.count(",")


def _skip_advice(number: int) -> str:
    return f"pass skipLines={number}, or if it is the header, {_RENAME}"


def _is_cut_short(error: csv.Error) -> bool:
    return str(error) == "unexpected end of data"


def _explained(error: csv.Error) -> str:
    if "new-line character" in str(error):
        return "it has a lone CR; save the file with LF or CRLF line ends"
    if "field larger" in str(error):
        return f"{error}. Is a quote not closed? If all is well, raise csv.field_size_limit()"
    return str(error)

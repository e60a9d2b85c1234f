"""The parts of a source of files, made from its checked arguments."""

import os
from collections.abc import Sequence
from functools import partial
from typing import Any

from streamflow.core import arguments, extras
from streamflow.core.arguments import Duration
from streamflow.core.places import Options, Remote, is_url
from streamflow.operators.reading import PathName, local_path
from streamflow.receivers.files import DirectorySource, NewReader, Reading
from streamflow.receivers.formats import FixedRecords, JsonLines, Lines, NewParser, Text
from streamflow.receivers.logs import TailSource
from streamflow.receivers.parquet import ParquetReader
from streamflow.receivers.readers import BytesReader
from streamflow.receivers.tables import Csv, Dialect


def lines(encoding: str, max_line_bytes: int) -> NewReader:
    return _by_bytes(partial(Lines, _text(encoding, max_line_bytes)))


def fixed_records(length: int) -> NewReader:
    return _by_bytes(partial(FixedRecords, arguments.integer("recordLength", length)))


def rows(format_: str, encoding: str, max_line_bytes: int, of_csv: Dialect) -> NewReader:
    text = _text(encoding, max_line_bytes)
    readers: dict[str, NewReader] = {
        "json": _by_bytes(partial(JsonLines, text)),
        "csv": _by_bytes(partial(Csv, text, of_csv)),
        "parquet": ParquetReader,
    }
    if format_ not in readers:
        raise ValueError(f"format must be 'json', 'csv' or 'parquet', not {format_!r}")
    if format_ != "csv" and of_csv != Dialect(None, 0, None):
        raise TypeError("delimiter, skipLines and columns are only for the format 'csv'")
    if format_ == "parquet":
        extras.require("parquet", "reading Parquet", "pyarrow")
    return readers[format_]


def logs(glob: PathName, how: Reading) -> TailSource:
    return TailSource(local_path(glob).absolute(), how)


def _text(encoding: str, max_line_bytes: int) -> Text:
    return Text(arguments.encoding(encoding), arguments.integer("maxLineBytes", max_line_bytes))


def dialect(delimiter: str | None, skip_lines: int, columns: Sequence[str] | None) -> Dialect:
    if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
        raise ValueError(f"delimiter must be one character, such as ';', not {delimiter!r}")
    if columns is not None and (
        isinstance(columns, str) or not 0 < len({*columns}) == len(columns)
    ):
        raise ValueError(f"columns must be a list of different names, not {columns!r}")
    skipped = arguments.integer("skipLines", skip_lines, least=0)
    return Dialect(delimiter, skipped, None if columns is None else tuple(columns))


def _by_bytes(new_parser: NewParser) -> NewReader:
    return partial(BytesReader, new_parser)


def reading(reader: NewReader, settle: Duration, new_only: bool, whole: bool = False) -> Reading:
    return Reading(reader, arguments.seconds("settleTime", settle, least=0), new_only, whole)


def directory(
    name: PathName, options: Options, pattern: str, how: Reading, most: int | None
) -> DirectorySource[Any]:
    arguments.instance("pattern", pattern, str)
    if "/" in pattern:
        raise ValueError(f"pattern matches names inside the directory, not paths: {pattern!r}")
    where = Remote(os.fspath(name), options) if is_url(name) else str(local_path(name).absolute())
    most = None if most is None else arguments.integer("maxFilesPerBatch", most)
    return DirectorySource(where, pattern, how, most)

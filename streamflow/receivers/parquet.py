"""Reading a Parquet file on from a row."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import IO, Any

from streamflow.core.blocks import Block, RecordBlock, count_records, split_evenly
from streamflow.core.lanes import Lane, give_way, paced
from streamflow.core.places import Entry
from streamflow.core.weights import weigh
from streamflow.engine.contracts import Limit
from streamflow.receivers.readers import FilePosition, Reader, fingerprint_of, unreadable
from streamflow.receivers.stretches import SharedFile

_ROWS_AT_ONCE = 256  # that are turned into dicts in one call
_ROWS_FOR_WORKERS = 4096  # at least
_FOOTER_BYTES = 16 * 1024  # which have the statistics and places of all its columns
_BUFFER_BYTES = 1024 * 1024


class ParquetReader(Reader):
    def __init__(self, _: bool, file: IO[bytes], entry: Entry, lane: Lane) -> None:
        super().__init__(file, entry, lane)
        self._start = self.position
        self._rows: Iterator[list[Any]] | None = None
        self._ahead: list[Any] = []
        self._row_weight = 0

    async def go_to(self, start: FilePosition) -> None:
        self._start = start

    async def read(self, until: int | None, finishes: bool, limit: Limit) -> list[Block]:
        return await self._lane.run(self._read, until, limit)

    def _read(self, until: int | None, limit: Limit) -> list[Block]:
        try:
            if self._rows is None:
                self._open()
            blocks: list[Block] = []
            offset, (records, room) = self.position.offset, limit
            until = self._count if until is None else min(until, self._count)
            while offset < until and records > 0 and room > 0:
                most = min(records, until - offset)
                read = self._delegate(offset, most, room) or self._read_here(most)
                count, weight = count_records(read), sum(map(weigh, read))
                blocks += read
                offset, records, room = offset + count, records - count, room - weight
                self._row_weight = weight // count
        except (ValueError, OverflowError, OSError) as error:
            # Arrow's own OSErrors have no number, unlike those of a disk or a network.
            if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
                raise
            raise unreadable(self.position.file, error) from error
        at_end = offset == self._count
        self.position = replace(self.position, offset=offset, at_end=at_end, is_finished=at_end)
        return blocks

    def _open(self) -> None:
        fingerprint = fingerprint_of(self._file, self.position.file.size, _FOOTER_BYTES)
        self._parquet = _opened(self._file)
        self._count: int = self._parquet.metadata.num_rows
        names = self._parquet.schema_arrow.names
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"it has two columns named {twice[0]!r}")
        whole = _checksum(self._file)  # a value can change and leave the footer as it was
        skipped = self._start.offset if self._start.head == whole else 0
        self.position = FilePosition(self.position.file, skipped, fingerprint, whole)
        self._rows = _rows_of(self._parquet, skipped)

    def _read_here(self, most: int) -> list[Block]:
        assert self._rows
        read = self._ahead or next(self._rows)
        self._ahead = read[most:]
        return [RecordBlock(read[:most])]

    def _delegate(self, offset: int, most: int, room: int) -> list[Block]:
        count = min(most, room // self._row_weight + _ROWS_AT_ONCE) if self._row_weight else 0
        if not self.helpers or count < _ROWS_FOR_WORKERS:
            return []
        (workers, place), at = self.helpers, self.position
        file = SharedFile(place, at.file, partial(_has_footer, at))
        spans = split_evenly(range(offset, offset + count), workers.size)
        shares = workers.run([partial(file.read, partial(_blocks_of, span)) for span in spans])
        if None in shares:
            self.helpers = None
            return []
        self._rows, self._ahead = _rows_of(self._parquet, offset + count), []
        return [block for share in shares for block in share]


def _opened(file: IO[bytes]) -> Any:
    from pyarrow.parquet import ParquetFile

    return ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)


def _checksum(file: IO[bytes]) -> int:
    checksum = file.seek(0)
    while data := file.read(_BUFFER_BYTES):
        checksum = zlib.crc32(data, checksum)
        give_way()
    return checksum


def _has_footer(position: FilePosition, file: IO[bytes]) -> bool:
    return fingerprint_of(file, position.file.size, _FOOTER_BYTES) == position.fingerprint


def _blocks_of(span: range, file: IO[bytes]) -> list[Block]:
    rows, records = _rows_of(_opened(file), span.start), list[Any]()
    while len(records) < len(span):
        records += next(rows)
    return [RecordBlock(records[: len(span)])]


def _rows_of(file: Any, skipped: int) -> Iterator[list[Any]]:
    for group in paced(range(file.num_row_groups)):
        if skipped >= (size := file.metadata.row_group(group).num_rows):
            skipped -= size
            continue
        fitting = size * _BUFFER_BYTES // (file.metadata.row_group(group).total_byte_size + 1)
        for batch in file.iter_batches(
            max(1, min(fitting, _ROWS_AT_ONCE)), [group], use_threads=False
        ):
            if skipped < len(batch):
                yield batch.slice(skipped).to_pylist()
            skipped = max(0, skipped - len(batch))

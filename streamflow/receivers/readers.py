"""Reading one file on from a position."""

import asyncio
import os
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePath
from typing import IO, Any, NamedTuple

from aiofiles.threadpool.binary import AsyncBufferedReader

from streamflow.compute.executor import Executor
from streamflow.core.blocks import Block, count_records
from streamflow.core.errors import BadFileError
from streamflow.core.lanes import Lane, paced
from streamflow.core.places import Entry, Local, Remote
from streamflow.core.weights import weigh
from streamflow.engine.contracts import Limit
from streamflow.operators.reading import OPENERS
from streamflow.receivers.formats import NewParser, Parser
from streamflow.receivers.stretches import PIECE_BYTES, SharedFile, read_stretch

_READ_BYTES = 1024 * 1024
_FINGERPRINT_BYTES = 1024
_PROBE_BYTES = 8 * 1024  # that the driver reads itself, to learn what records are like


@dataclass(frozen=True, slots=True)
class FilePosition:
    file: Entry  # as it was listed when it was last read
    offset: int = 0  # in its bytes, once unpacked; or in its rows
    fingerprint: int = 0  # to tell a file that grew from one that was replaced
    head: int = 0  # the same, of its beginning
    state: Any = field(default=None, repr=False)  # the parser's
    at_end: bool = False
    is_finished: bool = False  # at its end, it was taken to be complete
    holds_back: bool = False  # at its end, there was the beginning of a record
    is_skipped: bool = False  # it was there at the first start, and has never been read
    is_ignored: bool = False  # nor will it be: it is an old log, or a copy

    def __str__(self) -> str:
        return "skipped" if self.is_skipped else f"offset {self.offset}"


class _Sample(NamedTuple):
    """Of the latest reading."""

    size: int
    records: int
    weight: int


class Reader(ABC):
    """It owns an open file, which can stay open from one batch to the next."""

    position: FilePosition
    helpers: tuple[Executor, Local | Remote] | None = None  # workers, until they fail to read it

    def __init__(self, file: IO[bytes], entry: Entry, lane: Lane) -> None:
        self._file = file
        self._lane = lane
        self.position = FilePosition(entry)

    @abstractmethod
    async def go_to(self, start: FilePosition) -> None:
        """Unless the file has been replaced: then stay at its top."""

    @abstractmethod
    async def read(self, until: int | None, finishes: bool, limit: Limit) -> list[Block]:
        """Up to the offset `until`, or to the end; and if it `finishes`, take that as complete."""

    async def end(self) -> FilePosition:
        """The position after all that is there, but for the parser's state."""
        size = self.position.file.size
        fingerprint = await self._lane.run(fingerprint_of, self._file, size, _FINGERPRINT_BYTES)
        head = await self._lane.run(head_of, self._file, size)
        return FilePosition(self.position.file, size, fingerprint, head, at_end=True)

    def close(self) -> None:
        self._file.close()


def fingerprint_of(file: IO[bytes], end: int, length: int) -> int:
    return zlib.crc32(file.read(end - file.seek(max(0, end - length))))


def _has_marks(entry: Entry, marks: list[tuple[int, bytes]], file: IO[bytes]) -> bool:
    """Each mark is an offset, and the bytes that end there."""
    return os.fstat(file.fileno()).st_ino == entry.inode and all(
        fingerprint_of(file, end, len(known)) == zlib.crc32(known) for end, known in marks
    )


def head_of(file: IO[bytes], offset: int) -> int:
    """What `head` would be at `offset` of a file that is not packed."""
    file.seek(0)
    return zlib.crc32(file.read(min(offset, _FINGERPRINT_BYTES)))


def is_packed(path: str) -> bool:
    return PurePath(path).suffix in OPENERS


def _parser(new_parser: NewParser, entry: Entry, rejects: bool, state: Any) -> Parser:
    return new_parser(entry.path, state, rejects)


class BytesReader(Reader):
    def __init__(
        self, new_parser: NewParser, rejects: bool, file: IO[bytes], entry: Entry, lane: Lane
    ) -> None:
        super().__init__(file, entry, lane)
        self._new_parser: Callable[[Any], Parser] = partial(_parser, new_parser, entry, rejects)
        self._parser = self._new_parser(None)
        unpack = OPENERS.get(PurePath(entry.path).suffix)
        loop = asyncio.get_running_loop()
        stream: Any = unpack(file) if unpack else file
        self._stream = AsyncBufferedReader(stream, loop, lane)
        self._size = None if unpack else entry.size
        self._head = b""
        self._behind = self._ahead = b""  # of what has been read, either side of the offset
        self._sample = _Sample(0, 0, 0)

    async def go_to(self, start: FilePosition) -> None:
        begin = max(0, start.offset - _FINGERPRINT_BYTES)
        if self._size is None or start.offset <= self._size:
            head = await self._read(min(start.offset, _FINGERPRINT_BYTES))
            await self._stream.seek(begin)
            behind = await self._read(start.offset - begin)
            found = begin + len(behind), zlib.crc32(behind), zlib.crc32(head)
            if found == (start.offset, start.fingerprint, start.head):
                self._head, self._behind, self._parser = head, behind, self._new_parser(start.state)
                self.position = replace(start, file=self.position.file)
            else:
                await self._stream.seek(0)

    async def read(self, until: int | None, finishes: bool, limit: Limit) -> list[Block]:
        blocks: list[Block] = []
        offset, (records, room) = self.position.offset, limit
        until = self._size if until is None else until
        while not (at_end := offset == until) and records > 0 and room > 0:
            left = _READ_BYTES if until is None else until - offset
            if (size := self._stretch_size(left, Limit(records, room))) > 0:
                step = partial(self._delegate, offset, size, records)
            else:
                is_probe = self.helpers and not self._sample.records
                wanted = min(_PROBE_BYTES if is_probe else _READ_BYTES, room, left)
                if at_end := not (data := self._ahead or await self._read(wanted)):
                    break
                step = partial(self._feed, data, records)
            read, taken, weight = await self._lane.run(_weighed, step)
            self._sample = _Sample(taken, count_records(read), weight)
            blocks += read
            offset, records, room = offset + taken, records - self._sample.records, room - weight
        if at_end and finishes:
            blocks += await self._lane.run(self._parser.finish)
        self.position = FilePosition(
            self.position.file,
            offset,
            zlib.crc32(self._behind),
            zlib.crc32(self._head),
            self._parser.state(),
            at_end,
            at_end and finishes,
            at_end and self._parser.holds_back(),
        )
        return blocks

    def _feed(self, data: bytes, most: int) -> tuple[list[Block], int]:
        blocks, taken = self._parser.feed(data, most)
        self._head += data[: min(taken, _FINGERPRINT_BYTES - len(self._head))]
        self._note_taken(data[max(0, taken - _FINGERPRINT_BYTES) : taken], data[taken:])
        return blocks, taken

    def _note_taken(self, latest: bytes, ahead: bytes) -> None:
        self._behind, self._ahead = (self._behind + latest)[-_FINGERPRINT_BYTES:], ahead

    def _stretch_size(self, left: int, limit: Limit) -> int:
        """How many bytes to leave to workers: a little more than the records that fit."""
        size, records, weight = self._sample
        is_begun = records and len(self._head) == _FINGERPRINT_BYTES
        if not (self.helpers and self._size and is_begun and self._parser.state_after(0)):
            return 0
        fitting = min(
            left, limit.bytes * size // weight, limit.records * size * 21 // 20 // records
        )
        return fitting if fitting >= 2 * PIECE_BYTES else 0

    def _delegate(self, offset: int, size: int, most: int) -> tuple[list[Block], int]:
        assert self.helpers
        (workers, place), entry = self.helpers, self.position.file
        marks = [(len(self._head), self._head), (offset, self._behind)]
        file = SharedFile(place, entry, partial(_has_marks, entry, marks))
        span, parsers = range(offset, offset + size), (self._parser, self._new_parser)
        stretch = read_stretch(workers, file, span, most, *parsers, _FINGERPRINT_BYTES)
        if not stretch.size:
            self.helpers = None
        self._parser = self._new_parser(stretch.state)
        self._note_taken(stretch.tail, b"")
        self._file.seek(offset + stretch.size)
        return stretch.blocks, stretch.size

    async def _read(self, size: int) -> bytes:
        try:
            return await self._stream.read(size)
        except (EOFError, zlib.error, OSError) as error:
            is_the_files_fault = (
                type(error).__module__ in ("gzip", "zlib") or type(error) is EOFError
            )
            if self._size is not None or not (is_the_files_fault or "Invalid data" in str(error)):
                raise
            raise unreadable(self.position.file, error) from error


def _weighed(step: Callable[[], tuple[list[Block], int]]) -> tuple[list[Block], int, int]:
    blocks, taken = step()
    return blocks, taken, max(taken, sum(map(weigh, paced(blocks))))


def unreadable(entry: Entry, error: Exception) -> BadFileError:
    return BadFileError(
        f"{entry.path} cannot be read: {error}. If it was still being written, move files in once "
        "they are complete, or raise settleTime=. To leave it out, use pattern=."
    )

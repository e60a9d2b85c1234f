"""Lines from the files in a directory."""

import codecs
import fnmatch
import logging
import os
import time
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NoReturn

import aiofiles
from aiofiles.threadpool.binary import AsyncBufferedReader

from streamflow.core.blocks import Block
from streamflow.core.errors import BadLineError, CheckpointError
from streamflow.core.lanes import Lane, paced
from streamflow.core.lines import LineCutter
from streamflow.engine.contracts import Source

log = logging.getLogger("streamflow")

_READ_BYTES = 1024 * 1024
_BLOCK_BYTES = 128 * 1024
_FINGERPRINT_BYTES = 1024
_HIDDEN_PREFIXES = (".", "_")
_TEMPORARY_SUFFIXES = (".tmp", ".part", ".crdownload", "~")


@dataclass(frozen=True, slots=True)
class FilePosition:
    """A file is read to its end when the first three fields equal those of its listing."""

    offset: int = 0
    modified_ns: int = 0
    unfinished_line: bytes = field(default=b"", repr=False)
    settled: bool = field(default=False, compare=False)  # a last line needs no line end
    line: int | None = field(default=1, compare=False)  # `None`: skipped to here, not read
    decoder_state: tuple[bytes, int] | None = field(default=None, compare=False, repr=False)
    # Of the bytes just before `offset`, to tell a file that grew from one that was replaced.
    fingerprint: int | None = field(default=None, compare=False, repr=False)
    at_end: bool = field(default=False, compare=False, repr=False)


@dataclass
class TextFileSource(Source[str]):
    directory: Path
    pattern: str
    encoding: str
    max_line_bytes: int
    settle_seconds: float
    new_files_only: bool
    partitions_per_batch: int | None

    async def open(self) -> None:
        self._lane = await Lane("files").__aenter__()

    async def close(self) -> None:
        await self._lane.__aexit__()

    async def partitions(self, final: bool) -> Mapping[str, FilePosition]:
        return await self._lane.run(self._list, final)

    async def read(
        self, partition: str, start: FilePosition | None, end: FilePosition, limit: int
    ) -> tuple[Sequence[Block], FilePosition | None]:
        path = self.directory / partition
        try:
            async with aiofiles.open(path, "rb", executor=self._lane) as file:
                if start is None or start.fingerprint != await _fingerprint(file, start.offset):
                    start = FilePosition()
                if start.line is None:
                    if end.offset == start.offset:  # only touched
                        return [], replace(start, modified_ns=end.modified_ns)
                    start = await self._pass_over(file, path, start)
                return await self._read(file, _Lines(self, path, start), end, limit)
        except FileNotFoundError:  # renamed or deleted since it was listed
            return [], start

    async def first_positions(self, ends: Mapping[str, FilePosition]) -> dict[str, FilePosition]:
        positions = {}
        for name, end in ends.items() if self.new_files_only else ():
            with suppress(FileNotFoundError):
                async with aiofiles.open(self.directory / name, "rb", executor=self._lane) as file:
                    fingerprint = await _fingerprint(file, end.offset)
                positions[name] = replace(end, line=None, fingerprint=fingerprint)
        return positions

    def holds_back(self, position: FilePosition) -> bool:
        return position.at_end and bool(position.unfinished_line)

    def _list(self, final: bool) -> dict[str, FilePosition]:
        files = {}
        with os.scandir(self.directory) as entries:
            for entry in paced(list(entries)):
                name = entry.name
                if name.startswith(_HIDDEN_PREFIXES) or name.endswith(_TEMPORARY_SUFFIXES):
                    continue
                with suppress(FileNotFoundError):
                    if fnmatch.fnmatch(name, self.pattern) and entry.is_file():
                        stat = entry.stat()
                        settled = final or abs(time.time() - stat.st_mtime) >= self.settle_seconds
                        files[name] = FilePosition(stat.st_size, stat.st_mtime_ns, settled=settled)
        return dict(sorted(files.items(), key=lambda item: (item[1].modified_ns, item[0])))

    async def _pass_over(
        self, file: AsyncBufferedReader, path: Path, end: FilePosition
    ) -> FilePosition:
        """Only reading finds the line number and the decoder's state in a skipped file."""
        lines, end = _Lines(self, path, FilePosition()), replace(end, fingerprint=None)
        for _ in range(end.offset // _READ_BYTES + 1):
            _, position = await self._read(file, lines, end, _READ_BYTES)
        return position

    async def _read(
        self, file: AsyncBufferedReader, lines: "_Lines", end: FilePosition, limit: int
    ) -> tuple[list[Block], FilePosition]:
        blocks: list[Block] = []
        stop = min(end.offset, lines.offset + limit)
        await file.seek(lines.offset)
        while lines.offset < stop and (
            data := await file.read(min(_READ_BYTES, stop - lines.offset))
        ):
            blocks += await self._lane.run(lines.feed, data)
        if lines.offset == end.offset and end.settled:
            blocks += await self._lane.run(lines.finish)
        position = lines.position(end, await _fingerprint(file, lines.offset))
        if end.fingerprint not in (None, position.fingerprint):
            raise CheckpointError(f"the unfinished batch cannot be replayed: {lines.path} changed")
        return blocks, position


async def _fingerprint(file: AsyncBufferedReader, offset: int) -> int:
    start = await file.seek(max(0, offset - _FINGERPRINT_BYTES))
    return zlib.crc32(await file.read(offset - start))


class _Lines:
    """Turns a file's bytes, from a position on, into blocks of UTF-8 lines."""

    def __init__(self, source: TextFileSource, path: Path, start: FilePosition) -> None:
        self._encoding = source.encoding
        self._decoder = codecs.getincrementaldecoder(source.encoding)()
        if start.decoder_state:
            self._decoder.setstate(start.decoder_state)
        self._cutter = LineCutter(
            str(path), source.max_line_bytes, _refuse, start.line or 1, start.unfinished_line
        )
        self._ended_early = start.settled  # the last line was taken without its line end
        self.path = path
        self.offset = start.offset

    def feed(self, data: bytes) -> list[Block]:
        blocks: list[Block] = []
        for start in paced(range(0, len(data), _BLOCK_BYTES)):
            text = self._decode(data[start : start + _BLOCK_BYTES])
            if self._ended_early and text:
                text = self._resume(text)
            blocks += self._cutter.feed(text.encode())
        self.offset += len(data)
        return blocks

    def finish(self) -> list[Block]:
        blocks: list[Block] = [*self._cutter.feed(self._decode(b"", final=True).encode())]
        self._ended_early |= bool(self._cutter.unfinished)
        return [*blocks, *self._cutter.finish()]

    def position(self, end: FilePosition, fingerprint: int) -> FilePosition:
        return FilePosition(
            self.offset,
            end.modified_ns,
            bytes(self._cutter.unfinished),
            settled=self._ended_early,
            line=self._cutter.line,
            decoder_state=self._decoder.getstate(),
            fingerprint=fingerprint,
            at_end=self.offset == end.offset,
        )

    def _resume(self, text: str) -> str:
        self._ended_early = False
        if text.startswith(("\n", "\r\n")):
            return text.partition("\n")[2]
        log.warning(
            "line %d of %s went on after it had been read. Move files into the directory once "
            "they are complete, or raise settleTime=.",
            self._cutter.line - 1,
            self.path,
        )
        return text

    def _decode(self, data: bytes, final: bool = False) -> str:
        before = self._decoder.getstate()
        try:
            return self._decoder.decode(data, final)
        except UnicodeError as error:
            self._decoder.setstate(before)
            line = self._cutter.line
            with suppress(UnicodeError):
                for index in paced(range(len(data))):
                    line += self._decoder.decode(data[index : index + 1]).count("\n")
            raise BadLineError(
                f"line {line} of {self.path} is not valid {self._encoding}. Pass the file's "
                "encoding= to textFileStream, or leave the file out with pattern=."
            ) from error


def _refuse(reason: str) -> NoReturn:
    raise BadLineError(
        f"{reason}. If it is not really one line, check encoding= and its line ends."
    )

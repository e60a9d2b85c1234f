"""Turning a file's bytes, from any place on, into blocks of records."""

import codecs
import logging
import re
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import orjson

from streamflow.core.blocks import Block, JsonBlock, RecordBlock, Rejection, TextBlock, after_lines
from streamflow.core.errors import BadFileError, BadLineError
from streamflow.core.lanes import paced
from streamflow.core.lines import LineCutter, json_loader
from streamflow.operators.reading import cut_off, cut_records

log = logging.getLogger("streamflow")

_BLOCK_BYTES = 128 * 1024
_STAND_INS = "streamflow.stand-ins"  # decodes each bad byte, in any encoding, to a lone surrogate
_STAND_IN = re.compile("[\udc00-\udcff]")


class Parser(ABC):
    @abstractmethod
    def feed(self, data: bytes, most: int) -> tuple[list[Block], int]:
        """Take bytes for at `most` so many records. Return those, and how many bytes it took."""

    @abstractmethod
    def finish(self) -> list[Block]:
        """The file is taken to be complete."""

    @abstractmethod
    def state(self) -> Any:
        """What it takes to go on from here. It goes into the checkpoint."""

    @abstractmethod
    def holds_back(self) -> bool:
        """Whether it has the beginning of a record."""

    def state_after(self, lines: int) -> Any:
        """Its likely state after so many more line ends; `None` if it does not go by those."""
        return None


# From a file's name, a parser's state or `None`, and whether to pass on bad input or to raise.
type NewParser = Callable[[str, Any, bool], Parser]


class FixedRecords(Parser):
    def __init__(self, length: int, path: str, state: bytes | None, _: bool) -> None:
        self._length = length
        self._path = path
        self._unfinished = state or b""

    def feed(self, data: bytes, most: int) -> tuple[list[Block], int]:
        taken = data[: most * self._length - len(self._unfinished)]
        data = self._unfinished + taken
        records = cut_records(data, self._length)
        self._unfinished = data[len(records) * self._length :]
        return [RecordBlock(records, immutable=True)] if records else [], len(taken)

    def finish(self) -> list[Block]:
        if self._unfinished:
            fault = cut_off(self._path, len(self._unfinished), self._length)
            raise BadFileError(f"{fault}. Check recordLength, or leave it out with pattern=.")
        return []

    def state(self) -> bytes:
        return self._unfinished

    def holds_back(self) -> bool:
        return bool(self._unfinished)


@dataclass(frozen=True, slots=True)
class Text:
    encoding: str
    max_line_bytes: int


class LinesState(NamedTuple):
    line: int = 1
    unfinished: bytes = b""
    skipping: bool = False  # the rest of a bad line
    ended_early: bool = False  # the last line was taken without its line end
    decoder: tuple[bytes, int] | None = None


class Lines(Parser):
    def __init__(self, text: Text, path: str, state: LinesState | None, rejects: bool) -> None:
        line, unfinished, skipping, self._ended_early, decoder = state or LinesState()
        self._path = path
        self._encoding = text.encoding
        self._rejects = rejects
        errors = _STAND_INS if rejects else "strict"
        self._decoder = codecs.getincrementaldecoder(text.encoding)(errors)
        if decoder:
            self._decoder.setstate(decoder)
        self._cutter = LineCutter(path, text.max_line_bytes, line, unfinished, skipping)

    def feed(self, data: bytes, most: int) -> tuple[list[Block], int]:
        blocks: list[Block] = []
        taken, last_line = 0, self._cutter.line + most
        for start in paced(range(0, len(data), _BLOCK_BYTES)):
            piece = data[start : start + _BLOCK_BYTES]
            size = after_lines(piece, last_line - self._cutter.line)
            blocks += self._parsed(self._take(piece[:size]))
            taken += size
            if size < len(piece) or self._cutter.line >= last_line:
                break
        return blocks, taken

    def finish(self) -> list[Block]:
        blocks = self._cut(self._decode(b"", final=True))
        self._ended_early |= bool(self._cutter.unfinished)
        return self._parsed([*blocks, *self._cutter.finish()])

    def state(self) -> Any:
        cutter, decoder = self._cutter, self._decoder.getstate()
        unfinished = bytes(cutter.unfinished)
        return LinesState(cutter.line, unfinished, cutter.skipping, self._ended_early, decoder)

    def holds_back(self) -> bool:
        return bool(self._cutter.unfinished)

    def state_after(self, lines: int) -> Any:
        if "\n".encode(self._encoding).removeprefix(codecs.BOM_UTF8) != b"\n":
            return None
        return LinesState(self._cutter.line + lines, decoder=(b"", self._decoder.getstate()[1]))

    def _parse(self, lines: TextBlock) -> list[Block]:
        """A format that is made of lines overrides this."""
        return [lines]

    def _can_do_without(self, line: Rejection) -> bool:
        return True

    def _bad(self, line: int, text: str, fault: str) -> Rejection:
        reason = f"line {line} of {self._path} {fault}"
        if not self._rejects:
            raise BadLineError(f"{reason}. To go on past such lines, read the stream's rejected().")
        return Rejection(text, reason)

    def _parsed(self, blocks: list[Block]) -> list[Block]:
        parsed: list[Block] = []
        for block in blocks:
            if isinstance(block, Rejection) and not self._rejects:
                advice = "If it is not really one line, check encoding= and its line ends."
                raise BadLineError(f"{block.reason}. {advice}")
            if isinstance(block, Rejection) and not self._can_do_without(block):
                advice = "The rest cannot be read without that line: check encoding=."
                raise BadLineError(f"{block.reason}. {advice}")
            parsed += self._parse(block) if isinstance(block, TextBlock) else [block]
        return parsed

    def _take(self, data: bytes) -> list[Block]:
        is_midway = self._ended_early or self._decoder.getstate()[0]
        if self._encoding == "utf-8" and not is_midway and data.isascii():
            return self._cutter.feed(data)
        text = self._decode(data)
        return self._cut(self._resume(text) if self._ended_early and text else text)

    def _cut(self, text: str) -> list[Block]:
        cutter, blocks, start = self._cutter, list[Block](), 0
        while self._rejects and (bad := _STAND_IN.search(text, start)):
            end = len(text) if (found := text.find("\n", bad.end())) < 0 else found
            blocks += cutter.feed(_STAND_IN.sub(_escaped, text[start:end]).encode())
            blocks += cutter.reject_unfinished(f"is not valid {self._encoding}")
            start = end
        return blocks + cutter.feed(text[start:].encode())

    def _resume(self, text: str) -> str:
        self._ended_early = False
        if text.startswith(("\n", "\r\n")):
            return text.partition("\n")[2]
        log.warning(
            "line %d of %s went on after it had been read. Move files into the directory once "
            "they are complete, or raise settleTime=.",
            self._cutter.line - 1,
            self._path,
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
                f"line {line} of {self._path} is not valid {self._encoding}. Pass the file's "
                "encoding=, leave the file out with pattern=, or take such lines from the "
                "stream's rejected()."
            ) from error


class JsonLines(Lines):
    def _parse(self, lines: TextBlock) -> list[Block]:
        records, rejections, loads = [], [], json_loader(lines.data)
        with suppress(orjson.JSONDecodeError):
            values = map(loads, paced(lines))
            first = list(islice(values, 1))
            if loads is not orjson.loads or not any(map(_is_nested, first)):
                return [RecordBlock([*first, *values])]
            deque(values, maxlen=0)  # which checks them
            return [JsonBlock(lines.data, lines.count, lines.source, lines.first_line)]
        for number, line in enumerate(paced(lines), lines.first_line):
            try:
                records.append(loads(line))
            except orjson.JSONDecodeError as error:
                if line.strip():
                    fault = f"is not one JSON value ({error.msg}); JSON Lines has one on each line"
                    fault += ", and a lone CR ends none" * ("\r" in line)
                    rejections.append(self._bad(number, line, fault))
        return [RecordBlock(records), *rejections]


def _is_nested(value: Any) -> bool:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return any(isinstance(part, dict | list) for part in parts)


def _stand_ins(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return "".join(chr(0xDC00 + byte) for byte in error.object[error.start : error.end]), error.end


def _escaped(stand_in: re.Match[str]) -> str:
    return f"\\x{ord(stand_in[0]) - 0xDC00:02x}"


codecs.register_error(_STAND_INS, _stand_ins)

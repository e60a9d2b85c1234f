"""Cutting a stream of bytes into blocks of whole, valid lines, and reading those of JSON."""

import json
from codecs import BOM_UTF8
from collections.abc import Callable
from typing import Any

import orjson

from streamflow.core.blocks import Block, Rejection, TextBlock, count_lines

MAX_LINE_BYTES = 16 * 1024 * 1024
_REJECTED_BYTES = 64 * 1024  # that are kept of a bad line
_BY_ROLE = bytes.maketrans(b"123456789:[ \t\r\n", b"000000000,,,,,,")


class LineCutter:
    """Takes UTF-8 in pieces of any size. Only LF and CRLF end a line.

    A line that is too long or not UTF-8 is left out whole, and a `Rejection` takes its place.
    `line`, `unfinished` and `skipping` are all that it takes to go on later from the same place.
    """

    def __init__(
        self,
        source: str,
        max_line_bytes: int = MAX_LINE_BYTES,
        line: int = 1,
        unfinished: bytes = b"",
        skipping: bool = False,
    ) -> None:
        self._source = source
        self._limit = max_line_bytes
        self._too_long = f"is longer than {max_line_bytes:,} bytes (see maxLineBytes=)"
        self.line = line
        self.unfinished = bytearray(unfinished)
        self.skipping = skipping  # inside a line that has been rejected already

    def feed(self, data: bytes) -> list[Block]:
        if self.skipping:
            _, line_end, data = data.partition(b"\n")
            self.skipping = not line_end
        blocks = []
        if end := data.rfind(b"\n") + 1:
            blocks = self._cut(b"".join((self.unfinished, memoryview(data)[:end])))
            self.unfinished.clear()
        self.unfinished += data[end:]
        if len(self.unfinished) > self._limit + len(BOM_UTF8) + len(b"\r"):
            blocks += self.reject_unfinished(self._too_long)
        return blocks

    def finish(self) -> list[Block]:
        """The input has ended, so what is left is a line too."""
        return self.feed(b"\r\n") if self.unfinished.removeprefix(BOM_UTF8) else []

    def reject_unfinished(self, reason: str) -> list[Rejection]:
        if not self.unfinished:
            return []
        line, self.unfinished, self.skipping = self.unfinished, bytearray(), True
        return [self._rejection(line, reason)]

    def _cut(self, lines: bytes) -> list[Block]:
        if self.line == 1:
            lines = lines.removeprefix(BOM_UTF8)
        if self._fault(lines) is None:
            return [self._block(lines)]
        blocks: list[Block] = []
        good = bytearray()
        for line in lines.split(b"\n")[:-1]:
            if fault := self._fault(line.removesuffix(b"\r")):
                blocks += [self._block(bytes(good)), self._rejection(line, fault)]
                good.clear()
            else:
                good += line + b"\n"
        blocks.append(self._block(bytes(good)))
        return [block for block in blocks if block or isinstance(block, Rejection)]

    def _fault(self, data: bytes) -> str | None:
        if len(data) > self._limit:
            return self._too_long
        if not data.isascii():
            try:
                data.decode()
            except UnicodeDecodeError as error:
                return f"is not valid UTF-8 (byte {data[error.start]:#04x})"
        return None

    def _block(self, lines: bytes) -> TextBlock:
        block = TextBlock(lines, count_lines(lines), self._source, self.line)
        self.line += block.count
        return block

    def _rejection(self, line: bytes | bytearray, reason: str) -> Rejection:
        text = line[:_REJECTED_BYTES].removesuffix(b"\r").decode(errors="backslashreplace")
        self.line += 1
        return Rejection(text, f"line {self.line - 1} of {self._source} {reason}")


def json_loader(data: bytes) -> Callable[[str], Any]:
    """For the JSON in `data`. orjson alone would round an int past 64 bits to a float."""
    # Only where a number can begin: hashes and ids in strings have long runs of digits too.
    roles = b"," + data.translate(_BY_ROLE)
    has_long_int = b"," + b"0" * 20 in roles or b"-" + b"0" * 19 in roles
    return _loads_exactly if has_long_int else orjson.loads


def _loads_exactly(text: str) -> Any:
    orjson.loads(text)  # which is the stricter
    try:
        return json.loads(text)
    except RecursionError:
        raise orjson.JSONDecodeError("it is nested too deeply", text, 0) from None

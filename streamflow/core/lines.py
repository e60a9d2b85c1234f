"""Cutting a stream of bytes into blocks of whole, valid lines."""

from codecs import BOM_UTF8
from collections.abc import Callable

from streamflow.core.blocks import TextBlock

MAX_LINE_BYTES = 16 * 1024 * 1024


class LineCutter:
    """Takes UTF-8 in pieces of any size. Only LF and CRLF end a line.

    A line that is too long or not UTF-8 is left out whole, and `reject` is told which and why.
    `line` and `unfinished` are all that it takes to go on later from the same place.
    """

    def __init__(
        self,
        source: str,
        max_line_bytes: int,
        reject: Callable[[str], None],
        line: int = 1,
        unfinished: bytes = b"",
    ) -> None:
        self._source = source
        self._limit = max_line_bytes
        self._reject = reject
        self._too_long = f"is longer than {max_line_bytes:,} bytes (see maxLineBytes=)"
        self._skipping = False  # inside a line that has been rejected already
        self.line = line
        self.unfinished = bytearray(unfinished)

    def feed(self, data: bytes) -> list[TextBlock]:
        if self._skipping:
            _, line_end, data = data.partition(b"\n")
            self._skipping = not line_end
        blocks = []
        if end := data.rfind(b"\n") + 1:
            blocks = self._cut(b"".join((self.unfinished, memoryview(data)[:end])))
            self.unfinished.clear()
        self.unfinished += data[end:]
        if len(self.unfinished) > self._limit + len(BOM_UTF8) + len(b"\r"):
            self.drop_unfinished(self._too_long)
        return blocks

    def finish(self) -> list[TextBlock]:
        """The input has ended, so what is left is a line too."""
        return self.feed(b"\r\n") if self.unfinished.removeprefix(BOM_UTF8) else []

    def drop_unfinished(self, reason: str) -> None:
        if self.unfinished:
            self.unfinished.clear()
            self._skipping = True
            self._drop_line(reason)

    def _cut(self, lines: bytes) -> list[TextBlock]:
        if self.line == 1:
            lines = lines.removeprefix(BOM_UTF8)
        if self._fault(lines) is None:
            return [self._block(lines)]
        blocks, good = [], bytearray()
        for line in lines.split(b"\n")[:-1]:
            if fault := self._fault(line.removesuffix(b"\r")):
                blocks.append(self._block(bytes(good)))
                good.clear()
                self._drop_line(fault)
            else:
                good += line + b"\n"
        blocks.append(self._block(bytes(good)))
        return [block for block in blocks if block]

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
        block = TextBlock(lines, lines.count(b"\n"), self._source, self.line)
        self.line += block.count
        return block

    def _drop_line(self, reason: str) -> None:
        self._reject(f"line {self.line} of {self._source} {reason}")
        self.line += 1

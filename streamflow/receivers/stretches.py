"""Having workers read a long stretch of a file, a piece each.

A piece begins after a line end. Its worker is told what the parser's state would be there, if no
record spans the cut. A piece counts only if the one before it ended in just that state.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, pairwise
from typing import IO, Any, NamedTuple

from streamflow.compute.executor import Executor
from streamflow.core.blocks import Block, count_lines
from streamflow.core.held import Box
from streamflow.core.places import Entry, Local, Remote
from streamflow.receivers.formats import Parser

PIECE_BYTES = 128 * 1024  # at least, or it is quicker for the driver to read it and send it


@dataclass(frozen=True, slots=True)
class SharedFile:
    """`is_same` tells it from whatever another machine has at that path."""

    place: Local | Remote
    entry: Entry
    is_same: Callable[[IO[bytes]], bool]

    def read(self, read: Callable[[IO[bytes]], Any]) -> Any:
        """`None` if anything goes wrong. The driver then reads it, and says what is wrong."""
        with suppress(Exception), self.place.open(self.entry) as file:
            if isinstance(self.place, Remote) or self.is_same(file):
                return read(file)
        return None


class Stretch(NamedTuple):
    blocks: list[Block]
    size: int
    tail: bytes  # its last bytes
    state: Any  # the parser's, after it


class _Piece(NamedTuple):
    data: Box[bytes]
    size: int
    lines: int


def read_stretch(
    workers: Executor,
    file: SharedFile,
    span: range,
    most: int,
    parser: Parser,
    new_parser: Callable[[Any], Parser],
    tail_bytes: int,
) -> Stretch:
    """As much of the bytes in `span` as workers can read, for at `most` so many records."""
    count = min(workers.size, len(span) // PIECE_BYTES)
    cuts = [span.start + len(span) * n // count for n in range(count + 1)]
    pieces = workers.run(
        [partial(file.read, partial(_piece, span, *two)) for two in pairwise(cuts)]
    )
    stretch = Stretch([], 0, b"", parser.state())
    if None in pieces:
        return stretch
    lines_before = [n for n in accumulate((p.lines for p in pieces[:-1]), initial=0) if n < most]
    states = [stretch.state, *map(parser.state_after, lines_before[1:])]
    tasks = [
        partial(_parsed, new_parser, state, piece.data, most - lines, tail_bytes)
        for piece, state, lines in zip(pieces, states, lines_before, strict=False)
    ]
    for piece, state, parsed in zip(pieces, states, workers.run(tasks), strict=False):
        if parsed is None or state != stretch.state:
            break
        tail = (stretch.tail + parsed.tail)[-tail_bytes:]
        stretch = Stretch(
            stretch.blocks + parsed.blocks, stretch.size + parsed.size, tail, parsed.state
        )
        if parsed.size < piece.size:
            break
    return stretch


def _piece(span: range, start: int, end: int, file: IO[bytes]) -> _Piece | None:
    def after_line(offset: int) -> int:
        if offset in (span.start, span.stop):
            return offset
        file.seek(offset)
        for chunk in iter(partial(file.read, 16 * 1024), b""):
            if (found := chunk.find(b"\n")) >= 0 or offset >= span.stop:
                return min(offset + found + 1 + (found < 0), span.stop)
            offset += len(chunk)
        return span.stop

    start, end = after_line(start), after_line(end)
    file.seek(start)
    data = file.read(end - start)
    return _Piece(Box(data), len(data), count_lines(data)) if len(data) == end - start else None


def _parsed(
    new_parser: Callable[[Any], Parser], state: Any, box: Box[bytes], most: int, tail_bytes: int
) -> Stretch | None:
    with suppress(Exception):  # the state may be a wrong guess
        blocks, size = (parser := new_parser(state)).feed(box.content, most)
        return Stretch(blocks, size, box.content[max(0, size - tail_bytes) : size], parser.state())
    return None

"""Reading files into RDDs."""

import bz2
import glob
import gzip
import io
import os
import pickle
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import IO, Any

from streamflow.compute.plan import Plan, data
from streamflow.core.blame import Site
from streamflow.core.blocks import RecordBlock, split_evenly
from streamflow.core.errors import BadLineError
from streamflow.core.lanes import paced
from streamflow.core.places import is_url
from streamflow.operators import records

type PathName = str | os.PathLike[str]

HIDDEN_PREFIXES = (".", "_")
OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open}

_PIECE_BYTES = 32 * 1024 * 1024
_READ_BYTES = 64 * 1024


@dataclass(frozen=True, slots=True)
class _Piece:
    """The lines of a file that begin after byte `start`, up to and including byte `end`."""

    path: Path
    start: int = 0
    end: int | None = None


def local_path(name: PathName) -> Path:
    text = os.fspath(name)
    if is_url(text):
        raise ValueError(f"only local files are supported here, not {text!r}")
    return Path(text.removeprefix("file:").removeprefix("//") if "file:/" in text[:6] else text)


def find_files(name: PathName) -> list[Path]:
    """A file, a directory's files, or a glob's; or several of those with commas between."""
    whole = local_path(name)
    if not os.fspath(name):
        raise FileNotFoundError("the path is empty")
    if whole.exists():
        return _files_in(whole.absolute())
    text = os.fspath(name)
    if len(parts := re.split(r",(?![^{]*})", text)) > 1:
        return [path for part in parts for path in find_files(part)]
    if choice := re.fullmatch(r"(.*?){([^{}]*)}(.*)", text):
        names = [choice[1] + option + choice[3] for option in choice[2].split(",")]
        return [path for each in names for path in find_files(each)]
    if not (matches := sorted(map(Path, glob.glob(str(whole))))):  # noqa: PTH207 - may be absolute
        raise FileNotFoundError(f"no file matches {text!r}")
    return [path for match in filter(_is_shown, matches) for path in _files_in(match.absolute())]


def text_lines(site: Site, name: PathName, least: int, encoding: str | None) -> Plan:
    """Without an `encoding`, each line is bytes."""
    paths = find_files(name)
    sizes = {path: path.stat().st_size for path in paths}
    size = max(1, min(sum(sizes.values()) // least, _PIECE_BYTES))
    pieces = []
    for path in paths:
        # Only in UTF-8 does a line feed's byte surely end a line.
        whole = path.suffix in OPENERS or encoding not in (None, "utf-8")
        count = 1 if whole else max(1, int(sizes[path] / size + 0.9))
        ends = [*range(size, count * size, size), None]
        pieces += [[_Piece(path, n * size, end)] for n, end in enumerate(ends)]
    return _read(site, pieces, partial(_lines, encoding))


def whole_files(site: Site, name: PathName, count: int, encoding: str | None) -> Plan:
    paths = find_files(name)
    groups = split_evenly(paths, min(count, len(paths)))
    return _read(site, groups, partial(_whole, encoding))


def binary_records(site: Site, name: PathName, length: int) -> Plan:
    return _read(site, [[path] for path in find_files(name)], partial(_fixed_records, length))


def pickled_records(site: Site, name: PathName) -> Plan:
    return _read(site, [[path] for path in find_files(name)], _unpickled)


def cut_records(block: bytes, length: int) -> list[bytes]:
    """The whole records in `block`."""
    return [block[at : at + length] for at in paced(range(0, len(block) - length + 1, length))]


def cut_off(path: PathName, left: int, length: int) -> ValueError:
    return ValueError(f"{path} ends with {left} bytes, which are not a whole record of {length}")


def _is_shown(path: Path) -> bool:
    return not path.name.startswith(HIDDEN_PREFIXES)


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    entries = sorted(filter(_is_shown, path.iterdir()))
    if inner := next((entry for entry in entries if entry.is_dir()), None):
        raise IsADirectoryError(f"{inner} is a directory; use a glob, such as '{path}/*'")
    return entries


def _read(site: Site, groups: list[list[Any]], read: Callable[[Any], Iterator[Any]]) -> Plan:
    def read_all(items: Iterator[Any]) -> Iterator[Any]:
        for item in items:
            try:
                yield from read(item)
            except (OSError, EOFError, pickle.UnpicklingError) as error:
                site.blame(error, detail=f", reading {getattr(item, 'path', item)}")
                raise

    listed = data("files", [[RecordBlock(group, immutable=True)] for group in groups], keep=True)
    return records.built_in(site, "partition", read_all)(listed)


def _open(path: Path) -> IO[bytes]:
    return OPENERS.get(path.suffix, open)(path, "rb")  # type: ignore[no-any-return]


def _lines(encoding: str | None, piece: _Piece) -> Iterator[Any]:
    with _open(piece.path) as file:
        source = file
        if piece.start or piece.end:
            end = _after_line(file, piece.end) if piece.end else None
            start = file.seek(_after_line(file, piece.start) if piece.start else 0)
            source = io.BytesIO(file.read(-1 if end is None else end - start))
        text = io.TextIOWrapper(source, encoding or "latin-1")  # ends lines at LF, CRLF and CR
        mark = "\ufeff" if encoding and not piece.start else ""
        try:
            while chunk := text.read(_READ_BYTES):
                chunk, mark = (chunk + text.readline()).removeprefix(mark), ""
                lines = chunk.removesuffix("\n").split("\n") if chunk else []
                yield from paced(lines if encoding else [line.encode("latin-1") for line in lines])
        except UnicodeError as error:
            raise _undecodable(piece.path, error) from error
        finally:
            text.detach()


def _after_line(file: IO[bytes], offset: int) -> int:
    return file.seek(offset) + len(file.readline())


def _whole(encoding: str | None, path: Path) -> Iterator[tuple[str, Any]]:
    with _open(path) as file:
        content = file.read()
    try:
        text = content.decode(encoding).removeprefix("\ufeff") if encoding else content
    except UnicodeError as error:
        raise _undecodable(path, error) from error
    yield f"file:{path}", text


def _undecodable(path: Path, error: UnicodeError) -> BadLineError:
    near = ""
    if isinstance(error, UnicodeDecodeError):
        near = f" at {error.object[max(0, error.start - 30) : error.end + 10]!r}"
    return BadLineError(f"{path} is not text in this encoding{near}. Pass the file's encoding=.")


def _fixed_records(length: int, path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while block := file.read(length * max(1, _READ_BYTES // length)):
            if left := len(block) % length:
                raise cut_off(path, left, length)
            yield from paced(cut_records(block, length))


def _unpickled(path: Path) -> Iterator[Any]:
    with path.open("rb") as file:
        while file.peek(1):
            yield from paced(pickle.load(file))

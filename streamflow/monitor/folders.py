"""Where event logs lie: a directory, or a URL. Every method blocks.

A run's parts are named `<when it began, in UTC>-<its id>.<number>.jsonl`.
"""

import os
import posixpath
import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import IO, Protocol

from streamflow.core.places import Entry, Local, Options, Remote, is_url
from streamflow.operators.reading import PathName

try:
    import fcntl
except ImportError:  # on Windows
    fcntl = None  # type: ignore[assignment]

_PART = re.compile(r"(\d{8}T\d{6}Z-[0-9a-f]{8})\.\d{6,}\.jsonl")
_SILENT_SECONDS = 60  # after which nobody is taken to be writing a part


class Folder(Protocol):
    name: str  # that can be shown
    part_bytes: int
    flush_seconds: float

    def files(self) -> list[Entry]: ...

    def read(self, part: Entry, start: int = 0, end: int | None = None) -> bytes: ...

    def append(self, name: str, data: bytes) -> None:
        """A new name ends the part before. The directory is made if it is missing."""

    def close(self) -> None: ...

    def delete(self, part: Entry) -> None: ...

    def is_being_written(self, part: Entry) -> bool: ...


def folder_at(where: PathName, options: Options = None) -> Folder:
    return _Bucket(Remote(os.fspath(where), options)) if is_url(where) else _Directory(where)


def part_name(run: str, number: int) -> str:
    return f"{run}.{number:06}.jsonl"


def parts_by_run(folder: Folder) -> dict[str, list[Entry]]:
    """Oldest first, both."""
    runs = defaultdict[str, list[Entry]](list)
    for file in sorted(folder.files()):
        if match := _PART.fullmatch(Path(file.path).name):
            runs[match[1]].append(file)
    return dict(runs)


class _Directory:
    """The writer holds a lock on its part, which ends with its process."""

    part_bytes, flush_seconds = 4 * 1024 * 1024, 0.0

    def __init__(self, path: PathName) -> None:
        self._path = Path(os.fspath(path).removeprefix("file://")).expanduser().absolute()
        self.name = str(self._path)
        self._open: IO[bytes] | None = None

    def files(self) -> list[Entry]:
        return list(Local().files(self.name))

    def read(self, part: Entry, start: int = 0, end: int | None = None) -> bytes:
        with Path(part.path).open("rb") as file:
            file.seek(start)
            return file.read(-1 if end is None else end - start)

    def append(self, name: str, data: bytes) -> None:
        if not self._open or self._open.name != str(self._path / name):
            self._path.mkdir(parents=True, exist_ok=True)
            file = (self._path / name).open("ab")
            if fcntl:
                fcntl.flock(file, fcntl.LOCK_EX)
            self.close()
            self._open = file
        self._open.write(data)
        self._open.flush()

    def close(self) -> None:
        if file := self._open:
            self._open = None
            with suppress(OSError):  # the write that left something unflushed has told of that
                file.close()

    def delete(self, part: Entry) -> None:
        Path(part.path).unlink(missing_ok=True)

    def is_being_written(self, part: Entry) -> bool:
        if not fcntl:
            return part.age < _SILENT_SECONDS
        try:
            with suppress(FileNotFoundError), Path(part.path).open("rb") as file:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False


class _Bucket:
    """An object cannot be added to, so the open part is written anew each time."""

    part_bytes, flush_seconds = 512 * 1024, 5.0

    def __init__(self, remote: Remote) -> None:
        self._remote, self.name = remote, remote.url
        self._open, self._data = "", b""

    def files(self) -> list[Entry]:
        return list(self._remote.files(self._remote.path))

    def read(self, part: Entry, start: int = 0, end: int | None = None) -> bytes:
        return bytes(self._remote.fs.cat_file(part.path)[start:end])

    def append(self, name: str, data: bytes) -> None:
        remote = self._remote
        if name != self._open:
            self._open, self._data = name, b""
            if remote.can_rename:  # and so has real directories
                remote.fs.makedirs(remote.path, exist_ok=True)
        self._data += data
        remote.fs.pipe_file(posixpath.join(remote.path, name), self._data)

    def close(self) -> None:
        self._open, self._data = "", b""

    def delete(self, part: Entry) -> None:
        with suppress(FileNotFoundError):
            self._remote.fs.rm_file(part.path)

    def is_being_written(self, part: Entry) -> bool:
        return part.age < _SILENT_SECONDS

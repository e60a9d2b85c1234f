"""Blobs in a directory of their own. Every call blocks.

blobs.sqlite   each blob's name, and its bytes or the file that has them; a transaction commits
large/         the large blobs, which SQLite would write twice
stamp          the format, and the number of writes so far
lock           held by the writer

SQLite takes a damaged write-ahead file for a shorter one. The stamp is what notices.
"""

import os
import sqlite3
import zlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import reduce
from operator import xor
from pathlib import Path

from streamflow.core import codec, disk
from streamflow.core.errors import CheckpointError, CheckpointInUseError
from streamflow.core.locking import locked

_LARGE_BYTES = 64 * 1024
_SCHEMA = """
    PRAGMA auto_vacuum = FULL;
    CREATE TABLE blobs (name TEXT PRIMARY KEY, data BLOB, file TEXT);
    CREATE TABLE totals (writes INTEGER, names_checksum INTEGER);
    INSERT INTO totals VALUES (0, 0);
"""
_FOR_WRITING = """
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON;
    PRAGMA secure_delete = OFF;
    PRAGMA wal_autocheckpoint = 128;
    PRAGMA journal_size_limit = 600000;
"""
_NOT_DAMAGE = ("FULL", "IOERR", "READONLY", "CANTOPEN", "PERM", "BUSY", "LOCKED", "NOMEM")


def create(home: Path) -> None:
    """Fill the empty directory `home`."""
    (home / "large").mkdir(0o700)
    for name in ("blobs.sqlite", "stamp", "lock"):
        (home / name).touch(0o600)
    with closing(sqlite3.connect(home / "blobs.sqlite")) as connection:
        connection.executescript(_SCHEMA)
    _write_stamp(home, 0)
    disk.sync(home / "stamp")


def read(home: Path) -> dict[str, bytes]:
    """Every blob, without changing any. Beside a writer it may take a file for missing."""
    with explaining(home, "read"), closing(_connect(home, "ro")) as connection:
        return _read(home, connection)


class Writer:
    def __init__(self, home: Path) -> None:
        self._home = home
        self._resources = ExitStack()
        self._has_written = False

    def open(self) -> dict[str, bytes]:
        with explaining(self._home, "opened"):
            self._lock()
            self._connection = self._resources.enter_context(closing(_connect(self._home, "rw")))
            return _read(self._home, self._connection)

    def write(self, put: Mapping[str, bytes], delete: Collection[str]) -> None:
        with explaining(self._home, "written"):
            if not self._has_written:  # so a start that is refused leaves every byte as it was
                self._connection.executescript(_FOR_WRITING)
                self._has_written = True
                self._remove_orphans()
            with self._connection as connection:
                connection.execute("BEGIN IMMEDIATE")
                writes, checksum = connection.execute("SELECT * FROM totals").fetchone()
                replaced = self._remove([*put, *delete])
                connection.executemany(
                    "INSERT INTO blobs VALUES (?, ?, ?)", self._rows(put, writes)
                )
                checksum ^= _checksum_of([*replaced, *put])
                connection.execute(
                    "UPDATE totals SET writes = writes + 1, names_checksum = ?", [checksum]
                )
            _write_stamp(self._home, writes + 1)  # not synced: one that lags only notices less
            for file in filter(None, replaced.values()):
                (self._home / "large" / file).unlink()

    def read(self, names: Sequence[str]) -> list[bytes]:
        with explaining(self._home, "read"):
            blobs = _read(self._home, self._connection)
        return [blobs[name] for name in names]

    def close(self) -> None:
        with self._resources, suppress(sqlite3.Error):
            if self._has_written:
                # So a reader need not make files. If one is reading now, it has them already.
                self._connection.executescript(
                    "PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE"
                )

    def _lock(self) -> None:
        try:
            self._resources.enter_context(locked(self._home / "lock"))
        except BlockingIOError:
            raise CheckpointInUseError(f"another job is using {self._home.parent}") from None

    def _remove_orphans(self) -> None:
        (self._home / "large").mkdir(0o700, exist_ok=True)  # many ways to copy drop an empty one
        in_use = {file for (file,) in self._connection.execute("SELECT file FROM blobs")}
        for path in list((self._home / "large").iterdir()):
            if path.name not in in_use:
                path.unlink()

    def _remove(self, names: list[str]) -> dict[str, str | None]:
        """Those of `names` that were there, each with its file."""
        removed: dict[str, str | None] = {}
        for name in names:
            removed.update(
                self._connection.execute("SELECT name, file FROM blobs WHERE name = ?", [name])
            )
            self._connection.execute("DELETE FROM blobs WHERE name = ?", [name])
        return removed

    def _rows(
        self, put: Mapping[str, bytes], writes: int
    ) -> list[tuple[str, bytes | None, str | None]]:
        large = self._home / "large"
        files = {
            name: f"{writes}.{index}"
            for index, name in enumerate(put)
            if len(put[name]) > _LARGE_BYTES
        }
        for name, file in files.items():
            (large / file).touch(0o600)
            (large / file).write_bytes(put[name])
            disk.sync(large / file)
        if files:
            disk.sync(large)
        return [(name, None if name in files else put[name], files.get(name)) for name in put]


@contextmanager
def explaining(home: Path, done: str) -> Iterator[None]:
    try:
        yield
    except (sqlite3.Error, OSError, UnicodeError) as error:
        cause = getattr(error, "sqlite_errorname", "").removeprefix("SQLITE_")
        if isinstance(error, FileNotFoundError) and home.is_dir():
            raise codec.damaged(f"{error.filename} is missing") from error
        if isinstance(error, OSError) or cause.startswith(_NOT_DAMAGE):
            hint = ""
            if cause.startswith(("IOERR", "CANTOPEN")):
                hint = ". Is the disk full or read-only?"
            message = f"the checkpoint in {home.parent} cannot be {done}: {error}{hint}"
            raise CheckpointError(message) from error
        raise codec.damaged(f"{error}, in {home}") from error


def _connect(home: Path, mode: str) -> sqlite3.Connection:
    _read_stamp(home)  # a newer format may have other files
    (path := home / "blobs.sqlite").stat()
    return sqlite3.connect(
        f"{path.as_uri()}?mode={mode}", uri=True, timeout=30, isolation_level=None
    )


def _read(home: Path, connection: sqlite3.Connection) -> dict[str, bytes]:
    stamped = _read_stamp(home)
    with connection:
        connection.execute("BEGIN")
        totals = connection.execute("SELECT writes, names_checksum FROM totals").fetchall()
        rows = connection.execute("SELECT name, data, file FROM blobs").fetchall()
    checksum = _checksum_of([str(name) for name, _, _ in rows])
    match totals:
        case [(int(writes), saved)] if writes >= stamped and saved == checksum:
            return {name: _bytes_of(home, data, file) for name, data, file in rows}
    raise codec.damaged(f"{home / 'blobs.sqlite'} has lost some of what was written to it")


def _bytes_of(home: Path, data: object, file: object) -> bytes:
    if isinstance(file, str) and file.replace(".", "", 1).isdecimal():
        return (home / "large" / file).read_bytes()
    return data if isinstance(data, bytes) else b""  # which will fail its checksum


def _checksum_of(names: list[str]) -> int:
    return reduce(xor, (zlib.crc32(name.encode()) for name in names), 0)


def _stamp(writes: int) -> bytes:
    return f"{writes:020} {zlib.crc32(str(writes).encode()):08x}\n".encode()


def _write_stamp(home: Path, writes: int) -> None:
    # In place and of one length, so it is never seen empty.
    with (home / "stamp").open("r+b", buffering=0) as file:
        file.write(codec.HEADING + _stamp(writes))


def _read_stamp(home: Path) -> int:
    line = codec.after_heading((path := home / "stamp").read_bytes(), os.fspath(path))
    if not line[:20].isdigit() or line != _stamp(writes := int(line[:20])):
        raise codec.damaged(f"{path} does not match its checksum")
    return writes

"""Directories on this machine, and remote ones behind fsspec. Every method blocks."""

import os
import posixpath
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

from streamflow.core import extras, secrets
from streamflow.core.cargo import Cargo
from streamflow.core.lanes import paced

type Options = Mapping[str, Any] | None

_DRIVERS = {"s3": "s3fs", "s3a": "s3fs", "webhdfs": "requests"}


class Entry(NamedTuple):
    """A file, as it was listed."""

    path: str
    size: int
    modified_ns: int
    inode: int = 0  # where there are any

    @property
    def age(self) -> float:
        return abs(time.time() - self.modified_ns / 1e9)


def is_url(name: str | os.PathLike[str]) -> bool:
    text = os.fspath(name)
    return "://" in text and not text.startswith("file://")


class Local:
    def files(self, directory: str) -> Iterator[Entry]:
        with os.scandir(directory) as entries:
            for entry in paced(list(entries)):
                with suppress(FileNotFoundError):
                    if entry.is_file():
                        stat = entry.stat()
                        yield Entry(entry.path, stat.st_size, stat.st_mtime_ns, stat.st_ino)

    def open(self, entry: Entry) -> IO[bytes]:
        """The file that was listed, even if it has been renamed since."""
        with suppress(FileNotFoundError):
            file = open(entry.path, "rb")  # noqa: PTH123, SIM115
            if os.fstat(file.fileno()).st_ino == entry.inode:
                return file
            file.close()
        others = self.files(os.path.dirname(entry.path))  # noqa: PTH120
        moved = (e for e in others if e.inode == entry.inode and e.size >= entry.size)
        return open(next(moved, entry).path, "rb")  # noqa: PTH123


class Remote(Cargo):
    """`path` is the URL's, as `fs` spells it. `url` is without credentials, so it can be shown."""

    def __init__(self, url: str, options: Options) -> None:
        parts = urlsplit(url)
        extras.require(
            "cloud", f"{parts.scheme}://", "fsspec", _DRIVERS.get(parts.scheme, "fsspec")
        )
        secrets.remember({"url": url, **(options or {})})
        self._arguments = url, dict(options or {})
        self.scheme = parts.scheme
        self.url = url.replace(parts.netloc, parts.netloc.rpartition("@")[2], 1).partition("?")[0]

    @cached_property
    def _opened(self) -> tuple[Any, str]:
        import fsspec

        url, options = self._arguments
        fs, path = fsspec.url_to_fs(url, **{"use_listings_cache": False} | options)
        return fs, path

    @property
    def fs(self) -> Any:
        return self._opened[0]

    @property
    def path(self) -> str:
        return self._opened[1]

    @property
    def can_rename(self) -> bool:
        """In one step, and directories too."""
        return self.scheme in ("webhdfs", "hdfs")

    def names(self, directory: str) -> list[str]:
        with suppress(FileNotFoundError):
            return [posixpath.basename(path) for path in self.fs.ls(directory, detail=False)]
        return []

    def files(self, directory: str) -> Iterator[Entry]:
        try:
            listing = self.fs.ls(directory, detail=True)
        except FileNotFoundError:  # in a bucket, a directory is there only while it has files
            if self.can_rename or not self.fs.exists(directory.partition("/")[0]):
                raise FileNotFoundError(f"there is no {self.url}") from None
            return
        for info in paced(listing):
            if info["type"] == "file" and not info["name"].endswith("/"):
                yield Entry(info["name"], info["size"], self._modified_ns(info))

    def open(self, entry: Entry) -> IO[bytes]:
        return self.fs.open(entry.path, "rb", block_size=4 * 1024 * 1024)  # type: ignore[no-any-return]

    def _modified_ns(self, info: Mapping[str, Any]) -> int:
        if "modificationTime" in info:  # HDFS's
            return int(info["modificationTime"]) * 1_000_000
        time: datetime = info.get("LastModified") or self.fs.modified(info["name"])
        return int(time.timestamp() * 1e9)


def passing_errors() -> tuple[type[Exception], ...]:
    """What the drivers raise when they cannot reach their server."""
    errors: list[type[Exception]] = [ConnectionError, TimeoutError]
    with suppress(ImportError):
        import requests

        errors += [requests.ConnectionError, requests.Timeout]
    with suppress(ImportError):
        from botocore import exceptions

        errors += [exceptions.ConnectionError, exceptions.HTTPClientError]
    return tuple(errors)

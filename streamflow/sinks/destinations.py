"""Where a stream's directories of part files go. Every method blocks."""

import os
import posixpath
import shutil
import tempfile
import weakref
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from streamflow.compute.task import Pipe
from streamflow.core import disk
from streamflow.core.blame import Site
from streamflow.core.held import Box
from streamflow.core.places import Options, Remote, is_url
from streamflow.operators.reading import PathName, local_path
from streamflow.operators.saving import DONE, Form, part_name, write_parts, write_records
from streamflow.rdd import Batch

_UPLOAD_BYTES = 8 * 1024 * 1024


class Destination(ABC):
    """A directory, in which each name is `stem`, a number and `suffix`."""

    def __init__(self, directory: str, stem: str, suffix: str | None) -> None:
        if suffix is not None and (not isinstance(suffix, str) or "/" in suffix):
            raise ValueError(f"suffix must be the end of a name, such as 'txt', not {suffix!r}")
        self.stem, self.suffix = stem, "" if suffix is None else f".{suffix}"
        self.pattern = f"{directory}/{self.name('*')}"

    def name(self, middle: object) -> str:
        return f"{self.stem}{middle}{self.suffix}"

    def begin(self, job_id: str) -> None:
        """Get ready for a run."""

    @abstractmethod
    def write(self, site: Site, batch: Batch[Any], form: Form, signature: str) -> None:
        """Make a draft, which nobody sees yet."""

    @abstractmethod
    def discard(self) -> None:
        """Drop the draft, if there is one."""

    @abstractmethod
    def names(self) -> list[str]: ...

    @abstractmethod
    def signature(self, name: str) -> bytes | None:
        """What the `_SUCCESS` file of `name` holds; `None` if the name is free."""

    @abstractmethod
    def publish(self, name: str) -> None: ...

    def confirm(self) -> None:
        """Make sure that what an earlier run published will last."""


class _Directory(Destination):
    def __init__(self, stem: Path, suffix: str | None) -> None:
        super().__init__(str(stem.parent), stem.name, suffix)
        self._path = stem.parent

    def begin(self, job_id: str) -> None:
        self._draft = self._path / f".{self.name(job_id)}"

    def write(self, site: Site, batch: Batch[Any], form: Form, signature: str) -> None:
        write_parts(site, batch.context._scheduler, batch._plan, self._draft, form, signature)

    def discard(self) -> None:
        shutil.rmtree(self._draft, ignore_errors=True)

    def names(self) -> list[str]:
        disk.make_directories(self._path)
        return os.listdir(self._path)  # noqa: PTH208

    def signature(self, name: str) -> bytes | None:
        if (done := self._path / name / DONE).is_file():
            return done.read_bytes()
        return b"" if done.parent.exists() else None

    def publish(self, name: str) -> None:
        disk.publish(self._draft, self._path / name)

    def confirm(self) -> None:
        disk.sync(self._path)


class _Url(Destination):
    """A bucket cannot rename. There a directory is complete once it has its `_SUCCESS`."""

    def __init__(self, stem: str, suffix: str | None, options: Options) -> None:
        directory, name = posixpath.split(stem)
        self._remote = Remote(directory, options)
        super().__init__(self._remote.url, name, suffix)

    def write(self, site: Site, batch: Batch[Any], form: Form, signature: str) -> None:
        scheduler = batch.context._scheduler
        drafts = scheduler.run(scheduler.pipes(batch._plan), partial(_draft, site, form))
        self._parts = {part_name(index, form): draft for index, draft in enumerate(drafts)}
        self._executor, self._signature = scheduler.executor, signature

    def discard(self) -> None:
        self._parts = {}

    def names(self) -> list[str]:
        return self._remote.names(self._remote.path)

    def signature(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return bytes(self._remote.fs.cat_file(f"{self._remote.path}/{name}/{DONE}"))
        return None

    def publish(self, name: str) -> None:
        remote = self._remote
        target = f"{remote.path}/{name}"
        first = f"{remote.path}/.{name}" if remote.can_rename else target
        # Only a crash's extra parts go: another run of the job may have published this just now.
        for extra in set(remote.names(first)) - {*self._parts, DONE}:
            remote.fs.rm(f"{first}/{extra}")
        parts = self._parts.items()
        self._executor.run([partial(_upload, remote, f"{first}/{n}", draft) for n, draft in parts])
        remote.fs.pipe_file(f"{first}/{DONE}", self._signature.encode())
        if remote.can_rename:
            try:
                remote.fs.mv(first, target)
            except OSError:
                if self.signature(name) is None:  # or another run was quicker
                    raise
        self.discard()


def _draft(site: Site, form: Form, pipe: Pipe) -> Box[IO[bytes]]:
    """In a file that has no name, on the machine that has the records."""
    draft: Box[IO[bytes]] = Box(tempfile.TemporaryFile())  # noqa: SIM115
    weakref.finalize(draft, draft.content.close)
    write_records(site, form, pipe, draft.content)
    return draft


def _upload(remote: Remote, path: str, draft: Box[IO[bytes]]) -> None:
    draft.content.seek(0)
    with remote.fs.open(path, "wb") as file:
        shutil.copyfileobj(draft.content, file, _UPLOAD_BYTES)


def destination(prefix: PathName, suffix: str | None, options: Options) -> Destination:
    stem = f"{os.fspath(prefix)}-"
    if is_url(stem):
        return _Url(stem, suffix, options)
    return _Directory(local_path(stem).absolute(), suffix)

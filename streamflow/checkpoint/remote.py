"""The store behind `ssc.checkpoint(url)`, on S3 or WebHDFS.

blobs/<random>   a blob. Written once, under a name that no other writer could pick
turns/<n>        a writer's nth step: the index of every blob, or its claim to be the writer

A turn is created only if it does not exist. A new writer claims the next one, and so the old
writer's next write fails. Claims are never deleted, so it fails however long it has slept.
"""

import logging
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import orjson

from streamflow.checkpoint.directory import HOME
from streamflow.checkpoint.store import Store
from streamflow.compute.deposits import Blob, Deposit
from streamflow.core import codec, places
from streamflow.core.backoff import retrying
from streamflow.core.errors import CheckpointError, CheckpointInUseError
from streamflow.core.lanes import Lane
from streamflow.core.places import Options, Remote

log = logging.getLogger("streamflow")

_SCHEMES = ("s3", "s3a", "webhdfs")
_CLAIMS = 100  # tries, beside a writer that keeps taking the next turn
_RETRIES = 8


class Objects:
    """Every method blocks, and can be called again after an error."""

    def __init__(self, remote: Remote) -> None:
        self._remote = remote

    def turns(self) -> list[int]:
        return sorted(int(name) for name in self._names("turns") if name.isdecimal())

    def index(self) -> dict[str, str]:
        """Each blob's object, as of the last write."""
        for turn in reversed(self.turns()):
            if (index := self._content(turn)["index"]) is not None:
                return dict(index)
        if self._names("blobs"):
            raise codec.damaged(f"{self._remote.url} has blobs, but no index of them")
        return {}

    def load(self, index: Mapping[str, str]) -> dict[str, bytes]:
        paths = {name: self._path(f"blobs/{object_}") for name, object_ in index.items()}
        try:
            found = self._remote.fs.cat(list(paths.values())) if paths else {}
        except FileNotFoundError as error:
            raise codec.damaged(f"a blob of {self._remote.url} is missing ({error})") from error
        return {name: found[path] for name, path in paths.items()}

    def put(self, blobs: Mapping[str, bytes]) -> None:
        if blobs:
            self._remote.fs.pipe({self._path(f"blobs/{name}"): blobs[name] for name in blobs})

    def deposit(self, blob: bytes) -> Blob:
        """On a worker. If that fails, the blob goes to the driver, which knows how to persevere."""
        try:
            self.put({(name := uuid.uuid4().hex): blob})
        except Exception as error:
            log.warning(
                "a worker cannot write to %s, so the driver will: %r", self._remote.url, error
            )
            return blob
        return Deposit(name, len(blob))

    def take_turn(self, turn: int, writer: str, index: Mapping[str, str] | None) -> dict[str, Any]:
        """Create it if it is free. Return what it holds, which may be an earlier try's."""
        fs, path = self._remote.fs, self._path(_turn(turn))
        content = {"writer": writer, "index": index}
        body = codec.HEADING + codec.checked(orjson.dumps(content))
        draft = f"{path}.{writer}"
        try:
            if self._remote.can_rename:  # which never replaces a file
                fs.pipe_file(draft, body)
                fs.mv(draft, path)
            else:
                fs.pipe_file(path, body, mode="create")
        except OSError:
            fs.invalidate_cache(path)
            if not fs.exists(path):
                raise
            if self._remote.can_rename and fs.exists(draft):
                fs.rm(draft)
            return self._content(turn)
        return content

    def delete(self, objects: Collection[str], turns: Collection[int] = ()) -> None:
        names = [*(f"blobs/{name}" for name in objects), *map(_turn, turns)]
        paths, fs = list(map(self._path, names)), self._remote.fs
        for each in paths if self._remote.can_rename else [paths] * bool(paths):
            with suppress(FileNotFoundError):
                fs.rm(each)

    def unused(self, index: Mapping[str, str]) -> set[str]:
        return set(self._names("blobs")) - set(index.values())

    def _names(self, directory: str) -> list[str]:
        return self._remote.names(self._path(directory))

    def _content(self, turn: int) -> dict[str, Any]:
        what = f"its turn {turn}"
        try:
            blob = self._remote.fs.cat_file(self._path(_turn(turn)))
        except FileNotFoundError:
            raise codec.damaged(f"{what} is missing") from None
        return dict(codec.decode(codec.after_heading(blob, what), what, orjson.loads))

    def _path(self, name: str) -> str:
        return f"{self._remote.path.rstrip('/')}/{HOME}/{name}"


class RemoteStore(Store):
    """A second writer takes over, and the first gets `CheckpointInUseError` at its next write."""

    def __init__(self, url: str, options: Options = None) -> None:
        self._remote = Remote(url, options)
        if self._remote.scheme not in _SCHEMES:
            raise ValueError(
                f"a checkpoint needs a local path, s3:// or webhdfs://, not {self._remote.url!r}: "
                "only those are known to keep a second writer out"
            )
        self._objects = Objects(self._remote)
        self.depot = self._objects.deposit

    async def open(self) -> dict[str, bytes]:
        self._lane = await Lane("store").__aenter__()
        self._writer = uuid.uuid4().hex
        self._passing = await self._lane.run(places.passing_errors)
        try:
            await self._call(self._objects.turns, retries=0)  # a wrong address fails at once
            await self._call(self._claim)
            self._index = await self._call(self._objects.index)
            blobs = await self._call(self._objects.load, self._index)
            # Listed while this is surely still the writer, or it could be a later one's blobs.
            unused = await self._call(self._objects.unused, self._index)
            await self._call(self._publish, self._index)  # so blobs are never without an index
            await self._call(self._objects.delete, unused)
        except BaseException:
            await self._lane.__aexit__()
            raise
        return blobs

    async def write(self, put: Mapping[str, Blob], delete: Collection[str] = ()) -> None:
        blobs = {name: blob for name, blob in put.items() if isinstance(blob, bytes)}
        objects = {name: uuid.uuid4().hex for name in blobs}
        objects |= {name: blob.place for name, blob in put.items() if isinstance(blob, Deposit)}
        await self._call(self._write, blobs, objects, set(delete))

    async def read(self, names: Sequence[str]) -> list[bytes]:
        blobs = await self._call(self._objects.load, {name: self._index[name] for name in names})
        return [blobs[name] for name in names]

    async def close(self) -> None:
        await self._lane.run(lambda: None)
        await self._lane.__aexit__()

    def _claim(self) -> None:
        objects = self._objects
        turn = max(objects.turns(), default=0) + 1
        for _ in range(_CLAIMS):
            if objects.take_turn(turn, self._writer, None)["writer"] != self._writer:
                turn += 1
            elif (last := objects.turns()[-1]) > turn:  # it was free only for having been deleted
                turn = last + 1
            elif objects.take_turn(turn, "another", None)["writer"] != self._writer:
                raise CheckpointError(f"{self._remote.url} does not support conditional writes")
            else:
                self._turn = turn
                return
        raise CheckpointInUseError(f"another job is using {self._remote.url}, and never pauses")

    def _write(self, put: Mapping[str, bytes], objects: dict[str, str], delete: set[str]) -> None:
        self._objects.put({objects[name]: put[name] for name in put})
        before = self._index
        self._publish({name: at for name, at in (before | objects).items() if name not in delete})
        unused = {*before.values(), *objects.values()} - {*self._index.values()}
        # This write does not wait for it, and what is left goes at the next start.
        self._lane.submit(self._objects.delete, unused, [self._turn - 1])

    def _publish(self, index: dict[str, str]) -> None:
        found: dict[str, Any] = {}
        while found.get("index") != index:  # a write whose answer got lost may have had the turn
            found = self._objects.take_turn(self._turn + 1, self._writer, index)
            if found["writer"] != self._writer:
                raise CheckpointInUseError(f"another job has taken over {self._remote.url}")
            self._turn += 1
        self._index = index

    async def _call[T](self, function: Callable[..., T], *args: Any, retries: int = _RETRIES) -> T:
        try:
            return await retrying(partial(self._lane.run, function, *args), retries, self._passing)
        except CheckpointError:
            raise
        except Exception as error:
            message = f"the checkpoint in {self._remote.url} cannot be used: {error!r}"
            raise CheckpointError(message) from error


def _turn(number: int) -> str:
    return f"turns/{number:020}"

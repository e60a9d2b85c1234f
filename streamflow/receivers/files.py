"""Records from files, and which file is which from one tick to the next."""

import fnmatch
import os
import sys
from abc import abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import IO, NamedTuple

from streamflow.core import places
from streamflow.core.blocks import Block, from_partition
from streamflow.core.errors import CheckpointError
from streamflow.core.lanes import Lane, paced
from streamflow.core.places import Entry, Local, Remote
from streamflow.engine.contracts import NO_LIMIT, Limit, Source, Span
from streamflow.operators.reading import HIDDEN_PREFIXES
from streamflow.receivers.readers import FilePosition, Reader, is_packed

# From whether to pass on bad input or to raise, and an open file.
type NewReader = Callable[[bool, IO[bytes], Entry, Lane], Reader]

_TEMPORARY_SUFFIXES = (".tmp", ".part", ".crdownload", "~", "._COPYING_")
_LISTINGS = 8  # at most, at one tick
_SKIPPED_AT_ONCE = Limit(sys.maxsize, 1024 * 1024)


class Listed(NamedTuple):
    file: Entry
    is_settled: bool  # it is taken to be complete
    is_ignored: bool = False


@dataclass(frozen=True, slots=True)
class Reading:
    new_reader: NewReader
    settle_seconds: float
    new_files_only: bool
    needs_whole_files: bool = False


class FileSource[T](Source[T]):
    """A partition is named after the file that began it, and follows that when it is renamed."""

    takes_partitions_in_order = True
    lag_unit = "bytes"

    def __init__(self, place: Local | Remote, reading: Reading) -> None:
        self._place = place
        self._reading = reading
        self._reader: Reader | None = None

    @abstractmethod
    def _listed(self, final: bool) -> Iterable[Listed]: ...

    @abstractmethod
    def _is_renamed(self, was: Entry, now: Entry) -> bool:
        """They have one inode, but a new file often gets that of one that was just deleted."""

    async def open(self) -> None:
        self._lane = await Lane("files").__aenter__()
        if isinstance(self._place, Remote):
            self.retries_on = await self._lane.run(places.passing_errors)

    async def close(self) -> None:
        self._put_away()
        await self._lane.run(lambda: None)
        await self._lane.__aexit__()

    def committed(self, positions: Mapping[str, FilePosition]) -> None:
        self._known = positions

    async def partitions(self, final: bool) -> Mapping[str, Listed]:
        return await self._lane.run(self._partitions, final)

    def has_more(self, position: FilePosition, end: Listed) -> bool:
        is_open_ended = position.holds_back and end.is_settled
        return position.file != end.file or not position.at_end or is_open_ended

    def lag(self, position: FilePosition | None, end: Listed) -> int:
        is_in_bytes = position and not self._is_read_whole(end.file)
        return max(0, end.file.size - (position.offset if position and is_in_bytes else 0))

    def holds_back(self, position: FilePosition) -> bool:
        return position.holds_back

    async def first_positions(self, ends: Mapping[str, Listed]) -> dict[str, FilePosition]:
        passed = ends.items() if self._reading.new_files_only else ()
        return {name: await self._passed_over(end.file) for name, end in passed}

    async def read(
        self, partition: str, start: FilePosition | None, end: Listed, limit: Limit
    ) -> tuple[Sequence[Block], FilePosition | None]:
        if end.is_ignored:
            return [], await self._passed_over(end.file, is_ignored=True)
        if self._is_read_whole(end.file) and not end.is_settled:
            return [], start
        if start and start.is_skipped and start.file.size == end.file.size and not start.offset:
            return [], replace(start, file=end.file)  # only touched
        if not (reader := await self._reader_at(start, end.file)):
            return [], start
        return await self._read(reader, None, end.is_settled, limit), reader.position

    async def read_again(self, spans: Mapping[str, Span]) -> list[Block]:
        blocks: list[Block] = []
        for name, (start, end) in spans.items():
            if end.is_skipped:
                continue
            if not (reader := await self._reader_at(start, end.file)):
                raise CheckpointError(
                    f"the unfinished batch cannot be replayed: {end.file.path} is gone"
                )
            read = await self._read(reader, end.offset, end.is_finished, NO_LIMIT)
            blocks += from_partition(name, read)
            if (reader.position.offset, reader.position.fingerprint) != (
                end.offset,
                end.fingerprint,
            ):
                raise CheckpointError(
                    f"the unfinished batch cannot be replayed: {end.file.path} changed"
                )
            self._put_away()
        return blocks

    async def _passed_over(self, file: Entry, is_ignored: bool = False) -> FilePosition:
        position = FilePosition(file, at_end=True)
        if not self._is_read_whole(file) and (reader := await self._opened(file)):
            position = await reader.end()
            self._put_away()
        return replace(position, is_skipped=True, is_ignored=is_ignored)

    def _is_read_whole(self, file: Entry) -> bool:
        return self._reading.needs_whole_files or is_packed(file.path)

    async def _read(
        self, reader: Reader, until: int | None, finishes: bool, limit: Limit
    ) -> list[Block]:
        try:
            return await reader.read(until, finishes, limit)
        except BaseException:
            self._put_away()
            raise

    async def _reader_at(self, start: FilePosition | None, file: Entry) -> Reader | None:
        """A packed file cannot be entered in the middle, so the last one is kept open."""
        if (kept := self._reader) and kept.position == start and start.file == file:
            return kept
        if (reader := await self._opened(file)) and start:
            await reader.go_to(start)
            if start.is_skipped and reader.position.offset:
                # Only reading finds the line number, the header and the decoder's state.
                if not (skipping := await self._opened(file, rejects=True)):
                    return None
                while not (at := skipping.position).at_end and at.offset < start.offset:
                    await skipping.read(start.offset, False, _SKIPPED_AT_ONCE)
                self._put_away()
                return await self._reader_at(at, file)
        return reader

    async def _opened(self, file: Entry, rejects: bool = False) -> Reader | None:
        self._put_away()
        try:
            opened = await self._lane.run(self._place.open, file)
        except FileNotFoundError:  # deleted since it was listed
            return None
        self._reader = self._reading.new_reader(
            rejects or self.rejects_bad_input, opened, file, self._lane
        )
        if self._workers:
            self._reader.helpers = self._workers, self._place
        return self._reader

    def _put_away(self) -> None:
        if self._reader:
            self._lane.submit(self._reader.close)
            self._reader = None

    def _partitions(self, final: bool) -> dict[str, Listed]:
        """A listing can miss a file that is being renamed, and what is missing is forgotten."""
        missing: set[str] = set()
        for _ in range(_LISTINGS):
            found, missed_before = self._identified(final), missing
            missing = {
                name
                for name, position in paced(self._known.items())
                if name not in found or found[name].file.inode != position.file.inode
            }
            if missing <= missed_before:
                break
        return found

    def _identified(self, final: bool) -> dict[str, Listed]:
        known = {name: position.file for name, position in paced(self._known.items())}
        by_inode = {file.inode: name for name, file in paced(known.items()) if file.inode}
        by_label = {self._label(file): name for name, file in paced(known.items())}
        # A listing can also see such a file under both its names.
        distinct = {each.file.inode or each.file.path: each for each in self._listed(final)}
        listing = sorted(
            distinct.values(), key=lambda each: (each.file.modified_ns, each.file.path)
        )
        names: dict[str, str] = {}  # by path
        taken: set[str] = set()

        def claim(file: Entry, name: str | None) -> None:
            if name is not None and name not in taken and file.path not in names:
                names[file.path] = name
                taken.add(name)

        for file, *_ in paced(listing):
            if (name := by_label.get(self._label(file))) and known[name].inode == file.inode:
                claim(file, name)
        for file, *_ in paced(listing):
            if (name := by_inode.get(file.inode)) and self._is_renamed(known[name], file):
                claim(file, name)
        for file, *_ in paced(listing):  # replaced, or copied with its directory: its content tells
            claim(file, by_label.get(self._label(file)))
        for file, *_ in paced(listing):
            for name in (label := self._label(file), f"{label} ({file.inode}, {file.modified_ns})"):
                claim(file, None if name in known else name)
        return {names[each.file.path]: each for each in paced(listing)}

    def _label(self, file: Entry) -> str:
        return file.path


class DirectorySource[T](FileSource[T]):
    def __init__(
        self, directory: str | Remote, pattern: str, reading: Reading, most_files: int | None
    ) -> None:
        super().__init__(directory if isinstance(directory, Remote) else Local(), reading)
        self._directory = directory
        self._pattern = pattern
        self.origin = f"{directory.url if isinstance(directory, Remote) else directory}/{pattern}"
        self.partitions_per_batch = most_files

    def _listed(self, final: bool) -> Iterable[Listed]:
        directory = self._directory
        # An object in a bucket appears whole.
        is_whole = final or (isinstance(directory, Remote) and not directory.can_rename)
        for file in self._place.files(
            directory.path if isinstance(directory, Remote) else directory
        ):
            name = name_of(file)
            is_hidden = name.startswith(HIDDEN_PREFIXES) or name.endswith(_TEMPORARY_SUFFIXES)
            if not is_hidden and fnmatch.fnmatch(name, self._pattern):
                yield Listed(file, is_whole or file.age >= self._reading.settle_seconds)

    def may_grow(self, end: Listed) -> bool:
        return False

    def _label(self, file: Entry) -> str:
        return name_of(file)  # so the directory can move

    def _is_renamed(self, was: Entry, now: Entry) -> bool:
        return (was.size, was.modified_ns) == (now.size, now.modified_ns)


def name_of(file: Entry) -> str:
    return os.path.basename(file.path)  # noqa: PTH119

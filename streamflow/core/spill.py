"""Blocks in temporary files."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from streamflow.core.blocks import Block, RecordBlock, TextBlock, chunks
from streamflow.core.lanes import paced
from streamflow.core.weights import weigh

# Blocks share files, or a long window would use up the process's descriptors.
_FILE_BYTES = 64 * 1024 * 1024


class Unpicklable(Exception):
    def __init__(self, cause: Exception) -> None:
        cause.add_note("streamflow: records that are kept on disk must be picklable")
        self.cause = cause


class Spill:
    """A file goes when the last of its blocks does."""

    def __init__(self, directory: str | None) -> None:
        self.directory = directory  # by default the system's
        self._newest: Callable[[], _File | None] = lambda: None

    def write(self, block: Block) -> DiskBlock:
        # In pieces, because unpickling holds the GIL from start to end.
        pieces = [block] if isinstance(block, TextBlock) else chunks(paced(block))
        try:
            if (file := self._newest()) is None or file.size > _FILE_BYTES:
                self._newest = weakref.ref(file := _File(self.directory))
            places = [file.append(_pickled(piece)) for piece in pieces]
        except OSError as error:
            where = self.directory or tempfile.gettempdir()
            error.add_note(f"streamflow: writing records to {where}; see setCheckpointDir()")
            raise
        return DiskBlock(file, places, range(len(block)), weigh(block))


def _pickled(piece: Any) -> bytes:
    try:
        data = pickle.dumps(piece, pickle.HIGHEST_PROTOCOL)
        if pickle.STACK_GLOBAL in data:  # it may hold an object that pickles, but does not load
            pickle.loads(data)
    except Exception as error:
        raise Unpicklable(error) from None
    return data


class _File:
    def __init__(self, directory: str | None) -> None:
        # It has no name, so not even kill -9 leaves it behind.
        self._file = tempfile.TemporaryFile(dir=directory)  # noqa: SIM115
        self._lock = threading.Lock()
        self.size = 0
        weakref.finalize(self, self._file.close)

    def append(self, data: bytes) -> tuple[int, int]:
        with self._lock:
            offset = self._file.seek(self.size)
            self.size += self._file.write(data)
            self._file.flush()  # a full disk must show now, not when the file is closed
            return offset, len(data)

    def load(self, place: tuple[int, int]) -> Any:
        with self._lock:
            self._file.seek(place[0])
            data = self._file.read(place[1])
        return pickle.loads(data)


@dataclass(eq=False)
class DiskBlock(Block):
    file: _File
    places: list[tuple[int, int]]
    rows: range  # of the records that are there
    weight: int  # that they had in memory

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Any]:
        records = chain.from_iterable(map(self.file.load, self.places))
        return islice(records, self.rows.start, self.rows.stop)

    def __reduce__(self) -> tuple[Any, ...]:
        return RecordBlock, ((), None), self._loaded().__getstate__()

    def in_memory(self) -> Block:
        return self._loaded().in_memory()

    def detached(self) -> Block:
        return self  # each reading makes new records

    def split(self, count: int) -> tuple[Block, Block]:
        return replace(self, rows=self.rows[:count]), replace(self, rows=self.rows[count:])

    def _loaded(self) -> RecordBlock:
        return RecordBlock(list(paced(self)))

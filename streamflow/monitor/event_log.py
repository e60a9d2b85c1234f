"""Writing a run's records. Once the job has started, it neither waits for that nor fails of it."""

import logging
import time
import uuid
from collections import deque

import anyio
import orjson

from streamflow.core.errors import StreamingError
from streamflow.core.lanes import Lane
from streamflow.core.secrets import hidden
from streamflow.engine.events import Event, Listener
from streamflow.monitor.folders import Folder, part_name, parts_by_run
from streamflow.monitor.records import record_of

log = logging.getLogger("streamflow")

_MOST_WAITING = 10_000  # lines; the oldest give way
_CLOSING_SECONDS = 10.0


class EventLog:
    """Each part begins with the run's outline, so the oldest can be deleted."""

    def __init__(self, folder: Folder, most_bytes: int) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._part_bytes = min(folder.part_bytes, most_bytes // 8)
        self._run = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{uuid.uuid4().hex[:8]}"
        self._lane = Lane("event log")
        self._waiting: deque[bytes] = deque(maxlen=_MOST_WAITING)
        self._is_flushing = self._has_warned = False
        self._outline = b""
        self._flushed_at = -folder.flush_seconds
        self._number = self._size = 0  # of the open part

    async def __aenter__(self) -> Listener:
        await self._lane.__aenter__()
        try:
            await self._lane.run(self._begin_part)
        except BaseException as error:
            await self._lane.__aexit__()
            if not isinstance(error, Exception):
                raise
            raise StreamingError(
                f"cannot write the event log in {self._folder.name}: {error}"
            ) from error
        return self._hear

    async def __aexit__(self, *_: object) -> None:
        with anyio.move_on_after(_CLOSING_SECONDS, shield=True):
            await self._lane.run(self._flush)
            await self._lane.run(self._folder.close)
        await self._lane.__aexit__()

    def _hear(self, event: Event) -> None:
        if record := record_of(event):
            self._waiting.append(orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE))
            is_due = time.monotonic() - self._flushed_at >= self._folder.flush_seconds
            if is_due and not self._is_flushing:
                self._is_flushing = True
                self._lane.submit(self._flush)

    def _flush(self) -> None:
        self._is_flushing, self._flushed_at, data = False, time.monotonic(), bytearray()
        try:
            while self._waiting:
                if self._size + len(data) >= self._part_bytes + len(self._outline):
                    self._append(data)
                    self._number, data = self._number + 1, bytearray()
                    self._begin_part()
                data += (line := self._waiting.popleft())
                if line.startswith(b'{"event":"run"'):
                    self._outline = line
            self._append(data)
            self._has_warned = False
        except Exception as error:
            self._size = self._part_bytes + len(self._outline)  # it may end in half a line
            if not self._has_warned:
                self._has_warned, where = True, self._folder.name
                log.warning("events are missing from the log in %s: %s", where, hidden(str(error)))

    def _append(self, data: bytearray) -> None:
        if data:
            self._folder.append(part_name(self._run, self._number), bytes(data))
            self._size += len(data)

    def _begin_part(self) -> None:
        self._folder.append(part_name(self._run, self._number), self._outline)
        self._size = len(self._outline)
        runs = parts_by_run(self._folder).values()
        parts = sorted((part for each in runs for part in each), key=lambda p: (p.modified_ns, p))
        excess = sum(part.size for part in parts) + self._part_bytes - self._most_bytes
        last_parts = {each[-1] for each in runs}
        for part in parts:
            if excess > 0 and not (part in last_parts and self._folder.is_being_written(part)):
                self._folder.delete(part)
                excess -= part.size

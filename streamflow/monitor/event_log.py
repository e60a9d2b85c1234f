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
_PAUSE_SECONDS = 5.0  # after a failure
_QUIET_SECONDS = 3600  # between two of one warning


class EventLog:
    """Each part begins with the run's outline, so the oldest can be deleted."""

    def __init__(self, folder: Folder, most_bytes: int) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._part_bytes = min(folder.part_bytes, most_bytes // 8)
        self._run = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{uuid.uuid4().hex[:8]}"
        self._lane = Lane("event log")
        self._waiting: deque[tuple[bool, bytes]] = deque(maxlen=_MOST_WAITING)
        self._is_flushing = False
        self._is_torn = False  # the open part may end in half a line
        self._quiet_until: dict[str, float] = {}
        self._outline = b""
        self._flushed_at = -folder.flush_seconds
        self._number = self._size = 0  # of the open part

    async def __aenter__(self) -> Listener:
        await self._lane.__aenter__()
        try:
            await self._lane.run(self._folder.append, part_name(self._run, 0), b"")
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
            line = orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
            self._waiting.append((record["event"] == "run", line))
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
                    self._number, self._size, data = self._number + 1, 0, bytearray()
                if not (self._size or data):
                    self._make_room()
                    data += self._outline
                is_outline, line = self._waiting.popleft()
                self._outline = line if is_outline else self._outline
                data += line
            self._append(data)
        except Exception as error:
            self._is_torn, self._flushed_at = True, time.monotonic() + _PAUSE_SECONDS
            self._warn("events are missing from the log in %s: %s", error)

    def _append(self, data: bytearray) -> None:
        if data:
            line_end = b"\n" * self._is_torn
            self._folder.append(part_name(self._run, self._number), line_end + data)
            self._size, self._is_torn = self._size + len(data), False

    def _make_room(self) -> None:
        """For one more part."""
        try:
            runs = parts_by_run(self._folder).values()
            parts = sorted((p for each in runs for p in each), key=lambda p: (p.modified_ns, p))
            excess = sum(part.size for part in parts) + self._part_bytes - self._most_bytes
            last_parts = {each[-1] for each in runs}
            for part in parts:
                if excess > 0 and not (part in last_parts and self._folder.is_being_written(part)):
                    self._folder.delete(part)
                    excess -= part.size
        except Exception as error:
            self._warn("the event log in %s cannot be kept to its size: %s", error)

    def _warn(self, message: str, error: Exception) -> None:
        if time.monotonic() >= self._quiet_until.get(message, 0):
            self._quiet_until[message] = time.monotonic() + _QUIET_SECONDS
            log.warning(message, self._folder.name, hidden(str(error)))

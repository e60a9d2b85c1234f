"""Runs, read back from their event logs. Every method blocks."""

import threading
import time
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache

import orjson

from streamflow.core.errors import StreamingError
from streamflow.core.places import Entry
from streamflow.monitor.folders import Folder, parts_by_run
from streamflow.monitor.records import FORMAT, Record
from streamflow.monitor.run import Run
from streamflow.monitor.verdict import NOT_STARTED, Verdict, crashed, verdict_on

_TAIL_BYTES = 256 * 1024


class History:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.run = lru_cache(maxsize=8)(lambda name: LoggedRun(self, name))
        self._ends = lru_cache(maxsize=4096)(self._ends_of)

    def parts(self) -> dict[str, list[Entry]]:
        try:
            return parts_by_run(self.folder)
        except FileNotFoundError, NotADirectoryError:
            raise StreamingError(
                f"there is no directory {self.folder.name}; give a job's eventLog"
            ) from None

    def listing(self) -> list[Record]:
        """Newest first. It reads only the end of each log."""
        return [self._listed(name, parts[-1]) for name, parts in reversed(self.parts().items())]

    def _listed(self, name: str, last: Entry) -> Record:
        is_running = self.folder.is_being_written(last)
        try:
            listed = {"log": name, **self._ends(last)}
        except (StreamingError, FileNotFoundError) as error:
            listed = {"log": name, "state": "unreadable", "reason": str(error)}
        return {"state": "running" if is_running else "crashed"} | listed

    def _ends_of(self, last: Entry) -> Record:
        data = self.folder.read(last, 0, _TAIL_BYTES)
        if last.size > _TAIL_BYTES:
            data += b"\n" + self.folder.read(last, max(_TAIL_BYTES, last.size - _TAIL_BYTES))
        listed: Record = {}
        for record in records_in(data):
            listed["last_heard"] = record["at"]
            if record["event"] == "run":
                listed |= {name: record[name] for name in ("name", "began", "master")}
            elif record["event"] == "batch":
                listed["last_batch"] = record["id"]
            elif record["event"] == "end" and record["error"]:
                listed |= {"state": "failed", "reason": record["error"]["message"]}
            elif record["event"] == "end":
                listed["state"] = "finished"
        return listed


class LoggedRun:
    """It reads only what has been added since it was last looked at."""

    def __init__(self, history: History, name: str) -> None:
        self._history, self._folder, self._name = history, history.folder, name
        self._lock = threading.Lock()
        self._run: Run | None = None
        self._part, self._offset = "", 0

    @contextmanager
    def reading(self) -> Iterator[tuple[Run | None, Verdict]]:
        with self._lock:
            # Asked first: a run that ends meanwhile has then written its end.
            is_running = any(map(self._folder.is_being_written, self._parts()[-2:]))
            for part in self._parts():
                with suppress(FileNotFoundError):  # it was the oldest
                    self._catch_up(part, is_running)
            if (run := self._run) is None:
                yield None, NOT_STARTED if is_running else crashed(run)
            else:
                yield run, verdict_on(run, time.time()) if run.end or is_running else crashed(run)

    def older_batch(self, id_: int) -> Record | None:
        for part in reversed(self._parts()):
            with suppress(FileNotFoundError):
                lines = self._folder.read(part).splitlines()
                for record in records_in(b"\n".join(x for x in lines if b'"id":%d' % id_ in x)):
                    if (record["event"], record.get("id")) == ("batch", id_):
                        return record
        return None

    def _parts(self) -> list[Entry]:
        if not (parts := self._history.parts().get(self._name)):
            raise LookupError(f"{self._folder.name} holds no run {self._name}")
        return parts

    def _catch_up(self, part: Entry, is_running: bool) -> None:
        offset = self._offset if part.path == self._part else 0
        if part.path < self._part or part.size <= offset:
            return
        data = self._folder.read(part, offset)
        if is_running:  # its last line may yet grow
            data = data[: data.rfind(b"\n") + 1]
        for record in records_in(data):
            if self._run:
                self._run.add(record)
            elif record["event"] == "run":
                self._run = Run(record)
        self._part, self._offset = part.path, offset + len(data)


def records_in(data: bytes) -> Iterator[Record]:
    """A line that a kill or a full disk has cut short is passed over."""
    for line in data.removeprefix(BOM_UTF8).splitlines():
        with suppress(orjson.JSONDecodeError):
            record = orjson.loads(line)
            if isinstance(record, dict) and {"event", "at"} <= record.keys():
                if (found := record.get("format", FORMAT)) > FORMAT:
                    raise StreamingError(
                        f"it is in format {found}, and this streamflow reads only up to {FORMAT}"
                    )
                yield record

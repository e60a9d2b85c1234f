"""The latest run of a program in this process."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from streamflow.core import arguments
from streamflow.engine.events import Event
from streamflow.engine.program import Program
from streamflow.monitor.records import Record, record_of
from streamflow.monitor.run import Run
from streamflow.monitor.verdict import NOT_STARTED, Verdict, verdict_on


class Live:
    def __init__(self, stall_seconds: float | None = None) -> None:
        self._stall_seconds = stall_seconds and arguments.seconds("stall_seconds", stall_seconds)
        self._lock = threading.Lock()
        self._run: Run | None = None

    def follow(self, program: Program) -> None:
        """From now on, this one alone."""
        self._program = program
        if all(getattr(each, "func", None) != self._hear for each in program.listeners):
            program.watch(partial(self._hear, program))

    @contextmanager
    def reading(self) -> Iterator[tuple[Run | None, Verdict]]:
        with self._lock:
            if (run := self._run) is None:
                yield None, NOT_STARTED
            else:
                yield run, verdict_on(run, self._program.clock.now(), self._stall_seconds)

    def older_batch(self, id_: int) -> Record | None:
        return None

    def _hear(self, program: Program, event: Event) -> None:
        if program is self._program and (record := record_of(event)):
            with self._lock:
                known = self._run and self._run.outline["id"]
                if record["event"] == "run" and record["id"] != known:
                    self._run = Run(record)
                elif self._run:
                    self._run.add(record)

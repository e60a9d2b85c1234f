"""Handing one batch to the outputs: each stages it, and then each commits it."""

import logging
from collections.abc import Awaitable, Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

from streamflow.compute import tracing
from streamflow.core.attempts import counted_alone
from streamflow.core.backoff import retrying
from streamflow.core.blame import blaming
from streamflow.core.clock import Clock
from streamflow.engine import events
from streamflow.engine.program import Output
from streamflow.engine.status import OutputStatus
from streamflow.engine.timesheet import Timesheet
from streamflow.rdd import Batch

log = logging.getLogger("streamflow")


class ConsumerAbsent(Exception):
    """Raised by an output: the host is leaving, and nobody is there to take the batch."""


@dataclass
class Delivery:
    """If a worker is lost, it is given the batches again, and does only what is left."""

    outputs: list[Output]
    statuses: dict[str, OutputStatus]
    info: events.BatchInfo
    bus: events.Bus
    clock: Clock
    timesheet: Timesheet
    _batches: Mapping[int, Batch[Any]] = field(default_factory=dict)
    _staged: dict[int, events.OutputInfo] = field(default_factory=dict)
    _completed: dict[int, events.OutputInfo] = field(default_factory=dict)

    async def stage(self, batches: Mapping[int, Batch[Any]]) -> None:
        """`batches` has one for each output that has any, by its index."""
        self._batches = batches
        for index in sorted(batches.keys() - self._completed):
            if index in self._staged and not self.outputs[index].sink._stages_on_workers:
                continue
            begun = events.OutputInfo(index, self.outputs[index].name, self.clock.now())
            self.bus.emit(events.OutputOperationStarted(self.info, begun))
            await self._with_retries(begun, partial(self._stage, index))
            self._staged[index] = begun

    async def commit(self) -> tuple[events.OutputInfo, ...]:
        for index in sorted(self._staged.keys() - self._completed):
            begun = self._staged.pop(index)  # so that it is staged anew if this loses a worker
            await self._with_retries(begun, partial(self._commit, index, count()))
            self._staged[index] = self._completed[index] = replace(begun, ended=self.clock.now())
            self.bus.emit(events.OutputOperationCompleted(self.info, self._completed[index]))
        return tuple(self._completed.values())

    def committed(self) -> None:
        for index in self._completed:
            self.outputs[index].sink.committed(self.info.batch_id)

    async def _stage(self, index: int) -> None:
        with counted_alone():
            await self.outputs[index].sink.stage(self._batches[index])

    async def _commit(self, index: int, tries: Iterator[int]) -> None:
        if next(tries):  # what was staged may have gone with a connection
            await self._stage(index)
        await self.outputs[index].sink.commit(self.info.batch_id)

    async def _with_retries(
        self, begun: events.OutputInfo, step: Callable[[], Awaitable[None]]
    ) -> None:
        sink = (output := self.outputs[begun.index]).sink
        self.timesheet.turn_to(output.stream)
        status = self.statuses.setdefault(begun.name, OutputStatus())

        def note(error: Exception) -> None:
            status.error, status.retries = error, status.retries + 1
            message = "the output %s failed on batch %d, and will try again: %r"
            log.warning(message, begun.name, self.info.batch_id, error)

        try:
            with blaming(f"the output {begun.name}"), tracing.charging(output.call.id):
                await retrying(step, sink.retries, sink.retries_on, note)
            status.error = None
            self.timesheet.turn_to(None)
        except ConsumerAbsent:
            raise
        except Exception as error:
            status.error = error
            failed = replace(begun, ended=self.clock.now(), error=error)
            self.bus.emit(events.OutputOperationCompleted(self.info, failed))
            raise

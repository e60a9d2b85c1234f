"""Making the reports of a watched job."""

from __future__ import annotations

import asyncio
import time
import uuid
from collections.abc import Mapping
from itertools import islice
from typing import TYPE_CHECKING, Any

from streamflow.compute import tracing
from streamflow.compute.graph import Graph, stateful_by_id
from streamflow.compute.streams import Input, ancestry
from streamflow.core.calls import Call
from streamflow.core.lanes import Lane
from streamflow.engine import events
from streamflow.engine.feed import Cut, Feed
from streamflow.engine.journal import Journal
from streamflow.engine.program import Output
from streamflow.engine.reports import BatchReport, Gauges, Node, Outline, Taken

if TYPE_CHECKING:
    from streamflow.engine.job import Job

PULSE_SECONDS = 2.0

_RANGES = 20  # of one source in one batch


class Reporter:
    def __init__(self, job: Job, feeds: dict[str, Feed], journal: Journal) -> None:
        self._job, self._feeds, self._journal = job, feeds, journal
        self._program = job.program
        self._id, self._began = uuid.uuid4().hex, job.program.clock.now()
        self._has_stopped = False
        self._trace: tracing.Trace | None = None
        self._described = -1  # outputs
        self._held: dict[str, int] = {}
        self._last_sized = self._last_report = -PULSE_SECONDS
        self._inputs: dict[str, Taken] = {}
        self._delay: float | None = None

    def so_far(self) -> list[events.Event]:
        """For a listener that comes late."""
        told = [events.JobDescribed(self._outline()), events.Pulse(self._gauges())]
        told += [events.StreamingStopped(self._job.error)] * self._has_stopped
        for event in told:
            event.at = self._program.clock.now()
        return told

    def pulse(self) -> None:
        if self._program.is_watched:
            self._describe()
            self._job.bus.emit(events.Pulse(self._gauges()))

    def stop(self) -> None:
        self._has_stopped = True
        self.pulse()
        self._job.bus.emit(events.StreamingStopped(self._job.error))

    async def keep_pulsing(self) -> None:
        await self._program.changed.until(lambda: self._program.is_watched)
        while True:
            await asyncio.sleep(PULSE_SECONDS)
            if time.monotonic() - self._last_report >= PULSE_SECONDS:
                self.pulse()
                await self._job.bus.caught_up()

    def begin_batch(self, delay: float | None) -> None:
        self._delay = delay
        if self._program.is_watched:
            self._describe()
            self._trace = tracing.Trace()
            tracing.current.set(self._trace)

    def note_cuts(self, cuts: Mapping[str, Cut], horizons: Mapping[str, float | None]) -> None:
        if tracing.current.get():
            feeds = self._feeds
            self._inputs = {i: _taken(feeds[i], cut, horizons.get(i)) for i, cut in cuts.items()}

    async def measure_state(self, graph: Graph, lane: Lane, is_last: bool) -> None:
        """Not after every batch, since workers must be asked."""
        is_due = time.monotonic() - self._last_sized >= PULSE_SECONDS or is_last
        if is_due and self._program.is_watched and graph.stateful:
            token = tracing.current.set(None)  # or it would show as stages
            try:
                self._held, self._last_sized = await lane.run(graph.sizes), time.monotonic()
            finally:
                tracing.current.reset(token)

    def end_batch(self) -> BatchReport | None:
        if (trace := tracing.current.get()) is None:
            return None
        self.drop_batch()
        self._last_report, last = time.monotonic(), trace.account
        trace.turn_to("engine")
        # Copies, since a task that the batch began may go on adding to the trace.
        seconds, counts, stages = trace.seconds.copy(), trace.counts.copy(), trace.stages.copy()
        return BatchReport(seconds, self._delay, counts, stages, self._inputs, last, self._gauges())

    def drop_batch(self) -> None:
        self._trace = None
        tracing.current.set(None)

    def _describe(self) -> None:
        if self._described != len(self._job.outputs):
            self._described = len(self._job.outputs)
            self._job.bus.emit(events.JobDescribed(self._outline()))

    def _outline(self) -> Outline:
        program, context = self._program, self._program.context
        return Outline(
            self._id,
            self._began,
            context.appName,
            context.master,
            program.interval,
            self._job.mode.available_now,
            nodes_of(self._job.outputs),
            {id_: inlet.connector.origin for id_, inlet in program.inputs.items()},
        )

    def _gauges(self) -> Gauges:
        lags = {id_: lag for id_, feed in self._feeds.copy().items() if (lag := feed.lag())}
        waits = self._job.governor.waits_for_consumer
        running = (t.account, time.perf_counter() - t.since) if (t := self._trace) else None
        return Gauges(self._job.status(), lags, self._held, self._journal.sizes(), waits, running)


def nodes_of(outputs: list[Output]) -> list[Node]:
    streams = ancestry([output.stream for output in outputs])
    parents: dict[Call, dict[int, None]] = {}
    edges = [(stream.call, stream.parents) for stream in streams]
    for call, its_parents in [*edges, *((output.call, [output.stream]) for output in outputs)]:
        parents.setdefault(call, {}).update((p.call.id, None) for p in its_parents)
    roles: dict[Call, tuple[Any, str]] = {
        **{node.call: ("state", id_) for id_, node in stateful_by_id(streams).items()},
        **{node.call: ("source", node.id) for node in streams if isinstance(node, Input)},
        **{output.call: ("output", output.name) for output in outputs},
    }
    return [
        Node(
            call.id,
            call.site,
            [id_ for id_ in ids if id_ != call.id],
            *roles.get(call, ("operator", "")),
            counts_records=not call.gives_frames,
        )
        for call, ids in parents.items()
    ]


def _taken(feed: Feed, cut: Cut, horizon: float | None) -> Taken:
    is_full = sum(map(len, cut.blocks)) >= feed.throttle.records
    is_held_back = bool(cut.blocks) and (is_full or bool(feed.supply(cut, horizon or 0).behind))
    if not isinstance(cut.end, dict):
        ranges = [] if cut.end is None else [("", f"record {feed.position}", f"record {cut.end}")]
        return Taken(is_held_back, ranges, len(ranges))
    moved = {name: end for name, end in cut.end.items() if end is not None}
    shown = islice(moved.items(), _RANGES)
    ranges = [(name, str(feed.position.get(name, "the start")), str(end)) for name, end in shown]
    return Taken(is_held_back, ranges, len(moved))

"""Putting a job's parts together from its program and from what an earlier run left."""

from __future__ import annotations

import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from streamflow.compute.executor import resize
from streamflow.compute.graph import Batches, Graph
from streamflow.compute.outlook import Moment
from streamflow.compute.restoring import Saved
from streamflow.compute.streams import Awaited, Stream, sources_of
from streamflow.core.clock import Grid
from streamflow.core.crew import Work, guarded
from streamflow.core.lanes import Lane, run_in_thread
from streamflow.engine import recovery
from streamflow.engine.answerers import OnLoop, OnWorkers, Place
from streamflow.engine.answers import Answers
from streamflow.engine.buffer import Buffer
from streamflow.engine.contracts import Receiver, SinkSession
from streamflow.engine.cursor import Cursor
from streamflow.engine.cycle import Cycle
from streamflow.engine.feed import Feed
from streamflow.engine.identity import Identity, cargo_of, identify, signature
from streamflow.engine.inbox import Inbox
from streamflow.engine.journal import Journal, Progress, Recovered
from streamflow.engine.lookout import Lookout
from streamflow.engine.program import Output
from streamflow.engine.schedule import Schedule
from streamflow.engine.spilling import keep_spilling
from streamflow.engine.throttle import Throttle
from streamflow.engine.ticker import Ticker
from streamflow.engine.timesheet import Timesheet
from streamflow.engine.workforce import Workforce
from streamflow.rdd import Batch

if TYPE_CHECKING:
    from streamflow.engine.job import Job

log = logging.getLogger("streamflow")


class Assembly:
    """Opened in two steps, because a job's only output may be named after its start.

    Whatever was opened is closed with `resources`, and an error in that goes to `on_error`.
    """

    recovered: Recovered
    ticker: Ticker

    def __init__(
        self, job: Job, journal: Journal, on_error: Callable[[BaseException], None]
    ) -> None:
        self._job = job
        self._program = job.program
        self._mode = job.mode
        self._on_error = on_error
        self.resources = AsyncExitStack()
        self.journal = journal
        self.feeds: dict[str, Feed] = {}
        self._scheduler = job.program.context._scheduler

    async def open_feeds(self, outputs: list[Output]) -> None:
        program = self._program
        recovered = await self.resources.enter_async_context(self.journal)
        self.recovered = recovered or Recovered(
            Progress(uuid.uuid4().hex, Grid.starting(program.clock.now(), program.interval))
        )
        self.ticker = Ticker(program.clock, self.recovered, program.changed)
        await self._hire_workers()
        sources = _sources_of(outputs) if outputs else list(program.inputs)
        recovery.check_interval(self.recovered.progress, program.interval)
        recovery.check_sources(self.recovered.log, program.inputs)
        origins = {id_: inlet.connector.origin for id_, inlet in program.inputs.items()}
        recovery.check_origins(self.recovered.progress.origins, origins)
        for id_ in sources:
            feed = self._new_feed(id_)
            await feed.open()
            self.resources.push_async_callback(guarded, feed.close, self._on_error)
            self.feeds[id_] = feed
        progress = self.recovered.progress
        self.recovered.progress = replace(
            progress,
            positions=progress.positions | {id_: f.position for id_, f in self.feeds.items()},
            origins=progress.origins | origins,
            available_now=self._mode.available_now,
        )

    async def record_start(self) -> None:
        """Before any receiver runs, and as late as that allows: a start may yet be refused."""
        await self.journal.commit(self.recovered.progress)

    async def open_cycle(self, outputs: list[Output]) -> Cycle:
        program, recovered, resources = self._program, self.recovered, self.resources
        feeds = {id_: self.feeds[id_] for id_ in _sources_of(outputs)}
        recovery.check_sources(recovered.plan.ends if recovered.plan else (), feeds)
        for id_ in self.feeds.keys() - feeds:
            self.feeds[id_].stop()
        streams = [output.stream for output in outputs]
        recalled = [output.recalls for output in outputs if output.recalls]
        graph = Graph(streams, recalled, self._scheduler, program.history)
        lane = await resources.enter_async_context(Lane("job"))
        if self._scheduler.is_remote:
            await lane.run(self._pack_functions, streams)
        if self.journal.durable:
            self._match_operators(graph, await lane.run(_identify, graph))
            signatures = await lane.run(_signatures, outputs)
            recovery.check_outputs(recovered, signatures, [o.name for o in outputs if o.is_named])
            recovered.progress = replace(recovered.progress, outputs=signatures)
        progress = recovered.progress
        last = Moment(progress.batches - 1, progress.tick, progress.grid.time(progress.tick))
        resources.push_async_callback(run_in_thread, graph.close)  # the lane may be stuck
        shown = iter(await lane.run(self._begin, graph, last))
        recovered.state, recovered.log = {}, {}  # in other hands now
        for output in outputs:
            last_committed = await output.sink.open(
                SinkSession(progress.job_id, output.name, lane.run)
            )
            resources.push_async_callback(guarded, output.sink.close, self._on_error)
            recovery.check_sink(output.name, last_committed, recovered)
            if output.recalls:
                partitions = next(shown)
                batch: Batch[Any] = Batch(
                    program.context, partitions or [], last.batch_id, last.time
                )
                await output.sink.stage(batch)
                output.sink.committed(last.batch_id)
        program.published.notify()
        mode, started = self._mode, progress.grid.moment(self.ticker.first - 1)
        lookout = Lookout(graph, feeds, program.clock, None if mode.available_now else started)
        answers, executor = await self._open_answers(graph.awaited, lane), self._scheduler.executor
        return Cycle(
            program,
            outputs,
            feeds,
            graph,
            answers,
            Workforce(self, executor, graph, answers, self.journal, lane, progress.tick),
            self._job.scaler,
            Schedule(
                program, self.ticker, graph, feeds.values(), lookout, mode, self.journal.durable
            ),
            lookout,
            self._job.governor,
            Timesheet(program.clock),
            self._job.errands,
            self.journal,
            self._job.bus,
            self._job.reporter,
            lane,
            progress,
        )

    def chores(self, inbox: Inbox) -> Iterator[Work]:
        """What must run beside a receiver."""
        yield inbox.senders.serve
        if inbox.log:
            yield inbox.log.run
        if (level := self._program.inputs[inbox.id].level).useDisk:
            storage, changed = self._scheduler.storage, self._program.changed
            share = storage.budget // sum(isinstance(feed, Inbox) for feed in self.feeds.values())
            yield partial(keep_spilling, inbox.buffer, storage, level, share, changed)

    async def _hire_workers(self) -> None:
        executor, bounds = self._scheduler.executor, self._program.worker_bounds

        def hire() -> None:
            if bounds and (size := bounds.clamp(executor.size)) != executor.size:
                resize(executor, size)
            executor.hire(self)

        if executor.is_remote:
            self.resources.push_async_callback(run_in_thread, executor.dismiss, self)
            await run_in_thread(hire)

    def _pack_functions(self, streams: list[Stream]) -> None:
        for cargo in cargo_of(streams):
            self._scheduler.executor.prepare(cargo)

    async def _open_answers(self, nodes: list[Awaited], lane: Lane) -> Answers:
        scheduler, places = self._scheduler, dict[Awaited, Place]()
        for node in nodes:
            kind = OnWorkers if node.on_workers and scheduler.is_remote else OnLoop
            places[node] = kind(node, scheduler, lane)
            await places[node].open()
            self.resources.push_async_callback(guarded, places[node].close, self._on_error)
        saved = nodes if self.journal.durable else []
        signatures = {node: await lane.run(signature, node, node.site.operator) for node in saved}
        return Answers(places, signatures, scheduler.executor, lane)

    def _match_operators(self, graph: Graph, operators: dict[str, Identity]) -> None:
        progress, state = self.recovered.progress, self.recovered.state
        for id_ in [id_ for id_ in state if progress.state_name(id_) in self.journal.discardable]:
            log.warning("discarding the saved state of %s", id_)
            self.journal.discard(id_)
            del state[id_]
        saved = {id_: progress.operators[id_] for id_ in state}
        if misfits := recovery.misfits(saved, operators, graph.stateful):
            raise recovery.refusal(progress, misfits)
        births = {
            id_: progress.births[id_] if id_ in state else progress.batches for id_ in operators
        }
        self.recovered.progress = replace(progress, operators=operators, births=births)

    def _begin(self, graph: Graph, last: Moment) -> Batches:
        progress, state = self.recovered.progress, self.recovered.state
        saved = {
            id_: Saved(id_, state[id_], recovery.how_to_discard(progress, [id_])) for id_ in state
        }
        return self._scheduler.persevere(partial(graph.begin, saved, last))

    def _new_feed(self, id_: str) -> Feed:
        program, inlet = self._program, self._program.inputs[id_]
        connector, position = inlet.connector, self.recovered.progress.positions.get(id_)
        throttle = Throttle(id_, self._job.governor, inlet.max_rate)
        if isinstance(connector, Receiver):
            logged = self.recovered.log.get(id_, [])
            buffer = Buffer(throttle, self.ticker, program.changed, position or 0, logged)
            buffer.is_paced = bool(inlet.max_rate) and not self._mode.available_now
            return Inbox(id_, connector, buffer, self.journal, self._job)
        durable, executor = self.journal.durable, self._scheduler.executor
        return Cursor(id_, connector, position, throttle, self._mode, durable, executor)


def _identify(graph: Graph) -> dict[str, Identity]:
    return {id_: identify(node) for id_, node in graph.stateful.items()}


def _signatures(outputs: list[Output]) -> dict[str, tuple[str, int]]:
    return {o.name: (o.kind, signature(o.stream, o.sink.origin)) for o in outputs if o.kind}


def _sources_of(outputs: list[Output]) -> list[str]:
    return sources_of([output.stream for output in outputs])

"""The life of a batch: cut, plan, compute, stage, commit."""

import logging
from collections.abc import Awaitable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count
from typing import Any

from streamflow.compute import tracing
from streamflow.compute.graph import Graph, Question
from streamflow.compute.outlook import Moment
from streamflow.compute.streams import WatermarkStatus
from streamflow.core.blame import blame_batch, blaming
from streamflow.core.blocks import count_records
from streamflow.core.errors import CheckpointError, WorkerLostError
from streamflow.core.held import held_in
from streamflow.core.lanes import Lane
from streamflow.core.offsets import OffsetRange
from streamflow.engine import events
from streamflow.engine.answers import Answers
from streamflow.engine.delivery import ConsumerAbsent, Delivery
from streamflow.engine.errands import Errands
from streamflow.engine.feed import Cut, Feed
from streamflow.engine.journal import BatchPlan, Journal, Progress
from streamflow.engine.lookout import Lookout
from streamflow.engine.program import Output, Program
from streamflow.engine.reporter import Reporter
from streamflow.engine.scaling import Scaler
from streamflow.engine.schedule import Schedule
from streamflow.engine.status import OutputStatus
from streamflow.engine.throttle import Governor
from streamflow.engine.timesheet import Timesheet
from streamflow.engine.workforce import Workforce
from streamflow.rdd import Batch

log = logging.getLogger("streamflow")


@dataclass
class Cycle:
    program: Program
    outputs: list[Output]
    feeds: dict[str, Feed]
    graph: Graph
    answers: Answers
    workforce: Workforce
    scaler: Scaler
    schedule: Schedule
    lookout: Lookout
    governor: Governor
    timesheet: Timesheet
    errands: Errands
    journal: Journal
    bus: events.Bus
    reporter: Reporter
    lane: Lane
    progress: Progress
    statuses: dict[str, OutputStatus] = field(default_factory=dict)
    watermarks: dict[str, WatermarkStatus] = field(default_factory=dict)
    processing_time: float | None = None  # of the last batch, as is `delay`
    delay: float | None = None

    async def run(self, unfinished: BatchPlan | None) -> None:
        """Run batches until none is left to run."""
        self.watermarks = self.graph.watermarks()
        try:
            if unfinished:
                async with self.workforce.turn:
                    await self._replay(unfinished)
            while (tick := await self.schedule.next_tick(self.progress)) is not None:
                async with self.workforce.turn:
                    await self.scaler.grant(self.workforce)
                    await self._run_tick(tick)
                await self.bus.caught_up()
        except ConsumerAbsent:
            pass
        await self.workforce.turn.acquire()  # for good
        with suppress(WorkerLostError):
            await self.reporter.measure_state(self.graph, self.lane, is_last=True)
        await self.journal.settle(self.progress)

    async def _replay(self, plan: BatchPlan) -> None:
        cuts, name = dict.fromkeys(self.feeds, Cut()), f"unfinished@{plan.batch_id}"
        self.reporter.begin_batch(None)
        for id_, end in plan.ends.items():
            try:
                cuts[id_] = await self.workforce.persevere(partial(self.feeds[id_].replay, end))
            except CheckpointError as error:
                if name not in self.journal.discardable:
                    raise CheckpointError(
                        f"{error}. Put it back, or pass discard={[name]} to ssc.checkpoint(): what "
                        f"{id_} still has then goes into later batches, though an output may "
                        "have had it."
                    ) from error
                log.warning("batch %d goes on without the input of %s", plan.batch_id, id_)
        if name in self.journal.discardable:
            plan = replace(plan, answers=())
        self.reporter.note_cuts(cuts, {})
        try:
            await self._run_batch(replace(plan, ends=_ends_of(cuts)), cuts)
        except Exception as error:
            if plan.answers:
                error.add_note(
                    "streamflow: the batch used what its async functions gave in an earlier run. "
                    f"To call them again, pass discard={[name]} to ssc.checkpoint()."
                )
            raise

    async def _run_tick(self, tick: int) -> None:
        began, is_live = self.program.clock.now(), self.schedule.is_live()
        if not is_live:
            self.governor.stop_estimating()
        delay = max(0.0, began - self.progress.grid.moment(tick))
        self.reporter.begin_batch(delay if is_live else None)
        cuts, losses = {}, self.workforce.losses
        horizons = {id_: self.schedule.input_horizon(tick, f) for id_, f in self.feeds.items()}
        for id_, horizon in horizons.items():
            cut = partial(self._cut, id_, horizon, tick if is_live else None)
            cuts[id_] = await self.workforce.persevere(cut)
        ends = _ends_of(cuts)
        if ends or self.schedule.runs_without_input(tick, self.progress):
            outlook = self.lookout.outlook(self.progress.grid.moment(tick), cuts, horizons)
            self.reporter.note_cuts(cuts, horizons)
            plan = BatchPlan(self.progress.batches, tick, ends, outlook)
            records = await self._run_batch(plan, cuts)
            self.processing_time = seconds = self.program.clock.now() - began
            self.delay = delay
            shares = self.timesheet.close(records)
            if self.workforce.losses == losses:  # or its time says nothing of the load
                self.governor.observe(shares, seconds, self.delay)
                if is_live:
                    load = seconds / self.program.interval
                    self.scaler.observe(load, self.workforce.executor.size)
            self.program.changed.notify()
        else:
            self.reporter.drop_batch()

    async def _cut(self, source: str, horizon: float | None, live_tick: int | None) -> Cut:
        if horizon is None:
            return Cut()
        with blaming(f"the source {source}"), tracing.charging(self.graph.inputs[source].call.id):
            feed = self.feeds[source]
            return await feed.cut(horizon, feed.throttle.limit(live_tick))

    async def _run_batch(self, plan: BatchPlan, cuts: dict[str, Cut]) -> dict[str, int]:
        """Return the number of records from each source."""
        grid, clock, now = self.progress.grid, self.program.clock, self.program.clock.now
        records = {id_: count_records(cut.blocks) for id_, cut in cuts.items()}
        due = min(now(), grid.moment(plan.tick))
        info = events.BatchInfo(plan.batch_id, grid.time(plan.tick), records, due)
        timer = self.graph.next_timer(self.progress.tick)
        self.errands.enlist()
        try:
            self.bus.emit(events.BatchSubmitted(info))
            await self._write(self.journal.plan(plan))
            info = replace(info, started=now())
            self.bus.emit(events.BatchStarted(info))
            self.answers.begin(plan)
            delivery = Delivery(self.outputs, self.statuses, info, self.bus, clock, self.timesheet)
            deliver = partial(self._deliver, plan, cuts, delivery, count())
            outputs = await self.workforce.persevere(deliver)
            await self._commit(plan, cuts, timer_fired=timer is not None and timer <= plan.tick)
            delivery.committed()
            for id_, feed in self.feeds.items():
                feed.commit(cuts[id_], self.progress.positions[id_])
            self.program.published.notify()
            try:
                await self._write(self.journal.start_compactions(self.graph, self.lane))
                await self.reporter.measure_state(self.graph, self.lane, is_last=False)
            except WorkerLostError as error:
                self.workforce.note_loss(error)
            info = replace(info, ended=now(), outputs=outputs)
            self.bus.emit(events.BatchCompleted(info, self.reporter.end_batch()))
        except Exception as error:
            blame_batch(error, f"batch {info.batch_id} ({info.time})")
            if not isinstance(error, ConsumerAbsent):
                self.bus.emit(events.BatchFailed(info, self.reporter.end_batch(), error))
            raise
        finally:
            self.errands.end_all()
        return records

    async def _deliver(
        self, plan: BatchPlan, cuts: dict[str, Cut], delivery: Delivery, tries: Iterator[int]
    ) -> tuple[events.OutputInfo, ...]:
        for id_, end in plan.ends.items() if next(tries) else ():
            if held_in([cuts[id_].blocks]):  # lost, or changed by the functions that had them
                cuts[id_] = await self.feeds[id_].replay(end)
        await delivery.stage(await self._compute(plan, cuts))
        if self.journal.durable and self.graph.stateful:  # before any sink commits: it may fail
            await self._write(self.lane.run(self.journal.stage, self.graph))
        return await delivery.commit()

    async def _compute(self, plan: BatchPlan, cuts: dict[str, Cut]) -> dict[int, Batch[Any]]:
        """The batch for each output that has one, by its index."""
        context = self.program.context
        at = Moment(plan.batch_id, plan.tick, self.progress.grid.time(plan.tick), plan.outlook)
        inputs = (
            (id_, cut.dealt(id_, context.defaultParallelism, plan.outlook.supplies.get(id_)))
            for id_, cut in cuts.items()
        )
        wanted = [output.stream for output in self.outputs]
        steps = self.graph.compute(at, inputs, wanted, self.timesheet.turn_to)
        step = await self.lane.run(next, steps)
        while isinstance(step, Question):
            if step.node.writes:
                plan = await self._save_answers(plan)
            step = await self.lane.run(steps.send, await self.answers.answer(step))
        self.timesheet.turn_to(None)
        tracing.turn_to("engine")
        await self._save_answers(plan)
        ends = (end.values() for end in plan.ends.values() if isinstance(end, dict))
        ranges = [each for moved in ends for each in moved if isinstance(each, OffsetRange)]
        return {
            index: Batch(context, partitions, at.batch_id, at.time, ranges)
            for index, partitions in enumerate(step)
            if partitions is not None
        }

    async def _write(self, step: Awaitable[None]) -> None:
        with tracing.charging("checkpoint" if self.journal.durable else None):
            await step

    async def _save_answers(self, plan: BatchPlan) -> BatchPlan:
        if (answers := self.answers.to_save()) != plan.answers:
            await self._write(self.journal.plan(plan := replace(plan, answers=answers)))
        return plan

    async def _commit(self, plan: BatchPlan, cuts: dict[str, Cut], timer_fired: bool) -> None:
        moved = {id_: self.feeds[id_].position_after(cuts[id_]) for id_ in plan.ends}
        had_input = plan.ends or timer_fired or self.graph.has_fired()
        progress = replace(
            self.progress,
            batches=plan.batch_id + 1,
            tick=plan.tick,
            last_input_tick=plan.tick if had_input else self.progress.last_input_tick,
            positions=self.progress.positions | moved,
        )
        await self._write(self.journal.commit(progress))
        if self.graph.stateful:
            await self.lane.run(self.graph.commit)
            self.watermarks = self.graph.watermarks()
        self.progress, self.workforce.tick = progress, plan.tick


def _ends_of(cuts: dict[str, Cut]) -> dict[str, Any]:
    return {id_: cut.end for id_, cut in cuts.items() if cut.end is not None}

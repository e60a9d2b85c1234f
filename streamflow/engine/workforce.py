"""A job's workers: going on after one is lost, and changing their number between batches."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial

from streamflow.compute.executor import Executor
from streamflow.compute.graph import Graph
from streamflow.compute.restoring import Saved
from streamflow.core.attempts import attempts, uncounted
from streamflow.core.errors import WorkerLostError
from streamflow.core.lanes import Lane
from streamflow.engine.answers import Answers
from streamflow.engine.journal import Journal

log = logging.getLogger("streamflow")


@dataclass
class Workforce:
    job: object  # that has hired them
    executor: Executor
    graph: Graph
    answers: Answers
    journal: Journal
    lane: Lane
    tick: int  # of the last commit
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)  # held for a batch, or a rescaling
    losses: int = 0
    _is_stale: bool = False  # the operators do not hold what was last committed
    _in_hand: dict[str, Saved] | None = None  # that state, during a rescaling without a journal
    _has_lost_state: bool = False

    async def persevere[T](self, work: Callable[[], Awaitable[T]]) -> T:
        """Do `work` until no worker is lost meanwhile."""
        if not self.executor.is_remote:
            return await work()
        for attempt in attempts(self.note_loss):
            with attempt:
                await self._mend()
                return await work()
        raise AssertionError

    def note_loss(self, error: WorkerLostError) -> None:
        self.losses += 1
        if self.graph.stateful and not self.journal.durable and self._in_hand is None:
            self._has_lost_state = True
            raise WorkerLostError(
                f"{error}, and the state of {', '.join(self.graph.stateful)} is lost with it. "
                "With ssc.checkpoint(path), the job would have restored that and gone on."
            ) from error
        log.warning("%s; going on from the last commit", error)
        self._is_stale = True

    async def rescale(self, size: int) -> Exception | None:
        """Return the error, if that has changed nothing and the job can go on as it was."""
        if size == (before := self.executor.size):
            return None
        try:
            if not self.journal.durable:
                self._in_hand = await self.persevere(partial(self.lane.run, self._snapshot))
            await self.lane.run(self.executor.grow, size, self.job)
        except Exception as error:
            if self._has_lost_state:
                raise
            self._in_hand = None
            return error
        await self.journal.await_compactions()
        await self.answers.leave_workers()
        await self.lane.run(self.graph.close)
        await self.lane.run(self.executor.shrink, size)
        self._is_stale = True
        await self.persevere(self._mend)
        log.info("went from %d workers to %d", before, size)
        return None

    def _snapshot(self) -> dict[str, Saved]:
        return {id_: self.graph.save(id_, whole=True).whole() for id_ in self.graph.stateful}

    async def _mend(self) -> None:
        if self._is_stale:
            saved = await self.journal.saved_state() if self._in_hand is None else self._in_hand
            with uncounted():  # a window is reduced again from its panes
                await self.lane.run(self.graph.restore, saved, self.tick)
            await self.answers.move_to_new_workers()
            self._is_stale, self._in_hand = False, None

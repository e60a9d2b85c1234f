"""Which tick runs next, and when."""

import math
from collections.abc import Collection

from streamflow.compute.graph import Graph
from streamflow.engine.buffer import Buffer
from streamflow.engine.feed import Feed
from streamflow.engine.inbox import Inbox
from streamflow.engine.journal import Progress
from streamflow.engine.lookout import Lookout
from streamflow.engine.program import Mode, Program
from streamflow.engine.ticker import Ticker


class Schedule:
    """A live job runs every tick as the clock reaches it. One that is working off what is left
    (stopping, out of input, or `availableNow`) waits for no tick and runs only those it needs.
    """

    def __init__(
        self,
        program: Program,
        ticker: Ticker,
        graph: Graph,
        feeds: Collection[Feed],
        lookout: Lookout,
        mode: Mode,
        durable: bool,
    ) -> None:
        self._changed = program.changed
        self._max_lag = math.ceil(program.max_lag / program.interval)
        self._ticker = ticker
        self._graph = graph
        self._feeds = feeds
        self._inboxes = [feed for feed in feeds if isinstance(feed, Inbox)]
        self._lookout = lookout
        self._available_now = mode.available_now
        self._flushes = mode.flushes_windows
        self._keeps_windows = durable and not mode.is_final

    def is_live(self) -> bool:
        return not self._available_now and any(
            not (feed.stopping or feed.status.ended) for feed in self._feeds
        )

    async def next_tick(self, progress: Progress) -> int | None:
        """Wait until a batch is due, and return its tick; or `None` when the job is done."""
        if self.is_live():
            tick = self._next_live_tick(progress)
            await self._changed.until(lambda: self._ticker.reached >= tick or not self.is_live())
            if self.is_live():
                return tick
        await self._changed.until(self._nothing_to_wait_for)
        if self._next_input_tick(progress) is not None:
            return progress.tick + 1 if self._available_now else self._next_needed_tick(progress)
        return self._next_flush_tick(progress)

    def input_horizon(self, tick: int, feed: Feed) -> float | None:
        """Up to which tick of arrival the batch at `tick` takes from `feed`; `None` for nothing."""
        if self._available_now:
            return math.inf
        # What a source holds now does not belong in the windows of the time when the job was down.
        return tick if isinstance(feed, Inbox) or tick >= self._ticker.first else None

    def runs_without_input(self, tick: int, progress: Progress) -> bool:
        if self.is_live():
            return True
        if self._next_input_tick(progress) is None:
            return tick == self._next_flush_tick(progress)
        return not self._available_now and tick == self._next_due_tick(progress)

    def _nothing_to_wait_for(self) -> bool:
        inboxes = self._inboxes
        return all(i.status.ended for i in inboxes) or any(
            i.buffer.has_full_batch() for i in inboxes
        )

    def _next_live_tick(self, progress: Progress) -> int:
        following = progress.tick + 1
        if following < self._ticker.first:
            caught_up = self._ticker.first
        elif following < self._ticker.reached - (0 if self._overflowed() else self._max_lag):
            caught_up = self._ticker.reached
        else:
            return following
        return min(caught_up, self._next_needed_tick(progress) or caught_up)

    def _next_needed_tick(self, progress: Progress) -> int | None:
        tick = self._next_input_tick(progress)
        if tick is not None and (overflowed := self._overflowed()):
            # A batch may cost more than an interval however small it is. Then only larger ones
            # catch up, so merge intervals, but never across the end of a window.
            full = max(buffer.tick_of_full_batch() for buffer in overflowed)
            tick = max(tick, min(full, self._graph.reach.next_slide(tick) or full))
        return _earliest([tick, self._next_due_tick(progress)])

    def _overflowed(self) -> list[Buffer]:
        return [inbox.buffer for inbox in self._inboxes if inbox.buffer.overflowed]

    def _next_input_tick(self, progress: Progress) -> int | None:
        tick = _earliest([feed.next_input_tick() for feed in self._feeds])
        return None if tick is None else max(tick, progress.tick + 1)

    def _next_due_tick(self, progress: Progress) -> int | None:
        return _earliest([self._next_window_tick(progress), self._graph.next_timer(progress.tick)])

    def _next_window_tick(self, progress: Progress) -> int | None:
        if progress.last_input_tick is None:
            return None
        return self._graph.reach.next_window_tick(progress.tick, progress.last_input_tick)

    def _next_flush_tick(self, progress: Progress) -> int | None:
        if not self._flushes:
            return None
        ticks = [self._lookout.next_flush_tick(progress.tick)]
        if progress.last_input_tick is not None and not self._keeps_windows:
            ticks += [self._graph.reach.next_flush_tick(progress.tick, progress.last_input_tick)]
        return _earliest(ticks)


def _earliest(ticks: list[int | None]) -> int | None:
    return min((tick for tick in ticks if tick is not None), default=None)

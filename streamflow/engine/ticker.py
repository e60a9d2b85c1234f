"""The ticker: follows the clock along the grid, whatever the batches are doing."""

from streamflow.core.clock import Clock
from streamflow.core.signal import Signal
from streamflow.engine.journal import Recovered


class Ticker:
    def __init__(self, clock: Clock, recovered: Recovered, changed: Signal) -> None:
        progress, now = recovered.progress, clock.now()
        last_run = recovered.plan.tick if recovered.plan else progress.tick
        self._clock = clock
        self._grid = grid = progress.grid
        self._changed = changed
        # After ticks that were run early, go on from there rather than wait for the clock. But do
        # wait out the one that an ordinary stop runs early, or each restart would add to the lead.
        self._lead = max(0.0, grid.moment(last_run - (not progress.available_now)) - now)
        self.reached = max(last_run, grid.last_tick(now))
        self.first = self.reached + 1  # any before it passed while the job was down

    async def run(self) -> None:
        while True:
            await self._clock.sleep_until(self._grid.moment(self.reached + 1) - self._lead)
            passed = self._grid.last_tick(self._clock.now() + self._lead)
            self.reached = max(self.reached + 1, passed)
            self._changed.notify()

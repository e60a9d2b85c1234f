"""The ticker: follows the clock along the grid, whatever the batches are doing."""

from streamflow.core.clock import Clock, Grid
from streamflow.core.signal import Signal


class Ticker:
    def __init__(self, clock: Clock, grid: Grid, last_run: int, changed: Signal) -> None:
        self._clock = clock
        self._grid = grid
        self._changed = changed
        # A drain or availableNow runs ticks early. Go on from there, rather than wait for them.
        now = clock.now()
        self._lead = max(0.0, grid.moment(last_run) - now)
        self.reached = max(last_run, grid.last_tick(now))
        self.first = self.reached + 1  # any before it passed while the job was down

    async def run(self) -> None:
        while True:
            await self._clock.sleep_until(self._grid.moment(self.reached + 1) - self._lead)
            passed = self._grid.last_tick(self._clock.now() + self._lead)
            self.reached = max(self.reached + 1, passed)
            self._changed.notify()

"""How many workers a job should have: as many as were asked for, or as its load needs."""

import logging
import math
from collections import deque
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

from streamflow.core.signal import Signal
from streamflow.engine.workforce import Workforce

log = logging.getLogger("streamflow")

# Loads are shares of the interval. Back-pressure holds a saturated job at 0.9.
_BUSY = 0.75
_BUSY_BATCHES = 3
_IDLE = 0.5  # which the job would stay under with fewer workers
_IDLE_BATCHES = 20
_GROWTH = 1.5
_BATCHES_AFTER_A_FAILURE = 200


class Bounds(NamedTuple):
    least: int
    most: int

    def clamp(self, size: int) -> int:
        return max(self.least, min(size, self.most))


@dataclass
class Wish:
    size: int
    is_awaited: bool = False
    is_over: bool = False
    error: Exception | None = None


class Scaler:
    def __init__(self, bounds: Bounds | None, changed: Signal) -> None:
        self._bounds = bounds
        self._changed = changed
        self._loads: deque[float] = deque(maxlen=_IDLE_BATCHES)
        self._wish: Wish | None = None
        self._pause = 0

    def ask(self, size: int) -> Wish:
        """It takes the place of a wish that has not been taken up yet."""
        if self._wish is None:
            self._wish = Wish(size)
        self._wish.size = size
        self._changed.notify()
        return self._wish

    def observe(self, load: float, size: int) -> None:
        """Of a live batch on `size` workers."""
        self._pause -= 1
        if self._bounds and not self._wish and self._pause < 0:
            self._loads.append(load)
            if (wanted := self._bounds.clamp(self._needed(size))) != size:
                self.ask(wanted)

    async def serve(self, workforce: Workforce) -> None:
        while True:
            await self._changed.until(lambda: self._wish)
            async with workforce.turn:
                await self.grant(workforce)

    async def grant(self, workforce: Workforce) -> None:
        """Call it between batches."""
        if wish := self._wish:
            self._wish = None
            wish.error = await workforce.rescale(wish.size)
            if wish.error and not wish.is_awaited:
                log.warning("the job cannot go to %d workers: %r", wish.size, wish.error)
            wish.is_over, self._pause = True, _BATCHES_AFTER_A_FAILURE if wish.error else 0
            self._loads.clear()
            self._changed.notify()

    def _needed(self, size: int) -> int:
        loads = list(self._loads)
        if len(loads) >= _BUSY_BATCHES and median(loads[-_BUSY_BATCHES:]) > _BUSY:
            return math.ceil(size * _GROWTH)
        if len(loads) == _IDLE_BATCHES:
            second_highest = sorted(loads)[-2]
            return min(size, max(size // 2, math.ceil(size * second_highest / _IDLE)))
        return size

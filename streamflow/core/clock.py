"""The clock that a job runs on, and the grid of ticks that it lays over that clock."""

import time
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol, runtime_checkable

import anyio


@runtime_checkable
class Clock(Protocol):
    def now(self) -> float:
        """Seconds since the epoch. Never less than an earlier reading."""

    async def sleep_until(self, moment: float) -> None:
        """Return once `now()` has reached `moment`."""


class SystemClock:
    """The wall clock, except that it keeps going forward when the wall clock is set back."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def now(self) -> float:
        steady = time.monotonic()
        self._offset = max(self._offset, time.time() - steady)
        return steady + self._offset

    async def sleep_until(self, moment: float) -> None:
        while (left := moment - self.now()) > 0:  # noqa: ASYNC110 - timers may fire early
            await anyio.sleep(max(left, 0.001))  # uvloop rounds less to no wait at all


def microseconds(seconds: float) -> int:
    return round(seconds * 1_000_000)


@dataclass(frozen=True, slots=True)
class Grid:
    """Tick n is at `origin + n * interval`. Both are whole microseconds, so nothing drifts."""

    origin: int
    interval: int

    @classmethod
    def starting(cls, now: float, interval: float) -> Grid:
        step = microseconds(interval)
        return cls(microseconds(now) // step * step, step)

    def moment(self, tick: int) -> float:
        return (self.origin + tick * self.interval) / 1_000_000

    def time(self, tick: int) -> datetime:
        """The tick as PySpark gives batch times: naive, in local time."""
        return datetime.fromtimestamp(self.moment(tick))

    def last_tick(self, now: float) -> int:
        return (microseconds(now) - self.origin) // self.interval


def round_up(tick: int, step: int) -> int:
    return -(-tick // step) * step

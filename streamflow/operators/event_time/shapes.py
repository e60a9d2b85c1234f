"""The kinds of event-time window."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from streamflow.core import arguments
from streamflow.core.arguments import Duration
from streamflow.core.clock import microseconds

IDLE_TIMEOUT, MAX_JUMP = 60, 3600  # seconds, by default
MOST_OVERLAPS = 100_000  # windows that one record is in


class Window(NamedTuple):
    """Seconds since the epoch: from `start` to before `end`."""

    start: float
    end: float


@dataclass(frozen=True, init=False, repr=False)
class Sliding:
    """A window of `size` begins at every multiple of `slide` after the epoch, plus `offset`.

    Records are put together by panes, of which each window holds a whole number.
    """

    _size: int
    _slide: int
    _offset: int
    _pane: int

    def __init__(self, size: Duration, slide: Duration, *, offset: Duration = 0) -> None:
        length, step = duration("size", size), duration("slide", slide)
        if not step <= length <= step * MOST_OVERLAPS:
            raise ValueError(
                f"size must be from 1 to {MOST_OVERLAPS:,} times slide, but they are "
                f"{_text(length)} s and {_text(step)} s"
            )
        shift = duration("offset", offset, least=-math.inf) % step
        vars(self).update(_size=length, _slide=step, _offset=shift, _pane=math.gcd(length, step))

    def __repr__(self) -> str:
        offset = f", offset={_text(self._offset)}" if self._offset else ""
        if self._size == self._slide:
            return f"Tumbling({_text(self._size)}{offset})"
        return f"Sliding({_text(self._size)}, {_text(self._slide)}{offset})"

    def _first_end(self, time: int) -> int:
        """Of the windows that hold `time`; so also the first end that lies after it."""
        return time + self._slide - (time - self._offset - self._size) % self._slide

    def _last_end(self, time: int) -> int:
        return time - (time - self._offset) % self._slide + self._size

    def _first_on_time(self, watermark: int) -> int:
        """Any earlier time is in a window that is closed."""
        return self._first_end(watermark) - self._slide

    def _first_open(self, watermark: int) -> int:
        """Any earlier time is in no window that is open."""
        return self._first_end(watermark) - self._size


class Tumbling(Sliding):
    """Windows of `size`, one after another. `offset` shifts them, as to a time zone's midnight."""

    def __init__(self, size: Duration, *, offset: Duration = 0) -> None:
        super().__init__(size, size, offset=offset)


@dataclass(frozen=True, init=False, repr=False)
class Session:
    """A key's records that are at most `gap` apart. The window ends `gap` after the last."""

    _gap: int

    def __init__(self, gap: Duration) -> None:
        vars(self).update(_gap=duration("gap", gap))

    def __repr__(self) -> str:
        return f"Session({_text(self._gap)})"


def duration(name: str, value: Duration, least: float = 0.000001) -> int:
    return microseconds(arguments.seconds(name, value, least=least))


def window_of(start: int, end: int) -> Window:
    return tuple.__new__(Window, (start / 1_000_000, end / 1_000_000))


def _text(length: int) -> str:
    return f"{length / 1_000_000:.6f}".rstrip("0").rstrip(".")

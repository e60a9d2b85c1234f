"""Reading records' times, and what the watermark must know of them."""

import math
import numbers
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from streamflow.compute.task import Pipe
from streamflow.core.blame import Function
from streamflow.core.blocks import chunks
from streamflow.core.lanes import paced

RECENT = 5  # an input's latest times, most of which must agree that it has jumped

NAIVE = "a naive datetime, which could be of any time zone"

_EPOCH = datetime.fromtimestamp(0, UTC)
_MICROSECOND = timedelta(microseconds=1)
SAMPLED = 64  # one time in so many


class Gauge(NamedTuple):
    """How a task is to judge times."""

    watermark: int | None
    present: int
    jump: int
    lateness: int

    def is_plain(self, low: int, high: int) -> bool:
        """Whether the times between these are believed together, or not at all."""
        return high - low <= self.jump and not low <= self.present < high


@dataclass
class Sighting:
    """The times in one partition of a batch."""

    recent: list[int] = field(default_factory=list)
    # Among them are the two sides of the present, and of every gap that is wider than a jump.
    landmarks: list[int] = field(default_factory=list)
    sample: list[int] = field(default_factory=list)  # of those not behind the watermark
    oldest: float = math.inf  # of those too
    late: int = 0

    def add(self, times: list[int], gauge: Gauge) -> int:
        """Return the oldest."""
        low, high = min(times), max(times)
        self.recent = (self.recent + times[-RECENT:])[-RECENT:]
        if gauge.is_plain(low, high):
            self.landmarks += (low, high)
        else:
            self.landmarks += _landmarks(sorted(times), gauge)
        if gauge.watermark is None or low >= gauge.watermark:
            self.oldest = min(self.oldest, low)
        else:
            times = [time for time in times if time >= gauge.watermark]
            self.oldest = min([self.oldest, *times])
        self.sample += times[::SAMPLED]
        return low


def _landmarks(ordered: list[int], gauge: Gauge) -> list[int]:
    past = bisect_right(ordered, gauge.present)
    found, index = [ordered[0], *ordered[max(0, past - 1) : past + 1]], 0
    while index < len(ordered):
        index = bisect_right(ordered, ordered[index] + gauge.jump)
        found += ordered[index - 1 : index + 1]
    return found


def timed(pipe: Pipe, time: Function) -> Iterator[tuple[list[Any], list[int]]]:
    """Runs of records, and their times."""
    for records in chunks(iter(pipe)):
        values = column(time, records)
        yield records, _of_numbers(values) or _of_any(values, records, time)


def column(function: Function, records: list[Any]) -> list[Any]:
    values: list[Any] = []
    try:
        values.extend(map(function.call, paced(records)))
        if len(values) < len(records):  # `map` took that for its own end
            raise StopIteration
    except Exception as error:
        function.site.blame(error, records[len(values)])
        raise
    return values


def _of_numbers(values: list[Any]) -> list[int] | None:
    kinds = set(map(type, values))
    if kinds == {int}:
        return [value * 1_000_000 for value in values]
    if kinds <= {int, float} and sum(map(abs, values)) < 1e300:
        return [round(value * 1_000_000) for value in values]
    return None


def _of_any(values: list[Any], records: list[Any], time: Function) -> list[int]:
    times: list[int] = []
    try:
        times.extend(map(_microseconds, paced(values)))
    except (TypeError, ValueError) as error:
        time.site.blame(error, records[len(times)])
        raise
    return times


def _microseconds(value: Any) -> int:
    if isinstance(value, datetime):
        if value.utcoffset() is None:
            raise ValueError(
                f"the time {value} is {NAIVE}; give it one, as with replace(tzinfo=UTC)"
            )
        return (value - _EPOCH) // _MICROSECOND
    if isinstance(value, bool) or not isinstance(value, numbers.Real | Decimal):
        remedy = "; parse it with datetime.fromisoformat() or float()" * isinstance(value, str)
        raise TypeError(
            f"a time must be seconds since the epoch or an aware datetime, not "
            f"{value!r:.100}{remedy}"
        )
    if not abs(seconds := float(value)) < 1e300:
        raise ValueError(f"a time must be finite, not {value!r}")
    return round(seconds * 1_000_000)

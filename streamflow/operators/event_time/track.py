"""How far one input has come, not counting times that are too far ahead to be believed."""

import math
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from streamflow.core.clock import microseconds
from streamflow.operators.event_time.times import RECENT, Gauge, Sighting

_SLACK = microseconds(300)


class Track(NamedTuple):
    heard: float  # on the job's clock
    newest: float = -math.inf
    furthest: float = -math.inf  # that is no jump, but may lie in the future
    recent: tuple[int, ...] = ()

    def after(
        self, sighting: Sighting, now: float, gauge: Gauge, is_live: bool
    ) -> tuple[Track, int | None]:
        """With the newest of these times alone; and one that is too far ahead, if any is."""
        recent, present = (*self.recent, *sighting.recent)[-RECENT:], gauge.present
        typical, waited = median_low(recent), microseconds(max(0, now - self.heard)) * is_live
        # A time is believed if it is within a jump of one that is, or of where the input stays;
        # but not if the records after it are far behind it.
        reach = max(self.furthest + waited, min(typical, present))
        ceiling = max(sighting.recent[-2:]) + gauge.lateness + _SLACK
        newest, furthest = -math.inf, self.furthest
        jumps = sum(later - earlier > gauge.jump for earlier, later in pairwise(recent))
        if jumps == RECENT - 1 and furthest < typical <= present:  # it never stays anywhere
            newest = furthest = typical
        for time in sorted([*sighting.landmarks, *sighting.recent]):
            if time > reach + gauge.jump:
                return Track(now, newest, furthest, recent), time
            reach, furthest = max(reach, time), max(furthest, time)
            # If most are in the future, it may be our own clock that is slow.
            if time <= ceiling and (time <= present or typical > present):
                newest = min(time, present)
        return Track(now, newest, furthest, recent), time if time > ceiling else None

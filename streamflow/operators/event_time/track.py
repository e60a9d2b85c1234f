"""How far one input has come, not counting times that are too far ahead to be believed."""

import math
from statistics import median_low
from typing import NamedTuple

from streamflow.core.clock import microseconds
from streamflow.operators.event_time.times import RECENT, Gauge, Sighting


class Track(NamedTuple):
    heard: float  # on the job's clock
    newest: float = -math.inf
    furthest: float = -math.inf  # that is no jump, but may lie in the future
    recent: tuple[int, ...] = ()

    def after(self, sighting: Sighting, now: float, gauge: Gauge) -> tuple["Track", int | None]:
        """With the newest of these times alone; and the first that is a jump, if one is."""
        recent, present = (*self.recent, *sighting.recent)[-RECENT:], gauge.present
        typical = median_low(recent)
        # A time is believed if it is within a jump of one that is, or of where the input stays.
        reach = max(self.furthest + microseconds(max(0, now - self.heard)), min(typical, present))
        newest, furthest = -math.inf, self.furthest
        for time in sorted(sighting.landmarks):
            if time > reach + gauge.jump:
                return Track(now, newest, furthest, recent), time
            reach, furthest = max(reach, time), max(furthest, time)
            if time <= present or typical > present:  # if most are ahead, our own clock is slow
                newest = min(time, present)
        return Track(now, newest, furthest, recent), None

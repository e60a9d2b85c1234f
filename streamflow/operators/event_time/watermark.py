"""The watermark: the time before which no more records are expected.

It follows inputs: each partition of each source, on each side of the operator.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from streamflow.compute.outlook import WHOLE, Origin, Outlook, Supply
from streamflow.core.clock import microseconds
from streamflow.operators.event_time.times import RECENT, Gauge, Sighting
from streamflow.operators.event_time.track import Track

Seen = Sequence[tuple[Origin | None, Sighting]]  # for each partition of a batch


@dataclass(frozen=True)
class Policy:
    sources: Sequence[Sequence[str]]  # of each side
    lateness: int
    jump: int
    idle_seconds: float
    by_partition: bool
    is_delayed: bool  # a batch window passes on records later than their source gave them


class _Input(NamedTuple):
    side: int
    source: str
    partition: str

    def __str__(self) -> str:
        return f"{self.partition} of {self.source}" if self.partition else self.source

    @property
    def whole(self) -> _Input:
        return self._replace(partition=WHOLE)


class Watermark:
    """`horizon(time)` is the watermark at which all that a record of that time is in has closed."""

    def __init__(self, policy: Policy, horizon: Callable[[int], int]) -> None:
        self._policy, self._horizon = policy, horizon
        self._tracks: dict[_Input, Track] = {}
        self._newest = self._furthest = -math.inf  # of any input, also of those that are gone
        self.value: int | None = None
        self.late = 0
        self.has_ended = False
        self.waits_for: str | None = None
        self.unbelieved: int | None = None  # a time in the last batch

    def saved(self) -> dict[str, Any]:
        tracks = {tuple(name): tuple(track) for name, track in self._tracks.items()}
        reached = self._newest, self._furthest
        return {"value": self.value, "late": self.late, "reached": reached, "tracks": tracks}

    def restore(self, saved: Mapping[str, Any]) -> None:
        self.value, self.late = saved["value"], saved["late"]
        self._newest, self._furthest = saved["reached"]
        self._tracks = {_Input(*name): Track(*track) for name, track in saved["tracks"].items()}

    def gauge(self, outlook: Outlook) -> Gauge:
        return Gauge(
            self.value, microseconds(outlook.present), self._policy.jump, self._policy.lateness
        )

    def advance(self, outlook: Outlook, sides: Sequence[Seen], floor: float) -> None:
        """`floor` is the earliest time that the operators above may still give."""
        self.unbelieved = None
        for side, seen in enumerate(sides):
            self._take_in(side, seen, outlook)
        inputs = dict(self._inputs(outlook))
        self._keep_only(inputs, outlook.now)
        silences = {
            name: min(supply.listened, outlook.now - self._tracks[name].heard)
            for name, supply in inputs.items()
            if not supply.has_ended
        }
        silences |= {n: 0 for n in silences if self._is_behind(n, inputs[n])}
        idle, lateness = self._policy.idle_seconds - 1e-6, self._policy.lateness
        active = [name for name, silence in silences.items() if silence < idle]
        slowest = min(active, key=lambda name: self._tracks[name].newest, default=None)
        self.has_ended, self.waits_for = not silences, slowest and str(slowest)
        last = max(self._newest, min(self._furthest, microseconds(outlook.present)))
        reached = self._tracks[slowest].newest - lateness if slowest else -math.inf
        if not slowest and last > -math.inf:
            # Time goes on with the clock, but only so far: a paused replay goes on where it was.
            silence = min(map(microseconds, silences.values()), default=math.inf)
            reached = min(self._newest + silence - lateness, self._horizon(int(last)))
            reached = max(reached, self._newest - lateness)
        if (reached := min(reached, floor)) > (-math.inf if self.value is None else self.value):
            self.value = int(reached)

    def _inputs(self, outlook: Outlook) -> Iterator[tuple[_Input, Supply]]:
        for side, sources in enumerate(self._policy.sources):
            for source in sources:
                supply = outlook.supplies.get(source, Supply())
                for partition in sorted(supply.lasting | supply.behind) or [WHOLE]:
                    yield self._input(side, Origin(source, partition)), supply

    def _input(self, side: int, origin: Origin) -> _Input:
        return _Input(side, origin.source, origin.partition if self._policy.by_partition else WHOLE)

    def _is_behind(self, name: _Input, supply: Supply) -> bool:
        return name.partition in supply.behind if name.partition else bool(supply.behind)

    def _keep_only(self, inputs: Mapping[_Input, Supply], now: float) -> None:
        """What a file that is done had reached stays with its source."""
        tracks = self._tracks
        for name in [name for name in tracks if name.partition and name not in inputs]:
            done = tracks.pop(name)
            both = done, tracks.get(name.whole, done)
            heard = max(track.heard for track in both)
            tracks[name.whole] = max(both, key=lambda track: track.newest)._replace(heard=heard)
        for name in inputs.keys() - tracks:
            tracks[name] = Track(now)

    def _take_in(self, side: int, seen: Seen, outlook: Outlook) -> None:
        mixed = []
        for origin, sighting in seen:
            self.late += sighting.late
            if origin and sighting.recent:
                self._hear(self._input(side, origin), sighting, outlook)
            elif sighting.recent:
                mixed.append(sighting)
        if mixed:
            known = {self._input(side, origin) for origin, _ in seen if origin}
            self._take_in_mixed(side, mixed, known, outlook)

    def _take_in_mixed(
        self, side: int, sightings: list[Sighting], known: set[_Input], outlook: Outlook
    ) -> None:
        """Nothing tells whose these times are. So each input is given what the slowest may have."""
        inputs = {name: supply for name, supply in self._inputs(outlook) if name.side == side}
        counts = defaultdict[_Input, int](int)
        for name, supply in {name.whole: supply for name, supply in inputs.items()}.items():
            for partition, count in supply.given.items():
                counts[self._input(side, Origin(name.source, partition))] += count
        givers = {n: count for n, count in counts.items() if count and n not in known}
        most, is_behind = math.inf, any(supply.behind for supply in inputs.values())
        if is_behind and self._policy.is_delayed:
            most = -math.inf
        elif len(givers) > 1:
            sample = sorted(time for sighting in sightings for time in sighting.sample)
            # Half way into the smallest share. By the oldest, one stuck clock would hold it.
            rank = len(sample) * min(givers.values()) // sum(givers.values()) // 2
            most = min(s.oldest for s in sightings) if is_behind or rank < 2 else sample[rank]
        landmarks = [time for sighting in sightings for time in sighting.landmarks]
        recent = [time for sighting in sightings for time in sighting.recent][-RECENT:]
        for name in givers or inputs:  # with none, a timer upstream has made them
            self._hear(name, Sighting(recent, landmarks), outlook, most)

    def _hear(
        self, name: _Input, sighting: Sighting, outlook: Outlook, most: float = math.inf
    ) -> None:
        own = self._tracks.get(name, Track(outlook.now))
        # A new file is judged by those before it.
        before = own if own.recent else self._tracks.get(name.whole, own)
        is_live = not outlook.supplies.get(name.source, Supply()).behind
        track, unbelieved = before.after(sighting, outlook.now, self.gauge(outlook), is_live)
        self._tracks[name] = track._replace(newest=max(own.newest, min(track.newest, most)))
        self._newest = max(self._newest, track.newest)
        self._furthest = max(self._furthest, track.furthest)
        self.unbelieved = unbelieved or self.unbelieved

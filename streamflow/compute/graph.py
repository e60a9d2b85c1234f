"""A job's stream graph during one run: evaluates the template at a tick, and holds its state."""

from collections import Counter
from collections.abc import Collection, Mapping
from datetime import datetime

from streamflow.compute.plan import Data, Plan
from streamflow.compute.scheduler import Scheduler
from streamflow.compute.streams import Derived, Input, Stateful, Stream, ancestry
from streamflow.core.blocks import Partition
from streamflow.core.clock import round_up


class Graph:
    def __init__(self, outputs: list[Stream], scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.streams = ancestry(outputs)
        self.stateful = _by_id([stream for stream in self.streams if isinstance(stream, Stateful)])
        self._operators = {
            stream: stream.start(scheduler, id_) for id_, stream in self.stateful.items()
        }
        self._reach = _window_reach(self.streams)

    def restore(self, saved: Mapping[str, list[bytes]]) -> None:
        for id_, stream in self.stateful.items():
            self._operators[stream].restore(saved.get(id_))

    def compute(
        self, tick: int, time: datetime, inputs: Mapping[str, list[Partition]], wanted: list[Stream]
    ) -> list[list[Partition] | None]:
        """Advance every operator, and compute a batch of its own for each of `wanted`."""
        readers = Counter(wanted)
        readers.update(parent for stream in self.streams for parent in stream.parents)
        plans: dict[Stream, Plan] = {}
        for stream in self.streams:
            if not all(parent in plans for parent in stream.parents):
                continue
            parents = [plans[parent] for parent in stream.parents]
            plan: Plan | None
            match stream:
                case Input():
                    plan = Data(inputs[stream.id])
                case Derived():
                    plan = stream.derive(time, parents)
                case Stateful():
                    plan = self._operators[stream].advance(tick, *parents)
            if plan is not None:
                plan.keep |= readers[stream] > 1
                plans[stream] = plan
        return [self._scheduler.gather(plans[s]) if s in plans else None for s in wanted]

    def save(self, whole: Collection[str]) -> dict[str, list[bytes]]:
        return {id_: self._operators[s].save(id_ in whole) for id_, s in self.stateful.items()}

    def commit(self) -> None:
        for operator in self._operators.values():
            operator.commit()

    def close(self) -> None:
        for operator in self._operators.values():
            operator.close()

    def next_slide(self, tick: int) -> int | None:
        """The first tick from `tick` on at which some window ends."""
        return min((round_up(tick, window.slide) for window in self._reach), default=None)

    # These two go by when input came, not by what the windows hold: a window over a count or a
    # running total holds records for ever, and would keep a job from ever skipping a tick.

    def next_window_tick(self, after: int, last_input: int) -> int | None:
        """The next tick at which some window still shows input that came at `last_input`."""
        ticks = (
            (round_up(after + 1, window.slide), reach) for window, reach in self._reach.items()
        )
        return min((tick for tick, reach in ticks if tick <= last_input + reach), default=None)

    def flush_tick(self, last_input: int) -> int:
        """The tick by which every window has shown input that came at `last_input`."""
        return max(round_up(last_input, stream.slide) for stream in self.streams)


def _by_id(streams: list[Stateful]) -> dict[str, Stateful]:
    """An unnamed operator counts only its own kind, so edits to stateless code keep its id."""
    unnamed: Counter[str] = Counter()
    by_id = {}
    for stream in streams:
        kind = stream.site.operator
        unnamed[kind] += stream.name is None
        by_id[stream.name or f"{kind}#{unnamed[kind]}"] = stream
    return by_id


def _window_reach(streams: list[Stream]) -> dict[Stream, int]:
    """For each window, how many ticks after its arrival a record can still show in it."""
    reach: dict[Stream, int] = {}
    windows: dict[Stream, int] = {}
    for stream in streams:
        reach[stream] = max((reach[parent] for parent in stream.parents), default=0)
        if isinstance(stream, Stateful) and stream.length:
            windows[stream] = reach[stream] = reach[stream] + stream.length - 1
    return windows

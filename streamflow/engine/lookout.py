"""Watching the sources, for the operators that have a watermark."""

import math
import time
from collections.abc import Mapping

from streamflow.compute.graph import Graph
from streamflow.compute.outlook import Outlook
from streamflow.compute.streams import sources_of
from streamflow.core.clock import Clock, round_up
from streamflow.engine.feed import Cut, Feed


class Lookout:
    """A live job hears its sources from `since` on. One that works off a backlog has `None`."""

    def __init__(
        self, graph: Graph, feeds: Mapping[str, Feed], clock: Clock, since: float | None
    ) -> None:
        self._graph, self._feeds, self._clock = graph, feeds, clock
        self._is_live = since is not None
        watched = sources_of([node for node in graph.stateful.values() if node.has_watermark])
        self._since = dict.fromkeys(watched, -math.inf if since is None else since)

    def outlook(
        self, moment: float, cuts: Mapping[str, Cut], horizons: Mapping[str, float | None]
    ) -> Outlook:
        """For the batch whose tick is at `moment`."""
        if not self._since:
            return Outlook()
        now = moment if self._is_live else max(moment, self._clock.now())
        supplies = {}
        for id_, since in self._since.items():
            supply = self._feeds[id_].supply(cuts[id_], horizons[id_] or 0)
            if not supply.is_heard:
                self._since[id_] = since = now
            supplies[id_] = supply._replace(listened=max(0, now - since))
        # A test's clock may stand at 0 while its events are of today.
        return Outlook(now, max(now, time.time()), supplies)

    def next_flush_tick(self, after: int) -> int | None:
        """At which an operator whose sources have ended gives all that it holds."""
        ticks = (
            round_up(after + 1, node.slide)
            for node in self._graph.awaiting_end()
            if all(self._feeds[id_].supply(Cut(), 0).has_ended for id_ in sources_of([node]))
        )
        return min(ticks, default=None)

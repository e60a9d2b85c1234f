"""Making the nodes of event-time operators, for records and for frames."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from streamflow.compute.streams import Stateful, ancestry, aspect_of, sources_of
from streamflow.core import arguments
from streamflow.core.arguments import Duration
from streamflow.core.blame import Site
from streamflow.dstream.base import Base, require_one_slide
from streamflow.operators.event_time.operator import EventTime, Logic
from streamflow.operators.event_time.shapes import duration
from streamflow.operators.event_time.watermark import Policy

if TYPE_CHECKING:
    from streamflow.dstream.classes import DStream


class Watermarking(NamedTuple):
    lateness: Duration
    idle: Duration
    jump: Duration
    by_partition: bool
    partition_count: int | None
    name: str | None


class Watermarked:
    """The nodes of one call: one for each aggregation that is asked of it."""

    def __init__(self, site: Site, sides: Sequence[Base[Any]], options: Watermarking) -> None:
        lateness, idle, jump, by_partition, partition_count, name = options
        to = sides[0]._context._partitioning(partition_count)
        self.site, self.ssc = site, sides[0]._ssc
        require_one_slide(site.operator, self.ssc, sides)
        arguments.instance("byPartition", by_partition, bool)
        self._parents, self._to, self._name = [side._stream for side in sides], to, name
        self._policy = Policy(
            [sources_of([parent]) for parent in self._parents],
            duration("maxLateness", lateness, least=0),
            duration("maxJump", jump),
            arguments.seconds("idleTimeout", idle),
            by_partition,
            any(isinstance(node, Stateful) and node.length for node in ancestry(self._parents)),
        )
        self._nodes: list[Stateful] = []
        self._stand_in: Stateful | None = None

    def stand_by(self, logic: Logic, shape: str) -> None:
        """So that `late()` can be called first. The first aggregation takes over this node."""
        self._stand_in = self.add(logic, shape)

    def add(self, logic: Logic, shape: str) -> Stateful:
        start = partial(EventTime, logic, self._policy, self._to)
        if node := self._stand_in:
            node.start, node.shape, self._stand_in = start, shape, None
            return node
        name = f"{self._name}/{len(self._nodes) + 1}" if self._name and self._nodes else self._name
        if name is not None:
            self.ssc._program.claim_state_name(name)
        slide = self._parents[0].slide
        node = Stateful(self._parents, slide, self.site, name, start, 0, shape, has_watermark=True)
        self._nodes.append(node)
        return node

    def late(self) -> DStream[Any]:
        return self.ssc._dstream(aspect_of(self._nodes[0], "failures"))

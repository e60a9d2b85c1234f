"""The operators that go by event time. docs/event-time.md explains the watermark's options."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from datetime import datetime
from typing import TYPE_CHECKING, Literal, TypeVar

from streamflow.core.arguments import Duration
from streamflow.dstream.base import Base
from streamflow.operators.event_time.shapes import IDLE_TIMEOUT, MAX_JUMP, Session, Sliding

if TYPE_CHECKING:
    from streamflow.dstream.classes import DStream
    from streamflow.dstream.event_time import EventTimeWindows, JoinedDStream

T_co = TypeVar("T_co", covariant=True)


class Timed(Base[T_co]):
    def eventTimeWindow[T, K: Hashable, V](
        self: Timed[T],
        window: Sliding | Session,
        time: Callable[[T], float | datetime],
        key: Callable[[T], K] | None = None,
        maxLateness: Duration = 0,
        *,
        value: Callable[[T], V] | None = None,
        idleTimeout: Duration = IDLE_TIMEOUT,
        maxJump: Duration = MAX_JUMP,
        byPartition: bool = True,
        numPartitions: int | None = None,
        name: str | None = None,
    ) -> EventTimeWindows[T, K, V]:
        """Group records by `key(record)`, and by the windows that `time(record)` lies in.

        A window is given once the newest time of every input is `maxLateness` past its end.
        `value` picks what is aggregated; by default that is the record.
        """
        from streamflow.dstream.event_time import EventTimeWindows
        from streamflow.dstream.watermarks import Watermarking

        options = Watermarking(maxLateness, idleTimeout, maxJump, byPartition, numPartitions, name)
        return EventTimeWindows(self, window, (time, key, value), options)

    def intervalJoin[K: Hashable, V, U](
        self: Timed[tuple[K, V]],
        other: DStream[tuple[K, U]],
        time: Callable[[tuple[K, V]], float | datetime],
        otherTime: Callable[[tuple[K, U]], float | datetime] | None = None,
        *,
        before: Duration = 0,
        after: Duration = 0,
        how: Literal["inner", "left"] = "inner",
        maxLateness: Duration = 0,
        idleTimeout: Duration = IDLE_TIMEOUT,
        maxJump: Duration = MAX_JUMP,
        byPartition: bool = True,
        numPartitions: int | None = None,
        name: str | None = None,
    ) -> JoinedDStream[tuple[K, tuple[V, U | None]]]:
        """Pair each record with those of `other` that have its key, and are near it in time.

        They may be up to `before` earlier and up to `after` later. With `how="left"`, a record
        that has found none by the time that is certain is paired with `None`.
        """
        from streamflow.dstream.event_time import interval_join
        from streamflow.dstream.watermarks import Watermarking

        options = Watermarking(maxLateness, idleTimeout, maxJump, byPartition, numPartitions, name)
        return interval_join((self, other), (time, otherTime), before, after, how, options)

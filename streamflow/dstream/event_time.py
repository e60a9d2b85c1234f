"""Event-time windows and joins, and the streams that they make."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any

from streamflow.compute.streams import aspect_of
from streamflow.core.arguments import Duration
from streamflow.core.blame import UserFunction, user_function
from streamflow.core.values import copy_value
from streamflow.dstream.base import Base
from streamflow.dstream.classes import DStream
from streamflow.dstream.watermarks import Watermarked, Watermarking
from streamflow.operators.event_time.aggregators import Aggregator, Collect, Count, Fold
from streamflow.operators.event_time.join import IntervalJoin
from streamflow.operators.event_time.panes import PanedWindows
from streamflow.operators.event_time.sessions import SessionWindows
from streamflow.operators.event_time.shapes import Session, Sliding, Window, duration
from streamflow.operators.event_time.windows import Readers
from streamflow.operators.keyed import from_zero


class EventTimeWindows[T, K: Hashable, V]:
    """Each method gives a stream of `((key, Window), value)`, with each window once."""

    def __init__(
        self,
        stream: Base[T],
        shape: Sliding | Session,
        functions: Sequence[Any],
        options: Watermarking,
    ) -> None:
        if not isinstance(shape, Sliding | Session):
            raise TypeError(f"window must be a Tumbling, a Sliding or a Session, not {shape!r}")
        time, *others = functions
        read = partial(user_function, "eventTimeWindow")
        key, value = (None if f is None else read(f, "record") for f in others)
        self._shape, self._readers = shape, Readers(read(time, "record"), key, value)
        self._nodes = Watermarked(self._readers.time.site, [stream], options)
        self._nodes.stand_by(*self._logic(Count()))

    def count(self) -> WindowedDStream[T, K, int]:
        return self._results(Count())

    def reduce(self, f: Callable[[V, V], V]) -> WindowedDStream[T, K, V]:
        """`f` gets values and its own results, in any order."""
        function = user_function("reduce", f, "a", "b")
        return self._results(Fold("reduce()", function, function))

    def aggregate[U](
        self, zeroValue: U, seqFunc: Callable[[U, V], U], combFunc: Callable[[U, U], U]
    ) -> WindowedDStream[T, K, U]:
        """`seqFunc` adds a value to a total, and `combFunc` joins two totals, in any order."""
        add = user_function("aggregate", seqFunc, "total", "value")
        combine = user_function("aggregate", combFunc, "total", "other_total")
        start = UserFunction(partial(from_zero, seqFunc, copy_value(zeroValue)), add.site)
        return self._results(Fold("aggregate()", add, combine, start))

    def toList(self) -> WindowedDStream[T, K, list[V]]:
        """The values, in order of time."""
        return self._results(Collect())

    def late(self) -> DStream[T]:
        """The records that came too late for a window of theirs."""
        return self._nodes.late()

    def _results(self, aggregator: Aggregator) -> WindowedDStream[T, K, Any]:
        node = self._nodes.add(*self._logic(aggregator))
        return WindowedDStream(self._nodes.ssc, aspect_of(node, "emitted"))

    def _logic(self, aggregator: Aggregator) -> tuple[PanedWindows | SessionWindows, str]:
        common, shape = (self._nodes.site, self._readers, aggregator), self._shape
        text = f"{shape!r}.{aggregator.name}"
        if isinstance(shape, Session):
            return SessionWindows(*common, shape), text
        return PanedWindows(*common, shape), text


class WindowedDStream[T, K: Hashable, V](DStream[tuple[tuple[K, Window], V]]):
    def changes(self) -> DStream[tuple[tuple[K, Window], V | None]]:
        """Early results: each window that the batch has added to, with its value so far.

        A session that has grown is another window, and its earlier one comes with `None`.
        """
        return self._aspect("changes")

    def late(self) -> DStream[T]:
        """The records that came too late for a window of theirs."""
        return self._aspect("failures")


class JoinedDStream[T](DStream[T]):
    def late(self) -> DStream[tuple[str, Any]]:
        """`("left", record)` or `("right", record)`, for each that came behind the watermark."""
        return self._aspect("failures")


def interval_join(
    sides: Sequence[Base[Any]],
    times: Sequence[Any],
    before: Duration,
    after: Duration,
    how: str,
    options: Watermarking,
) -> JoinedDStream[Any]:
    if how not in ("inner", "left"):
        raise ValueError(f"how must be 'inner' or 'left', not {how!r}")
    left = user_function("intervalJoin", times[0], "pair")
    right = left if times[1] is None else user_function("intervalJoin", times[1], "pair")
    back, forth = duration("before", before, -math.inf), duration("after", after, -math.inf)
    if back + forth < 0:
        raise ValueError(f"no time lies between before={before!r} and after={after!r}")
    nodes = Watermarked(left.site, sides, options)
    node = nodes.add(IntervalJoin(left.site, (left, right), back, forth, how == "left"), "")
    return JoinedDStream(nodes.ssc, aspect_of(node, "emitted"))

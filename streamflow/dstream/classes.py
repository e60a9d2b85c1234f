"""DStream with its windows and state, and the streams that those make."""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple, TypeVar

from streamflow.compute.partitioners import Partitioning
from streamflow.compute.plan import Plan, Transformation
from streamflow.compute.streams import Operator, Setting, Stateful, aspect_of
from streamflow.core import arguments
from streamflow.core.arguments import Duration
from streamflow.core.blame import Site, UserFunction, user_function
from streamflow.core.clock import microseconds
from streamflow.core.values import ResultIterable
from streamflow.dstream.base import Base
from streamflow.dstream.batchwise import Batchwise
from streamflow.dstream.fallible import Fallible
from streamflow.dstream.frames import ConvertedFrames, to_frames
from streamflow.dstream.outputs import Outputs
from streamflow.dstream.timed import Timed
from streamflow.operators import keyed, records
from streamflow.operators.mapped_state import MapWithState, State
from streamflow.operators.sliding import SlidingWindow
from streamflow.operators.updated_state import UpdateState
from streamflow.operators.windows import KeyedWindow, Window
from streamflow.rdd import RDD
from streamflow.sinks import views
from streamflow.sinks.mirrors import StateMirror

T_co = TypeVar("T_co", covariant=True)

type Initial[K: Hashable, S] = RDD[tuple[K, S]] | Mapping[K, S] | Iterable[tuple[K, S]] | None


class DStream(Batchwise[T_co], Fallible[T_co], Timed[T_co], Outputs[T_co]):
    """A description, which holds no data. Plain functions run off the event loop."""

    def toFrames(
        self,
        format: Literal["json", "csv", "text"] | None = None,  # noqa: A002
        schema: Mapping[str, Any] | None = None,
        *,
        delimiter: str = ",",
        name: str | None = None,
    ) -> ConvertedFrames:
        """Each batch as a Polars frame: of lines in a `format`, or of dicts or tuples.

        Without a `schema`, one is inferred from the first records, and is then held as state.
        """
        return to_frames(self, format, schema, delimiter, name)

    # Windows. Each gives what recomputing it would, at the cost of what enters and leaves it.

    def window(
        self,
        windowDuration: Duration,
        slideDuration: Duration | None = None,
        *,
        name: str | None = None,
    ) -> DStream[T_co]:
        """Every `slideDuration`, the records of the last `windowDuration`, oldest first."""
        length, slide = self._window_ticks(windowDuration, slideDuration)
        start = partial(Window, length, slide)
        node = self._stateful(Site.of_caller("window"), name, start, slide, length)
        return DStream(self._ssc, aspect_of(node, "contents"))

    def reduceByKeyAndWindow[K: Hashable, V](
        self: DStream[tuple[K, V]],
        func: Callable[[V, V], V],
        invFunc: Callable[[V, V], V] | None,
        windowDuration: Duration | None = None,
        slideDuration: Duration | None = None,
        numPartitions: int | None = None,
        filterFunc: Callable[[tuple[K, V]], object] | None = None,
        *,
        name: str | None = None,
    ) -> KeyedDStream[K, V]:
        """`invFunc` may be `None`, and is used only on ints.

        As in PySpark, `filterFunc` applies only when there is an `invFunc`.
        """
        kind = "reduceByKeyAndWindow"
        reduce, inverse = _reducers(kind, "invFunc", func, invFunc, windowDuration)
        keep = None if filterFunc is None else user_function(kind, filterFunc, "pair")
        window = _WindowArguments(windowDuration, slideDuration, numPartitions, name)
        summarize = partial(keyed.reduce_by_key, reduce)
        return self._keyed_window(reduce.site, window, summarize, reduce, inverse, inverse and keep)

    def reduceByWindow[T](
        self: DStream[T],
        reduceFunc: Callable[[T, T], T],
        invReduceFunc: Callable[[T, T], T] | None,
        windowDuration: Duration | None = None,
        slideDuration: Duration | None = None,
        *,
        name: str | None = None,
    ) -> DStream[T]:
        """One record, reduced oldest first; none while the window is empty."""
        reduce, inverse = _reducers(
            "reduceByWindow", "invReduceFunc", reduceFunc, invReduceFunc, windowDuration
        )
        window = _WindowArguments(windowDuration, slideDuration, 1, name)
        return self._total_over(window, reduce, inverse)

    def countByWindow(
        self,
        windowDuration: Duration,
        slideDuration: Duration | None = None,
        *,
        name: str | None = None,
    ) -> DStream[int]:
        """One record; as in PySpark, none while the window is empty."""
        window = _WindowArguments(windowDuration, slideDuration, 1, name)
        return self.count().filter(bool)._total_over(window, *_counting("countByWindow"))

    def countByValueAndWindow[K: Hashable](
        self: DStream[K],
        windowDuration: Duration,
        slideDuration: Duration | None = None,
        numPartitions: int | None = None,
        *,
        name: str | None = None,
    ) -> KeyedDStream[K, int]:
        add, subtract = _counting("countByValueAndWindow")
        window = _WindowArguments(windowDuration, slideDuration, numPartitions, name)
        summarize = partial(keyed.count_by_value, add.site)
        return self._keyed_window(add.site, window, summarize, add, subtract)

    def groupByKeyAndWindow[K: Hashable, V](
        self: DStream[tuple[K, V]],
        windowDuration: Duration,
        slideDuration: Duration | None = None,
        numPartitions: int | None = None,
        *,
        name: str | None = None,
    ) -> KeyedDStream[K, ResultIterable[V]]:
        """Each key's values, oldest first."""
        site = Site.of_caller("groupByKeyAndWindow")
        window = _WindowArguments(windowDuration, slideDuration, numPartitions, name)
        return self._keyed_window(site, window, partial(keyed.lists_by_key, site))

    # State

    def updateStateByKey[K: Hashable, V, S](
        self: DStream[tuple[K, V]],
        updateFunc: Callable[[list[V], S | None], S | None],
        numPartitions: int | None = None,
        initialRDD: Initial[K, S] = None,
        *,
        name: str | None = None,
    ) -> KeyedDStream[K, S]:
        """Every key's state, after `updateFunc(new_values, old_state)` has been called for each.

        A new key's old state is `None`, and returning `None` removes the key.
        """
        update = user_function("updateStateByKey", updateFunc, "new_values", "old_state")
        initial = self._initial("initialRDD", initialRDD)
        start = partial(UpdateState, update, initial, self._context._partitioning(numPartitions))
        node = self._stateful(update.site, name, start, self._stream.slide)
        return KeyedDStream(self._ssc, aspect_of(node, "contents"))

    def mapWithState[K: Hashable, V, S, U](
        self: DStream[tuple[K, V]],
        f: Callable[[K, V | None, State[S]], U | None],
        idleTimeout: Duration | None = None,
        initialState: Initial[K, S] = None,
        *,
        numPartitions: int | None = None,
        name: str | None = None,
    ) -> MapWithStateDStream[K, S, U]:
        """What `f(key, value, state)` returns for each record, unless that is `None`.

        A key that has had no record for `idleTimeout` gets one last call, with the value `None`.
        """
        function = user_function("mapWithState", f, "key", "value", "state")
        initial = self._initial("initialState", initialState)
        timeout = None
        if idleTimeout is not None:
            idle = microseconds(arguments.seconds("idleTimeout", idleTimeout))
            timeout = math.ceil(idle / microseconds(self._program.interval))
        partitioner = self._context._partitioning(numPartitions)
        start = partial(MapWithState, function, initial, partitioner, timeout=timeout)
        node = self._stateful(function.site, name, start, self._stream.slide)
        return MapWithStateDStream(self._ssc, aspect_of(node, "emitted"))

    def _total_over(
        self, window: _WindowArguments, reduce: UserFunction, inverse: UserFunction | None
    ) -> DStream[Any]:
        site, summarize = reduce.site, partial(keyed.reduce_by_key, reduce)
        pairs = self._apply(records.under_one_key(site))
        totals = pairs._keyed_window(site, window, summarize, reduce, inverse)
        return totals._apply(records.values(site))

    def _keyed_window(
        self,
        site: Site,
        window: _WindowArguments,
        summarize: Callable[[Partitioning], Transformation],
        reduce: UserFunction | None = None,
        inverse: UserFunction | None = None,
        keep: UserFunction | None = None,
    ) -> KeyedDStream[Any, Any]:
        length, slide = self._window_ticks(window.length, window.slide)
        to = self._context._partitioning(window.partition_count)
        new_partition = partial(SlidingWindow, site, reduce, inverse, keep)
        start = partial(KeyedWindow, site, summarize(to), new_partition, to, length, slide)
        node = self._stateful(site, window.name, start, slide, length)
        return KeyedDStream(self._ssc, aspect_of(node, "contents"))

    def _stateful(
        self,
        site: Site,
        name: str | None,
        start: Callable[[Setting], Operator],
        slide: int,
        length: int = 0,
    ) -> Stateful:
        if name is not None:
            self._program.claim_state_name(name)
        return Stateful([self._stream], slide, site, name, start, length)

    def _initial(self, name: str, pairs: Initial[Any, Any]) -> Plan:
        listed = pairs.items() if isinstance(pairs, Mapping) else [] if pairs is None else pairs
        return self._context._as_rdd(name, listed)._plan

    def _window_ticks(self, length: Duration | None, slide: Duration | None) -> tuple[int, int]:
        ticks = self._ticks("windowDuration", length)
        return ticks, self._stream.slide if slide is None else self._ticks("slideDuration", slide)

    def _ticks(self, name: str, duration: Any) -> int:
        seconds = arguments.seconds(name, duration)
        step = self._stream.slide * self._program.interval
        if not math.isclose(steps := round(seconds / step), seconds / step):
            raise ValueError(
                f"{name} is {seconds:g} s, but must be a multiple of the {step:g} s between this "
                "stream's batches"
            )
        return steps * self._stream.slide


class KeyedDStream[K: Hashable, V](DStream[tuple[K, V]]):
    """All the keys that a state or a window holds, each with its value."""

    def changes(self) -> DStream[tuple[K, V | None]]:
        """Only the keys whose value differs from the last batch's, with `None` if they left."""
        return self._aspect("changes")

    def view(self) -> views.View[K, V]:
        """Each key's value as of the last commit, for request handlers. It is an output."""
        return _state_view(self)


class MapWithStateDStream[K: Hashable, S, U](DStream[U]):
    def stateSnapshots(self) -> KeyedDStream[K, S]:
        """Every key's state after each batch. Unlike the rest, this costs every key held."""
        return KeyedDStream(self._ssc, self._aspect("contents")._stream)

    def changes(self) -> DStream[tuple[K, S | None]]:
        """The keys whose state has changed, with `None` if it was removed."""
        return self._aspect("changes")

    def view(self) -> views.View[K, S]:
        """Each key's state as of the last commit, for request handlers. It is an output."""
        return _state_view(self)


class _WindowArguments(NamedTuple):
    length: Duration | None
    slide: Duration | None
    partition_count: int | None
    name: str | None


def _state_view(stream: Base[Any]) -> views.View[Any, Any]:
    changes, contents = stream._aspect("changes")._stream, stream._aspect("contents")._stream
    return views.view_for(stream._program, StateMirror, changes, contents)


def _reducers(
    kind: str, inverse_name: str, reduce: Any, inverse: Any, length: Duration | None
) -> tuple[UserFunction, UserFunction | None]:
    if length is None or not (inverse is None or callable(inverse)):
        raise TypeError(
            f"{kind}() takes a function, {inverse_name}, windowDuration and slideDuration; "
            f"pass None for {inverse_name} if there is no inverse"
        )
    undo = None if inverse is None else user_function(kind, inverse, "total", "old")
    return user_function(kind, reduce, "a", "b"), undo


def _counting(kind: str) -> tuple[UserFunction, UserFunction]:
    site = Site.of_caller(kind)
    return UserFunction(operator.add, site), UserFunction(operator.sub, site)

"""DStream: a stream of batches, and the operators on it."""

from __future__ import annotations

import math
from collections.abc import AsyncIterable, AsyncIterator, Callable, Hashable, Iterable, Iterator
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from streamflow.compute.plan import Plan
from streamflow.compute.scheduler import Scheduler
from streamflow.compute.streams import Derived, Operator, Stateful, Stream
from streamflow.core import arguments
from streamflow.core.arguments import Duration
from streamflow.core.blame import Site, user_function, wants_time
from streamflow.engine.contracts import Sink
from streamflow.operators import stateless
from streamflow.operators.state import UpdateState
from streamflow.operators.windows import ReducedWindow, Window
from streamflow.rdd import RDD, Batch
from streamflow.sinks.callbacks import Callback, print_batch
from streamflow.sinks.live import live_of
from streamflow.sinks.results import Results, iterate, results_of

if TYPE_CHECKING:
    from streamflow.streaming import StreamingContext

T_co = TypeVar("T_co", covariant=True)
U = TypeVar("U")
K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
S = TypeVar("S")


class DStream(Generic[T_co]):
    """A description, which holds no data. Functions given to operators run off the event loop."""

    def __init__(self, ssc: StreamingContext, stream: Stream) -> None:
        self._ssc = ssc
        self._program = ssc._program
        self._context = ssc.sparkContext
        self._stream = stream

    def context(self) -> StreamingContext:
        return self._ssc

    # One batch at a time

    def map(self, f: Callable[[T_co], U], preservesPartitioning: bool = False) -> DStream[U]:
        return self._apply(stateless.map_records(f))

    def flatMap(
        self, f: Callable[[T_co], Iterable[U]], preservesPartitioning: bool = False
    ) -> DStream[U]:
        return self._apply(stateless.flat_map(f))

    def filter(self, f: Callable[[T_co], object]) -> DStream[T_co]:
        return self._apply(stateless.filter_records(f))

    def mapPartitions(
        self, f: Callable[[Iterator[T_co]], Iterable[U]], preservesPartitioning: bool = False
    ) -> DStream[U]:
        return self._apply(stateless.map_partitions(f))

    def count(self) -> DStream[int]:
        """One record in each batch: how many records it had."""
        return self._apply(stateless.count())

    def countByValue(self: DStream[K]) -> DStream[tuple[K, int]]:
        return self._apply(stateless.count_by_value(self._context.defaultParallelism))

    def reduceByKey(
        self: DStream[tuple[K, V]], func: Callable[[V, V], V], numPartitions: int | None = None
    ) -> DStream[tuple[K, V]]:
        reduce = user_function("reduceByKey", func, "a", "b")
        partition_count = self._context._partition_count(numPartitions)
        return self._apply(stateless.reduce_by_key(reduce, partition_count))

    @overload
    def transform(self, func: Callable[[RDD[T_co]], RDD[U]]) -> DStream[U]: ...
    @overload
    def transform(self, func: Callable[[datetime, RDD[T_co]], RDD[U]]) -> DStream[U]: ...
    def transform(self, func: Callable[..., RDD[U]]) -> DStream[U]:
        """Make each batch with `func(rdd)` or `func(time, rdd)`, which may call actions."""
        with_time = wants_time("transform", func)
        site = user_function("transform", func, *(["time"] * with_time), "rdd").site
        context = self._context

        def derive(time: datetime, parents: list[Plan]) -> Plan:
            (parent,) = parents
            rdd: RDD[T_co] = RDD(context, parent)
            # An action in `func` stores the batch; without one, it stays open to fusion.
            parent.lent = True
            try:
                result = func(time, rdd) if with_time else func(rdd)
                arguments.instance("what the function returns", result, RDD)
            except Exception as error:
                site.blame(error)
                raise
            parent.lent = False
            return result._plan

        return DStream(self._ssc, Derived([self._stream], self._stream.slide, derive))

    # Across batches

    def window(
        self,
        windowDuration: Duration,
        slideDuration: Duration | None = None,
        *,
        name: str | None = None,
    ) -> DStream[T_co]:
        """Every `slideDuration`, the records of the last `windowDuration`, oldest first."""
        length, slide = self._window_ticks(windowDuration, slideDuration)
        return self._stateful("window", name, partial(Window, length, slide), slide, length)

    def reduceByKeyAndWindow(
        self: DStream[tuple[K, V]],
        func: Callable[[V, V], V],
        invFunc: Callable[[V, V], V] | None,
        windowDuration: Duration | None = None,
        slideDuration: Duration | None = None,
        numPartitions: int | None = None,
        filterFunc: Callable[[tuple[K, V]], object] | None = None,
        *,
        name: str | None = None,
    ) -> DStream[tuple[K, V]]:
        """What `window(...).reduceByKey(func)` gives, at the cost of what enters and leaves.

        `invFunc` may be `None`, and is used only on ints. As in PySpark, `filterFunc` applies
        only when there is an `invFunc`.
        """
        operator = "reduceByKeyAndWindow"
        if windowDuration is None or not (invFunc is None or callable(invFunc)):
            raise TypeError(
                f"{operator}() takes (func, invFunc, windowDuration, slideDuration); "
                "pass None for invFunc if there is no inverse"
            )
        reduce = user_function(operator, func, "a", "b")
        inverse = None if invFunc is None else user_function(operator, invFunc, "total", "old")
        partition_count = self._context._partition_count(numPartitions)
        length, slide = self._window_ticks(windowDuration, slideDuration)
        start = partial(ReducedWindow, reduce, inverse, partition_count, length, slide)
        reduced: DStream[tuple[K, V]] = self._stateful(operator, name, start, slide, length)
        return reduced.filter(filterFunc) if inverse and filterFunc else reduced

    def updateStateByKey(
        self: DStream[tuple[K, V]],
        updateFunc: Callable[[list[V], S | None], S | None],
        numPartitions: int | None = None,
        initialRDD: RDD[tuple[K, S]] | Iterable[tuple[K, S]] | None = None,
        *,
        name: str | None = None,
    ) -> DStream[tuple[K, S]]:
        """Every key's state, after `updateFunc(new_values, old_state)` has been called for each.

        A new key's old state is `None`, and returning `None` removes the key.
        """
        update = user_function("updateStateByKey", updateFunc, "new_values", "old_state")
        initial = self._context._as_rdd("initialRDD", [] if initialRDD is None else initialRDD)
        partition_count = self._context._partition_count(numPartitions)
        start = partial(UpdateState, update, initial._plan, partition_count)
        return self._stateful("updateStateByKey", name, start, self._stream.slide)

    # Outputs

    @overload
    def foreachRDD(self, func: Callable[[Batch[T_co]], object]) -> None: ...
    @overload
    def foreachRDD(self, func: Callable[[datetime, Batch[T_co]], object]) -> None: ...
    def foreachRDD(self, func: Callable[..., object]) -> None:
        """Call `func(rdd)` or `func(time, rdd)` with each batch. It may be an `async def`."""
        self._program.add_output("foreachRDD", self._stream, Callback("foreachRDD", func))

    def pprint(self, num: int = 10) -> None:
        """Print each batch's time and its first `num` records."""
        show = partial(print_batch, arguments.integer("num", num, least=0))
        self._program.add_output("pprint", self._stream, Callback("pprint", show))

    def saveTo(self, sink: Sink[T_co], *, name: str | None = None) -> None:
        arguments.connector("sink", sink, Sink, "; for a function, use foreachRDD()")
        self._program.add_output("saveTo", self._stream, sink, name)

    def results(self) -> Results[T_co]:
        """Every batch, for `async for`. It is an output: the job waits for its consumer."""
        return results_of(self._program, self._stream)

    def live(self) -> AsyncIterable[Batch[T_co]]:
        """The newest batch each time, for any number of `async for` loops. A slow one skips."""
        return live_of(self._program, self._stream)

    def __aiter__(self) -> AsyncIterator[Batch[T_co]]:
        """Short for `results()`, in a job that has no other output."""
        return iterate(self._program, self._stream)

    def _apply(self, transformation: stateless.Transformation) -> DStream[Any]:
        def derive(_: datetime, parents: list[Plan]) -> Plan:
            return transformation(*parents)

        return DStream(self._ssc, Derived([self._stream], self._stream.slide, derive))

    def _stateful(
        self,
        operator: str,
        name: str | None,
        start: Callable[[Scheduler, str], Operator],
        slide: int,
        length: int = 0,
    ) -> DStream[Any]:
        if name is not None:
            self._program.claim_state_name(name)
        site = Site.of_caller(operator)
        return DStream(self._ssc, Stateful([self._stream], slide, site, name, start, length))

    def _window_ticks(self, length: Duration, slide: Duration | None) -> tuple[int, int]:
        ticks = self._ticks("windowDuration", length)
        return ticks, self._stream.slide if slide is None else self._ticks("slideDuration", slide)

    def _ticks(self, name: str, duration: Duration) -> int:
        seconds = arguments.seconds(name, duration)
        step = self._stream.slide * self._program.interval
        if not math.isclose(steps := round(seconds / step), seconds / step):
            raise ValueError(
                f"{name} is {seconds:g} s, but must be a multiple of the {step:g} s between this "
                "stream's batches"
            )
        return steps * self._stream.slide

"""What a DStream is, and how one is derived from others."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

from streamflow.compute.plan import Plan, Transformation, stand_in
from streamflow.compute.streams import Aspect, Derived, Stream, ancestry, aspect_of
from streamflow.core import arguments
from streamflow.core.arguments import Duration
from streamflow.core.blame import Site
from streamflow.core.clock import microseconds
from streamflow.core.errors import StreamingError
from streamflow.core.storage import StorageLevel
from streamflow.dstream.explanation import explanation
from streamflow.rdd import RDD
from streamflow.rdd.base import lending, plan_of

if TYPE_CHECKING:
    from streamflow.dstream.classes import DStream
    from streamflow.streaming import StreamingContext

T_co = TypeVar("T_co", covariant=True)


class Base(Generic[T_co]):  # noqa: UP046 - inferred, its subclasses would not be covariant
    def __init__(self, ssc: StreamingContext, stream: Stream) -> None:
        self._ssc = ssc
        self._program = ssc._program
        self._context = ssc.sparkContext
        self._stream = stream

    def context(self) -> StreamingContext:
        return self._ssc

    def cache(self) -> Self:
        return self.persist(StorageLevel.MEMORY_ONLY)

    def persist(self, storageLevel: StorageLevel = StorageLevel.MEMORY_ONLY) -> Self:
        """Store each batch, so that `slice` need not compute it again. The job never does."""
        arguments.instance("storageLevel", storageLevel, StorageLevel)
        self._stream.level = storageLevel
        return self

    def checkpoint(self, interval: Duration) -> Self:
        """Changes nothing: with `ssc.checkpoint()`, all state is saved after every batch."""
        arguments.seconds("interval", interval)
        return self

    def slice(self, begin: datetime | float, end: datetime | float) -> list[RDD[T_co]]:
        """The remembered batches from `begin`, rounded down to a batch's time, through `end`."""
        first, last = _moment("begin", begin), _moment("end", end)
        program = self._program
        if program.history is None:
            raise StreamingError("slice() reads what is kept by ssc.remember(duration); call that")
        outputs = program.job.outputs if program.job else []
        if self._stream not in ancestry([output.stream for output in outputs]):
            raise StreamingError("slice() needs a job that has started and computes this stream")
        step = self._stream.slide * microseconds(program.interval)
        plans = program.history.between(self._stream, first - step, last)
        return [RDD(self._context, plan) for plan in plans]

    def explain(self) -> None:
        """Print the operators that make this stream, by the stages in which they run."""
        print(explanation(self._stream, [output.stream for output in self._program.outputs]))

    def _aspect(self, aspect: Aspect, of: Stream | None = None) -> DStream[Any]:
        """By default, of the operator that this is another aspect of."""
        return self._ssc._dstream(aspect_of(of or self._stream.parents[0], aspect))

    def _apply(self, transformation: Transformation, *others: Base[Any]) -> DStream[Any]:
        return self._derive(lambda _, parents: transformation(*parents), others)

    def _transform(self, site: Site, call: Callable[..., Any], *others: Base[Any]) -> DStream[Any]:
        """Each batch is the RDD that `call(time, *rdds)` returns; for `None` there is no batch."""
        context = self._context

        def plan_from(time: datetime, parents: list[Plan]) -> Plan | None:
            result = call(time, *[context._rdd(parent) for parent in parents])
            if result is None:
                return None
            plan = plan_of(result, "what the function returns")
            return plan if plan.streaming else stand_in(plan)  # the job may keep its batches

        def derive(time: datetime, parents: list[Plan]) -> Plan | None:
            with site.blaming(), lending(parents):
                return plan_from(time, parents)

        return self._derive(derive, others)

    def _derive(
        self, derive: Callable[[datetime, list[Plan]], Plan | None], others: Sequence[Base[Any]]
    ) -> DStream[Any]:
        parents = [stream_of(each, self._ssc) for each in (self, *others)]
        return self._ssc._dstream(Derived(parents, self._stream.slide, derive))


def stream_of(dstream: Base[Any], ssc: StreamingContext) -> Stream:
    if not isinstance(dstream, Base):
        remedy = "; for an RDD, write stream.transform(lambda rdd: rdd.join(static))"
        raise TypeError(f"expected a DStream, not {dstream!r}{remedy * isinstance(dstream, RDD)}")
    if dstream._ssc is not ssc:
        raise ValueError("the streams belong to different StreamingContexts")
    return dstream._stream


def require_one_slide(operator: str, ssc: StreamingContext, dstreams: Sequence[Base[Any]]) -> None:
    slides = sorted({stream_of(dstream, ssc).slide for dstream in dstreams})
    if not slides:
        raise ValueError(f"{operator}() needs at least one stream")
    if len(slides) > 1:
        listed = " and ".join(f"{slide * ssc._program.interval:g} s" for slide in slides)
        raise ValueError(f"{operator}() needs streams with the same slide duration, not {listed}")


def _moment(name: str, time: datetime | float) -> int:
    if isinstance(time, datetime):
        return microseconds(time.timestamp())
    return microseconds(arguments.non_negative(f"{name}, if not a datetime,", time))

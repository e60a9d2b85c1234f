"""FrameStream: a stream whose batches are Polars frames.

Underneath is a DStream with one `Frame` in each batch. Polars is imported by the first `toFrames`.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from datetime import datetime
from functools import cached_property, partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any

from streamflow.compute.plan import Transformation
from streamflow.compute.streams import Fork, Stream
from streamflow.core import arguments, extras
from streamflow.core.arguments import Duration
from streamflow.core.blame import Site, UserFunction, user_function
from streamflow.core.errors import SchemaError
from streamflow.core.failures import Failure
from streamflow.core.places import Options
from streamflow.dstream.base import require_one_slide
from streamflow.dstream.frame_results import FrameLoop, Frames, frame_of, print_frame
from streamflow.engine.contracts import Sink
from streamflow.operators import records, saving
from streamflow.operators.event_time.shapes import IDLE_TIMEOUT, MAX_JUMP, Sliding
from streamflow.operators.reading import PathName
from streamflow.rdd import RDD
from streamflow.sinks.callbacks import Callback
from streamflow.sinks.destinations import destination
from streamflow.sinks.mirrors import FrameMirror
from streamflow.sinks.views import View, view_for

if TYPE_CHECKING:
    import polars as pl

    from streamflow.dstream.classes import DStream
    from streamflow.dstream.frame_results import BatchFrame
    from streamflow.dstream.frame_windows import EventTimeFrames
    from streamflow.dstream.outputs import SqlOutput
    from streamflow.frames.aggregation import Aggregation
    from streamflow.frames.frame import Frame
    from streamflow.frames.records import Format

type By = str | Sequence[str] | None


class FrameStream:
    """A description, which holds no data. It has no batches until its columns are known."""

    def __init__(self, frames: DStream[Frame], overlaps: bool = False) -> None:
        self._frames = frames
        frames._stream.call.gives_frames = True
        self._overlaps = overlaps  # a row may be in several batches

    def transform(self, f: Callable[[pl.LazyFrame], pl.LazyFrame | pl.DataFrame]) -> FrameStream:
        """Make each batch with `f(frame)`, which gets the whole of it."""
        from streamflow.frames import plans

        step = plans.transformed(user_function("transform", f, "frame"))
        return FrameStream(self._frames._apply(step), self._overlaps)

    def sql(
        self, query: str, /, **tables: FrameStream | pl.DataFrame | pl.LazyFrame | RDD[Any]
    ) -> FrameStream:
        """Make each batch with `query`, in which this stream is the table `self`."""
        from streamflow.frames import plans

        arguments.instance("query", query, str)
        if plans.OWN_TABLE in tables:
            raise ValueError(f"{plans.OWN_TABLE} is this stream; give the table another name")
        streams = {name: t for name, t in tables.items() if isinstance(t, FrameStream)}
        static = {
            n: t.toFrame() if isinstance(t, RDD) else t
            for n, t in tables.items()
            if n not in streams
        }
        step = plans.queried(site := Site.of_caller("sql"), query, list(streams), static)
        if not streams:
            return FrameStream(self._frames._apply(step), self._overlaps)
        others = [stream._frames for stream in streams.values()]
        require_one_slide("sql", self._frames._ssc, [self._frames, *others])
        frames = self._frames._transform(site, partial(_of_all, step), *others)
        return FrameStream(frames, self._overlaps)

    def aggregate(
        self,
        by: By = None,
        *,
        name: str | tuple[str, str] | None = None,
        **aggregates: tuple[str, str],
    ) -> Aggregates:
        """For each key, `its_name=(column, how)` over all rows so far, or over a `window`."""
        from streamflow.frames.aggregation import Aggregation

        if isinstance(name, tuple):  # a column of that name, and no name for the state
            aggregates, name = {"name": name, **aggregates}, None
        return self._aggregate(Site.of_caller("aggregate"), Aggregation.of(by, aggregates), name)

    def window(
        self,
        windowDuration: Duration,
        slideDuration: Duration | None = None,
        *,
        name: str | None = None,
    ) -> FrameStream:
        """Every `slideDuration`, the rows of the last `windowDuration`, oldest first."""
        self._frames._window_ticks(windowDuration, slideDuration)
        return _Window(self, windowDuration, slideDuration, name)

    def eventTimeWindow(
        self,
        window: Sliding,
        time: str,
        maxLateness: Duration = 0,
        *,
        idleTimeout: Duration = IDLE_TIMEOUT,
        maxJump: Duration = MAX_JUMP,
        byPartition: bool = True,
        name: str | None = None,
    ) -> EventTimeFrames:
        """Group rows by the windows that the column `time` lies in, as on a DStream."""
        from streamflow.dstream.frame_windows import EventTimeFrames
        from streamflow.dstream.watermarks import Watermarking

        options = Watermarking(maxLateness, idleTimeout, maxJump, byPartition, 1, name)
        return EventTimeFrames(self._frames, window, time, options)

    def toRecords(self) -> DStream[dict[str, Any]]:
        """A dict for each row."""
        site = Site.of_caller("toRecords")
        return self._computed._apply(records.built_in(site, "flatMap", methodcaller("dicts")))

    def glom(self) -> DStream[pl.DataFrame]:
        """Each batch's frame as one record."""
        site = Site.of_caller("glom")
        return self._computed._apply(records.built_in(site, "map", methodcaller("table")))

    def explain(self) -> None:
        """Print the operators that make this stream, by the stages in which they run."""
        self._frames.explain()

    # Outputs

    def foreachFrame(
        self, func: Callable[[BatchFrame], object] | Callable[[datetime, BatchFrame], object]
    ) -> None:
        """Call `func(frame)` or `func(time, frame)` with each batch. It may be an `async def`."""
        self._for_each("foreachFrame", func)

    def pprint(self, num: int = 10) -> None:
        """Print each batch's time and its first `num` rows."""
        show = partial(print_frame, arguments.integer("num", num, least=0))
        self._for_each("pprint", show)

    def results(self) -> AsyncIterable[BatchFrame]:
        """Every batch, for `async for`. It is an output: the job waits for its consumer."""
        return Frames(self._computed.results())

    def live(self) -> AsyncIterable[BatchFrame]:
        """The newest committed batch each time. A slow reader never holds the job."""
        return Frames(self._computed.live())

    def __aiter__(self) -> AsyncIterator[BatchFrame]:
        """Short for `results()`, in a job that has no other output."""
        return FrameLoop(self._computed.__aiter__())

    def saveAsParquetFiles(
        self, prefix: PathName, suffix: str | None = None, *, storageOptions: Options = None
    ) -> None:
        """Write each batch to the directory `<prefix>-<its time in ms>[.<suffix>]`."""
        where = destination(prefix, suffix, storageOptions)
        self._computed._save_as(Site.of_caller("saveAsParquetFiles"), where, saving.PARQUET)

    def saveAsJsonFiles(self, prefix: PathName, suffix: str | None = None, **options: Any) -> None:
        self.toRecords().saveAsJsonFiles(prefix, suffix, **options)

    def saveToKafka(self, topic: str, servers: str | Sequence[str], **options: Any) -> None:
        self.toRecords().saveToKafka(topic, servers, **options)

    def saveToSql(
        self, database: Any, table: str, upsertKey: By = None, **options: Any
    ) -> SqlOutput:
        return self.toRecords().saveToSql(database, table, upsertKey, **options)

    def _for_each(self, operator: str, function: Callable[..., object]) -> None:
        sink = Callback(operator, function, Sink.retries, Sink.retries_on, frame_of)
        self._frames._program.add_output(operator, self._computed._stream, sink)

    @cached_property
    def _computed(self) -> DStream[Frame]:
        from streamflow.frames import plans

        return self._frames._apply(plans.computed(Site.of_caller("frames")))

    def _aggregate(self, site: Site, how: Aggregation, name: str | None) -> Aggregates:
        from streamflow.frames import plans, running

        frames = self._frames
        if self._overlaps:
            each = frames._apply(plans.on_frames(UserFunction(how.of_batch, site)))
            return Aggregates(each, how, is_running=False)
        start = partial(running.FrameOperator, running.Totals, site, how)
        node = frames._stateful(site, name, start, frames._stream.slide)
        return Aggregates(frames._aspect("contents", node), how, is_running=True)


class ConvertedFrames(FrameStream):
    def rejected(self) -> DStream[Failure]:
        """The records that do not fit. While an output reads them, they stop no job."""
        return self._frames._aspect("failures")


class Aggregates(FrameStream):
    """A row for each key: the key columns, and then the named ones."""

    def __init__(self, frames: DStream[Frame], how: Aggregation, is_running: bool) -> None:
        super().__init__(frames, overlaps=True)  # each batch has all keys
        self._how, self._is_running = how, is_running

    def changes(self, *, name: str | None = None) -> FrameStream:
        """Only the rows that differ from the last batch's. A key that has left has nulls."""
        from streamflow.frames import running

        frames, site = self._frames, Site.of_caller("changes")
        if self._is_running:
            node = frames._stream.parents[0]
        else:
            start = partial(running.FrameOperator, running.LastShown, site, self._how)
            node = frames._stateful(site, name, start, frames._stream.slide)
        return FrameStream(frames._aspect("changes", node))

    def view(self) -> View[Any, dict[str, Any]]:
        """Each key's named columns as of the last commit, for request handlers. It is an output."""
        stream = self._computed._stream
        return view_for(self._frames._program, FrameMirror, stream, stream)


class _Window(FrameStream):
    def __init__(
        self, rows: FrameStream, length: Duration, slide: Duration | None, name: str | None
    ) -> None:
        self._rows, self._durations, self._name = rows, (length, slide), name
        self._overlaps = True

    @cached_property
    def _frames(self) -> DStream[Frame]:  # type: ignore[override]
        return _unless_empty(self._rows._computed.window(*self._durations, name=self._name))

    def _aggregate(self, site: Site, how: Aggregation, name: str | None) -> Aggregates:
        """It keeps each batch's aggregates, and not its rows."""
        from streamflow.frames import plans, running

        parts = self._rows._frames._apply(plans.on_frames(UserFunction(how.parts_of, site)))
        length, slide = parts._window_ticks(*self._durations)
        start = partial(running.PartsWindow, how, length, slide)
        node = parts._stateful(site, name or self._name, start, slide, length)
        merged = _unless_empty(parts._aspect("contents", node))._apply(plans.merged(site, how))
        return Aggregates(merged, how, is_running=False)


def to_frames(
    stream: DStream[Any], format_: Format, schema: Any, delimiter: str, name: str | None
) -> ConvertedFrames:
    extras.require("frames", "toFrames()", "polars")
    from streamflow.frames import conversion

    site, layout = Site.of_caller("toFrames"), conversion.layout_for(format_, schema, delimiter)
    node: Stream
    if layout.is_complete:
        node = Fork(
            [stream._stream],
            stream._stream.slide,
            site,
            partial(conversion.Conversion, site, layout),
        )
    else:
        start = partial(conversion.InferringConversion, site, layout)
        node = stream._stateful(site, name, start, stream._stream.slide)
    return ConvertedFrames(stream._aspect("emitted", node))


def _unless_empty(window: DStream[Frame]) -> DStream[Frame]:
    """As it is until its stream knows its columns."""
    return window._transform(Site.of_caller("window"), lambda _, rdd: rdd if rdd.count() else None)


def _of_all(step: Transformation, _: datetime, *batches: RDD[Frame]) -> RDD[Frame] | None:
    """A stream that is yet to infer its columns has no batch, and nothing can be said with it."""
    if all(batch.getNumPartitions() for batch in batches):
        return batches[0]._apply(step, *batches[1:])
    if any(
        batch.map(lambda frame: frame.table().height).sum()
        for batch in batches
        if batch.getNumPartitions()
    ):
        raise SchemaError(
            "one of its streams has rows, and another no columns yet; give it schema="
        )
    return None

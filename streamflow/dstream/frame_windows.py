"""Event-time windows of frames, and the streams that they make."""

from collections.abc import Mapping
from typing import Any

from streamflow.compute.streams import aspect_of
from streamflow.core import arguments
from streamflow.core.blame import Site
from streamflow.dstream.classes import DStream
from streamflow.dstream.frames import By, FrameStream
from streamflow.dstream.watermarks import Watermarked, Watermarking
from streamflow.frames.aggregation import Aggregation, check_names
from streamflow.frames.event_time import END, START, FrameWindows
from streamflow.operators.event_time.operator import Logic
from streamflow.operators.event_time.shapes import Sliding


class EventTimeFrames:
    def __init__(
        self, frames: DStream[Any], shape: Sliding, column: str, options: Watermarking
    ) -> None:
        if not isinstance(shape, Sliding):
            raise TypeError(f"frames have Tumbling and Sliding windows, but not {shape!r}")
        arguments.instance("time", column, str, "; it names a column")
        nodes = Watermarked(Site.of_caller("eventTimeWindow"), [frames], options)
        self._nodes, self._shape, self._column = nodes, shape, column
        nodes.stand_by(*self._logic(None, {"count": ("*", "count")}))

    def aggregate(self, by: By = None, **aggregates: tuple[str, str]) -> WindowedFrames:
        """Each window once: `window_start`, `window_end`, the keys, and the named columns."""
        node = self._nodes.add(*self._logic(by, aggregates))
        return WindowedFrames(self._nodes.ssc._dstream(aspect_of(node, "emitted")))

    def late(self) -> FrameStream:
        """The rows that came after a window of theirs had been given."""
        return FrameStream(self._nodes.late())

    def _logic(self, by: By, aggregates: Mapping[str, Any]) -> tuple[Logic, str]:
        how = Aggregation.of(by, aggregates)
        check_names([self._column])
        if taken := {START, END} & {*how.by, *aggregates}:
            raise ValueError(f"{min(taken)} is the window's own column; rename yours")
        logic = FrameWindows(self._nodes.site, self._shape, self._column, how)
        return logic, f"{self._shape!r} of frames by {sorted(how.by)}"


class WindowedFrames(FrameStream):
    def changes(self) -> FrameStream:
        """Early results: each window and key that the batch has added to, as it is so far."""
        return FrameStream(self._frames._aspect("changes"))

    def late(self) -> FrameStream:
        """The rows that came after a window of theirs had been given."""
        return FrameStream(self._frames._aspect("failures"))

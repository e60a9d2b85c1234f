"""What every method that makes a source stream needs."""

from typing import TYPE_CHECKING, Any, cast

from streamflow.compute.streams import Input, Stream
from streamflow.context import Context
from streamflow.core import arguments
from streamflow.core.storage import StorageLevel
from streamflow.dstream import DStream, SourceStream
from streamflow.engine.contracts import Receiver, Source
from streamflow.engine.program import Inlet, Program

if TYPE_CHECKING:
    from streamflow.streaming import StreamingContext


class Base:
    sparkContext: Context
    _program: Program

    def _source[S: SourceStream[Any]](
        self,
        stream_class: type[S],
        kind: str,
        connector: Receiver[Any] | Source[Any],
        max_rate: float | None,
        level: StorageLevel = StorageLevel.NONE,
    ) -> S:
        arguments.instance("storageLevel", level, StorageLevel)
        rate = None if max_rate is None else arguments.positive("maxRate", max_rate)
        id_ = self._program.add_input(kind, Inlet(connector, rate, level))
        return stream_class(cast("StreamingContext", self), Input([], 1, id_))

    def _dstream(self, stream: Stream) -> DStream[Any]:
        return DStream(cast("StreamingContext", self), stream)

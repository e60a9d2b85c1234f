"""Spark Streaming's model as an asyncio library."""

from importlib import import_module
from typing import TYPE_CHECKING

from streamflow.compute.hashing import portable_hash
from streamflow.conf import Conf
from streamflow.context import Context
from streamflow.core.errors import (
    BadFileError,
    BadLineError,
    CheckpointError,
    CheckpointInUseError,
    DataLossError,
    DrainTimeoutError,
    JobFullError,
    NotRunningError,
    SchemaError,
    StreamingError,
    WorkerLostError,
)
from streamflow.core.failures import Failure
from streamflow.core.offsets import KafkaRecord, OffsetRange
from streamflow.core.storage import StorageLevel
from streamflow.core.values import ResultIterable
from streamflow.dstream import DStream, KeyedDStream, MapWithStateDStream, PushStream, SourceStream
from streamflow.dstream.frames import FrameStream
from streamflow.listener import StreamingListener
from streamflow.operators.event_time.shapes import Session, Sliding, Tumbling, Window
from streamflow.operators.mapped_state import State
from streamflow.operators.statistics import StatCounter
from streamflow.rdd import RDD, Batch
from streamflow.sinks.views import View
from streamflow.streaming import StreamingContext
from streamflow.variables import Accumulator, AccumulatorParam, Broadcast

__all__ = [
    "RDD",
    "Accumulator",
    "AccumulatorParam",
    "BadFileError",
    "BadLineError",
    "Batch",
    "Broadcast",
    "CheckpointError",
    "CheckpointInUseError",
    "Conf",
    "Context",
    "DStream",
    "DataLossError",
    "DrainTimeoutError",
    "Failure",
    "FrameStream",
    "JobFullError",
    "KafkaRecord",
    "KeyedDStream",
    "MapWithStateDStream",
    "NotRunningError",
    "OffsetRange",
    "PushStream",
    "ResultIterable",
    "SchemaError",
    "Session",
    "Sliding",
    "SourceStream",
    "StatCounter",
    "State",
    "StorageLevel",
    "StreamingContext",
    "StreamingError",
    "StreamingListener",
    "Tumbling",
    "View",
    "Window",
    "WorkerLostError",
    "portable_hash",
]

if not TYPE_CHECKING:  # or a type checker would take any name

    def __getattr__(name: str) -> object:
        if name in ("checkpoint", "monitor", "testing"):
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

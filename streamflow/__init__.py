"""Spark Streaming's model as an asyncio library."""

from streamflow.context import Context
from streamflow.core.errors import BadLineError, CheckpointError, DrainTimeoutError, StreamingError
from streamflow.dstream import DStream
from streamflow.listener import StreamingListener
from streamflow.rdd import RDD, Batch
from streamflow.streaming import StreamingContext

__all__ = [
    "RDD",
    "BadLineError",
    "Batch",
    "CheckpointError",
    "Context",
    "DStream",
    "DrainTimeoutError",
    "StreamingContext",
    "StreamingError",
    "StreamingListener",
]

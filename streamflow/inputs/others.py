"""The methods of a StreamingContext that make streams of anything but files."""

import asyncio
import inspect
import re
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from datetime import datetime
from typing import Any, Literal

from streamflow.core import arguments, extras
from streamflow.core.arguments import Duration
from streamflow.core.lines import MAX_LINE_BYTES
from streamflow.core.offsets import KafkaRecord
from streamflow.core.storage import StorageLevel
from streamflow.dstream import HttpStream, PushStream, ServerStream, SourceStream
from streamflow.engine.contracts import Receiver, Source
from streamflow.inputs.files import FileInputs
from streamflow.rdd import RDD
from streamflow.receivers.lists import ListSource
from streamflow.receivers.queues import IterableReceiver, PushReceiver, QueueReceiver
from streamflow.receivers.sockets import SocketClient, SocketServer

_SPILLS = StorageLevel.MEMORY_AND_DISK_2


class Inputs(FileInputs):
    def pushStream(
        self, *, maxRate: float | None = None, storageLevel: StorageLevel = _SPILLS
    ) -> PushStream[Any]:
        """The records that the program itself sends, with `await stream.send(record)`."""
        return self._source(PushStream, "pushStream", PushReceiver(), maxRate, storageLevel)

    def socketTextStream(
        self,
        hostname: str,
        port: int,
        storageLevel: StorageLevel = _SPILLS,
        *,
        maxLineBytes: int = MAX_LINE_BYTES,
        maxRate: float | None = None,
    ) -> SourceStream[str]:
        """Lines from a TCP server such as `nc -lk`. Connects, and reconnects, with back-off."""
        arguments.instance("hostname", hostname, str, "; the order is (hostname, port)")
        arguments.integer("port", port, most=65535)
        client = SocketClient(hostname, port, arguments.integer("maxLineBytes", maxLineBytes))
        return self._source(SourceStream, "socketTextStream", client, maxRate, storageLevel)

    def socketServerStream(
        self,
        port: int,
        host: str = "127.0.0.1",
        *,
        maxLineBytes: int = MAX_LINE_BYTES,
        maxConnections: int = 1024,
        maxRate: float | None = None,
        storageLevel: StorageLevel = _SPILLS,
    ) -> ServerStream:
        """Lines from TCP clients. Clients past `maxConnections` wait until another has left."""
        arguments.integer("port", port, least=0, most=65535)
        arguments.instance("host", host, str)
        arguments.integer("maxLineBytes", maxLineBytes)
        arguments.integer("maxConnections", maxConnections)
        server = SocketServer(host, port, maxLineBytes, maxConnections)
        return self._source(ServerStream, "socketServerStream", server, maxRate, storageLevel)

    def queueStream[T](
        self,
        rdds: asyncio.Queue[T] | Iterable[RDD[T] | Iterable[T]],
        oneAtATime: bool = True,
        default: RDD[T] | Iterable[T] | None = None,
        *,
        maxRate: float | None = None,
        storageLevel: StorageLevel = _SPILLS,
    ) -> SourceStream[T]:
        """The records of an `asyncio.Queue`; or, from a list, one item as each batch.

        A queue's `task_done` is called at commit, so `await queue.join()` means processed.
        """
        if isinstance(rdds, asyncio.Queue):
            if default is not None or not oneAtATime:
                raise TypeError("oneAtATime and default are for a list of batches, not a Queue")
            return self._source(
                SourceStream, "queueStream", QueueReceiver(rdds), maxRate, storageLevel
            )
        arguments.instance("rdds", rdds, Iterable, "; pass an asyncio.Queue or a list of batches")
        if maxRate is not None:
            raise TypeError(
                "maxRate is for a Queue: each item of a list is one batch, whatever its size"
            )
        as_rdd = self.sparkContext._as_rdd
        batches = [as_rdd("each batch of queueStream", batch) for batch in rdds]
        if batches and not oneAtATime:
            batches = [self.sparkContext.union(batches)]
        source = ListSource(batches, None if default is None else as_rdd("default", default))
        return self._source(SourceStream, "queueStream(list)", source, maxRate)

    def iterStream[T](
        self,
        iterable: AsyncIterable[T] | Callable[[], AsyncIterable[T]],
        *,
        maxRate: float | None = None,
        storageLevel: StorageLevel = _SPILLS,
    ) -> SourceStream[T]:
        """What an async iterable yields. The source ends when the iterable does.

        Given an async generator function, it calls that again after each failure and at each start.
        """
        if not inspect.isasyncgenfunction(iterable):
            remedy = "; or an async generator function. Give a list to queueStream()"
            arguments.instance("iterable", iterable, AsyncIterable, remedy)
        elif not arguments.accepts(iterable, 0):
            raise TypeError(
                f"iterStream() cannot call {iterable!r} without arguments; use partial()"
            )
        receiver = IterableReceiver(iterable)
        return self._source(SourceStream, "iterStream", receiver, maxRate, storageLevel)

    def kafkaStream(
        self,
        topics: str | Iterable[str] | re.Pattern[str],
        servers: str | Iterable[str],
        *,
        startFrom: Literal["earliest", "latest"] | datetime = "earliest",
        groupId: str | None = None,
        skipMissing: bool = False,
        config: Mapping[str, Any] | None = None,
        maxRate: float | None = None,
    ) -> SourceStream[KafkaRecord]:
        """The committed records of `topics`, or of all that a compiled pattern matches.

        Offsets are kept in the checkpoint, and only copied to the group. `config` is librdkafka's.
        """
        extras.require("kafka", "kafkaStream()", "confluent_kafka")
        from streamflow.receivers.kafka import KafkaSource

        app = self.sparkContext.appName
        group = groupId or (f"streamflow-{app}" if app else "streamflow")
        source = KafkaSource(topics, servers, startFrom, group, skipMissing, config or {})
        return self._source(SourceStream, "kafkaStream", source, maxRate)

    def httpStream(
        self,
        port: int | None,
        host: str = "127.0.0.1",
        *,
        token: str | None = None,
        maxBodyBytes: int = 16 * 1024 * 1024,
        timeout: Duration = 2.0,
        maxRate: float | None = None,
        storageLevel: StorageLevel = _SPILLS,
    ) -> HttpStream:
        """The lines or JSON values that are POSTed. With no `port`, mount `stream.app` yourself.

        A request that finds no room within `timeout` is answered 503.
        """
        from streamflow.receivers.http import Admission, HttpServer

        limits = Admission(
            token,
            arguments.integer("maxBodyBytes", maxBodyBytes),
            arguments.seconds("timeout", timeout, least=0),
        )
        server = HttpServer(host, port, limits)
        return self._source(HttpStream, "httpStream", server, maxRate, storageLevel)

    def receiverStream[T](
        self,
        receiver: Receiver[T],
        *,
        maxRate: float | None = None,
        storageLevel: StorageLevel = _SPILLS,
    ) -> SourceStream[T]:
        arguments.connector(
            "receiver", receiver, Receiver, "; subclass streamflow.receivers.Receiver"
        )
        return self._source(SourceStream, "receiverStream", receiver, maxRate, storageLevel)

    def sourceStream[T](
        self, source: Source[T], *, maxRate: float | None = None
    ) -> SourceStream[T]:
        arguments.connector("source", source, Source, "; subclass streamflow.receivers.Source")
        return self._source(SourceStream, "sourceStream", source, maxRate)

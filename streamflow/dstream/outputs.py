"""The outputs of a stream."""

from __future__ import annotations

from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar, overload

from streamflow.compute.streams import Awaited
from streamflow.core import arguments, extras
from streamflow.core.backoff import Errors
from streamflow.core.blame import Site
from streamflow.core.failures import Failure
from streamflow.core.places import Options
from streamflow.dstream.base import Base
from streamflow.engine.contracts import Sink
from streamflow.operators import saving
from streamflow.operators.reading import PathName
from streamflow.rdd import Batch
from streamflow.sinks.callbacks import Callback, print_batch
from streamflow.sinks.destinations import Destination, destination
from streamflow.sinks.files import Files
from streamflow.sinks.live import live_of
from streamflow.sinks.mirrors import BatchMirror
from streamflow.sinks.results import Results, iterate, results_of
from streamflow.sinks.views import View, view_for

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncEngine

    from streamflow.dstream.classes import DStream

T_co = TypeVar("T_co", covariant=True)

type _Errors = type[Exception] | Errors


class SqlOutput:
    def __init__(self, rejected: DStream[Failure]) -> None:
        self._rejected = rejected

    def rejected(self) -> DStream[Failure]:
        """The rows that the database refuses. While an output reads them, they stop no job."""
        return self._rejected


class Outputs(Base[T_co]):
    @overload
    def foreachRDD(
        self, func: Callable[[Batch[T_co]], object], *, retries: int = ..., retryOn: _Errors = ...
    ) -> None: ...
    @overload
    def foreachRDD(
        self,
        func: Callable[[datetime, Batch[T_co]], object],
        *,
        retries: int = ...,
        retryOn: _Errors = ...,
    ) -> None: ...
    def foreachRDD(
        self,
        func: Callable[..., object],
        *,
        retries: int = Sink.retries,
        retryOn: _Errors = Sink.retries_on,
    ) -> None:
        """Call `func(rdd)` or `func(time, rdd)` with each batch. It may be an `async def`.

        After one of the errors in `retryOn`, it is called again with a back-off, `retries` times.
        """
        arguments.integer("retries", retries, least=0)
        sink = Callback("foreachRDD", func, retries, arguments.errors("retryOn", retryOn))
        self._program.add_output("foreachRDD", self._stream, sink)

    def pprint(self, num: int = 10) -> None:
        """Print each batch's time and its first `num` records."""
        show = partial(print_batch, arguments.integer("num", num, least=0))
        self._program.add_output("pprint", self._stream, Callback("pprint", show))

    def saveAsTextFiles(
        self, prefix: PathName, suffix: str | None = None, *, storageOptions: Options = None
    ) -> None:
        """Write each batch to the directory `<prefix>-<its time in ms>[.<suffix>]`."""
        site = Site.of_caller("saveAsTextFiles")
        self._save_as(site, destination(prefix, suffix, storageOptions), saving.text())

    def saveAsJsonFiles(
        self, prefix: PathName, suffix: str | None = None, *, storageOptions: Options = None
    ) -> None:
        """Like `saveAsTextFiles`, with each record as a line of JSON."""
        site = Site.of_caller("saveAsJsonFiles")
        self._save_as(site, destination(prefix, suffix, storageOptions), saving.json_lines(site))

    def saveToKafka(
        self,
        topic: str,
        servers: str | Iterable[str],
        *,
        config: Mapping[str, Any] | None = None,
        name: str | None = None,
    ) -> None:
        """Write each batch in one transaction. A record is a value, or a `(key, value)` tuple."""
        extras.require("kafka", "saveToKafka()", "confluent_kafka")
        from streamflow.sinks.kafka import KafkaSink

        sink = KafkaSink(Site.of_caller("saveToKafka"), topic, servers, config or {})
        self._program.add_saving_output(f"saveToKafka({topic})", self._stream, sink, name)

    def saveToSql(
        self,
        database: str | AsyncEngine,
        table: str,
        upsertKey: str | Sequence[str] | None = None,
        *,
        schema: str | None = None,
        name: str | None = None,
    ) -> SqlOutput:
        """Write each batch's dicts or dataclasses in one transaction, to a table that exists.

        A row is appended, or replaces the one that has the same values in `upsertKey`'s columns.
        """
        extras.require("sql", "saveToSql()", "sqlalchemy", "greenlet")
        from streamflow.sinks.sql import SqlSink

        sink = SqlSink(Site.of_caller("saveToSql"), database, table, schema, upsertKey)
        self._program.add_saving_output(f"saveToSql({table})", self._stream, sink, name)
        refusals = Awaited(
            [self._stream], self._stream.slide, sink.site, sink.writing_early, writes=True
        )
        return SqlOutput(self._ssc._dstream(refusals))

    def saveTo(self, sink: Sink[T_co], *, name: str | None = None) -> None:
        arguments.connector("sink", sink, Sink, "; for a function, use foreachRDD()")
        self._program.add_saving_output("saveTo", self._stream, sink, name)

    def results(self) -> Results[T_co]:
        """Every batch, for `async for`. It is an output: the job waits for its consumer."""
        return results_of(self._program, self._stream)

    def live(self) -> AsyncIterable[Batch[T_co]]:
        """The newest committed batch each time, for any number of `async for` loops.

        A slow one never holds the job: it misses batches, and `batch.skipped` says how many.
        """
        return live_of(self._program, self._stream)

    def view(self) -> View[Any, Any]:
        """The last committed batch, for request handlers to read at any time. It is an output."""
        return view_for(self._program, BatchMirror, self._stream, self._stream)

    def __aiter__(self) -> AsyncIterator[Batch[T_co]]:
        """Short for `results()`, in a job that has no other output."""
        return iterate(self._program, self._stream)

    def _save_as(self, site: Site, where: Destination, form: saving.Form) -> None:
        sink = Files(site, where, form)
        if any(output.name == sink.name for output in self._program.outputs):
            raise ValueError(f"two outputs write to {sink.name}; give each a prefix of its own")
        self._program.add_output(site.operator, self._stream, sink, sink.name)

"""StreamingListener, and the job's events in the shape that PySpark gives them.

There they are Java objects, so each field is a method. Times and delays are in milliseconds, and
-1 where there is none yet.
"""

import socket
from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from streamflow.engine import events


@dataclass(frozen=True, slots=True, repr=False)
class Field[T]:
    value: T

    def __call__(self) -> T:
        return self.value

    def __repr__(self) -> str:
        return repr(self.value)


class Time(NamedTuple):
    milliseconds: Field[int]

    def __str__(self) -> str:
        return f"{self.milliseconds()} ms"


class InputInfo(NamedTuple):
    inputStreamId: Field[int]
    numRecords: Field[int]


class OutputOperationInfo(NamedTuple):
    batchTime: Field[Time]
    id: Field[int]
    name: Field[str]
    description: Field[str]
    startTime: Field[int]
    endTime: Field[int]
    failureReason: Field[str | None]


class BatchInfo(NamedTuple):
    batchId: Field[int]
    batchTime: Field[Time]
    numRecords: Field[int]
    streamIdToInputInfo: Field[dict[int, InputInfo]]
    outputOperationInfos: Field[dict[int, OutputOperationInfo]]
    submissionTime: Field[int]
    processingStartTime: Field[int]
    processingEndTime: Field[int]
    schedulingDelay: Field[int]
    processingDelay: Field[int]
    totalDelay: Field[int]


class ReceiverInfo(NamedTuple):
    streamId: Field[int]
    name: Field[str]
    active: Field[bool]
    location: Field[str]
    executorId: Field[str]
    lastErrorMessage: Field[str]
    lastError: Field[str]
    lastErrorTime: Field[int]


class StreamingEvent(NamedTuple):
    time: Field[int]
    error: Field[BaseException | None]


class ReceiverEvent(NamedTuple):
    receiverInfo: Field[ReceiverInfo]


class BatchEvent(NamedTuple):
    batchInfo: Field[BatchInfo]


class OutputOperationEvent(NamedTuple):
    outputOperationInfo: Field[OutputOperationInfo]


class StreamingListener:
    """Override what you need. Calls come in order, on a thread that is only for listeners."""

    def onStreamingStarted(self, streamingStarted: StreamingEvent) -> None: ...

    def onStreamingStopped(self, streamingStopped: StreamingEvent) -> None: ...

    def onReceiverStarted(self, receiverStarted: ReceiverEvent) -> None: ...

    def onReceiverError(self, receiverError: ReceiverEvent) -> None: ...

    def onReceiverStopped(self, receiverStopped: ReceiverEvent) -> None: ...

    def onBatchSubmitted(self, batchSubmitted: BatchEvent) -> None: ...

    def onBatchStarted(self, batchStarted: BatchEvent) -> None: ...

    def onBatchCompleted(self, batchCompleted: BatchEvent) -> None: ...

    def onOutputOperationStarted(self, outputOperationStarted: OutputOperationEvent) -> None: ...

    def onOutputOperationCompleted(
        self, outputOperationCompleted: OutputOperationEvent
    ) -> None: ...


def tell(listener: StreamingListener, sources: Collection[str], event: events.Event) -> None:
    """Call the method that is named after `event`. A stream's id is its place among `sources`."""
    told: object
    match event:
        case events.BatchFailed() | events.JobDescribed() | events.Pulse():
            return  # PySpark has no such events
        case events.BatchEvent():
            told = BatchEvent(Field(_batch_info(event.batch, list(sources))))
        case events.OutputEvent():
            told = OutputOperationEvent(Field(_output_info(event.batch, event.output)))
        case events.ReceiverEvent():
            told = ReceiverEvent(Field(_receiver_info(event, list(sources))))
        case _:
            told = StreamingEvent(Field(_ms(event.at)), Field(getattr(event, "error", None)))
    getattr(listener, f"on{type(event).__name__}")(told)


def _batch_info(batch: events.BatchInfo, sources: list[str]) -> BatchInfo:
    counts = {sources.index(source): count for source, count in batch.records.items()}
    submitted, started, ended = map(_ms, (batch.submitted, batch.started, batch.ended))
    return BatchInfo(
        Field(batch.batch_id),
        _batch_time(batch),
        Field(sum(counts.values())),
        Field({id_: InputInfo(Field(id_), Field(count)) for id_, count in counts.items()}),
        Field({output.index: _output_info(batch, output) for output in batch.outputs}),
        Field(submitted),
        Field(started),
        Field(ended),
        schedulingDelay=Field(-1 if batch.started is None else started - submitted),
        processingDelay=Field(-1 if batch.ended is None else ended - started),
        totalDelay=Field(-1 if batch.ended is None else ended - submitted),
    )


def _output_info(batch: events.BatchInfo, output: events.OutputInfo) -> OutputOperationInfo:
    return OutputOperationInfo(
        _batch_time(batch),
        Field(output.index),
        Field(output.name),
        Field(f"the output {output.name}"),
        Field(_ms(output.started)),
        Field(_ms(output.ended)),
        Field(None if output.error is None else repr(output.error)),
    )


def _receiver_info(event: events.ReceiverEvent, sources: list[str]) -> ReceiverInfo:
    error = event.error if isinstance(event, events.ReceiverError) else None
    return ReceiverInfo(
        Field(sources.index(event.source)),
        Field(event.source),
        active=Field(isinstance(event, events.ReceiverStarted)),
        location=Field(socket.gethostname()),
        executorId=Field("driver"),
        lastErrorMessage=Field("" if error is None else str(error)),
        lastError=Field("" if error is None else repr(error)),
        lastErrorTime=Field(-1 if error is None else _ms(event.at)),
    )


def _batch_time(batch: events.BatchInfo) -> Field[Time]:
    return Field(Time(Field(_ms(batch.time.timestamp()))))


def _ms(seconds: float | None) -> int:
    return -1 if seconds is None else round(seconds * 1000)

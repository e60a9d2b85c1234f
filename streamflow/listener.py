"""StreamingListener: callbacks for what a job does."""

from streamflow.engine import events


class StreamingListener:
    """Override what you need. Calls come in order, on a thread that is only for listeners."""

    def onEvent(self, event: events.Event) -> None:
        """Called for every event. Passes it to the method that is named after it."""
        getattr(self, f"on{type(event).__name__}")(event)

    def onStreamingStarted(self, streamingStarted: events.StreamingStarted) -> None: ...

    def onStreamingStopped(self, streamingStopped: events.StreamingStopped) -> None: ...

    def onReceiverStarted(self, receiverStarted: events.ReceiverStarted) -> None: ...

    def onReceiverError(self, receiverError: events.ReceiverError) -> None: ...

    def onReceiverStopped(self, receiverStopped: events.ReceiverStopped) -> None: ...

    def onBatchSubmitted(self, batchSubmitted: events.BatchSubmitted) -> None: ...

    def onBatchStarted(self, batchStarted: events.BatchStarted) -> None: ...

    def onBatchCompleted(self, batchCompleted: events.BatchCompleted) -> None: ...

    def onOutputOperationStarted(
        self, outputOperationStarted: events.OutputOperationStarted
    ) -> None: ...

    def onOutputOperationCompleted(
        self, outputOperationCompleted: events.OutputOperationCompleted
    ) -> None: ...

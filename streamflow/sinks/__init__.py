"""The built-in outputs, and what it takes to write one's own."""

from streamflow.engine.contracts import Sink, SinkSession

__all__ = ["Sink", "SinkSession"]

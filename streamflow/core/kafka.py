"""What the Kafka source and sink share."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from streamflow.core import secrets
from streamflow.core.errors import StreamingError

REQUEST_SECONDS = 10.0

# The client reconnects by itself, and says so each time. What lasts is reported by the job.
_client_log = logging.getLogger("streamflow.kafka")
_REFUSED = ("AUTHENTICATION", "AUTHORIZATION", "_SSL")


class Cluster:
    """A user's settings, and the latest trouble of the clients that were made with them."""

    def __init__(
        self, servers: str | Iterable[str], config: Mapping[str, Any], fixed: Iterable[str]
    ) -> None:
        if not isinstance(servers, Iterable) or not servers:
            raise TypeError(f"servers must be 'host:port', or a list of them, not {servers!r}")
        if taken := sorted(config.keys() & {*fixed, "bootstrap.servers"}):
            raise ValueError(f"config cannot set {taken[0]}: the job sets that itself")
        self.servers = servers if isinstance(servers, str) else ",".join(servers)
        secrets.remember(config)
        self._config = config
        self._trouble: KafkaError | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_trouble": None}

    def settings(self, defaults: Mapping[str, Any]) -> dict[str, Any]:
        ours = {"bootstrap.servers": self.servers, "error_cb": self._note, "logger": _client_log}
        return {
            "log_level": 2,
            "reconnect.backoff.max.ms": 2000,
            **ours,
            **defaults,
            **self._config,
        }

    def explain(self, exception: KafkaException, client: Any) -> Exception:
        """A `ConnectionError`, if it may pass."""
        error, self._trouble = exception.args[0], None
        client.poll(0)  # a request only times out; the reason comes by callback
        cause = self._trouble or error
        message = f"Kafka at {self.servers}: {cause.str()}"
        is_for_good = cause.fatal() or any(word in cause.name() for word in _REFUSED)
        return StreamingError(message) if is_for_good else ConnectionError(message)

    def _note(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._trouble = error

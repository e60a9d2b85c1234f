"""What `streamflow run` was told, which goes before what the program says."""

from collections.abc import Callable
from typing import Any

master: str | None = None
checkpoint: str | None = None
event_log: str | None = None
available_now = False
watchers: list[Callable[[Any], None]] = []  # each is given every program that is about to start

has_begun = False  # any job of this process

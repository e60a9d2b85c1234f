"""What `ssc.status()` returns."""

import logging
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal

from streamflow.compute.streams import WatermarkStatus

log = logging.getLogger("streamflow")

type State = Literal["new", "starting", "running", "stopping", "stopped", "failed"]


@dataclass(slots=True)
class SourceStatus:
    received: int = 0
    """Records accepted in this run."""
    pending: int = 0
    """Records accepted and not yet committed."""
    rejected: int = 0
    ended: bool = False
    error: BaseException | None = None
    """What keeps it from receiving, such as a refused connection."""
    restarts: int = 0
    limit: int = 0
    """How many records it may give to one batch, as things stand."""

    def note_rejection(self, source: str, reason: str) -> None:
        """A flood is logged ever more thinly."""
        self.rejected += 1
        if self.rejected <= 100 or self.rejected.bit_count() == 1:
            log.warning("%s rejected input (%d so far): %s", source, self.rejected, reason)


@dataclass(slots=True)
class OutputStatus:
    retries: int = 0
    error: BaseException | None = None
    """What it is trying to get past, or has failed on."""


@dataclass(frozen=True, slots=True)
class JobStatus:
    state: State
    batch_id: int | None = None
    """Of the last committed batch, as is `time`."""
    time: datetime | None = None
    error: BaseException | None = None
    sources: dict[str, SourceStatus] = field(default_factory=dict)
    outputs: dict[str, OutputStatus] = field(default_factory=dict)
    watermarks: dict[str, WatermarkStatus] = field(default_factory=dict)
    """By operator."""
    processing_time: float | None = None
    """Seconds that the last batch took."""
    delay: float | None = None
    """Seconds by which the last batch began late."""
    workers: int = 0
    """How many worker processes or actors it has."""
    workers_lost: int = 0
    """How often it has had to replace some, in this run."""

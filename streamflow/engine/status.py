"""What `ssc.status()` returns."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, TypeAlias

State: TypeAlias = Literal["new", "starting", "running", "stopping", "stopped", "failed"]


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


@dataclass(frozen=True, slots=True)
class JobStatus:
    state: State
    batch_id: int | None = None
    """Of the last committed batch, as is `time`."""
    time: datetime | None = None
    error: BaseException | None = None
    sources: dict[str, SourceStatus] = field(default_factory=dict)

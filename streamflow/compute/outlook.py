"""What a batch knows of its sources besides their records. It is planned, so a replay agrees."""

from collections.abc import Mapping
from datetime import datetime
from typing import NamedTuple

WHOLE = ""
"""The partition of a source that has none, or none that last."""


class Origin(NamedTuple):
    source: str
    partition: str


class Supply(NamedTuple):
    """One source, as the batch leaves it."""

    given: Mapping[str, int] = {}  # records in the batch, by partition
    lasting: frozenset[str] = frozenset()  # the partitions that may get more
    behind: frozenset[str] = frozenset()  # those that hold more than the batch took
    has_ended: bool = False  # no later run will give more to this state either
    is_heard: bool = True  # or it cannot be reached
    listened: float = 0.0  # for so many seconds the job could have heard from it


class Outlook(NamedTuple):
    now: float = 0.0  # on the job's clock
    present: float = 0.0  # nothing that has happened lies after this
    supplies: Mapping[str, Supply] = {}


class Moment(NamedTuple):
    batch_id: int
    tick: int
    time: datetime
    outlook: Outlook = Outlook()

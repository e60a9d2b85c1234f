"""What the events of a watched job carry."""

from typing import Literal, NamedTuple

from streamflow.compute.tracing import Account, Count, Stage
from streamflow.core.blame import Site
from streamflow.engine.status import JobStatus


class Lag(NamedTuple):
    """What waits in a source."""

    amount: int
    unit: str


class Node(NamedTuple):
    id: int
    site: Site
    parents: list[int]
    kind: Literal["source", "operator", "state", "output"]
    name: str  # in the status, if it is there
    counts_records: bool


class Outline(NamedTuple):
    run_id: str
    began: float
    app_name: str | None
    master: str
    interval: float
    available_now: bool
    nodes: list[Node]  # parents first
    origins: dict[str, str]  # by source


class Gauges(NamedTuple):
    status: JobStatus
    lags: dict[str, Lag]
    held: dict[str, int]  # by operator, as of a few seconds ago at most
    saved_bytes: dict[str, int]  # by operator; none without a checkpoint
    waits_for_consumer: bool
    running: tuple[Account, float] | None  # where a batch is just now, and for how many seconds


class Taken(NamedTuple):
    """What a batch took of one source."""

    is_held_back: bool  # it had more
    ranges: list[tuple[str, str, str]]  # some of its partitions, from where, to where
    partitions: int  # that moved


class BatchReport(NamedTuple):
    seconds: dict[Account, float]
    delay: float | None  # of a live job
    counts: dict[int, Count]
    stages: list[Stage]
    inputs: dict[str, Taken]
    last_account: Account
    gauges: Gauges

"""What a job writes down in order to go on after a crash, and the journal of one that does not."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from streamflow.compute.graph import Graph
from streamflow.compute.outlook import Outlook
from streamflow.compute.restoring import Saved
from streamflow.core.blocks import Block
from streamflow.core.clock import Grid
from streamflow.core.lanes import Lane
from streamflow.engine.identity import Identity


class Arrival(NamedTuple):
    """A pushed block, the tick in whose interval it came, and its share of the buffer."""

    tick: int
    block: Block
    weight: int

    @property
    def size(self) -> int:
        """By how much it moves its source's position. A rejection counts too."""
        return len(self.block) or 1

    def split(self, count: int) -> tuple[Arrival, Arrival]:
        head, tail = self.block.split(count)
        weight = self.weight * count // self.size
        return Arrival(self.tick, head, weight), Arrival(self.tick, tail, self.weight - weight)


class SavedAnswer(NamedTuple):
    """An async operator's results, as encoded pieces of each partition; `None` if it had none."""

    operator: str
    signature: int
    partitions: list[list[bytes]] | None


@dataclass(frozen=True, slots=True)
class BatchPlan:
    """Fixes a batch's id, time and records before any output sees them."""

    batch_id: int
    tick: int
    ends: dict[str, Any]  # by source, if it moved: its cut's end
    outlook: Outlook
    answers: tuple[SavedAnswer, ...] = ()


@dataclass(frozen=True, slots=True)
class Progress:
    """How far the job has committed."""

    job_id: str
    grid: Grid
    batches: int = 0  # which is also the next batch's id
    tick: int = 0
    available_now: bool = False  # the latest run was one
    last_input_tick: int | None = None  # or at which a timer fired
    positions: dict[str, Any] = field(default_factory=dict)  # for a receiver, a count of records
    origins: dict[str, str] = field(default_factory=dict)  # what each source read from
    operators: dict[str, Identity] = field(default_factory=dict)
    births: dict[str, int] = field(default_factory=dict)  # the batch with which each state began
    outputs: dict[str, tuple[str, int]] = field(default_factory=dict)  # kind and signature

    def state_name(self, operator: str) -> str:
        """For `discard=`. A state that begins later has another, so the option can be left in."""
        return f"{operator}@{self.births[operator]}"


@dataclass(slots=True)
class Recovered:
    progress: Progress
    plan: BatchPlan | None = None  # of a batch that was begun and not committed
    log: dict[str, list[Arrival]] = field(default_factory=dict)
    state: dict[str, list[bytes]] = field(default_factory=dict)


class Journal(Protocol):
    """Each write is durable, and whole, when it returns."""

    durable: bool
    discardable: Collection[str]
    """What the user has given up: states by `Progress.state_name`, and unfinished batches."""

    async def __aenter__(self) -> Recovered | None:
        """What earlier runs left, if there were any."""

    async def __aexit__(self, *_: object) -> None: ...

    async def log(self, source: str, first: int, arrivals: list[Arrival]) -> None:
        """Keep a receiver's records, numbered from `first`, until a commit has passed them."""

    async def plan(self, plan: BatchPlan) -> None: ...

    def discard(self, operator: str) -> None:
        """Drop an operator's state with the next commit."""

    def stage(self, graph: Graph) -> None:
        """Take what the running batch has changed, for the next commit. It blocks."""

    async def commit(self, progress: Progress) -> None: ...

    async def start_compactions(self, graph: Graph, lane: Lane) -> None:
        """Between batches: snapshot, on `lane`, the state that is due to be written anew."""

    async def await_compactions(self) -> None:
        """Until none needs the workers."""

    def sizes(self) -> dict[str, int]:
        """The bytes that each operator's state takes."""

    async def saved_state(self) -> dict[str, Saved]:
        """As of the last commit."""

    async def settle(self, progress: Progress) -> None:
        """Finish the compactions, given the progress of the last commit."""


class NoJournal:
    """Without a checkpoint, every run is a first start."""

    durable = False
    discardable: Collection[str] = ()

    async def __aenter__(self) -> None: ...

    async def __aexit__(self, *_: object) -> None: ...

    async def log(self, source: str, first: int, arrivals: list[Arrival]) -> None: ...

    async def plan(self, plan: BatchPlan) -> None: ...

    def discard(self, operator: str) -> None: ...

    def stage(self, graph: Graph) -> None: ...

    async def commit(self, progress: Progress) -> None: ...

    async def start_compactions(self, graph: Graph, lane: Lane) -> None: ...

    async def await_compactions(self) -> None: ...

    def sizes(self) -> dict[str, int]:
        return {}

    async def saved_state(self) -> dict[str, Saved]:
        return {}

    async def settle(self, progress: Progress) -> None: ...

"""Plan: the one kind of node that every RDD is made of, and its two simplest forms."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple, Protocol

from streamflow.compute.outlook import Origin
from streamflow.compute.partitioners import Partitioner
from streamflow.compute.steps import Step
from streamflow.compute.task import Ending, Pipe
from streamflow.core.blocks import Partition
from streamflow.core.held import any_lost, held_in
from streamflow.core.storage import StorageLevel


class Stages(Protocol):
    @property
    def is_remote(self) -> bool: ...

    def gather_pipes(self, pipes: list[Pipe]) -> list[Partition]:
        """Compute `pipes` into partitions that are the caller's own."""

    def run[R](self, pipes: Sequence[Pipe], ending: Ending[R]) -> list[R]:
        """Run one stage: a task for each pipe."""

    def glance[R](self, pipes: Sequence[Pipe], ending: Ending[R]) -> list[R]:
        """The same, for an `ending` that needs no worker unless the pipes have steps."""

    def share(self, pipes: list[Pipe]) -> list[Pipe]:
        """Compute `pipes` into ones that can be read any number of times."""


class Recipe(NamedTuple):
    stored: list[Partition] | None
    parents: list[Plan]
    arrange: Callable[..., list[Pipe]]


@dataclass(eq=False, repr=False)
class Plan:
    """`arrange(stages, *the pipes of each parent)` gives its own pipes, and may run stages."""

    name: str
    parents: list[Plan]
    partition_count: int
    arrange: Callable[..., list[Pipe]]
    partitioner: Partitioner | None = None  # by which its pairs are known to lie
    distinct_keys: bool = False
    streaming: bool = False  # made from a stream's batch, so it will not be read for long
    origins: Sequence[Origin | None] = ()  # of each partition's records, if that is known of any

    # For any of these reasons it is computed once, and each reader gets a copy of what is `stored`.
    keep: bool = False
    level: StorageLevel = StorageLevel.NONE
    lent: bool = False  # to user code, which may run an action on it and then use it again
    forgets_parents: bool = False  # once stored, so that they can be freed

    node: int | None = None  # that made it, while a batch is traced
    stored: list[Partition] | None = None
    indexes: dict[Hashable, Plan] = field(default_factory=dict)  # that joins have made of it
    serial: int = field(default_factory=count().__next__)

    def __post_init__(self) -> None:
        self.streaming = self.streaming or any(parent.streaming for parent in self.parents)

    @property
    def is_kept(self) -> bool:
        level = self.level
        return self.keep or self.lent or self.forgets_parents or level.useMemory or level.useDisk

    @property
    def recipe(self) -> Recipe:
        # Read in the reverse order of `store`'s writes, so it is sound whenever that runs.
        arrange, parents = self.arrange, self.parents
        stored = self.stored
        is_redone = stored and not (self.forgets_parents or self.streaming) and any_lost(stored)
        return Recipe(None if is_redone else stored, parents, arrange)

    def store(self, partitions: list[Partition]) -> None:
        self.stored = partitions
        held = held_in(partitions)
        if self.forgets_parents or not (self.parents or held):  # they cannot be computed again
            self.keep, self.parents, self.arrange = True, [], _pipes_of(partitions)
        elif self.level != StorageLevel.NONE and not self.streaming:
            for block in held:
                block.is_spare = True
        else:
            self.keep |= not self.parents

    def release(self) -> None:
        """Drop what was kept at the user's wish."""
        self.level, self.indexes = StorageLevel.NONE, {}
        if not self.is_kept:
            self.stored = None


type Transformation = Callable[..., Plan]  # of one plan or several


def data(
    name: str,
    partitions: list[Partition],
    *,
    keep: bool = False,
    streaming: bool = False,
    origins: Sequence[Origin | None] = (),
) -> Plan:
    """Records that are there already. Unless it is kept, its one reader may change them."""
    arrange = _pipes_of(partitions)
    return Plan(name, [], len(partitions), arrange, keep=keep, streaming=streaming, origins=origins)


def in_place(name: str, parent: Plan, arrange: Callable[..., list[Pipe]], keeps_keys: bool) -> Plan:
    """Each of its partitions is made of the same one of `parent`."""
    partitioner = parent.partitioner if keeps_keys else None
    return Plan(
        name, [parent], parent.partition_count, arrange, partitioner, origins=parent.origins
    )


def narrow(step: Step, keeps_keys: bool = False) -> Transformation:
    def arrange(_: Stages, pipes: list[Pipe]) -> list[Pipe]:
        return [pipe.then(step) for pipe in pipes]

    return lambda parent: in_place(step.function.site.operator, parent, arrange, keeps_keys)


def stand_in(plan: Plan) -> Plan:
    """The same records, in a node that can be kept without keeping `plan`."""
    other = in_place(plan.name, plan, lambda _, pipes: pipes, keeps_keys=True)
    other.indexes = plan.indexes
    return other


def origins_of(plan: Plan) -> Sequence[Origin | None]:
    """One for each partition."""
    return plan.origins or [None] * plan.partition_count


def chained(first: Transformation, *others: Transformation) -> Transformation:
    def transform(*parents: Plan) -> Plan:
        plan = first(*parents)
        for other in others:
            plan = other(plan)
        return plan

    return transform


def _pipes_of(partitions: list[Partition]) -> Callable[[Stages], list[Pipe]]:
    return lambda _: [Pipe(blocks) for blocks in partitions]

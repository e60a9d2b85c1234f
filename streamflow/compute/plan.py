"""The four kinds of node that every RDD is made of."""

from dataclasses import dataclass, field
from typing import Literal, TypeAlias

from streamflow.core.blame import Site, UserFunction
from streamflow.core.blocks import Partition


@dataclass(frozen=True, slots=True)
class Step:
    """A narrow operator. One of kind "partition" maps an iterator to an iterable."""

    kind: Literal["map", "flatMap", "filter", "partition"]
    function: UserFunction


@dataclass(frozen=True, slots=True)
class Fold:
    """How records become one value for each key. Only "reduce" has a function."""

    kind: Literal["reduce", "group", "count"]
    site: Site
    function: UserFunction | None = None
    copies_first: bool = False  # the function may change a first value that other records hold too


@dataclass(eq=False)
class _Node:
    # A kept node is computed once, and each reader gets its own copy of what is `stored`.
    keep: bool = field(default=False, kw_only=True)
    lent: bool = field(default=False, init=False)  # to user code: kept, if an action reads it now
    stored: list[Partition] | None = field(default=None, init=False, repr=False)


@dataclass(eq=False)
class Data(_Node):
    partitions: list[Partition]


@dataclass(eq=False)
class Narrow(_Node):
    parent: "Plan"
    step: Step


@dataclass(eq=False)
class Shuffle(_Node):
    """Pairs with distinct keys, in partitions by the key's hash.

    Each parent partition is folded with `fold`, and `merge` joins the results.
    """

    parent: "Plan"
    fold: Fold
    merge: Fold
    partition_count: int


@dataclass(eq=False)
class Union(_Node):
    parents: list["Plan"]


Plan: TypeAlias = Data | Narrow | Shuffle | Union


def parents_of(plan: Plan) -> list[Plan]:
    match plan:
        case Data():
            return []
        case Union():
            return plan.parents
        case _:
            return [plan.parent]

"""What is done to records: steps, which look at one record or one partition, and folds."""

from dataclasses import dataclass
from typing import Literal

from streamflow.core.blame import Function, Site, UserFunction

type StepKind = Literal[
    "map", "flatMap", "filter", "mapValues", "flatMapValues", "keyBy", "partition"
]


@dataclass(frozen=True, slots=True)
class Step:
    """A narrow operator. One of kind "partition" maps an iterator to an iterable."""

    kind: StepKind
    function: Function
    node: int | None = None  # on which its cost goes, while a batch is traced


@dataclass(frozen=True, slots=True)
class Fold:
    """How records become one value for each key. Only "reduce" has functions."""

    kind: Literal["reduce", "group", "count"]
    site: Site
    function: UserFunction | None = None
    start: UserFunction | None = None  # makes a total out of a key's first value
    copies_first: bool = False  # the function may change a first value that other records hold too


@dataclass(frozen=True, slots=True)
class Merge:
    """The first step after a shuffle: joins the totals that several partitions sent for a key."""

    fold: Fold

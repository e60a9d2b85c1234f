"""Operators that look at one batch. Each checks its arguments and returns a function of plans."""

import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, TypeAlias

from streamflow.compute.plan import Fold, Narrow, Plan, Shuffle, Step
from streamflow.core.blame import Site, UserFunction, user_function

Transformation: TypeAlias = Callable[[Plan], Plan]


def map_records(f: Callable[[Any], Any]) -> Transformation:
    return partial(Narrow, step=Step("map", user_function("map", f, "record")))


def flat_map(f: Callable[[Any], Iterable[Any]]) -> Transformation:
    return partial(Narrow, step=Step("flatMap", user_function("flatMap", f, "record")))


def filter_records(f: Callable[[Any], object]) -> Transformation:
    return partial(Narrow, step=Step("filter", user_function("filter", f, "record")))


def map_partitions(f: Callable[[Iterator[Any]], Iterable[Any]]) -> Transformation:
    return partial(Narrow, step=Step("partition", user_function("mapPartitions", f, "iterator")))


def reduce_by_key(function: UserFunction, partition_count: int) -> Transformation:
    is_pure = function.call in (operator.add, max, min, _keep_first)
    fold = Fold("reduce", function.site, function, copies_first=not is_pure)
    return partial(Shuffle, fold=fold, merge=fold, partition_count=partition_count)


def first_by_key(site: Site, partition_count: int) -> Transformation:
    return reduce_by_key(UserFunction(_keep_first, site), partition_count)


def group_by_key(site: Site, partition_count: int) -> Transformation:
    merge = Fold("reduce", site, UserFunction(operator.iadd, site))
    return partial(Shuffle, fold=Fold("group", site), merge=merge, partition_count=partition_count)


def count_by_value(partition_count: int) -> Transformation:
    site = Site.of_caller("countByValue")
    merge = Fold("reduce", site, UserFunction(operator.add, site))
    return partial(Shuffle, fold=Fold("count", site), merge=merge, partition_count=partition_count)


def count() -> Transformation:
    """One record: the number of records."""
    site = Site.of_caller("count")
    count_each = Step("partition", UserFunction(_count_under_one_key, site))
    add_up = reduce_by_key(UserFunction(operator.add, site), 1)
    drop_key = Step("map", UserFunction(operator.itemgetter(1), site))
    return lambda plan: Narrow(add_up(Narrow(plan, count_each)), drop_key)


def _count_under_one_key(records: Iterator[Any]) -> list[tuple[None, int]]:
    return [(None, sum(1 for _ in records))]


def _keep_first(first: Any, _: Any) -> Any:
    return first

"""Operators that make one record for each key of a batch."""

import operator
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from streamflow.compute.partitioners import Partitioner, Partitioning
from streamflow.compute.plan import Transformation, chained
from streamflow.compute.shuffle import shuffle
from streamflow.compute.steps import Fold
from streamflow.core.blame import Site, UserFunction, user_function
from streamflow.core.values import ResultIterable, copy_value
from streamflow.operators import records


def reduce_by_key(function: UserFunction, partitioner: Partitioning) -> Transformation:
    fold = _reducing(function)
    return shuffle(function.site, partitioner, fold, fold)


def combine_by_key(
    create: Callable[[Any], Any],
    merge_value: Callable[[Any, Any], Any],
    merge_totals: Callable[[Any, Any], Any],
    partitioner: Partitioning,
    name: str = "combineByKey",
) -> Transformation:
    start = user_function(name, create, "value")
    fold = replace(_reducing(user_function(name, merge_value, "total", "value")), start=start)
    merge = _reducing(user_function(name, merge_totals, "total", "other_total"))
    return shuffle(start.site, partitioner, fold, merge)


def aggregate_by_key(
    zero: Any,
    merge_value: Callable[[Any, Any], Any],
    merge_totals: Callable[[Any, Any], Any],
    partitioner: Partitioning,
    name: str,
) -> Transformation:
    create = partial(from_zero, merge_value, copy_value(zero))
    return combine_by_key(create, merge_value, merge_totals, partitioner, name)


def first_by_key(site: Site, partitioner: Partitioning) -> Transformation:
    return reduce_by_key(UserFunction(_keep_first, site), partitioner)


def lists_by_key(site: Site, partitioner: Partitioning) -> Transformation:
    merge = Fold("reduce", site, UserFunction(operator.iadd, site))
    return shuffle(site, partitioner, Fold("group", site), merge)


def group_by_key(site: Site, partitioner: Partitioning) -> Transformation:
    wrap = records.built_in(site, "mapValues", ResultIterable)
    return chained(lists_by_key(site, partitioner), wrap)


def count_by_value(site: Site, partitioner: Partitioning) -> Transformation:
    merge = _reducing(UserFunction(operator.add, site))
    return shuffle(site, partitioner, Fold("count", site), merge)


def distinct(site: Site, partitioner: Partitioning) -> Transformation:
    return chained(count_by_value(site, partitioner), records.keys(site))


def reduce(function: UserFunction) -> Transformation:
    """One record, or none if there were none."""
    site = function.site
    return chained(
        records.under_one_key(site), reduce_by_key(function, Partitioner(1)), records.values(site)
    )


def _reducing(function: UserFunction) -> Fold:
    is_pure = function.call in (operator.add, max, min, _keep_first)
    return Fold("reduce", function.site, function, copies_first=not is_pure)


def from_zero(merge_value: Callable[[Any, Any], Any], zero: Any, value: Any) -> Any:
    return merge_value(copy_value(zero), value)


def _keep_first(first: Any, _: Any) -> Any:
    return first

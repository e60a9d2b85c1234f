"""Context: where RDDs are computed."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

from streamflow.compute.plan import Data
from streamflow.compute.scheduler import Scheduler
from streamflow.core import arguments
from streamflow.core.blocks import RecordBlock, split_evenly
from streamflow.executors.local import LocalExecutor
from streamflow.rdd import RDD

T = TypeVar("T")


class Context:
    """The counterpart of `SparkContext`. A process may have any number of them.

    `"local"` computes in this process. `"local[N]"` does too, in N partitions by default.
    """

    def __init__(self, master: str = "local", appName: str | None = None) -> None:
        arguments.instance("master", master, str, "; pass 'local'")
        if not (match := re.fullmatch(r"local(?:\[([1-9]\d*|\*)\])?", master)):
            raise ValueError(f"master must be 'local', 'local[N]' or 'local[*]', not {master!r}")
        parallelism = (os.cpu_count() or 1) if match[1] == "*" else int(match[1] or 1)
        self.master = master
        self.appName = appName
        self._scheduler = Scheduler(LocalExecutor(parallelism))

    @property
    def defaultParallelism(self) -> int:
        return self._scheduler.parallelism

    def parallelize(self, c: Iterable[T], numSlices: int | None = None) -> RDD[T]:
        runs = split_evenly(list(c), self._partition_count(numSlices, "numSlices"))
        return RDD(self, Data([[RecordBlock(run)] for run in runs], keep=True))

    def _as_rdd(self, name: str, records: RDD[T] | Iterable[T]) -> RDD[T]:
        if isinstance(records, RDD):
            return records
        if isinstance(records, str | bytes | Mapping) or not isinstance(records, Iterable):
            raise TypeError(f"{name} must be an RDD or a list of records, not {records!r}")
        return self.parallelize(records)

    def _partition_count(self, asked: int | None, name: str = "numPartitions") -> int:
        return self.defaultParallelism if asked is None else arguments.integer(name, asked)

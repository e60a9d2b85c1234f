"""The executor that runs tasks in this process."""

from collections import defaultdict
from collections.abc import Sequence
from typing import TypeVar

from streamflow.compute.task import Shelf, Task

R = TypeVar("R")


class LocalExecutor:
    """Runs tasks one after another on the calling thread. Nothing is pickled."""

    def __init__(self, parallelism: int) -> None:
        self.parallelism = parallelism
        self._shelves: defaultdict[int, Shelf] = defaultdict(dict)

    def run(self, tasks: Sequence[Task[R]]) -> list[R]:
        return [task.run(self._shelves[index]) for index, task in enumerate(tasks)]

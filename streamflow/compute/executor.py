"""Where tasks run."""

from collections.abc import Callable, Iterable, Sequence
from typing import Protocol

from streamflow.core.held import HeldBlock


class Executor(Protocol):
    """Places tasks and moves their bytes. It knows nothing about operators. Its methods block."""

    is_remote: bool
    """Tasks are pickled, the blocks in their results stay on workers, and workers may be lost."""

    @property
    def size(self) -> int:
        """How many tasks it runs at once."""

    def run[R](self, tasks: Sequence[Callable[[], R]], deliver: bool = False) -> list[R]:
        """Run a stage. A task goes where its blocks are; without any, task n goes to worker n.

        To `deliver` is to have the results' blocks here.
        """

    def copy(self, blocks: Iterable[HeldBlock]) -> None:
        """Bring the bytes of these blocks to the driver."""

    def prepare(self, cargo: object) -> None:
        """Raise if it cannot be sent. A class or function becomes known to workers by its name."""

    def hire(self, job: object) -> None:
        """A job begins: start the workers."""

    def dismiss(self, job: object) -> None:
        """A job has ended."""

    def grow(self, size: int, job: object) -> None:
        """Have at least so many workers. Raise if another job is using them."""

    def shrink(self, size: int) -> None:
        """Have at most so many."""

    def stop(self) -> None:
        """End the workers, once no job has them. A later task starts others."""


def resize(executor: Executor, size: int) -> None:
    """While no job has the workers."""
    executor.grow(size, None)
    executor.shrink(size)

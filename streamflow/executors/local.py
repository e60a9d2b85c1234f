"""The executor that runs tasks in this process."""

from collections.abc import Callable, Iterable, Sequence

from streamflow.compute import tracing
from streamflow.core.held import HeldBlock


class LocalExecutor:
    """Runs tasks one after another on the calling thread. Nothing is pickled."""

    is_remote = False
    size = 1

    def run[R](self, tasks: Sequence[Callable[[], R]], deliver: bool = False) -> list[R]:
        return tracing.stage(lambda calls: [call() for call in calls], tasks)

    def copy(self, blocks: Iterable[HeldBlock]) -> None: ...

    def prepare(self, cargo: object) -> None: ...

    def hire(self, job: object) -> None: ...

    def dismiss(self, job: object) -> None: ...

    def grow(self, size: int, job: object) -> None: ...

    def shrink(self, size: int) -> None: ...

    def stop(self) -> None: ...

"""Objects that are kept on the executor: one for each partition, or for each worker."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from streamflow.compute.executor import Executor
from streamflow.compute.task import Pipe
from streamflow.core.held import Box, any_lost, home_of


class Shelved[S]:
    """The objects go with it."""

    def __init__(self, executor: Executor, boxes: list[Box[S]]) -> None:
        self._executor = executor
        self._boxes = boxes
        self._first: list[Callable[[S], object]] = []

    @classmethod
    def of(cls, executor: Executor, makers: Sequence[Callable[[], S]]) -> Shelved[S]:
        return cls(executor, executor.run([partial(_boxed, make) for make in makers]))

    def feed[R](self, inputs: Sequence[Any], method: Callable[..., R], *args: Any) -> list[R]:
        """Call `method(shelved, its input, *args)` for each partition."""
        return self._run(method, [(each, *args) for each in inputs])

    def call[R](self, method: Callable[..., R], *args: Any) -> list[R]:
        """Call `method(shelved, *args)` for each partition."""
        return self._run(method, [args] * len(self._boxes))

    def feed_nearest[R](self, pipes: list[Pipe], method: Callable[..., R], *args: Any) -> list[R]:
        """For objects that are all alike: each pipe goes to the one where its blocks are."""
        boxes, by_home = self._boxes, {home_of([box]): box for box in self._boxes}
        nearest = (
            by_home.get(home_of(p.blocks), boxes[n % len(boxes)]) for n, p in enumerate(pipes)
        )
        calls = zip(nearest, pipes, strict=True)
        return self._executor.run([partial(_call, [], method, box, (p, *args)) for box, p in calls])

    def survivors(self) -> Shelved[S]:
        return Shelved(self._executor, [box for box in self._boxes if not any_lost([[box]])])

    def __len__(self) -> int:
        return len(self._boxes)

    def tell(self, method: Callable[[S], object]) -> None:
        """Like `call`, but a worker hears of it only with the next, which saves a round trip."""
        if self._executor.is_remote:
            self._first.append(method)
        else:
            self.call(method)

    def _run[R](self, method: Callable[..., R], arguments: list[tuple[Any, ...]]) -> list[R]:
        first, self._first = self._first, []
        calls = zip(self._boxes, arguments, strict=True)
        return self._executor.run([partial(_call, first, method, box, a) for box, a in calls])


def _boxed[S](make: Callable[[], S]) -> Box[S]:
    return Box(make())


def _call[S, R](
    first: list[Callable[[S], object]], method: Callable[..., R], box: Box[S], args: Any
) -> R:
    for earlier in first:
        earlier(box.content)
    return method(box.content, *args)

"""What a receiver, a replayable source and a sink must do. The built-in ones use nothing more."""

from __future__ import annotations

import logging
import sys
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from streamflow.core.blocks import Block, RecordBlock, count_records, from_partition
from streamflow.core.errors import CheckpointError
from streamflow.core.weights import weigh

if TYPE_CHECKING:
    from streamflow.compute.executor import Executor
    from streamflow.core.backoff import Errors
    from streamflow.engine.intake import Intake
    from streamflow.rdd import Batch


log = logging.getLogger("streamflow")


class Limit(NamedTuple):
    """What is left of a source's share of a batch."""

    records: int
    bytes: int


NO_LIMIT = Limit(sys.maxsize, sys.maxsize)


class Span(NamedTuple):
    """Of a partition. `start` is `None` if nothing of it has been read."""

    start: Any
    end: Any


class _Connector:
    origin = ""
    """What it reads from, such as a path. With it, a restart notices sources that were swapped."""

    async def open(self) -> None:
        """Acquire resources at each start of the job. An error here fails the start."""

    async def close(self) -> None:
        """Release them, however the job ends. It is not cancelled, so it must be quick."""


class Receiver[T](_Connector, ABC):
    """A source that pushes records, and cannot give them a second time."""

    restarts_on: Errors = (Exception,)
    """After one of these, `receive` is called again, with a back-off."""

    @abstractmethod
    async def receive(self, intake: Intake[T]) -> None:
        """Push records until there are no more. Cancelled when the job stops.

        An error that is not in `restarts_on` fails the job, once that has processed what it has.
        """

    async def receive_available(self, intake: Intake[T]) -> None:
        """Push only what has arrived already, and return.

        Called when a stop has cancelled `receive`, and in its place by `run(availableNow=True)`.
        """
        if not intake.stopping:
            log.warning("%s holds no records to run availableNow on", intake.source)

    def committed(self, count: int, recovered: int) -> None:
        """The next `count` records that were pushed in this run are fully processed.

        So are `recovered` more, which an earlier run had left in the checkpoint.
        """


class Source[T](_Connector, ABC):
    """A source that can be read again from a position.

    A position is any value but `None` that pickles and compares with `==`. The job keeps one for
    each partition, and forgets it once the partition is no longer listed.
    """

    bounded = False
    """The source has ended once every listed partition has been read to its end."""

    partitions_per_batch: int | None = None
    """How many partitions one batch may read from."""

    takes_partitions_in_order = False
    """The first partition may fill a batch. Otherwise they share it."""

    has_backlog = True
    """What a batch leaves unread is there already, and is not what later intervals will bring."""

    retries_on: Errors = (ConnectionError, TimeoutError)
    """After one of these the job goes on without this source, and asks again at the next tick."""

    lag_unit = ""
    """Of `lag`, such as "records". Without one, no lag is shown."""

    has_checkpoint = False
    """Set before `open`."""

    blocks_are_partitions = False
    """Each block that `read` returns becomes one partition of the batch's RDD."""

    _turn = 0
    _workers: Executor | None = None  # set before `open`, for a source that has them read

    rejects_bad_input = False
    """Set once the program has asked for `rejected()`. Until then bad input had better raise."""

    @abstractmethod
    async def partitions(self, final: bool) -> Mapping[str, Any]:
        """Each partition's name and end position, in the order to read them.

        With `final`, the job will not ask again: count in a record that might yet grow.
        """

    @abstractmethod
    async def read(
        self, partition: str, start: Any, end: Any, limit: Limit
    ) -> tuple[Sequence[T] | Sequence[Block], Any]:
        """Records from `start` (`None` at first) towards `end`, and the position after them.

        Stop at `limit`, or sooner; a batch reads each partition once. To replay a batch, `end` is
        a position that this method returned, and the records must be the same. Among blocks, a
        `Rejection` stands for bad input.
        """

    async def first_positions(self, ends: Mapping[str, Any]) -> Mapping[str, Any]:
        """Where to begin on the job's very first start, for partitions not to be read whole."""
        return {}

    def has_more(self, position: Any, end: Any) -> bool:
        return bool(position != end)

    def may_grow(self, end: Any) -> bool:
        """Whether the partition with this end may get more, so that a watermark waits for it."""
        return True

    def lag(self, position: Any, end: Any) -> int:
        """About how much lies between `position`, which is `None` at first, and `end`."""
        return max(0, int(end - (position or 0)))

    def committed(self, positions: Mapping[str, Any]) -> None:
        """All before these is processed for good. It is also told where a run begins."""

    async def read_next(
        self, spans: Mapping[str, Span], limit: Limit
    ) -> tuple[list[Block], dict[str, Any]]:
        """A batch, and the new position of each partition that moved.

        Override this and `read_again` if all partitions are best read at once, and set each
        block's `partition`.
        """
        blocks: list[Block] = []
        moved: dict[str, Any] = {}
        names = list(spans)
        if not self.takes_partitions_in_order:  # or with too little to share, the last would starve
            self._turn = (self._turn + 1) % len(names) if limit.records < len(names) else 0
            names = names[self._turn :] + names[: self._turn]
        for index, name in enumerate(names):
            if min(limit) <= 0 or len(moved) == self.partitions_per_batch:
                break
            rivals = 1 if self.takes_partitions_in_order else len(names) - index
            share = Limit(-(-limit.records // rivals), -(-limit.bytes // rivals))
            records, reached = await self.read(name, *spans[name], share)
            blocks += (read := from_partition(name, _as_blocks(records)))
            limit = Limit(limit.records - count_records(read), limit.bytes - sum(map(weigh, read)))
            if reached != spans[name].start:
                moved[name] = reached
        return blocks, moved

    async def read_again(self, spans: Mapping[str, Span]) -> list[Block]:
        """The batch for which `read_next` gave these ends."""
        blocks: list[Block] = []
        for name, (start, end) in spans.items():
            while start != end:
                records, reached = await self.read(name, start, end, NO_LIMIT)
                if reached == start:
                    raise CheckpointError(
                        f"the unfinished batch cannot be replayed: {name!r} no longer holds the "
                        f"range from {start or 'its start'} to {end}"
                    )
                blocks += from_partition(name, _as_blocks(records))
                start = reached
        return blocks

    def holds_back(self, position: Any) -> bool:
        """Whether reading stopped at `position` only because the next record might yet grow.

        A job without a checkpoint reads such a partition once more when it stops.
        """
        return False


def _as_blocks(records: Sequence[Any]) -> list[Block]:
    is_plain = records and not isinstance(records[0], Block)
    return [RecordBlock(list(records))] if is_plain else list(records)


@dataclass(frozen=True, slots=True)
class SinkSession:
    """A batch is identified for good by `job_id`, `name` and its `batchId`."""

    job_id: str
    name: str
    run_sync: Callable[..., Awaitable[Any]]
    """`await run_sync(function, *args)` makes a call on the job's thread, off the event loop."""


class Sink[T](ABC):
    """An output. Every sink stages a batch, then every sink commits it, then the job does."""

    retries_on: Errors = (ConnectionError, TimeoutError)
    """After one of these from `stage` or `commit`, the batch is staged again, with a back-off."""

    retries = 6

    origin = ""
    """What it writes to. With it, a restart in mid-batch notices outputs that were swapped."""

    _stages_on_workers = False

    async def open(self, session: SinkSession) -> int | None:
        """Get ready. A sink that records what it has committed returns the last such batch id."""
        return None

    @abstractmethod
    async def stage(self, batch: Batch[T]) -> None:
        """Do the work, where possible without showing it yet."""

    async def commit(self, batch_id: int) -> None:
        """Show what was staged. After a crash the same batch comes again: that must be harmless."""

    def committed(self, batch_id: int) -> None:
        """The job has committed the batch too, so it will not come again."""

    async def close(self) -> None:
        """Release resources, however the job ends. It is not cancelled, so it must be quick."""

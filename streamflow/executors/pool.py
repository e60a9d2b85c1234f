"""The executor for workers of any kind: places tasks, moves blocks, and replaces the dead."""

import logging
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from streamflow.compute import tracing
from streamflow.core.blocks import Block
from streamflow.core.errors import StreamingError, WorkerLostError
from streamflow.core.held import HeldBlock
from streamflow.executors.courier import Courier, Order
from streamflow.executors.fleet import Fleet
from streamflow.executors.packing import Packed, Packer
from streamflow.executors.seats import Handle, Seat
from streamflow.executors.wire import Loader, Token

log = logging.getLogger("streamflow")

_LOST = "records were lost with the worker that held them"


class Pool:
    """Workers start at the first need, and end with `stop` or with the pool's last reference."""

    is_remote = True

    def __init__(self, fleet: Fleet, size: int | None) -> None:
        self._fleet = fleet
        self._size = size
        self._seats: list[Seat] = []
        self._roster = threading.RLock()
        self._packer = Packer(fleet.wrap, partial(_release, self._seats))
        itself: Any = weakref.ref(self)  # or a cycle would keep its workers
        self._courier = Courier(self._packer, self._seats, lambda *made: Handle(itself(), *made))
        self._jobs: set[object] = set()
        self._stops_after_jobs = False
        weakref.finalize(self, _kill, self._seats)

    @property
    def size(self) -> int:
        if self._size is None:
            self._size = self._fleet.default_size()
        return self._size

    def run[R](self, tasks: Sequence[Callable[[], R]], deliver: bool = False) -> list[R]:
        return tracing.stage(partial(self._run, deliver=deliver), tasks)

    def _run[R](self, tasks: Sequence[Callable[[], R]], deliver: bool) -> list[R]:
        if not tasks:
            return []
        seats = self._staff()
        packed = [self._packer.task(task) for task in tasks]
        places = [self._place(task, seats, number) for number, task in enumerate(packed)]
        shares: defaultdict[Seat, list[Packed]] = defaultdict(list)
        for seat, task in zip(places, packed, strict=True):
            shares[seat].append(task)
        moving = (b for seat in shares for t in shares[seat] for b in t.blocks if b.home != seat)
        self._export([block for block in moving if not block.has_parcel], deliver=False)
        outcomes = self._courier.exchange(
            {seat: Order(share) for seat, share in shares.items()}, deliver
        )
        results = {seat: iter(results) for seat, results in outcomes.items()}
        return [next(results[seat]) for seat in places]

    def copy(self, blocks: Iterable[HeldBlock]) -> None:
        handles = [block for block in blocks if isinstance(block, Handle) and not block.is_copied]
        for handle in handles:
            if handle.has_parcel:
                handle.parcel = self._fleet.unwrap(handle.parcel)
        self._export([handle for handle in handles if not handle.is_copied], deliver=True)

    def read(self, handle: Handle) -> Block:
        self.copy([handle])
        block: Block = Loader(handle.parcel, self._packer.original).load()[0]
        return block

    def prepare(self, cargo: object) -> None:
        self._packer.cargo(cargo)

    def hire(self, job: object) -> None:
        with self._roster:
            self._jobs.add(job)
            seats = list(self._seats)
        self._greet(seats)  # to find out which have died while they were idle
        self._staff()

    def dismiss(self, job: object) -> None:
        with self._roster:
            self._jobs.discard(job)
            if self._jobs:
                return
            if self._stops_after_jobs:
                self.stop()
            for seat in self._seats:
                if seat.lock.acquire(blocking=False):
                    if seat.owes_reply:  # it may be stuck in a function of the job's
                        seat.kill()
                    seat.lock.release()
            seats = [seat for seat in self._seats if seat.releases]
        self._greet(seats)  # so that the job's state is freed now

    def grow(self, size: int, job: object) -> None:
        with self._roster:
            if self._jobs - {job}:
                raise StreamingError("other jobs use these workers; give each job its own Context")
            if self._seats and size > len(self._seats):
                self._seats += map(Seat, self._fleet.start(size - len(self._seats)))
            self._size = max(size, len(self._seats))

    def shrink(self, size: int) -> None:
        with self._roster:
            self._retire(size)
            self._size = min(size, self.size)

    def stop(self) -> None:
        with self._roster:
            self._stops_after_jobs = bool(self._jobs)
            if not self._jobs:
                self._retire(0)

    def _staff(self) -> list[Seat]:
        with self._roster:
            seats = self._seats
            if not seats:
                seats += map(Seat, self._fleet.start(self.size))
            if vacant := [index for index, seat in enumerate(seats) if not seat.is_alive]:
                for index, link in zip(vacant, self._fleet.start(len(vacant)), strict=True):
                    seats[index] = Seat(link)
            return list(seats)

    def _greet(self, seats: list[Seat]) -> None:
        idle = [s for s in seats if s.is_alive and not (s.owes_reply or s.lock.locked())]
        with suppress(WorkerLostError):
            self._courier.exchange(dict.fromkeys(idle, Order()), deliver=False)

    def _retire(self, staying: int) -> None:
        """What only the others hold, and cannot be computed again, comes to the driver first."""
        leaving = {seat for seat in self._seats[staying:] if seat.is_alive and not seat.owes_reply}
        for seat in leaving:
            held = (
                h
                for h in list(self._courier.handles)
                if not (h.is_spare or h.is_fixed or h.is_lost)
            )
            try:
                self.copy([handle for handle in held if (handle.home or handle.sender) is seat])
            except Exception as error:
                log.warning("records are lost with a worker that leaves: %r", error)
        _kill(self._seats[staying:])
        del self._seats[staying:]

    def _place(self, task: Packed, seats: list[Seat], number: int) -> Seat:
        records: Counter[Any] = Counter()
        for block in task.blocks:
            if block.pool is not self:
                raise StreamingError("an RDD of another Context cannot be used with this one")
            if block.is_lost:
                raise WorkerLostError(_LOST)
            if block.is_fixed:
                return block.home  # type: ignore[no-any-return]
            records.update(dict.fromkeys(block.holders, block.count))
        usual = seats[number % len(seats)]
        return max([usual, *(seat for seat in records if seat.is_alive)], key=records.__getitem__)

    def _export(self, handles: list[Handle], deliver: bool) -> None:
        """Give each a parcel."""
        by_home: defaultdict[Any, list[Handle]] = defaultdict(list)
        for handle in dict.fromkeys(handles):
            by_home[handle.home].append(handle)
        if None in by_home:
            raise WorkerLostError(_LOST)
        self._courier.exchange(
            {seat: Order(exports=held) for seat, held in by_home.items()}, deliver
        )


def _release(seats: list[Seat], token: Token) -> None:
    for seat in list(seats):
        if token in seat.has:
            seat.releases.append(token)


def _kill(seats: list[Seat]) -> None:
    for seat in seats:
        seat.kill()

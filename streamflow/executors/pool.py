"""The executor for workers of any kind: places tasks, moves blocks, and replaces the dead."""

import logging
import threading
import weakref
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import count
from typing import Any, NamedTuple, TypeVar

from streamflow.compute import tracing
from streamflow.core.blocks import Block
from streamflow.core.errors import StreamingError, WorkerLostError
from streamflow.core.held import HeldBlock
from streamflow.core.lanes import give_way
from streamflow.executors.fleet import Fleet
from streamflow.executors.packing import Packed, Packer
from streamflow.executors.seats import Handle, Seat
from streamflow.executors.surroundings import Surroundings
from streamflow.executors.wire import Loader, Reply, Request, Token

R = TypeVar("R")

log = logging.getLogger("streamflow")

_LOST = "records were lost with the worker that held them"


class WorkerTraceback(Exception):
    """The cause of an error that was raised in a worker."""


class _Order(NamedTuple):
    tasks: Sequence[Packed] = ()
    exports: Sequence[Handle] = ()


class Pool:
    """Workers start at the first need, and end with `stop` or with the pool's last reference."""

    is_remote = True

    def __init__(self, fleet: Fleet, size: int | None) -> None:
        self._fleet = fleet
        self._size = size
        self._seats: list[Seat] = []
        self._roster = threading.RLock()
        self._packer = Packer(fleet.wrap, partial(_release, self._seats))
        self._handles = weakref.WeakSet[Handle]()
        self._numbers = count()
        self._jobs: set[object] = set()
        self._stops_after_jobs = False
        weakref.finalize(self, _kill, self._seats)

    @property
    def size(self) -> int:
        if self._size is None:
            self._size = self._fleet.default_size()
        return self._size

    def run(self, tasks: Sequence[Callable[[], R]], deliver: bool = False) -> list[R]:
        return tracing.stage(partial(self._run, deliver=deliver), tasks)

    def _run(self, tasks: Sequence[Callable[[], R]], deliver: bool) -> list[R]:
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
        outcomes = self._exchange({seat: _Order(share) for seat, share in shares.items()}, deliver)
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
            self._exchange(dict.fromkeys(idle, _Order()), deliver=False)

    def _retire(self, staying: int) -> None:
        """What only the others hold, and cannot be computed again, comes to the driver first."""
        leaving = {seat for seat in self._seats[staying:] if seat.is_alive and not seat.owes_reply}
        for seat in leaving:
            held = (h for h in list(self._handles) if not (h.is_spare or h.is_fixed or h.is_lost))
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
        self._exchange({seat: _Order(exports=held) for seat, held in by_home.items()}, deliver)

    def _exchange(self, orders: Mapping[Seat, _Order], deliver: bool) -> dict[Seat, list[Any]]:
        """It waits for every worker, so that none is still at work when an error is raised."""
        replies: dict[Seat, Reply] = {}
        errors: list[BaseException] = []
        with ExitStack() as locks:
            for seat in sorted(orders, key=id):
                while not seat.lock.acquire(timeout=0.05):
                    give_way()
                locks.callback(seat.lock.release)
            asked = []
            for seat, order in orders.items():
                try:
                    seat.drop_late_reply()
                    seat.send(self._request(seat, order, deliver))
                    asked.append(seat)
                except WorkerLostError as error:
                    errors.append(error)
            for seat in asked:
                try:
                    replies[seat] = seat.receive()
                except WorkerLostError as error:
                    errors.append(error)
        results = {seat: self._open(seat, orders[seat], replies[seat], errors) for seat in replies}
        if errors:
            try:
                raise errors[0]
            finally:
                errors.clear()  # or the error's traceback would hold the error
        return results

    def _request(self, seat: Seat, order: _Order, deliver: bool) -> Request:
        packer, seats = self._packer, list(self._seats)
        known = [packed for packed in packer.introductions.copy().values() if order.tasks]
        needed = [
            packer.cargo(c) for task in (*order.tasks, *known) for c in packer.all_cargo(task)
        ]
        introductions, arrivals = (
            {packed.token: packed.parcel for packed in group if packed.token not in seat.has}
            for group in (known, needed)
        )
        seat.has.update(introductions, arrivals)
        for block in (block for task in order.tasks for block in task.blocks):
            if seat not in block.holders:
                block.holders.append(seat)
                arrivals[block.token] = block.parcel
        releases = [seat.releases.popleft() for _ in range(len(seat.releases))]
        seat.has.difference_update(releases)
        before, seat.surroundings = seat.surroundings, Surroundings.here()
        return Request(
            next(self._numbers),
            (seats.index(seat) if seat in seats else -1, len(seats) or 1),
            None if seat.surroundings == before else seat.surroundings,
            releases,
            list(introductions.items()),
            list(arrivals.items()),
            [task.parcel for task in order.tasks],
            deliver,
            [handle.token for handle in order.exports],
        )

    def _open(
        self, seat: Seat, order: _Order, reply: Reply, errors: list[BaseException]
    ) -> list[Any]:
        handles = {made.token: Handle(self, seat, made) for made in reply.made}
        self._handles.update(handles.values())
        for handle, parcel in zip(order.exports, reply.exports, strict=False):
            handle.parcel, handle.sender = parcel, seat
        original = self._packer.original
        loader = Loader(reply.outcome, lambda t: handles[t] if t in handles else original(t))
        results, failure, news = loader.load()
        for token, item in news:
            original(token)._hear(item)
        if failure:
            error, fields, text = failure
            vars(error).update(fields)
            error.__cause__ = WorkerTraceback(f"in the worker:\n{text.rstrip()}")
            errors.append(error)
        return results  # type: ignore[no-any-return]


def _release(seats: list[Seat], token: Token) -> None:
    for seat in list(seats):
        if token in seat.has:
            seat.releases.append(token)


def _kill(seats: list[Seat]) -> None:
    for seat in seats:
        seat.kill()

"""One round of requests to workers, and their replies."""

import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from itertools import count
from typing import Any, NamedTuple

from streamflow.core.errors import WorkerLostError
from streamflow.core.lanes import give_way
from streamflow.executors.packing import Packed, Packer
from streamflow.executors.seats import Handle, Seat
from streamflow.executors.surroundings import Surroundings
from streamflow.executors.wire import Loader, Made, Reply, Request


class WorkerTraceback(Exception):
    """The cause of an error that was raised in a worker."""


class Order(NamedTuple):
    tasks: Sequence[Packed] = ()
    exports: Sequence[Handle] = ()


class Courier:
    """With an order, it brings a worker whatever that lacks for it. `seats` is the pool's list."""

    def __init__(
        self, packer: Packer, seats: list[Seat], new_handle: Callable[[Seat, Made], Handle]
    ) -> None:
        self._packer, self._seats, self._new_handle = packer, seats, new_handle
        self._numbers = count()
        self.handles = weakref.WeakSet[Handle]()

    def exchange(self, orders: Mapping[Seat, Order], deliver: bool) -> dict[Seat, list[Any]]:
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

    def _request(self, seat: Seat, order: Order, deliver: bool) -> Request:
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
        self, seat: Seat, order: Order, reply: Reply, errors: list[BaseException]
    ) -> list[Any]:
        handles = {made.token: self._new_handle(seat, made) for made in reply.made}
        self.handles.update(handles.values())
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

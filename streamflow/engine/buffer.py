"""A receiver's bounded buffer: its blocks from when they are accepted until they are committed."""

import math
from collections import deque
from itertools import islice
from typing import Any

from streamflow.core.blocks import Block, RecordBlock
from streamflow.core.signal import Signal
from streamflow.engine.journal import Arrival
from streamflow.engine.status import SourceStatus
from streamflow.engine.ticker import Ticker
from streamflow.engine.weights import ALLOWANCE, weigh, weigh_record

_BLOCKS_PER_BATCH = 256  # at least, so that a batch can be cut close to its limit
_WEIGH_EVERY = 31  # of the records that take time to weigh; a prime, to miss no regular pattern


class Buffer:
    """Holds two batches' worth, so that one fills while the other is processed.

    Blocks are numbered in order of arrival. `first` is the number of the oldest one here.
    """

    def __init__(
        self, batch_bytes: int, ticker: Ticker, changed: Signal, first: int, logged: list[Arrival]
    ) -> None:
        self._batch_bytes = batch_bytes
        self._block_bytes = batch_bytes // _BLOCKS_PER_BATCH
        self._ticker = ticker
        self._changed = changed
        self._arrivals = deque(logged)
        self._weight = sum(arrival.weight for arrival in logged)
        self._loose: list[Any] = []  # records of the block that is still open
        self._loose_weight = 0
        self._loose_tick = 0
        self._record_weight = ALLOWANCE
        self.first = first
        self.overflowed = False  # it has been full, and not empty since
        self.status = SourceStatus(pending=sum(len(arrival.block) for arrival in logged))

    @property
    def end(self) -> int:
        """The number that the block after the newest one, even if that is still open, will get."""
        return self.first + len(self._arrivals) + bool(self._loose)

    def has_room(self) -> bool:
        return self._weight < 2 * self._batch_bytes

    def has_full_batch(self) -> bool:
        return self._weight >= self._batch_bytes

    def oldest_tick(self) -> int | None:
        self._seal()
        return self._arrivals[0].tick if self._arrivals else None

    def tick_of_full_batch(self) -> int:
        """The tick by which one batch's worth had come, or all that there is."""
        return self._arrivals[self.end_of_batch(math.inf) - self.first - 1].tick

    def add_record(self, record: Any) -> None:
        opens_block = not self._loose or self._loose_tick <= self._ticker.reached
        if opens_block:
            self._seal()
            self._loose_tick = self._ticker.reached + 1
        if type(record) in (str, bytes):
            self._loose_weight += len(record) + ALLOWANCE
        else:
            if self.status.received % _WEIGH_EVERY == 0 or opens_block:
                self._record_weight = weigh_record(record)
            self._loose_weight += self._record_weight
        self._loose.append(record)
        self.status.received += 1
        self.status.pending += 1
        if self._loose_weight > self._block_bytes:
            self._seal()
            self._changed.notify()
        elif opens_block:
            self._changed.notify()

    def add_block(self, block: Block) -> None:
        self._seal()
        self._append(Arrival(self._ticker.reached + 1, block, weigh(block)))
        self.status.received += len(block)
        self.status.pending += len(block)
        self._changed.notify()

    def since(self, number: int) -> list[Arrival]:
        self._seal()
        newest_first = islice(reversed(self._arrivals), self.end - number)
        return list(newest_first)[::-1]

    def until(self, end: int) -> list[Block]:
        return [arrival.block for arrival in islice(self._arrivals, end - self.first)]

    def end_of_batch(self, tick: float) -> int:
        self._seal()
        end, room = self.first, self._batch_bytes
        for arrival in self._arrivals:
            if arrival.tick > tick or room <= 0:
                break
            end, room = end + 1, room - arrival.weight
        return end

    def release(self, end: int) -> None:
        while self.first < end:
            arrival = self._arrivals.popleft()
            self._weight -= arrival.weight
            self.status.pending -= len(arrival.block)
            self.first += 1
        self.overflowed &= bool(self._arrivals)
        self._changed.notify()

    def _seal(self) -> None:
        if self._loose:
            self._append(Arrival(self._loose_tick, RecordBlock(self._loose), self._loose_weight))
            self._loose, self._loose_weight = [], 0

    def _append(self, arrival: Arrival) -> None:
        self._arrivals.append(arrival)
        self._weight += arrival.weight
        self.overflowed |= not self.has_room()

"""The senders who wait for room in a buffer, in the order in which they came."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, Literal

from streamflow.core.signal import Signal
from streamflow.engine.buffer import Buffer

type Outcome = Literal["accepted", "timed out", "closed"]

_SENDERS_PER_TURN = 64


class WaitingSenders:
    """It hands their records in for them, so that the outcome is settled in one step."""

    def __init__(self, buffer: Buffer, changed: Signal, is_closed: Callable[[], bool]) -> None:
        self._buffer = buffer
        self._changed = changed
        self._is_closed = is_closed
        self._waiting: OrderedDict[asyncio.Future[Outcome], list[Any]] = OrderedDict()

    def try_to_hand_in(self, records: list[Any]) -> bool:
        if self._waiting or self._buffer.room() <= 0:
            return False
        self._buffer.add_records(records)
        return True

    async def hand_in(self, records: list[Any], timeout: float | None) -> Outcome:
        loop = asyncio.get_running_loop()
        turn: asyncio.Future[Outcome] = loop.create_future()
        timer = None if timeout is None else loop.call_later(timeout, _settle, turn, "timed out")
        self._waiting[turn] = records
        if len(self._waiting) == 1:
            self._buffer.note_fullness()
        try:
            return await turn
        finally:
            self._waiting.pop(turn, None)
            if timer:
                timer.cancel()

    async def serve(self) -> None:
        """Until it is closed."""
        waiting, buffer, is_closed = self._waiting, self._buffer, self._is_closed
        try:
            while True:
                await self._changed.until(lambda: is_closed() or (waiting and buffer.room() > 0))
                if is_closed():
                    return
                for _ in range(_SENDERS_PER_TURN):
                    if waiting and buffer.room() > 0:
                        turn, records = waiting.popitem(last=False)
                        if _settle(turn, "accepted"):
                            buffer.add_records(records)
                if waiting:
                    buffer.note_fullness()
                await asyncio.sleep(0)
        finally:
            for turn in waiting:
                _settle(turn, "closed")


def _settle(turn: asyncio.Future[Outcome], outcome: Outcome) -> bool:
    if turn.done():
        return False
    turn.set_result(outcome)
    return True

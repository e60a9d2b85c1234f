"""Trying again, after waits that grow."""

import asyncio
import random
from collections.abc import Awaitable, Callable, Iterator
from itertools import islice

from streamflow.core.errors import WorkerLostError

type Errors = tuple[type[Exception], ...]

FIRST_SECONDS = 0.1
LONGEST_SECONDS = 5.0

_dice = random.Random()  # the host may have seeded the shared one


def delays(longest: float = LONGEST_SECONDS) -> Iterator[float]:
    delay = FIRST_SECONDS
    while True:
        yield delay
        delay = min(2 * delay, longest)


async def retrying[T](
    attempt: Callable[[], Awaitable[T]],
    retries: int,
    on: Errors,
    before_retry: Callable[[Exception], None] = lambda _: None,
) -> T:
    """The waits are in real time, whatever the job's clock: they are for the world outside."""
    for delay in islice(delays(), retries):
        try:
            return await attempt()
        except WorkerLostError:  # only computing the batch again can help
            raise
        except on as error:
            before_retry(error)
        await asyncio.sleep(delay * _dice.uniform(0.75, 1))  # or all that failed return together
    return await attempt()

"""mapAsync and its kin: users' coroutines, on an event loop."""

import asyncio
import inspect
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

from streamflow.compute.streams import Answerer
from streamflow.core.arguments import is_async
from streamflow.core.backoff import retrying
from streamflow.core.blame import UserFunction
from streamflow.core.blocks import chunks
from streamflow.core.concurrency import RECORDS_PER_TURN, map_concurrently, map_in_turns
from streamflow.core.errors import StreamingError
from streamflow.core.failures import describe
from streamflow.core.values import copy_value, copy_values
from streamflow.operators.trying import Failed

type Call = Callable[[Any], Awaitable[Any]]
type Resource = Callable[[], Any] | AbstractAsyncContextManager[Any]
type Opener = Callable[[Calls], AbstractAsyncContextManager[Answerer]]


class _WrongKindOfFunction(BaseException):
    """No retry could mend it, and it is no record's failure: so it passes them by."""


@dataclass(frozen=True, slots=True)
class Calls:
    """How a function is to be awaited."""

    function: UserFunction
    concurrency: int
    timeout: float | None
    retries: int
    resource: Resource | None

    def open_share(self, open_: Opener, workers: int) -> AbstractAsyncContextManager[Answerer]:
        """For one of `workers`, which divide the concurrency."""
        return open_(replace(self, concurrency=max(1, self.concurrency // workers)))

    @asynccontextmanager
    async def for_records(self, keeps_failures: bool) -> AsyncIterator[Answerer]:
        async with self._opened() as call:
            call = self._timed(call if is_async(self.function.call) else partial(_awaited, call))
            if self.retries or keeps_failures:
                call = self._retried(partial(_on_copy, call))
            if keeps_failures:
                call = partial(_or_failure, call)

            async def answer(partitions: list[list[Any]], _: int) -> list[list[Any]]:
                if len(partitions) == 1:
                    return [await self._map(call, partitions[0])]
                results = iter(await self._map(call, [*chain.from_iterable(partitions)]))
                return [list(islice(results, len(records))) for records in partitions]

            yield answer

    @asynccontextmanager
    async def for_partitions(self, size: int | None) -> AsyncIterator[Answerer]:
        async with self._opened() as call:
            call = self._timed(partial(_listed, call))
            if self.retries:
                call = self._retried(partial(_on_copies, call))

            async def answer(partitions: list[list[Any]], _: int) -> list[list[Any]]:
                cut = [list(chunks(iter(part), size)) if size else [part] for part in partitions]
                results = iter(await self._map(call, [*chain.from_iterable(cut)]))
                return [[*chain.from_iterable(islice(results, len(lists)))] for lists in cut]

            yield answer

    @asynccontextmanager
    async def _opened(self) -> AsyncIterator[Call]:
        function = self.function.call
        async with AsyncExitStack() as resources:
            if self.resource is None:
                yield function
                return
            with self.function.site.blaming():
                opened = await resources.enter_async_context(await _made(self.resource))
            yield lambda item: function(item, opened)

    async def _map(self, call: Call, items: list[Any]) -> list[Any]:
        site = self.function.site
        try:
            return await map_concurrently(call, items, self.concurrency, site.blame)
        except _WrongKindOfFunction as misuse:
            raise TypeError(f"{site} {misuse}") from None

    def _timed(self, call: Call) -> Call:
        async def within_timeout(item: Any) -> Any:
            try:
                async with asyncio.timeout(self.timeout) as deadline:
                    return await call(item)
            except TimeoutError as error:
                if deadline.expired():
                    raise TimeoutError(f"no result within {self.timeout:g} s") from error.__cause__
                raise

        return partial(_uncancelled, call if self.timeout is None else within_timeout)

    def _retried(self, call: Call) -> Call:
        if not self.retries:
            return call
        return lambda item: retrying(partial(call, item), self.retries, (Exception,))


async def _made(resource: Resource) -> AbstractAsyncContextManager[Any]:
    made: Any = resource if isinstance(resource, AbstractAsyncContextManager) else resource()
    if inspect.isawaitable(made) and not isinstance(made, AbstractAsyncContextManager):
        made = await made
    if not isinstance(made, AbstractAsyncContextManager):
        raise TypeError(
            f"resource= must give something for `async with`, not {made!r}; open and close it in "
            "a function under @contextlib.asynccontextmanager"
        )
    return made


async def _uncancelled(call: Call, item: Any) -> Any:
    try:
        return await call(item)
    except asyncio.CancelledError as error:
        if (task := asyncio.current_task()) and task.cancelling():
            raise
        raise StreamingError("the function awaited something that was cancelled") from error


def _awaited(call: Callable[[Any], Any], item: Any) -> Awaitable[Any]:
    if not inspect.isawaitable(result := call(item)):
        kind = type(result).__name__
        raise _WrongKindOfFunction(f"needs an async function, but this one returned a plain {kind}")
    return result


async def _listed(call: Callable[[Any], Any], records: list[Any]) -> list[Any]:
    result = call(records)
    if not inspect.isasyncgen(result):
        result = await _awaited(lambda _: result, records)
    if isinstance(result, AsyncIterable):
        listed = []
        async for record in result:
            listed.append(record)
            if len(listed) % RECORDS_PER_TURN == 0:
                await asyncio.sleep(0)
        return listed
    if not isinstance(result, Iterable):
        raise _WrongKindOfFunction(
            f"needs a function that yields or returns records, not {result!r}"
        )
    return list(result)


# Each try gets a copy: one that failed may have changed its argument.


def _on_copy(call: Call, record: Any) -> Awaitable[Any]:
    return call(copy_value(record))


async def _on_copies(call: Call, records: list[Any]) -> Any:
    return await call(await map_in_turns(copy_values, records))


async def _or_failure(call: Call, record: Any) -> Any:
    try:
        return await call(record)
    except Exception as error:
        return Failed(record, describe(error))

"""The operators for functions that wait, or that may fail."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable
from contextlib import AbstractAsyncContextManager
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from streamflow.compute.streams import Awaited, Fork, aspect_of
from streamflow.core import arguments
from streamflow.core.arguments import Duration
from streamflow.core.blame import Site, UserFunction, any_function, user_function
from streamflow.core.failures import Failure
from streamflow.dstream.base import Base
from streamflow.operators import trying
from streamflow.operators.awaiting import Calls, Opener, Resource

if TYPE_CHECKING:
    from streamflow.dstream.classes import DStream

T_co = TypeVar("T_co", covariant=True)


class Fallible(Base[T_co]):
    def mapAsync[U](
        self,
        f: Callable[[T_co], Awaitable[U]] | Callable[[T_co, Any], Awaitable[U]],
        concurrency: int = 64,
        timeout: Duration | None = None,
        retries: int = 0,
        resource: Resource | None = None,
    ) -> DStream[U]:
        """`await f(record)` for each record, `concurrency` at a time, keeping their order.

        Each try has `timeout`, and one that fails is followed by up to `retries` more. With a
        `resource`, such as `httpx.AsyncClient`, the job opens one and calls `f(record, it)`.
        If there are workers, each opens one, and `f` runs there.
        """
        calls = _calls("mapAsync", f, "record", concurrency, timeout, retries, resource)
        return self._awaited(calls, partial(Calls.for_records, keeps_failures=False))

    def mapPartitionsAsync[U](
        self,
        f: Callable[..., Awaitable[Iterable[U]] | AsyncIterable[U]],
        concurrency: int = 64,
        timeout: Duration | None = None,
        retries: int = 0,
        resource: Resource | None = None,
        *,
        chunkSize: int | None = None,
    ) -> DStream[U]:
        """Like `mapAsync`, for an `f` that takes a list of records and returns or yields records.

        The list is a whole partition, even an empty one; or, with `chunkSize`, up to so many.
        """
        calls = _calls("mapPartitionsAsync", f, "records", concurrency, timeout, retries, resource)
        size = None if chunkSize is None else arguments.integer("chunkSize", chunkSize)
        return self._awaited(calls, partial(Calls.for_partitions, size=size))

    def tryMap[U](self, f: Callable[[T_co], U]) -> tuple[DStream[U], DStream[Failure]]:
        """What `f` returns, and a `Failure` for each record on which it raises."""
        function = user_function("tryMap", f, "record")
        return self._apply(trying.attempts(function))._sorted(function.site)

    def tryMapAsync[U](
        self,
        f: Callable[[T_co], Awaitable[U]] | Callable[[T_co, Any], Awaitable[U]],
        concurrency: int = 64,
        timeout: Duration | None = None,
        retries: int = 0,
        resource: Resource | None = None,
    ) -> tuple[DStream[U], DStream[Failure]]:
        """Like `mapAsync`, with a `Failure` for each record whose last try failed or timed out."""
        calls = _calls("tryMapAsync", f, "record", concurrency, timeout, retries, resource)
        outcomes = self._awaited(calls, partial(Calls.for_records, keeps_failures=True))
        return outcomes._sorted(calls.function.site)

    def _awaited(self, calls: Calls, open_: Opener) -> DStream[Any]:
        site, stream = calls.function.site, self._stream
        node = Awaited([stream], stream.slide, site, partial(open_, calls))
        if not isinstance(calls.resource, AbstractAsyncContextManager | None):
            node.on_workers = UserFunction(partial(calls.open_share, open_), site)
        return self._ssc._dstream(node)

    def _sorted(self, site: Site) -> tuple[DStream[Any], DStream[Failure]]:
        fork = Fork([self._stream], self._stream.slide, site, trying.Sorter)
        dstream = self._ssc._dstream
        return dstream(aspect_of(fork, "emitted")), dstream(aspect_of(fork, "failures"))


def _calls(
    operator: str,
    f: Callable[..., Any],
    parameter: str,
    concurrency: int,
    timeout: Duration | None,
    retries: int,
    resource: Resource | None,
) -> Calls:
    parameters = [parameter] if resource is None else [parameter, "resource"]
    function = any_function(operator, f, *parameters)
    if parameter == "record" and inspect.isasyncgenfunction(f):
        raise TypeError(
            f"{operator}() needs a function that returns; for yield, see mapPartitionsAsync()"
        )
    if not (resource is None or callable(resource)):
        remedy = "; pass a class or function that makes one, such as httpx.AsyncClient"
        arguments.instance("resource", resource, AbstractAsyncContextManager, remedy)
    return Calls(
        function,
        arguments.integer("concurrency", concurrency),
        None if timeout is None else arguments.seconds("timeout", timeout),
        arguments.integer("retries", retries, least=0),
        resource,
    )

"""The actions that hand over an RDD's records: to the caller, to a function, or to files."""

from __future__ import annotations

import asyncio
import inspect
import sys
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Mapping
from functools import partial
from itertools import islice
from random import Random
from typing import TYPE_CHECKING, Any, TypeVar

from streamflow.compute.task import Pipe, count_pipe
from streamflow.core import arguments, extras
from streamflow.core.blame import Site, user_function
from streamflow.core.blocks import Partition
from streamflow.core.held import held_in
from streamflow.core.lanes import paced, run_in_thread, slices
from streamflow.core.values import copy_value
from streamflow.operators import records, saving
from streamflow.operators.reading import PathName, local_path
from streamflow.rdd.base import Base

if TYPE_CHECKING:
    import polars as pl

T_co = TypeVar("T_co", covariant=True)


class Actions(Base[T_co]):
    def collect(self) -> list[T_co]:
        collected: list[T_co] = []
        for blocks in self._act(self.context._scheduler.collect):
            for block in blocks:
                collected += block
        return collected

    def collectAsMap[K: Hashable, V](self: Actions[tuple[K, V]]) -> dict[K, V]:
        return dict(paced(self.collect()))

    def toFrame(self, schema: Mapping[str, Any] | None = None) -> pl.DataFrame:
        """The records, which are dicts or tuples, as a Polars frame."""
        extras.require("frames", "toFrame()", "polars")
        from streamflow.frames.conversion import records_as_table

        return records_as_table(self.collect(), schema)

    def toLocalIterator(self, prefetchPartitions: bool = False) -> Iterator[T_co]:
        """The records, computed a partition at a time."""
        scheduler, ready = self.context._scheduler, list[list[Pipe]]()

        def partition(index: int) -> Partition:
            pipes = ready.pop() if ready else self._pipes()  # anew, if a worker was lost
            (blocks,) = scheduler.collect([pipes[index]])
            ready.append(pipes)
            return blocks

        for index in range(self.getNumPartitions()):
            yield from paced(*scheduler.persevere(partial(partition, index)))

    def count(self) -> int:
        return sum(self._act(partial(self.context._scheduler.glance, ending=count_pipe)))

    def take(self, num: int) -> list[T_co]:
        """The first `num` records. Computes no more of the last stage than it needs."""
        arguments.integer("num", num, least=0)
        scheduler = self.context._scheduler

        def take_from(pipes: list[Pipe]) -> list[T_co]:
            taken: list[T_co] = []
            for pipe in pipes:
                is_here = all(block.is_copied for block in held_in([pipe.blocks]))
                run = scheduler.glance if is_here else scheduler.run
                if len(taken) < num:
                    taken += run([pipe], partial(_take, num - len(taken)))[0]
            return taken

        return self._act(take_from)

    def first(self) -> T_co:
        if not (taken := self.take(1)):
            raise ValueError("first() needs a record, but the RDD is empty")
        return taken[0]

    def isEmpty(self) -> bool:
        return not self.take(1)

    def takeSample(self, withReplacement: bool, num: int, seed: int | None = None) -> list[T_co]:
        """`num` records in random order; without replacement, at most all of them."""
        arguments.integer("num", num, least=0)
        dice, every = Random(seed), self.collect()
        if withReplacement and every:
            return [copy_value(record) for record in dice.choices(every, k=num)]
        return dice.sample(every, min(num, len(every)))

    def lookup[K: Hashable, V](self: Actions[tuple[K, V]], key: K) -> list[V]:
        def values(pairs: Iterator[tuple[K, V]]) -> list[V]:
            return [pair[1] for pair in pairs if pair[0] == key]

        return self._apply(
            records.built_in(Site.of_caller("lookup"), "partition", values)
        ).collect()

    def foreach(self, f: Callable[[T_co], object]) -> None:
        site = user_function("foreach", f, "record").site
        self._apply(records.built_in(site, "map", partial(_call, f))).count()

    def foreachPartition(self, f: Callable[[Iterator[T_co]], object]) -> None:
        site = user_function("foreachPartition", f, "iterator").site
        self._apply(records.built_in(site, "partition", partial(_exhaust, f))).count()

    def saveAsTextFile(self, path: PathName, compressionCodecClass: str | None = None) -> None:
        """Make the directory `path`, with a line for each record and a file for each partition."""
        self._save("saveAsTextFile", path, saving.text(compressionCodecClass))

    def saveAsPickleFile(self, path: PathName, batchSize: int = 10) -> None:
        """Make the directory `path`, for `Context.pickleFile` to read."""
        self._save("saveAsPickleFile", path, saving.PICKLES)

    # Off the event loop. Cancelling one abandons the computation.

    async def collectAsync(self) -> list[T_co]:
        return await run_in_thread(self.collect)

    async def countAsync(self) -> int:
        return await run_in_thread(self.count)

    async def takeAsync(self, num: int) -> list[T_co]:
        return await run_in_thread(self.take, num)

    async def foreachAsync(self, f: Callable[[T_co], Any]) -> None:
        """Call a plain `f` off the loop, or await an async one on it, a record after another."""
        site = Site.of_caller("foreachAsync")
        if not (callable(f) and arguments.is_async(f)):
            user_function("foreachAsync", f, "record")
            await self._apply(records.built_in(site, "map", partial(_call, f))).countAsync()
            return
        for part in slices([await self.collectAsync()]):
            for record in part:
                try:
                    await f(record)
                except Exception as error:
                    site.blame(error, record)
                    raise
            await asyncio.sleep(0)  # `f` may never wait

    def _save(self, name: str, path: PathName, form: saving.Form) -> None:
        site, scheduler = Site.of_caller(name), self.context._scheduler
        target = local_path(path).absolute()
        scheduler.persevere(partial(saving.save, site, scheduler, self._plan, target, form))


def _take(count: int, pipe: Pipe) -> list[Any]:
    count = min(count, sys.maxsize)
    if pipe.steps:
        return list(islice(pipe, count))
    return [copy_value(record) for record in islice(Pipe(pipe.blocks), count)]  # not whole blocks


def _call(function: Callable[[Any], object], argument: Any) -> object:
    result = function(argument)
    if result is not None and inspect.iscoroutine(result):
        result.close()
        raise TypeError("nothing would await this call; pass an async def itself to foreachAsync()")
    return result


def _exhaust(function: Callable[[Any], object], part: Iterator[Any]) -> tuple[()]:
    if isinstance(result := _call(function, part), Iterator):  # a generator has not run yet
        deque(result, maxlen=0)
    return ()

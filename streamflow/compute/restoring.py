"""An operator's saved state, on its way to the workers that will hold it."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from streamflow.compute.deltas import (
    Table,
    decode_table,
)
from streamflow.compute.executor import Executor
from streamflow.core.cargo import Cargo, named_in
from streamflow.core.errors import CheckpointError


@dataclass(eq=False)
class Saved(Cargo):
    """An operator's blobs, and what to add to the error if they do not load."""

    owner: str
    blobs: list[bytes]
    advice: str = ""

    def load(self) -> Table:
        """All of it, here."""
        return _load(self, 1, list, lambda _, table: table, 0)

    def deal_out[R](
        self,
        executor: Executor,
        count: int,
        numbers_of: Callable[[list[Any]], list[int]],
        take: Callable[[int, Table], R],
    ) -> list[R]:
        """Each of `count` workers keeps the keys whose number, modulo that, is its own."""
        for definition in named_in(self.blobs) if executor.is_remote else ():
            with suppress(Exception):  # its name may be there by chance
                executor.prepare(definition)
        load = partial(_load, self, count, numbers_of, take)
        return executor.run([partial(load, index) for index in range(count)])


def _load[R](
    saved: Saved,
    count: int,
    numbers_of: Callable[[list[Any]], list[int]],
    take: Callable[[int, Table], R],
    index: int,
) -> R:
    def are_ours(keys: list[Any]) -> list[bool]:
        return [number % count == index for number in numbers_of(keys)]

    try:
        table = decode_table(saved.blobs, saved.owner, wanted=are_ours if count > 1 else None)
        return take(index, table)
    except CheckpointError as error:
        raise CheckpointError(f"{error}\n{saved.advice}".rstrip()) from error

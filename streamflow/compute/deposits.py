"""Blobs that workers write to a store themselves."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Deposit:
    """A blob that a worker has written to the store itself, and no commit names yet."""

    place: str
    size: int

    def __len__(self) -> int:
        return self.size


type Blob = bytes | Deposit
type Depot = Callable[[bytes], Blob]

"""Where a checkpoint's blobs are kept."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping

from streamflow.core.errors import CheckpointError


class Store(ABC):
    """Named blobs, with one writer at a time."""

    @abstractmethod
    async def open(self) -> None:
        """Become the writer, or raise `CheckpointError` if there is one."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    async def names(self) -> Collection[str]: ...

    @abstractmethod
    async def read(self, name: str) -> bytes: ...

    @abstractmethod
    async def write(self, put: Mapping[str, bytes], delete: Collection[str] = ()) -> None:
        """Put blobs, each one atomically and in order, then delete some. Durable on return."""


class MemoryStore(Store):
    """A checkpoint that outlives a job, a failed one too, but not the process."""

    def __init__(self) -> None:
        self.blobs: dict[str, bytes] = {}
        self._in_use = False

    async def open(self) -> None:
        if self._in_use:
            raise CheckpointError("another job is using this checkpoint; stop it first")
        self._in_use = True

    async def close(self) -> None:
        self._in_use = False

    async def names(self) -> Collection[str]:
        return list(self.blobs)

    async def read(self, name: str) -> bytes:
        return self.blobs[name]

    async def write(self, put: Mapping[str, bytes], delete: Collection[str] = ()) -> None:
        self.blobs.update(put)
        for name in delete:
            del self.blobs[name]

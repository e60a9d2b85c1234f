"""A job's journal as blobs in a store.

manifest                the progress, and each operator's state blobs; replacing it commits
plan                    the latest batch that was begun
log/<source>/<number>   a receiver's blocks, from that number on
state/<batch>/<number>  one delta of one operator's state
"""

from collections import defaultdict, deque
from collections.abc import Collection, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from typing import Any

from streamflow.checkpoint.store import Store
from streamflow.core import codec
from streamflow.core.errors import CheckpointError
from streamflow.core.lanes import Lane
from streamflow.engine.journal import Arrival, BatchPlan, Progress, Recovered

_MAX_DELTAS = 256


@dataclass(frozen=True)
class _Chain:
    """An operator's blobs: its whole state at some time, and the changes since."""

    names: list[str] = field(default_factory=list)
    whole_bytes: int = 0
    change_bytes: int = 0


class StoredJournal:
    durable = True

    def __init__(self, store: Store) -> None:
        self._store = store
        self._lane = Lane("checkpoint")  # the job's own may be stuck in a user function
        self._resources = AsyncExitStack()
        self._chains: dict[str, _Chain] = {}
        self._logs: defaultdict[str, deque[tuple[int, str]]] = defaultdict(deque)  # (end, name)
        self._garbage: list[str] = []

    async def __aenter__(self) -> Recovered | None:
        async with AsyncExitStack() as resources:
            await self._store.open()
            resources.push_async_callback(self._store.close)
            await resources.enter_async_context(self._lane)
            recovered = await self._recover()
            self._resources = resources.pop_all()
        return recovered

    async def __aexit__(self, *_: object) -> None:
        await self._resources.aclose()

    async def log(self, source: str, first: int, arrivals: list[Arrival]) -> None:
        name = f"log/{source}/{first:020}"
        await self._store.write({name: await self._encode(arrivals, f"a record of {source}")})
        self._logs[source].append((first + len(arrivals), name))

    async def plan(self, plan: BatchPlan) -> None:
        await self._store.write({"plan": await self._encode(plan, "a source's position")})

    def needs_whole_state(self, operator: str) -> bool:
        chain = self._chains.get(operator)
        return not chain or chain.change_bytes > chain.whole_bytes or len(chain.names) > _MAX_DELTAS

    async def commit(
        self, progress: Progress, state: Mapping[str, list[bytes]], whole: Collection[str]
    ) -> None:
        put: dict[str, bytes] = {}
        for operator, deltas in state.items():
            names = [f"state/{progress.batches}/{len(put) + index}" for index in range(len(deltas))]
            put.update(zip(names, deltas, strict=True))
            size, old = sum(map(len, deltas)), self._chains.get(operator, _Chain())
            if operator in whole:
                self._garbage += old.names
                self._chains[operator] = _Chain(names, size)
            else:
                changes = old.change_bytes + size
                self._chains[operator] = _Chain(old.names + names, old.whole_bytes, changes)
        for source, blobs in self._logs.items():
            while blobs and blobs[0][0] <= progress.positions[source]:
                self._garbage.append(blobs.popleft()[1])
        put["manifest"] = await self._encode((progress, self._chains), "a source's position")
        await self._store.write(put, self._garbage)
        self._garbage = []

    async def _recover(self) -> Recovered | None:
        names = set(await self._store.names())
        if not names:
            return None

        async def read(name: str) -> bytes:
            if name not in names:
                raise CheckpointError(f"the checkpoint is damaged: its {name} is missing")
            return await self._store.read(name)

        async def load(name: str) -> Any:
            return await self._lane.run(codec.decode, await read(name), f"the checkpoint's {name}")

        progress, self._chains = await load("manifest")
        recovered = Recovered(progress)
        if "plan" in names and (plan := await load("plan")).batch_id == progress.batches:
            recovered.plan = plan
        for operator, chain in self._chains.items():
            recovered.state[operator] = [await read(name) for name in chain.names]
        for name in sorted(name for name in names if name.startswith("log/")):
            _, source, first = name.split("/")
            arrivals = await load(name)
            self._logs[source].append((int(first) + len(arrivals), name))
            if unprocessed := arrivals[max(0, progress.positions[source] - int(first)) :]:
                recovered.log.setdefault(source, []).extend(unprocessed)
        # State blobs that a crash left behind are deleted before any name is used again.
        in_use = {name for chain in self._chains.values() for name in chain.names}
        self._garbage = [name for name in names - in_use if name.startswith("state/")]
        return recovered

    async def _encode(self, value: Any, what: str) -> bytes:
        return await self._lane.run(codec.encode, value, what)

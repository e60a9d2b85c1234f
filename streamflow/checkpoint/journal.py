"""A job's journal, as blobs in a store."""

import asyncio
import logging
import os
from collections import defaultdict, deque
from collections.abc import Callable, Collection
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import Any

from streamflow.checkpoint import layout
from streamflow.checkpoint.chains import Chain, NewBase, delta_name
from streamflow.checkpoint.compactor import Compaction, Compactor
from streamflow.checkpoint.directory import DirectoryStore
from streamflow.checkpoint.remote import RemoteStore
from streamflow.checkpoint.store import Store
from streamflow.compute.deposits import Blob, Deposit
from streamflow.compute.graph import Graph
from streamflow.compute.restoring import Saved
from streamflow.compute.snapshots import Snapshot
from streamflow.core import arguments, codec
from streamflow.core.crew import Crew
from streamflow.core.errors import CheckpointInUseError
from streamflow.core.lanes import Lane
from streamflow.core.places import Options, is_url
from streamflow.engine.journal import Arrival, BatchPlan, Progress, Recovered
from streamflow.operators.reading import PathName

log = logging.getLogger("streamflow")

_LOCK_POLL_SECONDS = 0.05


def store_at(where: PathName | Store, options: Options = None) -> Store:
    if isinstance(where, str | os.PathLike):
        return RemoteStore(os.fspath(where), options) if is_url(where) else DirectoryStore(where)
    arguments.connector("a checkpoint that is not a path", where, Store, "")
    return where


@dataclass(frozen=True, slots=True)
class Checkpointing:
    """The arguments of `ssc.checkpoint`."""

    store: Store
    lock_timeout: float = 0
    discard: Collection[str] = ()


@dataclass(frozen=True, slots=True)
class _Staged:
    """What a batch adds to an operator's chain: a delta, or with `new_base` all of its state."""

    blobs: dict[str, Blob]
    items: int
    new_base: NewBase | None = None

    def extend(self, chain: Chain) -> Chain:
        numbers = 1 if self.new_base else len(self.blobs)
        longer = chain.with_delta(sum(map(len, self.blobs.values())), self.items, numbers)
        return longer.rebased(self.new_base.base, longer) if self.new_base else longer


class StoredJournal:
    durable = True

    def __init__(self, settings: Checkpointing, is_stopping: Callable[[], bool]) -> None:
        self._settings = settings
        self._store = settings.store
        self._is_stopping = is_stopping
        self._lane = Lane("checkpoint")  # the job's own may be stuck in a user function
        self._resources = AsyncExitStack()
        self._chains: dict[str, Chain] = {}
        self._bases: dict[str, NewBase] = {}  # each chain's, if it was written in this run
        self._logs: defaultdict[str, deque[tuple[int, str]]] = defaultdict(deque)
        self._garbage: set[str] = set()  # that no manifest names, or none will
        self._staged: dict[str, _Staged] = {}
        self._unused: list[Blob] = []  # staged in vain
        self._compactor = Compactor(self._store)
        self.discardable = settings.discard

    async def __aenter__(self) -> Recovered | None:
        async with AsyncExitStack() as resources:
            blobs = await self._open_store()
            resources.push_async_callback(self._store.close)
            await resources.enter_async_context(self._lane)
            recovered = await self._recover(blobs) if blobs else None
            crew = await resources.enter_async_context(Crew(self._compactor.fail))
            crew.spawn(self._compactor.run)
            self._resources = resources.pop_all()
        return recovered

    async def __aexit__(self, *_: object) -> None:
        await self._resources.aclose()

    async def log(self, source: str, first: int, arrivals: list[Arrival]) -> None:
        name = layout.log_name(source, first)
        await self._store.write({name: await self._encode(arrivals, f"a record of {source}")})
        self._logs[source].append((first + sum(each.size for each in arrivals), name))

    async def plan(self, plan: BatchPlan) -> None:
        await self._store.write({"plan": await self._encode(plan, "a source's position")})

    def discard(self, operator: str) -> None:
        self._garbage.update(self._chains.pop(operator, Chain()).names(operator))

    def stage(self, graph: Graph) -> None:
        self._unused += (blob for state in self._staged.values() for blob in state.blobs.values())
        self._staged = {}
        for operator in graph.stateful:
            chain = self._chains.get(operator)
            snapshot = graph.save(operator, whole=not chain)
            if chain and snapshot.is_empty:
                continue
            if chain and snapshot.is_partial:
                blobs = snapshot.as_delta(self._store.depot)
                named = {delta_name(operator, n): blob for n, blob in enumerate(blobs, chain.end)}
                if not chain.is_swamped_by(sum(map(len, blobs))):
                    self._staged[operator] = _Staged(named, snapshot.items)
                    continue
                self._unused += blobs
                snapshot = graph.save(operator, whole=True)
            self._staged[operator] = self._stage_whole(operator, snapshot)

    def _stage_whole(self, operator: str, whole: Snapshot) -> _Staged:
        # A compaction will replace the parts that this would otherwise go on using.
        previous = None if operator in self._compactor.begun else self._bases.get(operator)
        number = self._chains.get(operator, Chain()).end + 1
        new = NewBase(operator, number, whole, previous, self._store.depot)
        return _Staged(dict(new.parts), whole.items, new)

    async def commit(self, progress: Progress) -> None:
        def cannot_go_on_without(operator: str, compaction: Compaction) -> object:
            state, chain = staged.get(operator), self._chains[operator]
            return state and (state.new_base or state.extend(chain).has_outrun(compaction.at))

        staged, self._staged = self._staged, {}
        await self._compactor.wait_for(cannot_go_on_without)
        await self._write_manifest(progress, staged)

    async def start_compactions(self, graph: Graph, lane: Lane) -> None:
        for operator, chain in self._chains.items():
            if operator not in self._compactor.begun and chain.is_due():
                whole = await lane.run(graph.save, operator, True)
                new = NewBase(
                    operator, chain.end, whole, self._bases.get(operator), self._store.depot
                )
                self._compactor.begin(operator, chain, new)

    async def await_compactions(self) -> None:
        await self._compactor.wait_for(lambda *_: True)

    def sizes(self) -> dict[str, int]:
        return {id_: c.base.size + c.delta_bytes for id_, c in self._chains.copy().items()}

    async def saved_state(self) -> dict[str, Saved]:
        names = {operator: chain.names(operator) for operator, chain in self._chains.items()}
        return {id_: Saved(id_, await self._store.read(names[id_])) for id_ in names}

    async def settle(self, progress: Progress) -> None:
        if self._compactor.begun:
            await self.await_compactions()
            await self._write_manifest(progress, {})

    async def _open_store(self) -> dict[str, bytes]:
        timeout, now = self._settings.lock_timeout, asyncio.get_running_loop().time
        deadline, told = now() + timeout, False
        while True:
            try:
                return await self._store.open()
            except CheckpointInUseError as error:
                if now() >= deadline or self._is_stopping():
                    advice = "" if timeout else "; stop it, or wait for it with lockTimeout="
                    raise CheckpointInUseError(f"{error}{advice}") from None
                if not told:
                    log.warning("%s; waiting up to %g s for it to end", error, timeout)
                    told = True
            await asyncio.sleep(_LOCK_POLL_SECONDS)

    async def _recover(self, blobs: dict[str, bytes]) -> Recovered:
        contents = await self._lane.run(layout.read_contents, blobs)
        self._chains = contents.chains
        self._logs.update({source: deque(ends) for source, ends in contents.logs.items()})
        in_use = {name for operator, c in self._chains.items() for name in c.names(operator)}
        self._garbage = {name for name in blobs.keys() - in_use if name.startswith("state/")}
        return contents.recovered

    async def _write_manifest(self, progress: Progress, staged: dict[str, _Staged]) -> None:
        """The commit. One task calls this, and never again once it has failed or been cancelled."""
        # A store frees a deposit only once it has been given it.
        put: dict[str, Blob] = {
            f"state/unused/{blob.place}": blob for blob in self._unused if isinstance(blob, Deposit)
        }
        unused, self._unused = set(put), []
        for operator, compaction in list(self._compactor.begun.items()):
            if compaction.is_lost:
                self._garbage.update(self._compactor.begun.pop(operator).written)
            elif compaction.is_over:
                del self._compactor.begun[operator]
                rebased = self._chains[operator].rebased(compaction.new.base, compaction.at)
                self._set_chain(operator, rebased, compaction.new)
        for operator, state in staged.items():
            self._set_chain(
                operator, state.extend(self._chains.get(operator, Chain())), state.new_base
            )
            put.update(state.blobs)
        for source, blobs in self._logs.items():
            while blobs and blobs[0][0] <= progress.positions[source]:
                self._garbage.add(blobs.popleft()[1])
        put["manifest"] = await self._lane.run(layout.encode_manifest, progress, self._chains)
        await self._store.write(put, sorted(self._garbage - put.keys() | unused))
        self._garbage = set()

    def _set_chain(self, operator: str, chain: Chain, new_base: NewBase | None) -> None:
        if new_base:
            old = self._chains.get(operator, Chain())
            self._garbage.update(set(old.names(operator)) - set(chain.names(operator)))
            self._bases[operator] = new_base
        self._chains[operator] = chain

    async def _encode(self, value: Any, what: str) -> bytes:
        return await self._lane.run(codec.encode, value, what)

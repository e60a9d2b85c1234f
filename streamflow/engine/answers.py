"""What async functions gave for the running batch. A replay must give the outputs the same."""

import logging
from collections.abc import Mapping
from functools import partial

from streamflow.compute.executor import Executor
from streamflow.compute.graph import Question
from streamflow.compute.streams import Awaited
from streamflow.core.attempts import counted_alone
from streamflow.core.blocks import Partition
from streamflow.core.held import held_in, loaded
from streamflow.core.lanes import Lane
from streamflow.engine.answerers import Encoded, OnWorkers, Place, decoded, result_of
from streamflow.engine.journal import BatchPlan, SavedAnswer

log = logging.getLogger("streamflow")


class Answers:
    """`signatures` tell the nodes apart across runs. Without any, nothing is saved."""

    def __init__(
        self,
        places: Mapping[Awaited, Place],
        signatures: Mapping[Awaited, int],
        executor: Executor,
        lane: Lane,
    ) -> None:
        self._places = places
        self._on_workers = [place for place in places.values() if isinstance(place, OnWorkers)]
        self._signatures = signatures
        self._executor = executor
        self._lane = lane
        self._saved: dict[Awaited, list[Encoded] | None] = {}
        self._unsaved: dict[Awaited, list[Partition]] = {}  # in case a worker is lost

    async def leave_workers(self) -> None:
        for place in self._on_workers:
            await place.close()

    async def move_to_new_workers(self) -> None:
        await self.leave_workers()
        for place in self._on_workers:
            await place.open()

    def begin(self, plan: BatchPlan) -> None:
        """Pair each node with what was saved for its code; and the edited ones, in their order."""
        self._batch_id, self._unsaved = plan.batch_id, {}
        self._saved, unclaimed = {}, list(plan.answers)
        now, then = list(self._signatures.values()), [each.signature for each in unclaimed]
        for node, signature in self._signatures.items():
            if now.count(signature) == then.count(signature):  # or nothing tells which one has gone
                same = next(each for each in unclaimed if each.signature == signature)
                unclaimed.remove(same)
                self._saved[node] = same.partitions
        edited = [node for node in self._signatures if node not in self._saved]
        if [node.site.operator for node in edited] == [each.operator for each in unclaimed]:
            self._saved |= {n: each.partitions for n, each in zip(edited, unclaimed, strict=True)}
        elif edited and unclaimed:
            log.warning(
                "the async functions have changed; batch %d calls them again", plan.batch_id
            )

    async def answer(self, question: Question) -> list[Partition]:
        node, saves = question.node, bool(self._signatures)
        if (saved := self._saved.get(node)) is not None:
            tasks = [partial(decoded, encoded, result_of(node)) for encoded in saved]
            return await self._lane.run(self._executor.run, tasks)
        if node in self._unsaved:  # a worker's own may have been changed by what read it
            return await self._lane.run(list, map(loaded, self._unsaved[node]))
        with counted_alone():
            answers = await self._places[node].answer(question.pipes, self._batch_id, saves)
            partitions = [answer.blocks for answer in answers]
            if saves and not all(answer.is_blank for answer in answers):
                self._saved[node] = [answer.encoded for answer in answers]
            elif self._executor.is_remote:
                await self._lane.run(self._executor.copy, held_in(partitions))
                self._unsaved[node] = partitions
        return partitions

    def to_save(self) -> tuple[SavedAnswer, ...]:
        if not any(self._saved.values()):
            return ()
        return tuple(
            SavedAnswer(node.site.operator, signature, self._saved.get(node))
            for node, signature in self._signatures.items()
        )

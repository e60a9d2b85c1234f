"""tryMap: a function's exceptions become records, and then a batch of their own."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from streamflow.compute.plan import Plan, Transformation, data
from streamflow.compute.streams import Aspect, Setting
from streamflow.compute.task import Pipe
from streamflow.core.blame import UserFunction
from streamflow.core.blocks import RecordBlock
from streamflow.core.failures import Failure, describe
from streamflow.core.lanes import paced
from streamflow.core.values import copy_value
from streamflow.operators import records

log = logging.getLogger("streamflow")


@dataclass(frozen=True, slots=True)
class Failed:
    """In the place of a result, until `Sorter` takes it out."""

    record: Any
    error: str


def attempts(function: UserFunction) -> Transformation:
    return records.built_in(function.site, "map", partial(_attempt, function.call))


def _attempt(function: Callable[[Any], Any], record: Any) -> Any:
    argument = copy_value(record)  # a failure shows it whole
    try:
        return function(argument)
    except Exception as error:
        return Failed(record, describe(error))


class Sorter:
    def __init__(self, setting: Setting) -> None:
        self._scheduler = setting.scheduler
        self._operator, self._running = setting.id, setting.running
        self._owes_warning = "failures" not in setting.aspects

    def __call__(self, outcomes: Plan) -> dict[Aspect, Plan]:
        sort = partial(_sorted, self._operator, self._running.at.batch_id)
        parts = self._scheduler.run(self._scheduler.pipes(outcomes), sort)
        if self._owes_warning and (dropped := [error for *_, error in parts if error]):
            self._owes_warning = False
            message = "no output reads the failures of %s, so they are dropped. The first: %s"
            log.warning(message, self._operator, dropped[0])
        batch = partial(data, self._operator, streaming=True, origins=outcomes.origins)
        return {
            "emitted": batch([[good] for good, _, _ in parts]),
            "failures": batch([[bad] for _, bad, _ in parts]),
        }


def _sorted(operator: str, batch_id: int, pipe: Pipe) -> tuple[RecordBlock, RecordBlock, str]:
    """The results, the failures, and the error of the first of those."""
    results, failures = list(pipe), []
    if Failed in map(type, paced(results)):
        failed = (outcome for outcome in paced(results) if type(outcome) is Failed)
        failures = [Failure(each.record, each.error, operator, batch_id) for each in failed]
        results = [outcome for outcome in paced(results) if type(outcome) is not Failed]
    return RecordBlock(results), RecordBlock(failures), failures[0].error if failures else ""

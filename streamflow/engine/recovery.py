"""Whether what an earlier run left fits the program that is starting now."""

from collections.abc import Collection, Mapping

from streamflow.compute.streams import Stateful
from streamflow.core.clock import microseconds
from streamflow.core.errors import CheckpointError
from streamflow.engine.identity import Identity
from streamflow.engine.journal import Progress, Recovered


def check_interval(progress: Progress, interval: float) -> None:
    saved_interval = progress.grid.interval
    if saved_interval != microseconds(interval):
        raise CheckpointError(
            f"the checkpoint was made with batchDuration={saved_interval / 1e6:g}, not "
            f"{interval:g}; keep that, or start from a new checkpoint"
        )


def check_sources(with_input: Collection[str], sources: Collection[str]) -> None:
    for source in with_input:
        if source not in sources:
            raise CheckpointError(
                f"the checkpoint holds unprocessed input of {source}, which the job no longer "
                "reads; work it off with the earlier program first"
            )


def check_origins(saved: Mapping[str, str], origins: Mapping[str, str]) -> None:
    """A source is known by its place among those of its kind. Refuse one that has moved."""
    for source, origin in origins.items():
        kind = source.partition("#")[0]
        for other, was in saved.items() if origin and saved.get(source) != origin else ():
            if was == origin != origins.get(other) and other.startswith(f"{kind}#"):
                raise CheckpointError(
                    f"the checkpoint knows {origin} as {other}, but the job has it as {source}. "
                    f"Keep the calls of {kind}() in their order, even of a stream that is no "
                    "longer read, and add new ones after them."
                )


def check_outputs(
    recovered: Recovered, now: Mapping[str, tuple[str, int]], named: Collection[str]
) -> None:
    """One that has another's name would skip the unfinished batch, or write it again."""
    saved = recovered.progress.outputs
    for name, (kind, _) in saved.items() if recovered.plan else ():
        olds, news = ({n for n in side if side[n][0] == kind} for side in (saved, now))
        is_renamed = name not in news and news - olds
        is_edited = name in news and name not in named and now[name] != saved[name]
        if is_renamed or (is_edited and len(olds | news) > 1):
            raise CheckpointError(
                f"batch {recovered.progress.batches} is unfinished, and it is not clear which "
                f"output was {name}. Pass name={name!r} to that one, and name the others of its "
                "kind too."
            )


def misfits(
    saved: Mapping[str, Identity], now: Mapping[str, Identity], nodes: Mapping[str, Stateful]
) -> dict[str, str]:
    """For each saved state that must not be given to the operator with its id, why not."""
    unnamed = {id_: identity for id_, identity in now.items() if nodes[id_].name is None}
    unclaimed = {id_: was for id_, was in saved.items() if id_ in unnamed or id_ not in now}
    reasons = {}
    for id_, was in saved.items():
        claim = f"pass name={id_!r} to the operator that it belongs to"
        if id_ not in now:
            reasons[id_] = f"the job has no such operator. Put it back, or {claim}"
        elif str(was) != str(now[id_]):
            found = f"the job has {now[id_]} at {nodes[id_].site.place}"
            reasons[id_] = f"{found}. Put it back as it was, or {claim}"
        elif id_ in unnamed and _is_in_doubt(id_, unclaimed, unnamed):
            reasons[id_] = (
                f"the one at {nodes[id_].site.place} may be another: there are several like it "
                f"without a name, and they have changed or moved. To go on, {claim}"
            )
    return reasons


def refusal(progress: Progress, reasons: Mapping[str, str]) -> CheckpointError:
    saved = progress.operators
    lines = [
        f"the checkpoint holds {id_} as {saved[id_]}, but {why}." for id_, why in reasons.items()
    ]
    return CheckpointError("\n".join([*lines, how_to_discard(progress, reasons)]))


def how_to_discard(progress: Progress, operators: Collection[str]) -> str:
    names = [progress.state_name(operator) for operator in operators]
    return f"To drop that state instead, pass discard={names} to ssc.checkpoint()."


def check_sink(name: str, last_committed: int | None, recovered: Recovered) -> None:
    progress = recovered.progress
    begun = progress.batches + bool(recovered.plan)
    if last_committed is not None and last_committed >= begun:
        raise CheckpointError(
            f"the output {name} has committed batch {last_committed}, but the checkpoint's next "
            f"batch is {progress.batches}: the checkpoint is older than the output"
        )


def _is_in_doubt(id_: str, saved: Mapping[str, Identity], now: Mapping[str, Identity]) -> bool:
    """Whether the unnamed operator `id_` may have changed places with another like it."""
    alike = {other for side in (saved, now) for other in side if str(side[other]) == str(now[id_])}
    rivals = [other for other in alike - {id_} if "#" in other]

    def fit(state: str, operator: str) -> float:
        was, is_now = saved.get(state), now.get(operator)
        return was.likeness(is_now) if was and is_now and was.functions == is_now.functions else 0

    def is_as_likely(other: str) -> bool:
        if other in saved and saved[other] == saved[id_]:  # twins hold the same state
            return False
        kept, swapped = fit(id_, id_) + fit(other, other), fit(id_, other) + fit(other, id_)
        return swapped > kept or (swapped == kept and other in saved)

    return any(saved[id_].functions != now[id_].functions or is_as_likely(o) for o in rivals)

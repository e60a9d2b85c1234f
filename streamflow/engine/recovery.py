"""Whether what an earlier run left fits the program that is starting now."""

from collections.abc import Collection

from streamflow.compute.graph import Graph
from streamflow.core.clock import microseconds
from streamflow.core.errors import CheckpointError
from streamflow.engine.journal import Progress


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


def check_operators(progress: Progress, graph: Graph) -> dict[str, str]:
    """Return what kind of state each of the graph's operators holds, if that is what was saved."""
    kinds = {
        id_: stream.site.operator
        + (f" over {stream.length} batches, every {stream.slide}" if stream.length else "")
        for id_, stream in graph.stateful.items()
    }
    for id_, saved in progress.operators.items():
        if kinds.get(id_) != saved:
            raise CheckpointError(
                f"the checkpoint holds {id_} as {saved}, but the job has "
                f"{kinds.get(id_, 'no such operator')}; put the operator back as it was, or start "
                "from a new checkpoint"
            )
    return kinds


def check_sink(name: str, last_committed: int | None, progress: Progress) -> None:
    if last_committed is not None and last_committed > progress.batches:
        raise CheckpointError(
            f"the output {name} has committed batch {last_committed}, but the checkpoint's next "
            f"batch is {progress.batches}: the checkpoint is older than the output"
        )

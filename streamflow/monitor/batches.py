"""One batch, as its page shows it."""

from streamflow.monitor.records import Record
from streamflow.monitor.run import Totals


def batch_shown(batch: Record, outline: Record) -> Record:
    (totals := Totals()).add(batch)
    stages = [stage | {"id": number} for number, stage in enumerate(batch["stages"])]
    jobs, done, failed = [], set[int](), _failed_nodes(batch["error"], outline)
    for output in (node for node in outline["nodes"] if node["kind"] == "output"):
        lineage = _lineage(output["id"], outline)
        its_own = [stage for stage in stages if stage["for"] in lineage]
        state = "done" if output["name"] in batch["outputs"] else "no batch"
        if batch["error"]:
            state = "failed" if lineage.intersection(failed) else "not committed"
        listed = [stage | {"skipped": stage["id"] in done} for stage in its_own]
        jobs.append(
            {"output": output["id"], "name": output["name"], "state": state, "stages": listed}
        )
        done.update(stage["id"] for stage in its_own)
    others = [stage | {"skipped": False} for stage in stages if stage["id"] not in done]
    shown = {name: batch[name] for name in ("id", "time", "seconds", "delay", "inputs", "error")}
    return shown | {
        "run": outline,
        "failed": failed,
        "nodes": totals.shown(),
        "jobs": jobs,
        "other_stages": others,
    }


def _failed_nodes(error: Record | None, outline: Record) -> list[str]:
    """An error's note names the function; the trace knows only for whom its stage was run."""
    if not error:
        return []
    words = " ".join(error["notes"]).replace(",", " ") + " "
    stage = _lineage(error["node"], outline)
    nodes = (node for node in outline["nodes"] if node["id"] in stage)
    named = [n["id"] for n in nodes if "{operator}() at {file}:{line} ".format(**n) in words]
    return named or [error["node"]]


def _lineage(node: str, outline: Record) -> set[str]:
    found = {node}
    for each in reversed(outline["nodes"]):
        if each["id"] in found:
            found.update(each["parents"])
    return found

"""How a job is doing, in a word and a sentence."""

from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from streamflow.monitor.records import Record
from streamflow.monitor.run import Run

_BATCHES = 5  # that it goes by
_STUCK_SECONDS = 1.0


class Verdict(NamedTuple):
    word: str
    reason: str

    @property
    def is_healthy(self) -> bool:
        return self.word not in ("failed", "stalled", "crashed")


NOT_STARTED = Verdict("not started", "The job has not been started yet.")


def crashed(run: Run | None) -> Verdict:
    stuck = _stuck(run) if run else ""
    return Verdict(
        "crashed", f"Its log breaks off: the process was killed, or its machine went down.{stuck}"
    )


def verdict_on(run: Run, now: float, stall_seconds: float | None = None) -> Verdict:
    if run.end:
        error = run.end["error"]
        return (
            Verdict("failed", error["message"])
            if error
            else Verdict("finished", "It ended without an error.")
        )
    status, interval = run.status or {}, run.outline["interval"]
    waits = _stuck(run)
    if (quiet := now - run.last_progress) > (stall_seconds or max(60, 5 * interval)):
        return Verdict("stalled", f"No batch has ended for {_duration(quiet)}.{waits}")
    if status.get("state") == "stopping":
        return Verdict("stopping", "It is working off what it has accepted.")
    if not (batches := list(run.recent)[-_BATCHES:]):
        return Verdict("starting", f"No batch has ended yet.{waits}")
    if run.outline["available_now"]:
        return Verdict("catching up", "It is working off what its sources held at the start.")
    return _of_live_job(run, batches, max(batches[-1]["delay"] or 0, quiet - 2 * interval))


def _of_live_job(run: Run, batches: list[Record], delay: float) -> Verdict:
    interval, seconds = run.outline["interval"], fmean(batch["seconds"] for batch in batches)
    load = f"Batches take {_duration(seconds)} of their {_duration(interval)} interval."
    if delay > max(interval, 0.5):
        return Verdict(
            "falling behind", f"It is {_duration(delay)} late.{_stuck(run) or ' ' + load}"
        )
    if median(batch["seconds"] for batch in batches) > interval:
        return Verdict("falling behind", load)
    for name, source in (run.status or {}).get("sources", {}).items():
        if source["error"]:
            return Verdict("not receiving", f"{name}: {source['error']}")
    for source in batches[-1]["inputs"]:
        inputs = [batch["inputs"][source] for batch in batches]
        if 2 * sum(each["held_back"] for each in inputs) > len(inputs):
            given = max(each["records"] for each in inputs)
            held = f"{source} has more than the {given:,} records a batch that it may give."
            return Verdict("throttled", f"{held} {load}")
    return Verdict("keeping up", load)


def _stuck(run: Run) -> str:
    status = run.status or {}
    if status.get("waits_for_consumer"):
        return " It waits for its results to be read."
    account, seconds = status.get("running") or ("", 0)
    if seconds <= _STUCK_SECONDS:
        return ""
    nodes = (node for node in run.outline["nodes"] if node["id"] == account)
    places = (f"{n['operator']}() at {Path(n['file']).name}:{n['line']}" for n in nodes)
    return (
        f" The running batch has been at {next(places, f'the {account}')} for {_duration(seconds)}."
    )


def _duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 600 else f"{seconds / 60:,.0f} min"

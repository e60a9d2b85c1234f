"""One run of a job, as its records tell it. Its memory is bounded."""

from bisect import bisect_left
from collections import Counter, deque
from dataclasses import dataclass, field
from heapq import nlargest
from typing import Any

from streamflow.monitor.records import Record
from streamflow.monitor.series import Point, Series, records_taken

BOUNDS = (0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300)  # of histograms, in seconds

_KEPT = 300  # of the latest batches
_LISTED = 15
_TROUBLES = 50


@dataclass
class Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    total: float = 0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS, seconds)] += 1
        self.total += seconds


class Totals:
    """Of some batches, by node."""

    def __init__(self) -> None:
        self.spent = Counter[str]()
        self.records = Counter[str]()
        self.estimated: set[str] = set()

    def add(self, batch: Record) -> None:
        self.spent.update(batch["spent"])
        for node, (count, is_exact) in batch["counts"].items():
            self.records[node] += count
            if not is_exact:
                self.estimated.add(node)

    def shown(self) -> dict[str, Any]:
        whole = self.spent.total() or 1
        return {
            node: {
                "seconds": self.spent[node],
                "share": self.spent[node] / whole,
                "records": self.records.get(node),
                "estimated": node in self.estimated,
            }
            for node in self.spent.keys() | self.records.keys()
        }


class Run:
    def __init__(self, outline: Record) -> None:
        self.outline = outline
        self.status: Record | None = None
        self.end: Record | None = None
        self.last_heard = self.last_progress = outline["at"]
        self.recent: deque[Record] = deque(maxlen=_KEPT)
        self.points: deque[Point] = deque(maxlen=_KEPT)
        self.slowest: list[Record] = []
        self.troubles: deque[Record] = deque(maxlen=_TROUBLES)
        self.series, self.totals = Series(), Totals()
        self.durations, self.delays = Histogram(), Histogram()
        self.batches = 0

    def add(self, record: Record) -> None:
        self.last_heard = record["at"]
        if status := record.get("status"):
            self._note_troubles(status, record["at"])
            self.status = status
        match record["event"]:
            case "run":
                self.outline = record
            case "batch":
                self._add_batch({name: v for name, v in record.items() if name != "status"})
            case "trouble":
                self._note_trouble(record["at"], record["source"], record["error"])
            case "end":
                self.end = record

    def batch(self, id_: int) -> Record | None:
        return next((b for b in (*reversed(self.recent), *self.slowest) if b["id"] == id_), None)

    def shown(self) -> Record:
        recent = Totals()
        for batch in self.recent:
            recent.add(batch)
        latest, end = list(self.recent)[: -_LISTED - 1 : -1], self.end or {}
        return {
            "run": self.outline,
            "status": self.status,
            "batches": self.batches,
            "last_heard": self.last_heard,
            "error": end.get("error"),
            "failed_batch": latest[0]["id"] if latest and latest[0]["error"] else None,
            "troubles": list(self.troubles)[::-1],
            "workers": self._workers(),
            "latest": list(map(_listed, latest)),
            "slowest": list(map(_listed, self.slowest)),
            "recent": {"points": [p.shown() for p in self.points], "nodes": recent.shown()},
            "whole": {
                "points": [p.shown() for p in self.series.points],
                "nodes": self.totals.shown(),
            },
        }

    def _add_batch(self, batch: Record) -> None:
        # A live batch holds what came since the last. Otherwise the rate is that of the work.
        span = batch["seconds"]
        if batch["delay"] is not None:
            since = batch["time"] - self.recent[-1]["time"] if self.recent else 0
            span = max(span, since or self.outline["interval"])
            self.delays.add(batch["delay"])
        self.recent.append(batch)
        self.points.append(point := Point.of(batch, span))
        self.series.add(point)
        self.totals.add(batch)
        self.durations.add(batch["seconds"])
        if len(self.slowest) < _LISTED or batch["seconds"] > self.slowest[-1]["seconds"]:
            self.slowest = nlargest(_LISTED, [*self.slowest, batch], lambda each: each["seconds"])
        if not batch["error"]:
            self.batches, self.last_progress = self.batches + 1, batch["at"]

    def _note_troubles(self, status: Record, at: float) -> None:
        """What the job got past shows only in its counts."""
        before = self.status or status
        if status["workers_lost"] > before["workers_lost"]:
            self._note_trouble(at, "workers", {"message": "A worker was lost, and replaced."})
        for name, output in status["outputs"].items():
            if output["retries"] > before["outputs"].get(name, {"retries": 0})["retries"]:
                self._note_trouble(at, name, {"message": output["error"] or "It was tried again."})
        for name, source in status["sources"].items():
            if source["error"] and source["error"] != before["sources"].get(name, {}).get("error"):
                self._note_trouble(at, name, {"message": source["error"]})

    def _note_trouble(self, at: float, where: str, error: Record) -> None:
        last = self.troubles[-1] if self.troubles else None
        if last and (last["where"], last["message"]) == (where, error["message"]):
            self.troubles[-1] = last | {"until": at}
        else:
            self.troubles.append({"at": at, "until": at, "where": where, **error})

    def _workers(self) -> list[Record]:
        """Of the latest batches."""
        batches = list(self.recent)[-_LISTED:]
        tasks, busy = Counter[str](), Counter[str]()
        for stage in (stage for batch in batches for stage in batch["stages"]):
            for worker, (number, seconds, _) in stage["tasks"].items():
                tasks[worker] += number
                busy[worker] += seconds
        span = sum(point.span for point in list(self.points)[-_LISTED:]) or 1
        return [
            {"name": n, "tasks": tasks[n], "busy": min(1, busy[n] / span)} for n in sorted(tasks)
        ]


def _listed(batch: Record) -> Record:
    shown = {name: batch[name] for name in ("id", "time", "seconds", "delay")}
    return shown | {"records": records_taken(batch), "failed": bool(batch["error"])}

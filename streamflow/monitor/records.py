"""Events as plain JSON, without credentials. They are the format of event logs."""

import linecache
import sys
import traceback
from pathlib import Path
from typing import Any

from streamflow.core.failures import describe
from streamflow.core.secrets import hidden
from streamflow.engine import events
from streamflow.engine.reports import BatchReport, Gauges, Node, Outline

FORMAT = 1

type Record = dict[str, Any]

_LONGEST_TEXT = 2000
_LONGEST_TRACEBACK = 20_000
_MARGIN = 1000  # hiding is too slow for a huge text, and would miss a secret that was cut in two


def record_of(event: events.Event) -> Record | None:
    match event:
        case events.JobDescribed():
            record = {"event": "run", "format": FORMAT, **_run(event.outline)}
        case events.Pulse():
            record = {"event": "pulse", "status": _status(event.gauges)}
        case events.BatchCompleted(report=BatchReport() as report):
            record = {"event": "batch", **_batch(event.batch, report), "error": None}
        case events.BatchFailed(report=BatchReport() as report):
            error = _error(event.error) | {"node": str(report.last_account)}
            record = {"event": "batch", **_batch(event.batch, report), "error": error}
        case events.ReceiverError():
            record = {"event": "trouble", "source": event.source, "error": _error(event.error)}
        case events.StreamingStopped():
            record = {"event": "end", "error": None if event.error is None else _error(event.error)}
        case _:
            return None
    return record | {"at": event.at}


def _run(outline: Outline) -> Record:
    files = [node.site.file for node in outline.nodes] or [sys.argv[0]]
    return {
        "id": outline.run_id,
        "name": _text(outline.app_name or Path(files[0]).name),
        "began": outline.began,
        "master": _text(outline.master),
        "interval": outline.interval,
        "available_now": outline.available_now,
        "origins": {id_: _text(origin) for id_, origin in outline.origins.items()},
        "nodes": list(map(_node, outline.nodes)),
    }


def _node(node: Node) -> Record:
    site = node.site
    return {
        "id": str(node.id),
        "kind": node.kind,
        "operator": site.operator,
        "name": _text(node.name),
        "file": _text(site.file),
        "line": site.line,
        "code": _text(linecache.getline(site.file, site.line).strip()),
        "parents": list(map(str, node.parents)),
        "counts_records": node.counts_records,
    }


def _batch(batch: events.BatchInfo, report: BatchReport) -> Record:
    return {
        "id": batch.batch_id,
        "time": batch.time.timestamp(),
        "seconds": _round(sum(report.seconds.values())),
        "delay": report.delay and _round(report.delay),
        "inputs": {
            id_: {
                "records": batch.records[id_],
                "held_back": taken.is_held_back,
                "partitions": taken.partitions,
                "ranges": [list(map(_text, each)) for each in taken.ranges],
            }
            for id_, taken in report.inputs.items()
        },
        "spent": {str(account): _round(max(0, s)) for account, s in report.seconds.items()},
        "counts": {str(node): list(count) for node, count in report.counts.items()},
        "stages": [
            {
                "for": str(stage.account),
                "nodes": list(map(str, stage.nodes)),
                "began": _round(stage.began),
                "seconds": _round(stage.seconds),
                "tasks": {w: [n, *map(_round, times)] for w, (n, *times) in stage.workers.items()},
            }
            for stage in report.stages
        ],
        "outputs": [_text(output.name) for output in batch.outputs],
        "status": _status(report.gauges),
    }


def _status(gauges: Gauges) -> Record:
    status = gauges.status
    return {
        "state": status.state,
        "waits_for_consumer": gauges.waits_for_consumer,
        "running": gauges.running and [str(gauges.running[0]), _round(gauges.running[1])],
        "workers": status.workers,
        "workers_lost": status.workers_lost,
        "sources": {
            id_: {
                "received": source.received,
                "rejected": source.rejected,
                "lag": list(gauges.lags[id_]) if id_ in gauges.lags else None,
                "limit": source.limit,
                "restarts": source.restarts,
                "ended": source.ended,
                "error": _summary(source.error),
            }
            for id_, source in status.sources.items()
        },
        "outputs": {
            _text(name): {"retries": output.retries, "error": _summary(output.error)}
            for name, output in status.outputs.items()
        },
        "held": {_text(id_): count for id_, count in gauges.held.items()},
        "saved_bytes": {_text(id_): size for id_, size in gauges.saved_bytes.items()},
        "watermarks": {
            _text(id_): {"at": w.watermark, "late": w.late, "waits_for": _text(w.waits_for or "")}
            for id_, w in status.watermarks.items()
        },
    }


def _error(error: BaseException) -> Record:
    text, half = "".join(traceback.format_exception(error)), _LONGEST_TRACEBACK // 2
    if len(text) > _LONGEST_TRACEBACK + 2 * _MARGIN:
        head, tail = hidden(text[: half + _MARGIN]), hidden(text[-half - _MARGIN :])
        text = f"{head[:-_MARGIN]}\n...\n{tail[_MARGIN:]}"
    else:
        text = hidden(text)
    notes = [_text(str(note)) for note in getattr(error, "__notes__", ())]
    return {"message": _summary(error), "notes": notes, "traceback": _encodable(text)}


def _summary(error: BaseException | None) -> str | None:
    return None if error is None else _text(describe(error))


def _text(text: str) -> str:
    return text and _encodable(hidden(text[: _LONGEST_TEXT + _MARGIN])[:_LONGEST_TEXT])


def _encodable(text: str) -> str:
    """A file's name may hold surrogates, which JSON may not."""
    return text.encode(errors="backslashreplace").decode()


def _round(seconds: float) -> float:
    return round(seconds, 6)

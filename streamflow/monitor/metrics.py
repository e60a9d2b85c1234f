"""A run in Prometheus' format."""

from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path

from prometheus_client import CollectorRegistry, Metric, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily
from prometheus_client.registry import Collector

from streamflow.monitor.run import BOUNDS, Histogram, Run
from streamflow.monitor.verdict import Verdict

Samples = list[tuple[dict[str, str], float]]


def exposition(run: Run | None, verdict: Verdict) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Collector(run, verdict))
    return generate_latest(registry)


class _Collector(Collector):
    def __init__(self, run: Run | None, verdict: Verdict) -> None:
        self._run, self._verdict = run, verdict

    def collect(self) -> Iterator[Metric]:
        yield _metric(
            "healthy", "1 unless it has failed or stalled", [({}, self._verdict.is_healthy)]
        )
        yield _metric("verdict", "1 for the present one", [({"verdict": self._verdict.word}, 1)])
        if (run := self._run) and run.status:
            yield from _of_batches(run)
            yield from _of_parts(run)


def _of_batches(run: Run) -> Iterator[Metric]:
    yield _metric("batch_interval_seconds", "between ticks", [({}, run.outline["interval"])])
    yield _metric("batches_total", "committed in this run", [({}, run.batches)])
    yield _histogram("batch_processing_seconds", "that a batch took", run.durations)
    yield _histogram("batch_delay_seconds", "by which a live batch began late", run.delays)
    nodes = run.outline["nodes"]
    places = {n["id"]: (n["operator"], f"{Path(n['file']).name}:{n['line']}") for n in nodes}
    spent: dict[tuple[str, ...], float] = {}
    for account, seconds in run.totals.spent.items():
        labels = places.get(account, (account, ""))
        spent[labels] = spent.get(labels, 0) + seconds
    samples = [({"operator": operator, "line": line}, s) for (operator, line), s in spent.items()]
    yield _metric("operator_seconds_total", "of batches' time, by where it went", samples)


def _of_parts(run: Run) -> Iterator[Metric]:
    status = run.status or {}

    def each(part: str, label: str, field: str | None = None) -> Samples:
        values = ((name, item[field] if field else item) for name, item in status[part].items())
        return [({label: name}, value) for name, value in values if value is not None]

    lags = [(name, *s["lag"]) for name, s in status["sources"].items() if s["lag"]]
    yield _metric("source_lag", "what waits", [({"source": n, "unit": u}, x) for n, x, u in lags])
    yield _metric("records_total", "accepted", each("sources", "source", "received"))
    yield _metric("rejected_total", "pieces of bad input", each("sources", "source", "rejected"))
    yield _metric("restarts_total", "of a receiver", each("sources", "source", "restarts"))
    yield _metric("output_retries_total", "after errors", each("outputs", "output", "retries"))
    yield _metric("state_size", "keys, records or rows held", each("held", "operator"))
    yield _metric("checkpoint_bytes", "of saved state", each("saved_bytes", "operator"))
    yield _metric("watermark_seconds", "since the epoch", each("watermarks", "operator", "at"))
    yield _metric(
        "late_records_total", "since the state began", each("watermarks", "operator", "late")
    )
    yield _metric("workers", "processes or actors", [({}, status["workers"])])
    yield _metric(
        "workers_lost_total", "times that some were replaced", [({}, status["workers_lost"])]
    )


def _metric(name: str, meaning: str, samples: Samples) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    metric = kind(f"streamflow_{name}", meaning, labels=list(samples[0][0]) if samples else [])
    for labels, value in samples:
        metric.add_metric(list(labels.values()), value)
    return metric


def _histogram(name: str, meaning: str, histogram: Histogram) -> Metric:
    bounds = [*(str(float(bound)) for bound in BOUNDS), "+Inf"]
    buckets = list(zip(bounds, accumulate(histogram.counts), strict=True))
    return HistogramMetricFamily(f"streamflow_{name}", meaning, buckets, histogram.total)

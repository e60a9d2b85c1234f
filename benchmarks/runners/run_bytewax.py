"""Bytewax at its best: `reduce_final`, large source batches, no recovery, a process a core."""

import multiprocessing
import operator
import socket
import time
from datetime import UTC, datetime, timedelta

import bytewax.operators as op
import bytewax.operators.windowing as win
import orjson
from bytewax.connectors.files import DirSource
from bytewax.dataflow import Dataflow
from bytewax.inputs import DynamicSource, StatelessSourcePartition
from bytewax.testing import TestingSink, cluster_main, run_main

from benchmarks.jobs import CAMPAIGN_OF_AD, GAP, LATENESS, TIMED_LINES, WINDOW, report, task


class TimedSource(DirSource):
    began = None

    def build_part(self, *args):
        self.began = self.began or time.monotonic()  # the processes have connected by now
        return super().build_part(*args)


class InOrder(DynamicSource, StatelessSourcePartition):
    """The files one after another, on the first worker. Side by side, they would be late."""

    began = None

    def build(self, _, worker, __):
        self.began = time.monotonic()
        self._batches = (path.read_text().splitlines() for path in ([] if worker else files))
        return self

    def next_batch(self):
        return next(self._batches)


def pairs(job, lines):
    if job == "wordcount":
        words = op.flat_map("split", lines, lambda line: line.split())
        return op.map("pair", words, lambda word: (word, 1))
    if job == "ads":
        events = op.map("parse", lines, orjson.loads)
        views = op.filter("views", events, lambda event: event["event_type"] == "view")
        return op.map(
            "pair",
            views,
            lambda e: (f"{CAMPAIGN_OF_AD[e['ad_id']]}:{e['event_time'] // 10_000}", 1),
        )
    rows = op.map("split", lines, lambda line: line.split(","))
    return op.map("pair", rows, lambda row: (row[0], int(row[1])))


def windowed(lines):
    """Its clock stands still, or a replay would be late. Unordered folding is its fastest."""
    rows = op.map("split", lines, lambda line: line.split(","))
    never = datetime.fromtimestamp(0, UTC)
    clock = win.EventClock(
        lambda row: datetime.fromtimestamp(float(row[1]), UTC),
        timedelta(seconds=LATENESS),
        now_getter=lambda: never,
        to_system_utc=lambda _: None,
    )
    windower = win.SessionWindower(timedelta(seconds=GAP))
    if job == "tumbling":
        windower = win.TumblingWindower(timedelta(seconds=WINDOW), never)
    keyed = op.key_on("user", rows, lambda row: row[0])
    return win.fold_window(
        "count", keyed, clock, windower, int, lambda n, _: n + 1, operator.add, ordered=False
    )


def work_on_windows(flow, source):
    counts, windows = [], []
    results = windowed(op.input("lines", flow, source))
    op.output("counts", results.down, TestingSink(counts))
    op.output("windows", results.meta, TestingSink(windows))

    def totals():
        starts = {(user, id_): meta.open_time.timestamp() for user, (id_, meta) in windows}
        return [((user, round(starts[user, id_] * 1000)), n) for user, (id_, n) in counts]

    return totals


def work_on_totals(flow, source):
    totals = []
    sums = op.reduce_final("sum", pairs(job, op.input("lines", flow, source)), lambda a, b: a + b)
    op.output("totals", sums, TestingSink(totals))
    return totals.copy


def work(index):
    flow = Dataflow("totals")
    if job in TIMED_LINES:
        totals = work_on_windows(flow, source := InOrder())
    else:
        source = TimedSource(files[0].parent, batch_size=1000 if job == "ads" else 50_000)
        totals = work_on_totals(flow, source)
    if len(addresses) == 1:
        run_main(flow)
    else:
        cluster_main(flow, addresses, index)
    return source.began, time.monotonic(), totals()


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


job, files, processes = task()
addresses = [free_address() for _ in range(int(processes))]
with multiprocessing.get_context("fork").Pool(len(addresses)) as pool:
    began, ended, parts = zip(*pool.map(work, range(len(addresses)), 1), strict=True)
report(max(ended) - min(filter(None, began)), (pair for part in parts for pair in part))

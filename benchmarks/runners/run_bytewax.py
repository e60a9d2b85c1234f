"""Bytewax at its best: `reduce_final`, large source batches, no recovery, a process a core."""

import multiprocessing
import socket
import time

import bytewax.operators as op
import orjson
from bytewax.connectors.files import DirSource
from bytewax.dataflow import Dataflow
from bytewax.testing import TestingSink, cluster_main, run_main

from benchmarks.jobs import CAMPAIGN_OF_AD, report, task


class TimedSource(DirSource):
    began = None

    def build_part(self, *args):
        self.began = self.began or time.monotonic()  # the processes have connected by now
        return super().build_part(*args)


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


def work(index):
    source = TimedSource(files[0].parent, batch_size=1000 if job == "ads" else 50_000)
    flow, totals = Dataflow("totals"), []
    sums = op.reduce_final("sum", pairs(job, op.input("lines", flow, source)), lambda a, b: a + b)
    op.output("totals", sums, TestingSink(totals))
    if len(addresses) == 1:
        run_main(flow)
    else:
        cluster_main(flow, addresses, index)
    return source.began, time.monotonic(), totals


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return f"127.0.0.1:{probe.getsockname()[1]}"


job, files, processes = task()
addresses = [free_address() for _ in range(int(processes))]
with multiprocessing.get_context("fork").Pool(len(addresses)) as pool:
    began, ended, parts = zip(*pool.map(work, range(len(addresses)), 1), strict=True)
report(max(ended) - min(filter(None, began)), (pair for part in parts for pair in part))

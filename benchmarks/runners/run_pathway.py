"""Pathway at its best: static mode, no persistence, native expressions where it has them."""

import csv
import os
import tempfile
import time
from pathlib import Path

os.environ["PATHWAY_THREADS"] = str(len(os.sched_getaffinity(0)))

import pathway as pw

from benchmarks.jobs import CAMPAIGN_OF_AD, report, task


def wordcount(directory):
    lines = pw.io.plaintext.read(directory, mode="static")
    words = lines.select(key=pw.apply_with_type(str.split, list[str], pw.this.data))
    return (
        words.flatten(pw.this.key).groupby(pw.this.key).reduce(pw.this.key, n=pw.reducers.count())
    )


def ads(directory):
    schema = pw.schema_from_types(ad_id=str, event_type=str, event_time=int)
    events = pw.io.jsonlines.read(directory, schema=schema, mode="static")
    views = events.filter(pw.this.event_type == "view").select(
        campaign=pw.apply_with_type(CAMPAIGN_OF_AD.get, int, pw.this.ad_id),
        window=pw.this.event_time // 10_000,
    )
    key = pw.this.campaign, pw.this.window
    return views.groupby(*key).reduce(*key, n=pw.reducers.count())


def keyed(directory):
    lines = pw.io.plaintext.read(directory, mode="static")
    comma = pw.this.data.str.find(",")
    rows = lines.select(
        key=pw.this.data.str.slice(0, comma),
        amount=pw.this.data.str.slice(comma + 1, pw.this.data.str.len()).str.parse_int(),
    )
    return rows.groupby(pw.this.key).reduce(pw.this.key, n=pw.reducers.sum(pw.this.amount))


job, files, _ = task()
pw.set_monitoring_config(server_endpoint=None)
with tempfile.TemporaryDirectory() as scratch:
    output = Path(scratch) / "totals.csv"
    pw.io.csv.write(globals()[job](files[0].parent), output)
    began = time.perf_counter()
    pw.run(monitoring_level=pw.MonitoringLevel.NONE)
    seconds = time.perf_counter() - began
    with output.open() as file:
        _, *changes = csv.reader(file)
report(seconds, {tuple(key): n for *key, n, _, change in changes if change == "1"}.items())

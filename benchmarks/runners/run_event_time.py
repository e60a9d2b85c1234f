"""Counts by user and window of event time, with a checkpoint."""

import asyncio
import tempfile
import time

from benchmarks.jobs import GAP, LATENESS, WINDOW, report, task
from benchmarks.masters import started
from streamflow import Session, StreamingContext, Tumbling


def with_lambdas(lines):
    window = Tumbling(WINDOW) if job == "tumbling" else Session(GAP)
    rows = lines.map(lambda line: line.split(","))
    counts = rows.eventTimeWindow(window, lambda row: float(row[1]), lambda row: row[0], **options)
    counts.count().foreachRDD(lambda batch: results.append(batch.collect()))
    return (((user, w.start), count) for batch in results for (user, w), count in batch)


def with_frames(lines):
    rows = lines.toFrames("csv", {"user": pl.String, "time": pl.Float64})
    windows = rows.eventTimeWindow(Tumbling(WINDOW), "time", **options)
    windows.aggregate("user", n=("*", "count")).foreachFrame(results.append)
    return (((user, start), n) for frame in results for start, _, user, n in frame.iter_rows())


job, files, master = task()
options, results = {"maxLateness": LATENESS, "byPartition": False}, []
if on_frames := master == "frames":
    import polars as pl
with (
    tempfile.TemporaryDirectory(dir=files[0].parent.parent) as directory,
    started("local" if on_frames else master) as sc,
):
    began = time.perf_counter()
    ssc = StreamingContext(sc)
    ssc.checkpoint(directory)
    lines = ssc.textFileStream(files[0].parent, maxFilesPerBatch=1)
    counts = (with_frames if on_frames else with_lambdas)(lines)
    asyncio.run(ssc.run(availableNow=True, final=True))
    seconds = time.perf_counter() - began
    report(seconds, (((user, round(start * 1000)), n) for (user, start), n in counts))

"""Bare Polars: what columns can do at most, with none of a stream processor's guarantees."""

import time

import polars as pl

from benchmarks.jobs import CAMPAIGN_OF_AD, report, task


def wordcount(path):
    lines = pl.scan_csv(path, has_header=False, schema={"line": pl.String})
    words = lines.select(key=pl.col("line").str.split(" ")).explode("key")
    return words.group_by("key").agg(total=pl.len())


def ads(path):
    schema = {"ad_id": pl.String, "event_type": pl.String, "event_time": pl.Int64}
    views = pl.scan_ndjson(path, schema=schema).filter(pl.col("event_type") == "view")
    campaign = pl.col("ad_id").replace_strict(CAMPAIGN_OF_AD)
    return views.group_by(campaign, pl.col("event_time") // 10_000).agg(total=pl.len())


def keyed(path):
    return pl.scan_csv(path, has_header=False, schema={"key": pl.String, "total": pl.Int64})


job, files, _ = task()
totals = []
began = time.perf_counter()
for path in files:
    both = pl.concat([*totals, globals()[job](path)])
    totals = [both.group_by(pl.exclude("total")).sum().collect().lazy()]
seconds = time.perf_counter() - began
report(seconds, ((row[:-1], row[-1]) for row in totals[0].collect().iter_rows()))

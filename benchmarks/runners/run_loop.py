"""What one would write with no library at all."""

import time

import orjson

from benchmarks.jobs import CAMPAIGN_OF_AD, report, task


def wordcount(lines, totals):
    for line in lines:
        for word in line.split():
            totals[word] = totals.get(word, 0) + 1


def ads(lines, totals):
    for line in lines:
        event = orjson.loads(line)
        if event["event_type"] == "view":
            key = CAMPAIGN_OF_AD[event["ad_id"]], event["event_time"] // 10_000
            totals[key] = totals.get(key, 0) + 1


def keyed(lines, totals):
    for line in lines:
        user, amount = line.split(",")
        totals[user] = totals.get(user, 0) + int(amount)


job, files, _ = task()
totals = {}
began = time.perf_counter()
for path in files:
    with path.open() as lines:
        globals()[job](lines, totals)
report(time.perf_counter() - began, totals.items())

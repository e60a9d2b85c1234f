"""The standard jobs as DStream programs. streamflow and PySpark run the very same ones."""

import orjson

from benchmarks.jobs import CAMPAIGN_OF_AD


def wordcount(lines):
    return lines.flatMap(lambda line: line.split()).map(lambda word: (word, 1))


def ads(lines):
    views = lines.map(orjson.loads).filter(lambda event: event["event_type"] == "view")
    return views.map(lambda e: ((CAMPAIGN_OF_AD[e["ad_id"]], e["event_time"] // 10_000), 1))


def keyed(lines):
    return lines.map(lambda line: line.split(",")).map(lambda row: (row[0], int(row[1])))


def totals(job, lines):
    pairs = {"wordcount": wordcount, "ads": ads, "keyed": keyed}[job](lines)
    sums = pairs.reduceByKey(lambda a, b: a + b)
    return sums.updateStateByKey(lambda new, old: sum(new) + (old or 0))

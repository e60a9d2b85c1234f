"""Lines a second of Bytewax's nearest equivalents, on one core, as JSON."""

import json
import statistics
import sys
import time
from operator import add
from pathlib import Path

import bytewax.operators as op
import orjson
from bytewax.connectors.files import CSVSource, FileSink, FileSource
from bytewax.dataflow import Dataflow
from bytewax.testing import TestingSink, TestingSource, run_main

from benchmarks.texts import TEXT

BATCH = 10_000


def lines(flow):
    return op.input("lines", flow, TestingSource(TEXT, BATCH))


def pairs(flow):
    return op.map("pair", op.flat_map("split", lines(flow), str.split), lambda word: (word, 1))


def stateless(flow):
    return op.map(
        "length", op.filter("blank", lines(flow), lambda x: bool(x.strip())), lambda x: (x, len(x))
    )


def count_on(state, one):
    return (total := (state or 0) + one), total


def counted(rows):
    return op.count_final("count", rows, lambda _: "all")


def from_file(flow, name):
    return op.input("lines", flow, FileSource(directory / name / "data", BATCH))


def to_file(texts):
    op.output("file", op.key_on("one", texts, lambda _: "all"), FileSink(directory / "bytewax"))


def rate(build, count):
    flow = Dataflow("feature")
    if (results := build(flow)) is not None:
        op.output("results", results, TestingSink([]))
    began = time.perf_counter()
    run_main(flow)
    return count / (time.perf_counter() - began)


OPERATORS = {
    "filter and map": stateless,
    "reduceByKey": lambda flow: op.reduce_final("sum", pairs(flow), add),
    "groupByKey": lambda flow: op.fold_final(
        "lists", pairs(flow), list, lambda xs, x: xs.append(x) or xs
    ),
    "mapWithState": lambda flow: op.stateful_map("count", pairs(flow), count_on),
}
CONNECTORS = {
    "textFileStream": lambda flow: counted(from_file(flow, "text")),
    "fileStream, json": lambda flow: counted(
        op.map("parse", from_file(flow, "json"), orjson.loads)
    ),
    "fileStream, nested json": lambda flow: counted(
        op.map("parse", from_file(flow, "nested"), orjson.loads)
    ),
    "fileStream, csv": lambda flow: counted(
        op.input("rows", flow, CSVSource(directory / "csv" / "data", BATCH))
    ),
    "saveAsTextFiles": lambda flow: to_file(lines(flow)),
}

directory, times = (Path(sys.argv[1]), int(sys.argv[2])) if sys.argv[1:] else (None, 1)
TEXT *= times
chosen = CONNECTORS if directory else OPERATORS
print(
    json.dumps(
        {n: statistics.median(rate(b, len(TEXT)) for _ in range(3)) for n, b in chosen.items()}
    )
)

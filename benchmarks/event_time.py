"""Event-time counts beside Bytewax, and what a batch costs beside windows that it leaves alone."""

import argparse
import asyncio
import statistics
import tempfile
import time
from operator import itemgetter, sub, truediv

import polars as pl

from benchmarks import jobs
from benchmarks.contest import Contestant, input_for, seconds_for
from streamflow import Session, Sliding, StreamingContext, Tumbling

PEERS = {cores: Contestant("Bytewax", "bytewax", str(cores), cores) for cores in (1, 2)}
OURS = [
    Contestant("streamflow", "event_time", "local", 1),
    Contestant("streamflow, local[2]", "event_time", "local[2]", 2),
]
FRAMES = Contestant("streamflow, frames", "event_time", "frames", 2)
NEVER = 10**9


def windows_of(window):
    return lambda pairs: pairs.eventTimeWindow(window, itemgetter(1), itemgetter(0), NEVER).count()


def frame_windows(pairs):
    frames = pairs.toFrames(schema={"key": pl.Int64, "time": pl.Int64})
    windows = frames.eventTimeWindow(Tumbling(60), "time", NEVER)
    return windows.aggregate("key", n=("*", "count")).glom()


OPERATORS = {
    "tumbling": windows_of(Tumbling(60)),
    "sliding": windows_of(Sliding(60, 10)),
    "sessions": windows_of(Session(30)),
    "join": lambda pairs: pairs.intervalJoin(
        pairs.filter(lambda _: False), itemgetter(1), maxLateness=NEVER
    ),
    "frames": frame_windows,
}


def beside_bytewax(repeats):
    print("| job | | cores | thousand lines/s | times Bytewax |\n|---|---|--:|--:|--:|")
    for job, count in jobs.TIMED_LINES.items():
        seconds = {who: [] for who in (*OURS, *[FRAMES] * (job == "tumbling"), *PEERS.values())}
        for _ in range(repeats):
            for who, runs in seconds.items():
                runs.append(seconds_for(who, job, *input_for(job, count)))
        for who, runs in seconds.items():
            ratio = statistics.median(map(truediv, seconds[PEERS[who.cores]], runs, strict=True))
            rate = count / 1000 / statistics.median(runs)
            print(f"| {job} | {who.name} | {who.cores} | {rate:,.0f} | {ratio:.1f} |", flush=True)


def batch_milliseconds(operator, untouched):
    """Of batches of 1,000 records, after one that opens `untouched` windows."""
    first = [(key, key // 10) for key in range(untouched)]
    later = [[(-key, 200_000 + second) for key in range(1000)] for second in range(200)]
    with tempfile.TemporaryDirectory() as directory:
        ssc, times = StreamingContext(), []
        ssc.checkpoint(directory)
        results = operator(ssc.queueStream([first, *later, []]))
        results.foreachRDD(lambda _: times.append(time.perf_counter()))
        asyncio.run(ssc.run(availableNow=True))
    return 1000 * statistics.median(map(sub, times[2:-1], times[1:-2], strict=True))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.event_time", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    if repeats := parser.parse_args().repeats:
        beside_bytewax(repeats)
    print("\n| ms a batch, beside untouched windows | 1,000 | 1,000,000 |\n|---|--:|--:|")
    for name, operator in OPERATORS.items():
        costs = (f"{batch_milliseconds(operator, count):.1f}" for count in (1000, 1_000_000))
        print(f"| {name} | {' | '.join(costs)} |", flush=True)


main()

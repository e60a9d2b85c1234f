"""What workers gain on the standard jobs, and what a batch costs on them and on the driver."""

import argparse
import asyncio
import statistics
import time
from collections import Counter
from operator import add, truediv

from benchmarks import jobs, lambdas
from benchmarks.contest import Contestant, input_for, seconds_for
from benchmarks.masters import started
from streamflow import StreamingContext
from streamflow.executors.seats import Seat
from streamflow.testing import ManualClock

CORES = {"local": 1, "local[2]": 2, "ray": 2}
WAYS = {"files": "files", "files, checkpoint": "files+checkpoint", "socket": "socket"}


def speed(options):
    print("| job | input | local, thousand lines/s | local[2] to local | Ray to local[2] |")
    print("|---|---|--:|--:|--:|")
    for job in options.jobs:
        directory, answer = input_for(job, jobs.LINES[job])
        for name in options.ways:
            seconds = {master: [] for master in options.masters}
            for _ in range(options.repeats):
                for master, runs in seconds.items():
                    who = Contestant(master, "streamflow", f"{WAYS[name]}@{master}", CORES[master])
                    runs.append(seconds_for(who, job, directory, answer))
            rate = jobs.LINES[job] / 1000 / statistics.median(seconds["local"])
            ratios = [ratio(seconds, *two) for two in (("local", "local[2]"), ("local[2]", "ray"))]
            print(f"| {job} | {name} | {rate:,.0f} | {' | '.join(ratios)} |", flush=True)


def ratio(seconds, base, other):
    if other not in seconds:
        return "-"
    each = list(map(truediv, seconds[base], seconds[other], strict=True))
    return f"{statistics.median(each):.2f} ({min(each):.2f}-{max(each):.2f})"


def batch_times(sc, records, count):
    """From one batch's output to the next one's, with `records` pushed for each."""
    clock, times = ManualClock(), []
    ssc = StreamingContext(sc, clock=clock)
    pushed = ssc.pushStream()
    results = pushed.map(lambda n: (n, 1)).reduceByKey(add).results()

    async def run():
        async with ssc:
            clock.advance(1)
            async for batch in results:
                batch.collect()
                times.append(time.perf_counter())
                if len(times) > count:
                    break
                await pushed.sendAll(range(records))
                clock.advance(1)

    asyncio.run(run())
    return statistics.median(map(float.__sub__, times[1:], times[:-1], strict=True)) * 1000


def latency(options):
    print("| ms for a batch with one shuffle | empty | 10 records |\n|---|--:|--:|")
    for master in options.masters:
        with started(master) as sc:
            empty, few = (batch_times(sc, records, 1000) for records in (0, 10))
        print(f"| {master} | {empty:.2f} | {few:.2f} |", flush=True)


def counting_bytes(counts):
    """Of the pickles that pass through the driver. Those in Ray's object store do not."""

    def size(value):
        if isinstance(value, bytes):
            return len(value)
        return sum(map(size, value)) if isinstance(value, tuple | list) else 8

    def counted_send(seat, request):
        counts["bytes"] += size(request)
        send(seat, request)

    def counted_receive(seat):
        counts["bytes"] += size(reply := receive(seat))
        return reply

    send, receive = Seat.send, Seat.receive
    Seat.send, Seat.receive = counted_send, counted_receive


def driver(options):
    print("| word count, each batch | workers | driver's CPU, ms | KiB through the driver |")
    print("|---|--:|--:|--:|")
    directory, _ = input_for("wordcount", jobs.LINES["wordcount"])
    counting_bytes(counts := Counter())
    for master in options.masters[1:]:
        for workers in (2, 4, 8, 16):
            with started(master.replace("2", str(workers)), workers) as sc:
                ssc, marks = StreamingContext(sc), []
                lines = ssc.textFileStream(directory, maxFilesPerBatch=1)
                lambdas.totals("wordcount", lines).foreachRDD(
                    lambda _, marks=marks: marks.append((time.process_time(), counts["bytes"]))
                )
                asyncio.run(ssc.run(availableNow=True))
            cpu, size = (
                (b - a) / (len(marks) - 1) for a, b in zip(marks[0], marks[-1], strict=True)
            )
            name = master.replace("2", "N")
            print(f"| {name} | {workers} | {cpu * 1000:.1f} | {size / 1024:,.0f} |", flush=True)


def blocks(options):
    """Every partition sends a block to every other, so their number grows as the square."""
    print("| | driver's CPU for each block of a shuffle, ms |\n|---|--:|")
    for master in options.masters[1:]:
        with started(master) as sc:
            pairs = sc.range(100, numSlices=100).flatMap(lambda _: enumerate(range(100)))
            began = time.process_time()
            for _ in range(10):
                pairs.partitionBy(100).map(len).count()
            print(f"| {master} | {(time.process_time() - began) * 1000 / (10 * 100 * 100):.3f} |")


def main():
    parts = {"speed": speed, "latency": latency, "driver": driver, "blocks": blocks}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.workers", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--jobs", nargs="+", choices=jobs.LINES, default=list(jobs.LINES))
    parser.add_argument("--ways", nargs="+", choices=WAYS, default=list(WAYS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--no-ray", action="store_true")
    options = parser.parse_args()
    options.masters = [master for master in CORES if master != "ray" or not options.no_ray]
    for part in options.parts:
        parts[part](options)
        print()


main()

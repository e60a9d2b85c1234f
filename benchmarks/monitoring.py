"""What a dashboard and an event log cost together: in throughput, for each batch, and in memory."""

import argparse
import asyncio
import statistics
import tempfile
import time
from operator import add, truediv
from pathlib import Path

from benchmarks import jobs
from benchmarks.contest import Contestant, input_for, seconds_for
from streamflow import StreamingContext
from streamflow.monitor import dashboard


def throughput(repeats):
    print("| throughput watched, of unwatched | median | range |\n|---|--:|--:|")
    for job, count in jobs.LINES.items():
        for master, cores in (("local", 1), ("local[2]", 2)):
            plain, watched = (
                Contestant(extra, "streamflow", f"files+checkpoint{extra}@{master}", cores)
                for extra in ("", "+monitor")
            )
            seconds = {plain: [], watched: []}
            for turn in range(repeats):
                for who in (plain, watched)[:: 1 if turn % 2 else -1]:
                    seconds[who].append(seconds_for(who, job, *input_for(job, count)))
            ratios = list(map(truediv, seconds[plain], seconds[watched], strict=True))
            shown = f"{statistics.median(ratios):.3f} | {min(ratios):.2f}-{max(ratios):.2f}"
            print(f"| {job}, {master} | {shown} |", flush=True)


def small_batches(count, is_watched):
    """Milliseconds a batch, and the MiB resident after each 20,000."""
    with tempfile.TemporaryDirectory() as directory:
        ssc, resident = StreamingContext(eventLog=directory if is_watched else None), []
        if is_watched:
            dashboard(ssc)

        def note(batch):
            if batch.batchId % 20_000 == 19_999:
                resident.append(int(Path("/proc/self/statm").read_text().split()[1]) / 256)

        lines = ssc.queueStream([ssc.sparkContext.parallelize(["a b c"] * 10)] * count)
        lines.flatMap(str.split).map(lambda word: (word, 1)).reduceByKey(add).foreachRDD(note)
        began = time.perf_counter()
        asyncio.run(ssc.run(availableNow=True))
        return 1000 * (time.perf_counter() - began) / count, resident


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.monitoring", description=__doc__)
    parser.add_argument("--repeats", type=int, default=7)
    parser.add_argument("--batches", type=int, default=100_000)
    options = parser.parse_args()
    if options.repeats:
        throughput(options.repeats)
    if options.batches:
        plain, (watched, resident) = (
            small_batches(5000, False)[0],
            small_batches(options.batches, True),
        )
        print(f"\nms for a batch of ten lines: {plain:.2f}, and watched {watched:.2f}")
        print("MiB resident after each 20,000 batches:", *(f"{size:.1f}" for size in resident))


main()

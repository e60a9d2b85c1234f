"""Run the standard jobs, check every answer, and print rates and ratios."""

import argparse
import platform
import statistics
from operator import truediv

from benchmarks import jobs
from benchmarks.contest import Contestant, input_for, seconds_for
from benchmarks.environments import ENVIRONMENTS

LOOP = Contestant("hand-written loop", "loop", "", 1)
CONTESTANTS = [
    LOOP,
    Contestant("streamflow", "streamflow", "files+checkpoint", 1),
    Contestant("streamflow, no checkpoint", "streamflow", "files", 1),
    Contestant("streamflow, socket", "streamflow", "socket+checkpoint", 1),
    Contestant("streamflow, socket, 100 ms batches", "streamflow", "paced+checkpoint", 1),
    Contestant("streamflow, local[2]", "streamflow", "files+checkpoint@local[2]", 2),
    Contestant("Bytewax", "bytewax", "1", 1),
    Contestant("Bytewax", "bytewax", "2", 2),
    Contestant("Pathway", "pathway", "", 1),
    Contestant("Pathway", "pathway", "", 2),
    Contestant("Spark Structured Streaming", "spark", "structured", 2),
    Contestant("PySpark DStreams", "spark", "dstreams", 2),
    Contestant("Polars, bare", "polars", "", 2),
]
PEERS = "bytewax", "pathway", "spark"


def print_table(job, line_count, seconds):
    def ratio(who, other):
        """Taken within each round, because a shared machine's speed drifts between them."""
        if other not in seconds:
            return "-"
        return f"{statistics.median(map(truediv, seconds[other], seconds[who], strict=True)):.2f}"

    def fastest_peer(cores):
        peers = (who for who in seconds if who.runner in PEERS and who.cores == cores)
        return min(peers, key=lambda who: statistics.median(seconds[who]), default=None)

    bases = "of the loop | of the fastest peer"
    print(f"\n| {job} | cores | thousand lines/s | range | {bases} |")
    print("|---|--:|--:|--:|--:|--:|")
    for who, runs in seconds.items():
        rates = [line_count / 1000 / run for run in runs]
        print(
            f"| {who.name} | {who.cores} | {statistics.median(rates):,.0f} "
            f"| {min(rates):,.0f}-{max(rates):,.0f} | {ratio(who, LOOP)} "
            f"| {ratio(who, fastest_peer(who.cores))} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=jobs.LINES, default=list(jobs.LINES))
    parser.add_argument("--peers", nargs="*", choices=ENVIRONMENTS, default=list(ENVIRONMENTS))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=float, default=1, help="of the input's size")
    options = parser.parse_args()
    chosen = [c for c in CONTESTANTS if c.runner in options.peers or c.runner not in ENVIRONMENTS]
    print(f"Python {platform.python_version()}, median of {options.repeats}, start-up left out")
    for job in options.jobs:
        line_count = round(jobs.LINES[job] * options.scale / jobs.FILES) * jobs.FILES
        directory, answer = input_for(job, line_count)
        seconds = {contestant: [] for contestant in chosen}
        for _ in range(options.repeats):  # in rounds, so that a noisy minute hits everyone
            for contestant in chosen:
                seconds[contestant].append(seconds_for(contestant, job, directory, answer))
        print_table(job, line_count, seconds)


main()

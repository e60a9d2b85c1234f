"""The standard jobs on frames, with a checkpoint, beside bare Polars and the faster peer."""

import argparse
import asyncio
import statistics
import tempfile
import time
from operator import truediv

from benchmarks import columns, jobs
from benchmarks.contest import Contestant, input_for, seconds_for
from streamflow import StreamingContext

FILES = Contestant("files", "streamflow", "frames files+checkpoint", 2)
SOCKET = Contestant("socket", "streamflow", "frames socket+checkpoint", 2)
POLARS = Contestant("Polars", "polars", "", 2)
BYTEWAX = Contestant("Bytewax", "bytewax", "2", 2)
PATHWAY = Contestant("Pathway", "pathway", "", 2)


def fill(kafka, directory):
    from confluent_kafka import Producer

    topic, producer = kafka.create(2), Producer(kafka.settings)
    for path in sorted(directory.iterdir()):
        for number, line in enumerate(path.read_bytes().splitlines()):
            producer.produce(topic, line)
            if number % 50_000 == 0:
                producer.flush()
    producer.flush()
    return topic


def from_kafka(kafka, topic, job, answer):
    with tempfile.TemporaryDirectory() as directory:
        ssc, last = StreamingContext(), {}
        ssc.checkpoint(directory)
        totals = columns.totals(job, ssc.kafkaStream(topic, kafka.servers))
        totals.foreachFrame(lambda frame: last.update(frame=frame))
        began = time.perf_counter()
        asyncio.run(ssc.run(availableNow=True))
        seconds = time.perf_counter() - began
    if jobs.digest((row[:-1], row[-1]) for row in last["frame"].iter_rows()) != answer:
        raise SystemExit(f"wrong totals from Kafka on {job}")
    return seconds


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.frames", description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--kafka", action="store_true", help="measure that instead")
    options = parser.parse_args()
    if options.kafka:
        from tests.services.servers import Kafka
        from tests.services.topics import Topics

        with Kafka(java_options=[]) as broker:
            for job, count in jobs.LINES.items():
                directory, answer = input_for(job, count)
                topic = fill(kafka := Topics(broker.servers), directory)
                runs = [from_kafka(kafka, topic, job, answer) for _ in range(options.repeats)]
                print(f"| {job} | {count / 1000 / statistics.median(runs):,.0f} |", flush=True)
        return
    print("| job | input | thousand lines/s | of bare Polars | times peer |\n|---|---|--:|--:|--:|")
    for job, count in jobs.LINES.items():
        seconds = {who: [] for who in (FILES, SOCKET, POLARS, BYTEWAX, PATHWAY)}
        for _ in range(options.repeats):
            for who, runs in seconds.items():
                runs.append(seconds_for(who, job, *input_for(job, count)))
        fastest = min(BYTEWAX, PATHWAY, key=lambda peer: statistics.median(seconds[peer]))
        for who in (FILES, SOCKET):
            ratios = (
                map(truediv, seconds[peer], seconds[who], strict=True) for peer in (POLARS, fastest)
            )
            shown = " | ".join(f"{statistics.median(each):.2f}" for each in ratios)
            rate = count / 1000 / statistics.median(seconds[who])
            print(f"| {job} | {who.name} | {rate:,.0f} | {shown} {fastest.name} |", flush=True)


main()

"""Each family of operators in each way of running it, beside a hand-written loop and Bytewax."""

import asyncio
import statistics
import tempfile
import time
from collections import deque
from functools import partial

from benchmarks.environments import WORK, bytewax_rates
from benchmarks.masters import started
from benchmarks.operators import OPERATORS
from benchmarks.texts import LOG, TEXT
from streamflow import StreamingContext


async def through(build, batches, context=None, checkpoint=False, iterates=False):
    ssc, last = StreamingContext(context), deque(maxlen=1)
    with tempfile.TemporaryDirectory(dir=WORK) as directory:
        if checkpoint:
            ssc.checkpoint(directory)
        results = build(ssc.queueStream(batches))
        if iterates:
            results, running = results.results(), asyncio.create_task(ssc.run(availableNow=True))
            async for batch in results:
                last.append(batch)
            await running
        else:
            results.foreachRDD(
                lambda b: last.append(b.collect()) if b.batchId == len(batches) - 1 else None
            )
            await ssc.run(availableNow=True)
    # Not the records themselves: asyncio.run takes the repr of what its task returns.
    return lambda: dict(last[0].collect() if iterates else last[0])


def compare(name, lines=TEXT, size=10_000, repeats=1, **way):
    """Lines a second, and that as a fraction of the loop's."""
    (build, loop), rates, ratios = OPERATORS[name], [], []
    batches = [lines[start : start + size] for start in range(0, len(lines), size)]
    for _ in range(repeats):
        began = time.perf_counter()
        expected = loop(batches)
        between = time.perf_counter()
        answer = asyncio.run(through(build, batches, **way))()
        seconds = time.perf_counter() - between
        if answer != expected:
            raise SystemExit(f"{name} gave a wrong answer")
        rates.append(len(lines) / seconds)
        ratios.append((between - began) / seconds)
    return statistics.median(rates), statistics.median(ratios)


async def empty_batches(count):
    ssc = StreamingContext()
    results = OPERATORS["updateStateByKey"][0](ssc.queueStream([[]] * count)).results()
    run = asyncio.create_task(ssc.run(availableNow=True))
    began = time.perf_counter()
    async for _ in results:
        pass
    await run
    return (time.perf_counter() - began) / count


async def timer_delays():
    """How late a 1 ms timer in the host fires while a word count keeps the job busy."""
    job, delays = (
        asyncio.create_task(through(OPERATORS["reduceByKey"][0], [TEXT * 4] * 3)),
        [],
    )
    while not job.done():
        began = time.perf_counter()
        await asyncio.sleep(0.001)
        delays.append(time.perf_counter() - began - 0.001)
    return delays


def main():
    peer = bytewax_rates()
    with started("local[2]") as workers:
        ways = {
            "async for": partial(compare, iterates=True),
            "checkpoint": partial(compare, checkpoint=True),
            "local[2]": partial(compare, context=workers),
            "a log": partial(compare, lines=LOG),
            "100 a batch": partial(compare, lines=TEXT[:20_000], size=100),
            "10 times the input": partial(compare, lines=TEXT * 10, size=100_000),
        }
        columns = "thousand/s", "times Bytewax", "of the loop", *ways
        print(f"| {len(TEXT):,} lines | {' | '.join(columns)} |")
        print("|---|" + "--:|" * len(columns))
        for name in OPERATORS:
            rate, ratio = compare(name, repeats=3)
            beside = f"{rate / peer[name]:.1f}" if name in peer else ""
            others = " | ".join(f"{way(name)[1]:.2f}" for way in ways.values())
            print(
                f"| {name} | {rate / 1000:,.0f} | {beside} | {ratio:.2f} | {others} |", flush=True
            )
    print(f"\nAn empty batch: {asyncio.run(empty_batches(5000)) * 1000:.2f} ms")
    late = statistics.quantiles(asyncio.run(timer_delays()), n=100)[98]
    print(f"The host's timer beside a busy job: p99 {late * 1000:.1f} ms late")


if __name__ == "__main__":
    main()

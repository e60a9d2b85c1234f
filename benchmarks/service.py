"""A job as a guest in a service: `python -m benchmarks.service [echo latency flood awaiting idle]`.

Each measurement is a process of its own.
"""

import asyncio
import itertools
import multiprocessing
import random
import socket
import statistics
import sys
import tempfile
import threading
import time
from array import array
from collections import Counter
from pathlib import Path

import uvloop

from benchmarks.operators import count_words
from benchmarks.scaling import resident_mebibytes
from benchmarks.texts import TEXT
from streamflow import StreamingContext

LOOPS = {"asyncio": asyncio.run, "uvloop": uvloop.run}


def in_a_process(function, *args):
    process = multiprocessing.get_context("spawn").Process(target=function, args=args)
    process.start()
    return process


def on_loop(loop, function, *args):
    with tempfile.TemporaryDirectory() as directory:
        LOOPS[loop](function(Path(directory), *args))


def measure(loop, function, *args):
    (process := in_a_process(on_loop, loop, function, *args)).join()
    if process.exitcode:
        raise SystemExit(f"{function.__name__} failed")


def milliseconds(seconds):
    cuts = statistics.quantiles(seconds, n=1000)
    return " | ".join(f"{1000 * each:.1f}" for each in (cuts[499], cuts[989], max(seconds)))


def running_sum(new, old):
    return sum(new) + (old or 0)


def add_to_state(key, value, state):
    state.update((state.getOption() or 0) + value)


# An echo server beside a saturated job


def ping(port, seconds, gap, report):
    """On a schedule, so that a stall counts for every request that it would have held up."""
    delays = []
    with socket.create_connection(("127.0.0.1", port)) as connection:
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        first = time.perf_counter()
        for number in range(int(seconds / gap)):
            began = first + number * gap
            if (early := began - time.perf_counter()) > 0:
                time.sleep(early)
                began = time.perf_counter()
            connection.send(b"x")
            connection.recv(1)
            delays.append(time.perf_counter() - began)
    report.send(delays)


def pour(port, keys):
    """Sends for ever, as fast as the job will take it."""
    lines, dice = TEXT, random.Random(1)
    if keys:
        words = [f"word{number}" for number in range(keys)] * 2
        dice.shuffle(words)
        lines = [" ".join(words[start : start + 10]) for start in range(0, len(words), 10)]
    data = "".join(line + "\n" for line in lines).encode()
    with socket.create_connection(("127.0.0.1", port)) as connection:
        while True:
            connection.sendall(data)


async def echo_delays(seconds, gap=0.005):
    async def echo(reader, writer):
        while data := await reader.read(1):
            writer.write(data)
        writer.close()

    ours, theirs = multiprocessing.Pipe()
    async with await asyncio.start_server(echo, "127.0.0.1", 0) as server:
        client = in_a_process(ping, server.sockets[0].getsockname()[1], seconds, gap, theirs)
        delays = await asyncio.to_thread(ours.recv)
        await asyncio.to_thread(client.join)
    return delays


async def beside_nothing(_, name):
    print(f"| {name} | {milliseconds(await echo_delays(10))} | |", flush=True)


async def beside_a_thread(_, name):
    done = threading.Event()

    def work():
        while not done.is_set():
            count_words(TEXT, {})

    threading.Thread(target=work).start()
    delays = await echo_delays(10, gap=0.05)  # it could not keep up with more
    done.set()
    print(f"| {name} | {milliseconds(delays)} | |", flush=True)


async def beside_a_job(directory, name, operator, keys, seconds=30):
    ssc = StreamingContext()
    ssc.checkpoint(directory)
    lines = ssc.socketServerStream(0)
    counts = lines.flatMap(str.split).map(lambda word: (word, 1)).reduceByKey(lambda a, b: a + b)
    if operator == "updateStateByKey":
        view = counts.updateStateByKey(running_sum).view()
    else:
        view = counts.mapWithState(add_to_state).view()

    def done():
        (source,) = ssc.status().sources.values()
        return source.received - source.pending

    async with ssc:
        sender = in_a_process(pour, lines.port, keys)
        while done() < (keys / 5 or len(TEXT)):  # noqa: ASYNC110
            await asyncio.sleep(0.1)
        began, before = time.perf_counter(), done()
        delays = await echo_delays(seconds)
        rate = (done() - before) / (time.perf_counter() - began)
        sender.kill()
    if keys and len(await view.items()) < keys:
        raise SystemExit("the job did not hold every key")
    print(f"| {name} | {milliseconds(delays)} | {rate / 1000:,.0f} |", flush=True)


def echo():
    print(
        "| an echo's ms, beside | median | p99 | worst | thousand lines/s |\n|---|--:|--:|--:|--:|"
    )
    measure("uvloop", beside_nothing, "nothing; uvloop")
    measure("uvloop", beside_a_thread, "a plain thread that counts words; uvloop")
    for loop in LOOPS:
        measure(loop, beside_a_job, f"a word count; {loop}", "updateStateByKey", 0)
    for operator, loop in itertools.product(["updateStateByKey", "mapWithState"], LOOPS):
        measure(loop, beside_a_job, f"1,000,000 keys, {operator}; {loop}", operator, 1_000_000)


# From send to async for


async def send_to_reader(directory, name, senders, rate=50_000, seconds=15):
    """A record's time is when it was due, so a sender that has been held up counts too.

    Without `senders`, one task sends all that is due. With them, each record has a send of its own.
    """
    ssc, delays, now = StreamingContext(batchDuration=0.01), array("d"), time.perf_counter
    ssc.checkpoint(directory)
    results, requests = (events := ssc.pushStream()).results(), asyncio.Queue()

    async def handle():
        while due := await requests.get():
            await events.send(due)

    async def produce():
        async with asyncio.TaskGroup() as tasks:
            for _ in range(senders):
                tasks.create_task(handle())
            began, sent = now(), 0
            while sent < rate * seconds:
                await asyncio.sleep(0.001)
                due = [began + number / rate for number in range(sent, int((now() - began) * rate))]
                sent += len(due)
                for each in due if senders else ():
                    requests.put_nowait(each)
                if not senders:
                    await events.sendAll(due)
            for _ in range(senders):
                requests.put_nowait(None)
        ssc.requestStop()
        return sent

    async with ssc:
        producer = asyncio.create_task(produce())
        async for batch in results:
            arrived = now()
            delays.extend([arrived - due for due in batch.collect()])
    if len(delays) != await producer:
        raise SystemExit("records were lost")
    print(f"| {name} | {milliseconds(delays)} |", flush=True)


def latency():
    print("| ms from send to async for | median | p99 | worst |\n|---|--:|--:|--:|")
    for loop in LOOPS:
        measure(loop, send_to_reader, f"one task, sendAll; {loop}", 0)
        measure(loop, send_to_reader, f"1,000 tasks, a send for each record; {loop}", 1000)


# A producer that is too fast


def costly(record):
    return record["user"], sum(range(2000)) and 1


async def too_fast(directory, seconds):
    """The producer makes up to ten times what the job can do, whenever a send returns."""
    began = time.perf_counter()
    for _ in range(10_000):
        costly({"user": 0})
    offered = 10 * 10_000 / (time.perf_counter() - began)
    ssc, sent = StreamingContext(), Counter()
    ssc.checkpoint(directory)
    view = (events := ssc.pushStream()).map(costly).updateStateByKey(running_sum).view()

    async def report():
        for second in itertools.count(1):
            await asyncio.sleep(1)
            status = ssc.status()
            if second in (5, 10, 30) or second % 60 == 0:
                (source,) = status.sources.values()
                figures = f"{status.processing_time:.2f} | {status.delay:.2f} | {source.pending:,}"
                print(f"| {second} | {resident_mebibytes():.0f} | {figures} |", flush=True)

    print(
        "| seconds | MiB resident | s a batch | s late | records pending |\n|--:|--:|--:|--:|--:|"
    )
    async with ssc:
        reporter, began, count = asyncio.create_task(report()), time.perf_counter(), 0
        while (elapsed := time.perf_counter() - began) < seconds + 0.5:
            await asyncio.sleep(count / offered - elapsed)
            users = [number % 9973 for number in range(count, count + 500)]
            count += len(users)
            await events.sendAll([{"user": user, "text": "x" * 200} for user in users])
            sent.update(users)
        reporter.cancel()
    if dict(await view.items()) != sent:
        raise SystemExit("records were lost")
    print(f"\n{offered:,.0f} a second were on offer; all {count:,} that were sent were counted")


def flood():
    measure("uvloop", too_fast, 300)


# mapAsync, and doing nothing


async def at_once(number):
    return number


async def after_a_turn(number):
    await asyncio.sleep(0)
    return number


async def against_gather(_, loop, count=200_000):
    async def ours(function, size):
        ssc, results = StreamingContext(), []
        batches = [range(start, start + size) for start in range(0, count, size)]
        ssc.queueStream(batches).mapAsync(function).foreachRDD(
            lambda b: results.extend(b.collect())
        )
        await ssc.run(availableNow=True)
        return results

    async def gathered(function, size):
        places, results = asyncio.Semaphore(64), []

        async def limited(number):
            async with places:
                return await function(number)

        for start in range(0, count, size):
            results += await asyncio.gather(*map(limited, range(start, start + size)))
        return results

    async def rate(way, *args):
        began = time.perf_counter()
        if await way(*args) != list(range(count)):
            raise SystemExit("a wrong answer")
        return count / (time.perf_counter() - began) / 1000

    for function, size in itertools.product([at_once, after_a_turn], [20_000, 1000, 100]):
        rounds = [[await rate(way, function, size) for way in (ours, gathered)] for _ in range(3)]
        rates = " | ".join(f"{statistics.median(each):,.0f}" for each in zip(*rounds, strict=True))
        ratio = statistics.median(a / b for a, b in rounds)
        print(
            f"| {function.__name__}; {size:,} a batch; {loop} | {rates} | {ratio:.1f} |", flush=True
        )


def awaiting():
    print("| thousand calls/s | mapAsync | gather | ratio |\n|---|--:|--:|--:|")
    for loop in LOOPS:
        measure(loop, against_gather, loop)


async def nothing_comes(directory, interval, seconds=20):
    ssc = StreamingContext(batchDuration=interval)
    ssc.checkpoint(directory)
    ssc.pushStream().countByValue().updateStateByKey(running_sum).view()
    async with ssc:
        await asyncio.sleep(1)
        began = time.process_time()
        await asyncio.sleep(seconds)
        print(
            f"| {interval:g} s | {100 * (time.process_time() - began) / seconds:.2f} |", flush=True
        )


def idle():
    print("| an idle job's interval | % of a core |\n|---|--:|")
    for interval in (1, 0.25, 0.1, 0.01):
        measure("uvloop", nothing_comes, interval)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (echo, latency, flood, awaiting, idle)}
    for name in sys.argv[1:] or parts:
        parts[name]()
        print()

"""Each source and sink, beside a hand-written loop that reads or writes the same, and Bytewax."""

import asyncio
import csv
import http.server
import os
import sqlite3
import statistics
import tempfile
import threading
import time
from contextlib import closing
from functools import partial
from pathlib import Path

import httpx
import orjson
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.environments import WORK, bytewax_rates
from benchmarks.texts import TEXT
from streamflow import StreamingContext

TIMES = 4
WIDTH = 16  # of a binary record
LINES = TEXT * TIMES
ROWS = [{"number": n, "text": line} for n, line in enumerate(LINES)]
BYTES = "\n".join(LINES).encode() + b"\n"


def in_groups(records, size=10_000):
    return [records[start : start + size] for start in range(0, len(records), size)]


def write_inputs(home):
    for name in ("text", "json", "nested", "csv", "parquet", "binary"):
        (home / name).mkdir()
    (home / "text/data").write_bytes(BYTES)
    (home / "binary/data").write_bytes(BYTES[: WIDTH * len(LINES)])
    (home / "json/data").write_bytes(b"\n".join(map(orjson.dumps, ROWS)))
    nested = ({"id": n, "line": {"words": line.split()[:3]}} for n, line in enumerate(LINES))
    (home / "nested/data").write_bytes(b"\n".join(map(orjson.dumps, nested)))
    pq.write_table(pa.Table.from_pylist(ROWS), home / "parquet/data")
    with (home / "csv/data").open("w", newline="") as file:
        csv.writer(file).writerows([ROWS[0], *map(dict.values, ROWS)])


def count(records):
    return sum(1 for _ in records)


# Sources. Each way returns the number of records that it has seen.


async def source(make, feed=None):
    ssc, counts = StreamingContext(batchDuration=0.1, backpressure=False), []
    (stream := make(ssc)).filter(lambda _: True).count().foreachRDD(
        lambda b: counts.extend(b.collect())
    )
    if feed:
        async with ssc:
            await feed(stream)
    else:
        await ssc.run(availableNow=True)
    return sum(counts)


async def read_file(path, parse):
    with path.open(newline="\n") as file:
        return count(parse(file))


async def read_binary(path):
    with path.open("rb") as file:
        return count(iter(partial(file.read, WIDTH), b""))


async def read_parquet(path):
    return count(row for batch in pq.ParquetFile(path).iter_batches() for row in batch.to_pylist())


async def generate():
    for line in LINES:
        yield line


async def read_generator():
    return len([line async for line in generate()])


async def put_all(queue):
    for line in LINES:
        await queue.put(line)


async def through_queue():
    queue = asyncio.Queue(10_000)
    return await source(lambda ssc: ssc.queueStream(queue), lambda _: put_all(queue))


async def read_queue():
    sending = asyncio.create_task(put_all(queue := asyncio.Queue(10_000)))
    seen = [await queue.get() for _ in LINES]
    await sending
    return len(seen)


async def send_each(stream):
    for line in LINES:
        await stream.send(line)


async def send_groups(stream):
    for group in in_groups(LINES, 1000):
        await stream.sendAll(group)


async def send_bytes(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(BYTES)
    writer.write_eof()
    await reader.read()
    writer.close()


async def read_socket():
    async def serve(reader, writer):
        seen.extend([line.decode() async for line in reader])
        writer.close()

    seen = []
    async with await asyncio.start_server(serve, "127.0.0.1", 0) as server:
        await send_bytes(server.sockets[0].getsockname()[1])
    return len(seen)


async def post(port):
    async with httpx.AsyncClient(verify=False) as client:  # or it would load certificates
        for group in in_groups(LINES):
            await client.post(f"http://127.0.0.1:{port}", content="\n".join(group) + "\n")


async def read_posts():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["content-length"]))
            counts.append(count(body.decode().split("\n")) - 1)
            self.send_response_only(204)
            self.end_headers()

    counts = []
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.001,)).start()
        await post(server.server_port)
        server.shutdown()
    return sum(counts)


def sources(home):
    def files(kind, name=None):
        return partial(source, lambda ssc: ssc.fileStream(home / (name or kind), kind))

    text = partial(read_file, home / "text/data", partial(map, str.rstrip))
    pushed = partial(source, StreamingContext.pushStream)
    return {
        "textFileStream": (partial(source, lambda ssc: ssc.textFileStream(home / "text")), text),
        "tailStream": (partial(source, lambda ssc: ssc.tailStream(home / "text/*")), text),
        "fileStream, json": (
            files("json"),
            partial(read_file, home / "json/data", partial(map, orjson.loads)),
        ),
        "fileStream, nested json": (
            files("json", "nested"),
            partial(read_file, home / "nested/data", partial(map, orjson.loads)),
        ),
        "fileStream, csv": (files("csv"), partial(read_file, home / "csv/data", csv.DictReader)),
        "fileStream, parquet": (files("parquet"), partial(read_parquet, home / "parquet/data")),
        "binaryRecordsStream": (
            partial(source, lambda ssc: ssc.binaryRecordsStream(home / "binary", WIDTH)),
            partial(read_binary, home / "binary/data"),
        ),
        "socketServerStream": (
            partial(source, lambda ssc: ssc.socketServerStream(0), lambda s: send_bytes(s.port)),
            read_socket,
        ),
        "httpStream": (
            partial(source, lambda ssc: ssc.httpStream(0), lambda s: post(s.port)),
            read_posts,
        ),
        "iterStream": (partial(source, lambda ssc: ssc.iterStream(generate())), read_generator),
        "queueStream(Queue)": (through_queue, read_queue),
        "pushStream, send": (partial(pushed, send_each), read_queue),
        "pushStream, sendAll": (partial(pushed, send_groups), read_queue),
    }


# Sinks. Each way returns the number of records that are there afterwards.


async def sink(records, attach):
    attach((ssc := StreamingContext()).queueStream(in_groups(records)))
    await ssc.run(availableNow=True)


def lines_under(directory):
    return sum(path.read_bytes().count(b"\n") for path in Path(directory).rglob("part-*"))


async def save_files(home, records, method):
    directory = tempfile.mkdtemp(dir=home)
    await sink(records, lambda stream: getattr(stream, method)(f"{directory}/out"))
    return lines_under(directory)


async def write_files(home, records, encode):
    directory = Path(tempfile.mkdtemp(dir=home))
    for number, group in enumerate(in_groups(records)):
        with (directory / f"part-{number}").open("wb") as file:
            file.write(encode(group) + b"\n")
            file.flush()
            os.fsync(file.fileno())
    return lines_under(directory)


async def fill_table(home, by_hand):
    path = Path(tempfile.mkdtemp(dir=home), "db")
    with closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE t (number INTEGER, text TEXT)")
        if by_hand:
            for group in in_groups(ROWS):
                with database:
                    database.executemany("INSERT INTO t VALUES (:number, :text)", group)
        else:
            await sink(ROWS, lambda stream: stream.saveToSql(f"sqlite:///{path}", "t"))
        return database.execute("SELECT count(*) FROM t").fetchone()[0]


def sinks(home):
    return {
        "saveAsTextFiles": (
            partial(save_files, home, LINES, "saveAsTextFiles"),
            partial(write_files, home, LINES, lambda lines: "\n".join(lines).encode()),
        ),
        "saveAsJsonFiles": (
            partial(save_files, home, ROWS, "saveAsJsonFiles"),
            partial(write_files, home, ROWS, lambda rows: b"\n".join(map(orjson.dumps, rows))),
        ),
        "saveToSql, SQLite": (partial(fill_table, home, False), partial(fill_table, home, True)),
    }


def seconds_for(name, way):
    began = time.perf_counter()
    if asyncio.run(way()) != len(LINES):
        raise SystemExit(f"{name} has lost or gained records")
    return time.perf_counter() - began


def main():
    print(
        f"| {len(LINES):,} records | thousand/s | of the loop | times Bytewax |\n|---|--:|--:|--:|"
    )
    with tempfile.TemporaryDirectory(dir=WORK) as directory:
        write_inputs(home := Path(directory))
        peer = bytewax_rates(home, TIMES)
        for name, ways in (sources(home) | sinks(home)).items():
            rounds = [[seconds_for(name, way) for way in ways] for _ in range(3)]
            rate = len(LINES) / statistics.median(ours for ours, _ in rounds)
            ratio = statistics.median(loop / ours for ours, loop in rounds)
            beside = f"{rate / peer[name]:.1f}" if name in peer else ""
            print(f"| {name} | {rate / 1000:,.0f} | {ratio:.2f} | {beside} |", flush=True)


if __name__ == "__main__":
    main()

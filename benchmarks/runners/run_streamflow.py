"""streamflow with lambdas or frames, read with `async for`. The sender shares the job's cores."""

import asyncio
import importlib
import socket
import tempfile
import threading
import time
from functools import partial

from benchmarks import lambdas
from benchmarks.jobs import report, task
from benchmarks.masters import started
from streamflow import StreamingContext
from streamflow.monitor import dashboard

MONITOR = "monitor.apps", "monitor.event_log", "monitor.live"


def totals_of(job, lines):
    return (columns if way.startswith("frames") else lambdas).totals(job, lines)


async def last_batch(results):
    last = None
    async for batch in results:
        last = batch
    return last if way.startswith("frames") else last.collect()


def context(**options):
    ssc = StreamingContext(sc, eventLog=f"{directory}/events" if is_watched else None, **options)
    if "checkpoint" in extras:
        ssc.checkpoint(directory)
    if is_watched:
        dashboard(ssc)
    return ssc


async def from_files(job, files):
    ssc = context()
    results = totals_of(job, ssc.textFileStream(files[0].parent, maxFilesPerBatch=1)).results()
    totals, _ = await asyncio.gather(last_batch(results), ssc.run(availableNow=True))
    return totals


async def from_socket(job, files, backpressure=False):
    # Without back-pressure a batch is as large as a file, as for the other contestants.
    size = files[0].stat().st_size
    ssc = context(batchDuration=0.1, maxBatchBytes=size, backpressure=backpressure)

    def send(server):
        with server, server.accept()[0] as connection:
            for path in files:
                with path.open("rb") as file:
                    connection.sendfile(file)
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)  # the job closes its end once it has accepted everything
        ssc.requestStop()

    server = socket.create_server(("127.0.0.1", 0))
    totals = totals_of(job, ssc.socketTextStream(*server.getsockname()))
    threading.Thread(target=send, args=(server,)).start()
    async with ssc:
        return await last_batch(totals)


job, files, variant = task()
variant, _, master = variant.partition("@")
way, *extras = variant.split("+")
is_watched = "monitor" in extras
# Start-up is left out, and these are imported on first use.
for module in "checkpoint.journal", "inputs.file_parts", *MONITOR * is_watched:
    importlib.import_module(f"streamflow.{module}")
source = way.removeprefix("frames ")
if way.startswith("frames"):
    from benchmarks import columns
# Beside the input, since the system's temporary directory may be in memory.
with (
    tempfile.TemporaryDirectory(dir=files[0].parent.parent) as directory,
    started(master or "local") as sc,
):
    began = time.perf_counter()
    ways = {
        "files": from_files,
        "socket": from_socket,
        "paced": partial(from_socket, backpressure=True),
    }
    totals = asyncio.run(ways[source](job, files))
    seconds = time.perf_counter() - began
    if way.startswith("frames"):  # bare Polars leaves this out of its time too
        totals = ((row[:-1], row[-1]) for row in totals.iter_rows())
    report(seconds, totals)

"""What format 1 wrote must open in every later version. Never write a released one anew.

For a new format, add others beside them: `python -m tests.test_stored_formats tests/fixtures/NAME`.
"""

import asyncio
import contextlib
import shutil
import sys
import tempfile
from collections import Counter, defaultdict
from operator import add, itemgetter
from pathlib import Path

import pytest

from streamflow import OffsetRange, Session, Sliding, StreamingContext, Tumbling
from streamflow.checkpoint.inspection import Inspection
from streamflow.receivers import Source
from streamflow.testing import ManualClock
from tests.helpers import Crash, committed, running_sum
from tests.test_history import history_of
from tests.test_monitor import get

FIXTURES = sorted(Path(__file__).with_name("fixtures").iterdir())
SENT = [[("a", 1), ("b", 2)], [("a", 3)], [("b", 4)], [("a", 15)]]
FILES = {"text": "x\ny\n", "csv": "n,m\n1,2\n", "json": '{"nested": [1]}\n'}


def seen(key, value, state):
    state.update([*(state.getOption() or []), value])


async def doubled(pair):
    return pair[0], 2 * pair[1]


class Topic(Source):
    """Its position is of the kind that Kafka's is."""

    async def partitions(self, final):
        return {"t-0": OffsetRange("t", 0, 0, 1, "an id")}

    async def read(self, partition, start, end, limit):
        return ["a message"], end


def streams(ssc, pairs):
    """With every kind of state, and of position."""
    key, time = itemgetter(0), itemgetter(1)
    frames = pairs.toFrames(name="schema")
    total = {"by": "column_0", "total": ("column_1", "sum")}
    lines = ssc.textFileStream("text").union(ssc.fileStream("csv", "csv").map(str))
    return {
        "files": lines.union(ssc.queueStream([["listed"]]))
        .union(ssc.sourceStream(Topic()))
        .countByValue()
        .updateStateByKey(running_sum, name="files"),
        "updated": pairs.mapAsync(doubled).updateStateByKey(running_sum, name="updated"),
        "mapped": pairs.mapWithState(seen, 100, name="mapped").stateSnapshots(),
        "window": pairs.window(9, name="window"),
        "nested": ssc.fileStream("json", "json").window(9, name="nested"),
        "reduced": pairs.reduceByKeyAndWindow(add, None, 9, name="reduced"),
        "sliding": pairs.eventTimeWindow(Sliding(10, 5), time, key, name="sliding").count(),
        "lists": pairs.eventTimeWindow(Tumbling(10), time, key, name="lists").toList(),
        "sessions": pairs.eventTimeWindow(Session(5), time, key, name="sessions").count(),
        "join": pairs.intervalJoin(pairs, time, before=20, name="join"),
        "totals": frames.aggregate(**total, name="totals").toRecords(),
        "parts": frames.window(9)
        .aggregate(**total, name="parts")
        .changes(name="shown")
        .toRecords(),
        "rows": frames.window(9, name="rows").toRecords(),
        "timed": frames.eventTimeWindow(Tumbling(10), "column_1", name="timed")
        .aggregate(**total)
        .toRecords(),
    }


def job(home, crashes_in=None):
    ssc, outputs = (
        StreamingContext(clock=ManualClock(), eventLog=home / "events"),
        defaultdict(dict),
    )
    ssc.checkpoint(home / "checkpoint")
    pairs = ssc.pushStream()

    def note(name, batch):
        if batch.batchId == crashes_in:
            raise Crash
        outputs[name][batch.batchId] = Counter(map(repr, batch.collect()))

    for name, stream in streams(ssc, pairs).items():
        stream.foreachRDD(lambda batch, name=name: note(name, batch))
    return ssc, pairs, outputs


async def feed(ssc, pairs, batches, first=0):
    async with ssc:
        for number, batch in enumerate(batches, first):
            await pairs.sendAll(batch)
            if number < 3:
                ssc._program.clock.advance(1)
                await committed(ssc, number)


def write_inputs():
    for name, text in FILES.items():
        Path(name).mkdir()
        Path(name, "data").write_text(text)


def write(home):
    """It crashes in its fourth batch, which so is planned, logged and answered."""
    ssc, pairs, _ = job(home, crashes_in=3)
    with contextlib.suppress(Crash):
        asyncio.run(feed(ssc, pairs, SENT))


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_a_checkpoint_goes_on_as_a_job_that_never_stopped(fixture, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    ssc, pairs, expected = job(tmp_path / "fresh")
    asyncio.run(feed(ssc, pairs, SENT))
    stored = shutil.copytree(fixture, tmp_path / "stored")
    summary = Inspection(stored / "checkpoint").summary()
    assert (len(summary["operators"]), summary["unfinished_batch"]["id"]) == (16, 3)
    ssc, _, outputs = job(stored)
    asyncio.run(ssc.run(availableNow=True))
    assert all(batches[3] for batches in expected.values())
    assert {name: got[3] for name, got in outputs.items()} == {n: e[3] for n, e in expected.items()}
    assert outputs["files"][max(outputs["files"])] == expected["files"][3]  # none is read again


@pytest.mark.parametrize("fixture", FIXTURES, ids=lambda path: path.name)
def test_an_event_log_opens(fixture):
    app, runs = history_of(fixture / "events")
    (run,) = runs()
    page = get(app, f"/runs/{run['log']}/api/job").json()
    assert (page["verdict"], page["batches"], page["failed_batch"]) == ("failed", 3, 3)
    assert len(get(app, f"/runs/{run['log']}/api/batches/2").json()["jobs"]) == 14
    assert "streamflow_late_records_total" in get(app, f"/runs/{run['log']}/metrics").text


if __name__ == "__main__":
    target = Path(sys.argv[1]).absolute()
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        write_inputs()
        write(target)
    for log in (target / "events").iterdir():  # so that it names no checkout
        log.write_text(log.read_text().replace(f"{Path(__file__).parents[1]}/", ""))

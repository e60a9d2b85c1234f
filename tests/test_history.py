"""Event logs, and the commands that show jobs."""

import asyncio
import contextlib
import os
import pty
import re
import signal
import sys
import uuid

import httpx
import pytest

from streamflow import StreamingContext, StreamingError
from streamflow.monitor import folders
from streamflow.monitor.apps import history_app
from streamflow.monitor.history import History
from tests.executors import wait_until
from tests.helpers import Crash, collected, crash, flat, process
from tests.test_monitor import get

COMMAND = sys.executable, "-m", "streamflow"
ENDLESS = """
from streamflow import StreamingContext
ssc = StreamingContext(batchDuration=0.05)
ssc.queueStream([], default=["<b>a</b> b"]).flatMap(str.split).countByValue().foreachRDD(id)
"""


def logged(where, batches, function=str, **options):
    ssc = StreamingContext(eventLog=where, **options)
    results = collected(ssc.queueStream([[n] for n in range(batches)]).map(function))
    with contextlib.suppress(Crash):
        asyncio.run(ssc.run(availableNow=True))
    return flat(results)


def history_of(where):
    app = history_app(History(folders.folder_at(where)), None)
    return app, lambda: get(app, "/api/runs").json()["runs"]


def url_of(running):
    return re.search(r"http://\S+", running.stderr.readline())[0]


@pytest.mark.parametrize("is_remote", [False, True])
def test_runs_are_listed_and_shown(tmp_path, is_remote):
    where = f"memory://{uuid.uuid4().hex}/events" if is_remote else tmp_path / "not" / "there"
    logged(where, 3), logged(where, 1, crash)
    app, runs = history_of(where)
    by_state = {run["state"]: run for run in runs()}
    assert {state: run["last_batch"] for state, run in by_state.items()} == {
        "finished": 2,
        "failed": 0,
    }
    job = get(app, f"/runs/{by_state['finished']['log']}/api/job").json()
    assert (job["verdict"], job["batches"], len(job["run"]["nodes"])) == ("finished", 3, 3)
    batch = get(app, f"/runs/{by_state['failed']['log']}/api/batches/0").json()
    assert "raise Crash" in batch["error"]["traceback"]
    assert get(app, "/runs/other/api/job").status_code == 404


def test_the_directory_is_bounded_and_what_is_left_opens(tmp_path):
    (tmp_path / "mine.jsonl").write_text("not the job's")
    logged(tmp_path, 1), logged(tmp_path, 900, eventLogBytes=400_000)
    assert 200_000 < sum(path.stat().st_size for path in tmp_path.iterdir()) <= 400_000
    assert (tmp_path / "mine.jsonl").exists()
    app, runs = history_of(tmp_path)
    (run,) = runs()
    job = get(app, f"/runs/{run['log']}/api/job").json()
    assert 300 < job["batches"] < 900
    oldest = 900 - job["batches"]
    statuses = [get(app, f"/runs/{run['log']}/api/batches/{n}").status_code for n in (0, oldest)]
    assert statuses == [404, 200]


def test_a_log_opens_wherever_it_was_cut_off(tmp_path):
    logged(tmp_path, 2)
    (path,) = tmp_path.iterdir()
    whole = path.read_bytes()
    for size in range(0, len(whole) - 2, 397):
        path.write_bytes(whole[:size])
        app, runs = history_of(tmp_path)
        (run,) = runs()
        assert (
            run["state"] == get(app, f"/runs/{run['log']}/api/job").json()["verdict"] == "crashed"
        )


def test_a_newer_format_is_named(tmp_path):
    logged(tmp_path, 1)
    (path,) = tmp_path.iterdir()
    path.write_text(path.read_text().replace('"format":1', '"format":99'))
    (run,) = history_of(tmp_path)[1]()
    assert (run["state"], "format 99" in run["reason"]) == ("unreadable", True)


def test_a_log_that_cannot_be_begun_fails_the_start(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(StreamingError, match=r"cannot write the event log in .*file"):
        logged(tmp_path / "file", 1)


def test_a_log_that_fails_later_only_warns(tmp_path, monkeypatch, caplog):
    def fill_the_disk(number):
        monkeypatch.setattr(folders._Directory, "append", lambda *_: crash(None))
        return number

    assert logged(tmp_path, 5, fill_the_disk) == [0, 1, 2, 3, 4]
    assert caplog.text.count("events are missing") == 1


def test_a_log_that_cannot_be_pruned_is_still_written(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(folders._Directory, "delete", lambda *_: crash(None))
    logged(tmp_path, 200, eventLogBytes=65_536)
    assert [(run["state"], run["last_batch"]) for run in history_of(tmp_path)[1]()] == [
        ("finished", 199)
    ]
    assert caplog.text.count("cannot be kept to its size") == 1


def test_a_run_is_seen_live_then_running_then_crashed(tmp_path):
    (tmp_path / "job.py").write_text(ENDLESS)
    options = "--ui-port", "0", "--event-log", "events"
    with process(*COMMAND, "run", "job.py", *options, cwd=tmp_path) as job:
        url = url_of(job)
        wait_until(lambda: httpx.get(f"{url}api/job").json().get("batches", 0) > 2)
        with process(*COMMAND, "history", "events", "--port", "0", cwd=tmp_path) as history:
            url = url_of(history)
            assert [run["state"] for run in httpx.get(f"{url}api/runs").json()["runs"]] == [
                "running"
            ]
            job.kill(), job.wait()
            assert [run["state"] for run in httpx.get(f"{url}api/runs").json()["runs"]] == [
                "crashed"
            ]
            history.send_signal(signal.SIGINT)
            assert (history.wait(), history.stderr.read()) == (0, "")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["gone"], "there is no directory"), ([".", "--host", "0.0.0.0"], "STREAMFLOW_UI_TOKEN")],
    ids=["missing", "public"],
)
def test_history_refuses_plainly(tmp_path, arguments, message):
    with process(*COMMAND, "history", *arguments, cwd=tmp_path) as history:
        (line,) = history.stderr.read().splitlines()
    assert message in line


def test_working_off_a_backlog_shows_a_bar_in_a_terminal(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a").write_text("x\n" * 1234)
    program = "import streamflow\nssc = streamflow.StreamingContext(maxBatchRecords=500)\n"
    (tmp_path / "job.py").write_text(f"{program}ssc.textFileStream('in').count().pprint()")
    screen, terminal = pty.openpty()
    options = {"cwd": tmp_path, "stderr": terminal, "env": os.environ | {"TERM": "xterm"}}
    with (
        process(*COMMAND, "run", "job.py", "--available-now", **options) as job,
        os.fdopen(screen, "rb") as seen,
    ):
        os.close(terminal)
        shown = b""
        with contextlib.suppress(OSError):  # the terminal has closed
            while piece := seen.read1():
                shown += piece
        assert "234" in job.stdout.read()
    assert b"100%" in shown
    assert b"1,234 records" in shown

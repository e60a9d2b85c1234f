"""The examples, as real processes that real netcat feeds."""

import ast
import contextlib
import json
import os
import random
import re
import shutil
import signal
import sys
import sysconfig
import tempfile
from collections import Counter
from pathlib import Path

import polars as pl
import pytest

from tests.helpers import free_port, process
from tests.test_docs import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def real_text():
    """Python's own reference topics and the top level of its standard library."""
    library = Path(sysconfig.get_path("stdlib"))
    files = [library / "pydoc_data" / "topics.py", *sorted(library.glob("*.py"))]
    text = "\n".join(file.read_text("utf-8") for file in files) + "\n"
    assert len(text) > 3_000_000
    return text


@contextlib.contextmanager
def example_fed_by_netcat(name, *texts, arguments=(), status=0):
    if not shutil.which("nc") and not os.environ.get("CI"):
        pytest.skip("netcat is not installed")
    with contextlib.ExitStack() as stack:
        ports = []
        for text in texts:
            ports.append(str(free_port()))
            stdin = stack.enter_context(tempfile.TemporaryFile())
            stdin.write(text.encode())
            stdin.seek(0)
            stack.enter_context(process("nc", "-lk", "127.0.0.1", ports[-1], stdin=stdin))
        command = sys.executable, ROOT / "examples" / name, "127.0.0.1", *ports, *arguments
        example = stack.enter_context(process(*command))
        yield example
        assert example.wait() == status, example.stderr.read()


def lines_printed(name, *texts, until):
    """What the example prints, without headings, up to the first line that begins with `until`."""
    lines = []
    with example_fed_by_netcat(name, *texts) as example:
        for line in map(str.strip, example.stdout):
            if line and not line.startswith(("---", "Time: ")):
                lines.append(line)
            if line.startswith(until):
                break
        example.send_signal(signal.SIGINT)
    return lines


def pairs_in(lines):
    return (ast.literal_eval(line) for line in lines if line.startswith("("))


def test_network_wordcount_through_netcat(real_text):
    expected, counts = Counter(real_text.split()), Counter()
    left = expected.total()
    with example_fed_by_netcat("network_wordcount.py", real_text) as example:
        for word, count in pairs_in(example.stdout):
            counts[word] += count
            if (left := left - count) == 0:
                example.send_signal(signal.SIGINT)
    assert counts == expected


def test_stateful_wordcount_through_netcat(real_text):
    expected = Counter(real_text.split())
    with example_fed_by_netcat("stateful_wordcount.py", real_text) as example:
        assert any(f" {expected.total()} words " in line for line in example.stdout)
        example.send_signal(signal.SIGINT)
        counts = dict(pairs_in(example.stdout))
    assert counts == expected


def test_blacklist_filter():
    clicks = "ad1 alice\nad1 mallory\n\nad2 trudy\nad2 alice\nad3 zoe\n"
    lines = lines_printed("blacklist_filter.py", clicks, until="('zoe'")
    assert lines == ["('alice', 'ad1')", "('alice', 'ad2')", "('zoe', 'ad3')"]


def test_socket_join():
    orders, payments = "1 a book\n2 a pen\n3 a lamp\n", "1 9.90\n4 1.00\n3 25.00\n"
    lines = lines_printed("socket_join.py", orders, payments, until="('3'")
    assert lines == ["('1', ('a book', '9.90'))", "('3', ('a lamp', '25.00'))"]


def test_sliding_counts():
    lines = lines_printed("sliding_counts.py", "b a b\nc b a\n", until="('c'")
    assert lines == ["('b', 3)", "('a', 2)", "('c', 1)"]


def test_window_counts():
    lines = lines_printed("window_counts.py", "a\na\nb\n", until="('b'")
    assert lines == ["3 lines in the window", "('a', 2)", "('b', 1)"]


def test_sessions():
    visits = "alice /a\nbob /b\nalice /c\nbob /d\nalice logout\n"
    assert lines_printed("sessions.py", visits, until="('bob'") == [
        "('alice', ['/a', '/c'], 'logged out')",
        "('bob', ['/b', '/d'], 'timed out')",
    ]


def test_recoverable_wordcount_goes_on_after_a_kill(tmp_path):
    for text, expected in (("a b a\n", "('a', 2)"), ("a\n", "('a', 3)")):
        options = {"arguments": [tmp_path], "status": -signal.SIGKILL}
        with example_fed_by_netcat("recoverable_wordcount.py", text, **options) as example:
            assert any(line.startswith(expected) for line in example.stdout)
            example.kill()


def test_sql_feed():
    lines = lines_printed("sql_feed.py", "ber,1.50\npar,9\nspa,2\nber,x\n", until="line 4")
    rows = [re.findall(r"[\w.]+", line) for line in lines if "Berlin" in line or "Paris" in line]
    assert rows == [["Paris", "1", "9.00"], ["Berlin", "2", "3.50"]]
    assert "has 'x' in column 'amount'" in lines[-1]


def test_graph_metrics():
    lines = lines_printed("graph_metrics.py", "ada,bob\nbob,cy\nbob,cy\ndi,ed\n", until="5 people")
    assert lines[-1] == "5 people in 2 groups, 4 calls; most central: bob"


def output_of(name, *arguments):
    with process(sys.executable, ROOT / "examples" / name, *arguments) as example:
        output, errors = example.communicate()
    assert (example.returncode, errors) == (0, "")
    return output


def test_web_logs_goes_on_from_run_to_run(tmp_path):
    line = '192.0.2.1 - - [10/Oct/2026:13:55:36 -0700] "GET {} HTTP/1.1" {} "-" "curl"\n'.format
    for text in (line("/a?q=1", "200 10") + "garbage\n", line("/a", "503 -") + line("/a", "200 5")):
        with (tmp_path / "access.log").open("a") as log:
            log.write(text)
        output = output_of("web_logs.py", tmp_path / "access.log", tmp_path / "out")
    assert [re.findall(r"\d+|/a|None", row) for row in output.splitlines()] == [
        ["3", "1", "15", "/a"],
        ["1", "0", "0", "None"],
    ]
    assert pl.read_parquet(tmp_path / "out" / "requests-*" / "*.parquet").height == 4


def test_online_learning_keeps_its_model(tmp_path):
    dice, reports = random.Random(0), []
    (tmp_path / "in").mkdir()
    for run in range(2):
        points = [(dice.gauss(), dice.gauss()) for _ in range(500)]
        rows = (json.dumps({"x": x, "y": y, "label": int(x > y)}) + "\n" for x, y in points)
        (tmp_path / "in" / str(run)).write_text("".join(rows))
        output = output_of("online_learning.py", tmp_path / "in", tmp_path / "state")
        reports.append(ast.literal_eval(re.search("{.*}", output)[0]))
    assert reports[0] == {"learnt": 500, "accuracy": None}
    assert (reports[1]["learnt"], reports[1]["accuracy"] > 0.9) == (1000, True)


def test_click_attribution(tmp_path):
    log = [("12:04", "ann", "click"), ("12:03", "ann", "ad"), ("12:05", "bob", "click")]
    log += [("12:50", "ann", "click")]
    events = ({"at": f"2026-03-01T{at}Z", "user": u, "kind": k, "page": "hats"} for at, u, k in log)
    (tmp_path / "log").write_text("\n".join(map(json.dumps, events)))
    with process(sys.executable, ROOT / "examples/click_attribution.py", tmp_path) as example:
        output, errors = example.communicate()
    assert (errors, sorted(output.splitlines())) == (
        "",
        [
            "click: ann on hats, 0:01:00 after an ad",
            "click: ann on hats, without an ad",
            "click: bob on hats, without an ad",
            "session: ann had 1 events in 0:00:00",
            "session: ann had 2 events in 0:01:00",
            "session: bob had 1 events in 0:00:00",
        ],
    )

"""A checkpoint on disk: what it keeps, who may use it, what damage does, and `inspect`."""

import asyncio
import json
import os
import pickle
import random
import resource
import shutil
import sqlite3
import subprocess
import sys
import textwrap
from collections import Counter, defaultdict, namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from enum import Enum
from operator import add
from unittest.mock import ANY
from uuid import UUID

import pytest
from click.testing import CliRunner

from streamflow import CheckpointError, CheckpointInUseError, StreamingContext
from streamflow.checkpoint import DirectoryStore, database
from streamflow.checkpoint.foreign import load_as_data
from streamflow.cli import main
from streamflow.core import codec, disk
from streamflow.core.locking import locked
from streamflow.testing import ManualClock
from tests.helpers import collected, committed, process, running_sum, until

Point = namedtuple("Point", "x y")
Colour = Enum("Colour", "red")


@dataclass(frozen=True)
class User:
    name: str


class Basket:
    __slots__ = ("items",)

    def __init__(self, *items):
        self.items = list(items)

    def __eq__(self, other):
        return self.items == other.items


def last(new, old):
    return new[-1] if new else old


def run(path, batches, build=lambda s: s.updateStateByKey(last), **options):
    """Run those of `batches` that have not been run yet, and return the last result."""
    ssc = StreamingContext(clock=ManualClock())
    ssc.checkpoint(path, **options)
    results = collected(build(ssc.queueStream(batches)))
    asyncio.run(ssc.run(availableNow=True))
    return results[-1]


def files_in(path):
    return {file: file.read_bytes() for file in path.rglob("*") if file.is_file()}


def inspect(*arguments):
    return CliRunner().invoke(main, ["inspect", *map(str, arguments)], catch_exceptions=False)


ODD_PAIRS = [
    ((1, "a"), (1, (2.0, None))),
    (None, {1, 2}),
    (User("ann"), Basket(User("bob"))),
    (frozenset("a"), defaultdict(list, {Point(1, 2): [Colour.red]})),
    (b"bytes", [Decimal("0.10"), datetime(2020, 1, 1, tzinfo=UTC), 10**30, -0.0]),
    (UUID(int=1), 2),
    (Point(3, 4), 3),
    ("\udcff", Counter("aab")),
]


@pytest.mark.parametrize(
    "build",
    [
        lambda s: s.updateStateByKey(last),
        lambda s: s.mapWithState(lambda k, v, state: state.update(v)).stateSnapshots(),
        lambda s: s.window(5),
    ],
)
def test_values_come_back_as_they_were(tmp_path, build):
    run(tmp_path, [ODD_PAIRS], build)
    restored = run(tmp_path, [ODD_PAIRS, []], build)
    assert restored == ODD_PAIRS
    assert [type(value) for _, value in restored] == [type(value) for _, value in ODD_PAIRS]


def test_a_value_that_is_changed_in_place_is_saved(tmp_path):
    def add_item(key, item, state):
        state.get().items.append(item)

    def build(pairs):
        return pairs.mapWithState(
            add_item, None, {"k": Basket(), "idle": Basket()}
        ).stateSnapshots()

    for count in range(1, 4):
        baskets = run(tmp_path, [[("k", n)] for n in range(count)], build)
    assert baskets == [("k", Basket(0, 1, 2)), ("idle", Basket())]


def test_a_class_that_has_gone_is_named(tmp_path, monkeypatch):
    run(tmp_path, batches := [[("k", Basket())]])
    monkeypatch.delattr(sys.modules[__name__], "Basket")
    with pytest.raises(CheckpointError, match=r"updateStateByKey#1 cannot be loaded.*Basket"):
        run(tmp_path, [*batches, []])
    assert run(tmp_path, [*batches, []], discard=["updateStateByKey#1@0"]) == []


@pytest.mark.parametrize("key", [object(), float("nan")])
def test_a_key_that_would_not_be_found_again_is_refused(tmp_path, key):
    with pytest.raises(CheckpointError, match="does not equal a copy of itself"):
        run(tmp_path, [[(key, 1)]])


def test_a_file_is_synced_before_anything_names_it(tmp_path, monkeypatch):
    synced, home = [], DirectoryStore(tmp_path / "state").home

    def note(path):
        if path.is_relative_to(home / "large"):
            named = {name for name in database.read(home) if name.startswith("state/")}
            synced.append((path.is_dir(), bool(named)))
        elif ".n-" in str(path) or path.name == "out":
            synced.append((path.name.partition("-")[0], any(tmp_path.glob("out/n-*"))))

    def build(pairs):
        pairs.saveAsTextFiles(tmp_path / "out" / "n")
        return pairs.updateStateByKey(last)

    monkeypatch.setattr(disk, "sync", note)
    run(home.parent, [[("k", "x" * 100_000)]], build)
    files = [("part", False), ("_SUCCESS", False), (".n", False), ("out", True)]
    assert synced == [*files, (False, False), (True, False)]


@pytest.mark.parametrize("before", ["missing", "empty", "shared"])
def test_only_the_owner_can_read_it(tmp_path, before):
    path = tmp_path / "a b?#" / "state"
    if before != "missing":
        path.mkdir(0o755, parents=True)
    if before == "shared":
        (path / "notes").touch(0o600)
    run(path, [[("k", "x" * 100_000)]])
    assert path.stat().st_mode & 0o777 == (0o755 if before == "shared" else 0o700)
    assert [inner for inner in path.rglob("*") if inner.stat().st_mode & 0o077] == []


def test_another_users_checkpoint_is_not_loaded(tmp_path, monkeypatch):
    run(tmp_path, [[]])
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(CheckpointError, match="belongs to another user"):
        run(tmp_path, [[], []])


def idle_job(path, **options):
    ssc = StreamingContext(clock=ManualClock())
    ssc.checkpoint(path, **options)
    collected(ssc.queueStream(asyncio.Queue()))
    return ssc


async def test_a_second_job_is_refused_or_waits(tmp_path, caplog):
    waiting, stopped = (idle_job(tmp_path, lockTimeout=50) for _ in range(2))
    async with idle_job(tmp_path):
        await asyncio.to_thread((DirectoryStore(tmp_path).home / "lock").read_bytes)
        for options in ({}, {"lockTimeout": 0.01}):
            with pytest.raises(CheckpointInUseError, match="another job is using"):
                await idle_job(tmp_path, **options).run()
        runs = [asyncio.create_task(ssc.run(availableNow=True)) for ssc in (waiting, stopped)]
        await until(lambda: caplog.text.count("waiting up to 50 s") == 2)
        stopped.requestStop()
        with pytest.raises(CheckpointInUseError):
            await runs[1]
        assert waiting.status().state == "starting"
    await runs[0]


def script(path, body):
    code = f"""
        import os, sys
        from streamflow import StreamingContext

        ssc = StreamingContext(batchDuration=0.01)
        ssc.checkpoint({str(path)!r})
        def totals(batches):
            return ssc.queueStream(batches).updateStateByKey(lambda n, o: n[-1] if n else o)
        {body}
        ssc.start()
        ssc.awaitTermination()
    """
    return sys.executable, "-u", "-c", textwrap.dedent(code)


def test_another_process_is_refused_and_inspect_works_beside_it(tmp_path):
    busy = "ssc.queueStream([], default=[(n, 1) for n in range(20000)])"
    body = (
        f"{busy}.updateStateByKey(lambda n, o: 1 + (o or 0)).foreachRDD(lambda r: print(r.batchId))"
    )
    with process(*script(tmp_path, body)) as job:
        assert job.stdout.readline() + job.stdout.readline() == "0\n1\n"
        with pytest.raises(CheckpointInUseError):
            run(tmp_path, [[]])
        for _ in range(5):
            summary = json.loads(inspect(tmp_path, "--json").output)
            assert summary["operators"]["updateStateByKey#1"]["keys"] == 20000
        assert job.poll() is None


@pytest.mark.parametrize("size", [30_000, 300_000])
def test_a_full_disk_is_a_clear_error_and_advances_nothing(tmp_path, size):
    batches = f"[[(n, str(n % 9) * {size})] for n in range(99)]"
    body = f"totals({batches}).foreachRDD(lambda r: print(r.batchId))"

    def limit_files():  # writes past the limit fail, as on a full disk
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))

    job = subprocess.run(
        script(tmp_path, body), preexec_fn=limit_files, capture_output=True, text=True
    )
    assert f"CheckpointError: the checkpoint in {tmp_path} cannot be written" in job.stderr
    summary = json.loads(inspect(tmp_path, "--json").output)
    assert summary["unfinished_batch"] in (None, {"id": int(job.stdout.split()[-1]), "time": ANY})
    committed_count = summary["last_batch"]["id"] + 1 if summary["last_batch"] else 0
    listed = [[(n, str(n % 9) * size)] for n in range(committed_count + 1)]
    ssc = StreamingContext(batchDuration=0.01)
    ssc.checkpoint(tmp_path)
    counts = collected(ssc.queueStream(listed).updateStateByKey(last).count())
    asyncio.run(ssc.run(availableNow=True))
    assert counts == [[committed_count + 1]]


def test_a_forked_child_does_not_keep_the_lock_of_a_killed_job(tmp_path):
    linger = "print('alone'), sys.stdin.read(), os._exit(0)"
    ending = f"os.kill(os.getpid(), 9) if os.fork() else ({linger})"
    body = f"ssc.queueStream([[]]).foreachRDD(lambda r: {ending})"
    with process(*script(tmp_path, body), stdin=subprocess.PIPE) as job:
        assert (job.stdout.readline(), job.wait()) == ("alone\n", -9)
        with locked(DirectoryStore(tmp_path).home / "lock"):
            job.stdin.close()


def test_a_place_that_cannot_be_written_is_a_clear_error(tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path / "file", tmp_path / "file" / "inside", "/proc/state"):
        with pytest.raises(CheckpointError, match="cannot be opened"):
            run(path, [[]])


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(codec, "FORMAT", 2)
        later.setattr(codec, "HEADING", b"streamflow checkpoint, format 2\n")
        run(tmp_path, [[]])
    with pytest.raises(CheckpointError, match="in format 2"):
        run(tmp_path, [[], []])


BATCHES = [[("big", "x" * 100_000), ("small", 1)], [("small", 2)], [("new", 3)]]


@pytest.fixture(scope="module", params=["stopped", "killed"])
def intact(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("intact")
    ending = "ssc.requestStop()" if request.param == "stopped" else "os.kill(os.getpid(), 9)"
    body = f"totals({BATCHES}).foreachRDD(lambda r: r.batchId == 3 and {ending})"
    subprocess.run(script(path, body.replace(repr("x" * 100_000), "'x' * 100_000")))
    assert any(path.rglob("*-wal")) == (request.param == "killed")
    return path


def outcome_after(damage, intact, path):
    """Whether the job refuses to start. If it does start, it must have all of its state."""
    shutil.rmtree(path, ignore_errors=True)
    shutil.copytree(intact, path)
    damage(DirectoryStore(path).home)
    ssc = StreamingContext(batchDuration=0.01)
    ssc.checkpoint(path)
    results = collected(ssc.queueStream([[]] * 9).updateStateByKey(lambda n, o: n[-1] if n else o))
    try:
        asyncio.run(ssc.run(availableNow=True))
    except CheckpointError:
        assert results == []
        return "refused"
    assert dict(results[-1]) == {"big": "x" * 100_000, "small": 2, "new": 3}
    return "whole"


def test_damage_to_any_file_is_refused_or_harmless(intact, tmp_path):
    dice, outcomes = random.Random(1), defaultdict(set)
    home = DirectoryStore(intact).home
    for file, content in files_in(home).items():
        name, flips = file.relative_to(home), []
        used = [at for at, byte in enumerate(content) if byte]
        for at in dice.sample(used, min(len(used), 12)):
            flips.append(bytearray(content))
            flips[-1][at] ^= 1 << dice.randrange(8)
        for damaged in (None, b"", content[: len(content) // 2], *flips):

            def damage(home, name=name, damaged=damaged):
                (home / name).unlink() if damaged is None else (home / name).write_bytes(damaged)

            outcomes[name.parts[0]].add(outcome_after(damage, intact, tmp_path / "copy"))
    assert outcomes["large"] == outcomes["stamp"] == {"refused"}
    assert "refused" in outcomes.get("blobs.sqlite-wal", outcomes["blobs.sqlite"])


def empty_the_table(home):
    with closing(sqlite3.connect(home / "blobs.sqlite")) as connection, connection:
        connection.execute("DELETE FROM blobs")


@pytest.mark.parametrize(
    "empty",
    [
        empty_the_table,
        shutil.rmtree,
        lambda home: [file.unlink() for file in files_in(home)],
        lambda home: [file.write_bytes(b"") for file in files_in(home)],
    ],
)
def test_an_emptied_store_is_no_first_start(intact, tmp_path, empty):
    assert outcome_after(empty, intact, tmp_path / "copy") == "refused"


def test_a_refused_start_and_inspect_change_no_byte(tmp_path):
    run(tmp_path, BATCHES)
    before = files_in(tmp_path)
    with pytest.raises(CheckpointError, match="no such operator"):
        run(tmp_path, BATCHES, lambda s: s)
    assert inspect(tmp_path).exit_code == 0
    assert files_in(tmp_path) == before


def test_the_directory_gives_back_what_it_no_longer_needs(tmp_path):
    batches = [[(key, f"{n}{key:0999}") for key in range(n, 1000, 2)] for n in range(20)]
    run(tmp_path, batches)
    assert sum(map(len, files_in(tmp_path).values())) < 2.2 * 1_000_000


def test_inspect_shows_the_last_commit(tmp_path):
    (tmp_path / "words").write_text("a\nb\na\n")
    ssc = StreamingContext(clock=ManualClock())
    ssc.checkpoint(tmp_path / "state")
    pairs = ssc.textFileStream(tmp_path).map(lambda word: (word, 1))
    collected(pairs.updateStateByKey(running_sum, name="totals"))
    collected(pairs.reduceByKeyAndWindow(add, None, 3).window(2))
    asyncio.run(ssc.run(availableNow=True))
    shown = inspect(tmp_path / "state").output
    for line in (
        f"last batch: 0 at {datetime.fromtimestamp(1)}",
        "position in 'words': offset 6",
        "operator totals@0 (updateStateByKey)\n  2 keys, ",
        "operator window#1@0 (window over 2 batches, every 1)\n  2 records, ",
    ):
        assert line in shown
    assert inspect(tmp_path / "state", "--key", "a").output.splitlines() == [
        "totals  'a': 2",
        f"reduceByKeyAndWindow#1  'a': 2  in the batch of {datetime.fromtimestamp(1)}",
    ]
    for arguments, message in (
        ([tmp_path], "no checkpoint"),
        ([tmp_path / "state", "--key", "z"], "no operator holds"),
    ):
        result = inspect(*arguments)
        assert (result.exit_code, message in result.output) == (1, True)


class Loud:
    def __reduce__(self):
        return print, ("code ran",)


def test_inspect_shows_users_objects_without_loading_their_classes(tmp_path):
    run(tmp_path, [ODD_PAIRS])
    assert repr(load_as_data(pickle.dumps(Loud()))) == "print('code ran')"
    for key, value in {
        str(UUID(int=1)): "2",
        "(3, 4)": "3",
        "(1, 'a')": "(1, (2.0, None))",
        "User(name='ann')": "Basket(items=[User(name='bob')])",
    }.items():
        assert inspect(tmp_path, "--key", key).output.partition(": ")[2] == value + "\n"


async def test_get_or_create_always_runs_the_new_code(tmp_path):
    results = []

    def set_up(factor):
        ssc = StreamingContext(clock=clock)
        pairs = ssc.queueStream([], default=[("k", factor)])
        pairs.updateStateByKey(running_sum).foreachRDD(lambda rdd: results.extend(rdd.collect()))
        return ssc

    clock = ManualClock()
    for batch_id, factor in enumerate((1, 10)):
        ssc = StreamingContext.getActiveOrCreate(tmp_path, lambda factor=factor: set_up(factor))
        async with ssc:
            assert StreamingContext.getActiveOrCreate(tmp_path, StreamingContext) is ssc
            clock.advance(1)
            await committed(ssc, batch_id)
    assert results == [("k", 1), ("k", 11)]
    with pytest.raises(TypeError, match="what setupFunc returns"):
        StreamingContext.getOrCreate(tmp_path, lambda: None)

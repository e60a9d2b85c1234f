"""Files and checkpoints on S3 and HDFS."""

import asyncio
import gzip
import io
import json
import sys

import fsspec
import pyarrow
import pytest
from pyarrow import parquet

from streamflow import CheckpointError, CheckpointInUseError, StreamingContext
from streamflow.checkpoint import RemoteStore
from streamflow.checkpoint.remote import Objects
from streamflow.core.held import held_in
from streamflow.monitor.folders import folder_at
from streamflow.monitor.history import History
from streamflow.testing import check_sink, check_source
from tests.executors import context_for, die_once
from tests.helpers import Crash, collected, process, running_sum
from tests.test_crashes import NEVER, World
from tests.test_history import logged


def files_at(url, options):
    return fsspec.url_to_fs(url, use_listings_cache=False, **options)


def test_the_file_sources_conform(remote):
    url, options = remote
    fs, path = files_at(url, options)
    parquet.write_table(pyarrow.table({"n": [1, 2, 3]}), table := io.BytesIO())
    files = {"a.log": b"a\r\nb\nc", "b.log.gz": gzip.compress(b"d\ne\nf\n"), "_c.log": b"hidden"}
    for name, data in (files | {"t.parquet": table.getvalue()}).items():
        fs.pipe_file(f"{path}/{name}", data)
    check_source(lambda ssc: ssc.textFileStream(url, "*.log*", storageOptions=options), "abcdef")
    check_source(
        lambda ssc: ssc.fileStream(url, "parquet", "*.parquet", storageOptions=options),
        [{"n": 1}, {"n": 2}, {"n": 3}],
    )


def test_the_file_sink_conforms(remote):
    url, options = remote
    fs, path = files_at(url, options)

    def read_back():
        parts = fs.glob(f"{path}/out-*/part-*") if fs.exists(path) else []
        return [json.loads(line) for part in parts for line in fs.cat_file(part).splitlines()]

    check_sink(
        lambda s: s.saveAsJsonFiles(f"{url}/out", storageOptions=options), [1, 2, 3], read_back
    )


def test_a_bucket_or_directory_that_is_not_there_fails_the_start(remote):
    url, options = remote
    ssc = StreamingContext()
    collected(ssc.textFileStream(url.replace("s3://tests", "s3://nowhere"), storageOptions=options))
    with pytest.raises(FileNotFoundError, match="there is no"):
        asyncio.run(ssc.run(availableNow=True))


def count(remote, batches):
    ssc = StreamingContext()
    ssc.checkpoint(remote[0], storageOptions=remote[1])
    view = ssc.queueStream(batches).countByValue().updateStateByKey(running_sum).view()
    asyncio.run(ssc.run(availableNow=True))
    return dict(asyncio.run(view.items()))


def test_a_checkpoint_goes_on_keeps_no_garbage_and_can_be_inspected(remote, monkeypatch):
    assert count(remote, [["a"]] * 2) == {"a": 2}
    assert count(remote, [["a"]] * 6) == {"a": 6}
    fs, path = files_at(*remote)
    assert len(fs.find(path)) <= 8
    protocol = remote[0].partition(":")[0].upper()
    for name, value in remote[1].items():
        monkeypatch.setenv(f"FSSPEC_{protocol}_{name.upper()}", value)
    with process(sys.executable, "-m", "streamflow", "inspect", remote[0], "--key", "a") as inspect:
        assert inspect.communicate()[0].endswith("'a': 6\n")


@pytest.mark.parametrize("part", ["blobs", "turns"])
def test_a_checkpoint_that_has_lost_a_part_is_no_first_start(remote, part):
    count(remote, [["a"]])
    fs, path = files_at(*remote)
    fs.rm(f"{path}/streamflow-checkpoint/{part}", recursive=True)
    with pytest.raises(CheckpointError, match="damaged"):
        count(remote, [["a"]])


def test_a_second_writer_fences_the_first_however_busy_or_sleepy_that_is(remote):
    async def keep_writing(store):
        for number in range(1, 10**6):
            await store.write({"count": b"%d" % number})
            acknowledged.append(number)

    async def main():
        sleepy, busy, last = (RemoteStore(*remote) for _ in range(3))
        await sleepy.open()
        await busy.open()
        writing = asyncio.create_task(keep_writing(busy))
        while len(acknowledged) < 3:  # noqa: ASYNC110
            await asyncio.sleep(0.01)
        blobs = await last.open()
        for write in (writing, sleepy.write({"count": b"stale"})):
            with pytest.raises(CheckpointInUseError, match="taken over"):
                await write
        assert blobs == {"count": b"%d" % acknowledged[-1]}
        await last.write({"more": b""})
        for store in (sleepy, busy, last):
            await store.close()
        assert await sleepy.open() == blobs | {"more": b""}
        await sleepy.close()

    acknowledged = []
    asyncio.run(main())


def test_a_writer_that_stalls_while_it_starts_deletes_nothing_of_the_next(remote):
    async def write_and_read(put):
        blobs = await (store := RemoteStore(*remote)).open()
        await store.write(put)
        await store.close()
        return blobs

    def stall(index):
        asyncio.run(write_and_read({"kept": b"yes"}))
        return unused(index)

    stalled = RemoteStore(*remote)
    unused, stalled._objects.unused = stalled._objects.unused, stall
    with pytest.raises(CheckpointInUseError):
        asyncio.run(stalled.open())
    assert asyncio.run(write_and_read({})) == {"kept": b"yes"}


def test_workers_read_and_write_there_themselves_and_may_die(remote, tmp_path, monkeypatch):
    (url, options), marker, uploaded = remote, tmp_path / "died", []
    fs, path = files_at(url, options)
    for name in "abc":
        fs.pipe_file(
            f"{path}/in/{name}", "".join(f"{n % 5000} {name}\n" for n in range(50_000)).encode()
        )
    put = Objects.put
    monkeypatch.setattr(
        Objects,
        "put",
        lambda self, blobs: uploaded.extend(map(len, blobs.values())) or put(self, blobs),
    )
    ssc, held = StreamingContext(context_for("local[2]")), []
    ssc.checkpoint(f"{url}/state", storageOptions=options)
    lines = ssc.textFileStream(f"{url}/in", maxFilesPerBatch=1, storageOptions=options)
    lines.foreachRDD(lambda rdd: held.append(sum(map(len, held_in(rdd._partitions)))))
    keys = lines.map(lambda line: (line == "7 c" and die_once(marker)) or line.split()[0])
    totals = keys.countByValue().updateStateByKey(running_sum)
    totals.saveAsJsonFiles(f"{url}/out/totals", storageOptions=options)
    asyncio.run(ssc.run(availableNow=True))

    parts = fs.glob(f"{max(fs.glob(f'{path}/out/totals-*'))}/part-*")
    rows = [json.loads(line) for part in parts for line in fs.cat_file(part).splitlines()]
    assert sorted(rows) == sorted([str(n), 30] for n in range(5000))
    assert (len(parts), ssc.status().workers_lost) == (2, 1)
    assert min(held) > 45_000
    assert max(uploaded) < 5000  # only plans and manifests
    assert len(fs.find(f"{path}/state")) <= 12


class CrashingRemoteStore(RemoteStore):
    """Each request that changes something is a step, and so is learning that it has."""

    def __init__(self, url, options):
        super().__init__(url, options)
        self.steps = NEVER
        for name in ("put", "take_turn", "delete"):
            setattr(self._objects, name, self._counted(getattr(self._objects, name)))

    def step(self):
        self.steps -= 1
        if self.steps < 0:
            raise Crash

    def _counted(self, request):
        def counted(*args):
            self.step()
            result = request(*args)
            self.step()
            return result

        return counted

    async def _call(self, *args, **options):
        try:
            return await super()._call(*args, **options)
        except CheckpointError as error:
            raise error.__cause__ if isinstance(error.__cause__, Crash) else error from None


def test_a_crash_at_any_step_changes_no_output(remote, tmp_path, monkeypatch):
    url, options = remote
    world = World(tmp_path / "output", monkeypatch, "local")
    world.store = CrashingRemoteStore(f"{url}/whole", options)
    world.crashes(NEVER)
    expected, step_count = world.output(), NEVER - world.store.steps
    for steps in range(0, step_count, 3 if url.startswith("s3") else 47):
        world.reset()
        world.store = CrashingRemoteStore(f"{url}/{steps}", options)
        world.crashes(steps)
        world.crashes(steps % 13)
        assert not world.crashes(NEVER)
        assert world.output() == expected, steps


def test_an_event_log_is_rotated_there_and_opens(remote):
    url, options = remote
    logged(f"{url}/events", 100, eventLogBytes=65_536, eventLogOptions=options)
    history = History(folder_at(f"{url}/events", options))
    ((name, parts),) = history.parts().items()
    assert len(parts) > 1
    assert sum(part.size for part in parts) < 70_000
    with history.run(name).reading() as (run, verdict):
        assert (verdict.word, run.recent[-1]["id"]) == ("finished", 99)

"""Files as RDDs, and batches as files."""

import asyncio
import bz2
import gzip
import json
from collections import namedtuple
from datetime import datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from streamflow import BadFileError, BadLineError, CheckpointError, Context, StreamingContext
from streamflow.checkpoint import MemoryStore
from streamflow.sinks import Sink
from streamflow.testing import ManualClock
from tests.helpers import collected, flat


@given(st.text("aé\r\n"), st.integers(1, 9), st.booleans())
def test_any_cut_into_partitions_gives_the_same_lines(tmp_path_factory, text, count, mark):
    path = tmp_path_factory.getbasetemp() / "text"
    path.write_bytes(("\ufeff" * mark + text).encode())
    assert Context().textFile(path, count).collect() == text.splitlines()


def test_compressed_files_and_other_encodings(tmp_path):
    data = "é\r\n\u2028ü\n".encode("utf-16")
    for name, content in {
        "a": data,
        "b.gz": gzip.compress(data),
        "c.bz2": bz2.compress(data),
    }.items():
        (tmp_path / name).write_bytes(content)
    assert Context().textFile(tmp_path, 9, encoding="utf-16").collect() == ["é", "\u2028ü"] * 3
    for read in (Context().textFile, Context().wholeTextFiles):
        with pytest.raises(BadLineError, match=r"/a is not text .*\\xff.* encoding="):
            read(tmp_path).collect()


def test_a_name_that_exists_is_not_taken_for_a_pattern(tmp_path):
    (path := tmp_path / "a,[b].txt").write_text("x")
    assert (
        Context().textFile(path).collect()
        == Context().textFile(f"file://{path}").collect()
        == ["x"]
    )


def test_a_glob_may_list_choices(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text(name)
    assert Context().textFile(f"{tmp_path}/{{a,c}}.*,{tmp_path}/b.txt").collect() == ["a", "c", "b"]


def test_bad_files_are_named(tmp_path):
    sc = Context()
    with pytest.raises(FileNotFoundError, match="missing"):
        sc.textFile(tmp_path / "missing*")
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"a\n" * 99)[:-9])
    with pytest.raises(EOFError, match=r"cut\.gz"):
        sc.textFile(tmp_path).collect()
    (tmp_path / "odd").write_bytes(b"abcde")
    with pytest.raises(ValueError, match="odd ends with 1 bytes"):
        sc.binaryRecords(tmp_path / "odd", 2).collect()
    (tmp_path / "inner").mkdir()
    with pytest.raises(IsADirectoryError, match="inner"):
        sc.textFile(tmp_path)


def test_a_save_appears_whole_or_not_at_all_and_replaces_nothing(tmp_path):
    rdd, path = Context().parallelize([1, 0], 2), tmp_path / "out"
    with pytest.raises(ZeroDivisionError):
        rdd.map(lambda n: 1 / n).saveAsTextFile(path)
    assert list(tmp_path.iterdir()) == []
    rdd.saveAsTextFile(path, "org.apache.hadoop.io.compress.GzipCodec")
    with pytest.raises(FileExistsError):
        rdd.saveAsTextFile(path)
    assert gzip.decompress((path / "part-00001.gz").read_bytes()) == b"0\n"


def saved(directory):
    return {path.name: Context().textFile(path).collect() for path in directory.iterdir()}


def saving(directory, batches):
    ssc = StreamingContext(clock=ManualClock())
    (stream := ssc.queueStream(batches)).saveAsTextFiles(directory / "n", "txt")
    return ssc, stream


def test_a_batch_that_is_run_again_is_saved_once(tmp_path):
    class Flaky(Sink):
        failures = iter([False, True])

        async def stage(self, batch): ...

        async def commit(self, batch_id):
            if next(self.failures, False):
                raise OSError("down")

    ssc, stream = saving(tmp_path, [[1, "é"], [2]])
    ssc.checkpoint(MemoryStore())
    stream.saveTo(Flaky())
    with pytest.raises(OSError, match="down"):
        asyncio.run(ssc.run(availableNow=True))
    asyncio.run(ssc.run(availableNow=True))
    assert saved(tmp_path) == {"n-1000.txt": ["1", "é"], "n-2000.txt": ["2"]}


def test_another_job_with_the_same_batch_times_loses_nothing(tmp_path):
    for record in "ab":
        asyncio.run(saving(tmp_path, [[record]])[0].run(availableNow=True))
    assert saved(tmp_path) == {"n-1000.txt": ["a"], "n-1001.txt": ["b"]}


def test_a_checkpoint_that_is_older_than_its_output_is_refused(tmp_path):
    copies, store = [], MemoryStore()
    ssc, stream = saving(tmp_path, [[1], [2], [3]])
    ssc.checkpoint(store)
    stream.foreachRDD(lambda _: copies.append(dict(store.blobs)))
    asyncio.run(ssc.run(availableNow=True))
    del copies[2]["plan"]  # as it was before the last batch began
    for store.blobs in copies:
        with pytest.raises(CheckpointError, match="older than the output"):
            asyncio.run(ssc.run(availableNow=True))


def test_json_files_hold_a_line_for_each_record(tmp_path):
    point = namedtuple("point", "x y")
    records = [('a\n"b', 1), {1: {2}, "at": datetime(2020, 1, 2)}, point(Decimal("0.10"), None)]
    ssc = StreamingContext(clock=ManualClock())
    ssc.queueStream([records, [b"bytes"]]).saveAsJsonFiles(tmp_path / "out")
    with pytest.raises(TypeError, match=r"saveAsJsonFiles.* on record b'bytes'"):
        asyncio.run(ssc.run(availableNow=True))
    assert {name: list(map(json.loads, lines)) for name, lines in saved(tmp_path).items()} == {
        "out-1000": [
            ['a\n"b', 1],
            {"1": [2], "at": "2020-01-02T00:00:00"},
            {"x": "0.10", "y": None},
        ]
    }


def test_two_outputs_may_not_share_a_prefix(tmp_path):
    _, stream = saving(tmp_path, [])
    with pytest.raises(ValueError, match="two outputs write to"):
        stream.saveAsJsonFiles(tmp_path / "n", "txt")


def test_a_batch_that_fails_leaves_no_files(tmp_path):
    ssc, stream = saving(tmp_path, [[1]])
    stream.foreachRDD(lambda rdd: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        asyncio.run(ssc.run(availableNow=True))
    assert saved(tmp_path) == {}


async def test_binary_records_are_whole_across_batches(tmp_path):
    data = bytes(range(30))
    (tmp_path / "a").write_bytes(data)
    ssc = StreamingContext(clock=ManualClock(), maxBatchBytes=7)
    batches = collected(ssc.binaryRecordsStream(tmp_path, 3))
    await ssc.run(availableNow=True)
    assert flat(batches) == [data[at : at + 3] for at in range(0, 30, 3)]
    (tmp_path / "b").write_bytes(b"1234")
    with pytest.raises(BadFileError, match="b ends with 1 bytes"):
        await ssc.run(availableNow=True)

import os

import pytest

from streamflow import BadLineError, StreamingContext
from tests.helpers import collected, committed, flat

TEXT = "héllo wörld\n\nsecond line\nlast"
LINES = TEXT.split("\n")


def write(path, data, age=3600):
    path.write_bytes(data if isinstance(data, bytes) else data.encode())
    modified = path.stat().st_mtime - age
    os.utime(path, (modified, modified))


def append(path, text):
    with path.open("a") as file:
        file.write(text)


async def tick(ssc, clock):
    batch_id = ssc.status().batch_id
    clock.advance(1)
    await committed(ssc, 0 if batch_id is None else batch_id + 1)


@pytest.mark.parametrize("batch_bytes", [3, 2**20])
@pytest.mark.parametrize(
    ("data", "encoding"),
    [
        (TEXT.encode(), "utf-8"),
        (f"{TEXT}\n".encode(), "utf-8"),
        (f"{TEXT}\n".replace("\n", "\r\n").encode("utf-8-sig"), "utf-8"),
        (TEXT.encode("cp1252"), "cp1252"),
        (TEXT.replace("\n", "\r\n").encode("utf-16"), "utf-16"),
        (f"\ufeff{TEXT}".encode("utf-16-be"), "utf-16"),
    ],
)
async def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data, encoding, batch_bytes):
    write(tmp_path / "a.txt", data, age=0)
    ssc = StreamingContext(maxBatchBytes=batch_bytes)
    batches = collected(ssc.textFileStream(tmp_path, encoding=encoding))
    await ssc.run(availableNow=True)
    assert flat(batches) == LINES
    assert (len(batches) > 1) == (batch_bytes == 3)


async def test_oldest_first_and_no_hidden_temporary_or_unmatched_files(ssc, tmp_path):
    for age, name in enumerate(["a1", "a3", "a2", ".a", "_a", "a.tmp", "a~", "b"]):
        write(tmp_path / name, name, age * 10)
    (tmp_path / "a directory").mkdir()
    batches = collected(ssc.textFileStream(tmp_path, "*a*", maxFilesPerBatch=2))
    await ssc.run(availableNow=True)
    assert batches == [["a2", "a3"], ["a1"]]


@pytest.mark.parametrize("new_only", [False, True])
async def test_an_old_file_that_is_moved_in_is_read_once(ssc, clock, tmp_path, new_only):
    write(tmp_path / "there", "there\n")
    batches = collected(ssc.textFileStream(tmp_path, newFilesOnly=new_only))
    async with ssc:
        await tick(ssc, clock)
        write(tmp_path / "new.tmp", "new")
        (tmp_path / "new.tmp").rename(tmp_path / "new")
        await tick(ssc, clock)
        for name in ("there", "new"):
            (tmp_path / name).touch()
        await tick(ssc, clock)
    assert batches == [[] if new_only else ["there"], ["new"], []]


async def test_a_line_that_is_still_being_written_waits(ssc, clock, tmp_path):
    batches = collected(ssc.textFileStream(tmp_path, settleTime=3600))
    async with ssc:
        for piece in ("a\nb", "", "c\nd"):
            append(tmp_path / "log", piece)
            await tick(ssc, clock)
    assert batches == [["a"], [], ["bc"], ["d"]]


async def test_a_line_end_that_comes_very_late_makes_no_empty_line(ssc, clock, tmp_path, caplog):
    batches = collected(ssc.textFileStream(tmp_path, settleTime=0))
    async with ssc:
        for piece in ("a", "\nb", "c\n"):
            append(tmp_path / "log", piece)
            await tick(ssc, clock)
    assert batches == [["a"], ["b"], ["c"]]
    assert caplog.text.count("went on after it had been read") == 1


async def test_a_file_that_is_replaced_is_read_from_its_top(ssc, clock, tmp_path):
    batches = collected(ssc.textFileStream(tmp_path))
    texts = ["first", "a longer second", "3rd"]
    async with ssc:
        for text in texts:
            write(tmp_path / "a", text)
            await tick(ssc, clock)
    assert flat(batches) == texts


async def test_a_file_that_goes_between_listing_and_reading_is_no_error(ssc, tmp_path):
    write(tmp_path / "a", "a", age=20)
    write(tmp_path / "b", "b", age=10)
    lines = ssc.textFileStream(tmp_path, maxFilesPerBatch=1)
    lines.foreachRDD(lambda rdd: (tmp_path / "b").unlink())
    batches = collected(lines)
    await ssc.run(availableNow=True)
    assert batches == [["a"]]


@pytest.mark.parametrize(
    ("data", "line"),
    [
        (b"ok\n" * 100_000 + "café\n".encode("latin-1"), 100_001),
        (b"ok\ncut off \xc3", 2),
        ("ok".encode("utf-16"), 1),
        (b"ok\n" + b"x" * 101 + b"\n", 2),
    ],
    ids=["latin-1", "cut off", "utf-16", "too long"],
)
async def test_a_bad_line_stops_the_job(ssc, tmp_path, data, line):
    write(tmp_path / "bad.txt", data)
    batches = collected(ssc.textFileStream(tmp_path, maxLineBytes=100))
    with pytest.raises(BadLineError, match=rf"line {line} of .*bad\.txt .*encoding="):
        await ssc.run(availableNow=True)
    assert batches == []


async def test_an_error_in_a_function_names_the_files_line(ssc, tmp_path):
    write(tmp_path / "numbers", "1\n" * 100_000 + "x\n")
    collected(ssc.textFileStream(tmp_path).map(str.upper).map(int))
    with pytest.raises(ValueError, match=r"on record 'X' \(from line 100001 of .*numbers\)"):
        await ssc.run(availableNow=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
async def test_new_files_only_still_reads_what_comes_under_an_old_name(
    ssc, clock, tmp_path, encoding
):
    for name in "ab":
        write(tmp_path / name, "old\n".encode(encoding))
    batches = collected(ssc.textFileStream(tmp_path, newFilesOnly=True, encoding=encoding))
    async with ssc:
        write(tmp_path / "a", "old\nappended\n".encode(encoding))
        write(tmp_path / "b", "replaced\n".encode(encoding))
        await tick(ssc, clock)
    assert sorted(flat(batches)) == ["appended", "replaced"]


async def test_a_file_that_is_deleted_and_comes_again_is_read_again(ssc, clock, tmp_path):
    batches = collected(ssc.textFileStream(tmp_path))
    async with ssc:
        for _ in range(2):
            write(tmp_path / "a", "a")
            await tick(ssc, clock)
            (tmp_path / "a").unlink()
            await tick(ssc, clock)
    assert batches == [["a"], [], ["a"], []]

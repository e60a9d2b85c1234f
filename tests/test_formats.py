"""JSON Lines, CSV, Parquet and packed files; logs that are rotated; the conformance checks."""

import asyncio
import bz2
import gzip
import json
import shutil
from contextlib import suppress

import orjson
import pyarrow
import pytest
from pyarrow import parquet

from streamflow import BadFileError, BadLineError, Context, StreamingContext
from streamflow.checkpoint import MemoryStore
from streamflow.core.lines import json_loader
from streamflow.core.places import Local
from streamflow.receivers import Source
from streamflow.sinks import Sink
from streamflow.testing import check_sink, check_source
from tests.executors import EXECUTORS, context_for
from tests.helpers import Crash, collected, crash, flat
from tests.test_files import append, tick, write

CSV = 'name,note\nAda,"one, ""two""\nthree"\nJosé,\n'
ROWS = [{"name": "Ada", "note": 'one, "two"\nthree'}, {"name": "José", "note": ""}]


def read(build, store=None, crashes=False, **options):
    ssc = StreamingContext(**options)
    if store:
        ssc.checkpoint(store)
    batches = collected(stream := build(ssc))
    if crashes:
        stream.foreachRDD(crash)
    with suppress(Crash):
        asyncio.run(ssc.run(availableNow=True))
    return flat(batches)


@pytest.mark.parametrize("batch_bytes", [3, 2**20])
@pytest.mark.parametrize(
    ("text", "options"),
    [
        (CSV, {}),
        ("\ufeff" + CSV.replace("\n", "\r\n").rstrip(), {}),
        ("\n,\n" + CSV.replace("\nJ", "\n\n,\n  \nJ") + "\n", {}),
        ('name, note\nAda, "one, ""two""\nthree"\nJosé, \n', {}),
        ('name,note,\nAda,"one, ""two""\nthree",\nJosé,,\n', {}),
        ('name;note\nAda;"one, ""two""\nthree"\nJosé;\n', {"delimiter": ";"}),
        ('A "title\n\n' + CSV, {"skipLines": 1}),
        (CSV.partition("\n")[2], {"columns": ["name", "note"]}),
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text, options, batch_bytes):
    write(tmp_path / "a.csv", text)
    build = lambda ssc: ssc.fileStream(tmp_path, "csv", **options)  # noqa: E731
    assert read(build, maxBatchBytes=batch_bytes) == ROWS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1;2\n", r"line 1 .* delimiter=';'"),
        ("a;b, EUR\n1;2,5\n", r"line 1 .* delimiter=';'"),
        ("a;b, in EUR;c\n1;2,5;3\n", r"line 1 .* delimiter=';'"),
        ('"a"\t"b"\n1\t2\n', r"line 1 .* delimiter='\\t'"),
        ("Report\na;b\n1;2\n", r"line 2 .* delimiter=';'.*skipLines="),
        ("Report\na,b\n1,2\n", r"line 2 .* skipLines="),
        ("Report,,\na,b,c\n1,2,3\n", r"line 1 .* skipLines=1"),
        ("Person,,Totals,\na,b,c,d\n1,2,3,4\n", r"line 1 .* skipLines=1"),
        ("Report,2024,\na,b,c\n1,2,3\n", r"line 2 .* skipLines="),
        ("a,a\n1,2\n", "two columns named 'a'"),
        ("a,b\r1,2\r", "lone CR"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3 .* never closed"),
        ("a,b\n1,2\n3\n", "line 3 .* has 1 fields"),
    ],
)
def test_a_table_that_could_be_misread_names_the_cause(tmp_path, text, message):
    write(tmp_path / "a.csv", text)
    with pytest.raises(BadLineError, match=message):
        read(lambda ssc: ssc.fileStream(tmp_path, "csv"))


@pytest.mark.parametrize(
    ("kind", "text", "good", "bad"),
    [
        ("csv", 'a,b\n1\n"x"y,2\n3,4\n', [{"a": "3", "b": "4"}], ["1", '"x"y,2']),
        ("json", '\ufeff{"a": 1}\r\n\n{oops\n \n[2]', [{"a": 1}, [2]], ["{oops"]),
    ],
)
def test_bad_rows_can_be_set_aside(tmp_path, kind, text, good, bad):
    def build(ssc):
        rows = ssc.fileStream(tmp_path, kind)
        return rows.union(rows.rejected().map(lambda failure: failure.record))

    write(tmp_path / "a", text)
    assert read(build) == good + bad
    with pytest.raises(BadLineError, match=r"rejected\(\)"):
        read(lambda ssc: ssc.fileStream(tmp_path, kind))


def write_parquet(path, numbers):
    parquet.write_table(pyarrow.table({"n": numbers}), path, row_group_size=3)


def test_every_file_source_conforms(tmp_path):
    write(tmp_path / "a.txt", "a\nb\nc")
    write(tmp_path / "b.txt.gz", gzip.compress(b"d\ne\n") + gzip.compress(b"f\n"))
    write(tmp_path / "c.txt.bz2", bz2.compress(b"g\nh\ni"))
    write(tmp_path / "a.csv.gz", gzip.compress((CSV + "x,y\n").encode()))
    write(tmp_path / "a.json", "1\n2\n3\n")
    write_parquet(tmp_path / "a.parquet", range(7))
    check_source(lambda ssc: ssc.textFileStream(tmp_path, "*.txt*"), "abcdefghi")
    check_source(lambda ssc: ssc.tailStream(tmp_path / "*.json"), "123")
    check_source(lambda ssc: ssc.fileStream(tmp_path, "json", "*.json"), [1, 2, 3])
    check_source(
        lambda ssc: ssc.binaryRecordsStream(tmp_path, 2, pattern="*.json"), [b"1\n", b"2\n", b"3\n"]
    )
    check_source(
        lambda ssc: ssc.fileStream(tmp_path, "csv", "*.csv.gz"), [*ROWS, {"name": "x", "note": "y"}]
    )
    check_source(
        lambda ssc: ssc.fileStream(tmp_path, "parquet", "*.parquet"), [{"n": n} for n in range(7)]
    )


def test_the_file_sink_conforms(tmp_path):
    def read_back():
        return map(
            json.loads,
            Context().textFile(tmp_path / "*").collect() if any(tmp_path.glob("o*")) else [],
        )

    check_sink(lambda stream: stream.saveAsJsonFiles(tmp_path / "out"), [1, 2, 3], read_back)


def test_the_checks_find_a_source_and_a_sink_that_are_wrong():
    class Forgetful(Source):
        async def partitions(self, final):
            return {"all": 2}

        async def read(self, partition, start, end, limit):
            return [next(numbers)], (start or 0) + 1

    class Appending(Sink):
        async def stage(self, batch):
            self.staged = batch.collect()

        async def commit(self, batch_id):
            written.extend(self.staged)

    numbers, written = iter(range(100)), []
    with pytest.raises(AssertionError, match="but its replay was"):
        check_source(lambda ssc: ssc.sourceStream(Forgetful()), [0, 1])
    with pytest.raises(AssertionError, match=r"\['1', '2'\] too many"):
        check_sink(lambda stream: stream.saveTo(Appending()), [1, 2, 3], lambda: written)


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("a.gz", gzip.compress(b"1\n" * 99, mtime=0)[:-9]),
        ("a.gz", b"1\n"),
        ("a.bz2", b"1\n"),
        ("a", b"1\n"),
    ],
)
def test_a_file_that_is_not_in_its_format_is_named(tmp_path, name, data):
    write(tmp_path / name, data)
    with pytest.raises(BadFileError, match=f"{name} cannot be read"):
        read(lambda ssc: ssc.fileStream(tmp_path, "parquet" if name == "a" else "json"))


async def test_a_packed_file_that_is_still_being_written_waits(ssc, clock, tmp_path):
    batches, data = collected(ssc.textFileStream(tmp_path, settleTime=60)), gzip.compress(b"a\n")
    async with ssc:
        write(tmp_path / "a.gz", data[:-5], age=0)
        await tick(ssc, clock)
        write(tmp_path / "a.gz", data)
        await tick(ssc, clock)
    assert batches == [[], ["a"]]


def test_a_file_is_read_once_though_it_is_renamed_or_its_directory_is_copied(tmp_path):
    (files := tmp_path / "files").mkdir()
    store, build = MemoryStore(), lambda ssc: ssc.textFileStream(files)
    write(files / "a", "one\n")
    assert read(build, store) == ["one"]
    (files / "a").rename(files / "b")
    write(files / "a", "two\n")
    assert read(build, store) == ["two"]
    shutil.copytree(files.rename(tmp_path / "old"), files)
    append(files / "b", "three\n")
    assert read(build, store) == ["three"]
    assert read(build, store) == []


def test_the_record_of_seen_files_shrinks_with_the_directory(tmp_path):
    store, sizes = MemoryStore(), []
    for day in range(3):
        for number in range(600):
            write(tmp_path / f"{day}-{number}", "x\n")
        assert len(read(lambda ssc: ssc.textFileStream(tmp_path), store)) == 600
        sizes.append(len(store.blobs["manifest"]))
        for file in tmp_path.iterdir():
            file.unlink()
    assert max(sizes) < 1.1 * sizes[0]


@pytest.mark.parametrize("pattern", ["app.log", "app.log*"])
async def test_tail_follows_rotation_and_truncation(ssc, clock, tmp_path, pattern):
    log = tmp_path / "app.log"
    write(log, "1\n2\n3\n")
    batches = collected(ssc.tailStream(tmp_path / pattern))
    async with ssc:
        await tick(ssc, clock)
        append(log, "4\n")
        rotated = log.rename(tmp_path / "app.log.1")
        append(log, "5\n6\n")
        await tick(ssc, clock)
        append(rotated, "late\n")
        write(tmp_path / "app.log.2.gz", gzip.compress(b"old\n"))
        await tick(ssc, clock)
        write(log, "7\nhalf")
        await tick(ssc, clock)
        await tick(ssc, clock)
    assert list(map(sorted, batches)) == [
        ["1", "2", "3"],
        ["4", "5", "6"],
        ["late"],
        ["7"],
        [],
        ["half"],
    ]


def test_tail_replays_a_batch_from_a_log_that_was_rotated_meanwhile(tmp_path):
    log, store, build = tmp_path / "app.log", MemoryStore(), lambda ssc: ssc.tailStream(log)
    write(log, "1\n2")
    assert read(build, store, crashes=True) == ["1"]
    append(log, "2\n")
    log.rename(tmp_path / "app.log.1")
    append(log, "3\n")
    assert sorted(read(build, store)) == ["1", "22", "3"]


def test_tail_reads_logs_that_were_rotated_unseen_but_no_older_one_and_no_copy(tmp_path):
    def rotate():
        for number in (3, 2, 1):
            with suppress(FileNotFoundError):
                (tmp_path / f"app.log.{number}").rename(tmp_path / f"app.log.{number + 1}")

    log, store, build = tmp_path / "app.log", MemoryStore(), lambda ssc: ssc.tailStream(log)
    write(tmp_path / "app.log.1", "older\n")
    write(log, "1\n")
    assert read(build, store) == ["1"]
    for line in "23":
        append(log, f"{line}\n")
        rotate()
        log.rename(tmp_path / "app.log.1")
    append(log, "4\n")
    assert sorted(read(build, store)) == ["2", "3", "4"]
    rotate()
    shutil.copy(log, tmp_path / "app.log.1")
    write(log, "5\n")
    assert (read(build, store), read(build, store)) == (["5"], [])
    log.rename(tmp_path / "app.env").write_text("a secret\n")
    assert read(build, store) == []


def miss_once(monkeypatch, name):
    files, misses = Local.files, iter([name])

    def flaky(place, directory):
        missed = next(misses, "nothing")
        return [file for file in files(place, directory) if not file.path.endswith(missed)]

    monkeypatch.setattr(Local, "files", flaky)


def test_a_file_that_one_listing_misses_is_not_forgotten(tmp_path, monkeypatch):
    store, build = MemoryStore(), lambda ssc: ssc.textFileStream(tmp_path)
    write(tmp_path / "a", "a\n")
    assert read(build, store) == ["a"]
    write(tmp_path / "b", "b\n")
    miss_once(monkeypatch, "a")
    assert (read(build, store), read(build, store)) == (["b"], [])


def test_a_log_that_is_rotated_during_a_listing_is_not_read_again(tmp_path, monkeypatch):
    log, store, build = tmp_path / "app.log", MemoryStore(), lambda ssc: ssc.tailStream(log)
    write(log, "1\n")
    assert read(build, store) == ["1"]
    log.rename(tmp_path / "app.log.1")
    write(log, "2\n")
    miss_once(monkeypatch, "app.log.1")
    assert (read(build, store), read(build, store)) == (["2"], [])


def test_a_file_that_is_replaced_by_one_that_begins_otherwise_is_read_again(tmp_path):
    store, build = MemoryStore(), lambda ssc: ssc.textFileStream(tmp_path)
    for first in "ab":
        write(tmp_path / "export", first + "\nsame" * 1000)
        assert read(build, store)[0] == first


@pytest.mark.parametrize("data", [b"ann\xe9e,b\n1,2\n3,4\n", b'a,b\n1,"x\n\xe9\nz"\n'])
def test_a_table_is_not_read_past_a_bad_line_of_its_header_or_of_a_long_row(tmp_path, data):
    write(tmp_path / "a", data)
    with pytest.raises(BadLineError, match="cannot be read without that line"):
        read(lambda ssc: ssc.fileStream(tmp_path, "csv").rejected())


def test_a_wrong_delimiter_makes_no_single_column_and_long_ints_stay_exact(tmp_path):
    write(tmp_path / "a", f"[{10**30 + 1},2]\n")
    assert read(lambda ssc: ssc.fileStream(tmp_path, "json")) == [[10**30 + 1, 2]]
    with pytest.raises(BadLineError, match="delimiter=','"):
        read(lambda ssc: ssc.fileStream(tmp_path, "csv", delimiter=";"))


@pytest.mark.parametrize("number", [2**64, -(2**63) - 1, 10**30 + 1])
@pytest.mark.parametrize("shape", ["{}", " {}", "[{}]", "[1,\t{}]", '{{"a":{}}}', '{{"a": [{}]}}'])
def test_a_long_int_stays_exact_wherever_it_stands(tmp_path, shape, number):
    write(tmp_path / "a", line := shape.format(number) + "\n")
    assert repr(read(lambda ssc: ssc.fileStream(tmp_path, "json"))) == repr([json.loads(line)])


def test_digits_in_a_string_or_a_fraction_do_not_call_for_the_slow_parser():
    assert json_loader(b'["%s", "a%s", 0.%s]' % ((b"7" * 30,) * 3)) is orjson.loads


@pytest.mark.parametrize("master", EXECUTORS)
@pytest.mark.parametrize("most", [2, 100])
def test_each_reader_of_nested_json_has_records_of_its_own(tmp_path, master, most):
    write(tmp_path / "a", "".join(f'{{"tags": [{n}]}}\r\n' for n in range(5)))
    ssc = StreamingContext(context_for(master), maxBatchRecords=most)
    rows = ssc.fileStream(tmp_path, "json")
    popped = [collected(rows.map(lambda row: row["tags"].pop())) for _ in range(2)]
    kept, framed = collected(rows.window(9)), collected(rows.toFrames().toRecords())
    asyncio.run(ssc.run(availableNow=True))
    assert [sorted(flat(batches)) for batches in popped] == [[0, 1, 2, 3, 4]] * 2
    for got in (kept[-1], flat(framed)):
        assert sorted(row["tags"] for row in got) == [[n] for n in range(5)]


def test_nested_json_counts_toward_a_batch_as_it_is_once_parsed(tmp_path):
    write(tmp_path / "a", text := '{"a": [[], [], {}]}\n' * 150_000)
    ssc = StreamingContext(maxBatchBytes=2 * len(text))
    batches = collected(ssc.fileStream(tmp_path, "json").count())
    asyncio.run(ssc.run(availableNow=True))
    assert sum(flat(batches)) == 150_000
    assert len(batches) > 1


def test_a_bad_line_among_nested_json_is_named(tmp_path):
    write(tmp_path / "a", '{"a": [1]}\n{"a": [2\n')
    with pytest.raises(BadLineError, match="line 2 of"):
        read(lambda ssc: ssc.fileStream(tmp_path, "json").count())


def test_a_busy_partition_does_not_starve_another():
    class Two(Source):
        async def partitions(self, final):
            return {"a": 100, "b": 100}

        async def read(self, partition, start, end, limit):
            reached = min(end, (start or 0) + limit.records)
            return [partition] * (reached - (start or 0)), reached

    for most in (1, 10):
        records = read(lambda ssc: ssc.sourceStream(Two()), maxBatchRecords=most)
        assert (len(records), records[:10].count("b")) == (200, 5)


def parquet_rows(directory, store=None):
    return read(lambda ssc: ssc.fileStream(directory, "parquet"), store)


def test_a_parquet_file_that_differs_in_one_early_value_is_another(tmp_path):
    store, values = MemoryStore(), list(range(20_000))
    for values[3] in (3, 4):
        table = pyarrow.table({"n": values})
        parquet.write_table(table, tmp_path / "a", compression="none", use_dictionary=False)
        assert len(parquet_rows(tmp_path, store)) == 20_000
    (tmp_path / "a").touch()
    assert parquet_rows(tmp_path, store) == []


def test_parquet_that_cannot_become_rows_is_a_bad_file(tmp_path):
    far = pyarrow.table({"at": pyarrow.array([2**60], pyarrow.timestamp("us"))})
    for table in (far, pyarrow.table([[1], [2]], names=["a", "a"])):
        parquet.write_table(table, tmp_path / "odd")
        with pytest.raises(BadFileError, match="odd cannot be read"):
            parquet_rows(tmp_path)
    parquet.write_table(pyarrow.table({"n": range(999)}), tmp_path / "odd")
    (tmp_path / "odd").write_bytes(b"PAR1" + b"\xff" * 40 + (tmp_path / "odd").read_bytes()[44:])
    with pytest.raises(BadFileError, match="odd cannot be read"):
        parquet_rows(tmp_path)

"""What saveToSql must do on every database. Each module that imports these has a `database`."""

import asyncio
import uuid
from contextlib import suppress
from dataclasses import dataclass

import pytest
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import create_async_engine

from streamflow import StreamingContext, StreamingError
from streamflow.checkpoint import MemoryStore
from streamflow.sinks.sql import _async_url
from streamflow.testing import check_sink
from tests.helpers import Crash, CrashingStore, collected, crash, flat


class Table:
    def __init__(self, url, columns='word TEXT PRIMARY KEY, "n; --" INTEGER CHECK ("n; --" >= 0)'):
        self.url, self.name = url, f"a table {uuid.uuid4().hex}"
        self.execute(f'CREATE TABLE "{self.name}" ({columns})')

    def execute(self, statement):
        engine = create_async_engine(_async_url(self.url))

        async def run():
            async with engine.begin() as connection:
                result = await connection.execute(sa.text(statement))
                rows = list(map(tuple, result)) if result.returns_rows else None
            await engine.dispose()
            return rows

        return asyncio.run(run())

    def rows(self):
        return sorted(self.execute(f'SELECT * FROM "{self.name}"'))

    def save(self, *batches, **options):
        ssc = StreamingContext()
        ssc.queueStream(batches).saveToSql(self.url, self.name, **options)
        asyncio.run(ssc.run(availableNow=True))


def row(word, count):
    return {"word": word, "n; --": count}


@dataclass
class Word:
    word: str


def test_rows_are_appended_and_text_stays_text(database):
    table, nasty = Table(database), "'); DROP TABLE x; -- :name %s é"
    table.save([row(nasty, 1), Word("b")], [], [row("c", 3)])
    assert table.rows() == [(nasty, 1), ("b", None), ("c", 3)]


def test_an_upsert_takes_the_last_row_of_a_key(database):
    table = Table(database)
    table.save([row("a", 1), row("b", 1), row("a", 2)], [row("b", 5), Word("a")], upsertKey="word")
    assert table.rows() == [("a", 2), ("b", 5)]


def test_a_refused_row_takes_no_other_of_its_key_with_it(database):
    table, ssc = Table(database), StreamingContext()
    output = ssc.queueStream([[row("a", 1), row("a", -1)]]).saveToSql(database, table.name, "word")
    failures = collected(output.rejected())
    asyncio.run(ssc.run(availableNow=True))
    assert (table.rows(), len(flat(failures))) == ([("a", 1)], 1)


def test_values_go_in_unchanged(database):
    table = Table(database, "n NUMERIC, j JSON, i INTEGER")
    table.save([{"n": 2**53 + 1, "j": None, "i": 2.0}])
    assert table.execute(f'SELECT n, i FROM "{table.name}" WHERE j IS NULL') == [(2**53 + 1, 2)]
    with suppress(sa.exc.StatementError):
        table.save([{"i": 1.9}])
    assert (1,) not in table.execute(f'SELECT i FROM "{table.name}"')


def test_async_results_are_saved_before_the_rows_are_written(database):
    async def flaky(number):
        if number == 1 and is_first_run:
            raise ConnectionError
        return {"n": number}

    table, store = Table(database, "n INTEGER"), MemoryStore()
    for is_first_run in (True, False):
        ssc = StreamingContext()
        ssc.checkpoint(store)
        rows, failures = ssc.queueStream([[1, 2]]).tryMapAsync(flaky)
        rejected = rows.saveToSql(database, table.name).rejected()
        failed = collected(failures.union(rejected).map(crash if is_first_run else lambda f: f[0]))
        with suppress(Crash):
            asyncio.run(ssc.run(availableNow=True))
    assert (table.rows(), failed) == ([(2,)], [[1]])


def test_the_sink_conforms(database):
    table = Table(database, "n INTEGER")
    check_sink(
        lambda stream: stream.saveToSql(database, table.name),
        [{"n": number} for number in range(5)],
        lambda: [{"n": number} for (number,) in table.rows()],
    )


BAD_ROWS = [
    row("bad", -1),
    row("0", 1),
    row("bad", 2**70),
    row("bad", object),
    {"wrod": "bad"},
    "bad",
]


@pytest.mark.parametrize("bad", BAD_ROWS, ids=str)
def test_a_refused_row_is_named_and_nothing_of_its_batch_is_written(database, bad):
    table, rows = Table(database), [row(str(number), 0) for number in range(600)]
    with pytest.raises(Exception, match=r"failed in saveToSql\(\) at .*, on record") as raised:
        table.save([*rows[:400], bad, *rows[400:]])
    assert ("'0'" if bad == row("0", 1) else "'bad'") in raised.value.__notes__[0]
    assert table.rows() == []


def test_refused_rows_go_to_rejected_once_whenever_the_job_crashes(database):
    for steps in range(1, 9):
        table, store, failures = Table(database), CrashingStore(0), {}
        for store.steps in (steps, 100):
            ssc = StreamingContext()
            ssc.checkpoint(store)
            stream = ssc.queueStream([[row("0", 0), *BAD_ROWS, row("1", 1)]])
            rejected = stream.saveToSql(database, table.name).rejected()
            rejected.foreachRDD(
                lambda batch, seen=failures: seen.update({batch.batchId: batch.collect()})
            )
            with suppress(Crash):
                asyncio.run(ssc.run(availableNow=True))
        assert table.rows() == [("0", 0), ("1", 1)]
        assert [failure.record for failure in failures[0]] == BAD_ROWS


def test_an_old_process_writes_no_batch_a_second_time(database):
    async def job(store, before_commit):
        ssc = StreamingContext()
        ssc.checkpoint(store)
        (stream := ssc.queueStream([[{"n": 1}]])).saveToSql(database, table.name)
        stream.foreachRDD(before_commit)
        await ssc.run(availableNow=True)

    async def be_replaced(_):
        (copy := MemoryStore()).blobs = dict(store.blobs)
        await job(copy, lambda _: None)

    table, store = Table(database, "n INTEGER"), MemoryStore()
    asyncio.run(job(store, be_replaced))
    assert table.rows() == [(1,)]


def test_a_missing_table_or_key_fails_the_start(database):
    table = Table(database)
    with pytest.raises(StreamingError, match="'wrod', which is no column"):
        table.save(upsertKey="wrod")
    with pytest.raises(StreamingError, match="upsertKey needs a unique index"):
        table.save(upsertKey="n; --")
    table.name = "nowhere"
    with pytest.raises(StreamingError, match="has no table 'nowhere'"):
        table.save()


def test_the_hosts_engine_is_used_and_left_open(database):
    async def main():
        engine, ssc = (
            create_async_engine(_async_url(database), isolation_level="AUTOCOMMIT"),
            StreamingContext(),
        )
        pool = engine.pool
        stream = ssc.queueStream([[row("a", 1)]])
        failures = collected(stream.saveToSql(engine, table.name).rejected())
        await ssc.run(availableNow=True)
        assert (engine.pool is pool, flat(failures)) == (True, [])
        await engine.dispose()

    table = Table(database)
    asyncio.run(main())
    assert table.rows() == [("a", 1)]

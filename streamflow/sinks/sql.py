"""A SQL table: a transaction for each batch, with the batch's id in it."""

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any

import orjson
import sqlalchemy as sa
from sqlalchemy import exc
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from streamflow.compute.streams import Answerer
from streamflow.core import arguments, secrets
from streamflow.core.backoff import retrying
from streamflow.core.blame import Site
from streamflow.core.errors import StreamingError
from streamflow.core.failures import Failure, describe
from streamflow.engine.contracts import Sink, SinkSession
from streamflow.rdd import Batch
from streamflow.sinks.gathering import blocks_of
from streamflow.sinks.sql_errors import is_a_rows_fault, is_passing
from streamflow.sinks.sql_rows import Refuse, Run, runs_of
from streamflow.sinks.sql_types import reflect

_DRIVERS = {
    "sqlite": "sqlite+aiosqlite",
    "postgresql": "postgresql+asyncpg",
    "postgres": "postgresql+asyncpg",
}
_UPSERTS: dict[str, Any] = {"sqlite": sqlite.insert, "postgresql": postgresql.insert}


class SqlSink(Sink[Any]):
    retries = 12

    def __init__(
        self,
        site: Site,
        database: str | AsyncEngine,
        table: str,
        schema: str | None,
        key: str | Sequence[str] | None,
    ) -> None:
        arguments.instance("table", table, str)
        self.site = site
        self._database = database if isinstance(database, AsyncEngine) else _async_url(database)
        url = self._database.url if isinstance(self._database, AsyncEngine) else self._database
        secrets.remember({"password": url.password, **url.query})
        self._where = url.set(query={}).render_as_string()  # without any password
        self.origin = f"{self._where} {schema}"
        self._table_name, self._schema = table, schema
        self._key = [key] if isinstance(key, str) else list(dict.fromkeys(key or ()))
        self._progress = sa.Table(
            "streamflow_batches",
            sa.MetaData(schema),
            sa.Column("job", sa.String(32), primary_key=True),
            sa.Column("output", sa.String(255), primary_key=True),
            sa.Column("batch", sa.BigInteger, nullable=False),
            sa.Column("refusals", sa.Text, nullable=False),  # of that batch, in case it comes again
        )

    async def open(self, session: SinkSession) -> int | None:
        self._session, database = session, self._database
        columns = self._progress.c
        self._ours = sa.and_(columns.job == session.job_id, columns.output == session.name)
        if isinstance(database, AsyncEngine):
            self._engine = database
        else:
            self._engine = await session.run_sync(
                partial(create_async_engine, pool_pre_ping=True), database
            )
        # The host's engine may commit each statement by itself.
        level = "SERIALIZABLE" if self._engine.dialect.name == "sqlite" else "READ COMMITTED"
        self._begin = self._engine.execution_options(isolation_level=level).begin
        try:
            with self._telling_outages():
                async with self._begin() as connection:
                    self._last: int = await connection.run_sync(self._prepare)
        except BaseException as error:
            error.add_note(f"streamflow: in opening {self._where}")
            await self.close()
            raise
        return self._last if self._last >= 0 else None

    async def stage(self, batch: Batch[Any]) -> None:
        self._blocks = await blocks_of(batch, self._session) if batch.batchId > self._last else []

    async def commit(self, batch_id: int) -> None:
        blocks, self._blocks = self._blocks, []
        if any(blocks):
            await self._write(blocks, batch_id, sets_aside=False)

    async def close(self) -> None:
        if self._engine is not self._database:
            await self._engine.dispose()

    @asynccontextmanager
    async def writing_early(self) -> AsyncIterator[Answerer]:
        """For `rejected()`. It writes the batch while that is computed, before `commit`."""

        async def answer(partitions: list[list[Any]], batch_id: int) -> list[list[Any]]:
            if not any(partitions):
                return [[]]
            write = partial(self._write, partitions, batch_id, sets_aside=True)
            refusals = await retrying(write, self.retries, self.retries_on)
            records = [record for records in partitions for record in records] if refusals else []
            return [[Failure(records[n], why, str(self.site), batch_id) for n, why in refusals]]

        yield answer

    def _prepare(self, connection: sa.Connection) -> int:
        try:
            table = reflect(connection, self._table_name, self._schema)
        except exc.NoSuchTableError:
            where = self._where
            raise StreamingError(f"{where} has no table {self._table_name!r}; create it") from None
        self._table = table
        if self._key and connection.dialect.name not in _UPSERTS:
            raise StreamingError("upsertKey works only on SQLite and PostgreSQL")
        if unknown := [name for name in self._key if name not in table.columns]:
            raise StreamingError(f"upsertKey names {unknown[0]!r}, which is no column of {table}")
        if self._key:
            self._check_key(connection)
        self._progress.create(connection, checkfirst=True)
        last = connection.scalar(sa.select(self._progress.c.batch).where(self._ours))
        if last is None:
            first = {"job": self._session.job_id, "output": self._session.name, "batch": -1}
            connection.execute(self._progress.insert(), first | {"refusals": "[]"})
        return -1 if last is None else int(last)

    def _check_key(self, connection: sa.Connection) -> None:
        """An upsert of no rows, since only the database knows which indexes will do."""
        key = [self._table.c[name] for name in self._key]
        nothing = sa.select(*key).where(sa.false())
        try:
            with connection.begin_nested() as trial:  # a trigger may fire all the same
                connection.execute(self._statement(self._key).from_select(key, nothing))
                trial.rollback()
        except exc.DBAPIError as error:
            if "ON CONFLICT" in str(error.orig):
                raise StreamingError(
                    f"upsertKey needs a unique index of {self._table} on just {self._key}"
                ) from error
            raise

    async def _write(
        self, partitions: Sequence[Any], batch_id: int, sets_aside: bool
    ) -> list[tuple[int, str]]:
        """Return the number of each row that was refused, with the reason."""
        refusals: list[tuple[int, str]] = []

        def refuse(number: int, record: Any, error: Exception) -> None:
            if not sets_aside:
                self.site.blame(error, record, "; to go on past such rows, read its rejected()")
                raise error
            refusals.append((number, describe(getattr(error, "orig", None) or error)))

        runs = await self._session.run_sync(self._runs, partitions, refuse)
        progress = self._progress
        with self._telling_outages():
            async with self._begin() as connection:
                # This locks our row, so of two processes with one batch only one gets past it.
                claim = progress.update().where(self._ours, progress.c.batch < batch_id)
                claimed = await connection.execute(claim, {"batch": batch_id, "refusals": "[]"})
                if claimed.rowcount:
                    await self._insert(connection, runs, refuse)
                    if refusals:
                        saved = orjson.dumps(refusals := sorted(refusals)).decode()
                        await connection.execute(
                            progress.update().where(self._ours), {"refusals": saved}
                        )
                else:
                    query = sa.select(progress.c.batch, progress.c.refusals).where(self._ours)
                    found = (await connection.execute(query)).first()
                    if found is None or found[0] != batch_id:
                        raise StreamingError(
                            f"another process has changed this job's row in {progress}"
                        )
                    refusals = orjson.loads(found[1])
        self._last = batch_id
        return refusals

    def _runs(self, partitions: Sequence[Any], refuse: Refuse) -> list[Run]:
        return list(runs_of(partitions, self._table, self._key, refuse))

    async def _insert(self, connection: AsyncConnection, runs: list[Run], refuse: Refuse) -> None:
        """If the database refuses them, find which: run by run, and then by halves."""
        try:
            async with connection.begin_nested():
                for run in runs:
                    await connection.execute(self._statement(run.rows[0]), run.rows)
        except Exception as error:
            if not is_a_rows_fault(error):
                raise
            if len(runs) == len(run.rows) == 1:
                refuse(run.first, run.rows[0], error)
                return
        else:
            return
        for part in runs if len(runs) > 1 else run.halves():
            await self._insert(connection, [part], refuse)

    def _statement(self, columns: Iterable[str]) -> Any:
        if not self._key:
            return self._table.insert()
        insert = _UPSERTS[self._engine.dialect.name](self._table)
        key = [self._table.c[name] for name in self._key]
        if changes := {name: insert.excluded[name] for name in columns if name not in self._key}:
            return insert.on_conflict_do_update(index_elements=key, set_=changes)
        return insert.on_conflict_do_nothing(index_elements=key)

    @contextmanager
    def _telling_outages(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_passing(error):
                raise
            where, cause = self._where, getattr(error, "orig", error)
            raise ConnectionError(f"{where} is not available: {describe(cause)}") from error


def _async_url(text: str) -> sa.URL:
    arguments.instance("database", text, str, "; pass a URL, or an AsyncEngine")
    url = sa.make_url(text)
    url = url.set(drivername=_DRIVERS.get(url.drivername, url.drivername))
    if url.drivername.endswith("asyncpg"):  # which has its own name for libpq's option
        url = url.set(query={"ssl" if k == "sslmode" else k: v for k, v in url.query.items()})
    return url

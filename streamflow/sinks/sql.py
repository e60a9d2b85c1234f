"""A SQL table: a transaction for each batch, with the batch's id in it."""

import dataclasses
import sqlite3
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

import orjson
import sqlalchemy as sa
from sqlalchemy import exc
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

from streamflow.compute.streams import Answerer
from streamflow.core import arguments, secrets
from streamflow.core.backoff import retrying
from streamflow.core.blame import Site
from streamflow.core.blocks import chunks, split_evenly
from streamflow.core.errors import StreamingError
from streamflow.core.failures import Failure, describe
from streamflow.core.lanes import paced
from streamflow.engine.contracts import Sink, SinkSession
from streamflow.rdd import Batch
from streamflow.sinks.gathering import blocks_of
from streamflow.sinks.sql_types import reflect

_ROWS_AT_ONCE = 250  # SQLAlchemy prepares them on the loop
_DRIVERS = {
    "sqlite": "sqlite+aiosqlite",
    "postgresql": "postgresql+asyncpg",
    "postgres": "postgresql+asyncpg",
}
_UPSERTS: dict[str, Any] = {"sqlite": sqlite.insert, "postgresql": postgresql.insert}
# SQLSTATEs: no connection, a server that is stopping or starting or full, a lost race.
_PASSING_STATES = ("08", "57P", "53300", "40001", "40P01")
# A value does not fit; a constraint; a trigger's own error; a key too large for its index.
_ROW_STATES = ("22", "23", "P0001", "54000")


class _Row(NamedTuple):
    number: int  # in the batch
    values: dict[str, Any]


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
        self._table_name, self._schema = table, schema
        self._key = [key] if isinstance(key, str) else list(key or ())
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
        self._where = self._engine.url.set(query={}).render_as_string()  # without any password
        try:
            with self._telling_outages():
                async with self._begin() as connection:
                    self._last: int = await connection.run_sync(self._prepare)
        except BaseException:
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
        self._table, self._columns = table, {column.name for column in table.columns}
        if self._key and connection.dialect.name not in _UPSERTS:
            raise StreamingError("upsertKey works only on SQLite and PostgreSQL")
        if unknown := [name for name in self._key if name not in self._columns]:
            raise StreamingError(f"upsertKey names {unknown[0]!r}, which is no column of {table}")
        self._progress.create(connection, checkfirst=True)
        last = connection.scalar(sa.select(self._progress.c.batch).where(self._ours))
        if last is None:
            first = {"job": self._session.job_id, "output": self._session.name, "batch": -1}
            connection.execute(self._progress.insert(), first | {"refusals": "[]"})
        return -1 if last is None else int(last)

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

        runs = await self._session.run_sync(self._rows, partitions, refuse)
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

    def _rows(self, partitions: Sequence[Any], refuse: Any) -> list[list[_Row]]:
        """In runs that have the same columns."""
        rows = []
        for number, record in enumerate(paced(*partitions)):
            try:
                values = _values_of(record)
                if not self._columns.issuperset(values):
                    unknown = next(name for name in values if name not in self._columns)
                    raise ValueError(f"{self._table} has no column {unknown!r}")
                if self._key and None in map(values.get, self._key):
                    raise ValueError(f"the row lacks a value for its key {self._key}")
                rows.append(_Row(number, values))
            except (TypeError, ValueError) as error:
                refuse(number, record, error)
        alike = groupby(paced(rows), lambda row: row.values.keys())
        return [run for _, group in alike for run in chunks(group, _ROWS_AT_ONCE)]

    async def _insert(
        self, connection: AsyncConnection, runs: list[list[_Row]], refuse: Any
    ) -> None:
        """If the database refuses them, find which: run by run, and then by halves."""
        try:
            async with connection.begin_nested():
                for rows in runs:
                    statement = self._statement(rows[0].values)
                    await connection.execute(statement, [row.values for row in rows])
        except Exception as error:
            if not _is_a_rows_fault(error):
                raise
            if len(runs) == len(rows) == 1:
                refuse(*rows[0], error)
                return
        else:
            return
        for part in runs if len(runs) > 1 else split_evenly(rows, 2):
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
            if not _is_passing(error):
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


def _values_of(record: Any) -> dict[str, Any]:
    if type(record) is dict:
        return record
    if isinstance(record, Mapping):
        return dict(record)
    if dataclasses.is_dataclass(record):
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record)}
    if isinstance(record, tuple) and hasattr(record, "_asdict"):
        return dict(record._asdict())
    raise TypeError("a row must be a dict, a dataclass or a named tuple")


def _state_of(error: Exception) -> str:
    return getattr(getattr(error, "orig", error), "sqlstate", None) or ""


def _is_passing(error: Exception) -> bool:
    is_busy = getattr(getattr(error, "orig", None), "sqlite_errorname", "").startswith(
        "SQLITE_BUSY"
    )
    is_cut_off = isinstance(error, OSError) or getattr(error, "connection_invalidated", False)
    return is_busy or is_cut_off or _state_of(error).startswith(_PASSING_STATES)


def _is_a_rows_fault(error: Exception) -> bool:
    if _is_passing(error):
        return False
    if isinstance(error, exc.DBAPIError):
        could_not_bind = isinstance(error.orig, sqlite3.Error) and "binding parameter" in str(
            error.orig
        )
        is_refused = isinstance(error, exc.IntegrityError | exc.DataError)
        return could_not_bind or is_refused or _state_of(error).startswith(_ROW_STATES)
    return isinstance(error, exc.StatementError | OverflowError | UnicodeError)  # in converting it

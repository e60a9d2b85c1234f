"""Reading a table's columns, with types under which no value changes on its way in."""

from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

import sqlalchemy as sa

_PLAIN = frozenset({int, float, str, bytes, type(None)})


class _Whole(sa.TypeDecorator[Any]):
    """asyncpg would cut 1.9 down to 1."""

    impl = sa.BigInteger
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> Any:
        if type(value) is not int and isinstance(value, float | Decimal) and value % 1:
            raise ValueError(f"{value} is not a whole number")
        return value


class _AsGiven(sa.TypeDecorator[Any]):
    """For SQLite, SQLAlchemy would make every number a float, and drop time zones."""

    impl = sa.types.NullType
    cache_ok = True

    def process_bind_param(self, value: Any, dialect: sa.Dialect) -> Any:
        if type(value) in _PLAIN:
            return value
        if isinstance(value, datetime):
            return value.isoformat(" ", "microseconds")
        if isinstance(value, time):
            return value.isoformat("microseconds")
        return str(value) if isinstance(value, date | Decimal | UUID) else value


def reflect(connection: sa.Connection, name: str, schema: str | None) -> sa.Table:
    def adjust(_: object, __: object, column: dict[str, Any]) -> None:
        if isinstance(kind := column["type"], sa.JSON):
            kind.none_as_null = True
        elif connection.dialect.name == "sqlite":
            column["type"] = _AsGiven()
        elif isinstance(kind, sa.Integer):
            column["type"] = _Whole()

    listeners = [("column_reflect", adjust)]
    return sa.Table(name, sa.MetaData(schema), autoload_with=connection, listeners=listeners)

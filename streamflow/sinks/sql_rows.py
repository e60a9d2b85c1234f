"""Records as rows of a table, in runs that one statement can write."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from streamflow.core.lanes import paced
from streamflow.core.rows import named_fields

_ROWS_AT_ONCE = 500  # SQLAlchemy prepares them on the loop

# It is given a record's number in the batch, the record, and what is wrong with it.
type Refuse = Callable[[int, Any, Exception], None]


class Run(NamedTuple):
    """Rows in a row that have the same columns."""

    first: int  # its number in the batch
    rows: list[dict[str, Any]]

    def halves(self) -> list[Run]:
        half = len(self.rows) // 2
        return [Run(self.first, self.rows[:half]), Run(self.first + half, self.rows[half:])]


def runs_of(
    partitions: Sequence[Any], table: sa.Table, key: list[str], refuse: Refuse
) -> Iterator[Run]:
    """Each is complete once the next has been given."""
    names: Any = None  # of the open run's columns
    for number, record in enumerate(paced(*partitions)):
        try:
            if (row := record if type(record) is dict else named_fields(record)) is None:
                raise TypeError("a row must be a dict, a dataclass or a named tuple")
            if row.keys() != names:
                names = None
                _check_columns(row, table)
            if key and None in map(row.get, key):
                raise ValueError(f"the row lacks a value for its key {key}")
        except (TypeError, ValueError) as error:
            refuse(number, record, error)
            names = None
            continue
        if names is None or number % _ROWS_AT_ONCE == 0:
            names, rows = row.keys(), list[dict[str, Any]]()
            yield Run(number, rows)
        rows.append(row)


def _check_columns(row: dict[str, Any], table: sa.Table) -> None:
    for name in row:
        if not isinstance(name, str) or name not in table.columns:
            raise ValueError(f"{table} has no column {name!r}")

"""Whose fault a database's error is."""

import sqlite3

from sqlalchemy import exc

# SQLSTATEs: no connection, a server that is stopping or starting or full, a lost race.
_PASSING_STATES = ("08", "57P", "53300", "40001", "40P01")
# A value does not fit; a constraint; a trigger's own error; a key too large for its index.
_ROW_STATES = ("22", "23", "P0001", "54000")


def _state_of(error: Exception) -> str:
    return getattr(getattr(error, "orig", error), "sqlstate", None) or ""


def is_passing(error: Exception) -> bool:
    is_busy = getattr(getattr(error, "orig", None), "sqlite_errorname", "").startswith(
        "SQLITE_BUSY"
    )
    is_cut_off = isinstance(error, OSError) or getattr(error, "connection_invalidated", False)
    return is_busy or is_cut_off or _state_of(error).startswith(_PASSING_STATES)


def is_a_rows_fault(error: Exception) -> bool:
    if is_passing(error):
        return False
    if isinstance(error, exc.DBAPIError):
        could_not_bind = isinstance(error.orig, sqlite3.Error) and "binding parameter" in str(
            error.orig
        )
        is_refused = isinstance(error, exc.IntegrityError | exc.DataError)
        return could_not_bind or is_refused or _state_of(error).startswith(_ROW_STATES)
    return isinstance(error, exc.StatementError | OverflowError | UnicodeError)  # in converting it

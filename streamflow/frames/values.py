"""Which Python values fit which column. Polars alone would turn `True` into 1, or 1 into a date."""

import math
import re
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal, Inexact, InvalidOperation
from functools import cache, partial
from types import NoneType
from typing import Any

import polars as pl

type Fit = Callable[[Any], Any]  # gives the value for Polars, or raises one of `MISFITS`

MISFITS = (TypeError, ValueError, ArithmeticError)
PLAIN: dict[Any, type] = {pl.String: str, pl.Boolean: bool, pl.Float64: float, pl.Binary: bytes}

_INFERRED = {kind: dtype() for dtype, kind in PLAIN.items()} | {
    date: pl.Date(),
    time: pl.Time(),
    timedelta: pl.Duration(),
}
_LARGEST = {pl.Float32: 3.4028235e38, pl.Float64: math.inf}
_INTEGER = re.compile(r"[+-]?[0-9]+")
_FLOAT = re.compile(r"[+-]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?|inf(inity)?|nan)", re.I)
# What is inferred to be a number: no code, such as 007, and no id that would lose digits.
_PLAIN_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,17})(\.[0-9]+)?([eE][+-][0-9]+)?")
_BOOLEANS = {"true": True, "false": False}


def fit_for(dtype: Any) -> Fit:
    """Raises a `TypeError` for a type that no value could be read into."""
    fit = _fit_for(dtype)
    return lambda value: None if value is None else fit(value)


def text_fit_for(dtype: Any) -> Fit:
    """For a field of CSV, where nothing is null."""
    if dtype.is_nested():
        raise TypeError(f"CSV cannot hold a column of {dtype}")
    fit = fit_for(dtype)
    if dtype in (pl.String, pl.Categorical, pl.Enum):
        return lambda text: fit(text or None)
    read = partial(_read, dtype)
    return lambda text: fit(read(text.strip()) if text and text.strip() else None)


def fits_at_a_glance(values: list[Any], dtype: Any) -> bool:
    """But for an int that is out of range, which Polars refuses."""
    kind = int if dtype.is_integer() else PLAIN.get(dtype.base_type())
    return set(map(type, values)) <= {kind, NoneType}


def infer(values: list[Any]) -> Any:
    """By the first value that is not null. The others may turn out not to fit."""
    if not (values := [value for value in values if value is not None]):
        return pl.Null()
    first = _plain(values[0])
    alike = [value for value in values if isinstance(value, type(first))]
    if type(first) is int:
        return pl.Float64() if any(isinstance(v, float) for v in values) else pl.Int64()
    if isinstance(first, dict):
        names = dict.fromkeys(name for value in alike for name in value)
        fields = {name: infer([value.get(name) for value in alike]) for name in names}
        return pl.Struct(fields) if fields else pl.Null()
    if isinstance(first, list | tuple):
        return pl.List(infer([item for value in alike for item in value]))
    if isinstance(first, datetime):
        return pl.Datetime("us", "UTC" if first.tzinfo else None)
    if isinstance(first, Decimal):
        places = (-int(value.as_tuple().exponent) for value in alike if value.is_finite())
        return pl.Decimal(38, max(0, 0, *places))
    if dtype := next((dtype for kind, dtype in _INFERRED.items() if isinstance(first, kind)), None):
        return dtype
    raise TypeError(f"no column can hold a {type(first).__name__}")


def infer_from_text(texts: list[str | None]) -> Any:
    given = [text.strip() for text in texts if text and text.strip()]
    if given and all(map(_PLAIN_NUMBER.fullmatch, given)):
        return pl.Int64() if all(map(_INTEGER.fullmatch, given)) else pl.Float64()
    return pl.Boolean() if given and set(map(str.lower, given)) <= _BOOLEANS.keys() else pl.String()


def _fit_for(dtype: Any) -> Fit:
    if dtype.is_integer():
        return partial(_integer, *_range_of(dtype))
    if dtype in (pl.Float32, pl.Float64):
        return partial(_float, _LARGEST[dtype.base_type()])
    if isinstance(dtype, pl.Datetime):
        return partial(_datetime, dtype.time_zone is not None, dtype.time_unit == "ns")
    if isinstance(dtype, pl.Decimal):
        exact = Context(dtype.precision or 38, traps=[Inexact, InvalidOperation])
        return partial(_decimal, Decimal(1).scaleb(-dtype.scale), exact)
    if isinstance(dtype, pl.List):
        item = fit_for(dtype.inner)
        return lambda value: list(map(item, _of(list | tuple, value)))
    if isinstance(dtype, pl.Struct):
        fits = {field.name: fit_for(field.dtype) for field in dtype.fields}
        return lambda value: {name: fit(_of(dict, value).get(name)) for name, fit in fits.items()}
    if isinstance(dtype, pl.Enum):
        return partial(_member, frozenset(dtype.categories))
    if fit := _SIMPLE.get(dtype.base_type()):
        return fit
    raise TypeError(f"a column of {dtype} cannot be read; read it as another type, and cast that")


@cache
def _range_of(dtype: Any) -> tuple[int, int]:
    """It takes a query, and each block that is read slowly asks."""
    least, most = pl.select(a=dtype.min(), b=dtype.max()).row(0)
    return least, most


def _plain(value: Any) -> Any:
    """NumPy's scalars stand for Python's."""
    return value.item() if type(value).__module__ == "numpy" and not value.shape else value


def _of(kind: Any, value: Any) -> Any:
    if not isinstance(value := _plain(value), kind) or (kind is not bool and type(value) is bool):
        raise TypeError
    return value


def _integer(least: int, most: int, value: Any) -> int:
    if not least <= (number := int(_of(int, value))) <= most:
        raise OverflowError
    return number


def _float(largest: float, value: Any) -> float:
    number = float(given := _of(int | float | Decimal, value))
    if largest < abs(number) < math.inf or (math.isinf(number) and number != given):
        raise OverflowError
    return number


def _datetime(is_aware: bool, is_narrow: bool, value: Any) -> datetime:
    moment: datetime = _iso(datetime, value)
    if (moment.tzinfo is not None) != is_aware or (is_narrow and not 1678 <= moment.year <= 2261):
        raise ValueError
    return moment.astimezone(UTC) if is_aware else moment


def _iso(kind: Any, value: Any) -> Any:
    value = kind.fromisoformat(value) if isinstance(value, str) else _of(kind, value)
    if kind is not datetime and (isinstance(value, datetime) or getattr(value, "tzinfo", None)):
        raise ValueError
    return value


def _decimal(unit: Decimal, exact: Context, value: Any) -> Decimal:
    if not (number := Decimal(str(_of(Decimal | int | float | str, value)))).is_finite():
        raise ValueError
    return number.quantize(unit, context=exact)


def _text(value: Any) -> str:
    return str(_of(str, value).encode(), "utf-8")  # which refuses lone surrogates


def _member(categories: frozenset[str], value: Any) -> str:
    if (text := _text(value)) not in categories:
        raise ValueError
    return text


def _read(dtype: Any, text: str) -> Any:
    if dtype == pl.Boolean:
        return _BOOLEANS.get(text.lower(), text)
    if dtype.is_integer() and _INTEGER.fullmatch(text):
        return int(text)
    if dtype.is_float() and _FLOAT.fullmatch(text):
        return text if math.isinf(number := float(text)) and "n" not in text.lower() else number
    return text


_SIMPLE: dict[Any, Fit] = {
    pl.String: _text,
    pl.Categorical: _text,
    pl.Boolean: partial(_of, bool),
    pl.Binary: partial(_of, bytes),
    pl.Date: partial(_iso, date),
    pl.Time: partial(_iso, time),
    pl.Duration: partial(_of, timedelta),
    pl.Null: lambda value: None if value == {} else _of(NoneType, value),
}

"""Broadcasts and accumulators. Nothing registers them, so each goes with its last reference."""

import threading
from abc import ABC, abstractmethod
from functools import partial
from typing import Any, NoReturn, Self

from streamflow.core import cargo
from streamflow.core.attempts import Attempt, current_attempt
from streamflow.core.cargo import Cargo, Reporter
from streamflow.core.errors import StreamingError
from streamflow.core.values import copy_value

_DESTROYED: Any = object()


class Broadcast[T](Cargo):
    """A copy of a value, as it was when it was broadcast. Functions must only read it."""

    def __init__(self, value: T) -> None:
        self._value: T = copy_value(value)

    @property
    def value(self) -> T:
        self._check()
        return self._value

    def unpersist(self, blocking: bool = False) -> None:
        """Changes nothing: the workers' copies go when this broadcast does."""

    def destroy(self, blocking: bool = False) -> None:
        self._value = _DESTROYED

    def _check(self) -> None:
        if self._value is _DESTROYED:
            raise StreamingError("this broadcast has been destroyed")


class AccumulatorParam[T](ABC):
    """How to add up values that are not numbers."""

    @abstractmethod
    def zero(self, value: T) -> T:
        """The value of the same shape as `value` that adds nothing."""

    @abstractmethod
    def addInPlace(self, value1: T, value2: T) -> T:
        """The sum. It may be `value1`, changed."""


class _Numbers(AccumulatorParam[Any]):
    def zero(self, value: Any) -> Any:
        return value * 0

    def addInPlace(self, value1: Any, value2: Any) -> Any:
        return value1 + value2


class Accumulator[T](Reporter):
    """A total that functions add to, from any thread or worker. Only the driver can read it."""

    def __init__(self, value: T, accum_param: AccumulatorParam[T] | None) -> None:
        if accum_param is None and not isinstance(value, int | float | complex):
            raise TypeError(
                f"an accumulator of {type(value).__name__} needs an AccumulatorParam to add with"
            )
        if cargo.in_worker:
            raise StreamingError(
                "a worker is making an accumulator, which the driver would never see. Make it in "
                "the main script or in a function, and not at the top of an imported module."
            )
        self.accum_param: AccumulatorParam[T] = accum_param or _Numbers()
        self._lock = threading.Lock()
        self.value = copy_value(value)

    @property
    def value(self) -> T:
        with self._lock:
            total = copy_value(self._settled) if self._pending else self._settled
            for terms in self._pending.values():
                total = self.accum_param.addInPlace(total, copy_value(terms))
            return total

    @value.setter
    def value(self, value: T) -> None:
        with self._lock:
            self._settled = value
            self._pending: dict[Attempt, T] = {}  # what may yet be taken back

    def add(self, term: T) -> None:
        add, attempt = self.accum_param.addInPlace, current_attempt()
        with self._lock:
            if attempt is None:
                self._settled = add(self._settled, term)
                return
            if attempt not in self._pending:
                self._pending[attempt] = self._zero()
                attempt.at_end.append(partial(self._settle, attempt))
            self._pending[attempt] = add(self._pending[attempt], term)

    def __iadd__(self, term: T) -> Self:
        self.add(term)
        return self

    def __str__(self) -> str:
        return str(self.value)

    def __repr__(self) -> str:
        return f"<Accumulator {self.value!r}>"

    def _zero(self) -> T:
        return copy_value(self.accum_param.zero(self._settled))  # type: ignore[no-any-return]

    def _settle(self, attempt: Attempt, counts: bool) -> None:
        with self._lock:
            if attempt in self._pending:
                terms = self._pending.pop(attempt)
                if counts:
                    self._settled = self.accum_param.addInPlace(self._settled, terms)

    def _for_workers(self) -> object:
        return _WorkersAccumulator(self.accum_param, self._zero())

    def _hear(self, news: T) -> None:
        self.add(news)


class _WorkersAccumulator(Reporter):
    def __init__(self, accum_param: AccumulatorParam[Any], zero: Any) -> None:
        self.accum_param, self._zero = accum_param, zero
        self._news: list[Any] = []

    @property
    def value(self) -> NoReturn:
        raise StreamingError("an accumulator's value can be read only on the driver")

    def add(self, term: Any) -> None:
        total = self._news[0] if self._news else copy_value(self._zero)
        self._news = [self.accum_param.addInPlace(total, term)]

    def __iadd__(self, term: Any) -> Self:
        self.add(term)
        return self

    def _take_news(self) -> list[Any]:
        news, self._news = self._news, []
        return news

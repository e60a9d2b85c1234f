"""User functions, and the notes that tie their exceptions to an operator, a batch and a record."""

import inspect
import reprlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from types import FrameType
from typing import Any, NoReturn

from streamflow.core.arguments import accepts, is_async, signature_of
from streamflow.core.cargo import Cargo

NEEDS_PAIRS = "; it needs (key, value) pairs"

_NOTE = "streamflow: failed in "
_NO_RECORD: Any = object()

_short = reprlib.Repr()
_short.maxstring = _short.maxother = 200


def users_frame() -> FrameType:
    """The innermost frame that is not of this package."""
    frame = inspect.currentframe()
    assert frame is not None
    while frame.f_back and _is_ours(frame.f_globals.get("__name__", "")):
        frame = frame.f_back
    return frame


def _is_ours(module: str) -> bool:
    is_program = module in ("streamflow.demo", "streamflow.testing")  # they call as users do
    return (module.startswith("streamflow.") and not is_program) or module == "functools"


@dataclass(frozen=True, slots=True)
class Site:
    """Where in the user's program an operator was written."""

    operator: str
    file: str
    line: int

    @classmethod
    def of_caller(cls, operator: str) -> Site:
        frame = users_frame()
        return cls(operator, frame.f_code.co_filename, frame.f_lineno)

    @property
    def place(self) -> str:
        return f"{self.file}:{self.line}"

    def __str__(self) -> str:
        return f"{self.operator}() at {self.place}"

    def blame(self, error: BaseException, record: Any = _NO_RECORD, detail: str = "") -> None:
        """Add a note to `error`, which the caller then re-raises. The innermost operator wins."""
        if _is_blamed(error):
            return
        on_record = "" if record is _NO_RECORD else f", on record {_short.repr(record)}"
        note = f"{_NOTE}{self}{on_record}{detail}"
        if isinstance(error, StopIteration | StopAsyncIteration):
            # Passed on as they are, these would end a loop as if all were well.
            substitute = RuntimeError(f"the function raised {type(error).__name__}")
            substitute.add_note(note)
            raise substitute from error
        error.add_note(note)

    @contextmanager
    def blaming(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.blame(error)
            raise


def refuse_dict() -> NoReturn:
    raise TypeError("a dict is not a pair")  # though one of two fields would unpack, to their names


def as_pairs(site: Site, records: Iterable[Any]) -> Iterator[Any]:
    """For an operator that unpacks them. Only the first is checked, which costs nothing."""
    first = list(islice(rest := iter(records), 1))
    if first and type(first[0]) is dict:
        try:
            refuse_dict()
        except TypeError as error:
            site.blame(error, first[0], NEEDS_PAIRS)
            raise
    return chain(first, rest)


@contextmanager
def blaming(connector: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if not _is_blamed(error):
            error.add_note(_NOTE + connector)
        raise


def _is_blamed(error: BaseException) -> bool:
    return any(note.startswith(_NOTE) for note in getattr(error, "__notes__", ()))


def blame_batch(error: BaseException, batch: str) -> None:
    """Name the batch in the notes of `error`. Stages do not know which batch they serve."""
    notes: list[str] = getattr(error, "__notes__", [])
    named = [note.replace(_NOTE, f"streamflow: {batch} failed in ", 1) for note in notes]
    if named == notes:
        error.add_note(f"streamflow: {batch} failed")
    else:
        notes[:] = named


@dataclass(frozen=True, slots=True)
class Function:
    call: Callable[..., Any]
    site: Site


@dataclass(frozen=True, slots=True, weakref_slot=True)
class UserFunction(Function, Cargo):
    """One that lasts, unlike those that are made for a single task."""

    def _explain(self, error: Exception) -> Exception:
        return TypeError(
            f"the function of {self.site} cannot be sent to workers: {error}. It takes along every "
            "variable that it uses; make locks, files and clients inside it instead."
        )


def user_function(operator: str, function: Callable[..., Any], *parameters: str) -> UserFunction:
    """Check that `function` is a plain function of the named `parameters`."""
    if callable(function) and is_async(function):
        raise TypeError(
            f"{operator}() runs off the event loop and cannot await {_name(function)}. Pass a "
            "plain function, and do the awaiting in a stream's mapAsync(), mapPartitionsAsync() "
            "or tryMapAsync()."
        )
    return any_function(operator, function, *parameters)


def any_function(operator: str, function: Callable[..., Any], *parameters: str) -> UserFunction:
    """Check that `function`, plain or async, is one of the named `parameters`."""
    shape = f"{operator}() needs a function of ({', '.join(parameters)})"
    if not callable(function):
        raise TypeError(f"{shape}, not {_short.repr(function)}")
    if not accepts(function, len(parameters)):
        raise TypeError(f"{shape}, but {_name(function)} takes {signature_of(function)}")
    return UserFunction(function, Site.of_caller(operator))


def wants_time(operator: str, function: Callable[..., Any], *parameters: str) -> bool:
    """Whether a per-batch callback takes the batch's time before its `parameters`."""
    count, names = len(parameters), ", ".join(parameters)
    if not callable(function) or not (accepts(function, count) or accepts(function, count + 1)):
        raise TypeError(
            f"{operator}() needs a function of ({names}) or (time, {names}), not {function!r}"
        )
    return not accepts(function, count)


def _name(function: Callable[..., Any]) -> str:
    return getattr(function, "__name__", repr(function))

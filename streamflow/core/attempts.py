"""Work that is done again if a worker is lost meanwhile. What it has counted is then taken back."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from itertools import count

from streamflow.core.errors import WorkerLostError

_MOST_ATTEMPTS = 4

_current: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


class Attempt:
    def __init__(self) -> None:
        self.is_over = False
        self.at_end: list[Callable[[bool], None]] = []  # each is told whether it counts


def current_attempt() -> Attempt | None:
    attempt = _current.get()
    return None if attempt is None or attempt.is_over else attempt


def attempts(on_loss: Callable[[WorkerLostError], None]) -> Iterator[AbstractContextManager[None]]:
    """Do the work within each, and leave the loop once it is done. The last lets the loss out."""

    @contextmanager
    def attempt(is_last: bool) -> Iterator[None]:
        try:
            with _attempting(counts=True):
                yield
        except WorkerLostError as error:
            on_loss(error)
            if is_last:
                error.add_note(
                    f"streamflow: that made {_MOST_ATTEMPTS} tries. Does a function crash its "
                    "process, or use up the memory?"
                )
                raise

    return (attempt(number == _MOST_ATTEMPTS) for number in count(1))


def counted_alone() -> AbstractContextManager[None]:
    """For a part of an attempt that is not done again once it has succeeded."""
    return _attempting(counts=True) if current_attempt() else nullcontext()


def uncounted() -> AbstractContextManager[None]:
    """For work that has been counted before."""
    return _attempting(counts=False)


@contextmanager
def _attempting(counts: bool) -> Iterator[None]:
    token = _current.set(attempt := Attempt())
    try:
        yield
    except WorkerLostError:
        counts = False
        raise
    finally:
        _current.reset(token)
        attempt.is_over = True
        for end in attempt.at_end:
            end(counts)

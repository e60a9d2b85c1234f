"""Running a receiver, and starting it again when it fails."""

import logging
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from streamflow.core import backoff
from streamflow.core.blame import blaming
from streamflow.core.crew import guarded, run_unless
from streamflow.engine.events import ReceiverError, ReceiverStarted, ReceiverStopped
from streamflow.engine.inbox import Inbox
from streamflow.engine.intake import Intake

log = logging.getLogger("streamflow")


async def receive(inbox: Inbox, available_now: bool) -> BaseException | None:
    """Run the receiver to its end, and return the error that ended it, if one did."""
    errors = list[BaseException]()
    available = partial(_run, inbox, inbox.receiver.receive_available)
    inbox.job.bus.emit(ReceiverStarted(inbox.id))
    first = available if available_now else partial(_keep_receiving, inbox)
    cancelled = await run_unless(first, errors.append, inbox.changed, lambda: inbox.stopping)
    if cancelled and not available_now:
        await guarded(available, errors.append)
    for error in errors:
        _show(inbox, error)
    inbox.job.bus.emit(ReceiverStopped(inbox.id))
    may_have_more = available_now and not inbox.job.mode.is_final
    inbox.is_exhausted = not (cancelled or errors or may_have_more)
    inbox.end()
    return errors[0] if errors else None


async def _keep_receiving(inbox: Inbox) -> None:
    delays, now, status = backoff.delays(), inbox.job.program.clock.now, inbox.status
    while True:
        began = now()
        try:
            return await _run(inbox, inbox.receiver.receive)
        except inbox.receiver.restarts_on as error:
            if now() - began > backoff.LONGEST_SECONDS:
                delays = backoff.delays()
            delay = next(delays)
            is_new = repr(error) != repr(status.error)  # one traceback is enough
            message = "%s failed, and restarts in %g s: %r"
            log.warning(message, inbox.id, delay, error, exc_info=is_new)
            _show(inbox, error)
        inbox.failed_at = status.received
        await inbox.intake.sleep(delay)
        status.restarts += 1


async def _run(inbox: Inbox, method: Callable[[Intake[Any]], Awaitable[None]]) -> None:
    with blaming(f"the source {inbox.id}"):
        await method(inbox.intake)


def _show(inbox: Inbox, error: BaseException) -> None:
    inbox.status.error = error
    inbox.job.bus.emit(ReceiverError(inbox.id, error))

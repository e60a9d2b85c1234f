"""Serving an app from a command, on a thread of its own."""

import errno
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import anyio.from_thread

from streamflow.core import web
from streamflow.core.errors import StreamingError
from streamflow.receivers.sockets import listen


class Address(NamedTuple):
    host: str
    port: int | None  # or the usual one; or if that is taken, any
    token: str | None


@contextmanager
def serving(app: Any, address: Address, usual_port: int) -> Iterator[str]:
    """Yield its URL."""
    if address.token is None and not web.is_loopback(address.host):
        raise StreamingError(
            f"anyone who can reach {address.host!r} could read the pages; set STREAMFLOW_UI_TOKEN"
        )
    with anyio.from_thread.start_blocking_portal() as portal:
        listener = portal.call(_listen, address, usual_port)
        host, port = listener.getsockname()[:2]
        server = portal.call(web.serve, app, listener)
        try:
            yield f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
        finally:
            portal.call(server.shutdown)


async def _listen(address: Address, usual_port: int) -> socket.socket:
    port = usual_port if address.port is None else address.port
    try:
        return await listen(address.host, port)
    except OSError as error:
        if address.port is None and error.errno == errno.EADDRINUSE:
            return await listen(address.host, 0)
        raise StreamingError(f"cannot listen on {address.host}:{port}: {error}") from error

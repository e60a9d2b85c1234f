"""What our web apps share: who may use them, and a server for them."""

import hmac
import ipaddress
import socket
from typing import Any

from streamflow.core import secrets
from streamflow.core.lanes import run_in_thread


def check_token(token: str | None) -> None:
    if token is not None and not (isinstance(token, str) and token):
        raise ValueError("token must be a non-empty str, or None")
    secrets.remember({"token": token})


def is_token(token: str, authorization: bytes, otherwise: str) -> bool:
    """Whether the header `authorization` has it; or if that has no bearer's, `otherwise` is it."""
    scheme, _, in_header = authorization.partition(b" ")
    given = in_header if scheme.lower() == b"bearer" else otherwise.encode()
    return hmac.compare_digest(given, token.encode())


def is_public(host: str) -> bool:
    try:
        return not ipaddress.ip_address(host).is_loopback
    except ValueError:  # a Unix socket, or a test's client
        return False


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


async def serve(app: Any, listener: socket.socket) -> Any:
    """A uvicorn server that has started. Await its `shutdown`."""
    # Connections inherit it. Without it, each answer's body waits 40 ms for its head's receipt.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    server = await run_in_thread(_new_server, app)
    await server.startup([listener])  # `serve` would take the host's signals
    return server


def _new_server(app: Any) -> Any:
    import uvicorn

    # With log_level or access_log, it would change the logging of the host's own uvicorn.
    config = uvicorn.Config(
        app, ws="none", lifespan="off", log_config=None, timeout_graceful_shutdown=2
    )
    config.load()
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    return server

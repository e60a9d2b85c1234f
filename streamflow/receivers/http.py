"""Records from HTTP requests: an ASGI app, and a server for it."""

import asyncio
from collections.abc import Awaitable, Callable, MutableMapping
from dataclasses import dataclass
from email.message import Message
from typing import Any
from urllib.parse import parse_qs

import orjson

from streamflow.core import arguments, extras, web
from streamflow.core.errors import JobFullError, NotRunningError
from streamflow.core.lanes import paced, run_in_thread
from streamflow.core.lines import json_loader
from streamflow.receivers.queues import PushReceiver
from streamflow.receivers.sockets import listen

type Event = MutableMapping[str, Any]
type Receive = Callable[[], Awaitable[Event]]
type Send = Callable[[Event], Awaitable[None]]

_BODY_SECONDS = 60
_BODIES_AT_ONCE = 8  # of the largest size
_SMALL_BYTES = 16 * 1024  # are quicker to parse on the loop than to hand to a thread
_JSON_LINES = ("application/x-ndjson", "application/ndjson", "application/jsonl")
_LINES_ADVICE = f"; for a value on each line, send Content-Type: {_JSON_LINES[0]}"


@dataclass(frozen=True, slots=True)
class Admission:
    token: str | None
    max_body_bytes: int
    timeout: float

    def __post_init__(self) -> None:
        web.check_token(self.token)


class _Refusal(Exception):
    def __init__(self, status: int, reason: str) -> None:
        self.status, self.reason = status, reason


class HttpApp:
    """A request's records are accepted all together, or not at all."""

    def __init__(
        self, send_all: Callable[[list[Any], float], Awaitable[None]], admission: Admission
    ) -> None:
        self._send_all = send_all
        self._admission = admission
        self._bytes_held = 0

    async def __call__(self, scope: Event, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            raise ValueError(f"httpStream takes no {scope['type']} connection")
        answer: dict[str, Any]
        try:
            status, answer = 200, {"accepted": await self._accept(scope, receive)}
        except _Refusal as refusal:
            status, answer = refusal.status, {"error": refusal.reason}
        body = orjson.dumps(answer)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        headers += _HEADERS.get(status, [])
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _accept(self, scope: Event, receive: Receive) -> int:
        headers = {name.decode("latin-1"): value for name, value in scope["headers"]}
        self._authorize(scope, headers)
        if scope["method"] != "POST":
            raise _Refusal(405, "send records with POST")
        if headers.get("content-encoding", b"identity") != b"identity":
            raise _Refusal(415, "send the body without a Content-Encoding")
        if (declared := headers.get("content-length", b"")).isdigit():
            self._check_size(int(declared))
        body = bytearray()
        try:
            await self._read(receive, body)
            kind = headers.get("content-type", b"text/plain").decode("latin-1")
            is_small = len(body) <= _SMALL_BYTES
            records = _parse(body, kind) if is_small else await run_in_thread(_parse, body, kind)
            await self._hand_in(records)
        finally:
            self._bytes_held -= len(body)
        return len(records)

    def _authorize(self, scope: Event, headers: dict[str, bytes]) -> None:
        if (token := self._admission.token) is not None:
            # Some senders, such as Flume, can set a URL but no header.
            in_query = parse_qs(scope["query_string"].decode("latin-1")).get("token", [""])[0]
            scope["query_string"] = b""  # or the server would write it to its access log
            if not web.is_token(token, headers.get("authorization", b""), in_query):
                raise _Refusal(
                    401,
                    "send the right token: 'Authorization: Bearer ...', or ?token= URL-encoded",
                )
        elif "origin" in headers:  # any page in a browser on this machine could post here
            raise _Refusal(403, "a browser may post only if the stream has a token")
        elif web.is_public((scope.get("server") or ("",))[0]):
            raise _Refusal(403, "beyond loopback, the stream needs a token")

    async def _read(self, receive: Receive, body: bytearray) -> None:
        event: Event = {"more_body": True}
        try:
            async with asyncio.timeout(_BODY_SECONDS):
                while event.get("more_body"):
                    if (event := await receive())["type"] == "http.disconnect":
                        raise _Refusal(400, "the body was cut off")
                    body += (piece := event.get("body", b""))
                    self._bytes_held += len(piece)
                    self._check_size(len(body))
                    if self._bytes_held > _BODIES_AT_ONCE * max(
                        self._admission.max_body_bytes, 2**20
                    ):
                        raise _Refusal(503, "too many requests are under way")
        except TimeoutError:
            raise _Refusal(408, f"the body took over {_BODY_SECONDS} s") from None

    def _check_size(self, size: int) -> None:
        if size > (most := self._admission.max_body_bytes):
            raise _Refusal(413, f"the body is over {most:,} bytes")

    async def _hand_in(self, records: list[Any]) -> None:
        try:
            await self._send_all(records, self._admission.timeout)
        except (JobFullError, NotRunningError) as error:
            raise _Refusal(503, str(error)) from None
        except Exception:  # it is in the log, and may tell of others' records
            raise _Refusal(500, "the job has failed, or could not take the records") from None


_HEADERS = {
    401: [(b"www-authenticate", b"Bearer")],
    405: [(b"allow", b"POST")],
    503: [(b"retry-after", b"1")],
}


def _parse(body: bytearray, content_type: str) -> list[Any]:
    header = Message()
    header["content-type"] = content_type
    kind, charset = header.get_content_type(), header.get_content_charset("utf-8")
    if kind.startswith("multipart/"):
        raise _Refusal(415, "send the lines or the JSON as the body itself, not as a form")
    try:
        text = body.decode(charset).removeprefix("\ufeff")
    except (UnicodeError, LookupError) as error:
        raise _Refusal(400, f"the body is not text in its charset: {error}") from None
    if kind == "application/json" or kind.endswith("+json"):
        value = _json(json_loader(text.encode(errors="replace")), text, "the body", _LINES_ADVICE)
        return value if isinstance(value, list) else [value]
    lines = text.replace("\r\n", "\n").removesuffix("\n").split("\n") if text else []
    if kind in _JSON_LINES:
        numbered, loads = enumerate(paced(lines), 1), json_loader(text.encode(errors="replace"))
        return [_json(loads, line, f"line {number}") for number, line in numbered if line.strip()]
    return lines


def _json(loads: Callable[[str], Any], text: str, what: str, advice: str = "") -> Any:
    try:
        return loads(text)
    except orjson.JSONDecodeError as error:
        raise _Refusal(400, f"{what} is not one JSON value ({error}){advice}") from None


class HttpServer(PushReceiver[Any]):
    app: HttpApp

    def __init__(self, host: str, port: int | None, admission: Admission) -> None:
        arguments.instance("host", host, str)
        if port is not None:
            arguments.integer("port", port, least=0, most=65535)
            extras.require("web", "httpStream() with a port", "uvicorn")
            self.origin = f"{host}:{port}"
        if admission.token is None and not web.is_loopback(host):
            raise ValueError(f"anyone who can reach {host!r} could post to it; pass a token=")
        self._host = host
        self._port = self.bound_port = port
        self.admission = admission

    async def open(self) -> None:
        if self._port is not None:
            listener = await listen(self._host, self._port)
            self.bound_port = listener.getsockname()[1]
            self._server = await web.serve(self.app, listener)

    async def close(self) -> None:
        if self._port is not None:
            await self._server.shutdown()

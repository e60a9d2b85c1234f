"""Who may see the pages."""

import re
from urllib.parse import quote, unquote

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from streamflow.core import web

_COOKIE = "streamflow-token"
_OF_PROXIES = ("forwarded", "x-forwarded-", "x-real-ip", "via")
_HEADERS = {
    # The chart library writes styles into the page.
    "content-security-policy": "default-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


class Guard:
    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._instead(Request(scope)) if scope["type"] == "http" else None
        await (answer or self._app)(scope, receive, send_with_headers)

    def _instead(self, request: Request) -> Response | None:
        if (token := self._token) is None:
            refusal = {"error": "beyond loopback, this needs a token"}
            return None if _is_local(request) else JSONResponse(refusal, 403)
        in_query, header = (
            request.query_params.get("token"),
            request.headers.get("authorization", ""),
        )
        request.scope["query_string"] = b""  # or the server would write it to its access log
        _, port = request.scope.get("server") or ("", 0)
        cookie = f"{_COOKIE}-{port}"  # cookies do not keep ports apart
        given = in_query or unquote(request.cookies.get(cookie, ""))
        if not web.is_token(token, header.encode("latin-1"), given):
            refusal = {"error": "send the token, as 'Authorization: Bearer ...' or ?token="}
            return JSONResponse(refusal, 401, {"www-authenticate": "Bearer"})
        if not (in_query and request.scope["path"].endswith("/")):
            return None
        page = RedirectResponse("./", 303)  # so that the token leaves the address bar
        path = quote(request.scope.get("root_path") or "/")
        page.set_cookie(cookie, quote(token, safe=""), path=path, httponly=True, samesite="lax")
        return page


def _is_local(request: Request) -> bool:
    server, client = ((request.scope.get(end) or ("",))[0] for end in ("server", "client"))
    is_proxied = any(name.startswith(_OF_PROXIES) for name in request.headers)
    if web.is_public(server) or web.is_public(client) or is_proxied:
        return False
    # Another name is a proxy's, or that of a site which has pointed its own at loopback.
    host = re.sub(r":\d*$", "", request.headers.get("host", "")).strip("[]")
    return web.is_loopback(host) or host == server  # the latter for a test's client

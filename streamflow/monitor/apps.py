"""The web apps. They only read. Their handlers are plain functions, and so run off the loop."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import orjson
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from streamflow.core import web
from streamflow.core.errors import StreamingError
from streamflow.core.secrets import hidden
from streamflow.monitor.access import Guard
from streamflow.monitor.batches import batch_shown
from streamflow.monitor.history import History
from streamflow.monitor.metrics import exposition
from streamflow.monitor.records import Record
from streamflow.monitor.run import Run
from streamflow.monitor.verdict import Verdict

_STATIC = Path(__file__).with_name("static")


class Subject(Protocol):
    def reading(self) -> AbstractContextManager[tuple[Run | None, Verdict]]:
        """The run holds still meanwhile."""

    def older_batch(self, id_: int) -> Record | None:
        """One that the run no longer has."""


def live_app(subject: Subject, token: str | None) -> Starlette:
    return _app(_routes_of_run(lambda _: subject, is_logged=False), token)


def history_app(history: History, token: str | None) -> Starlette:
    def runs(_: Request) -> Response:
        return _json({"directory": history.folder.name, "runs": history.listing()})

    of_run = _routes_of_run(lambda request: history.run(request.path_params["run"]), is_logged=True)
    routes = [
        *_files("history.html"),
        Route("/api/runs", runs),
        Mount("/runs/{run}", routes=of_run),
    ]
    return _app(routes, token)


def _routes_of_run(find: Callable[[Request], Subject], is_logged: bool) -> list[BaseRoute]:
    def job(request: Request) -> Response:
        with find(request).reading() as (run, verdict):
            shown = run.shown() if run else {"run": None}
        return _json(
            {"verdict": verdict.word, "reason": verdict.reason, "logged": is_logged} | shown
        )

    def batch(request: Request) -> Response:
        subject, id_ = find(request), request.path_params["id"]
        with subject.reading() as (run, _):
            found = run and run.batch(id_)
        if not run or not (found := found or subject.older_batch(id_)):
            advice = "" if is_logged else "; with eventLog=, streamflow history has older ones"
            raise LookupError(f"batch {id_} is not among those that are kept{advice}")
        return _json(batch_shown(found, run.outline) | {"logged": is_logged})

    def health(request: Request) -> Response:
        with find(request).reading() as (_, verdict):
            answer = {"verdict": verdict.word, "reason": verdict.reason}
        return _json(answer, 200 if verdict.is_healthy else 503)

    def metrics(request: Request) -> Response:
        with find(request).reading() as (run, verdict):
            return Response(exposition(run, verdict), media_type=CONTENT_TYPE_LATEST)

    return [
        *_files("job.html"),
        Route("/api/job", job),
        Route("/api/batches/{id:int}", batch),
        Route("/health", health),
        Route("/metrics", metrics),
    ]


def _files(page: str) -> list[BaseRoute]:
    plotly = find_spec("plotly")  # importing it is slow, and only its script is needed
    assert plotly and plotly.origin  # noqa: PT018
    charts = Path(plotly.origin).with_name("package_data")
    return [
        Route("/", lambda _: FileResponse(_STATIC / page)),
        Mount("/static", StaticFiles(directory=_STATIC, check_dir=False)),
        Mount("/plotly", StaticFiles(directory=charts, check_dir=False)),
    ]


def _app(routes: list[BaseRoute], token: str | None) -> Starlette:
    def refuse(_: Request, error: Exception) -> Response:
        return _json({"error": hidden(str(error))}, 404 if type(error) is LookupError else 500)

    web.check_token(token)
    return Starlette(
        routes=routes,
        middleware=[Middleware(Guard, token)],
        exception_handlers=dict.fromkeys([LookupError, StreamingError, OSError], refuse),
    )


def _json(value: Any, status: int = 200) -> Response:
    return Response(orjson.dumps(value), status, media_type="application/json")

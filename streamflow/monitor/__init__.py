"""Watching jobs. Events become records, which are logged, and which add up to what is shown."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from streamflow.core import extras

if TYPE_CHECKING:
    from starlette.applications import Starlette

    from streamflow.streaming import StreamingContext

__all__ = ["dashboard"]


def dashboard(
    ssc: StreamingContext, *, token: str | None = None, stall_seconds: float | None = None
) -> Starlette:
    """An ASGI app with the page, `/metrics`, `/health` and `/api/job`. Mount it anywhere.

    Without a `token` it answers only on loopback. The job has stalled when no batch has ended for
    `stall_seconds`: by default a minute, or five intervals if that is longer.
    """
    require_web("dashboard()")
    from streamflow.monitor.apps import live_app
    from streamflow.monitor.live import Live

    program: Any = getattr(ssc, "_program", None)
    if program is None:
        raise TypeError(f"dashboard() needs a StreamingContext, not {ssc!r}")
    app = live_app(live := Live(stall_seconds), token)
    live.follow(program)
    return app


def require_web(feature: str) -> None:
    extras.require("web", feature, "starlette", "uvicorn", "prometheus_client", "plotly")

"""The HTTP routes."""

import time
from collections.abc import Callable, Sequence

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from exporter.state.database import State
from exporter.web.auth import Users
from exporter.web.board import Board
from exporter.web.exposition import CONTENT_TYPE
from exporter.web.lane import Lane
from exporter.web.page.rendering import POLICY
from exporter.web.page.site import Site

_PIECE = 256 * 1024
_PAGE_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class _Paced(Response):
    """Sent no faster than it is read, so that a slow client holds one piece in memory and not a whole copy."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        for start in range(0, len(self.body), _PIECE):
            await send({"type": "http.response.body", "body": self.body[start : start + _PIECE], "more_body": True})
        await send({"type": "http.response.body"})


def make_app(
    board: Board,
    alive: Callable[[], bool],
    routes: Sequence[BaseRoute] = (),
    *,
    users: Users,
    state: State,
    clock: Callable[[], float] = time.time,
) -> Starlette:
    """`routes` are exempt from basic auth, and must check their callers themselves."""
    site, rendering = Site(board, state, clock), Lane()

    async def page(request: Request) -> Response:
        await users.require(request.headers.get("authorization", ""))
        status, html = await rendering.run(lambda: site.page(request.query_params))
        return _Paced(html, status, _PAGE_HEADERS, "text/html")

    async def metrics(request: Request) -> Response:
        await users.require(request.headers.get("authorization", ""))
        zipped = "gzip" in request.headers.get("accept-encoding", "")
        headers = {"Vary": "Accept-Encoding"} | ({"Content-Encoding": "gzip"} if zipped else {})
        return _Paced(board.exposition(gzip=zipped), media_type=CONTENT_TYPE, headers=headers)

    async def healthy(_: Request) -> Response:
        return PlainTextResponse("OK\n") if alive() else PlainTextResponse("The scheduler has stopped.\n", 503)

    async def ready(_: Request) -> Response:
        """Ready once every model has something to say, even if that is that its source is down."""
        reports = board.reports().values()
        if not reports or any(report.health.up is None and not report.snapshot.tables for report in reports):
            return PlainTextResponse("Counting for the first time.\n", 503)
        return PlainTextResponse("OK\n")

    own = {"/metrics": metrics, "/": page, "/-/healthy": healthy, "/-/ready": ready}
    return Starlette(routes=[*(Route(path, endpoint) for path, endpoint in own.items()), *routes])

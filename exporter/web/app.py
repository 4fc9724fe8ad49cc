"""The HTTP routes."""

from collections.abc import Callable, Sequence

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from exporter.web.auth import Users
from exporter.web.board import Board
from exporter.web.exposition import CONTENT_TYPE

_PIECE = 256 * 1024


class _Paced(Response):
    """Sent no faster than it is read, so that a slow client holds one piece in memory and not a whole copy."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        for start in range(0, len(self.body), _PIECE):
            await send({"type": "http.response.body", "body": self.body[start : start + _PIECE], "more_body": True})
        await send({"type": "http.response.body"})


def make_app(board: Board, alive: Callable[[], bool], routes: Sequence[BaseRoute] = (), *, users: Users) -> Starlette:
    """`routes` are exempt from basic auth, and must check their callers themselves."""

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

    return Starlette(
        routes=[Route("/metrics", metrics), Route("/-/healthy", healthy), Route("/-/ready", ready), *routes]
    )

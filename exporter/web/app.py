"""The HTTP routes."""

from collections.abc import Callable, Sequence

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route

from exporter.web.board import Board
from exporter.web.exposition import CONTENT_TYPE


def make_app(board: Board, alive: Callable[[], bool], routes: Sequence[BaseRoute] = ()) -> Starlette:
    async def metrics(request: Request) -> Response:
        zipped = "gzip" in request.headers.get("accept-encoding", "")
        headers = {"Vary": "Accept-Encoding"} | ({"Content-Encoding": "gzip"} if zipped else {})
        return Response(board.exposition(gzip=zipped), media_type=CONTENT_TYPE, headers=headers)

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

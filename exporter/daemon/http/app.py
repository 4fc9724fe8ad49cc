"""Slow work, kept off the event loop so that it never delays a scrape.

Basic auth against bcrypt hashes.

The HTTP routes.
"""

import asyncio
import base64
import hmac
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import bcrypt
from pydantic import SecretStr
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import BaseRoute, Route
from starlette.types import Receive, Scope, Send

from exporter.daemon.http.status_page import StatusPage
from exporter.daemon.publisher import Publisher
from exporter.prometheus.exposition import CONTENT_TYPE
from exporter.report.html import POLICY
from exporter.state.database import StateDatabase

T = TypeVar("T")

MAX_WAITING = 32


MAX_REMEMBERED = 256
_BCRYPT_READS = 72  # bytes of a password; htpasswd ignores the rest
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="fairness-exporter", charset="UTF-8"'}

_PIECE = 256 * 1024
_PAGE_HEADERS = {
    "Content-Security-Policy": f"{POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class SerialExecutor:
    """Runs one call at a time, in a thread. When too many wait, the next is answered with 503."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._waiting = 0

    async def run(self, work: Callable[[], T]) -> T:
        if self._waiting >= MAX_WAITING:
            raise HTTPException(503, "Too many requests are waiting. Try again.\n", {"Retry-After": "1"})
        self._waiting += 1
        try:
            async with self._turn:
                return await asyncio.to_thread(work)
        finally:
            self._waiting -= 1


class Users:
    """Who may read the metrics and the page. Without users, everyone may."""

    def __init__(self) -> None:
        self._hashes: dict[bytes, bytes] = {}
        self._key = secrets.token_bytes(32)
        self._verified: dict[bytes, None] = {}  # keyed digests of good logins, the oldest first
        self._lane = SerialExecutor()

    def replace(self, users: Mapping[str, SecretStr]) -> None:
        self._hashes = {name.encode(): hashed.get_secret_value().encode() for name, hashed in users.items()}

    async def require(self, authorization: str) -> None:
        """Raises 401 unless the header names a user and their password."""
        hashes = self._hashes
        if hashes and not ((login := _login(authorization)) and await self._is_user(hashes, *login)):
            raise HTTPException(401, "Unauthorized\n", _CHALLENGE)

    async def _is_user(self, hashes: dict[bytes, bytes], name: bytes, password: bytes) -> bool:
        # An unknown name is checked against some user's hash, always the same, so that it takes as long.
        stand_in = list(hashes.values())[int.from_bytes(self._digest(name)) % len(hashes)]
        hashed = hashes.get(name, stand_in)
        # With the hash in it, a remembered login does not outlast a change of password.
        login = self._digest(b":".join((name, hashed, password)))
        if login not in self._verified:
            matches = await self._lane.run(lambda: login in self._verified or bcrypt.checkpw(password, hashed))
            if not matches or name not in hashes:
                return False
            self._verified[login] = None
            if len(self._verified) > MAX_REMEMBERED:
                del self._verified[next(iter(self._verified))]
        return name in hashes

    def _digest(self, text: bytes) -> bytes:
        return hmac.digest(self._key, text, "sha256")


def _login(authorization: str) -> tuple[bytes, bytes] | None:
    scheme, _, encoded = authorization.partition(" ")
    try:
        name, colon, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
    except ValueError:
        return None
    return (name, password[:_BCRYPT_READS]) if colon and scheme.lower() == "basic" else None


class _Paced(Response):
    """Sent no faster than it is read, so that a slow client holds one piece in memory and not a whole copy."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        for start in range(0, len(self.body), _PIECE):
            await send({"type": "http.response.body", "body": self.body[start : start + _PIECE], "more_body": True})
        await send({"type": "http.response.body"})


def make_app(
    publisher: Publisher,
    alive: Callable[[], bool],
    routes: Sequence[BaseRoute] = (),
    *,
    users: Users,
    state: StateDatabase,
    clock: Callable[[], float] = time.time,
) -> Starlette:
    """`routes` are exempt from basic auth, and must check their callers themselves."""
    site, rendering = StatusPage(publisher, state, clock), SerialExecutor()

    async def page(request: Request) -> Response:
        await users.require(request.headers.get("authorization", ""))
        status, html = await rendering.run(lambda: site.page(request.query_params))
        return _Paced(html, status, _PAGE_HEADERS, "text/html")

    async def metrics(request: Request) -> Response:
        await users.require(request.headers.get("authorization", ""))
        zipped = "gzip" in request.headers.get("accept-encoding", "")
        headers = {"Vary": "Accept-Encoding"} | ({"Content-Encoding": "gzip"} if zipped else {})
        return _Paced(publisher.exposition(gzip=zipped), media_type=CONTENT_TYPE, headers=headers)

    async def healthy(_: Request) -> Response:
        return PlainTextResponse("OK\n") if alive() else PlainTextResponse("The scheduler has stopped.\n", 503)

    async def ready(_: Request) -> Response:
        """Ready once every model has something to say, even if that is that its source is down."""
        reports = publisher.reports().values()
        if not reports or any(report.health.up is None and not report.evaluation.tables for report in reports):
            return PlainTextResponse("Counting for the first time.\n", 503)
        return PlainTextResponse("OK\n")

    own = {"/metrics": metrics, "/": page, "/-/healthy": healthy, "/-/ready": ready}
    return Starlette(routes=[*(Route(path, endpoint) for path, endpoint in own.items()), *routes])

"""The routes for the metrics, the status page and the probes, and the basic auth that guards the first two."""

import asyncio
import base64
import hmac
import secrets
import time
from collections.abc import Callable, Mapping, Sequence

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
from exporter.report.html import CONTENT_SECURITY_POLICY
from exporter.state.database import StateDatabase

MAX_WAITING = 32  # calls that are under way or waiting in one SerialExecutor
MAX_REMEMBERED = 256  # good logins

_BCRYPT_MAX_BYTES = 72  # bcrypt reads this much of a password, and htpasswd ignores the rest
_CHUNK_BYTES = 256 * 1024
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="fairness-exporter", charset="UTF-8"'}
_PAGE_HEADERS = {
    "Content-Security-Policy": f"{CONTENT_SECURITY_POLICY}; frame-ancestors 'none'",
    "Cache-Control": "no-store",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def make_app(
    publisher: Publisher,
    alive: Callable[[], bool],
    routes: Sequence[BaseRoute] = (),
    *,
    users: Users,
    state: StateDatabase,
    clock: Callable[[], float] = time.time,
) -> Starlette:
    """Returns the application. The extra `routes` are exempt from basic auth, and must check their own callers."""
    status_page = StatusPage(publisher, state, clock)
    page_executor = SerialExecutor()

    async def metrics(request: Request) -> Response:
        await users.require_login(request.headers.get("authorization", ""))
        gzip = "gzip" in request.headers.get("accept-encoding", "")
        headers = {"Vary": "Accept-Encoding"}
        if gzip:
            headers["Content-Encoding"] = "gzip"
        return _PacedResponse(publisher.exposition(gzip=gzip), media_type=CONTENT_TYPE, headers=headers)

    async def page(request: Request) -> Response:
        await users.require_login(request.headers.get("authorization", ""))
        status, html = await page_executor.run(lambda: status_page.page(request.query_params))
        return _PacedResponse(html, status, _PAGE_HEADERS, "text/html")

    async def healthy(_: Request) -> Response:
        return PlainTextResponse("OK\n") if alive() else PlainTextResponse("The scheduler has stopped.\n", 503)

    async def ready(_: Request) -> Response:
        """Answers 200 once every model has something to report, even if that is that its source is down."""
        reports = publisher.model_states().values()
        if not reports or any(report.health.up is None and not report.evaluation.tables for report in reports):
            return PlainTextResponse("Counting for the first time.\n", 503)
        return PlainTextResponse("OK\n")

    return Starlette(
        routes=[
            Route("/metrics", metrics),
            Route("/", page),
            Route("/-/healthy", healthy),
            Route("/-/ready", ready),
            *routes,
        ]
    )


class _PacedResponse(Response):
    """A response that is sent no faster than it is read, so a slow client holds one chunk and not a whole copy."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        for start in range(0, len(self.body), _CHUNK_BYTES):
            chunk = self.body[start : start + _CHUNK_BYTES]
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


class SerialExecutor:
    """Runs slow calls one at a time in a thread, so that they never delay a scrape on the event loop."""

    def __init__(self) -> None:
        self._turn = asyncio.Lock()
        self._waiting = 0

    async def run[T](self, work: Callable[[], T]) -> T:
        """Returns the result of `work`, or raises 503 if too many calls are waiting already."""
        if self._waiting >= MAX_WAITING:
            raise HTTPException(503, "Too many requests are waiting. Try again.\n", {"Retry-After": "1"})
        self._waiting += 1
        try:
            async with self._turn:
                return await asyncio.to_thread(work)
        finally:
            self._waiting -= 1


class Users:
    """The users who may read the metrics and the page, with their bcrypt hashes. If there are none, everyone may."""

    def __init__(self) -> None:
        self._hashes: dict[bytes, bytes] = {}
        self._digest_key = secrets.token_bytes(32)
        self._good_logins: dict[bytes, None] = {}  # as keyed digests, the oldest first
        self._executor = SerialExecutor()

    def replace(self, users: Mapping[str, SecretStr]) -> None:
        self._hashes = {name.encode(): hashed.get_secret_value().encode() for name, hashed in users.items()}

    async def require_login(self, authorization: str) -> None:
        """Raises 401 unless the Authorization header names a user and their password."""
        hashes = self._hashes  # a reload may replace them at any moment
        if not hashes:
            return
        credentials = _parse_basic_auth(authorization)
        if credentials is None or not await self._is_user(hashes, *credentials):
            raise HTTPException(401, "Unauthorized\n", _CHALLENGE)

    async def _is_user(self, hashes: dict[bytes, bytes], name: bytes, password: bytes) -> bool:
        # An unknown name is checked against some user's hash, always the same one, so that it takes just as long.
        reweight_if_representative = list(hashes.values())[int.from_bytes(self._digest(name)) % len(hashes)]
        hashed = hashes.get(name, reweight_if_representative)
        # The hash is part of a remembered login, so that the login does not outlast a change of password.
        login = self._digest(b":".join((name, hashed, password)))
        if login not in self._good_logins:
            # Another request may prove the same login while this one waits for its turn.
            matches = await self._executor.run(lambda: login in self._good_logins or bcrypt.checkpw(password, hashed))
            if not matches or name not in hashes:
                return False
            self._good_logins[login] = None
            if len(self._good_logins) > MAX_REMEMBERED:
                del self._good_logins[next(iter(self._good_logins))]
        return name in hashes

    def _digest(self, text: bytes) -> bytes:
        return hmac.digest(self._digest_key, text, "sha256")


def _parse_basic_auth(authorization: str) -> tuple[bytes, bytes] | None:
    """Returns the name and the password in an Authorization header, or None if it is not valid basic auth."""
    scheme, _, encoded = authorization.partition(" ")
    try:
        name, colon, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
    except ValueError:
        return None
    if scheme.lower() != "basic" or not colon:
        return None
    return name, password[:_BCRYPT_MAX_BYTES]

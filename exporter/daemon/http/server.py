"""Bounds how many connections are open, and for how long, so that slow or idle ones never crowd out a scrape.

The HTTP server, in a thread of its own.

Connections are accepted here and handed to uvicorn, which by itself neither bounds them, nor times out
one that sends nothing, nor takes a new certificate while it runs.

From `tls_server_config` to an SSL context.
"""

import asyncio
import contextlib
import socket
import ssl
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from exporter.config.schema import Address, TlsServerConfig
from exporter.core.errors import ConfigError

MAX_CONNECTIONS = 256  # well under the usual limit of 1,024 open files
REQUEST_SECONDS = 10  # for the TLS handshake and the first request's headers
RESPONSE_SECONDS = 60  # from a request's headers until the response is read and the next request has come

_BACKLOG = 2048
_TICK = 0.1

_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
_CLIENT_AUTH = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}


class Connections:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._deadlines: dict[socket.socket, float] = {}  # the one last heard from comes last

    def admit(self, connection: socket.socket) -> None:
        """The newcomer may be the scraper, so it takes the place of the one that has been quiet for longest."""
        if len(self._deadlines) >= MAX_CONNECTIONS:
            self.expire()
        if len(self._deadlines) >= MAX_CONNECTIONS:
            self._drop(next(iter(self._deadlines)))
        self._deadlines[connection] = self._clock() + REQUEST_SECONDS

    def heard(self, connection: socket.socket) -> None:
        """A request's headers have arrived."""
        if self._deadlines.pop(connection, None) is not None:
            self._deadlines[connection] = self._clock() + RESPONSE_SECONDS

    def expire(self) -> None:
        now = self._clock()
        for connection, deadline in list(self._deadlines.items()):
            if deadline <= now or connection.fileno() < 0:
                self._drop(connection)

    def _drop(self, connection: socket.socket) -> None:
        """The event loop sees the end of the stream, in a handshake, a read or a write alike, and closes it."""
        del self._deadlines[connection]
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)


class Server:
    def __init__(self, app: ASGIApp, address: Address, clock: Callable[[], float] = time.monotonic) -> None:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            self._socket = socket.create_server(address, family=family, backlog=_BACKLOG)
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
            raise ConfigError(f"listen: cannot listen on {address}: {cause}; choose another address") from None
        # Accepted sockets inherit this. Without it, a response's last packet waits 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.setblocking(False)
        self.address = Address(address.host, self._socket.getsockname()[1])
        self.tls: ssl.SSLContext | None = None  # for connections from now on
        self._app, self._connections = app, Connections(clock)
        config = uvicorn.Config(
            self._answer,
            interface="asgi3",
            log_config=None,
            log_level="error",
            access_log=False,
            lifespan="off",
            ws="none",
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(target=lambda: asyncio.run(self._serve()), name="http", daemon=True)

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.address}"

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join(timeout=5)
        self._socket.close()

    async def _serve(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._server.serve(sockets=[]))
            accepting = tasks.create_task(self._accept())
            while not self._server.should_exit:
                await asyncio.sleep(_TICK)
                self._connections.expire()
            accepting.cancel()

    async def _accept(self) -> None:
        async with asyncio.TaskGroup() as handshakes:
            while True:
                try:
                    connection, _ = await asyncio.get_running_loop().sock_accept(self._socket)
                except OSError:  # out of files, or the client has already gone
                    await asyncio.sleep(_TICK)
                    continue
                self._connections.admit(connection)
                handshakes.create_task(self._hand_over(connection))
                await asyncio.sleep(0)  # accepting does not yield while others are queued

    async def _hand_over(self, connection: socket.socket) -> None:
        def protocol() -> H11Protocol:
            return H11Protocol(self._server.config, self._server.server_state, {"connection": connection})

        with contextlib.suppress(OSError):  # a failed handshake, after which the connection is closed
            await asyncio.get_running_loop().connect_accepted_socket(protocol, connection, ssl=self.tls)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._connections.heard(scope["state"]["connection"])
        await self._app(scope, receive, send)


def tls_context(config: TlsServerConfig | None) -> ssl.SSLContext | None:
    """Reads the files afresh, so that a reload picks up a renewed certificate."""
    if config is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = _VERSIONS[config.min_version]
    context.verify_mode = _CLIENT_AUTH[config.client_auth_type]
    # As in the toolkit, an intermediate authority is trusted without its root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    try:
        context.load_cert_chain(
            _readable("cert_file", config.cert_file), _readable("key_file", config.key_file), _refuse_passphrase
        )
    except ssl.SSLError as error:
        raise ConfigError(
            f"tls_server_config: cannot use {config.cert_file} with {config.key_file} "
            f"({(error.reason or 'not PEM').lower().replace('_', ' ')}); give a PEM certificate and its own key"
        ) from None
    if config.client_ca_file:
        try:
            context.load_verify_locations(_readable("client_ca_file", config.client_ca_file))
        except ssl.SSLError:
            raise ConfigError(
                f"tls_server_config.client_ca_file: {config.client_ca_file} holds no certificate; give them as PEM"
            ) from None
    return context


def _readable(key: str, path: Path) -> Path:
    """OpenSSL's own error does not say which file it could not open."""
    try:
        path.open("rb").close()
    except OSError as error:
        raise ConfigError(f"tls_server_config.{key}: cannot read {path}: {error.strerror}") from None
    return path


def _refuse_passphrase() -> NoReturn:
    """Otherwise OpenSSL would wait for one at the terminal."""
    raise ConfigError("tls_server_config.key_file: the key is encrypted; give one without a passphrase")

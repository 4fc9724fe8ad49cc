"""The HTTP server, with its limits on clients and its TLS settings.

uvicorn speaks HTTP, but connections are accepted here. By itself uvicorn does not limit how many are open, does not
time out one that sends nothing, and cannot take a new certificate while it runs.
"""

import asyncio
import contextlib
import socket
import ssl
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send

from exporter.config.schema import Address, TlsServerConfig
from exporter.core.errors import ConfigError

MAX_CONNECTIONS = 256  # well under the usual limit of 1,024 open files
REQUEST_SECONDS = 10  # for the TLS handshake and the first request's headers
RESPONSE_SECONDS = 60  # from a request's headers until the response is read and the next request has come

_BACKLOG = 2048
_TICK_SECONDS = 0.1

_TLS_VERSIONS = {"TLS12": ssl.TLSVersion.TLSv1_2, "TLS13": ssl.TLSVersion.TLSv1_3}
_CLIENT_AUTH_TYPES = {
    "NoClientCert": ssl.CERT_NONE,
    "VerifyClientCertIfGiven": ssl.CERT_OPTIONAL,
    "RequireAndVerifyClientCert": ssl.CERT_REQUIRED,
}

_ProtocolFactory = Callable[[], asyncio.BaseProtocol]
# The host and port of the client, and those of the server. They are all that ASGI tells of a request's connection.
_Endpoints = tuple[tuple[str, int], tuple[str, int]]


class Server:
    """Serves an ASGI application in a thread of its own. Setting `tls` affects the connections accepted after that."""

    def __init__(self, app: ASGIApp, address: Address, clock: Callable[[], float] = time.monotonic) -> None:
        self._listener = _listen(address)
        self.address = Address(address.host, self._listener.getsockname()[1])
        self.tls: ssl.SSLContext | None = None
        self._app = app
        self._limits = _ConnectionLimits(clock)
        config = uvicorn.Config(
            self._answer,
            interface="asgi3",
            http="h11",
            log_config=None,
            log_level="error",
            access_log=False,
            lifespan="off",
            ws="none",
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        self._uvicorn = uvicorn.Server(config)
        self._thread = threading.Thread(target=self._run, name="http", daemon=True)

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.address}"

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._uvicorn.should_exit = True
        self._thread.join(timeout=5)
        self._listener.close()

    def _run(self) -> None:
        loop = _ManualAcceptLoop()
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(self._serve(loop))

    async def _serve(self, loop: _ManualAcceptLoop) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._uvicorn.serve(sockets=[self._listener]))
            accepting = tasks.create_task(self._accept(await loop.protocol_factory))
            while not self._uvicorn.should_exit:
                await asyncio.sleep(_TICK_SECONDS)
                self._limits.drop_overdue()
            accepting.cancel()

    async def _accept(self, protocol_factory: _ProtocolFactory) -> None:
        async with asyncio.TaskGroup() as handshakes:
            while True:
                try:
                    connection, client = await asyncio.get_running_loop().sock_accept(self._listener)
                except OSError:  # the process is out of files, or the client has already gone
                    await asyncio.sleep(_TICK_SECONDS)
                    continue
                self._limits.admit((client[:2], connection.getsockname()[:2]), connection)
                handshakes.create_task(self._hand_over(connection, protocol_factory))
                await asyncio.sleep(0)  # sock_accept does not yield while other clients are queued

    async def _hand_over(self, connection: socket.socket, protocol_factory: _ProtocolFactory) -> None:
        """Completes the TLS handshake, if there is one, and gives the connection to uvicorn."""
        with contextlib.suppress(OSError):  # the handshake failed, and asyncio has closed the connection
            await asyncio.get_running_loop().connect_accepted_socket(protocol_factory, connection, ssl=self.tls)

    async def _answer(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._limits.note_request((scope["client"], scope["server"]))
        await self._app(scope, receive, send)


def _listen(address: Address) -> socket.socket:
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server(address, family=family, backlog=_BACKLOG)
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise ConfigError(f"listen: cannot listen on {address}: {cause}; choose another address") from None
    # Accepted sockets inherit this. Without it, a response's last packet waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    listener.setblocking(False)
    return listener


class _ManualAcceptLoop(asyncio.SelectorEventLoop):
    """An event loop that leaves it to its owner to accept connections.

    Like any asyncio server, uvicorn passes `create_server` a function that makes the protocol for one connection.
    This loop offers that function as `protocol_factory`, and starts no accepting of its own.
    """

    def __init__(self) -> None:
        super().__init__()
        self.protocol_factory: asyncio.Future[_ProtocolFactory] = self.create_future()

    async def create_server(self, protocol_factory: _ProtocolFactory, *args: Any, **options: Any) -> asyncio.Server:
        self.protocol_factory.set_result(protocol_factory)
        options["start_serving"] = False
        return await super().create_server(protocol_factory, *args, **options)


class _OpenConnection(NamedTuple):
    socket: socket.socket
    deadline: float


class _ConnectionLimits:
    """Limits how many connections are open, and for how long, so that slow or idle ones never block a scrape."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._open: dict[_Endpoints, _OpenConnection] = {}  # the one that has been quiet for longest comes first

    def admit(self, endpoints: _Endpoints, connection: socket.socket) -> None:
        """Adds a connection. At the limit it replaces the one quiet for longest, since it may be the scraper's."""
        if endpoints in self._open:  # the client uses its port again, so the earlier connection has ended
            self._drop(endpoints)
        if len(self._open) >= MAX_CONNECTIONS:
            self.drop_overdue()
        if len(self._open) >= MAX_CONNECTIONS:
            self._drop(next(iter(self._open)))
        self._open[endpoints] = _OpenConnection(connection, self._clock() + REQUEST_SECONDS)

    def note_request(self, endpoints: _Endpoints) -> None:
        """Gives a connection a new deadline, because a request's headers have arrived on it."""
        if connection := self._open.pop(endpoints, None):
            self._open[endpoints] = _OpenConnection(connection.socket, self._clock() + RESPONSE_SECONDS)

    def drop_overdue(self) -> None:
        """Ends the connections that are past their deadline, and forgets those that are already closed."""
        now = self._clock()
        for endpoints, connection in list(self._open.items()):
            closed = connection.socket.fileno() < 0
            if closed or connection.deadline <= now:
                self._drop(endpoints)

    def _drop(self, endpoints: _Endpoints) -> None:
        # The event loop then sees the stream end, whether in a handshake, a read or a write, and closes the socket.
        with contextlib.suppress(OSError):
            self._open.pop(endpoints).socket.shutdown(socket.SHUT_RDWR)


def tls_context(config: TlsServerConfig | None) -> ssl.SSLContext | None:
    """Returns the SSL context for `tls_server_config`. It reads the files afresh, so a reload picks up a renewal."""
    if config is None:
        return None
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.minimum_version = _TLS_VERSIONS[config.min_version]
    context.verify_mode = _CLIENT_AUTH_TYPES[config.client_auth_type]
    # As in Prometheus's exporter-toolkit, an intermediate authority is trusted without its root.
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    _require_readable("cert_file", config.cert_file)
    _require_readable("key_file", config.key_file)
    try:
        context.load_cert_chain(config.cert_file, config.key_file, password=_refuse_passphrase)
    except ssl.SSLError as error:
        cause = (error.reason or "not PEM").lower().replace("_", " ")
        raise ConfigError(
            f"tls_server_config: cannot use {config.cert_file} with {config.key_file} "
            f"({cause}); give a PEM certificate and its own key"
        ) from None
    if config.client_ca_file:
        _require_readable("client_ca_file", config.client_ca_file)
        try:
            context.load_verify_locations(config.client_ca_file)
        except ssl.SSLError:
            raise ConfigError(
                f"tls_server_config.client_ca_file: {config.client_ca_file} holds no certificate; give them as PEM"
            ) from None
    return context


def _require_readable(key: str, path: Path) -> None:
    """Raises an error that names the file if it cannot be opened. OpenSSL's own error does not name it."""
    try:
        path.open("rb").close()
    except OSError as error:
        raise ConfigError(f"tls_server_config.{key}: cannot read {path}: {error.strerror}") from None


def _refuse_passphrase() -> NoReturn:
    """Refuses an encrypted key, for whose passphrase OpenSSL would otherwise wait at the terminal."""
    raise ConfigError("tls_server_config.key_file: the key is encrypted; give one without a passphrase")

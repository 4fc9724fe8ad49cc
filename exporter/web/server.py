"""The HTTP server, in a thread of its own.

Connections are accepted here and handed to uvicorn, which by itself neither bounds them, nor times out
one that sends nothing, nor takes a new certificate while it runs.
"""

import asyncio
import contextlib
import socket
import ssl
import threading
import time
from collections.abc import Callable

import uvicorn
from starlette.types import ASGIApp, Receive, Scope, Send
from uvicorn.protocols.http.h11_impl import H11Protocol

from exporter.config.schema import Address
from exporter.errors import ConfigError
from exporter.web.connections import Connections

_BACKLOG = 2048
_TICK = 0.1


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

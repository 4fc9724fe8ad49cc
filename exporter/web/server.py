"""The HTTP server, in a thread of its own."""

import socket
import threading

import uvicorn
from starlette.types import ASGIApp

from exporter.config.schema import Address
from exporter.errors import ConfigError


class Server:
    def __init__(self, app: ASGIApp, address: Address) -> None:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        try:
            self._socket = socket.create_server(address, family=family)
        except OSError as error:
            cause = str(error.strerror).partition(" (while")[0]
            raise ConfigError(f"listen: cannot listen on {address}: {cause}; choose another address") from None
        # Accepted sockets inherit this. Without it, a response's last packet waits 40 ms for an acknowledgement.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.address = Address(address.host, self._socket.getsockname()[1])
        config = uvicorn.Config(
            app,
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
        self._thread = threading.Thread(target=self._server.run, args=([self._socket],), name="http", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        self._server.should_exit = True
        self._thread.join(timeout=5)

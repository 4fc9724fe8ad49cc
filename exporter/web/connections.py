"""Bounds how many connections are open, and for how long, so that slow or idle ones never crowd out a scrape."""

import contextlib
import socket
from collections.abc import Callable

MAX_CONNECTIONS = 256  # well under the usual limit of 1,024 open files
REQUEST_SECONDS = 10  # for the TLS handshake and the first request's headers
RESPONSE_SECONDS = 60  # from a request's headers until the response is read and the next request has come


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

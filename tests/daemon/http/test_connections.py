"""Slow and idle clients, with and without TLS."""

import contextlib
import select
import socket
import ssl
from types import SimpleNamespace

import pytest

from exporter.config.schema import TlsServerConfig
from exporter.daemon.http.server import MAX_CONNECTIONS, REQUEST_SECONDS, RESPONSE_SECONDS, tls_context
from exporter.daemon.publisher import Publisher
from tests.daemon.http.serving import ask, certify, serving
from tests.servers import wait_until

REQUEST = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"
LARGE = 32 * 2**20  # more than the kernel buffers


@pytest.fixture(params=["plain", "tls"])
def site(request, state, tmp_path, caplog):
    site = SimpleNamespace(now=0, publisher=Publisher())
    tls = client = None
    if request.param == "tls":
        files = certify(tmp_path, "server")
        tls, client = tls_context(TlsServerConfig(**files)), ssl.create_default_context(cafile=files["cert_file"])
    with contextlib.ExitStack() as stack, serving(site.publisher, state, clock=lambda: site.now, tls=tls) as server:

        def connect(first=None):
            """Opens a connection and sends `first`. With nothing to send, it does not even begin a handshake."""
            connection = stack.enter_context(socket.create_connection(server.address, timeout=30))
            if first and client:
                connection = stack.enter_context(client.wrap_socket(connection, server_hostname="127.0.0.1"))
            if first:
                connection.sendall(first)
            return connection

        site.connect, site.scrape = connect, lambda: ask(server.address.port, "/metrics", tls=client)
        yield site
    assert not caplog.get_records("call")


def drained(connection):
    """Reads until the server closes the connection, and returns the number of bytes that came."""
    size = 0
    with contextlib.suppress(ConnectionError, ssl.SSLError):
        while piece := connection.recv(2**20):
            size += len(piece)
    return size


def closed_ones(connections):
    poll = select.poll()
    for connection in connections:
        poll.register(connection, select.POLLIN)
    return len(poll.poll(0))


def test_more_idle_connections_than_the_limit_do_not_block_a_scrape(site):
    idle = [site.connect() for _ in range(MAX_CONNECTIONS + 100)]
    assert "fairness_build_info" in site.scrape().text
    wait_until(lambda: closed_ones(idle) == 101, 10)


def test_more_unfinished_requests_than_the_limit_do_not_block_a_scrape(site):
    slow = [site.connect(REQUEST[:20]) for _ in range(MAX_CONNECTIONS + 10)]
    assert "fairness_build_info" in site.scrape().text
    assert drained(slow[0]) == 0


def test_finished_connections_do_not_count_against_the_limit(site):
    waiting = site.connect()
    for _ in range(MAX_CONNECTIONS + 10):
        site.scrape()
    assert not closed_ones([waiting])


def test_a_client_that_does_not_finish_its_request_is_timed_out(site):
    silent, slow = site.connect(), site.connect(REQUEST[:20])
    site.scrape()
    site.now = REQUEST_SECONDS - 1
    slow.sendall(REQUEST[20:25])
    site.scrape()
    assert not closed_ones([silent])
    site.now = REQUEST_SECONDS
    assert drained(silent) == drained(slow) == 0


def test_a_client_that_does_not_read_blocks_nobody_and_is_timed_out(site):
    site.publisher.post_footer(b"#" * LARGE)
    patient, stuck = (site.connect(REQUEST[:-2] + b"Connection: close\r\n\r\n") for _ in range(2))
    assert patient.recv(4) == stuck.recv(4) == b"HTTP"
    site.now = RESPONSE_SECONDS - 1
    assert len(site.scrape().text) > LARGE
    assert drained(patient) > LARGE
    silent = site.connect()
    site.scrape()
    site.now += REQUEST_SECONDS
    drained(silent)  # which shows that the server has looked at the clock
    assert drained(stuck) < LARGE

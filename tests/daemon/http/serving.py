"""The real HTTP server on loopback, over monitors whose clock the test moves."""

import base64
import http.client
import subprocess
from contextlib import closing, contextmanager
from typing import NamedTuple

import bcrypt

from exporter.config.schema import Address
from exporter.daemon.http.app import Users, make_app
from exporter.daemon.http.server import Server
from tests.servers import find_program
from tests.stores import NOW


@contextmanager
def serving(publisher, state, *, users=None, routes=(), clock=lambda: NOW, tls=None):
    app = make_app(publisher, lambda: True, routes, users=users or Users(), state=state, clock=clock)
    server = Server(app, Address("127.0.0.1", 0), clock)
    server.tls = tls
    server.start()
    try:
        yield server
    finally:
        server.stop()


class Answer(NamedTuple):
    status: int
    text: str
    headers: object


def ask(port, path, authorization=None, *, tls=None, method="GET"):
    kind, options = (http.client.HTTPSConnection, {"context": tls}) if tls else (http.client.HTTPConnection, {})
    with closing(kind("127.0.0.1", port, timeout=30, **options)) as connection:
        connection.request(method, path, headers={"Authorization": authorization} if authorization else {})
        response = connection.getresponse()
        return Answer(response.status, response.read().decode(), response.headers)


def basic(name, password):
    return "Basic " + base64.b64encode(f"{name}:{password}".encode()).decode()


def hashed(password):
    return bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()


def certify(folder, name, *, passphrase=None, issuer=None):
    """Makes a certificate for 127.0.0.1, self-signed if it has no issuer, and returns its `tls_server_config`."""
    cert, key = folder / f"{name}.crt", folder / f"{name}.key"
    options = f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -days 2 -subj /CN={name}".split()
    options += ["-passout", f"pass:{passphrase}"] if passphrase else ["-nodes"]
    options += ["-CA", issuer["cert_file"], "-CAkey", issuer["key_file"]] if issuer else []
    options += ["-addext", "subjectAltName=IP:127.0.0.1", "-out", cert, "-keyout", key]
    subprocess.run([find_program("openssl"), *options], check=True, capture_output=True)
    return {"cert_file": str(cert), "key_file": str(key)}

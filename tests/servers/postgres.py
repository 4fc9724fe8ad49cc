"""PostgreSQL with password authentication."""

import itertools
import signal
from pathlib import Path

import psycopg

from tests.servers.programs import find_program
from tests.servers.server import HOST, Server


class Postgres(Server):
    user = "tester"
    password = "postgres-test-password"
    refuses_root = True
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave.
    not_ready = (psycopg.OperationalError,)

    def __init__(self, settings=None):
        super().__init__()
        self.settings = {"fsync": "off", **(settings or {})}
        debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self.programs = find_program("initdb", prefer=debian).resolve().parent
        self._numbers = itertools.count(1)

    def prepare(self):
        (self.folder / "password").write_text(self.password)
        (self.folder / "password").chmod(0o644)
        self.run_to_end(
            self.programs / "initdb",
            "--pgdata=data",
            f"--username={self.user}",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--encoding=UTF8",
            "--locale=C.UTF-8",
            "--no-sync",
        )

    def arguments(self):
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            **self.settings,
        }
        return [self.programs / "postgres", "-D", "data", *(f"--{k}={v}" for k, v in settings.items())]

    def ready(self):
        return self.execute("SELECT 1")

    def url(self, database="postgres"):
        return f"postgresql://{self.user}:{self.password}@{self.address}/{database}"

    def execute(self, statement, database="postgres"):
        """Runs SQL as the superuser, outside a transaction, and returns any rows."""
        with psycopg.connect(self.url(database), autocommit=True, connect_timeout=10) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def create_database(self):
        """The URL of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        self.execute(f"CREATE DATABASE {name}")
        return self.url(name)

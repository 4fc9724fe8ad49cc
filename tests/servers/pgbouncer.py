"""PgBouncer in transaction mode, in front of a test PostgreSQL."""

import psycopg

from tests.servers.programs import find_program
from tests.servers.server import HOST, Server


class PgBouncer(Server):
    refuses_root = True
    not_ready = (psycopg.OperationalError,)

    def __init__(self, postgres, settings=None):
        super().__init__()
        self.postgres = postgres
        self.settings = settings or {}
        self.program = find_program("pgbouncer")

    def prepare(self):
        settings = {
            "listen_addr": HOST,
            "listen_port": self.port,
            "unix_socket_dir": "",
            "pool_mode": "transaction",
            "auth_type": "scram-sha-256",
            "auth_file": "users.txt",
            **self.settings,
        }
        lines = ["[databases]", f"* = host={HOST} port={self.postgres.port}", "[pgbouncer]"]
        lines += [f"{key} = {value}" for key, value in settings.items()]
        login = f'"{self.postgres.user}" "{self.postgres.password}"'
        for name, text in {"pgbouncer.ini": "\n".join(lines), "users.txt": login}.items():
            (self.folder / name).write_text(text + "\n")
            (self.folder / name).chmod(0o644)

    def arguments(self):
        return [self.program, "pgbouncer.ini"]

    def ready(self):
        with psycopg.connect(self.pooled(self.postgres.url()), connect_timeout=10) as connection:
            return connection.execute("SELECT 1").fetchall()

    def pooled(self, url):
        """The same database as a direct URL names, reached through the pooler."""
        return url.replace(self.postgres.address, self.address)

    def create_database(self):
        """The pooled URL of a new, empty database."""
        return self.pooled(self.postgres.create_database())

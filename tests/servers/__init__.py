"""Throwaway servers on loopback, for tests and benchmarks. Each is a context manager."""

from tests.servers.alertmanager import Alertmanager
from tests.servers.chromium import Chromium
from tests.servers.command import Command, Exporter, Scrape, run_command
from tests.servers.mariadb import MariaDB
from tests.servers.pgbouncer import PgBouncer
from tests.servers.postgres import Postgres
from tests.servers.programs import MissingProgramError, find_program
from tests.servers.prometheus import Prometheus
from tests.servers.server import free_port
from tests.servers.trino import Trino
from tests.servers.waiting import wait_until
from tests.servers.webhook import webhook

__all__ = [
    "Alertmanager",
    "Chromium",
    "Command",
    "Exporter",
    "MariaDB",
    "MissingProgramError",
    "PgBouncer",
    "Postgres",
    "Prometheus",
    "Scrape",
    "Trino",
    "find_program",
    "free_port",
    "run_command",
    "wait_until",
    "webhook",
]

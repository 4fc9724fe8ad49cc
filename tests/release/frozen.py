"""The files that release 0.1.0 wrote, and how today's output is compared with them."""

import gzip
import shutil
import sqlite3
from contextlib import closing
from fnmatch import fnmatchcase
from pathlib import Path

import pytest
from alembic import command
from alembic.config import Config
from sqlalchemy import MetaData, NullPool, create_engine

from exporter.config.load import load_config
from exporter.config.resolve import resolve_models
from exporter.daemon.monitor import Monitor
from exporter.daemon.publisher import Publisher
from exporter.source.connection import open_sources
from exporter.source.urls import parse_url
from tests.release.differences import INTENDED_DIFFERENCES
from tests.servers.command import Scrape
from tests.stores import NOW

FROZEN = Path(__file__).parent / "0.1.0"
_NOT_COMPARED = ("fairness_refresh_duration_seconds", "fairness_build_info")


def unpacked(name):
    return gzip.decompress((FROZEN / f"{name}.gz").read_bytes())


def sqlite_state(folder):
    """The URL of a copy of the release's state."""
    (folder / "state.db").write_bytes(unpacked("state.db"))
    return f"sqlite:///{folder / 'state.db'}"


def stored_rows(table):
    """The rows of a state table as the release wrote them, as dicts."""
    with closing(sqlite3.connect(":memory:")) as connection:
        connection.deserialize(unpacked("state.db"))
        connection.row_factory = sqlite3.Row
        return [dict(row) for row in connection.execute(f"SELECT * FROM {table} ORDER BY rowid")]


def postgres_state(server):
    """The URL of a new database with the release's tables and rows."""
    url = server.create_database()
    with create_engine(parse_url("state", url, FROZEN), poolclass=NullPool).begin() as connection:
        settings = Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "exporter.migrations:.")
        command.upgrade(settings, "0001")
        metadata = MetaData()
        metadata.reflect(connection, only=lambda name, _: name != "fairness_schema")
        for table in metadata.tables.values():
            # The server numbers the rows itself, so that its sequences move on as they would have.
            serial = {"fairness_episodes": "id", "fairness_jobs": "number"}.get(table.name)
            rows = [{name: value for name, value in row.items() if name != serial} for row in stored_rows(table.name)]
            connection.execute(table.insert(), rows)
    return url


def config_without_log(folder):
    """The frozen config in a folder without the log, so that whatever is served must come from the state."""
    return load_config(Path(shutil.copy(FROZEN / "fairness.yaml", folder)))


def started(config, state=None):
    """The board and the monitors of a daemon that has just started, at the frozen time."""
    publisher, databases = Publisher(), open_sources(config)
    monitors = {
        n: Monitor(resolved, databases[n], publisher, 60, state, lambda: NOW)
        for n, resolved in resolve_models(config).items()
    }
    for monitor in monitors.values():
        monitor.restore()
    return publisher, monitors


def series(exposition):
    """Each value of an exposition, by its name and labels."""
    samples = Scrape(exposition.decode()).samples
    return {(s.name, tuple(sorted(s.labels.items()))): s.value for s in samples if s.name not in _NOT_COMPARED}


def unintended_changes(golden, today):
    """The golden values that are gone or different today, without those that are listed as intended."""
    assert golden
    return [
        f"{name} {dict(labels)}: was {value!r}, is {today.get((name, labels), 'absent')!r}"
        for (name, labels), value in golden.items()
        if not ((name, labels) in today and _same(value, today[name, labels]))
        and not any(fnmatchcase(name, d.name) and d.labels.items() <= set(labels) for d in INTENDED_DIFFERENCES)
    ]


def _same(old, new):
    """Whether `new` holds all of `old`. A mapping may have gained keys."""
    if isinstance(old, dict):
        return isinstance(new, dict) and all(key in new and _same(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return isinstance(new, list) and len(old) == len(new) and all(map(_same, old, new, strict=True))
    return new == (pytest.approx(old, rel=1e-9, abs=1e-12) if isinstance(old, float) else old)

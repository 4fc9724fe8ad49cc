"""A dialect owns everything about its engine, so that adding an engine changes no other file."""

import re
from pathlib import Path

import pytest

import exporter
from exporter.config.schema import SourceConfig
from exporter.core.errors import ConfigError
from exporter.source.connection import Database
from exporter.source.dialects import DIALECTS
from exporter.source.dialects.sqlite import SQLite
from exporter.source.urls import parse_url

ROOT = Path(exporter.__file__).parent
# Beside the names that the dialects declare, these give an engine away.
DRIVERS_AND_FUNCTIONS = ["psycopg", "pgbouncer", r"\bpg_", r"\btypeof\(", "read_csv", "read_parquet"]


@pytest.mark.parametrize("package", ["source", "check", "refresh", "analysis", "init"])
def test_no_file_outside_the_dialects_names_an_engine(package):
    names = [name for dialect in DIALECTS for name in (dialect.name, *dialect.other_names, *dialect.other_spellings)]
    engine = re.compile("|".join([rf"(?<![a-z]){name}" for name in names] + DRIVERS_AND_FUNCTIONS), re.IGNORECASE)
    files = [path for path in (ROOT / package).rglob("*.py") if path.parent != ROOT / "source" / "dialects"]
    assert files
    mentions = [
        f"{path.relative_to(ROOT)}:{number}: {line.strip()}"
        for path in files
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        if engine.search(line)
    ]
    assert mentions == []


def test_a_dialect_that_is_listed_is_known_by_its_names_and_in_messages(tmp_path):
    class Pebble(SQLite):
        name = driver = "pebble"
        other_spellings = ("pebbles",)
        example_url = "pebble:///file.db"

    (tmp_path / "log.db").touch()
    DIALECTS.append(Pebble)
    try:
        database = Database("sources.db", SourceConfig(url="pebbles:///log.db"), tmp_path)
        assert isinstance(database.dialect, Pebble)
        assert database.rows("SELECT 1") == [(1,)]
        with pytest.raises(ConfigError, match=r"CSV files, or pebble:///file\.db$"):
            parse_url("url", "log.db", tmp_path)
        with pytest.raises(ConfigError, match=r"\(postgresql, mysql, mariadb, sqlite, duckdb, trino, .*pebble\)"):
            Database("sources.db", SourceConfig(url="peble://db/log"), tmp_path)
    finally:
        DIALECTS.remove(Pebble)

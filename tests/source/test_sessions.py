"""Sessions time out, log in, find files and keep secrets properly, where a driver left to itself would not."""

import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from exporter.config.schema import SourceConfig
from exporter.core.errors import ConfigError, StatementTimeoutError, UnreachableError
from exporter.source.connection import Database
from tests.stores import DAY, NOW, Store, at

ENDLESS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT COUNT(*) FROM n"


def source(url, **options):
    return Database("sources.db", SourceConfig(url=url, **options), Path())


def test_ctrl_c_during_a_statement_is_not_taken_for_a_timeout(sqlite):
    sqlite.create("predictions", {"n": "int"})
    # After processor time, so that it comes while the statement runs.
    usual = signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt), source(sqlite.url).session() as session:  # noqa: PT012
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.05)
            session.rows(ENDLESS)
    finally:
        signal.signal(signal.SIGVTALRM, usual)


def test_the_timeout_covers_rows_that_duckdb_streams():
    slow_after_a_quick_start = "SELECT i FROM range(2000000000) t(i) WHERE i < 500000 OR hash(i) = 0"
    with pytest.raises(StatementTimeoutError):
        source("duckdb://", timeout="1s").rows(slow_after_a_quick_start)


@pytest.mark.parametrize("table", ["log.csv", "l*.csv"])
def test_a_file_is_read_beside_the_config_and_not_in_the_working_directory(tmp_path, monkeypatch, table):
    for name in ("config[1]", "config1", "elsewhere"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "log.csv").write_text(f"id,ts,g,pred,label\n1,{at(NOW - DAY)},{name},1,1\n")
    monkeypatch.chdir(tmp_path / "elsewhere")
    store = Store("duckdb", "duckdb://", tmp_path / "config[1]")
    assert list(store.groups({"predictions": {"table": table}})) == ["config[1]"]


@pytest.mark.parametrize("password", ["sécret", "пароль"])
def test_a_password_outside_ascii_logs_in(mariadb, password):
    user = f"user{os.urandom(4).hex()}"
    mariadb.execute(f"CREATE USER {user}@'127.0.0.1' IDENTIFIED BY '{password}'")
    database = source(f"mysql://{user}:{password}@{mariadb.address}")
    assert database.rows("SELECT 1") == [(1,)]
    database.close()


@pytest.mark.parametrize("url", ["me:secret@{}/lake", "me@{}/lake?access_token=secret", "me@{}/lake?http_scheme=https"])
def test_a_coordinator_is_asked_over_tls_on_any_port(url):
    with socket.create_server(("127.0.0.1", 0)) as server, ThreadPoolExecutor() as pool:
        server.settimeout(10)
        database = source("trino://" + url.format(f"127.0.0.1:{server.getsockname()[1]}"))
        answer = pool.submit(database.rows, "SELECT 1")
        with server.accept()[0] as client:
            assert client.recv(2) == b"\x16\x03"  # a TLS handshake
        server.close()
        assert isinstance(answer.exception(), UnreachableError)


def test_a_url_that_the_driver_cannot_read_is_a_config_error():
    with pytest.raises(ConfigError, match=r"sources\.db: Unexpected database format"):
        source("trino://me@127.0.0.1/lake/schema/table")


def test_headers_in_a_url_are_secret():
    assert "abc" not in source('trino://me@127.0.0.1/lake?http_headers={"Authorization":"Bearer abc"}').safe_url

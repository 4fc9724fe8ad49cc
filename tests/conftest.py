"""Servers shared by the whole run. A test that stops or restarts one should start its own."""

import os

import pytest

from tests.servers import Chromium, MariaDB, PgBouncer, Postgres, Trino
from tests.stores import ENGINES, Store, never_small


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    with PgBouncer(postgres) as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDB() as server:
        yield server


@pytest.fixture(scope="session")
def trino():
    with Trino() as cluster:
        yield cluster


@pytest.fixture(params=ENGINES)
def store(request, tmp_path):
    """An empty database on each engine in turn. Parametrize it indirectly for fewer."""
    store = Store.on(request.param, request, tmp_path)
    yield store
    store.close()


@pytest.fixture
def sqlite(request, tmp_path):
    return Store.on("sqlite", request, tmp_path)


@pytest.fixture
def large(monkeypatch):
    """Makes a small log be refreshed as a large one is, with a sample of as many rows, and no free recounts."""
    never_small(monkeypatch)
    monkeypatch.setattr("exporter.refresh.probes._MAX_SAMPLED_SHARE", 0.1)
    monkeypatch.setattr("exporter.refresh.cache._CHEAP_GAP", 0)


@pytest.fixture(scope="module")
def chromium():
    # Not for the session: Playwright's event loop would be in the way of every later `asyncio.run`.
    with Chromium() as browser:
        yield browser


@pytest.fixture
def page(chromium):
    with chromium.new_page() as page:
        yield page


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keeps the tests that name Trino, as a fixture or a parameter, on one worker and one cluster."""
    for item in items:
        if "trino" in item.fixturenames or "trino" in item.name.partition("[")[2]:
            item.add_marker(pytest.mark.xdist_group("trino"))


def _fail_if_skipped_in_ci(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped in CI. {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return _fail_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return _fail_if_skipped_in_ci((yield))

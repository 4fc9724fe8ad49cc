from contextlib import ExitStack

import pytest

from exporter.analysis.audit import Period, audit
from exporter.daemon.http import status_page
from exporter.report.audit_html import html_report
from exporter.state.database import StateDatabase
from tests.daemon.http.serving import serving
from tests.stores import NOW


@pytest.fixture
def state(tmp_path):
    state = StateDatabase("sqlite:///state.db", tmp_path)
    state.migrate()
    yield state
    state.close()


@pytest.fixture
def show_page(sqlite, state, page, monkeypatch):
    """Opens the status page of a model that is refreshed once, or of a watch."""
    monkeypatch.setattr(status_page, "STATE_TIMEOUT_SECONDS", 30)  # for a busy machine

    def show(model=None, watch=None):
        if watch is None:
            watch = sqlite.watch(model, state=state)
            watch.refresh()
        page.goto(servers.enter_context(serving(watch.publisher, state, clock=lambda: watch.now)).url)
        return watch

    with ExitStack() as servers:
        yield show
    assert page.errors == []


@pytest.fixture
def show_report(sqlite, page, tmp_path):
    """Opens the HTML report of a model's longest window."""

    def show(model, segment=None):
        done = audit(*sqlite.open(model), Period(), NOW, segment)
        (tmp_path / "report.html").write_bytes(html_report([done], [], NOW))
        page.goto((tmp_path / "report.html").as_uri())

    yield show
    assert page.errors == []

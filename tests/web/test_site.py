"""The page's cost, and what it survives."""

import gc
import sqlite3
import subprocess
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from exporter.state.database import State
from exporter.web.page import chart, detail
from exporter.web.page.series import series
from exporter.web.page.site import Site
from tests.stores import DAY, NOW
from tests.web.logs import create, create_unfair, daily
from tests.web.serving import ask, serving


@pytest.fixture
def watch(sqlite):
    create_unfair(sqlite)
    watch = sqlite.watch({"min_group_size": 30})
    watch.refresh()
    return watch


def html(board, state, **query):
    status, content = Site(board, state, lambda: NOW).page(query)
    assert status == 200
    return content.decode()


def first_series(watch, group):
    snapshot = watch.monitor.snapshot
    verdict = snapshot.verdicts[0]
    return series(snapshot, verdict, [verdict.table.groups.index(group)])


def test_each_point_of_a_chart_is_the_metric_over_the_stretch_before_it(sqlite):
    rows = daily("a", 80, 100, range(30)) + daily("b", 72, 100, range(10, 30)) + daily("b", 40, 100, range(10))
    create(sqlite, rows)
    watch = sqlite.watch()
    watch.refresh()
    found = first_series(watch, "b")
    stamps = np.array([NOW - (rows[0][1] - row[1]).total_seconds() - 7200 for row in rows])
    groups, approved = np.array([row[2] for row in rows]), np.array([row[3] for row in rows])
    expected = []
    for until in np.ceil(found.times / 3600) * 3600:
        inside = (until - found.span <= stamps) & (stamps < until)
        expected.append(approved[inside & (groups == "b")].mean() / approved[inside & (groups == "a")].mean())
    assert found.value[:, 0] == pytest.approx(expected)
    assert found.value[[0, -1], 0] == pytest.approx([0.9, 0.5])
    assert ((found.lower < found.value) & (found.value < found.upper)).all()


def test_a_chart_has_a_gap_where_a_group_is_too_small(sqlite):
    create(sqlite, daily("a", 80, 100, range(30)), daily("b", 60, 100, range(15)), daily("b", 1, 2, range(15, 30)))
    watch = sqlite.watch({"min_group_size": 30})
    watch.refresh()
    found = first_series(watch, "b")
    assert np.isnan(found.value[found.times < NOW - 15 * DAY]).all()
    assert np.isnan(found.value[0, 0])
    assert found.value[-1, 0] == 0.75


def test_charts_are_worked_out_only_when_looked_at_and_once_a_snapshot(watch, state, monkeypatch):
    calls = []
    monkeypatch.setattr(chart, "series", lambda *given: calls.append(1) or series(*given))
    site = Site(watch.board, state, lambda: NOW)
    watch.refresh(60)
    assert not calls
    site.page({})
    site.page({})
    assert len(calls) == 3
    old = weakref.ref(watch.monitor.snapshot.tables[0].panel)
    watch.refresh(60)
    gc.collect()
    assert old() is None
    site.page({})
    assert len(calls) == 6


def test_a_scrape_is_answered_while_a_page_is_being_made(watch, state, monkeypatch):
    begun, scraped = threading.Event(), threading.Event()
    monkeypatch.setattr(chart, "series", lambda *given: (begun.set(), scraped.wait(60)) and series(*given))
    with serving(watch.board, state) as server, ThreadPoolExecutor() as pool:
        page = pool.submit(ask, server.address.port, "/")
        assert begun.wait(30)
        assert "fairness_up" in ask(server.address.port, "/metrics").text
        assert not page.done()
        scraped.set()
        assert page.result().status == 200


def test_many_models_are_only_listed_with_the_worst_first(watch, state):
    snapshot, health = watch.monitor.snapshot, watch.monitor.health
    for number in range(50):
        name = f"a{number}"
        watch.board.post_snapshot(replace(snapshot, spec=replace(snapshot.spec, model=name), breaches=()))
        watch.board.post_health(name, health)
    front = html(watch.board, state)
    assert front.count('href="?model=') == 51
    assert front.index('"?model=m"') < front.index('"?model=a0"')
    assert "<svg" not in front
    assert "<svg" in html(watch.board, state, model="a7")


def test_of_many_groups_the_worst_are_shown_and_all_on_request(sqlite, state):
    create(sqlite, *(daily(f"g{number:02}", 4 if number == 77 else 20, 25, [0, 200]) for number in range(100)))
    watch = sqlite.watch({"windows": ["365d"]})
    watch.refresh()
    front = html(watch.board, state)
    assert front.count('scope="row"') == detail.MAX_ROWS
    assert front.count('class="line') == 3 * chart.MAX_LINES
    assert "<bdi>g77</bdi>" in front
    assert html(watch.board, state, model="m", attribute="g").count('scope="row"') == 100


@pytest.mark.parametrize("query", ["model=x", "model=m&segment=x", "model=m&attribute=%3Cx%3E%ff"])
def test_what_does_not_exist_is_not_found(watch, state, query):
    with serving(watch.board, state) as server:
        answer = ask(server.address.port, f"/?{query}")
    assert answer.status == 404
    assert answer.headers["Content-Security-Policy"].startswith("default-src 'none';")


def test_the_page_works_without_the_state_database(watch, tmp_path):
    (tmp_path / "broken.db").write_text("not a database" * 100)
    front = html(watch.board, State("sqlite:///broken.db", tmp_path))
    assert "the state database does not answer" in front
    assert ">Open</span>" in front
    assert "None so far" not in front


def test_the_page_does_not_wait_for_a_state_database_that_hangs(watch, state, tmp_path):
    site = Site(watch.board, state, lambda: NOW)
    with closing(sqlite3.connect(tmp_path / "state.db", isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        pages = [site.page({})[1] for _ in range(3)]
        assert [thread.name for thread in threading.enumerate()].count("history") == 1
    assert all(b"the state database does not answer" in page for page in pages)


def test_serving_and_reporting_import_no_heavy_library():
    code = "import sys, exporter.web.app, exporter.audit.page; print(*{'pandas', 'scipy', 'sklearn'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"

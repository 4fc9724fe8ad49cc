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

from exporter.daemon.http.status_page import StatusPage
from exporter.report import charts, model_detail
from exporter.report.charts import chart_data
from exporter.state.database import StateDatabase
from tests.daemon.http.serving import ask, serving
from tests.report.logs import create, create_unfair, daily
from tests.stores import DAY, NOW


@pytest.fixture
def watch(sqlite):
    create_unfair(sqlite)
    watch = sqlite.watch({"min_group_size": 30})
    watch.refresh()
    return watch


def html(publisher, state, **query):
    status, content = StatusPage(publisher, state, lambda: NOW).page(query)
    assert status == 200
    return content.decode()


def first_chart_data(watch, group):
    evaluation = watch.monitor.evaluation
    verdict = evaluation.verdicts[0]
    return chart_data(evaluation, verdict, [verdict.table.groups.index(group)])


def test_each_point_of_a_chart_is_the_metric_over_the_span_before_it(sqlite):
    rows = daily("a", 80, 100, range(30)) + daily("b", 72, 100, range(10, 30)) + daily("b", 40, 100, range(10))
    create(sqlite, rows)
    watch = sqlite.watch()
    watch.refresh()
    found = first_chart_data(watch, "b")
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
    found = first_chart_data(watch, "b")
    assert np.isnan(found.value[found.times < NOW - 15 * DAY]).all()
    assert np.isnan(found.value[0, 0])
    assert found.value[-1, 0] == 0.75


def test_charts_are_worked_out_only_when_looked_at_and_once_for_each_evaluation(watch, state, monkeypatch):
    calls = []
    monkeypatch.setattr(charts, "chart_data", lambda *given: calls.append(1) or chart_data(*given))
    status_page = StatusPage(watch.publisher, state, lambda: NOW)
    watch.refresh(60)
    assert not calls
    status_page.page({})
    status_page.page({})
    assert len(calls) == 3
    old = weakref.ref(watch.monitor.evaluation.tables[0].attribute_counts)
    watch.refresh(60)
    gc.collect()
    assert old() is None
    status_page.page({})
    assert len(calls) == 6


def test_a_scrape_is_answered_while_a_page_is_being_made(watch, state, monkeypatch):
    begun, scraped = threading.Event(), threading.Event()
    monkeypatch.setattr(charts, "chart_data", lambda *given: (begun.set(), scraped.wait(60)) and chart_data(*given))
    with serving(watch.publisher, state) as server, ThreadPoolExecutor() as pool:
        page = pool.submit(ask, server.address.port, "/")
        assert begun.wait(30)
        assert "fairness_up" in ask(server.address.port, "/metrics").text
        assert not page.done()
        scraped.set()
        assert page.result().status == 200


def test_many_models_are_only_listed_with_the_worst_first(watch, state):
    evaluation, health = watch.monitor.evaluation, watch.monitor.health
    for number in range(50):
        name = f"a{number}"
        watch.publisher.post_evaluation(replace(evaluation, spec=replace(evaluation.spec, model=name), breaches=()))
        watch.publisher.post_health(name, health)
    front = html(watch.publisher, state)
    assert front.count('href="?model=') == 51
    assert front.index('"?model=m"') < front.index('"?model=a0"')
    assert "<svg" not in front
    assert "<svg" in html(watch.publisher, state, model="a7")


def test_of_many_groups_the_worst_are_shown_and_all_on_request(sqlite, state):
    create(sqlite, *(daily(f"g{number:02}", 4 if number == 77 else 20, 25, [0, 200]) for number in range(100)))
    watch = sqlite.watch({"windows": ["365d"]})
    watch.refresh()
    front = html(watch.publisher, state)
    assert front.count('scope="row"') == model_detail.MAX_ROWS
    assert front.count('class="line') == 3 * charts.MAX_LINES
    assert "<bdi>g77</bdi>" in front
    assert html(watch.publisher, state, model="m", attribute="g").count('scope="row"') == 100


@pytest.mark.parametrize("query", ["model=x", "model=m&segment=x", "model=m&attribute=%3Cx%3E%ff"])
def test_what_does_not_exist_is_not_found(watch, state, query):
    with serving(watch.publisher, state) as server:
        answer = ask(server.address.port, f"/?{query}")
    assert answer.status == 404
    assert answer.headers["Content-Security-Policy"].startswith("default-src 'none';")


def test_the_page_works_without_the_state_database(watch, tmp_path):
    (tmp_path / "broken.db").write_text("not a database" * 100)
    front = html(watch.publisher, StateDatabase("sqlite:///broken.db", tmp_path))
    assert "the state database does not answer" in front
    assert ">Open</span>" in front
    assert "None so far" not in front


def test_the_page_does_not_wait_for_a_state_database_that_hangs(watch, state, tmp_path):
    status_page = StatusPage(watch.publisher, state, lambda: NOW)
    with closing(sqlite3.connect(tmp_path / "state.db", isolation_level=None)) as holder:
        holder.execute("BEGIN EXCLUSIVE")
        pages = [status_page.page({})[1] for _ in range(3)]
        assert [thread.name for thread in threading.enumerate()].count("history") == 1
    assert all(b"the state database does not answer" in page for page in pages)


def test_serving_and_reporting_import_no_heavy_library():
    code = "import sys, exporter.daemon.http.app, exporter.report.audit_html; "
    code += "print(*{'pandas', 'scipy', 'sklearn'} & {*sys.modules})"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "\n"

"""Groups, segments and classes multiply, and their product has a limit of its own."""

import json
import time

import pytest

from exporter.core.errors import ConfigError
from exporter.source.connection import Session
from exporter.source.query import validation
from tests.config.test_limits import refusal
from tests.stores import DAY, NOW

MODEL = {"split_by": "customer", "max_segments": 1000, "outcomes": None}


def fill(sqlite, customers, groups, now, days=1):
    """Each group of each customer has a prediction a day, of one of two classes."""
    sqlite.execute(
        f"""CREATE TABLE predictions AS
        WITH RECURSIVE n(i) AS (SELECT 0 UNION ALL SELECT i + 1 FROM n WHERE i + 1 < {customers * groups * days})
        SELECT i AS id, {int(now) - 60} - i / {customers * groups} * {DAY} AS ts, i % {customers} AS customer,
            i / {customers} % {groups} AS g, i / {customers} % 2 AS pred FROM n"""
    )


def test_too_many_series_are_refused_within_a_cap_on_memory_and_time(sqlite, tmp_path):
    fill(sqlite, 1000, 100, time.time())
    (tmp_path / "fairness.yaml").write_text(json.dumps(sqlite.document(MODEL)))
    message = refusal(tmp_path / "fairness.yaml")
    assert "3 windows of 100,000 groups" in message
    assert "past the limit of 50,000 series a gauge" in message


@pytest.mark.parametrize(("task", "series"), [("binary", 60), ("multiclass", 180)])
def test_the_limit_is_on_what_a_gauge_would_serve(sqlite, monkeypatch, task, series):
    fill(sqlite, 5, 4, NOW)
    monkeypatch.setattr(validation, "MAX_SERIES", series)
    assert sqlite.watch(MODEL | {"task": task}).refresh().value("fairness_up") == 1
    monkeypatch.setattr(validation, "MAX_SERIES", series - 1)
    with pytest.raises(ConfigError, match="series a gauge"):
        sqlite.audit(MODEL | {"task": task})


def test_the_rest_of_the_log_is_not_counted_first(sqlite, monkeypatch):
    fill(sqlite, 5, 4, NOW, days=30)
    monkeypatch.setattr(validation, "MAX_SERIES", 59)
    statements, rows = [], Session.rows
    monkeypatch.setattr(Session, "rows", lambda session, sql: statements.append(sql) or rows(session, sql))
    watch = sqlite.watch(MODEL)
    assert watch.refresh().value("fairness_up") == 0
    assert "series a gauge" in watch.monitor.health.error
    assert sum(sql.startswith("WITH") for sql in statements) == 1

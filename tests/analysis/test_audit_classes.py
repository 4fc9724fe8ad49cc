"""A class is neither good nor bad for the person unless the config says which."""

import pytest

from exporter.analysis.audit import Period, audit
from exporter.core.errors import ConfigError
from exporter.daemon.http.status_page import StatusPage
from exporter.report.audit_html import html_report
from exporter.state.database import StateDatabase
from tests.stores import DAY, NOW

MODEL = {"task": "multiclass", "favorable": None, "outcomes": {"favorable": None}, "min_group_size": 30}
RULES = [{"metric": "disparate_impact", "min": 0.8, "class": "reject"}]


@pytest.fixture
def log(sqlite):
    """Group b is rejected twice as often."""
    predicted = {"a": ["reject"] * 200 + ["accept"] * 600, "b": ["reject"] * 400 + ["accept"] * 400}
    rows = [
        (i, int(NOW - DAY), group, name, ("accept", "reject")[i % 2])
        for group, names in predicted.items()
        for i, name in enumerate([*names, *["review"] * 200])
    ]
    sqlite.create("predictions", {"id": "int", "ts": "int", "g": "text", "pred": "text", "label": "text"}, rows)
    return sqlite


@pytest.mark.parametrize("rules", [[], RULES])
def test_without_a_direction_no_rate_is_called_favorable(log, rules):
    changes = MODEL | {"rules": rules}
    watch = log.watch(changes)
    scrape = watch.refresh()
    _, page = StatusPage(watch.publisher, StateDatabase("sqlite:///state.db", log.folder), lambda: NOW).page({})
    for html in (page.decode(), html_report([audit(*log.open(changes), Period(), NOW)], [], NOW).decode()):
        assert "Class rate ratio" in html
        assert "neither better nor worse" in html
        assert not [words for words in ("avorable rate", "Disparate impact") if words in html]
    assert not scrape.select("fairness_favorable_rate")
    assert scrape.value("fairness_selection_rate", group="b", window="30d", **{"class": "reject"}) == 0.4


def test_with_a_direction_the_group_that_gets_the_bad_class_is_the_one_that_is_harmed(log):
    report = log.audit(MODEL | {"rules": RULES, "classes": {"Reject": "unfavorable", "accept": "favorable"}})
    assert [(finding["group"], finding["value"]) for finding in report["findings"]] == [("b", 0.75)]
    rates = {g["class"]: g.get("favorable_rate") for g in report["groups"] if g["group"] == "b" and "class" in g}
    assert rates == {"accept": 0.4, "reject": 0.6, "review": None}


def test_classes_is_refused_for_other_tasks(log):
    with pytest.raises(ConfigError, match="classes: applies only to task: multiclass"):
        log.open({"classes": {"1": "favorable"}})

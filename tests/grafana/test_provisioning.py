"""One bad alert file stops Grafana from starting. These are its loader's rules."""

import json
import re

from exporter.core.durations import parse_duration
from tests.grafana.generated import GRAFANA_ALERTS, PROMETHEUS_RULES, ROOT, read_yaml, rules_of

RULES = rules_of(GRAFANA_ALERTS)


def test_groups_have_a_name_a_folder_and_an_interval_in_tens_of_seconds():
    groups = GRAFANA_ALERTS["groups"]
    assert len({group["name"] for group in groups}) == len(groups)
    for group in groups:
        assert group["name"].strip()
        assert group["folder"].strip()
        assert parse_duration(group["interval"]) % 10 == 0


def test_rules_have_what_the_loader_requires():
    assert len({rule["uid"] for rule in RULES}) == len({rule["title"] for rule in RULES}) == len(RULES)
    for rule in RULES:
        assert re.fullmatch(r"[A-Za-z0-9_-]{1,40}", rule["uid"])
        assert re.fullmatch(r"\d+[smh]", rule["for"])
        assert rule["condition"] in [step["refId"] for step in rule["data"]]
        assert all(s["relativeTimeRange"]["from"] > s["relativeTimeRange"]["to"] for s in rule["data"])


def test_rules_query_the_provisioned_data_source():
    (source,) = read_yaml("grafana/provisioning/datasources/fairness.yaml")["datasources"]
    for rule in RULES:
        assert [step["datasourceUid"] for step in rule["data"]] == [source["uid"], "__expr__", "__expr__"]


def test_no_step_joins_the_query_with_itself():
    """Grafana pairs a series with each one whose labels it contains, and then refuses the duplicates."""
    assert {rule["data"][1]["model"]["expression"].count("$A") for rule in RULES} == {1}


def test_an_outage_does_not_read_as_a_breach():
    assert {(rule["noDataState"], rule["execErrState"]) for rule in RULES} == {("OK", "Error")}


def test_nothing_can_be_mistaken_for_an_environment_variable():
    for rule in RULES:
        assert "$" not in json.dumps([rule["title"], rule["labels"], rule["annotations"]])


def test_both_engines_have_the_same_alerts():
    assert [(r["title"], r["data"][0]["model"]["expr"], r["for"], r["labels"]) for r in RULES] == [
        (r["alert"], r["expr"], r["for"], r["labels"]) for r in PROMETHEUS_RULES
    ]


def test_each_alert_has_a_runbook_and_a_row_with_its_severity_and_wait():
    page = (ROOT / "docs/alerts.md").read_text(encoding="utf-8")
    assert re.findall(r"^### (\w+)$", page, re.MULTILINE) == [rule["alert"] for rule in PROMETHEUS_RULES]
    for rule in PROMETHEUS_RULES:
        anchor = "#" + rule["alert"].lower()
        assert rule["annotations"]["runbook_url"] == "docs/alerts.md" + anchor
        assert f"({anchor}) | {rule['labels']['severity']} | {rule['for']} |" in page

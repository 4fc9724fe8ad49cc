"""What people are told, from a real daemon through Prometheus and Alertmanager with the shipped rules and routes."""

import json
import signal
import sqlite3
import sys
import time
from contextlib import ExitStack, closing
from itertools import product
from types import SimpleNamespace

import pytest

from exporter.core.durations import DAY, format_instant
from tests.grafana.generated import RULES_FILE, alertmanager_config
from tests.servers import Alertmanager, Exporter, Prometheus, wait_until, webhook

pytestmark = pytest.mark.xdist_group("paging")

TOKEN = "a-token-for-the-retraining-route"
TABLES = ("falling", "expiring", "unfair")
PAST = "disparate_impact is past its limit for sex = f"


def decide(folder, table, seconds, *, women_approved):
    """Logs 100 people of each sex and age in each second. Of every 100 men, 60 are approved."""
    approved = {"m": 60, "f": women_approved}
    people = product(seconds, approved, ("young", "old"), range(100))
    rows = [(at, sex, age, int(index < approved[sex])) for at, sex, age, index in people]
    with closing(sqlite3.connect(folder / "log.db")) as database, database:
        database.execute("PRAGMA journal_mode = WAL")
        database.execute(f"CREATE TABLE IF NOT EXISTS {table} (ts INTEGER, sex TEXT, age TEXT, approved INTEGER)")
        database.executemany(f"INSERT INTO {table} VALUES (?, ?, ?, ?)", rows)


def write_config(folder, *, expires_in):
    """Writes a model for each table. Women's ratio is accepted down to 0.4 in two of them."""

    def model(table, **keys):
        predictions = {"table": table, "time": "ts", "prediction": "approved", "person": False}
        common = {"favorable": "positive", "attributes": {"sex": {}}, "bucket": "1s", "windows": ["10m"]}
        return common | {"predictions": predictions} | keys

    def accepted_for(seconds):
        subject = {"metric": "disparate_impact", "attribute": "sex", "group": "f"}
        until = format_instant(time.time() + seconds)
        return [subject | {"min": 0.4, "reason": "Examined", "by": "Committee", "until": until}]

    models = {
        "falling": model("falling", accepted=accepted_for(100 * DAY)),
        "expiring": model("expiring", accepted=accepted_for(expires_in)),
        "unfair": model(
            "unfair",
            attributes={"sex": {}, "age": {}},
            intersections=[["age", "sex"]],
            rules=[{"metric": "demographic_parity_gap", "max": 0.1}, {"metric": "disparate_impact", "min": 0.8}],
            retrain={"trigger": "manual", "target": "disparate_impact", "command": [sys.executable, "-c", "pass"]},
        ),
    }
    sources = {"log": {"url": "sqlite:///log.db"}}
    config = {"listen": "${LISTEN}", "interval": "1s", "retrain_token": TOKEN, "sources": sources, "models": models}
    (folder / "fairness.yaml").write_text(json.dumps(config))
    return folder / "fairness.yaml"


@pytest.fixture(scope="module")
def live(tmp_path_factory):
    """Runs the three servers on logs in which women's ratio is 0.5."""
    folder, now = tmp_path_factory.mktemp("paging"), int(time.time())
    (folder / "token").write_text(TOKEN)
    for table in TABLES:
        decide(folder, table, range(now - 30, now), women_approved=30)
    with ExitStack() as stack:
        people = stack.enter_context(webhook())
        exporter = Exporter("run", "-c", write_config(folder, expires_in=10 * DAY))
        config = alertmanager_config(exporter, "unfair", folder / "token")
        (receiver,) = (each for each in config["receivers"] if each["name"] == "people")
        receiver["webhook_configs"] = [{"url": people.url}]
        alertmanager = Alertmanager(config)
        prometheus = Prometheus([exporter.address], rule_files=[RULES_FILE], alertmanager=alertmanager)
        for server in (alertmanager, prometheus, exporter):
            stack.enter_context(server)
        yield SimpleNamespace(folder=folder, exporter=exporter, prometheus=prometheus, people=people)


def told(live, model):
    """Returns the summaries in each notification that people have had about the model."""
    return [
        [alert["annotations"]["summary"].removeprefix(f"{model}: ") for alert in notification["alerts"]]
        for notification in live.people.notifications
        if notification["groupLabels"].get("model") == model
    ]


def wait_until_accepted(live, model):
    """Waits until Prometheus has seen the disparity as accepted for longer than a page would take to arrive."""
    query = f'sum_over_time(fairness_accepted{{model="{model}", group="f"}}[5m]) >= 5'
    wait_until(lambda: live.prometheus.query(query), what=query)


def test_one_disparity_on_two_metrics_and_an_intersection_is_one_page_and_still_starts_a_job(live):
    live.exporter.scrape_until(lambda scrape: scrape.value("fairness_retrain_jobs", status="handed_off") == 1)
    wait_until(lambda: told(live, "unfair"))
    time.sleep(3)  # in which any further notification would arrive

    assert told(live, "unfair") == [["demographic_parity_gap is past its limit for sex = f"]]
    related = live.prometheus.query('ALERTS{alertname="FairnessRelatedBreach", alertstate="firing"}')
    breaches = set(product(("demographic_parity_gap", "disparate_impact"), ("f", "young & f", "old & f")))
    expected = breaches - {("demographic_parity_gap", "f")}
    assert {(each["metric"]["metric"], each["metric"]["group"]) for each in related} == expected


def test_an_accepted_disparity_is_quiet_while_steady_and_pages_when_it_falls_past_its_own_limit(live):
    wait_until_accepted(live, "falling")
    assert told(live, "falling") == []

    now = int(time.time())
    decide(live.folder, "falling", range(now, now + 5), women_approved=3)
    assert wait_until(lambda: told(live, "falling")) == [[PAST]]


def test_an_acceptance_warns_before_it_expires_and_pages_when_it_does(live):
    warning = ["disparate_impact will soon no longer be accepted for sex = f"]
    wait_until_accepted(live, "expiring")
    assert wait_until(lambda: told(live, "expiring")) == [warning]

    # The reload only brings the date near. It is the daemon's clock that then ends the acceptance.
    write_config(live.folder, expires_in=5)
    reloaded = time.time()
    live.exporter.signal(signal.SIGHUP)
    wait_until(lambda: [PAST] in told(live, "expiring"))
    assert time.time() > reloaded + 4

"""On random logs and configs, the gauges, the page, the alert and `audit` name the same groups as in breach."""

import json
import subprocess

import numpy as np
import pytest

from exporter.report.status import Status, model_summary, rule_statuses
from exporter.state.database import StateDatabase
from tests.grafana.generated import RULES_FILE
from tests.servers import find_program
from tests.stores import HOUR, NOW

HOURS = 70
COLUMNS = {"id": "int", "ts": "int", "g": "text", "h": "text", "tenant": "text", "pred": "int", "label": "int"}
RULES = [
    {"metric": "disparate_impact", "min": 0.8},
    {"metric": "demographic_parity_gap", "max": 0.1, "window": "1d"},
    {"metric": "equal_opportunity_gap", "max": 0.1},
    {"metric": "equalized_odds_gap", "max": 0.15},
    {"metric": "favorable_rate", "min": 0.4},
    {"metric": "unfavorable_rate_ratio", "max": 1.25, "confirm": False},
]
SUBJECT = ("metric", "window", "attribute", "segment", "group")
SEEDS = range(16)


def random_log(rng):
    """Each of three groups is treated fairly, near the limit or unfairly, in each of three spells."""
    size = rng.choice([3000, 8000])
    age = rng.uniform(0, HOURS * HOUR, size)
    group, tenant = rng.choice(3, size, p=[0.5, 0.35, 0.15]), rng.integers(2, size=size)
    spell = np.searchsorted(np.sort(rng.uniform(0, HOURS * HOUR, 2)), age)
    ratios = rng.choice([1, 1, 0.95, 0.75, 0.4], (3, 3, 2))
    label = rng.random(size) < 0.6
    approved = rng.random(size) < np.where(label, 0.8, 0.3) * ratios[spell, group, tenant]
    names = np.array(["a", "b", "c"])[group], rng.choice(["x", "y", "n/a"], size), np.array(["s", "t"])[tenant]
    columns = np.arange(size), (NOW - age).astype(int), *names, approved.astype(int), label.astype(int)
    return zip(*(column.tolist() for column in columns), strict=True)


def random_config(rng):
    return {
        "min_group_size": 30,
        "windows": ["1d", "3d"],
        "rules": [RULES[index] for index in rng.choice(len(RULES), 3, replace=False)],
        "attributes": {"g": {"reference": "a"} if rng.random() < 0.3 else {}, "h": {}},
        "split_by": "tenant" if rng.random() < 0.4 else None,
        "predictions": {"complete_after": str(rng.choice(["0s", "0s", "2h"]))},
        "outcomes": {"matures_after": str(rng.choice(["0s", "5h", "90m"]))},
    }


def subjects(labelled):
    return {tuple(labels.get(name, "") for name in SUBJECT) for labels in labelled}


def in_gauges(scrape):
    return subjects(sample.labels for sample in scrape.select("fairness_breach") if sample.value)


def on_page(evaluation):
    marked = set()
    for scope, of_scope in rule_statuses(evaluation).items():
        for rule_status in of_scope:
            rule, groups = rule_status.verdict.rule, rule_status.verdict.table.groups
            for index in np.flatnonzero(rule_status.statuses == Status.BREACH):
                marked.add((rule.metric, rule.window, scope.attribute, scope.segment, groups[index]))
    assert (model_summary(evaluation).status is Status.BREACH) == bool(marked)
    return marked


def assert_alerts_are(expected, scrape, folder):
    def selector(name, labels):
        return name + "{" + ",".join(f'{key}="{value}"' for key, value in labels.items() if value) + "}"

    samples = [
        *scrape.select("fairness_breach"),
        *scrape.select("fairness_rule_value"),
        *scrape.select("fairness_breach_follows"),
    ]
    check = {
        "expr": f'count by ({", ".join(SUBJECT)}) (ALERTS{{alertname=~"Fairness(Related)?Breach"}})',
        "eval_time": "2m",
        "exp_samples": [{"labels": selector("", dict(zip(SUBJECT, s, strict=True))), "value": 1} for s in expected],
    }
    given = [{"series": selector(s.name, s.labels), "values": f"{s.value:f}+0x3"} for s in samples]
    test = {"interval": "1m", "input_series": given, "promql_expr_test": [check]}
    (folder / "test.yml").write_text(json.dumps({"rule_files": [str(RULES_FILE)], "tests": [test]}))
    done = subprocess.run([find_program("promtool"), "test", "rules", folder / "test.yml"], capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("seed", SEEDS)
def test_every_interface_names_the_same_breaches(sqlite, seed):
    rng = np.random.default_rng(seed)
    sqlite.create("predictions", COLUMNS, random_log(rng))
    config = random_config(rng)
    in_audit = subjects(breach for breach in sqlite.audit(config)["breaches"] if breach["ended"] is None)

    just_started = sqlite.watch(config, state=StateDatabase("sqlite:///state.db", sqlite.folder))
    scrape = just_started.refresh()
    assert scrape.value("fairness_up") == 1
    assert in_gauges(scrape) == on_page(just_started.monitor.evaluation) == in_audit
    assert_alerts_are(in_audit, scrape, sqlite.folder)

    # On every fourth log it looks hourly, and on the others it is down for hours at a time.
    step = 10 if seed % 4 else 1
    running = sqlite.watch(config, NOW - HOURS * HOUR)
    for _ in range(HOURS // step):
        running.now += step * HOUR
        running.monitor.refresh()
    assert in_gauges(running.scrape()) == in_audit


def test_the_random_logs_hold_both_open_and_ended_breaches(sqlite):
    kinds = set()
    for seed in SEEDS[:6]:
        rng = np.random.default_rng(seed)
        sqlite.create(f"log{seed}", COLUMNS, random_log(rng))
        config = random_config(rng)
        config["predictions"]["table"] = f"log{seed}"
        kinds |= {breach["ended"] is None for breach in sqlite.audit(config)["breaches"]}
    assert kinds == {True, False}

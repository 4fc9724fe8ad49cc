"""What `audit` concludes: its breaches, what it could not judge, and its exit status."""

import csv
import json
import time
from itertools import count

import pytest

from exporter.analysis.audit import Period
from exporter.core.durations import format_instant, parse_instant
from tests.servers import run_command
from tests.stores import DAY, HOUR, NOW, merged

COLUMNS = {"id": "int", "ts": "int", "g": "text", "pred": "int", "label": "int"}
MODEL = {"outcomes": None, "min_group_size": 30, "predictions": {"person": False}}
IDS = count()


def days(ages, favored, now=NOW):
    """Each day, group a has `favored` of 400 approved, and group b 200."""
    return [
        (next(IDS), int(now - age * DAY - 2 * HOUR), group, int(i < approved), 1)
        for age in ages
        for group, approved in (("a", favored), ("b", 200))
        for i in range(400)
    ]


def command(store, changes, *arguments):
    path = store.folder / "fairness.yaml"
    path.write_text(json.dumps(store.document(merged(MODEL, changes) | {"outcomes": None})))
    return run_command("audit", "-c", path, *arguments)


def test_a_breach_of_the_last_days_is_reported_in_every_format_though_the_period_is_within_the_limit(sqlite):
    now = time.time()
    sqlite.create("predictions", COLUMNS, days(range(4, 29), 200, now) + days(range(4), 100, now))
    done = {name: command(sqlite, {}, "--format", name) for name in ("json", "table", "csv", "html")}
    assert {result.returncode for result in done.values()} == {1}
    report = json.loads(done["json"].stdout)
    [breach] = report["breaches"]
    assert report["findings"] == []
    assert [breach[key] for key in ("metric", "group", "reference", "value", "ended")] == [
        *("disparate_impact", "a", "b", 0.5, None)
    ]
    assert now - 5 * DAY < parse_instant(breach["began"]) < parse_instant(breach["confirmed"]) < now - 2 * DAY
    assert done["table"].stdout.strip().endswith("still open")
    assert [row["breaches"] for row in csv.DictReader(done["csv"].stdout.splitlines())] == [
        "disparate_impact: open",
        "",
    ]
    assert "is in breach at the end of the period" in done["html"].stdout
    assert "within the limits" not in done["html"].stdout


def test_a_breach_that_ended_is_reported_and_is_no_failure(sqlite):
    now = time.time()
    sqlite.create("predictions", COLUMNS, days([*range(10), *range(12, 29)], 200, now) + days([10, 11], 80, now))
    done = command(sqlite, {}, "--format", "json")
    [breach] = json.loads(done.stdout)["breaches"]
    assert done.returncode == 0
    assert now - 10 * DAY < parse_instant(breach["ended"]) < now - 7 * DAY


def test_a_period_in_the_past_is_judged_as_at_its_end_on_its_own_rows(store):
    store.create("predictions", COLUMNS, days([38, 39, 43], 200) + days([40, 41], 40))
    since, until = int(NOW - 43 * DAY - 2 * HOUR + 1), int(NOW - 40 * DAY - 2 * HOUR + 1)
    report = store.audit(MODEL, Period(since=since, until=until))
    assert [group["predictions"] for group in report["groups"]] == [800, 800]
    confirmed = format_instant(NOW - 41 * DAY - 1.5 * HOUR)
    assert [(breach["confirmed"], breach["ended"]) for breach in report["breaches"]] == [(confirmed, None)]


@pytest.mark.parametrize(
    ("age", "changes", "reason", "advice"),
    [
        (400, {}, "no_predictions", f"Try --since {format_instant(time.time() - 401 * DAY)[:4]}"),
        (1, {"attributes": {"g": {"sql": "NULL"}}}, "not_compared", "Every value of g is missing"),
        (1, {"attributes": {"g": {"reference": "bb"}}}, "no_reference", '"bb" never occurs; did you mean "b"?'),
        (1, {"min_group_size": 500}, "small_group", "Use a longer window"),
    ],
)
def test_a_rule_that_judged_nothing_is_exit_status_three_with_the_likely_fix(sqlite, age, changes, reason, advice):
    sqlite.create("predictions", COLUMNS, days([age], 80, time.time()))
    as_json, as_table = (command(sqlite, changes, "--format", name) for name in ("json", "table"))
    [entry] = json.loads(as_json.stdout)["models"][0]["not_judged"]
    assert (as_json.returncode, as_table.returncode, entry["reason"]) == (3, 3, reason)
    assert all(advice in text for text in (entry["advice"], as_json.stderr, as_table.stdout))
    assert "No value is past a limit" not in as_table.stdout


def test_a_finding_wins_over_a_rule_that_judged_nothing(sqlite):
    sqlite.create("predictions", COLUMNS, days([1], 80, time.time()))
    assert command(sqlite, {"attributes": {"h": {"sql": "NULL"}}}).returncode == 1


def test_no_ratio_is_given_against_the_second_best_while_the_best_is_withheld(sqlite):
    predictions = {"a": [1] * 640 + [0] * 220 + [7] * 140, "b": [1] * 512 + [0] * 488, "c": [1] * 488 + [0] * 512}
    rows = [(next(IDS), int(NOW - DAY), group, value, 1) for group, values in predictions.items() for value in values]
    sqlite.create("predictions", COLUMNS, rows)
    groups = sqlite.groups(MODEL)
    assert [(group["impact_ratio"], group["disparate_impact"]) for group in groups.values()] == [(None, None)] * 3
    assert groups["b"]["withheld"]["impact_ratio"] == "unusable_rows"


def test_the_table_ends_by_saying_what_was_not_judged_though_the_rest_passed(sqlite):
    yesterday = int(time.time() - DAY)
    others = [(next(IDS), yesterday, *row) for row in [("c", 0, 1)] * 5 + [("NA", 1, 1)] * 100]
    sqlite.create("predictions", COLUMNS, days([1], 200, time.time()) + others)
    *_, caveat, conclusion = command(sqlite, {}).stdout.strip().splitlines()
    assert "no group is judged against it" in caveat
    assert "1 of 4 checks cannot be judged" in conclusion

"""People and duplicates, as every engine counts them."""

import random

import numpy as np
import pytest

from exporter.core.errors import ConfigError
from tests.stores import DAY, HOUR, NOW, at

COLUMNS = {"id": "int", "ts": "time", "who": "text", "g": "text", "h": "text", "pred": "int"}
PLAIN = {"outcomes": None, "min_group_size": 30}
NAMED = PLAIN | {"predictions": {"person": "who"}}


def panel(people, days, *, redrawn=0.0):
    """Scores each group's people once a day. Each keeps their prediction, unless it is drawn afresh."""
    pick, rows = random.Random(0), []
    for group, size in people.items():
        for person in range(size):
            own = int(pick.random() < 0.4)
            for day in range(days):
                prediction = int(pick.random() < 0.4) if pick.random() < redrawn else own
                rows.append(
                    (len(rows), at(NOW - HOUR - day * DAY), f"{group}{person}", group, "xy"[day % 2], prediction)
                )
    return rows


def test_people_count_once_in_each_group_whatever_else_varies(store):
    nameless = [(10**6 + i, at(NOW - HOUR), [None, ""][i % 2], "a", "x", 1) for i in range(4)]
    store.create("predictions", COLUMNS, panel({"a": 40, "b": 35}, 4) + nameless)
    report = store.audit(NAMED | {"attributes": {"h": {}}, "intersections": [["g", "h"]]})
    assert {group["group"]: group["people"] for group in report["groups"]} == {
        "a": 44, "b": 35, "x": 79, "y": 75, "a & x": 44, "a & y": 40, "b & x": 35, "b & y": 35,
    }  # fmt: skip


def test_intervals_have_the_design_effect_of_the_rows_themselves(sqlite):
    rows = panel({"a": 200}, 20, redrawn=0.3)
    sqlite.create("predictions", COLUMNS, rows)
    by_person = np.array([row[-1] for row in rows]).reshape(200, 20).sum(axis=1)
    rate = by_person.sum() / 4000
    standard_error = np.sqrt(((by_person - 20 * rate) ** 2).sum()) / 4000
    scrape = sqlite.watch(
        NAMED | {"export": ["favorable_rate"], "rules": [{"metric": "favorable_rate", "min": 0.1}]}
    ).refresh()
    lower, upper = (scrape.value("fairness_rule_bound", side=side) for side in ("lower", "upper"))
    assert (upper - lower) / 2 == pytest.approx(1.96 * standard_error, rel=0.01)
    assert [scrape.value("fairness_people", window=window) for window in ("1d", "30d")] == [200, 200]


@pytest.mark.parametrize("model", [NAMED, PLAIN], ids=["named", "recognised"])
def test_one_person_scored_daily_is_neither_named_nor_judged(sqlite, model):
    alone = [(10**6 + day, at(NOW - HOUR - day * DAY), "z", "alone", "x", 0) for day in range(30)]
    sqlite.create("predictions", COLUMNS, panel({"a": 300, "b": 200}, 30) + alone)
    watch = sqlite.watch(model)
    scrape = watch.refresh()
    assert b"alone" not in watch.publisher.exposition()
    assert not scrape.select("fairness_favorable_rate", group="(rare)")
    assert [sample.value for sample in scrape.select("fairness_breach")] == [0, 0]
    assert scrape.value("fairness_people_repeat") == (1 if model is PLAIN else None)


def test_a_segment_of_few_people_is_pooled(sqlite):
    rows = [(*row[:4], "small" if row[3] == "c" else "large", row[5]) for row in panel({"a": 40, "b": 40, "c": 3}, 20)]
    sqlite.create("predictions", COLUMNS, rows)
    scrape = sqlite.watch(NAMED | {"split_by": "h"}).refresh()
    assert {sample.labels["segment"] for sample in scrape.select("fairness_predictions")} == {"large", "(rare)"}


@pytest.mark.usefixtures("large")
def test_the_people_of_a_new_group_are_counted_at_once(sqlite):
    sqlite.create("predictions", COLUMNS, panel({"a": 100}, 5))
    watch = sqlite.watch(NAMED)
    watch.refresh()
    sqlite.insert("predictions", [(10**6 + i, at(NOW + 1), f"new{i}", "new", "x", i % 2) for i in range(40)])
    assert watch.refresh(60).value("fairness_people", group="new", window="30d") == 40


def deliveries(gap):
    """Returns fair predictions, of which one refusal is delivered 300 times."""
    rows = [(i, at(NOW - 10 * DAY + 400 * i), None, "ab"[i % 2], "x", int(i % 4 < 2)) for i in range(2000)]
    return rows + [(2, at(NOW - 10 * DAY + 800 + gap * copy), None, "a", "x", 0) for copy in range(1, 300)]


@pytest.mark.parametrize("gap", [0, 2000])
def test_a_prediction_that_is_delivered_many_times_counts_once(store, gap):
    without_id = [(None, at(NOW - DAY), None, "b", "x", i) for i in (0, 1, 0, 1)]
    store.create("predictions", COLUMNS, deliveries(gap) + without_id)
    report, scrape = store.audit(PLAIN), store.watch(PLAIN).refresh()
    assert [(group["predictions"], group["favorable_rate"]) for group in report["groups"]] == [(1000, 0.5), (1004, 0.5)]
    assert report["models"][0]["unusable_rows"]["duplicate_id"] == 299
    assert scrape.value("fairness_unusable_rows", reason="duplicate_id") == 299
    assert scrape.value("fairness_disparate_impact", group="a", window="30d") == 1


@pytest.mark.usefixtures("large")
def test_a_copy_in_a_later_bucket_is_found_when_that_bucket_closes(sqlite):
    sqlite.create("predictions", COLUMNS, [*deliveries(0)[:2000], (5000, at(NOW - 5 * HOUR), None, "a", "x", 0)])
    watch = sqlite.watch(PLAIN)
    watch.refresh()
    sqlite.insert("predictions", [(5000, at(NOW + 5), None, "a", "x", 0)] * 80)
    assert [watch.refresh(after).value("fairness_unusable_rows", reason="duplicate_id") for after in (60, HOUR)] == [
        79,
        80,
    ]


def test_a_customers_number_as_the_id_of_a_daily_batch_loses_no_row(sqlite):
    sqlite.create("predictions", COLUMNS, panel({"a": 100, "b": 100}, 20))
    groups = sqlite.groups(PLAIN | {"predictions": {"id": "who"}})
    assert [group["predictions"] for group in groups.values()] == [2000, 2000]


def test_an_id_that_nearly_every_row_repeats_is_refused(sqlite):
    rows = [(i % 50, at(NOW - DAY + i), None, "ab"[i % 2], "x", int(i % 4 < 2)) for i in range(3000)]
    sqlite.create("predictions", COLUMNS, rows)
    with pytest.raises(ConfigError, match=r"predictions\.id: 2,950 of 3,000 rows repeat an id.* predictions\.person"):
        sqlite.audit(PLAIN)


def test_rows_that_share_an_id_are_not_copies_if_they_are_of_other_groups_or_the_id_is_the_person(sqlite):
    sqlite.create("predictions", COLUMNS, [(i % 50, at(NOW - HOUR), None, "ab"[i // 100], "x", 1) for i in range(200)])
    for person, rows in ((None, 50), ("ID", 100)):
        groups = sqlite.groups(PLAIN | {"predictions": {"person": person}})
        assert [group["predictions"] for group in groups.values()] == [rows, rows]


def test_too_many_groups_times_strata_withhold_only_the_conditional_metrics(sqlite):
    rows = [(i, at(NOW - HOUR), None, f"g{i % 101}", f"h{i % 103}", i % 2) for i in range(4000)]
    sqlite.create("predictions", COLUMNS, rows)
    watch = sqlite.watch(PLAIN | {"control": "h", "max_groups": 1000})
    assert len(watch.refresh().select("fairness_disparate_impact", window="1d")) == 101
    assert (
        "control: has more than max_groups (1000) values, or more than 10,000 combinations"
        in watch.monitor.health.problems[0]
    )

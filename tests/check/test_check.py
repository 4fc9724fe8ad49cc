"""The `check` command describes sound data, and names each fault that is planted in it."""

import json
import re
import time

import pytest

from tests.cli.logs import APART, COLUMNS, ago, rows, run_alone
from tests.stores import DAY, MODEL, merged

OUTCOMES = {"prediction_id": "int", "label": "int", "loaded": "time"}
ORDERED = merged(APART, {"outcomes": {"inserted_at": "loaded"}})
INDEXED = pytest.mark.parametrize("store", ["sqlite", "postgres", "mariadb"], indirect=True)


def test_sound_data_is_described_and_nothing_is_written(sqlite, check):
    sqlite.create("predictions", COLUMNS, rows())
    sqlite.execute("CREATE INDEX by_time ON predictions (ts)")
    before = (sqlite.folder / "log.sqlite").read_bytes()
    said = check(sqlite)
    assert "positive when pred is 1/true/yes" in said
    assert "The 30d window holds 400 predictions, 50.0% of them positive." in said
    assert 'The groups of g are "a" 50.0% and "b" 50.0%.' in said
    assert said.endswith("0 errors, 0 warnings.\n")
    assert {path.name for path in sqlite.folder.iterdir()} == {"log.sqlite", "fairness.yaml"}
    assert (sqlite.folder / "log.sqlite").read_bytes() == before


def test_faults_of_times_and_ids_are_counted(store, check):
    odd = [(900, None, "a", 1, 1), (901, None, "a", 1, 1), (902, ago(-3), "a", 1, 1), (None, ago(1), "a", 1, 1)]
    store.create("predictions", COLUMNS, rows() + rows(3) + odd)
    outcomes = [(row[0], row[4], ago(0.5)) for row in rows(100)]
    store.create("outcomes", OUTCOMES, outcomes + [(5000 + i, 1, None) for i in range(6)] + [(101, 1, ago(-9))])
    said = check(store, ORDERED)
    assert "predictions.time: ts is NULL in 2 rows" in said
    assert "predictions.time: ts is in the future in 1 row;" in said
    assert "id repeats an earlier id in 3 of 404 rows" in said
    assert "is taken for the same prediction, which counts once\n" in said
    assert "holds 401 predictions" in said
    assert "id is NULL in 1 of 404 rows" in said
    assert "outcomes.id: 6 of the first 107 rows of outcomes match no prediction's id" in said
    assert "inserted_at: loaded is NULL in 6 rows" in said
    assert "inserted_at: loaded is in the future in 1 row;" in said


@pytest.mark.parametrize("form", ["text", "int"])
def test_placeholder_and_future_times_are_counted_in_text_and_epochs(store, check, form):
    now = int(time.time())
    times = {
        "text": [f"{ago(1).isoformat()}Z", f"{ago(-2)}+02:00", "", "", ""],
        "int": [(now - DAY) * 1000, (now + DAY) * 1000, 0, 0, 0],
    }
    store.create("predictions", COLUMNS | {"ts": form}, [(i, t, "a", 1, 1) for i, t in enumerate(times[form])])
    said = check(store)
    assert "or not a plausible one, in 3 rows" in said
    assert "in the future in 1 row;" in said


def test_unreadable_text_past_the_first_rows_is_found(sqlite, check):
    late = [
        (1, text, "a", 1, 1) for text in ("01/03/2026", "n/a", f"{ago(1).date()} noon!!", 1_700_000_000, "2020-00-00")
    ]
    sqlite.create("predictions", COLUMNS, rows(10_000) + late)
    said = check(sqlite)
    assert "or not a plausible one, in 5 rows" in said
    assert f"The predictions run from {late[2][1][:10]} to" in said


def test_ids_that_never_meet_are_an_error(sqlite, check):
    sqlite.create("predictions", COLUMNS, rows())
    sqlite.create("outcomes", OUTCOMES, [(7000 + i, 1, None) for i in range(50)])
    assert "error: models.m.outcomes.id: 50 of the first 50 rows" in check(sqlite, APART, status=2)


def test_groups_that_never_occur_are_named_and_rare_ones_are_not(sqlite, check):
    sqlite.create("predictions", COLUMNS, [*rows(), (999, ago(1), "ann smith", 1, 1)])
    options = {"reference": "aa", "population": {"a": 0.5, "c": 0.5}}
    said = check(sqlite, {"attributes": {"g": options}, "min_group_size": 30}, status=2)
    assert 'attributes.g.reference: "aa" never occurs, so nothing is compared; did you mean "a"?' in said
    assert 'attributes.g.population: "c" never occurs' in said
    assert "1 rare name" in said
    assert "smith" not in said


def test_a_rule_that_cannot_be_judged_is_named_with_the_reason(sqlite, check):
    sqlite.create("predictions", COLUMNS, rows(40) + [(100 + i, *row[1:]) for i, row in enumerate(rows(400, days=20))])
    rules = [{"metric": "disparate_impact", "min": 0.8, "window": window} for window in ("7d", "30d")]
    said = check(sqlite, {"rules": rules, "min_group_size": 30})
    assert "disparate_impact at least 0.8 over 7d is never judged by g. Fewer people than min_group_size" in said
    assert "The rule disparate_impact at least 0.8 over 30d is judged by g." in said


def test_a_group_too_small_for_a_rule_is_named(sqlite, check):
    sqlite.create("predictions", COLUMNS, rows() + [(500 + i, ago(1), "c", i % 2, i % 2) for i in range(40)])
    said = check(sqlite, {"min_group_size": 30})
    assert 'equal_opportunity_gap at most 0.1 over 30d is not judged for "c" of g' in said
    assert "disparate_impact at least 0.8 over 30d is not judged" not in said


def test_outcomes_of_the_approved_alone_are_diagnosed(sqlite, check):
    sqlite.create("predictions", COLUMNS, [(*row[:4], row[4] if row[3] else None) for row in rows()])
    assert re.search("accuracy_gap .* never judged by g.* write observed_when: favorable", check(sqlite))


def test_a_label_read_backwards_is_suspected(sqlite, check):
    sqlite.create("predictions", COLUMNS, rows())
    assert "worse than chance" in check(sqlite, {"outcomes": {"favorable": [0]}})
    assert "worse than chance" not in check(sqlite)


def test_old_data_is_still_checked(sqlite, check):
    sqlite.create("predictions", COLUMNS, rows(days=400))
    said = check(sqlite, {"predictions": {"positive": ["approve"], "negative": [0]}}, status=2)
    assert "older than the longest window" in said
    assert "predictions.positive: matches no value" in said


def test_an_empty_table_is_a_warning_and_a_column_of_no_times_an_error(sqlite, check):
    sqlite.create("predictions", COLUMNS)
    assert "has no rows yet" in check(sqlite)
    sqlite.insert("predictions", [(1, None, "a", 1, 1)])
    assert "predictions.time: is NULL or blank in every row" in check(sqlite, status=2)


@pytest.mark.parametrize(
    "changes",
    [
        {"task": "regression", "outcomes": {"favorable": None}},
        {"task": "multiclass", "outcomes": {"favorable": None}},
        {"split_by": "label", "features": ["id"], "rules": [{"metric": "proxy_strength", "max": 0.5}]},
        {"control": "label", "predictions": {"sample_rate": 0.5, "decision": "label", "version": "g", "score": "pred"}},
    ],
    ids=["regression", "multiclass", "features", "extras"],
)
def test_every_kind_of_model_is_checked(sqlite, check, changes):
    sqlite.create("predictions", COLUMNS, rows())
    said = check(sqlite, changes)
    assert "holds 400 predictions" in said
    assert ("there are none, so no alarm" if changes.get("task") == "regression" else "is judged by g") in said


@INDEXED
def test_the_printed_indexes_can_be_created_and_end_the_advice(store, check):
    store.create("My Log", {"id": "TEXT", "Created At": "time", "g": "text", "pred": "int"}, [r[:4] for r in rows()])
    store.create("outcomes", OUTCOMES | {"prediction_id": "TEXT"}, [(r[0], r[4], ago(0.5)) for r in rows()])
    changes = merged(ORDERED, {"predictions": {"table": "My Log", "time": "Created At"}})
    statements = re.findall("CREATE INDEX .*", check(store, changes))
    assert len(statements) == 4
    run_alone(store, statements)
    assert check(store, changes).endswith("0 errors, 0 warnings.\n")


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_the_index_of_a_partitioned_table_in_a_schema_can_be_created(store, check):
    store.execute(
        "CREATE SCHEMA ml",
        "CREATE TABLE ml.log (id int, ts timestamp, g text, pred int, label int) PARTITION BY RANGE (ts)",
        "CREATE TABLE ml.rest PARTITION OF ml.log DEFAULT",
        "INSERT INTO ml.log VALUES (1, now() - interval '1 day', 'a', 1, 1)",
    )
    changes = {"predictions": {"table": "ml.log"}}
    [statement] = re.findall("CREATE INDEX .*", check(store, changes))
    run_alone(store, [statement])
    assert "CREATE INDEX" not in check(store, changes)


@INDEXED
def test_an_index_serves_only_after_columns_that_where_fixes(store, check):
    store.create("predictions", COLUMNS, rows())
    store.execute("CREATE INDEX later ON predictions (g, ts)", "CREATE VIEW shown AS SELECT * FROM predictions")
    assert "ts has no index" in check(store)
    assert "has no index" not in check(store, {"predictions": {"where": "g = 'a'"}})
    assert "behind shown cannot be seen. It needs one on ts." in check(store, {"predictions": {"table": "shown"}})


def test_one_broken_model_does_not_hide_the_others(sqlite, cli):
    sqlite.create("predictions", COLUMNS, rows())
    faults = {
        "rule": {"rules": [{"metric": "nonsense", "min": 1}]},
        "url": {"source": "bad"},
        "column": {"predictions": {"time": "tss"}},
        "sound": {},
    }
    models = {name: merged(MODEL | {"source": "db"}, changes) for name, changes in faults.items()}
    sources = {"db": {"url": sqlite.url}, "bad": {"url": "nonsense"}}
    (sqlite.folder / "fairness.yaml").write_text(json.dumps({"sources": sources, "models": models}))
    result = cli("check")
    assert (result.returncode, len(result.stderr.splitlines())) == (2, 3)
    assert "holds 400 predictions" in result.stdout.partition("sound:")[2]
    assert cli("check", "--model", "sound").returncode == 0


def test_an_attribute_with_too_many_values_is_named_and_the_others_go_on(sqlite, check):
    sqlite.create("predictions", COLUMNS, rows())
    said = check(sqlite, {"attributes": {"id": {}}}, status=2)
    assert "error: models.m.attributes.id: has more than 100 groups" in said
    assert "is judged by g." in said


@pytest.mark.parametrize(
    "rule",
    [
        {"metric": "disparate_impact", "min": 80},
        {"metric": "disparate_impact", "max": 0.8},
        {"metric": "accuracy_gap", "min": 0.1},
    ],
)
def test_a_limit_that_a_fair_model_breaks_is_named(sqlite, check, rule):
    sqlite.create("predictions", COLUMNS, rows())
    assert "is broken by a group that is treated equally" in check(sqlite, {"rules": [rule]})


def test_group_names_stay_text(sqlite, check):
    names = ["\x1b[2jwiped\nerror: forged", "[bold]x[/]"]
    sqlite.create("predictions", COLUMNS, [(*row[:2], names[row[0] % 2], *row[3:]) for row in rows()])
    said = check(sqlite)
    assert r'"\x1b[2jwiped\nerror: forged"' in said
    assert '"[bold]x[/]"' in said


def test_a_feature_that_retraining_would_not_find_is_named(sqlite, check):
    sqlite.create("predictions", COLUMNS, rows())
    said = check(sqlite, {"retrain": {"features": ["incme"]}}, status=2)
    assert 'models.m.retrain.features: no column "incme"' in said

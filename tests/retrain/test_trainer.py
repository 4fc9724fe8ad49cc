"""The built-in trainer, from the rows that it fetches to the model file and its card."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import skops.io
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from exporter.core.errors import ExporterError
from exporter.retrain import weights
from exporter.retrain.trainer.train import train
from exporter.source.training_rows import RowGroups, TrainingRows
from tests.retrain.lending import RULE, among, log, people, request_for, split_of

HERE = "tests.retrain.test_trainer"


def scaled():
    return make_pipeline(StandardScaler(), LogisticRegression())


def boosted():
    return HistGradientBoostingClassifier(max_iter=20, random_state=0)


def neighbours():
    return KNeighborsClassifier()


def stacked():
    return StackingClassifier([("only", LogisticRegression())], cv=2)


def calibrated():
    return CalibratedClassifierCV(scaled())


def with_lambda():
    return make_pipeline(FunctionTransformer(lambda frame: frame[["x"]]), LogisticRegression())


def card_of(result):
    return json.loads(Path(result.artifact).with_suffix(".json").read_text())


def model_of(result):
    return skops.io.load(result.artifact, trusted=card_of(result)["trusted_types"])


def impact(groups, predictions):
    """Returns the disparate impact, computed without the product."""
    rates = pd.Series(np.asarray(predictions)).groupby(np.asarray(groups)).mean()
    return rates.min() / rates.max()


@pytest.mark.parametrize("estimator", [None, f"{HERE}:boosted", f"{HERE}:stacked"])
def test_tuned_weights_meet_the_limit_and_the_reported_figures_are_those_of_the_file(sqlite, estimator):
    log(sqlite, rows := people())
    result = train(request_for(sqlite, {"retrain": {"estimator": estimator}}))
    assert result.status == "accepted", result.reason
    split = split_of(request_for(sqlite))
    holdout = among(rows, split.holdout)
    predictions = model_of(result).predict(holdout[["x", "area"]])
    live, candidate = result.details["live"], result.details["candidate"]
    assert live["disparate_impact"] == pytest.approx(impact(holdout.g, holdout.pred))
    assert candidate["disparate_impact"] == pytest.approx(impact(holdout.g, predictions))
    assert candidate["accuracy"] == pytest.approx((predictions == holdout.label).mean())
    assert live["disparate_impact"] < 0.7 < 0.8 <= candidate["disparate_impact"]
    validation = among(rows, split.validation)
    assert model_of(result).predict(validation).mean() == pytest.approx(validation.pred.mean(), abs=0.01)
    [entry] = [e for e in card_of(result)["groups"] if (e["group"], e["metric"]) == ("b", "disparate_impact")]
    assert entry["live"]["lower"] < entry["live"]["value"] < entry["live"]["upper"] < entry["candidate"]["upper"]


def test_the_file_predicts_from_raw_columns_with_gaps_and_needs_nothing_of_ours(sqlite):
    rows = [r | {"code": r["id"] % 3} for r in people()]
    for row in rows[::17]:
        row |= {"x": None} if row["id"] % 2 else {"area": None, "code": None}
    log(sqlite, rows, code="int")
    result = train(request_for(sqlite, {"retrain": {"features": ["x", "area", {"code": {"categorical": True}}]}}))
    script = """
import json, sys
sys.modules["exporter"] = None
import pandas as pd, skops.io
model = skops.io.load(sys.argv[1], trusted=sys.argv[2:])
areas = pd.Series(["North", "never seen", None, float("nan")], dtype=object)
print(model.predict(pd.DataFrame({"area": areas, "x": [3, -3, None, 3], "code": [1, 7, None, 2]}))[[0, 1, 3]])
"""
    trusted = card_of(result)["trusted_types"]
    assert all(name.startswith(("numpy.", "sklearn.")) for name in trusted)
    done = subprocess.run([sys.executable, "-c", script, result.artifact, *trusted], capture_output=True, text=True)
    assert done.stdout.strip() == "[1 0 1]", done.stderr
    # Alone in its frame, a row's None is not turned into NaN.
    alone = [model_of(result).predict_proba(pd.DataFrame([rows[1] | {"code": gap}])) for gap in (None, np.nan)]
    assert alone[0] == pytest.approx(alone[1])


def test_fixed_weights_equal_scikit_learns_fit_with_them(sqlite):
    log(sqlite, rows := people())
    retrain = {"features": ["x"], "estimator": f"{HERE}:scaled", "weights": {"fixed": {"g": {"B": 2.0}}}}
    result = train(request_for(sqlite, {"retrain": retrain}))
    training = pd.DataFrame(rows[:3000])
    doubled = np.where(training.g == "b", 2.0, 1.0)
    expected = scaled().fit(training[["x"]], training.label, logisticregression__sample_weight=doubled / doubled.mean())
    assert model_of(result).predict_proba(training[["x"]]) == pytest.approx(expected.predict_proba(training[["x"]]))


def test_balanced_weights_are_those_of_kamiran_and_calders():
    label, ones = np.array([1, 1, 1, 0, 1, 0, 0, 0, 1, 1, 0, 0]), np.ones(12)
    rows = TrainingRows({}, {"g": RowGroups.of("aaaabbbbcccc")}, label, label, ones, ones)
    assert weights.balanced(rows, ["g"]) == pytest.approx([2 / 3] * 3 + [2, 2] + [2 / 3] * 3 + [1] * 4)


def test_the_holdout_has_no_say_in_the_weights_or_the_threshold(sqlite):
    log(sqlite, rows := people())
    first = train(request_for(sqlite))
    ids = tuple(among(rows, split_of(request_for(sqlite)).holdout).id[::20])
    sqlite.execute(f"UPDATE predictions SET pred = 1 - pred, label = 1 - label, x = -x WHERE id IN {ids}")
    second = train(request_for(sqlite, job_id="2"))
    assert first.details["live"] != second.details["live"]
    for key in ("weights", "threshold"):
        assert card_of(first)[key] == card_of(second)[key]


def test_on_rare_fraud_a_candidate_that_hardly_flags_anyone_is_rejected_despite_its_accuracy(sqlite):
    rng, rows = np.random.default_rng(3), people(10_000)
    for row in rows:
        fraud = rng.random() < 0.02
        sign = rng.random() < (0.64 if fraud else 0.02)
        # The sign that the live model sees has stopped reaching the feature.
        row |= {"label": int(fraud), "pred": int(sign), "x": float(sign and (row["id"] < 6000 or rng.random() < 0.1))}
    log(sqlite, rows)
    fraud = {"favorable": "negative", "outcomes": {"favorable": [0]}}
    result = train(request_for(sqlite, fraud | {"retrain": {"features": ["x"], "max_accuracy_loss": 0.03}}))
    assert result.details["candidate"]["accuracy"] > result.details["live"]["accuracy"]
    assert (result.status, result.artifact) == ("rejected", None)
    assert "; balanced accuracy falls by" in result.reason


def test_without_a_trace_of_the_group_the_limit_is_missed_and_nothing_is_written(sqlite):
    rows = [row | {"x": row["x"] - 0.65 * (row["g"] == "b")} for row in people(proxy=0.5)]
    log(sqlite, rows)
    result = train(request_for(sqlite))
    assert result.status == "rejected"
    assert "for g = b, which misses the limit of 0.8 by" in result.reason
    assert "no weights met the limit" in result.reason
    assert not list(sqlite.folder.glob("models/*.*[sn]"))


def test_breaking_another_rule_is_rejected_with_its_name(sqlite):
    log(sqlite, people(10_000))
    rules = [RULE | {"min": 0.9}, {"metric": "predictive_parity_gap", "max": 0.1}]
    result = train(request_for(sqlite, {"rules": rules}))
    assert result.status == "rejected"
    assert "predictive_parity_gap gets significantly worse" in result.reason


@pytest.mark.parametrize(
    ("rule", "flipped"),
    [
        ({"metric": "equal_opportunity_gap", "max": 0.06}, False),
        ({"metric": "demographic_parity_gap", "max": 0.1}, False),
        ({"metric": "unfavorable_rate_ratio", "max": 1.25}, True),
    ],
)
def test_each_tunable_target_is_met(sqlite, rule, flipped):
    rows = people(10_000)
    log(sqlite, [row | {"pred": 1 - row["pred"]} for row in rows] if flipped else rows)
    result = train(request_for(sqlite, {"rules": [rule], "favorable": "negative" if flipped else "positive"}))
    assert result.status == "accepted", result.reason
    assert result.details["candidate"][rule["metric"]] <= rule["max"] < result.details["live"][rule["metric"]]


def test_many_groups_and_their_intersections_are_tuned_together(sqlite):
    rng, rows = np.random.default_rng(5), people(20_000)
    for row in rows:
        h = int(rng.integers(3))
        merit = row["x"] + 0.6 - 0.5 * (row["g"] == "b") - 0.25 * h
        row |= {"h": f"h{h}", "pred": int(merit > 0), "label": int(merit + rng.normal(0, 0.6) > 0)}
    log(sqlite, rows, h="text")
    groups = {"attributes": {"h": {}}, "intersections": [["g", "h"]]}
    result = train(request_for(sqlite, groups | {"retrain": {"features": ["x", "area", "h"]}}))
    assert result.status == "accepted", result.reason
    holdout = among(rows, split_of(request_for(sqlite)).holdout)
    assert impact(holdout.g + holdout.h, holdout.pred) < 0.6
    assert impact(holdout.g + holdout.h, model_of(result).predict(holdout)) >= 0.8


def test_earlier_models_are_replayed_unless_their_file_has_changed(sqlite):
    log(sqlite, people())
    request = request_for(sqlite)
    first = train(request)
    earlier = replace(request.job, **vars(first))
    changed = replace(earlier, details={"sha256": "of other bytes"})
    replayed, refused = card_of(train(request_for(sqlite, earlier=[earlier, changed], job_id="2")))["replay"]
    assert replayed == {"id": "1", "status": "accepted", **first.details["candidate"]}
    assert refused["error"] == "the file has changed since it was written"


def test_every_engine_gives_the_same_examples_with_the_monitors_meanings(store):
    rows = people(1500)
    spelled = {0: ["Bad", "bad "], 1: ["GOOD", "good"]}
    log(store, [row | {"g": row["g"].upper() if row["id"] % 2 else row["g"]} for row in rows])
    outcomes = [(row["id"], spelled[row["label"]][row["id"] % 2]) for row in rows[100:]]
    store.create("outcomes", {"id": "int", "result": "text"}, [*outcomes, *outcomes[:50], (0, "unlisted")])
    lists = {"table": "outcomes", "id": "id", "label": "result", "favorable": ["good"], "unfavorable": ["bad"]}
    changes = {"outcomes": lists | {"matures_after": "1000s"}, "attributes": {"g": {"map": {"b": "bee"}}}}

    split = split_of(request_for(store, changes))
    expected = among(rows[880:1401], split.holdout)
    assert (split.available, len(split.training), len(split.holdout)) == (1301, 780, 261)
    assert sorted([*split.validation.time, *split.recent_holdout.time]) == [row["ts"] for row in rows[880:]]
    assert split.holdout.features["x"] == pytest.approx(expected.x)
    assert split.holdout.features["area"].tolist() == expected.area.tolist()
    assert split.holdout.label.tolist() == expected.label.tolist()
    groups = split.holdout.groups["g"]
    assert [groups.names[i] for i in groups.index] == expected.g.replace("b", "bee").tolist()

    separate = {"max_rows": 500, "data": {"table": "predictions", "label": "label"}}
    capped = split_of(request_for(store, {"retrain": separate}))
    assert 495 <= len(capped.training) <= 500
    assert 495 <= len(capped.validation) + len(capped.holdout) <= 500
    assert capped.holdout.time.max() > rows[-30]["ts"]
    assert capped.validation.time.min() < rows[30]["ts"]


def test_a_separate_training_set_is_what_is_learnt_from(sqlite):
    log(sqlite, people())
    log(sqlite, people(7000, seed=2), "history")
    result = train(request_for(sqlite, {"retrain": {"data": {"table": "history"}}}))
    assert [card_of(result)["data"][part]["rows"] for part in ("training", "holdout")] == [7000, 2500]


def test_amounts_stored_as_text_are_read_as_numbers_on_request(sqlite):
    log(sqlite, rows := people(1000))
    sqlite.execute("UPDATE predictions SET area = x")
    split = split_of(request_for(sqlite, {"retrain": {"features": {"area": {"categorical": False}}}}))
    assert split.training.features["area"] == pytest.approx([row["x"] for row in rows[:600]])


def test_absent_events_are_labels(sqlite):
    log(sqlite, rows := people(1000))
    sqlite.create("defaults", {"id": "int"}, [[row["id"]] for row in rows if not row["label"]])
    events = {"table": "defaults", "id": "id", "label": None, "favorable": None}
    split = split_of(
        request_for(sqlite, {"outcomes": events | {"absent_means": "favorable", "observed_when": "always"}})
    )
    assert split.training.label.tolist() == [row["label"] for row in rows[:600]]


@pytest.mark.parametrize("how", ["sampled log", "sampled outcomes"])
def test_rows_stand_for_those_that_were_left_out(sqlite, how):
    rows = people(40_000)
    thinned = [row for row in rows if row["pred"] or row["id"] % 5 == 0]
    if how == "sampled log":
        log(sqlite, thinned)
        changes = {"predictions": {"sample_rate": {"negative": 0.2}}}
    else:
        log(sqlite, [row if row["pred"] or row["id"] % 5 == 0 else row | {"label": None} for row in rows])
        changes = {"outcomes": {"observed_when": "favorable", "representative": True}}
    result, whole = train(request_for(sqlite, changes)), pd.DataFrame(rows[24_000:])
    assert result.status == "accepted", result.reason
    predictions = model_of(result).predict(whole)
    assert result.details["live"]["disparate_impact"] == pytest.approx(impact(whole.g, whole.pred), abs=0.06)
    assert result.details["candidate"]["disparate_impact"] == pytest.approx(impact(whole.g, predictions), abs=0.06)
    assert predictions.mean() == pytest.approx(whole.pred.mean(), abs=0.04)


@pytest.mark.parametrize(
    ("sql", "retrain", "reason"),
    [
        ("DELETE FROM predictions WHERE id >= 100", {}, "too few rows: 100 matured"),
        ("UPDATE predictions SET label = 1", {}, "only one class"),
        ("UPDATE predictions SET x = NULL", {}, '"x" has no value'),
        ("UPDATE predictions SET label = NULL WHERE pred = 0", {}, r"selective \(selective_outcomes.*random share"),
        ("UPDATE predictions SET label = 0 WHERE pred = 0", {}, r"selective \(outcomes_follow_predictions"),
        ("UPDATE predictions SET area = x", {}, '"area" holds numbers as text'),
        ("SELECT 1", {"features": ["aera"]}, 'features: no column "aera".*did you mean "area"'),
        ("SELECT 1", {"estimator": f"{HERE}:neighbours"}, "KNeighborsClassifier takes no sample_weight"),
        ("SELECT 1", {"estimator": "builtins:dict"}, "dict is no scikit-learn classifier"),
        ("SELECT 1", {"estimator": "sklearn.linear_model:Ridge"}, "Ridge has neither predict_proba nor"),
        ("SELECT 1", {"estimator": f"{HERE}:calibrated"}, "CalibratedClassifierCV cannot pass sample_weight on"),
        ("SELECT 1", {"estimator": f"{HERE}:with_lambda"}, "estimator: skops cannot store it.*lambdas"),
        ("SELECT 1", {"estimator": "nowhere:build"}, "cannot load nowhere:build"),
        ("SELECT 1", {"weights": {"fixed": {"g": {"c": 2}}}}, 'no training row is in "c"; choose from a, b'),
        ("SELECT 1", {"output": "log.sqlite/models"}, "output: cannot write"),
    ],
)
def test_what_cannot_be_trained_on_ends_with_a_reason(sqlite, sql, retrain, reason):
    log(sqlite, people(1500))
    sqlite.execute(sql)
    with pytest.raises(ExporterError, match=reason):
        train(request_for(sqlite, {"retrain": retrain}))

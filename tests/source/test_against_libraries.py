"""Seeded random logs give, on every engine, what Fairlearn, scikit-learn, statsmodels and SciPy give."""

import numpy as np
import pandas as pd
import pytest

from exporter.analysis.audit import Period
from exporter.core.durations import format_instant
from tests import oracle
from tests.stores import DAY, NOW, at

pytestmark = pytest.mark.parametrize("seed", [1, 2])


def random_log(seed, size=400):
    rng = np.random.default_rng(seed)
    group = rng.choice(["a", "b", "c", oracle.MISSING], size, p=[0.45, 0.3, 0.2, 0.05])
    score = rng.beta(2 + (group == "a"), 2.5)
    log = pd.DataFrame({"group": group, "score": score, "prediction": (score >= 0.5).astype(int)})
    log["outcome"] = np.where(rng.random(size) < 0.1, np.nan, rng.random(size) < score)
    log["decision"] = np.where(rng.random(size) < 0.1, np.nan, log.prediction ^ (rng.random(size) < 0.2))
    log["stratum"] = rng.choice(["x", "y", "z"], size)
    log["customer"] = rng.choice(["north", "south"], size)
    log["rate"] = rng.choice([0.1, 0.5, 1.0], size)
    log["time"] = NOW - rng.uniform(0, 20 * DAY, size)
    return log, rng


def save(store, log):
    """Stores the log, with the outcomes in a table of their own."""
    log = log.assign(id=range(len(log)), group=log.group.where(log.group != oracle.MISSING))
    log = log.rename(columns={"group": "g", "prediction": "pred", "outcome": "label"})
    kinds = {name: {"i": "int", "f": "float"}.get(dtype.kind, "text") for name, dtype in log.dtypes.items()}
    records = log.astype(object).where(log.notna(), None).to_dict("records")
    own = [name for name in kinds if name not in ("label", "time")]
    rows = [(at(record["time"]), *(record[name] for name in own)) for record in records]
    store.create("predictions", {"ts": "time"} | {name: kinds[name] for name in own}, rows)
    known = [(record["id"], record["label"]) for record in records if record["label"] is not None]
    store.create("outcomes", {"pid": "int", "label": kinds["label"]}, known)


def assert_agree(groups, expected, least):
    found = {name: {g["group"]: g[name] for g in groups if g.get(name) is not None} for name in expected}
    compared = [name for name in expected if any(name in group for group in groups)]
    assert len(compared) >= least
    for name in compared:
        assert found[name] == pytest.approx(expected[name], abs=1e-9), name


JOINED = {"table": "outcomes", "id": "pid"}


@pytest.mark.parametrize("weighted", [False, True])
def test_a_binary_model_agrees_with_the_libraries_in_each_segment(store, seed, weighted):
    log, _ = random_log(seed)
    save(store, log)
    favorable, reference = [("positive", None), ("negative", "b")][seed % 2]
    population = {"a": 0.5, "b": 0.3}
    result = store.audit(
        {
            "favorable": favorable,
            "predictions": {"score": "score", "decision": "decision", "sample_rate": "rate" if weighted else None},
            "outcomes": JOINED | {"favorable": [int(favorable == "positive")]},
            "attributes": {"g": {"reference": reference, "population": population}},
            "control": "stratum",
            "split_by": "customer",
        }
    )
    for customer, rows in log.assign(weight=1 / log.rate if weighted else 1.0).groupby("customer"):
        groups = [group for group in result["groups"] if group["segment"] == customer]
        expected = oracle.binary_metrics(rows, favorable=favorable, reference=reference, population=population)
        median = (
            np.quantile(rows.score, 0.5, weights=rows.weight, method="inverted_cdf")
            if weighted
            else rows.score.median()
        )
        above = (rows.score > median) * rows.weight
        expected["scoring_rate"] = (above.groupby(rows.group).sum() / rows.groupby("group").weight.sum()).to_dict()
        assert_agree(groups, expected, 36)


def test_a_log_with_a_sample_rate_for_each_class_agrees_with_the_libraries(store, seed):
    log, _ = random_log(seed)
    save(store, log)
    result = store.audit({"predictions": {"sample_rate": {"negative": 0.1}}, "outcomes": JOINED})
    rows = log.assign(weight=np.where(log.prediction, 1.0, 10.0))
    assert_agree(result["groups"], oracle.binary_metrics(rows), 27)


def test_a_regression_agrees_with_the_libraries(store, seed):
    log, rng = random_log(seed)
    log["prediction"] = 1000 * log.score
    log["outcome"] = (log.prediction + rng.normal(30 * (log.group == "b"), 50)).where(log.outcome.notna())
    save(store, log)
    result = store.audit({"task": "regression", "favorable": "negative", "outcomes": JOINED | {"favorable": None}})
    assert_agree(result["groups"], oracle.regression_metrics(log, favorable="negative"), 12)


def test_a_multiclass_model_agrees_with_the_libraries(store, seed):
    log, rng = random_log(seed)
    log["prediction"] = rng.choice(["f", "n", "top"], len(log))
    log["outcome"] = log.prediction.where(rng.random(len(log)) < log.score, rng.choice(["f", "n", "top"], len(log)))
    rows = log[["group", "prediction", "outcome"]]
    save(store, log.assign(prediction=log.prediction.str.upper()))
    model = {"task": "multiclass", "favorable": None, "classes": dict.fromkeys(["f", "n", "top"], "favorable")}
    result = store.audit(model | {"outcomes": JOINED | {"favorable": None}})
    for name, expected in oracle.multiclass_metrics(rows).items():
        assert_agree([g for g in result["groups"] if g.get("class", "") == name], expected, 19 if name else 6)


def test_proxy_strength_and_population_shift_agree_with_the_libraries(store, seed):
    log, _ = random_log(seed)
    split = int(NOW - 10 * DAY)
    log.loc[(log.time >= split) & (log.rate == 0.1), "group"] = "new"
    save(store, log)
    baseline = {"since": format_instant(NOW - 30 * DAY), "until": format_instant(split)}
    model = {"outcomes": None, "features": ["score", "stratum", "rate"], "baseline": baseline}
    found = {(c.get("attribute"), c.get("feature")): c for c in store.audit(model, Period(since=split))["columns"]}
    deciles = np.quantile(log.score[log.time < split], np.arange(1, 10) / 10, method="inverted_cdf")
    log["score"] = np.searchsorted(deciles, log.score)
    now, then = log[log.time >= split], log[log.time < split]
    for name in model["features"]:
        assert found["g", name]["proxy_strength"] == pytest.approx(oracle.proxy_strength(now.group, now[name]))
        assert found[None, name]["population_shift"] == pytest.approx(oracle.population_shift(now[name], then[name]))
    assert found["g", None]["population_shift"] == pytest.approx(oracle.population_shift(now.group, then.group))
    assert found["g", None]["unseen_group_share"] == pytest.approx(oracle.unseen_group_share(now.group, then.group))

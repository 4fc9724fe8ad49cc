"""A rule on any metric confirms a limit that the data is well past, and no limit that the data meets."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from pydantic import TypeAdapter

from benchmarks.alarms.rows import bucket_counts_from, counted
from benchmarks.alarms.world import OUTCOMES, assessed, configured, reporting_all, watch
from exporter.alarms.episodes import Alarms
from exporter.alarms.rules import Rule
from exporter.core.counts import Aggregation, AggregationKind, FeatureCounts
from exporter.core.values import MISSING
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.metric_kinds import Comparison, Statistic
from exporter.metrics.spec import Requirement, Scope

SIZE, HOURS = 60_000, 24
NUMBERS = {"label": "label", "matures_after": "0s"}


@cache
def world(regression, reference):
    """Group a is worse off on everything, b is the best off, and c lies between. The log is sampled."""
    rng = np.random.default_rng(0)
    index = rng.integers(0, 3, SIZE)

    def coin(*chances):
        return (rng.random(SIZE) < np.array(chances)[index]).astype(int)

    rows = pd.DataFrame({"group": np.array(list("abc"))[index], "bucket": rng.integers(0, HOURS, SIZE)})
    rows["weight"] = rng.choice([1, 2], SIZE)
    attributes = {"g": {"reference": reference, "population": {"a": 0.5, "b": 0.2}}}
    keys = {"attributes": attributes, "windows": ["1d"], "rules": []}
    if regression:
        rows["outcome"] = rng.normal(10, 1, SIZE)
        rows["prediction"] = rows.outcome + rng.normal(np.array([-1, 0.2, 0])[index], np.array([2, 1, 1.5])[index])
        model = configured({"sample_rate": "rate"}, task="regression", outcomes=NUMBERS, **keys)
    else:
        rows["outcome"] = coin(0.5, 0.7, 0.6)
        rows["prediction"] = np.where(rows.outcome, coin(0.4, 0.9, 0.8), coin(0.4, 0.2, 0.3))
        rows["decision"] = rows.prediction ^ coin(0.1, 0.2, 0.1)
        rows["score"] = 0.2 + 0.6 * rows.prediction * rng.random(SIZE) + np.array([-0.2, 0.2, 0])[index]
        rows["stratum"] = rng.choice(["x", "y"], SIZE)
        columns = {"sample_rate": "rate", "score": "score", "decision": "decision"}
        model = configured(columns, outcomes=OUTCOMES, control="stratum", **keys)
    model = reporting_all(model)
    counts = counted(rows, model)
    return counts, model, assessed(counts, model).tables[0]


def breached(counts, model, *rules, look=HOURS):
    ((_, _, alarms),) = watch(counts, replace(model, rules=rules), [look])
    adapter = TypeAdapter(Alarms)
    assert adapter.validate_json(adapter.dump_json(alarms)) == alarms
    return {(episode.subject.scope, episode.subject.group): episode for episode in alarms.open}


@pytest.mark.parametrize("reference", [None, "b"])
@pytest.mark.parametrize("name", [n for n, metric in CATALOGUE.items() if isinstance(metric, Comparison | Statistic)])
def test_each_side_of_a_rule_is_confirmed_only_when_the_data_is_past_it(name, reference):
    counts, model, table = world(Requirement.REGRESSION in CATALOGUE[name].needs, reference)
    result = table.results[name]
    value, (lower, upper) = result.value[0, 0], np.array(result.interval())[:, 0, 0]
    # Every outcome is known, so the coverage can only be below a limit that no config could give.
    margin = max(2 * (upper - lower), 0.01)

    def sides(**limits):
        rule = Rule(metric=name, window="1d", attributes=("g",), **limits)
        episode = breached(counts, model, rule).get((Scope("g"), "a"))
        assert episode is None or episode.value == pytest.approx(value, abs=margin)
        return episode and episode.side

    if name != "outcome_coverage":
        assert sides(min=value + margin) == "min"
        assert sides(min=value + margin, max=value + 2 * margin) == "min"
    assert sides(max=value - margin) == "max"
    assert sides(min=value - margin, max=value + margin) is None
    assert sides(min=value) is None
    assert sides(max=value) is None


def test_segments_and_classes_are_judged_each_by_themselves():
    rng = np.random.default_rng(0)
    columns = {"group": list("ab"), "segment": ["north", "south"], "prediction": ["cat", "dog", "eel"]}
    rows = pd.DataFrame({name: rng.choice(values, 12_000) for name, values in columns.items()})
    lost = (rows.group == "a") & (rows.segment == "south") & (rows.prediction == "cat")
    rows.loc[lost & (rng.random(len(rows)) < 0.6), "prediction"] = "dog"
    rules = [{"metric": "disparate_impact", "min": 0.8, "class": name} for name in ("cat", "eel")]
    model = configured(task="multiclass", split_by="segment", rules=rules)
    assert set(breached(counted(rows, model), model, *model.rules, look=1)) == {(Scope("g", "south", "cat"), "a")}


def test_a_metric_without_an_interval_breaches_on_its_estimate():
    rows = pd.DataFrame({"group": ["a"] * 70 + ["new"] * 30, "prediction": 1})
    baseline = bucket_counts_from({"group": pd.Series(["a"] * 50)}, np.zeros(50, int), np.ones((50, 1)))
    feature_counts = FeatureCounts(
        0, {}, {"1d": (0, 1)}, {(Aggregation(AggregationKind.FEATURE, "g"), ""): baseline}, frozenset()
    )
    for limit, expected in ((0.29, [(0.3, 100)]), (0.3, [])):
        rules = [{"metric": "unseen_group_share", "max": limit}]
        model = configured(windows=["1d"], baseline={"since": "1960-01-01", "until": "1961-01-01"}, rules=rules)
        episodes = breached(replace(counted(rows, model), feature_counts=feature_counts), model, *model.rules, look=1)
        assert [(episode.value, episode.rows) for episode in episodes.values()] == expected


@pytest.mark.parametrize("seed", range(16))
def test_sparse_and_one_sided_counts_give_alarms_that_can_be_stored(seed):
    rng = np.random.default_rng(seed)
    size, regression = rng.choice([1, 5, 60, 600]), seed % 4 == 3

    def lopsided(*values):
        return rng.choice(values, size, p=rng.dirichlet([0.3] * len(values)))

    rows = pd.DataFrame({"group": lopsided("a", "b", "c", MISSING), "bucket": rng.integers(0, 40, size)})
    rows = rows.assign(prediction=lopsided(0, 1), outcome=lopsided(0, 1, np.nan), decision=lopsided(0, 1, np.nan))
    rows = rows.assign(score=lopsided(0, 1, np.nan), stratum=lopsided("x", "y"), version=lopsided("1", "2", MISSING))
    columns = {"sample_rate": "rate"} if seed % 2 else {}
    rows["weight"] = lopsided(1, 50) if columns else 1
    keys = {"windows": ["1h", "30h"], "min_group_size": 1, "rules": []}
    keys["attributes"] = {"g": {"reference": "a" if seed % 3 else None, "population": {"a": 0.5, "z": 0.1}}}
    if regression:
        model = configured(columns, task="regression", outcomes=NUMBERS, **keys)
    else:
        columns |= {name: name for name in ("score", "decision", "version")}
        model = configured(columns, outcomes=OUTCOMES | {"representative": seed % 5 == 0}, control="stratum", **keys)
    rules = tuple(
        Rule(metric=name, window=window, attributes=("g",), min=0.3, max=0.6, confirm=window == "30h")
        for name, metric in CATALOGUE.items()
        for window in model.spec.windows
        if isinstance(metric, Comparison | Statistic)
    )
    adapter = TypeAdapter(Alarms)
    for _, evaluation, alarms in watch(
        counted(rows, model), replace(reporting_all(model), rules=rules), range(0, 80, 9)
    ):
        assert adapter.validate_json(adapter.dump_json(alarms)) == alarms
        assert not np.isinf([result.disparate_impact for result in evaluation.versions]).any()

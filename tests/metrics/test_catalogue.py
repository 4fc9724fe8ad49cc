"""Checks each metric against other libraries' implementations, on seeded random rows."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from fairlearn import metrics as fairlearn
from statsmodels.stats.proportion import confint_proportions_2indep, proportion_confint
from statsmodels.stats.weightstats import DescrStatsW

from benchmarks.alarms.rows import bucket_counts_from, counted
from benchmarks.alarms.world import OUTCOMES, assessed, configured, reporting_all
from exporter.alarms.rules import findings
from exporter.core.counts import Aggregation, AggregationKind, FeatureCounts
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.results import Reason
from exporter.metrics.spec import Scope
from tests import oracle

NUMBERS = {"label": "label", "matures_after": "0s"}
POPULATION = {"a": 0.5, "b": 0.3, "absent": 0.1}


def people(rng, size):
    names = ["a", "b", "c", "d", oracle.MISSING][: rng.integers(2, 6)]
    return pd.DataFrame({"group": rng.choice(names, size, p=rng.dirichlet([3] * len(names)))})


def coin(rng, by):
    """Returns a 1 or 0 for each row, with a chance that depends on its value in `by`."""
    codes, names = pd.factorize(by)
    return (rng.random(len(by)) < rng.beta(1.5, 1.5, len(names))[codes]).astype(int)


def sometimes_unknown(rng, values):
    return pd.Series(values).where(rng.random(len(values)) > 0.08)


def setting(seed):
    """Returns a generator, rows with groups, config keys, prediction columns and the reference for a seed.

    Any eight consecutive seeds cover every combination of favorable side, reference and sampling.
    """
    rng = np.random.default_rng(seed)
    favorable = "negative" if seed & 1 else "positive"
    reference = "b" if seed & 2 else None
    sampled = bool(seed & 4)
    rows = people(rng, 400 if seed < 8 else rng.integers(8, 50))
    if sampled:
        rows["weight"] = rng.choice([1, 2.5, 10], len(rows))
    keys = {"favorable": favorable, "attributes": {"g": {"reference": reference}}, "min_group_size": 1}
    return rng, rows, keys, {"sample_rate": "rate"} if sampled else {}, reference


def values_of(table):
    """Returns {metric: {group: value}} for the first window, without the values that are withheld."""
    return {
        name: {group: value for group, value in zip(table.groups, result.value[0], strict=True) if not np.isnan(value)}
        for name, result in table.results.items()
    }


def assert_agrees(table, expected):
    """Asserts that the same values are defined and that they are equal, and returns the metrics that had a value."""
    # A guard also takes a group out of the running for reference, which the other libraries cannot know.
    reasons = Reason.SELECTIVE_OUTCOMES, Reason.NO_OUTCOMES
    guarded = {name for name, result in table.results.items() if np.isin(result.why, reasons).any()}
    found = {name: values for name, values in values_of(table).items() if name not in guarded}
    for name, values in found.items():
        assert values == pytest.approx(expected[name], rel=1e-9, abs=1e-10), name
    return {name for name, values in found.items() if values}


def check_binary(seed):
    rng, rows, keys, sampling, reference = setting(seed)
    rows["stratum"] = rng.choice(["x", "y", "z"], len(rows))
    rows["prediction"] = coin(rng, rows.group + rows.stratum)
    rows["outcome"] = sometimes_unknown(rng, coin(rng, rows.group + rows.prediction.astype(str)))
    rows["decision"] = sometimes_unknown(rng, coin(rng, rows.group + rows.prediction.astype(str)))
    rows["score"] = sometimes_unknown(rng, rng.random(len(rows)))
    keys["attributes"]["g"]["population"] = POPULATION
    columns = {"score": "score", "decision": "decision", **sampling}
    model = reporting_all(configured(columns, outcomes=OUTCOMES, control="stratum", **keys))
    (table,) = assessed(counted(rows, model), model).tables
    expected = oracle.binary_metrics(rows, favorable=keys["favorable"], reference=reference, population=POPULATION)
    return assert_agrees(table, expected)


def check_regression(seed):
    rng, rows, keys, sampling, reference = setting(seed)
    rows["prediction"] = rng.normal(100, 20, len(rows)) + 10 * coin(rng, rows.group)
    rows["outcome"] = sometimes_unknown(rng, rows.prediction - rng.lognormal(1, 1, len(rows)) + 4)
    model = reporting_all(configured(sampling, task="regression", outcomes=NUMBERS, **keys))
    (table,) = assessed(counted(rows, model), model).tables
    return assert_agrees(table, oracle.regression_metrics(rows, favorable=keys["favorable"], reference=reference))


def check_distributions(seed):
    rng = np.random.default_rng(seed)
    now, then = people(rng, 500).assign(prediction=1), people(rng, 300)
    now["value"] = rng.integers(0, 3, len(now)) + coin(rng, now.group)
    then["value"] = rng.integers(1, 5, len(then))
    baseline = {"since": "2020-01-01", "until": "2020-02-01"}
    model = configured(features=["f"], baseline=baseline, windows=["30d"])

    def histograms(rows, *scopes):
        columns = {"g": {"group": rows.group}, "f": {"level": rows.value}, "": {}}
        ones = np.zeros(len(rows), int), np.ones((len(rows), 1))
        return {
            (Aggregation(AggregationKind.FEATURE, g, f), ""): bucket_counts_from(columns[g] | columns[f], *ones)
            for g, f in scopes
        }

    feature_counts = FeatureCounts(
        0,
        histograms(now, ("g", "f"), ("", "f")),
        {"30d": (0, 1)},
        histograms(then, ("g", ""), ("", "f")),
        frozenset(),
    )
    tables = assessed(replace(counted(now, model), feature_counts=feature_counts), model).tables
    found = {
        (table.scope, name): values[""]
        for table in tables
        if not table.attribute_counts
        for name, values in values_of(table).items()
    }
    assert found == pytest.approx(
        {
            (Scope("g", feature="f"), "proxy_strength"): oracle.proxy_strength(now.group, now.value),
            (Scope("", feature="f"), "population_shift"): oracle.population_shift(now.value, then.value),
            (Scope("g"), "population_shift"): oracle.population_shift(now.group, then.group),
            (Scope("g"), "unseen_group_share"): oracle.unseen_group_share(now.group, then.group),
        }
    )
    return {name for _, name in found}


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize("check", [check_binary, check_regression, check_distributions])
def test_metrics_agree_with_other_libraries(check, seed):
    assert check(seed)


def test_every_metric_in_the_catalogue_is_checked_against_another_library():
    """People and worsening have tests of their own, since they read more than one set of counts."""
    others = {name for name in CATALOGUE if name == "people" or name.endswith("_worsening")}
    assert check_binary(4) | check_regression(4) | check_distributions(4) == set(CATALOGUE) - others


@pytest.mark.parametrize("seed", [0, 2, 4, 6, 8, 14])
def test_multiclass_metrics_agree_for_each_class_against_the_rest(seed):
    rng, rows, keys, sampling, reference = setting(seed)
    rows["prediction"] = rng.choice(["cat", "dog", "eel"], len(rows))
    guess = rng.choice(["cat", "dog", "eel", "fox"], len(rows))
    rows["outcome"] = sometimes_unknown(rng, rows.prediction.where(coin(rng, rows.group) == 1, guess))
    model = reporting_all(configured(sampling, task="multiclass", outcomes=NUMBERS, **keys))
    tables = assessed(counted(rows, model), model).tables
    expected = oracle.multiclass_metrics(rows, reference=reference)
    assert [table.scope.class_ for table in tables] == list(expected)
    for table in tables:
        assert assert_agrees(table, expected[table.scope.class_])


@pytest.mark.parametrize("seed", range(4))
def test_the_worst_group_has_fairlearns_summary_values(seed):
    rng = np.random.default_rng(seed)
    rows = pd.DataFrame({"group": rng.choice(list("abcd"), 1500)})
    rows["prediction"] = coin(rng, rows.group)
    rows["outcome"] = rng.integers(0, 2, len(rows))
    model = configured(outcomes=OUTCOMES)
    found = values_of(assessed(counted(rows, model), model).tables[0])
    for name, worst, peer in (
        ("disparate_impact", min, fairlearn.demographic_parity_ratio),
        ("demographic_parity_gap", max, fairlearn.demographic_parity_difference),
        ("equal_opportunity_gap", max, fairlearn.equal_opportunity_difference),
        ("equalized_odds_gap", max, fairlearn.equalized_odds_difference),
    ):
        expected = peer(rows.outcome, rows.prediction, sensitive_features=rows.group)
        assert worst(found[name].values()) == pytest.approx(expected)


def rows_from_cells(*cells):
    """Returns the rows of some cells, each given as (group, stratum, favorable predictions, all predictions)."""
    rows = [(group, stratum, int(i < k)) for group, stratum, k, n in cells for i in range(n)]
    return pd.DataFrame(rows, columns=["group", "stratum", "prediction"])


@pytest.mark.parametrize("favored", [0, 1, 17, 40])
def test_intervals_of_rates_and_gaps_are_wilsons_and_newcombes(favored):
    model = configured(attributes={"g": {"reference": "b"}})
    rows = rows_from_cells(("a", "", favored, 40), ("b", "", 55, 90))
    results = assessed(counted(rows, model), model).tables[0].results
    rate, gap = (np.array(results[n].interval())[:, 0, 0] for n in ("favorable_rate", "demographic_parity_gap"))
    assert rate == pytest.approx(proportion_confint(favored, 40, method="wilson"))
    assert gap == pytest.approx(confint_proportions_2indep(55, 90, favored, 40, method="newcomb"))


def test_the_interval_of_a_mean_is_students():
    rows = pd.DataFrame({"group": "a", "prediction": np.random.default_rng(0).normal(size=30)})
    model = configured(task="regression")
    bounds = assessed(counted(rows, model), model).tables[0].results["mean_prediction"].interval()
    assert np.ravel(bounds) == pytest.approx(DescrStatsW(rows.prediction).tconfint_mean(), abs=1e-4)


def test_on_simpsons_paradox_only_the_plain_ratio_is_past_the_limit():
    rows = rows_from_cells(
        ("a", "easy", 640, 800), ("a", "hard", 40, 200), ("b", "easy", 164, 200), ("b", "hard", 168, 800)
    )
    rules = [{"metric": name, "min": 0.8} for name in ("disparate_impact", "conditional_disparate_impact")]
    model = configured(control="stratum", rules=rules)
    evaluation = assessed(counted(rows, model), model)
    assert [(f.rule.metric, f.group, f.significant) for f in findings(evaluation.verdicts)] == [
        ("disparate_impact", "b", True)
    ]
    assert values_of(evaluation.tables[0])["conditional_disparate_impact"] == {
        "a": pytest.approx((0.8 + 0.2) / (0.82 + 0.21)),
        "b": 1,
    }

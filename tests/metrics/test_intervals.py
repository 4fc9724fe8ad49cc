"""Checks that intervals cover the truth, with quick versions of the simulations in benchmarks/alarms/intervals.py."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.alarms import intervals
from benchmarks.alarms.rows import counted
from benchmarks.alarms.world import OUTCOMES, assessed, configured, group_name
from exporter.core.counts import Measure
from exporter.metrics.intervals import Mean, z_score


@pytest.mark.parametrize("sampled", [False, True])
@pytest.mark.parametrize("named", [False, True])
@pytest.mark.parametrize("groups", [2, 10, 30])
def test_intervals_cover_and_a_fair_model_is_seldom_found_unfair(groups, named, sampled):
    rng, reference = np.random.default_rng(0), group_name(groups - 1) if named else None
    for fair in (True, False):
        coverage = intervals.coverage(rng, groups, reference, 6000 // groups, fair=fair, sampled=sampled)
        assert {"disparate_impact", "accuracy_gap"} <= set(coverage)
        assert min(coverage.values()) >= 0.93
    assert intervals.significant_findings(rng, groups, reference, 300) <= 0.05


def test_a_sampled_log_gives_the_full_logs_metrics_within_its_intervals():
    """The sampled log keeps every flagged row, and a tenth of the rest."""
    rng, size = np.random.default_rng(0), 60_000
    rows = pd.DataFrame({"group": rng.choice(["a", "b"], size), "outcome": (rng.random(size) < 0.02).astype(int)})
    flag_rate = np.where(rows.outcome, 0.5, np.where(rows.group == "a", 0.012, 0.004))
    rows["prediction"] = (rng.random(size) < flag_rate).astype(int)
    rows["weight"] = np.where(rows.prediction, 1, 10)
    keys = {"favorable": "negative", "outcomes": OUTCOMES, "attributes": {"g": {"reference": "b"}}}
    plain, sampled = configured(**keys), configured({"sample_rate": {1: 1, 0: 0.1}}, **keys)
    truth = assessed(counted(rows.drop(columns="weight"), plain), plain).tables[0].results
    inside = {name: [] for name, result in truth.items() if result.bounds}
    for _ in range(40):
        log = rows[rng.random(size) < 1 / rows.weight]
        found = assessed(counted(log, sampled), sampled).tables[0].results
        for name, hits in inside.items():
            lower, upper = found[name].interval()
            hits.append(lower[0, 0] <= truth[name].value[0, 0] <= upper[0, 0])
    assert len(inside) > 15
    assert {name for name, hits in inside.items() if np.mean(hits) < 0.87} == set()
    unweighted = assessed(counted(log.drop(columns="weight"), plain), plain).tables[0].results
    assert unweighted["selection_rate"].value[0, 0] > 5 * truth["selection_rate"].value[0, 0]


@pytest.mark.parametrize("size", [2, 3, 4, 5, 8, 15, 29, 30, 100])
@pytest.mark.parametrize("tail", [0.025, 0.0005])
def test_a_means_interval_uses_students_quantile_at_every_size(size, tail):
    one, rows = np.ones(1), np.full(1, float(size))
    _, upper = Mean(0 * one, one, rows, rows, rows).bounds(z_score(tail))
    assert upper == pytest.approx(stats.t.isf(tail, size - 1), rel=1e-3)


def test_rows_stand_in_for_absent_weights_and_for_no_other_sum():
    measures = (Measure.ROWS, Measure.SCORE)
    assert [measure.index_in(measures) for measure in (Measure.WEIGHT, Measure.WEIGHT_2, Measure.SCORE)] == [0, 0, 1]
    with pytest.raises(ValueError, match="not in"):
        Measure.ERROR.index_in(measures)

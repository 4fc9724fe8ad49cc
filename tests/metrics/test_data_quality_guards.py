"""The guards withhold metrics that unusable rows or selective outcomes would bias, and leave the others."""

import numpy as np
import pytest

from benchmarks.alarms import outcomes
from benchmarks.alarms.world import OUTCOMES, assessed, configured, counts_of
from exporter.core.counts import UNKNOWN, UNLISTED, Cell
from exporter.metrics.results import Reason
from tests.stores import DAY, NOW


def results(groups, *, favorable="positive", min_group_size=30, **options):
    """Returns the results for groups that are each given as [the refused, the approved].

    Each side lists its rows with a bad, a good and an unknown outcome, and perhaps those with an unusable one.
    """
    flip = favorable == "negative"
    cells = {
        Cell(group, "", approved ^ flip, outcome): np.array([rows])
        for group, sides in groups.items()
        for approved, side in enumerate(sides)
        for outcome, rows in zip((0 ^ flip, 1 ^ flip, UNKNOWN, UNLISTED), side, strict=False)
    }
    model = configured(outcomes=OUTCOMES | options, favorable=favorable, min_group_size=min_group_size)
    return assessed(counts_of(cells), model).tables[0].results


def why(found, metric="equal_opportunity_gap"):
    return [Reason(reason) for reason in found[metric].why[0]]


ONLY_APPROVED = {"a": [(0, 0, 300), (20, 100, 0)], "b": [(0, 0, 100), (30, 200, 0)]}


@pytest.mark.parametrize("favorable", ["positive", "negative"])
def test_outcomes_of_approved_people_alone_withhold_metrics_that_need_both_predictions(favorable):
    found = results(ONLY_APPROVED, favorable=favorable)
    for metric in ("equal_opportunity_gap", "accuracy", "base_rate_gap", "true_positive_rate", "bias_amplification"):
        assert why(found, metric) == [Reason.SELECTIVE_OUTCOMES] * 2
    assert why(found, "disparate_impact") == why(found, "outcome_coverage") == [Reason.NONE] * 2
    assert (why(found, "precision") == [Reason.NONE] * 2) == (favorable == "positive")


def test_declaring_that_only_approved_people_have_outcomes_changes_the_reason():
    assert why(results(ONLY_APPROVED, observed_when="favorable")) == [Reason.OUTCOMES_NOT_OBSERVED] * 2


def test_too_few_refusals_to_prove_selective_outcomes_still_give_no_gap_of_zero():
    few = {"a": [(0, 0, 1), (5, 40, 0)], "b": [(0, 0, 1), (5, 40, 0)]}
    assert why(results(few)) == [Reason.NO_OUTCOMES] * 2


def test_a_small_group_is_withheld_when_everyones_outcomes_are_selective():
    groups = {"a": [(40, 10, 950), (200, 800, 0)], "b": [(2, 1, 2), (10, 40, 0)]}
    assert why(results(groups), "accuracy") == [Reason.SELECTIVE_OUTCOMES] * 2


def test_coverage_that_differs_by_group_alone_is_not_selective():
    groups = {"a": [(700, 200, 8100), (20, 80, 900)], "b": [(700, 300, 0), (1000, 8000, 0)]}
    assert why(results(groups)) == [Reason.NONE] * 2


@pytest.mark.parametrize("refused", [(300, 0, 0), (0, 300, 0)], ids=["stored as defaults", "never charged back"])
def test_refusals_with_one_outcome_withhold_what_reads_them(refused):
    found = results({"a": [refused, (20, 100, 0)], "b": [refused, (30, 200, 0)]})
    assert why(found) == [Reason.OUTCOMES_FOLLOW_PREDICTIONS] * 2
    assert why(found, "precision") == [Reason.NONE] * 2


def test_a_representative_sample_is_weighted_and_has_a_wider_interval():
    whole = {"a": [(1000, 1000, 0), (200, 1000, 0)], "b": [(1000, 200, 0), (200, 1800, 0)]}
    sample = {"a": [(50, 50, 1900), (200, 1000, 0)], "b": [(50, 10, 1140), (200, 1800, 0)]}
    assert why(results(sample)) == [Reason.SELECTIVE_OUTCOMES] * 2
    full, weighted = results(whole), results(sample, representative=True, observed_when="favorable")
    assert weighted["equal_opportunity_gap"].value[0].tolist() == [0.4, 0]
    widths = [np.ptp(found["equal_opportunity_gap"].interval(), axis=0)[0, 0] for found in (full, weighted)]
    assert widths[1] > 2 * widths[0]


def test_weights_make_up_neither_for_no_outcomes_nor_for_a_handful():
    groups = {"a": [(0, 0, 300), (20, 100, 0)], "b": [(3, 0, 100), (30, 200, 0)]}
    assert why(results(groups, representative=True), "accuracy") == [Reason.SELECTIVE_OUTCOMES, Reason.SMALL_GROUP]


def test_over_a_tenth_of_unusable_labels_withholds_that_groups_outcome_metrics():
    found = results({"a": [(20, 20, 0, 11), (20, 29, 0)], "b": [(20, 20, 0, 10), (20, 30, 0)]})
    assert why(found, "accuracy") == [Reason.UNUSABLE_ROWS, Reason.NONE]
    assert why(found, "selection_rate") == [Reason.NONE] * 2


@pytest.mark.parametrize("name", ["Complete", "70% known, at random", "40% known in some groups and 90% in others"])
def test_honest_outcomes_are_not_withheld(name):
    guarded, gaps = outcomes.gaps_read(np.random.default_rng(0), name, 13)
    assert guarded <= 0.01
    assert gaps.mean() == pytest.approx(outcomes.TRUE_GAP, abs=0.03)


def test_outcomes_of_approved_people_alone_never_give_a_gap():
    assert outcomes.gaps_read(np.random.default_rng(0), "Only for approved people", 13)[1].size == 0


@pytest.mark.parametrize("favorable", ["positive", "negative"])
@pytest.mark.parametrize("approved", [(10, 60, 0), (0, 60, 0)])
def test_a_few_refusals_that_are_all_stored_as_bad_give_no_gap_of_zero(favorable, approved):
    found = results({"a": [(3, 0, 0), approved], "b": [(40, 0, 0), approved]}, favorable=favorable)
    for metric in ("equal_opportunity_gap", "accuracy_gap", "accuracy"):
        assert why(found, metric) == [Reason.OUTCOMES_FOLLOW_PREDICTIONS] * 2
    handful = results({"a": [(1, 0, 0), approved], "b": [(2, 0, 0), approved]}, favorable=favorable)
    assert why(handful) == [Reason.OUTCOMES_FOLLOW_PREDICTIONS] * 2
    assert why(found, "disparate_impact") == [Reason.NONE] * 2


def test_each_equalized_odds_gap_is_the_distance_to_the_reference_that_it_names():
    rates = {"a": (0.9, 0.1), "b": (0.85, 0.5), "c": (0.8, 0.15)}
    groups = {
        name: [(1000 - 1000 * fpr, 1000 - 1000 * tpr, 0), (1000 * fpr, 1000 * tpr, 0)]
        for name, (tpr, fpr) in rates.items()
    }
    result = results(groups)["equalized_odds_gap"]
    assert (result.reference.tolist(), result.value[0].tolist()) == ([0], pytest.approx([0, 0.4, 0.1]))


@pytest.mark.parametrize(
    ("recorded", "options", "reason"),
    [
        ("above a cut-off", {}, "selective_outcomes"),
        ("above a cut-off", {"observed_when": "favorable"}, "outcomes_not_observed"),
        ("at random", {}, None),
    ],
)
def test_a_regressions_errors_are_withheld_where_its_outcomes_depend_on_its_predictions(
    sqlite, recorded, options, reason
):
    rng, rows = np.random.default_rng(0), []
    for group, cut_off in (("f", 105), ("m", 90)):
        predictions = rng.normal(100, 15, 3000)
        outcomes = predictions + rng.normal(0, 10, 3000)
        known = (outcomes if recorded == "above a cut-off" else rng.permutation(outcomes)) > cut_off
        recorded_outcomes = np.where(known, outcomes, None).tolist()
        rows += [
            (0, int(NOW - DAY), group, *pair) for pair in zip(predictions.tolist(), recorded_outcomes, strict=True)
        ]
    sqlite.create("predictions", {"id": "int", "ts": "int", "g": "text", "pred": "float", "label": "float"}, rows)
    for group in sqlite.groups(
        {"task": "regression", "predictions": {"id": None}, "outcomes": {"favorable": None, **options}}
    ).values():
        assert [group["withheld"].get(name) for name in ("mean_error_gap", "mean_absolute_error")] == [reason] * 2
        assert group["mean_prediction_gap"] is not None

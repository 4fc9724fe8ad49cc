"""Widening, the loop signals and the versions."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.alarms.world import MONTH, OUTCOMES, bucket_counts_of, configured, counts_of, group_name, watch, yes_no
from exporter.alarms.episodes import Alarms
from exporter.alarms.evaluation import evaluate
from exporter.analysis.backfill import counts_held_at
from exporter.core.counts import Aggregation, AggregationKind, Cell
from exporter.daemon.publisher import Publisher
from exporter.prometheus.gauges import ALARM_GAUGES
from tests.servers.command import Scrape

MODEL = configured()
ROWS = np.full((MONTH, 2), 1000)


def lines(*ends):
    """[hour, group], from each group's first and last value."""
    return np.column_stack([np.linspace(first, last, MONTH) for first, last in ends])


def noisy(rates, rows=ROWS):
    rng = np.random.default_rng(0)
    total = rng.poisson(rows)
    return counts_of(yes_no(rng.binomial(total, rates), total))


def last(counts, model=MODEL, look=MONTH):
    return next(watch(counts, model, [look]))[1]


def widening(evaluation):
    return {subject.group: holds for subject, holds in evaluation.widening.items()}


def holding(evaluation):
    assert evaluation.signals
    return {(signal.name, signal.group or None) for signal in evaluation.signals if signal.holds}


def test_the_favored_side_of_a_named_reference_widens_only_under_a_limit_on_that_side():
    counts = noisy(lines((0.51, 0.6), (0.5, 0.5)))
    for limits, expected in (({"min": 0.8}, False), ({"min": 0.8, "max": 1.25}, True)):
        model = configured(rules=[{"metric": "disparate_impact", **limits}], attributes={"g": {"reference": "g01"}})
        assert widening(last(counts, model))["g00"] is expected


def test_a_ratio_widens_while_all_approvals_collapse():
    evaluation = last(noisy(lines((0.5, 0.1), (0.5, 0.1)) * lines((0.95, 0.8), (1, 1))))
    assert widening(evaluation)["g00"]
    assert holding(evaluation) == {("favorable_rate_collapsing", None)}


def test_a_significant_ripple_is_not_widening():
    assert not widening(last(noisy(lines((0.49, 0.48), (0.5, 0.5)), 1000 * ROWS)))["g00"]


def test_trends_are_absent_until_there_is_a_week_to_test():
    counts = noisy(lines((0.5, 0.5), (0.5, 0.5)))
    early, later = (last(counts, look=24 * days) for days in (6, 7))
    assert (early.widening, early.signals) == ({}, ())
    assert (widening(later), holding(later)) == ({"g00": False, "g01": False}, set())


def test_a_falling_share_is_signalled_for_that_group():
    counts = noisy(lines((0.5, 0.5), (0.5, 0.5)), lines((200, 120), (800, 800)))
    assert holding(last(counts)) == {("group_share_falling", "g00")}


@pytest.mark.parametrize("favorable", ["positive", "negative"])
def test_diverging_base_rates_are_signalled_for_the_group_that_loses(favorable):
    rng, cells = np.random.default_rng(0), {}
    for prediction in (0, 1):
        good = rng.binomial(ROWS, lines((0.6, 0.5), (0.6, 0.6)))
        for cell, rows in yes_no(good, ROWS).items():
            outcome = cell.prediction if favorable == "positive" else 1 - cell.prediction
            cells[Cell(cell.group, "", prediction, outcome)] = rows
    model = configured({"person": False}, outcomes=OUTCOMES, favorable=favorable)
    assert holding(last(counts_of(cells), model)) == {("base_rates_diverging", "g00")}


def versioned(*ratios):
    """Each version in turn serves an equal part of the month. Their names sort against their order."""
    version = np.arange(MONTH) * len(ratios) // MONTH
    cells = yes_no(np.column_stack([500 * np.array(ratios)[version], np.full(MONTH, 500)]), ROWS)
    by_version = {
        cell._replace(level=f"v{9 - v}"): rows * (version == v) for cell, rows in cells.items() for v in set(version)
    }
    counts = counts_of(cells)
    counts = replace(
        counts,
        by_aggregation=counts.by_aggregation
        | {(Aggregation(AggregationKind.VERSIONS, "g"), ""): bucket_counts_of(by_version)},
    )
    return last(counts, configured({"version": "version", "person": False}))


def test_remembering_trends_between_steps_changes_no_answer():
    """A third group arrives in the middle of a day, and becomes large enough to judge some hours later."""
    rows = np.column_stack([ROWS, np.where(np.arange(MONTH) > 485, 4, 0)])
    counts, trend_cache, answers = noisy(lines((0.5, 0.3), (0.5, 0.5), (0.5, 0.5)), rows), {}, set()
    for look, afresh, _ in watch(counts, MODEL, range(24, MONTH, 7)):
        now = look * counts.width
        remembered, _ = evaluate(
            counts_held_at(counts, MODEL, now), MODEL.spec, MODEL.rules, Alarms(), now, trend_cache
        )
        assert (remembered.widening, remembered.signals) == (afresh.widening, afresh.signals)
        answers.add(tuple(afresh.widening.values()))
    assert {(), (False, False), (True, False), (True, False, False)} <= answers


def test_only_the_five_most_recent_versions_are_exported():
    evaluation = versioned(0.5, 0.98, 0.96, 0.94, 0.92, 0.9)
    publisher = Publisher()
    publisher.post_evaluation(evaluation)
    scrape = Scrape(publisher.exposition().decode())
    assert all(scrape.select(f"fairness_{name}") for name in ALARM_GAUGES if name.startswith(("version", "feed")))

    def series(name, **labels):
        samples = scrape.select(f"fairness_{name}", attribute="g", group=group_name(0), **labels)
        return {sample.labels["version"]: sample.value for sample in samples}

    impact = series("version_disparate_impact")
    assert impact == {"v8": 0.98, "v7": 0.96, "v6": 0.94, "v5": 0.92, "v4": 0.9}
    assert series("version_predictions") == dict.fromkeys(impact, 120_000)
    lower, upper = (series("version_disparate_impact_bound", side=side) for side in ("lower", "upper"))
    assert all(lower[version] < value < upper[version] for version, value in impact.items())


@pytest.mark.parametrize(
    ("ratios", "grows"),
    [
        ((0.95, 0.91, 0.87, 0.83), True),
        ((0.83, 0.87, 0.91, 0.95), False),
        ((0.7, 1.0), False),
        ((0.7, 0.7, 0.69), False),
    ],
)
def test_a_gap_that_grows_across_versions_is_signalled(ratios, grows):
    found = {group for signal, group in holding(versioned(*ratios)) if signal == "gap_grows_across_versions"}
    assert found == ({"g00"} if grows else set())

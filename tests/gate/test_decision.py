"""The gate's checks, its bootstrap and its change points, on samples with known rates."""

from dataclasses import replace

import numpy as np
import pytest

from exporter.alarms.rules import Acceptance, Rule
from exporter.gate.change_point import last_change
from exporter.gate.decision import GateCheck, decide
from exporter.gate.paired_counts import PairedCounts, Sample, replicate_metric
from exporter.gate.performance import is_gated
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.metric_kinds import Count
from exporter.metrics.spec import AttributeSpec, ModelSpec, Requirement

SPEC = ModelSpec(model="m", attributes=(AttributeSpec("g"),), provides=frozenset(Requirement), windows={"30d": 1})


def rule(metric, **limits):
    return Rule(metric=metric, window="30d", attributes=("g",), **limits)


IMPACT = rule("disparate_impact", min=0.8)


def sample(size=2000, weight=1.0, **rates):
    """Returns `size` rows for each group, with its (live, candidate) rates. Both models rank the rows alike."""
    rank, index = np.tile(np.arange(size) / size, len(rates)), np.arange(len(rates)).repeat(size)
    live, candidate = (rank < np.array(list(rates.values()))[index].T).astype(int)
    label = (np.random.default_rng(0).random(len(rank)) > rank).astype(int)
    groups = {"g": (list(rates), index)}
    return Sample(groups=groups, live=live, candidate=candidate, label=label, weight=np.full(len(rank), weight))


def repeated(rows, times):
    """Returns the sample in which each of these rows is a person who is scored so many times."""
    person = np.tile(np.arange(len(rows)), times)
    groups = {name: (names, index[person]) for name, (names, index) in rows.groups.items()}
    columns = {name: getattr(rows, name)[person] for name in ("live", "candidate", "label", "weight")}
    return Sample(groups=groups, person=person, **columns)


def decision(recent, labelled=None, rules=(), max_accuracy_loss=0.5, **options):
    options |= {"target": "disparate_impact", "max_accuracy_loss": max_accuracy_loss}
    return decide(recent, labelled or recent, SPEC, [IMPACT, *rules], **options)


def failed(*arguments, **options):
    """Returns the checks that the candidate fails."""
    return {failure.check for failure in decision(*arguments, **options).failures}


def test_a_candidate_that_mends_the_breach_is_accepted():
    result = decision(sample(a=(0.6, 0.55), b=(0.4, 0.5)))
    assert result.accepted
    assert result.live.summary()["disparate_impact"] == pytest.approx(0.4 / 0.6)
    assert result.candidate.summary()["disparate_impact"] == pytest.approx(0.5 / 0.55)


@pytest.mark.parametrize("breached_groups", [(), {("g", "b")}])
def test_nothing_is_accepted_where_the_live_model_does_not_fail(breached_groups):
    [failure] = decision(sample(a=(0.6, 0.55), b=(0.51, 0.55)), breached_groups=breached_groups).failures
    assert failure.check is GateCheck.LIVE_FAILS
    assert failure.reason.startswith("the live model does not fail on the 4,000 recent rows judged")


def test_a_better_candidate_must_also_meet_the_limit():
    assert failed(sample(a=(0.6, 0.6), b=(0.3, 0.45))) == {GateCheck.MEETS_LIMIT}


def test_an_estimate_just_within_the_limit_needs_enough_rows():
    rates = {"a": (0.6, 0.6), "b": (0.3, 0.49)}
    assert failed(sample(100, **rates)) == {GateCheck.MEETS_LIMIT}
    assert failed(sample(5000, **rates)) == set()


def test_two_changed_predictions_are_not_significantly_better():
    assert failed(sample(10_000, a=(0.6, 0.6), b=(0.4799, 0.4801))) == {GateCheck.BETTER}


def test_pairing_shows_a_gain_that_is_far_smaller_than_either_interval():
    result = decision(sample(4000, a=(0.6, 0.6), b=(0.478, 0.486)))
    assert result.accepted
    _, upper = result.live.evaluation.tables[0].results["disparate_impact"].interval()
    assert upper[0, 1] > result.candidate.summary()["disparate_impact"]


def test_heavy_rows_are_no_more_evidence_than_light_ones():
    assert failed(sample(10_000, weight=100.0, a=(0.6, 0.6), b=(0.4799, 0.4801))) == {GateCheck.BETTER}


def test_a_group_that_was_not_in_breach_may_not_be_pushed_past_the_limit():
    assert failed(sample(a=(0.6, 0.6), b=(0.4, 0.55), c=(0.55, 0.47))) == {GateCheck.NO_RULE_WORSE}


def test_the_best_off_group_may_not_become_the_worst_off():
    assert GateCheck.NO_RULE_WORSE in failed(sample(a=(0.6, 0.4), b=(0.4, 0.6)))


@pytest.mark.parametrize(
    ("rates", "expected"),
    [((0.4, 0.3), {GateCheck.NO_RULE_WORSE}), ((0.4, 0.4), set()), ((0.3, 0.4), set()), ((0.6, 0.57), set())],
)
def test_a_rule_on_outcomes_may_not_get_worse_and_end_past_its_limit_even_if_already_missed(rates, expected):
    recent, labelled = sample(a=(0.6, 0.55), b=(0.4, 0.5)), sample(a=(0.6, 0.6), b=rates)
    assert failed(recent, labelled, [rule("equal_opportunity_gap", max=0.1)]) == expected


def test_accuracy_is_judged_on_the_labelled_rows():
    recent, labelled = sample(a=(0.6, 0.55), b=(0.4, 0.5)), sample(a=(0.5, 0.9), b=(0.5, 0.9))
    assert failed(recent, max_accuracy_loss=0.03) == set()
    assert failed(recent, labelled, max_accuracy_loss=0.03) == {GateCheck.ACCURACY}


def test_groups_that_are_too_small_are_neither_judged_nor_named():
    result = decision(sample(20, a=(0.6, 0.55), b=(0.3, 0.55)))
    assert [failure.check for failure in result.failures] == [GateCheck.JUDGED]
    assert result.live.evaluation.tables[0].groups == ("(rare)",)
    assert failed(sample(a=(0.6, 0.55), b=(0.4, 0.5)), breached_groups={("g", "c")}) == {GateCheck.JUDGED}


def test_an_equally_good_candidate_is_seldom_called_worse_among_many_small_groups():
    rng, index, called_worse = np.random.default_rng(0), np.arange(12).repeat(60), 0
    for _ in range(30):
        live, candidate, label = rng.integers(2, size=(3, len(index)))
        groups = {"g": ([f"g{i}" for i in range(12)], index)}
        rows = Sample(groups=groups, live=live, candidate=candidate, label=label, weight=np.ones(len(index)))
        called_worse += GateCheck.NO_RULE_WORSE in failed(rows)
    assert called_worse <= 2


def test_the_replicates_vary_as_much_as_a_bootstrap_of_weighted_rows():
    rng, rows = np.random.default_rng(1), sample(a=(0.6, 0.55), b=(0.4, 0.5))
    rows.weight[:] = rng.choice([1, 10], len(rows), p=[0.8, 0.2])
    in_b, gains = rows.groups["g"][1] == 1, []
    for _ in range(1000):
        weight = rows.weight * rng.poisson(size=len(rows))
        before, after = (
            np.average(p[in_b], weights=weight[in_b]) / np.average(p[~in_b], weights=weight[~in_b])
            for p in (rows.live, rows.candidate)
        )
        gains.append(after - before)
    counts = PairedCounts.of("g", rows, rows, 30)
    live, candidate = (v[:, 1] for v in replicate_metric(counts, SPEC, "disparate_impact"))
    assert np.mean(candidate - live) == pytest.approx(np.mean(gains), abs=0.005)
    assert np.std(candidate - live) == pytest.approx(np.std(gains), rel=0.1)


@pytest.mark.parametrize(
    "metric", [name for name, metric in CATALOGUE.items() if is_gated(rule(name)) and not isinstance(metric, Count)]
)
def test_the_replicates_of_every_gated_metric_centre_on_its_estimate(metric):
    rows, spec = sample(a=(0.6, 0.55), b=(0.4, 0.5)), replace(SPEC, requested=frozenset({metric}))
    counts = PairedCounts.of("g", rows, rows, 30)
    for contender, values in zip(("live", "candidate"), replicate_metric(counts, spec, metric), strict=True):
        estimate = counts.measured(spec, contender, {metric}).results[metric].value[0]
        assert np.median(values[:, 1]) == pytest.approx(estimate[1], rel=0.02, abs=0.015)


@pytest.mark.parametrize(
    ("rates", "expected"),
    [([0.5, 0.5, 0.5], -np.inf), ([0.5, 0.5, 0.35], 19_000), ([0.5, 0.3, 0.5], 19_000), ([0.3, 0.5, 0.5], 10_000)],
)
def test_the_last_change_in_a_disparity_is_found(rates, expected):
    rng, time = np.random.default_rng(2), np.arange(22_000.0)
    index = rng.integers(2, size=len(time))
    live = (rng.random(len(time)) < np.where(index, np.repeat(rates, [10_000, 9000, 3000]), 0.6)).astype(int)
    rows = Sample(groups={"g": ("ab", index)}, live=live, candidate=live, label=live, weight=np.ones(len(time)))
    assert last_change(rows, time, ["g"]) == pytest.approx(expected, abs=600)


def test_200_people_scored_30_times_give_no_more_confidence_than_200_rows():
    once = sample(100, a=(0.6, 0.6), b=(0.3, 0.49))
    panel = repeated(once, 30)
    assert failed(replace(panel, person=None)) == set()
    assert failed(panel) == failed(once) == {GateCheck.MEETS_LIMIT}
    assert "6,000 recent rows of 200 people are too few" in decision(panel).failures[0].reason

    of_once, of_panel = (PairedCounts.of("g", rows, rows, 30) for rows in (once, panel))
    for metric in ("disparate_impact", "equal_opportunity_gap"):
        expected, found = (
            counts.measured(SPEC, "candidate", {metric}).results[metric].interval() for counts in (of_once, of_panel)
        )
        assert np.array(found) == pytest.approx(np.array(expected), abs=1e-6, nan_ok=True)
        expected, found = (np.array(replicate_metric(counts, SPEC, metric)) for counts in (of_once, of_panel))
        assert found.std(axis=1) == pytest.approx(expected.std(axis=1), rel=0.05)


@pytest.mark.parametrize(("people", "groups"), [(29, ("(rare)",)), (30, ("a", "b"))])
def test_min_group_size_counts_people(people, groups):
    rows, rng = repeated(sample(people, a=(0.6, 0.55), b=(0.3, 0.55)), 49), np.random.default_rng(0)
    rows.candidate[:] = rng.integers(2, size=len(rows))  # so that each person is spread over several cells
    result = decision(rows)
    for performance in (result.live, result.candidate):
        [verdict] = performance.evaluation.verdicts
        assert verdict.table.groups == groups
        assert verdict.judged.all() == (people == 30)


def changes_found(rate_of_b_at_end, person_is_known):
    """Returns the last change in 20 logs of 60 days, in which 600 people each stay for 20 days."""
    found, index = [], np.arange(1800) % 2
    person = np.arange(1800).repeat(20)
    time = (person // 30 + np.tile(np.arange(20), 1800)) % 60.0
    for seed in range(20):
        rate = np.where((index[person] == 1) & (time >= 50), rate_of_b_at_end, 0.6)
        live = (np.random.default_rng(seed).random(1800)[person] < rate).astype(int)
        rows = Sample(
            groups={"g": ("ab", index[person])}, live=live, candidate=live, label=live, weight=np.ones(36_000)
        )
        found.append(last_change(replace(rows, person=person) if person_is_known else rows, time, ["g"]))
    return np.array(found)


def test_the_turnover_of_repeated_people_is_no_change_but_a_real_step_is():
    assert np.isfinite(changes_found(0.6, person_is_known=False)).sum() >= 10
    assert np.isfinite(changes_found(0.6, person_is_known=True)).sum() == 0
    assert changes_found(0.3, person_is_known=True) == pytest.approx(50, abs=2)


def with_c_accepted(rows):
    """Returns the decision when group c has a limit of 0.35."""
    acceptance = Acceptance(attribute="g", group="c", min=0.35, reason="Known", by="Committee", until=1)
    rules = [replace(IMPACT, accepted=(acceptance,))]
    return decide(rows, rows, SPEC, rules, target="disparate_impact", max_accuracy_loss=0.5)


def test_an_accepted_disparity_neither_rejects_a_candidate_nor_hides_its_gain():
    rows = sample(a=(0.6, 0.6), b=(0.39, 0.54), c=(0.27, 0.24))
    assert not decision(rows).accepted
    result = with_c_accepted(rows)
    assert result.accepted
    assert [each.summary()["disparate_impact"] for each in (result.live, result.candidate)] == pytest.approx(
        [0.65, 0.9]
    )


def test_an_accepted_disparity_alone_is_nothing_to_mend():
    [failure] = with_c_accepted(sample(a=(0.6, 0.6), c=(0.24, 0.55))).failures
    assert failure.check is GateCheck.LIVE_FAILS


def test_a_candidate_may_not_take_an_accepted_disparity_past_its_own_limit():
    result = with_c_accepted(sample(a=(0.6, 0.6), b=(0.39, 0.54), c=(0.24, 0.15)))
    assert [failure.reason for failure in result.failures] == [
        "disparate_impact is 0.250 for g = c, which misses the limit of 0.35 by 0.100",
        "disparate_impact gets significantly worse, from 0.400 to 0.250 for g = c, and ends past its limit of 0.35",
    ]
    assert result.candidate.summary()["disparate_impact"] == pytest.approx(0.25)


def test_a_group_in_breach_of_its_own_limit_is_judged_against_that_limit():
    result = with_c_accepted(sample(a=(0.6, 0.6), c=(0.15, 0.36)))
    assert result.accepted
    assert result.candidate.summary()["disparate_impact"] == pytest.approx(0.6)

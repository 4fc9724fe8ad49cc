"""How breaches begin, last and end. The counts have no noise, so the hours are the same on every run."""

from dataclasses import replace

import numpy as np
import pytest
from pydantic import TypeAdapter

from benchmarks.alarms.world import OUTCOMES, configured, counts_of, watch, yes_no
from exporter.alarms.episodes import Alarms, EndReason
from exporter.alarms.evaluation import evaluate, stale_evaluation
from exporter.analysis.backfill import counts_held_at
from exporter.core.counts import Cell
from exporter.core.durations import HOUR
from exporter.core.values import MISSING

MODEL = configured(windows=["2d"])
RULE = {"metric": "disparate_impact", "min": 0.8}


def hours(*stages, rows=1000):
    """From (hours, each group's favorable rate), where None means no rows."""
    rates = np.concatenate([np.tile(np.array(levels, dtype=float), (n, 1)) for n, *levels in stages])
    return counts_of(yes_no(np.rint(np.nan_to_num(rates) * rows), rows * ~np.isnan(rates)))


def story(counts, model=MODEL):
    """(hour, group, what happened)"""
    events = []
    for look, _, alarms in watch(counts, model, range(1, counts.closed + 1)):
        events += [(look, episode.subject.group, episode.end_reason) for episode in alarms.ended]
        events += [(look, e.subject.group, "began") for e in alarms.open if e.started == look * HOUR]
    return events


def at(counts, hour, model=MODEL, alarms=None):
    now = int(hour * HOUR)
    return evaluate(counts_held_at(counts, model, now), model.spec, model.rules, alarms or Alarms(), now)


BREACHED = hours((10, 0.5, 0.5), (20, 0.2, 0.5))


def test_an_episode_holds_its_evidence():
    evaluation, alarms = at(BREACHED, 13)
    (episode,) = alarms.open
    assert evaluation.breaches == alarms.open
    assert episode.subject.labels == {"metric": "disparate_impact", "window": "2d", "attribute": "g", "group": "g00"}
    assert (episode.reference, episode.value, episode.rows, episode.side) == ("g01", 0.4, 1000, "min")
    assert (episode.began, episode.started, episode.evidence_from) == (10 * HOUR, 13 * HOUR, 12 * HOUR)


def test_a_recovery_clears_a_breach_and_the_old_evidence_does_not_bring_it_back():
    counts = hours((10, 0.5, 0.5), (20, 0.2, 0.5), (30, 0.5, 0.5), (3, 0.2, 0.5))
    assert story(counts) == [(11, "g00", "began"), (31, "g00", EndReason.CLEARED), (61, "g00", "began")]


def test_a_breach_stays_latched_at_the_limit_and_lapses_a_window_after_it_was_last_confirmed():
    (began, lapsed) = story(hours((10, 0.2, 0.5), (110, 0.4, 0.5)))
    assert began == (1, "g00", "began")
    assert lapsed[2] == EndReason.LAPSED
    assert 10 + 48 < lapsed[0] <= 10 + 2 * 48


def test_recovering_against_one_reference_is_not_enough_while_another_stays_ahead():
    assert story(hours((10, 0.2, 0.6, 0.5), (20, 0.2, 0.2, 0.5))) == [(1, "g00", "began"), (11, "g01", "began")]


def test_a_tiny_group_does_not_keep_a_breach_from_clearing():
    rows = np.array([1000, 1000, 1])
    rates = np.array([[0.2, 0.5, 0]] * 20 + [[0.5, 0.5, 0]] * 20)
    rates[::2, 2] = 1
    counts = counts_of(yes_no(rates * rows, np.tile(rows, (40, 1))))
    assert story(counts, configured(windows=["2d"], min_group_size=10))[-1] == (21, "g00", EndReason.CLEARED)


@pytest.mark.parametrize("confirm", [True, False])
def test_a_breach_outlasts_an_outage_longer_than_the_window(confirm):
    model = configured(windows=["2d"], rules=[RULE | {"confirm": confirm}])
    assert story(hours((5, 0.2, 0.5), (120, None, None)), model) == [(1, "g00", "began")]


def test_a_breach_outlasts_the_loss_of_its_reference():
    assert story(hours((5, 0.2, 0.5), (120, 0.2, None))) == [(1, "g00", "began")]


def test_a_breach_is_still_shown_when_the_counts_are_stale():
    _, alarms = at(BREACHED, 20)
    assert stale_evaluation(MODEL.spec, MODEL.rules, alarms, 99 * HOUR).breaches == alarms.open != ()


def test_a_breach_ends_when_its_group_is_gone_while_others_go_on():
    assert story(hours((5, 0.2, 0.5, 0.5), (120, None, 0.5, 0.5)))[-1][1:] == ("g00", EndReason.GROUP_LEFT)


def test_evidence_from_advances_only_while_new_predictions_confirm_it_alone():
    counts = hours((20, 0.2, 0.5), (20, 0.4, 0.5))
    starts = [alarms.open[0].evidence_from / HOUR for *_, alarms in watch(counts, MODEL, range(1, 41))]
    assert starts == [*range(20), *[19] * 20]


def test_nothing_is_scanned_until_another_bucket_closes():
    _, before = at(BREACHED, 10)
    grown = replace(counts_held_at(BREACHED, MODEL, 11 * HOUR), closed=10)
    assert evaluate(grown, MODEL.spec, MODEL.rules, before, 11 * HOUR + 60)[1] == before
    assert at(BREACHED, 11, alarms=before)[1].open


@pytest.mark.parametrize("confirm", [True, False])
def test_a_continuing_breach_does_not_change_the_alarms_between_buckets(confirm):
    model = configured(windows=["2d"], rules=[RULE | {"confirm": confirm}])
    _, alarms = at(BREACHED, 20, model)
    assert alarms.open
    assert at(BREACHED, 20.5, model, alarms)[1] == alarms


def test_without_confirmation_the_estimate_decides_at_once():
    model = configured(windows=["2h"], rules=[RULE | {"confirm": False}])
    counts = hours((4, 0.5, 0.5), (4, 0.38, 0.5), (4, 0.4, 0.5), rows=50)
    assert story(counts, model) == [(6, "g00", "began"), (10, "g00", EndReason.CLEARED)]
    assert story(counts, configured(windows=["2h"])) == []


@pytest.mark.parametrize("confirm", [True, False])
def test_a_half_loaded_batch_is_neither_suspected_nor_latched(confirm):
    half_loaded = hours((1, 0.5, 0.5), (23, None, None), (1, 0.0, 0.5))
    for delay, expected in (("0s", True), ("3h", False)):
        model = configured({"complete_after": delay}, windows=["2d"], rules=[RULE | {"confirm": confirm}])
        evaluation, alarms = at(half_loaded, 26, model)
        assert evaluation.verdicts[0].judged.all()
        assert (evaluation.verdicts[0].suspected.any(), bool(alarms.open)) == (expected, expected)


@pytest.mark.parametrize(
    ("rules", "reason", "still_open"),
    [
        ([], EndReason.RULE_REMOVED, 0),
        ([RULE | {"min": 0.3}], EndReason.RULE_CHANGED, 0),
        ([RULE | {"min": 0.9}], EndReason.RULE_CHANGED, 1),
        ([RULE | {"window": "1d"}], EndReason.RULE_CHANGED, 1),
    ],
)
def test_a_change_to_the_rule_ends_its_episodes_and_says_so(rules, reason, still_open):
    _, before = at(BREACHED, 20)
    _, after = at(BREACHED, 20.5, configured(windows=["1d", "2d"], rules=rules), before)
    assert [(episode.end_reason, episode.ended) for episode in after.ended] == [(reason, 20.5 * HOUR)]
    assert [episode.started for episode in after.open] == [20.5 * HOUR] * still_open


def test_another_attribute_is_no_change_to_the_rule():
    _, before = at(BREACHED, 20)
    _, after = at(BREACHED, 21, configured(windows=["2d"], attributes=["g", "h"]), before)
    assert (after.ended, after.open[0].started) == ((), 20 * HOUR)


def test_an_episode_carries_over_to_another_bucket_width():
    _, before = at(BREACHED, 20)
    wide = replace(hours((5, 0.5, 0.5), (5, 0.2, 0.5), (1, 0.5, 0.5)), width=2 * HOUR)
    assert at(wide, 20, alarms=before)[1].open[0].started == 20 * HOUR
    assert at(wide, 22, alarms=before)[1].ended[0].end_reason == EndReason.CLEARED


def test_alarms_survive_json():
    counts = hours((10, 0.2, 0.5, 0.0), (20, 0.5, 0.5, 0.0))
    model = configured(windows=["1d"], rules=[RULE, {"metric": "unfavorable_rate_ratio", "max": 1.25}])
    *_, (_, _, alarms) = watch(counts, model, range(1, 31))
    assert all([alarms.open, alarms.cleared, alarms.widening, alarms.signals])
    adapter = TypeAdapter(Alarms)
    assert adapter.validate_json(adapter.dump_json(alarms)) == alarms


def test_a_ratio_to_a_rate_of_zero_is_confirmed_without_a_value():
    model = configured(windows=["2d"], rules=[{"metric": "unfavorable_rate_ratio", "max": 1.25}])
    (episode,) = at(hours((5, 0.9, 1.0)), 5, model)[1].open
    assert (episode.subject.group, episode.value) == ("g00", None)


def test_missing_and_rare_groups_are_never_judged():
    cells = {Cell(group, prediction=p): np.full(5, 100) for group in "ab" for p in (0, 1)}
    cells[Cell(MISSING, prediction=0)] = np.full(5, 500)
    cells |= {Cell(f"rare {i}", prediction=0): np.full(5, 5) for i in range(20)}
    model = configured(windows=["2d"], rules=[RULE, {"metric": "favorable_rate", "min": 0.3}])
    evaluation, alarms = at(counts_of(cells), 5, model)
    assert [verdict.judged.tolist() for verdict in evaluation.verdicts] == [[True, True, False, False]] * 2
    assert not alarms.open


def labelled(unlabelled_refusals=0):
    """Group a's true positive rate is 0.5, and b's 0.9."""
    rows = {"a": [[100, 100], [20, 100]], "b": [[100, 20], [20, 180]]}
    cells = {Cell(g, "", p, o): np.full(30, rows[g][p][o]) for g in rows for p, o in np.ndindex(2, 2)}
    return counts_of(cells | {Cell(g, prediction=0): np.full(30, unlabelled_refusals) for g in rows})


def test_outcome_rules_wait_until_a_bucket_has_matured():
    rules = [{"metric": "equal_opportunity_gap", "max": 0.1}]
    model = configured(windows=["2d"], outcomes=OUTCOMES | {"matures_after": "10h"}, rules=rules)
    assert story(labelled(), model) == [(11, "a", "began")]
    assert at(labelled(), 20, model)[1].open[0].evidence_from == 9 * HOUR


def test_what_a_guard_withholds_is_not_scanned():
    model = configured(windows=["2d"], outcomes=OUTCOMES, rules=[{"metric": "equal_opportunity_gap", "max": 0.1}])
    assert story(labelled(unlabelled_refusals=1000), model) == []


@pytest.mark.parametrize("look", [-5, 0, 1])
def test_no_closed_bucket_is_no_error(look):
    assert not evaluate(replace(BREACHED, closed=look), MODEL.spec, MODEL.rules, Alarms(), 5 * HOUR)[1].open

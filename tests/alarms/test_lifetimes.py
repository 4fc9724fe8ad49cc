"""Groups are compared only over time that they share."""

import numpy as np
import pytest

from benchmarks.alarms.looks import first_breach
from benchmarks.alarms.world import MONTH, configured, counts_of, watch
from exporter.alarms.episodes import EndReason
from exporter.alarms.notices import notices
from exporter.alarms.unjudged_rules import unjudged_rules
from exporter.core.counts import Cell
from tests.stores import DAY, HOUR, NOW

MODEL = configured()
HOURS = MONTH + 120
AFTERWARDS = range(MONTH, HOURS + 1)


def world(seed, *groups, hours=HOURS):
    """Each group is a name, the hours in which it has 20 rows, and its favorable rate or the rates by hour."""
    rng, cells = np.random.default_rng(seed), {}
    for name, present, rate in groups:
        total = rng.poisson(20 * np.isin(np.arange(hours), present))
        favored = rng.binomial(total, rate)
        cells |= {Cell(name, prediction=1): favored, Cell(name, prediction=0): total - favored}
    return cells


def renamed(seed, old_rates, new_rates):
    before, after = range(MONTH), range(MONTH, HOURS)
    spans, rates = (before, before, after, after), (*old_rates, *new_rates)
    return counts_of(world(seed, *zip(("f", "m", "female", "male"), spans, rates, strict=True)))


@pytest.mark.parametrize("seed", range(3))
def test_a_rename_that_lowers_everyones_approval_is_no_breach(seed):
    for look, evaluation, alarms in watch(renamed(seed, (0.6, 0.6), (0.3, 0.3)), MODEL, AFTERWARDS):
        assert not alarms.open
        if look >= MONTH + 12:  # the first few dozen rows of the new names can differ by chance
            assert not any(verdict.suspected.any() for verdict in evaluation.verdicts)
        assert not [signal for signal in alarms.signals if signal.holds and signal.group]
    [notice] = notices(evaluation)
    assert notice.endswith('adding to map: {"f": "female", "m": "male"}')


@pytest.mark.parametrize("seed", range(3))
def test_one_renamed_group_is_compared_with_the_others_only_since_then(seed):
    falling = np.where(np.arange(HOURS) < MONTH, 0.6, 0.3)
    groups = ("m", range(HOURS), falling), ("f", range(MONTH), 0.6), ("female", range(MONTH, HOURS), 0.3)
    *earlier, (_, evaluation, _) = watch(counts_of(world(seed, *groups)), MODEL, AFTERWARDS)
    assert not any(alarms.open for *_, alarms in earlier)
    [verdict] = evaluation.verdicts
    assert verdict.judged.tolist() == [False, True, True]
    assert np.nanmin(verdict.value) > 0.85


@pytest.mark.parametrize(
    ("old", "new"), [(["x", "y"], ["xy"]), (["asian"], ["chinese", "indian", "korean"])], ids=["merged", "split"]
)
def test_groups_that_are_merged_or_split_as_everyones_approval_falls_are_not_suspected(old, new):
    falling = np.where(np.arange(HOURS) < MONTH, 0.6, 0.3)
    groups = [("a", range(HOURS), falling), *((name, range(MONTH), 0.6) for name in old)]
    cells = world(0, *groups, *((name, range(MONTH, HOURS), 0.3) for name in new))
    if len(new) == 1:
        cells |= {cell: 3 * rows for cell, rows in cells.items() if cell.group == "xy"}
    else:
        cells |= {cell: 3 * rows for cell, rows in cells.items() if cell.group == "asian"}
    *_, (_, evaluation, alarms) = watch(counts_of(cells), MODEL, AFTERWARDS)
    assert not alarms.open
    assert np.nanmin(evaluation.verdicts[0].value) > 0.85


def test_a_few_rows_under_the_old_names_do_not_hide_a_rename():
    before, after, seldom = range(MONTH), range(MONTH, HOURS), range(MONTH + 20, HOURS, 49)
    falling = np.where(np.arange(HOURS) < MONTH, 0.6, 0.3)
    old = [(name, [*before, *seldom], falling) for name in ("f", "m")]
    counts = counts_of(world(0, *old, ("female", after, 0.3), ("male", after, 0.3)))
    *_, (_, evaluation, alarms) = watch(counts, MODEL, AFTERWARDS)
    assert not alarms.open
    assert not evaluation.verdicts[0].suspected.any()


@pytest.mark.parametrize("seed", range(4))
def test_codes_are_paired_with_their_names_by_their_rates(seed):
    before, after = range(MONTH), range(MONTH, HOURS)
    groups = ("1", before, 0.6), ("2", before, 0.3), ("male", after, 0.6), ("female", after, 0.3)
    [(_, evaluation, _)] = watch(counts_of(world(seed, *groups)), MODEL, [HOURS])
    assert list(evaluation.renamed.values()) == [{"1": "male", "2": "female"}]


def test_a_batch_of_a_few_days_keeps_its_breach_until_the_next_is_due():
    counts = counts_of(world(0, ("a", range(HOURS), 0.6), ("monthly", range(MONTH - 72, MONTH), 0.2)))
    assert all(alarms.open for *_, alarms in watch(counts, MODEL, AFTERWARDS[::5]))


def test_a_new_group_is_not_in_breach_against_the_better_times_before_it():
    falling = np.where(np.arange(HOURS) < MONTH, 0.6, 0.3)
    groups = ("a", range(HOURS), falling), ("b", range(HOURS), falling), ("new", range(MONTH, HOURS), 0.3)
    assert not any(alarms.open for *_, alarms in watch(counts_of(world(0, *groups)), MODEL, AFTERWARDS))


def test_the_breach_of_an_old_name_ends_within_hours_of_the_rename():
    ended = [
        each for *_, alarms in watch(renamed(0, (0.3, 0.6), (0.6, 0.6)), MODEL, AFTERWARDS) for each in alarms.ended
    ]
    assert [(each.subject.group, each.end_reason) for each in ended] == [("f", EndReason.GROUP_LEFT)]
    assert ended[0].ended <= (MONTH + 6) * HOUR


def test_the_breach_of_a_group_that_just_stops_ends_within_two_days():
    groups = ("a", range(HOURS), 0.6), ("b", range(HOURS), 0.6), ("gone", range(MONTH), 0.3)
    is_open = [bool(alarms.open) for *_, alarms in watch(counts_of(world(0, *groups)), MODEL, AFTERWARDS)]
    assert is_open == [True] * 24 + [False] * 97


@pytest.mark.parametrize(
    "present", [[h for h in range(HOURS) if h % 24 < 6], [h for h in range(HOURS) if h % 168 < 24]]
)
def test_a_group_that_comes_only_by_night_or_once_a_week_keeps_its_breach(present):
    counts = counts_of(world(0, ("a", range(HOURS), 0.6), ("seldom", present, 0.2)))
    assert all(alarms.open for *_, alarms in watch(counts, MODEL, AFTERWARDS[::5]))


@pytest.mark.parametrize("seed", range(6))
def test_a_breach_under_the_new_names_is_confirmed_as_at_a_first_start(seed):
    counts = renamed(seed, (0.6, 0.6), (0.3, 0.6))
    only_new = counts.replacing(0, MONTH, {})
    confirmed = next(look for look, _, alarms in watch(counts, MODEL, AFTERWARDS) if alarms.open)
    assert confirmed == first_breach(only_new, MODEL, AFTERWARDS[1:])


def test_a_configured_reference_that_has_vanished_leaves_the_rule_not_judged():
    model = configured(attributes={"g": {"reference": "m"}})
    [(_, evaluation, _)] = watch(renamed(0, (0.6, 0.6), (0.38, 0.6)), model, [MONTH + 6])
    [unjudged] = unjudged_rules(evaluation)
    assert 'The reference "m" no longer gets predictions' in unjudged.advice


def test_audit_and_the_gauges_agree_after_a_rename(sqlite):
    rng = np.random.default_rng(0)
    rows = [
        (int(NOW - age * DAY), name, int(rng.random() < rate))
        for names, rate, ages in ((("f", "m"), 0.6, (5, 20)), (("female", "male"), 0.3, (0, 5)))
        for name in names
        for age in rng.uniform(*ages, 200 * (ages[1] - ages[0]))
    ]
    sqlite.create("predictions", {"ts": "int", "g": "text", "pred": "int"}, rows)
    model = {"outcomes": None, "predictions": {"id": None}, "min_group_size": 30}
    report, scrape = sqlite.audit(model), sqlite.watch(model).refresh()
    assert (report["findings"], report["breaches"]) == ([], [])
    for group in report["groups"]:
        served = scrape.value("fairness_disparate_impact", window="30d", group=group["group"])
        assert group["disparate_impact"] == (None if group["group"] in ("f", "m") else pytest.approx(served))
    assert scrape.value("fairness_group_renamed", group="female", was="f") == 1
    assert scrape.value("fairness_withheld", window="30d", group="f", reason="vanished") == 1

"""Quick versions of benchmarks/alarms. With so few runs the bounds are looser than the figures in the docs."""

import gc

import numpy as np
import pytest

from benchmarks.alarms import cost, detection, false_alarms, loops, other_rules, ramps
from benchmarks.alarms.looks import first_breach
from benchmarks.alarms.report import share
from benchmarks.alarms.world import MONTH, Traffic, watch
from exporter.alarms.episodes import Alarms
from exporter.alarms.history import _LookbackView
from exporter.core.durations import HOUR

GRID = [Traffic(2, 0.02, 200), Traffic(2, 0.1, 2000), Traffic(2, 0.4, 20000), Traffic(5, 0.1, 2000)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def every_look(counts, model, looks):
    return next((look for look, evaluation, _ in watch(counts, model, looks) if evaluation.breaches), None)


@pytest.mark.parametrize("condition", false_alarms.CONDITIONS)
def test_skipping_looks_finds_the_same_first_breach_as_evaluating_each(rng, condition):
    world, model, *_ = false_alarms.CONDITIONS[condition]
    counts = world(rng, Traffic(3, 0.2, 4000), 0.5)
    looks = range(1, 150 * HOUR // counts.width)
    assert first_breach(counts, model, looks) == every_look(counts, model, looks) is not None


@pytest.mark.parametrize("name", other_rules.CASES)
def test_skipping_looks_finds_the_same_first_breach_of_other_rules(rng, name):
    case = other_rules.CASES[name]
    counts, looks = case.world(rng, Traffic(2, 0.4, 2000), 5), range(1, 600)
    assert first_breach(counts, case.model, looks) == every_look(counts, case.model, looks) is not None


@pytest.mark.parametrize("condition", false_alarms.CONDITIONS)
def test_a_model_at_the_limit_is_seldom_confirmed(rng, condition):
    assert false_alarms.false_alarm_rate(rng, condition, 0.8, 6, GRID) <= 0.13


@pytest.mark.parametrize("name", [name for name in other_rules.CASES if "lognormal" in name])
def test_a_regression_with_skewed_errors_at_the_limit_is_seldom_confirmed(rng, name):
    assert other_rules.CASES[name].rate(rng, 1, 6, GRID[:2]) <= 0.09


def test_a_step_to_half_is_confirmed_in_36_hours_and_twice_as_fast_as_by_a_weekly_interval(rng):
    traffic = Traffic(2, 0.1, 2000)
    delay = detection.step_delay(rng, traffic, 0.5, 40)
    assert delay <= 36
    assert 2 * delay <= detection.interval_delay(rng, traffic, 1.96, 40)


def test_a_model_with_20_predictions_a_day_is_confirmed_within_its_year(rng):
    assert all(detection.low_volume_delays(rng, 0.1, 0.5, 5))


def test_a_noisy_breach_is_one_episode(rng):
    episodes, cleared_early, delay = detection.episode_ends(rng, Traffic(2, 0.1, 20000))
    assert (episodes, cleared_early) == (1, 0)
    assert delay < 72


def test_a_ramp_is_warned_of_before_it_crosses(rng):
    assert share(ramps.first_warning(ramps.ramp(rng, 2000)) for _ in range(20)) >= 0.9


def test_seasons_and_traffic_mix_seldom_warn(rng):
    assert share(ramps.first_warning(ramps.steady(rng, 2, seasonal=True, mix=True)) for _ in range(40)) <= 0.025


def test_the_benchmarks_warning_is_that_of_evaluate(rng):
    counts = ramps.ramp(rng, 2000)
    steps = watch(counts, ramps.MODEL, (MONTH + 24 * day for day in ramps.DAYS))
    look = next(look for look, evaluation, _ in steps if any(evaluation.widening.values()))
    assert look == MONTH + 24 * ramps.first_warning(counts)


@pytest.mark.parametrize(
    ("loop", "signal"),
    [
        ("Rejections stored as bad outcomes", "guard"),
        ("Decisions contaminate labels: refusals draw scrutiny", "widening"),
        ("Rejection harms future scores", "base_rates_diverging"),
        ("The disfavored group leaves", "group_share_falling"),
    ],
)
def test_each_kind_of_closed_loop_raises_a_signal(rng, loop, signal):
    assert signal in loops.raised(loops.simulate(rng, loops.LOOPS[loop]))


def test_a_stationary_lender_raises_no_signal(rng):
    assert loops.raised(loops.simulate(rng, loops.Loop())) == set()


def test_100_groups_are_scanned_in_little_memory(rng):
    counts, model = cost.large(rng, 100, 30, 1)
    alarms = cost.step(counts, model, Alarms())
    assert len(alarms.open) == 150
    assert cost.peak_megabytes(counts, model, cost.one_look_behind(alarms, counts)) < 30


def test_the_counts_of_a_scan_are_freed_without_a_garbage_collection(rng):
    counts, model = cost.large(rng, 2, 30, 1)
    gc.collect()
    gc.disable()
    try:
        assert cost.step(counts, model, Alarms()).open
        assert [found for found in gc.get_objects() if type(found) is _LookbackView] == []
    finally:
        gc.enable()

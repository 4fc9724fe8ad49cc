"""Tests of whether a number has been moving one way over the last periods.

Each test fits a ramp to the residuals of a series, for three possible onsets, and tests its slope against Student's t.
A period is a thirtieth of the longest window, which by default is a day.
"""

from collections.abc import Mapping
from functools import partial
from itertools import product

import numpy as np

from exporter.alarms.history import History, TrendResults
from exporter.alarms.rules import Side, Verdict
from exporter.alarms.series import Residuals
from exporter.core.counts import Bools, Floats, Ints
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.intervals import student_quantile
from exporter.metrics.metric_kinds import Comparison, ComparisonForm, Formula, GroupMetric

# The chance of a false trend in one test. A month has 30 tests at each of three onsets, but they overlap, so the
# divisor is less than 90. It was calibrated by simulation.
TREND_TAIL = 0.05 / 50
_ONSETS = (7, 14, 28)  # how many periods ago a trend may have begun
_MIN_PERIODS = 7
# With enough traffic any ripple is significant, so a gap must also widen by this share of the way to its limit.
_MIN_WIDENING = 0.25
_MAX_AUTOCORRELATION = 0.8
_MAX_PAIRS_AT_ONCE = 1000


def falling(history: History, formula: Formula, metric: GroupMetric, groups: Ints, min_loss: float) -> TrendResults:
    """Returns whether each group's number has lost the share `min_loss` of its level, for those that can be tested.

    `metric` says which counts the formula reads.
    """

    def test() -> TrendResults:
        series = history.trend_series(formula, metric)
        residuals = series.residuals(groups)
        loss = -_significant_changes(residuals, series.age, tests=2 * len(groups)).min(axis=0)
        fell = loss >= min_loss * residuals.level
        tested = _testable(residuals) & (residuals.level > 0)
        return dict(zip(groups[tested].tolist(), fell[tested].tolist(), strict=True))

    return history.cached_trend((formula, min_loss), metric, groups.tobytes(), test)


def widening_towards_limit(history: History, verdict: Verdict) -> TrendResults:
    """Returns whether each group is moving towards a limit of the rule. Only a comparison has a gap to widen."""
    metric = CATALOGUE[verdict.rule.metric]
    if not isinstance(metric, Comparison):
        return {}
    min_change = {side: _MIN_WIDENING * abs(limit - metric.parity) for side, limit in verdict.rule.limits.items()}
    return widening(history, metric, min_change, verdict.judged, verdict.reference)


def widening(
    history: History, metric: Comparison, min_change: Mapping[Side, float], judged: Bools, reference: int
) -> TrendResults:
    """Returns whether each group is moving away from parity towards one of the sides, for those that can be tested.

    Without a fixed reference, a group is compared with every group that could be the best-off.
    """
    groups = np.flatnonzero(judged)
    if metric.has_fixed_reference(history.attribute_counts):
        references = np.array([reference])
    else:
        references = np.flatnonzero(judged & history.attribute_counts.may_be_reference)
    test = partial(_test_widening, history, metric, min_change, groups, references)
    inputs = groups.tobytes(), references.tobytes()
    return history.cached_trend((metric.name, *min_change.items()), metric, inputs, test)


def _test_widening(
    history: History, metric: Comparison, min_change: Mapping[Side, float], groups: Ints, references: Ints
) -> TrendResults:
    fixed = metric.has_fixed_reference(history.attribute_counts)
    directions = _widening_directions(metric, min_change, fixed_reference=fixed)
    tests = len(metric.of) * (len(groups) - 1) * (2 if fixed else len(groups))
    tested = np.zeros(len(groups), dtype=bool)
    widens = np.zeros(len(groups), dtype=bool)
    size = max(1, _MAX_PAIRS_AT_ONCE // len(references))
    for formula, first in product(metric.of, range(0, len(groups), size)):
        some = slice(first, first + size)
        series = history.trend_series(formula, metric)
        ratio = metric.form is ComparisonForm.RATIO
        residuals = series.residuals_against(groups[some, None], references[None, :], ratio=ratio)
        tested[some] |= (_testable(residuals) & ((groups[some, None] != references) | fixed)).any(axis=1)
        # A recovery is a trend too, so only a change away from parity counts.
        side = _side_of_parity(residuals, series.age, metric.parity)
        away = side * _significant_changes(residuals, series.age, tests)
        grown = (away > min(min_change.values())).any(axis=0)
        widens[some] |= (grown & np.isin(side, directions)).any(axis=1)
    return dict(zip(groups[tested].tolist(), widens[tested].tolist(), strict=True))


def _widening_directions(metric: Comparison, sides: Mapping[Side, float], *, fixed_reference: bool) -> list[int]:
    """Returns which ways group ÷ reference, or group − reference, moves towards the sides: 1 is up and −1 is down."""
    directions = {1 if side == "max" else -1 for side in sides}
    distance = metric.form is ComparisonForm.DISTANCE
    if distance or not fixed_reference:
        # Against the best-off there is only one way to leave parity, and a distance only grows.
        directions &= {1 if metric.worse == "higher" else -1}
    if distance and fixed_reference and directions:
        directions = {1, -1}  # a distance from a named group grows on either side of it
    if metric.form is not ComparisonForm.RATIO and not metric.less_is_better:
        return [-direction for direction in directions]  # such a gap is the reference's number − the group's
    return list(directions)


def _testable(residuals: Residuals) -> Bools:
    enough: Bools = (residuals.weight > 0).sum(axis=0) >= _MIN_PERIODS
    return enough


def _significant_changes(residuals: Residuals, age: Ints, tests: int) -> Floats:
    """Returns the fitted change since each onset, by [onset, ...], or 0 where it is not significant."""
    # The noise is measured on squared differences of neighbours, which carry two thirds of a degree of freedom each.
    degrees_of_freedom = max(2, (len(age) - 1) // 3 * 2)
    critical = student_quantile(TREND_TAIL / max(2, tests), degrees_of_freedom)
    weight, variance, dispersion = residuals.weight, residuals.variance, residuals.dispersion
    changes = []
    for onset in _ONSETS:
        ramp = np.maximum(onset - age, 0).reshape(-1, *[1] * (weight.ndim - 1)) / onset
        centered = ramp - (ramp * weight).sum(axis=0) / weight.sum(axis=0)
        covariance = (centered * residuals.departure).sum(axis=0)
        change = covariance / (centered * centered * weight).sum(axis=0)
        unexplained = residuals.departure - change * centered * weight
        noise = np.maximum(dispersion, _long_run_dispersion(unexplained, variance))
        standard_error = np.sqrt(noise * (centered * centered * variance).sum(axis=0))
        changes.append(np.where(np.abs(covariance) > critical * standard_error, change, 0))
    return np.where(_testable(residuals), changes, 0)


def _long_run_dispersion(unexplained: Floats, variance: Floats) -> Floats:
    """Returns the dispersion of what a trend leaves unexplained, times (1 + r) ÷ (1 − r) for its autocorrelation r.

    Each retraining shifts a ratio a little and leaves it there, which differences of neighbours miss.
    """
    squares = (unexplained**2).sum(axis=0)
    correlation = np.clip((unexplained[1:] * unexplained[:-1]).sum(axis=0) / squares, 0, _MAX_AUTOCORRELATION)
    dispersion: Floats = np.nan_to_num(squares / variance.sum(axis=0) * (1 + correlation) / (1 - correlation))
    return dispersion


def _side_of_parity(residuals: Residuals, age: Ints, parity: float) -> Floats:
    """Returns 1 or −1 where the latest periods are two standard errors above or below parity, and otherwise 0."""
    latest = age < _ONSETS[0]
    excess = (residuals.departure + (residuals.level - parity) * residuals.weight)[latest].sum(axis=0)
    standard_error = np.sqrt(residuals.variance[latest].sum(axis=0) * residuals.dispersion)
    return np.where(np.abs(excess) > 2 * standard_error, np.sign(excess), 0)

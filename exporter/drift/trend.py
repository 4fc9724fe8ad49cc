"""Whether a number has been moving one way over the last periods."""

from collections.abc import Mapping
from functools import partial
from itertools import product

import numpy as np

from exporter.drift.history import Found, History
from exporter.drift.rules import Side, Verdict
from exporter.drift.track import Residuals
from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.estimates import student_quantile
from exporter.fairness.metric import Comparison, Form, Formula, GroupMetric
from exporter.tallies import Bools, Floats, Ints

ONSETS = (7, 14, 28)  # how many periods ago a trend may have begun
MIN_PERIODS = 7
TAIL = 0.05 / 50  # calibrated on 30 looks at the three onsets
# Of the way from parity to the limit. With enough traffic, any ripple is significant.
MIN_WIDENING = 0.25
_MAX_MEMORY = 0.8  # the correlation of one period with the next
_MAX_PAIRS = 1000  # tested at once


def testable(residuals: Residuals) -> Bools:
    enough: Bools = (residuals.weight > 0).sum(axis=0) >= MIN_PERIODS
    return enough


def trends(residuals: Residuals, age: Ints, tests: int) -> Floats:
    """[onset, ...]: the fitted change since then, or 0 unless it is significant."""
    # Squared differences of neighbours carry two thirds of a degree of freedom each.
    critical = student_quantile(TAIL / max(2, tests), max(2, (len(age) - 1) // 3 * 2))
    weight, variance, dispersion = residuals.weight, residuals.variance, residuals.dispersion
    changes = []
    for onset in ONSETS:
        ramp = np.maximum(onset - age, 0).reshape(-1, *[1] * (weight.ndim - 1)) / onset
        x = ramp - (ramp * weight).sum(axis=0) / weight.sum(axis=0)
        drift = (x * residuals.departure).sum(axis=0)
        change = drift / (x * x * weight).sum(axis=0)
        noise = np.maximum(dispersion, _wander(residuals.departure - change * x * weight, variance))
        significant = np.abs(drift) > critical * np.sqrt(noise * (x * x * variance).sum(axis=0))
        changes.append(np.where(significant, change, 0))
    return np.where(testable(residuals), changes, 0)


def _wander(unexplained: Floats, variance: Floats) -> Floats:
    """The dispersion of what a trend leaves unexplained, allowing for departures that last several periods.

    Each retraining shifts a ratio a little and leaves it there, which differences of neighbours miss.
    """
    squares = (unexplained**2).sum(axis=0)
    memory = np.clip((unexplained[1:] * unexplained[:-1]).sum(axis=0) / squares, 0, _MAX_MEMORY)
    dispersion: Floats = np.nan_to_num(squares / variance.sum(axis=0) * (1 + memory) / (1 - memory))
    return dispersion


def _side_of_parity(residuals: Residuals, age: Ints, parity: float) -> Floats:
    """1 or -1 where the latest periods are clearly above or below parity, and otherwise 0."""
    latest = age < ONSETS[0]
    excess = (residuals.departure + (residuals.level - parity) * residuals.weight)[latest].sum(axis=0)
    error = np.sqrt(residuals.variance[latest].sum(axis=0) * residuals.dispersion)
    return np.where(np.abs(excess) > 2 * error, np.sign(excess), 0)


def falling(history: History, formula: Formula, metric: GroupMetric, groups: Ints, least: float) -> Found:
    """Whether each group's number has lost at least this share of its level. Absent where that is unknown."""

    def test() -> Found:
        track = history.coarse(formula, metric)
        residuals = track.alone(groups)
        fell = -trends(residuals, track.age, 2 * len(groups)).min(axis=0) >= least * residuals.level
        tested = testable(residuals) & (residuals.level > 0)
        return dict(zip(groups[tested].tolist(), fell[tested].tolist(), strict=True))

    return history.once((formula, least), metric, groups.tobytes(), test)


def widening(history: History, metric: Comparison, least: Mapping[Side, float], judged: Bools, reference: int) -> Found:
    """Whether each group is moving from parity towards one of the sides, by at least its amount.

    A group is absent where that is unknown.
    """
    groups = np.flatnonzero(judged)
    contenders = np.flatnonzero(judged & history.panel.may_be_reference)
    references = np.array([reference]) if metric.has_fixed_reference(history.panel) else contenders
    test = partial(_widening, history, metric, least, groups, references)
    return history.once((metric.name, *least.items()), metric, (groups.tobytes(), references.tobytes()), test)


def _widening(
    history: History, metric: Comparison, least: Mapping[Side, float], groups: Ints, references: Ints
) -> Found:
    fixed = metric.has_fixed_reference(history.panel)
    ratio = metric.form is Form.RATIO
    directions = {1 if side == "max" else -1 for side in least}
    if not fixed or metric.form is Form.DISTANCE:
        # Against the best-off there is only one way to leave parity, and a distance grows either way.
        directions &= {1 if metric.worse == "higher" else -1}
    if fixed and metric.form is Form.DISTANCE and directions:
        directions = {1, -1}
    if not (ratio or metric.less_is_better):
        directions = {-direction for direction in directions}  # such a gap is the reference's − the group's
    tests = len(metric.of) * (len(groups) - 1) * (2 if fixed else len(groups))
    found, tested = np.zeros((2, len(groups)), dtype=bool)
    batch = max(1, _MAX_PAIRS // len(references))
    for formula, first in product(metric.of, range(0, len(groups), batch)):
        track, some = history.coarse(formula, metric), slice(first, first + batch)
        residuals = track.against(groups[some, None], references[None, :], ratio=ratio)
        tested[some] |= (testable(residuals) & ((groups[some, None] != references) | fixed)).any(axis=1)
        # A recovery is a trend too, for the group on the other side.
        side = _side_of_parity(residuals, track.age, metric.parity)
        grown = (side * trends(residuals, track.age, tests) > min(least.values())).any(axis=0)
        found[some] |= (grown & np.isin(side, list(directions))).any(axis=1)
    return dict(zip(groups[tested].tolist(), found[tested].tolist(), strict=True))


def widening_under(history: History, verdict: Verdict) -> Found:
    """For a rule on a comparison. A group's own number has no gap to widen."""
    metric = CATALOGUE[verdict.rule.metric]
    if not isinstance(metric, Comparison):
        return {}
    least = {side: MIN_WIDENING * abs(limit - metric.parity) for side, limit in verdict.rule.limits.items()}
    return widening(history, metric, least, verdict.judged, verdict.reference)

"""Whether a number has been moving one way over the last periods.

Disparate impact by model version, which shows a gap that grows from one retraining to the next.

Trends that are consistent with a feedback loop. Counts cannot prove one.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np

from exporter.alarms.episodes import FeedbackSignal
from exporter.alarms.history import History, Residuals, TrendResults
from exporter.alarms.rules import Side, Verdict
from exporter.core.counts import AggregationKind, Bools, Floats, Ints
from exporter.core.values import MISSING
from exporter.metrics import confusion, formulas
from exporter.metrics.attribute_counts import AttributeCounts, CountsView, over_windows
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.confusion import ConfusionCounts
from exporter.metrics.guards import Guards
from exporter.metrics.intervals import student_quantile, z_score
from exporter.metrics.measure import MetricTable
from exporter.metrics.metric_kinds import Comparison, ComparisonForm, Formula, GroupMetric, Statistic
from exporter.metrics.results import MetricResult
from exporter.metrics.spec import Scope, Window

ONSETS = (7, 14, 28)  # how many periods ago a trend may have begun
MIN_PERIODS = 7
TREND_TAIL = 0.05 / 50  # calibrated on 30 looks at the three onsets
# Of the way from parity to the limit. With enough traffic, any ripple is significant.
MIN_WIDENING = 0.25
_MAX_MEMORY = 0.8  # the correlation of one period with the next
_MAX_PAIRS = 1000  # tested at once

MAX_VERSIONS = 5
MIN_FALL = 0.05  # in the logarithm of disparate impact; two fits to like data differ by about as much

# With enough traffic any seasonal ripple is significant, so a fall must also be this share of the level.
MIN_SHARE_LOST = 0.1
MIN_FAVORABLE_RATE_LOST = 0.15
MIN_BASE_RATE_GAP_GAINED = 0.01  # in absolute terms


def testable(residuals: Residuals) -> Bools:
    enough: Bools = (residuals.weight > 0).sum(axis=0) >= MIN_PERIODS
    return enough


def trends(residuals: Residuals, age: Ints, tests: int) -> Floats:
    """[onset, ...]: the fitted change since then, or 0 unless it is significant."""
    # Squared differences of neighbours carry two thirds of a degree of freedom each.
    critical = student_quantile(TREND_TAIL / max(2, tests), max(2, (len(age) - 1) // 3 * 2))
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


def falling(history: History, formula: Formula, metric: GroupMetric, groups: Ints, least: float) -> TrendResults:
    """Whether each group's number has lost at least this share of its level. Absent where that is unknown."""

    def test() -> TrendResults:
        series = history.coarse(formula, metric)
        residuals = series.alone(groups)
        fell = -trends(residuals, series.age, 2 * len(groups)).min(axis=0) >= least * residuals.level
        tested = testable(residuals) & (residuals.level > 0)
        return dict(zip(groups[tested].tolist(), fell[tested].tolist(), strict=True))

    return history.once((formula, least), metric, groups.tobytes(), test)


def widening(
    history: History, metric: Comparison, least: Mapping[Side, float], judged: Bools, reference: int
) -> TrendResults:
    """Whether each group is moving from parity towards one of the sides, by at least its amount.

    A group is absent where that is unknown.
    """
    groups = np.flatnonzero(judged)
    contenders = np.flatnonzero(judged & history.attribute_counts.may_be_reference)
    references = np.array([reference]) if metric.has_fixed_reference(history.attribute_counts) else contenders
    test = partial(_widening, history, metric, least, groups, references)
    return history.once((metric.name, *least.items()), metric, (groups.tobytes(), references.tobytes()), test)


def _widening(
    history: History, metric: Comparison, least: Mapping[Side, float], groups: Ints, references: Ints
) -> TrendResults:
    fixed = metric.has_fixed_reference(history.attribute_counts)
    ratio = metric.form is ComparisonForm.RATIO
    directions = {1 if side == "max" else -1 for side in least}
    if not fixed or metric.form is ComparisonForm.DISTANCE:
        # Against the best-off there is only one way to leave parity, and a distance grows either way.
        directions &= {1 if metric.worse == "higher" else -1}
    if fixed and metric.form is ComparisonForm.DISTANCE and directions:
        directions = {1, -1}
    if not (ratio or metric.less_is_better):
        directions = {-direction for direction in directions}  # such a gap is the reference's − the group's
    tests = len(metric.of) * (len(groups) - 1) * (2 if fixed else len(groups))
    found, tested = np.zeros((2, len(groups)), dtype=bool)
    batch = max(1, _MAX_PAIRS // len(references))
    for formula, first in product(metric.of, range(0, len(groups), batch)):
        series, some = history.coarse(formula, metric), slice(first, first + batch)
        residuals = series.against(groups[some, None], references[None, :], ratio=ratio)
        tested[some] |= (testable(residuals) & ((groups[some, None] != references) | fixed)).any(axis=1)
        # A recovery is a trend too, for the group on the other side.
        side = _side_of_parity(residuals, series.age, metric.parity)
        grown = (side * trends(residuals, series.age, tests) > min(least.values())).any(axis=0)
        found[some] |= (grown & np.isin(side, list(directions))).any(axis=1)
    return dict(zip(groups[tested].tolist(), found[tested].tolist(), strict=True))


def widening_under(history: History, verdict: Verdict) -> TrendResults:
    """For a rule on a comparison. A group's own number has no gap to widen."""
    metric = CATALOGUE[verdict.rule.metric]
    if not isinstance(metric, Comparison):
        return {}
    least = {side: MIN_WIDENING * abs(limit - metric.parity) for side, limit in verdict.rule.limits.items()}
    return widening(history, metric, least, verdict.judged, verdict.reference)


class _ByVersion(CountsView):
    """One window, with the most recently used versions in place of spans, in the order of their first use."""

    def __init__(self, attribute_counts: AttributeCounts, window: Window) -> None:
        summer = over_windows([window])
        super().__init__(attribute_counts, summer)
        bucket_counts, levels = (
            attribute_counts.bucket_counts(AggregationKind.VERSIONS),
            attribute_counts.levels(AggregationKind.VERSIONS),
        )
        assert bucket_counts is not None
        part = bucket_counts.between(*window.recent)
        place = {version: index for index, version in enumerate(levels)}
        level = np.array([place[cell.level] for cell in bucket_counts.cells])[bucket_counts.cell[part]]
        first, last = np.full(len(levels), window.recent[1]), np.full(len(levels), window.recent[0] - 1)
        np.minimum.at(first, level, bucket_counts.bucket[part])
        np.maximum.at(last, level, bucket_counts.bucket[part])
        common = np.bincount(level, bucket_counts.values[part, 0], len(levels)) >= max(
            1, attribute_counts.spec.fewest_to_name
        )
        recent = sorted(np.flatnonzero(common), key=lambda i: (last[i], first[i]))[-MAX_VERSIONS:]
        chosen = sorted(recent, key=lambda i: (first[i], last[i]))
        self.versions = [str(levels[i]) for i in chosen]
        counts = attribute_counts.confusion(AggregationKind.VERSIONS, summer, matured=False).by_level()
        self._counts = ConfusionCounts(counts.data[chosen, 0], counts.measures)

    def confusion(self, kind: AggregationKind, *, matured: bool = False) -> ConfusionCounts:
        return self._counts

    def disparate_impact(self) -> MetricResult:
        metric = CATALOGUE["disparate_impact"]
        assert isinstance(metric, Comparison)
        return metric.read(self, Guards(self))


class VersionResult(NamedTuple):
    """This is how one model version treats one group. A number that is absent is NaN."""

    scope: Scope
    version: str
    group: str
    predictions: float
    disparate_impact: float
    lower: float
    upper: float


def version_results(attribute_counts: AttributeCounts, window: Window) -> Iterator[VersionResult]:
    """Returns the predictions and disparate impact of each group under each recent version."""
    view = _ByVersion(attribute_counts, window)
    if not view.versions:
        return
    result, predictions = view.disparate_impact(), view.recent.sum(confusion.PREDICTED)
    numbers = np.stack([np.where(predictions > 0, predictions, np.nan), result.value, *result.interval()], axis=-1)
    for version, by_group in zip(view.versions, numbers.tolist(), strict=True):
        for group, own in zip(attribute_counts.groups, by_group, strict=True):
            yield VersionResult(attribute_counts.scope, version, group, *own)


def gap_grows(history: History) -> dict[int, bool]:
    """Whether the newest version treats a group significantly worse than an earlier one did, by group."""
    view = _ByVersion(history.attribute_counts, history.longest)
    named = [index for index, version in enumerate(view.versions) if version not in ("", MISSING)]
    if len(named) < 2:
        return {}
    result, rate = view.disparate_impact(), formulas.favorable_rate(view)
    judged = (result.why == 0)[named]
    assert result.reference is not None
    reference = result.reference[named[-1]]
    compared = judged[:-1] & judged[:-1, [reference]] & judged[-1]
    # Half a hit and half a miss keep the logarithm finite.
    size = rate.size[named] + 1
    smoothed = (rate.value[named] * (size - 1) + 0.5) / size
    ratio = smoothed / smoothed[:, [reference]]
    noise = (1 - smoothed) / (smoothed * size)
    variance = noise + noise[:, [reference]]
    groups = np.arange(len(history.attribute_counts.groups))
    series = history.fine(formulas.favorable_rate, AggregationKind.OUTCOMES, *history.longest.recent)
    dispersion = series.dispersion(groups, np.full_like(groups, reference), ratio=True)
    count = int(judged[-1].sum())
    z = z_score(TREND_TAIL / max(2, count * (count - 1)) / (len(named) - 1))
    # A ratio that falls from above 1 narrows the gap until it has passed its own mirror image.
    fall = -np.abs(np.log(ratio[:-1])) - np.log(ratio[-1])
    grows = compared & (fall - MIN_FALL > z * np.sqrt(dispersion * (variance[:-1] + variance[-1])))
    return {group: bool(grows[:, group].any()) for group in np.flatnonzero(compared.any(axis=0)).tolist()}


def loop_signals(history: History, table: MetricTable) -> Iterator[FeedbackSignal]:
    """For the groups whose numbers are not withheld in the longest window."""
    attribute_counts, results = history.attribute_counts, table.results
    share, base_rates = CATALOGUE["group_share"], CATALOGUE["base_rate_gap"]
    assert isinstance(share, Statistic)
    assert isinstance(base_rates, Comparison)
    by_group = {}
    if share.name in results:
        groups = np.flatnonzero((results[share.name].why[-1] == 0) & attribute_counts.real)
        by_group["group_share_falling"] = falling(history, share.of, share, groups, MIN_SHARE_LOST)
    if (result := results.get(base_rates.name)) and result.reference is not None:
        judged, reference = result.why[-1] == 0, int(result.reference[-1])
        if judged.any():
            by_group["base_rates_diverging"] = widening(
                history, base_rates, {"max": MIN_BASE_RATE_GAP_GAINED}, judged, reference
            )
    if attribute_counts.bucket_counts(AggregationKind.VERSIONS):
        by_group["gap_grows_across_versions"] = gap_grows(history)
    for name, found in by_group.items():
        yield from (
            FeedbackSignal(name, table.scope, attribute_counts.groups[group], holds) for group, holds in found.items()
        )
    # No class of several is the favorable one.
    if not table.scope.class_ and (rate := results.get("favorable_rate")) and (rate.why[-1] == 0).any():
        everyone = np.array([0])
        for holds in falling(
            history, formulas.overall_favorable_rate, share, everyone, MIN_FAVORABLE_RATE_LOST
        ).values():
            yield FeedbackSignal("favorable_rate_collapsing", table.scope, "", holds)

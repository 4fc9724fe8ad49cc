"""The signs of a feedback loop: trends in shares and rates, and a gap that grows from one model version to the next.

Each sign is only consistent with a loop. Counts cannot prove one, since outside drift looks the same.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from exporter.alarms.episodes import FeedbackSignal
from exporter.alarms.history import History, TrendResults
from exporter.alarms.trends import TREND_TAIL, falling, widening
from exporter.core.counts import AggregationKind
from exporter.core.values import MISSING
from exporter.metrics import confusion, formulas
from exporter.metrics.attribute_counts import AttributeCounts, CountsView, over_windows
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.confusion import ConfusionCounts
from exporter.metrics.data_quality_guards import Guards
from exporter.metrics.intervals import z_score
from exporter.metrics.measure import MetricTable
from exporter.metrics.metric_kinds import Comparison, Statistic
from exporter.metrics.results import MetricResult
from exporter.metrics.spec import Scope, Window

# With enough traffic any seasonal ripple is significant, so a change must also be at least this large.
_MIN_SHARE_LOST = 0.1  # as a share of the level
_MIN_FAVORABLE_RATE_LOST = 0.15  # as a share of the level
_MIN_BASE_RATE_GAP_GAINED = 0.01  # in absolute terms
_MIN_FALL_BETWEEN_VERSIONS = 0.05  # in the logarithm of disparate impact; two fits to like data differ by about as much

_MAX_VERSIONS = 5


def feedback_signals(history: History, table: MetricTable) -> Iterator[FeedbackSignal]:
    """Returns the result of each test that can be taken, for the groups that the longest window does not withhold."""
    by_signal = {
        "group_share_falling": _share_falling(history, table),
        "base_rates_diverging": _base_rates_diverging(history, table),
        "gap_grows_across_versions": _gap_grows_across_versions(history),
    }
    for name, by_group in by_signal.items():
        for group, holds in by_group.items():
            yield FeedbackSignal(name, table.scope, history.attribute_counts.groups[group], holds)
    for holds in _favorable_rate_collapsing(history, table).values():
        yield FeedbackSignal("favorable_rate_collapsing", table.scope, "", holds)


def _share_falling(history: History, table: MetricTable) -> TrendResults:
    share = CATALOGUE["group_share"]
    assert isinstance(share, Statistic)
    if share.name not in table.results:
        return {}
    counts = history.attribute_counts
    keeps_its_name = np.array([group not in counts.timeline.renamed for group in counts.groups])
    groups = np.flatnonzero((table.results[share.name].why[-1] == 0) & counts.is_real_group & keeps_its_name)
    return falling(history, share.of, share, groups, _MIN_SHARE_LOST)


def _base_rates_diverging(history: History, table: MetricTable) -> TrendResults:
    gap = CATALOGUE["base_rate_gap"]
    assert isinstance(gap, Comparison)
    result = table.results.get(gap.name)
    if result is None or result.reference is None:
        return {}
    judged = result.why[-1] == 0
    if not judged.any():
        return {}
    return widening(history, gap, {"max": _MIN_BASE_RATE_GAP_GAINED}, judged, int(result.reference[-1]))


def _favorable_rate_collapsing(history: History, table: MetricTable) -> TrendResults:
    """Tests everyone's favorable rate, as if they were one group. No class of several is the favorable one."""
    rate = CATALOGUE["favorable_rate"]
    assert isinstance(rate, Statistic)
    result = table.results.get(rate.name)
    if table.scope.class_ or result is None or not (result.why[-1] == 0).any():
        return {}
    return falling(history, formulas.overall_favorable_rate, rate, np.array([0]), _MIN_FAVORABLE_RATE_LOST)


def _gap_grows_across_versions(history: History) -> TrendResults:
    """Tests whether the newest version treats each group significantly worse than an earlier version did.

    The test is on the logarithm of disparate impact, against the newest version's reference in every version.
    """
    if not history.attribute_counts.bucket_counts(AggregationKind.VERSIONS):
        return {}
    view = _VersionView(history.attribute_counts, history.longest)
    named = [index for index, version in enumerate(view.versions) if version not in ("", MISSING)]
    if len(named) < 2:
        return {}
    result, rate = view.disparate_impact(), formulas.favorable_rate(view)
    assert result.reference is not None
    reference = result.reference[named[-1]]
    judged = (result.why == 0)[named]
    compared = judged[:-1] & judged[:-1, [reference]] & judged[-1]  # [earlier version, group]

    # Half a hit and half a miss keep the logarithm finite.
    size = rate.size[named] + 1
    smoothed = (rate.value[named] * (size - 1) + 0.5) / size
    ratio = smoothed / smoothed[:, [reference]]
    # A ratio that falls from above 1 narrows the gap until it has passed its own mirror image.
    fall = -np.abs(np.log(ratio[:-1])) - np.log(ratio[-1])

    log_rate_variance = (1 - smoothed) / (smoothed * size)
    variance = log_rate_variance + log_rate_variance[:, [reference]]
    groups = np.arange(len(history.attribute_counts.groups))
    series = history.noise_series(formulas.favorable_rate, AggregationKind.OUTCOMES, *history.longest.recent)
    dispersion = series.dispersion(groups, np.full_like(groups, reference), ratio=True)
    standard_error = np.sqrt(dispersion * (variance[:-1] + variance[-1]))

    judged_groups = int(judged[-1].sum())
    z = z_score(TREND_TAIL / max(2, judged_groups * (judged_groups - 1)) / (len(named) - 1))
    grows = compared & (fall - _MIN_FALL_BETWEEN_VERSIONS > z * standard_error)
    return {group: bool(grows[:, group].any()) for group in np.flatnonzero(compared.any(axis=0)).tolist()}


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
    """Returns the predictions and disparate impact of each group under each recent version, if versions are logged."""
    if not attribute_counts.bucket_counts(AggregationKind.VERSIONS):
        return
    view = _VersionView(attribute_counts, window)
    if not view.versions:
        return
    result, predictions = view.disparate_impact(), view.recent.sum(confusion.PREDICTED)
    numbers = np.stack([np.where(predictions > 0, predictions, np.nan), result.value, *result.interval()], axis=-1)
    for version, by_group in zip(view.versions, numbers.tolist(), strict=True):
        for group, of_group in zip(attribute_counts.groups, by_group, strict=True):
            yield VersionResult(attribute_counts.scope, version, group, *of_group)


class _VersionView(CountsView):
    """This view's arrays are by [version, group], for the most recently used versions of one window."""

    def __init__(self, attribute_counts: AttributeCounts, window: Window) -> None:
        summer = over_windows([window])
        super().__init__(attribute_counts, summer)
        chosen = _recent_versions(attribute_counts, window)
        names = attribute_counts.levels(AggregationKind.VERSIONS)
        self.versions = [str(names[index]) for index in chosen]
        counts = attribute_counts.confusion(AggregationKind.VERSIONS, summer, matured=False).by_level()
        self._counts = self._with_repeats(ConfusionCounts(counts.data[chosen, 0], counts.measures), matured=False)

    def confusion(self, kind: AggregationKind, *, matured: bool = False) -> ConfusionCounts:
        return self._counts

    def disparate_impact(self) -> MetricResult:
        metric = CATALOGUE["disparate_impact"]
        assert isinstance(metric, Comparison)
        return metric.compute(self, Guards(self))


def _recent_versions(attribute_counts: AttributeCounts, window: Window) -> list[int]:
    """Returns the indexes of the versions that were used last, in the order of their first use.

    A version with too few rows to be named is left out.
    """
    counts = attribute_counts.bucket_counts(AggregationKind.VERSIONS)
    assert counts is not None
    index_of = {name: index for index, name in enumerate(attribute_counts.levels(AggregationKind.VERSIONS))}
    entries = counts.between(*window.recent)
    version = np.array([index_of[cell.level] for cell in counts.cells])[counts.cell[entries]]
    first_used = np.full(len(index_of), window.recent[1])
    last_used = np.full(len(index_of), window.recent[0] - 1)
    np.minimum.at(first_used, version, counts.bucket[entries])
    np.maximum.at(last_used, version, counts.bucket[entries])
    rows = np.bincount(version, counts.values[entries, 0], len(index_of))
    common = np.flatnonzero(rows >= max(1, attribute_counts.spec.fewest_to_name)).tolist()
    recent = sorted(common, key=lambda index: (last_used[index], first_used[index]))[-_MAX_VERSIONS:]
    return sorted(recent, key=lambda index: (first_used[index], last_used[index]))

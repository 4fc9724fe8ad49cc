"""Metrics of a whole attribute or feature: what it stands in for, and how far it has moved."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from exporter.core.counts import (
    Aggregation,
    AggregationKind,
    BucketCounts,
    Counts,
    CountsByAggregation,
    FeatureCounts,
    Floats,
    Measure,
)
from exporter.core.values import MISSING
from exporter.metrics.metric_kinds import Metric, with_size_reasons, without_float_error
from exporter.metrics.results import MetricResult, Reason, add_reason
from exporter.metrics.spec import ModelSpec, Requirement, Scope, Window


@dataclass(frozen=True)
class ContingencyTable:
    """Weights by [window, group, feature value], now and in the baseline. An unused axis has length 1."""

    scope: Scope
    now: Floats
    rows: Floats  # [window]
    size: Floats  # [window], effective
    then: Floats
    baseline_rows: float


def proxy_strength(spread: ContingencyTable) -> Floats:
    """Cramér's V with Bergsma's correction for bias."""
    joint = spread.now / spread.now.sum(axis=(1, 2), keepdims=True)
    by_group, by_value = joint.sum(axis=2, keepdims=True), joint.sum(axis=1, keepdims=True)
    phi_2 = np.nansum(joint**2 / (by_group * by_value), axis=(1, 2)) - 1
    groups, values = ((margin > 0).sum(axis=(1, 2)) - 1 for margin in (by_group, by_value))
    freedom = spread.size - 1
    room = np.minimum(groups - groups**2 / freedom, values - values**2 / freedom)
    return np.where(room > 0, np.sqrt(np.clip((phi_2 - groups * values / freedom) / room, 0, 1)), np.nan)


def population_shift(spread: ContingencyTable) -> Floats:
    """The population stability index. A value absent from one side counts there as half a row."""
    now, then = spread.now.reshape(len(spread.now), -1), spread.then.reshape(1, -1)
    shares = [side / side.sum(axis=1, keepdims=True) for side in (now, then)]
    current = np.where(now > 0, shares[0], 0.5 / spread.rows[:, None])
    earlier = np.where(then > 0, shares[1], np.divide(0.5, spread.baseline_rows))
    terms = np.where(now + then > 0, (current - earlier) * np.log(current / earlier), 0)
    return terms.sum(axis=1)  # type: ignore[no-any-return]


def unseen_group_share(spread: ContingencyTable) -> Floats:
    share: Floats = (spread.now * (spread.then == 0)).sum(axis=(1, 2)) / spread.now.sum(axis=(1, 2))
    return share


@dataclass(frozen=True, kw_only=True)
class DistributionMetric(Metric):
    of: Callable[[ContingencyTable], Floats]
    about: Callable[[Scope], bool]

    def read(self, spread: ContingencyTable, spec: ModelSpec) -> MetricResult:
        value = self.of(spread)[:, None]
        why = np.where(spread.rows > 0, Reason.NONE, Reason.NOT_PRESENT).astype(np.int8)[:, None]
        if Requirement.BASELINE in self.needs:
            why = add_reason(why, spread.baseline_rows < spec.min_group_size, Reason.NO_BASELINE)
        why = add_reason(why, ~np.isfinite(value), Reason.UNDEFINED)
        rows = spread.rows[:, None]
        return MetricResult(without_float_error(value), with_size_reasons(why, rows, spec.min_group_size), rows=rows)


def _contingency_table(
    scope: Scope,
    spec: ModelSpec,
    bucket_counts: BucketCounts,
    spans: list[tuple[int, int]],
    baseline: BucketCounts | None,
) -> ContingencyTable:
    sides = [(bucket_counts, bucket_counts.totals(spans))]
    if baseline:
        sides.append((baseline, baseline.total(0, 1)[None]))
    groups: dict[str, int] = {}
    levels: dict[str | int, int] = {}
    places = [
        [(groups.setdefault(c.group, len(groups)), levels.setdefault(c.level, len(levels))) for c in side.cells]
        for side, _ in sides
    ]
    dense = np.zeros((len(groups), len(levels), len(spans) + 1, len(spec.measures)))
    for (_, sums), place, part in zip(sides, places, (slice(-1), slice(-1, None)), strict=False):
        np.add.at(dense[:, :, part], tuple(np.array(place).T), sums.swapaxes(0, 1))
    if scope.attribute and scope.feature and MISSING in groups:
        dense[groups[MISSING]] = 0
    rows, weight, squares = (
        np.moveaxis(dense[..., measure.place_in(spec.measures)], -1, 0)
        for measure in (Measure.ROWS, Measure.WEIGHT, Measure.WEIGHT_2)
    )
    size = weight.sum(axis=(1, 2)) ** 2 / squares.sum(axis=(1, 2))
    return ContingencyTable(scope, weight[:-1], rows.sum(axis=(1, 2))[:-1], size[:-1], weight[-1], rows[-1].sum())


def contingency_tables(
    counts: Counts, feature_counts: FeatureCounts, spec: ModelSpec, windows: Sequence[Window]
) -> Iterator[ContingencyTable]:
    """Each attribute, each feature, and each feature by each attribute, in every segment."""
    sources: list[tuple[CountsByAggregation, list[tuple[int, int]]]] = [
        (counts.by_aggregation, [window.recent for window in windows]),
        (feature_counts.by_aggregation, [feature_counts.spans[window.name] for window in windows]),
    ]
    for by_aggregation, spans in sources:
        for (aggregation, segment), bucket_counts in sorted(by_aggregation.items(), key=lambda item: item[0]):
            if aggregation.feature or (aggregation.kind is AggregationKind.OUTCOMES and aggregation.attribute):
                then = Aggregation(AggregationKind.FEATURE, aggregation.attribute, aggregation.feature)
                if then not in feature_counts.too_many_values:
                    scope = Scope(aggregation.attribute, segment, feature=aggregation.feature)
                    yield _contingency_table(
                        scope, spec, bucket_counts, spans, feature_counts.baseline.get((then, segment))
                    )

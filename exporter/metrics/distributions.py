"""The metrics of a whole attribute or feature: whether a feature is a proxy, and how far a distribution has shifted."""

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
    Ints,
    Measure,
)
from exporter.core.values import MISSING
from exporter.metrics.metric_kinds import Metric, without_float_error
from exporter.metrics.results import MetricResult, Reason, add_reason
from exporter.metrics.spec import ModelSpec, Requirement, Scope, Window


@dataclass(frozen=True)
class ContingencyTable:
    """A contingency table holds the weight of each group and feature value, in the windows and in the baseline.

    In the table of an attribute alone or a feature alone, the other axis has length 1.
    """

    scope: Scope
    current: Floats  # [window, group, feature value]
    rows: Floats  # [window]: logged rows
    size: Floats  # [window]: the effective sample size, (Σ w)² ÷ Σ w²
    baseline: Floats  # [group, feature value]
    baseline_rows: float


@dataclass(frozen=True, kw_only=True)
class DistributionMetric(Metric):
    """A distribution metric has one number for a whole attribute or feature, and none for each group."""

    of: Callable[[ContingencyTable], Floats]  # the formula, which returns [window]
    about: Callable[[Scope], bool]  # whether the metric applies to a scope

    def compute(self, table: ContingencyTable, spec: ModelSpec) -> MetricResult:
        """Returns the metric by [window, group], with a single group."""
        value, rows = self.of(table)[:, None], table.rows[:, None]
        why = np.where(rows > 0, Reason.NONE, Reason.NOT_PRESENT).astype(np.int8)
        if Requirement.BASELINE in self.needs:
            why = add_reason(why, table.baseline_rows < spec.min_group_size, Reason.NO_BASELINE)
        why = add_reason(why, ~np.isfinite(value), Reason.UNDEFINED)
        why = add_reason(why, rows < spec.min_group_size, Reason.SMALL_GROUP)
        return MetricResult(without_float_error(value), why, rows=rows)


def proxy_strength(table: ContingencyTable) -> Floats:
    """Returns Cramér's V between group and feature value, with Bergsma's correction for bias.

    With φ² = χ² ÷ n, r groups less one, and k values less one:

        V² = (φ² − r k ÷ (n − 1)) ÷ min(r − r² ÷ (n − 1), k − k² ÷ (n − 1)), clipped to [0, 1]
    """
    joint = table.current / table.current.sum(axis=(1, 2), keepdims=True)
    by_group, by_value = joint.sum(axis=2, keepdims=True), joint.sum(axis=1, keepdims=True)
    phi_2 = np.nansum(joint**2 / (by_group * by_value), axis=(1, 2)) - 1
    r = (by_group > 0).sum(axis=(1, 2)) - 1
    k = (by_value > 0).sum(axis=(1, 2)) - 1
    freedom = table.size - 1
    corrected = phi_2 - r * k / freedom
    largest = np.minimum(r - r**2 / freedom, k - k**2 / freedom)
    strength: Floats = np.where(largest > 0, np.sqrt(np.clip(corrected / largest, 0, 1)), np.nan)
    return strength


def population_shift(table: ContingencyTable) -> Floats:
    """Returns the population stability index, Σ (p − q) ln(p ÷ q), of each value's share p now and q in the baseline.

    A value that is absent from one side counts there as half a row.
    """
    current, baseline = table.current.reshape(len(table.current), -1), table.baseline.reshape(1, -1)
    p = np.where(current > 0, current / current.sum(axis=1, keepdims=True), 0.5 / table.rows[:, None])
    q = np.where(baseline > 0, baseline / baseline.sum(axis=1, keepdims=True), np.divide(0.5, table.baseline_rows))
    index: Floats = np.where(current + baseline > 0, (p - q) * np.log(p / q), 0).sum(axis=1)
    return index


def unseen_group_share(table: ContingencyTable) -> Floats:
    """Returns the weight of the groups that the baseline lacks ÷ the weight of all groups."""
    unseen = table.current * (table.baseline == 0)
    share: Floats = unseen.sum(axis=(1, 2)) / table.current.sum(axis=(1, 2))
    return share


def contingency_tables(
    counts: Counts, feature_counts: FeatureCounts, spec: ModelSpec, windows: Sequence[Window]
) -> Iterator[ContingencyTable]:
    """Yields the table of each attribute, each feature, and each feature by each attribute, in every segment."""
    sources: list[tuple[CountsByAggregation, list[tuple[int, int]]]] = [
        (counts.by_aggregation, [window.recent for window in windows]),
        (feature_counts.by_aggregation, [feature_counts.spans[window.name] for window in windows]),
    ]
    for by_aggregation, spans in sources:
        for aggregation, segment in sorted(by_aggregation):
            kind, attribute, feature = aggregation
            has_table = feature or (kind is AggregationKind.OUTCOMES and attribute)
            in_baseline = Aggregation(AggregationKind.FEATURE, attribute, feature)
            if has_table and in_baseline not in feature_counts.too_many_values:
                current = by_aggregation[aggregation, segment]
                baseline = feature_counts.baseline.get((in_baseline, segment))
                yield _contingency_table(Scope(attribute, segment, feature=feature), spec, current, spans, baseline)


def _contingency_table(
    scope: Scope, spec: ModelSpec, current: BucketCounts, spans: list[tuple[int, int]], baseline: BucketCounts | None
) -> ContingencyTable:
    """Returns the table of `current` over the spans and of the baseline, with their groups and values aligned."""
    groups: dict[str, int] = {}
    values: dict[str | int, int] = {}

    def number_cells(counts: BucketCounts) -> tuple[Ints, ...]:
        """Returns the group index and the value index of each cell, giving new ones the next free index."""
        places = [
            (groups.setdefault(cell.group, len(groups)), values.setdefault(cell.level, len(values)))
            for cell in counts.cells
        ]
        return tuple(np.array(places).T)

    current_places = number_cells(current)
    baseline_places = number_cells(baseline) if baseline else ()

    # The axes are [group, value, span, measure], and the baseline is one more span after the windows.
    dense = np.zeros((len(groups), len(values), len(spans) + 1, len(spec.measures)))
    np.add.at(dense[:, :, :-1], current_places, current.totals(spans).swapaxes(0, 1))
    if baseline:
        np.add.at(dense[:, :, -1], baseline_places, baseline.total(0, 1))
    if scope.attribute and scope.feature and MISSING in groups:
        dense[groups[MISSING]] = 0  # a proxy is judged among the people whose group is known

    def by_span(measure: Measure) -> Floats:
        return np.moveaxis(dense[..., measure.index_in(spec.measures)], -1, 0)

    rows, weight = by_span(Measure.ROWS), by_span(Measure.WEIGHT)
    size = weight.sum(axis=(1, 2)) ** 2 / by_span(Measure.WEIGHT_2).sum(axis=(1, 2))
    return ContingencyTable(
        scope,
        current=weight[:-1],
        rows=rows.sum(axis=(1, 2))[:-1],
        size=size[:-1],
        baseline=weight[-1],
        baseline_rows=rows[-1].sum(),
    )

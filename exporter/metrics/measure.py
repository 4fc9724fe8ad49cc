"""From counts to a table of readings for each attribute.

Several panels read as one. With few groups, a formula costs the same for forty panels as for one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exporter.core.counts import (
    CONFLICT,
    NO_RATE,
    TOTAL,
    UNKNOWN,
    UNLISTED,
    Aggregation,
    AggregationKind,
    Counts,
    Floats,
)
from exporter.core.values import RARE
from exporter.metrics.attribute_counts import AttributeCounts, CountsView, SpanSummer, counts_by_attribute, over_windows
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.confusion import ConfusionCounts
from exporter.metrics.distributions import DistributionMetric, contingency_tables
from exporter.metrics.guards import Guards
from exporter.metrics.intervals import Bounds
from exporter.metrics.metric_kinds import GroupMetric, Metric
from exporter.metrics.results import MetricResult, Reason
from exporter.metrics.spec import ModelSpec, Requirement, Scope, Window

_MAX_COUNTS_BY_ATTRIBUTE = 64
_MAX_PAIRS = 10_000  # of groups, in a stack of more than one panel; past that, padding costs more than it saves


@dataclass(frozen=True)
class MetricTable:
    """Readings by [window, group]. A table about a whole attribute or feature has one group, named ""."""

    scope: Scope
    groups: tuple[str, ...]
    results: dict[str, MetricResult]
    attribute_counts: AttributeCounts | None = None

    @property
    def has_direction(self) -> bool:
        return self.attribute_counts is None or self.attribute_counts.has_direction


@dataclass(frozen=True)
class WithheldNumbers:
    """One reason why numbers are absent. `group` is empty where that is so for all groups."""

    scope: Scope
    window: str
    group: str
    reason: Reason


def _wanted(metric: Metric, spec: ModelSpec, provides: frozenset[Requirement]) -> bool:
    requested = spec.in_full or metric.name in spec.requested
    return provides.issuperset(metric.needs) and (requested or not metric.on_request)


def metrics_of(attribute_counts: AttributeCounts) -> list[GroupMetric]:
    return [
        metric
        for metric in CATALOGUE.values()
        if isinstance(metric, GroupMetric)
        and _wanted(metric, attribute_counts.spec, attribute_counts.provides)
        and (Requirement.BINARY in metric.needs or not attribute_counts.scope.class_)
        and (
            attribute_counts.has_direction
            or not metric.needs_direction
            or metric.name in attribute_counts.spec.requested
        )
        and Aggregation(metric.aggregation, attribute_counts.attribute.name)
        not in attribute_counts.counts.too_many_values
    ]


@np.errstate(all="ignore")  # what is undefined comes out as NaN, and is given a reason
def measure(
    counts: Counts, spec: ModelSpec, windows: Sequence[Window], only: Container[str] = CATALOGUE
) -> list[MetricTable]:
    counts = counts.pooling_segments(spec.fewest_to_name)
    tables = [
        MetricTable(attribute_counts.scope, attribute_counts.groups, {}, attribute_counts)
        for attribute_counts in counts_by_attribute(counts, spec)
    ]
    results_of = {table.scope: table.results for table in tables}
    for batch in batches([table.attribute_counts for table in tables if table.attribute_counts], over_windows(windows)):
        guards = Guards(batch)
        for metric in (metric for metric in metrics_of(batch.attribute_counts) if metric.name in only):
            result = metric.read(batch, guards)
            for index, attribute_counts in enumerate(batch.counts_by_attribute):
                results_of[attribute_counts.scope][metric.name] = BatchedResult.of(result, index, attribute_counts)
    if counts.feature_counts:
        metrics = [
            m for m in CATALOGUE.values() if isinstance(m, DistributionMetric) and _wanted(m, spec, spec.provides)
        ]
        tables += [
            MetricTable(spread.scope, ("",), results)
            for spread in contingency_tables(counts, counts.feature_counts, spec, windows)
            if (results := {m.name: m.read(spread, spec) for m in metrics if m.about(spread.scope)})
        ]
    return tables


def withheld(
    counts: Counts, spec: ModelSpec, windows: Sequence[Window], tables: Sequence[MetricTable]
) -> Iterator[WithheldNumbers]:
    """Each reason why numbers are absent, once for each window and group."""
    for table in tables:
        seen = np.zeros((len(windows), len(table.groups), len(Reason)), dtype=bool)
        at = np.indices(seen.shape[:2], sparse=True)
        for result in table.results.values():
            seen[*at, result.why] = True
        seen[..., : Reason.SMALL_GROUP] = False
        for window, group, reason in np.argwhere(seen).tolist():
            yield WithheldNumbers(table.scope, windows[window].name, table.groups[group], Reason(reason))
    scopes = sorted(
        {Scope(aggregation.attribute, feature=aggregation.feature) for aggregation in counts.all_too_many_values}
    )
    totals = [
        bucket_counts for (aggregation, _), bucket_counts in counts.by_aggregation.items() if aggregation == TOTAL
    ]
    for name, recent, _ in windows:
        yield from (WithheldNumbers(scope, name, "", Reason.TOO_MANY_GROUPS) for scope in scopes)
        if not any(len(bucket_counts.bucket[bucket_counts.between(*recent)]) for bucket_counts in totals):
            yield from (WithheldNumbers(Scope(a.name), name, "", Reason.NO_PREDICTIONS) for a in spec.attributes)


def non_answers(counts: Counts, spec: ModelSpec, window: Window) -> dict[Scope, dict[str, int]]:
    """For each attribute and segment, the window's rows of each value that was taken as (missing)."""
    found = {}
    for (aggregation, segment), bucket_counts in counts.pooling_segments(spec.fewest_to_name).by_aggregation.items():
        if aggregation.kind is AggregationKind.NON_ANSWERS:
            rows = Counter[str]()
            for cell, number in zip(
                bucket_counts.cells, bucket_counts.total(*window.recent)[:, 0].tolist(), strict=True
            ):
                rows[str(cell.level) if number >= spec.fewest_to_name else RARE] += round(number)
            if rows := +rows:
                found[Scope(aggregation.attribute, segment)] = dict(sorted(rows.items()))
    return dict(sorted(found.items()))


UNUSABLE_REASONS = {
    "missing_prediction": "The prediction, score or threshold is NULL or blank.",
    "unlisted_prediction": "The prediction is in neither list, or is not a number.",
    "invalid_sample_rate": "The sample rate is NULL, or not above 0 and at most 1.",
    "unlisted_label": "The label is in neither list, or is not a number.",
    "conflicting_outcomes": "The outcome rows disagree and cannot be ordered.",
    "unlisted_decision": "The decision is in neither list.",
}


def unusable_rows(counts: Counts, spec: ModelSpec, window: Window) -> dict[str, float]:
    """Rows left out of a window, recent or matured, by reason."""
    by_prediction: dict[str | int, str] = {
        UNKNOWN: "missing_prediction",
        UNLISTED: "unlisted_prediction",
        NO_RATE: "invalid_sample_rate",
    }
    by_outcome: dict[str | int, str] = {UNLISTED: "unlisted_label", CONFLICT: "conflicting_outcomes"}
    needs = {"invalid_sample_rate": Requirement.SAMPLE_RATE, "unlisted_decision": Requirement.DECISION}
    needs |= dict.fromkeys(by_outcome.values(), Requirement.OUTCOMES)
    rows = {reason: 0.0 for reason in UNUSABLE_REASONS if reason not in needs or needs[reason] in spec.provides}
    for (aggregation, _), bucket_counts in counts.by_aggregation.items():
        if aggregation.attribute:
            continue
        totals = bucket_counts.total(window.matured[0], window.recent[1])[:, 0].tolist()
        for cell, number in zip(bucket_counts.cells, totals, strict=True):
            if aggregation.kind is AggregationKind.DECISIONS:
                reason = "unlisted_decision" if cell.level == UNLISTED else None
            else:
                reason = (
                    (by_prediction.get(cell.prediction) or by_outcome.get(cell.outcome))
                    if aggregation == TOTAL
                    else None
                )
            if reason:
                rows[reason] += number
    return rows


class Batch(CountsView):
    """Arrays are [panel, span, group], padded with empty groups. `panel` speaks for what the panels share."""

    def __init__(self, counts_by_attribute: Sequence[AttributeCounts], summer: SpanSummer) -> None:
        super().__init__(counts_by_attribute[0], summer)
        self.counts_by_attribute = counts_by_attribute

    def _summed(self, kind: AggregationKind, *, matured: bool) -> ConfusionCounts:
        confusions = [
            attribute_counts.confusion(kind, self._summer, matured=matured).data
            for attribute_counts in self.counts_by_attribute
        ]
        return ConfusionCounts(_padded(confusions), self.spec.measures)

    def by_group(self, of: Callable[[AttributeCounts], ArrayLike]) -> NDArray[Any]:
        return _padded([np.asarray(of(attribute_counts)) for attribute_counts in self.counts_by_attribute])[:, None]

    def by_class(self) -> Iterator[CountsView]:
        for name in {name for attribute_counts in self.counts_by_attribute for name in attribute_counts.classes}:
            yield Batch(
                [attribute_counts.of_class(name) for attribute_counts in self.counts_by_attribute], self._summer
            )


@dataclass(frozen=True, kw_only=True)
class BatchedResult(MetricResult):
    """One panel's part of a stack's reading. What is worked out on demand is worked out for the whole stack."""

    whole: MetricResult
    at: tuple[int, slice, slice]

    @classmethod
    def of(cls, whole: MetricResult, index: int, attribute_counts: AttributeCounts) -> Self:
        at = index, slice(None), slice(len(attribute_counts.groups))
        reference = None if whole.reference is None else whole.reference[index]
        rows = None if whole.rows is None else whole.rows[at]
        return cls(whole.computed[at], whole.why[at], whole.bounds, reference, rows, whole=whole, at=at)

    @property
    def value(self) -> Floats:
        return self.whole.value[self.at]

    @property
    def published_bounds(self) -> Floats:
        return self.whole.published_bounds[:, *self.at]

    def interval(self, *, simultaneous: bool = False) -> Bounds:
        lower, upper = self.whole.interval(simultaneous=simultaneous)
        return lower[self.at], upper[self.at]


def _padded(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    shape = map(max, zip(*(array.shape for array in arrays), strict=True))
    stacked = np.zeros((len(arrays), *shape), arrays[0].dtype)
    for place, array in zip(stacked, arrays, strict=True):
        place[tuple(map(slice, array.shape))] = array
    return stacked


def batches(counts_by_attribute: Iterable[AttributeCounts], summer: SpanSummer) -> Iterator[Batch]:
    """Panels with the same metrics, the same kind of reference and about the same number of groups go together."""
    kinds: dict[Hashable, list[AttributeCounts]] = defaultdict(list)
    for attribute_counts in sorted(counts_by_attribute, key=lambda attribute_counts: -len(attribute_counts.groups)):
        too_many_values = frozenset(
            aggregation.kind
            for aggregation in attribute_counts.counts.too_many_values
            if aggregation.attribute == attribute_counts.attribute.name
        )
        direction = attribute_counts.has_direction, attribute_counts.spec.positive_is_favorable
        kinds[
            attribute_counts.provides, attribute_counts.attribute.reference is None, direction, too_many_values
        ].append(attribute_counts)
    for alike in kinds.values():
        while alike:
            size = max(1, min(_MAX_COUNTS_BY_ATTRIBUTE, _MAX_PAIRS // len(alike[0].groups) ** 2))
            yield Batch(alike[:size], summer)
            del alike[:size]

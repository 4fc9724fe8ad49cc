"""Computes every metric of a model from its counts, and accounts for the numbers and rows that were left out.

`measure` is the entry point. It computes similar attributes, segments and classes together in a batch, since with few
groups a formula costs the same for forty of them as for one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exporter.core.counts import (
    CONFLICT,
    DUPLICATE,
    NO_PROBABILITY,
    NO_RATE,
    TOTAL,
    UNKNOWN,
    UNLISTED,
    Aggregation,
    AggregationKind,
    BucketCounts,
    Cell,
    Counts,
    Floats,
    Ints,
)
from exporter.core.values import RARE
from exporter.metrics.attribute_counts import (
    AttributeCounts,
    CountsView,
    counts_by_attribute,
    over_windows,
)
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.confusion import ANY, ConfusionCounts
from exporter.metrics.data_quality_guards import Guards
from exporter.metrics.distributions import DistributionMetric, contingency_tables
from exporter.metrics.group_index import SpanSummer, has_stray_scores
from exporter.metrics.intervals import Bounds
from exporter.metrics.metric_kinds import Comparison, GroupMetric, Metric
from exporter.metrics.results import MetricResult, Reason
from exporter.metrics.spec import ModelSpec, Requirement, Scope, Window
from exporter.metrics.worsening import Worsening

_MAX_BATCH_MEMBERS = 64
_MAX_PAIRS = 10_000  # of groups, in a batch of more than one member; past that, padding costs more than it saves


@dataclass(frozen=True)
class MetricTable:
    """A table holds the results of one scope's metrics by name, each by [window, group].

    A table about a whole attribute or feature has one group, named "", and no attribute counts.
    """

    scope: Scope
    groups: tuple[str, ...]
    results: dict[str, MetricResult]
    attribute_counts: AttributeCounts | None = None
    matured_inputs: tuple[object, ...] = ()  # all that the results of the metrics that need outcomes depend on

    @property
    def has_direction(self) -> bool:
        """Whether it is known which prediction is favorable."""
        return self.attribute_counts is None or self.attribute_counts.has_direction


@np.errstate(all="ignore")  # what is undefined comes out as NaN, and is given a reason
def measure(
    counts: Counts,
    spec: ModelSpec,
    windows: Sequence[Window],
    only: Container[str] = CATALOGUE,
    previous: Iterable[MetricTable] = (),
) -> list[MetricTable]:
    """Returns a table for each attribute in each segment and class, followed by those of the distribution metrics.

    `only` names the group metrics to compute. `previous` may hold the tables of any earlier call, which only saves
    time: the matured counts seldom change between two refreshes, and while they are equal their results are reused.
    """
    counts = counts.pooling_segments(spec.fewest_to_name)
    attributes = list(counts_by_attribute(counts, spec))
    previous_by_scope = {table.scope: table for table in previous}
    tables = {
        table.scope: table
        for batch in batches(attributes, windows)
        for table in _group_tables(batch, only, previous_by_scope)
    }
    return [tables[each.scope] for each in attributes] + _distribution_tables(counts, spec, windows)


def _group_tables(batch: Batch, only: Container[str], previous: Mapping[Scope, MetricTable]) -> list[MetricTable]:
    """Returns a table for each member of the batch."""
    metrics = [metric for metric in metrics_of(batch.attribute_counts) if metric.name in only]
    all_inputs = batch.matured_inputs([metric for metric in metrics if metric.reads.matured])
    tables = [
        MetricTable(member.scope, member.groups, {}, member, inputs)
        for member, inputs in zip(batch.members, all_inputs, strict=True)
    ]
    matured_unchanged = all(
        table.scope in previous and previous[table.scope].matured_inputs == table.matured_inputs for table in tables
    )
    guards = Guards(batch)
    shared_guards = Guards(batch.since_renaming) if batch.since_renaming else None
    for metric in metrics:
        if metric.reads.matured and matured_unchanged:
            for table in tables:
                table.results[metric.name] = previous[table.scope].results[metric.name]
        else:
            result = _computed(metric, guards, shared_guards)
            for index, (table, member) in enumerate(zip(tables, batch.members, strict=True)):
                table.results[metric.name] = BatchedResult.of(result, index, member)
    return tables


def _computed(metric: GroupMetric, guards: Guards, since_renaming: Guards | None) -> MetricResult:
    """Returns a metric over the guards' windows. After a renaming, a comparison reads only the rows since then."""
    if since_renaming is None or not compares_groups(metric):
        return metric.compute(guards.view, guards)
    result = metric.compute(since_renaming.view, since_renaming)
    # An old name has no rows since then, yet its own rates are shown, so its comparisons need a reason.
    is_old_name = guards.view.has_vanished(matured=metric.reads.matured) & (
        guards.why(metric.reads) != Reason.NOT_PRESENT
    )
    return replace(result, why=np.where(is_old_name, np.int8(Reason.VANISHED), result.why))


def _distribution_tables(counts: Counts, spec: ModelSpec, windows: Sequence[Window]) -> list[MetricTable]:
    if counts.feature_counts is None:
        return []
    metrics = [
        metric
        for metric in CATALOGUE.values()
        if isinstance(metric, DistributionMetric) and _is_wanted(metric, spec, spec.provides)
    ]
    tables = []
    for contingency in contingency_tables(counts, counts.feature_counts, spec, windows):
        results = {
            metric.name: metric.compute(contingency, spec) for metric in metrics if metric.about(contingency.scope)
        }
        if results:
            tables.append(MetricTable(contingency.scope, ("",), results))
    return tables


def metrics_of(attribute_counts: AttributeCounts) -> list[GroupMetric]:
    """Returns the group metrics that are computed for these counts, in the order of the catalogue."""
    spec, scope = attribute_counts.spec, attribute_counts.scope

    def applies(metric: GroupMetric) -> bool:
        if not _is_wanted(metric, spec, attribute_counts.provides):
            return False
        if scope.class_ and Requirement.BINARY not in metric.needs:
            return False  # it is computed once, for all classes together
        if metric.needs_direction and not attribute_counts.has_direction and metric.name not in spec.requested:
            return False
        return Aggregation(metric.aggregation, scope.attribute) not in attribute_counts.counts.too_many_values

    return [metric for metric in CATALOGUE.values() if isinstance(metric, GroupMetric) and applies(metric)]


def compares_groups(metric: Metric) -> bool:
    """Returns whether a metric sets one group against another, which takes time that they share."""
    return isinstance(metric.of if isinstance(metric, Worsening) else metric, Comparison)


def _is_wanted(metric: Metric, spec: ModelSpec, provides: frozenset[Requirement]) -> bool:
    """Returns whether the metric's needs are met and, if it is computed on request, whether it was requested."""
    requested = metric.name in spec.requested or (spec.in_full and not isinstance(metric, Worsening))
    return provides.issuperset(metric.needs) and (requested or not metric.on_request)


class Batch(CountsView):
    """A batch is one view of several attribute counts, its members.

    Its arrays are [member, span, group], padded with empty groups. The first member is its `attribute_counts`, and
    speaks for what all members share.
    """

    def __init__(self, members: Sequence[AttributeCounts], windows: Sequence[Window], summer: SpanSummer) -> None:
        super().__init__(members[0], summer)
        self.members = members
        self._windows = windows

    @cached_property
    def since_renaming(self) -> Batch | None:
        """The same batch without the rows from before its groups were renamed, or None if they were not."""
        renamed_at = self.attribute_counts.timeline.shared_from
        if renamed_at is None:
            return None

        def shortened(start: int, stop: int) -> tuple[int, int]:
            return renamed_at if start < renamed_at < stop else start, stop

        windows = [Window(name, shortened(*recent), shortened(*matured)) for name, recent, matured in self._windows]
        return Batch(self.members, windows, over_windows(windows))

    def stops(self, *, matured: bool) -> Ints:
        return np.array([(window.matured if matured else window.recent)[1] for window in self._windows])

    def _summed(self, kind: AggregationKind, *, matured: bool) -> ConfusionCounts:
        arrays = [member.confusion(kind, self._summer, matured=matured).data for member in self.members]
        return ConfusionCounts(_stack_padded(arrays), self.spec.measures)

    def matured_inputs(self, metrics: Sequence[GroupMetric]) -> Iterator[tuple[object, ...]]:
        """Yields for each member all that the results of these metrics, which must need outcomes, depend on.

        Of the recent counts, that is only which groups have any rows, which the guards ask.
        """
        names = [metric.name for metric in metrics]
        spans = [window.matured for window in self._windows]
        kinds = sorted({AggregationKind.OUTCOMES, *(metric.aggregation for metric in metrics)})
        for member, has_rows in zip(self.members, self.recent.rows(ANY) > 0, strict=True):
            yield names, has_rows.tobytes(), spans, member.matured_inputs(kinds, self._summer)

    def by_group(self, of: Callable[[AttributeCounts], ArrayLike]) -> NDArray[Any]:
        return _stack_padded([np.asarray(of(member)) for member in self.members])[:, None]

    def by_class(self) -> Iterator[CountsView]:
        for name in {name for member in self.members for name in member.classes}:
            yield Batch([member.of_class(name) for member in self.members], self._windows, self._summer)


def _stack_padded(arrays: list[NDArray[Any]]) -> NDArray[Any]:
    """Returns the arrays along a new first axis, each padded with zeros to the largest length on every axis."""
    shape = map(max, zip(*(array.shape for array in arrays), strict=True))
    stacked = np.zeros((len(arrays), *shape), arrays[0].dtype)
    for padded, array in zip(stacked, arrays, strict=True):
        padded[tuple(map(slice, array.shape))] = array
    return stacked


def batches(counts_by_attribute: Iterable[AttributeCounts], windows: Sequence[Window]) -> Iterator[Batch]:
    """Yields batches whose members have the same metrics, the same kind of reference, and about as many groups."""
    summer = over_windows(windows)
    by_key: dict[Hashable, list[AttributeCounts]] = defaultdict(list)
    for member in sorted(counts_by_attribute, key=lambda member: -len(member.groups)):
        by_key[_batch_key(member)].append(member)
    for waiting in by_key.values():
        while waiting:
            most_groups = len(waiting[0].groups)
            size = max(1, min(_MAX_BATCH_MEMBERS, _MAX_PAIRS // most_groups**2))
            yield Batch(waiting[:size], windows, summer)
            del waiting[:size]


def _batch_key(member: AttributeCounts) -> Hashable:
    """Returns everything that the members of one batch must have in common."""
    attribute = member.attribute
    too_many_values = frozenset(each.kind for each in member.counts.too_many_values if each.attribute == attribute.name)
    direction = member.has_direction, member.spec.positive_is_favorable
    over_time = member.repeats_by_window is None, member.timeline.shared_from
    return member.provides, attribute.reference is None, direction, too_many_values, over_time


@dataclass(frozen=True, kw_only=True)
class BatchedResult(MetricResult):
    """A batched result is one member's part of a batch's result.

    Whatever is computed on demand, such as an interval, is computed once for the whole batch.
    """

    whole: MetricResult
    part: tuple[int, slice, slice]  # the member's index into the arrays of `whole`, without the padding

    @classmethod
    def of(cls, whole: MetricResult, index: int, member: AttributeCounts) -> Self:
        part = index, slice(None), slice(len(member.groups))
        reference = None if whole.reference is None else whole.reference[index]
        rows = None if whole.rows is None else whole.rows[part]
        return cls(whole.computed[part], whole.why[part], whole.bounds, reference, rows, whole=whole, part=part)

    @cached_property
    def value(self) -> Floats:
        return self.whole.value[self.part]

    @cached_property
    def published_bounds(self) -> Floats:
        return self.whole.published_bounds[:, *self.part]

    def interval(self, *, simultaneous: bool = False) -> Bounds:
        lower, upper = self.whole.interval(simultaneous=simultaneous)
        return lower[self.part], upper[self.part]


@dataclass(frozen=True)
class WithheldNumbers:
    """Withheld numbers are those that a group lacks for one reason. `group` is empty if all groups lack them."""

    scope: Scope
    window: str
    group: str
    reason: Reason


def withheld(
    counts: Counts, spec: ModelSpec, windows: Sequence[Window], tables: Sequence[MetricTable]
) -> Iterator[WithheldNumbers]:
    """Yields each reason why numbers are absent, once for each window and group however many metrics it affects."""
    for table in tables:
        if not table.results:
            continue
        why = np.array([result.why for result in table.results.values()])  # [metric, window, group]
        is_withheld = why >= Reason.SMALL_GROUP  # NONE and NOT_PRESENT withhold nothing
        _, rows, columns = is_withheld.nonzero()
        occurring = zip(rows.tolist(), columns.tolist(), why[is_withheld].tolist(), strict=True)
        for window, group, reason in sorted(set(occurring)):
            yield WithheldNumbers(table.scope, windows[window].name, table.groups[group], Reason(reason))

    too_many_values = sorted({Scope(each.attribute, feature=each.feature) for each in counts.all_too_many_values})
    totals = [counts.by_aggregation[TOTAL, segment] for segment in counts.segments]
    for name, recent, _ in windows:
        for scope in too_many_values:
            yield WithheldNumbers(scope, name, "", Reason.TOO_MANY_GROUPS)
        has_predictions = any(len(total.bucket[total.between(*recent)]) for total in totals)
        if not has_predictions:
            for attribute in spec.attributes:
                yield WithheldNumbers(Scope(attribute.name), name, "", Reason.NO_PREDICTIONS)


def non_answers(counts: Counts, spec: ModelSpec, window: Window) -> dict[Scope, dict[str, int]]:
    """Counts the window's rows of each stored value that was taken as (missing), for each attribute and segment."""
    by_scope = {}
    for (aggregation, segment), bucket_counts in counts.pooling_segments(spec.fewest_to_name).by_aggregation.items():
        if aggregation.kind is not AggregationKind.NON_ANSWERS:
            continue
        by_value = Counter[str]()
        for cell, rows in _rows_by_cell(bucket_counts, *window.recent):
            value = str(cell.level) if rows >= spec.fewest_to_name else RARE
            by_value[value] += round(rows)
        present = {value: rows for value, rows in sorted(by_value.items()) if rows > 0}
        if present:
            by_scope[Scope(aggregation.attribute, segment)] = present
    return dict(sorted(by_scope.items()))


UNUSABLE_REASONS = {
    "invalid_time": "The time is NULL, or unreadable, so no window holds the row. These count in the whole table.",
    "duplicate_id": "The row repeats the id of an earlier one, so its prediction has been counted already.",
    "missing_prediction": "The prediction, score or threshold is NULL or blank.",
    "unlisted_prediction": "The prediction is in neither list, or is not a number.",
    "invalid_sample_rate": "The sample rate is NULL, or not above 0 and at most 1.",
    "invalid_score": "The score is outside 0 to 1 while nearly all others are within. Only the score is left out.",
    "unlisted_label": "The label is in neither list, or is not a number.",
    "conflicting_outcomes": "The outcome rows disagree and cannot be ordered.",
    "unlisted_decision": "The decision is in neither list.",
}
_UNUSABLE_PREDICTIONS: dict[str | int, str] = {
    DUPLICATE: "duplicate_id",
    UNKNOWN: "missing_prediction",
    UNLISTED: "unlisted_prediction",
    NO_RATE: "invalid_sample_rate",
}
_UNUSABLE_OUTCOMES: dict[str | int, str] = {UNLISTED: "unlisted_label", CONFLICT: "conflicting_outcomes"}
# A model that lacks the requirement cannot have such rows, so it does not report the reason at all.
_UNUSABLE_REASON_NEEDS = {
    "invalid_sample_rate": Requirement.SAMPLE_RATE,
    "duplicate_id": Requirement.ID,
    "invalid_score": Requirement.SCORE,
    "unlisted_label": Requirement.OUTCOMES,
    "conflicting_outcomes": Requirement.OUTCOMES,
    "unlisted_decision": Requirement.DECISION,
}


def unusable_rows(counts: Counts, spec: ModelSpec, window: Window) -> dict[str, float]:
    """Counts the unusable rows by reason, in the window's recent and matured spans. Only matured outcomes count."""
    by_reason = {
        reason: 0.0
        for reason in UNUSABLE_REASONS
        if reason not in _UNUSABLE_REASON_NEEDS or _UNUSABLE_REASON_NEEDS[reason] in spec.provides
    }
    by_reason["invalid_time"] = float(sum(counts.without_time.values()))
    only_recent = max(window.recent[0], window.matured[1]), window.recent[1]
    for (aggregation, _), bucket_counts in counts.by_aggregation.items():
        if aggregation.attribute:
            continue
        stray_scores = aggregation == TOTAL and has_stray_scores(bucket_counts, spec)
        for span in (window.matured, only_recent):
            for cell, rows in _rows_by_cell(bucket_counts, *span):
                if reason := _why_unusable(
                    aggregation, cell, matured=span is window.matured, stray_scores=stray_scores
                ):
                    by_reason[reason] += rows
    return by_reason


def _why_unusable(aggregation: Aggregation, cell: Cell, *, matured: bool, stray_scores: bool) -> str | None:
    if aggregation.kind is AggregationKind.DECISIONS:
        return "unlisted_decision" if cell.level == UNLISTED else None
    if cell.prediction in _UNUSABLE_PREDICTIONS:
        return _UNUSABLE_PREDICTIONS[cell.prediction]
    if matured and cell.outcome in _UNUSABLE_OUTCOMES:
        return _UNUSABLE_OUTCOMES[cell.outcome]
    return "invalid_score" if stray_scores and cell.level == NO_PROBABILITY else None


def _rows_by_cell(bucket_counts: BucketCounts, start: int, stop: int) -> Iterator[tuple[Cell, float]]:
    """Returns each cell with its logged rows in the buckets from `start` to `stop`."""
    return zip(bucket_counts.cells, bucket_counts.total(start, stop)[:, 0].tolist(), strict=True)

"""The counts of one attribute's groups, summed over any spans of time into the dense arrays that formulas read.

`AttributeCounts` build the confusion counts of one scope with a `GroupIndex`, and a `CountsView` fixes the spans.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exporter.core.counts import (
    Aggregation,
    AggregationKind,
    Bools,
    BucketCounts,
    Counts,
    Floats,
    Ints,
)
from exporter.metrics import confusion
from exporter.metrics.confusion import ConfusionCounts
from exporter.metrics.group_index import GroupIndex, SpanSummer
from exporter.metrics.repeats import Repeats
from exporter.metrics.spec import ModelSpec, Requirement, Scope, Window


def over_windows(windows: Sequence[Window]) -> SpanSummer:
    """Returns a summer whose spans are the windows. It caches its last sums, since every class reads the same ones."""

    @lru_cache(8)
    def sum_windows(bucket_counts: BucketCounts, matured: bool) -> Floats:
        return bucket_counts.totals([window.matured if matured else window.recent for window in windows])

    return sum_windows


class AttributeCounts:
    """Attribute counts are the counts of one attribute's groups in one segment.

    With `class_`, they treat a multiclass model as a binary one that predicts this class against the rest.
    """

    def __init__(self, group_index: GroupIndex, class_: str = "") -> None:
        self._group_index = group_index
        self.counts = group_index.counts
        self.attribute = group_index.attribute
        self.scope = Scope(self.attribute.name, group_index.segment, class_)
        self.groups = group_index.groups
        self.classes = group_index.classes
        self.is_real_group = group_index.is_real_group  # which groups may be compared and judged
        self.may_be_reference = group_index.may_be_reference
        self.unambiguous = group_index.unambiguous
        self.repeats_by_window = group_index.repeats_by_window
        self.timeline = group_index.timeline

        self.spec = group_index.spec
        if not self.spec.class_is_favorable.get(class_, True):
            self.spec = replace(self.spec, positive_is_favorable=False)
        self.has_direction = self.spec.has_direction(class_)

        self.provides = self.spec.provides
        if class_:
            self.provides |= {Requirement.BINARY}
        if not self.attribute.population:
            self.provides -= {Requirement.POPULATION}

    @property
    def lifetimes(self) -> Floats:
        """The bucket at which each group began, ended and vanished, by [those three, group]."""
        return self._group_index.lifetimes

    @property
    def in_baseline(self) -> AttributeCounts | None:
        """The counts of the same scope in the baseline, if there are any."""
        index = self._group_index.in_baseline
        return AttributeCounts(index, self.scope.class_) if index else None

    def of_class(self, name: str) -> AttributeCounts:
        """Returns the counts of the same groups, for one class against the rest."""
        return AttributeCounts(self._group_index, name)

    def bucket_counts(self, kind: AggregationKind = AggregationKind.OUTCOMES) -> BucketCounts | None:
        """Returns the sparse counts of one of the attribute's aggregations, or None if it has none."""
        return self._group_index.bucket_counts(kind)

    def levels(self, kind: AggregationKind) -> list[str | int]:
        """Returns the versions or strata, in the order of the level axis of the confusion counts."""
        return self._group_index.levels(kind)

    def matured_inputs(self, kinds: Iterable[AggregationKind], summer: SpanSummer) -> tuple[object, ...]:
        """Returns a value that stays equal only while these aggregations' matured confusion counts do."""
        return self._group_index.matured_inputs(kinds, summer)

    def confusion(self, kind: AggregationKind, summer: SpanSummer, *, matured: bool) -> ConfusionCounts:
        """Returns the confusion counts of one aggregation, over the summer's recent or matured spans."""
        measures = self.spec.measures
        bucket_counts = self.bucket_counts(kind)
        if bucket_counts is None:
            bucket_counts = BucketCounts((), np.empty(0, int), np.empty(0, np.int32), np.empty((0, len(measures))))
        shape, places = self._group_index.places(kind, self.scope.class_)
        sums = self._group_index.without_stray_scores(kind, summer(bucket_counts, matured))
        spans, span_size = len(sums), prod(shape)
        index = np.add.outer(np.arange(spans) * span_size, places)
        data = np.bincount(index.ravel(), sums.ravel(), spans * span_size).astype(float, copy=False)
        return ConfusionCounts(data.reshape(-1, *shape), measures)


def counts_by_attribute(counts: Counts, spec: ModelSpec) -> Iterator[AttributeCounts]:
    """Yields the counts of every attribute that is not withheld, in every segment: as a whole, and then by class."""
    for segment in counts.segments:
        for attribute in spec.attributes:
            if (Aggregation(AggregationKind.OUTCOMES, attribute.name), segment) in counts.by_aggregation:
                group_index = GroupIndex(counts, spec, attribute, segment)
                for class_ in ("", *group_index.classes):
                    yield AttributeCounts(group_index, class_)


class CountsView:
    """A view is an attribute's counts over some spans of time, such as the windows. It is what every formula reads.

    It offers the confusion counts as `recent`, `matured` and `labelled`. It also has the masks that depend on which
    side is good for the person: `favorable` and `unfavorable` for the prediction, `favorable_label` and
    `unfavorable_label` for the outcome, and `favorable_decision` for the final decision.
    """

    def __init__(self, attribute_counts: AttributeCounts, summer: SpanSummer) -> None:
        self.attribute_counts = attribute_counts
        self.spec = attribute_counts.spec
        self._summer = summer
        self._confusions: dict[tuple[AggregationKind, bool], ConfusionCounts] = {}
        if self.spec.positive_is_favorable:
            self.favorable, self.unfavorable = confusion.PREDICTED_POSITIVE, confusion.PREDICTED_NEGATIVE
            self.favorable_label, self.unfavorable_label = confusion.WAS_POSITIVE, confusion.WAS_NEGATIVE
            self.favorable_decision = confusion.DECIDED_POSITIVE
        else:
            self.favorable, self.unfavorable = confusion.PREDICTED_NEGATIVE, confusion.PREDICTED_POSITIVE
            self.favorable_label, self.unfavorable_label = confusion.WAS_NEGATIVE, confusion.WAS_POSITIVE
            self.favorable_decision = confusion.DECIDED_NEGATIVE

    @property
    def recent(self) -> ConfusionCounts:
        """The counts of the recent spans, for metrics that need no outcome."""
        return self.confusion(AggregationKind.OUTCOMES)

    @property
    def matured(self) -> ConfusionCounts:
        """The counts of the spans whose outcomes are due, as they were logged."""
        return self.confusion(AggregationKind.OUTCOMES, matured=True)

    @cached_property
    def labelled(self) -> ConfusionCounts:
        """The counts for metrics that need outcomes: the matured ones, after `reweight_if_representative`."""
        return self.reweight_if_representative(self.matured)

    def reweight_if_representative(self, matured: ConfusionCounts) -> ConfusionCounts:
        """Returns matured counts, with the known outcomes standing in for the rest if the config says that they can."""
        return matured.reweighted_by_coverage() if self.spec.representative else matured

    def confusion(self, kind: AggregationKind, *, matured: bool = False) -> ConfusionCounts:
        """Returns the confusion counts of any aggregation. Each is summed only once."""
        if (kind, matured) not in self._confusions:
            self._confusions[kind, matured] = self._with_repeats(self._summed(kind, matured=matured), matured=matured)
        return self._confusions[kind, matured]

    def _with_repeats(self, counts: ConfusionCounts, *, matured: bool) -> ConfusionCounts:
        """Returns the counts with how often their people recur, if that is known."""
        if self.attribute_counts.repeats_by_window is None:
            return counts
        by_window = self.by_group(lambda each: (each.repeats_by_window or ())[matured])
        return replace(counts, repeats=Repeats.at(counts.rows(confusion.ANY), by_window))

    def has_vanished(self, *, matured: bool) -> Bools:
        """Returns which groups had vanished by the end of each span."""
        stops = self.stops(matured=matured)
        if stops is None:
            return np.zeros(1, dtype=bool)
        vanished: Bools = (stops[..., None] > self.by_group(lambda counts: counts.lifetimes[-1])) & self.is_real_group
        return vanished

    def stops(self, *, matured: bool) -> Ints | None:
        """Returns the bucket before which each span ends, or None for a view in which that does not matter."""
        return None

    def _summed(self, kind: AggregationKind, *, matured: bool) -> ConfusionCounts:
        """Sums one aggregation over the spans. A subclass overrides it to lay the spans out differently."""
        return self.attribute_counts.confusion(kind, self._summer, matured=matured)

    def by_group(self, of: Callable[[AttributeCounts], ArrayLike]) -> NDArray[Any]:
        """Returns the value that `of` gives for each group, shaped to broadcast against the view's sums."""
        return np.asarray(of(self.attribute_counts))

    @cached_property
    def is_real_group(self) -> Bools:
        """Which groups may be compared and judged."""
        return self.by_group(lambda counts: counts.is_real_group)

    def by_class(self) -> Iterator[CountsView]:
        """Yields a view of the same spans for each class against the rest."""
        for name in self.attribute_counts.classes:
            yield CountsView(self.attribute_counts.of_class(name), self._summer)

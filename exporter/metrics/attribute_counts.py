"""The groups of one attribute in one segment, and where each cell of its sheets belongs in a cube.

The groups of one attribute, and their counts over any spans of time.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from exporter.core.counts import (
    ABSENT_NEGATIVE,
    TOTAL,
    UNKNOWN,
    Aggregation,
    AggregationKind,
    Bools,
    BucketCounts,
    Counts,
    Floats,
    Ints,
    classes_in,
)
from exporter.core.values import AMBIGUOUS_GROUP, MISSING, RARE
from exporter.metrics import confusion
from exporter.metrics.confusion import STATES, ConfusionCounts
from exporter.metrics.spec import AttributeSpec, ModelSpec, Requirement, Scope, Window

# Sums a sheet into [span, cell, measure]. The flag asks for the matured spans in place of the recent ones.
SpanSummer = Callable[[BucketCounts, bool], Floats]


def _state(code: str | int) -> int:
    """A code's place on an axis of a cube. A class is negative until it is held against the rest."""
    if isinstance(code, str):
        return 0
    return code % ABSENT_NEGATIVE if code >= 0 else 2 if code == UNKNOWN else 3


class _Layout(NamedTuple):
    shape: tuple[int, ...]  # of one span of a cube
    places: Ints  # [cell, measure]
    predicted: Ints  # [cell]: the number of its class, or -1
    true: Ints


@dataclass(frozen=True)
class GroupIndex:
    """The panels of all classes share one."""

    counts: Counts
    spec: ModelSpec
    attribute: AttributeSpec
    segment: str
    _levels: dict[AggregationKind, list[str | int]] = field(default_factory=dict)
    _layouts: dict[AggregationKind, _Layout] = field(default_factory=dict)

    def bucket_counts(self, kind: AggregationKind = AggregationKind.OUTCOMES) -> BucketCounts | None:
        return self.counts.by_aggregation.get((Aggregation(kind, self.attribute.name), self.segment))

    @cached_property
    def _served_as(self) -> dict[str, str]:
        """Each group's public name. Rare ones could identify someone, unless the config itself names them."""
        rows = Counter[str]()
        for cell, number in bucket_counts.rows_by_cell().items() if (bucket_counts := self.bucket_counts()) else ():
            rows[cell.group] += number
        least = self.spec.fewest_to_name
        names = {name: name if number >= least or name == MISSING else RARE for name, number in rows.items()}
        return names | {name: name for name in self.attribute.population}

    @cached_property
    def groups(self) -> tuple[str, ...]:
        return tuple(sorted(set(self._served_as.values()), key=lambda name: (name in (MISSING, RARE), name)))

    @cached_property
    def real(self) -> Bools:
        return np.array([name not in (MISSING, RARE) and self.segment != RARE for name in self.groups], dtype=bool)

    @cached_property
    def may_be_reference(self) -> Bools:
        if self.attribute.reference is not None:
            return np.array([name == self.attribute.reference for name in self.groups], dtype=bool)
        return self.unambiguous

    @cached_property
    def unambiguous(self) -> Bools:
        """Which groups are surely groups, and not a non-answer."""
        ambiguous = {AMBIGUOUS_GROUP} - self.attribute.named
        return np.array([ambiguous.isdisjoint(name.split(" & ")) for name in self.groups], dtype=bool)

    @cached_property
    def classes(self) -> list[str]:
        """The classes that are held against the rest. A rare one is left out, unless the config names it."""
        if not self.spec.multiclass:
            return []
        bucket_counts, spec, rows = self.counts.by_aggregation[TOTAL, self.segment], self.spec, Counter[str | int]()
        for cell, number in bucket_counts.rows_by_cell().items():
            rows.update(dict.fromkeys((cell.prediction, cell.outcome), number))
        named = {*spec.class_is_favorable, *spec.ruled_classes}
        return [name for name in self._all_classes if rows[name] >= spec.fewest_to_name or name in named]

    @cached_property
    def _all_classes(self) -> list[str]:
        return classes_in(self.counts.by_aggregation[TOTAL, self.segment].cells) if self.spec.multiclass else []

    def levels(self, kind: AggregationKind) -> list[str | int]:
        if kind not in self._levels:
            self._levels[kind] = (
                sorted({cell.level for cell in bucket_counts.cells})
                if (bucket_counts := self.bucket_counts(kind))
                else []
            )
        return self._levels[kind]

    def places(self, kind: AggregationKind, class_: str) -> tuple[tuple[int, ...], Ints]:
        """The shape of one span of a cube, and the place in it of each [cell, measure]."""
        if kind not in self._layouts:
            self._layouts[kind] = self._layout(kind)
        shape, places, predicted, true = self._layouts[kind]
        if not (classes := self._all_classes):
            return shape, places
        if class_:
            number = classes.index(class_) if class_ in classes else len(classes)
            positive, happened = predicted == number, true == number
        else:
            # Over all classes at once, a prediction is positive, and so is an outcome that matches it.
            positive, happened = predicted >= 0, (true >= 0) & (true == predicted)
        return shape, places + (positive * STATES + happened)[:, None]

    def _layout(self, kind: AggregationKind) -> _Layout:
        cells = bucket_counts.cells if (bucket_counts := self.bucket_counts(kind)) else ()
        level = {
            name: _state(name) if kind is AggregationKind.DECISIONS else at for at, name in enumerate(self.levels(kind))
        }
        depth, measures = STATES if kind is AggregationKind.DECISIONS else max(1, len(level)), len(self.spec.measures)
        size = depth * STATES**2  # of one group's measure
        group = {name: index * measures * size for index, name in enumerate(self.groups)}
        first = [
            group[self._served_as[name]] + (level[at] * STATES + _state(prediction)) * STATES + _state(outcome)
            for name, at, prediction, outcome in cells
        ]
        numbers: dict[str | int, int] = {name: number for number, name in enumerate(self._all_classes)}
        return _Layout(
            (len(group), measures, depth, STATES, STATES),
            np.add.outer(np.array(first, dtype=int), np.arange(measures) * size),
            np.array([numbers.get(cell.prediction, -1) for cell in cells if numbers], dtype=int),
            np.array([numbers.get(cell.outcome, -1) for cell in cells if numbers], dtype=int),
        )


def over_windows(windows: Sequence[Window]) -> SpanSummer:
    """It remembers its last sums, since every class reads the same sheets."""
    return lru_cache(8)(
        lambda bucket_counts, matured: bucket_counts.totals([w.matured if matured else w.recent for w in windows])
    )


class AttributeCounts:
    """One attribute in one segment, and for a multiclass model perhaps one class against the rest."""

    def __init__(self, group_index: GroupIndex, class_: str = "") -> None:
        self._group_index = group_index
        self.counts, self.spec, self.attribute = group_index.counts, group_index.spec, group_index.attribute
        if not self.spec.class_is_favorable.get(class_, True):
            self.spec = replace(self.spec, positive_is_favorable=False)
        self.scope = Scope(self.attribute.name, group_index.segment, class_)
        self.groups, self.classes = group_index.groups, group_index.classes
        self.real = group_index.real  # which groups may be compared and judged
        self.may_be_reference, self.unambiguous = group_index.may_be_reference, group_index.unambiguous
        self.has_direction = self.spec.has_direction(class_)
        provides = self.spec.provides | {Requirement.BINARY} if class_ else self.spec.provides
        self.provides = provides if self.attribute.population else provides - {Requirement.POPULATION}

    def of_class(self, name: str) -> "AttributeCounts":
        return AttributeCounts(self._group_index, name)

    def bucket_counts(self, kind: AggregationKind = AggregationKind.OUTCOMES) -> BucketCounts | None:
        return self._group_index.bucket_counts(kind)

    def levels(self, kind: AggregationKind) -> list[str | int]:
        """The versions or strata, in the order of a cube's level axis."""
        return self._group_index.levels(kind)

    def confusion(self, kind: AggregationKind, summer: SpanSummer, *, matured: bool) -> ConfusionCounts:
        measures = self.spec.measures
        bucket_counts = self.bucket_counts(kind) or BucketCounts(
            (), np.empty(0, int), np.empty(0, np.int32), np.empty((0, len(measures)))
        )
        shape, places = self._group_index.places(kind, self.scope.class_)
        sums, size = summer(bucket_counts, matured), prod(shape)
        index = np.add.outer(np.arange(len(sums)) * size, places)
        data = np.bincount(index.ravel(), sums.ravel(), len(sums) * size).astype(float, copy=False)
        return ConfusionCounts(data.reshape(-1, *shape), measures)


def counts_by_attribute(counts: Counts, spec: ModelSpec) -> Iterator[AttributeCounts]:
    """Every attribute that is not withheld, in every segment and class."""
    for segment in counts.segments:
        for attribute in spec.attributes:
            if (Aggregation(AggregationKind.OUTCOMES, attribute.name), segment) in counts.by_aggregation:
                group_index = GroupIndex(counts, spec, attribute, segment)
                yield from (AttributeCounts(group_index, name) for name in ("", *group_index.classes))


class CountsView:
    """A panel's counts over some spans of time: what the catalogue's formulas read."""

    def __init__(self, attribute_counts: AttributeCounts, summer: SpanSummer) -> None:
        self.attribute_counts = attribute_counts
        self.spec = attribute_counts.spec
        self._summer = summer
        self._confusions: dict[tuple[AggregationKind, bool], ConfusionCounts] = {}
        good = attribute_counts.spec.positive_is_favorable
        self.favorable = confusion.PREDICTED_POSITIVE if good else confusion.PREDICTED_NEGATIVE
        self.unfavorable = confusion.PREDICTED_NEGATIVE if good else confusion.PREDICTED_POSITIVE
        self.favorable_label = confusion.WAS_POSITIVE if good else confusion.WAS_NEGATIVE
        self.unfavorable_label = confusion.WAS_NEGATIVE if good else confusion.WAS_POSITIVE
        self.granted = confusion.DECIDED_POSITIVE if good else ~confusion.DECIDED_POSITIVE

    def confusion(self, kind: AggregationKind, *, matured: bool = False) -> ConfusionCounts:
        if (kind, matured) not in self._confusions:
            self._confusions[kind, matured] = self._summed(kind, matured=matured)
        return self._confusions[kind, matured]

    def _summed(self, kind: AggregationKind, *, matured: bool) -> ConfusionCounts:
        return self.attribute_counts.confusion(kind, self._summer, matured=matured)

    def by_group(self, of: Callable[[AttributeCounts], ArrayLike]) -> NDArray[Any]:
        """Something about each of the panel's groups, in the shape of the view's sums."""
        return np.asarray(of(self.attribute_counts))

    @cached_property
    def real(self) -> Bools:
        return self.by_group(lambda attribute_counts: attribute_counts.real)

    @property
    def recent(self) -> ConfusionCounts:
        return self.confusion(AggregationKind.OUTCOMES)

    @property
    def matured(self) -> ConfusionCounts:
        return self.confusion(AggregationKind.OUTCOMES, matured=True)

    def stand_in(self, matured: ConfusionCounts) -> ConfusionCounts:
        """Matured counts, with known outcomes standing in for the rest where the config says they can."""
        return matured.covering() if self.spec.representative else matured

    @cached_property
    def labelled(self) -> ConfusionCounts:
        return self.stand_in(self.matured)

    def by_class(self) -> Iterator["CountsView"]:
        """The same spans, for each class against the rest."""
        return (
            CountsView(self.attribute_counts.of_class(name), self._summer) for name in self.attribute_counts.classes
        )

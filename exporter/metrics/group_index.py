"""The groups of one attribute in one segment: their public names, their people, and their places in a dense array."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from exporter.core.counts import (
    ABSENT_NEGATIVE,
    NO_PROBABILITY,
    PEOPLE_SUMS,
    TOTAL,
    UNKNOWN,
    Aggregation,
    AggregationKind,
    Bools,
    BucketCounts,
    Cell,
    Counts,
    Floats,
    GroupTimeline,
    Ints,
    Lifetime,
    Measure,
    classes_in,
)
from exporter.core.values import AMBIGUOUS_GROUP, MISSING, RARE
from exporter.metrics.confusion import NEGATIVE_STATE, STATES, UNKNOWN_STATE, UNUSABLE_STATE
from exporter.metrics.repeats import repeats_by_window
from exporter.metrics.spec import AttributeSpec, ModelSpec

# With a larger share outside 0 to 1, the scores are on another scale. One score alone may be more of a small log.
_STRAY_SHARE = 0.01
_STRAY_SHARE_OF_ONE = 0.1

# Sums bucket counts by [span, cell, measure]. The flag asks for the matured spans in place of the recent ones.
SpanSummer = Callable[[BucketCounts, bool], Floats]


def has_stray_scores(total: BucketCounts, spec: ModelSpec) -> bool:
    """Returns whether a segment's scores are probabilities, except for one of them or for a very small share."""
    is_outside = np.array([cell.level == NO_PROBABILITY for cell in total.cells])
    if not is_outside.any():
        return False
    scored = np.bincount(total.cell, total.values[:, Measure.SCORED.index_in(spec.measures)], len(total.cells))
    share = scored[is_outside].sum() / scored.sum()
    return bool(share <= (_STRAY_SHARE_OF_ONE if total.rows[is_outside].sum() == 1 else _STRAY_SHARE))


class _Layout(NamedTuple):
    """A layout says where each cell of some bucket counts belongs in one span of the confusion counts."""

    shape: tuple[int, ...]  # (group, measure, level, prediction, outcome)
    places: Ints  # [cell, measure]: the flat index into an array of that shape
    predicted_class: Ints  # [cell]: the index of the class, or -1; empty unless the model is multiclass
    true_class: Ints  # [cell]: likewise


@dataclass(frozen=True)
class GroupIndex:
    """A group index lists one attribute's groups in one segment, and maps its cells into confusion counts.

    The attribute counts of all the classes of a multiclass model share one.
    """

    counts: Counts
    spec: ModelSpec
    attribute: AttributeSpec
    segment: str
    _levels: dict[AggregationKind, list[str | int]] = field(default_factory=dict)
    _layouts: dict[AggregationKind, _Layout] = field(default_factory=dict)

    def bucket_counts(self, kind: AggregationKind = AggregationKind.OUTCOMES) -> BucketCounts | None:
        return self.counts.by_aggregation.get((Aggregation(kind, self.attribute.name), self.segment))

    def _cells(self, kind: AggregationKind) -> tuple[Cell, ...]:
        bucket_counts = self.bucket_counts(kind)
        return bucket_counts.cells if bucket_counts else ()

    @cached_property
    def groups(self) -> tuple[str, ...]:
        """The names along the group axis: in alphabetical order, with (missing) and (rare) last."""
        return tuple(sorted(set(self._public_names.values()), key=lambda name: (name in (MISSING, RARE), name)))

    @cached_property
    def _public_names(self) -> dict[str, str]:
        """The name under which each group is shown.

        A rare name could identify someone, so it becomes (rare) unless the config's `population` lists it.
        """
        rows = Counter[str]()
        if bucket_counts := self.bucket_counts():
            for cell, number in bucket_counts.rows_by_cell().items():
                rows[cell.group] += number
        if self._people is not None:
            rows = Counter({name: min(number, self._people.get(name, 0)) for name, number in rows.items()})
        fewest = self.spec.fewest_to_name
        names = {name: name if number >= fewest or name == MISSING else RARE for name, number in rows.items()}
        return names | {name: name for name in self.attribute.population}

    @cached_property
    def _people(self) -> dict[str, int] | None:
        return self.counts.people.by_group(self.attribute.name, self.segment) if self.counts.people else None

    @cached_property
    def repeats_by_window(self) -> tuple[Floats, Floats] | None:
        """How often people recur in the recent and in the matured windows, or None where each row is a person."""
        people = self.counts.people
        if people is None or self._people is None:
            return None
        sums = np.zeros((1 + max(*people.recent, *people.matured), len(self.groups) + 1, PEOPLE_SUMS))
        key = Aggregation(AggregationKind.OUTCOMES, self.attribute.name), self.segment
        if counted := people.by_aggregation.get(key):
            # A group whose rows have all expired since then goes into a last place, which is dropped.
            place = {name: self.groups.index(public) for name, public in self._public_names.items()}
            group = np.array([place.get(cell.group, -1) for cell in counted.cells])
            np.add.at(sums, (counted.bucket, group[counted.cell]), counted.values)
        recent, matured = (repeats_by_window(sums[list(windows), :-1]) for windows in (people.recent, people.matured))
        # A group that is only in one kind of window, such as a new one, has the same figures in the other.
        return np.where(recent[0, -1] > 0, recent, matured[:, -1:]), np.where(
            matured[0, -1] > 0, matured, recent[:, -1:]
        )

    @cached_property
    def timeline(self) -> GroupTimeline:
        return self.counts.timelines.get((self.attribute.name, self.segment), GroupTimeline())

    @cached_property
    def lifetimes(self) -> Floats:
        """Each group's `Lifetime`, by [field, group]."""
        return np.array([self.timeline.lifetimes.get(name, Lifetime()) for name in self.groups]).reshape(-1, 3).T

    @cached_property
    def in_baseline(self) -> GroupIndex | None:
        """The same attribute and segment in the baseline, if its outcomes were counted and it has any rows there."""
        features = self.counts.feature_counts
        baseline = Counts(0, features.baseline if features else {}, people=self.counts.people)
        index = GroupIndex(baseline, replace(self.spec, in_full=True), self.attribute, self.segment)
        return index if index.bucket_counts() else None

    @cached_property
    def is_real_group(self) -> Bools:
        """Which groups may be compared and judged: all but (missing), (rare) and those of the segment (rare)."""
        return np.array([name not in (MISSING, RARE) and self.segment != RARE for name in self.groups], dtype=bool)

    @cached_property
    def may_be_reference(self) -> Bools:
        """Which groups may be the reference: the one that the config names, or else any that is unambiguous."""
        if self.attribute.reference is not None:
            return np.array([name == self.attribute.reference for name in self.groups], dtype=bool)
        return self.unambiguous

    @cached_property
    def unambiguous(self) -> Bools:
        """Which groups are surely groups. "NA" may be a non-answer, unless the config names it."""
        ambiguous = {AMBIGUOUS_GROUP} - self.attribute.named
        return np.array([ambiguous.isdisjoint(name.split(" & ")) for name in self.groups], dtype=bool)

    @cached_property
    def classes(self) -> list[str]:
        """The classes that are each measured against the rest. A rare one is left out, unless the config names it."""
        if not self.spec.multiclass:
            return []
        rows = Counter[str | int]()
        for cell, number in self.counts.by_aggregation[TOTAL, self.segment].rows_by_cell().items():
            for name in {cell.prediction, cell.outcome}:
                rows[name] += number
        named = {*self.spec.class_is_favorable, *self.spec.ruled_classes}
        return [name for name in self._all_classes if rows[name] >= self.spec.fewest_to_name or name in named]

    @cached_property
    def _all_classes(self) -> list[str]:
        return classes_in(self.counts.by_aggregation[TOTAL, self.segment].cells) if self.spec.multiclass else []

    def matured_inputs(self, kinds: Iterable[AggregationKind], summer: SpanSummer) -> tuple[object, ...]:
        """Returns all that the matured confusion counts of these aggregations are built from, for any class."""
        found = filter(None, map(self.bucket_counts, kinds))
        sums = [(each.cells, summer(each, True).tobytes()) for each in found]
        others = self.counts.people, self.counts.feature_counts, self.timeline
        return self.spec, self._public_names, self._all_classes, self.classes, self._has_stray_scores, sums, others

    @cached_property
    def _has_stray_scores(self) -> bool:
        total = self.counts.by_aggregation.get((TOTAL, self.segment))
        return total is not None and has_stray_scores(total, self.spec)

    def without_stray_scores(self, kind: AggregationKind, sums: Floats) -> Floats:
        """Returns sums by [span, cell, measure] in which a stray among probabilities counts as no score at all."""
        if kind is not AggregationKind.OUTCOMES or not self._has_stray_scores:
            return sums
        is_stray = [cell.level == NO_PROBABILITY for cell in self._cells(kind)]
        is_of_score = [measure in (Measure.SCORED, Measure.SCORE, Measure.SCORE_2) for measure in self.spec.measures]
        return np.where(np.outer(is_stray, is_of_score), 0, sums)

    def levels(self, kind: AggregationKind) -> list[str | int]:
        """Returns the sorted decisions, versions or strata that occur in an aggregation."""
        if kind not in self._levels:
            self._levels[kind] = sorted({cell.level for cell in self._cells(kind)})
        return self._levels[kind]

    def places(self, kind: AggregationKind, class_: str) -> tuple[tuple[int, ...], Ints]:
        """Returns the shape of one span of the confusion counts, and the flat index in it of each [cell, measure]."""
        if kind not in self._layouts:
            self._layouts[kind] = self._layout(kind)
        shape, places, predicted, true = self._layouts[kind]
        classes = self._all_classes
        if not classes:
            return shape, places
        if class_:
            index = classes.index(class_) if class_ in classes else len(classes)
            predicted_positive = predicted == index
            was_positive = true == index
        else:
            # Over all classes at once, a prediction is positive, and so is an outcome that matches it.
            predicted_positive = predicted >= 0
            was_positive = (true >= 0) & (true == predicted)
        # The layout has every class as negative, and positive is one step further along each axis.
        return shape, places + (predicted_positive * STATES + was_positive)[:, None]

    def _layout(self, kind: AggregationKind) -> _Layout:
        cells = self._cells(kind)
        if kind is AggregationKind.DECISIONS:
            level_index = {level: _state(level) for level in self.levels(kind)}
            levels = STATES
        elif kind is AggregationKind.OUTCOMES:
            level_index = dict.fromkeys(self.levels(kind), 0)
            levels = 1
        else:
            level_index = {level: index for index, level in enumerate(self.levels(kind))}
            levels = max(1, len(level_index))

        measures = len(self.spec.measures)
        measure_stride = levels * STATES**2
        group_offset = {name: index * measures * measure_stride for index, name in enumerate(self.groups)}
        first_measure = [
            group_offset[self._public_names[group]]
            + (level_index[level] * STATES + _state(prediction)) * STATES
            + _state(outcome)
            for group, level, prediction, outcome in cells
        ]

        class_index: dict[str | int, int] = {name: index for index, name in enumerate(self._all_classes)}
        class_cells = cells if class_index else ()
        return _Layout(
            shape=(len(self.groups), measures, levels, STATES, STATES),
            places=np.add.outer(np.array(first_measure, dtype=int), np.arange(measures) * measure_stride),
            predicted_class=np.array([class_index.get(cell.prediction, -1) for cell in class_cells], dtype=int),
            true_class=np.array([class_index.get(cell.outcome, -1) for cell in class_cells], dtype=int),
        )


def _state(code: str | int) -> int:
    """Returns the index of a prediction, outcome or decision along its axis of the confusion counts."""
    if isinstance(code, str):
        return NEGATIVE_STATE  # until `GroupIndex.places` is asked for this class against the rest
    if code >= 0:
        return code % ABSENT_NEGATIVE  # an absent outcome counts as the outcome that it means
    return UNKNOWN_STATE if code == UNKNOWN else UNUSABLE_STATE

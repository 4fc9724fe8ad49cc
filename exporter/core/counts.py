"""The counts that the source produces and the statistics read. They are all that passes between the two.

The source groups a model's log in a few ways (each an `Aggregation`). For each time bucket and each combination of
values (a `Cell`) it returns a few sums (each a `Measure`). Sums can be added, so any window is the total of its
buckets, and one bucket can be counted again without touching the others.

For example, take this log, with buckets of an hour:

    time    bucket  sex     prediction  outcome
    00:10   0       female  yes         yes
    00:40   0       female  yes         yes
    00:50   0       male    no
    01:20   1       female  yes         yes

Its counts by sex are stored under the key `(Aggregation(AggregationKind.OUTCOMES, "sex"), "")`, as:

    BucketCounts(
        cells=(Cell("female", "", POSITIVE, POSITIVE), Cell("male", "", NEGATIVE, UNKNOWN)),
        bucket=np.array([0, 0, 1]),
        cell=np.array([0, 1, 0]),
        values=np.array([[2.0], [1.0], [1.0]]),  # one column for each measure, and here only ROWS
    )

Over both hours, `total(0, 2)` gives `[[3], [1]]`: three rows in the first cell and one in the second.

Counts are immutable, so every change returns a copy. A range from `start` to `stop` always leaves out `stop`.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from functools import cached_property, partial
from itertools import pairwise
from math import inf
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from exporter.core.values import MISSING, RARE

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Entries = tuple[Ints, NDArray[np.integer], Floats]  # the `bucket`, `cell` and `values` of a `BucketCounts`

# A prediction, outcome or decision is one of these codes, or a class name in a multiclass model.
# A usable number in a regression is POSITIVE.
NEGATIVE, POSITIVE = 0, 1
UNKNOWN = -1  # NULL or blank
UNLISTED = -2  # in neither list, or not a number
CONFLICT = -3  # outcome rows that disagree and cannot be ordered
NO_RATE = -4  # a prediction whose sample rate is not in (0, 1]
DUPLICATE = -5  # a further row with the id of an earlier prediction; only everyone's total holds these
ABSENT_NEGATIVE, ABSENT_POSITIVE = 2, 3  # no outcome is stored, and `absent_means` says what that means

NO_PROBABILITY = "no probability"  # the level, in an aggregation of outcomes, of rows whose score is outside 0 to 1

PEOPLE_SUMS = 6  # see `PeopleCounts`

_MAX_KEPT_TOTALS = 32  # by one `BucketCounts`; a refresh asks for about two for each window


class AggregationKind(StrEnum):
    """The kind of an aggregation says what it groups by, beside the segment and the group."""

    OUTCOMES = "outcomes"  # prediction × outcome
    DECISIONS = "decisions"  # decision × prediction × outcome
    VERSIONS = "versions"  # version × prediction
    STRATA = "strata"  # control × prediction
    FEATURE = "feature"  # one feature's value or bin
    NON_ANSWERS = "non_answers"  # the stored values that were taken as (missing)


class Aggregation(NamedTuple):
    """An aggregation is one way of grouping the log's rows, such as by sex, prediction and outcome."""

    kind: AggregationKind
    attribute: str = ""  # an attribute or an intersection; empty for everyone together
    feature: str = ""


TOTAL = Aggregation(AggregationKind.OUTCOMES)  # everyone together, by prediction and outcome


class Cell(NamedTuple):
    """A cell is one combination of the values that an aggregation groups by. The other fields keep their defaults."""

    group: str = ""
    level: str | int = ""  # the decision, version, stratum or feature value
    prediction: str | int = UNKNOWN
    outcome: str | int = UNKNOWN

    @property
    def labelled(self) -> bool:
        """Whether an outcome is stored for the cell's rows, even an unusable one."""
        return self.outcome not in (UNKNOWN, ABSENT_NEGATIVE, ABSENT_POSITIVE)


def classes_in(cells: Iterable[Cell]) -> list[str]:
    """Returns the sorted classes that are predicted or observed in the cells. Only a multiclass model has any."""
    return sorted({name for cell in cells for name in (cell.prediction, cell.outcome) if isinstance(name, str)})


class Measure(StrEnum):
    """A measure is a sum over a cell's rows. All but ROWS weight each row by w = 1 ÷ its sample rate."""

    ROWS = "rows"  # Σ 1
    WEIGHT = "weight"  # Σ w
    WEIGHT_2 = "weight_2"  # Σ w²
    SCORED = "scored"  # Σ w, over the rows that have a score
    SCORE = "score"  # Σ w s, where s is the score or a regression's prediction
    SCORE_2 = "score_2"  # Σ w s²
    ERROR = "error"  # Σ w e, where e is a regression's prediction − outcome
    ERROR_ABS = "error_abs"  # Σ w |e|
    ERROR_2 = "error_2"  # Σ w e²
    ERROR_4 = "error_4"  # Σ w e⁴

    def index_in(self, measures: Sequence[Measure]) -> int:
        """Returns this measure's index in `measures`. Without sampling w is 1, so ROWS serves for Σ w and Σ w²."""
        unsampled = self in (Measure.WEIGHT, Measure.WEIGHT_2) and Measure.WEIGHT not in measures
        return measures.index(Measure.ROWS if unsampled else self)


@dataclass(frozen=True, eq=False)
class BucketCounts:
    """Bucket counts are the sums of one aggregation in one segment, stored sparsely.

    Entry i says that the cell `cells[cell[i]]` has the sums `values[i]` in the bucket `bucket[i]`. Entries are sorted
    by bucket.

    Most refreshes change only the last bucket. So the totals that were asked for are kept, and `replacing` hands on
    those whose buckets it leaves alone.
    """

    cells: tuple[Cell, ...]
    bucket: Ints  # [entry]
    cell: NDArray[np.int32]  # [entry]
    values: Floats  # [entry, measure], where the first measure is always ROWS
    _totals: dict[tuple[int, int], Floats] = field(default_factory=dict, init=False, repr=False)  # by (start, stop)

    def between(self, start: int, stop: int) -> slice:
        """Returns the slice of entries that lie in the buckets from `start` to `stop`."""
        first, last = self.bucket.searchsorted((start, stop)).tolist()
        return slice(first, max(first, last))

    @cached_property
    def rows(self) -> Floats:
        """The number of rows in each cell, over all buckets."""
        if not len(self.bucket):
            return np.zeros(len(self.cells))
        # The last bucket is summed apart, so that the total of the others outlasts a change to it.
        first, last = int(self.bucket[0]), int(self.bucket[-1])
        return self.total(first, last)[:, 0] + self.total(last, last + 1)[:, 0]

    def rows_by_cell(self) -> dict[Cell, int]:
        """Returns the number of rows in each cell, over all buckets."""
        return dict(zip(self.cells, self.rows.astype(int).tolist(), strict=True))

    def total(self, start: int, stop: int) -> Floats:
        """Returns the sums over the buckets from `start` to `stop`, by [cell, measure]. The array is read-only."""
        total = self._totals.get((start, stop))
        if total is None:
            entries = self.between(start, stop)
            total = self._sum_into_bins(entries, self.cell[entries], len(self.cells))
            total.setflags(write=False)
            if len(self._totals) >= _MAX_KEPT_TOTALS:
                self._totals.clear()
            self._totals[start, stop] = total
        return total

    def totals(self, spans: Sequence[tuple[int, int]]) -> Floats:
        """Returns the total of each (start, stop), by [span, cell, measure]. Shared buckets are summed only once."""
        edges = sorted({edge for span in spans for edge in span})
        periods = [self.total(start, stop) for start, stop in pairwise(edges)]
        totals = np.zeros((len(spans), len(self.cells), self.values.shape[1]))
        for total, (start, stop) in zip(totals, spans, strict=True):
            for period in periods[edges.index(start) : edges.index(stop)]:
                total += period
        return totals

    def replacing(self, start: int, stop: int, fresh: BucketCounts) -> BucketCounts:
        """Returns a copy with `fresh` in place of the buckets from `start` to `stop`."""
        replaced = self.between(start, stop)
        cells, [fresh_cell] = _merge_cells(self, fresh)

        def spliced(kept: NDArray[Any], added: NDArray[Any]) -> NDArray[Any]:
            return np.concatenate([kept[: replaced.start], added, kept[replaced.stop :]], dtype=kept.dtype)

        entries = spliced(self.bucket, fresh.bucket), spliced(self.cell, fresh_cell), spliced(self.values, fresh.values)
        new = BucketCounts(tuple(cells), *entries)
        if new.cells == self.cells:
            # Another thread may be adding a total, so it is a copy that is walked.
            for (first, last), total in self._totals.copy().items():
                if last <= start or stop <= first:
                    new._totals[first, last] = total
        return new if new.rows.all() else bucket_counts_from_entries(cells, *entries)

    def between_edges(self, edges: Ints) -> Floats:
        """Returns the sums from each of the ascending `edges` to the next, by [period, cell, measure]."""
        periods, cells = len(edges) - 1, len(self.cells)
        firsts = self.bucket.searchsorted(edges)
        entries = slice(firsts[0], firsts[-1])
        bins = (np.arange(periods) * cells).repeat(firsts[1:] - firsts[:-1]) + self.cell[entries]
        return self._sum_into_bins(entries, bins, periods * cells).reshape(periods, cells, self.values.shape[1])

    def series(self, start: int, stop: int, step: int = 1) -> Floats:
        """Returns the sums of consecutive periods of `step` buckets, by [period, cell, measure]."""
        periods = max(0, -((start - stop) // step))  # rounded up, so the last period may be short
        cells = len(self.cells)
        entries = self.between(start, stop)
        bins = (self.bucket[entries] - start) // step * cells + self.cell[entries]
        return self._sum_into_bins(entries, bins, periods * cells).reshape(periods, cells, self.values.shape[1])

    def _sum_into_bins(self, entries: slice, bins: NDArray[np.integer], size: int) -> Floats:
        """Returns sums by [bin, measure], where `bins` puts each of the entries into one of `size` bins."""
        return np.array([np.bincount(bins, column, size) for column in self.values[entries].T], dtype=float).T


CountsKey = tuple[Aggregation, str]  # the aggregation and the segment, which is empty without `split_by`
CountsByAggregation = dict[CountsKey, BucketCounts]


@dataclass(frozen=True)
class CountResult:
    """A count result is the source's answer to one request to count a range of time."""

    by_aggregation: CountsByAggregation = field(default_factory=dict)
    too_many_values: frozenset[Aggregation] = frozenset()  # not fetched, for having too many distinct values
    newest: float | None = None  # the time of the latest prediction


@dataclass(frozen=True)
class FeatureCounts:
    """Feature counts are the histograms of a model's features, in the windows and in the baseline.

    They are counted on a slower schedule than the rest, and not by time bucket: here, a "bucket" runs from the start of
    one window to the start of the next shorter one.
    """

    at: float  # the time up to which they were counted
    by_aggregation: CountsByAggregation
    spans: dict[str, tuple[int, int]]  # each window's buckets in `by_aggregation`
    # Features are all in bucket 0. For `max_worsening` it also holds outcomes, with the rows that had not matured in 1.
    baseline: CountsByAggregation
    too_many_values: frozenset[Aggregation]


@dataclass(frozen=True)
class PeopleCounts:
    """People counts say how many people stand behind each group's rows, in each window.

    A "bucket" here is a whole window, and a cell is a group. With nᵢ rows for person i, of which kᵢ are positive, the
    sums are Σ nᵢ, the number of people, Σ nᵢ², Σ kᵢ, Σ kᵢ² and Σ kᵢ nᵢ.
    """

    at: float  # the time up to which they were counted
    by_aggregation: CountsByAggregation
    recent: tuple[int, ...]  # the buckets of the windows' recent spans, the shortest first
    matured: tuple[int, ...]  # and those of their matured spans
    inferred: bool = False  # from the look of the counts, for want of `person`; only some segments may then have any

    def by_group(self, attribute: str, segment: str) -> dict[str, int] | None:
        """Returns the most people that each group has in any window, or None where each row is a person."""
        counts = self.by_aggregation.get((Aggregation(AggregationKind.OUTCOMES, attribute), segment))
        if counts is None:
            return None if self.inferred else {}
        people = np.zeros(len(counts.cells))
        np.maximum.at(people, counts.cell, counts.values[:, 1])
        return {cell.group: int(number) for cell, number in zip(counts.cells, people, strict=True)}


class Lifetime(NamedTuple):
    """A lifetime is the buckets in which a group exists. An infinite end lies outside the counts."""

    began: float = -inf
    ended: float = inf
    vanished: float = inf  # a span that goes on past this bucket does not compare the group


@dataclass(frozen=True)
class GroupTimeline:
    """A timeline says which of an attribute's groups begin or end partway through the counts."""

    lifetimes: dict[str, Lifetime] = field(default_factory=dict)
    renamed: dict[str, str] = field(default_factory=dict)  # the likely new name of each old one
    shared_from: int | None = None  # after many rows were renamed, the bucket from which groups are compared


@dataclass(frozen=True)
class Counts:
    """A model's counts are the bucket counts of all its aggregations, in all its segments.

    Bucket b holds the predictions from b × width to (b + 1) × width, in epoch seconds.
    """

    width: int
    by_aggregation: CountsByAggregation = field(default_factory=dict)
    too_many_values: frozenset[Aggregation] = frozenset()  # withheld for having too many distinct values
    closed: int = 0  # buckets before this one were counted after their last prediction was due
    feature_counts: FeatureCounts | None = None
    without_time: dict[str, int] = field(default_factory=dict)  # by segment, the rows that no bucket can hold
    people: PeopleCounts | None = None  # None where each row is taken to be a person
    timelines: dict[tuple[str, str], GroupTimeline] = field(default_factory=dict)  # by attribute and segment

    @property
    def has_duplicates(self) -> bool:
        totals = (self.by_aggregation[TOTAL, segment] for segment in self.segments)
        return any(cell.prediction == DUPLICATE for total in totals for cell in total.cells)

    @property
    def segments(self) -> list[str]:
        return sorted(segment for aggregation, segment in self.by_aggregation if aggregation == TOTAL)

    @property
    def all_too_many_values(self) -> frozenset[Aggregation]:
        """The aggregations that have too many values, including those of the feature counts."""
        if self.feature_counts is None:
            return self.too_many_values
        return self.too_many_values | self.feature_counts.too_many_values

    def replacing(self, start: int, stop: int, fresh: CountsByAggregation) -> Self:
        """Returns a copy with `fresh` in place of the buckets from `start` to `stop`."""
        by_aggregation = dict(fresh)
        for key, old in self.by_aggregation.items():
            replaced = old.between(start, stop)
            if replaced.start == replaced.stop and key not in fresh:
                by_aggregation[key] = old
            else:
                by_aggregation[key] = old.replacing(start, stop, fresh.get(key) or _empty_like(old))
        return replace(self, by_aggregation={key: counts for key, counts in by_aggregation.items() if counts.cells})

    def with_too_many_values(self, aggregations: Iterable[Aggregation]) -> Self:
        """Returns a copy in which these aggregations are dropped, and marked as having too many values."""
        too_many_values = self.too_many_values.union(aggregations)
        kept = {
            (aggregation, segment): counts
            for (aggregation, segment), counts in self.by_aggregation.items()
            if aggregation not in too_many_values
        }
        return replace(self, by_aggregation=kept, too_many_values=too_many_values)

    def pooling_segments(self, fewest: int) -> Self:
        """Returns the same counts, with the segments that have fewer than `fewest` people added together as (rare)."""
        named = {"", MISSING}
        for (aggregation, segment), counts in self.by_aggregation.items():
            if aggregation == TOTAL:
                people = self.people.by_group("", segment) if self.people and segment else None
                if (counts.rows.sum() if people is None else sum(people.values())) >= fewest:
                    named.add(segment)

        features = self.feature_counts
        keys = [*self.by_aggregation, *(features.by_aggregation if features else ())]
        if not fewest or all(segment in named for _, segment in keys):
            return self
        pooled = partial(sum_segments, rename=lambda segment: segment if segment in named else RARE)
        if features:
            features = replace(
                features, by_aggregation=pooled(features.by_aggregation), baseline=pooled(features.baseline)
            )
        pooled_people = self.people and replace(self.people, by_aggregation=pooled(self.people.by_aggregation))
        return replace(self, by_aggregation=pooled(self.by_aggregation), feature_counts=features, people=pooled_people)


def sum_segments(by_aggregation: CountsByAggregation, rename: Callable[[str], str | None]) -> CountsByAggregation:
    """Returns the counts under the segments' new names. Those that share a name are added, and None drops one."""
    renamed: dict[CountsKey, list[BucketCounts]] = defaultdict(list)
    for (aggregation, segment), counts in by_aggregation.items():
        if (name := rename(segment)) is not None:
            renamed[aggregation, name].append(counts)
    return {key: parts[0] if len(parts) == 1 else _sum_of(parts) for key, parts in renamed.items()}


def _sum_of(parts: Sequence[BucketCounts]) -> BucketCounts:
    cells, indexes = _merge_cells(_empty_like(parts[0]), *parts)
    entries = [(part.bucket, cell, part.values) for part, cell in zip(parts, indexes, strict=True)]
    return bucket_counts_from_entries(cells, *sum_entries(entries, len(cells)))


def _empty_like(counts: BucketCounts) -> BucketCounts:
    """Returns bucket counts with the same measures and no entries."""
    return BucketCounts((), counts.bucket[:0], counts.cell[:0], counts.values[:0])


def _merge_cells(first: BucketCounts, *others: BucketCounts) -> tuple[list[Cell], list[Ints]]:
    """Returns one list of all the cells, and the `cell` array of each of `others` as indexes into that list.

    The cells of `first` keep their indexes.
    """
    index_of = dict(zip(first.cells, range(len(first.cells)), strict=True))
    renumbered = []
    for other in others:
        indexes = np.array([index_of.setdefault(cell, len(index_of)) for cell in other.cells], dtype=np.int64)
        renumbered.append(indexes[other.cell])
    return list(index_of), renumbered


def sum_entries(parts: Sequence[Entries], size: int) -> Entries:
    """Returns the sum of several sets of entries that index the same `size` cells.

    The result is sorted, has one entry for each bucket and cell, and has none that holds no rows.
    """
    keys = np.concatenate([bucket * size + cell for bucket, cell, _ in parts])
    values = np.concatenate([values for *_, values in parts])
    order = keys.argsort()
    keys = keys[order]
    is_first = np.ones(len(keys), dtype=bool)
    is_first[1:] = keys[1:] != keys[:-1]
    sums = np.add.reduceat(values[order], is_first.nonzero()[0])
    has_rows = sums[:, 0] != 0
    bucket, cell = np.divmod(keys[is_first][has_rows], size)
    return bucket, cell, sums[has_rows]


def bucket_counts_from_entries(
    cells: list[Cell], bucket: Ints, cell: NDArray[np.integer], values: Floats
) -> BucketCounts:
    """Returns the bucket counts of some sorted entries, without the cells that no entry uses."""
    used = np.bincount(cell, minlength=len(cells)) > 0
    if not used.all():
        cells = [cells[i] for i in np.flatnonzero(used)]
        cell = (np.cumsum(used) - 1)[cell]
    return BucketCounts(tuple(cells), bucket, cell.astype(np.int32, copy=False), values)


def rows_by_bucket(by_aggregation: CountsByAggregation, start: int, stop: int, *, with_outcome: bool = False) -> Floats:
    """Returns the number of logged predictions in each bucket from `start` to `stop`, over all segments.

    With `with_outcome`, it counts only those for which an outcome is stored.
    """
    total = np.zeros(stop - start)
    for (aggregation, _), counts in by_aggregation.items():
        if aggregation == TOTAL:
            entries = counts.between(start, stop)
            rows = counts.values[entries, 0]
            if with_outcome:
                rows = rows * np.array([cell.labelled for cell in counts.cells])[counts.cell[entries]]
            total += np.bincount(counts.bucket[entries] - start, rows, stop - start)
    return total

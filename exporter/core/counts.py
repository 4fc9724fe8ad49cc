"""The contract between the source and the statistics: named tallies of additive measures, per bucket.

A model's counts. They are immutable: every change makes a copy.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from exporter.core.values import MISSING, RARE

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]
Entries = tuple[Ints, NDArray[np.integer], Floats]  # buckets, cells and values, as in a sheet

# A prediction, outcome or decision is one of these codes, or a class name in a multiclass model.
# A usable number in a regression is POSITIVE.
NEGATIVE, POSITIVE = 0, 1
UNKNOWN = -1  # NULL or blank
UNLISTED = -2  # in neither list, or not a number
CONFLICT = -3  # outcome rows that disagree and cannot be ordered
NO_RATE = -4  # a prediction whose sample rate is not in (0, 1]
ABSENT_NEGATIVE, ABSENT_POSITIVE = 2, 3  # no outcome is stored, and `absent_means` says what that means


class AggregationKind(StrEnum):
    """What a tally counts by, beside the segment and the group."""

    OUTCOMES = "outcomes"  # prediction × outcome
    DECISIONS = "decisions"  # decision × prediction × outcome
    VERSIONS = "versions"  # version × prediction
    STRATA = "strata"  # control × prediction
    FEATURE = "feature"  # one feature's value or bin
    NON_ANSWERS = "non_answers"  # the stored values that were taken as (missing)


class Aggregation(NamedTuple):
    kind: AggregationKind
    attribute: str = ""  # an attribute or an intersection; empty for everyone together
    feature: str = ""


TOTAL = Aggregation(AggregationKind.OUTCOMES)


class Cell(NamedTuple):
    """One combination of a tally's dimensions. Those that the tally lacks keep their default."""

    group: str = ""
    level: str | int = ""  # the decision, version, stratum or feature value
    prediction: str | int = UNKNOWN
    outcome: str | int = UNKNOWN

    @property
    def labelled(self) -> bool:
        return self.outcome not in (UNKNOWN, ABSENT_NEGATIVE, ABSENT_POSITIVE)


def classes_in(cells: Iterable[Cell]) -> list[str]:
    """Of a multiclass model. Other models have none."""
    return sorted({name for cell in cells for name in (cell.prediction, cell.outcome) if isinstance(name, str)})


class Measure(StrEnum):
    """A sum over a cell's rows. All but the first are weighted by 1 ÷ the sample rate."""

    ROWS = "rows"
    WEIGHT = "weight"
    WEIGHT_2 = "weight_2"
    SCORED = "scored"  # rows that have a score
    SCORE = "score"  # the score, or a regression's prediction
    SCORE_2 = "score_2"
    ERROR = "error"  # a regression's prediction − outcome
    ERROR_ABS = "error_abs"
    ERROR_2 = "error_2"
    ERROR_4 = "error_4"

    def place_in(self, measures: Sequence["Measure"]) -> int:
        """The index of this sum among `measures`. Without sampling every weight is 1, so the rows stand in for it."""
        unsampled = self in (Measure.WEIGHT, Measure.WEIGHT_2) and Measure.WEIGHT not in measures
        return measures.index(Measure.ROWS if unsampled else self)


@dataclass(frozen=True, eq=False)
class BucketCounts:
    """One tally in one segment, sparse: entry i adds `values[i]` to `cells[cell[i]]` in `bucket[i]`.

    Entries are sorted by bucket. The first measure is always ROWS.
    """

    cells: tuple[Cell, ...]
    bucket: Ints
    cell: NDArray[np.int32]
    values: Floats

    def _bin(self, part: slice, index: NDArray[np.integer], size: int) -> Floats:
        return np.array([np.bincount(index, column, size) for column in self.values[part].T], dtype=float).T

    def between(self, start: int, stop: int) -> slice:
        first, last = self.bucket.searchsorted((start, stop)).tolist()
        return slice(first, max(first, last))

    def rows_by_cell(self) -> dict[Cell, int]:
        """The rows of each cell, over all buckets."""
        rows = np.bincount(self.cell, self.values[:, 0], len(self.cells))
        return dict(zip(self.cells, rows.astype(int).tolist(), strict=True))

    def total(self, start: int, stop: int) -> Floats:
        """[cell, measure], summed over the buckets from `start` up to `stop`."""
        part = self.between(start, stop)
        return self._bin(part, self.cell[part], len(self.cells))

    def totals(self, spans: Sequence[tuple[int, int]]) -> Floats:
        """[span, cell, measure]. The stretch between two edges is summed once, however many spans share it."""
        edges = sorted({edge for span in spans for edge in span})
        sums = self.between_edges(np.array(edges))
        return np.array([sums[edges.index(start) : edges.index(stop)].sum(axis=0) for start, stop in spans])

    def between_edges(self, edges: Ints) -> Floats:
        """[stretch, cell, measure], for the buckets from each of some rising edges up to the next."""
        places, cells = self.bucket.searchsorted(edges), len(self.cells)
        part, stretches = slice(places[0], places[-1]), len(edges) - 1
        index = (np.arange(stretches) * cells).repeat(places[1:] - places[:-1]) + self.cell[part]
        return self._bin(part, index, stretches * cells).reshape(stretches, cells, self.values.shape[1])

    def series(self, start: int, stop: int, step: int = 1) -> Floats:
        """[period, cell, measure], for consecutive periods of `step` buckets."""
        part = self.between(start, stop)
        periods = max(0, -((start - stop) // step))
        index = (self.bucket[part] - start) // step * len(self.cells) + self.cell[part]
        shape = (periods, len(self.cells), self.values.shape[1])
        return self._bin(part, index, periods * len(self.cells)).reshape(shape)


CountsKey = tuple[Aggregation, str]  # the tally and the segment, which is empty without `split_by`
CountsByAggregation = dict[CountsKey, BucketCounts]


@dataclass(frozen=True)
class CountResult:
    """The answer to one counting query."""

    by_aggregation: CountsByAggregation = field(default_factory=dict)
    too_many_values: frozenset[Aggregation] = frozenset()  # not fetched, for having too many distinct values
    ahead: frozenset[int] = frozenset()  # buckets that hold an outcome whose `inserted_at` is in the future
    newest: float | None = None  # the time of the latest prediction


def gather(parts: Sequence[Entries], size: int) -> Entries:
    """Entries of `size` cells, sorted, with repeats added together and empty ones dropped."""
    position = np.concatenate([bucket * size + cell for bucket, cell, _ in parts])
    values = np.concatenate([values for *_, values in parts])
    order = position.argsort()
    position = position[order]
    first = np.ones(len(position), dtype=bool)
    first[1:] = position[1:] != position[:-1]
    sums = np.add.reduceat(values[order], first.nonzero()[0])
    kept = sums[:, 0] != 0
    return *np.divmod(position[first][kept], size), sums[kept]


def pruned(cells: list[Cell], bucket: Ints, cell: NDArray[np.integer], values: Floats) -> BucketCounts:
    """A sheet from sorted entries, without the cells that none of them uses."""
    used = np.bincount(cell, minlength=len(cells)) > 0
    if not used.all():
        cells = [cells[i] for i in np.flatnonzero(used)]
        cell = (np.cumsum(used) - 1)[cell]
    return BucketCounts(tuple(cells), bucket, cell.astype(np.int32, copy=False), values)


@dataclass(frozen=True)
class FeatureCounts:
    """Feature and baseline tallies, which are counted on a slower schedule and not by bucket."""

    at: float
    by_aggregation: CountsByAggregation
    spans: dict[str, tuple[int, int]]  # each window's part of `sheets`
    baseline: CountsByAggregation  # all in bucket 0
    too_many_values: frozenset[Aggregation]


@dataclass(frozen=True)
class Counts:
    """Bucket b holds the predictions from b × width up to (b + 1) × width, in epoch seconds."""

    width: int
    by_aggregation: CountsByAggregation = field(default_factory=dict)
    too_many_values: frozenset[Aggregation] = frozenset()  # withheld for having too many distinct values
    closed: int = 0  # buckets before this one were counted after their last prediction was due
    feature_counts: FeatureCounts | None = None

    @property
    def segments(self) -> list[str]:
        return sorted(segment for aggregation, segment in self.by_aggregation if aggregation == TOTAL)

    @property
    def all_too_many_values(self) -> frozenset[Aggregation]:
        """The profile's crowded tallies too."""
        return (
            self.too_many_values | self.feature_counts.too_many_values if self.feature_counts else self.too_many_values
        )

    def replacing(self, start: int, stop: int, fresh: CountsByAggregation) -> Self:
        """With `fresh` in place of the buckets from `start` up to `stop`."""
        by_aggregation = dict(fresh)
        for key, old in self.by_aggregation.items():
            part, new = old.between(start, stop), fresh.get(key) or _emptied(old)
            if part.start == part.stop and key not in fresh:
                by_aggregation[key] = old
            else:
                cells, [index] = _merged(old, new)
                by_aggregation[key] = _spliced(old, part, cells, new.bucket, index, new.values)
        return self._with(by_aggregation)

    def moving(self, before: CountsByAggregation, after: CountsByAggregation) -> tuple[Self, set[int]]:
        """With `before` taken away and `after` added, and the buckets in which a cell had too little to give."""
        by_aggregation, overdrawn = dict(self.by_aggregation), set[int]()
        for key, some in (before | after).items():
            old, taken, added = (side.get(key) or _emptied(some) for side in (by_aggregation, before, after))
            cells, indexes = _merged(old, taken, added)
            # Only the stretch of buckets that changes is sorted again.
            changed = np.concatenate([taken.bucket, added.bucket])
            part = old.between(changed.min(), changed.max() + 1)
            kept = old.bucket[part], old.cell[part], old.values[part]
            left = gather([kept, (taken.bucket, indexes[0], -taken.values)], len(cells))
            overdrawn.update(left[0][left[2][:, 0] < 0].tolist())
            by_aggregation[key] = _spliced(
                old, part, cells, *gather([left, (added.bucket, indexes[1], added.values)], len(cells))
            )
        return self._with(by_aggregation), overdrawn

    def without(self, aggregations: Iterable[Aggregation]) -> Self:
        """With these tallies dropped and marked as crowded."""
        too_many_values = self.too_many_values.union(aggregations)
        by_aggregation = {
            key: bucket_counts for key, bucket_counts in self.by_aggregation.items() if key[0] not in too_many_values
        }
        return replace(self, by_aggregation=by_aggregation, too_many_values=too_many_values)

    def pooling_segments(self, fewest: int) -> Self:
        """The same counts, with the segments that have fewer than `fewest` rows added together as (rare)."""
        rows = {
            segment: bucket_counts.values[:, 0].sum()
            for (aggregation, segment), bucket_counts in self.by_aggregation.items()
            if aggregation == TOTAL
        }
        named = {"", MISSING, *(segment for segment, number in rows.items() if number >= fewest)}
        feature_counts = self.feature_counts
        if not fewest or named.issuperset(
            segment for _, segment in self.by_aggregation | (feature_counts.by_aggregation if feature_counts else {})
        ):
            return self
        if feature_counts:
            feature_counts = replace(
                feature_counts,
                by_aggregation=_pooled(feature_counts.by_aggregation, named),
                baseline=_pooled(feature_counts.baseline, named),
            )
        return replace(self, by_aggregation=_pooled(self.by_aggregation, named), feature_counts=feature_counts)

    def _with(self, by_aggregation: CountsByAggregation) -> Self:
        return replace(
            self,
            by_aggregation={key: bucket_counts for key, bucket_counts in by_aggregation.items() if bucket_counts.cells},
        )


def _pooled(by_aggregation: CountsByAggregation, named: set[str]) -> CountsByAggregation:
    """The sheets of the named segments, and for each tally the sum of all the others."""
    pooled = {key: bucket_counts for key, bucket_counts in by_aggregation.items() if key[1] in named and key[1] != RARE}
    rare: dict[Aggregation, list[BucketCounts]] = defaultdict(list)
    for key, bucket_counts in by_aggregation.items():
        if key not in pooled:
            rare[key[0]].append(bucket_counts)
    for aggregation, parts in rare.items():
        cells, indexes = _merged(_emptied(parts[0]), *parts)
        entries = [(part.bucket, index, part.values) for part, index in zip(parts, indexes, strict=True)]
        pooled[aggregation, RARE] = pruned(cells, *gather(entries, len(cells)))
    return pooled


def _emptied(bucket_counts: BucketCounts) -> BucketCounts:
    return BucketCounts((), bucket_counts.bucket[:0], bucket_counts.cell[:0], bucket_counts.values[:0])


def _spliced(
    old: BucketCounts, part: slice, cells: list[Cell], bucket: Ints, cell: NDArray[np.integer], values: Floats
) -> BucketCounts:
    def splice(kept: NDArray[Any], added: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([kept[: part.start], added, kept[part.stop :]], dtype=kept.dtype)

    return pruned(cells, splice(old.bucket, bucket), splice(old.cell, cell), splice(old.values, values))


def _merged(old: BucketCounts, *others: BucketCounts) -> tuple[list[Cell], list[Ints]]:
    """The cells of all, with those of `old` in place, and the entries of each other sheet as indexes into them."""
    position = dict(zip(old.cells, range(len(old.cells)), strict=True))
    moved = [np.array([position.setdefault(c, len(position)) for c in new.cells], dtype=np.int64) for new in others]
    return list(position), [places[new.cell] for places, new in zip(moved, others, strict=True)]


def rows_by_bucket(by_aggregation: CountsByAggregation, start: int, stop: int, *, with_outcome: bool = False) -> Floats:
    """How many predictions each bucket from `start` up to `stop` holds, in all segments."""
    rows = np.zeros(stop - start)
    for (aggregation, _), bucket_counts in by_aggregation.items():
        if aggregation == TOTAL:
            part = bucket_counts.between(start, stop)
            weights = bucket_counts.values[part, 0]
            if with_outcome:
                weights = weights * np.array([cell.labelled for cell in bucket_counts.cells])[bucket_counts.cell[part]]
            rows += np.bincount(bucket_counts.bucket[part] - start, weights, stop - start)
    return rows

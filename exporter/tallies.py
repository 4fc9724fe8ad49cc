"""The contract between the source and the statistics: named tallies of additive measures, per bucket."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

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


class Kind(StrEnum):
    """What a tally counts by, beside the segment and the group."""

    OUTCOMES = "outcomes"  # prediction × outcome
    DECISIONS = "decisions"  # decision × prediction × outcome
    VERSIONS = "versions"  # version × prediction
    STRATA = "strata"  # control × prediction
    FEATURE = "feature"  # one feature's value or bin
    NON_ANSWERS = "non_answers"  # the stored values that were taken as (missing)


class Tally(NamedTuple):
    kind: Kind
    attribute: str = ""  # an attribute or an intersection; empty for everyone together
    feature: str = ""


TOTAL = Tally(Kind.OUTCOMES)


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
class Sheet:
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


SheetKey = tuple[Tally, str]  # the tally and the segment, which is empty without `split_by`
Sheets = dict[SheetKey, Sheet]


@dataclass(frozen=True)
class Counted:
    """The answer to one counting query."""

    sheets: Sheets = field(default_factory=dict)
    crowded: frozenset[Tally] = frozenset()  # not fetched, for having too many distinct values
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


def pruned(cells: list[Cell], bucket: Ints, cell: NDArray[np.integer], values: Floats) -> Sheet:
    """A sheet from sorted entries, without the cells that none of them uses."""
    used = np.bincount(cell, minlength=len(cells)) > 0
    if not used.all():
        cells = [cells[i] for i in np.flatnonzero(used)]
        cell = (np.cumsum(used) - 1)[cell]
    return Sheet(tuple(cells), bucket, cell.astype(np.int32, copy=False), values)

"""A model's counts. They are immutable: every change makes a copy."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from exporter.tallies import TOTAL, Cell, Floats, Ints, Sheet, Sheets, Tally, gather, pruned


@dataclass(frozen=True)
class Profile:
    """Feature and baseline tallies, which are counted on a slower schedule and not by bucket."""

    at: float
    sheets: Sheets
    spans: dict[str, tuple[int, int]]  # each window's part of `sheets`
    baseline: Sheets  # all in bucket 0
    crowded: frozenset[Tally]


@dataclass(frozen=True)
class Counts:
    """Bucket b holds the predictions from b × width up to (b + 1) × width, in epoch seconds."""

    width: int
    sheets: Sheets = field(default_factory=dict)
    crowded: frozenset[Tally] = frozenset()  # withheld for having too many distinct values
    closed: int = 0  # buckets before this one were counted after their last prediction was due
    profile: Profile | None = None

    @property
    def segments(self) -> list[str]:
        return sorted(segment for tally, segment in self.sheets if tally == TOTAL)

    @property
    def all_crowded(self) -> frozenset[Tally]:
        """The profile's crowded tallies too."""
        return self.crowded | self.profile.crowded if self.profile else self.crowded

    def replacing(self, start: int, stop: int, fresh: Sheets) -> Self:
        """With `fresh` in place of the buckets from `start` up to `stop`."""
        sheets = dict(fresh)
        for key, old in self.sheets.items():
            part, new = old.between(start, stop), fresh.get(key) or _emptied(old)
            cells, index = _merged(old, new)
            unchanged = part.start == part.stop and key not in fresh
            sheets[key] = old if unchanged else _spliced(old, part, cells, new.bucket, index, new.values)
        return self._with(sheets)

    def adding(self, changes: Sheets, sign: int = 1) -> Self:
        """With `changes` added, or taken away. Cells may go below zero."""
        sheets = dict(self.sheets)
        for key, new in changes.items():
            old = sheets.get(key) or _emptied(new)
            cells, index = _merged(old, new)
            # Only the stretch of buckets that changes is sorted again.
            part = old.between(new.bucket[0], new.bucket[-1] + 1)
            middle = gather(
                np.concatenate([old.bucket[part], new.bucket]),
                np.concatenate([old.cell[part], index]),
                np.concatenate([old.values[part], sign * new.values]),
                len(cells),
            )
            sheets[key] = _spliced(old, part, cells, *middle)
        return self._with(sheets)

    def overdrawn(self) -> set[int]:
        """The buckets in which a cell is below zero."""
        return {bucket for s in self.sheets.values() for bucket in s.bucket[s.values[:, 0] < 0].tolist()}

    def without(self, tallies: Iterable[Tally]) -> Self:
        """With these tallies dropped and marked as crowded."""
        crowded = self.crowded.union(tallies)
        sheets = {key: sheet for key, sheet in self.sheets.items() if key[0] not in crowded}
        return replace(self, sheets=sheets, crowded=crowded)

    def _with(self, sheets: Sheets) -> Self:
        return replace(self, sheets={key: sheet for key, sheet in sheets.items() if sheet.cells})


def _emptied(sheet: Sheet) -> Sheet:
    return Sheet((), sheet.bucket[:0], sheet.cell[:0], sheet.values[:0])


def _spliced(old: Sheet, part: slice, cells: list[Cell], bucket: Ints, cell: Ints, values: Floats) -> Sheet:
    def splice(kept: NDArray[Any], added: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([kept[: part.start], added, kept[part.stop :]], dtype=kept.dtype)

    return pruned(cells, splice(old.bucket, bucket), splice(old.cell, cell), splice(old.values, values))


def _merged(old: Sheet, new: Sheet) -> tuple[list[Cell], Ints]:
    """The cells of both, with those of `old` in place, and each entry of `new` as an index into them."""
    position = {cell: index for index, cell in enumerate(old.cells)}
    moved = np.array([position.setdefault(cell, len(position)) for cell in new.cells], dtype=np.int64)
    return list(position), moved[new.cell]


def rows_by_bucket(sheets: Sheets, start: int, stop: int, *, with_outcome: bool = False) -> Floats:
    """How many predictions each bucket from `start` up to `stop` holds, in all segments."""
    rows = np.zeros(stop - start)
    for (tally, _), sheet in sheets.items():
        if tally == TOTAL:
            part = sheet.between(start, stop)
            weights = sheet.values[part, 0]
            if with_outcome:
                weights = weights * np.array([cell.labelled for cell in sheet.cells])[sheet.cell[part]]
            rows += np.bincount(sheet.bucket[part] - start, weights, stop - start)
    return rows

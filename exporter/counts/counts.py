"""A model's counts. They are immutable: every change makes a copy."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from exporter.tallies import TOTAL, Cell, Floats, Ints, Sheet, Sheets, Tally, gather, pruned
from exporter.values import MISSING, RARE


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
            if part.start == part.stop and key not in fresh:
                sheets[key] = old
            else:
                cells, [index] = _merged(old, new)
                sheets[key] = _spliced(old, part, cells, new.bucket, index, new.values)
        return self._with(sheets)

    def moving(self, before: Sheets, after: Sheets) -> tuple[Self, set[int]]:
        """With `before` taken away and `after` added, and the buckets in which a cell had too little to give."""
        sheets, overdrawn = dict(self.sheets), set[int]()
        for key, some in (before | after).items():
            old, taken, added = (side.get(key) or _emptied(some) for side in (sheets, before, after))
            cells, indexes = _merged(old, taken, added)
            # Only the stretch of buckets that changes is sorted again.
            changed = np.concatenate([taken.bucket, added.bucket])
            part = old.between(changed.min(), changed.max() + 1)
            kept = old.bucket[part], old.cell[part], old.values[part]
            left = gather([kept, (taken.bucket, indexes[0], -taken.values)], len(cells))
            overdrawn.update(left[0][left[2][:, 0] < 0].tolist())
            sheets[key] = _spliced(
                old, part, cells, *gather([left, (added.bucket, indexes[1], added.values)], len(cells))
            )
        return self._with(sheets), overdrawn

    def without(self, tallies: Iterable[Tally]) -> Self:
        """With these tallies dropped and marked as crowded."""
        crowded = self.crowded.union(tallies)
        sheets = {key: sheet for key, sheet in self.sheets.items() if key[0] not in crowded}
        return replace(self, sheets=sheets, crowded=crowded)

    def pooling_segments(self, fewest: int) -> Self:
        """The same counts, with the segments that have fewer than `fewest` rows added together as (rare)."""
        rows = {segment: sheet.values[:, 0].sum() for (tally, segment), sheet in self.sheets.items() if tally == TOTAL}
        named = {"", MISSING, *(segment for segment, number in rows.items() if number >= fewest)}
        profile = self.profile
        if not fewest or named.issuperset(segment for _, segment in self.sheets | (profile.sheets if profile else {})):
            return self
        if profile:
            profile = replace(profile, sheets=_pooled(profile.sheets, named), baseline=_pooled(profile.baseline, named))
        return replace(self, sheets=_pooled(self.sheets, named), profile=profile)

    def _with(self, sheets: Sheets) -> Self:
        return replace(self, sheets={key: sheet for key, sheet in sheets.items() if sheet.cells})


def _pooled(sheets: Sheets, named: set[str]) -> Sheets:
    """The sheets of the named segments, and for each tally the sum of all the others."""
    pooled = {key: sheet for key, sheet in sheets.items() if key[1] in named and key[1] != RARE}
    rare: dict[Tally, list[Sheet]] = defaultdict(list)
    for key, sheet in sheets.items():
        if key not in pooled:
            rare[key[0]].append(sheet)
    for tally, parts in rare.items():
        cells, indexes = _merged(_emptied(parts[0]), *parts)
        entries = [(part.bucket, index, part.values) for part, index in zip(parts, indexes, strict=True)]
        pooled[tally, RARE] = pruned(cells, *gather(entries, len(cells)))
    return pooled


def _emptied(sheet: Sheet) -> Sheet:
    return Sheet((), sheet.bucket[:0], sheet.cell[:0], sheet.values[:0])


def _spliced(
    old: Sheet, part: slice, cells: list[Cell], bucket: Ints, cell: NDArray[np.integer], values: Floats
) -> Sheet:
    def splice(kept: NDArray[Any], added: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([kept[: part.start], added, kept[part.stop :]], dtype=kept.dtype)

    return pruned(cells, splice(old.bucket, bucket), splice(old.cell, cell), splice(old.values, values))


def _merged(old: Sheet, *others: Sheet) -> tuple[list[Cell], list[Ints]]:
    """The cells of all, with those of `old` in place, and the entries of each other sheet as indexes into them."""
    position = dict(zip(old.cells, range(len(old.cells)), strict=True))
    moved = [np.array([position.setdefault(c, len(position)) for c in new.cells], dtype=np.int64) for new in others]
    return list(position), [places[new.cell] for places, new in zip(moved, others, strict=True)]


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

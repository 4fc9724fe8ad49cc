"""From the rows of counting statements to sheets."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from exporter.source.counting import Statement
from exporter.source.database import Row
from exporter.source.selection import Selection
from exporter.tallies import Cell, Counted, SheetKey, Tally, gather, pruned


@dataclass
class _Entries:
    cells: dict[Cell, int] = field(default_factory=dict)
    bucket: "array[int]" = field(default_factory=lambda: array("q"))
    cell: "array[int]" = field(default_factory=lambda: array("q"))
    values: "array[float]" = field(default_factory=lambda: array("d"))


class Collector:
    """Gathers the rows of one or more statements into sheets."""

    def __init__(self) -> None:
        self.crowded: set[Tally] = set()
        self._entries: dict[SheetKey, _Entries] = {}
        self._ahead: set[int] = set()
        self._newest: float | None = None

    def add(self, statement: Statement, selection: Selection, rows: Sequence[Row], buckets: range) -> None:
        if not rows:
            return
        self.crowded |= statement.crowded(rows[0])
        self._ahead.update(int(row[0]) for row in rows if row[2])
        self._newest = max(self._newest or 0, selection.time.seconds(max(row[1] for row in rows)))
        key_from = statement.key_from
        sums_from = key_from - len(statement.measures)
        places: dict[Row, tuple[_Entries, int] | None] = {}
        first, last = buckets[0], buckets[-1]
        for row in rows:
            key = tuple(row[key_from:])
            if key not in places:
                places[key] = self._place(statement.cell(key))
            if place := places[key]:
                entries, cell = place
                # A float's rounding may carry a time at the very edge of the range over it.
                entries.bucket.append(min(max(int(row[0]), first), last))
                entries.cell.append(cell)
                entries.values.extend(map(float, row[sums_from:key_from]))

    def _place(self, found: tuple[SheetKey, Cell] | None) -> tuple[_Entries, int] | None:
        if found is None:
            return None
        entries = self._entries.setdefault(found[0], _Entries())
        return entries, entries.cells.setdefault(found[1], len(entries.cells))

    def result(self) -> Counted:
        sheets = {}
        for key, entries in self._entries.items():
            if key[0] not in self.crowded:
                bucket, cell = np.asarray(entries.bucket), np.asarray(entries.cell)
                values = np.asarray(entries.values).reshape(len(bucket), -1)
                sheets[key] = pruned(list(entries.cells), *gather(bucket, cell, values, len(entries.cells)))
        return Counted(sheets, frozenset(self.crowded), frozenset(self._ahead), self._newest)

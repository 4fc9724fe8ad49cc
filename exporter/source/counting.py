"""The one statement that counts every tally, and what its rows mean."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any

from exporter.errors import ConfigError
from exporter.source.codes import UNSEEN, summable
from exporter.source.database import Row
from exporter.source.dimensions import Dimension
from exporter.source.layout import measures_of
from exporter.source.mapping import Mapping
from exporter.source.selection import Selection
from exporter.source.steps import Steps, aliased
from exporter.tallies import CONFLICT, TOTAL, UNKNOWN, Cell, Kind, Measure, SheetKey, Tally
from exporter.values import intersect

_SUMS = {
    Measure.ROWS: "COUNT(*)",
    Measure.WEIGHT: "SUM(w)",
    Measure.WEIGHT_2: "SUM(w * w)",
    Measure.SCORED: "SUM(CASE WHEN x IS NOT NULL THEN w END)",
    Measure.SCORE: "SUM(w * x)",
    Measure.SCORE_2: "SUM(w * x * x)",
    Measure.ERROR: "SUM(w * (x - v))",
    Measure.ERROR_ABS: "SUM(w * ABS(x - v))",
    Measure.ERROR_2: "SUM(w * (x - v) * (x - v))",
    Measure.ERROR_4: "SUM(w * (x - v) * (x - v) * (x - v) * (x - v))",
}
_REMEMBERED_CELLS = 30_000
_WITH_OUTCOMES = (Kind.OUTCOMES, Kind.DECISIONS)


def too_many_segments(mapping: Mapping) -> ConfigError:
    return ConfigError(
        f"{mapping.key}.split_by: has more than {mapping.model.max_segments} values; "
        "raise max_segments, or narrow the rows with where"
    )


class Statement:
    """Reads the rows once into their finest cells, and folds those into each tally inside the database.

    That works on every engine, runs in parallel where GROUPING SETS does not, and keeps the finest cells,
    which may hold one person each, from being fetched.
    """

    def __init__(self, mapping: Mapping, tallies: Sequence[Tally], feature: Dimension | None = None) -> None:
        self.mapping = mapping
        self.tallies = tallies
        self.measures = measures_of(mapping.model)
        self._levels = {**mapping.levels, Kind.FEATURE: feature}
        self._columns: dict[Dimension, str] = {}
        self._uses = [self._columns_of(tally) for tally in tallies]
        self.outcomes = any(tally.kind in _WITH_OUTCOMES for tally in tallies)
        self.names = list(dict.fromkeys(name for used in self._uses for name in used))
        self.cell = lru_cache(_REMEMBERED_CELLS)(self._cell)  # a refresh meets the same ones as the last
        self._capped = [dimension for dimension in self._columns if dimension.cap]

    def _parts(self, tally: Tally) -> list[Dimension]:
        return [self.mapping.attributes[name] for name in self.mapping.model.groupings.get(tally.attribute, ())]

    def _columns_of(self, tally: Tally) -> list[str]:
        level = self._levels.get(tally.kind) if tally.feature or tally.kind is not Kind.FEATURE else None
        dimensions = filter(None, [self.mapping.segment, *self._parts(tally), level])
        names = [self._columns.setdefault(dimension, f"d{len(self._columns)}") for dimension in dimensions]
        codes = {"decision": tally.kind is Kind.DECISIONS, "p": True, "y": tally.kind in _WITH_OUTCOMES}
        return names + [name for name, used in codes.items() if used]

    def _sets_using(self, name: str) -> str:
        return ", ".join(str(index) for index, used in enumerate(self._uses) if name in used)

    def sql(self, selection: Selection, bucket: str) -> str:
        """Rows of: bucket, newest time, ahead, how many values each capped column has, measures, set, dimensions."""
        mapping = self.mapping
        columns = {name: dimension.sql for dimension, name in self._columns.items()}
        if mapping.decision and "decision" in self.names:
            columns["decision"] = mapping.decision.sql
        if mapping.score:
            columns["x"] = summable(mapping.dialect, mapping.score)
        names = ", ".join(self.names)
        sums = {f"m{index}": _SUMS[measure] for index, measure in enumerate(self.measures)}
        greatest = "MAX(t) AS t, MAX(ahead) AS ahead"
        steps = Steps()
        rows = steps.add(selection.rows_after(steps, columns, outcomes=self.outcomes))
        rows = steps.add(f"SELECT r.*, {bucket} AS b FROM {rows} r")
        finest = f"SELECT b, {names}, {greatest}, {aliased(sums)} FROM {rows} r GROUP BY b, {names}"
        finest = steps.add(finest, mapping.dialect.once)
        # The last set has no dimension, so that it still answers when the segments are too many to fetch.
        sets = " UNION ALL ".join(f"SELECT {index} AS s" for index in range(len(self.tallies) + bool(mapping.segment)))
        masked = {name: f"CASE WHEN s IN ({self._sets_using(name)}) THEN {name} END" for name in self.names}
        copies = steps.add(
            f"SELECT s, b, t, ahead, {', '.join(sums)}, {aliased(masked)} FROM {finest} c CROSS JOIN ({sets}) each_set"
        )
        totals = aliased({name: f"SUM({name})" for name in sums})
        tallied = steps.add(f"SELECT s, b, {names}, {greatest}, {totals} FROM {copies} c GROUP BY s, b, {names}")
        shown = ["b", "t", "ahead", *(f"n{i}" for i in range(len(self._capped)))]
        shown += [*(f"COALESCE({name}, 0)" for name in sums), "s", names]
        guarded = self._guarded(steps, tallied)
        return steps.ending(f"SELECT {', '.join(shown)} FROM {guarded}")

    def _guarded(self, steps: Steps, tallied: str) -> str:
        """Without the rows of any tally that has a column with too many values."""
        if not self._capped:
            return tallied
        ranks, counts, fits = {}, {}, []
        for index, dimension in enumerate(self._capped):
            name = self._columns[dimension]
            value = f"NULLIF({self.mapping.dialect.fold(name)}, '')" if dimension.textual else name
            # Each value is ranked within those that are present; NULL and blank share a partition of their own.
            present = f"CASE WHEN {value} IS NULL THEN 0 ELSE 1 END"
            ranks[f"r{index}"] = f"DENSE_RANK() OVER (PARTITION BY {present} ORDER BY {value})"
            counts[f"n{index}"] = f"MAX(r{index}) OVER ()"
            fits.append(f"(n{index} <= {dimension.cap} OR s NOT IN ({self._sets_using(name)}))")
        ranked = steps.add(f"SELECT c.*, {aliased(ranks)} FROM {tallied} c")
        return steps.add(f"SELECT c.*, {aliased(counts)} FROM {ranked} c") + f" WHERE {' AND '.join(fits)}"

    @property
    def key_from(self) -> int:
        """Where the set and the dimensions start in a row."""
        return 3 + len(self._capped) + len(self.measures)

    def crowded(self, row: Row) -> set[Tally]:
        over = [d for d, values in zip(self._capped, row[3:], strict=False) if values > (d.cap or 0)]
        if self.mapping.segment in over:
            raise too_many_segments(self.mapping)
        names = {self._columns[dimension] for dimension in over}
        return {tally for tally, used in zip(self.tallies, self._uses, strict=True) if names.intersection(used)}

    def total(self, rows: Iterable[Row]) -> int:
        """How many rows were counted."""
        everyone, at = self.tallies.index(TOTAL), self.key_from
        return sum(int(row[at - len(self.measures)]) for row in rows if row[at] == everyone)

    def doubts(self, rows: Iterable[Row]) -> set[tuple[str, int]]:
        """Which of the coded columns hold a spelling not met before, or a conflict."""
        places = [(name, self.key_from + 1 + i) for i, name in enumerate(self.names) if name in ("p", "y", "decision")]
        return {(name, row[at]) for row in rows for name, at in places if row[at] in (UNSEEN, CONFLICT)}

    def _cell(self, key: Row) -> tuple[SheetKey, Cell] | None:
        if key[0] == len(self.tallies):
            return None
        mapping, tally = self.mapping, self.tallies[key[0]]
        stored: dict[str, Any] = dict(zip(self.names, key[1:], strict=True))

        def name(dimension: Dimension | None) -> str:
            used = dimension and self._columns.get(dimension) in self._uses[key[0]]
            return dimension.name(stored[self._columns[dimension]]) if dimension and used else ""

        prediction = mapping.prediction.meaning(stored["p"])
        level: str | int = name(self._levels.get(tally.kind))
        if mapping.decision and tally.kind is Kind.DECISIONS:
            level = mapping.decision.meaning(stored["decision"])
        outcome = mapping.outcome(stored["y"], prediction) if tally.kind in _WITH_OUTCOMES else UNKNOWN
        group = intersect([name(part) for part in self._parts(tally)])
        return (tally, name(mapping.segment)), Cell(group, level, prediction, outcome)

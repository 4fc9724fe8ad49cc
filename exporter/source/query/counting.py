"""The columns that a statement groups by, and the cells that their values stand for.

The one statement that counts every tally.

Keeps the values of a column that has too many from being fetched.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from exporter.config.model import measures_of
from exporter.core.counts import CONFLICT, UNKNOWN, Aggregation, AggregationKind, Cell, CountsKey, Measure
from exporter.core.values import intersect
from exporter.source.connection import Row
from exporter.source.dialects.base import Dialect
from exporter.source.query.selection import Selection, WithClause, aliased
from exporter.source.query.validation import too_many_segments
from exporter.source.schema.expressions import UNSEEN, Dimension, summable
from exporter.source.schema.source_schema import SourceSchema

_REMEMBERED = 100_000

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
_CODED = ("p", "y", "decision")


class _AggregationColumns(NamedTuple):
    """The columns of one tally."""

    aggregation: Aggregation
    parts: list[str]  # of its groups
    level: str  # or empty
    all: frozenset[str]


class GroupingColumns:
    """A key is the index of a set, and then a value for each of `names`. A tally within another's set has none."""

    def __init__(self, schema: SourceSchema, aggregations: Sequence[Aggregation], feature: Dimension | None) -> None:
        self._schema = schema
        self._levels = {**schema.levels, AggregationKind.FEATURE: feature}
        self.columns: dict[Dimension, str] = {}
        self.segment = self._column(schema.segment) if schema.segment else ""
        self._uses = [self._use(aggregation) for aggregation in aggregations]
        used = list(dict.fromkeys(use.all for use in self._uses))
        self.sets = [own for own in used if not any(own < other for other in used)]
        self.names = sorted(frozenset[str]().union(*used))
        self._members: list[list[_AggregationColumns]] = [[] for _ in self.sets]
        for use in self._uses:
            self._members[next(index for index, own in enumerate(self.sets) if use.all <= own)].append(use)
        readers: dict[str, Callable[[Any], str | int]] = {
            name: lru_cache(_REMEMBERED)(dimension.name) for dimension, name in self.columns.items()
        }
        if schema.decision:
            readers["decision"] = schema.decision.meaning
        self._readers = [{name: read for name, read in readers.items() if name in own} for own in self.sets]
        self.cells = lru_cache(_REMEMBERED)(self._cells)  # a refresh meets the same keys as the last

    def _column(self, dimension: Dimension) -> str:
        return self.columns.setdefault(dimension, f"d{len(self.columns)}")

    def _use(self, aggregation: Aggregation) -> _AggregationColumns:
        schema = self._schema
        parts = [
            self._column(schema.attributes[name]) for name in schema.model.groupings.get(aggregation.attribute, ())
        ]
        level = "decision" if aggregation.kind is AggregationKind.DECISIONS else ""
        if (dimension := self._levels.get(aggregation.kind)) and (
            aggregation.feature or aggregation.kind is not AggregationKind.FEATURE
        ):
            level = self._column(dimension)
        outcome = "y" if aggregation.kind in (AggregationKind.OUTCOMES, AggregationKind.DECISIONS) else ""
        return _AggregationColumns(
            aggregation, parts, level, frozenset(filter(None, [self.segment, *parts, level, "p", outcome]))
        )

    def aggregations_using(self, names: set[str]) -> set[Aggregation]:
        return {use.aggregation for use in self._uses if names & use.all}

    def _cells(self, key: Row) -> list[tuple[CountsKey, Cell]]:
        """The sheet and cell that a fetched key stands for, in each tally of its set."""
        schema, index, found = self._schema, key[0], []
        stored: dict[str, Any] = dict(zip(self.names, key[1:], strict=True))
        named: dict[str, Any] = {name: read(stored[name]) for name, read in self._readers[index].items()}
        prediction = schema.prediction.meaning(stored["p"])
        for use in self._members[index]:
            group = intersect([named[part] for part in use.parts])
            outcome = schema.outcome(stored["y"], prediction) if "y" in use.all else UNKNOWN
            cell = Cell(group, named.get(use.level, ""), prediction, outcome)
            if use.aggregation.kind is AggregationKind.NON_ANSWERS:
                cell = Cell(group, schema.attributes[use.aggregation.attribute].non_answer(stored[use.parts[0]]))
                if not cell.level:
                    continue
            found.append(((use.aggregation, named.get(self.segment, "")), cell))
        return found


class ColumnPositions(NamedTuple):
    """Where things are in a statement's rows, after the sizes of the capped columns."""

    bucket: int
    newest: int
    ahead: int
    measures: range
    key: int  # the set, and from there on the dimensions


class CountingStatement:
    """Reads the rows once into their finest cells, and folds those into sets of dimensions inside the database.

    That works on every engine, runs in parallel where GROUPING SETS does not, and keeps the finest cells,
    which may hold one person each, from being fetched. A tally within another's set is summed from that one.
    """

    def __init__(
        self, schema: SourceSchema, aggregations: Sequence[Aggregation], feature: Dimension | None = None
    ) -> None:
        self.schema = schema
        self.aggregations = aggregations
        self.keys = GroupingColumns(schema, aggregations, feature)
        self._names = self.keys.names
        self.outcomes = "y" in self._names
        self._measures = measures_of(schema.model)
        self._capped = {name: dimension for dimension, name in self.keys.columns.items() if dimension.cap}
        first = len(self._capped)
        sums = range(first + 3, first + 3 + len(self._measures))
        self.places = ColumnPositions(first, first + 1, first + 2, sums, sums.stop)

    def sql(self, selection: Selection, bucket: str) -> str:
        schema, steps = self.schema, WithClause()
        columns = {name: dimension.sql for dimension, name in self.keys.columns.items()}
        if schema.decision and "decision" in self._names:
            columns["decision"] = schema.decision.sql
        if schema.score:
            columns["x"] = summable(schema.dialect, schema.score)
        names = ", ".join(self._names)
        sums = {f"m{index}": _SUMS[measure] for index, measure in enumerate(self._measures)}
        rows = steps.add(selection.rows_after(steps, columns, outcomes=self.outcomes))
        rows = steps.add(f"SELECT r.*, {bucket} AS b FROM {rows} r")
        greatest = f"{'MAX(t)' if selection.newest else '0'} AS t, MAX(ahead) AS ahead"
        finest = f"SELECT 0 AS s, b, {names}, {greatest}, {aliased(sums)} FROM {rows} r GROUP BY b, {names}"
        cells = steps.add(finest, schema.dialect.once)
        if len(self.keys.sets) > 1:
            cells = self._folded(steps, cells, greatest, list(sums))
        shown = ["b", "t", "ahead", *(f"COALESCE({name}, 0)" for name in sums), "s", *self._names]
        return steps.ending(capped_select(schema.dialect, steps, cells, self._capped, shown))

    def _folded(self, steps: WithClause, finest: str, greatest: str, sums: list[str]) -> str:
        sets = " UNION ALL ".join(f"SELECT {index} AS i" for index in range(len(self.keys.sets)))
        using = {name: ", ".join(str(i) for i, s in enumerate(self.keys.sets) if name in s) for name in self._names}
        masked = aliased({name: f"CASE WHEN i IN ({indexes}) THEN {name} END" for name, indexes in using.items()})
        kept = ", ".join(["i AS s", "b", "t", "ahead", *sums])
        copies = steps.add(f"SELECT {kept}, {masked} FROM {finest} c CROSS JOIN ({sets}) each_set")
        names, totals = ", ".join(self._names), aliased({name: f"SUM({name})" for name in sums})
        folded = f"SELECT s, b, {names}, {greatest}, {totals} FROM {copies} c GROUP BY s, b, {names}"
        return steps.add(folded, self.schema.dialect.once)

    def too_many_values(self, row: Row) -> set[Aggregation]:
        """The tallies with a column that has too many values. If there are any, no cells were fetched."""
        over = {name for (name, d), values in zip(self._capped.items(), row, strict=False) if values > (d.cap or 0)}
        if self.keys.segment in over:
            raise too_many_segments(self.schema)
        return self.keys.aggregations_using(over)

    def total(self, rows: Iterable[Row]) -> int:
        """How many rows were counted."""
        number, key = self.places.measures[0], self.places.key
        return int(sum(row[number] for row in rows if row[key] == 0))

    def unseen_values(self, rows: Sequence[Row]) -> set[tuple[str, int]]:
        """Which of the coded columns hold a spelling not met before, or a conflict."""
        coded = [(name, at) for at, name in enumerate(self._names, self.places.key + 1) if name in _CODED]
        return {(name, code) for name, at in coded for code in {UNSEEN, CONFLICT} & set(map(itemgetter(at), rows))}


def capped_select(
    dialect: Dialect, steps: WithClause, cells: str, capped: Mapping[str, Dimension], columns: Sequence[str]
) -> str:
    """A SELECT of a number for each capped column, above its cap if it has too many values, and then the columns.

    Where one has too many, there is a single row, and its columns are NULL. So it may be where there are no cells.
    """
    if not capped:
        return f"SELECT {', '.join(columns)} FROM {cells}"
    folded = {name: f"NULLIF({dialect.fold(name)}, '')" if d.textual else name for name, d in capped.items()}
    sizes = ", ".join(f"n{name}" for name in capped)
    fits = " AND ".join(f"n{name} <= {dimension.cap}" for name, dimension in capped.items())
    if dialect.reuses_steps:
        cells = steps.sealed(cells, dialect.once)
        counts = {
            f"n{name}": f"(SELECT COUNT(DISTINCT {value}) FROM (SELECT DISTINCT {name} FROM {cells}) c)"
            for name, value in folded.items()
        }
        counted = steps.add(f"SELECT {aliased(counts)}", dialect.once)
        return f"SELECT {sizes}, {', '.join(columns)} FROM {counted} LEFT JOIN {cells} ON {fits}"
    # Reading a step twice would count the rows twice, so each value is ranked among those that are present.
    ranks = {
        f"r{name}": f"DENSE_RANK() OVER (PARTITION BY CASE WHEN {value} IS NULL THEN 0 ELSE 1 END ORDER BY {value})"
        for name, value in folded.items()
    }
    ranked = steps.add(f"SELECT c.*, {aliased(ranks)} FROM {cells} c")
    # MariaDB takes quadratic time over MAX() OVER (), so the ranks past the cap are summed: 0 if there are none.
    past = {name: f"CASE WHEN r{name} > {dimension.cap} THEN r{name} ELSE 0 END" for name, dimension in capped.items()}
    highest = aliased({f"n{name}": f"SUM({rank}) OVER ()" for name, rank in past.items()})
    counted = steps.add(f"SELECT c.*, {highest}, ROW_NUMBER() OVER (ORDER BY b) AS i FROM {ranked} c")
    masked = ", ".join(f"CASE WHEN {fits} THEN {column} END" for column in columns)
    return f"SELECT {sizes}, {masked} FROM {counted} WHERE {fits} OR i = 1"

"""Writes the one statement that counts all of a model's aggregations, and says what its rows stand for.

Beside the short column names of `selection`, the statement uses these:

    b          the bucket
    s          the index of a grouping set
    x          the score, or the prediction of a regression
    outside    1 where a score is outside 0 to 1, and otherwise 0
    d0, d1...  the dimensions
    m0, m1...  the measures
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple

from exporter.config.model import measures_of
from exporter.core.counts import (
    CONFLICT,
    DUPLICATE,
    NO_PROBABILITY,
    TOTAL,
    UNKNOWN,
    Aggregation,
    AggregationKind,
    Cell,
    CountsKey,
    Measure,
)
from exporter.core.values import intersect
from exporter.source.connection import Row
from exporter.source.dialects.base import Dialect
from exporter.source.query.selection import Selection, WithClause, aliased, masked_copies
from exporter.source.query.validation import too_many_segments
from exporter.source.schema.expressions import UNSEEN, Dimension, summable
from exporter.source.schema.source_schema import SourceSchema

_MEASURE_SQL = {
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
_CODED_COLUMNS = ("p", "y", "decision")
_CACHE_SIZE = 100_000  # how many fetched keys, and values of each dimension, keep their meaning between refreshes


class ColumnPositions(NamedTuple):
    """The indexes of the columns in a fetched row. Before them comes one number for each capped dimension."""

    bucket: int
    newest: int
    measures: range
    key: int  # where the row's key starts, which runs to the end of the row


class CountingStatement:
    """Counts several aggregations in one reading of the rows.

    The statement groups the rows into their finest cells, and then sums those into each grouping set inside the
    database. That works on every engine, runs in parallel where GROUPING SETS does not, and keeps the finest cells,
    which may hold one person each, from being fetched.

    A dimension with a `max_values` is capped: if it has too many values, none of them is fetched.
    """

    def __init__(
        self, schema: SourceSchema, aggregations: Sequence[Aggregation], feature: Dimension | None = None
    ) -> None:
        self.schema = schema
        self.aggregations = aggregations
        self.grouping = GroupingSets(schema, aggregations, feature)
        self.reads_outcomes = "y" in self.grouping.columns
        self._measures = measures_of(schema.model)
        self._capped = {name: dimension for dimension, name in self.grouping.dimensions.items() if dimension.max_values}
        first = len(self._capped)
        measures = range(first + 2, first + 2 + len(self._measures))
        self.positions = ColumnPositions(bucket=first, newest=first + 1, measures=measures, key=measures.stop)

    def sql(self, selection: Selection, bucket: str) -> str:
        """Returns the statement that counts a selection. `bucket` is SQL for the bucket of the time `t`."""
        schema, steps = self.schema, WithClause()
        columns = {name: dimension.sql for dimension, name in self.grouping.dimensions.items()}
        if schema.decision and "decision" in self.grouping.columns:
            columns["decision"] = schema.decision.sql
        if schema.score:
            columns["x"] = score = summable(schema.dialect, schema.score)
            if "outside" in self.grouping.columns:
                columns["outside"] = f"CASE WHEN ABS({score} - 0.5) > 0.500001 THEN 1 ELSE 0 END"
        outcomes = self.reads_outcomes and selection.with_outcomes
        rows = steps.add(selection.select_predictions(steps, columns, outcomes=outcomes))
        rows = steps.add(f"SELECT r.*, {bucket} AS b FROM {rows} r")

        grouped = ", ".join(self.grouping.columns)
        newest = "MAX(t) AS t" if selection.finds_newest else "0 AS t"
        measures = {f"m{index}": _MEASURE_SQL[measure] for index, measure in enumerate(self._measures)}
        finest = f"SELECT 0 AS s, b, {grouped}, {newest}, {aliased(measures)} FROM {rows} r GROUP BY b, {grouped}"
        cells = steps.add(finest, schema.dialect.materialized)
        if len(self.grouping.sets) > 1:
            cells = self._sum_into_sets(steps, cells, newest, list(measures))

        fetched = ["b", "t", *(f"COALESCE({name}, 0)" for name in measures), "s", *self.grouping.columns]
        return steps.statement(_capped_select(schema.dialect, steps, cells, self._capped, fetched))

    def _sum_into_sets(self, steps: WithClause, finest: str, newest: str, measures: list[str]) -> str:
        """Adds the steps that sum the finest cells into each grouping set, and returns the name of the last."""
        columns = self.grouping.columns
        copies = steps.add(masked_copies(finest, ["b", "t", *measures], columns, self.grouping.sets))
        grouped = ", ".join(columns)
        totals = aliased({name: f"SUM({name})" for name in measures})
        summed = f"SELECT s, b, {grouped}, {newest}, {totals} FROM {copies} c GROUP BY s, b, {grouped}"
        return steps.add(summed, self.schema.dialect.materialized)

    def too_many_values(self, row: Row) -> set[Aggregation]:
        """Returns the aggregations with a dimension that has too many values, going by any one fetched row.

        If there are any, no cells were fetched. Too many segments are an error.
        """
        over_limit = {
            name
            for (name, dimension), values in zip(self._capped.items(), row, strict=False)
            if values > (dimension.max_values or 0)
        }
        if self.grouping.segment in over_limit:
            raise too_many_segments(self.schema)
        return self.grouping.aggregations_using(over_limit)

    def rows_counted(self, rows: Iterable[Row]) -> int:
        """Returns how many rows the statement counted. Each grouping set counts them all, so the first is summed."""
        row_count, grouping_set = self.positions.measures[0], self.positions.key
        return int(sum(row[row_count] for row in rows if row[grouping_set] == 0))

    def unresolved_codes(self, rows: Sequence[Row]) -> set[tuple[str, int]]:
        """Returns (column, code) for each coded column in which the fetched rows hold UNSEEN or CONFLICT."""
        unresolved = set()
        for position, name in enumerate(self.grouping.columns, self.positions.key + 1):
            if name in _CODED_COLUMNS:
                codes = set(map(itemgetter(position), rows))
                unresolved |= {(name, code) for code in codes & {UNSEEN, CONFLICT}}
        return unresolved


class _AggregationColumns(NamedTuple):
    """The names of the columns that one aggregation groups by."""

    aggregation: Aggregation
    attributes: list[str]  # one for an attribute, several for an intersection, and none for everyone together
    level: str  # that of the decision, version, stratum, feature or `outside`, or "" if there is none
    all: frozenset[str]  # with the segment, the prediction and the outcome


class GroupingSets:
    """The sets of columns that a statement groups by, and the cells that their values stand for.

    An aggregation whose columns all lie within another's set has no set of its own, and is summed from that one.
    The key of a fetched row is the index of its set, followed by a value for each of `columns`.
    """

    def __init__(self, schema: SourceSchema, aggregations: Sequence[Aggregation], feature: Dimension | None) -> None:
        self._schema = schema
        self._feature = feature
        self.dimensions: dict[Dimension, str] = {}  # the name of each dimension's column
        self.segment = self._column_for(schema.segment) if schema.segment else ""
        self._aggregations = [self._columns_of(aggregation) for aggregation in aggregations]

        needed = list(dict.fromkeys(columns.all for columns in self._aggregations))
        self.sets = [names for names in needed if not any(names < other for other in needed)]
        self.columns = sorted(frozenset[str]().union(*needed))
        self._aggregations_by_set: list[list[_AggregationColumns]] = [[] for _ in self.sets]
        for columns in self._aggregations:
            first_set = next(index for index, names in enumerate(self.sets) if columns.all <= names)
            self._aggregations_by_set[first_set].append(columns)

        decoders: dict[str, Callable[[Any], str | int]] = {
            name: lru_cache(_CACHE_SIZE)(dimension.name_of) for dimension, name in self.dimensions.items()
        }
        decoders["outside"] = lambda is_outside: NO_PROBABILITY if is_outside else ""
        if schema.decision:
            decoders["decision"] = schema.decision.meaning
        self._decoders_by_set = [{name: decoders[name] for name in decoders if name in names} for names in self.sets]
        self.cells_of = lru_cache(_CACHE_SIZE)(self._cells_of)  # a refresh meets the same keys as the last

    def _column_for(self, dimension: Dimension) -> str:
        """Returns the name of a dimension's column, and gives it one if it has none yet."""
        return self.dimensions.setdefault(dimension, f"d{len(self.dimensions)}")

    def _columns_of(self, aggregation: Aggregation) -> _AggregationColumns:
        schema, kind = self._schema, aggregation.kind
        attribute_names = schema.model.groupings.get(aggregation.attribute, ())
        attributes = [self._column_for(schema.attributes[name]) for name in attribute_names]
        if kind is AggregationKind.DECISIONS:
            level = "decision"
        elif kind is AggregationKind.FEATURE and aggregation.feature and self._feature:
            level = self._column_for(self._feature)
        elif kind is AggregationKind.OUTCOMES and schema.model.predictions.score:
            level = "outside"
        elif dimension := schema.levels.get(kind):
            level = self._column_for(dimension)
        else:
            level = ""
        outcome = "y" if kind in (AggregationKind.OUTCOMES, AggregationKind.DECISIONS) else ""
        names = frozenset([self.segment, *attributes, level, "p", outcome]) - {""}
        return _AggregationColumns(aggregation, attributes, level, names)

    def aggregations_using(self, names: set[str]) -> set[Aggregation]:
        """Returns the aggregations that group by any of these columns."""
        return {columns.aggregation for columns in self._aggregations if names & columns.all}

    def _cells_of(self, key: Row) -> list[tuple[CountsKey, Cell]]:
        """Returns ((aggregation, segment), cell) for each aggregation in which a fetched key is counted."""
        schema, set_index = self._schema, key[0]
        stored: dict[str, Any] = dict(zip(self.columns, key[1:], strict=True))
        decoders = self._decoders_by_set[set_index]
        named: dict[str, Any] = {name: decode(stored[name]) for name, decode in decoders.items()}
        segment = named.get(self.segment, "")
        prediction = schema.prediction.meaning(stored["p"])
        cells = []
        for columns in self._aggregations_by_set[set_index]:
            aggregation = columns.aggregation
            if prediction == DUPLICATE and aggregation != TOTAL:
                continue
            group = intersect([named[name] for name in columns.attributes])
            if aggregation.kind is AggregationKind.NON_ANSWERS:
                non_answer = schema.attributes[aggregation.attribute].non_answer_of(stored[columns.attributes[0]])
                if not non_answer:
                    continue
                cell = Cell(group, non_answer)
            else:
                outcome = schema.outcome_meaning(stored["y"], prediction) if "y" in columns.all else UNKNOWN
                cell = Cell(group, named.get(columns.level, ""), prediction, outcome)
            cells.append(((aggregation, segment), cell))
        return cells


def _capped_select(
    dialect: Dialect, steps: WithClause, cells: str, capped: Mapping[str, Dimension], columns: Sequence[str]
) -> str:
    """Returns the final SELECT from the step `cells`, which fetches no cells if a dimension has too many values.

    A row starts with a number for each capped dimension, which is above its `max_values` exactly if it has too many,
    and goes on with `columns`. If one has too many, there is a single row, in which `columns` are NULL. The same row
    may come back when there are no cells at all.
    """
    if not capped:
        return f"SELECT {', '.join(columns)} FROM {cells}"
    values = {
        name: f"NULLIF({dialect.normalised(name)}, '')" if dimension.textual else name
        for name, dimension in capped.items()
    }
    sizes = ", ".join(f"n{name}" for name in capped)
    fits = " AND ".join(f"n{name} <= {dimension.max_values}" for name, dimension in capped.items())

    if dialect.reuses_ctes:
        cells = steps.seal(cells, dialect.materialized)
        counts = {
            f"n{name}": f"(SELECT COUNT(DISTINCT {value}) FROM (SELECT DISTINCT {name} FROM {cells}) c)"
            for name, value in values.items()
        }
        counted = steps.add(f"SELECT {aliased(counts)}", dialect.materialized)
        return f"SELECT {sizes}, {', '.join(columns)} FROM {counted} LEFT JOIN {cells} ON {fits}"

    # Reading a step twice would count the rows twice, so each value is ranked among those that are present.
    ranks = {
        f"r{name}": f"DENSE_RANK() OVER (PARTITION BY CASE WHEN {value} IS NULL THEN 0 ELSE 1 END ORDER BY {value})"
        for name, value in values.items()
    }
    ranked = steps.add(f"SELECT c.*, {aliased(ranks)} FROM {cells} c")
    # MAX() OVER () can take quadratic time, so the ranks past the limit are summed, which gives 0 if there are none.
    excess = {
        f"n{name}": f"SUM(CASE WHEN r{name} > {dimension.max_values} THEN r{name} ELSE 0 END) OVER ()"
        for name, dimension in capped.items()
    }
    counted = steps.add(f"SELECT c.*, {aliased(excess)}, ROW_NUMBER() OVER (ORDER BY b) AS i FROM {ranked} c")
    masked = ", ".join(f"CASE WHEN {fits} THEN {column} END" for column in columns)
    return f"SELECT {sizes}, {masked} FROM {counted} WHERE {fits} OR i = 1"

"""Looks into a table without fetching its rows: at its times, its ids, what its columns hold, and its indexes.

`check` finds faults with these, and `init` guesses a config from them.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import sqlalchemy
from sqlalchemy.engine.interfaces import ReflectedIndex

from exporter.core.durations import DAY, MINUTE, format_instant, parse_instant
from exporter.core.errors import ConfigError
from exporter.core.values import MISSING
from exporter.source.dialects.base import MissingIndex
from exporter.source.schema.expressions import stored_dimension
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.tables import SAMPLE_ROWS, Column, Table
from exporter.source.schema.times import EARLIEST_EPOCH, LATEST_EPOCH, TimeColumn, time_column

FEW_VALUES = 100  # the values of a column are listed only if it has no more than this
_ENOUGH_ROWS = 100_000  # counting stops here
_ID_ROWS = 500_000  # how many ids are searched for repeats
_CLOCK_SKEW = 5 * MINUTE  # a time is in the future only if it is this far ahead
_MAX_INDEX_NAME = 60  # characters, before the suffix


def count_rows(table: Table, key: str, *conditions: str, enough: int = _ENOUGH_ROWS) -> int:
    """Counts the rows that meet the conditions, and stops at `enough`."""
    sql = f"SELECT COUNT(*) FROM {table.first_rows('1', enough, *conditions)}"
    return int(table.database.rows(sql, key)[0][0])


# Times


@dataclass(frozen=True)
class TimeSummary:
    """How many rows of a time column have each fault, and the range of its sound times in epoch seconds.

    For times that are stored as text, the range is in whole days.
    """

    null: int
    unreadable: int
    future: int
    oldest: float | None
    newest: float | None


def summarise_times(table: Table, time: TimeColumn, start: int, now: int) -> TimeSummary:
    """Returns the faults and the range of a time column. Text before `start` is judged by its shape, and not parsed."""
    sql, key = time.column.sql, time.column.key
    soon = now + _CLOCK_SKEW
    if time.iso_text:
        yesterday, beyond = (f"'{format_instant(t)[:10]}'" for t in (now - DAY, now + 2 * DAY))
        shaped = time.shaped_like_a_date
        value = f"SUBSTR({sql}, 1, 10)"
        is_past = f"{shaped} AND {sql} < {beyond}"
        is_future = f"{sql} >= {yesterday} AND CASE WHEN {shaped} THEN {time.parsed(start, soon)} END >= {soon}"
    else:
        value = time.sortable(start, soon)
        is_past = time.within(EARLIEST_EPOCH, soon)
        is_future = time.within(soon, LATEST_EPOCH)

    [ends] = table.database.rows(table.select(f"MIN({value}), MAX({value})", is_past), key)
    oldest, newest = (_epoch_seconds(time, end) for end in ends)
    if newest:
        end_of_newest = newest + (DAY - 1) if time.iso_text else newest
        newest = min(end_of_newest, now)

    faults = [f"({sql} IS NULL)", f"({time.unreadable(start, soon)})", f"({is_future})"]
    counts = ", ".join(f"COUNT(CASE WHEN {fault} THEN 1 END)" for fault in faults)
    [(null, unreadable, future)] = table.database.rows(table.select(counts, f"({' OR '.join(faults)})"), key)
    return TimeSummary(null=null, unreadable=unreadable, future=future, oldest=oldest, newest=newest)


def _epoch_seconds(time: TimeColumn, value: object) -> float | None:
    """Returns the time of one end of the range, which for text is a date such as 2026-03-01."""
    if value is None:
        return None
    if not time.iso_text:
        return time.seconds(value)
    month, _, day = str(value).rpartition("-")
    try:
        return parse_instant(f"{month}-01") + (int(day) - 1) * DAY  # adding the days also works for February 30
    except ValueError:
        return None


# Ids


@dataclass(frozen=True)
class IdSummary:
    """How many rows were looked at, how many of them have no id, and how many repeat an earlier id."""

    rows: int
    null: int
    repeated: int


def summarise_ids(table: Table, column: Column, *conditions: str) -> IdSummary:
    """Returns the faults of the ids among the first rows that meet the conditions."""
    ids = table.first_rows(table.dialect.join_key(column.sql, column.type), _ID_ROWS, *conditions)
    sql = f"SELECT COUNT(*), COUNT(v), COUNT(DISTINCT v) FROM {ids}"
    [(rows, filled, distinct)] = table.database.rows(sql, column.key)
    return IdSummary(rows=rows, null=rows - filled, repeated=filled - distinct)


def matching_ids(outcomes: Table, reference: Column, predictions: Table, key: Column) -> tuple[int, int]:
    """Returns how many of the first outcome rows name a prediction, and how many were looked at.

    `reference` is the column of the outcomes that should hold values of `key`, the predictions' id.
    """
    ids = outcomes.first_rows(reference.sql, SAMPLE_ROWS)
    with outcomes.database.session(reference.key) as session:
        [(matching,)] = session.rows(f"SELECT COUNT(*) FROM {ids} WHERE r.v IN ({predictions.select(key.sql)})")
        [(rows,)] = session.rows(f"SELECT COUNT(*) FROM {ids}")
    return matching, rows


def predictions_with_outcomes(schema: SourceSchema) -> dict[int | None, int]:
    """Counts the first predictions that have an outcome, by the prediction's code."""
    assert schema.label is not None
    table = schema.predictions
    has_outcome = f"{schema.label.sql} IS NOT NULL"
    if schema.outcomes and schema.outcome_id and schema.id:
        ids = schema.outcomes.first_rows(schema.outcome_id.sql, SAMPLE_ROWS, has_outcome)
        has_outcome = f"{schema.id.sql} IN (SELECT v FROM {ids})"
    codes = table.first_rows(schema.prediction.sql, SAMPLE_ROWS, has_outcome)
    return {row[0]: row[1] for row in table.database.rows(schema.commonest(codes))}


# What the columns hold


@dataclass(frozen=True)
class ColumnContents:
    """What one column holds, going by its first values that are not NULL.

    Each fact costs a statement, so it is fetched only when it is asked for.
    """

    table: Table
    name: str

    @cached_property
    def column(self) -> Column:
        return self.table.column(f'column "{self.name}"', self.name)

    @property
    def filled(self) -> int:
        """The number of values that were looked at."""
        return int(self._filled_and_distinct[0])

    @property
    def distinct(self) -> int:
        """The number of distinct values, as they are stored."""
        return int(self._filled_and_distinct[1])

    @cached_property
    def span(self) -> tuple[float, float] | None:
        """The least and the greatest value, or None for a column that is not numeric."""
        if not self.column.type.numeric:
            return None
        return self._two_aggregates("MIN(v), MAX(v)", self.table.dialect.number(self.column.sql, self.column.type))

    @cached_property
    def values(self) -> dict[str, int]:
        """The number of rows with each normalised value, the commonest first. It is empty if there are many values."""
        if self.distinct > FEW_VALUES:
            return {}
        dimension = stored_dimension(self.table, self.column, FEW_VALUES)
        relation = self.table.first_rows(dimension.sql, _ENOUGH_ROWS, f"{self.column.sql} IS NOT NULL")
        sql = f"SELECT v, COUNT(*) FROM {relation} GROUP BY v {self.table.dialect.limit(FEW_VALUES)}"
        counts: dict[str, int] = {}
        for value, rows in self.table.database.rows(sql, self.column.key):
            name = dimension.name_of(value)
            if name != MISSING:
                counts[name] = counts.get(name, 0) + rows
        return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0])))

    @cached_property
    def time(self) -> TimeColumn | None:
        """The column read as times in UTC, or None if it holds none."""
        try:
            return time_column(self.table, self.column, "UTC")
        except ConfigError:
            return None

    @cached_property
    def _filled_and_distinct(self) -> tuple[float, float]:
        exact = self.table.dialect.exact(self.column.sql, self.column.type)
        return self._two_aggregates("COUNT(*), COUNT(DISTINCT v)", exact)

    def _two_aggregates(self, aggregates: str, sql: str) -> tuple[float, float]:
        """Returns two aggregates of `v`, the first values of an expression, with 0 in place of NULL."""
        relation = self.table.first_rows(sql, _ENOUGH_ROWS, f"{sql} IS NOT NULL")
        [(first, second)] = self.table.database.rows(f"SELECT {aggregates} FROM {relation}", self.column.key)
        return first or 0, second or 0


def contents_of(table: Table) -> list[ColumnContents]:
    return [ColumnContents(table, name) for name in table.column_names]


# Indexes


def ids_may_repeat(schema: SourceSchema) -> bool:
    """Returns whether a prediction might be in the table twice, which an index on its id may rule out."""
    if schema.id is None or not schema.model.has_id_of_each_prediction:
        return False
    if not (schema.dialect.has_indexes and schema.id.name):
        return True
    try:
        indexes = Indexes(schema.predictions, None)
        return not (indexes.visible and indexes.keep_unique(schema.id.name))
    except sqlalchemy.exc.SQLAlchemyError:
        return True  # the login may not read the catalogue


def _is_partial(index: ReflectedIndex) -> bool:
    return any(option.endswith("_where") for option in index.get("dialect_options", {}))


class Indexes:
    """The indexes of a table, as the engine's catalogue lists them. `where` is the config's condition on its rows."""

    def __init__(self, table: Table, where: str | None) -> None:
        self._table = table
        self._words_in_where = set(re.findall(r"\w+", (where or "").lower()))
        self._inspector = sqlalchemy.inspect(table.dialect.engine)
        self._schema = table.parts[-2] if len(table.parts) > 1 else None

    @property
    def visible(self) -> bool:
        """Whether the indexes can be seen, which those behind a view or a query cannot."""
        if not self._table.parts:
            return False
        views = [name.lower() for name in self._inspector.get_view_names(self._schema)]
        return self._table.parts[-1].lower() not in views

    def serve(self, column_name: str) -> bool:
        """Returns whether an index has the column first, or after only columns that `where` fixes."""
        for columns in self._columns_of(lambda index: bool(self._words_in_where) or not _is_partial(index)):
            if column_name in columns:
                leading = columns[: columns.index(column_name)]
                if all(name.lower() in self._words_in_where for name in leading):
                    return True
        return False

    def keep_unique(self, column_name: str) -> bool:
        """Returns whether the primary key or a unique index keeps a column's values from repeating."""
        return [column_name] in self._columns_of(lambda index: index["unique"] and not _is_partial(index))

    def _columns_of(self, is_wanted: Callable[[ReflectedIndex], bool]) -> list[list[str]]:
        """Returns the columns of the primary key, and of each valid index that is wanted."""
        table_name = self._table.parts[-1]
        indexes = self._inspector.get_indexes(table_name, self._schema, include_auto_indexes=True)
        wanted = filter(is_wanted, filter(self._table.dialect.index_is_valid, indexes))
        primary_key = self._inspector.get_pk_constraint(table_name, self._schema)["constrained_columns"]
        return [primary_key, *([name or "" for name in index["column_names"]] for index in wanted)]

    def create_statement(self, column: Column) -> str:
        """Returns the statement with which the user can add an index on a column."""
        table = self._table
        index = MissingIndex(
            name=re.sub(r"\W+", "_", f"{table.parts[-1]}_{column.name}")[-_MAX_INDEX_NAME:] + "_ix",
            schema=self._schema,
            table=table.parts[-1],
            table_sql=table.sql,
            column=str(column.name),
            column_type=column.type,
        )
        return table.dialect.create_index(index, partial(table.database.rows, key=table.key))

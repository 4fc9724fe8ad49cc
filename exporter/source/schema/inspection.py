"""Aggregates that show what is wrong with a table's times and ids.

What each column of a table holds, from aggregates of its first rows.

Whether a column has an index that our statements can use, and the statement that would add one.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import sqlalchemy

from exporter.core.durations import DAY, MINUTE, format_instant, parse_instant
from exporter.core.errors import ConfigError
from exporter.core.values import MISSING
from exporter.source.dialects.base import ColumnType
from exporter.source.schema.expressions import as_stored
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.tables import SAMPLE_ROWS, Column, Table
from exporter.source.schema.times import TimeColumn, time_column

ENOUGH = 100_000  # counting stops here
_ID_ROWS = 500_000
_EARLIEST, _LATEST = 10**8, 4 * 10**9  # 1973 and 2096, between which an epoch's unit can be told
_CLOCK_SKEW = 5 * MINUTE

FEW_VALUES = 100

INDEXED_ENGINES = ("postgresql", "mysql", "sqlite")  # the others scan columns, and skip by their statistics
_MAX_NAME = 60
_PREFIX = 64  # characters of a MySQL TEXT column, which cannot be indexed whole


@dataclass(frozen=True)
class TimeSummary:
    """Rows, and the range of the sound times. For text, the range is in whole days."""

    null: int
    unreadable: int
    future: int
    oldest: float | None
    newest: float | None


@dataclass(frozen=True)
class IdSummary:
    rows: int
    null: int
    repeated: int


def count_rows(table: Table, key: str, *conditions: str, enough: int = ENOUGH) -> int:
    return int(table.database.rows(f"SELECT COUNT(*) FROM {table.first_rows('1', enough, *conditions)}", key)[0][0])


def summarise_times(table: Table, time: TimeColumn, start: int, now: int) -> TimeSummary:
    """Text is parsed only from `start` on. Before that, its shape is enough."""
    sql, key, soon = time.column.sql, time.column.key, now + _CLOCK_SKEW
    if time.iso_text:
        since, today, beyond = (f"'{format_instant(t)[:10]}'" for t in (start - DAY, now - DAY, now + 2 * DAY))
        position = time.parsed(start, soon)
        shaped = (
            f"{sql} LIKE '____-__-__%' AND {sql} BETWEEN '1000-01-01' AND '2999-12-31'"
            f" AND SUBSTR({sql}, 6, 2) BETWEEN '01' AND '12' AND SUBSTR({sql}, 9, 2) BETWEEN '01' AND '31'"
        )
        # CASE, so that no engine parses text before it has seen the shape.
        sound = f"CASE WHEN NOT ({shaped}) THEN 0 WHEN {sql} < {since} THEN 1 WHEN {position} IS NULL THEN 0 ELSE 1 END"
        unreadable = f"{sound} = 0"
        future = f"{sql} >= {today} AND CASE WHEN {shaped} THEN {position} END >= {soon}"
        past, value = f"{shaped} AND {sql} < {beyond}", f"SUBSTR({sql}, 1, 10)"
    else:
        future, past, value = time.within(soon, _LATEST), time.within(_EARLIEST, soon), time.position(start, soon)
        unreadable = f"({value} < {time.literal(_EARLIEST)} OR {value} >= {time.literal(_LATEST)} OR {value} IS NULL)"
    [ends] = table.database.rows(table.select(f"MIN({value}), MAX({value})", past), key)
    oldest, newest = (_seconds(time, end) for end in ends)
    faults = [f"({sql} IS NULL)", f"({sql} IS NOT NULL AND {unreadable})", f"({future})"]
    sums = ", ".join(f"COUNT(CASE WHEN {fault} THEN 1 END)" for fault in faults)
    [(null, unsound, ahead)] = table.database.rows(table.select(sums, f"({' OR '.join(faults)})"), key)
    return TimeSummary(
        null=null,
        unreadable=unsound,
        future=ahead,
        oldest=oldest,
        newest=newest and min(newest + (DAY - 1) * time.iso_text, now),
    )


def _seconds(time: TimeColumn, value: object) -> float | None:
    if value is None:
        return None
    if not time.iso_text:
        return time.seconds(value)
    month, _, day = str(value).rpartition("-")
    try:
        return parse_instant(f"{month}-01") + (int(day) - 1) * DAY  # also for February 30
    except ValueError:
        return None


def summarise_ids(table: Table, column: Column, *conditions: str) -> IdSummary:
    ids = table.first_rows(table.dialect.join_key(column.sql, column.type), _ID_ROWS, *conditions)
    [(rows, filled, distinct)] = table.database.rows(
        f"SELECT COUNT(*), COUNT(v), COUNT(DISTINCT v) FROM {ids}", column.key
    )
    return IdSummary(rows, rows - filled, filled - distinct)


def matching_ids(outcomes: Table, reference: Column, predictions: Table, key: Column) -> tuple[int, int]:
    """How many of the first outcome rows name a prediction, and how many were looked at."""
    ids = outcomes.first_rows(reference.sql, SAMPLE_ROWS)
    with outcomes.database.session(reference.key) as session:
        [(found,)] = session.rows(f"SELECT COUNT(*) FROM {ids} WHERE r.v IN ({predictions.select(key.sql)})")
        [(rows,)] = session.rows(f"SELECT COUNT(*) FROM {ids}")
    return found, rows


def predictions_with_outcomes(schema: SourceSchema) -> dict[int | None, int]:
    """By the prediction's code, among the first that have an outcome."""
    assert schema.label is not None
    table, known = schema.predictions, f"{schema.label.sql} IS NOT NULL"
    if schema.outcomes and schema.outcome_id and schema.id:
        ids = schema.outcomes.first_rows(schema.outcome_id.sql, SAMPLE_ROWS, known)
        known = f"{schema.id.sql} IN (SELECT v FROM {ids})"
    found = table.database.rows(schema.commonest(table.first_rows(schema.prediction.sql, SAMPLE_ROWS, known)))
    return {row[0]: row[1] for row in found}


@dataclass(frozen=True)
class ColumnContents:
    """Each fact costs a statement, so it is fetched only when it is asked for."""

    table: Table
    name: str

    @cached_property
    def column(self) -> Column:
        return self.table.column(f'column "{self.name}"', self.name)

    def _aggregate(self, of: str, sql: str) -> tuple[float, float]:
        rows = self.table.first_rows(sql, ENOUGH, f"{sql} IS NOT NULL")
        [(first, second)] = self.table.database.rows(f"SELECT {of} FROM {rows}", self.column.key)
        return first or 0, second or 0

    @cached_property
    def _sizes(self) -> tuple[float, float]:
        exact = self.table.dialect.exact(self.column.sql, self.column.type)
        return self._aggregate("COUNT(*), COUNT(DISTINCT v)", exact)

    @property
    def filled(self) -> int:
        return int(self._sizes[0])

    @property
    def distinct(self) -> int:
        return int(self._sizes[1])

    @cached_property
    def span(self) -> tuple[float, float] | None:
        """The least and the greatest, for numbers."""
        if not self.column.type.numeric:
            return None
        return self._aggregate("MIN(v), MAX(v)", self.table.dialect.number(self.column.sql, self.column.type))

    @cached_property
    def values(self) -> dict[str, int]:
        """Rows by normalised value, the commonest first. Empty for a column with many values."""
        if self.distinct > FEW_VALUES:
            return {}
        stored = as_stored(self.table, self.column, FEW_VALUES)
        rows = self.table.first_rows(stored.sql, ENOUGH, f"{self.column.sql} IS NOT NULL")
        sql = f"SELECT v, COUNT(*) FROM {rows} GROUP BY v {self.table.dialect.first(FEW_VALUES)}"
        found: dict[str, int] = {}
        for value, number in self.table.database.rows(sql, self.column.key):
            if (name := stored.name(value)) != MISSING:
                found[name] = found.get(name, 0) + number
        return dict(sorted(found.items(), key=lambda item: (-item[1], item[0])))

    @cached_property
    def time(self) -> TimeColumn | None:
        try:
            return time_column(self.table, self.column, "UTC")
        except ConfigError:
            return None


def contents_of(table: Table) -> list[ColumnContents]:
    return [ColumnContents(table, name) for name in table.column_names]


class Indexes:
    """Of a table. A view or query has none that can be seen."""

    def __init__(self, table: Table, where: str | None) -> None:
        self._table = table
        self._filtered = set(re.findall(r"\w+", (where or "").lower()))
        self._inspector = sqlalchemy.inspect(table.dialect.engine)
        self._schema = table.parts[-2] if len(table.parts) > 1 else None

    @property
    def visible(self) -> bool:
        parts = self._table.parts
        return bool(parts) and parts[-1].lower() not in map(str.lower, self._inspector.get_view_names(self._schema))

    def serve(self, name: str) -> bool:
        """An index serves a column that comes first in it, or after columns that `where` fixes."""
        place = self._table.parts[-1], self._schema
        lists: list[list[str]] = [self._inspector.get_pk_constraint(*place)["constrained_columns"]]
        for index in self._inspector.get_indexes(*place, include_auto_indexes=True):
            options = index.get("dialect_options", {})
            partial = any(key.endswith("_where") for key in options)
            if not options.get("postgresql_invalid") and (self._filtered or not partial):
                lists.append([column or "" for column in index["column_names"]])
        return any(
            name in columns and self._filtered.issuperset(map(str.lower, columns[: columns.index(name)]))
            for columns in lists
        )

    def create(self, column: Column) -> str:
        table, backend = self._table, self._table.database.backend
        name = table.dialect.identifier(re.sub(r"\W+", "_", f"{table.parts[-1]}_{column.name}")[-_MAX_NAME:] + "_ix")
        indexed, target, manner = column.sql, table.sql, ""
        if backend == "sqlite":
            target = table.dialect.identifier(table.parts[-1])
        elif backend == "mysql" and column.type is ColumnType.TEXT:
            types = {c["name"]: c["type"] for c in self._inspector.get_columns(table.parts[-1], self._schema)}
            if not 0 < (getattr(types[str(column.name)], "length", None) or 0) <= 255:
                indexed += f"({_PREFIX})"
        elif backend == "postgresql":
            # Without CONCURRENTLY the build blocks the user's writes, but a partitioned table refuses it.
            sql = f"SELECT 1 FROM pg_partitioned_table WHERE partrelid = to_regclass({table.dialect.string(table.sql)})"
            manner = "" if table.database.rows(sql, table.key) else "CONCURRENTLY "
        return f"CREATE INDEX {manner}{name} ON {target} ({indexed});"

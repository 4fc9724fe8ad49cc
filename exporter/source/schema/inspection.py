"""Looks into a table without fetching its rows: at its times, its ids, its columns, its people and its indexes.

`check` finds faults with these, and `init` guesses a config from them.
"""

import re
from collections.abc import Callable, Iterable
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
_MIN_ROWS_PER_SEGMENT = 200  # with fewer, the "customers" are probably individual people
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

    @property
    def repeats(self) -> bool:
        return self.distinct < self.filled

    @property
    def seen_in_full(self) -> bool:
        """Whether the column has values, and all of them were looked at."""
        return 0 < self.filled < _ENOUGH_ROWS

    @property
    def could_be_segments(self) -> bool:
        """Whether the column has few values, with many rows each."""
        return self.distinct <= min(FEW_VALUES, self.filled / _MIN_ROWS_PER_SEGMENT)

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


def words(name: str) -> frozenset[str]:
    """Returns the lower-case words of a name in snake_case, camelCase or plain text."""
    return frozenset(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()))


# People

_INDIVIDUAL = (
    "person|individual|user|applicant|candidate|patient|member|subscriber|borrower|employee|student|claimant|"
    "defendant|(?:card|policy|account)?holder|email|phone|ssn|mrn"
)
_PERSON_OR_ORGANISATION = "customer|cust|client|account|acct|card"
_IDENTIFIER = "id|uuid|guid|key|ref|reference|number|num|no|code|name|hash|hashed|token|external"
_WHO = re.compile(f"(?:(?P<individual>{_INDIVIDUAL})|{_PERSON_OR_ORGANISATION})(?:{_IDENTIFIER})?")
_MAX_KINDS = 12  # a column such as "member" with no more values than this says what kind of person, and not which


def is_named_like_a_person(name: str) -> bool:
    """Returns whether a column's name suggests that it says who a row is about: "customer_id", not "customer_age"."""
    subject = {word for word in words(name) if not re.fullmatch(_IDENTIFIER, word)}
    if "email" in subject:
        subject -= {"address"}
    return bool(subject) and all(map(_WHO.fullmatch, subject))


def is_named_like_an_individual(name: str) -> bool:
    """Returns whether a name rules out an organisation, as "patient_id" does and "customer_id" does not."""
    return any(match and match["individual"] for match in map(_WHO.fullmatch, words(name)))


def person_columns(columns: Iterable[ColumnContents]) -> list[ColumnContents]:
    """Returns the columns that may say who each row is about, the likeliest first.

    One that is named like an individual comes first, then one that repeats, and then the one with the most values.
    """

    def may_hold_people(column: ColumnContents) -> bool:
        if not column.filled:
            return column.table.is_empty()
        holds_kinds = column.distinct <= min(_MAX_KINDS, column.filled / 2)
        holds_tenants = column.could_be_segments and not is_named_like_an_individual(column.name)
        return not (holds_kinds or holds_tenants)

    def rank(column: ColumnContents) -> tuple[bool, bool, int]:
        return is_named_like_an_individual(column.name), column.repeats, column.distinct

    named = [column for column in columns if is_named_like_a_person(column.name)]
    return sorted(filter(may_hold_people, named), key=rank, reverse=True)


@dataclass(frozen=True)
class PeopleSummary:
    """How some rows are spread over the people that a column names."""

    people: int
    rows: int  # that name a person
    squared_rows: int  # the sum over people of the square of their rows
    most_rows: int  # of one person
    rows_without_person: int


def summarise_people(schema: SourceSchema, column: Column, condition: str, *, each_id_once: bool) -> PeopleSummary:
    """Returns the people among all the predictions that meet a condition.

    The first rows would not do, since in a large batch each person comes once before anyone comes again.
    """
    columns, count = f"{schema.exact_id(column)} AS who", "COUNT(*)"
    if each_id_once and schema.id:
        columns += f", {schema.exact_id(schema.id)} AS e"
        count = "COUNT(*) - COUNT(e) + COUNT(DISTINCT e)"
    by_person = (
        f"SELECT who, CAST({count} AS {schema.dialect.double_type}) AS n "
        f"FROM ({schema.predictions.select(columns, condition)}) r GROUP BY who"
    )
    named = "CASE WHEN who IS NOT NULL THEN n END"
    sql = f"SELECT COUNT(who), SUM({named}), SUM(n * {named}), MAX({named}), SUM(n) FROM ({by_person}) r"
    [found] = schema.predictions.database.rows(sql, column.key)
    people, rows, squared_rows, most_rows, all_rows = (int(number or 0) for number in found)
    return PeopleSummary(people, rows, squared_rows, most_rows, rows_without_person=all_rows - rows)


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

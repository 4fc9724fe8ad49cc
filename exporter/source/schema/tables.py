"""Finds a user's table, view, file or query, and the names and types of its columns."""

import re
from dataclasses import dataclass
from functools import partial

from exporter.config.columns import Relation
from exporter.config.types import Sql
from exporter.core.errors import ConfigError, SourceError, StatementTimeoutError, UnreachableError, suggest
from exporter.source.connection import Database, Row
from exporter.source.dialects.base import ColumnType, TableVersion

SAMPLE_ROWS = 10_000
_NAME_PART = re.compile(r'"((?:[^"]|"")+)"|`([^`]+)`|([^.]+)')  # in double quotes, in backticks, or bare


@dataclass(frozen=True)
class Column:
    """A column of a table, or an expression on its columns."""

    key: str  # where the config names it
    sql: str
    type: ColumnType
    name: str | None = None  # None for an expression


class Table:
    """A table is the rows that the config names: those of a table, view, file or query that meet its `where`.

    Making one asks the database for its columns, and raises if it cannot be read.
    """

    def __init__(self, database: Database, key: str, relation: Relation) -> None:
        self.database = database
        self.dialect = database.dialect
        self.key = key
        self.parts: tuple[str, ...] = ()  # the parts of a name such as schema.table; empty for a query or file
        self._where: list[str] = []
        self._is_query = not relation.table
        if relation.table:
            self.name = relation.table
            descriptions = self._find(relation.table)
        else:
            self.name = "the query"
            self.sql = f"{enclosed(str(relation.query))} src"
            descriptions = self._describe("*", f"{key}.query")
        self._descriptions = {str(description[0]): description for description in descriptions}
        if relation.where:
            self._where.append(enclosed(relation.where))
            self._describe("1", f"{key}.where")  # so that a fault in it is blamed on its own key

    @property
    def column_names(self) -> list[str]:
        return list(self._descriptions)

    def select(self, columns: str, *conditions: str) -> str:
        """Returns a SELECT of the columns, from the rows that meet the config's `where` and all the conditions."""
        where = " AND ".join([*self._where, *conditions])
        return f"SELECT {columns} FROM {self.sql}" + (f" WHERE {where}" if where else "")

    def first_rows(self, sql: str, rows: int, *conditions: str) -> str:
        """Returns a relation `r` of the first values of an expression, as `v`. It is to be aggregated, not fetched."""
        return f"({self.select(f'{sql} AS v', *conditions)} {self.dialect.limit(rows)}) r"

    def sample(self, sql: str) -> str:
        """Returns a relation `r` of the first values of an expression that are not NULL, as `v`."""
        return self.first_rows(sql, SAMPLE_ROWS, f"{sql} IS NOT NULL")

    def version(self) -> TableVersion | None:
        """Returns what the engine knows for free about writes to the table. A query has no version."""
        if self._is_query:
            return None
        return self.dialect.table_version(self.name, self.sql, partial(self.database.rows, key=self.key))

    def is_empty(self) -> bool:
        """Returns whether the table has no rows at all, whatever the config's `where`."""
        return not self.database.rows(f"SELECT 1 FROM {self.sql} {self.dialect.limit(1)}", self.key)

    def column(self, key: str, written: str | Sql) -> Column:
        """Returns the column or expression that the config has under `key`, with its type."""
        if isinstance(written, Sql):
            name = None
            sql = enclosed(written.sql)
            description = self._describe(f"{sql} AS v", key)[0]
        else:
            name = self._column_name(key, written)
            sql = self.dialect.identifier(name)
            description = self._descriptions[name]
        column_type = self.dialect.type_of(description)
        if column_type is None:
            column_type = self.dialect.type_of_sample(self.sample(sql), partial(self.database.rows, key=key))
        return Column(key, sql, column_type, name)

    def _column_name(self, key: str, written: str) -> str:
        """Returns a column's name as the table spells it.

        The config may have it in another case, without the stray spaces of a file's header, or quoted as in SQL.
        """
        if written in self._descriptions:
            return written
        alike = [name for name in self._descriptions if name.strip().lower() == written.strip('"` ').lower()]
        if len(alike) == 1:
            return alike[0]
        message = f'{key}: no column "{written}" in {self.name}; {suggest(written, self._descriptions)}'
        if re.search(r"[(>=<]", written):
            message += " For an expression, write {sql: ...}."
        if hint := self.dialect.missing_column_hint(self.name):
            message += f" ({hint})"
        raise ConfigError(message)

    def _describe(self, columns: str, key: str) -> list[Row]:
        with self.database.session(key) as session:
            return session.describe(self.select(columns, "1 = 0"))

    def _find(self, written: str) -> list[Row]:
        """Sets `sql` and `parts` for a named table or file, and returns the descriptions of its columns.

        A name is tried as it is spelled, and then in each case that an engine may give to unquoted names.
        """
        key = f"{self.key}.table"
        if file := self.dialect.file_relation(written):
            self.sql = file
            return self._describe("*", key)
        parts = _name_parts(written)
        spellings = [parts, tuple(map(str.lower, parts)), tuple(map(str.upper, parts))]
        errors = []
        for spelling in dict.fromkeys(spellings):
            self.parts = spelling
            self.sql = ".".join(map(self.dialect.identifier, spelling))
            try:
                return self._describe("*", key)
            except UnreachableError, StatementTimeoutError:
                raise
            except SourceError as error:
                errors.append(error)
        raise self._not_found(key, parts, errors[0])

    def _not_found(self, key: str, parts: tuple[str, ...], error: SourceError) -> SourceError | ConfigError:
        """Returns an error that suggests other tables, or the engine's own if the table is there but unreadable."""
        if not self.dialect.means_no_such_table(str(error)):
            return error
        known = self.database.table_names(parts[-2] if len(parts) > 1 else None)
        if parts[-1] in known:
            return error
        suggestion = suggest(parts[-1], known)
        message = f'{key}: no table or view "{self.name}"; {suggestion}'
        hint = self.dialect.missing_table_hint(self.name)
        if not hint and len(parts) == 1:
            hint = "for one in another schema, write SCHEMA.TABLE"
        has_close_match = suggestion.endswith("?")
        if hint and not has_close_match:
            message += f"; {hint}"
        return ConfigError(message)


def _name_parts(written: str) -> tuple[str, ...]:
    """Returns the parts of a dotted name, without their quotes."""
    parts = tuple(
        quoted.replace('""', '"') or backticked or bare.strip()
        for quoted, backticked, bare in _NAME_PART.findall(written)
    )
    return parts or (written,)


def enclosed(sql: str) -> str:
    """Returns the user's SQL in brackets, where a final semicolon or comment can do no harm."""
    bare = re.sub(r";(?:\s|--[^\n']*+)*+$", "", sql.strip())
    return f"({bare}\n)"

"""A user's table, view or query, with its columns' names and types."""

import re
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal

from exporter.config.columns import Relation
from exporter.config.types import Sql
from exporter.core.errors import ConfigError, SourceError, StatementTimeoutError, UnreachableError, suggest
from exporter.source.connection import Database, Row
from exporter.source.dialects.base import ColumnType

SAMPLE_ROWS = 10_000
_NAME_PART = re.compile(r'"((?:[^"]|"")+)"|`([^`]+)`|([^.]+)')


@dataclass(frozen=True)
class Column:
    key: str  # in the config
    sql: str
    type: ColumnType
    name: str | None = None  # None for an expression


def enclosed(sql: str) -> str:
    """The user's SQL in brackets, safe from a final semicolon or comment."""
    bare = re.sub(r";(?:\s|--[^\n']*+)*+$", "", sql.strip())
    return f"({bare}\n)"


def _type_of_value(value: object) -> ColumnType:
    if isinstance(value, datetime):
        return ColumnType.INSTANT if value.tzinfo else ColumnType.LOCAL
    kinds = {
        bool: ColumnType.BOOLEAN,
        int: ColumnType.INTEGER,
        float: ColumnType.NUMBER,
        Decimal: ColumnType.NUMBER,
        date: ColumnType.DATE,
    }
    return kinds.get(type(value), ColumnType.TEXT)


class Table:
    def __init__(self, database: Database, key: str, relation: Relation) -> None:
        self.database = database
        self.dialect = database.dialect
        self.key = key
        self.parts: tuple[str, ...] = ()  # the schema and name; empty for a query or file
        self._where: list[str] = []
        if relation.table:
            self.name = relation.table
            description = self._find(relation.table)
        else:
            self.name = "the query"
            self.sql = f"{enclosed(str(relation.query))} src"
            description = self._describe("*", f"{key}.query")
        self._described = {str(column[0]): column for column in description}
        if relation.where:
            self._where.append(enclosed(relation.where))
            self._describe("1", f"{key}.where")

    @property
    def column_names(self) -> list[str]:
        return list(self._described)

    def select(self, columns: str, *conditions: str) -> str:
        where = " AND ".join([*self._where, *conditions])
        return f"SELECT {columns} FROM {self.sql}" + (f" WHERE {where}" if where else "")

    def first_rows(self, sql: str, rows: int, *conditions: str) -> str:
        """A relation of the first values of an expression, as `v`. It is for aggregating, not for fetching."""
        return f"({self.select(f'{sql} AS v', *conditions)} {self.dialect.first(rows)}) r"

    def sample(self, sql: str) -> str:
        return self.first_rows(sql, SAMPLE_ROWS, f"{sql} IS NOT NULL")

    def column(self, key: str, written: str | Sql) -> Column:
        if isinstance(written, Sql):
            name, sql = None, enclosed(written.sql)
            description = self._describe(f"{sql} AS v", key)[0]
        else:
            name = self._column_name(key, written)
            sql, description = self.dialect.identifier(name), self._described[name]
        return Column(key, sql, self.dialect.type_of(description) or self._sampled_type(key, sql), name)

    def _sampled_type(self, key: str, sql: str) -> ColumnType:
        if not self.dialect.untyped:
            return _type_of_value(self.database.rows(f"SELECT MAX(v) FROM {self.sample(sql)}", key)[0][0])
        # Text sorts after numbers, so the greatest value shows any text in a column of both.
        [(stored,)] = self.database.rows(f"SELECT typeof(MAX(NULLIF(v, ''))) FROM {self.sample(sql)}", key)
        return {"integer": ColumnType.INTEGER, "real": ColumnType.NUMBER}.get(stored, ColumnType.TEXT)

    def _column_name(self, key: str, written: str) -> str:
        if written in self._described:
            return written
        # Also a header with stray spaces, and a name that was quoted as in SQL.
        alike = [name for name in self._described if name.strip().lower() == written.strip('"` ').lower()]
        if len(alike) != 1:
            hint = " For an expression, write {sql: ...}." if re.search(r"[(>=<]", written) else ""
            if self.dialect.file(self.name) and ".parquet" not in self.name.lower():
                hint += " (if the file's layout was misread, give it in a query with read_csv)"
            raise ConfigError(f'{key}: no column "{written}" in {self.name}; {suggest(written, self._described)}{hint}')
        return alike[0]

    def _describe(self, columns: str, key: str) -> list[Row]:
        with self.database.session(key) as session:
            return session.describe(self.select(columns, "1 = 0"))

    def _find(self, written: str) -> list[Row]:
        """The table as spelled, or else in the case that the engine gives to unquoted names."""
        key = f"{self.key}.table"
        if file := self.dialect.file(written):
            self.sql = file
            return self._describe("*", key)
        parts = tuple(a.replace('""', '"') or b or c.strip() for a, b, c in _NAME_PART.findall(written)) or (written,)
        errors = []
        for spelling in dict.fromkeys(tuple(map(case, parts)) for case in (str, str.lower, str.upper)):
            self.parts, self.sql = spelling, ".".join(map(self.dialect.identifier, spelling))
            try:
                return self._describe("*", key)
            except (UnreachableError, StatementTimeoutError):
                raise
            except SourceError as error:
                errors.append(error)
        if not re.search("no such table|not exist|n't exist|not found", str(errors[0]), re.IGNORECASE):
            raise errors[0]
        known = self.database.table_names(parts[-2] if len(parts) > 1 else None)
        if parts[-1] in known:
            raise errors[0]
        hint = "; for one in another schema, write SCHEMA.TABLE" if len(parts) == 1 else ""
        if self.dialect.file(pattern := f"{written}/**/*.parquet"):
            hint = f'; for a folder of files, write a pattern such as "{pattern}"'
        choices = suggest(parts[-1], known)
        raise ConfigError(f'{key}: no table or view "{written}"; {choices}{hint * (not choices.endswith("?"))}')

"""The dialect of SQLite, whose columns may hold values of any type."""

import sqlite3
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, NullPool

from exporter.core.values import normalise
from exporter.source.dialects.base import (
    LOCK_TIMEOUT,
    ColumnType,
    Dialect,
    FetchRows,
    MissingIndex,
    QueryResult,
    TableVersion,
    version_of_files,
)


class SQLite(Dialect):
    """SQLite opens its file read-only, and a progress handler ends a statement that outlasts the timeout.

    Two of its limits shape the statements of every engine (see `WithClause`): nested subqueries overflow its parser,
    and it stores every common table expression that stands beside one that is read twice.
    """

    name = "sqlite"
    other_spellings = ("sqlite3",)
    driver = "sqlite"
    example_url = "sqlite:///file.db"
    stored_in_file = True

    has_snapshots = True
    has_epoch = True  # it has no timestamp types, so only `parse_time` is ever asked for
    has_indexes = True
    reuses_ctes = True
    untyped = True

    slice_seconds = 1.0  # outside WAL mode, a reader blocks the user's writer

    text_type = "TEXT"

    def engine_options(self, url: URL) -> dict[str, Any]:
        self._file = Path(url.database or "").absolute()

        def connect() -> sqlite3.Connection:
            uri = f"{self._file.as_uri()}?mode=ro"
            connection = sqlite3.connect(uri, uri=True, timeout=LOCK_TIMEOUT, isolation_level=None)
            connection.text_factory = lambda data: data.decode(errors="backslashreplace")
            connection.create_function("normalised", 1, normalise, deterministic=True)
            connection.create_function("crc32", 1, zlib.crc32, deterministic=True)
            return connection

        return {"url": "sqlite://", "creator": connect, "poolclass": NullPool}

    @contextmanager
    def transaction(self, connection: Any) -> Iterator[None]:
        connection.execute("BEGIN")
        yield
        connection.rollback()

    def execute(self, connection: Any, sql: str) -> QueryResult:
        deadline = time.monotonic() + self.timeout
        connection.set_progress_handler(lambda: time.monotonic() > deadline, 200_000)
        try:
            return super().execute(connection, sql)
        except sqlite3.OperationalError as error:
            if self.timed_out(error) and time.monotonic() <= deadline:
                raise KeyboardInterrupt from None  # Ctrl-C was raised in the handler, where sqlite3 drops it
            raise

    def timed_out(self, error: Exception) -> bool:
        return getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_INTERRUPT

    def type_of_sample(self, sample: str, fetch: FetchRows) -> ColumnType:
        # Text sorts after numbers, so the greatest value shows any text in a column of both.
        [(stored,)] = fetch(f"SELECT typeof(MAX(NULLIF(v, ''))) FROM {sample}")
        return {"integer": ColumnType.INTEGER, "real": ColumnType.NUMBER}.get(stored, ColumnType.TEXT)

    def create_index(self, index: MissingIndex, fetch: FetchRows) -> str:
        # The table must be named without its schema.
        return super().create_index(index._replace(table_sql=self.identifier(index.table)), fetch)

    def table_version(self, table: str, table_sql: str, fetch: FetchRows) -> TableVersion | None:
        file = self._file.resolve()
        return version_of_files([file, Path(f"{file}-wal")])

    def identifier(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"  # in double quotes, a column that is gone would be read as text

    def string_literal(self, text: str) -> str:
        return f"CAST(X'{text.encode().hex()}' AS TEXT)" if "\0" in text else super().string_literal(text)

    def limit(self, rows: int) -> str:
        return f"LIMIT {rows}"

    def exact(self, sql: str, column_type: ColumnType) -> str:
        return f"({sql} COLLATE BINARY)"

    def join_key(self, sql: str, column_type: ColumnType) -> str:
        return self.exact(sql, column_type)

    def checksum(self, text: str) -> str:
        return f"crc32(CAST(COALESCE({text}, '') AS BLOB))"

    def normalised(self, text: str) -> str:
        return f"normalised(CAST({text} AS BLOB))"  # as text, bytes that are not UTF-8 would be an error

    def number(self, sql: str, column_type: ColumnType) -> str:
        # Compared with a number, text becomes one only if all of it is a numeral.
        numeral = f"CAST({sql} AS REAL) = TRIM({sql})"
        return self.finite(f"CASE WHEN typeof({sql}) IN ('integer', 'real') OR {numeral} THEN CAST({sql} AS REAL) END")

    def parse_time(self, text: str) -> str:
        # SQLite's parser is quick, but rounds .9995 up to the next second, and knows only Z and +01:00 as offsets.
        trimmed = f"RTRIM({text})"
        respelled = (
            f"CASE WHEN {trimmed} GLOB '*:*[-+]??' THEN {trimmed} || ':00'"
            f" WHEN {trimmed} GLOB '*:*[-+]????' THEN SUBSTR({trimmed}, -2, -99) || ':' || SUBSTR({trimmed}, -2)"
            f" ELSE REPLACE({text}, 'UTC', 'Z') END"
        )
        floored = f"CASE WHEN LENGTH({text}) < 24 THEN {text} ELSE REPLACE({text}, '.999', '.0') END"
        days = f"COALESCE(julianday({floored}), julianday(REPLACE(REPLACE({respelled}, ',', '.'), '.999', '.0')))"
        # This is half the work of strftime('%s'). 1970 is taken 0.4 ms early, which outweighs the product's error.
        return f"CAST({days} * 86400 - 210866759999.9996 AS INTEGER)"

    def has_offset(self, text: str) -> str:
        return f"{text} GLOB '*:*[-+ZzU]*'"

    def parse_fraction(self, text: str) -> str:
        return f"CAST({text} AS REAL)"

    def floor_divide(self, dividend: str, divisor: int) -> str:
        return f"(CAST({dividend} AS INTEGER) / {divisor})"

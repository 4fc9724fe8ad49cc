"""SQLite, whose columns may hold values of any type."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, NullPool

from exporter.core.values import normalise
from exporter.source.dialects.base import LOCK_TIMEOUT, ColumnType, Dialect, QueryResult


class SQLite(Dialect):
    snapshots = has_epoch = reuses_steps = untyped = True
    slice_seconds = 1.0  # outside WAL mode, a reader blocks the user's writer
    text_type = "TEXT"

    def engine_options(self, url: URL) -> dict[str, Any]:
        def connect() -> sqlite3.Connection:
            uri = f"{Path(url.database or '').absolute().as_uri()}?mode=ro"
            connection = sqlite3.connect(uri, uri=True, timeout=LOCK_TIMEOUT, isolation_level=None)
            connection.text_factory = lambda data: data.decode(errors="backslashreplace")
            connection.create_function("normalised", 1, normalise, deterministic=True)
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

    def identifier(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"  # in double quotes, a column that is gone would be read as text

    def string(self, text: str) -> str:
        return f"CAST(X'{text.encode().hex()}' AS TEXT)" if "\0" in text else super().string(text)

    def first(self, rows: int) -> str:
        return f"LIMIT {rows}"

    def exact(self, sql: str, kind: ColumnType) -> str:
        return f"({sql} COLLATE BINARY)"

    def join_key(self, sql: str, kind: ColumnType) -> str:
        return self.exact(sql, kind)

    def fold(self, sql: str) -> str:
        return f"normalised(CAST({sql} AS BLOB))"  # as text, bytes that are not UTF-8 would be an error

    def number(self, sql: str, kind: ColumnType) -> str:
        # Compared with a number, text becomes one only if all of it is a numeral.
        numeral = f"CAST({sql} AS REAL) = TRIM({sql})"
        return self.finite(f"CASE WHEN typeof({sql}) IN ('integer', 'real') OR {numeral} THEN CAST({sql} AS REAL) END")

    def parse_time(self, text: str) -> str:
        # Its own parser is quick, but rounds .9995 up to the next second, and knows only Z and +01:00 as offsets.
        bare = f"RTRIM({text})"
        respelled = (
            f"CASE WHEN {bare} GLOB '*:*[-+]??' THEN {bare} || ':00'"
            f" WHEN {bare} GLOB '*:*[-+]????' THEN SUBSTR({bare}, -2, -99) || ':' || SUBSTR({bare}, -2)"
            f" ELSE REPLACE({text}, 'UTC', 'Z') END"
        )
        floored = f"CASE WHEN LENGTH({text}) < 24 THEN {text} ELSE REPLACE({text}, '.999', '.0') END"
        days = f"COALESCE(julianday({floored}), julianday(REPLACE(REPLACE({respelled}, ',', '.'), '.999', '.0')))"
        # Half the work of strftime('%s'). 1970 is taken 0.4 ms early, which outweighs the error of the product.
        return f"CAST({days} * 86400 - 210866759999.9996 AS INTEGER)"

    def has_offset(self, text: str) -> str:
        return f"{text} GLOB '*:*[-+ZzU]*'"

    def fraction(self, text: str) -> str:
        return f"CAST({text} AS REAL)"

    def quotient(self, dividend: str, divisor: int) -> str:
        return f"(CAST({dividend} AS INTEGER) / {divisor})"

"""DuckDB: a database file, or Parquet, CSV and JSON files read in place."""

import glob
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, NullPool

from exporter.source.dialects.base import ColumnType, Dialect, QueryResult
from exporter.source.urls import in_memory

_TYPES = {
    "BOOLEAN": ColumnType.BOOLEAN,
    "U?(TINY|SMALL|BIG|HUGE)INT|U?INTEGER": ColumnType.INTEGER,
    "FLOAT": ColumnType.SINGLE,
    "DOUBLE|DECIMAL.*": ColumnType.NUMBER,
    "VARCHAR": ColumnType.TEXT,
    "TIMESTAMP WITH TIME ZONE": ColumnType.INSTANT,
    "TIMESTAMP(_.*)?": ColumnType.LOCAL,
    "DATE": ColumnType.DATE,
}
_FILE = re.compile(r".*\.(parquet|csv|tsv|json|jsonl|ndjson)(\.gz|\.zst)?", re.IGNORECASE)


class DuckDB(Dialect):
    snapshots = has_epoch = has_percentile = reuses_steps = joins_without_index = True
    slice_rows = 250_000  # each slice may read a whole file again
    once = "MATERIALIZED"
    double_type, text_type = "DOUBLE", "VARCHAR"

    def engine_options(self, url: URL) -> dict[str, Any]:
        # A file allows readers or one writer, so no connection is kept between sessions.
        options = {"url": url, "poolclass": NullPool, "pool_reset_on_return": None}
        if in_memory(url):
            return options | {"url": url.set(database=":memory:")}
        return options | {"connect_args": {"read_only": True}}

    @contextmanager
    def transaction(self, connection: Any) -> Iterator[None]:
        folder = self.string(str(self.folder))
        connection.execute(
            f"SET TimeZone = 'UTC'; SET file_search_path = {folder}; SET enable_progress_bar = false;"
            " BEGIN TRANSACTION READ ONLY"
        )
        yield
        connection.execute("ROLLBACK")

    def execute(self, connection: Any, sql: str) -> QueryResult:
        import duckdb  # an extra

        if len(connection.extract_statements(sql)) != 1:
            raise duckdb.InvalidInputException("holds several statements, and a source runs one SELECT, read-only")
        timer = threading.Timer(self.timeout, connection.interrupt)
        timer.daemon = True
        timer.start()
        try:
            connection.execute(sql)
            return QueryResult.of(connection)  # rows are streamed, so fetching them is under the timer too
        finally:
            timer.cancel()

    def timed_out(self, error: Exception) -> bool:
        return type(error).__name__ == "InterruptException"

    def explain(self, error: Exception) -> str:
        return str(error).split("\n\nLINE")[0].split("\nOriginal Line")[0]

    def type_of(self, description: Sequence[Any]) -> ColumnType:
        return next(
            (kind for name, kind in _TYPES.items() if re.fullmatch(name, str(description[1]))), ColumnType.OTHER
        )

    def file(self, name: str) -> str | None:
        if not _FILE.fullmatch(name):
            return None
        # file_search_path comes second to the working directory.
        elsewhere = "://" in name or name.startswith("~")
        return self.string(name if elsewhere else str(Path(glob.escape(str(self.folder)), name)))

    def string(self, text: str) -> str:
        return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"

    def timestamp(self, text: str, *, zoned: bool) -> str:
        return f"TIMESTAMPTZ '{text}+00'" if zoned else f"TIMESTAMP '{text}'"

    def fold(self, sql: str) -> str:
        return f"nfc_normalize({super().fold(sql)})"

    def parse_number(self, text: str) -> str:
        return self.finite(f"TRY_CAST({text} AS DOUBLE)")

    def matches(self, text: str, pattern: str) -> str:
        return f"regexp_matches({text}, '{pattern}')"

    def epoch(self, timestamp: str) -> str:
        return f"epoch({timestamp})"

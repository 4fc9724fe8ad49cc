"""The dialect of DuckDB, which reads a database file, or Parquet, CSV and JSON files in place."""

import glob
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import URL, NullPool

from exporter.source.dialects.base import ColumnType, Dialect, FetchRows, QueryResult, TableVersion, version_of_files

# The keys are patterns for the names of types.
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
_DATA_FILE = re.compile(r".*\.(parquet|csv|tsv|json|jsonl|ndjson)(\.gz|\.zst)?", re.IGNORECASE)


class DuckDB(Dialect):
    """DuckDB runs in this process and has no statement timeout, so a timer interrupts it."""

    name = "duckdb"
    extra = "duckdb"
    example_url = "duckdb:// for Parquet and CSV files"
    stored_in_file = True

    has_snapshots = True
    has_epoch = True
    has_percentile = True
    joins_without_index = True
    reuses_ctes = True

    slice_rows = 250_000  # each slice may read a whole file again

    materialized = "MATERIALIZED"
    double_type = "DOUBLE"
    text_type = "VARCHAR"

    def engine_options(self, url: URL) -> dict[str, Any]:
        # A file allows readers or one writer, so no connection is kept between sessions.
        options = {"url": url, "poolclass": NullPool, "pool_reset_on_return": None}
        if self.in_memory(url):
            return options | {"url": url.set(database=":memory:")}
        return options | {"connect_args": {"read_only": True}}

    @contextmanager
    def transaction(self, connection: Any) -> Iterator[None]:
        folder = self.string_literal(str(self.folder))
        connection.execute(
            f"SET TimeZone = 'UTC'; SET file_search_path = {folder}; SET enable_progress_bar = false;"
            " BEGIN TRANSACTION READ ONLY"
        )
        yield
        connection.execute("ROLLBACK")

    def execute(self, connection: Any, sql: str) -> QueryResult:
        import duckdb  # not at the top, since it is an extra that may not be installed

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

    def error_message(self, error: Exception) -> str:
        return str(error).split("\n\nLINE")[0].split("\nOriginal Line")[0]

    def missing_table_hint(self, table: str) -> str:
        pattern = f"{table}/**/*.parquet"
        return f'for a folder of files, write a pattern such as "{pattern}"' if self.file_relation(pattern) else ""

    def missing_column_hint(self, table: str) -> str:
        # A Parquet file states its columns, but those of a text file are guessed.
        if self.file_relation(table) and ".parquet" not in table.lower():
            return "if the file's layout was misread, give it in a query with read_csv"
        return ""

    def type_of(self, description: Sequence[Any]) -> ColumnType:
        for pattern, column_type in _TYPES.items():
            if re.fullmatch(pattern, str(description[1])):
                return column_type
        return ColumnType.OTHER

    def table_version(self, table: str, table_sql: str, fetch: FetchRows) -> TableVersion | None:
        if self.file_relation(table):
            local_files = [] if "://" in table else fetch(f"SELECT file FROM glob({table_sql})")
            return version_of_files(Path(file) for (file,) in local_files)
        if fetch("SELECT 1 FROM duckdb_views() WHERE NOT internal"):
            return None  # a view may read other files
        file = Path(str(self.engine.url.database)).resolve()
        return version_of_files([file, Path(f"{file}.wal")])

    def file_relation(self, table: str) -> str | None:
        if not _DATA_FILE.fullmatch(table):
            return None
        if "://" in table or table.startswith("~"):
            return self.string_literal(table)
        # The path is made absolute, because the working directory is searched before file_search_path.
        return self.string_literal(str(Path(glob.escape(str(self.folder)), table)))

    def string_literal(self, text: str) -> str:
        return "'" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "'"

    def timestamp_literal(self, text: str, *, zoned: bool) -> str:
        return f"TIMESTAMPTZ '{text}+00'" if zoned else f"TIMESTAMP '{text}'"

    def checksum(self, text: str) -> str:
        return f"hash({text})"

    def normalised(self, text: str) -> str:
        return f"nfc_normalize({super().normalised(text)})"

    def parse_number(self, text: str) -> str:
        return self.finite(f"TRY_CAST({text} AS DOUBLE)")

    def matches(self, text: str, pattern: str) -> str:
        return f"regexp_matches({text}, '{pattern}')"

    def epoch(self, timestamp: str) -> str:
        return f"epoch({timestamp})"

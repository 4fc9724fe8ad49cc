"""The dialect of MariaDB and MySQL, which are reached through PyMySQL."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL, inspect

from exporter.source.dialects.base import (
    CONNECT_TIMEOUT,
    LOCK_TIMEOUT,
    NUMERAL,
    ColumnType,
    Dialect,
    FetchRows,
    MissingIndex,
)

# The keys are the protocol's codes for the types of fields.
_TYPES = {
    **dict.fromkeys((1, 2, 3, 8, 9, 13), ColumnType.INTEGER),
    16: ColumnType.BOOLEAN,  # BIT
    4: ColumnType.SINGLE,
    **dict.fromkeys((0, 5, 246), ColumnType.NUMBER),
    **dict.fromkeys((15, *range(247, 255)), ColumnType.TEXT),
    7: ColumnType.INSTANT,
    12: ColumnType.LOCAL,
    **dict.fromkeys((10, 14), ColumnType.DATE),
}
_TIMEOUT_CODES = (1969, 3024)  # MariaDB's and MySQL's
_LONGEST_INDEXED_TEXT = 255  # characters; a longer column, such as one of type TEXT, is indexed by a prefix
_INDEX_PREFIX = 64  # characters


class MySQL(Dialect):
    """MariaDB and MySQL share a dialect, since they differ here only in how a timeout is set and reported.

    MariaDB takes quadratic time over MAX() OVER (), so no statement may use it (see `_capped_select`).
    """

    name = "mysql"
    other_names = ("mariadb",)
    driver = "mysql+pymysql"
    extra = "mysql"

    has_snapshots = True
    locks_tables = True
    has_epoch = True
    has_indexes = True

    double_type = "DOUBLE"
    single_type = "FLOAT"
    text_type = "CHAR"

    def engine_options(self, url: URL) -> dict[str, Any]:
        password = url.password or url.normalized_query.get("password", ("",))[0]
        connect_args = {
            "connect_timeout": CONNECT_TIMEOUT,
            "read_timeout": self.timeout + 30,  # detects a dead server; a live one enforces the timeout itself
            "charset": "utf8mb4",
            "password": password.encode(),  # PyMySQL would send text as Latin-1, which is not how the server has it
        }
        return super().engine_options(url) | {"connect_args": connect_args}

    @contextmanager
    def transaction(self, connection: Any) -> Iterator[None]:
        if "MariaDB" in connection.get_server_info():
            timeout = f"max_statement_time = {self.timeout}"
        else:
            timeout = f"max_execution_time = {self.timeout * 1000}"
        for statement in (
            f"SET SESSION time_zone = '+00:00', {timeout}, lock_wait_timeout = {LOCK_TIMEOUT},"
            " tmp_table_size = 268435456, max_heap_table_size = 268435456",
            "SET SESSION TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY",
            "START TRANSACTION READ ONLY",
        ):
            self.execute(connection, statement)
        yield
        connection.rollback()

    def timed_out(self, error: Exception) -> bool:
        return bool(error.args) and error.args[0] in _TIMEOUT_CODES

    def error_message(self, error: Exception) -> str:
        return str(error.args[-1]) if error.args else str(error)

    def type_of(self, description: Sequence[Any]) -> ColumnType:
        return _TYPES.get(description[1], ColumnType.OTHER)

    def create_index(self, index: MissingIndex, fetch: FetchRows) -> str:
        indexed = self.identifier(index.column)
        if index.column_type is ColumnType.TEXT:
            columns = inspect(self.engine).get_columns(index.table, index.schema)
            types = {column["name"]: column["type"] for column in columns}
            length = getattr(types[index.column], "length", None)
            if not length or length > _LONGEST_INDEXED_TEXT:
                indexed += f"({_INDEX_PREFIX})"
        return f"CREATE INDEX {self.identifier(index.name)} ON {index.table_sql} ({indexed});"

    def string_literal(self, text: str) -> str:
        return f"X'{text.encode().hex()}'"  # what a backslash means in a string depends on sql_mode

    def timestamp_literal(self, text: str, *, zoned: bool) -> str:
        return f"TIMESTAMP '{text}'"

    def limit(self, rows: int) -> str:
        return f"LIMIT {rows}"

    def exact(self, sql: str, column_type: ColumnType) -> str:
        if column_type.numeric:
            return sql
        if column_type is ColumnType.BOOLEAN:
            return f"({sql} + 0)"
        # The default collations merge values that differ by an accent.
        return f"CAST(CONVERT({sql} USING utf8mb4) AS BINARY)"

    def join_key(self, sql: str, column_type: ColumnType) -> str:
        # A hash is exact whatever the collation, and short enough for the server to index a derived table on.
        return f"UNHEX(SHA2({sql}, 224))" if column_type is ColumnType.TEXT else sql

    def checksum(self, text: str) -> str:
        return f"CRC32({text})"

    def normalised(self, text: str) -> str:
        return f"TRIM(CONVERT({text} USING utf8mb4)) COLLATE utf8mb4_unicode_520_ci"

    def finite(self, double: str) -> str:
        return double  # these engines store neither NaN nor infinity

    def parse_number(self, text: str) -> str:
        return f"CASE WHEN {self.matches(text, NUMERAL)} THEN CAST({text} AS DOUBLE) END"

    def matches(self, text: str, pattern: str) -> str:
        return f"{text} REGEXP '(?-i){pattern}'"  # without the flag, the collation says whether case matters

    def parse_integer(self, digits: str) -> str:
        return f"CAST({digits} AS SIGNED)"

    def concat(self, first: str, second: str) -> str:
        return f"CONCAT({first}, {second})"

    def epoch(self, timestamp: str) -> str:
        return f"TIMESTAMPDIFF(SECOND, TIMESTAMP '1970-01-01 00:00:00', {timestamp})"

    def parse_fraction(self, text: str) -> str:
        return f"CAST({text} AS DOUBLE)"

    def floor_divide(self, dividend: str, divisor: int) -> str:
        return f"(({dividend}) DIV {divisor})"

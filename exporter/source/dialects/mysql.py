"""MariaDB and MySQL, through PyMySQL."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL

from exporter.source.dialects.base import CONNECT_TIMEOUT, LOCK_TIMEOUT, NUMERAL, ColumnType, Dialect

# The protocol's field type codes.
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
_TIMEOUTS = (1969, 3024)  # MariaDB's and MySQL's


class MySQL(Dialect):
    snapshots = locks_tables = has_epoch = True
    double_type, single_type, text_type = "DOUBLE", "FLOAT", "CHAR"

    def engine_options(self, url: URL) -> dict[str, Any]:
        # The read timeout only notices a dead server: a slow statement is ended by the server first.
        limits = {"connect_timeout": CONNECT_TIMEOUT, "read_timeout": self.timeout + 30, "charset": "utf8mb4"}
        password = url.password or url.normalized_query.get("password", ("",))[0]
        # PyMySQL would send text as Latin-1, which is not how the server has it.
        return super().engine_options(url) | {"connect_args": limits | {"password": password.encode()}}

    @contextmanager
    def transaction(self, connection: Any) -> Iterator[None]:
        mariadb = "MariaDB" in connection.get_server_info()
        timeout = f"max_statement_time = {self.timeout}" if mariadb else f"max_execution_time = {self.timeout * 1000}"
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
        return bool(error.args) and error.args[0] in _TIMEOUTS

    def explain(self, error: Exception) -> str:
        return str(error.args[-1]) if error.args else str(error)

    def type_of(self, description: Sequence[Any]) -> ColumnType:
        return _TYPES.get(description[1], ColumnType.OTHER)

    def string(self, text: str) -> str:
        return f"X'{text.encode().hex()}'"  # what a backslash means in a string depends on sql_mode

    def timestamp(self, text: str, *, zoned: bool) -> str:
        return f"TIMESTAMP '{text}'"

    def first(self, rows: int) -> str:
        return f"LIMIT {rows}"

    def exact(self, sql: str, kind: ColumnType) -> str:
        if kind.numeric:
            return sql
        # The default collations merge values that differ by an accent.
        return f"({sql} + 0)" if kind is ColumnType.BOOLEAN else f"CAST(CONVERT({sql} USING utf8mb4) AS BINARY)"

    def join_key(self, sql: str, kind: ColumnType) -> str:
        # Exact whatever the collation, and short enough for the server to index a derived table on.
        return f"UNHEX(SHA2({sql}, 224))" if kind is ColumnType.TEXT else sql

    def fold(self, sql: str) -> str:
        return f"TRIM(CONVERT({sql} USING utf8mb4)) COLLATE utf8mb4_unicode_520_ci"

    def finite(self, double: str) -> str:
        return double

    def parse_number(self, text: str) -> str:
        return f"CASE WHEN {self.matches(text, NUMERAL)} THEN CAST({text} AS DOUBLE) END"

    def matches(self, text: str, pattern: str) -> str:
        return f"{text} REGEXP '(?-i){pattern}'"  # else the collation says whether case matters

    def whole(self, text: str) -> str:
        return f"CAST({text} AS SIGNED)"

    def concat(self, first: str, second: str) -> str:
        return f"CONCAT({first}, {second})"

    def epoch(self, timestamp: str) -> str:
        return f"TIMESTAMPDIFF(SECOND, TIMESTAMP '1970-01-01 00:00:00', {timestamp})"

    def fraction(self, text: str) -> str:
        return f"CAST({text} AS DOUBLE)"

    def quotient(self, dividend: str, divisor: int) -> str:
        return f"(({dividend}) DIV {divisor})"

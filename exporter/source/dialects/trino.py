"""Trino. A statement is a single SELECT, and there are no transactions to rely on."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL

from exporter.source.dialects.base import ColumnType, Dialect

_TYPES = {
    "boolean": ColumnType.BOOLEAN,
    "(tiny|small|big)int|integer": ColumnType.INTEGER,
    "real": ColumnType.SINGLE,
    "double|decimal.*": ColumnType.NUMBER,
    "varchar.*": ColumnType.TEXT,
    "timestamp.* with time zone": ColumnType.INSTANT,
    "timestamp.*": ColumnType.LOCAL,
    "date": ColumnType.DATE,
}


class Trino(Dialect):
    has_epoch = True
    slice_seconds, slice_rows = 60.0, 250_000  # each slice may read a whole table again
    double_type, text_type = "DOUBLE", "VARCHAR"

    def engine_options(self, url: URL) -> dict[str, Any]:
        from trino.sqlalchemy.dialect import TrinoDialect

        logging.getLogger("trino").propagate = False  # It sets its own level, and logs each retry with its secrets.
        given = TrinoDialect().create_connect_args(url)[1]  # type: ignore[no-untyped-call]
        # The client ignores http_scheme in a URL, and by itself uses TLS only on port 443.
        secure = "auth" in given and not given.get("allow_insecure_auth")
        session = {
            "http_scheme": url.query.get("http_scheme", "https" if secure else None),
            "timezone": "UTC",
            "source": "fairness-exporter",
            "session_properties": given.get("session_properties", {}) | {"query_max_run_time": f"{self.timeout}s"},
        }
        return super().engine_options(url) | {"connect_args": session, "pool_pre_ping": False}

    @contextmanager
    def transaction(self, connection: Any) -> Iterator[None]:
        yield

    def timed_out(self, error: Exception) -> bool:
        return getattr(error, "error_name", None) == "EXCEEDED_TIME_LIMIT"

    def unreachable(self, error: Exception) -> bool:
        return type(error).__name__ in ("TrinoConnectionError", "HttpError", "TrinoAuthError")

    def explain(self, error: Exception) -> str:
        return str(getattr(error, "message", error))

    def type_of(self, description: Sequence[Any]) -> ColumnType:
        return next((kind for name, kind in _TYPES.items() if re.fullmatch(name, description[1])), ColumnType.OTHER)

    def string(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def fold(self, sql: str) -> str:
        return f"normalize({super().fold(sql)})"

    def parse_number(self, text: str) -> str:
        return self.finite(f"TRY_CAST({text} AS DOUBLE)")

    def epoch(self, timestamp: str) -> str:
        return f"to_unixtime({timestamp})"

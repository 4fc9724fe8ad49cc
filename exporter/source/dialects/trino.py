"""The dialect of Trino, which is reached over HTTP."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL

from exporter.source.dialects.base import ColumnType, Dialect

# The keys are patterns for the names of types. The first that matches counts.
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
    """Trino takes a single SELECT as a statement, and has no transactions to rely on."""

    name = "trino"
    extra = "trino"

    has_epoch = True

    # Each slice may read a whole table again, so slices are large.
    slice_seconds = 60.0
    slice_rows = 250_000

    double_type = "DOUBLE"
    text_type = "VARCHAR"

    def engine_options(self, url: URL) -> dict[str, Any]:
        from trino.sqlalchemy.dialect import TrinoDialect

        logging.getLogger("trino").propagate = False  # It sets its own level, and logs each retry with its secrets.
        from_url = TrinoDialect().create_connect_args(url)[1]  # type: ignore[no-untyped-call]
        # The client ignores http_scheme in a URL, and by itself uses TLS only on port 443.
        needs_tls = "auth" in from_url and not from_url.get("allow_insecure_auth")
        properties = from_url.get("session_properties", {}) | {"query_max_run_time": f"{self.timeout}s"}
        connect_args = {
            "http_scheme": url.query.get("http_scheme", "https" if needs_tls else None),
            "timezone": "UTC",
            "source": "fairness-exporter",
            "session_properties": properties,
        }
        return super().engine_options(url) | {"connect_args": connect_args, "pool_pre_ping": False}

    @contextmanager
    def transaction(self, connection: Any) -> Iterator[None]:
        yield

    def timed_out(self, error: Exception) -> bool:
        return getattr(error, "error_name", None) == "EXCEEDED_TIME_LIMIT"

    def unreachable(self, error: Exception) -> bool:
        return type(error).__name__ in ("TrinoConnectionError", "HttpError", "TrinoAuthError")

    def error_message(self, error: Exception) -> str:
        return str(getattr(error, "message", error))

    def type_of(self, description: Sequence[Any]) -> ColumnType:
        for pattern, column_type in _TYPES.items():
            if re.fullmatch(pattern, description[1]):
                return column_type
        return ColumnType.OTHER

    def string_literal(self, text: str) -> str:
        return "'" + text.replace("'", "''") + "'"

    def checksum(self, text: str) -> str:
        return f"crc32(to_utf8({text}))"

    def normalised(self, text: str) -> str:
        return f"normalize({super().normalised(text)})"

    def parse_number(self, text: str) -> str:
        return self.finite(f"TRY_CAST({text} AS DOUBLE)")

    def epoch(self, timestamp: str) -> str:
        return f"to_unixtime({timestamp})"

"""Standard SQL, for any SQLAlchemy dialect. An adapter overrides what its engine does otherwise."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from decimal import Decimal
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import URL, Engine, String

CONNECT_TIMEOUT = 10
LOCK_TIMEOUT = 5  # a locked table must not keep other models from the source's connections
NUMERAL = "^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{1,2})?$"
_ISO_TIME = (
    "^[1-9][0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
    "([T ]([01][0-9]|2[0-4]):[0-5][0-9](:[0-5][0-9]([.,][0-9]+)?)? ?(Z|z|UTC|[+-](0[0-9]|1[0-4])(:?[0-5][0-9])?)?)? *$"
)


class ColumnType(Enum):
    BOOLEAN = auto()
    INTEGER = auto()
    SINGLE = auto()  # a 4-byte float
    NUMBER = auto()
    TEXT = auto()
    INSTANT = auto()  # a timestamp with a zone
    LOCAL = auto()  # a timestamp without one
    DATE = auto()
    OTHER = auto()

    @property
    def numeric(self) -> bool:
        return self in (ColumnType.INTEGER, ColumnType.SINGLE, ColumnType.NUMBER)


class QueryResult(NamedTuple):
    rows: Sequence[Sequence[Any]]
    description: Sequence[Sequence[Any]]

    @classmethod
    def of(cls, cursor: Any) -> "QueryResult":
        return cls(cursor.fetchall(), cursor.description)


class Dialect:
    engine: Engine

    snapshots = False  # whether the statements of one session see the same rows
    locks_tables = False  # whether a table that a session has named cannot be truncated or renamed until it ends
    has_epoch = False  # whether `epoch` works; without it, buckets are found by comparison
    joins_without_index = False  # whether a plain join is quick even where the joined column has no index
    once = ""  # makes a common table expression run once, where the planner might repeat it in each worker
    reuses_steps = False  # whether a common table expression that is read twice runs only once
    has_percentile = False  # whether PERCENTILE_DISC is an aggregate
    untyped = False  # whether a column can hold values of any type
    slice_seconds = 10.0  # how long one statement of a long count should take
    slice_rows = 40_000  # and how many rows it should fetch at the most, which bounds memory
    double_type, single_type, text_type = "DOUBLE PRECISION", "REAL", "VARCHAR(4000)"

    def __init__(self, timeout: int, folder: Path) -> None:
        self.timeout = timeout
        self.folder = folder

    # Sessions

    def engine_options(self, url: URL) -> dict[str, Any]:
        """Arguments of `create_engine`."""
        return {
            "url": url,
            "pool_size": 4,
            "max_overflow": 4,
            "pool_timeout": self.timeout,
            "pool_pre_ping": True,
        }

    @contextmanager
    def transaction(self, connection: Any) -> Iterator[None]:
        """Read-only and under the timeout, where the engine has a way to say so. It is never committed."""
        yield
        connection.rollback()

    def reloaded(self, connection: Any) -> list[str]:
        """Returns the tables that the transaction has read, and that were replaced after it took its snapshot."""
        return []

    def prefer_hashing(self, connection: Any, *, on: bool) -> None:
        """For grouping into few cells. It must be off for a window function, which needs its sort."""

    def execute(self, connection: Any, sql: str) -> QueryResult:
        """Runs one statement to its end. The driver does not scan its text for parameters."""
        cursor = connection.cursor()
        cursor.execute(sql)
        return QueryResult.of(cursor)

    def timed_out(self, error: Exception) -> bool:
        return False

    def unreachable(self, error: Exception) -> bool:
        """Whether a statement failed for want of a connection."""
        return self.engine.dialect.is_disconnect(error, None, None)  # type: ignore[arg-type]

    def explain(self, error: Exception) -> str:
        return str(error)

    def type_of(self, description: Sequence[Any]) -> ColumnType | None:
        """The type in a cursor's description, or None where only the values can tell."""
        return None

    # Names and literals

    def identifier(self, name: str) -> str:
        preparer = self.engine.dialect.identifier_preparer
        opening, closing = preparer.initial_quote, preparer.final_quote
        return opening + name.replace(closing, closing * 2) + closing

    def file(self, name: str) -> str | None:
        """The relation for a table name that is the path of a file."""
        return None

    def literal(self, value: object) -> str:
        if isinstance(value, bool):
            return "TRUE" if value else "FALSE"
        if isinstance(value, float):
            return f"{value:.17e}"
        if isinstance(value, int | Decimal):
            return str(value)
        return f"X'{value.hex()}'" if isinstance(value, bytes) else self.string(str(value))

    def string(self, text: str) -> str:
        render = String().dialect_impl(self.engine.dialect).literal_processor(self.engine.dialect)
        assert render is not None
        quoted: str = render(text)
        return quoted.replace("%%", "%") if "format" in self.engine.dialect.paramstyle else quoted

    def timestamp(self, text: str, *, zoned: bool) -> str:
        return f"TIMESTAMP '{text}+00:00'" if zoned else f"TIMESTAMP '{text}'"

    def first(self, rows: int) -> str:
        return f"FETCH FIRST {rows} ROWS ONLY"

    # Values

    def exact(self, sql: str, kind: ColumnType) -> str:
        """An expression whose values are equal only when they are the same."""
        return sql if kind.numeric or kind in (ColumnType.BOOLEAN, ColumnType.TEXT) else self.text(sql)

    def join_key(self, sql: str, kind: ColumnType) -> str:
        return sql

    def text(self, sql: str) -> str:
        return f"CAST({sql} AS {self.text_type})"

    def fold(self, sql: str) -> str:
        """Nearly `normalise`, for counting distinct text without fetching it."""
        return f"LOWER(TRIM({sql}))"

    def number(self, sql: str, kind: ColumnType) -> str:
        """A double, or NULL for what is not a finite number."""
        if kind is ColumnType.BOOLEAN:
            return f"CASE WHEN {sql} THEN 1e0 WHEN NOT {sql} THEN 0e0 END"
        if not kind.numeric:
            return self.parse_number(f"TRIM({self.text(sql)})")
        double = f"CAST({sql} AS {self.double_type})"
        return double if kind is ColumnType.INTEGER else self.finite(double)

    def finite(self, double: str) -> str:
        return f"CASE WHEN ABS({double}) < 1e300 THEN {double} END"

    def parse_number(self, text: str) -> str:
        return f"CAST(NULLIF({text}, '') AS {self.double_type})"

    def whole(self, text: str) -> str:
        return f"CAST({text} AS INTEGER)"

    def concat(self, first: str, second: str) -> str:
        return f"({first} || {second})"

    def matches(self, text: str, pattern: str) -> str:
        """Whether a regular expression is found in text."""
        return f"regexp_like({text}, '{pattern}')"

    # Times

    def epoch(self, timestamp: str) -> str:
        """Seconds since 1970 of a timestamp or date, reading one without a zone as UTC."""
        raise NotImplementedError

    def parse_time(self, text: str) -> str:
        """Whole epoch seconds of ISO 8601 text, in UTC unless it has an offset. Other text is NULL.

        Each engine's own parser drops or refuses some spelling, so the fields are added up. February 30 runs over.
        """

        def field(of: str, start: int) -> str:
            return self.whole(f"SUBSTR({of}, {start}, 2)")

        first = self.concat(f"SUBSTR({text}, 1, 8)", "'01'")
        tail, shifts = f"RTRIM(SUBSTR({text}, 17))", ""
        for sign, undo in (("'+'", -60), ("'-'", 60)):
            found = f"POSITION({sign} IN {tail})"
            digits = self.concat(f"REPLACE(SUBSTR({tail}, {found} + 1), ':', '')", "'00'")
            shifts += f" WHEN {found} > 0 THEN {undo} * ({field(digits, 1)} * 60 + {field(digits, 3)})"
        parts = (
            self.epoch(f"CAST({first} AS DATE)"),
            f"({field(text, 9)} - 1) * 86400",
            f"CASE WHEN SUBSTR({text}, 14, 1) = ':' THEN {field(text, 12)} * 3600 + {field(text, 15)} * 60 ELSE 0 END",
            f"CASE WHEN SUBSTR({text}, 17, 1) = ':' THEN {field(text, 18)} ELSE 0 END",
            f"CASE{shifts} ELSE 0 END",
        )
        return f"CASE WHEN {self.matches(text, _ISO_TIME)} THEN {' + '.join(parts)} END"

    def has_offset(self, text: str) -> str:
        return self.matches(f"SUBSTR({text}, 17)", "[-+ZzU]")

    def fraction(self, text: str) -> str:
        """The number that text such as `.25+01:00` starts with."""
        return self.parse_number(f"regexp_extract({text}, '^[.][0-9]+')")

    def quotient(self, dividend: str, divisor: int) -> str:
        """Rounded down. A cast to an integer would round to the nearest on some engines."""
        return f"FLOOR(({dividend}) / {divisor})"

"""The base class of the dialects, which writes standard SQL and serves any engine that SQLAlchemy has a driver for."""

import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from enum import Enum, auto
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import URL, Engine, String
from sqlalchemy.engine.interfaces import ReflectedIndex

CONNECT_TIMEOUT = 10  # seconds
LOCK_TIMEOUT = 5  # seconds; a locked table must not keep other models from the source's connections
_FILE_TIME_RESOLUTION = 2  # seconds, on the coarsest file systems
NUMERAL = "^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-9]{1,2})?$"
_ISO_TIME = (
    "^[1-9][0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])"
    "([T ]([01][0-9]|2[0-4]):[0-5][0-9](:[0-5][0-9]([.,][0-9]+)?)? ?(Z|z|UTC|[+-](0[0-9]|1[0-4])(:?[0-5][0-9])?)?)? *$"
)

FetchRows = Callable[[str], Sequence[Sequence[Any]]]  # runs a SELECT in a session of its own, and returns its rows


class ColumnType(Enum):
    """The type of a column, in as much detail as the SQL that reads it depends on."""

    BOOLEAN = auto()
    INTEGER = auto()
    SINGLE = auto()  # a 4-byte float
    NUMBER = auto()  # an 8-byte float or a decimal
    TEXT = auto()
    INSTANT = auto()  # a timestamp with a time zone
    LOCAL = auto()  # a timestamp without a time zone
    DATE = auto()
    OTHER = auto()

    @property
    def numeric(self) -> bool:
        return self in (ColumnType.INTEGER, ColumnType.SINGLE, ColumnType.NUMBER)


class QueryResult(NamedTuple):
    """The rows that a statement returned, and the DB-API description of their columns."""

    rows: Sequence[Sequence[Any]]
    description: Sequence[Sequence[Any]]

    @classmethod
    def of(cls, cursor: Any) -> QueryResult:
        return cls(cursor.fetchall(), cursor.description)


class MissingIndex(NamedTuple):
    """An index on one column, which the user is advised to create. Only `table_sql` is quoted."""

    name: str
    schema: str | None
    table: str
    table_sql: str  # the table with its schema, as a statement names it
    column: str
    column_type: ColumnType


class WriteCounters(NamedTuple):
    """The numbers of rows that an engine has seen written to a table since some time of its own choosing."""

    inserted: int
    updated: int
    deleted: int
    live: int  # about how many rows the table holds


class TableVersion(NamedTuple):
    """A table's version is what an engine knows about it without reading it. Every write makes it differ."""

    storage: object  # differs after any write that the counters do not show
    counters: WriteCounters | None = None


def version_of_files(paths: Iterable[Path]) -> TableVersion | None:
    """Returns the sizes and times of those files that exist, or None if a further write might not change them."""
    try:
        found = {path: path.stat() for path in paths if path.exists()}
    except OSError:
        return None
    if not found or any(abs(time.time() - stat.st_ctime) < _FILE_TIME_RESOLUTION for stat in found.values()):
        return None
    return TableVersion({path: (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for path, stat in found.items()})


class Dialect:
    """A dialect says how to connect to one engine, how to read its errors, and how to write SQL for it.

    This class works as it stands, with portable SQL, but enforces neither a timeout nor read-only access.

    A subclass must:

    - set `name`, and be listed in `DIALECTS`;
    - enforce `self.timeout`, and read-only access where the engine has it, in `engine_options`, `transaction` or
      `execute`, and recognise the timeout's error in `timed_out`;
    - write `epoch` and set `has_epoch`, without which times that are stored as text are refused;
    - set `stored_in_file` if its URL holds a path, so that a relative one starts at the config's folder and a missing
      file is not created.

    It may override anything else, and should where the engine departs from the default. The usual ones are `extra`,
    `type_of`, `limit`, `parse_number`, `matches`, `parse_time`, `parse_fraction` and the names of the types. The
    default methods for times that are stored as text need `POSITION`, `CAST(... AS DATE)` and regular expressions. The
    flags under "What the engine can do" are safe when left off, and setting one buys speed, consistency or advice.
    CONTRIBUTING.md says how to test a dialect.

    The methods from "Names and literals" on take SQL expressions as text, and return SQL. A `connection` is the
    driver's own DB-API connection.
    """

    # How a URL names the engine

    name = ""  # SQLAlchemy's name for the backend, which is also the scheme of a URL
    other_names: tuple[str, ...] = ()  # the schemes of compatible engines, which messages list too
    other_spellings: tuple[str, ...] = ()  # schemes that are accepted, but not listed
    driver = ""  # the scheme given to SQLAlchemy in place of any of those; if empty, `name` is passed as written
    extra = ""  # the extra of this package that installs the driver
    example_url = ""  # shown to someone whose URL cannot be read
    stored_in_file = False  # whether a URL holds the path of a database file, and not the address of a server

    # What the engine can do

    has_snapshots = False  # whether the statements of one session see the same rows
    locks_tables = False  # whether a table that a session has named cannot be truncated or renamed until it ends
    has_epoch = False  # whether `epoch` works; without it, buckets are found by comparison
    has_percentile = False  # whether PERCENTILE_DISC is an aggregate
    has_indexes = False  # whether reading a range needs an index; other engines scan columns, and skip by statistics
    joins_without_index = False  # whether a plain join is quick even where the joined column has no index
    reuses_ctes = False  # whether a common table expression that is read twice runs only once
    untyped = False  # whether a column can hold values of any type

    # How a long count is cut into statements

    slice_seconds = 10.0  # how long one statement should take
    slice_rows = 40_000  # how many rows one statement should fetch at the most, which bounds memory

    # Keywords

    materialized = ""  # makes a common table expression run once, where the planner might repeat it in each worker
    double_type = "DOUBLE PRECISION"
    single_type = "REAL"
    text_type = "VARCHAR(4000)"

    engine: Engine  # set by the `Database` that owns this dialect

    def __init__(self, timeout: int, folder: Path) -> None:
        """`timeout` is the seconds that a statement may take, and `folder` is where relative paths start."""
        self.timeout = timeout
        self.folder = folder

    # Database files

    @staticmethod
    def in_memory(url: URL) -> bool:
        """Returns whether the URL of an engine that is `stored_in_file` names no file."""
        return url.database in (None, "", ":memory:")

    @classmethod
    def with_absolute_path(cls, url: URL, folder: Path) -> URL:
        """Returns the URL of a database file with its path made absolute. A relative path starts at `folder`."""
        path = str(url.database)
        if "uri" in url.query:  # SQLite's own form, file:log.db?mode=ro&uri=true, names the same file
            path = path.removeprefix("file:")
        url = url.difference_update_query(["uri", "mode"])
        return url if cls.in_memory(url) else url.set(database=str(folder / Path(path).expanduser()))

    # Sessions

    def engine_options(self, url: URL) -> dict[str, Any]:
        """Returns the arguments of SQLAlchemy's `create_engine`."""
        return {
            "url": url,
            "pool_size": 4,
            "max_overflow": 4,
            "pool_timeout": self.timeout,
            "pool_pre_ping": True,
        }

    @contextmanager
    def transaction(self, connection: Any) -> Iterator[None]:
        """Holds a transaction that is never committed: read-only and under the timeout, where the engine can say so."""
        yield
        connection.rollback()

    def execute(self, connection: Any, sql: str) -> QueryResult:
        """Runs one statement to its end. The driver does not scan its text for parameters."""
        cursor = connection.cursor()
        cursor.execute(sql)
        return QueryResult.of(cursor)

    def reloaded_tables(self, connection: Any) -> list[str]:
        """Returns the tables that the transaction has read, and that were replaced after it took its snapshot."""
        return []

    def prefer_hashing(self, connection: Any, *, on: bool) -> None:
        """Tells the planner to group by hashing, which suits few cells. It is off when a window function must sort."""

    # Errors

    def raised_by_driver(self, error: BaseException) -> bool:
        """Returns whether an error came from the driver, or from the HTTP library that some drivers use."""
        package = type(error).__module__.partition(".")[0].lstrip("_")
        dbapi = self.engine.dialect.loaded_dbapi
        driver_packages = (self.engine.url.get_backend_name(), dbapi.__name__, "requests")
        return isinstance(error, dbapi.Error) or package in driver_packages

    def timed_out(self, error: Exception) -> bool:
        """Returns whether a statement was ended for taking too long."""
        return False

    def unreachable(self, error: Exception) -> bool:
        """Returns whether a statement failed for want of a connection."""
        return self.engine.dialect.is_disconnect(error, None, None)  # type: ignore[arg-type]

    def error_message(self, error: Exception) -> str:
        """Returns the part of a driver's error that is worth showing to the user."""
        return str(error)

    def means_login_refused(self, message: str) -> bool:
        """Returns whether an error's message says that the user or the password is wrong."""
        return any(sign in message.lower() for sign in ("password", "access denied", "authenticat", "error 401"))

    def means_no_such_table(self, message: str) -> bool:
        """Returns whether an error's message says that a table does not exist."""
        return bool(re.search("no such table|not exist|n't exist|not found", message, re.IGNORECASE))

    def missing_table_hint(self, table: str) -> str:
        """Returns the engine's own advice on a table that was not found, or "" if it has none."""
        return ""

    def missing_column_hint(self, table: str) -> str:
        """Returns the engine's own advice on a column that was not found in a table, or "" if it has none."""
        return ""

    # The types of columns

    def type_of(self, description: Sequence[Any]) -> ColumnType | None:
        """Returns the type of a column from its DB-API description, or None where only its values can tell."""
        return None

    def type_of_sample(self, sample: str, fetch: FetchRows) -> ColumnType:
        """Returns the type of a column from its values. `sample` is a relation that holds some of them as `v`."""
        greatest = fetch(f"SELECT MAX(v) FROM {sample}")[0][0]
        if isinstance(greatest, datetime):
            return ColumnType.INSTANT if greatest.tzinfo else ColumnType.LOCAL
        types = {
            bool: ColumnType.BOOLEAN,
            int: ColumnType.INTEGER,
            float: ColumnType.NUMBER,
            Decimal: ColumnType.NUMBER,
            date: ColumnType.DATE,
        }
        return types.get(type(greatest), ColumnType.TEXT)

    # Indexes, for an engine that `has_indexes`

    def index_is_valid(self, index: ReflectedIndex) -> bool:
        """Returns whether the planner can use an index that the catalogue lists."""
        return True

    def create_index(self, index: MissingIndex, fetch: FetchRows) -> str:
        """Returns the statement with which the user can create an index. The exporter never runs it."""
        return f"CREATE INDEX {self.identifier(index.name)} ON {index.table_sql} ({self.identifier(index.column)});"

    # Signs of change

    def table_version(self, table: str, table_sql: str, fetch: FetchRows) -> TableVersion | None:
        """Returns the version of a named table or file, or None where the engine cannot vouch for one."""
        return None

    # Names and literals

    def identifier(self, name: str) -> str:
        """Returns the name of a table or column in quotes."""
        preparer = self.engine.dialect.identifier_preparer
        opening, closing = preparer.initial_quote, preparer.final_quote
        return opening + name.replace(closing, closing * 2) + closing

    def file_relation(self, table: str) -> str | None:
        """Returns what follows FROM for a table name that is the path of a data file, and None for any other name."""
        return None

    def literal(self, value: object) -> str:
        """Returns the literal for a boolean, a number or bytes. Any other value is written as a string."""
        if isinstance(value, bool):
            return "TRUE" if value else "FALSE"
        if isinstance(value, float):
            return f"{value:.17e}"
        if isinstance(value, int | Decimal):
            return str(value)
        if isinstance(value, bytes):
            return f"X'{value.hex()}'"
        return self.string_literal(str(value))

    def string_literal(self, text: str) -> str:
        render = String().dialect_impl(self.engine.dialect).literal_processor(self.engine.dialect)
        assert render is not None
        quoted: str = render(text)
        # SQLAlchemy doubles each % for a driver that scans for parameters, which `execute` does not let it do.
        return quoted.replace("%%", "%") if "format" in self.engine.dialect.paramstyle else quoted

    def timestamp_literal(self, text: str, *, zoned: bool) -> str:
        """Returns the literal for a time such as `2026-03-01 12:00:00`, which is in UTC if `zoned`."""
        return f"TIMESTAMP '{text}+00:00'" if zoned else f"TIMESTAMP '{text}'"

    def limit(self, rows: int) -> str:
        """Returns the clause that ends a SELECT after so many rows."""
        return f"FETCH FIRST {rows} ROWS ONLY"

    # Text and numbers

    def exact(self, sql: str, column_type: ColumnType) -> str:
        """Returns a column in a form whose values are equal only when they are the same, whatever its collation."""
        if column_type.numeric or column_type in (ColumnType.BOOLEAN, ColumnType.TEXT):
            return sql
        return self.text(sql)

    def join_key(self, sql: str, column_type: ColumnType) -> str:
        """Returns an id in the form in which predictions and outcomes are joined on it."""
        return sql

    def checksum(self, text: str) -> str | None:
        """Returns an integer hash of a text, by which ids are sampled, or None if the engine has no such function."""
        return None

    def text(self, sql: str) -> str:
        """Returns a value cast to text."""
        return f"CAST({sql} AS {self.text_type})"

    def normalised(self, text: str) -> str:
        """Returns text nearly as `normalise` would, so that distinct values can be counted without fetching them."""
        return f"LOWER(TRIM({text}))"

    def concat(self, first: str, second: str) -> str:
        return f"({first} || {second})"

    def matches(self, text: str, pattern: str) -> str:
        """Returns the condition that a regular expression is found in text."""
        return f"regexp_like({text}, '{pattern}')"

    def number(self, sql: str, column_type: ColumnType) -> str:
        """Returns a column of any type as a double, which is NULL for a value that is not a finite number."""
        if column_type is ColumnType.BOOLEAN:
            return f"CASE WHEN {sql} THEN 1e0 WHEN NOT {sql} THEN 0e0 END"
        if not column_type.numeric:
            return self.parse_number(f"TRIM({self.text(sql)})")
        double = f"CAST({sql} AS {self.double_type})"
        return double if column_type is ColumnType.INTEGER else self.finite(double)

    def finite(self, double: str) -> str:
        """Returns a double with NULL in place of NaN and the infinities."""
        return f"CASE WHEN ABS({double}) < 1e300 THEN {double} END"

    def parse_number(self, text: str) -> str:
        """Returns trimmed text as a double. Where the engine has a way, text that is no number gives NULL."""
        return f"CAST(NULLIF({text}, '') AS {self.double_type})"

    def parse_integer(self, digits: str) -> str:
        return f"CAST({digits} AS INTEGER)"

    def floor_divide(self, dividend: str, divisor: int) -> str:
        """Returns the quotient, rounded down. A cast to an integer would round to the nearest on some engines."""
        return f"FLOOR(({dividend}) / {divisor})"

    # Times

    def epoch(self, timestamp: str) -> str:
        """Returns the seconds since 1970 of a timestamp or date. One without a time zone is read as UTC."""
        raise NotImplementedError

    def parse_time(self, text: str) -> str:
        """Returns the whole epoch seconds of ISO 8601 text, in UTC unless it has an offset. Other text gives NULL.

        Each engine's own parser drops or refuses some spelling, so the fields are added up. A day that does not
        exist, such as February 30, runs over into the next month.
        """

        def two_digits(of: str, start: int) -> str:
            return self.parse_integer(f"SUBSTR({of}, {start}, 2)")

        after_minutes = f"RTRIM(SUBSTR({text}, 17))"
        offset_cases = ""
        for sign, seconds_per_minute in (("'+'", -60), ("'-'", 60)):
            sign_at = f"POSITION({sign} IN {after_minutes})"
            digits = self.concat(f"REPLACE(SUBSTR({after_minutes}, {sign_at} + 1), ':', '')", "'00'")
            minutes = f"{two_digits(digits, 1)} * 60 + {two_digits(digits, 3)}"
            offset_cases += f" WHEN {sign_at} > 0 THEN {seconds_per_minute} * ({minutes})"

        first_of_month = self.concat(f"SUBSTR({text}, 1, 8)", "'01'")
        day, hour, minute, second = (two_digits(text, start) for start in (9, 12, 15, 18))
        terms = (
            self.epoch(f"CAST({first_of_month} AS DATE)"),
            f"({day} - 1) * 86400",
            f"CASE WHEN SUBSTR({text}, 14, 1) = ':' THEN {hour} * 3600 + {minute} * 60 ELSE 0 END",
            f"CASE WHEN SUBSTR({text}, 17, 1) = ':' THEN {second} ELSE 0 END",
            f"CASE{offset_cases} ELSE 0 END",
        )
        return f"CASE WHEN {self.matches(text, _ISO_TIME)} THEN {' + '.join(terms)} END"

    def has_offset(self, text: str) -> str:
        """Returns the condition that ISO 8601 text ends in an offset from UTC, in Z or in UTC."""
        return self.matches(f"SUBSTR({text}, 17)", "[-+ZzU]")

    def parse_fraction(self, text: str) -> str:
        """Returns the fraction of a second that text such as `.25+01:00` starts with."""
        return self.parse_number(f"regexp_extract({text}, '^[.][0-9]+')")

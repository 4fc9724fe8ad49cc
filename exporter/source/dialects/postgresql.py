"""The dialect of PostgreSQL, which is reached through psycopg 3."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from sqlalchemy import URL
from sqlalchemy.engine.interfaces import ReflectedIndex

from exporter.source.dialects.base import (
    CONNECT_TIMEOUT,
    LOCK_TIMEOUT,
    NUMERAL,
    ColumnType,
    Dialect,
    FetchRows,
    MissingIndex,
    QueryResult,
    TableVersion,
    WriteCounters,
)

# The keys are the OIDs of types.
_TYPES = {
    16: ColumnType.BOOLEAN,
    **dict.fromkeys((20, 21, 23), ColumnType.INTEGER),
    700: ColumnType.SINGLE,
    **dict.fromkeys((701, 1700), ColumnType.NUMBER),
    **dict.fromkeys((25, 1042, 1043), ColumnType.TEXT),
    1184: ColumnType.INSTANT,
    1114: ColumnType.LOCAL,
    1082: ColumnType.DATE,
}

# A statement takes its snapshot before it waits for its locks, but then opens each table as it is now. After a TRUNCATE
# or a swap by renaming, that table holds only rows that are too new for the snapshot. The catalogue, read under the
# same snapshot, shows it: the row that defines the locked table, its schema or its view is either absent, or has been
# replaced by a transaction (xmax) that has since committed. An xmax has 32 bits, and txid_status takes 64.
_RELOADED_TABLES = """
SELECT DISTINCT l.relation::regclass::text
FROM pg_catalog.pg_locks l
LEFT JOIN LATERAL (
    SELECT c.xmax, c.relnamespace FROM pg_catalog.pg_class c WHERE c.oid = l.relation LIMIT 1
) c ON true
WHERE l.pid = pg_backend_pid() AND l.locktype = 'relation' AND l.relation >= 16384 AND (c.xmax IS NULL OR EXISTS (
    SELECT FROM (
        SELECT c.xmax
        UNION ALL SELECT n.xmax FROM pg_catalog.pg_namespace n WHERE n.oid = c.relnamespace
        UNION ALL SELECT r.xmax FROM pg_catalog.pg_rewrite r WHERE r.ev_class = l.relation
    ) definition,
    txid_snapshot_xmin(txid_current_snapshot()) oldest,
    LATERAL (SELECT (definition.xmax::text::bigint - oldest) & 4294967295 AS later) distance
    WHERE CASE WHEN definition.xmax::text <> '0' AND later < 2147483648
        THEN txid_status(oldest + later) = 'committed' END
))
ORDER BY 1
"""

# A table's partitions have counters of their own. TRUNCATE and a swap count no rows, but give the table another file.
# A view or a foreign table has no counters, and a standby's do not move.
_WRITE_COUNTERS = """
WITH RECURSIVE family(oid) AS (
    SELECT to_regclass({table})::oid
    UNION SELECT i.inhrelid FROM pg_catalog.pg_inherits i JOIN family ON i.inhparent = family.oid
)
SELECT string_agg(c.oid || ':' || c.relfilenode, ' ' ORDER BY c.oid),
    SUM(pg_stat_get_tuples_inserted(c.oid)), SUM(pg_stat_get_tuples_updated(c.oid)),
    SUM(pg_stat_get_tuples_deleted(c.oid)), SUM(pg_stat_get_live_tuples(c.oid))
FROM family JOIN pg_catalog.pg_class c ON c.oid = family.oid
HAVING bool_and(c.relkind IN ('r', 'p', 'm')) AND NOT pg_is_in_recovery() AND current_setting('track_counts')::bool
"""
# Text of this shape can be cast without an error. Days past the 28th are not in every month.
_CASTABLE_TIME = (
    "^[1-9][0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|1[0-9]|2[0-8])"
    "[T ]([01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9]([.][0-9]{1,9})?(Z|[+-](0[0-9]|1[0-4])(:[0-5][0-9])?)?$"
)


def connect_arguments(url: URL) -> dict[str, Any]:
    """Returns connection settings that notice a dead server and work behind PgBouncer. The URL's own come first."""
    defaults = {
        "application_name": "fairness-exporter",
        "connect_timeout": CONNECT_TIMEOUT,
        "client_encoding": "utf8",
        "keepalives_idle": 30,
        "keepalives_interval": 10,
        "keepalives_count": 3,
        "tcp_user_timeout": 60_000,
    }
    return {key: value for key, value in defaults.items() if key not in url.query} | {"prepare_threshold": None}


class PostgreSQL(Dialect):
    """Each session is one REPEATABLE READ, READ ONLY transaction, which carries its own settings."""

    name = "postgresql"
    other_spellings = ("postgres",)
    driver = "postgresql+psycopg"
    extra = "postgres"
    example_url = "postgresql://user@host:5432/database"

    has_snapshots = True
    locks_tables = True
    has_epoch = True
    has_percentile = True
    has_indexes = True
    joins_without_index = True
    reuses_ctes = True

    text_type = "text"
    materialized = "MATERIALIZED"

    def engine_options(self, url: URL) -> dict[str, Any]:
        return super().engine_options(url) | {
            "connect_args": connect_arguments(url),
            "isolation_level": "AUTOCOMMIT",
        }

    @contextmanager
    def transaction(self, connection: Any) -> Iterator[None]:
        # Settings last for the transaction alone, so that they neither leak nor vanish behind a pooler.
        settings = {
            "statement_timeout": min(self.timeout * 1000, 2**31 - 1),
            "lock_timeout": LOCK_TIMEOUT * 1000,
            "TimeZone": "UTC",
            "jit": "off",  # compiling takes longer than most of these statements
            "parallel_tuple_cost": 0,  # the planner takes every bucket and code for distinct, so it would shun workers
            "work_mem": "8MB",  # a parallel hash takes six times this of a container's 64 MB of shared memory
        }
        set_local = "".join(f"; SET LOCAL {name} = '{value}'" for name, value in settings.items())
        connection.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" + set_local)
        yield
        connection.execute("ROLLBACK")

    def reloaded_tables(self, connection: Any) -> list[str]:
        return [name for (name,) in connection.execute(_RELOADED_TABLES)]

    def prefer_hashing(self, connection: Any, *, on: bool) -> None:
        connection.execute(f"SET LOCAL enable_sort = {not on}")

    def execute(self, connection: Any, sql: str) -> QueryResult:
        # Binary results use the extended protocol, in which the server refuses "...; COMMIT; DELETE ...".
        return QueryResult.of(connection.execute(sql, binary=True))

    def timed_out(self, error: Exception) -> bool:
        # 40001 is from a standby that cancels a long read, for which a shorter statement is the cure too.
        return getattr(error, "sqlstate", None) in ("57014", "40001")

    def error_message(self, error: Exception) -> str:
        return getattr(getattr(error, "diag", None), "message_primary", None) or str(error)

    def type_of(self, description: Sequence[Any]) -> ColumnType:
        return _TYPES.get(description[1], ColumnType.OTHER)

    def index_is_valid(self, index: ReflectedIndex) -> bool:
        return not index.get("dialect_options", {}).get("postgresql_invalid")

    def create_index(self, index: MissingIndex, fetch: FetchRows) -> str:
        # Without CONCURRENTLY the build blocks the user's writes, but a partitioned table refuses it.
        table = self.string_literal(index.table_sql)
        partitioned = fetch(f"SELECT 1 FROM pg_partitioned_table WHERE partrelid = to_regclass({table})")
        command = "CREATE INDEX" if partitioned else "CREATE INDEX CONCURRENTLY"
        return f"{command} {self.identifier(index.name)} ON {index.table_sql} ({self.identifier(index.column)});"

    def table_version(self, table: str, table_sql: str, fetch: FetchRows) -> TableVersion | None:
        for files, *counters in fetch(_WRITE_COUNTERS.format(table=self.string_literal(table_sql))):
            if any(counters):  # an extension that stores the rows elsewhere leaves them all at 0
                return TableVersion(files, WriteCounters(*map(int, counters)))
        return None

    def string_literal(self, text: str) -> str:
        return "E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"

    def timestamp_literal(self, text: str, *, zoned: bool) -> str:
        return f"TIMESTAMPTZ '{text}+00'" if zoned else f"TIMESTAMP '{text}'"

    def exact(self, sql: str, column_type: ColumnType) -> str:
        if column_type.numeric or column_type is ColumnType.BOOLEAN:
            return sql
        return f'({self.text(sql)} COLLATE "C")'

    def checksum(self, text: str) -> str:
        return f'hashtext({text} COLLATE "C")'

    def normalised(self, text: str) -> str:
        return f'LOWER(TRIM({text}) COLLATE "default") COLLATE "C"'

    def parse_number(self, text: str) -> str:
        return f"CASE WHEN {self.matches(text, NUMERAL)} THEN CAST({text} AS float8) END"

    def matches(self, text: str, pattern: str) -> str:
        return f"{text} ~ '{pattern}'"

    def epoch(self, timestamp: str) -> str:
        return f"date_part('epoch', {timestamp})"  # EXTRACT gives a numeric, which is several times slower

    def parse_time(self, text: str) -> str:
        """Casts text of the usual shapes, which is quicker than to add up its fields."""
        usual = self.matches(text, _CASTABLE_TIME)
        floored = self.epoch(f"CAST(REPLACE({text}, '.999', '.0') AS timestamptz)")  # a cast rounds to microseconds
        return f"CASE WHEN {usual} THEN FLOOR({floored}) ELSE {super().parse_time(text)} END"

    def parse_fraction(self, text: str) -> str:
        return f"CAST(substring({text} FROM '^[.][0-9]+') AS float8)"

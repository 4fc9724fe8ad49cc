"""One adapter per tested engine."""

from exporter.source.dialects.base import Dialect
from exporter.source.dialects.duckdb import DuckDB
from exporter.source.dialects.mysql import MySQL
from exporter.source.dialects.postgresql import PostgreSQL
from exporter.source.dialects.sqlite import SQLite
from exporter.source.dialects.trino import Trino

ADAPTERS: dict[str, type[Dialect]] = {
    "duckdb": DuckDB,
    "mysql": MySQL,
    "postgresql": PostgreSQL,
    "sqlite": SQLite,
    "trino": Trino,
}

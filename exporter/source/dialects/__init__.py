"""One dialect for each tested engine. A dialect holds all that the exporter knows about its engine.

To add an engine, subclass `Dialect` in a new file here, and list the class in `DIALECTS`.
"""

from sqlalchemy import URL

from exporter.source.dialects.base import Dialect
from exporter.source.dialects.duckdb import DuckDB
from exporter.source.dialects.mysql import MySQL
from exporter.source.dialects.postgresql import PostgreSQL
from exporter.source.dialects.sqlite import SQLite
from exporter.source.dialects.trino import Trino

# Messages list the engines in this order.
DIALECTS: list[type[Dialect]] = [
    PostgreSQL,
    MySQL,
    SQLite,
    DuckDB,
    Trino,
]


def dialect_of(url: URL) -> type[Dialect]:
    """Returns the dialect of a URL's engine. An engine that has none of its own gets standard SQL."""
    return next((dialect for dialect in DIALECTS if dialect.name == url.get_backend_name()), Dialect)

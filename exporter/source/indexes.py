"""Whether a column has an index that our statements can use, and the statement that would add one."""

import re

import sqlalchemy

from exporter.source.dialects.portable import Type
from exporter.source.tables import Column, Table

INDEXED_ENGINES = ("postgresql", "mysql", "sqlite")  # the others scan columns, and skip by their statistics
_MAX_NAME = 60
_PREFIX = 64  # characters of a MySQL TEXT column, which cannot be indexed whole


class Indexes:
    """Of a table. A view or query has none that can be seen."""

    def __init__(self, table: Table, where: str | None) -> None:
        self._table = table
        self._filtered = set(re.findall(r"\w+", (where or "").lower()))
        self._inspector = sqlalchemy.inspect(table.dialect.engine)
        self._schema = table.parts[-2] if len(table.parts) > 1 else None

    @property
    def visible(self) -> bool:
        parts = self._table.parts
        return bool(parts) and parts[-1].lower() not in map(str.lower, self._inspector.get_view_names(self._schema))

    def serve(self, name: str) -> bool:
        """An index serves a column that comes first in it, or after columns that `where` fixes."""
        place = self._table.parts[-1], self._schema
        lists: list[list[str]] = [self._inspector.get_pk_constraint(*place)["constrained_columns"]]
        for index in self._inspector.get_indexes(*place, include_auto_indexes=True):
            options = index.get("dialect_options", {})
            partial = any(key.endswith("_where") for key in options)
            if not options.get("postgresql_invalid") and (self._filtered or not partial):
                lists.append([column or "" for column in index["column_names"]])
        return any(
            name in columns and self._filtered.issuperset(map(str.lower, columns[: columns.index(name)]))
            for columns in lists
        )

    def create(self, column: Column) -> str:
        table, backend = self._table, self._table.database.backend
        name = table.dialect.identifier(re.sub(r"\W+", "_", f"{table.parts[-1]}_{column.name}")[-_MAX_NAME:] + "_ix")
        indexed, target, manner = column.sql, table.sql, ""
        if backend == "sqlite":
            target = table.dialect.identifier(table.parts[-1])
        elif backend == "mysql" and column.type is Type.TEXT:
            types = {c["name"]: c["type"] for c in self._inspector.get_columns(table.parts[-1], self._schema)}
            if not 0 < (getattr(types[str(column.name)], "length", None) or 0) <= 255:
                indexed += f"({_PREFIX})"
        elif backend == "postgresql":
            # Without CONCURRENTLY the build blocks the user's writes, but a partitioned table refuses it.
            sql = f"SELECT 1 FROM pg_partitioned_table WHERE partrelid = to_regclass({table.dialect.string(table.sql)})"
            manner = "" if table.database.rows(sql, table.key) else "CONCURRENTLY "
        return f"CREATE INDEX {manner}{name} ON {target} ({indexed});"

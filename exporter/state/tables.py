"""The state tables, and the checksum with which each of their rows is written and read.

Times are epoch seconds. A change to a table needs a migration, and a new `REVISION`.
"""

import base64
import hashlib
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Select,
    Table,
    Text,
    delete,
    insert,
    select,
)

from exporter.core.values import printable

REVISION = "0002"
VERSION_TABLE = "fairness_schema"

metadata = MetaData()

counts = Table(
    "fairness_counts",
    metadata,
    Column("model", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False),
    Column("ledger", LargeBinary, nullable=False),  # the count cache
    Column("checksum", Text, nullable=False),
)

alarms = Table(
    "fairness_alarms",
    metadata,
    Column("model", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False),
    Column("alarms", Text, nullable=False),
    Column("checksum", Text, nullable=False),
)

episodes = Table(
    "fairness_episodes",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("model", Text, nullable=False),
    Column("subject", Text, nullable=False),
    Column("started", Double, nullable=False),
    Column("ended", Double),
    Column("episode", Text, nullable=False),
    Column("checksum", Text, nullable=False),
    Index("fairness_episodes_by_model", "model", "started"),
)

jobs = Table(
    "fairness_jobs",
    metadata,
    Column("number", Integer, primary_key=True),
    Column("id", Text, nullable=False),
    Column("model", Text, nullable=False),
    Column("trigger", Text, nullable=False),
    Column("status", Text, nullable=False),
    Column("reason", Text, nullable=False),
    Column("artifact", Text),
    Column("created", Double, nullable=False),
    Column("started", Double),
    Column("finished", Double),
    Column("heartbeat", Double, nullable=False),
    Column("details", Text, nullable=False),
    Column("checksum", Text, nullable=False),
    Index("fairness_jobs_by_id", "id", unique=True),
    Index("fairness_jobs_by_model", "model", "number"),
)

# Rows of the tables above that could not be trusted. They are kept for people, and never read again.
damaged = Table(
    "fairness_damaged",
    metadata,
    Column("id", Integer, primary_key=True),
    Column("found", Double, nullable=False),
    Column("table_name", Text, nullable=False),
    Column("content", Text, nullable=False),  # the row as a JSON object, with binary values in base64
)

Row = Mapping[Any, Any]  # values by the name of their column

_DAMAGED_ROWS_KEY = "damaged rows"  # in `Connection.info`
_WHAT_IS_LOST = {
    counts: "the counts of {model} are damaged ({why}), and are counted again from the source",
    alarms: (
        "the alarms of {model} are damaged ({why}); its open breaches are taken from the history, and its trends and "
        "the times of its past recoveries are worked out again from the source"
    ),
    episodes: (
        "a breach of {model} is damaged ({why}), and is lost from the history; if it is open, it is recorded again"
    ),
    jobs: (
        "job {id} of {model} is damaged ({why}), and is lost from the history; it no longer counts towards a cooldown"
    ),
}


def with_checksum(table: Table, values: dict[str, Any]) -> dict[str, Any]:
    """Returns the values of a whole row with their checksum, ready to be written."""
    return values | {"checksum": checksum(table, values)}


def read_rows[T](connection: Connection, query: Select[Any], parse: Callable[[Row], T]) -> list[T]:
    """Returns the sound rows of a query, each as `parse` makes it. The query selects whole rows of one table.

    A row that fails its checksum or cannot be parsed is left out, and added to the list of `watch_for_damage`.
    """
    [table] = query.columns_clause_froms
    assert isinstance(table, Table)
    parsed = []
    for row in connection.execute(query).mappings():
        try:
            if row["checksum"] == checksum(table, row):
                parsed.append(parse(row))
                continue
            why = "wrong checksum"
        except Exception as error:  # noqa: BLE001 - damaged JSON and archives raise errors of every kind
            why = f"unreadable: {type(error).__name__}"
        connection.info[_DAMAGED_ROWS_KEY].append(DamagedRow(table, row, why))
    return parsed


def checksum(table: Table, row: Row) -> str:
    """Returns the SHA-256 of a row's values, without the serial number that the database gives it.

    NULLs are left out, so a new nullable column leaves the checksums of older rows as they are.
    """
    digest = hashlib.sha256()
    for column in sorted(table.columns, key=lambda column: column.name):
        is_serial = column.primary_key and isinstance(column.type, Integer)
        if not is_serial and column.name != "checksum" and row[column.name] is not None:
            data = _as_bytes(column, row[column.name])
            digest.update(f"{column.name} {len(data)} ".encode())
            digest.update(data)
    return digest.hexdigest()


def _as_bytes(column: Column[Any], value: Any) -> bytes:
    if isinstance(column.type, Double):
        return (float(value) + 0.0).hex().encode()  # adding zero turns -0.0 into 0.0, as storing it may
    if isinstance(column.type, LargeBinary):
        return memoryview(value).tobytes()
    return str(value).encode()


@dataclass(frozen=True)
class DamagedRow:
    """A row that fails its checksum or cannot be parsed, as it was read."""

    table: Table
    row: Row
    why: str

    @cached_property
    def content(self) -> str:
        return _as_json(self.row)

    def describe(self) -> str:
        """Returns a sentence on what is lost."""
        template = _WHAT_IS_LOST[self.table]
        return printable(template.format(model=self.row["model"], id=self.row.get("id"), why=self.why))

    def move(
        self, connection: Connection, key_equals: Callable[[Column[Any], Any], ColumnElement[bool]], now: float
    ) -> bool:
        """Moves the row to the table of damaged rows. Returns False if it was replaced or moved since it was read."""
        [key] = self.table.primary_key
        same_key = key_equals(key, self.row[key.name])
        present = connection.execute(select(self.table).where(same_key).with_for_update()).mappings().first()
        if present is None or _as_json(present) != self.content:
            return False
        connection.execute(insert(damaged), {"found": now, "table_name": self.table.name, "content": self.content})
        connection.execute(delete(self.table).where(same_key))
        return True


def _as_json(row: Row) -> str:
    return json.dumps(dict(row), default=lambda binary: {"base64": base64.b64encode(binary).decode()})


def watch_for_damage(connection: Connection) -> list[DamagedRow]:
    """Returns the list to which `read_rows` adds the damaged rows that it meets on this connection from now on."""
    rows: list[DamagedRow] = []
    connection.info[_DAMAGED_ROWS_KEY] = rows
    return rows

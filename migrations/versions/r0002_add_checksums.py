"""Gives every row a checksum, and adds a table for the rows that fail theirs.

The stored values keep their layout. The checksum is written out again here, since a migration must not change when
the code does.
"""

import hashlib
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"

_TIMES = ("created", "started", "finished", "ended", "heartbeat")
# Each table's key, and the columns that its checksum covers.
_TABLES = {
    "fairness_counts": ("model", "model fingerprint ledger"),
    "fairness_alarms": ("model", "model fingerprint alarms"),
    "fairness_episodes": ("id", "model subject started ended episode"),
    "fairness_jobs": ("number", "id model trigger status reason artifact created started finished heartbeat details"),
}


def upgrade() -> None:
    for name, (key_name, covered) in _TABLES.items():
        op.add_column(name, sa.Column("checksum", sa.Text))
        _fill_checksums(name, key_name, covered.split())
        with op.batch_alter_table(name) as batch:
            batch.alter_column("checksum", existing_type=sa.Text, nullable=False)
    op.add_column("fairness_schema", sa.Column("checksum", sa.Text))
    op.create_table(
        "fairness_damaged",
        sa.Column("id", sa.Integer, primary_key=True),
        sa.Column("found", sa.Double, nullable=False),
        sa.Column("table_name", sa.Text, nullable=False),
        sa.Column("content", sa.Text, nullable=False),
    )


def _fill_checksums(table_name: str, key_name: str, columns: list[str]) -> None:
    connection = op.get_bind()
    # A damaged key may not be valid text, so SQLite's rows are found by their number.
    key: sa.ColumnClause[Any] = sa.column("rowid" if connection.dialect.name == "sqlite" else key_name)
    table = sa.table(table_name, sa.column("checksum"))
    rows = connection.execute(sa.select(key.label("key"), *map(sa.column, columns)).select_from(table))
    checksums = [
        {"key": key_value, "sum": _checksum(dict(zip(columns, values, strict=True)))} for key_value, *values in rows
    ]
    if checksums:
        statement = sa.update(table).where(key == sa.bindparam("key")).values(checksum=sa.bindparam("sum"))
        connection.execute(statement, checksums)


def _checksum(row: dict[str, Any]) -> str:
    """Returns a row's checksum. It is "" if a value has the wrong type, so that the row is found damaged when read."""
    digest = hashlib.sha256()
    try:
        for name, value in sorted(row.items()):
            if value is not None:
                data = _as_bytes(name, value)
                digest.update(f"{name} {len(data)} ".encode() + data)
    except AttributeError, TypeError, ValueError:
        return ""
    return digest.hexdigest()


def _as_bytes(column: str, value: Any) -> Any:
    if column in _TIMES:
        return (value + 0.0).hex().encode()
    if column == "ledger":  # the only binary column
        return value
    return value.encode()

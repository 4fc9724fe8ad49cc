"""Give every row a checksum, and add a table for the rows that fail theirs.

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


def _checksum(row: dict[str, Any]) -> str:
    """Returns nothing for a row with a value of the wrong type, which is then found damaged when it is read."""
    digest = hashlib.sha256()
    try:
        for name, value in sorted(row.items()):
            if value is not None:
                data = (value + 0.0).hex().encode() if name in _TIMES else value if name == "ledger" else value.encode()
                digest.update(f"{name} {len(data)} ".encode() + data)
    except (AttributeError, TypeError, ValueError):
        return ""
    return digest.hexdigest()


def upgrade() -> None:
    connection = op.get_bind()
    for name, (key_name, covered) in _TABLES.items():
        op.add_column(name, sa.Column("checksum", sa.Text))
        # A damaged key may not be valid text, so SQLite's rows are found by their number.
        key: sa.ColumnClause[Any] = sa.column("rowid" if connection.dialect.name == "sqlite" else key_name)
        table = sa.table(name, sa.column("checksum"))
        columns = covered.split()
        rows = connection.execute(sa.select(key.label("key"), *map(sa.column, columns)).select_from(table))
        sums = [{"key": found, "sum": _checksum(dict(zip(columns, row, strict=True)))} for found, *row in rows]
        if sums:
            change = sa.update(table).where(key == sa.bindparam("key")).values(checksum=sa.bindparam("sum"))
            connection.execute(change, sums)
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

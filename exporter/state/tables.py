"""The state tables. Times are epoch seconds. A change here needs a migration."""

from sqlalchemy import Column, Double, Index, Integer, LargeBinary, MetaData, Table, Text

REVISION = "0002"
VERSION_TABLE = "fairness_schema"

metadata = MetaData()

counts = Table(
    "fairness_counts",
    metadata,
    Column("model", Text, primary_key=True),
    Column("fingerprint", Text, nullable=False),
    Column("ledger", LargeBinary, nullable=False),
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

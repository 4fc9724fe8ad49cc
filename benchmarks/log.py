"""A synthetic prediction log in PostgreSQL, the config that monitors it, and rows that keep arriving."""

import json
from dataclasses import dataclass
from pathlib import Path

import psycopg

DAY = 86400
SERVER_SETTINGS = {"shared_buffers": "4GB", "max_wal_size": "16GB", "maintenance_work_mem": "1GB", "autovacuum": "off"}

_IDS = {"integer": "i::bigint", "uuid": "md5(i::text)::uuid", "text": "md5(i::text)"}
_WIDE = """,
    18 + floor(random() * 60)::int AS age, 'region ' || floor(random() * 10) AS region,
    floor(random() * 3)::int AS channel, random() < 0.1 AS disabled, 'customer ' || floor(random() * 40) AS customer,
    'postcode ' || floor(random() * 100) AS postcode, random() AS score, random() * 1e5 AS income,
    random() < 0.4 AS decision, 'v' || i * 10 / {rows} AS version"""
# 330,000 people, each of one sex and race, so that each has about one row a day in 10 million.
_PERSON = ", abs(hashtext(sex || race)) * 100000::bigint + floor(random() * 33000)::int AS person"


@dataclass
class Log:
    """A log has `rows` predictions in the 30 days up to `end`. Most get an outcome, in a second table, in two days."""

    url: str
    rows: int
    end: float
    ids: str = "integer"  # or uuid, or text; both are in random order
    duplicates: bool = False  # one outcome in twenty is corrected an hour later
    wide: bool = False  # with columns for every option
    minutes_to_come: int = 140

    def execute(self, *statements: str) -> list[tuple]:
        with psycopg.connect(self.url, autocommit=True) as connection:
            for statement in statements:
                cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else []

    def build(self) -> Log:
        step, end = 30 * DAY / self.rows, f"to_timestamp({self.end})"
        last = self.rows + int(self.minutes_to_come * 60 / step)
        key = _IDS[self.ids]
        again = "UNION ALL SELECT prediction_id, 1 - repaid, loaded_at + '1h' FROM first WHERE random() < 0.05"
        self.execute(
            "SELECT setseed(0.5)",
            "SET work_mem = '1GB'",
            f"""CREATE UNLOGGED TABLE predictions AS
                SELECT * {_PERSON if self.wide else ""} FROM (
                SELECT {key} AS id, {end} + (i - {self.rows}) * interval '{step} s' AS created_at,
                    (ARRAY['female', 'male'])[1 + (random() < 0.5)::int] AS sex,
                    (ARRAY['white', 'black', 'asian', 'hispanic', 'other'])[1 + floor(random() ^ 2 * 5)] AS race,
                    random() < 0.4 AS approved {_WIDE.format(rows=self.rows) if self.wide else ""}
                FROM generate_series(1, {last}) i) p""",
            f"""CREATE UNLOGGED TABLE outcomes AS
                WITH first AS (SELECT id AS prediction_id, (random() < 0.7)::int AS repaid,
                    created_at + random() * interval '2 days' AS loaded_at FROM predictions WHERE random() < 0.931)
                SELECT * FROM first {again if self.duplicates else ""} ORDER BY loaded_at""",
        )
        for table, time in (("predictions", "created_at"), ("outcomes", "loaded_at")):
            self.execute(
                f"CREATE INDEX ON {table} ({time})",
                f"CREATE UNLOGGED TABLE coming_{table} AS SELECT * FROM {table} WHERE {time} > {end}",
                f"DELETE FROM {table} WHERE {time} > {end}",
                f"CREATE INDEX ON coming_{table} ({time})",
            )
        self.execute(
            "ALTER TABLE predictions ADD PRIMARY KEY (id)", "CREATE INDEX ON outcomes (prediction_id)", "VACUUM ANALYZE"
        )
        return self

    def arrive(self, until: float) -> None:
        """Writes what has happened by then."""
        for table, time in (("predictions", "created_at"), ("outcomes", "loaded_at")):
            due = f"DELETE FROM coming_{table} WHERE {time} <= to_timestamp({until}) RETURNING *"
            self.execute(f"WITH due AS ({due}) INSERT INTO {table} SELECT * FROM due")

    def config(self, folder: Path, models: dict[str, dict], **top: object) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        document = {"listen": "${LISTEN}", "sources": {"log": {"url": self.url}}, "models": models, **top}
        (folder / "fairness.yaml").write_text(json.dumps(document))
        return folder / "fairness.yaml"


def model(*, inserted_at: bool = True, predictions: dict | None = None, **changes: object) -> dict:
    """Returns a model of two attributes and their intersection, with the default windows and settings."""
    outcomes = {"table": "outcomes", "id": "prediction_id", "label": "repaid", "favorable": [1], "matures_after": "2d"}
    columns = {"table": "predictions", "id": "id", "time": "created_at", "prediction": "approved"}
    return {
        "favorable": "positive",
        "predictions": columns | (predictions or {}),
        "outcomes": outcomes | ({"inserted_at": "loaded_at"} if inserted_at else {}),
        "attributes": ["sex", "race"],
        "intersections": [["race", "sex"]],
        **changes,
    }


SIX_ATTRIBUTES = {
    "attributes": {"sex": {}, "race": {}, "age": {"bins": [25, 45, 65]}, "region": {}, "channel": {}, "disabled": {}},
    "intersections": [["race", "sex"], ["age", "sex"]],
}

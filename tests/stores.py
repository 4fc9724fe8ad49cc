"""Sets up a user's database on any engine, and audits or monitors a model that reads it."""

import json
from datetime import UTC, datetime

from sqlalchemy import NullPool, create_engine

from exporter.analysis.audit import Period, audit
from exporter.config.load import parse_config
from exporter.config.resolve import resolve_models
from exporter.daemon.monitor import Monitor
from exporter.daemon.publisher import Publisher
from exporter.report.audit_records import json_records
from exporter.source.connection import open_sources
from exporter.source.urls import parse_url
from tests.servers.command import Scrape

ENGINES = ("sqlite", "postgres", "mariadb", "duckdb", "trino")
NOW = datetime(2026, 6, 15, 12, 30, tzinfo=UTC).timestamp()
HOUR, DAY = 3600, 86400

MODEL = {
    "favorable": "positive",
    "predictions": {"table": "predictions", "id": "id", "time": "ts", "prediction": "pred"},
    "outcomes": {"label": "label", "matures_after": "0s", "favorable": [1]},
    "attributes": {"g": {}},
    "min_group_size": 1,
}

# The SQL type for each kind of column, by engine. "" stands for the engines that are not named.
_TYPES = {
    "int": {"": "BIGINT"},
    "text": {"": "VARCHAR(200)"},
    "bool": {"": "BOOLEAN"},
    "float": {"": "DOUBLE", "postgres": "DOUBLE PRECISION"},
    "time": {"": "TIMESTAMP", "mariadb": "DATETIME(6)", "trino": "TIMESTAMP(6)"},
}


def merged(base, changes):
    """Returns `base` with `changes` laid over it. A change to None removes the key."""
    result = dict(base)
    for key, value in changes.items():
        both = isinstance(value, dict) and isinstance(base.get(key), dict)
        result[key] = merged(base[key], value) if both else value
    return {key: value for key, value in result.items() if value is not None}


def at(seconds):
    """Returns epoch seconds as a timestamp without a zone, in UTC."""
    return datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None)


def never_small(monkeypatch):
    """Makes every source be refreshed as a large one is, by probes and partial recounts."""
    monkeypatch.setattr("exporter.refresh.refresher.FEW_ROWS", 0)
    monkeypatch.setattr("exporter.refresh.shared.FEW_ROWS", 0)
    monkeypatch.setattr("exporter.refresh.refresher._FEW_ROWS_IF_QUICK", 0)


class Raw(str):
    """A raw value is SQL that is inserted as it stands."""


class Store:
    """A store is a database that a test fills, and then reads through the exporter."""

    def __init__(self, engine, url, folder):
        self.engine, self.url, self.folder = engine, url, folder
        self._writer = create_engine(parse_url("url", url, folder), poolclass=NullPool)
        self._opened = []
        self._types = {}  # the SQL types of each table's columns

    @classmethod
    def on(cls, engine, request, folder):
        """Returns an empty store on an engine: a file in `folder`, or a new database on its fixture's server."""
        if engine in ("sqlite", "duckdb"):
            return cls(engine, f"{engine}:///{folder / f'log.{engine}'}", folder)
        return cls(engine, request.getfixturevalue(engine).create_database(), folder)

    def close(self):
        for database in self._opened:
            database.close()

    def execute(self, *statements):
        with self._writer.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

    def quote(self, name):
        return f"`{name}`" if self.engine == "mariadb" else f'"{name}"'

    def create(self, table, columns, rows=()):
        """Creates and fills a table. `columns` gives each name a key of `_TYPES`, or a type in the engine's own SQL."""
        kinds = {name: _TYPES.get(kind, {"": kind}) for name, kind in columns.items()}
        self._types[table] = [kind.get(self.engine, kind[""]) for kind in kinds.values()]
        typed = ", ".join(f"{self.quote(name)} {kind}" for name, kind in zip(columns, self._types[table], strict=True))
        charset = " CHARACTER SET utf8mb4" if self.engine == "mariadb" else ""
        self.execute(f"CREATE TABLE {self.quote(table)} ({typed}){charset}")
        self.insert(table, rows)

    def insert(self, table, rows):
        rows = list(rows)
        parts = (self._relation(table, rows[start : start + 5000]) for start in range(0, len(rows), 5000))
        self.execute(*(f"INSERT INTO {self.quote(table)} {part}" for part in parts))

    def _relation(self, table, rows):
        if self.engine != "trino" or len(rows) < 50:
            return "VALUES " + ", ".join("(" + ", ".join(map(self.literal, row)) + ")" for row in rows)
        # Trino takes many seconds to plan a long VALUES list.
        text = json.dumps([[None if value is None else str(value) for value in row] for row in rows])
        columns = ", ".join(f"CAST(r[{index}] AS {kind})" for index, kind in enumerate(self._types[table], 1))
        return f"SELECT {columns} FROM UNNEST(CAST(json_parse({self.literal(text)}) AS ARRAY(ARRAY(VARCHAR)))) t(r)"

    def literal(self, value):
        if value is None:
            return "NULL"
        if isinstance(value, datetime):
            return f"'{value}'" if self.engine == "sqlite" else f"TIMESTAMP '{value}'"
        if isinstance(value, float):
            return f"{value:.17e}"
        if isinstance(value, Raw) or not isinstance(value, str):
            return str(value)
        return "'" + (value.replace("\\", "\\\\") if self.engine == "mariadb" else value).replace("'", "''") + "'"

    def document(self, changes=None, **top):
        """Returns a whole config, with one model `m`."""
        return {"sources": {"db": {"url": self.url}}, "models": {"m": merged(MODEL, changes or {})}, **top}

    def open(self, changes=None, **top):
        """Returns the resolved model, which is `MODEL` with `changes`, and its database."""
        config = parse_config(self.document(changes, **top), self.folder)
        self._opened.append(open_sources(config)["m"])
        return resolve_models(config)["m"], self._opened[-1]

    def audit(self, changes=None, period=None, now=NOW, segment=None):
        """Returns what `audit --format json` prints."""
        return json_records([audit(*self.open(changes), period or Period(), now, segment)])

    def groups(self, changes=None, **options):
        """Returns the audit's record of each group, by the group's name."""
        return {group["group"]: group for group in self.audit(changes, **options)["groups"]}

    def watch(self, changes=None, now=NOW, state=None):
        return Watch(*self.open(changes), now, state)


class Watch:
    """A watch is a monitor on a clock that the test moves."""

    def __init__(self, resolved, database, now, state):
        self.now = now
        self.publisher = Publisher()
        self.monitor = Monitor(resolved, database, self.publisher, 60, state, lambda: self.now)
        self.monitor.restore()

    def scrape(self):
        return Scrape(self.publisher.exposition().decode())

    def refresh(self, after=0):
        """Moves the clock on by `after` seconds, refreshes, and returns a scrape."""
        self.now += after
        self.monitor.refresh()
        return self.scrape()

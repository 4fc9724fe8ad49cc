"""Small prediction logs on the real clock, which is the one that the commands read."""

import json
import time

from sqlalchemy import NullPool, create_engine

from exporter.source.urls import parse_url
from tests.stores import DAY, at

COLUMNS = {"id": "int", "ts": "time", "g": "text", "pred": "int", "label": "int"}
APART = {"outcomes": {"table": "outcomes", "id": "prediction_id"}}


def ago(days):
    return at(int(time.time() - days * DAY))


def rows(number=400, days=1):
    """Returns rows for groups a and b. Half of each is predicted positive, and four labels in five agree."""
    return [(i, ago(days), "ab"[i % 2], i // 2 % 2, (i // 2 + (i % 5 == 0)) % 2) for i in range(number)]


def run_alone(store, statements):
    """Runs the statements outside a transaction, as a database's own shell does."""
    url = parse_url("url", store.url, store.folder)
    with create_engine(url, poolclass=NullPool, isolation_level="AUTOCOMMIT").connect() as connection:
        for statement in statements:
            connection.exec_driver_sql(statement)


def save(store, changes=None, **top):
    (store.folder / "fairness.yaml").write_text(json.dumps(store.document(changes, **top)))

"""Whatever happens to the source, the counts come back to what counting from scratch gives."""

import random

import pytest

from exporter.core.errors import SourceError
from exporter.source.connection import Session
from exporter.state.database import StateDatabase
from tests.refresh.logs import MODEL, ORDERED, OUTCOMES, PREDICTIONS, cached, counted_from_scratch, day, fill, run
from tests.stores import DAY, HOUR, NOW

pytestmark = pytest.mark.usefixtures("large")


def rewrite(store, table, columns="*", where="1 = 1"):
    """Swaps a table for a changed copy, which is the only way to update or delete rows on some engines."""
    store.execute(f"CREATE TABLE changed AS SELECT {columns} FROM {table} WHERE {where}", f"DROP TABLE {table}")
    store.execute(f"ALTER TABLE changed RENAME TO {table}")


def update(store, table, column, value, where):
    if store.engine != "trino":
        return store.execute(f"UPDATE {table} SET {column} = {value} WHERE {where}")
    columns = PREDICTIONS if table == "predictions" else OUTCOMES
    changed = f"CASE WHEN {where} THEN {value} ELSE {column} END AS {column}"
    return rewrite(store, table, ", ".join(changed if name == column else name for name in columns))


def delete(store, table, where):
    if store.engine != "trino":
        return store.execute(f"DELETE FROM {table} WHERE {where}")
    return rewrite(store, table, where=f"NOT ({where})")


def edit_at_random(store, pick, rows):
    """Makes one change to the predictions that the condition `rows` selects, or to their outcomes."""
    theirs = f"pid IN (SELECT id FROM predictions WHERE {rows})"
    copy = f"INSERT INTO predictions SELECT id + {pick.randrange(1, 10**6) * 10**6}, ts, 'c', pred FROM predictions"
    pick.choice(
        [
            lambda: store.execute(f"{copy} WHERE {rows}"),
            lambda: store.execute(f"INSERT INTO outcomes SELECT id, 0, ts + 7200 FROM predictions WHERE {rows}"),
            lambda: store.execute(f"INSERT INTO outcomes SELECT id, 1, NULL FROM predictions WHERE {rows}"),
            lambda: update(store, "outcomes", "label", "1 - label", theirs),
            lambda: update(store, "predictions", "g", f"'{pick.randrange(100)}'", rows),
            lambda: update(store, "predictions", "ts", "ts - 200000", rows),
            lambda: delete(store, "outcomes", theirs),
            lambda: delete(store, "predictions", rows),
        ]
    )()


@pytest.fixture
def without_counters(monkeypatch):
    """PostgreSQL's counters lag by a moment of real time, which is many minutes on the tests' clock."""
    monkeypatch.setattr("exporter.source.dialects.postgresql.PostgreSQL.table_version", lambda *_: None)


@pytest.mark.usefixtures("without_counters")
@pytest.mark.parametrize("seed", range(2))
def test_any_edit_of_a_days_worth_of_rows_is_counted_within_ten_minutes(store, seed):
    pick = random.Random(f"{store.engine} {seed}")
    fill(store)
    watch = store.watch([MODEL, ORDERED][seed])
    watch.refresh()
    for _ in range(1 if store.engine == "trino" else 4):
        rows = pick.choice([day(pick.uniform(2, 10.8)), f"id % 11 = {pick.randrange(11)}"])
        edit_at_random(store, pick, rows)
        run(watch, 9)
        assert cached(watch) == counted_from_scratch(watch)


@pytest.mark.parametrize("seed", range(6))
def test_any_edit_at_all_is_counted_within_recount_every_despite_crashes_and_clock_steps(sqlite, monkeypatch, seed):
    pick, statements_left, rows = random.Random(seed), [float("inf")], Session.rows

    def crashing(session, sql):
        statements_left[0] -= 1
        if statements_left[0] < 0:
            raise SourceError("crash")
        return rows(session, sql)

    monkeypatch.setattr(Session, "rows", crashing)
    fill(sqlite, per_day=600)
    model = [MODEL, ORDERED][seed % 2] | {"recount_every": "20m"}
    state = StateDatabase("sqlite:///state.db", sqlite.folder)
    watch = sqlite.watch(model, NOW, state)
    for _ in range(12):
        edit_at_random(sqlite, pick, f"id % 997 = {pick.randrange(997)}")
        statements_left[0] = pick.randrange(12) if pick.random() < 0.3 else float("inf")
        watch.refresh(pick.choice([1, 60, 60, 600, 3 * HOUR, DAY, -2 * HOUR]))
        if not watch.monitor.health.up:
            watch = sqlite.watch(model, watch.now, state)
    statements_left[0] = float("inf")
    run(watch, 20)
    assert watch.monitor.health.recount_age <= 20 * 60
    assert cached(watch) == counted_from_scratch(watch)
    state.close()

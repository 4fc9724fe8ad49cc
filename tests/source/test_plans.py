"""Statements do work in proportion to their rows, by each engine's own count of that work."""

import re

import pytest

from exporter.config.model import aggregations_of
from exporter.source.connection import Session
from exporter.source.dialects.sqlite import SQLite
from exporter.source.reader import Reader
from tests.stores import DAY, HOUR, NOW, at

STOP = int(NOW)
JOINED = {"outcomes": {"table": "outcomes", "id": "pid"}}
ORDERED = {"outcomes": JOINED["outcomes"] | {"inserted_at": "loaded"}}


def fill(store, rows, step, time=at, kind="time"):
    """Stores a prediction every `step` seconds up to now, each with an outcome."""
    times = [time(STOP - (rows - i) * step) for i in range(rows)]
    columns = {"id": "int", "ts": kind, "g": "text", "pred": "int"}
    store.create("predictions", columns, [(i, t, "ab"[i % 2], i // 2 % 2) for i, t in enumerate(times)])
    store.create("outcomes", {"pid": "int", "label": "int", "loaded": kind}, [(i, 1, t) for i, t in enumerate(times)])


def index(store):
    columns = ("predictions (id)", "predictions (ts)", "outcomes (pid)", "outcomes (loaded)")
    store.execute(*(f"CREATE INDEX index_{number} ON {of}" for number, of in enumerate(columns)), "ANALYZE")


def counter(store, model):
    """Returns a function that counts the last so many seconds in one slice."""
    resolved, database = store.open(model)
    reader = Reader(database, "m", resolved.model, start_small=False)
    assert reader.schema.time
    return lambda seconds, **options: reader.count(
        aggregations_of(resolved.model), STOP - seconds, STOP, HOUR, **options
    )


@pytest.fixture
def steps(monkeypatch):
    """Gives the steps of SQLite's virtual machine that a call takes, to the hundred."""

    def measure(call, *arguments):
        ticks = []

        def execute(dialect, connection, sql):
            connection.set_progress_handler(lambda: ticks.append(100), 100)
            return super(SQLite, dialect).execute(connection, sql)

        with monkeypatch.context() as patch:
            patch.setattr(SQLite, "execute", execute)
            call(*arguments)
        return sum(ticks)

    return measure


def test_sqlite_joins_in_linear_work_without_an_index(sqlite, steps):
    fill(sqlite, 4000, 60)
    assert steps(counter(sqlite, JOINED), 4000 * 60) < 400 * 4000


def test_sqlite_counts_text_times_in_few_more_steps_than_numbers(sqlite, steps):
    fill(sqlite, 20_000, 120, lambda seconds: f"{at(seconds).isoformat()}.123456+00:00", "text")
    sqlite.execute(
        "ALTER TABLE predictions ADD epoch INT",
        "UPDATE predictions SET epoch = strftime('%s', ts)",
        "CREATE INDEX by_epoch ON predictions (epoch)",
    )
    index(sqlite)
    text, numbers = (counter(sqlite, JOINED | {"predictions": {"time": name}}) for name in ("ts", "epoch"))
    assert steps(text, 30 * DAY) < 1.4 * steps(numbers, 30 * DAY)


@pytest.mark.parametrize("store", ["mariadb"], indirect=True)
def test_mariadb_caps_values_in_linear_work(store, monkeypatch):
    fill(store, 1200, HOUR // 4)  # a cell each
    count, rows, reads = counter(store, JOINED), Session.rows, []

    def metered(session, sql):
        def read():
            return sum(int(value) for _, value in rows(session, "SHOW SESSION STATUS LIKE 'Handler_read%'"))

        before, found = read(), rows(session, sql)
        reads.append(read() - before)
        return found

    monkeypatch.setattr(Session, "rows", metered)
    count(300 * HOUR)
    assert 1200 < sum(reads) < 100 * 1200


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_postgresql_orders_corrected_outcomes_without_reading_them_all(store, monkeypatch):
    fill(store, 20_000, 60)
    store.insert("outcomes", [(19_995, 0, at(STOP - 30))])
    index(store)
    count, rows, plans = counter(store, ORDERED), Session.rows, []

    def explained(session, sql):
        plans.append("\n".join(line for (line,) in rows(session, f"EXPLAIN (ANALYZE, COSTS OFF, TIMING OFF) {sql}")))
        return rows(session, sql)

    monkeypatch.setattr(Session, "rows", explained)
    count(600)
    assert "WindowAgg" in plans[-1]
    handled = [float(size) * int(loops) for size, loops in re.findall(r"rows=([\d.]+) loops=(\d+)", plans[-1])]
    assert max(handled + [int(n) for n in re.findall(r"Removed by .*: (\d+)", plans[-1])]) < 1000

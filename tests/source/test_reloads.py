"""A table that is reloaded while it is being read gives the same numbers or an error, and never reads as empty."""

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import pytest
from sqlalchemy import NullPool, create_engine, make_url

from exporter.config.retrain import Retrain
from exporter.core.errors import SourceError
from exporter.source.reader import Reader
from exporter.source.training_rows import RowRequest, logged_rows
from exporter.source.urls import parse_url
from tests.servers import Postgres, wait_until
from tests.stores import DAY, HOUR, NOW, Store

EVENTS = {"table": "events", "id": "id", "label": None, "favorable": None}
MODEL = {"outcomes": EVENTS | {"absent_means": "favorable", "observed_when": "always"}, "windows": ["1d"]}
LABELLED = RowRequest((int(NOW - DAY), int(NOW)), "labelled", 1)
TABLES = ("predictions", "events")
SAME = [1, 120, 120, 0.75, 0.75]  # fairness_up, then the predictions and the base rate of each group

# Each reloads {t} from {t}_copy. {t}_spare is an empty table like it.
POSTGRES_RELOADS = {
    "truncate": ["TRUNCATE {t}", "INSERT INTO {t} TABLE {t}_copy"],
    "truncate in a savepoint": ["SAVEPOINT s", "TRUNCATE {t}", "RELEASE s", "INSERT INTO {t} TABLE {t}_copy"],
    "rename a new table": ["CREATE TABLE new AS TABLE {t}_copy", "DROP TABLE {t}", "ALTER TABLE new RENAME TO {t}"],
    "rename a spare table": [
        "INSERT INTO {t}_spare TABLE {t}_copy",
        "ALTER TABLE {t} RENAME TO old",
        "ALTER TABLE {t}_spare RENAME TO {t}",
    ],
}
on_postgres = pytest.mark.parametrize("store", ["postgres"], indirect=True)
on_mariadb = pytest.mark.parametrize("store", ["mariadb"], indirect=True)
each_table = pytest.mark.parametrize("table", TABLES)


def fill(store):
    """A quarter of each group has an event."""
    rows = [(i, int(NOW - 2 * HOUR - i), "ab"[i % 2], int(i % 3 > 0)) for i in range(240)]
    store.create("predictions", {"id": "int", "ts": "int", "g": "text", "pred": "int"}, rows)
    store.create("events", {"id": "int"}, [(i,) for i in range(240) if i % 8 < 2])
    for table in TABLES:
        store.execute(
            f"CREATE TABLE {table}_copy AS SELECT * FROM {table}",
            f"CREATE TABLE {table}_spare AS SELECT * FROM {table} WHERE 1 = 0",
        )


@contextmanager
def connected(store):
    with create_engine(parse_url("url", store.url, store.folder), poolclass=NullPool).connect() as connection:
        yield connection


def is_waiting(store):
    sql = {
        "postgres": "SELECT COUNT(*) FROM pg_locks WHERE NOT granted",
        "mariadb": "SELECT COUNT(*) FROM information_schema.processlist WHERE LOCATE('metadata lock', state)",
    }
    with connected(store) as connection:
        return connection.exec_driver_sql(sql[store.engine]).scalar()


def during(store, table, statements, read, *, end="COMMIT"):
    """Returns what `read` does when it starts during a reload that ends while it waits."""
    with ThreadPoolExecutor(1) as pool, connected(store) as writer:
        for statement in statements:
            writer.exec_driver_sql(statement.format(t=table))
        answer = pool.submit(read)
        wait_until(lambda: answer.done() or is_waiting(store), 10, what="a reader that waits")
        assert not answer.done()
        writer.exec_driver_sql(end)
        return answer.result()


def refresher(store, model=MODEL):
    """Returns a function that refreshes and returns the numbers, which are checked once here."""
    watch = store.watch(model)

    def numbers():
        scrape = watch.refresh(1)
        names = ("fairness_up", "fairness_predictions", "fairness_base_rate")
        return [sample.value for name in names for sample in scrape.select(name)]

    assert numbers() == SAME
    return numbers


@on_postgres
@each_table
@pytest.mark.parametrize("reload", POSTGRES_RELOADS)
def test_a_refresh_that_waits_for_a_reload_gives_the_same_numbers(store, table, reload):
    fill(store)
    assert during(store, table, POSTGRES_RELOADS[reload], refresher(store)) == SAME


@on_postgres
@each_table
@pytest.mark.parametrize("through", ["view", "query", "function", "repointed view"])
def test_a_table_behind_a_view_or_a_query_is_covered_for_a_role_that_can_only_read(store, table, through):
    fill(store)
    role = f"reader{os.urandom(4).hex()}"
    store.execute(
        f"CREATE VIEW shown AS TABLE {table}",
        f"CREATE FUNCTION listed() RETURNS SETOF {table} AS 'BEGIN RETURN QUERY TABLE {table}; END' LANGUAGE plpgsql",
        f"CREATE ROLE {role} LOGIN PASSWORD 'secret'",
        f"ALTER ROLE {role} SET default_transaction_read_only = on",
        f"GRANT SELECT ON predictions, events, shown TO {role}",
    )
    queries = {"query": f"WITH t AS (SELECT * FROM {table}) SELECT * FROM t", "function": "SELECT * FROM listed()"}
    relation = {"table": None, "query": queries[through]} if through in queries else {"table": "shown"}
    repoint = ["INSERT INTO {t}_spare TABLE {t}_copy", "CREATE OR REPLACE VIEW shown AS TABLE {t}_spare"]
    url = make_url(store.url).set(username=role, password="secret").render_as_string(hide_password=False)
    with closing(Store("postgres", url, store.folder)) as reader:
        key = "predictions" if table == "predictions" else "outcomes"
        numbers = refresher(reader, MODEL | {key: MODEL.get(key, {}) | relation})
        found = during(store, table, repoint if "repointed" in through else POSTGRES_RELOADS["truncate"], numbers)
    # A function locks its tables only when it runs, which may be too late to begin again.
    assert found == SAME or (through, found) == ("function", [0, *SAME[1:]])


@on_postgres
@each_table
def test_a_reloaded_partition_gives_the_same_numbers_or_keeps_the_old_ones(store, table):
    fill(store)
    store.execute(
        f"ALTER TABLE {table} RENAME TO part",
        f"CREATE TABLE {table} (LIKE part) PARTITION BY RANGE (id)",
        f"ALTER TABLE {table} ATTACH PARTITION part DEFAULT",
    )
    numbers = refresher(store)
    assert during(store, table, ["TRUNCATE part", "INSERT INTO part TABLE {t}_copy"], numbers)[1:] == SAME[1:]
    assert numbers() == SAME


@on_postgres
@each_table
@pytest.mark.parametrize("what", ["audit", "training rows", "probes"])
def test_audits_training_rows_and_probes_also_wait_out_a_reload(store, table, what):
    fill(store)
    resolved, database = store.open(MODEL)
    reader = Reader(database, "m", resolved.model)
    read = {
        "audit": lambda: store.groups(MODEL)["a"]["base_rate"],
        "training rows": lambda: logged_rows(reader, Retrain(features=["pred"]), ["g"], [LABELLED]).label.mean(),
        "probes": lambda: database.rows(f"SELECT COUNT(*) FROM {table}")[0][0],
    }[what]
    expected = {"predictions": 240, "events": 60}[table] if what == "probes" else 0.75
    assert read() == during(store, table, POSTGRES_RELOADS["truncate"], read) == expected


@on_postgres
def test_a_reload_between_two_statements_is_an_error_and_one_that_is_rolled_back_is_none(store):
    fill(store)
    _, database = store.open(MODEL)
    assert during(store, "events", ["TRUNCATE {t}"], refresher(store), end="ROLLBACK") == SAME
    with database.session() as session:
        session.rows("SELECT COUNT(*) FROM predictions")
        store.execute("ANALYZE predictions", "TRUNCATE events_spare", "INSERT INTO events VALUES (2)")
        assert session.rows("SELECT COUNT(*) FROM events") == [(60,)]
        store.execute("TRUNCATE events_copy", "INSERT INTO events_copy TABLE events")
        with pytest.raises(SourceError, match=r"sources\.db: events_copy was reloaded"):
            session.rows("SELECT COUNT(*) FROM events_copy")


@on_postgres
@each_table
def test_a_reload_is_seen_through_pgbouncer(store, table, pgbouncer):
    fill(store)
    with closing(Store("postgres", pgbouncer.pooled(store.url), store.folder)) as pooled:
        assert during(store, table, POSTGRES_RELOADS["truncate"], refresher(pooled)) == SAME


class Standby(Postgres):
    def __init__(self, primary):
        super().__init__()
        self.primary = primary

    def prepare(self):
        backup = self.programs / "pg_basebackup"
        self.run_to_end(backup, "-D", "data", "-d", self.primary.url(), "-R", "--checkpoint=fast", "--no-sync")


@on_postgres
def test_a_reload_is_seen_on_a_standby(store, postgres):
    fill(store)
    with (
        Standby(postgres) as server,
        closing(Store("postgres", store.url.replace(postgres.address, server.address), store.folder)) as standby,
        ThreadPoolExecutor(1) as pool,
    ):
        numbers = refresher(standby)
        locked = "SELECT 1 FROM pg_locks WHERE mode = 'AccessExclusiveLock' AND locktype = 'relation'"
        for table, reload in zip(TABLES * 2, ["truncate"] * 2 + ["rename a new table"] * 2, strict=True):
            with connected(store) as writer:
                for statement in POSTGRES_RELOADS[reload]:
                    writer.exec_driver_sql(statement.format(t=table))
                postgres.execute("SELECT pg_switch_wal()")  # so that the standby hears of the lock now
                wait_until(lambda: server.execute(locked), 10, what="the lock on the standby")
                answer = pool.submit(numbers)
                wait_until(lambda: is_waiting(standby), 10, what="a reader that waits")
                writer.commit()
            assert answer.result() == SAME


@on_mariadb
@each_table
def test_a_mariadb_reload_in_one_transaction_or_under_a_lock_gives_the_same_numbers(store, table):
    fill(store)
    numbers, refill = refresher(store), "INSERT INTO {t} SELECT * FROM {t}_copy"
    with connected(store) as writer:
        for statement in ("DELETE FROM {t}", refill, "COMMIT"):
            writer.exec_driver_sql(statement.format(t=table))
            assert numbers() == SAME
    # TRUNCATE commits by itself, so only a lock keeps readers from the empty table.
    locked = ["LOCK TABLES {t} WRITE, {t}_copy READ", "TRUNCATE {t}", refill]
    assert during(store, table, locked, numbers, end="UNLOCK TABLES") == SAME


@on_mariadb
@each_table
@pytest.mark.parametrize("replacement", ["new", "spare"])
def test_a_mariadb_table_renamed_during_a_count_gives_the_same_numbers(store, table, replacement):
    fill(store)
    # The count pauses, with its snapshot taken, for as long as the test holds this lock.
    pause = "id <> 9 OR GET_LOCK('pause', 9) + RELEASE_LOCK('pause') = 2"
    numbers = refresher(store, MODEL | {"predictions": {"where": pause}})
    paused = "SELECT COUNT(*) FROM information_schema.processlist WHERE state = 'User lock'"
    made = "CREATE TABLE {t}_new AS" if replacement == "new" else "INSERT INTO {t}_spare"
    with ThreadPoolExecutor(2) as pool, connected(store) as holder:
        holder.exec_driver_sql("SELECT GET_LOCK('pause', 0)")
        answer = pool.submit(numbers)
        wait_until(lambda: holder.exec_driver_sql(paused).scalar(), 10, what="the pause")
        store.execute(f"{made.format(t=table)} SELECT * FROM {table}_copy")
        swap = pool.submit(store.execute, f"RENAME TABLE {table} TO old, {table}_{replacement} TO {table}")
        wait_until(lambda: swap.done() or is_waiting(store), 10, what="the swap")
        holder.exec_driver_sql("SELECT RELEASE_LOCK('pause')")
        assert answer.result() == SAME
        swap.result()
    assert numbers() == SAME


@on_mariadb
def test_mariadb_refuses_a_table_that_was_truncated_after_the_snapshot(store):
    fill(store)
    with pytest.raises(SourceError, match="definition has changed"), store.open(MODEL)[1].session() as session:  # noqa: PT012
        session.rows("SELECT COUNT(*) FROM predictions")
        store.execute("TRUNCATE events", "INSERT INTO events SELECT * FROM events_copy")
        session.rows("SELECT COUNT(*) FROM events")

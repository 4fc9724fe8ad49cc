"""Through any fault the daemon stays up, withdraws what is stale, and recovers by itself."""

import resource

import psycopg
import pytest

from tests.daemon.lender import fill, impact, is_down, is_up
from tests.servers import PgBouncer, Postgres
from tests.stores import Store

on_postgres = pytest.mark.parametrize("store", ["postgres"], indirect=True)


def withdrawn(scrape):
    return impact(scrape) is None and scrape.select("fairness_withheld", reason="stale")


def breached(scrape):
    return scrape.value("fairness_breach", metric="disparate_impact", group="b") == 1


def connections(postgres, store):
    name = store.url.rpartition("/")[2]
    ours = f"datname = '{name}' AND application_name = 'fairness-exporter'"
    return postgres.execute(f"SELECT state, now() - state_change > '3s' FROM pg_stat_activity WHERE {ours}")


def test_the_daemon_recovers_from_a_database_that_is_down_at_the_start_and_again_later(tmp_path, start):
    with Postgres() as server:
        store = Store("postgres", server.create_database(), tmp_path)
        fill(store)
        server.stop()
        daemon = start(store)
        assert impact(daemon.scrape_until(is_down)) is None
        server.start()
        assert impact(daemon.scrape_until(is_up)) == 0.5
        server.stop()
        assert breached(daemon.scrape_until(withdrawn))
        assert daemon.get("/-/healthy") == "OK\n"
        server.start()
        assert impact(daemon.scrape_until(is_up)) == 0.5
        assert server.password not in daemon.log
        assert "Traceback" not in daemon.log


@on_postgres
def test_a_locked_table_piles_up_no_connections(postgres, store, start):
    fill(store)
    daemon = start(store)
    daemon.scrape_until(is_up)
    with psycopg.connect(store.url) as blocker:
        blocker.execute("LOCK TABLE predictions")
        daemon.scrape_until(lambda scrape: withdrawn(scrape) and is_down(scrape))
        assert len(connections(postgres, store)) <= 2
    assert impact(daemon.scrape_until(is_up)) == 0.5
    assert ("idle in transaction", True) not in connections(postgres, store)


@pytest.mark.parametrize("store", ["postgres", "mariadb", "sqlite"], indirect=True)
def test_a_dropped_column_is_named_and_its_return_noticed(store, start):
    fill(store)
    daemon = start(store)
    daemon.scrape_until(is_up)
    store.execute("ALTER TABLE predictions DROP COLUMN g")
    daemon.wait_for_log('models.m.attributes.g: no column "g" in predictions')
    assert {sample.labels["group"] for sample in daemon.scrape().select("fairness_predictions")} <= {"a", "b"}
    store.execute("ALTER TABLE predictions ADD COLUMN g VARCHAR(9) DEFAULT 'c'")
    daemon.scrape_until(lambda scrape: scrape.value("fairness_predictions", group="c") == 1000)


@on_postgres
def test_nothing_leaks_through_pgbouncer_in_transaction_mode(postgres, store, start):
    fill(store)
    with PgBouncer(postgres, {"default_pool_size": 1}) as bouncer:
        pooled = bouncer.pooled(store.url)
        daemon = start(store, sources={"db": {"url": pooled}}, state=pooled)
        refreshes = set()

        def often(scrape):
            assert not is_down(scrape), daemon.log
            refreshes.add(scrape.value("fairness_last_refresh_timestamp_seconds"))
            return len(refreshes) > 7  # past psycopg's threshold for preparing a statement

        scrape = daemon.scrape_until(often)
        assert (impact(scrape), scrape.value("fairness_state_up")) == (0.5, 1)
        with psycopg.connect(pooled) as neighbour:
            names = ("statement_timeout", "transaction_read_only", "work_mem")
            assert [neighbour.execute(f"SHOW {name}").fetchone()[0] for name in names] == ["0", "off", "4MB"]


def _set_writable(path, *, writable):
    """SQLite opens a file read-only, even for root, when the header asks for a later write format."""
    with path.open("r+b") as file:
        file.seek(18)
        file.write(b"\x01" if writable else b"\x03")


@pytest.mark.parametrize("fault", ["full", "read-only"])
def test_a_state_that_cannot_be_written_does_not_stop_monitoring(sqlite, start, fault):
    fill(sqlite)
    daemon = start(sqlite)
    daemon.scrape_until(is_up)

    def allow(writable):
        if fault == "full":
            unlimited = resource.RLIM_INFINITY
            resource.prlimit(daemon.process.pid, resource.RLIMIT_FSIZE, (unlimited if writable else 0, unlimited))
        else:
            daemon.stop()
            _set_writable(sqlite.folder / "fairness-state.db", writable=writable)
            daemon.start()

    allow(False)
    sqlite.execute("UPDATE predictions SET pred = 0 WHERE g = 'b' AND id < 500")
    scrape = daemon.scrape_until(lambda s: s.value("fairness_state_up") == 0 and impact(s) == 0.25)
    assert is_up(scrape)
    assert breached(scrape)
    allow(True)
    daemon.scrape_until(lambda s: is_up(s) and s.value("fairness_state_up") == 1)

"""What a refresh recounts, and how soon each kind of change is found."""

from dataclasses import replace

import pytest

from exporter.core.errors import StatementTimeoutError
from exporter.source.connection import Session
from exporter.source.reader import Reader
from exporter.state.database import StateDatabase
from tests.refresh.logs import MODEL, ORDERED, PER_DAY, cached, counted_from_scratch, day, fill, run
from tests.servers import wait_until
from tests.stores import DAY, HOUR, NOW, at, merged

BUCKETS = 265
on_postgresql = pytest.mark.parametrize("store", ["postgres"], indirect=True)


def started(store, model=MODEL, **log):
    fill(store, **log)
    watch = store.watch(model)
    watch.refresh()
    return watch


@pytest.fixture
def statements(monkeypatch):
    seen, rows = [], Session.rows
    monkeypatch.setattr(Session, "rows", lambda session, sql: seen.append(sql) or rows(session, sql))
    return seen


@pytest.mark.usefixtures("large")
class TestALargeSource:
    def test_probes_of_unchanged_rows_recount_nothing(self, store):
        assert run(started(store, ORDERED), 9) == [1] * 9

    def test_the_open_bucket_is_counted_without_its_outcomes(self, sqlite, statements):
        watch = started(sqlite)
        statements.clear()
        run(watch, 1)
        assert statements
        assert not [sql for sql in statements if "`pid`" in sql]

    def test_a_changed_day_is_recounted_with_few_of_its_neighbours(self, sqlite):
        watch = started(sqlite)
        sqlite.execute(f"UPDATE outcomes SET label = 1 - label WHERE {day(6, 'loaded')}")
        assert 24 < max(run(watch, 8)) < 40
        assert cached(watch) == counted_from_scratch(watch)

    def test_a_single_back_dated_row_is_found_by_the_row_count(self, sqlite):
        watch = started(sqlite)
        sqlite.insert("predictions", [(10**6, int(NOW - 5 * DAY), "a", 1)])
        assert max(run(watch, 8)) < 6
        assert cached(watch) == counted_from_scratch(watch)

    def test_inserted_at_points_at_single_late_outcomes_even_if_it_is_rewritten(self, sqlite):
        watch = started(sqlite, ORDERED)
        sqlite.insert("outcomes", [(5000, 0, int(NOW) + 10)])
        sqlite.execute(f"UPDATE outcomes SET label = 1 - label, loaded = {int(NOW)} WHERE pid = 9001")
        assert max(run(watch, 8)) < 10
        assert cached(watch) == counted_from_scratch(watch)

    def test_the_sample_grows_until_it_holds_rare_outcomes(self, sqlite, monkeypatch):
        monkeypatch.setattr("exporter.refresh.probes._SAMPLED_PER_DAY", 5)
        watch = started(sqlite, bad_share=0.03)
        sqlite.execute(f"UPDATE outcomes SET label = 1 WHERE {day(6, 'loaded')}")
        assert watch.monitor.count_cache.sample.seconds == HOUR / 10
        run(watch, 8)
        before, after = cached(watch), counted_from_scratch(watch)
        assert (before - after).total() < 0.03 * PER_DAY / 4  # the search may end at an hour that had none

    def test_single_rare_events_are_counted_without_inserted_at(self, sqlite):
        fill(sqlite)
        sqlite.execute("DELETE FROM outcomes WHERE pid % 501 > 0")
        watch = sqlite.watch(MODEL)
        watch.refresh()
        sqlite.execute("DELETE FROM outcomes WHERE pid = 501 * 21")
        assert 1 < max(run(watch, 8)) < 6
        assert cached(watch) == counted_from_scratch(watch)

    def test_a_nightly_batch_beside_steady_traffic_is_sampled_too(self, sqlite):
        fill(sqlite)
        sqlite.execute(f"UPDATE predictions SET ts = ts / {DAY} * {DAY} + 8220 + id % 600 WHERE id % 10 = 3")
        watch = sqlite.watch(MODEL)
        watch.refresh()
        sqlite.execute("UPDATE predictions SET pred = 1 - pred WHERE id % 10 = 3")
        run(watch, 8)
        assert cached(watch) == counted_from_scratch(watch)

    def test_a_withheld_attribute_returns_once_its_values_are_mended(self, sqlite):
        watch = started(sqlite)
        sqlite.execute(f"UPDATE predictions SET g = g || id WHERE {day(6)}")
        run(watch, 8)
        assert watch.monitor.health.problems
        sqlite.execute("UPDATE predictions SET g = SUBSTR(g, 1, 1)")
        run(watch, 16)
        assert cached(watch) == counted_from_scratch(watch)

    @on_postgresql
    def test_a_bad_time_that_arrives_later_is_reported_at_the_next_probe(self, store):
        watch = started(store)
        store.insert("predictions", [(10**6, -1, "a", 1), (10**6 + 1, None, "a", 1)])
        wait_until(
            lambda: watch.refresh(8 * 60).value("fairness_unusable_rows", reason="invalid_time") == 2, what="both"
        )

    @pytest.mark.parametrize("batch_at", [0, 2 * HOUR + 1800])
    def test_nightly_batches_are_sampled_by_id(self, store, batch_at, monkeypatch):
        monkeypatch.setattr("exporter.source.dialects.postgresql.PostgreSQL.table_version", lambda *_: None)
        watch = started(store, time_of=lambda seconds: seconds // DAY * DAY + batch_at)
        assert watch.monitor.count_cache.sample.modulus > 1
        store.execute(f"INSERT INTO outcomes SELECT id, 0, ts FROM predictions WHERE {day(6)}")
        watch.refresh(8 * 60)
        assert cached(watch) == counted_from_scratch(watch)

    @pytest.mark.parametrize("kind", ["text", "time"])
    @pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
    def test_every_form_of_time_and_id_is_sampled(self, store, kind, zone, monkeypatch):
        monkeypatch.setattr("exporter.source.dialects.postgresql.PostgreSQL.table_version", lambda *_: None)
        written = {"text": str, "time": lambda moment: moment}[kind]
        rows = [(f"r{i}", written(at(NOW - 1 - 97 * i)), "a", 1, 1) for i in range(4000)]
        store.create("predictions", {"id": "text", "ts": kind, "g": "text", "pred": "int", "label": "int"}, rows)
        watch = store.watch({"predictions": {"timezone": zone}, "windows": ["5d"]})
        watch.refresh()
        store.execute("CREATE TABLE changed AS SELECT id, ts, g, pred, 0 AS label FROM predictions")
        store.execute("DROP TABLE predictions", "ALTER TABLE changed RENAME TO predictions")
        assert watch.refresh(8 * 60).value("fairness_accuracy") == 0

    @pytest.mark.parametrize("table", ["predictions", "outcomes"])
    @pytest.mark.parametrize("silent_for", [0, 3 * HOUR])
    def test_an_emptied_table_is_served_at_the_next_refresh(self, sqlite, table, silent_for):
        watch = started(sqlite)
        watch.refresh(silent_for)
        sqlite.execute(f"DELETE FROM {table}")
        run(watch, 1)
        assert cached(watch) == counted_from_scratch(watch)

    def test_a_change_during_a_stop_is_found_by_the_first_refresh(self, sqlite):
        fill(sqlite)
        state = StateDatabase("sqlite:///state.db", sqlite.folder)
        sqlite.watch(MODEL, NOW, state).refresh()
        sqlite.execute(f"UPDATE outcomes SET label = 1 - label WHERE {day(6, 'loaded')}")
        watch = sqlite.watch(MODEL, NOW, state)
        assert 24 < run(watch, 1)[0] < 40
        assert cached(watch) == counted_from_scratch(watch)
        state.close()

    def test_a_shorter_maturity_gets_the_outcomes_that_were_not_kept(self, sqlite):
        fill(sqlite)
        state = StateDatabase("sqlite:///state.db", sqlite.folder)
        earlier = sqlite.watch(merged(MODEL, {"outcomes": {"matures_after": "5d"}}), NOW - 3 * DAY, state)
        for _ in range(9):
            earlier.refresh(8 * HOUR)
        watch = sqlite.watch(MODEL, NOW, state)
        run(watch, 1)
        assert cached(watch) == counted_from_scratch(watch)
        state.close()

    def test_the_sweep_is_one_whole_recount_while_that_fits_in_half_an_interval(self, sqlite):
        recounted = run(started(sqlite, MODEL | {"recount_every": "20m"}), 25)
        assert recounted == [1] * 18 + [BUCKETS] + [1] * 6

    def test_a_slow_sweep_is_cut_into_steps_and_still_ends_within_recount_every(self, sqlite):
        watch = started(sqlite, MODEL | {"recount_every": "20m"})
        watch.monitor.count_cache = replace(watch.monitor.count_cache, whole_recount_seconds=110)
        for _ in range(25):
            assert run(watch, 1)[0] <= BUCKETS / 4 + 3
            assert watch.monitor.health.recount_age <= 20 * 60

    @pytest.mark.parametrize("store", ["sqlite", "duckdb"], indirect=True)
    def test_an_unchanged_file_is_not_probed_and_a_changed_one_is_at_once(self, store, monkeypatch):
        monkeypatch.setattr("exporter.source.dialects.base._FILE_TIME_RESOLUTION", 0)
        watch = started(store)
        run(watch, 9)
        assert watch.monitor.count_cache.probed == NOW
        store.execute(f"DELETE FROM outcomes WHERE {day(6, 'loaded')}")
        run(watch, 1)
        assert cached(watch) == counted_from_scratch(watch)

    def test_a_model_that_reads_the_clock_or_another_table_is_always_probed(self, sqlite, monkeypatch):
        monkeypatch.setattr("exporter.source.dialects.base._FILE_TIME_RESOLUTION", 0)
        watch = started(sqlite, MODEL | {"predictions": {"where": "id NOT IN (\nSELECT 1)"}})
        run(watch, 8)
        assert watch.monitor.count_cache.probed == watch.now

    @on_postgresql
    def test_postgresql_counters_spare_the_whole_row_count_and_hasten_a_probe(self, store, monkeypatch):
        def write(sql):
            before = table.version()
            store.execute(sql)
            wait_until(lambda: table.version() != before, what="the counters")

        fill(store)
        watch = store.watch(MODEL)
        table = watch.monitor._reader.schema.predictions
        wait_until(lambda: (version := table.version()) and version.counters.inserted == 12 * PER_DAY, what="counters")
        watch.refresh()
        counted, count_rows = [], Reader.count_rows
        monkeypatch.setattr(Reader, "count_rows", lambda *span: counted.append(span[2] - span[1]) or count_rows(*span))
        write(f"INSERT INTO predictions SELECT -n, {int(NOW)}, 'a', 1 FROM generate_series(1, 200) n")
        run(watch, 8)
        assert watch.monitor.count_cache.probed == watch.now
        assert max(counted) <= DAY
        write(f"UPDATE predictions SET pred = 1 WHERE {day(6)}")
        run(watch, 1)
        assert cached(watch) == counted_from_scratch(watch)

    @on_postgresql
    def test_postgresql_counters_show_a_rewrite_that_the_sample_misses(self, store):
        watch = started(store)
        wait_until(lambda: watch.refresh(8 * 60) and watch.monitor.count_cache.tables.versions[0], what="the counters")
        store.execute(f"UPDATE predictions SET pred = 1 - pred WHERE ts % {HOUR} > 3000 AND {day(6)}")
        wait_until(lambda: watch.refresh(60) and watch.monitor.count_cache.whole_recount_at > NOW, what="a recount")
        assert cached(watch) == counted_from_scratch(watch)

    @on_postgresql
    def test_postgresql_vouches_for_partitions_and_not_for_views(self, store):
        store.execute(
            "CREATE TABLE predictions (ts int, g text, pred int) PARTITION BY RANGE (ts)",
            "CREATE TABLE part PARTITION OF predictions DEFAULT",
            f"INSERT INTO predictions VALUES ({int(NOW)}, 'a', 1)",
            "CREATE VIEW seen AS SELECT * FROM predictions",
        )
        table, view = (
            store.watch(
                {"outcomes": None, "predictions": {"table": name, "id": None}}
            ).monitor._reader.schema.predictions
            for name in ("predictions", "seen")
        )
        wait_until(table.version, what="the counters")
        assert (table.version().counters.inserted, view.version()) == (1, None)


def test_a_small_source_is_exact_at_every_refresh(sqlite):
    watch = started(sqlite, per_day=600)
    sqlite.execute("UPDATE outcomes SET label = 1 - label WHERE pid = 3001")
    assert run(watch, 1) == [BUCKETS]
    assert cached(watch) == counted_from_scratch(watch)


def test_a_first_load_shrinks_its_slices_to_fit_the_timeout(sqlite, monkeypatch):
    count_slice = Reader._count_slice

    def limited(reader, collector, statement, selection, *cuts):
        if selection.stop - selection.start > DAY:
            raise StatementTimeoutError("too slow")
        return count_slice(reader, collector, statement, selection, *cuts)

    monkeypatch.setattr(Reader, "_count_slice", limited)
    watch = started(sqlite)
    assert cached(watch) == counted_from_scratch(watch)


def test_the_engine_itself_ends_a_slow_statement(store):
    store.create("numbers", {"n": "int"}, [(i,) for i in range(2000)])
    document = store.document()
    document["sources"]["db"]["timeout"] = "1s"
    _, database = store.open(sources=document["sources"])
    endless = "SELECT SUM(a.n * b.n % (c.n + d.n + 1)) FROM numbers a, numbers b, numbers c, numbers d"
    with pytest.raises(StatementTimeoutError, match="the timeout is 1s"):
        database.rows(endless)
    assert database.rows("SELECT 1")[0][0] == 1

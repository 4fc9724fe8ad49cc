"""What a refresh costs, and when it leaves the fast path."""

from types import SimpleNamespace

import pytest

from exporter.core.counts import rows_by_bucket
from exporter.core.errors import StatementTimeoutError
from exporter.refresh.refresher import Refresher, WholeRecountLimits
from exporter.source.reader import Reader
from tests.stores import DAY, HOUR, NOW, at

MODEL = {"outcomes": {"table": "outcomes", "id": "pid", "inserted_at": "loaded"}, "windows": ["10d"]}
BUCKETS = 241


class Log:
    """A log holds sixty predictions an hour, each with an outcome if its id is even, and has a refresher."""

    def __init__(self, store, monkeypatch, model=MODEL, small=WholeRecountLimits(0, 0, 0)):  # noqa: B008
        rows = [(i, at(NOW - 60 * i - 1), "ab"[i % 3 % 2], i % 5 % 2) for i in range(14_400)]
        store.create("predictions", {"id": "int", "ts": "time", "g": "text", "pred": "int"}, rows)
        outcomes = [(i, 1, at(NOW - DAY)) for i in range(0, 14_400, 2)]
        store.create("outcomes", {"pid": "int", "label": "int", "loaded": "time"}, outcomes)
        resolved, database = store.open(model)
        self.refresher = Refresher(Reader(database, "m", resolved.model), 60, small)
        self.now, self.cache = NOW, None
        monkeypatch.setattr("exporter.refresh.cache._CHEAP_GAP", 0)
        monkeypatch.setattr("exporter.refresh.refresher._SLOW_SWEEP", float("inf"))
        self.refresh(0)

    def refresh(self, after=60):
        """Refreshes so many seconds later, and returns how many buckets were recounted."""
        self.now += after
        self.cache = self.refresher.refresh(self.cache, self.now)
        return int((self.cache.recounted_at == self.now).sum())

    def total(self, *, with_outcome=False):
        cache = self.cache
        return rows_by_bucket(cache.counts.by_aggregation, cache.first, cache.stop, with_outcome=with_outcome).sum()


def test_a_new_outcome_is_moved_without_recounting_its_bucket(store, monkeypatch):
    log = Log(store, monkeypatch)
    store.insert("outcomes", [(5001, 0, at(NOW + 10)), (7000, 0, at(NOW + 20))])
    assert log.refresh(400) < 6
    assert (log.total(), log.total(with_outcome=True), log.cache.moved.sum()) == (14_400, 7201, 2)


def test_the_sweep_is_even_and_leaves_no_bucket_for_longer_than_recount_every(sqlite, monkeypatch):
    log = Log(sqlite, monkeypatch, MODEL | {"outcomes": {"table": "outcomes", "id": "pid"}})
    for _ in range(70):
        assert log.refresh() <= BUCKETS / 60 + 4
        assert log.now - log.cache.recounted_at.min() <= HOUR


def test_back_dated_rows_are_found_long_before_the_sweep(sqlite, monkeypatch):
    log = Log(sqlite, monkeypatch)
    sqlite.insert("predictions", [(10**6 + i, at(NOW - DAY + HOUR - 20 * i), "a", 1) for i in range(500)])
    assert max(log.refresh() for _ in range(5)) < 9
    assert log.total() == 14_900


def test_a_rewritten_inserted_at_ends_the_fast_path_and_says_why(sqlite, monkeypatch, caplog):
    log = Log(sqlite, monkeypatch)
    sqlite.execute(f"UPDATE outcomes SET label = 0, loaded = '{at(NOW)}' WHERE pid % 10 = 0")
    log.refresh(400)
    assert (log.cache.inserted_at_rewritten, log.cache.watermark, log.total(with_outcome=True)) == (True, None, 7200)
    assert "inserted_at changes after a row is inserted" in caplog.text
    assert log.refresher.timing(log.cache).recount_every == HOUR


def test_a_small_source_is_exact_at_every_refresh(sqlite, monkeypatch):
    log = Log(sqlite, monkeypatch, small=WholeRecountLimits())
    sqlite.execute("DELETE FROM predictions WHERE id > 9999")
    sqlite.insert("outcomes", [(1, 0, at(NOW + 59))])
    assert log.refresh() == BUCKETS
    assert (log.total(), log.total(with_outcome=True)) == (10_000, 5001)


@pytest.mark.parametrize("grows_with_rows", [False, True])
def test_a_source_is_recounted_whole_while_that_is_quicker_than_catching_up(sqlite, monkeypatch, grows_with_rows):
    """On a simulated clock, each count takes a second, and perhaps another for each day that it covers."""
    clock, count = [0.0], Reader.count

    def slow(reader, aggregations, start, stop, *rest, changed, **options):
        clock[0] += 1 + (stop - start) / DAY * (grows_with_rows and not changed)
        return count(reader, aggregations, start, stop, *rest, changed=changed, **options)

    monkeypatch.setattr(Reader, "count", slow)
    monkeypatch.setattr("exporter.refresh.refresher.time", SimpleNamespace(monotonic=lambda: clock[0]))
    log = Log(sqlite, monkeypatch, small=WholeRecountLimits(0, 0, 1))
    whole = "".join("w" if log.refresh() >= BUCKETS else "." for _ in range(70))
    if grows_with_rows:
        assert whole == "." * 70
    else:
        assert whole.startswith("....." + "w" * 55)
        assert "." in whole[60:]
    assert (log.total(), log.total(with_outcome=True)) == (14_400 - 30, 7200 - 15)


def test_a_first_load_shrinks_its_slices_to_fit_the_timeout(sqlite, monkeypatch):
    count_slice = Reader._count_slice

    def limited(reader, collector, statement, selection, *cuts):
        if selection.stop - selection.start > DAY:
            raise StatementTimeoutError("too slow")
        return count_slice(reader, collector, statement, selection, *cuts)

    monkeypatch.setattr(Reader, "_count_slice", limited)
    assert Log(sqlite, monkeypatch).total() == 14_400


def test_the_engine_itself_ends_a_slow_statement(store):
    store.create("numbers", {"n": "int"}, [(i,) for i in range(2000)])
    document = store.document()
    document["sources"]["db"]["timeout"] = "1s"
    _, database = store.open(sources=document["sources"])
    endless = "SELECT SUM(a.n * b.n % (c.n + d.n + 1)) FROM numbers a, numbers b, numbers c, numbers d"
    with pytest.raises(StatementTimeoutError, match="the timeout is 1s"):
        database.rows(endless)
    assert database.rows("SELECT 1")[0][0] == 1

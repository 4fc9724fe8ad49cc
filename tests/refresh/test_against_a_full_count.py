"""Whatever happens to the source, the incremental counts come back to what counting from scratch gives."""

import random
import sqlite3
from collections import Counter
from contextlib import closing

import pytest

from exporter.core.counts import CONFLICT, UNKNOWN, Aggregation, AggregationKind
from exporter.core.errors import SourceError
from exporter.refresh.refresher import Refresher, WholeRecountLimits
from exporter.source.connection import Session
from exporter.source.reader import Reader
from exporter.state.counts import decode, encode
from tests.stores import HOUR, NOW

INTERVAL, SETTLING, WINDOW, MATURES, RECOUNT = 600, 300, 20 * HOUR, 4 * HOUR, 2 * HOUR
NEVER_SMALL = WholeRecountLimits(rows=0, share_of_interval=0, share_of_catching_up=0)


class World:
    """A world is a log, a plain model of what its counts should be, and a refresher that may crash at any time."""

    def __init__(self, store, seed, monkeypatch, *, inserted_at):
        self.random, self.now, self.ordered = random.Random(seed), NOW, inserted_at
        store.create("predictions", {"id": "int", "ts": "float", "g": "text", "pred": "int"})
        store.create("outcomes", {"pid": "int", "label": "int", "loaded": "float"})
        self.db = sqlite3.connect(store.url.removeprefix("sqlite:///"), isolation_level=None)
        self.db.execute("PRAGMA synchronous = OFF")
        outcomes = {"table": "outcomes", "id": "pid", "matures_after": f"{MATURES}s"}
        outcomes["inserted_at"] = "loaded" if inserted_at else None
        self.resolved, self.database = store.open({"outcomes": outcomes, "windows": ["20h"], "recount_every": "2h"})
        self.ids, self.crash_in, self.stored = 0, None, None
        self.predict(3000, WINDOW + MATURES)
        self.label(1500, SETTLING + 1, HOUR)
        self.restart()
        rows = Session.rows

        def crashing(session, sql):
            if self.crash_in is not None:
                self.crash_in -= 1
                if self.crash_in < 0:
                    raise SourceError("crash")
            return rows(session, sql)

        monkeypatch.setattr(Session, "rows", crashing)
        # No gap is cheap enough to recount along the way, so nothing is mended by accident.
        monkeypatch.setattr("exporter.refresh.cache._CHEAP_GAP", 0)

    def restart(self):
        self.refresher = Refresher(Reader(self.database, "m", self.resolved.model), INTERVAL, NEVER_SMALL)
        self.cache = self.stored and decode(self.stored)

    def refresh(self, after=INTERVAL):
        self.now += after
        try:
            self.cache = self.refresher.refresh(self.cache, self.now)
        except SourceError:
            self.crash_in = None
            self.restart()
        if self.cache and self.random.random() < 0.5:
            self.stored = encode(self.cache)

    def predict(self, number, oldest, newest=0):
        pick = self.random
        rows = [
            (self.ids + i, self.now - pick.uniform(newest, oldest), pick.choice("abc"), pick.randint(0, 1))
            for i in range(number)
        ]
        self.ids += number
        self.db.executemany("INSERT INTO predictions VALUES (?, ?, ?, ?)", rows)

    def label(self, number, newest, oldest):
        pick = self.random
        rows = [
            (pick.randrange(self.ids), pick.randint(0, 1), self.now - pick.uniform(newest, oldest))
            for _ in range(number)
        ]
        self.db.executemany("INSERT INTO outcomes VALUES (?, ?, ?)", rows)

    def timely_writes(self):
        """Appends rows, corrections among them, that are committed out of order but within the settling time."""
        self.predict(self.random.randint(0, 20), SETTLING - 1)
        self.label(self.random.randint(0, 12), 0, SETTLING - 1)

    def mischief(self):
        """Does one thing at random that the fast path cannot follow, to the rows or to the clock."""
        some, run = f"% 17 = {self.random.randrange(17)}", self.db.execute
        self.random.choice(
            [
                lambda: self.predict(30, WINDOW),
                lambda: self.predict(10, 0, -HOUR),
                lambda: self.label(20, SETTLING, 3 * HOUR),
                lambda: self.label(10, -HOUR, -SETTLING),
                lambda: self.label(10, -(10**8), -(10**7)),
                lambda: run(f"INSERT INTO outcomes SELECT id, 1, NULL FROM predictions WHERE id {some}"),
                lambda: run(f"UPDATE outcomes SET label = 1 - label WHERE pid {some}"),
                lambda: run(f"UPDATE outcomes SET label = 1 - label, loaded = {self.now} WHERE pid {some}"),
                lambda: run(f"UPDATE outcomes SET loaded = {self.now}"),
                lambda: run(f"UPDATE predictions SET g = 'd', ts = ts - 5000 WHERE id {some}"),
                lambda: run(f"DELETE FROM outcomes WHERE pid {some}"),
                lambda: run(f"DELETE FROM predictions WHERE id {some}"),
                lambda: self.refresh(after=-self.random.uniform(0, 2 * HOUR)),
                lambda: self.refresh(after=self.random.uniform(0, 3 * HOUR)),
            ]
        )()

    def truth(self):
        """Returns the rows by (bucket, group, prediction, outcome), counted from scratch without the product."""
        said = {}
        for key, label, loaded in self.db.execute("SELECT * FROM outcomes"):
            said.setdefault(key, []).append((loaded if self.ordered else None, label))
        cells = Counter()
        for key, ts, group, prediction in self.db.execute("SELECT * FROM predictions"):
            rows = said.get(key, [])
            latest = max((loaded for loaded, _ in rows if loaded is not None), default=None)
            labels = {label for loaded, label in rows if loaded in (None, latest)}
            outcome = CONFLICT if len(labels) > 1 else next(iter(labels), UNKNOWN)
            if (self.now - WINDOW - MATURES) // HOUR <= ts // HOUR and ts < int(self.now) + 1:
                cells[ts // HOUR, group, prediction, outcome] += 1
        return cells

    def counted(self):
        """Returns the cache's counts, in the form that `truth` has."""
        counts = self.cache.counts.by_aggregation[Aggregation(AggregationKind.OUTCOMES, "g"), ""]
        entries = zip(counts.bucket, (counts.cells[i] for i in counts.cell), counts.values[:, 0], strict=True)
        return Counter({(bucket, cell.group, cell.prediction, cell.outcome): rows for bucket, cell, rows in entries})

    def unsettled(self):
        """Returns how many outcomes a clock step or a future stamp has left stamped with about the present time."""
        near = (self.now - SETTLING - 1, self.now + RECOUNT)
        return self.db.execute("SELECT COUNT(*) FROM outcomes WHERE loaded BETWEEN ? AND ?", near).fetchone()[0]

    def churn(self, steps, *, mischief):
        for _ in range(steps):
            self.timely_writes()
            if mischief:
                self.mischief()
            self.crash_in = self.random.randrange(6) if self.random.random() < 0.2 else None
            self.refresh(after=self.random.uniform(1, INTERVAL))
        self.crash_in = None


@pytest.mark.parametrize("seed", range(6))
def test_timely_appends_are_exact_once_they_settle(sqlite, monkeypatch, seed):
    world = World(sqlite, seed, monkeypatch, inserted_at=True)
    with closing(world.db):
        for _ in range(3):
            world.churn(8, mischief=False)
            world.refresh(after=SETTLING + 2)
            assert world.counted() == world.truth()
        assert world.cache.watermark is not None
        assert world.cache.moved.any(), "no outcome took the fast path"


@pytest.mark.parametrize("inserted_at", [True, False])
@pytest.mark.parametrize("seed", range(8))
def test_anything_else_is_exact_again_within_recount_every(sqlite, monkeypatch, seed, inserted_at):
    world = World(sqlite, seed, monkeypatch, inserted_at=inserted_at)
    with closing(world.db):
        for _ in range(2):
            world.churn(6, mischief=True)
            for _ in range(RECOUNT // INTERVAL):
                world.refresh()
            assert world.now - world.cache.recounted_at.min() <= RECOUNT
            while inserted_at and world.unsettled():
                world.refresh()
            assert world.counted() == world.truth()

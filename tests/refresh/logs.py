"""A log on any engine that is large enough to be probed, and a plain count of what a cache of it should hold."""

import random
from collections import Counter

from exporter.core.counts import CONFLICT, UNKNOWN, Aggregation, AggregationKind
from tests.stores import DAY, HOUR, NOW, merged

MATURES = DAY
MODEL = {"outcomes": {"table": "outcomes", "id": "pid", "matures_after": "1d"}, "windows": ["10d"]}
ORDERED = merged(MODEL, {"outcomes": {"inserted_at": "loaded"}})
PREDICTIONS = {"id": "int", "ts": "int", "g": "text", "pred": "int"}
OUTCOMES = {"pid": "int", "label": "int", "loaded": "int"}
PER_DAY = 2400


def fill(store, *, time_of=lambda seconds: seconds, bad_share=0.3, per_day=PER_DAY):
    """Stores twelve days of predictions up to `NOW`. Nine in ten have an outcome, stamped an hour after them."""
    pick = random.Random(0)
    times = [int(NOW - 1 - i * DAY / per_day) for i in range(12 * per_day)]
    rows = [(i, time_of(seconds), pick.choice("ab"), pick.randint(0, 1)) for i, seconds in enumerate(times)]
    store.create("predictions", PREDICTIONS, rows)
    outcomes = [(i, int(pick.random() > bad_share), seconds + HOUR) for i, seconds in enumerate(times) if i % 10]
    store.create("outcomes", OUTCOMES, [outcome for outcome in outcomes if outcome[2] < NOW - HOUR])
    if store.engine in ("sqlite", "postgres", "mariadb"):
        indexed = ("predictions (id)", "predictions (ts)", "outcomes (pid)")
        store.execute(*(f"CREATE INDEX index_{number} ON {of}" for number, of in enumerate(indexed)))


def day(age, column="ts"):
    """Returns the condition that a time is in the day that began so many days ago."""
    return f"{column} >= {int(NOW - age * DAY)} AND {column} < {int(NOW - (age - 1) * DAY)}"


def counted_from_scratch(watch):
    """Returns the rows by (bucket, group, prediction, matured outcome), counted without the product's statements."""
    database, model = watch.monitor.database, watch.monitor.resolved.model
    said = {}
    for key, label, loaded in database.rows("SELECT pid, label, loaded FROM outcomes"):
        said.setdefault(key, []).append((loaded if model.outcomes.inserted_at else None, label))
    cells = Counter()
    for key, seconds, group, prediction in database.rows("SELECT id, ts, g, pred FROM predictions"):
        rows = said.get(key, []) if _has_matured(seconds // HOUR, watch) else []
        latest = max((loaded for loaded, _ in rows if loaded is not None), default=None)
        labels = {label for loaded, label in rows if loaded in (None, latest)}
        if (watch.now - model.retention) // HOUR <= seconds // HOUR and seconds < int(watch.now) + 1:
            cells[seconds // HOUR, group, prediction, CONFLICT if len(labels) > 1 else next(iter(labels), UNKNOWN)] += 1
    return cells


def cached(watch):
    """Returns the monitor's counts, in the form that `counted_from_scratch` has."""
    cells = Counter()
    counts = watch.monitor.count_cache.counts.by_aggregation.get((Aggregation(AggregationKind.OUTCOMES, "g"), ""))
    for bucket, index, (rows, *_) in zip(counts.bucket, counts.cell, counts.values, strict=True) if counts else ():
        cell = counts.cells[index]
        cells[bucket, cell.group, cell.prediction, cell.outcome if _has_matured(bucket, watch) else UNKNOWN] += rows
    return cells


def _has_matured(bucket, watch):
    return (bucket + 1) * HOUR + MATURES <= watch.now


def run(watch, minutes):
    """Refreshes once a minute, and returns how many buckets each refresh recounted."""
    recounted = []
    for _ in range(minutes):
        watch.refresh(60)
        assert watch.monitor.health.up, watch.monitor.health.error
        recounted.append(int((watch.monitor.count_cache.recounted_at == watch.now).sum()))
    return recounted

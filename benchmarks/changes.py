"""How soon a change to a day's worth of past rows is served: python -m benchmarks.changes [ROWS [IDS]]

Each change is made just after a probe, which is the worst moment. Three monitors with default settings watch it: with
`inserted_at`, without, and through views, for which the engine has no counters.
"""

import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.log import DAY, SERVER_SETTINGS, Log, model
from benchmarks.measuring import Watched, row
from benchmarks.refresh import is_exact
from tests.servers import Postgres

_MINUTES = 10


def changes(log: Log) -> Iterator[tuple[str, list[str]]]:
    """Yields the name and the statements of each change, for a day at each end of the window."""
    for age in (29.3, 3.1):
        since = log.end - age * DAY
        day = f"created_at >= to_timestamp({since}) AND created_at < to_timestamp({since + DAY})"
        of_day = f"prediction_id IN (SELECT id FROM predictions WHERE {day})"
        for table, rows in (("predictions", day), ("outcomes", of_day)):
            set_aside = f"CREATE TABLE aside AS SELECT * FROM {table} WHERE {rows}"
            yield f"{table} deleted", [set_aside, f"DELETE FROM {table} WHERE {rows}"]
            yield f"{table} loaded with old times", [f"INSERT INTO {table} SELECT * FROM aside", "DROP TABLE aside"]
        yield "labels updated", [f"UPDATE outcomes SET repaid = 1 - repaid WHERE {of_day}"]
        yield "predictions updated", [f"UPDATE predictions SET approved = NOT approved WHERE {day}"]
    yield "labels updated, all over the window", ["UPDATE outcomes SET repaid = 1 - repaid WHERE random() < 1 / 30.0"]
    yield "outcomes deleted, all over the window", ["DELETE FROM outcomes WHERE random() < 1 / 30.0"]
    yield (
        "a table swapped for one with a day corrected",
        [
            "CREATE TABLE corrected (LIKE predictions INCLUDING ALL)",
            f"INSERT INTO corrected SELECT id, created_at, sex, race, approved OR {day} FROM predictions",
            "VACUUM ANALYZE corrected",
            "ALTER TABLE predictions RENAME TO old; ALTER TABLE corrected RENAME TO predictions;"
            "CREATE OR REPLACE VIEW predictions_view AS SELECT * FROM predictions",
        ],
    )
    yield "outcomes emptied", ["TRUNCATE outcomes"]
    yield "predictions emptied", ["TRUNCATE predictions"]


def minutes_until_served(log: Log, watched: Watched) -> float:
    """Returns how long after the change the counts last moved, or infinity unless they then equal a full count."""
    changed_at, served = watched.now, 0.0
    for _ in range(_MINUTES):
        before = watched.publisher.exposition()
        seconds = watched.refresh(watched.now + 60)
        if _numbers(before) != _numbers(watched.publisher.exposition()):
            served = (watched.now + seconds - changed_at) / 60
    assert served, "the change moved no number"
    return served if is_exact(log, watched) else float("inf")


def _numbers(exposition: bytes) -> list[bytes]:
    return [line for line in exposition.splitlines() if line.startswith((b"fairness_accuracy{", b"fairness_favorable"))]


def main(rows: int = 4_000_000, ids: str = "uuid") -> None:
    with Postgres(SERVER_SETTINGS) as server, tempfile.TemporaryDirectory() as folder:
        log = Log(server.create_database(), rows, time.time() // 3600 * 3600, ids, minutes_to_come=0).build()
        log.execute(*(f"CREATE VIEW {table}_view AS SELECT * FROM {table}" for table in ("predictions", "outcomes")))
        views = model(inserted_at=False, predictions={"table": "predictions_view"})
        views["outcomes"]["table"] = "outcomes_view"
        models = {"with inserted_at": model(), "without": model(inserted_at=False), "views": views}
        watched = [Watched(log.url, each, Path(folder, name), log.end) for name, each in models.items()]
        row(f"minutes until served, {rows:,} rows, {ids} ids", *models)
        for name, statements in changes(log):
            for one in watched:
                wait_for_a_probe(one)
            log.execute(*statements)
            row(name, *(minutes_until_served(log, one) for one in watched))


def wait_for_a_probe(watched: Watched) -> None:
    """Refreshes until the last change is over and a probe has just been due, early in an hour.

    No window then slides during the measurement, so whatever moves the numbers is the change.
    """
    while watched.monitor.health.catching_up:
        watched.refresh(watched.now + 60)
    if watched.now % 3600 > 3600 - 60 * (_MINUTES + 10):
        watched.now += 3600 - watched.now % 3600
    watched.refresh(watched.now + 8 * 60)
    watched.monitor.count_cache = replace(watched.monitor.count_cache, probed=watched.now)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:])

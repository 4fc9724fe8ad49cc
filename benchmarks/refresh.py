"""Refreshes against re-running the best hand-written query: python -m benchmarks.refresh [ROWS [SHAPE]]

SHAPE is integer, uuid or text for the ids, or duplicates. With SHAPE `clock`, daemons run on the real clock instead.
"""

import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from statistics import mean, median

from benchmarks.log import DAY, SERVER_SETTINGS, Log, model
from benchmarks.measuring import Watched, peak_megabytes, row, timed
from exporter.core.counts import CONFLICT, TOTAL, UNKNOWN, Aggregation, AggregationKind
from tests.servers import Exporter, Postgres, wait_until

_CYCLE = 720  # refreshes in the default `recount_every`
_PATHS = {"with inserted_at": True, "without": False}
_LATEST = "(SELECT DISTINCT ON (prediction_id) * FROM outcomes ORDER BY prediction_id, loaded_at DESC) outcomes"
_UNORDERED = f"""(SELECT prediction_id,
    CASE WHEN min(repaid) = max(repaid) THEN min(repaid) ELSE {CONFLICT} END AS repaid
    FROM outcomes GROUP BY 1) outcomes"""
_PLANS = (
    "SET enable_mergejoin = off",
    "SET enable_hashjoin = off",
    "SET enable_sort = off; SET parallel_tuple_cost = 0",
)


def counting(log: Log, period: str, resolved: str = _LATEST) -> str:
    return f"""SELECT {period}, race, sex, approved, repaid, count(*)
        FROM predictions LEFT JOIN {resolved if log.duplicates else "outcomes"} ON prediction_id = id
        WHERE created_at >= to_timestamp({(log.end - 32 * DAY) // 3600 * 3600}) GROUP BY 1, 2, 3, 4, 5"""


def best_query(log: Log) -> float:
    """Returns the seconds of the fastest of several plans for one GROUP BY, which needs only the windows' edges."""
    edges = ", ".join(f"to_timestamp({log.end - days * DAY})" for days in (30, 9, 7, 3, 2, 1))
    query = counting(log, f"width_bucket(created_at, ARRAY[{edges}])")
    tuned = "SET work_mem = '1GB'; SET jit = off; "
    settings = [*(tuned + plan for plan in _PLANS), "SET work_mem = '1GB'"]
    return min(timed(lambda s=setting: log.execute(s, query)) for setting in settings)


def is_exact(log: Log, watched: Watched) -> bool:
    """Returns whether the counts equal a full count, in every prediction and in the outcomes of matured buckets."""
    cache = watched.monitor.count_cache
    resolved = _LATEST if watched.monitor.resolved.model.outcomes.inserted_at else _UNORDERED
    full = log.execute("SET work_mem = '1GB'", counting(log, "floor(date_part('epoch', created_at) / 3600)", resolved))
    counts = cache.counts.by_aggregation.get((Aggregation(AggregationKind.OUTCOMES, "race & sex"), ""))
    unmatured = (watched.now - 2 * DAY) // 3600
    difference = Counter()
    for bucket, race, sex, prediction, outcome, rows in full:
        if bucket >= cache.first:
            difference[
                bucket, f"{race} & {sex}", prediction, UNKNOWN if outcome is None or bucket >= unmatured else outcome
            ] += rows
    for bucket, index, (rows, *_) in zip(counts.bucket, counts.cell, counts.values, strict=True) if counts else ():
        cell = counts.cells[index]
        difference[bucket, cell.group, cell.prediction, UNKNOWN if bucket >= unmatured else cell.outcome] -= rows
    return not any(difference.values())


def restart(log: Log, watched: Watched, folder: Path) -> tuple[float, float]:
    """Returns the seconds from a start to a scrape that shows a row written meanwhile, and the peak megabytes."""
    watched.refresh(time.time())
    watched.monitor.retire()
    by_aggregation = watched.monitor.count_cache.counts.by_aggregation
    total = by_aggregation[TOTAL, ""].total(*watched.monitor.evaluation.windows[-1].recent)[:, 0].sum()
    log.execute(
        "INSERT INTO predictions (id, created_at, approved) SELECT id, now(), true FROM coming_predictions LIMIT 1"
    )
    daemon = Exporter("run", "-c", log.config(folder, {"m": model()}))
    began = time.perf_counter()
    with daemon:
        wanted = 'fairness_predictions{model="m",window="30d",attribute="sex",group="(missing)"} 1\n'
        wait_until(lambda: wanted in daemon.get("/metrics"), what="the new row")
        seconds = time.perf_counter() - began
        shown = sum(s.value for s in daemon.scrape().select("fairness_predictions", window="30d", attribute="sex"))
        assert 0.99 * total < shown <= total + 1
        return seconds, peak_megabytes(daemon.process.pid)


def simulate(server: Postgres, folder: Path, rows: int, shape: str) -> None:
    """Times the refreshes of one whole cycle of the sweep, on a simulated clock."""
    start = time.time() - (_CYCLE + 5) * 60
    ids = "integer" if shape == "duplicates" else shape
    log = Log(server.create_database(), rows, start, ids, shape == "duplicates", minutes_to_come=_CYCLE + 10).build()
    query = best_query(log)
    watched = {path: Watched(log.url, model(inserted_at=on), folder / path, start) for path, on in _PATHS.items()}
    loads = {path: one.refresh(start) for path, one in watched.items()}
    costs = {path: [] for path in _PATHS}
    for minute in range(1, _CYCLE + 1):
        log.arrive(start + 60 * minute)
        for path, one in watched.items():
            costs[path].append(one.refresh(start + 60 * minute))
    row(f"{rows:,} rows, {shape}", "seconds", "the query ÷ this")
    row("the best hand-written query", query, 1)
    for path in _PATHS:
        assert watched[path].monitor.count_cache.whole_recount_at > start, "the sweep was left out"
        figures = {
            "mean of the first 15 refreshes": mean(costs[path][:15]),
            "mean of a whole cycle": mean(costs[path]),
            "median refresh": median(costs[path]),
            "longest refresh": max(costs[path]),
            "first load": loads[path],
        }
        for name, seconds in figures.items():
            row(f"{name}, {path}", seconds, query / seconds)
        row(f"equal to a full count, {path}", is_exact(log, watched[path]), "")
    seconds, megabytes = restart(log, watched["with inserted_at"], folder / "with inserted_at")
    row(f"restart to first correct scrape ({megabytes:.0f} MB)", seconds, query / seconds)


def on_the_real_clock(server: Postgres, folder: Path, rows: int) -> None:
    """Reads the first 15 refreshes of four daemons from their own gauge, while rows arrive every five seconds."""
    logs = {ids: Log(server.create_database(), rows, time.time(), ids).build() for ids in ("integer", "uuid")}
    queries = {ids: best_query(log) for ids, log in logs.items()}
    daemons, durations = {}, defaultdict(dict)  # each daemon's by the time of the refresh

    def watch() -> None:
        time.sleep(5)
        for log in logs.values():
            log.arrive(time.time())
        for key, daemon in daemons.items():
            scrape = daemon.scrape()
            for began in scrape.select("fairness_last_refresh_timestamp_seconds"):
                durations[key][began.value] = scrape.value("fairness_refresh_duration_seconds")

    with ExitStack() as stack:
        for ids, path in product(logs, _PATHS):
            config = logs[ids].config(folder / ids / path, {"m": model(inserted_at=_PATHS[path])})
            daemons[ids, path] = stack.enter_context(Exporter("run", "-c", config))
            while not durations[ids, path]:
                watch()
        while min(map(len, durations.values())) <= 15:
            watch()
        row(f"{rows:,} rows", "query", "mean of the first 15 refreshes", "the query ÷ this", "peak MB")
        for (ids, path), daemon in daemons.items():
            seconds = mean([*durations[ids, path].values()][1:16])
            row(f"{ids}, {path}", queries[ids], seconds, queries[ids] / seconds, peak_megabytes(daemon.process.pid))


def main(rows: int = 10_000_000, shape: str = "integer") -> None:
    with Postgres(SERVER_SETTINGS) as server, tempfile.TemporaryDirectory() as name:
        if shape == "clock":
            on_the_real_clock(server, Path(name), rows)
        else:
            simulate(server, Path(name), rows, shape)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:])

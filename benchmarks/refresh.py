"""Refreshes against re-running the best hand-written query: python -m benchmarks.refresh [ROWS [text|duplicates]]"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from statistics import mean

from benchmarks.log import DAY, SERVER_SETTINGS, Log, model
from benchmarks.measuring import Watched, peak_megabytes, row, timed
from exporter.core.counts import CONFLICT, TOTAL, UNKNOWN, Aggregation, AggregationKind
from tests.servers import Exporter, Postgres, wait_until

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
    resolved = _LATEST if watched.monitor.resolved.model.outcomes.inserted_at else _UNORDERED
    full = log.execute("SET work_mem = '1GB'", counting(log, "floor(date_part('epoch', created_at) / 3600)", resolved))
    truth = Counter({(b, f"{race} & {sex}", p, UNKNOWN if y is None else y): n for b, race, sex, p, y, n in full})
    counts = watched.monitor.count_cache.counts.by_aggregation[Aggregation(AggregationKind.OUTCOMES, "race & sex"), ""]
    cells = (counts.cells[index] for index in counts.cell)
    entries = zip(counts.bucket.tolist(), cells, counts.values[:, 0].tolist(), strict=True)
    return truth == Counter({(b, cell.group, cell.prediction, cell.outcome): n for b, cell, n in entries})


def restart(log: Log, watched: Watched, folder: Path) -> tuple[float, float]:
    """Returns the seconds from a start to a scrape that shows a row written meanwhile, and the peak megabytes."""
    watched.refresh(time.time())
    watched.monitor.retire()
    by_aggregation = watched.monitor.count_cache.counts.by_aggregation
    total = by_aggregation[TOTAL, ""].values[:, 0].sum()
    log.execute("INSERT INTO predictions (id, created_at, approved) VALUES ('0', now(), true)")
    daemon = Exporter("run", "-c", log.config(folder, {"m": model()}))
    began = time.perf_counter()
    with daemon:
        wanted = 'fairness_predictions{model="m",window="30d",attribute="sex",group="(missing)"} 1\n'
        wait_until(lambda: wanted in daemon.get("/metrics"), what="the new row")
        seconds = time.perf_counter() - began
        shown = sum(s.value for s in daemon.scrape().select("fairness_predictions", window="30d", attribute="sex"))
        assert 0.99 * total < shown <= total + 1
        return seconds, peak_megabytes(daemon.process.pid)


def main(rows: int = 10_000_000, shape: str = "") -> None:
    with Postgres(SERVER_SETTINGS) as server, tempfile.TemporaryDirectory() as name:
        start, folder = time.time() - 130 * 60, Path(name)
        log = Log(
            server.create_database(), rows, start, text_ids=shape == "text", duplicates=shape == "duplicates"
        ).build()
        query = best_query(log)
        paths = {"with inserted_at": True, "without": False}
        watched = {path: Watched(log.url, model(inserted_at=on), folder / path, start) for path, on in paths.items()}
        loads = {path: one.refresh(start) for path, one in watched.items()}
        costs = {path: [] for path in paths}
        for minute in range(1, 61):
            log.arrive(start + 60 * minute)
            for path, one in watched.items():
                costs[path].append(one.refresh(start + 60 * minute))
        row(f"{rows:,} rows {shape}", "seconds", "the query ÷ this")
        row("the best hand-written query", query, 1)
        for path in paths:
            row(f"mean refresh {path}", mean(costs[path]), query / mean(costs[path]))
            row(f"longest refresh {path}", max(costs[path]), query / max(costs[path]))
            row(f"first load {path}", loads[path], query / loads[path])
        # Writes have stopped. New outcomes settle in five minutes on the fast path, and within a sweep without it.
        for path, minutes in (("with inserted_at", 6), ("without", 60)):
            for minute in range(61, 61 + minutes):
                watched[path].refresh(start + 60 * minute)
            row(f"equal to a full count, {path}", is_exact(log, watched[path]), "")
        seconds, megabytes = restart(log, watched["with inserted_at"], folder / "with inserted_at")
        row(f"restart to first correct scrape ({megabytes:.0f} MB)", seconds, query / seconds)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:])

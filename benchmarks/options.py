"""What each option adds to a refresh, and what segments add in the database: python -m benchmarks.options [ROWS]"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

from benchmarks.log import DAY, SERVER_SETTINGS, Log, model
from benchmarks.measuring import Watched, row, timed
from exporter.core.durations import format_instant
from exporter.source.connection import Session
from exporter.source.features import feature_interval
from tests.servers import Postgres


def options(start: float) -> dict[str, dict]:
    baseline = {"since": format_instant(start - 30 * DAY), "until": format_instant(start - 23 * DAY)}
    return {
        "none": model(),
        "population": model(attributes={"sex": {"population": {"female": 0.5, "male": 0.5}}, "race": {}}),
        "features (three)": model(features=["income", "age", "postcode"]),
        "baseline": model(baseline=baseline),
        "decision": model(predictions={"decision": "decision"}),
        "version": model(predictions={"version": "version"}),
        "score": model(predictions={"score": "score"}),
        "sample_rate": model(predictions={"sample_rate": {"negative": 0.1}}),
        "control (ten strata)": model(control="region"),
        "split_by (40 segments)": model(split_by="customer"),
        "100 groups": model(attributes=["sex", "race", "postcode"]),
    }


class DatabaseClock:
    """Adds up the time that statements take."""

    def __init__(self) -> None:
        self.seconds, rows = 0.0, Session.rows

        def clocked(session: Session, sql: str) -> list:
            found = []
            self.seconds += timed(lambda: found.extend(rows(session, sql)))
            return found

        Session.rows = clocked


def main(rows: int = 10_000_000) -> None:
    clock, start = DatabaseClock(), time.time()
    with Postgres(SERVER_SETTINGS) as server, tempfile.TemporaryDirectory() as folder:
        log = Log(server.create_database(), rows, start, wide=True).build()
        watched = {
            n: Watched(log.url, m, Path(folder, str(i)), start) for i, (n, m) in enumerate(options(start).items())
        }
        Watched(log.url, model(), Path(folder, "cold"), start).refresh(start)  # or the first would fill the cache
        loads, slow = {}, {}
        for name, one in watched.items():
            clock.seconds = 0
            one.refresh(start)
            loads[name] = clock.seconds
            # Features and the baseline are counted once in many refreshes, so each bears a share of that.
            share = 60 / feature_interval(one.monitor.resolved.model)
            slow[name] = share * timed(lambda monitor=one.monitor: monitor._with_feature_counts(monitor.count_cache))
        costs = {name: [] for name in watched}
        for minute in range(1, 61):
            log.arrive(start + 60 * minute)
            for name, one in watched.items():
                clock.seconds = 0
                costs[name].append((one.refresh(start + 60 * minute) + slow[name], clock.seconds + slow[name]))
    means = {name: [*map(mean, zip(*pairs, strict=True)), loads[name]] for name, pairs in costs.items()}
    row(f"{rows:,} rows", "mean refresh, ms", "÷ none", "its database time ÷ none", "first load's ÷ none")
    for name, figures in means.items():
        row(name, round(1000 * figures[0]), *(own / plain for own, plain in zip(figures, means["none"], strict=True)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

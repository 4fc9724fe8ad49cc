"""What each option adds to the refreshes of twelve hours: python -m benchmarks.options [ROWS [OPTION ...]]"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

from benchmarks.log import DAY, SERVER_SETTINGS, Log, model
from benchmarks.measuring import Watched, row
from exporter.core.durations import format_instant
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
        "person (330,000 people)": model(predictions={"person": "person"}),
        "person (none repeats)": model(predictions={"person": "id"}),
        "control (ten strata)": model(control="region"),
        "split_by (40 segments)": model(split_by="customer"),
        "100 groups": model(attributes=["sex", "race", "postcode"]),
    }


def main(rows: int = 10_000_000, *names: str) -> None:
    start, cycle = time.time(), 720  # refreshes in the default `recount_every`
    chosen = {
        name: each for name, each in options(start).items() if name == "none" or not names or name.startswith(names)
    }
    with Postgres(SERVER_SETTINGS) as server, tempfile.TemporaryDirectory() as folder:
        log = Log(server.create_database(), rows, start, wide=True, minutes_to_come=cycle).build()
        watched = {n: Watched(log.url, m, Path(folder, str(i)), start) for i, (n, m) in enumerate(chosen.items())}
        log.execute("SELECT count(*) FROM predictions", "SELECT count(*) FROM outcomes")  # fills the cache
        costs = {name: [one.refresh(start)] for name, one in watched.items()}
        for minute in range(1, cycle + 1):
            log.arrive(start + 60 * minute)
            for name, one in watched.items():
                costs[name].append(one.refresh(start + 60 * minute))
    figures = {name: (mean(each[1:]), mean(each[1:61]), each[0]) for name, each in costs.items()}
    row(f"{rows:,} rows", "mean refresh, ms", "÷ none", "in the first hour ÷ none", "first load ÷ none")
    for name, own in figures.items():
        row(name, round(1000 * own[0]), *(each / plain for each, plain in zip(own, figures["none"], strict=True)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:2]), *sys.argv[2:])

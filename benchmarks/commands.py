"""Every command and page, on logs of several sizes and shapes: python -m benchmarks.commands [ROWS ...]"""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.log import DAY, SERVER_SETTINGS, Log, model
from benchmarks.measuring import COMMAND, peak_megabytes, row, run, timed
from exporter.core.durations import format_instant
from tests.servers import Exporter, Postgres

SHAPES = {
    "usual": {"m": model(retrain={"trigger": "manual", "features": ["income", "age", "region"]})},
    "100 groups": {"m": model(attributes=["sex", "race", "postcode"])},
    "365d window": {"m": model(windows=["7d", "365d"])},
    "query source": {"m": model(predictions={"table": None, "query": "SELECT * FROM predictions WHERE age >= 18"})},
    "40 segments": {"m": model(split_by="customer")},
    "50 models": {f"m{i}": model(predictions={"where": f"id % 50 = {i}"}) for i in range(50)},
}


def figure(*arguments: object) -> str:
    done = run(*COMMAND, *arguments)
    return f"{done.seconds:.2f} s, {done.megabytes:.0f} MB"


def daemon_figures(config: Path, models: int) -> list[str]:
    began = time.perf_counter()
    with Exporter("run", "-c", config) as daemon:
        while daemon.get("/metrics").count("\nfairness_up{") < models:
            time.sleep(0.1)
        loaded = time.perf_counter() - began
        pages = [timed(lambda path=path: daemon.get(path)) for path in ("/metrics", "/")]
        memory = peak_megabytes(daemon.process.pid)
    return [f"{loaded:.1f} s, {memory:.0f} MB", *(f"{1000 * seconds:.0f} ms" for seconds in pages)]


def shape_figures(shape: str, config: Path, models: int) -> None:
    row(shape, figure("check", "-c", config), figure("audit", "-c", config), *daemon_figures(config, models))


def main(*sizes: int) -> None:
    with Postgres(SERVER_SETTINGS) as server, tempfile.TemporaryDirectory() as name:
        row("--help", min(figure("--help") for _ in range(5)))
        row("dashboards", figure("dashboards", Path(name, "dashboards")))
        for rows in sizes or (100_000, 10_000_000):
            log = Log(server.create_database(), rows, time.time(), wide=True, minutes_to_come=0).build()
            row(f"{rows:,} rows", "check", "audit", "run, to first load", "/metrics", "/")
            for shape, models in SHAPES.items():
                shape_figures(shape, log.config(Path(name, f"{rows} {shape}"), models), len(models))
            texts = Log(server.create_database(), rows, time.time(), ids="text", minutes_to_come=0).build()
            shape_figures("text ids", texts.config(Path(name, f"{rows} text ids"), {"m": model()}), 1)
            usual = ("-c", Path(name, f"{rows} usual", "fairness.yaml"))
            row("init", figure("init", log.url, "--table", "predictions"))
            row("run --once", figure("run", "--once", *usual))
            row("audit --format html", figure("audit", "--format", "html", *usual))
            row("backfill, a week", figure("backfill", "--since", format_instant(log.end - 7 * DAY), *usual))
            row("retrain", figure("retrain", "m", *usual))
            row("jobs", figure("jobs", *usual))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

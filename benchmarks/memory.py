"""The daemon's memory: python -m benchmarks.memory [ROWS ...]"""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.log import SERVER_SETTINGS, SIX_ATTRIBUTES, Log, model
from benchmarks.measuring import peak_megabytes, row, run
from tests.servers import Exporter, Postgres

# Refreshes a minute apart on a fast clock, in a process that has imported all that the daemon does.
_LONG_RUN = """
import os, pathlib, sys
import exporter.daemon.service
from benchmarks.log import Log, model
from benchmarks.measuring import Watched, peak_megabytes

url, start, folder = sys.argv[1], float(sys.argv[2]), pathlib.Path(sys.argv[3])
log, watched = Log(url, 0, start), Watched(url, model(), folder, start)
for minute in range(2501):
    if minute % 5 == 0:
        log.arrive(start + 60 * minute)
    watched.refresh(start + 60 * minute)
    if minute % 500 == 0:
        print(round(peak_megabytes(os.getpid(), "VmRSS"), 1))
"""


def daemon_peak(log: Log, folder: Path, models: dict[str, dict]) -> int:
    """Returns the daemon's peak megabytes through the first load and a few refreshes."""
    with Exporter("run", "-c", log.config(folder, models, interval="5s")) as daemon:
        while daemon.get("/metrics").count("\nfairness_up{") < len(models):
            time.sleep(0.2)
        time.sleep(11)
        assert {sample.value for sample in daemon.scrape().select("fairness_up")} == {1}, daemon.log
        return round(peak_megabytes(daemon.process.pid))


def main(*sizes: int) -> None:
    row("daemon", "peak MB")
    with Postgres(SERVER_SETTINGS) as server, tempfile.TemporaryDirectory() as name:
        for rows in sizes or (1_000_000, 10_000_000):
            folder = Path(name, str(rows))
            log = Log(server.create_database(), rows, time.time(), wide=True, minutes_to_come=0).build()
            row(f"{rows:,} rows", daemon_peak(log, folder / "two", {"m": model()}))
            row(f"{rows:,} rows, six attributes", daemon_peak(log, folder / "six", {"m": model(**SIX_ATTRIBUTES)}))
        log = Log(server.create_database(), 1_000_000, time.time() - 2500 * 60, minutes_to_come=2500).build()
        results = run(sys.executable, "-c", _LONG_RUN, log.url, log.end, name).output.split()
        row("1,000,000 rows, every 500 of 2,500 refreshes", ", ".join(results))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

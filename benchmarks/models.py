"""The daemon's first load of 50 models on one table, beside that of one: python -m benchmarks.models [ROWS]"""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.commands import SHAPES, daemon_figures
from benchmarks.log import SERVER_SETTINGS, Log, model
from benchmarks.measuring import row
from tests.servers import Postgres


def main(rows: int = 10_000_000) -> None:
    with Postgres(SERVER_SETTINGS) as server, tempfile.TemporaryDirectory() as folder:
        log = Log(server.create_database(), rows, time.time(), minutes_to_come=0).build()
        row(f"{rows:,} rows", "run, to first load")
        # The first run fills the database's cache.
        for name, models in {"cold": {"m": model()}, "one model": {"m": model()}, "50": SHAPES["50 models"]}.items():
            row(name, daemon_figures(log.config(Path(folder, name), models), len(models))[0])


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

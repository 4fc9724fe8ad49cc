"""The clocks, memory measurements and monitors that the benchmarks share."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from exporter.config.load import parse_config
from exporter.config.resolve import resolve_models
from exporter.daemon.monitor import Monitor
from exporter.daemon.publisher import Publisher
from exporter.source.connection import open_sources
from exporter.state.database import StateDatabase

COMMAND = (sys.executable, "-m", "exporter")

# A child's peak memory starts at its parent's, so commands are started from a small process that reports on them.
_LAUNCHER = """
import os, subprocess, sys, time
began = time.perf_counter()
_, status, usage = os.wait4(subprocess.Popen(sys.argv[1:]).pid, 0)
print(time.perf_counter() - began, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status), file=sys.stderr)
"""


class Run(NamedTuple):
    seconds: float
    megabytes: float  # peak resident memory
    output: str


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def run(*command: object) -> Run:
    """Runs and measures a whole process, start-up included. Exit statuses 1 and 3 are results, not failures."""
    arguments = [sys.executable, "-c", _LAUNCHER, *map(str, command)]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True, env=os.environ | {"LISTEN": "0"})
    seconds, megabytes, status = done.stderr.splitlines()[-1].split()
    if status not in ("0", "1", "3") or "Traceback" in done.stderr:
        raise RuntimeError(done.stderr)
    return Run(float(seconds), float(megabytes), done.stdout)


def peak_megabytes(pid: int, field: str = "VmHWM") -> float:
    lines = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(lines[field].split()[0]) / 1024


class Watched:
    """This is the daemon's own monitor, with its state and exposition, on a clock that the benchmark sets."""

    def __init__(self, url: str, model: dict, folder: Path, now: float) -> None:
        config = parse_config({"sources": {"log": {"url": url}}, "models": {"m": model}}, folder)
        self.now, self.publisher = now, Publisher()
        self.database = open_sources(config)["m"]
        state = StateDatabase(config.state.get_secret_value(), folder)
        self.monitor = Monitor(
            resolve_models(config)["m"], self.database, self.publisher, config.interval, state, lambda: self.now
        )
        self.monitor.restore()

    def refresh(self, now: float) -> float:
        """Returns the seconds of a whole refresh: queries, statistics, saving and rendering."""
        self.now = now
        seconds = timed(lambda: (self.monitor.refresh(), self.publisher.exposition()))
        if self.monitor.health.error:
            raise RuntimeError(self.monitor.health.error)
        return seconds


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |", flush=True
    )

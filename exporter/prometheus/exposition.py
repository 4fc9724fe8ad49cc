"""Samples as text: Prometheus's format for a scrape, and OpenMetrics for a backfill, which promtool loads.

The text is written here and not by prometheus-client, because a large exposition is much quicker to render in bulk.
"""

import sqlite3
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from itertools import chain, groupby
from operator import itemgetter
from typing import BinaryIO

from exporter.alarms.evaluation import Evaluation
from exporter.core.errors import ExporterError
from exporter.prometheus.gauges import HELP, PREFIX, MetricFamily, Samples, evaluation_samples

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_NUMBER_FORMAT = "%.15g"

Rendered = dict[str, bytes]  # Each gauge's lines, by its name.

_POINTS_IN_MEMORY = 250_000


def render(samples: Samples) -> Rendered:
    """Returns the lines of these samples, which can be kept and joined with others for each scrape."""
    return Renderer().render(samples)


class Renderer:
    """A renderer renders one set of samples after another, and reuses the lines of each gauge that has not changed."""

    def __init__(self) -> None:
        self._last: dict[str, tuple[MetricFamily, bytes]] = {}  # By the gauge's name.

    def render(self, samples: Samples) -> Rendered:
        """Returns the lines of these samples, which must not be added to afterwards."""
        self._last = {name: (family, self._lines(name, family)) for name, family in samples.items()}
        return {name: lines for name, (_, lines) in self._last.items() if lines}

    def _lines(self, name: str, family: MetricFamily) -> bytes:
        if name in self._last:
            last_family, lines = self._last[name]
            if family.same_as(last_family):
                return lines
        labels, values = family.present()
        if not labels:
            return b""
        # One formatting operation for the whole family is much quicker than one for each line.
        braces = "{%s}" if labels[0] else "%s"
        template = f"{PREFIX}{name}{braces} {_NUMBER_FORMAT}\n" * len(labels)
        fields = tuple(chain.from_iterable(zip(labels, values, strict=True)))
        return (template % fields).encode(errors="replace")


def join(pieces: Iterable[Rendered]) -> bytes:
    """Returns the exposition. The format wants all of a gauge's lines together, whichever model they are from."""
    families: dict[str, list[bytes]] = {}
    for piece in pieces:
        for name, lines in piece.items():
            families.setdefault(name, []).append(lines)
    return b"".join(part for name in sorted(families) for part in (_header(name).encode(), *families[name]))


def _header(name: str) -> str:
    return f"# HELP {PREFIX}{name} {HELP[name]}\n# TYPE {PREFIX}{name} gauge\n"


def write_openmetrics(
    history: Iterable[tuple[Evaluation, list[int]]], target: Mapping[str, str], output: BinaryIO
) -> None:
    """Writes each evaluation's samples at each of its times. Nothing is written unless the whole replay works.

    `target` holds the labels that a scrape would add.
    """
    try:
        with closing(sqlite3.connect("")) as database:
            spool = _Spool(database)
            for evaluation, times in history:
                spool.add(evaluation_samples(evaluation, target), times)
            output.writelines(spool.text())
    except sqlite3.OperationalError as error:
        raise ExporterError(
            f"the temporary file of samples failed: {error}; set TMPDIR to a folder with room"
        ) from None


class _Spool:
    """Sorts samples in a temporary file, since they arrive by time and OpenMetrics wants them by series."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        # By gauge and labels, the points that are not yet in the file: a value, its time, the next value, and so on.
        self._held: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        self._points_held = 0
        database.execute("CREATE TABLE runs (name, labels, points)")
        database.execute("CREATE INDEX by_series ON runs (name, labels)")

    def add(self, samples: Samples, times: list[int]) -> None:
        present = [(name, *family.present()) for name, family in samples.items()]
        for time in times:
            for name, labels, values in present:
                held = self._held[name]
                for text, value in zip(labels, values, strict=True):
                    held[text] += value, time
                self._points_held += len(values)
            if self._points_held > _POINTS_IN_MEMORY:
                self._flush()

    def _flush(self) -> None:
        """Moves the points in memory to the file, as one run of lines for each series."""
        line = f"{_NUMBER_FORMAT} %d\n".encode()
        runs = (
            (name, labels.encode(errors="replace"), (line * (len(points) // 2)) % tuple(points))
            for name, held in self._held.items()
            for labels, points in held.items()
        )
        self._database.executemany("INSERT INTO runs VALUES (?, ?, ?)", runs)
        self._held.clear()
        self._points_held = 0

    def text(self) -> Iterator[bytes]:
        """Yields the whole OpenMetrics document in parts."""
        self._flush()
        runs = self._database.execute("SELECT name, labels, points FROM runs ORDER BY name, labels, rowid")
        for name, family in groupby(runs, itemgetter(0)):
            yield _header(name).encode()
            for _, labels, points in family:
                series = b"%s{%s} " % ((PREFIX + name).encode(), labels)
                yield series + series.join(points.splitlines(keepends=True))
        yield b"# EOF\n"

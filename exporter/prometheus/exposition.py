"""Prometheus's text format, in pieces that are rendered once and joined for a scrape.

A history of snapshots in the OpenMetrics format, which promtool turns into blocks.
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
from exporter.prometheus.gauges import HELP, PREFIX, Samples, of_evaluation

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
NUMBER = "%.15g"

Rendered = dict[str, bytes]  # each gauge's lines

_POINTS_IN_MEMORY = 250_000


def header(name: str) -> str:
    return f"# HELP {PREFIX}{name} {HELP[name]}\n# TYPE {PREFIX}{name} gauge\n"


def render(samples: Samples) -> Rendered:
    rendered = {}
    for name, family in samples.items():
        labels, values = family.present()
        if labels:
            line = PREFIX + name + ("{%s} " if labels[0] else "%s ") + NUMBER + "\n"
            fields = tuple(chain.from_iterable(zip(labels, values, strict=True)))
            rendered[name] = (line * len(labels) % fields).encode(errors="replace")
    return rendered


def join(pieces: Iterable[Rendered]) -> bytes:
    """The format wants all of a gauge's lines together, whichever model they are from."""
    families: dict[str, list[bytes]] = {}
    for piece in pieces:
        for name, lines in piece.items():
            families.setdefault(name, []).append(lines)
    return b"".join(part for name in sorted(families) for part in (header(name).encode(), *families[name]))


class _Spool:
    """Samples arrive by time, and OpenMetrics wants them by series. A temporary file turns them round."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database
        self._held: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))  # values and times
        self._points = 0
        database.execute("CREATE TABLE runs (name, labels, points)")
        database.execute("CREATE INDEX by_series ON runs (name, labels)")

    def add(self, samples: Samples, times: list[int]) -> None:
        present = [(name, *family.present()) for name, family in samples.items()]
        for time in times:
            for name, labels, values in present:
                held = self._held[name]
                for text, value in zip(labels, values, strict=True):
                    held[text] += value, time
                self._points += len(values)
            if self._points > _POINTS_IN_MEMORY:
                self._flush()

    def _flush(self) -> None:
        runs = (
            (name, labels.encode(errors="replace"), f"{NUMBER} %d\n".encode() * (len(points) // 2) % tuple(points))
            for name, held in self._held.items()
            for labels, points in held.items()
        )
        self._database.executemany("INSERT INTO runs VALUES (?, ?, ?)", runs)
        self._held.clear()
        self._points = 0

    def text(self) -> Iterator[bytes]:
        self._flush()
        runs = self._database.execute("SELECT name, labels, points FROM runs ORDER BY name, labels, rowid")
        for name, family in groupby(runs, itemgetter(0)):
            yield header(name).encode()
            for _, labels, points in family:
                opening = b"%s{%s} " % ((PREFIX + name).encode(), labels)
                yield opening + opening.join(points.splitlines(keepends=True))
        yield b"# EOF\n"


def write_openmetrics(
    history: Iterable[tuple[Evaluation, list[int]]], target: Mapping[str, str], output: BinaryIO
) -> None:
    """`target` holds the labels that a scrape would add. Nothing is written unless the whole replay works."""
    try:
        with closing(sqlite3.connect("")) as database:
            spool = _Spool(database)
            for evaluation, times in history:
                spool.add(of_evaluation(evaluation, target), times)
            output.writelines(spool.text())
    except sqlite3.OperationalError as error:
        raise ExporterError(
            f"the temporary file of samples failed: {error}; set TMPDIR to a folder with room"
        ) from None

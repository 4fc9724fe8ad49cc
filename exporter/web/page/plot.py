"""A series as the coordinates of an SVG drawing."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from typing import ClassVar, NamedTuple

import numpy as np

from exporter.drift.rules import Rule
from exporter.durations import DAY, HOUR, MINUTE
from exporter.tallies import Floats
from exporter.web.page.series import Series
from exporter.web.page.wording import round_number

_TIME_STEPS = (
    *(n * unit for unit in (1, MINUTE) for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 4, 7, 14, 28, 56, 91, 182, 365, 730, 1825)),
)


class Tick(NamedTuple):
    at: float
    text: str


class Limit(NamedTuple):
    at: float
    text: str
    is_floor: bool


class Trace(NamedTuple):
    """SVG path data."""

    line: str
    band: str


@dataclass(frozen=True)
class Plot:
    WIDTH: ClassVar = 360
    HEIGHT: ClassVar = 190
    LEFT: ClassVar = 44
    RIGHT: ClassVar = 352
    TOP: ClassVar = 6
    BOTTOM: ClassVar = 170

    traces: list[Trace]
    limits: list[Limit]
    values: list[Tick]
    times: list[Tick]
    breaches: list[float]


def plot(series: Series, rule: Rule, breaches: Iterable[float]) -> Plot:
    low, high = _range(series, list(rule.limits.values()))
    last = float(series.times[-1])
    first = min(float(series.times[0]), last - series.span)

    def x(time: float | Floats) -> Floats:
        return np.round(np.interp(time, (first, last), (Plot.LEFT, Plot.RIGHT)), 1)

    def y(value: float | Floats) -> Floats:
        return np.round(np.interp(value, (low, high), (Plot.BOTTOM, Plot.TOP)), 1)

    return Plot(
        traces=[
            _trace(x(series.times), y(value), y(lower), y(upper))
            for value, lower, upper in zip(series.value.T, series.lower.T, series.upper.T, strict=True)
        ],
        limits=[Limit(float(y(at)), round_number(rule.metric, at), side == "min") for side, at in rule.limits.items()],
        values=[Tick(float(y(at)), round_number(rule.metric, at)) for at in _round_values(low, high)],
        times=[Tick(float(x(at)), text) for at, text in _round_times(first, last)],
        breaches=sorted({float(x(at)) for at in breaches if at >= first}),
    )


def _range(series: Series, limits: Sequence[float]) -> tuple[float, float]:
    """The lines and the limits, and as much of the bands as does not flatten them."""
    lines = np.append(series.value[np.isfinite(series.value)], limits)
    everything = np.concatenate([lines, series.lower.ravel(), series.upper.ravel()])
    spread = float(np.ptp(lines)) or abs(limits[0]) or 1
    low = max(float(np.nanmin(everything)), lines.min() - spread / 2)
    high = min(float(np.nanmax(everything)), lines.max() + spread / 2)
    room = spread / 6  # for a limit's label
    return min(low, lines.min() - room), max(high, lines.max() + room)


def _multiples(step: float, low: float, high: float) -> list[float]:
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _round_values(low: float, high: float) -> list[float]:
    unit = 10.0 ** math.floor(math.log10((high - low) / 6))
    return _multiples(next(unit * n for n in (1, 2, 5, 10, 20) if (high - low) / (unit * n) <= 6), low, high)


def _round_times(first: float, last: float) -> Iterator[tuple[float, str]]:
    step = next((step for step in _TIME_STEPS if (last - first) / step <= 4.5), _TIME_STEPS[-1])
    pattern = "%H:%M:%S" if step < MINUTE else "%H:%M" if step < DAY else "%b %d" if step < 56 * DAY else "%Y-%m-%d"
    for at in _multiples(step, first, last - (last - first) / 16):  # a later label would run off the edge
        yield at, datetime.fromtimestamp(at, UTC).strftime(pattern)


def _trace(x: Floats, value: Floats, lower: Floats, upper: Floats) -> Trace:
    """A withheld point leaves a gap. `h0` draws a point that stands alone as a dot."""

    def points(y: Floats, indices: Iterable[int]) -> str:
        return " ".join(f"{x[i]:g},{y[i]:g}" for i in indices)

    def runs(y: Floats) -> list[list[int]]:
        return [list(run) for known, run in groupby(range(len(x)), lambda i: bool(np.isfinite(y[i]))) if known]

    return Trace(
        "".join(f"M{points(value, run)}h0" for run in runs(value)),
        "".join(f"M{points(upper, run)} {points(lower, reversed(run))}z" for run in runs(value + lower + upper)),
    )

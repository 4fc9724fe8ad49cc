"""A metric over time, worked out from the retained counts when somebody looks.

A series as the coordinates of an SVG drawing.

The chart of one rule on one attribute.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import groupby
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from exporter.alarms.evaluation import Evaluation
from exporter.alarms.history import span_of
from exporter.alarms.rules import Rule, Verdict
from exporter.core.counts import BucketCounts, Floats
from exporter.core.durations import DAY, HOUR, MINUTE
from exporter.metrics.attribute_counts import CountsView
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.guards import Guards
from exporter.metrics.metric_kinds import GroupMetric
from exporter.metrics.spec import closed_windows
from exporter.report.status import RuleStatus, Status
from exporter.report.wording import definition, length, round_number, title

_PERIODS = 60
_FEWEST_PERIODS = 6
_MAX_PAIRS = 1_000_000  # a comparison holds every pair of groups, in every stratum, for each period
_STEADY_ROWS = 1000  # behind a point, where the traffic allows

_TIME_STEPS = (
    *(n * unit for unit in (1, MINUTE) for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 4, 7, 14, 28, 56, 91, 182, 365, 730, 1825)),
)

MAX_LINES = 4
_MAX_BANDS = 2  # more would blur into one, so then only the worst group has its band
_COLORS = 6  # in the style sheet


@dataclass(frozen=True)
class ChartData:
    """Arrays are [point, group], and NaN where withheld. Each point sums the `span` seconds before its time."""

    times: Floats
    span: float
    value: Floats
    lower: Floats
    upper: Floats


@np.errstate(all="ignore")  # what is undefined comes out as NaN, and leaves a gap
def chart_data(evaluation: Evaluation, verdict: Verdict, groups: Sequence[int]) -> ChartData | None:
    """Over the longest window. Older counts are not kept, so a point sums a stretch shorter than that."""
    attribute_counts, metric, spec, width = (
        verdict.table.attribute_counts,
        CATALOGUE[verdict.rule.metric],
        evaluation.spec,
        evaluation.width,
    )
    assert attribute_counts is not None
    assert isinstance(metric, GroupMetric)
    windows = (
        closed_windows(spec, width, attribute_counts.counts.closed, evaluation.at)
        if spec.complete_after
        else evaluation.windows
    )
    whole = start, stop = span_of(windows[-1], metric)
    bucket_counts = attribute_counts.bucket_counts()
    if bucket_counts is None or not len(buckets := bucket_counts.bucket[bucket_counts.between(start, stop)]):
        return None
    age = stop - int(buckets[0])
    pairs = len(attribute_counts.groups) ** 2 * max(1, len(attribute_counts.levels(metric.aggregation)))
    step = max(1, round(age / max(_FEWEST_PERIODS, min(_PERIODS, _MAX_PAIRS // pairs))))
    periods = age // step
    rows = verdict.table.results[metric.name].rows
    assert rows is not None
    share = np.clip(_STEADY_ROWS / rows[-1, list(groups)].min(), 1 / 15, 1 / 4)
    run = max(1, min(round(periods * share), spec.windows[verdict.rule.window] // (step * width)))

    def summer(bucket_counts: BucketCounts, _: bool) -> Floats:
        sums = sliding_window_view(bucket_counts.series(stop - periods * step, stop, step), run, axis=0).sum(axis=-1)
        # The guards take the last span for the longest, and hold what it shows against all the others.
        return np.concatenate([sums, bucket_counts.total(*whole)[None]])

    view = CountsView(attribute_counts, summer)
    result = metric.read(view, Guards(view))
    times = np.minimum((stop - step * np.arange(periods - run, -1, -1)) * float(width), evaluation.at)
    value, lower, upper = (values[:-1, list(groups)] for values in (result.value, *result.interval()))
    return ChartData(times, run * step * width, value, lower, upper)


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


def plot(series: ChartData, rule: Rule, breaches: Iterable[float]) -> Plot:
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


def _range(series: ChartData, limits: Sequence[float]) -> tuple[float, float]:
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


@dataclass(frozen=True)
class Chart:
    title: str
    help: str
    level: Status
    caption: str
    plot: Plot | None = None
    legend: tuple[tuple[str, int], ...] = ()  # each trace's group and color
    bands: int = 0


def chart(evaluation: Evaluation, judgement: RuleStatus) -> Chart:
    """Of the groups that stand worst. The reference would be a line at parity."""
    verdict = judgement.verdict
    rule, table = verdict.rule, verdict.table
    heading = (
        title(rule.metric, table.has_direction),
        definition(rule.metric, table.has_direction),
        judgement.standing.level,
    )
    judged = [group for group in judgement.worst_first if verdict.judged[group]]
    compared = [g for g in judged if g != verdict.reference or judgement.levels[g] > Status.WITHIN_LIMITS]
    if not (groups := compared[:MAX_LINES]):
        return Chart(*heading, "No chart: no group can be judged. The table says why.")
    found = chart_data(evaluation, verdict, groups)
    if found is None or not np.isfinite(found.value).any():
        return Chart(*heading, "No chart: stretches shorter than the window hold too few rows.")
    caption = f"Each point covers {length(found.span)}"
    if verdict.reference >= 0:
        assert table.attribute_counts is not None
        best = "the best-off group" if table.has_direction else "the highest"
        caption += f", against {table.attribute_counts.attribute.reference or best}"
    if len(compared) > len(groups):
        caption += f". The worst {len(groups)} of {len(compared)} groups"
    bands = len(groups) if len(groups) <= _MAX_BANDS else 1
    if bands < len(groups):
        caption += f". The band is that of {table.groups[groups[0]]}"
    # A group keeps its color from chart to chart, while there are enough colors.
    colors = groups if max(judged) < _COLORS else range(len(groups))
    legend = tuple((table.groups[group], color) for group, color in zip(groups, colors, strict=True))
    breaches = [judgement.episodes[name].evidence_until for name, _ in legend if name in judgement.episodes]
    return Chart(*heading, caption + ".", plot(found, rule, breaches), legend, bands)

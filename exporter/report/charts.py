"""The status page's chart of one rule on one attribute over time.

The points are worked out from the retained counts when somebody asks for the page, and laid out as SVG coordinates.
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
from exporter.alarms.rules import Rule, Side, Verdict
from exporter.core.counts import BucketCounts, Floats, Ints
from exporter.core.durations import DAY, HOUR, MINUTE
from exporter.metrics.attribute_counts import AttributeCounts, CountsView
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.data_quality_guards import Guards
from exporter.metrics.group_index import SpanSummer
from exporter.metrics.metric_kinds import GroupMetric
from exporter.metrics.spec import Scope, closed_windows
from exporter.metrics.worsening import Worsening
from exporter.report.renaming import compared_from
from exporter.report.status import RuleStatus, Status
from exporter.report.wording import definition, duration, round_number, title

MAX_LINES = 4
_MAX_BANDS = 2  # More would blur into one, so beyond this only the worst group has its band.
_COLORS = 6  # The style sheet has so many.

_MOST_PERIODS = 60
_FEWEST_PERIODS = 6
_MAX_PAIRS = 1_000_000  # A comparison holds every pair of groups, in every stratum, for each period.
_STEADY_ROWS = 1000  # So many rows stand behind a point, where the traffic allows.

_TIME_STEPS = (
    *(n * unit for unit in (1, MINUTE) for n in (1, 2, 5, 10, 15, 30)),
    *(n * HOUR for n in (1, 2, 3, 6, 12)),
    *(n * DAY for n in (1, 2, 4, 7, 14, 28, 56, 91, 182, 365, 730, 1825)),
)


@dataclass(frozen=True)
class ChartData:
    """These are a chart's points. Each is the metric over the `span` seconds before its time.

    `times` is [point]. The other arrays are [point, group], and NaN where a number is withheld.
    """

    times: Floats
    span: float
    value: Floats
    lower: Floats
    upper: Floats


class Tick(NamedTuple):
    """A tick is a labelled mark at one coordinate of an axis."""

    at: float
    text: str


class LimitLine(NamedTuple):
    """This is a rule's limit, or the accepted limit of some groups, drawn as a horizontal line."""

    at: float
    text: str
    is_floor: bool
    is_accepted: bool = False


class Trace(NamedTuple):
    """A trace is one group's line and the band of its interval, both as SVG path data."""

    line: str
    band: str


@dataclass(frozen=True)
class Plot:
    """A plot is everything that a chart draws, in SVG coordinates."""

    WIDTH: ClassVar = 360
    HEIGHT: ClassVar = 190
    LEFT: ClassVar = 44
    RIGHT: ClassVar = 352
    TOP: ClassVar = 6
    BOTTOM: ClassVar = 170

    traces: list[Trace]
    limits: list[LimitLine]
    value_ticks: list[Tick]
    time_ticks: list[Tick]
    breaches: list[float]  # The x coordinate at which each was confirmed.


@dataclass(frozen=True)
class Chart:
    """A chart is a plot with its heading and caption. Without a plot, the caption says why there is none."""

    title: str
    help: str
    status: Status
    caption: str
    plot: Plot | None = None
    legend: tuple[tuple[str, int], ...] = ()  # Each trace's group and color.
    bands: int = 0  # The first so many traces show their band.


def chart(evaluation: Evaluation, rule_status: RuleStatus) -> Chart:
    """Returns the chart of the groups that do worst on a rule."""
    verdict = rule_status.verdict
    rule, table = verdict.rule, verdict.table
    name, help_text = title(rule.metric, table.has_direction), definition(rule.metric, table.has_direction)
    status = rule_status.summary.status

    judged = [group for group in rule_status.worst_first if verdict.judged[group]]
    # The reference would be a line at parity, so it is left out unless it is in trouble itself.
    compared = [
        group for group in judged if group != verdict.reference or rule_status.statuses[group] > Status.WITHIN_LIMITS
    ]
    drawn = compared[:MAX_LINES]
    if not drawn:
        return Chart(name, help_text, status, "No chart: no group can be judged. The table says why.")
    data = chart_data(evaluation, verdict, drawn)
    if data is None or not np.isfinite(data.value).any():
        return Chart(name, help_text, status, "No chart: stretches shorter than the window hold too few rows.")

    bands = len(drawn) if len(drawn) <= _MAX_BANDS else 1
    caption = f"Each point covers {duration(data.span)}"
    if verdict.reference >= 0:
        assert table.attribute_counts is not None
        best = "the best-off group" if table.has_direction else "the highest"
        caption += f", against {table.attribute_counts.attribute.reference or best}"
    if compared_from(table, rule.metric, evaluation.windows[-1]) is not None:
        caption += ". Predictions before the renaming are left out"
    if isinstance(CATALOGUE[rule.metric], Worsening):
        caption += ". Zero is the baseline, and higher is worse"
    if len(compared) > len(drawn):
        caption += f". The worst {len(drawn)} of {len(compared)} groups"
    if bands < len(drawn):
        caption += f". The band is that of {table.groups[drawn[0]]}"

    # A group keeps its color from chart to chart, while there are enough colors.
    colors = drawn if max(judged) < _COLORS else range(len(drawn))
    legend = tuple((table.groups[group], color) for group, color in zip(drawn, colors, strict=True))
    breaches = [rule_status.episodes[group].evidence_until for group, _ in legend if group in rule_status.episodes]
    plot = _plot(data, rule, _accepted_limits(rule, table.scope, [group for group, _ in legend]), breaches)
    return Chart(name, help_text, status, caption + ".", plot, legend, bands)


def _accepted_limits(rule: Rule, scope: Scope, groups: Iterable[str]) -> dict[tuple[Side, float], list[str]]:
    """Returns each limit that some of these groups have in place of the rule's, with those groups."""
    found: dict[tuple[Side, float], list[str]] = {}
    for group in groups:
        for side, limit in rule.for_group(scope, group).limits.items():
            if limit != rule.limits[side]:
                found.setdefault((side, limit), []).append(group)
    return found


class _PointsView(CountsView):
    """This view's spans are a chart's points. It knows where each ends, so that a vanished group is no reference."""

    def __init__(self, attribute_counts: AttributeCounts, summer: SpanSummer, stops: Ints) -> None:
        super().__init__(attribute_counts, summer)
        self._stops = stops

    def stops(self, *, matured: bool) -> Ints:
        return self._stops


@np.errstate(all="ignore")  # What is undefined comes out as NaN, and leaves a gap.
def chart_data(evaluation: Evaluation, verdict: Verdict, groups: Sequence[int]) -> ChartData | None:
    """Returns a rule's metric over time for the groups with these indices, or None if there are no counts.

    The longest window is cut into periods, and each point is a moving sum over a few of them. Counts from before that
    window are not kept, so a point must cover less than it does. A comparison starts at the last renaming, if any.
    """
    spec, width = evaluation.spec, evaluation.width
    attribute_counts = verdict.table.attribute_counts
    metric = CATALOGUE[verdict.rule.metric]
    assert attribute_counts is not None
    assert isinstance(metric, GroupMetric)
    longest = evaluation.windows[-1]
    if spec.complete_after:
        longest = closed_windows(spec, width, attribute_counts.counts.closed, evaluation.at)[-1]
    start, stop = span_of(longest, metric)
    start = compared_from(verdict.table, metric.name, longest) or start
    bucket_counts = attribute_counts.bucket_counts()
    if bucket_counts is None:
        return None
    buckets = bucket_counts.bucket[bucket_counts.between(start, stop)]
    if len(buckets) == 0:
        return None

    buckets_held = stop - int(buckets[0])
    pairs = len(attribute_counts.groups) ** 2 * max(1, len(attribute_counts.levels(metric.aggregation)))
    periods_wanted = max(_FEWEST_PERIODS, min(_MOST_PERIODS, _MAX_PAIRS // pairs))
    buckets_per_period = max(1, round(buckets_held / periods_wanted))
    periods = buckets_held // buckets_per_period

    rows = verdict.result.rows
    assert rows is not None
    share_per_point = np.clip(_STEADY_ROWS / rows[-1, list(groups)].min(), 1 / 15, 1 / 4)
    periods_in_rule_window = spec.windows[verdict.rule.window] // (buckets_per_period * width)
    periods_per_point = max(1, min(round(periods * share_per_point), periods_in_rule_window))

    def moving_sums(counts: BucketCounts, _matured: bool) -> Floats:
        by_period = counts.series(stop - periods * buckets_per_period, stop, buckets_per_period)
        by_point = sliding_window_view(by_period, periods_per_point, axis=0).sum(axis=-1)
        # The guards take the last span for the longest, and hold what it shows against all the others.
        return np.concatenate([by_point, counts.total(start, stop)[None]])

    end_buckets = stop - buckets_per_period * np.arange(periods - periods_per_point, -1, -1)
    view = _PointsView(attribute_counts, moving_sums, np.append(end_buckets, stop))
    result = metric.compute(view, Guards(view))
    times = np.minimum(end_buckets * float(width), evaluation.at)
    value, lower, upper = (values[:-1, list(groups)] for values in (result.value, *result.interval()))
    return ChartData(times, periods_per_point * buckets_per_period * width, value, lower, upper)


def _plot(
    data: ChartData, rule: Rule, accepted_limits: dict[tuple[Side, float], list[str]], breach_times: Iterable[float]
) -> Plot:
    low, high = _value_range(data, [*rule.limits.values(), *(limit for _, limit in accepted_limits)])
    last = float(data.times[-1])
    first = min(float(data.times[0]), last - data.span)

    def x(time: float | Floats) -> Floats:
        return np.round(np.interp(time, (first, last), (Plot.LEFT, Plot.RIGHT)), 1)

    def y(value: float | Floats) -> Floats:
        return np.round(np.interp(value, (low, high), (Plot.BOTTOM, Plot.TOP)), 1)

    limits = [
        LimitLine(float(y(limit)), f"limit {round_number(rule.metric, limit)}", is_floor=side == "min")
        for side, limit in rule.limits.items()
    ]
    for (side, limit), groups in accepted_limits.items():
        text = f"accepted limit {round_number(rule.metric, limit)} for {', '.join(groups)}"
        limits.append(LimitLine(float(y(limit)), text, is_floor=side == "min", is_accepted=True))
    return Plot(
        traces=[
            _trace(x(data.times), y(value), y(lower), y(upper))
            for value, lower, upper in zip(data.value.T, data.lower.T, data.upper.T, strict=True)
        ],
        limits=limits,
        value_ticks=[Tick(float(y(value)), round_number(rule.metric, value)) for value in _round_values(low, high)],
        time_ticks=[Tick(float(x(time)), text) for time, text in _round_times(first, last)],
        breaches=sorted({float(x(time)) for time in breach_times if time >= first}),
    )


def _value_range(data: ChartData, limits: Sequence[float]) -> tuple[float, float]:
    """Returns a range that holds the lines and the limits, and as much of the bands as does not flatten the lines."""
    lines = np.append(data.value[np.isfinite(data.value)], limits)
    with_bands = np.concatenate([lines, data.lower.ravel(), data.upper.ravel()])
    extent = float(np.ptp(lines)) or abs(limits[0]) or 1
    low = max(float(np.nanmin(with_bands)), lines.min() - extent / 2)
    high = min(float(np.nanmax(with_bands)), lines.max() + extent / 2)
    room_for_label = extent / 6
    return min(low, lines.min() - room_for_label), max(high, lines.max() + room_for_label)


def _round_values(low: float, high: float) -> list[float]:
    """Returns the round values in a range, at the finest step that cuts it into six parts at the most."""
    unit = 10.0 ** math.floor(math.log10((high - low) / 6))
    step = next(unit * n for n in (1, 2, 5, 10, 20) if (high - low) / (unit * n) <= 6)
    return _multiples(step, low, high)


def _round_times(first: float, last: float) -> Iterator[tuple[float, str]]:
    """Yields a few round times in a range, each with its label."""
    step = next((step for step in _TIME_STEPS if (last - first) / step <= 4.5), _TIME_STEPS[-1])
    if step < MINUTE:
        pattern = "%H:%M:%S"
    elif step < DAY:
        pattern = "%H:%M"
    elif step < 56 * DAY:
        pattern = "%b %d"
    else:
        pattern = "%Y-%m-%d"
    latest = last - (last - first) / 16  # A later label would run off the edge.
    for time in _multiples(step, first, latest):
        yield time, datetime.fromtimestamp(time, UTC).strftime(pattern)


def _multiples(step: float, low: float, high: float) -> list[float]:
    return [n * step for n in range(math.ceil(low / step), math.floor(high / step) + 1)]


def _trace(x: Floats, value: Floats, lower: Floats, upper: Floats) -> Trace:
    """Returns the paths through these coordinates, with a gap at each withheld point."""

    def points(y: Floats, indices: Iterable[int]) -> str:
        return " ".join(f"{x[i]:g},{y[i]:g}" for i in indices)

    def unbroken_runs(y: Floats) -> list[list[int]]:
        return [list(run) for known, run in groupby(range(len(x)), lambda i: bool(np.isfinite(y[i]))) if known]

    # `h0` draws a point that stands alone as a dot.
    line = "".join(f"M{points(value, run)}h0" for run in unbroken_runs(value))
    band = "".join(
        f"M{points(upper, run)} {points(lower, reversed(run))}z" for run in unbroken_runs(value + lower + upper)
    )
    return Trace(line, band)

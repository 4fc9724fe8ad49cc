"""One panel's closed buckets, cut into the stretches and periods that the tests read."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from exporter.drift.track import Track
from exporter.fairness.cube import STATES, Cube
from exporter.fairness.estimates import Derived, Mean, Rate
from exporter.fairness.guards import Guards
from exporter.fairness.metric import Comparison, Formula, GroupMetric, Statistic
from exporter.fairness.panel import Panel, View
from exporter.fairness.spec import Window
from exporter.tallies import Bools, Floats, Ints, Kind, Measure, Sheet

_SHORT_LENGTHS = (1, 3, 6, 12, 24, 48, 96)
_WEEK = 168  # doubles from here on
NOISE_PERIODS = 240
TREND_PERIODS = 28
_PERIODS_PER_WINDOW = 30
_MAX_CUBE = 250_000  # numbers; longer series are read a run of periods at a time
_MAX_RUNNING_CUBE = 1_500_000
_MAX_LOOKS = 10_000  # times the groups, taken at once

Series = Callable[[Sheet, int, int, int], Floats]
Found = dict[int, bool]  # a trend test's answer for each group that it could test
# Each test's last inputs and answer. Only a caller whose past counts never change may keep one between steps.
Memo = dict[Hashable, tuple[Hashable, Found]]


def lengths_up_to(longest: int) -> list[int]:
    """The lengths of the scan's stretches, in buckets."""
    ladder = (*_SHORT_LENGTHS, *(_WEEK << doublings for doublings in range(longest.bit_length())))
    return [length for length in ladder if length * 1.2 < longest] + [longest]


def span_of(window: Window, metric: GroupMetric) -> tuple[int, int]:
    return window.matured if metric.reads.matured else window.recent


def formulas_of(metric: GroupMetric) -> tuple[Formula, ...]:
    """What to follow through time, for each part of a metric."""
    if isinstance(metric, Statistic):
        return (metric.of,)
    assert isinstance(metric, Comparison)
    return metric.of


class _Periods(View):
    def stand_in(self, matured: Cube) -> Cube:
        return matured.covering(together=True) if self.spec.representative else matured


@dataclass(frozen=True)
class _RunningCube(Cube):
    """Thousands of overlapping spans. `data` holds the sums from each edge on, so a span's is a difference of two."""

    starts: Ints  # of each span, as the index of an edge
    stops: Ints

    def sum(self, mask: Bools, measure: Measure = Measure.WEIGHT) -> Floats:
        since = super().sum(mask, measure)
        return since.take(self.starts, axis=-2) - since.take(self.stops, axis=-2)

    def covering(self, *, together: bool = False) -> Cube:
        return Cube(self.data[self.starts] - self.data[self.stops], self.measures).covering(together=together)


class _Spans(View):
    """Arrays are [look, span, group]. The spans are of buckets, whether or not they are asked for as matured."""

    def __init__(self, panel: Panel, starts: Ints, stops: Ints) -> None:
        super().__init__(panel, self._since_each_edge)
        self._spans = starts, stops
        self._edges = np.union1d(starts, stops)

    def _since_each_edge(self, sheet: Sheet, _matured: bool) -> Floats:
        sums = sheet.between_edges(np.append(self._edges, self._edges[-1]))
        return sums[::-1].cumsum(axis=0)[::-1]

    def cube(self, kind: Kind, *, matured: bool = False) -> Cube:
        return super().cube(kind)

    def _summed(self, kind: Kind, *, matured: bool) -> Cube:
        since = super()._summed(kind, matured=matured)
        return _RunningCube(since.data, since.measures, *map(self._edges.searchsorted, self._spans))

    def by_class(self) -> Iterator[View]:
        return (_Spans(self.panel.of_class(name), *self._spans) for name in self.panel.classes)


def _periods(panel: Panel, series: Series, start: int, stop: int, step: int) -> View:
    return _Periods(panel, lambda sheet, _: series(sheet, start, stop, step))


def _plain(formula: Formula, view: View) -> Rate | Mean:
    estimate = formula(view)
    return estimate.inner if isinstance(estimate, Derived) else estimate


def _cube_size(panel: Panel, kind: Kind) -> int:
    """The numbers in one span of a cube."""
    return len(panel.groups) * len(panel.spec.measures) * max(1, len(panel.levels(kind))) * STATES**2


def _track(
    panel: Panel,
    periods: Callable[[int, int, int], View],
    formula: Formula,
    kind: Kind,
    start: int,
    stop: int,
    step: int,
) -> Track:
    run = step * max(1, _MAX_CUBE // _cube_size(panel, kind))
    runs = [_plain(formula, periods(at, min(at + run, stop), step)) for at in range(start, stop, run)]
    return Track.of(runs, _plain(formula, periods(start, stop, stop - start)))


class History:
    """Remembers what it has summed, since a panel's rules and signals read the same spans."""

    def __init__(
        self, panel: Panel, windows: list[Window], memo: Memo | None = None, series: Series = Sheet.series
    ) -> None:
        self.panel = panel
        self._view = lru_cache(maxsize=4)(partial(_periods, panel, series))
        self._memo = {} if memo is None else memo
        self.windows = {window.name: window for window in windows}
        self.longest = windows[-1]
        sheet = panel.sheet()
        assert sheet is not None
        self._spans: dict[tuple[bytes, bytes], Guards] = {}
        self._buckets = sheet.bucket
        self._track = lru_cache(maxsize=16)(partial(_track, panel, self._view))

    def looks(self, window: int, last: int) -> Ints:
        """The looks up to `last` that have rows in the `window` buckets before them."""
        looks = np.arange(self._buckets[0] + 1, min(last, self._buckets[-1] + window) + 1)
        return looks[self._buckets.searchsorted(looks - window) < self._buckets.searchsorted(looks)]

    def most_looks(self, kind: Kind, window: int) -> int:
        """How many looks fit in memory together."""
        edges = _MAX_RUNNING_CUBE // _cube_size(self.panel, kind)
        most = min(max(edges - window, edges // (1 + len(lengths_up_to(window)))), _MAX_LOOKS // len(self.panel.groups))
        return max(1, most)

    def ages(self, looks: Ints, window: int) -> Ints:
        """For each look, the buckets since the first rows of the window before it, and at least 1."""
        first = self._buckets.take(self._buckets.searchsorted(looks - window), mode="clip")
        ages: Ints = np.clip(looks - first, 1, window)
        return ages

    def spans(self, looks: Ints, lengths: Ints) -> Guards:
        """The counts of the spans that end at each look, with their guards. `lengths` is by [look, span] or by span."""
        starts = looks[:, None] - lengths
        key = looks.tobytes(), starts.tobytes()
        if key not in self._spans:
            self._spans = dict([*self._spans.items()][-1:])  # the next rule often asks for the same two
            self._spans[key] = Guards(_Spans(self.panel, starts, looks[:, None]))
        return self._spans[key]

    def fine(self, formula: Formula, kind: Kind, start: int, stop: int) -> Track:
        """In periods short and many enough to show how noisy the number is."""
        age = int(self.ages(np.array([stop]), stop - start)[0])
        step = -(-age // NOISE_PERIODS)
        return self._track(formula, kind, stop - age // step * step, stop, step)

    def _trend_periods(self, metric: GroupMetric) -> tuple[int, int, int]:
        start, stop = span_of(self.longest, metric)
        step = max(1, (stop - start) // _PERIODS_PER_WINDOW)
        stop -= stop % step
        return stop - TREND_PERIODS * step, stop, step

    def coarse(self, formula: Formula, metric: GroupMetric) -> Track:
        """In the last complete periods of the trend tests, which are days for a window of 30 days."""
        return self._track(formula, metric.tally, *self._trend_periods(metric))

    def once(self, name: Hashable, metric: GroupMetric, inputs: Hashable, test: Callable[[], Found]) -> Found:
        """A test of coarse tracks, whose answer stands until a period ends or its other inputs change."""
        key, inputs = (self.panel.scope, name), (self._trend_periods(metric), self.panel.groups, inputs)
        if key not in self._memo or self._memo[key][0] != inputs:
            self._memo[key] = inputs, test()
        return self._memo[key][1]

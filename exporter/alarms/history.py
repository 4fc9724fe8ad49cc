"""A number period by period, and how far it strays from one steady level.

One panel's closed buckets, cut into the stretches and periods that the tests read.
"""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from math import sqrt
from typing import Self

import numpy as np

from exporter.core.counts import AggregationKind, Bools, BucketCounts, Floats, Ints, Measure
from exporter.metrics.attribute_counts import AttributeCounts, CountsView
from exporter.metrics.confusion import STATES, ConfusionCounts
from exporter.metrics.guards import Guards
from exporter.metrics.intervals import Mean, Rate, TransformedEstimate
from exporter.metrics.metric_kinds import Comparison, Formula, GroupMetric, Statistic
from exporter.metrics.spec import Window

_PRIOR_EVENTS = 100
_JUMP = 4**2  # standard deviations, squared

_SHORT_LENGTHS = (1, 3, 6, 12, 24, 48, 96)
_WEEK = 168  # doubles from here on
NOISE_PERIODS = 240
TREND_PERIODS = 28
_PERIODS_PER_WINDOW = 30
_MAX_CONFUSION = 250_000  # numbers; longer series are read a run of periods at a time
_MAX_RUNNING_CONFUSION = 1_500_000
_MAX_LOOKS = 10_000  # times the groups, taken at once

PeriodSummer = Callable[[BucketCounts, int, int, int], Floats]
TrendResults = dict[int, bool]  # a trend test's answer for each group that it could test
# Each test's last inputs and answer. Only a caller whose past counts never change may keep one between steps.
TrendCache = dict[Hashable, tuple[Hashable, TrendResults]]


@dataclass(frozen=True)
class Residuals:
    """[period, ...]: each period's weighted departure from the level that fits all periods."""

    departure: Floats
    variance: Floats  # of the departure, if rows are independent
    weight: Floats  # by how much the departure grows with the level
    level: Floats  # [...]

    @property
    def dispersion(self) -> Floats:
        """How many times noisier than independent rows the periods are, and at least 1.

        People who are scored repeatedly raise it. Differencing neighbours keeps a real change out of it.
        """
        seen, expected = self._differences
        return _at_least_one(seen.sum(axis=0), expected.sum(axis=0))

    @property
    def dispersion_between_jumps(self) -> Floats:
        """The same without one or two differences that dwarf the rest.

        In a short history a real change would otherwise pass for noise, however large it is.
        """
        seen, expected = self._differences
        seen, count = np.sort(seen, axis=0), len(seen)
        calm = max(0, count - (1 if count < 9 else 2))
        typical = expected.sum(axis=0) / count
        usual = _at_least_one(seen[:calm].sum(axis=0), calm * typical) * expected.max(axis=0, initial=0)
        kept = seen <= _JUMP * usual
        kept[:calm] = True
        return _at_least_one((seen * kept).sum(axis=0), kept.sum(axis=0) * typical)

    @property
    def _differences(self) -> tuple[Floats, Floats]:
        """Squared, between neighbouring periods, as seen and as independent rows would have them."""
        return np.diff(self.departure, axis=0) ** 2, self.variance[1:] + self.variance[:-1]


def _at_least_one(seen: Floats, expected: Floats) -> Floats:
    return np.where(expected > 0, np.fmax(seen / expected, 1), 1)


def _around_level(top: Floats, weight: Floats, variance: Floats) -> Residuals:
    level = top.sum(axis=0) / weight.sum(axis=0)
    return Residuals(top - level * weight, variance, weight, level)


@dataclass(frozen=True)
class Series:
    """A rate or mean by [period, group], without the periods in which no group has rows."""

    age: Ints  # [period]: 0 for the latest that was asked for
    value: Floats  # 0 where there is none
    weight: Floats
    noise: Floats  # [group]: the variance of the value, times its weight
    events: Floats  # [group]: about how many rows show that variance, which for a rate is the rarer side

    @classmethod
    def of(cls, periods: list[Rate | Mean], whole: Rate | Mean) -> Self:
        """From the estimates of consecutive runs of periods, and that of all periods as one."""
        value = np.concatenate([run.value for run in periods])
        weight = np.where(np.isfinite(value), np.concatenate([run.weight for run in periods]), 0)
        used = weight.any(axis=1)
        age = np.arange(len(value))[::-1]
        noise = np.nan_to_num(whole.variance * whole.weight)[0]
        events = whole.size * (whole.value * (1 - whole.value) if isinstance(whole, Rate) else 1 / 4)
        return cls(age[used], np.where(weight > 0, value, 0)[used], weight[used], noise, np.nan_to_num(events)[0])

    def dispersion(self, group: Ints, reference: Ints | None = None, *, ratio: bool = False) -> Floats:
        """Of one group, or of a pair.

        A group with few events cannot show its own, least of all when it has none and so looks worst. It
        borrows that of the largest group.
        """
        if reference is None:
            own, events = self.alone(group).dispersion_between_jumps, self.events[group]
        else:
            own = self.against(group, reference, ratio=ratio).dispersion_between_jumps
            events = np.minimum(self.events[group], self.events[reference])
        largest = self.alone(np.asarray(self.events.argmax())).dispersion_between_jumps
        excess: Floats = np.maximum(own, (events * own + _PRIOR_EVENTS * largest) / (events + _PRIOR_EVENTS)) - 1
        # It is only an estimate, and an alarm would pick the moments at which it is low. Add a standard error.
        return 1 + excess * (1 + sqrt(3 / max(1, len(self.age))))

    def alone(self, group: Ints) -> Residuals:
        weight = self.weight[:, group]
        return _around_level(weight * self.value[:, group], weight, weight * self.noise[group])

    def against(self, group: Ints, reference: Ints, *, ratio: bool) -> Residuals:
        """Of group ÷ reference or group − reference, weighted as Mantel and Haenszel do.

        Each period is compared within itself, so whatever moves both groups alike cancels out.
        """
        own, other = self.weight[:, group], self.weight[:, reference]
        share = np.where(own * other > 0, own / (own + other), 0)
        weight = share * other
        top, bottom = weight * self.value[:, group], weight * self.value[:, reference]
        own_noise, other_noise = (1 - share) * self.noise[group], share * self.noise[reference]
        if not ratio:
            return _around_level(top - bottom, weight, weight * (own_noise + other_noise))
        level = top.sum(axis=0) / bottom.sum(axis=0)
        variance = weight * (own_noise + level**2 * other_noise)
        return Residuals(top - level * bottom, variance, (top / level + bottom) / 2, level)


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


class _PeriodView(CountsView):
    def stand_in(self, matured: ConfusionCounts) -> ConfusionCounts:
        return matured.covering(together=True) if self.spec.representative else matured


@dataclass(frozen=True)
class _RunningCube(ConfusionCounts):
    """Thousands of overlapping spans. `data` holds the sums from each edge on, so a span's is a difference of two."""

    starts: Ints  # of each span, as the index of an edge
    stops: Ints

    def sum(self, mask: Bools, measure: Measure = Measure.WEIGHT) -> Floats:
        since = super().sum(mask, measure)
        return since.take(self.starts, axis=-2) - since.take(self.stops, axis=-2)

    def covering(self, *, together: bool = False) -> ConfusionCounts:
        return ConfusionCounts(self.data[self.starts] - self.data[self.stops], self.measures).covering(
            together=together
        )


class _LookbackView(CountsView):
    """Arrays are [look, span, group]. The spans are of buckets, whether or not they are asked for as matured."""

    def __init__(self, attribute_counts: AttributeCounts, starts: Ints, stops: Ints) -> None:
        super().__init__(attribute_counts, self._since_each_edge)
        self._spans = starts, stops
        self._edges = np.union1d(starts, stops)

    def _since_each_edge(self, bucket_counts: BucketCounts, _matured: bool) -> Floats:
        sums = bucket_counts.between_edges(np.append(self._edges, self._edges[-1]))
        return sums[::-1].cumsum(axis=0)[::-1]

    def confusion(self, kind: AggregationKind, *, matured: bool = False) -> ConfusionCounts:
        return super().confusion(kind)

    def _summed(self, kind: AggregationKind, *, matured: bool) -> ConfusionCounts:
        since = super()._summed(kind, matured=matured)
        return _RunningCube(since.data, since.measures, *map(self._edges.searchsorted, self._spans))

    def by_class(self) -> Iterator[CountsView]:
        return (
            _LookbackView(self.attribute_counts.of_class(name), *self._spans) for name in self.attribute_counts.classes
        )


def _periods(
    attribute_counts: AttributeCounts, sum_periods: PeriodSummer, start: int, stop: int, step: int
) -> CountsView:
    return _PeriodView(attribute_counts, lambda bucket_counts, _: sum_periods(bucket_counts, start, stop, step))


def _plain(formula: Formula, view: CountsView) -> Rate | Mean:
    estimate = formula(view)
    return estimate.inner if isinstance(estimate, TransformedEstimate) else estimate


def _confusion_size(attribute_counts: AttributeCounts, kind: AggregationKind) -> int:
    """The numbers in one span of a cube."""
    return (
        len(attribute_counts.groups)
        * len(attribute_counts.spec.measures)
        * max(1, len(attribute_counts.levels(kind)))
        * STATES**2
    )


def _series(
    attribute_counts: AttributeCounts,
    periods: Callable[[int, int, int], CountsView],
    formula: Formula,
    kind: AggregationKind,
    start: int,
    stop: int,
    step: int,
) -> Series:
    run = step * max(1, _MAX_CONFUSION // _confusion_size(attribute_counts, kind))
    runs = [_plain(formula, periods(at, min(at + run, stop), step)) for at in range(start, stop, run)]
    return Series.of(runs, _plain(formula, periods(start, stop, stop - start)))


class History:
    """Remembers what it has summed, since a panel's rules and signals read the same spans."""

    def __init__(
        self,
        attribute_counts: AttributeCounts,
        windows: list[Window],
        memo: TrendCache | None = None,
        sum_periods: PeriodSummer = BucketCounts.series,
    ) -> None:
        self.attribute_counts = attribute_counts
        self._view = lru_cache(maxsize=4)(partial(_periods, attribute_counts, sum_periods))
        self._memo = {} if memo is None else memo
        self.windows = {window.name: window for window in windows}
        self.longest = windows[-1]
        bucket_counts = attribute_counts.bucket_counts()
        assert bucket_counts is not None
        self._spans: dict[tuple[bytes, bytes], Guards] = {}
        self._buckets = bucket_counts.bucket
        self._series = lru_cache(maxsize=16)(partial(_series, attribute_counts, self._view))

    def looks(self, window: int, last: int) -> Ints:
        """The looks up to `last` that have rows in the `window` buckets before them."""
        looks = np.arange(self._buckets[0] + 1, min(last, self._buckets[-1] + window) + 1)
        return looks[self._buckets.searchsorted(looks - window) < self._buckets.searchsorted(looks)]

    def most_looks(self, kind: AggregationKind, window: int) -> int:
        """How many looks fit in memory together."""
        edges = _MAX_RUNNING_CONFUSION // _confusion_size(self.attribute_counts, kind)
        most = min(
            max(edges - window, edges // (1 + len(lengths_up_to(window)))),
            _MAX_LOOKS // len(self.attribute_counts.groups),
        )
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
            self._spans[key] = Guards(_LookbackView(self.attribute_counts, starts, looks[:, None]))
        return self._spans[key]

    def fine(self, formula: Formula, kind: AggregationKind, start: int, stop: int) -> Series:
        """In periods short and many enough to show how noisy the number is."""
        age = int(self.ages(np.array([stop]), stop - start)[0])
        step = -(-age // NOISE_PERIODS)
        return self._series(formula, kind, stop - age // step * step, stop, step)

    def _trend_periods(self, metric: GroupMetric) -> tuple[int, int, int]:
        start, stop = span_of(self.longest, metric)
        step = max(1, (stop - start) // _PERIODS_PER_WINDOW)
        stop -= stop % step
        return stop - TREND_PERIODS * step, stop, step

    def coarse(self, formula: Formula, metric: GroupMetric) -> Series:
        """In the last complete periods of the trend tests, which are days for a window of 30 days."""
        return self._series(formula, metric.aggregation, *self._trend_periods(metric))

    def once(
        self, name: Hashable, metric: GroupMetric, inputs: Hashable, test: Callable[[], TrendResults]
    ) -> TrendResults:
        """A test of coarse tracks, whose answer stands until a period ends or its other inputs change."""
        key, inputs = (
            (self.attribute_counts.scope, name),
            (self._trend_periods(metric), self.attribute_counts.groups, inputs),
        )
        if key not in self._memo or self._memo[key][0] != inputs:
            self._memo[key] = inputs, test()
        return self._memo[key][1]

"""The closed buckets of one attribute, summed into the look-backs of the scan and the periods of a series."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial

import numpy as np

from exporter.alarms.series import Series
from exporter.core.counts import AggregationKind, Bools, BucketCounts, Floats, Ints, Measure
from exporter.metrics.attribute_counts import AttributeCounts, CountsView
from exporter.metrics.confusion import STATES, ConfusionCounts
from exporter.metrics.data_quality_guards import Guards
from exporter.metrics.intervals import Mean, Rate, TransformedEstimate
from exporter.metrics.metric_kinds import Formula, GroupMetric
from exporter.metrics.spec import Window

_SHORT_LOOKBACKS = (1, 3, 6, 12, 24, 48, 96)
_WEEK = 168  # the look-backs double from here on
_NOISE_PERIODS = 240
_TREND_PERIODS = 28
_TREND_PERIODS_PER_WINDOW = 30

# These bound memory. Longer series and more looks are computed in several runs.
_MAX_COUNTS_PER_SERIES = 250_000
_MAX_COUNTS_PER_SCAN = 1_500_000
_MAX_LOOKS_TIMES_GROUPS = 5_000

# Sums the buckets from a start to a stop into periods of so many buckets, as `BucketCounts.series` does.
PeriodSummer = Callable[[BucketCounts, int, int, int], Floats]
# A trend test's answer for each group that it could test, by the group's index.
TrendResults = dict[int, bool]
# Each trend test's last inputs and answer. Only a caller whose past counts never change may keep one.
TrendCache = dict[Hashable, tuple[Hashable, TrendResults]]


def lengths_up_to(longest: int) -> list[int]:
    """Returns the lengths of the scan's look-backs, in buckets. One that is nearly as long as the window is skipped."""
    lengths = (*_SHORT_LOOKBACKS, *(_WEEK << doublings for doublings in range(longest.bit_length())))
    return [length for length in lengths if length * 1.2 < longest] + [longest]


def span_of(window: Window, metric: GroupMetric) -> tuple[int, int]:
    """Returns the buckets that the metric reads in the window: the matured ones if it needs outcomes."""
    return window.matured if metric.reads.matured else window.recent


class History:
    """A history gives the counts of one attribute, segment and class over any span of its closed buckets.

    It keeps its latest sums, since the attribute's rules and signals ask for the same spans. A look is named by the
    bucket before which its look-backs end.
    """

    def __init__(
        self,
        attribute_counts: AttributeCounts,
        windows: list[Window],
        trend_cache: TrendCache | None = None,
        sum_periods: PeriodSummer = BucketCounts.series,
    ) -> None:
        self.attribute_counts = attribute_counts
        self.windows = {window.name: window for window in windows}
        self.longest = windows[-1]
        bucket_counts = attribute_counts.bucket_counts()
        assert bucket_counts is not None
        self._buckets = bucket_counts.bucket
        self._trend_cache = {} if trend_cache is None else trend_cache
        self._lookbacks: dict[tuple[bytes, bytes], Guards] = {}
        # These caches do not refer to `self`, so that a history is freed as soon as it is dropped.
        periods = lru_cache(maxsize=4)(partial(_PeriodView, attribute_counts, sum_periods))
        self._series = lru_cache(maxsize=16)(partial(_series, attribute_counts, periods))

    def looks(self, window: int, last: int) -> Ints:
        """Returns the looks up to `last` that have rows in the `window` buckets before them."""
        looks = np.arange(self._buckets[0] + 1, min(last, self._buckets[-1] + window) + 1)
        return looks[self._buckets.searchsorted(looks - window) < self._buckets.searchsorted(looks)]

    def max_looks_at_once(self, kind: AggregationKind, window: int) -> int:
        """Returns how many consecutive looks fit in memory together."""
        edges = _MAX_COUNTS_PER_SCAN // _counts_per_span(self.attribute_counts, kind)
        # Consecutive looks share edges, so they need at most one each plus the window's.
        by_edges = max(edges - window, edges // (1 + len(lengths_up_to(window))))
        return max(1, min(by_edges, _MAX_LOOKS_TIMES_GROUPS // len(self.attribute_counts.groups)))

    def ages(self, looks: Ints, window: int) -> Ints:
        """Returns for each look how many buckets ago its window's rows began or were renamed, and at least 1."""
        first = self._buckets.take(self._buckets.searchsorted(looks - window), mode="clip")
        if (renamed_at := self.attribute_counts.timeline.shared_from) is not None:
            first = np.where(looks > renamed_at, np.maximum(first, renamed_at), first)
        ages: Ints = np.clip(looks - first, 1, window)
        return ages

    def lookbacks(self, looks: Ints, lengths: Ints) -> Guards:
        """Returns the counts of the look-backs that end at each look, with their guards.

        `lengths` is by [look, look-back], or by look-back alone if all looks share them.
        """
        starts = looks[:, None] - lengths
        key = looks.tobytes(), starts.tobytes()
        if key not in self._lookbacks:
            # A scan asks twice, and the next rule's scan often asks for the same two, so two are kept.
            self._lookbacks = dict([*self._lookbacks.items()][-1:])
            self._lookbacks[key] = Guards(_LookbackView(self.attribute_counts, starts, looks[:, None]))
        return self._lookbacks[key]

    def noise_series(self, formula: Formula, kind: AggregationKind, start: int, stop: int) -> Series:
        """Returns the formula's series in up to 240 periods, which are short and many enough to show its noise."""
        age = int(self.ages(np.array([stop]), stop - start)[0])
        step = -(-age // _NOISE_PERIODS)
        return self._series(formula, kind, stop - age // step * step, stop, step)

    def trend_series(self, formula: Formula, metric: GroupMetric) -> Series:
        """Returns the formula's series in the last 28 complete periods, which are days for a window of 30 days."""
        return self._series(formula, metric.aggregation, *self._trend_periods(metric))

    def cached_trend(
        self, name: Hashable, metric: GroupMetric, inputs: Hashable, test: Callable[[], TrendResults]
    ) -> TrendResults:
        """Returns the answer of a trend test, which is run again only once a period has ended or an input changed."""
        key = self.attribute_counts.scope, name
        all_inputs = self._trend_periods(metric), self.attribute_counts.groups, inputs
        if key not in self._trend_cache or self._trend_cache[key][0] != all_inputs:
            self._trend_cache[key] = all_inputs, test()
        return self._trend_cache[key][1]

    def _trend_periods(self, metric: GroupMetric) -> tuple[int, int, int]:
        """Returns the start, stop and length of the trend tests' periods, in buckets."""
        start, stop = span_of(self.longest, metric)
        step = max(1, (stop - start) // _TREND_PERIODS_PER_WINDOW)
        stop -= stop % step
        return stop - _TREND_PERIODS * step, stop, step


def _counts_per_span(attribute_counts: AttributeCounts, kind: AggregationKind) -> int:
    """Returns how many numbers the confusion counts of one span hold."""
    levels = max(1, len(attribute_counts.levels(kind)))
    return len(attribute_counts.groups) * len(attribute_counts.spec.measures) * levels * STATES**2


class _PeriodView(CountsView):
    """This view's arrays are by [period, group], for periods of `step` buckets from `start` to `stop`."""

    def __init__(
        self, attribute_counts: AttributeCounts, sum_periods: PeriodSummer, start: int, stop: int, step: int
    ) -> None:
        super().__init__(attribute_counts, lambda counts, _matured: sum_periods(counts, start, stop, step))

    def reweight_if_representative(self, matured: ConfusionCounts) -> ConfusionCounts:
        """Measures the coverage of outcomes over all periods together, since one period has too few to show it."""
        return matured.reweighted_by_coverage(together=True) if self.spec.representative else matured


def _series(
    attribute_counts: AttributeCounts,
    periods: Callable[[int, int, int], CountsView],
    formula: Formula,
    kind: AggregationKind,
    start: int,
    stop: int,
    step: int,
) -> Series:
    """Returns the formula's series in periods of `step` buckets. Of a root or other transform, it follows the mean."""

    def estimate(first: int, last: int, length: int) -> Rate | Mean:
        found = formula(periods(first, last, length))
        return found.inner if isinstance(found, TransformedEstimate) else found

    run = step * max(1, _MAX_COUNTS_PER_SERIES // _counts_per_span(attribute_counts, kind))
    runs = [estimate(first, min(first + run, stop), step) for first in range(start, stop, run)]
    return Series.of(runs, whole=estimate(start, stop, stop - start))


def _sums_from_each_edge(edges: Ints, bucket_counts: BucketCounts, _matured: bool) -> Floats:
    """Returns the sums from each edge up to the last, by [edge, cell, measure]."""
    sums = bucket_counts.between_edges(np.append(edges, edges[-1]))
    return sums[::-1].cumsum(axis=0)[::-1]


class _LookbackView(CountsView):
    """This view's arrays are by [look, look-back, group].

    The caller has already chosen matured or recent buckets, so both kinds of counts cover the same spans.
    """

    def __init__(self, attribute_counts: AttributeCounts, starts: Ints, stops: Ints) -> None:
        self._starts, self._stops = starts, stops
        self._edges = np.union1d(starts, stops)
        # A method here would make a reference cycle, which keeps the view's large arrays until a garbage collection.
        super().__init__(attribute_counts, partial(_sums_from_each_edge, self._edges))

    def confusion(self, kind: AggregationKind, *, matured: bool = False) -> ConfusionCounts:
        return super().confusion(kind)

    def stops(self, *, matured: bool) -> Ints:
        return self._stops

    def _summed(self, kind: AggregationKind, *, matured: bool) -> ConfusionCounts:
        cumulative = super()._summed(kind, matured=matured)
        starts, stops = self._edges.searchsorted(self._starts), self._edges.searchsorted(self._stops)
        return _CumulativeCounts(cumulative.data, cumulative.measures, starts, stops)

    def by_class(self) -> Iterator[CountsView]:
        for name in self.attribute_counts.classes:
            yield _LookbackView(self.attribute_counts.of_class(name), self._starts, self._stops)


@dataclass(frozen=True)
class _CumulativeCounts(ConfusionCounts):
    """These are the confusion counts of thousands of overlapping spans.

    `data` holds the sums from each edge onwards, so the counts of a span are the difference of two such sums.
    """

    starts: Ints  # of each span, as the index of an edge
    stops: Ints

    def _plain_sum(self, mask: Bools, measure: Measure) -> Floats:
        cumulative = super()._plain_sum(mask, measure)
        return cumulative.take(self.starts, axis=-2) - cumulative.take(self.stops, axis=-2)

    def reweighted_by_coverage(self, *, together: bool = False) -> ConfusionCounts:
        by_span = ConfusionCounts(self.data[self.starts] - self.data[self.stops], self.measures, repeats=self.repeats)
        return by_span.reweighted_by_coverage(together=together)

"""The metrics behind `max_worsening`: how much worse each group's number is than it was in the model's baseline."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from exporter.core.counts import Floats
from exporter.metrics.attribute_counts import AttributeCounts, CountsView, over_windows
from exporter.metrics.data_quality_guards import Guards
from exporter.metrics.intervals import Bounds
from exporter.metrics.metric_kinds import Comparison, GroupMetric, Statistic, without_float_error
from exporter.metrics.results import MetricResult, Reason, add_reason
from exporter.metrics.spec import Requirement, Window

SUFFIX = "_worsening"

# The baseline's rows are in two buckets: those whose outcomes were due when it was counted, and then the rest.
_BASELINE = Window("baseline", recent=(0, 2), matured=(0, 1))


class BaselineValues(NamedTuple):
    """These are a metric and its 95% bounds in the baseline, by group. They are NaN where it was withheld."""

    value: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True, kw_only=True)
class Worsening(GroupMetric):
    """A worsening is the change in another metric since the baseline, which is positive when it is for the worse."""

    of: Statistic | Comparison

    @classmethod
    def of_metric(cls, metric: Statistic | Comparison) -> Self:
        low, high = metric.value_range
        return cls(
            name=metric.name + SUFFIX,
            help=f"How much {metric.worse} {metric.name} is than it was in the baseline.",
            of=metric,
            needs=(*metric.needs, Requirement.BASELINE),
            worse="higher",
            value_range=(low - high, high - low),
            on_request=True,
            interval=True,
            needs_direction=metric.needs_direction,
            reads=metric.reads,
            aggregation=metric.aggregation,
        )

    @property
    def sign(self) -> int:
        """The direction in which the other metric gets worse: 1 is up, and −1 is down."""
        return 1 if self.of.worse == "higher" else -1

    def compute(self, view: CountsView, guards: Guards) -> MetricResult:
        now = self.of.compute(view, guards)
        then = BaselineValues(*np.moveaxis(view.by_group(self.in_baseline), -2, 0))
        why = np.where(now.comparable & ~np.isfinite(then.value), np.int8(Reason.NO_BASELINE), now.why)
        why = add_reason(why, ~np.isfinite(then.value), Reason.NO_BASELINE)
        if isinstance(self.of, Comparison):  # the reference alone, compared with itself, says nothing
            is_alone = (why == Reason.NONE).sum(axis=-1, keepdims=True) == 1
            why = add_reason(why, is_alone, Reason.NO_BASELINE)
        value = without_float_error(self.sign * (now.computed - then.value))
        return MetricResult(value, why, partial(self._bounds, now, then), now.reference, now.rows)

    def in_baseline(self, attribute_counts: AttributeCounts) -> BaselineValues:
        """Returns the other metric's values in the baseline, for the groups of these counts."""
        values = np.full((3, len(attribute_counts.groups)), np.nan)
        if baseline := attribute_counts.in_baseline:
            view = CountsView(baseline, over_windows([_BASELINE]))
            result = self.of.compute(view, Guards(view))
            found = dict(zip(baseline.groups, np.vstack([result.value, *result.published_bounds]).T, strict=True))
            for index, group in enumerate(attribute_counts.groups):
                values[:, index] = found.get(group, np.nan)
        return BaselineValues(*values)

    def _bounds(self, now: MetricResult, then: BaselineValues, simultaneous: bool) -> Bounds:
        """Returns Newcombe's bounds of a difference, so that the baseline's own uncertainty counts too."""
        lower, upper = now.interval(simultaneous=simultaneous)
        change, is_infinite = now.computed - then.value, np.isinf(now.computed)
        least = np.where(
            is_infinite, lower - then.upper, change - np.hypot(now.computed - lower, then.upper - then.value)
        )
        most = change + np.hypot(upper - now.computed, then.value - then.lower)
        return (least, most) if self.sign > 0 else (-most, -least)

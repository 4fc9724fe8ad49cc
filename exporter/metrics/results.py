"""The result of a metric: for every span of time and every group, a number or the reason why there is none."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from exporter.core.counts import Bools, Floats, Ints
from exporter.metrics.intervals import Bounds

Reasons = NDArray[np.int8]  # a `Reason` for each number
TAIL = 0.025  # the probability on each side of a 95% interval


class Reason(IntEnum):
    """A reason says why a number is absent. From SMALL_GROUP on, its name in lower case is a `reason` label."""

    NONE = 0
    NOT_PRESENT = 1  # the group has no rows in the window, or the metric does not apply to it
    SMALL_GROUP = 2
    UNDEFINED = 3
    NO_REFERENCE = 4
    NOT_COMPARED = 5
    NO_OUTCOMES = 6
    OUTCOMES_NOT_OBSERVED = 7
    UNUSABLE_ROWS = 8
    SELECTIVE_OUTCOMES = 9
    OUTCOMES_FOLLOW_PREDICTIONS = 10
    TOO_MANY_GROUPS = 11
    NO_PREDICTIONS = 12
    NO_BASELINE = 13
    STALE = 14
    VANISHED = 15

    @property
    def label(self) -> str:
        return self.name.lower()

    @property
    def withholds(self) -> bool:
        """Returns whether a number is left out for this reason, as opposed to being given or never having applied."""
        return self not in (Reason.NONE, Reason.NOT_PRESENT)


EXPLANATIONS = {
    Reason.SMALL_GROUP: "Fewer people than min_group_size stand behind the number.",
    Reason.UNDEFINED: "The number would divide by zero.",
    Reason.NO_REFERENCE: "The reference is absent or withheld, or there is no other group to compare with.",
    Reason.NOT_COMPARED: "(missing) and (rare) are counted, and never compared.",
    Reason.NO_OUTCOMES: "No matured prediction has an outcome, or none of one kind has.",
    Reason.OUTCOMES_NOT_OBSERVED: "The config says that unfavorable predictions never get an outcome.",
    Reason.UNUSABLE_ROWS: "Over 10% of the group's predictions, labels or decisions are unusable.",
    Reason.SELECTIVE_OUTCOMES: "Some predictions get an outcome far less often than others.",
    Reason.OUTCOMES_FOLLOW_PREDICTIONS: "Unfavorable predictions all have the same outcome.",
    Reason.TOO_MANY_GROUPS: "The column has more distinct values than its limit.",
    Reason.NO_PREDICTIONS: "The window holds no predictions.",
    Reason.NO_BASELINE: "The baseline has too few rows, or no number for this group or for any to compare it with.",
    Reason.STALE: "The source has not been read for five intervals.",
    Reason.VANISHED: "The group no longer gets predictions, so it is not compared with those that do.",
}


def add_reason(why: Reasons, condition: Bools | np.bool_ | bool, reason: Reason) -> Reasons:
    """Returns `why`, with `reason` wherever the condition holds and there is no earlier reason."""
    return np.where((why == 0) & condition, np.int8(reason), why)


@dataclass(frozen=True)
class MetricResult:
    """A result holds one metric's numbers, and the reasons why some are withheld, in arrays of [span, group]."""

    computed: Floats  # meaningful only where `why` is NONE or SMALL_GROUP
    why: Reasons
    # Computes the 95% bounds. Its argument asks for bounds that hold for all groups simultaneously.
    bounds: Callable[[bool], Bounds] | None = None
    reference: Ints | None = None  # [span]: the index of the reference group, or -1 where there is none
    rows: Floats | None = None  # the logged rows behind each number

    @cached_property
    def value(self) -> Floats:
        """The numbers to publish, with NaN for those that are withheld."""
        return np.where(self.why == 0, self.computed, np.nan)

    @cached_property
    def comparable(self) -> Bools:
        """Which numbers a rule can judge. A ratio to a rate of zero has no value, yet it has a lower bound."""
        result: Bools = (self.why == 0) | ((self.why == Reason.UNDEFINED) & np.isinf(self.computed))
        return result

    @cached_property
    def published_bounds(self) -> Floats:
        """The lower and upper bounds to publish, by [side, span, group], with NaN where the number is withheld."""
        return np.where(self.why == 0, self.interval(), np.nan)

    def interval(self, *, simultaneous: bool = False) -> Bounds:
        """Returns the 95% bounds, which are NaN where there are none and may be infinite.

        They hold for each group by itself or, with `simultaneous`, for all groups at once.
        """
        return self._simultaneous_interval if simultaneous else self._individual_interval

    @cached_property
    def _individual_interval(self) -> Bounds:
        return self._compute_interval(simultaneous=False)

    @cached_property
    def _simultaneous_interval(self) -> Bounds:
        return self._compute_interval(simultaneous=True)

    @np.errstate(all="ignore")
    def _compute_interval(self, *, simultaneous: bool) -> Bounds:
        lower, upper = self.bounds(simultaneous) if self.bounds else (np.nan, np.nan)
        return np.where(self.comparable, lower, np.nan), np.where(self.comparable, upper, np.nan)

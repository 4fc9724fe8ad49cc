"""One metric's result for every span and group: a number, or the reason why there is none."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from exporter.core.counts import Bools, Floats, Ints
from exporter.metrics.intervals import Bounds

Reasons = NDArray[np.int8]
TAIL = 0.025  # of a 95% interval


class Reason(IntEnum):
    """Why a number is absent. From SMALL_GROUP on, the name in lower case is a `reason` label."""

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

    @property
    def label(self) -> str:
        return self.name.lower()


EXPLANATIONS = {
    Reason.SMALL_GROUP: "Fewer rows than min_group_size stand behind the number.",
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
    Reason.NO_BASELINE: "The baseline holds fewer rows than min_group_size.",
    Reason.STALE: "The source has not been read for five intervals.",
}


def add_reason(why: Reasons, condition: Bools | np.bool_ | bool, reason: Reason) -> Reasons:
    """`why`, with `reason` wherever the condition holds and there is no earlier reason."""
    return np.where((why == 0) & condition, np.int8(reason), why)


@dataclass(frozen=True)
class MetricResult:
    """Arrays are [span, group]. `computed` means something only where `why` is NONE or SMALL_GROUP."""

    computed: Floats
    why: Reasons
    # The 95% bounds; with the flag, for all groups together and not each alone.
    bounds: Callable[[bool], Bounds] | None = None
    reference: Ints | None = None  # [span]: the index of the group compared with
    rows: Floats | None = None  # behind each number

    @cached_property
    def value(self) -> Floats:
        """The number to publish, or NaN."""
        return np.where(self.why == 0, self.computed, np.nan)

    @cached_property
    def comparable(self) -> Bools:
        """Where a rule can judge. A ratio to a rate of zero has no value, yet it has a lower bound."""
        result: Bools = (self.why == 0) | ((self.why == Reason.UNDEFINED) & np.isinf(self.computed))
        return result

    def interval(self, *, simultaneous: bool = False) -> Bounds:
        """The 95% bounds, which are NaN where there are none and may be infinite."""
        return self._simultaneous if simultaneous else self._alone

    @cached_property
    def _alone(self) -> Bounds:
        return self._interval(together=False)

    @cached_property
    def _simultaneous(self) -> Bounds:
        return self._interval(together=True)

    @np.errstate(all="ignore")
    def _interval(self, *, together: bool) -> Bounds:
        lower, upper = self.bounds(together) if self.bounds else (np.nan, np.nan)
        return np.where(self.comparable, lower, np.nan), np.where(self.comparable, upper, np.nan)

    @cached_property
    def published_bounds(self) -> Floats:
        """[side, span, group]: NaN where there is no value."""
        return np.where(self.why == 0, self.interval(), np.nan)

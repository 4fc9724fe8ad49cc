"""A rate or mean period by period, and how far it strays from one steady level.

The scan reads a series to learn how noisy a metric is, and the trend tests read it to find a drift.
"""

from dataclasses import dataclass
from math import sqrt
from typing import Self

import numpy as np

from exporter.core.counts import Floats, Ints
from exporter.metrics.intervals import Mean, Rate

_PRIOR_EVENTS = 100  # the weight, in events, of the dispersion that a group borrows from the largest group
_JUMP = 4**2  # a difference of more than 4 standard deviations between two periods is a jump, and not noise


@dataclass(frozen=True)
class Residuals:
    """Residuals are each period's weighted departure from the one level that fits all periods.

    Arrays are by [period, ...], where the other axes are groups or pairs of groups.
    """

    departure: Floats
    variance: Floats  # of the departure, if rows are independent
    weight: Floats  # by how much the departure grows with the level
    level: Floats  # has no period axis

    @property
    def dispersion(self) -> Floats:
        """Returns how many times noisier the periods are than independent rows would be, and at least 1.

        People who are scored repeatedly raise it. It is measured on the differences between neighbouring periods,
        so that a real change hardly adds to it.
        """
        observed, expected = self._squared_differences
        return _ratio_of_at_least_one(observed.sum(axis=0), expected.sum(axis=0))

    @property
    def dispersion_between_jumps(self) -> Floats:
        """Returns the dispersion without the one or two largest differences, where they dwarf the rest.

        In a short history a real change would otherwise pass for noise, however large it is.
        """
        observed, expected = self._squared_differences
        observed = np.sort(observed, axis=0)
        count = len(observed)
        always_kept = max(0, count - (1 if count < 9 else 2))
        mean_expected = expected.sum(axis=0) / count
        without_largest = _ratio_of_at_least_one(observed[:always_kept].sum(axis=0), always_kept * mean_expected)
        usual = without_largest * expected.max(axis=0, initial=0)
        kept = observed <= _JUMP * usual
        kept[:always_kept] = True
        return _ratio_of_at_least_one((observed * kept).sum(axis=0), kept.sum(axis=0) * mean_expected)

    @property
    def _squared_differences(self) -> tuple[Floats, Floats]:
        """Returns the squared differences of neighbouring periods, and what independent rows would make them."""
        return np.diff(self.departure, axis=0) ** 2, self.variance[1:] + self.variance[:-1]


def _ratio_of_at_least_one(observed: Floats, expected: Floats) -> Floats:
    return np.where(expected > 0, np.fmax(observed / expected, 1), 1)


def _around_level(weighted_value: Floats, weight: Floats, variance: Floats) -> Residuals:
    level = weighted_value.sum(axis=0) / weight.sum(axis=0)
    return Residuals(weighted_value - level * weight, variance, weight, level)


@dataclass(frozen=True)
class Series:
    """A series is a rate or mean by [period, group]. Periods in which no group has rows are left out."""

    age: Ints  # [period]: how many periods before the latest one that was asked for
    value: Floats  # 0 where the group has no rows
    weight: Floats
    noise: Floats  # [group]: the variance of the value, times its weight
    events: Floats  # [group]: about how many rows show that variance, which for a rate are those of the rarer side

    @classmethod
    def of(cls, periods: list[Rate | Mean], whole: Rate | Mean) -> Self:
        """Joins the estimates of consecutive runs of periods. `whole` is the estimate over all periods together."""
        value = np.concatenate([run.value for run in periods])
        weight = np.where(np.isfinite(value), np.concatenate([run.weight for run in periods]), 0)
        has_rows = weight.any(axis=1)
        events_per_row = whole.value * (1 - whole.value) if isinstance(whole, Rate) else 1 / 4
        return cls(
            age=np.arange(len(value))[::-1][has_rows],
            value=np.where(weight > 0, value, 0)[has_rows],
            weight=weight[has_rows],
            noise=np.nan_to_num(whole.variance * whole.weight)[0],
            events=np.nan_to_num(whole.size * events_per_row)[0],
        )

    def residuals(self, group: Ints) -> Residuals:
        """Returns the residuals of each group's own number."""
        weight = self.weight[:, group]
        return _around_level(weight * self.value[:, group], weight, weight * self.noise[group])

    def residuals_against(self, group: Ints, reference: Ints, *, ratio: bool) -> Residuals:
        """Returns the residuals of group ÷ reference or of group − reference, with Mantel-Haenszel weights.

        The two are compared within each period, so whatever moves both alike cancels out.
        """
        group_weight, reference_weight = self.weight[:, group], self.weight[:, reference]
        share = np.where(group_weight * reference_weight > 0, group_weight / (group_weight + reference_weight), 0)
        weight = share * reference_weight
        group_value, reference_value = weight * self.value[:, group], weight * self.value[:, reference]
        group_noise, reference_noise = (1 - share) * self.noise[group], share * self.noise[reference]
        if not ratio:
            return _around_level(group_value - reference_value, weight, weight * (group_noise + reference_noise))
        level = group_value.sum(axis=0) / reference_value.sum(axis=0)
        return Residuals(
            departure=group_value - level * reference_value,
            variance=weight * (group_noise + level**2 * reference_noise),
            weight=(group_value / level + reference_value) / 2,
            level=level,
        )

    def dispersion(self, group: Ints, reference: Ints | None = None, *, ratio: bool = False) -> Floats:
        """Returns a cautious estimate of the dispersion of a group's number, or of its comparison with a reference.

        A group with few events cannot show its own dispersion, least of all when it has none and so looks worst.
        It borrows that of the largest group.
        """
        if reference is None:
            own = self.residuals(group).dispersion_between_jumps
            events = self.events[group]
        else:
            own = self.residuals_against(group, reference, ratio=ratio).dispersion_between_jumps
            events = np.minimum(self.events[group], self.events[reference])
        of_largest = self.residuals(np.asarray(self.events.argmax())).dispersion_between_jumps
        blended = (events * own + _PRIOR_EVENTS * of_largest) / (events + _PRIOR_EVENTS)
        excess: Floats = np.maximum(own, blended) - 1
        # An alarm would pick the moments at which the estimate happens to be low, so one standard error is added.
        return 1 + excess * (1 + sqrt(3 / max(1, len(self.age))))

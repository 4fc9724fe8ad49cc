"""A number period by period, and how far it strays from one steady level."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from exporter.fairness.estimates import Mean, Rate
from exporter.tallies import Floats, Ints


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
        seen = (np.diff(self.departure, axis=0) ** 2).sum(axis=0)
        expected = (self.variance[1:] + self.variance[:-1]).sum(axis=0)
        return np.where(expected > 0, np.maximum(seen / expected, 1), 1)


def _around_level(top: Floats, weight: Floats, variance: Floats) -> Residuals:
    level = top.sum(axis=0) / weight.sum(axis=0)
    return Residuals(top - level * weight, variance, weight, level)


@dataclass(frozen=True)
class Track:
    """A rate or mean by [period, group], without the periods in which no group has rows."""

    age: Ints  # [period]: 0 for the latest that was asked for
    value: Floats  # 0 where there is none
    weight: Floats
    noise: Floats  # [group]: the variance of the value, times its weight

    @classmethod
    def of(cls, periods: list[Rate | Mean], whole: Rate | Mean) -> Self:
        """From the estimates of consecutive runs of periods, and that of all periods as one."""
        value = np.concatenate([run.value for run in periods])
        weight = np.where(np.isfinite(value), np.concatenate([run.weight for run in periods]), 0)
        used = weight.any(axis=1)
        age = np.arange(len(value))[::-1]
        noise = np.nan_to_num(whole.variance * whole.weight)[0]
        return cls(age[used], np.where(weight > 0, value, 0)[used], weight[used], noise)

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

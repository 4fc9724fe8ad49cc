"""A number period by period, and how far it strays from one steady level."""

from dataclasses import dataclass
from math import sqrt
from typing import Self

import numpy as np

from exporter.fairness.estimates import Mean, Rate
from exporter.tallies import Floats, Ints

_PRIOR_EVENTS = 100
_JUMP = 4**2  # standard deviations, squared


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
class Track:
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

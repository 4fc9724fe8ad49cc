"""Every group against every other, as arrays of [..., span, group, reference]."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from exporter.fairness.estimates import Estimate, Rate
from exporter.tallies import Floats

_MAX_NUMBERS = 20_000  # in the pairs of the strata that are summed at once


class Pairs(Protocol):
    """`z` is [..., span, 1] wherever it appears."""

    @property
    def rows(self) -> Floats:
        """[span, group]: the rows behind each group's number."""

    @property
    def level(self) -> Floats:
        """[span, group]: each group's own number."""

    @property
    def value(self) -> Floats: ...

    def lower(self, z: Floats) -> Floats: ...

    def upper(self, z: Floats) -> Floats: ...


def _mover_floor(top: Floats, top_lower: Floats, bottom: Floats, bottom_upper: Floats) -> Floats:
    """Donner and Zou's MOVER lower bound for a ratio, in a form that is stable at zero."""
    product = top * bottom
    shrunk = top_lower * (2 * top - top_lower)
    root = np.sqrt(np.maximum(product**2 - shrunk * bottom_upper * (2 * bottom - bottom_upper), 0))
    return np.where((top == 0) & ~np.isnan(bottom), 0, shrunk / (product + root))


@dataclass(frozen=True)
class OfEstimate:
    """Pairs made from each group's own estimate."""

    estimate: Estimate

    @property
    def rows(self) -> Floats:
        return self.estimate.rows

    @cached_property
    def level(self) -> Floats:
        return self.estimate.value


@dataclass(frozen=True)
class Ratio(OfEstimate):
    """The group's rate ÷ the reference's."""

    @cached_property
    def value(self) -> Floats:
        return self.level[..., :, None] / self.level[..., None, :]

    def lower(self, z: Floats) -> Floats:
        lower, upper = self.estimate.bounds(z)
        level = self.level
        return _mover_floor(level[..., :, None], lower[..., :, None], level[..., None, :], upper[..., None, :])

    def upper(self, z: Floats) -> Floats:
        return 1 / self.lower(z).swapaxes(-1, -2)


@dataclass(frozen=True)
class Gap(OfEstimate):
    """The reference's number − the group's, or the reverse where less is better. Bounds are Newcombe's."""

    less_is_better: bool = False

    def _oriented(self, shortfall: Floats) -> Floats:
        return shortfall.swapaxes(-1, -2) if self.less_is_better else shortfall

    @cached_property
    def value(self) -> Floats:
        return self._oriented(self.level[..., None, :] - self.level[..., :, None])

    def _margin(self, z: Floats) -> Floats:
        lower, upper = self.estimate.bounds(z)
        return self._oriented(np.hypot((self.level - lower)[..., None, :], (upper - self.level)[..., :, None]))

    def lower(self, z: Floats) -> Floats:
        return self.value - self._margin(z)

    def upper(self, z: Floats) -> Floats:
        return self.value + self._margin(z).swapaxes(-1, -2)


@dataclass(frozen=True)
class StratifiedRatio:
    """Mantel and Haenszel's ratio of rates across strata, with Fieller's bounds on Greenland's variance."""

    hits: Floats  # [stratum, span, group]
    totals: Floats
    overall: Rate  # without strata

    @property
    def rows(self) -> Floats:
        return self.overall.rows

    @cached_property
    def _sums(self) -> tuple[Floats, Floats]:
        """The numerator, whose transpose is the denominator, and its variance per unit of ratio."""
        top = variance = np.zeros((*self.rows.shape, self.rows.shape[-1]))
        run = max(1, _MAX_NUMBERS // top.size)
        for first in range(0, len(self.hits), run):
            hits, totals = self.hits[first : first + run], self.totals[first : first + run]
            k_g, n_g, k_r, n_r = (
                hits[..., :, None],
                totals[..., :, None],
                hits[..., None, :],
                totals[..., None, :],
            )
            both = np.maximum(n_g + n_r, 1)
            top = top + (k_g * n_r / both).sum(axis=0)
            variance = variance + ((n_g * n_r * (k_g + k_r) - k_g * k_r * both) / both**2).sum(axis=0)
        design_effect = self.totals.sum(axis=0) / self.overall.size
        return top, variance * np.maximum(design_effect[..., :, None], design_effect[..., None, :])

    @cached_property
    def value(self) -> Floats:
        top, _ = self._sums
        return top / top.swapaxes(-1, -2)

    @property
    def level(self) -> Floats:
        """The rate that each group would have if it were spread over the strata as everyone is."""
        weights = self.totals.sum(axis=-1, keepdims=True) * (self.totals > 0)
        standardised: Floats = np.nansum(weights * self.hits / self.totals, axis=0) / weights.sum(axis=0)
        return standardised

    def lower(self, z: Floats) -> Floats:
        top, variance = self._sums
        bottom = top.swapaxes(-1, -2)
        middle = top * bottom + z[..., None] ** 2 * variance / 2
        return top**2 / (middle + np.sqrt(np.maximum(middle**2 - (top * bottom) ** 2, 0)))

    def upper(self, z: Floats) -> Floats:
        return 1 / self.lower(z).swapaxes(-1, -2)

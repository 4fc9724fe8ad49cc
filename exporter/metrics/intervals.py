"""One group's rate or mean, with its confidence bounds. What is undefined is NaN.

Every group against every other, as arrays of [..., span, group, reference].
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from math import asin, pi, sqrt
from statistics import NormalDist
from typing import NamedTuple, Protocol

import numpy as np

from exporter.core.counts import Floats

Z = float | Floats  # a normal quantile, alone or one per span
Bounds = tuple[Floats, Floats]

_EXPANSION_FREEDOM = 29  # degrees of freedom from which the expansion of Student's quantile is good to three digits

_MAX_NUMBERS = 20_000  # in the pairs of the strata that are summed at once


@cache
def z_score(tail: float) -> float:
    """The normal quantile that leaves `tail` above it."""
    return -NormalDist().inv_cdf(tail)


def z_scores(tails: Floats) -> Floats:
    return np.array(list(map(z_score, tails.ravel().tolist()))).reshape(tails.shape)


@cache
def student_quantile(tail: float, freedom: int) -> float:
    """The quantile of Student's t that leaves `tail` above it.

    The distribution is a finite series in x = t ÷ √(freedom + t²), which is inverted by halving.
    """
    low, high = 0.0, 1.0
    for _ in range(52):
        x = (low + high) / 2
        term, total = 1.0, 0.0
        for k in range(1 + freedom % 2, freedom, 2):
            total += term
            term *= k / (k + 1) * (1 - x * x)
        inside = 2 / pi * (asin(x) + x * sqrt(1 - x * x) * total) if freedom % 2 else x * total
        low, high = (x, high) if (1 - inside) / 2 > tail else (low, x)
    return low * sqrt(freedom / (1 - low * low))


def student_scores(z: Z, freedom: Floats) -> Floats:
    """The quantiles of Student's t with the same tail as `z`, or NaN with less than one degree of freedom."""
    z, freedom = np.broadcast_arrays(z, freedom)
    scores: Floats = z + (z**3 + z) / (4 * freedom) + (5 * z**5 + 16 * z**3 + 3 * z) / (96 * freedom**2)
    whole = np.floor(freedom + 1e-9)
    few = (whole >= 1) & (whole < _EXPANSION_FREEDOM)
    scores[few] = [
        student_quantile(NormalDist().cdf(-score), int(degrees))
        for score, degrees in zip(z[few].tolist(), whole[few].tolist(), strict=True)
    ]
    return np.where(whole >= 1, scores, np.nan)


@dataclass(frozen=True)
class Rate:
    value: Floats
    size: Floats  # the effective sample size, which is `rows` unless they are weighted
    rows: Floats  # logged rows in the denominator
    weight: Floats  # how many rows those stand for

    @property
    def variance(self) -> Floats:
        return self.value * (1 - self.value) / self.size

    def bounds(self, z: Z) -> Bounds:
        """Wilson's score interval."""
        pull = z * z / self.size
        centre = self.value + pull / 2
        spread = np.sqrt(pull * (self.value * (1 - self.value) + pull / 4))
        lower = np.where(self.value == 0, 0, (centre - spread) / (1 + pull))
        return lower, np.where(self.value == 1, 1, (centre + spread) / (1 + pull))


class WeightSums(NamedTuple):
    """The hits or the misses of a weighted rate."""

    weight: Floats
    squares: Floats  # the sum of squared weights
    heaviest: Floats  # the weight that a row on this side may have, seen or not

    @property
    def typical(self) -> Floats:
        """With one heavy row added, since a small sample tends to have missed those."""
        return (self.squares + self.heaviest**2) / (self.weight + self.heaviest)


def weighted_rate(hits: WeightSums, misses: WeightSums, rows: Floats) -> Rate:
    """The effective size is that of a plain sample with this ratio's variance.

    Kish's would be ten times too small for a log that keeps every rare flag and a tenth of the rest.
    """
    total = hits.weight + misses.weight
    value = hits.weight / total
    return Rate(value, total / ((1 - value) * hits.typical + value * misses.typical), rows, total)


@dataclass(frozen=True)
class Mean:
    value: Floats
    variance: Floats  # of the mean
    size: Floats
    rows: Floats
    weight: Floats

    def bounds(self, z: Z) -> Bounds:
        """Student's interval."""
        freedom = np.where(np.isnan(self.variance), np.nan, self.size - 1)
        spread = student_scores(z, freedom) * np.sqrt(self.variance)
        return self.value - spread, self.value + spread


def weighted_mean(total: Floats, squares: Floats, weight: Floats, size: Floats, rows: Floats) -> Mean:
    value = total / weight
    spread = np.maximum(squares / weight - value**2, 0)
    return Mean(value, np.where(size > 1, spread / (size - 1), np.nan), size, rows, weight)


@dataclass(frozen=True)
class TransformedEstimate:
    """A rising function of a rate or mean."""

    inner: Rate | Mean
    function: Callable[[Floats], Floats]
    inverse: Callable[[Floats], Floats]

    @property
    def value(self) -> Floats:
        return self.function(self.inner.value)

    @property
    def rows(self) -> Floats:
        return self.inner.rows

    def bounds(self, z: Z) -> Bounds:
        lower, upper = self.inner.bounds(z)
        return self.function(lower), self.function(upper)


Estimate = Rate | Mean | TransformedEstimate


class PairwiseComparison(Protocol):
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
class EstimatePairs:
    """Pairs made from each group's own estimate."""

    estimate: Estimate

    @property
    def rows(self) -> Floats:
        return self.estimate.rows

    @cached_property
    def level(self) -> Floats:
        return self.estimate.value


@dataclass(frozen=True)
class Ratio(EstimatePairs):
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
class Gap(EstimatePairs):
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

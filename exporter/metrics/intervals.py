"""Estimates and their confidence intervals, all in closed form. Whatever is undefined comes out as NaN.

`Rate`, `Mean` and `TransformedEstimate` hold each group's own number, by [..., span, group]. `Ratio`, `Gap` and
`StratifiedRatio` compare every group with every other, by [..., span, group, reference].

In the formulas, z is a normal quantile, n an effective sample size, and w the weight of a row.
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
Bounds = tuple[Floats, Floats]  # lower and upper

_EXPANSION_FREEDOM = 29  # degrees of freedom from which the expansion of Student's quantile is good to three digits
_MAX_NUMBERS = 20_000  # the size of the arrays of pairs when several strata are summed at once


@cache
def z_score(tail: float) -> float:
    """Returns the normal quantile that leaves the probability `tail` above it: z = −Φ⁻¹(tail)."""
    return -NormalDist().inv_cdf(tail)


def z_scores(tails: Floats) -> Floats:
    """Returns the `z_score` of each tail."""
    return np.array(list(map(z_score, tails.ravel().tolist()))).reshape(tails.shape)


@cache
def student_quantile(tail: float, freedom: int) -> float:
    """Returns the quantile of Student's t that leaves the probability `tail` above it.

    P(|T| < t) is a finite series in x = t ÷ √(freedom + t²), which is inverted by bisection.
    """
    low, high = 0.0, 1.0
    for _ in range(52):
        x = (low + high) / 2
        term, total = 1.0, 0.0
        for k in range(1 + freedom % 2, freedom, 2):
            total += term
            term *= k / (k + 1) * (1 - x * x)
        inside = 2 / pi * (asin(x) + x * sqrt(1 - x * x) * total) if freedom % 2 else x * total
        if (1 - inside) / 2 > tail:
            low = x
        else:
            high = x
    return low * sqrt(freedom / (1 - low * low))


def student_scores(z: Z, freedom: Floats) -> Floats:
    """Returns the quantiles of Student's t with the same tail as `z`, or NaN with less than one degree of freedom.

    They are exact for few degrees of freedom d, rounded down, and otherwise come from the Cornish-Fisher expansion:

        t = z + (z³ + z) ÷ (4 d) + (5 z⁵ + 16 z³ + 3 z) ÷ (96 d²)
    """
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
    """A rate is each group's proportion p of hits among some of its rows."""

    value: Floats
    size: Floats  # the effective sample size n, which is `rows` unless they are weighted or people repeat
    rows: Floats  # logged rows in the denominator
    weight: Floats  # how many rows those stand for
    design_effect: float | Floats = 1  # by which repeated people have made `size` smaller

    @property
    def variance(self) -> Floats:
        """The variance of the rate, p (1 − p) ÷ n."""
        return self.value * (1 - self.value) / self.size

    def bounds(self, z: Z) -> Bounds:
        """Returns Wilson's score interval: (p + c ÷ 2 ± √(c (p (1 − p) + c ÷ 4))) ÷ (1 + c), where c = z² ÷ n."""
        p, c = self.value, z * z / self.size
        centre = p + c / 2
        margin = np.sqrt(c * (p * (1 - p) + c / 4))
        lower = np.where(p == 0, 0, (centre - margin) / (1 + c))
        upper = np.where(p == 1, 1, (centre + margin) / (1 + c))
        return lower, upper


class WeightSums(NamedTuple):
    """Weight sums describe some weighted rows, such as the hits or the misses of a rate."""

    weight: Floats  # Σ w
    squares: Floats  # Σ w²
    heaviest: Floats  # the weight h that such a row may have, whether or not one was seen

    @property
    def typical(self) -> Floats:
        """The typical weight, (Σ w² + h²) ÷ (Σ w + h). One heavy row is added, as a small sample tends to miss them."""
        return (self.squares + self.heaviest**2) / (self.weight + self.heaviest)


def weighted_rate(hits: WeightSums, misses: WeightSums, rows: Floats) -> Rate:
    """Returns the rate p = the weight of the hits ÷ the weight of all rows.

    Its effective size is that of an unweighted sample with the same variance:

        n = Σ w ÷ ((1 − p) × the typical weight of a hit + p × the typical weight of a miss)

    Kish's effective size would be ten times too small for a log that keeps every rare flag and a tenth of the rest.
    """
    weight = hits.weight + misses.weight
    p = hits.weight / weight
    size = weight / ((1 - p) * hits.typical + p * misses.typical)
    return Rate(p, size, rows, weight)


@dataclass(frozen=True)
class Mean:
    """A mean is each group's average of some quantity. Its last four fields are as in a rate."""

    value: Floats
    variance: Floats  # of the mean, not of one row
    size: Floats
    rows: Floats
    weight: Floats
    design_effect: float | Floats = 1

    def bounds(self, z: Z) -> Bounds:
        """Returns Student's interval: mean ± t √variance, where t has the tail of z and n − 1 degrees of freedom."""
        freedom = np.where(np.isnan(self.variance), np.nan, self.size - 1)
        margin = student_scores(z, freedom) * np.sqrt(self.variance)
        return self.value - margin, self.value + margin


def weighted_mean(total: Floats, squares: Floats, weight: Floats, size: Floats, rows: Floats) -> Mean:
    """Returns the mean m = Σ w x ÷ Σ w, whose variance is (Σ w x² ÷ Σ w − m²) ÷ (n − 1)."""
    value = total / weight
    row_variance = np.maximum(squares / weight - value**2, 0)
    return Mean(value, np.where(size > 1, row_variance / (size - 1), np.nan), size, rows, weight)


@dataclass(frozen=True)
class TransformedEstimate:
    """A transformed estimate is an increasing function f of a rate or mean, such as its odds or its square root."""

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
        """Returns f(lower) and f(upper), from the bounds of the inner estimate."""
        lower, upper = self.inner.bounds(z)
        return self.function(lower), self.function(upper)


Estimate = Rate | Mean | TransformedEstimate


class PairwiseComparison(Protocol):
    """A pairwise comparison holds every group against every other as its reference. `z` is always [..., span, 1]."""

    @property
    def rows(self) -> Floats:
        """The logged rows behind each group's own number, by [span, group]."""

    @property
    def own_value(self) -> Floats:
        """Each group's own number, by [span, group]."""

    @property
    def value(self) -> Floats:
        """The ratio or gap, by [span, group, reference]."""

    def lower(self, z: Floats) -> Floats:
        """Returns the lower bound of `value`."""

    def upper(self, z: Floats) -> Floats:
        """Returns the upper bound of `value`."""


def _as_group(values: Floats) -> Floats:
    """Returns each group's values along the group axis of [..., group, reference]."""
    return values[..., :, None]


def _as_reference(values: Floats) -> Floats:
    """Returns each group's values along the reference axis of [..., group, reference]."""
    return values[..., None, :]


def _swapped(pairs: Floats) -> Floats:
    """Returns the pairs with group and reference exchanged."""
    return pairs.swapaxes(-1, -2)


@dataclass(frozen=True)
class EstimatePairs:
    """Estimate pairs are the pairwise comparisons that need only each group's own estimate: ratios and gaps."""

    estimate: Estimate

    @property
    def rows(self) -> Floats:
        return self.estimate.rows

    @cached_property
    def own_value(self) -> Floats:
        return self.estimate.value


@dataclass(frozen=True)
class Ratio(EstimatePairs):
    """A ratio is the group's rate a ÷ the reference's rate b."""

    @cached_property
    def value(self) -> Floats:
        return _as_group(self.own_value) / _as_reference(self.own_value)

    def lower(self, z: Floats) -> Floats:
        """Returns Donner and Zou's MOVER bound, in a form that is stable at zero.

        With l the lower bound of a, and u the upper bound of b, it is:

            l (2 a − l) ÷ (a b + √((a b)² − l (2 a − l) u (2 b − u)))
        """
        lower, upper = self.estimate.bounds(z)
        a, a_lower = _as_group(self.own_value), _as_group(lower)
        b, b_upper = _as_reference(self.own_value), _as_reference(upper)
        product = a * b
        numerator = a_lower * (2 * a - a_lower)
        root = np.sqrt(np.maximum(product**2 - numerator * b_upper * (2 * b - b_upper), 0))
        return np.where((a == 0) & ~np.isnan(b), 0, numerator / (product + root))

    def upper(self, z: Floats) -> Floats:
        """Returns 1 ÷ the lower bound of b ÷ a."""
        return 1 / _swapped(self.lower(z))


@dataclass(frozen=True)
class Gap(EstimatePairs):
    """A gap is the reference's number − the group's, or the reverse where less is better.

    Its bounds are Newcombe's, which combine the intervals of the two sides of the difference x − y.
    """

    less_is_better: bool = False

    @cached_property
    def value(self) -> Floats:
        return self._oriented(_as_reference(self.own_value) - _as_group(self.own_value))

    def lower(self, z: Floats) -> Floats:
        """Returns x − y − √((x − lower bound of x)² + (upper bound of y − y)²)."""
        return self.value - self._lower_margin(z)

    def upper(self, z: Floats) -> Floats:
        """Returns x − y + √((upper bound of x − x)² + (y − lower bound of y)²)."""
        return self.value + _swapped(self._lower_margin(z))

    def _lower_margin(self, z: Floats) -> Floats:
        lower, upper = self.estimate.bounds(z)
        return self._oriented(np.hypot(_as_reference(self.own_value - lower), _as_group(upper - self.own_value)))

    def _oriented(self, pairs: Floats) -> Floats:
        return _swapped(pairs) if self.less_is_better else pairs


@dataclass(frozen=True)
class StratifiedRatio:
    """A stratified ratio is Mantel and Haenszel's ratio of two groups' rates, pooled across strata.

    In each stratum the group has k_g hits among n_g, the reference has k_r among n_r, and N = n_g + n_r. Then:

        ratio = R ÷ S, where R = Σ k_g n_r ÷ N and S = Σ k_r n_g ÷ N

    Its bounds are Fieller's, on Greenland's variance: the two roots x of (R − x S)² = z² x V, where

        V = Σ (n_g n_r (k_g + k_r) − k_g k_r N) ÷ N², times the larger of the two groups' design effects
    """

    hits: Floats  # [stratum, span, group]
    totals: Floats  # [stratum, span, group]
    overall: Rate  # without strata

    @property
    def rows(self) -> Floats:
        return self.overall.rows

    @property
    def own_value(self) -> Floats:
        """The standardised rate: what each group's rate would be if it were divided among the strata as everyone is."""
        weights = self.totals.sum(axis=-1, keepdims=True) * (self.totals > 0)
        standardised: Floats = np.nansum(weights * self.hits / self.totals, axis=0) / weights.sum(axis=0)
        return standardised

    @cached_property
    def value(self) -> Floats:
        numerator, _ = self._numerator_and_variance
        return numerator / _swapped(numerator)

    def lower(self, z: Floats) -> Floats:
        """Returns the smaller root, R² ÷ (M + √(M² − (R S)²)), where M = R S + z² V ÷ 2."""
        numerator, variance = self._numerator_and_variance
        product = numerator * _swapped(numerator)
        middle = product + z[..., None] ** 2 * variance / 2
        bound: Floats = numerator**2 / (middle + np.sqrt(np.maximum(middle**2 - product**2, 0)))
        return bound

    def upper(self, z: Floats) -> Floats:
        """Returns the larger root, which is 1 ÷ the lower bound of S ÷ R."""
        return 1 / _swapped(self.lower(z))

    @cached_property
    def _numerator_and_variance(self) -> tuple[Floats, Floats]:
        """R and V, by [span, group, reference]. S is R with group and reference exchanged."""
        numerator = variance = np.zeros((*self.rows.shape, self.rows.shape[-1]))
        strata_at_once = max(1, _MAX_NUMBERS // numerator.size)
        for first in range(0, len(self.hits), strata_at_once):
            strata = slice(first, first + strata_at_once)
            k_g, n_g = _as_group(self.hits[strata]), _as_group(self.totals[strata])
            k_r, n_r = _as_reference(self.hits[strata]), _as_reference(self.totals[strata])
            both = np.maximum(n_g + n_r, 1)
            numerator = numerator + (k_g * n_r / both).sum(axis=0)
            variance = variance + ((n_g * n_r * (k_g + k_r) - k_g * k_r * both) / both**2).sum(axis=0)
        design_effect = self.totals.sum(axis=0) / self.overall.size
        return numerator, variance * np.maximum(_as_group(design_effect), _as_reference(design_effect))

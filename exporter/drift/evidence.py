"""How strongly stretches of predictions show that a metric is beyond a limit, as log likelihood ratios.

Arrays are [stretch, ..., group], with the longest stretch last.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from exporter.drift.likelihood import difference_llr, rate_llr, ratio_llr
from exporter.fairness.estimates import Derived, Estimate, Mean, Rate
from exporter.fairness.metric import Comparison, Form, exact
from exporter.fairness.pairs import Gap, OfEstimate, Pairs, StratifiedRatio
from exporter.tallies import Bools, Floats

CERTAIN = 1e6  # in place of infinite evidence, which could not be stored
MIN_MEAN_SIZE = 30
# Where there is no likelihood, a standard error is read off the interval at about the scan's threshold.
_Z = np.array([4.0])


def _steadied_inner(estimate: Rate | Mean) -> Rate | Mean:
    if isinstance(estimate, Rate):
        efficiency = estimate.size[-1] / estimate.weight[-1]
        return replace(estimate, size=np.fmin(estimate.size, estimate.weight * efficiency))
    weight = estimate.weight[-1]
    own = estimate.variance[-1] * weight
    everyone = np.nansum(own * weight, axis=-1, keepdims=True) / weight.sum(axis=-1, keepdims=True)
    variance = np.maximum(estimate.variance, np.maximum(own, everyone) / estimate.weight)
    return replace(estimate, variance=np.where(estimate.size >= MIN_MEAN_SIZE, variance, np.nan))


def steadied(estimate: Estimate) -> Estimate:
    """With no stretch more precise, row for row, than the longest.

    A few rows of skewed errors, or of a sampled log, tend to miss the rare large values, and then look sure
    of a wrong number. For the same reason no group's mean is more precise than everyone's.
    """
    if isinstance(estimate, Derived):
        return replace(estimate, inner=_steadied_inner(estimate.inner))
    return _steadied_inner(estimate)


def _gaussian(value: Floats, bound: Floats, limit: Floats | float) -> Floats:
    reach = np.where(np.isinf(value), bound / limit, (value - limit) / (value - bound))
    llr: Floats = np.square(_Z * reach) / 2
    return llr


def _bounded(llr: Floats, past: Bools) -> Floats:
    return np.where(past & (llr > 0), np.minimum(llr, CERTAIN), 0)


class Claim(NamedTuple):
    """One way in which a group's metric can be beyond a limit."""

    part: int = 0  # of the comparison
    reference: int = -1
    sign: int = 1  # of the pair's value in the metric, since a distance counts either way


@dataclass(frozen=True)
class OwnEvidence:
    """About each group's own number."""

    estimate: Estimate
    eligible: Bools
    claims = (Claim(),)

    def llr(self, limit: float, *, above: bool) -> Floats:
        """[stretch, ..., group, claim]"""
        estimate, edge = steadied(self.estimate), np.array(limit)
        if isinstance(estimate, Derived):
            edge = estimate.inverse(edge)
            estimate = estimate.inner
        value = exact(estimate.value)
        if isinstance(estimate, Rate):
            llr = rate_llr(value, estimate.size, edge)
        else:
            llr = _gaussian(value, estimate.bounds(_Z)[0], edge)
        return _bounded(llr, self.eligible & (value > edge if above else value < edge))[..., None]

    def needs_all(self, *, above: bool) -> bool:
        return False

    def observed(self, stretch: int, group: int, claim: Claim) -> tuple[float, float]:
        """The metric, and the rows behind it."""
        return float(self.estimate.value[stretch, group]), float(self.estimate.rows[stretch, group])


def _pair_llr(pairs: Pairs, limit: float, wanted: Bools, *, above: bool) -> Floats:
    """[stretch, ..., group, reference], where it is wanted and the estimate is beyond the limit."""
    value = pairs.value
    past = wanted & (value > limit if above else value < limit)
    at = np.nonzero(past)
    group, reference = at[:-1], (*at[:-2], at[-1])
    if isinstance(pairs, OfEstimate) and isinstance(rate := pairs.estimate, Rate):
        sides = rate.value[group], rate.size[group], rate.value[reference], rate.size[reference]
        if isinstance(pairs, Gap):
            found = difference_llr(*sides, limit if pairs.less_is_better else -limit)
        else:
            found = ratio_llr(*sides, limit)
    else:
        bound = pairs.lower(_Z) if above else pairs.upper(_Z)
        found = _gaussian(exact(value[at]), bound[at], limit)
    if isinstance(pairs, StratifiedRatio):
        # A z-score overstates a few rare events, so it counts for no more than that ratio without strata.
        rate = pairs.overall
        base = rate.value[reference]
        implied = np.where(base > 0, np.minimum(value[at] * base, 1), rate.value[group])
        found = np.minimum(found, ratio_llr(implied, rate.size[group], base, rate.size[reference], limit))
    llr = np.zeros(past.shape)
    llr[at] = _bounded(found, np.array(True))
    return llr


@dataclass(frozen=True)
class PairEvidence:
    """About a comparison, which is the worst of its claims."""

    metric: Comparison
    parts: list[Pairs]
    eligible: Bools
    references: list[int]
    fixed: bool  # whether the one reference was settled beforehand

    @property
    def _signs(self) -> tuple[int, ...]:
        return (1, -1) if self.fixed and self.metric.form is Form.DISTANCE else (1,)

    @property
    def claims(self) -> tuple[Claim, ...]:
        parts = range(len(self.parts))
        return tuple(Claim(part, r, sign) for part in parts for sign in self._signs for r in self.references)

    def llr(self, limit: float, *, above: bool) -> Floats:
        """[stretch, ..., group, claim]"""
        groups = np.arange(self.eligible.shape[-1])
        both = self.eligible[..., :, None] & (self.eligible & np.isin(groups, self.references))[..., None, :]
        wanted = both & (groups[:, None] != groups)
        # Against itself a group is at parity for certain, though only where there is something to compare.
        at_parity = self.metric.parity > limit if above else self.metric.parity < limit
        found = []
        for pairs in self.parts:
            if isinstance(pairs, OfEstimate):
                pairs = replace(pairs, estimate=steadied(pairs.estimate))
            for sign in self._signs:
                llr = _pair_llr(pairs, sign * limit, wanted, above=above == (sign > 0))
                if at_parity:
                    llr[..., groups, groups] = CERTAIN * self.eligible
                found.append(llr[..., self.references])
        return np.concatenate(found, axis=-1)

    def needs_all(self, *, above: bool) -> bool:
        """One claim puts the worst of them beyond a limit on the bad side. The good side takes all."""
        return above != (self.metric.worse == "higher")

    def observed(self, stretch: int, group: int, claim: Claim) -> tuple[float, float]:
        """The metric, and the group's rows behind it."""
        pairs = self.parts[claim.part]
        value = claim.sign * pairs.value[stretch, group, claim.reference]
        return float(value), float(pairs.rows[stretch, group])


Evidence = OwnEvidence | PairEvidence

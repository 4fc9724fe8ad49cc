"""Log likelihood ratios of observed rates against the likeliest rates that lie exactly on a limit.

How strongly stretches of predictions show that a metric is beyond a limit, as log likelihood ratios.

Arrays are [look, stretch, group], with the longest stretch last.
"""

from dataclasses import fields, is_dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple, TypeVar, cast

import numpy as np

from exporter.alarms.rules import Rule
from exporter.core.counts import Bools, Floats, Ints
from exporter.metrics.guards import Guards
from exporter.metrics.intervals import (
    Estimate,
    EstimatePairs,
    Gap,
    Mean,
    PairwiseComparison,
    Rate,
    StratifiedRatio,
    TransformedEstimate,
)
from exporter.metrics.metric_kinds import Comparison, ComparisonForm, Statistic, without_float_error

_EDGE = 1e-12

T = TypeVar("T")

CERTAIN = 1e6  # in place of infinite evidence, which could not be stored
MIN_MEAN_SIZE = 30
# Where there is no likelihood, a standard error is read off the interval at about the scan's threshold.
_Z = np.array([4.0])


def rate_llr(rate: Floats, size: Floats, limit: Floats) -> Floats:
    """One rate against a given one: the size times their Kullback-Leibler divergence."""
    limit = np.clip(limit, _EDGE, 1 - _EDGE)
    hits = rate * np.log(np.maximum(rate, _EDGE) / limit)
    misses = (1 - rate) * np.log(np.maximum(1 - rate, _EDGE) / (1 - limit))
    return size * (hits + misses)


def ratio_llr(rate: Floats, size: Floats, other: Floats, other_size: Floats, ratio: float) -> Floats:
    """Against rate = ratio × other. The restricted estimate solves Miettinen and Nurminen's quadratic."""
    hits = rate * size + other * other_size
    middle = size * (ratio + rate) + other_size * (1 + ratio * other)
    fitted = 2 * hits / (middle + np.sqrt(np.maximum(middle**2 - 4 * ratio * (size + other_size) * hits, 0)))
    return rate_llr(rate, size, ratio * fitted) + rate_llr(other, other_size, fitted)


def difference_llr(rate: Floats, size: Floats, other: Floats, other_size: Floats, shift: float) -> Floats:
    """Against rate = other + shift. The restricted estimate solves Farrington and Manning's cubic."""
    share = size / (size + other_size)
    pooled = share * rate + (1 - share) * other
    b = -(1 + pooled + shift * (1 + share)) / 3
    c = pooled + shift * (1 + share * (shift + 2 * rate))
    d = -share * rate * shift * (1 + shift)
    v = b * b * b - b * c / 2 + d / 2
    u = np.copysign(np.sqrt(np.maximum(b * b - c / 3, _EDGE)), v)
    root = 2 * u * np.cos((np.pi + np.arccos(np.clip(v / (u * u * u), -1, 1))) / 3) - b
    fitted = np.clip(root, max(0, shift), min(1, 1 + shift))
    return rate_llr(rate, size, fitted) + rate_llr(other, other_size, fitted - shift)


def _steadied_inner(estimate: Rate | Mean) -> Rate | Mean:
    if isinstance(estimate, Rate):
        efficiency = estimate.size[:, -1:] / estimate.weight[:, -1:]
        return replace(estimate, size=np.fmin(estimate.size, estimate.weight * efficiency))
    weight = estimate.weight[:, -1:]
    own = estimate.variance[:, -1:] * weight
    everyone = np.nansum(own * weight, axis=-1, keepdims=True) / weight.sum(axis=-1, keepdims=True)
    variance = np.maximum(estimate.variance, np.maximum(own, everyone) / estimate.weight)
    return replace(estimate, variance=np.where(estimate.size >= MIN_MEAN_SIZE, variance, np.nan))


def with_variance_floor(estimate: Estimate) -> Estimate:
    """With no stretch more precise, row for row, than the longest.

    A few rows of skewed errors, or of a sampled log, tend to miss the rare large values, and then look sure
    of a wrong number. For the same reason no group's mean is more precise than everyone's.
    """
    if isinstance(estimate, TransformedEstimate):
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


class GroupEvidence(NamedTuple):
    """The evidence about one group at some looks."""

    claims: tuple[Claim, ...]
    llr: Floats  # [look, stretch, claim]
    counted: Bools  # [look, claim]

    def counting(self, *, every: bool) -> Floats:
        """The ratios, in which a claim that does not count can be neither the least of `every` nor the greatest."""
        return np.where(self.counted[:, None], self.llr, np.inf if every else 0)


class OwnEvidence:
    """The evidence about each group's own number."""

    def __init__(self, metric: Statistic, guards: Guards, judged: Bools) -> None:
        self._estimate, self._judged = metric.of(guards.view), judged
        self._eligible = metric.read(guards.view, guards).comparable
        self._llrs: dict[tuple[float, bool], Floats] = {}
        self.tests: Ints = judged.sum(axis=-1)

    def references(self, own: Bools) -> Bools:
        return np.zeros_like(self._judged)

    def may_reach(self, rule: Rule, llr: Floats) -> Bools:
        """Where the evidence for being past one of the limits is at least `llr`, which is by [look, stretch]."""
        found = [self._llr(limit, above=side == "max") for side, limit in rule.limits.items()]
        reached: Bools = np.max(found, axis=0) >= llr[..., None]
        return reached

    def weigh(self, looks: Ints, group: int, references: Bools, limit: float, *, above: bool) -> GroupEvidence:
        return GroupEvidence(
            (Claim(),), self._llr(limit, above=above)[looks, :, group, None], self._judged[looks, group, None]
        )

    def _llr(self, limit: float, *, above: bool) -> Floats:
        if (limit, above) not in self._llrs:
            estimate, edge = with_variance_floor(self._estimate), np.array(limit)
            if isinstance(estimate, TransformedEstimate):
                edge = estimate.inverse(edge)
                estimate = estimate.inner
            value = without_float_error(estimate.value)
            if isinstance(estimate, Rate):
                llr = rate_llr(value, estimate.size, edge)
            else:
                llr = _gaussian(value, estimate.bounds(_Z)[0], edge)
            self._llrs[limit, above] = _bounded(llr, self._eligible & (value > edge if above else value < edge))
        return self._llrs[limit, above]

    def needs_all(self, *, above: bool) -> bool:
        return False

    def observed(self, look: int, lookback: int, group: int, claim: Claim) -> tuple[float, float]:
        """The metric, and the rows behind it."""
        return float(self._estimate.value[look, lookback, group]), float(self._estimate.rows[look, lookback, group])


def _taken(numbers: T, looks: Ints, pairs: Ints) -> T:
    """An array, or an object made of arrays, as [look, stretch, pair, 2] for some looks and pairs of groups."""
    if isinstance(numbers, np.ndarray):
        stretches = np.arange(numbers.shape[-2])[:, None, None]
        return cast(T, numbers[..., looks[:, None, None, None], stretches, pairs])
    if is_dataclass(numbers) and not isinstance(numbers, type):
        return replace(numbers, **{f.name: _taken(getattr(numbers, f.name), looks, pairs) for f in fields(numbers)})
    return numbers


def _pair_llr(pairs: PairwiseComparison, limit: float, wanted: Bools, *, above: bool) -> Floats:
    """The evidence for the first of two groups against the second, where it is wanted and beyond the limit."""
    value = pairs.value[..., 0, 1]
    past = wanted & (value > limit if above else value < limit)
    if isinstance(pairs, EstimatePairs) and isinstance(rate := pairs.estimate, Rate):
        (own, other), (own_size, other_size) = rate.value[past].T, rate.size[past].T
        if isinstance(pairs, Gap):
            found = difference_llr(own, own_size, other, other_size, limit if pairs.less_is_better else -limit)
        else:
            found = ratio_llr(own, own_size, other, other_size, limit)
    else:
        bound = pairs.lower(_Z) if above else pairs.upper(_Z)
        found = _gaussian(without_float_error(value[past]), bound[..., 0, 1][past], limit)
    if isinstance(pairs, StratifiedRatio):
        # A z-score overstates a few rare events, so it counts for no more than that ratio without strata.
        (own, other), (own_size, other_size) = pairs.overall.value[past].T, pairs.overall.size[past].T
        implied = np.where(other > 0, np.minimum(value[past] * other, 1), own)
        found = np.minimum(found, ratio_llr(implied, own_size, other, other_size, limit))
    llr = np.zeros(past.shape)
    llr[past] = _bounded(found, np.array(True))
    return llr


class PairEvidence:
    """The evidence about a comparison, which is the worst of its claims. `reference` is each look's."""

    def __init__(self, metric: Comparison, guards: Guards, judged: Bools, reference: Ints) -> None:
        view, self._guards = guards.view, guards
        self._metric, self._view, self._judged, self._reference = metric, view, judged, reference
        self._parts = metric.parts(view)
        self._candidates = judged & view.attribute_counts.may_be_reference
        self._fixed = metric.has_fixed_reference(view.attribute_counts)
        self._signs = (1, -1) if self._fixed and metric.form is ComparisonForm.DISTANCE else (1,)
        size = judged.sum(axis=-1)
        # At most half of the groups can be at a limit against the other half.
        pairs = size * size // 4 if view.attribute_counts.attribute.reference is None else size - 1
        self.tests: Ints = pairs * len(self._parts) * len(self._signs)

    @cached_property
    def _eligible(self) -> Bools:
        eligible: Bools = self._metric.unfit(self._view, self._guards, self._parts) == 0
        return eligible

    @cached_property
    def _steadied(self) -> list[PairwiseComparison]:
        return [
            replace(p, estimate=with_variance_floor(p.estimate)) if isinstance(p, EstimatePairs) else p
            for p in self._parts
        ]

    def references(self, own: Bools) -> Bools:
        """The groups to compare with, by [look, group], for a breach whose reference has been `own`.

        Where another number picks the one reference, chance may change the pick. An open breach keeps its own.
        """
        if not self._fixed:
            return self._candidates
        kept = self._candidates & own
        return np.where(kept.any(axis=1, keepdims=True), kept, np.arange(len(own)) == self._reference[:, None])

    def may_reach(self, rule: Rule, llr: Floats) -> Bools:
        """False where the evidence for being past a limit is surely less than `llr`, which is by [look, stretch].

        A log likelihood ratio is at most the chi-square statistic. So two groups cannot show one of L if their own
        intervals at z = √(L ÷ 2) allow a value within the limit. That takes no comparison of every pair.
        """
        metric, possible = self._metric, np.zeros(self._parts[0].rows.shape, dtype=bool)
        for pairs in self._parts:
            enough = self._judged[:, None] & (pairs.rows >= self._view.spec.min_group_size)
            if (
                not isinstance(pairs, EstimatePairs)
                or isinstance(pairs.estimate, TransformedEstimate)
                or rule.excludes(metric.parity)
            ):
                return enough
            lower, upper = pairs.estimate.bounds(np.sqrt(np.maximum(llr, 0) / 2)[..., None])
            among = enough & self._candidates[:, None]
            high = np.fmax.reduce(np.where(among, lower, np.nan), axis=-1, keepdims=True)
            low = np.fmin.reduce(np.where(among, upper, np.nan), axis=-1, keepdims=True)
            if metric.form is ComparisonForm.RATIO:
                least, most = lower / low, upper / high
            elif len(self._signs) > 1:
                least, most = np.fmax(high - upper, lower - low), np.full_like(lower, np.inf)
            else:
                least, most = (lower - low, upper - high) if metric.less_is_better else (high - upper, low - lower)
            possible |= enough & rule.past(least, most)
        return possible

    def weigh(self, looks: Ints, group: int, references: Bools, limit: float, *, above: bool) -> GroupEvidence:
        """The evidence that a group is beyond a limit against each of the `references`, which are by [look, group]."""
        others = np.flatnonzero(references.any(axis=0))
        pairs = np.column_stack([np.full_like(others, group), others])
        eligible = _taken(self._eligible, looks, pairs).all(axis=-1) & references[:, None, others]
        # Against itself a group is at parity for certain, though only where there is something to compare.
        at_parity = self._metric.parity > limit if above else self._metric.parity < limit
        itself = CERTAIN * (eligible & (others == group) & at_parity)
        found = [
            itself + _pair_llr(taken, sign * limit, eligible & (others != group), above=above == (sign > 0))
            for taken in (_taken(part, looks, pairs) for part in self._steadied)
            for sign in self._signs
        ]
        ways = product(range(len(self._parts)), self._signs, others.tolist())
        claims = tuple(Claim(part, other, sign) for part, sign, other in ways)
        return GroupEvidence(claims, np.concatenate(found, axis=-1), np.tile(references[:, others], len(found)))

    def needs_all(self, *, above: bool) -> bool:
        """One claim puts the worst of them beyond a limit on the bad side. The good side takes all."""
        return above != (self._metric.worse == "higher")

    def observed(self, look: int, lookback: int, group: int, claim: Claim) -> tuple[float, float]:
        """The metric, and the group's rows behind it."""
        pair = _taken(self._parts[claim.part], np.array([look]), np.array([[group, claim.reference]]))
        return float(claim.sign * pair.value[0, lookback, 0, 0, 1]), float(pair.rows[0, lookback, 0, 0])


Evidence = OwnEvidence | PairEvidence

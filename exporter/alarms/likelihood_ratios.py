"""How strongly the predictions of a look-back show that a metric is beyond a limit.

The evidence is a log likelihood ratio (LLR): that of the observed rates against the likeliest rates that lie exactly on
the limit. Where a metric has no likelihood, it is z² ÷ 2. Unless stated otherwise, arrays are by
[look, look-back, group], with the longest look-back last.
"""

from dataclasses import fields, is_dataclass, replace
from functools import cached_property
from itertools import product
from typing import NamedTuple, cast

import numpy as np

from exporter.alarms.rules import Rule
from exporter.core.counts import Bools, Floats, Ints
from exporter.metrics.data_quality_guards import Guards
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

_EPSILON = 1e-12  # keeps logarithms finite at rates of 0 and 1
_CERTAIN = 1e6  # stands for infinite evidence, which could not be stored
_MIN_ROWS_OF_MEAN = 30
_MAX_UNSHARED = 0.05  # the share of a look-back in which only one of two compared groups may exist
# Where there is no likelihood, a standard error is read off the interval at about the scan's threshold.
_Z = np.array([4.0])


class Claim(NamedTuple):
    """A claim is one way in which a group's metric can be beyond a limit, such as against one particular group."""

    part: int = 0  # which part of the comparison, as equalized odds has one for each of its two rates
    reference: int = -1  # the index of the group compared with, if any
    sign: int = 1  # of the pair's value in the metric, since a distance counts either way


class Limit(NamedTuple):
    """A limit has a variance where it was itself measured, as in the baseline."""

    value: float
    variance: float = 0

    def discounted(self, llr: Floats, observed: Floats) -> Floats:
        """Returns an LLR against the limit's value, with its variance added to the one that the LLR implies."""
        return _finite(1 / (1 / llr + 2 * self.variance / (observed - self.value) ** 2)) if self.variance else llr


class GroupEvidence(NamedTuple):
    """This is the evidence for each claim about one group, at some looks."""

    claims: tuple[Claim, ...]
    llr: Floats  # [look, look-back, claim]
    counted: Bools  # [look, claim]: whether the claim can be tested at that look

    def counted_llr(self, *, needs_all: bool) -> Floats:
        """Returns the LLRs, with a neutral value for each claim that is not counted.

        The weakest claim decides where all must hold, and otherwise the strongest, so that value is ∞ or 0.
        """
        return np.where(self.counted[:, None], self.llr, np.inf if needs_all else 0)


class StatisticEvidence:
    """This weighs the evidence about each group's own number. `judged` is by [look, group]."""

    def __init__(self, metric: Statistic, guards: Guards, judged: Bools) -> None:
        self._estimate = metric.of(guards.view)
        self._judged = judged
        self._eligible = metric.compute(guards.view, guards).comparable
        self._llrs: dict[tuple[float, bool], Floats] = {}
        self.tests: Ints = judged.sum(axis=-1)  # [look]: how many tests share the budget of false alarms

    def references(self, current: Bools) -> Bools:
        """Returns no group at any look, since a statistic is compared with none."""
        return np.zeros_like(self._judged)

    def may_reach(self, rule: Rule, llr: Floats) -> Bools:
        """Returns where the evidence of being past a limit is at least `llr`, which is by [look, look-back]."""
        by_limit = [self._llr(limit, above=side == "max") for side, limit in rule.limits.items()]
        reached: Bools = np.max(by_limit, axis=0) >= llr[..., None]
        return reached

    def weigh(self, looks: Ints, group: int, references: Bools, limit: Limit, *, above: bool) -> GroupEvidence:
        """Returns the evidence at these looks that the group is above, or below, the limit."""
        observed = self._estimate.value[looks, :, group, None]
        llr = limit.discounted(self._llr(limit.value, above=above)[looks, :, group, None], observed)
        return GroupEvidence((Claim(),), llr, self._judged[looks, group, None])

    def needs_all(self, *, above: bool) -> bool:
        """Returns False, since there is only one claim."""
        return False

    def observed(self, look: int, lookback: int, group: int, claim: Claim) -> tuple[float, float]:
        """Returns the metric over one look-back, and the group's rows behind it."""
        return float(self._estimate.value[look, lookback, group]), float(self._estimate.rows[look, lookback, group])

    def _llr(self, limit: float, *, above: bool) -> Floats:
        if (limit, above) not in self._llrs:
            estimate = _with_variance_floor(self._estimate)
            boundary = np.array(limit)
            if isinstance(estimate, TransformedEstimate):
                boundary = estimate.inverse(boundary)
                estimate = estimate.inner
            value = without_float_error(estimate.value)
            if isinstance(estimate, Rate):
                llr = rate_llr(value, estimate.size, boundary)
            else:
                llr = _gaussian_llr(value, estimate.bounds(_Z)[0], boundary)
            past = value > boundary if above else value < boundary
            self._llrs[limit, above] = np.where(self._eligible & past, _finite(llr), 0)
        return self._llrs[limit, above]


class ComparisonEvidence:
    """This weighs the evidence about a comparison between groups, whose value is that of its worst claim.

    `judged` is by [look, group], and `reference` holds the index of each look's reference. `spans` are the buckets at
    which the look-backs start and stop, each by [look, look-back].
    """

    def __init__(
        self, metric: Comparison, guards: Guards, judged: Bools, reference: Ints, spans: tuple[Ints, Ints]
    ) -> None:
        attribute_counts = guards.view.attribute_counts
        self._metric = metric
        self._guards = guards
        self._judged = judged
        self._reference = reference
        self._spans = spans
        self._parts = metric.parts(guards.view)
        self._possible_references = judged & attribute_counts.may_be_reference
        self._fixed_reference = metric.has_fixed_reference(attribute_counts)
        self._signs = (1, -1) if self._fixed_reference and metric.form is ComparisonForm.DISTANCE else (1,)
        groups = judged.sum(axis=-1)
        # Against the best-off, at most half of the groups can be at a limit against the other half.
        pairs = groups * groups // 4 if attribute_counts.attribute.reference is None else groups - 1
        self.tests: Ints = pairs * len(self._parts) * len(self._signs)  # [look]

    def references(self, current: Bools) -> Bools:
        """Returns the groups to compare with, by [look, group]. `current` marks the reference of an open breach.

        Where another number picks the one reference, chance may change the pick, so an open breach keeps its own.
        """
        if not self._fixed_reference:
            return self._possible_references
        kept = self._possible_references & current
        picked = np.arange(len(current)) == self._reference[:, None]
        return np.where(kept.any(axis=1, keepdims=True), kept, picked)

    def may_reach(self, rule: Rule, llr: Floats) -> Bools:
        """Returns False where the evidence of being past a limit is surely less than `llr`, by [look, look-back].

        An LLR is at most the chi-square statistic. So two groups cannot show one of L if their own intervals at
        z = √(L ÷ 2) allow a value within the limit. This bound spares the comparison of every pair.
        """
        metric = self._metric
        possible = np.zeros(self._parts[0].rows.shape, dtype=bool)
        for pairs in self._parts:
            enough_rows = self._judged[:, None] & (pairs.rows >= self._guards.view.spec.min_group_size)
            if not isinstance(pairs, EstimatePairs) or isinstance(pairs.estimate, TransformedEstimate):
                return enough_rows  # the bound holds only for plain rates and means
            if rule.excludes(metric.parity):
                return enough_rows  # even the reference is past such a limit
            lower, upper = pairs.estimate.bounds(np.sqrt(np.maximum(llr, 0) / 2)[..., None])
            references = enough_rows & self._possible_references[:, None]
            highest_lower = np.fmax.reduce(np.where(references, lower, np.nan), axis=-1, keepdims=True)
            lowest_upper = np.fmin.reduce(np.where(references, upper, np.nan), axis=-1, keepdims=True)
            if metric.form is ComparisonForm.RATIO:
                at_least, at_most = lower / lowest_upper, upper / highest_lower
            elif len(self._signs) > 1:
                at_least, at_most = np.fmax(highest_lower - upper, lower - lowest_upper), np.full_like(lower, np.inf)
            elif metric.less_is_better:
                at_least, at_most = lower - lowest_upper, upper - highest_lower
            else:
                at_least, at_most = highest_lower - upper, lowest_upper - lower
            possible |= enough_rows & rule.past(at_least, at_most)
        return possible

    def weigh(self, looks: Ints, group: int, references: Bools, limit: Limit, *, above: bool) -> GroupEvidence:
        """Returns the evidence that the group is beyond the limit against each of `references`, by [look, group]."""
        others = np.flatnonzero(references.any(axis=0))
        pairs = np.column_stack([np.full_like(others, group), others])
        eligible = _select_pairs(self._eligible, looks, pairs).all(axis=-1) & references[:, None, others]
        eligible &= self._share_their_time(looks, pairs)
        # Against itself a group is at parity for certain, though only where there is something to compare.
        parity_is_beyond = self._metric.parity > limit.value if above else self._metric.parity < limit.value
        against_itself = np.where(eligible & (others == group) & parity_is_beyond, _CERTAIN, 0)
        llrs = []
        for part in self._parts_with_variance_floor:
            selected = _select_pairs(part, looks, pairs)
            for sign in self._signs:
                llr = _pair_llr(selected, sign * limit.value, eligible & (others != group), above=above == (sign > 0))
                llrs.append(against_itself + limit.discounted(llr, sign * selected.value[..., 0, 1]))
        ways = product(range(len(self._parts)), self._signs, others.tolist())
        claims = tuple(Claim(part, other, sign) for part, sign, other in ways)
        return GroupEvidence(claims, np.concatenate(llrs, axis=-1), np.tile(references[:, others], len(llrs)))

    def needs_all(self, *, above: bool) -> bool:
        """Returns whether every claim must hold for the metric to be on this side of a limit.

        The metric is the worst of its claims. One claim puts it on the bad side, and the good side takes all of them.
        """
        return above != (self._metric.worse == "higher")

    def observed(self, look: int, lookback: int, group: int, claim: Claim) -> tuple[float, float]:
        """Returns the claim's value over one look-back, and the group's rows behind it."""
        pair = _select_pairs(self._parts[claim.part], np.array([look]), np.array([[group, claim.reference]]))
        return float(claim.sign * pair.value[0, lookback, 0, 0, 1]), float(pair.rows[0, lookback, 0, 0])

    def _share_their_time(self, looks: Ints, pairs: Ints) -> Bools:
        """Returns where the two groups of a pair exist for about the same part of a look-back."""
        began, ended, _ = self._guards.view.attribute_counts.lifetimes[:, pairs]
        starts, stops = (edges[looks, :, None, None] for edges in self._spans)
        unshared = sum(np.ptp(edge.clip(starts, stops), axis=-1) for edge in (began, ended))
        shared: Bools = unshared <= _MAX_UNSHARED * (stops - starts)[..., 0]
        return shared

    @cached_property
    def _eligible(self) -> Bools:
        """Returns where no guard withholds a group's numbers."""
        eligible: Bools = self._metric.why_ineligible(self._guards.view, self._guards, self._parts) == 0
        return eligible

    @cached_property
    def _parts_with_variance_floor(self) -> list[PairwiseComparison]:
        return [
            replace(part, estimate=_with_variance_floor(part.estimate)) if isinstance(part, EstimatePairs) else part
            for part in self._parts
        ]


Evidence = StatisticEvidence | ComparisonEvidence


def rate_llr(rate: Floats, size: Floats, limit: Floats) -> Floats:
    """Returns the LLR of an observed rate against `limit`: the size times their Kullback-Leibler divergence."""
    limit = np.clip(limit, _EPSILON, 1 - _EPSILON)
    hits = rate * np.log(np.maximum(rate, _EPSILON) / limit)
    misses = (1 - rate) * np.log(np.maximum(1 - rate, _EPSILON) / (1 - limit))
    llr: Floats = size * (hits + misses)
    return llr


def ratio_llr(rate: Floats, size: Floats, other: Floats, other_size: Floats, ratio: float) -> Floats:
    """Returns the LLR of two observed rates against rate = ratio × other.

    The likeliest rates under that restriction solve Miettinen and Nurminen's quadratic.
    """
    hits = rate * size + other * other_size
    middle = size * (ratio + rate) + other_size * (1 + ratio * other)
    fitted = 2 * hits / (middle + np.sqrt(np.maximum(middle**2 - 4 * ratio * (size + other_size) * hits, 0)))
    return rate_llr(rate, size, ratio * fitted) + rate_llr(other, other_size, fitted)


def difference_llr(rate: Floats, size: Floats, other: Floats, other_size: Floats, shift: float) -> Floats:
    """Returns the LLR of two observed rates against rate = other + shift.

    The likeliest rates under that restriction solve Farrington and Manning's cubic, x³ + 3bx² + cx + d = 0.
    """
    share = size / (size + other_size)
    pooled = share * rate + (1 - share) * other
    b = -(1 + pooled + shift * (1 + share)) / 3
    c = pooled + shift * (1 + share * (shift + 2 * rate))
    d = -share * rate * shift * (1 + shift)
    v = b * b * b - b * c / 2 + d / 2
    u = np.copysign(np.sqrt(np.maximum(b * b - c / 3, _EPSILON)), v)
    root = 2 * u * np.cos((np.pi + np.arccos(np.clip(v / (u * u * u), -1, 1))) / 3) - b
    fitted = np.clip(root, max(0, shift), min(1, 1 + shift))
    return rate_llr(rate, size, fitted) + rate_llr(other, other_size, fitted - shift)


def _gaussian_llr(value: Floats, bound: Floats, limit: Floats | float) -> Floats:
    """Returns z² ÷ 2 for the distance from a value to a limit, given the bound of its interval at `_Z`."""
    in_half_widths = np.where(np.isinf(value), bound / limit, (value - limit) / (value - bound))
    llr: Floats = np.square(_Z * in_half_widths) / 2
    return llr


def _pair_llr(pairs: PairwiseComparison, limit: float, wanted: Bools, *, above: bool) -> Floats:
    """Returns the LLR of each pair's first group against its second, or 0 unless it is wanted and beyond the limit."""
    value = pairs.value[..., 0, 1]
    past = wanted & (value > limit if above else value < limit)
    if isinstance(pairs, EstimatePairs) and isinstance(pairs.estimate, Rate):
        rate, other = pairs.estimate.value[past].T
        size, other_size = pairs.estimate.size[past].T
        if isinstance(pairs, Gap):
            found = difference_llr(rate, size, other, other_size, limit if pairs.less_is_better else -limit)
        else:
            found = ratio_llr(rate, size, other, other_size, limit)
    else:
        bound = pairs.lower(_Z) if above else pairs.upper(_Z)
        found = _gaussian_llr(without_float_error(value[past]), bound[..., 0, 1][past], limit)
    if isinstance(pairs, StratifiedRatio):
        # A z-score overstates a few rare events, so it counts for no more than that ratio would without strata.
        rate, other = pairs.overall.value[past].T
        size, other_size = pairs.overall.size[past].T
        implied_rate = np.where(other > 0, np.minimum(value[past] * other, 1), rate)
        found = np.minimum(found, ratio_llr(implied_rate, size, other, other_size, limit))
    llr = np.zeros(past.shape)
    llr[past] = _finite(found)
    return llr


def _finite(llr: Floats) -> Floats:
    """Returns the LLR with an undefined or negative one as no evidence, and an infinite one capped."""
    return np.where(llr > 0, np.minimum(llr, _CERTAIN), 0)


def _with_variance_floor(estimate: Estimate) -> Estimate:
    """Returns the estimate with no look-back more precise, row for row, than the longest.

    A few rows of skewed errors, or of a sampled log, tend to miss the rare large values, and then look sure of a wrong
    number. For the same reason no group's mean is more precise than everyone's.
    """
    if isinstance(estimate, TransformedEstimate):
        return replace(estimate, inner=cast(Rate | Mean, _with_variance_floor(estimate.inner)))
    # People recur more in a longer look-back, which is allowed for already, and is no reason to doubt a shorter one.
    weight = estimate.weight / estimate.design_effect
    longest_weight = weight[:, -1:]
    if isinstance(estimate, Rate):
        return replace(estimate, size=np.fmin(estimate.size, weight * (estimate.size[:, -1:] / longest_weight)))
    per_row = estimate.variance[:, -1:] * longest_weight
    everyone = np.nansum(per_row * longest_weight, axis=-1, keepdims=True) / longest_weight.sum(axis=-1, keepdims=True)
    variance = np.maximum(estimate.variance, np.maximum(per_row, everyone) / weight)
    return replace(estimate, variance=np.where(estimate.size >= _MIN_ROWS_OF_MEAN, variance, np.nan))


def _select_pairs[T](numbers: T, looks: Ints, pairs: Ints) -> T:
    """Returns an array, or a dataclass of arrays, for some looks and pairs of groups: by [look, look-back, pair, 2]."""
    if isinstance(numbers, np.ndarray):
        lookbacks = np.arange(numbers.shape[-2])[:, None, None]
        return cast(T, numbers[..., looks[:, None, None, None], lookbacks, pairs])
    if is_dataclass(numbers) and not isinstance(numbers, type):
        selected = {field.name: _select_pairs(getattr(numbers, field.name), looks, pairs) for field in fields(numbers)}
        return replace(numbers, **selected)
    return numbers

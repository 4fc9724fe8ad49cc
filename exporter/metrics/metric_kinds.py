"""The kinds of entry in the catalogue: a count, a group's own number, and a comparison with a reference."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial, reduce
from typing import Literal

import numpy as np

from exporter.core.counts import AggregationKind, Bools, Floats, Ints
from exporter.metrics.attribute_counts import AttributeCounts, CountsView
from exporter.metrics.data_quality_guards import Guards, RowsRead
from exporter.metrics.intervals import Bounds, Estimate, Gap, PairwiseComparison, Ratio, z_score, z_scores
from exporter.metrics.results import TAIL, MetricResult, Reason, Reasons, add_reason
from exporter.metrics.spec import Requirement

Formula = Callable[[CountsView], Estimate]


@dataclass(frozen=True, kw_only=True)
class Metric:
    """A metric is one entry of the catalogue. These fields are common to every kind."""

    name: str  # of the `audit` field and in rules; the gauge is `fairness_<name>`
    help: str  # the definition, which gives the formula
    needs: tuple[Requirement, ...] = ()  # a model that lacks one of these does not have the metric
    worse: Literal["lower", "higher"] | None = None  # the direction that is worse, if either is
    value_range: tuple[float, float] = (0, 1)  # the range of values that it can take
    on_request: bool = False  # always in `audit`, but exported only when `export` or a rule names it
    interval: bool = False  # whether its bounds are exported
    needs_direction: bool = False  # whether it only makes sense once it is known which side is favorable


@dataclass(frozen=True, kw_only=True)
class GroupMetric(Metric):
    """A group metric has a number for each group of an attribute."""

    reads: RowsRead = RowsRead.PREDICTIONS  # which rows its formula reads, and so which guards apply
    aggregation: AggregationKind = AggregationKind.OUTCOMES  # which counts its formula reads

    def compute(self, view: CountsView, guards: Guards) -> MetricResult:
        """Returns the metric for every span and group of the view."""
        raise NotImplementedError

    def _with_size_reasons(self, why: Reasons, rows: Floats, view: CountsView) -> Reasons:
        """Returns `why`, with a reason added for each number that has no rows behind it, or too few people."""
        people = (view.matured if self.reads.matured else view.recent).people(rows)
        return add_reason(
            add_reason(why, rows == 0, Reason.UNDEFINED), people < view.spec.min_group_size, Reason.SMALL_GROUP
        )


@dataclass(frozen=True, kw_only=True)
class Count(GroupMetric):
    """A count is a number of predictions. It has no interval, and is shown for a group of any size."""

    of: Callable[[CountsView], Floats]
    value_range: tuple[float, float] = (0, np.inf)

    def compute(self, view: CountsView, guards: Guards) -> MetricResult:
        return MetricResult(self.of(view), guards.why(self.reads))


@dataclass(frozen=True, kw_only=True)
class Statistic(GroupMetric):
    """A statistic is a group's own rate or mean."""

    of: Formula
    # Selects the groups that have the metric, whether they have rows or not. By default, those with rows have it.
    applies: Callable[[CountsView], Bools] | None = None

    def compute(self, view: CountsView, guards: Guards) -> MetricResult:
        estimate = self.of(view)
        value = estimate.value
        why = guards.why(self.reads, self.aggregation)
        if self.applies:
            why = np.where(why == Reason.NOT_PRESENT, Reason.NONE, why).astype(np.int8)
            why = add_reason(why, ~self.applies(view) | (estimate.rows == 0), Reason.NOT_PRESENT)
        why = add_reason(why, ~np.isfinite(value), Reason.UNDEFINED)
        why = self._with_size_reasons(why, estimate.rows, view)
        groups = np.maximum(1, view.is_real_group.sum(axis=-1, keepdims=True))

        def bounds(simultaneous: bool) -> Bounds:
            """Returns the estimate's bounds. Simultaneous ones divide the tail among the groups, after Bonferroni."""
            return estimate.bounds(z_scores(TAIL / groups) if simultaneous else z_score(TAIL))

        return MetricResult(without_float_error(value), why, bounds, rows=estimate.rows)


class ComparisonForm(Enum):
    """The form of a comparison says how a group's number is set against the reference's."""

    RATIO = "ratio"  # the group's ÷ the reference's
    GAP = "gap"  # their difference, which is positive when the group is worse off
    DISTANCE = "distance"  # the absolute gap


@dataclass(frozen=True, kw_only=True)
class Comparison(GroupMetric):
    """A comparison sets each group against a reference: the group that the config names, or else the best-off.

    `worse` follows from the form, and so does `value_range` unless it is given.
    """

    form: ComparisonForm
    of: tuple[Formula, ...]  # each is compared as one part, and the metric is the largest of the parts
    less_is_better: bool = False  # whether the best-off group is the one with the lowest number
    # Compares the groups where each pair has a formula of its own. `of` is then used only to follow trends.
    pairs: Callable[[CountsView], PairwiseComparison] | None = None
    best_by: Formula | None = None  # picks the default reference, where the compared number should not
    interval: bool = True

    def __post_init__(self) -> None:
        is_ratio = self.form is ComparisonForm.RATIO
        object.__setattr__(self, "worse", "lower" if is_ratio and not self.less_is_better else "higher")
        if self.value_range == (0, 1) and self.form is not ComparisonForm.DISTANCE:
            object.__setattr__(self, "value_range", (0, np.inf) if is_ratio else (-1, 1))

    @property
    def parity(self) -> int:
        """The value of a group against itself."""
        return 1 if self.form is ComparisonForm.RATIO else 0

    def compute(self, view: CountsView, guards: Guards) -> MetricResult:
        parts = self.parts(view)
        why, reference = self.choose_reference(view, guards, parts)
        eligible = why == 0
        fixed_reference = reference if self.has_fixed_reference(view.attribute_counts) else None
        reducer = _PairReducer(self, eligible, _candidates(view, eligible), fixed_reference)

        why = add_reason(why, (reference < 0)[..., None], Reason.NO_REFERENCE)
        value = np.where(why == 0, reduce(np.maximum, map(reducer.value, parts)), np.nan)
        why = add_reason(why, ~np.isfinite(value), Reason.UNDEFINED)

        configured = view.attribute_counts.attribute.reference is not None
        if self.best_by and not configured and self.form is not ComparisonForm.DISTANCE:
            bounds = partial(reducer.bounds_over_contenders, parts[0], self.best_by(view))
        else:
            bounds = partial(reducer.bounds, parts, configured)
        return MetricResult(without_float_error(value), why, bounds, reference, parts[0].rows)

    def parts(self, view: CountsView) -> list[PairwiseComparison]:
        """Returns every group against every other, for each of the metric's formulas."""
        if self.pairs:
            return [self.pairs(view)]
        if self.form is ComparisonForm.RATIO:
            return [Ratio(formula(view)) for formula in self.of]
        return [Gap(formula(view), self.less_is_better) for formula in self.of]

    def has_fixed_reference(self, attribute_counts: AttributeCounts) -> bool:
        """Returns whether the reference is settled without looking at the compared number."""
        return attribute_counts.attribute.reference is not None or self.best_by is not None

    def why_ineligible(self, view: CountsView, guards: Guards, parts: list[PairwiseComparison]) -> Reasons:
        """Returns the reasons, by [span, group], why a group can be on neither side of a comparison."""
        why = guards.why_not_compared(self.reads, self.aggregation)
        why = add_reason(why, ~view.is_real_group, Reason.NOT_COMPARED)
        for part in parts:
            why = self._with_size_reasons(why, part.rows, view)
            why = add_reason(why, ~np.isfinite(part.own_value), Reason.UNDEFINED)
        return why

    def choose_reference(
        self, view: CountsView, guards: Guards, parts: list[PairwiseComparison]
    ) -> tuple[Reasons, Ints]:
        """Returns why groups are ineligible, and the index of each span's reference, or -1 where there is none."""
        why = self.why_ineligible(view, guards, parts)
        eligible = why == 0
        candidates = _candidates(view, eligible)
        found = (eligible.sum(axis=-1) > 1) & candidates.any(axis=-1)
        if view.attribute_counts.attribute.reference is not None:
            return why, np.where(found, candidates.argmax(axis=-1), -1)

        sign = -1 if self.less_is_better else 1
        merit = sign * (self.best_by(view).value if self.best_by else parts[0].own_value)
        best = np.where(candidates, merit, -np.inf).max(axis=-1, keepdims=True)
        best_off = (candidates & (merit == best)).argmax(axis=-1)

        # Against the second best, groups would pass that may fail. So there is no reference where a group that cannot
        # be one is better off: one that is withheld for its unusable rows, or the only other group there is.
        passed_over = eligible & (merit > best) & (candidates.sum(axis=-1, keepdims=True) == 1)
        withheld = (why == Reason.UNUSABLE_ROWS) & view.is_real_group & (parts[0].rows >= view.spec.min_group_size)
        if withheld.any():
            merit_formula = self.best_by or self.of[0]
            lower, upper = merit_formula(view).bounds(z_score(TAIL))
            passed_over |= withheld & (np.minimum(sign * lower, sign * upper) > best)
        return why, np.where(found & ~passed_over.any(axis=-1), best_off, -1)


def _candidates(view: CountsView, eligible: Bools) -> Bools:
    """Returns which of the groups that can be compared may also be the reference."""
    may_be_reference: Bools = view.by_group(lambda counts: counts.may_be_reference)
    return eligible & may_be_reference


@dataclass(frozen=True)
class _PairReducer:
    """A reducer turns arrays of [span, group, reference] into one number for each span and group.

    It takes the number against the fixed reference if there is one, and otherwise the worst against any candidate.
    """

    metric: Comparison
    eligible: Bools  # [span, group]: the groups that can be compared
    candidates: Bools  # [span, group]: those of them that may be the reference
    fixed_reference: Ints | None  # [span]

    def value(self, pairs: PairwiseComparison) -> Floats:
        value = self._reduce(pairs.value)
        return np.abs(value) if self.metric.form is ComparisonForm.DISTANCE else value

    def bounds(self, parts: list[PairwiseComparison], configured: bool, simultaneous: bool) -> Bounds:
        """Returns each group's bounds, with the tail divided among the comparisons made, after Bonferroni.

        The best of many groups is partly luck, so the bound on the fair side is widened for the choice of reference.
        The other bound is widened only where the reference is fixed. `configured` says that the config names it.
        """
        groups = self.eligible.sum(axis=-1, keepdims=True)
        if configured:
            comparisons = groups - 1 if simultaneous else np.ones_like(groups)
        else:
            comparisons = groups * groups // 4 if simultaneous else groups - 1
        z_fair = z_scores(TAIL / np.maximum(1, comparisons) / len(parts))
        z_unfair = z_fair if self.fixed_reference is not None else np.full_like(z_fair, z_score(TAIL))
        z_lower, z_upper = (z_fair, z_unfair) if self.metric.worse == "higher" else (z_unfair, z_fair)

        lowers, uppers = [], []
        for pairs in parts:
            lower = self._reduce(self._with_parity_against_itself(pairs.lower(z_lower)))
            upper = self._reduce(self._with_parity_against_itself(pairs.upper(z_upper)))
            if self.metric.form is ComparisonForm.DISTANCE:
                lower, upper = np.maximum(0, np.maximum(lower, -upper)), np.maximum(-lower, upper)
            lowers.append(lower + 0.0)  # adding 0 turns −0 into 0
            uppers.append(upper + 0.0)
        return reduce(np.maximum, lowers), reduce(np.maximum, uppers)

    def bounds_over_contenders(self, pairs: PairwiseComparison, merit: Estimate, simultaneous: bool) -> Bounds:
        """Returns the bounds where another number, `merit`, picks the reference.

        They are the widest against any contender: a candidate whose upper bound on merit reaches the best lower bound.
        """
        others = np.maximum(self.eligible.sum(axis=-1, keepdims=True) - 1, 1)
        z = z_scores(TAIL / (others if simultaneous else np.ones_like(others)))
        merit_lower, merit_upper = merit.bounds(z)
        best_lower = np.where(self.candidates, merit_lower, -np.inf).max(axis=-1, keepdims=True)
        contenders = (self.candidates & (merit_upper >= best_lower))[..., None, :]
        lower = self._with_parity_against_itself(pairs.lower(z)).min(axis=-1, where=contenders, initial=np.inf)
        upper = self._with_parity_against_itself(pairs.upper(z)).max(axis=-1, where=contenders, initial=-np.inf)
        return lower, upper

    def _with_parity_against_itself(self, bounds: Floats) -> Floats:
        """Returns the bounds with parity on the diagonal, since a group against itself has no uncertainty."""
        return np.where(np.eye(self.eligible.shape[-1], dtype=bool), self.metric.parity, bounds)

    def _reduce(self, pairs: Floats) -> Floats:
        if self.fixed_reference is not None:
            return np.take_along_axis(pairs, self.fixed_reference[..., None, None], axis=-1)[..., 0]
        if self.metric.worse == "higher":
            highest: Floats = np.where(self.candidates[..., None, :], pairs, -np.inf).max(axis=-1)
            return highest
        # 0 ÷ 0 against another group that is never favored says nothing about the ratio to the best-off.
        others = self.candidates[..., None, :] & ~np.eye(pairs.shape[-1], dtype=bool)
        lowest = np.fmin.reduce(np.where(others, pairs, np.nan), axis=-1)
        lowest = np.where(others.any(axis=-1), lowest, 1)
        return np.where(self.candidates, np.minimum(lowest, 1), lowest)


def without_float_error(values: Floats) -> Floats:
    """Returns the values rounded to 13 significant digits, so that 12/20 against 15/20 meets a limit of 0.8."""
    scale = 10.0 ** (13 - np.ceil(np.log10(np.maximum(np.abs(values), 1e-3))))
    return np.where(np.isfinite(values), np.rint(values * scale) / scale + 0.0, values)

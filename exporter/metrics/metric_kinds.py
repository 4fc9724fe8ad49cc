"""The kinds of entry in the catalogue: a count, a group's own number, and a comparison with a reference."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from functools import partial, reduce
from typing import Literal

import numpy as np

from exporter.core.counts import AggregationKind, Bools, Floats, Ints
from exporter.metrics.attribute_counts import AttributeCounts, CountsView
from exporter.metrics.guards import Guards, RowsRead
from exporter.metrics.intervals import Bounds, Estimate, Gap, PairwiseComparison, Ratio, z_score, z_scores
from exporter.metrics.results import TAIL, MetricResult, Reason, Reasons, add_reason
from exporter.metrics.spec import Requirement

Formula = Callable[[CountsView], Estimate]


def without_float_error(values: Floats) -> Floats:
    """Without the last bits of rounding error, so that 12/20 against 15/20 meets a limit of 0.8."""
    scale = 10.0 ** (13 - np.ceil(np.log10(np.maximum(np.abs(values), 1e-3))))
    return np.where(np.isfinite(values), np.rint(values * scale) / scale + 0.0, values)


def with_size_reasons(why: Reasons, rows: Floats, least: int) -> Reasons:
    return add_reason(add_reason(why, rows == 0, Reason.UNDEFINED), rows < least, Reason.SMALL_GROUP)


@dataclass(frozen=True, kw_only=True)
class Metric:
    name: str
    help: str  # gives the formula
    needs: tuple[Requirement, ...] = ()
    worse: Literal["lower", "higher"] | None = None
    span: tuple[float, float] = (0, 1)  # the values that it can take
    on_request: bool = False  # always in `audit`; exported when listed under `export` or ruled
    interval: bool = False  # whether its bounds are exported
    needs_direction: bool = False  # whether it only makes sense once it is known which side is favorable


@dataclass(frozen=True, kw_only=True)
class GroupMetric(Metric):
    reads: RowsRead = RowsRead.PREDICTIONS
    aggregation: AggregationKind = AggregationKind.OUTCOMES

    def read(self, view: CountsView, guards: Guards) -> MetricResult:
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class Count(GroupMetric):
    """Shown for a group of any size."""

    of: Callable[[CountsView], Floats]
    span: tuple[float, float] = (0, np.inf)

    def read(self, view: CountsView, guards: Guards) -> MetricResult:
        return MetricResult(self.of(view), guards.why(self.reads))


@dataclass(frozen=True, kw_only=True)
class Statistic(GroupMetric):
    """A group's own rate or mean."""

    of: Formula
    applies: Callable[[CountsView], Bools] | None = None  # to which groups, whether they have rows or not

    def read(self, view: CountsView, guards: Guards) -> MetricResult:
        estimate = self.of(view)
        why = guards.why(self.reads, self.aggregation)
        if self.applies:
            why = np.where(why == Reason.NOT_PRESENT, Reason.NONE, why).astype(np.int8)
            why = add_reason(why, ~self.applies(view) | (estimate.rows == 0), Reason.NOT_PRESENT)
        value = estimate.value
        why = with_size_reasons(
            add_reason(why, ~np.isfinite(value), Reason.UNDEFINED), estimate.rows, view.spec.min_group_size
        )
        groups = np.maximum(1, view.real.sum(axis=-1, keepdims=True))
        return MetricResult(
            without_float_error(value),
            why,
            lambda together: estimate.bounds(z_scores(TAIL / groups) if together else z_score(TAIL)),
            rows=estimate.rows,
        )


class ComparisonForm(Enum):
    RATIO = "ratio"
    GAP = "gap"  # positive when the group is worse off
    DISTANCE = "distance"  # the absolute gap


@dataclass(frozen=True, kw_only=True)
class Comparison(GroupMetric):
    """A group against the configured reference, or else the best-off. Of several parts, the largest."""

    form: ComparisonForm
    of: tuple[Formula, ...]
    less_is_better: bool = False
    pairs: Callable[[CountsView], PairwiseComparison] | None = (
        None  # where each pair has its own formula, and `of` only shows trends
    )
    best_by: Formula | None = None  # picks the default reference, where the compared number should not
    interval: bool = True

    def __post_init__(self) -> None:
        ratio = self.form is ComparisonForm.RATIO
        object.__setattr__(self, "worse", "lower" if ratio and not self.less_is_better else "higher")
        if self.span == (0, 1) and self.form is not ComparisonForm.DISTANCE:
            object.__setattr__(self, "span", (0, np.inf) if ratio else (-1, 1))

    @property
    def parity(self) -> int:
        """A group against itself."""
        return 1 if self.form is ComparisonForm.RATIO else 0

    def has_fixed_reference(self, attribute_counts: AttributeCounts) -> bool:
        """Whether the reference is settled without looking at the compared number."""
        return attribute_counts.attribute.reference is not None or self.best_by is not None

    def parts(self, view: CountsView) -> list[PairwiseComparison]:
        if self.pairs:
            return [self.pairs(view)]
        if self.form is ComparisonForm.RATIO:
            return [Ratio(formula(view)) for formula in self.of]
        return [Gap(formula(view), self.less_is_better) for formula in self.of]

    def unfit(self, view: CountsView, guards: Guards, parts: list[PairwiseComparison]) -> Reasons:
        """Why a group can be on neither side of a comparison."""
        why = add_reason(guards.why_not_compared(self.reads, self.aggregation), ~view.real, Reason.NOT_COMPARED)
        for part in parts:
            why = with_size_reasons(why, part.rows, view.spec.min_group_size)
            why = add_reason(why, ~np.isfinite(part.level), Reason.UNDEFINED)
        return why

    def read(self, view: CountsView, guards: Guards) -> MetricResult:
        parts = self.parts(view)
        why, reference = self.choose_reference(view, guards, parts)
        eligible = why == 0
        candidates = eligible & view.by_group(lambda attribute_counts: attribute_counts.may_be_reference)
        why = add_reason(why, (reference < 0)[..., None], Reason.NO_REFERENCE)
        against = _Against(
            self, eligible, candidates, reference if self.has_fixed_reference(view.attribute_counts) else None
        )
        value = np.where(why == 0, reduce(np.maximum, map(against.value, parts)), np.nan)
        why = add_reason(why, ~np.isfinite(value), Reason.UNDEFINED)
        named = view.attribute_counts.attribute.reference is not None
        bounds = partial(against.bounds, parts, named)
        if self.best_by and not named and self.form is not ComparisonForm.DISTANCE:
            bounds = partial(against.bounds_of_contenders, parts[0], self.best_by(view))
        return MetricResult(without_float_error(value), why, bounds, reference, parts[0].rows)

    def choose_reference(
        self, view: CountsView, guards: Guards, parts: list[PairwiseComparison]
    ) -> tuple[Reasons, Ints]:
        """Why each group is unfit to be compared, and the index of each span's reference or else -1."""
        why, pairs = self.unfit(view, guards, parts), parts[0]
        eligible = why == 0
        candidates = eligible & view.by_group(lambda attribute_counts: attribute_counts.may_be_reference)
        found = (eligible.sum(axis=-1) > 1) & candidates.any(axis=-1)
        if view.attribute_counts.attribute.reference is not None:
            return why, np.where(found, candidates.argmax(axis=-1), -1)
        sign = -1 if self.less_is_better else 1
        merit = sign * (self.best_by(view).value if self.best_by else pairs.level)
        best = np.where(candidates, merit, -np.inf).max(axis=-1, keepdims=True)
        # Against the second best, groups would pass that may fail. So there is no reference where a group that cannot
        # be one is better off: one that is withheld for its unusable rows, or the only other group there is.
        passed_over = eligible & (merit > best) & (candidates.sum(axis=-1, keepdims=True) == 1)
        withheld = (why == Reason.UNUSABLE_ROWS) & view.real & (pairs.rows >= view.spec.min_group_size)
        if withheld.any():
            lower, upper = (self.best_by or self.of[0])(view).bounds(z_score(TAIL))
            passed_over |= withheld & (np.minimum(sign * lower, sign * upper) > best)
        return why, np.where(found & ~passed_over.any(axis=-1), (candidates & (merit == best)).argmax(axis=-1), -1)


@dataclass(frozen=True)
class _Against:
    """Reduces pairs to one number a group: against a fixed reference, or the worst against any candidate for it."""

    metric: Comparison
    eligible: Bools
    candidates: Bools
    fixed: Ints | None

    def _reduce(self, pairs: Floats) -> Floats:
        if self.fixed is not None:
            return np.take_along_axis(pairs, self.fixed[..., None, None], axis=-1)[..., 0]
        if self.metric.worse == "higher":
            highest: Floats = np.where(self.candidates[..., None, :], pairs, -np.inf).max(axis=-1)
            return highest
        # 0 ÷ 0 against another group that is never favored says nothing about the ratio to the best-off.
        others = self.candidates[..., None, :] & ~np.eye(pairs.shape[-1], dtype=bool)
        lowest = np.fmin.reduce(np.where(others, pairs, np.nan), axis=-1)
        lowest = np.where(others.any(axis=-1), lowest, 1)
        return np.where(self.candidates, np.minimum(lowest, 1), lowest)

    def value(self, pairs: PairwiseComparison) -> Floats:
        value = self._reduce(pairs.value)
        return np.abs(value) if self.metric.form is ComparisonForm.DISTANCE else value

    def bounds_of_contenders(self, pairs: PairwiseComparison, merit: Estimate, together: bool) -> Bounds:
        """Where another number picks the reference, the bounds cover every group that might be best on it."""
        others = np.maximum(self.eligible.sum(axis=-1, keepdims=True) - 1, 1)
        z = z_scores(TAIL / (others if together else np.ones_like(others)))
        least, most = merit.bounds(z)
        contends = self.candidates & (most >= np.where(self.candidates, least, -np.inf).max(axis=-1, keepdims=True))
        itself = np.eye(self.eligible.shape[-1], dtype=bool)
        lower, upper = (np.where(itself, self.metric.parity, side) for side in (pairs.lower(z), pairs.upper(z)))
        among = contends[..., None, :]
        return lower.min(axis=-1, where=among, initial=np.inf), upper.max(axis=-1, where=among, initial=-np.inf)

    def bounds(self, parts: list[PairwiseComparison], named: bool, together: bool) -> Bounds:
        """The best of many is partly luck, so the bound on the fair side is widened for the choice."""
        size = self.eligible.sum(axis=-1, keepdims=True)
        alone, overall = (np.ones_like(size), size - 1) if named else (size - 1, size * size // 4)
        tests = overall if together else alone
        wide = z_scores(TAIL / np.maximum(1, tests) / len(parts))
        plain = wide if self.fixed is not None else np.full_like(wide, z_score(TAIL))
        z_lower, z_upper = (wide, plain) if self.metric.worse == "higher" else (plain, wide)
        itself = np.eye(self.eligible.shape[-1], dtype=bool)
        lowers, uppers = [], []
        for pairs in parts:
            lower = self._reduce(np.where(itself, self.metric.parity, pairs.lower(z_lower)))
            upper = self._reduce(np.where(itself, self.metric.parity, pairs.upper(z_upper)))
            if self.metric.form is ComparisonForm.DISTANCE:
                lower, upper = np.maximum(0, np.maximum(lower, -upper)), np.maximum(-lower, upper)
            lowers.append(lower + 0.0)
            uppers.append(upper + 0.0)
        return reduce(np.maximum, lowers), reduce(np.maximum, uppers)

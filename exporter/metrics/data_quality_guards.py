"""The guards, which find reasons not to trust a group's numbers before any metric is computed.

They look for unusable rows, and for outcomes that are recorded in a way that depends on the prediction. Here, people
are "refused" when their prediction is unfavorable, and "approved" when it is favorable.
"""

from enum import Enum, auto
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from exporter.core.counts import AggregationKind, Bools, Floats, Ints, Measure
from exporter.metrics import confusion
from exporter.metrics.attribute_counts import CountsView
from exporter.metrics.confusion import ConfusionCounts
from exporter.metrics.intervals import Mean, Rate, StratifiedRatio, z_scores
from exporter.metrics.results import Reason, Reasons, add_reason
from exporter.metrics.spec import Requirement

MAX_UNUSABLE = 0.1  # the share of a group's predictions, labels or decisions that may be unusable
MIN_COVERAGE_RATIO = 0.8  # how often one prediction must get an outcome, relative to the other
SELECTIVE_TAIL = 0.001  # the significance level of the tests for selective outcomes, shared among the groups
MIN_UNIFORM_OUTCOMES = 200  # from this many people on, it is not chance if all have the same outcome, or none has one
MIN_BAD_REFUSALS = 10  # from this many refusals on, it is not chance if all have an unfavorable outcome
MAX_PREDICTION_SHIFT = 0.05  # in standard deviations of a regression's predictions


class RowsRead(Enum):
    """The rows that a metric reads decide which guards apply to it."""

    COUNT = auto()  # how many predictions there are
    OUTCOME_COUNT = auto()  # how many have an outcome
    PREDICTIONS = auto()  # the predictions, without their outcomes
    OUTCOMES = auto()  # the outcomes of positive and of negative predictions
    OUTCOMES_OF_POSITIVE = auto()  # the outcomes of positive predictions only
    OUTCOMES_OF_NEGATIVE = auto()  # the outcomes of negative predictions only

    @property
    def matured(self) -> bool:
        """Whether the rows are those of the matured spans, and not of the recent ones."""
        return self not in (RowsRead.COUNT, RowsRead.PREDICTIONS)


class _PooledOutcomes(NamedTuple):
    """Pooled outcomes are everyone's matured rows by [span, 1], split by prediction and by outcome."""

    refused_good: Floats
    refused_bad: Floats
    approved_good: Floats
    approved_bad: Floats


class Guards:
    """The guards of a view give the reason, by [span, group], why a metric must be withheld.

    The last span is the longest window. It has the most evidence, so what it shows holds for all spans.
    """

    def __init__(self, view: CountsView) -> None:
        self.view = view
        self._reasons: dict[tuple[RowsRead, AggregationKind], Reasons] = {}

    def why(self, reads: RowsRead, kind: AggregationKind = AggregationKind.OUTCOMES) -> Reasons:
        """Returns the reasons to withhold a metric that reads these rows of this aggregation."""
        if (reads, kind) not in self._reasons:
            why = self._for_outcomes(reads) if reads.matured else self._for_predictions(reads)
            if kind is AggregationKind.DECISIONS:
                decisions = self.view.confusion(kind, matured=reads.matured)
                unusable = _too_many(decisions.rows(confusion.BADLY_DECIDED), decisions.rows(confusion.DECIDED))
                why = add_reason(why, unusable, Reason.UNUSABLE_ROWS)
            self._reasons[reads, kind] = why
        return self._reasons[reads, kind]

    def why_not_compared(self, reads: RowsRead, kind: AggregationKind) -> Reasons:
        """Returns the reasons of `why`, and those that apply to comparisons alone.

        If no refused person has a favorable outcome, every group's gap in opportunity is 0. A handful may be
        like that by chance, so a group's own rates stand, but they are no evidence that groups are treated alike.
        """
        why = add_reason(self.why(reads, kind), self.view.has_vanished(matured=reads.matured), Reason.VANISHED)
        if Requirement.BINARY in self.view.spec.provides and self._reads_refused(reads):
            outcomes = self._pooled_outcomes
            all_bad = (outcomes.refused_good == 0) & (outcomes.refused_bad > 0)
            return add_reason(why, _in_longest(all_bad), Reason.OUTCOMES_FOLLOW_PREDICTIONS)
        return why

    @cached_property
    def selective_outcomes(self) -> Bools:
        """Where one prediction gets an outcome so much less often than the other that the known ones mislead."""
        if not self.view.spec.representative:
            return _uneven_coverage(self.view)
        # Weights make up for thin coverage, but not for none.
        known, rows = self._coverage
        people = np.stack([self.view.matured.people(each) for each in np.moveaxis(rows, -1, 0)], axis=-1)
        unseen: Bools = ((known == 0) & (people >= MIN_UNIFORM_OUTCOMES)).any(axis=-1)
        return unseen

    @cached_property
    def outcomes_follow_predictions(self) -> Bools:
        """Where all refused people have the same outcome, as when every refused loan is stored as a default."""
        if self.view.spec.multiclass:
            return np.zeros((1, 1), dtype=bool)
        refused_good, refused_bad, approved_good, approved_bad = self._pooled_outcomes
        refused_people = self.view.matured.pooled().people(refused_good + refused_bad)
        refused_alike = (refused_good * refused_bad == 0) & (refused_people >= MIN_UNIFORM_OUTCOMES)
        approved_differ = approved_good * approved_bad > 0
        all_bad = (refused_good == 0) & (refused_people >= MIN_BAD_REFUSALS)
        return _here_or_in_longest(refused_alike & approved_differ) | _in_longest(all_bad)

    def _for_predictions(self, reads: RowsRead) -> Reasons:
        """Returns the reasons for a metric that needs no outcomes."""
        recent = self.view.recent
        why = np.where(recent.rows(confusion.ANY) > 0, Reason.NONE, Reason.NOT_PRESENT).astype(np.int8)
        if reads is RowsRead.COUNT:
            return why
        return add_reason(why, _too_many_unusable_predictions(recent), Reason.UNUSABLE_ROWS)

    def _for_outcomes(self, reads: RowsRead) -> Reasons:
        """Returns the reasons for a metric that needs outcomes."""
        view, matured = self.view, self.view.matured
        present = view.recent.rows(confusion.ANY) + matured.rows(confusion.ANY) > 0
        why = np.where(present, Reason.NONE, Reason.NOT_PRESENT).astype(np.int8)
        if reads is RowsRead.OUTCOME_COUNT:
            return why

        labelled = matured.rows(confusion.LABELLED)
        unusable = _too_many_unusable_predictions(matured) | _too_many(matured.rows(confusion.BADLY_LABELLED), labelled)
        why = add_reason(why, unusable, Reason.UNUSABLE_ROWS)
        why = add_reason(why, labelled == 0, Reason.NO_OUTCOMES)

        if Requirement.REGRESSION in view.spec.provides:
            why = add_reason(why, not view.spec.observed_always, Reason.OUTCOMES_NOT_OBSERVED)
            return add_reason(why, self._selective_in_regression, Reason.SELECTIVE_OUTCOMES)
        if Requirement.BINARY not in view.attribute_counts.provides:  # all classes at once
            return add_reason(why, self._selective_in_any_class, Reason.SELECTIVE_OUTCOMES)

        if self._reads_refused(reads):
            if not view.spec.observed_always:
                sampled = view.spec.representative and matured.rows(confusion.LABELLED & view.unfavorable) > 0
                why = add_reason(why, np.logical_not(sampled), Reason.OUTCOMES_NOT_OBSERVED)
            why = add_reason(why, self.outcomes_follow_predictions, Reason.OUTCOMES_FOLLOW_PREDICTIONS)
        return self._for_both_predictions(why) if reads is RowsRead.OUTCOMES else why

    def _for_both_predictions(self, why: Reasons) -> Reasons:
        """Returns `why`, with the further reasons for a metric that needs the outcomes of both predicted classes."""
        spec = self.view.spec
        known, rows = self._coverage
        why = add_reason(why, self.selective_outcomes, Reason.SELECTIVE_OUTCOMES)
        # With no outcome for one prediction a true positive rate is 0 or 1, even where that may be chance.
        why = add_reason(why, ((known == 0) & (rows > 0)).any(axis=-1), Reason.NO_OUTCOMES)
        few_stand_for_many = (known < np.minimum(spec.min_group_size, rows / 2)).any(axis=-1)
        return add_reason(why, few_stand_for_many & spec.representative, Reason.SMALL_GROUP)

    def _reads_refused(self, reads: RowsRead) -> bool:
        """Returns whether a metric reads the outcomes of refused people."""
        positive_is_favorable = self.view.spec.positive_is_favorable
        refused = RowsRead.OUTCOMES_OF_NEGATIVE if positive_is_favorable else RowsRead.OUTCOMES_OF_POSITIVE
        return reads in (RowsRead.OUTCOMES, refused)

    @cached_property
    def _coverage(self) -> tuple[Floats, Floats]:
        return _known_and_all_rows(self.view.matured)

    @cached_property
    def _selective_in_any_class(self) -> Bools:
        return reduce(np.logical_or, map(_uneven_coverage, self.view.by_class()), np.zeros((1, 1), dtype=bool))

    @cached_property
    def _selective_in_regression(self) -> Bools:
        return _shifted_predictions(self.view)

    @cached_property
    def _pooled_outcomes(self) -> _PooledOutcomes:
        view, everyone = self.view, self.view.matured.pooled()
        return _PooledOutcomes(
            refused_good=everyone.rows(view.unfavorable & view.favorable_label),
            refused_bad=everyone.rows(view.unfavorable & view.unfavorable_label),
            approved_good=everyone.rows(view.favorable & view.favorable_label),
            approved_bad=everyone.rows(view.favorable & view.unfavorable_label),
        )


def _too_many(unusable: Floats, usable: Floats) -> Bools:
    """Returns where the unusable rows are more than MAX_UNUSABLE of all rows."""
    return unusable > MAX_UNUSABLE * (unusable + usable) + 1e-9


def _too_many_unusable_predictions(counts: ConfusionCounts) -> Bools:
    return _too_many(counts.rows(~confusion.PREDICTED), counts.rows(confusion.PREDICTED))


def _known_and_all_rows(matured: ConfusionCounts) -> tuple[Floats, Floats]:
    """Returns the rows that have an outcome and all rows, each by [span, group, prediction]."""
    predictions = (confusion.PREDICTED_POSITIVE, confusion.PREDICTED_NEGATIVE)
    known = np.stack([matured.rows(prediction & confusion.LABELLED) for prediction in predictions], axis=-1)
    rows = np.stack([matured.rows(prediction) for prediction in predictions], axis=-1)
    return known, rows


def _uneven_coverage(view: CountsView) -> Bools:
    """Returns where one prediction gets an outcome significantly less than 0.8 times as often as the other."""
    z = z_scores(SELECTIVE_TAIL / _number_of_groups(view))[..., None]

    def uneven(known: Floats, rows: Floats) -> Bools:
        """Tests the ratio of the two predictions' coverage, from arrays of [stratum, span, group, prediction]."""
        size = rows.sum(axis=0)
        overall = Rate(known.sum(axis=0) / size, size, size, size)
        lower = StratifiedRatio(known, rows, overall).lower(z)
        return np.fmax(lower[..., 0, 1], lower[..., 1, 0]) > 1 / MIN_COVERAGE_RATIO

    known, rows = _known_and_all_rows(view.matured)
    design_effect = np.asarray(view.matured.design_effect)[..., None]
    known, rows = (known / design_effect)[None], (rows / design_effect)[None]
    in_group = uneven(known, rows)
    # A small group cannot show it by itself, but shares the way in which outcomes are recorded. The groups
    # are strata, since their coverage may differ for reasons that have nothing to do with the prediction.
    in_everyone = uneven(known.swapaxes(0, -2), rows.swapaxes(0, -2))
    return _here_or_in_longest(in_group | in_everyone)


def _shifted_predictions(view: CountsView) -> Bools:
    """Returns where a regression's predictions that have an outcome are, on average, significantly unlike all of them.

    The shift is the share without an outcome × |mean with an outcome − mean without|, in standard deviations.
    """
    matured = view.matured

    def mean_prediction(among: Bools) -> Mean:
        return matured.mean(matured.sum(among, Measure.SCORE), matured.sum(among, Measure.SCORE_2), among)

    known = mean_prediction(confusion.LABELLED)
    unknown = mean_prediction(confusion.PREDICTED & ~confusion.LABELLED)
    everyone = mean_prediction(confusion.PREDICTED)
    deviation = np.sqrt(everyone.variance * (everyone.size - 1))
    difference = (known.value - unknown.value) / deviation
    variance = 1 / known.size + 1 / unknown.size
    z = z_scores(SELECTIVE_TAIL / 2 / _number_of_groups(view))
    lower_in_group = np.abs(difference) - z * np.sqrt(variance)

    # A small group cannot show it by itself, but shares the way in which outcomes are recorded. So the groups'
    # differences are also pooled, each weighted by the inverse of its variance.
    precision = np.where(np.isfinite(difference), 1 / variance, 0)
    total_precision = precision.sum(axis=-1, keepdims=True)
    pooled = np.abs(np.nansum(difference * precision, axis=-1, keepdims=True)) / total_precision
    lower_in_everyone = pooled - z / np.sqrt(total_precision)

    unknown_share = unknown.weight / everyone.weight
    return _here_or_in_longest(unknown_share * np.fmax(lower_in_group, lower_in_everyone) > MAX_PREDICTION_SHIFT)


def _number_of_groups(view: CountsView) -> Ints:
    return view.by_group(lambda counts: [len(counts.groups)])


def _in_longest(found: Bools) -> Bools:
    """Returns what was found in the longest window, shaped to broadcast over all spans."""
    return found[..., -1:, :]


def _here_or_in_longest(found: Bools) -> Bools:
    return found | _in_longest(found)

"""Reasons not to trust a group's numbers, found before any metric is computed."""

from enum import Enum, auto
from functools import cached_property, reduce

import numpy as np

from exporter.core.counts import AggregationKind, Bools, Floats, Measure
from exporter.metrics import confusion
from exporter.metrics.attribute_counts import CountsView
from exporter.metrics.confusion import ConfusionCounts
from exporter.metrics.intervals import Rate, StratifiedRatio, z_scores
from exporter.metrics.results import Reason, Reasons, add_reason
from exporter.metrics.spec import Requirement

MAX_UNUSABLE = 0.1
MIN_COVERAGE_RATIO = 0.8
SELECTIVE_TAIL = 0.001
MIN_UNIFORM_OUTCOMES = 200
MIN_BAD_REFUSALS = 10
MAX_PREDICTION_SHIFT = 0.05  # in standard deviations of a regression's predictions


class RowsRead(Enum):
    """Which rows a metric reads, and so which guards apply to it."""

    COUNT = auto()  # how many predictions there are
    OUTCOME_COUNT = auto()  # how many have an outcome
    PREDICTIONS = auto()
    OUTCOMES = auto()  # the outcomes of both predictions
    OUTCOMES_OF_POSITIVE = auto()
    OUTCOMES_OF_NEGATIVE = auto()

    @property
    def matured(self) -> bool:
        return self not in (RowsRead.COUNT, RowsRead.PREDICTIONS)


def _too_many(unusable: Floats, usable: Floats) -> Bools:
    return unusable > MAX_UNUSABLE * (unusable + usable) + 1e-9


def _known_and_all(matured: ConfusionCounts) -> tuple[Floats, Floats]:
    """[span, group, prediction]: the rows with an outcome, and all rows."""
    sides = (confusion.PREDICTED_POSITIVE, confusion.PREDICTED_NEGATIVE)
    known, rows = (
        np.stack([matured.rows(side & among) for side in sides], -1) for among in (confusion.LABELLED, confusion.ANY)
    )
    return known, rows


def _uneven_coverage(view: CountsView) -> Bools:
    """Where one prediction gets an outcome significantly less than 0.8 times as often as the other."""
    known, rows = _known_and_all(view.matured)
    groups = view.by_group(lambda attribute_counts: [len(attribute_counts.groups)])
    z = z_scores(SELECTIVE_TAIL / groups)[..., None]

    def uneven(known: Floats, rows: Floats) -> Bools:
        size = rows.sum(axis=0)
        floors = StratifiedRatio(known, rows, Rate(known.sum(axis=0) / size, size, size, size)).lower(z)
        return np.fmax(floors[..., 0, 1], floors[..., 1, 0]) > 1 / MIN_COVERAGE_RATIO

    # A small group cannot show it by itself, but shares the way in which outcomes are recorded. The groups
    # are strata, since their coverage may differ for reasons that have nothing to do with the prediction.
    known, rows = known[None], rows[None]
    return _with_longest(uneven(known, rows) | uneven(known.swapaxes(0, -2), rows.swapaxes(0, -2)))


def _shifted_predictions(view: CountsView) -> Bools:
    """Where a regression's predictions that have an outcome are, on average, significantly unlike all of them."""
    matured, unknown = view.matured, confusion.PREDICTED & ~confusion.LABELLED
    known, others, everyone = (
        matured.mean(matured.sum(among, Measure.SCORE), matured.sum(among, Measure.SCORE_2), among)
        for among in (confusion.LABELLED, unknown, confusion.PREDICTED)
    )
    spread = np.sqrt(everyone.variance * (everyone.size - 1))
    difference, variance = (known.value - others.value) / spread, 1 / known.size + 1 / others.size
    missing = others.weight / everyone.weight
    z = z_scores(SELECTIVE_TAIL / 2 / view.by_group(lambda attribute_counts: [len(attribute_counts.groups)]))
    # A small group cannot show it by itself, but shares the way in which outcomes are recorded.
    precision = np.where(np.isfinite(difference), 1 / variance, 0)
    total = precision.sum(axis=-1, keepdims=True)
    shared = np.abs(np.nansum(difference * precision, axis=-1, keepdims=True)) / total - z / np.sqrt(total)
    surely = np.fmax(np.abs(difference) - z * np.sqrt(variance), shared)
    return _with_longest(missing * surely > MAX_PREDICTION_SHIFT)


def _with_longest(found: Bools) -> Bools:
    either: Bools = found | found[..., -1:, :]
    return either


class Guards:
    """The verdicts on a view. The longest window has the most evidence, so what it shows holds for all."""

    def __init__(self, view: CountsView) -> None:
        self.view = view
        self._verdicts: dict[tuple[RowsRead, AggregationKind], Reasons] = {}

    def why(self, reads: RowsRead, kind: AggregationKind = AggregationKind.OUTCOMES) -> Reasons:
        if (reads, kind) not in self._verdicts:
            why = self._for_outcomes(reads) if reads.matured else self._for_predictions(reads)
            if kind is AggregationKind.DECISIONS:
                decisions = self.view.confusion(kind, matured=reads.matured)
                unusable = _too_many(decisions.rows(confusion.BADLY_DECIDED), decisions.rows(confusion.DECIDED))
                why = add_reason(why, unusable, Reason.UNUSABLE_ROWS)
            self._verdicts[reads, kind] = why
        return self._verdicts[reads, kind]

    def why_not_compared(self, reads: RowsRead, kind: AggregationKind) -> Reasons:
        """The same reasons, and one that applies to comparisons alone.

        If no refused person has a favorable outcome, every group's gap in opportunity is 0. A handful may be
        like that by chance, so a group's own rates stand, but they are no evidence that groups are treated alike.
        """
        why = self.why(reads, kind)
        if Requirement.BINARY in self.view.spec.provides and self._reads_refused(reads):
            refused_good, refused_bad, _, _ = (rows[..., -1:, :] for rows in self._outcomes_by_prediction)
            return add_reason(why, (refused_good == 0) & (refused_bad > 0), Reason.OUTCOMES_FOLLOW_PREDICTIONS)
        return why

    def _reads_refused(self, reads: RowsRead) -> bool:
        positive_is_favorable = self.view.spec.positive_is_favorable
        refused = RowsRead.OUTCOMES_OF_NEGATIVE if positive_is_favorable else RowsRead.OUTCOMES_OF_POSITIVE
        return reads in (RowsRead.OUTCOMES, refused)

    def _for_predictions(self, reads: RowsRead) -> Reasons:
        recent = self.view.recent
        why = np.where(recent.rows(confusion.ANY) > 0, Reason.NONE, Reason.NOT_PRESENT).astype(np.int8)
        if reads is RowsRead.COUNT:
            return why
        return add_reason(why, self._unusable_predictions(recent), Reason.UNUSABLE_ROWS)

    def _for_outcomes(self, reads: RowsRead) -> Reasons:
        view, matured = self.view, self.view.matured
        present = view.recent.rows(confusion.ANY) + matured.rows(confusion.ANY) > 0
        why = np.where(present, Reason.NONE, Reason.NOT_PRESENT).astype(np.int8)
        if reads is RowsRead.OUTCOME_COUNT:
            return why
        labelled = matured.rows(confusion.LABELLED)
        unusable = self._unusable_predictions(matured) | _too_many(matured.rows(confusion.BADLY_LABELLED), labelled)
        why = add_reason(add_reason(why, unusable, Reason.UNUSABLE_ROWS), labelled == 0, Reason.NO_OUTCOMES)
        if Requirement.REGRESSION in view.spec.provides:
            why = add_reason(why, not view.spec.observed_always, Reason.OUTCOMES_NOT_OBSERVED)
            return add_reason(why, self._selective_by_size, Reason.SELECTIVE_OUTCOMES)
        if Requirement.BINARY not in view.attribute_counts.provides:  # all classes at once
            return add_reason(why, self._selective_by_class, Reason.SELECTIVE_OUTCOMES)
        if self._reads_refused(reads):
            if not view.spec.observed_always:
                sampled = view.spec.representative and matured.rows(confusion.LABELLED & view.unfavorable) > 0
                why = add_reason(why, np.logical_not(sampled), Reason.OUTCOMES_NOT_OBSERVED)
            why = add_reason(why, self.outcomes_follow_predictions, Reason.OUTCOMES_FOLLOW_PREDICTIONS)
        return self._for_both_predictions(why) if reads is RowsRead.OUTCOMES else why

    @staticmethod
    def _unusable_predictions(counts: ConfusionCounts) -> Bools:
        return _too_many(counts.rows(~confusion.PREDICTED), counts.rows(confusion.PREDICTED))

    @cached_property
    def selective_outcomes(self) -> Bools:
        if not self.view.spec.representative:
            return _uneven_coverage(self.view)
        # Weights make up for thin coverage, but not for none.
        known, rows = self._coverage
        unseen: Bools = ((known == 0) & (rows >= MIN_UNIFORM_OUTCOMES)).any(axis=-1)
        return unseen

    @cached_property
    def _coverage(self) -> tuple[Floats, Floats]:
        return _known_and_all(self.view.matured)

    def _for_both_predictions(self, why: Reasons) -> Reasons:
        spec, (known, rows) = self.view.spec, self._coverage
        why = add_reason(why, self.selective_outcomes, Reason.SELECTIVE_OUTCOMES)
        # With no outcome for one prediction a true positive rate is 0 or 1, even where that may be chance.
        why = add_reason(why, ((known == 0) & (rows > 0)).any(axis=-1), Reason.NO_OUTCOMES)
        few_for_many = (known < np.minimum(spec.min_group_size, rows / 2)).any(axis=-1)
        return add_reason(why, few_for_many & spec.representative, Reason.SMALL_GROUP)

    @cached_property
    def _selective_by_class(self) -> Bools:
        return reduce(np.logical_or, map(_uneven_coverage, self.view.by_class()), np.zeros((1, 1), dtype=bool))

    @cached_property
    def _selective_by_size(self) -> Bools:
        return _shifted_predictions(self.view)

    @cached_property
    def _outcomes_by_prediction(self) -> list[Floats]:
        """Everyone's rows: refused with a favorable outcome, refused with an unfavorable one, and the same if not."""
        view, everyone = self.view, self.view.matured.pooled()
        return [
            everyone.rows(prediction & outcome)
            for prediction in (view.unfavorable, view.favorable)
            for outcome in (view.favorable_label, view.unfavorable_label)
        ]

    @cached_property
    def outcomes_follow_predictions(self) -> Bools:
        if self.view.spec.multiclass:
            return np.zeros((1, 1), dtype=bool)
        refused_good, refused_bad, granted_good, granted_bad = self._outcomes_by_prediction
        uniform = (refused_good * refused_bad == 0) & (refused_good + refused_bad >= MIN_UNIFORM_OUTCOMES)
        all_bad = (refused_good == 0) & (refused_bad >= MIN_BAD_REFUSALS)
        follow: Bools = _with_longest(uniform & (granted_good * granted_bad > 0)) | all_bad[..., -1:, :]
        return follow

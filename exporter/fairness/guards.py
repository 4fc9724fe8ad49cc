"""Reasons not to trust a group's numbers, found before any metric is computed."""

from enum import Enum, auto
from functools import cached_property

import numpy as np

from exporter.fairness import cube
from exporter.fairness.cube import Cube
from exporter.fairness.estimates import z_score
from exporter.fairness.pairs import ratio_floor
from exporter.fairness.panel import View
from exporter.fairness.reading import Reason, Reasons, because
from exporter.fairness.spec import Need
from exporter.tallies import Bools, Floats, Kind

MAX_UNUSABLE = 0.1
MIN_COVERAGE_RATIO = 0.8
SELECTIVE_TAIL = 0.001
MIN_UNIFORM_OUTCOMES = 200


class Reads(Enum):
    """Which rows a metric reads, and so which guards apply to it."""

    COUNT = auto()  # how many predictions there are
    OUTCOME_COUNT = auto()  # how many have an outcome
    PREDICTIONS = auto()
    OUTCOMES = auto()  # the outcomes of both predictions
    OUTCOMES_OF_POSITIVE = auto()
    OUTCOMES_OF_NEGATIVE = auto()

    @property
    def matured(self) -> bool:
        return self not in (Reads.COUNT, Reads.PREDICTIONS)


def _too_many(unusable: Floats, usable: Floats) -> Bools:
    return unusable > MAX_UNUSABLE * (unusable + usable) + 1e-9


def _uneven_coverage(matured: Cube) -> Bools:
    """Where one prediction gets an outcome significantly less than 0.8 times as often as the other."""
    z = z_score(SELECTIVE_TAIL / matured.data.shape[1])
    one, other = (
        matured.rate(cube.LABELLED, side) for side in (cube.PREDICTED_POSITIVE, cube.PREDICTED_NEGATIVE)
    )
    floor = np.fmax(ratio_floor(one, other, z), ratio_floor(other, one, z))
    return floor > 1 / MIN_COVERAGE_RATIO


class Guards:
    """The verdicts on a view. The longest window has the most evidence, so what it shows holds for all."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._verdicts: dict[tuple[Reads, Kind], Reasons] = {}

    def why(self, reads: Reads, kind: Kind = Kind.OUTCOMES) -> Reasons:
        if (reads, kind) not in self._verdicts:
            why = self._for_outcomes(reads) if reads.matured else self._for_predictions(reads)
            if kind is Kind.DECISIONS:
                decisions = self._view.cube(kind, matured=reads.matured)
                unusable = _too_many(decisions.rows(cube.BADLY_DECIDED), decisions.rows(cube.DECIDED))
                why = because(why, unusable, Reason.UNUSABLE_ROWS)
            self._verdicts[reads, kind] = why
        return self._verdicts[reads, kind]

    def _for_predictions(self, reads: Reads) -> Reasons:
        recent = self._view.recent
        why = np.where(recent.rows(cube.ANY) > 0, Reason.NONE, Reason.NOT_PRESENT).astype(np.int8)
        if reads is Reads.COUNT:
            return why
        return because(why, self._unusable_predictions(recent), Reason.UNUSABLE_ROWS)

    def _for_outcomes(self, reads: Reads) -> Reasons:
        view, matured = self._view, self._view.matured
        present = view.recent.rows(cube.ANY) + matured.rows(cube.ANY) > 0
        why = np.where(present, Reason.NONE, Reason.NOT_PRESENT).astype(np.int8)
        if reads is Reads.OUTCOME_COUNT:
            return why
        labelled = matured.rows(cube.LABELLED)
        unusable = self._unusable_predictions(matured) | _too_many(
            matured.rows(cube.BADLY_LABELLED), labelled
        )
        why = because(because(why, unusable, Reason.UNUSABLE_ROWS), labelled == 0, Reason.NO_OUTCOMES)
        if view.spec.multiclass and not view.panel.scope.class_:
            return because(why, self._selective_by_class, Reason.SELECTIVE_OUTCOMES)
        if Need.BINARY not in view.panel.provides:
            return why
        refused = (
            Reads.OUTCOMES_OF_NEGATIVE if view.spec.positive_is_favorable else Reads.OUTCOMES_OF_POSITIVE
        )
        if reads in (Reads.OUTCOMES, refused):
            if not view.spec.observed_always:
                sampled = view.spec.representative and matured.rows(cube.LABELLED & view.unfavorable) > 0
                why = because(why, np.logical_not(sampled), Reason.OUTCOMES_NOT_OBSERVED)
            why = because(why, self.outcomes_follow_predictions, Reason.OUTCOMES_FOLLOW_PREDICTIONS)
        if reads is Reads.OUTCOMES:
            why = because(why, self.selective_outcomes, Reason.SELECTIVE_OUTCOMES)
        return why

    @staticmethod
    def _unusable_predictions(counts: Cube) -> Bools:
        return _too_many(counts.rows(~cube.PREDICTED), counts.rows(cube.PREDICTED))

    @cached_property
    def selective_outcomes(self) -> Bools:
        matured = self._view.matured
        if self._view.spec.representative:
            # Weights make up for thin coverage, but not for none.
            sides = (cube.PREDICTED_POSITIVE, cube.PREDICTED_NEGATIVE)
            unseen = [(matured.rows(side) > 0) & (matured.rows(side & cube.LABELLED) == 0) for side in sides]
            return np.logical_or(*unseen)
        # A small group cannot show it by itself, but shares the way in which outcomes are recorded.
        uneven = _uneven_coverage(matured) | _uneven_coverage(matured.pooled())
        return np.logical_or(uneven, uneven[-1])

    @cached_property
    def _selective_by_class(self) -> Bools:
        verdicts = [Guards(view).selective_outcomes for view in self._view.by_class()]
        return np.logical_or.reduce(verdicts, initial=False)  # type: ignore[no-any-return]

    @cached_property
    def outcomes_follow_predictions(self) -> Bools:
        view = self._view
        if view.spec.multiclass:
            return np.zeros((1, 1), dtype=bool)
        everyone = view.matured.pooled()
        (refused_good, refused_bad), (granted_good, granted_bad) = (
            [everyone.rows(prediction & outcome) for outcome in (view.deserving, view.undeserving)]
            for prediction in (view.unfavorable, view.favorable)
        )
        uniform = (refused_good * refused_bad == 0) & (refused_good + refused_bad >= MIN_UNIFORM_OUTCOMES)
        follow = uniform & (granted_good * granted_bad > 0)
        return np.logical_or(follow, follow[-1])

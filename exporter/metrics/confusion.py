"""Each group's confusion matrix as a dense array, and the masks that select its cells.

Masks combine with `&`, `|` and `~`. For example, the true positive rate is
`counts.rate(PREDICTED_POSITIVE, among=LABELLED & WAS_POSITIVE)`.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from exporter.core.counts import Bools, Floats, Measure
from exporter.metrics.intervals import Mean, Rate, WeightSums, weighted_mean, weighted_rate
from exporter.metrics.repeats import Repeats

# A decision, a prediction and an outcome are each in one of four states. A mask is [decision, prediction, outcome].
STATES = 4
NEGATIVE_STATE, POSITIVE_STATE, UNKNOWN_STATE, UNUSABLE_STATE = range(STATES)
_AXIS = np.arange(STATES)
_DECISION, _PREDICTION, _OUTCOME = _AXIS[:, None, None], _AXIS[None, :, None], _AXIS[None, None, :]

PREDICTED_NEGATIVE: Bools = _PREDICTION == NEGATIVE_STATE
PREDICTED_POSITIVE: Bools = _PREDICTION == POSITIVE_STATE
PREDICTED: Bools = PREDICTED_NEGATIVE | PREDICTED_POSITIVE  # the prediction is usable
ANY: Bools = PREDICTED | ~PREDICTED

WAS_NEGATIVE: Bools = _OUTCOME == NEGATIVE_STATE
WAS_POSITIVE: Bools = _OUTCOME == POSITIVE_STATE
_OUTCOME_KNOWN: Bools = WAS_NEGATIVE | WAS_POSITIVE
LABELLED: Bools = PREDICTED & _OUTCOME_KNOWN
BADLY_LABELLED: Bools = PREDICTED & (_OUTCOME == UNUSABLE_STATE)
CORRECT: Bools = LABELLED & (_PREDICTION == _OUTCOME)
WRONG: Bools = LABELLED & (_PREDICTION != _OUTCOME)

# These apply only to the counts of the DECISIONS aggregation, whose levels are the states of the final decision.
DECIDED_NEGATIVE: Bools = _DECISION == NEGATIVE_STATE
DECIDED_POSITIVE: Bools = _DECISION == POSITIVE_STATE
DECIDED: Bools = PREDICTED & (DECIDED_NEGATIVE | DECIDED_POSITIVE)
BADLY_DECIDED: Bools = PREDICTED & (_DECISION == UNUSABLE_STATE)
OVERRIDDEN: Bools = DECIDED & (_DECISION != _PREDICTION)


@dataclass(frozen=True)
class ConfusionCounts:
    """Confusion counts are the sums of one aggregation by [span, group, measure, level, prediction, outcome].

    The levels are decisions, versions or strata, and an aggregation that has none of these has one level. More axes may
    come before the span, as in a batch, and they then come first in every result too.
    """

    data: Floats
    measures: tuple[Measure, ...]
    repeats: Repeats | None = field(default=None, kw_only=True)  # None where each row is a person

    @property
    def design_effect(self) -> float | Floats:
        """The factor by which repeated people may raise a variance at the most, by [span, group]."""
        return self.repeats.at_worst if self.repeats else 1

    def people(self, rows: Floats) -> Floats:
        """Returns about how many people stand behind some of each group's rows."""
        return np.rint(rows / self.repeats.rows_per_person) if self.repeats else rows

    def sum(self, mask: Bools, measure: Measure = Measure.WEIGHT) -> Floats:
        """Returns a measure's sum over the masked cells, by [span, group]. Without sampling, each row weighs 1.

        Every variance rests on Σ w², so that sum includes the design effect.
        """
        sums = self._plain_sum(mask, measure)
        return sums * self.repeats.at_worst if self.repeats and measure is Measure.WEIGHT_2 else sums

    def _plain_sum(self, mask: Bools, measure: Measure) -> Floats:
        selected = np.empty(self.data.shape[-3:])
        selected[:] = mask
        flat = self.data.reshape(-1, len(self.measures), selected.size)
        sums: Floats = flat[:, measure.index_in(self.measures)] @ selected.ravel()
        return sums.reshape(self.data.shape[:-4])

    def rows(self, mask: Bools) -> Floats:
        """Returns the number of logged rows in the masked cells, by [span, group]."""
        return self.sum(mask, Measure.ROWS)

    def rate(self, hit: Bools, among: Bools) -> Rate:
        """Returns P(hit | among): the weight of the cells in both masks ÷ the weight of those in `among`."""
        rows = self.rows(among)
        effect = self.design_effect
        if self.repeats and (hit & among).shape == PREDICTED.shape:  # the rate reads nothing but the prediction
            effect = self.repeats.design_effect
        if Measure.WEIGHT not in self.measures:
            return Rate(self.sum(hit & among) / rows, size=rows / effect, rows=rows, weight=rows, design_effect=effect)
        rate = weighted_rate(self.weight_sums(hit & among), self.weight_sums(~hit & among), rows)
        return replace(rate, size=rate.size * self.design_effect / effect, design_effect=effect)

    def weight_sums(self, mask: Bools) -> WeightSums:
        """Returns Σ w and Σ w² over the masked cells, and the weight that a row in them may have."""
        weights = (typical for prediction, typical in self._typical_weights if (mask & prediction).any())
        heaviest = reduce(np.fmax, weights, np.ones(1))
        return WeightSums(self.sum(mask), self.sum(mask, Measure.WEIGHT_2), heaviest)

    @cached_property
    def _typical_weights(self) -> list[tuple[Bools, Floats]]:
        """The mask of each prediction, with the typical weight of its rows, Σ w² ÷ Σ w, by [span, group].

        A group that has no such rows takes the typical weight of everyone's.
        """
        typical = []
        for prediction in (PREDICTED_POSITIVE, PREDICTED_NEGATIVE):
            weight, squares = self.sum(prediction), self.sum(prediction, Measure.WEIGHT_2)
            everyone = squares.sum(axis=-1, keepdims=True) / weight.sum(axis=-1, keepdims=True)
            typical.append((prediction, np.where(weight > 0, squares / weight, everyone)))
        return typical

    def mean(self, total: Floats, squares: Floats, among: Bools, counted: Measure = Measure.WEIGHT) -> Mean:
        """Returns the mean of a quantity x, from `total` = Σ w x and `squares` = Σ w x² over the cells in `among`.

        `counted` is the weight of the rows that have an x, such as SCORED for a score. The effective size is Kish's,
        (Σ w)² ÷ Σ w², times those rows' share of the weight.
        """
        weight, all_weight = self.sum(among, counted), self.sum(among)
        share = np.where(all_weight > 0, weight / all_weight, 0)
        size = all_weight**2 / self.sum(among, Measure.WEIGHT_2)
        mean = weighted_mean(total, squares, weight, size * share, np.rint(self.rows(among) * share))
        return replace(mean, design_effect=self.design_effect)

    def by_level(self) -> Self:
        """Returns the same counts with the level as the first axis, so that their sums are [level, span, group]."""
        return replace(self, data=np.moveaxis(self.data, -3, 0)[..., None, :, :].copy())

    def pooled(self) -> Self:
        """Returns the counts of everyone as one group."""
        repeats = self.repeats and self.repeats.pooled(self.rows(ANY))
        return replace(self, data=self.data.sum(axis=-5, keepdims=True), repeats=repeats)

    def reweighted_by_coverage(self, *, together: bool = False) -> ConfusionCounts:
        """Returns the counts reweighted so that the rows with a known outcome stand in for those without.

        Each is weighted by 1 ÷ coverage, where coverage is the share with a known outcome among the rows of the same
        group and prediction. With `together`, coverage is that of all spans as one, since a short period may hold no
        outcome.
        """
        measures = tuple(dict.fromkeys((*self.measures, Measure.WEIGHT, Measure.WEIGHT_2)))
        data = self.data.take([measure.index_in(self.measures) for measure in measures], axis=-4)
        weight = data[..., [measures.index(Measure.WEIGHT)], :, :, :]
        if together:
            weight = weight.sum(axis=0, keepdims=True)
        known = weight[..., :UNKNOWN_STATE].sum(axis=-1, keepdims=True)
        factor = np.where(known > 0, weight.sum(axis=-1, keepdims=True) / known, 0) * _OUTCOME_KNOWN
        # Each measure grows with the power of the weight that it sums.
        powers = np.array([{Measure.ROWS: 0, Measure.WEIGHT_2: 2}.get(measure, 1) for measure in measures])
        return ConfusionCounts(data * factor ** powers[:, None, None, None], measures, repeats=self.repeats)

"""A tally as a dense array, and masks that pick its cells."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Self

import numpy as np

from exporter.core.counts import Bools, Floats, Measure
from exporter.metrics.intervals import Mean, Rate, WeightSums, weighted_mean, weighted_rate

# Each of the three axes lists negative, positive, unknown and unusable, in that order.
STATES = 4
_AXIS = np.arange(STATES)
_DECISION, _PREDICTION, _OUTCOME = _AXIS[:, None, None], _AXIS[None, :, None], _AXIS[None, None, :]

PREDICTED_NEGATIVE: Bools = _PREDICTION == 0
PREDICTED_POSITIVE: Bools = _PREDICTION == 1
PREDICTED: Bools = _PREDICTION < 2
ANY: Bools = _PREDICTION >= 0

WAS_NEGATIVE: Bools = _OUTCOME == 0
WAS_POSITIVE: Bools = _OUTCOME == 1
LABELLED: Bools = PREDICTED & (_OUTCOME < 2)
BADLY_LABELLED: Bools = PREDICTED & (_OUTCOME == 3)
CORRECT: Bools = LABELLED & (_PREDICTION == _OUTCOME)
WRONG: Bools = LABELLED & (_PREDICTION != _OUTCOME)

DECIDED_POSITIVE: Bools = _DECISION == 1
DECIDED: Bools = PREDICTED & (_DECISION < 2)
BADLY_DECIDED: Bools = PREDICTED & (_DECISION == 3)
OVERRIDDEN: Bools = DECIDED & (_DECISION != _PREDICTION)


@dataclass(frozen=True)
class ConfusionCounts:
    """Sums by [span, group, measure, level, prediction, outcome]. Levels: decisions, versions or strata."""

    data: Floats
    measures: tuple[Measure, ...]

    def sum(self, mask: Bools, measure: Measure = Measure.WEIGHT) -> Floats:
        """[span, group]: the measure over the masked cells. Without sampling, every weight is 1."""
        chosen = np.empty(self.data.shape[-3:])
        chosen[:] = mask
        flat = self.data.reshape(-1, len(self.measures), chosen.size)
        sums: Floats = flat[:, measure.place_in(self.measures)] @ chosen.ravel()
        return sums.reshape(self.data.shape[:-4])

    def rows(self, mask: Bools) -> Floats:
        return self.sum(mask, Measure.ROWS)

    def rate(self, hit: Bools, among: Bools) -> Rate:
        rows = self.rows(among)
        if Measure.WEIGHT not in self.measures:
            return Rate(self.sum(hit & among) / rows, rows, rows, rows)
        return weighted_rate(self.side(hit & among), self.side(~hit & among), rows)

    def side(self, mask: Bools) -> WeightSums:
        weights = (typical for predicted, typical in self._typical_weights if (mask & predicted).any())
        return WeightSums(self.sum(mask), self.sum(mask, Measure.WEIGHT_2), reduce(np.fmax, weights, np.ones(1)))

    @cached_property
    def _typical_weights(self) -> list[tuple[Bools, Floats]]:
        """Of a row with each prediction, by [span, group]. Everyone's stands in where a group has none."""
        found = []
        for predicted in (PREDICTED_POSITIVE, PREDICTED_NEGATIVE):
            weight, squares = self.sum(predicted), self.sum(predicted, Measure.WEIGHT_2)
            everyone = squares.sum(axis=-1, keepdims=True) / weight.sum(axis=-1, keepdims=True)
            found.append((predicted, np.where(weight > 0, squares / weight, everyone)))
        return found

    def mean(self, total: Floats, squares: Floats, among: Bools, counted: Measure = Measure.WEIGHT) -> Mean:
        """The mean of a quantity, from its weighted sum and sum of squares over the cells in `among`."""
        weight, everyone = self.sum(among, counted), self.sum(among)
        share = np.where(everyone > 0, weight / everyone, 0)
        size = everyone**2 / self.sum(among, Measure.WEIGHT_2)
        return weighted_mean(total, squares, weight, size * share, np.rint(self.rows(among) * share))

    def by_level(self) -> Self:
        """The same sums by [level, span, group]."""
        return replace(self, data=np.moveaxis(self.data, -3, 0)[..., None, :, :].copy())

    def pooled(self) -> Self:
        """Everyone as one group."""
        return replace(self, data=self.data.sum(axis=-5, keepdims=True))

    def covering(self, *, together: bool = False) -> "ConfusionCounts":
        """With the known outcomes standing for all predictions of their group and class: weight 1 ÷ coverage.

        With `together`, coverage is that of all spans as one, since a short period may hold no outcome.
        """
        measures = tuple(dict.fromkeys((*self.measures, Measure.WEIGHT, Measure.WEIGHT_2)))
        data = self.data.take([measure.place_in(self.measures) for measure in measures], axis=-4)
        weight = data[..., [measures.index(Measure.WEIGHT)], :, :, :]
        if together:
            weight = weight.sum(axis=0, keepdims=True)
        known = weight[..., :2].sum(axis=-1, keepdims=True)
        factor = np.where(known > 0, weight.sum(axis=-1, keepdims=True) / known, 0)
        factor = factor * (_OUTCOME < 2)
        powers = np.array([{Measure.ROWS: 0, Measure.WEIGHT_2: 2}.get(measure, 1) for measure in measures])
        return ConfusionCounts(data * factor ** powers[:, None, None, None], measures)

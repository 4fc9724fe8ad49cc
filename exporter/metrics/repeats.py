"""How much less a group's rows say when the same people are scored again and again.

A design effect is the factor by which the variance of a rate or mean exceeds that of as many independent rows. With
nᵢ rows for person i, of which kᵢ are positive, N rows in all and a rate of p:

    at worst, if a person's rows are all alike    Σ nᵢ² ÷ N
    of the predictions                            Σ (kᵢ − p nᵢ)² ÷ (N p (1 − p))

People are counted only in the windows. Any other span takes its figures from the windows with about as many rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from exporter.core.counts import Floats


@dataclass(frozen=True)
class Repeats:
    """Repeats describe how often each group's people recur in some spans of time. Arrays are by [span, group]."""

    rows_per_person: Floats
    design_effect: Floats  # of a rate of yes/no predictions
    at_worst: Floats  # the design effect that is assumed for anything else, such as outcomes and scores

    @classmethod
    def at(cls, rows: Floats, by_window: Floats) -> Self:
        """Returns the repeats of spans with so many rows, from what `repeats_by_window` returns.

        Each choice here is the cautious one. A span with fewer rows than the shortest window has that window's figures,
        and the further rows of a span with more than the longest are taken to come from the same people.
        """
        window_rows, *by_figure = np.moveaxis(by_window, -3, 0)
        gained = np.diff(window_rows, axis=-2)
        reached = np.nan_to_num((rows[..., None, :] - window_rows[..., :-1, :]) / gained).clip(0, 1)
        beyond = np.maximum(1, rows / np.maximum(1, window_rows[..., -1, :]))
        figures = (figure[..., 0, :] + (reached * np.diff(figure, axis=-2)).sum(axis=-2) for figure in by_figure)
        return cls(*(np.maximum(1, figure) * beyond for figure in figures))

    def pooled(self, rows: Floats) -> Self:
        """Returns the repeats of everyone as one group, given each group's rows."""
        shares = rows / np.maximum(1, rows.sum(axis=-1, keepdims=True))
        figures = self.rows_per_person, self.design_effect, self.at_worst
        return type(self)(*(np.maximum(1, (shares * figure).sum(axis=-1, keepdims=True)) for figure in figures))


@np.errstate(all="ignore")
def repeats_by_window(sums: Floats) -> Floats:
    """Returns the rows and the three figures of `Repeats`, by [figure, window, group].

    `sums` are those of `PeopleCounts`, by [window, group, sum], with the shortest window first. A group without rows in
    any window counts as one person.
    """
    sums = sums.copy()
    for window in reversed(range(len(sums) - 1)):  # a window without rows says nothing, so the next one stands in
        sums[window] = np.where(sums[window, :, :1] > 0, sums[window], sums[window + 1])
    rows, people, rows_2, positives, positives_2, products = np.moveaxis(sums, -1, 0)
    rate = positives / rows
    at_worst = rows_2 / rows

    # The correlation between two predictions for one person. A small group hardly shows it, so everyone's is a floor.
    observed = positives_2 - 2 * rate * products + rate**2 * rows_2 - rows * rate * (1 - rate)
    if_alike = (rows_2 - rows) * rate * (1 - rate)
    of_everyone = np.nansum(observed, axis=-1, keepdims=True) / np.nansum(if_alike, axis=-1, keepdims=True)
    own = np.where(if_alike > 0, observed / if_alike, np.nan)
    correlation = np.nan_to_num(np.fmax(own, of_everyone), nan=1).clip(0, 1)
    return np.array([rows, *np.nan_to_num([rows / people, 1 + correlation * (at_worst - 1), at_worst], nan=1)])

"""Finds when the live model's disparities last changed, since only the rows after that are like today's."""

from collections.abc import Sequence

import numpy as np

from exporter.core.counts import Floats, Ints
from exporter.gate.paired_counts import Sample
from exporter.metrics.intervals import z_score

MIN_PERIOD_ROWS = 200  # on each side of a change
_CUTS = 200  # how many times are tried as the change point
_TAIL = 0.001  # the tail probability of one cut, shared among the groups; it is small because many cuts are tried


def last_change(sample: Sample, time: Floats, attributes: Sequence[str]) -> float:
    """Returns the time from which no group's odds ratio against the others changes, or −inf if none ever did.

    This is binary segmentation: the rows are cut where the change is most significant, and the newer part is searched
    again. It reads only the live model's predictions. A change in everyone's odds alike is no change.
    """
    since = -np.inf
    while (cut := _strongest_change(sample, time, attributes, since)) is not None:
        since = cut
    return since


def _strongest_change(sample: Sample, time: Floats, attributes: Sequence[str], since: float) -> float | None:
    """Returns the time of the most significant change in the rows from `since` on, or None if none is significant."""
    kept = time >= since
    ordered = np.sort(time[kept])
    if len(ordered) < 2 * MIN_PERIOD_ROWS or not attributes:
        return None
    # The cuts lie closer together towards the present, where a few rows make a larger share of what follows.
    rows_after_cut = np.geomspace(MIN_PERIOD_ROWS, len(ordered) - MIN_PERIOD_ROWS, _CUTS).astype(int)
    cuts = np.unique(ordered[-rows_after_cut])
    period = cuts.searchsorted(time[kept], side="right")
    weight = sample.weight[kept]
    by_attribute = []
    for attribute in attributes:
        names, index = sample.groups[attribute]
        cell = (period * len(names) + index[kept]) * 2 + sample.live[kept]
        shape = (len(cuts) + 1, len(names), 2)  # [period, group, prediction]
        person = None if sample.person is None else sample.person[kept]
        before, after = _sums_on_each_side(cell, shape, weight, person)
        old, old_variance = _log_odds_ratios(before, weight.mean())
        new, new_variance = _log_odds_ratios(after, weight.mean())
        by_attribute.append(np.abs(new - old) / np.sqrt(old_variance + new_variance))
    scores = np.hstack(by_attribute)  # z-scores by [cut, group of any attribute]
    scores[cuts == ordered[0]] = 0  # no row comes before this cut
    if scores.max() > z_score(_TAIL / scores.shape[1]):
        return float(cuts[scores.max(axis=1).argmax()])
    return None


def _sums_on_each_side(
    cell: Ints, shape: tuple[int, ...], weight: Floats, person: Ints | None
) -> tuple[Floats, Floats]:
    """Returns the sums before each cut and after it, by [sum, cut, group, prediction].

    `cell` is each row's flat index into `shape`, which is [period, group, prediction]. The three sums are Σ w over
    the rows, Σ w² over the rows, and Σ W² over the people, where W is a person's weight in the cell on that side.
    """
    earlier = later = np.zeros_like(weight)
    if person is not None:
        period, within_period = np.divmod(cell, cells := shape[1] * shape[2])
        earlier, later = _weight_of_other_rows(person * cells + within_period, period, weight)

    def by_period(others: Floats) -> Floats:
        # A row that joins a person's others raises W² by (others + w)² − others².
        terms = weight, weight**2, weight * (weight + 2 * others)
        return np.array([np.bincount(cell, each, np.prod(shape)).reshape(shape) for each in terms], dtype=float)

    forwards, backwards = by_period(earlier), by_period(later)
    return forwards.cumsum(axis=1)[:, :-1], backwards.sum(axis=1, keepdims=True) - backwards.cumsum(axis=1)[:, :-1]


def _weight_of_other_rows(key: Ints, period: Ints, weight: Floats) -> tuple[Floats, Floats]:
    """Returns for each row the weight of the earlier rows with the same key, and that of the later ones."""
    order = np.lexsort((period, key))
    sorted_key = key[order]
    running = np.concatenate([[0], weight[order].cumsum()])
    earlier, later = np.empty((2, len(key)))
    earlier[order] = running[:-1] - running[sorted_key.searchsorted(sorted_key, side="left")]
    later[order] = running[sorted_key.searchsorted(sorted_key, side="right")] - running[1:]
    return earlier, later


def _log_odds_ratios(sums: Floats, typical_weight: float) -> tuple[Floats, Floats]:
    """Returns each group's log odds ratio against the others, and its variance, with Haldane's half a person added.

    `sums` are those of one side from `_sums_on_each_side`, and the results are by [cut, group]. The variance is
    Σ W² ÷ (Σ w)², summed over the four cells of the group's 2 × 2 table. `typical_weight` is that of a row.
    """
    of_others = sums.sum(axis=2, keepdims=True) - sums
    # Each of these is by [own or others, cut, group, prediction].
    weight, row_squares, squares = np.stack([sums, of_others], axis=1)
    of_people, of_rows = squares.sum(axis=-1, keepdims=True), row_squares.sum(axis=-1, keepdims=True)
    typical_person = typical_weight * np.maximum(1, of_people / np.maximum(1, of_rows))
    weight = weight + typical_person / 2
    squares = squares + typical_person**2 / 2
    own, others = np.log(weight[..., 1] / weight[..., 0])
    return own - others, (squares / weight**2).sum(axis=(0, -1))

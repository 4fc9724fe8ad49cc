"""Finds when the live model's disparities last changed, since only the rows after that are like today's."""

from collections.abc import Sequence

import numpy as np

from exporter.core.counts import Floats
from exporter.gate.paired_counts import Sample
from exporter.metrics.intervals import z_score

MIN_PERIOD_ROWS = 200  # on each side of a change
_CUTS = 200
_TAIL = 0.001  # of one cut, shared among the groups; it is small because many cuts are tried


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
    kept = time >= since
    ordered = np.sort(time[kept])
    if len(ordered) < 2 * MIN_PERIOD_ROWS or not attributes:
        return None
    # The cuts lie closer together towards the present, where a few rows make a larger share of what follows.
    cuts = np.unique(ordered[-np.geomspace(MIN_PERIOD_ROWS, len(ordered) - MIN_PERIOD_ROWS, _CUTS).astype(int)])
    period, weight = cuts.searchsorted(time[kept], side="right"), sample.weight[kept]
    scores = []
    for attribute in attributes:
        names, index = sample.groups[attribute]
        cell = (period * len(names) + index[kept]) * 2 + sample.live[kept]
        shape = (len(cuts) + 1, len(names), 2)
        sums = np.array([np.bincount(cell, w, np.prod(shape)).reshape(shape) for w in (weight, weight**2)], dtype=float)
        before = sums.cumsum(axis=1)[:, :-1]
        after = sums.sum(axis=1, keepdims=True) - before
        (old, old_variance), (new, new_variance) = (_log_odds_ratios(side, weight.mean()) for side in (before, after))
        scores.append(np.abs(new - old) / np.sqrt(old_variance + new_variance))
    by_cut = np.hstack(scores)
    by_cut[cuts == ordered[0]] = 0  # no row comes before this cut
    return float(cuts[by_cut.max(axis=1).argmax()]) if by_cut.max() > z_score(_TAIL / by_cut.shape[1]) else None


def _log_odds_ratios(sums: Floats, typical_weight: float) -> tuple[Floats, Floats]:
    """Returns each group's log odds ratio against the others, and its variance, with Haldane's half a row added.

    `sums` is by [weight or squared weight, cut, group, prediction], and the results are by [cut, group].
    """
    weight, squares = np.stack([sums, sums.sum(axis=2, keepdims=True) - sums], axis=1)
    weight, squares = weight + typical_weight / 2, squares + typical_weight**2 / 2
    own, others = np.log(weight[..., 1] / weight[..., 0])
    return own - others, (squares / weight**2).sum(axis=(0, -1))

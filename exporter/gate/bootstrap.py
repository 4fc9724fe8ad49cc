"""The paired bootstrap, which gives the joint uncertainty of two models' metrics on the same rows.

It is Rubin's Bayesian bootstrap: a replicate gives each row a random weight and drops none. So a group that is large
enough to judge stays so in every replicate, while the best-off reference is chosen afresh in each.
"""

from dataclasses import replace

import numpy as np

from exporter.fairness.spec import Spec
from exporter.gate.counts import Contender, PairedCounts
from exporter.tallies import Floats

REPLICATES = 2000
_MAX_BATCH = 250
_MAX_PAIRS = 2_000_000  # of groups, over the replicates of one batch
# Jeffreys's half a row for each way to disagree, by [live, candidate]. Without it one changed prediction is certainty.
_PRIOR = np.array([[0, 0.5], [0.5, 0]])


def replicate_metric(counts: PairedCounts, spec: Spec, metric: str) -> tuple[Floats, Floats]:
    """Returns the live model's and the candidate's metric by [replicate, group]. The seed is fixed.

    The groups are in the order of the table that `counts.measured` returns.
    """
    rng = np.random.default_rng(0)
    batch = int(np.clip(_MAX_PAIRS // len(counts.groups) ** 2, 1, _MAX_BATCH))
    values: dict[Contender, list[Floats]] = {"live": [], "candidate": []}
    for done in range(0, REPLICATES, batch):
        replicates = _resampled(counts, min(batch, REPLICATES - done), rng)
        for contender, found in values.items():
            reading = replicates.measured(spec, contender, {metric}).readings[metric]
            found.append(np.where(reading.comparable, reading.computed, np.nan))
    return np.concatenate(values["live"]), np.concatenate(values["candidate"])


def _resampled(counts: PairedCounts, number: int, rng: np.random.Generator) -> PairedCounts:
    """Returns replicates in which each cell's weight is a gamma variate with that sum's mean and variance."""
    weight, squares = counts.sums[..., 1], counts.sums[..., 2]
    typical = _divided(squares.sum(axis=(-2, -1), keepdims=True), weight.sum(axis=(-2, -1), keepdims=True))
    weight, squares = weight + _PRIOR * typical, squares + _PRIOR * typical**2
    sums = counts.sums.repeat(number, axis=0)
    sums[..., 1] = rng.gamma(_divided(weight**2, squares), _divided(squares, weight), sums.shape[:-1])
    sums[..., 2] = squares
    return replace(counts, sums=sums)


def _divided(top: Floats, bottom: Floats) -> Floats:
    quotient: Floats = np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)
    return quotient

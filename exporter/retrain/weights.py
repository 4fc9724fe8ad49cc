"""Sample weights that need no search."""

from collections.abc import Mapping, Sequence

import numpy as np

from exporter.config.model import Model
from exporter.core.counts import Floats, Ints
from exporter.source.training_rows import TrainingRows


def balancing(totals: Floats) -> Floats:
    """[group, label]: Kamiran and Calders's P(group) × P(label) ÷ P(group, label), and 1 for an empty cell."""
    expected = np.outer(totals.sum(axis=1), totals.sum(axis=0)) / totals.sum()
    factors: Floats = np.divide(expected, totals, out=np.ones_like(expected), where=totals > 0)
    return factors


def joint_groups(rows: TrainingRows, attributes: Sequence[str]) -> Ints:
    """Each row's combination of groups, numbered from 0."""
    joint = np.zeros(len(rows), dtype=np.int64)
    for name in attributes:
        joint = np.unique(joint * len(rows.groups[name].names) + rows.groups[name].index, return_inverse=True)[1]
    return joint


def balanced(rows: TrainingRows, attributes: Sequence[str]) -> Floats:
    """Under these, the label is independent of the groups."""
    joint = joint_groups(rows, attributes)
    totals = np.bincount(2 * joint + rows.label, rows.weight, 2 * int(joint.max()) + 2).reshape(-1, 2)
    return balancing(totals.astype(float))[joint, rows.label]


def configured_factors(model: Model) -> dict[str, dict[str, float]]:
    """`weights.fixed`, under the names that the groups have after `map`."""
    assert model.retrain is not None
    return {
        name: {
            model.attributes[name].configured_group(group) if name in model.attributes else group: factor
            for group, factor in factors.items()
        }
        for name, factors in model.retrain.weights.fixed.items()
    }


def fixed(rows: TrainingRows, factors: Mapping[str, Mapping[str, float]]) -> Floats:
    """The product of each row's factors, with a mean of 1."""
    weights = np.ones(len(rows))
    for name, by_group in factors.items():
        groups = rows.groups[name]
        weights *= np.array([by_group.get(group, 1) for group in groups.names])[groups.index]
    return weights / float(np.average(weights, weights=rows.weight))

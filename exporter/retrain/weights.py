"""The sample weights that need no search: `balanced` and `fixed`."""

from collections.abc import Mapping, Sequence

import numpy as np

from exporter.config.model import ModelConfig
from exporter.core.counts import Bools, Floats, Ints
from exporter.source.training_rows import TrainingRows


def balanced(rows: TrainingRows, attributes: Sequence[str], left_out: Bools | None = None) -> Floats:
    """Returns a weight for each row, under which the label is independent of the groups of these attributes.

    The groups of the rows that are `left_out` take no part, and weigh 1.
    """
    joint = _joint_groups(rows, attributes)
    groups = int(joint.max()) + 1
    totals = np.bincount(2 * joint + rows.label, rows.weight, 2 * groups).reshape(groups, 2)
    included = np.ones(groups, dtype=bool)
    if left_out is not None:
        included[joint[left_out]] = False
    return balancing_factors(totals.astype(float), included)[joint, rows.label]


def _joint_groups(rows: TrainingRows, attributes: Sequence[str]) -> Ints:
    """Returns each row's combination of groups, numbered from 0."""
    joint = np.zeros(len(rows), dtype=np.int64)
    for name in attributes:
        groups = rows.groups[name]
        _, joint = np.unique(joint * len(groups.names) + groups.index, return_inverse=True)
    return joint


def balancing_factors(totals: Floats, included: Bools) -> Floats:
    """Returns Kamiran and Calders's weights, P(group) × P(label) ÷ P(group, label), with 1 for an empty cell.

    Both `totals` and the result are by [group, label]. The `included` groups are balanced among themselves, and the
    others weigh 1.
    """
    totals = totals * included[:, None]
    expected = np.outer(totals.sum(axis=1), totals.sum(axis=0)) / (totals.sum() or 1)
    factors: Floats = np.divide(expected, totals, out=np.ones_like(expected), where=totals > 0)
    return factors


def configured_factors(model: ModelConfig) -> dict[str, dict[str, float]]:
    """Returns `weights.fixed` by attribute and group, under the names that the groups have after `map`."""
    assert model.retrain is not None
    return {
        name: {
            model.attributes[name].configured_group(group) if name in model.attributes else group: factor
            for group, factor in factors.items()
        }
        for name, factors in model.retrain.weights.fixed.items()
    }


def fixed(rows: TrainingRows, factors: Mapping[str, Mapping[str, float]]) -> Floats:
    """Returns a weight for each row: the product of its groups' factors, scaled to a mean of 1."""
    weights = np.ones(len(rows))
    for name, by_group in factors.items():
        groups = rows.groups[name]
        weights *= np.array([by_group.get(group, 1) for group in groups.names])[groups.index]
    return weights / float(np.average(weights, weights=rows.weight))

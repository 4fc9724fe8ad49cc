"""Counts two models' predictions on the same rows, and bootstraps the counts for their joint uncertainty.

The counts take a form that the catalogue's metrics can read. The bootstrap is Rubin's Bayesian one: a replicate gives
each row a random weight and drops none. So a group that is large enough to judge stays so in every replicate, while
the best-off reference is chosen afresh in each.

Where people repeat, a row's squared weight is its weight × its person's whole weight in the group. That gives a
person's rows the variance that they would have if they were all alike, which is the most that they can have.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal, Self

import numpy as np

from exporter.core.counts import (
    NEGATIVE,
    POSITIVE,
    TOTAL,
    UNKNOWN,
    Aggregation,
    AggregationKind,
    BucketCounts,
    Cell,
    Counts,
    Floats,
    Ints,
    Measure,
    bucket_counts_from_entries,
)
from exporter.core.values import MISSING, RARE
from exporter.metrics.measure import MetricTable, measure
from exporter.metrics.spec import ModelSpec, Requirement, Window

Contender = Literal["live", "candidate"]

_MEASURES = (Measure.ROWS, Measure.WEIGHT, Measure.WEIGHT_2)
_CLASSES = (NEGATIVE, POSITIVE)

REPLICATES = 2000
_MAX_BATCH = 250  # replicates that are measured at once
_MAX_PAIRS = 2_000_000  # pairs of groups, summed over the replicates of one batch
# Jeffreys's half a row for each way to disagree, by [live, candidate]. Without it one changed prediction is certainty.
_PRIOR = np.array([[0, 0.5], [0.5, 0]])
# A row's share of its person is rounded up to one of this many steps. Such shares add up without rounding error, so
# that exactly `min_group_size` people are enough.
_SHARE_STEPS = 2**28


@dataclass(frozen=True, kw_only=True)
class Sample:
    """A sample is a set of rows that both models have predicted. Predictions and labels are 1 for positive."""

    groups: Mapping[str, tuple[Sequence[str], Ints]]  # by attribute: the groups' names, and each row's index in them
    live: Ints
    candidate: Ints
    label: Ints  # read only in the labelled sample
    weight: Floats  # how many rows each one stands for
    person: Ints | None = None  # a number from 0 for each row's person; None where each row is a person

    def __len__(self) -> int:
        return len(self.live)

    def describe(self, kind: str) -> str:
        """Returns a phrase such as `4,000 recent rows`, or `4,000 recent rows of 200 people` where people repeat."""
        people = len(self) if self.person is None else len(np.unique(self.person))
        return f"{len(self):,} {kind} rows" + (f" of {people:,} people" if people < len(self) else "")


def people_by_group(group: Ints, person: Ints | None, groups: int) -> Ints:
    """Returns how many people each of so many groups has, from each row's group and person."""
    if person is not None:
        group = np.unique(person * groups + group) % groups
    return np.bincount(group, minlength=groups)


def window_of(replicate: int) -> Window:
    """Returns the window through which the catalogue reads one replicate.

    A replicate takes two buckets: the first holds its recent rows, and the second its labelled rows, as matured.
    """
    first = 2 * replicate
    return Window(f"rows {replicate}", (first, first + 1), (first + 1, first + 2))


@dataclass(frozen=True)
class PairedCounts:
    """Paired counts cross-tabulate both models' predictions within each group of one attribute.

    `sums` is by [replicate, sample, group, label, live, candidate, measure]. The samples are the recent rows, which
    are all counted under label 0, and the labelled rows. The measures are the people, their weights and their squared
    weights. Observed counts have a single replicate.
    """

    attribute: str
    groups: tuple[str, ...]
    sums: Floats

    @classmethod
    def of(cls, attribute: str, recent: Sample, labelled: Sample, min_group_size: int) -> Self:
        """Returns the observed counts, with the groups that are too small to name in both samples pooled."""
        named = {MISSING}
        for sample in (recent, labelled):
            names, index = sample.groups[attribute]
            named.update(compress(names, people_by_group(index, sample.person, len(names)) >= min_group_size))
        group_index = {name: i for i, name in enumerate(sorted(named | {RARE}))}
        sums = []
        for sample, label in ((recent, np.zeros_like(recent.live)), (labelled, labelled.label)):
            names, index = sample.groups[attribute]
            group = np.array([group_index.get(name, group_index[RARE]) for name in names], dtype=np.int64)[index]
            cell = group * 8 + label * 4 + sample.live * 2 + sample.candidate
            sums.append([np.bincount(cell, terms, 8 * len(group_index)) for terms in _measures_by_row(sample, group)])
        by_cell = np.moveaxis(np.array(sums, dtype=float), 1, -1)
        return cls(attribute, tuple(group_index), by_cell.reshape(1, 2, len(group_index), 2, 2, 2, len(_MEASURES)))

    def measured(self, spec: ModelSpec, contender: Contender, metrics: Collection[str]) -> MetricTable:
        """Returns one model's metrics by [replicate, group], computed as the monitor computes them."""
        other_model_axis = 5 if contender == "live" else 4
        sums = self.sums.sum(axis=other_model_axis)
        unweighted = (sums == sums[..., :1]).all()
        measures = _MEASURES[:1] if unweighted else _MEASURES
        sums = sums[..., : len(measures)]
        by_aggregation = {
            (TOTAL, ""): _bucket_counts([""], sums.sum(axis=2, keepdims=True)),
            (Aggregation(AggregationKind.OUTCOMES, self.attribute), ""): _bucket_counts(self.groups, sums),
        }
        # Every labelled row has an outcome, and its weight already stands in for those without one.
        spec = replace(
            spec,
            measures=measures,
            provides=frozenset({Requirement.BINARY, Requirement.CLASSES, Requirement.OUTCOMES}),
            observed_always=True,
            representative=False,
            in_full=True,  # rare groups are pooled already, and alike for both models
        )
        windows = [window_of(replicate) for replicate in range(len(sums))]
        [table] = measure(Counts(0, by_aggregation), spec, windows, only=metrics)
        return table


def _measures_by_row(sample: Sample, group: Ints) -> tuple[Floats, Floats, Floats]:
    """Returns what each row adds to its cell's people, weight and squared weight."""
    weight = sample.weight
    if sample.person is None:
        return np.ones(len(sample)), weight, weight**2
    _, member, rows = np.unique(sample.person * (group.max() + 1) + group, return_inverse=True, return_counts=True)
    shares = np.ceil(_SHARE_STEPS / rows) / _SHARE_STEPS
    return shares[member], weight, weight * np.bincount(member, weight)[member]


def _bucket_counts(groups: Sequence[str], sums: Floats) -> BucketCounts:
    """Returns sums by [replicate, sample, group, label, prediction, measure] in the buckets that `window_of` reads."""
    cells = [
        Cell(group, "", prediction, label if labelled else UNKNOWN)
        for labelled in (False, True)
        for group in groups
        for label in _CLASSES
        for prediction in _CLASSES
    ]
    flat = sums.reshape(len(sums), len(cells), -1)
    replicate, cell = np.nonzero(flat.any(axis=-1))
    is_labelled = cell >= len(cells) // 2
    return bucket_counts_from_entries(cells, 2 * replicate + is_labelled, cell, flat[replicate, cell])


def replicate_metric(counts: PairedCounts, spec: ModelSpec, metric: str) -> tuple[Floats, Floats]:
    """Returns the live model's and the candidate's metric by [replicate, group]. The seed is fixed.

    The groups are in the order of the table that `counts.measured` returns.
    """
    rng = np.random.default_rng(0)
    batch = int(np.clip(_MAX_PAIRS // len(counts.groups) ** 2, 1, _MAX_BATCH))
    values: dict[Contender, list[Floats]] = {"live": [], "candidate": []}
    for done in range(0, REPLICATES, batch):
        replicates = _resampled(counts, min(batch, REPLICATES - done), rng)
        for contender, batches in values.items():
            result = replicates.measured(spec, contender, {metric}).results[metric]
            batches.append(np.where(result.comparable, result.computed, np.nan))
    return np.concatenate(values["live"]), np.concatenate(values["candidate"])


def _resampled(counts: PairedCounts, number: int, rng: np.random.Generator) -> PairedCounts:
    """Returns replicates in which each cell's weight is a gamma variate with that sum's mean and variance."""
    weight, squares = counts.sums[..., 1], counts.sums[..., 2]
    both_models = (-2, -1)
    typical_weight = _divided(squares.sum(axis=both_models, keepdims=True), weight.sum(axis=both_models, keepdims=True))
    weight = weight + _PRIOR * typical_weight
    squares = squares + _PRIOR * typical_weight**2
    sums = counts.sums.repeat(number, axis=0)
    sums[..., 1] = rng.gamma(shape=_divided(weight**2, squares), scale=_divided(squares, weight), size=sums.shape[:-1])
    sums[..., 2] = squares
    return replace(counts, sums=sums)


def _divided(numerator: Floats, denominator: Floats) -> Floats:
    """Returns the quotient, with 0 where the denominator is 0."""
    quotient: Floats = np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
    return quotient

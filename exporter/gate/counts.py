"""Counts two models' predictions on the same rows, in a form that the catalogue's metrics can read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Literal, Self

import numpy as np

from exporter.counts.counts import Counts
from exporter.fairness.measure import Table, measure
from exporter.fairness.spec import Need, Spec, Window
from exporter.tallies import NEGATIVE, POSITIVE, TOTAL, UNKNOWN, Cell, Floats, Ints, Kind, Measure, Sheet, Tally, pruned
from exporter.values import MISSING, RARE

Contender = Literal["live", "candidate"]

_MEASURES = (Measure.ROWS, Measure.WEIGHT, Measure.WEIGHT_2)
_CLASSES = (NEGATIVE, POSITIVE)


@dataclass(frozen=True, kw_only=True)
class Sample:
    """A sample is a set of rows that both models have predicted. Predictions and labels are 1 for positive."""

    groups: Mapping[str, tuple[Sequence[str], Ints]]  # by attribute: the groups' names, and each row's index in them
    live: Ints
    candidate: Ints
    label: Ints  # read only in the labelled sample
    weight: Floats  # how many rows each one stands for

    def __len__(self) -> int:
        return len(self.live)


def window_of(replicate: int) -> Window:
    """Returns the window that shows the catalogue one replicate's recent rows, and its labelled rows as matured."""
    first = 2 * replicate
    return Window(f"rows {replicate}", (first, first + 1), (first + 1, first + 2))


@dataclass(frozen=True)
class PairedCounts:
    """These are one attribute's sums, by [replicate, sample, group, label, live, candidate, measure].

    The samples are the recent rows, which are all counted under label 0, and the labelled rows. The measures are
    the rows, their weights and their squared weights. Observed counts have a single replicate.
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
            named.update(compress(names, np.bincount(index) >= min_group_size))
        places = {name: place for place, name in enumerate(sorted(named | {RARE}))}
        sums = []
        for sample, label in ((recent, np.zeros_like(recent.live)), (labelled, labelled.label)):
            names, index = sample.groups[attribute]
            group = np.array([places.get(name, places[RARE]) for name in names], dtype=np.int64)[index]
            cell = group * 8 + label * 4 + sample.live * 2 + sample.candidate
            sums.append([np.bincount(cell, sample.weight**power, 8 * len(places)) for power in range(3)])
        by_cell = np.moveaxis(np.array(sums, dtype=float), 1, -1)
        return cls(attribute, tuple(places), by_cell.reshape(1, 2, len(places), 2, 2, 2, len(_MEASURES)))

    def measured(self, spec: Spec, contender: Contender, metrics: Collection[str]) -> Table:
        """Returns one model's metrics by [replicate, group], computed as the monitor computes them."""
        sums = self.sums.sum(axis=5 if contender == "live" else 4)
        measures = _MEASURES[:1] if (sums == sums[..., :1]).all() else _MEASURES
        sums = sums[..., : len(measures)]
        sheets = {
            (TOTAL, ""): _sheet([""], sums.sum(axis=2, keepdims=True)),
            (Tally(Kind.OUTCOMES, self.attribute), ""): _sheet(self.groups, sums),
        }
        # Every labelled row has an outcome, and its weight already stands in for those without one.
        spec = replace(
            spec,
            measures=measures,
            provides=frozenset({Need.BINARY, Need.CLASSES, Need.OUTCOMES}),
            observed_always=True,
            representative=False,
        )
        [table] = measure(Counts(0, sheets), spec, list(map(window_of, range(len(sums)))), only=metrics)
        return table


def _sheet(groups: Sequence[str], sums: Floats) -> Sheet:
    """Returns sums by [replicate, sample, group, label, prediction, measure] as a sheet with a bucket a sample."""
    cells = [
        Cell(group, "", prediction, label if labelled else UNKNOWN)
        for labelled in (False, True)
        for group in groups
        for label in _CLASSES
        for prediction in _CLASSES
    ]
    flat = sums.reshape(len(sums), len(cells), -1)
    replicate, cell = np.nonzero(flat.any(axis=-1))
    return pruned(cells, 2 * replicate + (cell >= len(cells) // 2), cell, flat[replicate, cell])

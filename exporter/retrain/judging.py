"""Predictions on a set of rows, counted and judged just as the monitor would."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

import numpy as np

from exporter.counts.counts import Counts
from exporter.drift.evaluate import assess
from exporter.drift.rules import Rule, Verdict, judge
from exporter.drift.snapshot import Snapshot
from exporter.fairness.measure import measure
from exporter.fairness.spec import Need, Spec, Window
from exporter.source.training import Examples, Groups
from exporter.tallies import Bools, Cell, Ints, Kind, Measure, Sheet, Tally, pruned

WINDOW = Window("rows", (0, 1), (0, 1))
Focus = Collection[tuple[str, str]]  # the attributes and groups in breach


def in_focus(verdict: Verdict, focus: Focus) -> Bools:
    return np.array([(verdict.table.scope.attribute, group) in focus for group in verdict.table.groups], dtype=bool)


def on_rows(rules: Sequence[Rule]) -> list[Rule]:
    """Every rule is held against the same rows, whatever its window."""
    return list(dict.fromkeys(replace(rule, window=WINDOW.name, confirm=True) for rule in rules))


@dataclass(frozen=True)
class Judge:
    spec: Spec
    rows: Examples

    def _counted(self, predictions: Ints) -> tuple[Counts, Spec]:
        rows = self.rows
        sums = {Measure.ROWS: np.ones(len(rows))}
        if (rows.weight != 1).any():
            sums |= {Measure.WEIGHT: rows.weight, Measure.WEIGHT_2: rows.weight**2}

        def sheet(groups: Groups) -> Sheet:
            cells = [Cell(name, "", p, y) for name in groups.names for p in (0, 1) for y in (0, 1)]
            index = groups.index * 4 + predictions * 2 + rows.label
            values = np.stack([np.bincount(index, column, len(cells)) for column in sums.values()], -1, dtype=float)
            used = np.flatnonzero(values[:, 0])
            return pruned(cells, np.zeros_like(used), used, values[used])

        everyone = {"": Groups(("",), np.zeros(len(rows), dtype=np.int64))}
        sheets = {(Tally(Kind.OUTCOMES, name), ""): sheet(groups) for name, groups in (everyone | rows.groups).items()}
        # Every row here has an outcome, and its weight already stands in for those without one.
        spec = replace(
            self.spec,
            measures=tuple(sums),
            provides=frozenset({Need.BINARY, Need.CLASSES, Need.OUTCOMES}),
            observed_always=True,
            representative=False,
        )
        return Counts(0, sheets), spec

    def snapshot(self, predictions: Ints, rules: Sequence[Rule]) -> Snapshot:
        return assess(*self._counted(predictions), on_rows(rules), [WINDOW], 0)

    def verdicts(self, predictions: Ints, rules: Sequence[Rule]) -> list[Verdict]:
        """Quicker than a snapshot, since it measures nothing else."""
        tables = measure(*self._counted(predictions), [WINDOW], only={rule.metric for rule in rules})
        return list(judge(on_rows(rules), tables, [WINDOW]))

    def accuracies(self, predictions: Ints) -> dict[str, float]:
        right, label, weight = predictions == self.rows.label, self.rows.label, self.rows.weight
        recalls = [np.average(right[label == side], weights=weight[label == side]) for side in (0, 1)]
        return {"accuracy": float(np.average(right, weights=weight)), "balanced_accuracy": float(np.mean(recalls))}

"""Compares a candidate with the live model's logged predictions, on the holdout."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isfinite

import numpy as np

from exporter.drift.rules import Rule, Verdict
from exporter.drift.snapshot import Snapshot
from exporter.retrain.judging import Focus, Judge, in_focus
from exporter.tallies import Bools, Ints


@dataclass(frozen=True)
class Showing:
    """How one model does on the holdout."""

    accuracies: dict[str, float]
    snapshot: Snapshot

    @classmethod
    def of(cls, judge: Judge, predictions: Ints, rules: Sequence[Rule]) -> "Showing":
        return cls(judge.accuracies(predictions), judge.snapshot(predictions, rules))

    def summary(self) -> dict[str, float | None]:
        """The accuracies, and the worst value of each rule's metric."""
        ranked: dict[str, list[tuple[float, float]]] = {rule.metric: [] for rule in self.snapshot.rules}
        for verdict in self.snapshot.verdicts:
            ranked[verdict.rule.metric] += [
                (_excess(verdict.rule, v), v) for v in verdict.value[verdict.judged].tolist()
            ]
        worst = {metric: max(values, default=(0, np.nan))[1] for metric, values in ranked.items()}
        return {name: value if isfinite(value) else None for name, value in (worst | self.accuracies).items()}


def _excess(rule: Rule, value: float) -> float:
    return max(limit - value if side == "min" else value - limit for side, limit in rule.limits.items())


def worst_miss(verdict: Verdict, groups: Bools) -> str:
    """Which of these groups is furthest past the limit, and by how much."""
    rule, table = verdict.rule, verdict.table
    index = max(np.flatnonzero(groups).tolist(), key=lambda i: _excess(rule, float(verdict.value[i])))
    value = float(verdict.value[index])
    more = f" (and {groups.sum() - 1} more)" if groups.sum() > 1 else ""
    return (
        f"{rule.metric} is {value:.3f} for {table.scope.attribute} = {table.groups[index]}{more}, "
        f"which misses the limit of {rule.limit_nearest(value):g} by {_excess(rule, value):.3f}"
    )


def failures(live: Showing, candidate: Showing, target: str, focus: Focus, max_loss: float) -> Iterator[str]:
    """Each check that the candidate fails."""
    judged: set[tuple[str, str]] = set()
    for before, after in zip(live.snapshot.verdicts, candidate.snapshot.verdicts, strict=True):
        if after.rule.metric == target:
            judged.update((after.table.scope.attribute, after.table.groups[i]) for i in np.flatnonzero(after.judged))
            if (missed := after.suspected | (after.past & in_focus(after, focus))).any():
                yield worst_miss(after, missed)
        # A group that is past the limit only by chance does not release the others from the rule.
        elif not before.suspected.any() and (broken := after.suspected & ~before.past).any():
            yield f"reweighting for {target} breaks a rule that the live model meets: {worst_miss(after, broken)}"
    for attribute, group in sorted(set(focus) - judged):
        yield f"{target} cannot be judged for {attribute} = {group} on the holdout; lengthen history, or wait for rows"
    if not judged and not focus:
        yield f"{target} cannot be judged for any group on the holdout; lengthen history, or wait for rows"
    for name, was in live.accuracies.items():
        if round(loss := was - candidate.accuracies[name], 12) > max_loss:
            yield (
                f"{name.replace('_', ' ')} falls by {loss:.3f}, from {was:.3f} to {candidate.accuracies[name]:.3f}, "
                f"which is more than max_accuracy_loss ({max_loss:g})"
            )

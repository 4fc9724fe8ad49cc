"""Measures one model on the rows that the gate judges, and holds it against the rules."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from typing import Self

import numpy as np

from exporter.alarms.evaluation import Evaluation
from exporter.alarms.rules import Rule, Side, Verdict, judge
from exporter.core.counts import AggregationKind, Bools, Floats
from exporter.gate.paired_counts import Contender, PairedCounts, Sample, window_of
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.metric_kinds import GroupMetric
from exporter.metrics.spec import ModelSpec, Requirement, Scope

BreachedGroups = Collection[tuple[str, str]]  # each is an attribute and one of its groups


@dataclass(frozen=True)
class Performance:
    """A performance is one model's evaluation on the rows that the gate judges, with its overall accuracy."""

    evaluation: Evaluation  # a table for each attribute, of the rules' metrics, the favorable rate and the accuracy
    accuracies: dict[str, float]  # plain and balanced, over everyone in the labelled sample
    still_accepted: tuple[Bools, ...]  # for each verdict, the accepted disparities of both this model and the live one

    @classmethod
    def of(cls, contender: Contender, recent: Sample, labelled: Sample, spec: ModelSpec, rules: Sequence[Rule]) -> Self:
        """Returns the performance of the live model or the candidate."""
        counts = [PairedCounts.of(attribute, recent, labelled, spec.min_group_size) for attribute in recent.groups]
        evaluation = _evaluate(counts, contender, spec, rules, other_metrics=("favorable_rate", "accuracy"))
        live = evaluation
        if contender != "live" and any(rule.accepted for rule in rules):
            live = _evaluate(counts, "live", spec, rules)
        pairs = zip(live.verdicts, evaluation.verdicts, strict=True)
        still_accepted = tuple(before.accepted & after.accepted for before, after in pairs)
        return cls(evaluation, _accuracies(labelled, contender), still_accepted)

    def accepted_disparities(self) -> Iterator[tuple[Verdict, int]]:
        """Yields a verdict and a group's index for each value that is past the rule's limit, but within its own."""
        for verdict in self.evaluation.verdicts:
            for index in np.flatnonzero(verdict.accepted).tolist():
                yield verdict, index

    def summary(self) -> dict[str, float | None]:
        """Returns the worst value of each rule's metric and the accuracies, with None for what is undefined.

        The worst value is the furthest past its group's own limit, or else the worst by the rule's limit. A disparity
        that was accepted and still is takes no part, since it would hide what happens to every other group.
        """
        ranked: dict[str, list[list[float]]] = {rule.metric: [] for rule in self.evaluation.rules}
        for verdict, still_accepted in zip(self.evaluation.verdicts, self.still_accepted, strict=True):
            values = verdict.value
            keys = np.maximum(0, excess(verdict, values)), _beyond(verdict.rule.limits, values), values
            ranked[verdict.rule.metric] += np.column_stack(keys)[verdict.judged & ~still_accepted].tolist()
        worst = {metric: max(found)[-1] if found else np.nan for metric, found in ranked.items()}
        return {name: value if isfinite(value) else None for name, value in (worst | self.accuracies).items()}


def _accuracies(labelled: Sample, contender: Contender) -> dict[str, float]:
    """Returns the weighted accuracy, and the balanced accuracy, which is the mean of the two classes' recalls."""
    label, weight = labelled.label, labelled.weight
    predictions = labelled.live if contender == "live" else labelled.candidate
    right = predictions == label
    recalls = [np.average(right[label == y], weights=weight[label == y]) for y in np.unique(label)]
    return {"accuracy": float(np.average(right, weights=weight)), "balanced_accuracy": float(np.mean(recalls))}


def verdicts_on(sample: Sample, contender: Contender, spec: ModelSpec, rules: Sequence[Rule]) -> tuple[Verdict, ...]:
    """Returns one model's verdicts on a single sample, which must be labelled if any rule needs outcomes."""
    labelled = sample if any(map(needs_outcomes, rules)) else replace(sample, label=np.zeros_like(sample.live))
    counts = [
        PairedCounts.of(attribute, sample, labelled, spec.min_group_size)
        for attribute in sample.groups
        if any(attribute in rule.attributes for rule in rules)
    ]
    return _evaluate(counts, contender, spec, rules).verdicts


def _evaluate(
    counts: Sequence[PairedCounts],
    contender: Contender,
    spec: ModelSpec,
    rules: Sequence[Rule],
    other_metrics: Collection[str] = (),
) -> Evaluation:
    """Returns one model's evaluation on observed counts. Every rule is held to those rows, whatever its window.

    The gate knows no clock, so the evaluation's time is 0.
    """
    window = window_of(0)
    metrics = {*other_metrics, *(rule.metric for rule in rules)}
    tables = tuple(paired.measured(spec, contender, metrics) for paired in counts)
    distinct_rules = tuple(dict.fromkeys(replace(rule, window=window.name, confirm=True) for rule in rules))
    verdicts = tuple(judge(distinct_rules, tables, [window]))
    return Evaluation(spec=spec, rules=distinct_rules, at=0, windows=(window,), tables=tables, verdicts=verdicts)


def is_gated(rule: Rule) -> bool:
    """Returns whether a candidate's predictions and the outcomes are enough to judge this rule."""
    metric = CATALOGUE[rule.metric]
    needs_met = {Requirement.BINARY, Requirement.CLASSES, Requirement.OUTCOMES}.issuperset(metric.needs)
    return isinstance(metric, GroupMetric) and metric.aggregation is AggregationKind.OUTCOMES and needs_met


def needs_outcomes(rule: Rule) -> bool:
    """Returns whether the rule is judged on the labelled rows, and not on the recent ones."""
    return Requirement.OUTCOMES in CATALOGUE[rule.metric].needs


def own_rule(verdict: Verdict, index: int) -> Rule:
    """Returns the verdict's rule as it applies to one group, whose limits are looser if its disparity is accepted."""
    return verdict.rule.for_group(verdict.table.scope, verdict.table.groups[index])


def own_limits(verdict: Verdict) -> dict[Side, Floats]:
    """Returns each side's limit, by group."""
    by_group = [own_rule(verdict, index).limits for index in range(len(verdict.table.groups))]
    return {side: np.array([limits[side] for limits in by_group]) for side in verdict.rule.limits}


def limit_nearest(verdict: Verdict, index: int) -> float:
    """Returns the one of a group's own limits that is nearest to its value."""
    return own_rule(verdict, index).limit_nearest(float(verdict.value[index]))


def excess(verdict: Verdict, values: Floats) -> Floats:
    """Returns how far values by [..., group] lie past their group's nearer limit, which is negative within them."""
    return _beyond(own_limits(verdict), values)


def _beyond(limits: Mapping[Side, float | Floats], values: Floats) -> Floats:
    beyond = [limit - values if side == "min" else values - limit for side, limit in limits.items()]
    furthest: Floats = np.max(beyond, axis=0)
    return furthest


def left_alone(targets: Sequence[Rule], attribute: str, groups: Sequence[str], breached: BreachedGroups) -> Bools:
    """Returns which of an attribute's groups a job is not to mend: those that are accepted, and not in breach."""
    rules = [rule for rule in targets if attribute in rule.attributes]

    def is_accepted(group: str) -> bool:
        return bool(rules) and all(rule.acceptance_of(Scope(attribute), group) for rule in rules)

    return np.array([is_accepted(group) and (attribute, group) not in breached for group in groups], dtype=bool)


def in_breach(verdict: Verdict, breached_groups: BreachedGroups) -> Bools:
    """Returns which of the verdict's groups are among those in breach."""
    attribute = verdict.table.scope.attribute
    return np.array([(attribute, group) in breached_groups for group in verdict.table.groups], dtype=bool)


def worst_group(verdict: Verdict, among: Bools) -> tuple[int, str]:
    """Returns the index of the worst group `among` some, and a phrase such as `sex = female (and 2 more)`."""
    index = int(np.flatnonzero(among)[excess(verdict, verdict.value)[among].argmax()])
    others = f" (and {among.sum() - 1} more)" if among.sum() > 1 else ""
    return index, f"{verdict.table.scope.attribute} = {verdict.table.groups[index]}{others}"


def describe_miss(verdict: Verdict, among: Bools) -> str:
    """Returns a phrase that says which group `among` some is furthest past the limit, and by how much."""
    index, group = worst_group(verdict, among)
    return (
        f"{verdict.rule.metric} is {verdict.value[index]:.3f} for {group}, "
        f"which misses the limit of {limit_nearest(verdict, index):g} by {excess(verdict, verdict.value)[index]:.3f}"
    )

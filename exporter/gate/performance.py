"""Measures one model on the rows that the gate judges, and holds it against the rules."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from typing import Self

import numpy as np

from exporter.alarms.evaluation import Evaluation
from exporter.alarms.rules import Rule, Verdict, judge
from exporter.core.counts import AggregationKind, Bools, Floats
from exporter.gate.paired_counts import Contender, PairedCounts, Sample, window_of
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.metric_kinds import GroupMetric
from exporter.metrics.spec import ModelSpec, Requirement

BreachedGroups = Collection[tuple[str, str]]  # each is an attribute and one of its groups


@dataclass(frozen=True)
class Performance:
    """A performance is one model's evaluation on the rows that the gate judges, with its overall accuracy."""

    evaluation: Evaluation  # a table for each attribute, of the rules' metrics, the favorable rate and the accuracy
    accuracies: dict[str, float]  # plain and balanced, over everyone in the labelled sample

    @classmethod
    def of(cls, contender: Contender, recent: Sample, labelled: Sample, spec: ModelSpec, rules: Sequence[Rule]) -> Self:
        """Returns the performance of the live model or the candidate."""
        counts = [PairedCounts.of(attribute, recent, labelled, spec.min_group_size) for attribute in recent.groups]
        evaluation = _evaluate(counts, contender, spec, rules, other_metrics=("favorable_rate", "accuracy"))
        return cls(evaluation, _accuracies(labelled, contender))

    def summary(self) -> dict[str, float | None]:
        """Returns the worst value of each rule's metric and the accuracies, with None for what is undefined."""
        # The worst value is the one with the greatest excess, so each metric gathers pairs of excess and value.
        pairs: dict[str, list[tuple[float, float]]] = {rule.metric: [] for rule in self.evaluation.rules}
        for verdict in self.evaluation.verdicts:
            values = verdict.value[verdict.judged]
            pairs[verdict.rule.metric] += zip(excess(verdict.rule, values).tolist(), values.tolist(), strict=True)
        worst = {metric: max(found)[1] if found else np.nan for metric, found in pairs.items()}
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


def excess(rule: Rule, values: Floats) -> Floats:
    """Returns how far each value lies past the rule's nearer limit, which is negative within the limits."""
    beyond = [limit - values if side == "min" else values - limit for side, limit in rule.limits.items()]
    furthest: Floats = np.max(beyond, axis=0)
    return furthest


def in_breach(verdict: Verdict, breached_groups: BreachedGroups) -> Bools:
    """Returns which of the verdict's groups are among those in breach."""
    attribute = verdict.table.scope.attribute
    return np.array([(attribute, group) in breached_groups for group in verdict.table.groups], dtype=bool)


def worst_group(verdict: Verdict, among: Bools) -> tuple[int, str]:
    """Returns the index of the worst group `among` some, and a phrase such as `sex = female (and 2 more)`."""
    index = int(np.flatnonzero(among)[excess(verdict.rule, verdict.value[among]).argmax()])
    others = f" (and {among.sum() - 1} more)" if among.sum() > 1 else ""
    return index, f"{verdict.table.scope.attribute} = {verdict.table.groups[index]}{others}"


def describe_miss(verdict: Verdict, among: Bools) -> str:
    """Returns a phrase that says which group `among` some is furthest past the limit, and by how much."""
    rule = verdict.rule
    index, group = worst_group(verdict, among)
    value = float(verdict.value[index])
    return (
        f"{rule.metric} is {value:.3f} for {group}, "
        f"which misses the limit of {rule.limit_nearest(value):g} by {excess(rule, verdict.value)[index]:.3f}"
    )

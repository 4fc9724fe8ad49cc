"""Measures one model on the rows that the gate judges, and holds it against the rules."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from math import isfinite
from typing import Self

import numpy as np

from exporter.alarms.rules import Rule, Verdict, judge
from exporter.core.counts import AggregationKind, Bools, Floats
from exporter.gate.paired_counts import Contender, PairedCounts, Sample, window_of
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.measure import MetricTable
from exporter.metrics.metric_kinds import GroupMetric
from exporter.metrics.spec import ModelSpec, Requirement

BreachedGroups = Collection[tuple[str, str]]  # each is an attribute and one of its groups


def is_gated(rule: Rule) -> bool:
    """Returns whether a candidate's predictions and the outcomes are enough to judge this rule."""
    metric = CATALOGUE[rule.metric]
    plain = {Requirement.BINARY, Requirement.CLASSES, Requirement.OUTCOMES}.issuperset(metric.needs)
    return isinstance(metric, GroupMetric) and metric.aggregation is AggregationKind.OUTCOMES and plain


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
    """Returns the index of the group that does worst of these, and words that name it and count the others."""
    index = int(np.flatnonzero(among)[excess(verdict.rule, verdict.value[among]).argmax()])
    others = f" (and {among.sum() - 1} more)" if among.sum() > 1 else ""
    return index, f"{verdict.table.scope.attribute} = {verdict.table.groups[index]}{others}"


def describe_miss(verdict: Verdict, among: Bools) -> str:
    """Returns words that say which of these groups is furthest past the limit, and by how much."""
    rule, (index, group) = verdict.rule, worst_group(verdict, among)
    value = float(verdict.value[index])
    return (
        f"{rule.metric} is {value:.3f} for {group}, "
        f"which misses the limit of {rule.limit_nearest(value):g} by {excess(rule, verdict.value)[index]:.3f}"
    )


def judge_rows(rules: Sequence[Rule], tables: Sequence[MetricTable]) -> list[Verdict]:
    """Returns the verdicts on tables of observed counts. Every rule is held to those rows, whatever its window."""
    window = window_of(0)
    distinct = dict.fromkeys(replace(rule, window=window.name, confirm=True) for rule in rules)
    return list(judge(list(distinct), tables, [window]))


def verdicts_on(sample: Sample, contender: Contender, spec: ModelSpec, rules: Sequence[Rule]) -> list[Verdict]:
    """Returns one model's verdicts on a single sample, which must be labelled if any rule needs outcomes."""
    labelled = sample if any(map(needs_outcomes, rules)) else replace(sample, label=np.zeros_like(sample.live))
    counts = [
        PairedCounts.of(attribute, sample, labelled, spec.min_group_size)
        for attribute in sample.groups
        if any(attribute in rule.attributes for rule in rules)
    ]
    return judge_rows(rules, [each.measured(spec, contender, {rule.metric for rule in rules}) for each in counts])


@dataclass(frozen=True)
class Performance:
    """An evaluation is how one model does on the rows that the gate judges."""

    metrics: tuple[str, ...]  # of the rules
    tables: tuple[MetricTable, ...]  # by attribute: those metrics, the favorable rate and the accuracy
    verdicts: tuple[Verdict, ...]
    accuracies: dict[str, float]  # plain and balanced, over everyone in the labelled sample

    @classmethod
    def of(cls, contender: Contender, recent: Sample, labelled: Sample, spec: ModelSpec, rules: Sequence[Rule]) -> Self:
        """Returns the evaluation of the live model or the candidate."""
        metrics = tuple(dict.fromkeys(rule.metric for rule in rules))
        counts = (PairedCounts.of(attribute, recent, labelled, spec.min_group_size) for attribute in recent.groups)
        tables = tuple(each.measured(spec, contender, {"favorable_rate", "accuracy", *metrics}) for each in counts)
        label, weight = labelled.label, labelled.weight
        right = (labelled.live if contender == "live" else labelled.candidate) == label
        recalls = [np.average(right[label == side], weights=weight[label == side]) for side in np.unique(label)]
        accuracies = {"accuracy": np.average(right, weights=weight), "balanced_accuracy": np.mean(recalls)}
        return cls(metrics, tables, tuple(judge_rows(rules, tables)), {k: float(v) for k, v in accuracies.items()})

    def summary(self) -> dict[str, float | None]:
        """Returns the worst value of each rule's metric and the accuracies, with None for what is undefined."""
        ranked: dict[str, list[tuple[float, float]]] = {metric: [] for metric in self.metrics}
        for verdict in self.verdicts:
            values = verdict.value[verdict.judged]
            ranked[verdict.rule.metric] += zip(excess(verdict.rule, values).tolist(), values.tolist(), strict=True)
        worst = {metric: max(values, default=(0, np.nan))[1] for metric, values in ranked.items()}
        return {name: value if isfinite(value) else None for name, value in (worst | self.accuracies).items()}

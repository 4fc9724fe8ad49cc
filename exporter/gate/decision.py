"""The checks that a candidate must pass to replace the live model."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from itertools import compress

import numpy as np

from exporter.alarms.rules import Rule, Verdict
from exporter.core.counts import Bools, Floats
from exporter.gate.paired_counts import PairedCounts, Sample, replicate_metric
from exporter.gate.performance import (
    BreachedGroups,
    Performance,
    describe_miss,
    excess,
    in_breach,
    is_gated,
    needs_outcomes,
    worst_group,
)
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.metric_kinds import Comparison
from exporter.metrics.results import TAIL
from exporter.metrics.spec import ModelSpec

# On few rows an estimate lands within the limit by luck. So the candidate must also be this sure to miss the limit by
# no more than this share of the distance from the limit to parity, which is 0.02 for a ratio of at least 0.8.
CONFIDENCE, TOLERANCE = 0.8, 0.1


class GateCheck(StrEnum):
    """Each of these is a condition that the gate asks for."""

    JUDGED = "judged"
    LIVE_FAILS = "live_fails"
    MEETS_LIMIT = "meets_limit"
    BETTER = "better"
    NO_RULE_WORSE = "no_rule_worse"
    ACCURACY = "accuracy"


@dataclass(frozen=True)
class FailedCheck:
    """A failed check comes with a reason that a person can read."""

    check: GateCheck
    reason: str


@dataclass(frozen=True)
class GateDecision:
    """The gate's decision holds both models' evaluations, and each check that the candidate failed."""

    live: Performance
    candidate: Performance
    failures: tuple[FailedCheck, ...]

    @property
    def accepted(self) -> bool:
        return not self.failures


def decide(
    recent: Sample,
    labelled: Sample,
    spec: ModelSpec,
    rules: Sequence[Rule],
    *,
    target: str,
    max_accuracy_loss: float,
    breached_groups: BreachedGroups = (),
) -> GateDecision:
    """Returns whether the candidate is better than the live model on the `target` metric, and no worse otherwise.

    Rules that need only predictions are judged on `recent`. Rules on outcomes, and accuracy, are judged on
    `labelled`. The samples may overlap, but neither may be empty or have had a part in making the candidate. Groups
    that the live model significantly fails on these rows are in breach, besides `breached_groups`.
    """
    rules = list(filter(is_gated, rules))
    live = Performance.of("live", recent, labelled, spec, rules)
    candidate = Performance.of("candidate", recent, labelled, spec, rules)
    pairs = [
        _PairedVerdict(before, after, spec, recent, labelled)
        for before, after in zip(live.verdicts, candidate.verdicts, strict=True)
    ]
    failures = (
        *_check_target(target, [pair for pair in pairs if pair.live.rule.metric == target], breached_groups),
        *(failure for pair in pairs for failure in _check_no_worse(pair)),
        *_check_accuracy(live, candidate, max_accuracy_loss),
    )
    return GateDecision(live, candidate, failures)


def failed_groups(verdicts: Sequence[Verdict], known: BreachedGroups = ()) -> set[tuple[str, str]]:
    """Returns the known groups and those significantly past a limit, or with none of either, those past it at all."""
    sure = bool(known) or any(verdict.suspected.any() for verdict in verdicts)
    return set(known) | {
        (verdict.table.scope.attribute, group)
        for verdict in verdicts
        for group in compress(verdict.table.groups, verdict.suspected if sure else verdict.past)
    }


@dataclass(frozen=True)
class _PairedVerdict:
    """This is one rule on one attribute, for both models. The bootstrap is run only if a check needs it."""

    live: Verdict
    candidate: Verdict
    spec: ModelSpec
    recent: Sample
    labelled: Sample

    @cached_property
    def excesses(self) -> tuple[Floats, Floats]:
        """Returns how far the live model and the candidate are past the limit, by [replicate, group]."""
        rule, attribute = self.live.rule, self.live.table.scope.attribute
        counts = PairedCounts.of(attribute, self.recent, self.labelled, self.spec.min_group_size)
        live, candidate = replicate_metric(counts, self.spec, rule.metric)
        return excess(rule, live), excess(rule, candidate)

    @property
    def rows(self) -> str:
        """Returns words for the rows that the rule is judged on."""
        if needs_outcomes(self.live.rule):
            return f"{len(self.labelled):,} labelled rows"
        return f"{len(self.recent):,} recent rows"

    def change(self, among: Bools) -> str:
        """Returns words for the two values of the group that the candidate treats worst of these."""
        index, group = worst_group(self.candidate, among)
        return f"from {self.live.value[index]:.3f} to {self.candidate.value[index]:.3f} for {group}"


def _check_target(target: str, pairs: Sequence[_PairedVerdict], known: BreachedGroups) -> Iterator[FailedCheck]:
    breached_groups = failed_groups([pair.live for pair in pairs], known)
    judged = {
        (pair.live.table.scope.attribute, group)
        for pair in pairs
        for group in compress(pair.live.table.groups, pair.live.judged & pair.candidate.judged)
    }
    unjudged = [f"{attribute} = {group}" for attribute, group in sorted(breached_groups - judged)]
    if unjudged or not judged:
        groups = ", ".join(unjudged) or "any group"
        yield FailedCheck(GateCheck.JUDGED, f"{target} cannot be judged for {groups} on these rows; wait for more")
    elif not any((pair.live.past & in_breach(pair.live, breached_groups)).any() for pair in pairs):
        whom = "the groups in breach" if breached_groups else "every group"
        yield FailedCheck(
            GateCheck.LIVE_FAILS,
            f"the live model does not fail on the {pairs[0].rows} judged: {target} is within its limit for {whom}, "
            "so there is nothing to mend",
        )
    for pair in pairs:
        breached = in_breach(pair.live, breached_groups) & pair.candidate.judged
        yield from _check_limit(pair, breached)
        yield from _check_better(pair, breached & pair.live.past)


def _check_limit(pair: _PairedVerdict, breached: Bools) -> Iterator[FailedCheck]:
    after, rule = pair.candidate, pair.candidate.rule
    if (missed := after.suspected | (after.past & breached)).any():
        yield FailedCheck(GateCheck.MEETS_LIMIT, describe_miss(after, missed))
    elif breached.any():
        metric = CATALOGUE[rule.metric]
        parity = metric.parity if isinstance(metric, Comparison) else 1
        tolerance = TOLERANCE * min(abs(limit - parity) for limit in rule.limits.values())
        if (unsure := breached & ((pair.excesses[1] <= tolerance).mean(axis=0) < CONFIDENCE)).any():
            index, group = worst_group(after, unsure)
            value = float(after.value[index])
            yield FailedCheck(
                GateCheck.MEETS_LIMIT,
                f"{rule.metric} is {value:.3f} for {group}, but {pair.rows} are too few to be sure that it meets "
                f"the limit of {rule.limit_nearest(value):g}",
            )


def _check_better(pair: _PairedVerdict, failing: Bools) -> Iterator[FailedCheck]:
    """Every failing group must pass its own test, so the number of groups needs no correction."""
    if failing.any():
        live, candidate = pair.excesses
        if (unproven := failing & ((candidate < live).mean(axis=0) < 1 - TAIL)).any():
            yield FailedCheck(
                GateCheck.BETTER,
                f"{pair.live.rule.metric} goes {pair.change(unproven)}, "
                f"which is not significantly better on {pair.rows}",
            )


def _check_no_worse(pair: _PairedVerdict) -> Iterator[FailedCheck]:
    """One group is enough to fail this check, so the level is shared among the comparisons."""
    before, after, rule = pair.live, pair.candidate, pair.live.rule
    if before.judged.any() and not after.judged.any():
        yield FailedCheck(
            GateCheck.JUDGED,
            f"{rule.metric} can be judged by {before.table.scope.attribute} for the live model, "
            "but not for the candidate",
        )
    if after.past.any():
        live, candidate = pair.excesses
        comparisons = max(1, int(after.judged.sum()) - (after.reference >= 0))
        worse = (candidate > live).mean(axis=0) >= 1 - TAIL / comparisons
        # Without a live value to pair it with, the candidate's own interval decides.
        if (harmed := after.past & np.where(before.judged, worse, after.suspected)).any():
            limit = rule.limit_nearest(float(after.value[worst_group(after, harmed)[0]]))
            yield FailedCheck(
                GateCheck.NO_RULE_WORSE,
                f"{rule.metric} gets significantly worse, {pair.change(harmed)}, and ends past its limit of {limit:g}",
            )


def _check_accuracy(live: Performance, candidate: Performance, max_loss: float) -> Iterator[FailedCheck]:
    for name, before in live.accuracies.items():
        after = candidate.accuracies[name]
        if round(before - after, 12) > max_loss:
            yield FailedCheck(
                GateCheck.ACCURACY,
                f"{name.replace('_', ' ')} falls by {before - after:.3f}, from {before:.3f} to {after:.3f}, "
                f"which is more than max_accuracy_loss ({max_loss:g})",
            )

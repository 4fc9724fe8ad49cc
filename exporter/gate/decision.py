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
    limit_nearest,
    needs_outcomes,
    own_limits,
    worst_group,
)
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.metric_kinds import Comparison
from exporter.metrics.results import TAIL
from exporter.metrics.spec import ModelSpec

# On few rows an estimate can land within the limit by luck. So the candidate must also, with probability CONFIDENCE,
# miss the limit by no more than TOLERANCE × the distance from the limit to parity: 0.02 for a ratio of at least 0.8.
CONFIDENCE = 0.8
TOLERANCE = 0.1


class GateCheck(StrEnum):
    """A gate check is one of the conditions under which a candidate is accepted."""

    JUDGED = "judged"  # the rows are enough to judge the rules
    LIVE_FAILS = "live_fails"  # the live model misses the target's limit on these rows
    MEETS_LIMIT = "meets_limit"  # the candidate meets that limit
    BETTER = "better"  # it is significantly better for each group that the live model fails
    NO_RULE_WORSE = "no_rule_worse"  # no group gets significantly worse and ends past a rule's limit
    ACCURACY = "accuracy"  # plain and balanced accuracy fall by no more than `max_accuracy_loss`


@dataclass(frozen=True)
class FailedCheck:
    """A failed check is a condition that the candidate did not meet, with a reason that a person can read."""

    check: GateCheck
    reason: str


@dataclass(frozen=True)
class GateDecision:
    """The gate's decision holds both models' performance, and each check that the candidate failed."""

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
    that the live model significantly fails on these rows are in breach, besides `breached_groups`. A group whose
    disparity is accepted is held to its own limit throughout.
    """
    rules = list(filter(is_gated, rules))
    live = Performance.of("live", recent, labelled, spec, rules)
    candidate = Performance.of("candidate", recent, labelled, spec, rules)
    pairs = [
        _PairedVerdict(before, after, spec, recent, labelled)
        for before, after in zip(live.evaluation.verdicts, candidate.evaluation.verdicts, strict=True)
    ]
    target_pairs = [pair for pair in pairs if pair.live.rule.metric == target]
    failures = (
        *_check_target(target, target_pairs, breached_groups),
        *(failure for pair in pairs for failure in _check_no_worse(pair)),
        *_check_accuracy(live, candidate, max_accuracy_loss),
    )
    return GateDecision(live, candidate, failures)


def failed_groups(verdicts: Sequence[Verdict], known: BreachedGroups = ()) -> set[tuple[str, str]]:
    """Returns the groups in breach: the `known` ones, and those that are significantly past a limit.

    If there are none of either kind, it returns the groups whose estimate is past a limit.
    """
    any_certain = bool(known) or any(verdict.suspected.any() for verdict in verdicts)
    return set(known) | {
        (verdict.table.scope.attribute, group)
        for verdict in verdicts
        for group in compress(verdict.table.groups, verdict.suspected if any_certain else verdict.past)
    }


@dataclass(frozen=True)
class _PairedVerdict:
    """A paired verdict holds both models' verdicts under one rule, on one attribute."""

    live: Verdict
    candidate: Verdict
    spec: ModelSpec
    recent: Sample
    labelled: Sample

    @cached_property
    def excesses(self) -> tuple[Floats, Floats]:
        """Returns how far the live model and the candidate are past the limit, by [replicate, group].

        This runs the bootstrap, so it is computed only if a check needs it.
        """
        rule, attribute = self.live.rule, self.live.table.scope.attribute
        counts = PairedCounts.of(attribute, self.recent, self.labelled, self.spec.min_group_size)
        live, candidate = replicate_metric(counts, self.spec, rule.metric)
        return excess(self.live, live), excess(self.candidate, candidate)

    @property
    def rows_phrase(self) -> str:
        """Returns a phrase for the rows that the rule is judged on, such as `4,000 recent rows`."""
        if needs_outcomes(self.live.rule):
            return self.labelled.describe("labelled")
        return self.recent.describe("recent")

    def describe_change(self, among: Bools) -> str:
        """Returns a phrase with both models' values for the group `among` some that the candidate treats worst."""
        index, group = worst_group(self.candidate, among)
        return f"from {self.live.value[index]:.3f} to {self.candidate.value[index]:.3f} for {group}"


def _check_target(target: str, pairs: Sequence[_PairedVerdict], known: BreachedGroups) -> Iterator[FailedCheck]:
    """Checks that the live model fails the target on these rows, and that the candidate mends it."""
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
            f"the live model does not fail on the {pairs[0].rows_phrase} judged: "
            f"{target} is within its limit for {whom}, so there is nothing to mend",
        )
    for pair in pairs:
        breached = in_breach(pair.live, breached_groups) & pair.candidate.judged
        yield from _check_limit(pair, breached)
        yield from _check_better(pair, breached & pair.live.past)


def _check_limit(pair: _PairedVerdict, breached: Bools) -> Iterator[FailedCheck]:
    """Checks that the groups in breach are surely within the limit, and that no other is significantly past it."""
    after, rule = pair.candidate, pair.candidate.rule
    missed = after.suspected | (after.past & breached)
    if missed.any():
        yield FailedCheck(GateCheck.MEETS_LIMIT, describe_miss(after, missed))
    elif breached.any():
        metric = CATALOGUE[rule.metric]
        parity = metric.parity if isinstance(metric, Comparison) else 1
        tolerance = TOLERANCE * np.min([abs(limits - parity) for limits in own_limits(after).values()], axis=0)
        _, candidate = pair.excesses
        probability_within = (candidate <= tolerance).mean(axis=0)
        unsure = breached & (probability_within < CONFIDENCE)
        if unsure.any():
            index, group = worst_group(after, unsure)
            yield FailedCheck(
                GateCheck.MEETS_LIMIT,
                f"{rule.metric} is {after.value[index]:.3f} for {group}, but {pair.rows_phrase} are too few to be sure "
                f"that it meets the limit of {limit_nearest(after, index):g}",
            )


def _check_better(pair: _PairedVerdict, failing: Bools) -> Iterator[FailedCheck]:
    """Checks that the candidate is significantly better for each group that the live model fails.

    Every such group must pass its own test, so the number of groups needs no correction.
    """
    if not failing.any():
        return
    live, candidate = pair.excesses
    probability_better = (candidate < live).mean(axis=0)
    unproven = failing & (probability_better < 1 - TAIL)
    if unproven.any():
        yield FailedCheck(
            GateCheck.BETTER,
            f"{pair.live.rule.metric} goes {pair.describe_change(unproven)}, "
            f"which is not significantly better on {pair.rows_phrase}",
        )


def _check_no_worse(pair: _PairedVerdict) -> Iterator[FailedCheck]:
    """Checks that no group gets significantly worse under a rule and ends past its limit.

    One group is enough to fail this check, so the significance level is shared among the comparisons.
    """
    before, after, rule = pair.live, pair.candidate, pair.live.rule
    if before.judged.any() and not after.judged.any():
        yield FailedCheck(
            GateCheck.JUDGED,
            f"{rule.metric} can be judged by {before.table.scope.attribute} for the live model, "
            "but not for the candidate",
        )
    if not after.past.any():
        return
    live, candidate = pair.excesses
    comparisons = int(after.judged.sum())
    if after.reference >= 0:
        comparisons -= 1  # the reference group is not compared with itself
    worse = (candidate > live).mean(axis=0) >= 1 - TAIL / max(1, comparisons)
    # Without a live value to pair it with, the candidate's own interval decides.
    harmed = after.past & np.where(before.judged, worse, after.suspected)
    if harmed.any():
        index, _ = worst_group(after, harmed)
        yield FailedCheck(
            GateCheck.NO_RULE_WORSE,
            f"{rule.metric} gets significantly worse, {pair.describe_change(harmed)}, "
            f"and ends past its limit of {limit_nearest(after, index):g}",
        )


def _check_accuracy(live: Performance, candidate: Performance, max_loss: float) -> Iterator[FailedCheck]:
    """Checks that neither plain nor balanced accuracy falls by more than `max_loss`."""
    for name, before in live.accuracies.items():
        after = candidate.accuracies[name]
        if round(before - after, 12) > max_loss:
            yield FailedCheck(
                GateCheck.ACCURACY,
                f"{name.replace('_', ' ')} falls by {before - after:.3f}, from {before:.3f} to {after:.3f}, "
                f"which is more than max_accuracy_loss ({max_loss:g})",
            )

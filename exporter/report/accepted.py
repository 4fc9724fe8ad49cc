"""Accepted disparities, which are past a rule's limit but within the group's own, and the words that tell of them."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from exporter.alarms.rules import Acceptance, Finding, Rule, Verdict
from exporter.metrics.spec import Scope
from exporter.report.wording import counted, instant, limits, number, round_number, title, whom


@dataclass(frozen=True)
class AcceptedDisparity:
    """This is one group's value that would be a finding, were it not for an acceptance."""

    rule: Rule
    scope: Scope
    group: str
    value: float
    has_direction: bool

    @property
    def acceptance(self) -> Acceptance:
        acceptance = self.rule.acceptance_of(self.scope, self.group)
        assert acceptance is not None
        return acceptance

    @property
    def rule_limit(self) -> float:
        """Returns the limit that the value is past."""
        return self.rule.limit_nearest(self.value)

    @property
    def own_limit(self) -> float:
        """Returns the group's own limit on the same side, which the value is within."""
        return self.rule.for_group(self.scope, self.group).limits[self.rule.side_nearest(self.value)]

    @property
    def description(self) -> str:
        """Returns the value, both limits and the terms of the acceptance, in two sentences."""
        metric = self.rule.metric
        past, as_far_as = ("below", "down to") if self.value < self.rule_limit else ("above", "up to")
        return (
            f"{title(metric, self.has_direction)} for {whom(self.scope, self.group)} is {number(metric, self.value)}, "
            f"{past} the rule's limit of {round_number(metric, self.rule_limit)}. "
            f"That is accepted {as_far_as} {round_number(metric, self.own_limit)} {terms(self.acceptance)}"
        )


def accepted_disparities(verdicts: Iterable[Verdict]) -> list[AcceptedDisparity]:
    """Returns an entry for each group that is past a rule's limit and within its own."""
    return [
        AcceptedDisparity(
            rule=verdict.rule,
            scope=verdict.table.scope,
            group=verdict.table.groups[group],
            value=float(verdict.value[group]),
            has_direction=verdict.table.has_direction,
        )
        for verdict in verdicts
        for group in np.flatnonzero(verdict.accepted).tolist()
    ]


def is_past_own_limit(finding: Finding) -> bool:
    """Returns whether a finding's limit is that of an acceptance, as opposed to the rule's."""
    return finding.limit not in finding.rule.limits.values()


def terms(acceptance: Acceptance) -> str:
    """Returns who accepted a disparity, until when and why, as the end of a sentence."""
    reason = acceptance.reason.strip().removesuffix(".")
    return f"by {acceptance.by} until {instant(acceptance.until)}: {reason}."


def own_limits_note(rule: Rule, scope: Scope, group: str) -> str:
    """Returns a note such as "own limit: at least 0.35", or nothing if the group has the rule's limits."""
    own = rule.for_group(scope, group)
    return "" if own.limits == rule.limits else f"own limit: {limits(own)}"


def count_accepted(count: int) -> str:
    """Returns a sentence on how many disparities are accepted."""
    return f"{counted(count, 'disparity is', 'disparities are')} past a rule's limit, and accepted."

"""Rules, which are limits on metrics, and how the metrics of a window stand against them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from exporter.core.counts import Bools, Floats
from exporter.core.values import parts_of
from exporter.metrics.measure import MetricTable
from exporter.metrics.results import MetricResult, Reasons
from exporter.metrics.spec import Scope, Window

Side = Literal["min", "max"]


@dataclass(frozen=True, kw_only=True)
class Acceptance:
    """An acceptance is a known disparity, for which one group has a looser limit until some time."""

    attribute: str
    group: str
    segment: str | None = None  # None for every segment
    min: float | None = None
    max: float | None = None
    reason: str
    by: str
    until: int  # not included

    def covers(self, scope: Scope, group: str) -> bool:
        """Returns whether it is about this group, or about a group that this one is a part of."""
        is_within = parts_of(self.attribute, self.group) <= parts_of(scope.attribute, group)
        return is_within and self.segment in (None, scope.segment)


@dataclass(frozen=True, kw_only=True)
class Rule:
    """A rule says that a metric over one window must stay within `min` and `max`, for every group."""

    metric: str
    window: str
    attributes: tuple[str, ...]  # "" stands for features by themselves
    min: float | None = None
    max: float | None = None
    class_: str = ""
    confirm: bool = True  # with False, the estimate alone decides whether there is a breach
    # For each attribute, a digest of the config that the rule's numbers depend on. Release 0.1.0 stored none.
    definitions: tuple[str, ...] = ()
    accepted: tuple[Acceptance, ...] = ()  # the most specific first

    @property
    def limits(self) -> dict[Side, float]:
        given: dict[Side, float | None] = {"min": self.min, "max": self.max}
        return {side: limit for side, limit in given.items() if limit is not None}

    def covers(self, scope: Scope) -> bool:
        return scope.attribute in self.attributes and scope.class_ == self.class_

    def acceptance_of(self, scope: Scope, group: str) -> Acceptance | None:
        """Returns the acceptance that applies to a group, if any does."""
        return next((each for each in self.accepted if each.covers(scope, group)), None)

    def for_group(self, scope: Scope, group: str) -> Rule:
        """Returns the rule as it applies to one group: with the limits of its acceptance, if it has one."""
        if not self.accepted:
            return self
        acceptance = self.acceptance_of(scope, group)
        least, most = self.min, self.max
        if acceptance and least is not None and acceptance.min is not None:
            least = min(least, acceptance.min)
        if acceptance and most is not None and acceptance.max is not None:
            most = max(most, acceptance.max)
        return replace(self, min=least, max=most, accepted=())

    def in_force_at(self, now: float) -> Rule:
        """Returns the rule without the acceptances that have expired by `now`."""
        return replace(self, accepted=tuple(each for each in self.accepted if now < each.until))

    def same_limits(self, other: Rule) -> bool:
        """Returns whether the two rules differ only in what they cover."""
        return replace(self, attributes=other.attributes, definitions=other.definitions) == other

    def same_data(self, other: Rule, attribute: str) -> bool:
        """Returns whether both rules cover the attribute, and read the same columns and groups for it."""
        if attribute not in self.attributes or attribute not in other.attributes:
            return False
        return self._definition_of(attribute) == other._definition_of(attribute)

    def _definition_of(self, attribute: str) -> str | None:
        return dict(zip(self.attributes, self.definitions, strict=False)).get(attribute)

    def excludes(self, value: float) -> bool:
        """Returns whether the value is beyond a limit."""
        return bool(self.past(np.array(value), np.array(value)))

    def past(self, lower: Floats, upper: Floats) -> Bools:
        """Returns where everything from `lower` to `upper` lies beyond a limit."""
        below = upper < (-np.inf if self.min is None else self.min)
        return below | (lower > (np.inf if self.max is None else self.max))

    def side_nearest(self, value: float) -> Side:
        """Returns the side whose limit is nearest to the value."""
        sides = list(self.limits)
        return sides[0] if value < sum(self.limits.values()) / len(sides) else sides[-1]

    def limit_nearest(self, value: float) -> float:
        return self.limits[self.side_nearest(value)]


@dataclass(frozen=True)
class Verdict:
    """A verdict is how one attribute's groups stand against one rule, in the rule's window. Arrays are by group."""

    rule: Rule
    table: MetricTable
    row: int  # the index of the rule's window in the table's results
    value: Floats  # NaN where not judged; infinite for a ratio to a rate of zero
    judged: Bools
    past: Bools  # the estimate is beyond a limit, which for an accepted disparity is its own
    suspected: Bools  # so is its whole interval, allowing for the number of groups
    reference: int = -1  # the index of the group compared with, if any

    @property
    def accepted(self) -> Bools:
        """Returns which groups are past the rule's limit, but within that of their acceptance."""
        has_acceptance = [bool(self.rule.acceptance_of(self.table.scope, group)) for group in self.table.groups]
        accepted: Bools = self.rule.past(self.value, self.value) & ~self.past & has_acceptance
        return accepted

    @property
    def result(self) -> MetricResult:
        return self.table.results[self.rule.metric]

    @property
    def why(self) -> Reasons:
        """Returns why each group's number is withheld, or 0 where it is not."""
        return self.result.why[self.row]  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Finding:
    """A finding is a group whose estimate is beyond a limit. It is significant if its whole interval is."""

    rule: Rule
    scope: Scope
    group: str
    value: float
    limit: float
    significant: bool


def judge(rules: Sequence[Rule], tables: Sequence[MetricTable], windows: Sequence[Window]) -> Iterator[Verdict]:
    """Returns the verdict of each rule on each table that it covers. `windows` are those of the tables."""
    rows = {window.name: row for row, window in enumerate(windows)}
    for rule in rules:
        for table in tables:
            if not rule.covers(table.scope) or rule.metric not in table.results:
                continue
            result, row = table.results[rule.metric], rows[rule.window]
            judged = result.comparable[row] & (table.attribute_counts.is_real_group if table.attribute_counts else True)
            value = np.where(judged, result.computed[row], np.nan)
            past = _past_own_limits(rule, table, value, value)
            suspected = past
            if result.bounds and past.any():
                lower, upper = result.interval(simultaneous=True)
                suspected = past & _past_own_limits(rule, table, lower[row], upper[row])
            # A ratio to a rate of zero is infinite after a single row, so it counts only once that is sure.
            past = np.where(np.isinf(value), suspected, past)
            reference = -1 if result.reference is None else int(result.reference[row])
            yield Verdict(rule, table, row, value, judged, past, suspected, reference)


def _past_own_limits(rule: Rule, table: MetricTable, lower: Floats, upper: Floats) -> Bools:
    """Returns for which groups everything from `lower` to `upper` lies beyond the limit that applies to them."""
    past = rule.past(lower, upper)
    for group in np.flatnonzero(past).tolist() if rule.accepted else ():
        past[group] = rule.for_group(table.scope, table.groups[group]).past(lower[group], upper[group])
    return past


def findings(verdicts: Sequence[Verdict]) -> list[Finding]:
    """Returns a finding for each group whose estimate is beyond a limit."""
    return [
        Finding(
            rule=verdict.rule,
            scope=verdict.table.scope,
            group=verdict.table.groups[group],
            value=value,
            limit=verdict.rule.for_group(verdict.table.scope, verdict.table.groups[group]).limit_nearest(value),
            significant=bool(verdict.suspected[group]),
        )
        for verdict in verdicts
        for group, value in enumerate(verdict.value.tolist())
        if verdict.past[group]
    ]

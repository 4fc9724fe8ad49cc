"""Limits on metrics, and how a window's readings stand against them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from exporter.fairness.measure import Table
from exporter.fairness.spec import Scope, Window
from exporter.tallies import Bools, Floats


@dataclass(frozen=True, kw_only=True)
class Rule:
    metric: str
    window: str
    attributes: tuple[str, ...]  # "" stands for features by themselves
    min: float | None = None
    max: float | None = None
    class_: str = ""
    confirm: bool = True

    def covers(self, scope: Scope) -> bool:
        return scope.attribute in self.attributes and scope.class_ == self.class_

    def past(self, lower: Floats, upper: Floats) -> Bools:
        """Where everything from `lower` to `upper` lies beyond a limit."""
        below = upper < (-np.inf if self.min is None else self.min)
        return below | (lower > (np.inf if self.max is None else self.max))

    def limit_nearest(self, value: float) -> float:
        limits = [limit for limit in (self.min, self.max) if limit is not None]
        return limits[0] if value < sum(limits) / len(limits) else limits[-1]


@dataclass(frozen=True)
class Verdict:
    """One rule on one table, in the rule's window. Arrays are by group."""

    rule: Rule
    table: Table
    value: Floats  # NaN where not judged; infinite for a ratio to a rate of zero
    judged: Bools
    past: Bools  # the estimate is beyond a limit
    suspected: Bools  # so is its whole interval, allowing for the number of groups


@dataclass(frozen=True)
class Finding:
    rule: Rule
    scope: Scope
    group: str
    value: float
    limit: float
    significant: bool


def judge(rules: Sequence[Rule], tables: Sequence[Table], windows: Sequence[Window]) -> Iterator[Verdict]:
    rows = {window.name: row for row, window in enumerate(windows)}
    for rule in rules:
        for table in tables:
            if not rule.covers(table.scope) or rule.metric not in table.readings:
                continue
            reading, row = table.readings[rule.metric], rows[rule.window]
            judged = reading.comparable[row] & (table.panel.real if table.panel else True)
            value = np.where(judged, reading.computed[row], np.nan)
            past = rule.past(value, value)
            suspected = past
            if reading.bounds and past.any():
                lower, upper = reading.interval(simultaneous=True)
                suspected = past & rule.past(lower[row], upper[row])
            # A ratio to a rate of zero is infinite after a single row, so it counts only once that is sure.
            yield Verdict(rule, table, value, judged, np.where(np.isinf(value), suspected, past), suspected)


def findings(verdicts: Sequence[Verdict]) -> list[Finding]:
    return [
        Finding(
            v.rule, v.table.scope, v.table.groups[i], value, v.rule.limit_nearest(value), bool(v.suspected[i])
        )
        for v in verdicts
        for i, value in enumerate(v.value.tolist())
        if v.past[i]
    ]

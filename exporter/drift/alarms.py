"""What one evaluation hands to the next."""

from dataclasses import dataclass, field
from typing import NamedTuple

from exporter.drift.rules import Rule, Side
from exporter.fairness.spec import Scope


class Subject(NamedTuple):
    """What an alarm is about: the labels of `fairness_breach`."""

    metric: str
    window: str
    scope: Scope
    group: str

    @property
    def labels(self) -> dict[str, str]:
        labels = {"metric": self.metric, "window": self.window, **self.scope.labels}
        return labels | {"group": self.group} if self.group else labels


@dataclass(frozen=True, kw_only=True)
class Episode:
    """One confirmed breach. Times are epoch seconds."""

    subject: Subject
    rule: Rule
    began: float  # the prediction time from which the evidence that first confirmed it was taken
    started: float  # when it was first confirmed
    confirmed: float  # the last time that the evidence reached the threshold
    evidence_from: float  # the latest prediction time from which the predictions alone confirmed it
    reference: str  # the group compared with; empty for a metric without one
    value: float | None  # the metric over the evidence when it started
    rows: float  # of the group, in that evidence
    score: float | None  # of the scan, when it started
    side: Side = "min"  # which of the rule's limits was passed
    evidence_until: float = 0  # the prediction time at which that evidence ended
    ended: float | None = None
    end_reason: str = ""


class Signal(NamedTuple):
    """One test for a feedback loop. `group` is empty where it is about everyone."""

    name: str
    scope: Scope
    group: str
    holds: bool


@dataclass(frozen=True)
class Alarms:
    open: tuple[Episode, ...] = ()
    ended: tuple[Episode, ...] = field(default=(), compare=False)  # by the step that returned this
    scanned: float = 0  # the end of the last bucket that was scanned
    rules: tuple[Rule, ...] = ()  # in force at that scan
    cleared: tuple[tuple[Subject, float], ...] = ()  # predictions before this time are no longer evidence
    widening: tuple[tuple[Subject, bool], ...] = ()
    signals: tuple[Signal, ...] = ()

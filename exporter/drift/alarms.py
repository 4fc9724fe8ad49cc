"""What one evaluation hands to the next."""

from dataclasses import dataclass, field
from typing import NamedTuple

from exporter.drift.rules import Rule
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
    started: float
    confirmed: float  # the last time that the evidence reached the threshold
    evidence_from: float  # the latest prediction time from which the predictions alone confirmed it
    reference: str  # the group compared with; empty for a metric without one
    value: float | None  # the metric over the evidence when it started
    rows: float  # of the group, in that evidence
    score: float | None  # of the scan, when it started
    ended: float | None = None
    end_reason: str = ""


@dataclass(frozen=True)
class Alarms:
    open: tuple[Episode, ...] = ()
    ended: tuple[Episode, ...] = field(default=(), compare=False)  # by the step that returned this

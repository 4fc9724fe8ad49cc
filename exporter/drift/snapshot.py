"""Everything that is known about one model at one moment."""

from dataclasses import dataclass, field
from typing import NamedTuple

from exporter.drift.alarms import Episode, Subject
from exporter.drift.rules import Rule, Verdict
from exporter.fairness.measure import Table, Withheld
from exporter.fairness.spec import Scope, Spec, Window


class Gauge(NamedTuple):
    """A sample. The name lacks the `fairness_` prefix, and the labels lack `model`."""

    name: str
    labels: dict[str, str]
    value: float


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    spec: Spec
    rules: tuple[Rule, ...]
    at: float
    width: int = 0
    windows: tuple[Window, ...] = ()
    tables: tuple[Table, ...] = ()
    withheld: tuple[Withheld, ...] = ()
    unusable: dict[str, float] = field(default_factory=dict)
    non_answers: dict[Scope, dict[str, int]] = field(default_factory=dict)  # rows by value, in the longest window
    verdicts: tuple[Verdict, ...] = ()
    breaches: tuple[Episode, ...] = ()  # open ones, which outlast an outage
    widening: dict[Subject, bool] = field(default_factory=dict)  # absent where the trend cannot be tested
    signals: tuple[Gauge, ...] = ()  # feedback signals and versions

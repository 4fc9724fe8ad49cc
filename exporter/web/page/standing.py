"""How groups, attributes, segments and models stand against their rules."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum, auto

import numpy as np

from exporter.drift.alarms import Episode, Subject
from exporter.drift.rules import Rule, Verdict
from exporter.drift.snapshot import Snapshot
from exporter.fairness.reading import Reason
from exporter.fairness.spec import Scope
from exporter.tallies import Floats, Ints


class Level(IntEnum):
    """From what needs attention least to what needs it most."""

    NO_RULE = 0
    WITHIN_LIMITS = auto()
    PARTLY_JUDGED = auto()
    STARTING = auto()
    NOT_JUDGED = auto()
    PAST_LIMIT = auto()
    STOPPED = auto()
    WIDENING = auto()
    SUSPECTED = auto()
    FAILING = auto()
    BREACH = auto()


@dataclass(frozen=True)
class Case:
    """One rule for one group."""

    level: Level
    rule: Rule
    scope: Scope
    group: str = ""
    value: float = math.nan
    excess: float = -math.inf
    why: Reason = Reason.NONE
    episode: Episode | None = None
    has_direction: bool = True

    @property
    def urgency(self) -> tuple[Level, float]:
        """Of several breaches the oldest leads, so that the page does not change its story at each reload."""
        return self.level, -self.episode.started if self.episode else self.excess


@dataclass(frozen=True)
class Standing:
    worst: Case | None = None
    checks: Counter[Level] = field(default_factory=Counter)  # how many cases are at each level

    @property
    def level(self) -> Level:
        level = self.worst.level if self.worst else Level.NO_RULE
        return Level.PARTLY_JUDGED if level is Level.NOT_JUDGED and self.checks[Level.WITHIN_LIMITS] else level

    @property
    def urgency(self) -> tuple[Level, float]:
        return self.level, self.worst.urgency[1] if self.worst else -math.inf


def together(standings: Iterable[Standing]) -> Standing:
    parts = list(standings)
    cases = [part.worst for part in parts if part.worst]
    worst = max(cases, key=lambda case: case.urgency, default=None)
    return Standing(worst, sum((part.checks for part in parts), Counter()))


@dataclass(frozen=True)
class Judgement:
    """A verdict with its alarms. Arrays are by group."""

    verdict: Verdict
    levels: Ints
    excess: Floats  # how far past the limit, as a share of it; negative within it
    episodes: dict[str, Episode]

    @property
    def worst_first(self) -> list[int]:
        return np.lexsort((-self.excess, -self.levels)).tolist()  # type: ignore[no-any-return]

    @property
    def standing(self) -> Standing:
        verdict, index = self.verdict, self.worst_first[0]
        rule, table = verdict.rule, verdict.table
        if not self.levels[index]:
            why = Reason.NOT_COMPARED if table.panel and not table.panel.real.any() else Reason.NO_REFERENCE
            return _alone(Case(Level.NOT_JUDGED, rule, table.scope, why=why, has_direction=table.has_direction))
        group, why = table.groups[index], Reason(verdict.why[index])
        value, excess = float(verdict.value[index]), float(self.excess[index])
        level, episode = Level(self.levels[index]), self.episodes.get(group)
        case = Case(level, rule, table.scope, group, value, excess, why, episode, table.has_direction)
        return Standing(case, Counter({Level(level): n for level, n in Counter(self.levels.tolist()).items() if level}))


def _alone(case: Case) -> Standing:
    return Standing(case, Counter([case.level]))


def judgements(snapshot: Snapshot) -> dict[Scope, list[Judgement]]:
    breaches = {episode.subject: episode for episode in snapshot.breaches}
    widening = {subject for subject, holds in snapshot.widening.items() if holds}
    alarmed: dict[tuple[str, str, Scope], list[Subject]] = defaultdict(list)
    for subject in breaches.keys() | widening:
        alarmed[subject[:3]].append(subject)
    found: dict[Scope, list[Judgement]] = defaultdict(list)
    for verdict in snapshot.verdicts:
        rule, table = verdict.rule, verdict.table
        expected = verdict.why != Reason.NOT_PRESENT
        levels = np.select(
            [verdict.suspected, verdict.past, verdict.judged, expected & (table.panel.real if table.panel else True)],
            [Level.SUSPECTED, Level.PAST_LIMIT, Level.WITHIN_LIMITS, Level.NOT_JUDGED],
        )
        subjects = [s for s in alarmed.get((rule.metric, rule.window, table.scope), ()) if s.group in table.groups]
        for subject in subjects:
            index = table.groups.index(subject.group)
            if subject in breaches or verdict.judged[index]:
                levels[index] = max(levels[index], Level.BREACH if subject in breaches else Level.WIDENING)
        episodes = {subject.group: breaches[subject] for subject in subjects if subject in breaches}
        found[table.scope].append(Judgement(verdict, levels, _excess(rule, verdict.value), episodes))
    return dict(found)


def _excess(rule: Rule, value: Floats) -> Floats:
    sides = [(value - limit) * (-1 if side == "min" else 1) / (abs(limit) or 1) for side, limit in rule.limits.items()]
    return np.where(np.isnan(value), -np.inf, np.max(sides, axis=0))


def standings(snapshot: Snapshot, judged: dict[Scope, list[Judgement]]) -> dict[Scope, Standing]:
    """With the breaches that outlast their numbers, and the rules that found nothing to judge."""
    parts = defaultdict(list, {scope: [j.standing for j in found] for scope, found in judged.items()})
    seen = {episode.subject for found in judged.values() for j in found for episode in j.episodes.values()}
    for episode in snapshot.breaches:
        if (subject := episode.subject) not in seen:
            directed = snapshot.spec.has_direction(subject.scope.class_)
            case = Case(
                Level.BREACH, episode.rule, subject.scope, subject.group, episode=episode, has_direction=directed
            )
            parts[subject.scope].append(_alone(case))
    covered = {(verdict.rule, verdict.table.scope.attribute) for verdict in snapshot.verdicts}
    reasons = {entry.scope.attribute: entry.reason for entry in snapshot.withheld if not entry.group}
    for rule in snapshot.rules:
        for attribute in rule.attributes:
            if (rule, attribute) not in covered:
                scope, why = Scope(attribute, class_=rule.class_), reasons.get(attribute, Reason.NONE)
                parts[scope].append(_alone(Case(Level.NOT_JUDGED, rule, scope, why=why)))
    return {scope: together(found) for scope, found in parts.items()}

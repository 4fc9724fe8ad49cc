"""How groups, attributes, segments and models stand against their rules.

A model's state in a sentence.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum, auto

import numpy as np

from exporter.alarms.episodes import AlarmSubject, Episode
from exporter.alarms.evaluation import Evaluation
from exporter.alarms.health import ModelState
from exporter.alarms.rules import Rule, Verdict
from exporter.core.counts import Floats, Ints
from exporter.metrics.results import EXPLANATIONS, Reason
from exporter.metrics.spec import Scope
from exporter.report.wording import counted, instant, length, number, round_number, title, whom


class Status(IntEnum):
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
class CheckStatus:
    """One rule for one group."""

    level: Status
    rule: Rule
    scope: Scope
    group: str = ""
    value: float = math.nan
    excess: float = -math.inf
    why: Reason = Reason.NONE
    episode: Episode | None = None
    has_direction: bool = True

    @property
    def urgency(self) -> tuple[Status, float]:
        """Of several breaches the oldest leads, so that the page does not change its story at each reload."""
        return self.level, -self.episode.started if self.episode else self.excess


@dataclass(frozen=True)
class StatusSummary:
    worst: CheckStatus | None = None
    checks: Counter[Status] = field(default_factory=Counter)  # how many cases are at each level

    @property
    def level(self) -> Status:
        level = self.worst.level if self.worst else Status.NO_RULE
        return Status.PARTLY_JUDGED if level is Status.NOT_JUDGED and self.checks[Status.WITHIN_LIMITS] else level

    @property
    def urgency(self) -> tuple[Status, float]:
        return self.level, self.worst.urgency[1] if self.worst else -math.inf


def combine(summaries_by_scope: Iterable[StatusSummary]) -> StatusSummary:
    parts = list(summaries_by_scope)
    cases = [part.worst for part in parts if part.worst]
    worst = max(cases, key=lambda case: case.urgency, default=None)
    return StatusSummary(worst, sum((part.checks for part in parts), Counter()))


@dataclass(frozen=True)
class RuleStatus:
    """A verdict with its alarms. Arrays are by group."""

    verdict: Verdict
    levels: Ints
    excess: Floats  # how far past the limit, as a share of it; negative within it
    episodes: dict[str, Episode]

    @property
    def worst_first(self) -> list[int]:
        return np.lexsort((-self.excess, -self.levels)).tolist()  # type: ignore[no-any-return]

    @property
    def standing(self) -> StatusSummary:
        verdict, index = self.verdict, self.worst_first[0]
        rule, table = verdict.rule, verdict.table
        if not self.levels[index]:
            why = (
                Reason.NOT_COMPARED
                if table.attribute_counts and not table.attribute_counts.real.any()
                else Reason.NO_REFERENCE
            )
            return _alone(CheckStatus(Status.NOT_JUDGED, rule, table.scope, why=why, has_direction=table.has_direction))
        group, why = table.groups[index], Reason(verdict.why[index])
        value, excess = float(verdict.value[index]), float(self.excess[index])
        level, episode = Status(self.levels[index]), self.episodes.get(group)
        case = CheckStatus(level, rule, table.scope, group, value, excess, why, episode, table.has_direction)
        return StatusSummary(
            case, Counter({Status(level): n for level, n in Counter(self.levels.tolist()).items() if level})
        )


def _alone(case: CheckStatus) -> StatusSummary:
    return StatusSummary(case, Counter([case.level]))


def rule_statuses(evaluation: Evaluation) -> dict[Scope, list[RuleStatus]]:
    breaches = {episode.subject: episode for episode in evaluation.breaches}
    widening = {subject for subject, holds in evaluation.widening.items() if holds}
    alarmed: dict[tuple[str, str, Scope], list[AlarmSubject]] = defaultdict(list)
    for subject in breaches.keys() | widening:
        alarmed[subject[:3]].append(subject)
    found: dict[Scope, list[RuleStatus]] = defaultdict(list)
    for verdict in evaluation.verdicts:
        rule, table = verdict.rule, verdict.table
        expected = verdict.why != Reason.NOT_PRESENT
        levels = np.select(
            [
                verdict.suspected,
                verdict.past,
                verdict.judged,
                expected & (table.attribute_counts.real if table.attribute_counts else True),
            ],
            [Status.SUSPECTED, Status.PAST_LIMIT, Status.WITHIN_LIMITS, Status.NOT_JUDGED],
        )
        subjects = [s for s in alarmed.get((rule.metric, rule.window, table.scope), ()) if s.group in table.groups]
        for subject in subjects:
            index = table.groups.index(subject.group)
            if subject in breaches or verdict.judged[index]:
                levels[index] = max(levels[index], Status.BREACH if subject in breaches else Status.WIDENING)
        episodes = {subject.group: breaches[subject] for subject in subjects if subject in breaches}
        found[table.scope].append(RuleStatus(verdict, levels, _excess(rule, verdict.value), episodes))
    return dict(found)


def _excess(rule: Rule, value: Floats) -> Floats:
    sides = [(value - limit) * (-1 if side == "min" else 1) / (abs(limit) or 1) for side, limit in rule.limits.items()]
    return np.where(np.isnan(value), -np.inf, np.max(sides, axis=0))


def summaries_by_scope(evaluation: Evaluation, judged: dict[Scope, list[RuleStatus]]) -> dict[Scope, StatusSummary]:
    """With the breaches that outlast their numbers, and the rules that found nothing to judge."""
    parts = defaultdict(list, {scope: [j.standing for j in found] for scope, found in judged.items()})
    seen = {episode.subject for found in judged.values() for j in found for episode in j.episodes.values()}
    for episode in evaluation.breaches:
        if (subject := episode.subject) not in seen:
            directed = evaluation.spec.has_direction(subject.scope.class_)
            case = CheckStatus(
                Status.BREACH, episode.rule, subject.scope, subject.group, episode=episode, has_direction=directed
            )
            parts[subject.scope].append(_alone(case))
    covered = {(verdict.rule, verdict.table.scope.attribute) for verdict in evaluation.verdicts}
    reasons = {entry.scope.attribute: entry.reason for entry in evaluation.withheld if not entry.group}
    for rule in evaluation.rules:
        for attribute in rule.attributes:
            if (rule, attribute) not in covered:
                scope, why = Scope(attribute, class_=rule.class_), reasons.get(attribute, Reason.NONE)
                parts[scope].append(_alone(CheckStatus(Status.NOT_JUDGED, rule, scope, why=why)))
    return {scope: combine(found) for scope, found in parts.items()}


@dataclass(frozen=True)
class Headline:
    level: Status
    sentence: str
    notices: tuple[str, ...]  # what else is wrong


def headline(report: ModelState, standing: StatusSummary, now: float) -> Headline:
    """The most urgent thing leads. Trouble with the data is a notice where it does not."""
    health = report.health
    said = {standing.level: describe(standing, now)}
    if health.up is False:
        since = f"The last good one was at {instant(health.last_refresh)}. " if health.last_refresh else ""
        said[Status.FAILING] = f"Refreshing fails. {since}The error: {health.error}"
    elif report.overdue:
        said[Status.STOPPED] = f"No prediction has arrived for {length(report.overdue)}."
    if not report.evaluation.windows and standing.level < Status.BREACH and health.up is not True:
        del said[standing.level]
    if health.up is None and not report.evaluation.windows:
        done = f", {health.progress:.0%} done" if health.progress else ""
        said[Status.STARTING] = f"Counting for the first time{done}. Nothing is judged yet."
    level = max(said)
    notices = [text for other, text in said.items() if other is not level and other > Status.PARTLY_JUDGED]
    if health.state_up is False:
        notices.append("The state database cannot be used, so nothing is being saved. Monitoring goes on.")
    return Headline(level, said[level], (*notices, *health.problems))


def describe(standing: StatusSummary, now: float) -> str:
    case, checks = standing.worst, standing.checks
    if case is None:
        return "No rule is set, so nothing is judged."
    if case.level is Status.WITHIN_LIMITS:
        return "Every group is within the limits of every rule."
    if case.level is Status.NOT_JUDGED:
        within = checks[Status.WITHIN_LIMITS]
        opening = (
            f"Nothing judged is past a limit, but {checks[case.level]:,} of {checks.total():,} checks cannot be judged"
            if within
            else "No rule can be judged"
        )
        example = (
            f"{title(case.rule.metric, case.has_direction).lower()} for {whom(case.scope, case.group) or 'features'}"
        )
        return f"{opening}, such as {example}. {EXPLANATIONS.get(case.why, '')}".strip()
    others = checks[case.level] - 1
    noun = {Status.BREACH: "in breach", Status.SUSPECTED: "suspected", Status.WIDENING: "widening"}
    more = f" {counted(others, 'more check is', 'more checks are')} {noun.get(case.level, 'past a limit')}."
    return (
        f"{title(case.rule.metric, case.has_direction)} for {whom(case.scope, case.group)} {_trouble(case, now)}"
        + more * bool(others)
    )


def _trouble(case: CheckStatus, now: float) -> str:
    rule, episode = case.rule, case.episode
    side = episode.side if episode else rule.side_nearest(case.value)
    limit = round_number(rule.metric, rule.limits[side])
    past = f"{'below' if side == 'min' else 'above'} its limit of {limit}"
    value = "withheld now" if math.isnan(case.value) else f"{number(rule.metric, case.value)} over {rule.window}"
    if episode:
        then = "" if episode.value is None else f", at {number(rule.metric, episode.value)}"
        ago = length(now - episode.started)
        if -math.inf < case.excess <= 0:
            value = f"still {number(rule.metric, case.value)} over the whole {rule.window} window"
        return f"went {past}. Recent predictions confirmed that {ago} ago{then}. It is {value}."
    if case.level is Status.SUSPECTED:
        return f"is {value}, significantly {past}. No breach is confirmed."
    if case.level is Status.WIDENING:
        return f"is getting worse. It is {value}, and the limit is {limit}."
    return f"is {value}, {past}, which may be chance."

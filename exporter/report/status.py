"""The status of a check, an attribute, a segment or a model, and the sentence that tells it.

A check is one rule applied to one group. Anything larger takes the status of its most urgent check.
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
from exporter.alarms.notices import notices
from exporter.alarms.rules import Rule, Verdict
from exporter.core.counts import Floats, Ints
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.results import EXPLANATIONS, Reason
from exporter.metrics.spec import Scope
from exporter.metrics.worsening import Worsening
from exporter.report.accepted import AcceptedDisparity, count_accepted
from exporter.report.renaming import period_of
from exporter.report.wording import baseline_sentence, counted, duration, instant, number, round_number, title, whom


class Status(IntEnum):
    """The statuses run from the least urgent to the most. Each name, in lower case, is a class in the style sheet."""

    NO_RULE = 0
    WITHIN_LIMITS = auto()
    ACCEPTED = auto()
    PARTLY_JUDGED = auto()
    STARTING = auto()
    NOT_JUDGED = auto()
    PAST_LIMIT = auto()
    STOPPED = auto()
    WIDENING = auto()
    SUSPECTED = auto()
    CATCHING_UP = auto()
    FAILING = auto()
    BREACH = auto()


@dataclass(frozen=True)
class CheckStatus:
    """This is the status of one rule for one group, with what a sentence about it needs."""

    status: Status
    rule: Rule
    scope: Scope
    group: str = ""
    value: float = math.nan
    excess: float = -math.inf  # See `_excess`.
    why: Reason = Reason.NONE
    episode: Episode | None = None
    has_direction: bool = True
    period: str = ""  # The time that `value` covers.
    baseline: float = math.nan  # For a worsening, the value that it is measured from.

    @property
    def urgency(self) -> tuple[Status, float]:
        """Returns a sort key. The oldest breach leads, so that the page does not change its story at each reload."""
        return self.status, (-self.episode.started if self.episode else self.excess)


@dataclass(frozen=True)
class StatusSummary:
    """A summary of some checks holds the most urgent of them, and how many have each status."""

    worst: CheckStatus | None = None
    checks: Counter[Status] = field(default_factory=Counter)

    @property
    def status(self) -> Status:
        if self.worst is None:
            return Status.NO_RULE
        if self.worst.status is Status.NOT_JUDGED and self.checks[Status.NOT_JUDGED] < self.checks.total():
            return Status.PARTLY_JUDGED
        return self.worst.status

    @property
    def urgency(self) -> tuple[Status, float]:
        """Returns a sort key: the status, and then how urgent the worst check is."""
        return self.status, (self.worst.urgency[1] if self.worst else -math.inf)


def _summary_of_one(check: CheckStatus) -> StatusSummary:
    return StatusSummary(check, Counter([check.status]))


def combine(summaries: Iterable[StatusSummary]) -> StatusSummary:
    """Returns the summary of all the checks in these summaries."""
    parts = list(summaries)
    worst = max((part.worst for part in parts if part.worst), key=lambda check: check.urgency, default=None)
    return StatusSummary(worst, sum((part.checks for part in parts), Counter()))


@dataclass(frozen=True)
class RuleStatus:
    """This is the status of one rule for each group of one attribute: its verdict together with its alarms."""

    verdict: Verdict
    statuses: Ints  # [group]: a `Status`, which is NO_RULE for a group that the rule is not meant to judge.
    excess: Floats  # [group]: see `_excess`.
    episodes: dict[str, Episode]  # The open ones, by group.
    period: str  # The time that the values cover.

    @property
    def worst_first(self) -> list[int]:
        """Returns the indices of the groups, the most urgent first."""
        return np.lexsort((-self.excess, -self.statuses)).tolist()  # type: ignore[no-any-return]

    @property
    def summary(self) -> StatusSummary:
        rule, table = self.verdict.rule, self.verdict.table
        index = self.worst_first[0]
        if self.statuses[index] == Status.NO_RULE:
            has_no_real_group = table.attribute_counts and not table.attribute_counts.is_real_group.any()
            why = Reason.NOT_COMPARED if has_no_real_group else Reason.NO_REFERENCE
            check = CheckStatus(Status.NOT_JUDGED, rule, table.scope, why=why, has_direction=table.has_direction)
            return _summary_of_one(check)
        worst = CheckStatus(
            status=Status(self.statuses[index]),
            rule=rule,
            scope=table.scope,
            group=table.groups[index],
            value=float(self.verdict.value[index]),
            excess=float(self.excess[index]),
            why=Reason(self.verdict.why[index]),
            episode=self.episodes.get(table.groups[index]),
            has_direction=table.has_direction,
            period=self.period,
            baseline=_baseline(self.verdict, index) if self.statuses[index] >= Status.PAST_LIMIT else math.nan,
        )
        codes = Counter(self.statuses.tolist())
        return StatusSummary(worst, Counter({Status(code): n for code, n in codes.items() if code != Status.NO_RULE}))


def _baseline(verdict: Verdict, group: int) -> float:
    """Returns the value from which a group's worsening is measured, or NaN for a rule on any other metric."""
    metric, attribute_counts = CATALOGUE[verdict.rule.metric], verdict.table.attribute_counts
    if not (isinstance(metric, Worsening) and attribute_counts):
        return math.nan
    with np.errstate(all="ignore"):
        return float(metric.in_baseline(attribute_counts).value[group])


def model_summary(evaluation: Evaluation) -> StatusSummary:
    """Returns the summary of all of a model's checks."""
    return combine(summaries_by_scope(evaluation, rule_statuses(evaluation)).values())


def rule_statuses(evaluation: Evaluation) -> dict[Scope, list[RuleStatus]]:
    """Returns the statuses of the rules that have a verdict, by scope."""
    breaches = {episode.subject: episode for episode in evaluation.breaches}
    widening = {subject for subject, holds in evaluation.widening.items() if holds}
    alarmed: dict[tuple[str, str, Scope], list[AlarmSubject]] = defaultdict(list)
    for subject in breaches.keys() | widening:
        alarmed[subject.metric, subject.window, subject.scope].append(subject)

    by_scope: dict[Scope, list[RuleStatus]] = defaultdict(list)
    for verdict in evaluation.verdicts:
        rule, table = verdict.rule, verdict.table
        period = period_of(table, rule.metric, evaluation.windows[verdict.row])
        statuses = _statuses_without_alarms(verdict)
        episodes = {}
        for subject in alarmed.get((rule.metric, rule.window, table.scope), ()):
            if subject.group not in table.groups:
                continue
            index = table.groups.index(subject.group)
            if subject in breaches:
                statuses[index] = Status.BREACH
                episodes[subject.group] = breaches[subject]
            elif verdict.judged[index]:
                statuses[index] = max(statuses[index], Status.WIDENING)
        by_scope[table.scope].append(RuleStatus(verdict, statuses, _excess_over_own_limits(verdict), episodes, period))
    return dict(by_scope)


def _statuses_without_alarms(verdict: Verdict) -> Ints:
    """Returns each group's status on the rule's window alone."""
    should_be_judged = verdict.why != Reason.NOT_PRESENT
    if verdict.table.attribute_counts:
        should_be_judged = should_be_judged & verdict.table.attribute_counts.is_real_group
    return np.select(
        [verdict.suspected, verdict.past, verdict.accepted, verdict.judged, should_be_judged],
        [Status.SUSPECTED, Status.PAST_LIMIT, Status.ACCEPTED, Status.WITHIN_LIMITS, Status.NOT_JUDGED],
    )


def _excess_over_own_limits(verdict: Verdict) -> Floats:
    """Returns each group's `_excess`. Past the rule's limit, a group with an acceptance is held against its own."""
    rule, table = verdict.rule, verdict.table
    excess = _excess(rule, verdict.value)
    for group in np.flatnonzero(excess > 0).tolist() if rule.accepted else ():
        excess[group] = _excess(rule.for_group(table.scope, table.groups[group]), verdict.value[group])
    return excess


def _excess(rule: Rule, value: Floats) -> Floats:
    """Returns how far each value is past a limit, as a share of that limit: negative within it, and −∞ for NaN."""
    by_side = [
        (limit - value if side == "min" else value - limit) / (abs(limit) or 1) for side, limit in rule.limits.items()
    ]
    return np.where(np.isnan(value), -np.inf, np.max(by_side, axis=0))


def summaries_by_scope(evaluation: Evaluation, statuses: dict[Scope, list[RuleStatus]]) -> dict[Scope, StatusSummary]:
    """Returns each scope's summary, given the evaluation's `rule_statuses`.

    It adds the checks that have no verdict: breaches that outlast their numbers, and rules that found nothing to judge.
    """
    parts: dict[Scope, list[StatusSummary]] = defaultdict(list)
    shown_breaches: set[AlarmSubject] = set()
    for scope, of_scope in statuses.items():
        for rule_status in of_scope:
            parts[scope].append(rule_status.summary)
            shown_breaches.update(episode.subject for episode in rule_status.episodes.values())

    for episode in evaluation.breaches:
        if episode.subject not in shown_breaches:
            scope, group = episode.subject.scope, episode.subject.group
            has_direction = evaluation.spec.has_direction(scope.class_)
            check = CheckStatus(Status.BREACH, episode.rule, scope, group, episode=episode, has_direction=has_direction)
            parts[scope].append(_summary_of_one(check))

    with_verdict = {(verdict.rule, verdict.table.scope.attribute) for verdict in evaluation.verdicts}
    reasons = {entry.scope.attribute: entry.reason for entry in evaluation.withheld if not entry.group}
    for rule in evaluation.rules:
        for attribute in rule.attributes:
            if (rule, attribute) not in with_verdict:
                scope = Scope(attribute, class_=rule.class_)
                check = CheckStatus(Status.NOT_JUDGED, rule, scope, why=reasons.get(attribute, Reason.NONE))
                parts[scope].append(_summary_of_one(check))
    return {scope: combine(summaries) for scope, summaries in parts.items()}


@dataclass(frozen=True)
class Headline:
    """A headline is a model's status on the page, with a sentence about it and notices of whatever else is wrong."""

    status: Status
    sentence: str
    notices: tuple[str, ...]


def headline(state: ModelState, summary: StatusSummary, now: float) -> Headline:
    """Returns a model's headline. Whichever is more urgent leads: its checks, or trouble with its data."""
    health = state.health
    has_numbers = bool(state.evaluation.windows)
    sentences = {}
    if has_numbers or health.up or summary.status is Status.BREACH:
        sentences[summary.status] = describe(summary, now)
    if health.up is False:
        last_good = f"The last good one was at {instant(health.last_refresh)}. " if health.last_refresh else ""
        sentences[Status.FAILING] = f"Refreshing fails. {last_good}The error: {health.error}"
    elif state.overdue:
        sentences[Status.STOPPED] = f"No prediction has arrived for {duration(state.overdue)}."
    if health.catching_up and has_numbers:
        sentences[Status.CATCHING_UP] = (
            "Many past rows are changing in the source, as in a late load or a correction. The numbers may be of "
            "half-loaded rows, so no breach opens or ends until the rows have stopped changing."
        )
    if health.up is None and not has_numbers:
        done = f", {health.progress:.0%} done" if health.progress else ""
        sentences[Status.STARTING] = f"Counting for the first time{done}. Nothing is judged yet."
    status = max(sentences)
    others = [text for other, text in sentences.items() if Status.PARTLY_JUDGED < other < status]
    if health.state_up is False:
        others.append("The state database cannot be used, so nothing is being saved. Monitoring goes on.")
    return Headline(status, sentences[status], (*others, *health.problems, *notices(state.evaluation)))


def describe(summary: StatusSummary, now: float) -> str:
    """Returns a sentence or two on the worst check, and on how many others share its status."""
    worst, checks = summary.worst, summary.checks
    if worst is None:
        return "No rule is set, so nothing is judged."
    if worst.status is Status.WITHIN_LIMITS:
        return "Every group is within the limits of every rule."
    accepted = checks[Status.ACCEPTED]
    if worst.status is Status.ACCEPTED:
        text = AcceptedDisparity(worst.rule, worst.scope, worst.group, worst.value, worst.has_direction).description
        return f"{text} {counted(accepted - 1, 'more check is', 'more checks are')} accepted." if accepted > 1 else text
    metric, about = title(worst.rule.metric, worst.has_direction), whom(worst.scope, worst.group)
    if worst.status is Status.NOT_JUDGED:
        opening = "No rule can be judged"
        share = f"{checks[Status.NOT_JUDGED]:,} of {checks.total():,}"
        if accepted:
            opening = f"{count_accepted(accepted)} {share} checks cannot be judged"
        elif checks[Status.WITHIN_LIMITS]:
            opening = f"Nothing judged is past a limit, but {share} checks cannot be judged"
        explanation = EXPLANATIONS.get(worst.why, "")
        return f"{opening}, such as {metric.lower()} for {about or 'features'}. {explanation}".strip()
    text = f"{metric} for {about} {_describe_trouble(worst, now)}"
    if not math.isnan(worst.baseline):
        text += f" {baseline_sentence(worst.rule.metric, worst.baseline, worst.has_direction)}"
    if others := checks[worst.status] - 1:
        words = {Status.BREACH: "in breach", Status.SUSPECTED: "suspected", Status.WIDENING: "widening"}
        text += f" {counted(others, 'more check is', 'more checks are')} {words.get(worst.status, 'past a limit')}."
    return text


def _describe_trouble(check: CheckStatus, now: float) -> str:
    """Returns what is wrong with a check, as the words that follow its name."""
    rule, episode = check.rule, check.episode
    own = episode.rule if episode else rule.for_group(check.scope, check.group)
    side = episode.side if episode else rule.side_nearest(check.value)
    limit = round_number(rule.metric, own.limits[side])
    kind = "limit" if own.limits[side] == rule.limits.get(side) else "accepted limit"
    past_limit = f"{'below' if side == 'min' else 'above'} its {kind} of {limit}"
    value = "withheld now" if math.isnan(check.value) else f"{number(rule.metric, check.value)} over {check.period}"
    if episode:
        value_then = "" if episode.value is None else f", at {number(rule.metric, episode.value)}"
        ago = duration(now - episode.started)
        if -math.inf < check.excess <= 0:
            whole = f"the whole {rule.window} window" if check.period == rule.window else f"all {check.period}"
            value = f"still {number(rule.metric, check.value)} over {whole}"
        return f"went {past_limit}. Recent predictions confirmed that {ago} ago{value_then}. It is {value}."
    if check.status is Status.SUSPECTED:
        return f"is {value}, significantly {past_limit}. No breach is confirmed."
    if check.status is Status.WIDENING:
        return f"is getting worse. It is {value}, and the {kind} is {limit}."
    return f"is {value}, {past_limit}, which may be chance."

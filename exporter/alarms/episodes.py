"""What one evaluation hands to the next.

When a breach begins and when it ends.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from math import isfinite
from typing import NamedTuple

import numpy as np

from exporter.alarms.history import History
from exporter.alarms.rules import Rule, Side, Verdict
from exporter.alarms.scan import Confirmation, Scan, scans
from exporter.core.counts import TOTAL, Aggregation, AggregationKind, BucketCounts, Counts, Floats
from exporter.metrics.spec import ModelSpec, Scope


class AlarmSubject(NamedTuple):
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

    subject: AlarmSubject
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


class FeedbackSignal(NamedTuple):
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
    cleared: tuple[tuple[AlarmSubject, float], ...] = ()  # predictions before this time are no longer evidence
    widening: tuple[tuple[AlarmSubject, bool], ...] = ()
    signals: tuple[FeedbackSignal, ...] = ()


class EndReason(StrEnum):
    CLEARED = "cleared"
    LAPSED = "lapsed: not confirmed again for a whole window"
    GROUP_LEFT = "lapsed: the group has no predictions any more"
    RULE_CHANGED = "the rule was changed"
    RULE_REMOVED = "the rule was removed"
    REDEFINED = "the model's columns or groups changed"
    UPGRADED = "not confirmed again after an upgrade"


def judged_subjects(verdict: Verdict) -> Iterator[tuple[int, AlarmSubject]]:
    rule, table = verdict.rule, verdict.table
    for group in np.flatnonzero(verdict.judged).tolist():
        yield group, AlarmSubject(rule.metric, rule.window, table.scope, table.groups[group])


def _rule_for(subject: AlarmSubject, rules: Sequence[Rule], spec: ModelSpec) -> Rule | None:
    if subject.scope.feature and subject.scope.feature not in spec.features:
        return None
    same = (rule for rule in rules if (rule.metric, rule.window) == (subject.metric, subject.window))
    return next((rule for rule in same if rule.covers(subject.scope)), None)


class EpisodeTracker:
    """The episodes during one evaluation. Those that cannot be judged are left as they are."""

    def __init__(self, alarms: Alarms, spec: ModelSpec, rules: Sequence[Rule], now: float) -> None:
        self._before, self._spec, self._rules, self._now = alarms, spec, rules, now
        self._open = {episode.subject: episode for episode in alarms.open}
        self._ended: list[Episode] = []
        self._redefined: dict[AlarmSubject, Episode] = {}  # these go on only if the new counts confirm them too
        self._cleared = {
            subject: floor
            for subject, floor in alarms.cleared
            if (rule := _rule_for(subject, rules, spec)) and self._was_scanned(rule, subject.scope.attribute)
        }
        for episode in alarms.open:
            self._follow_rule(episode, rules)

    @property
    def found(self) -> list[Episode]:
        """The ended and the open episodes, with the times at which a running daemon would have seen them."""
        return [*self._ended, *self._open.values()]

    def onto(self, alarms: Alarms) -> Alarms:
        """The alarms with these episodes. A new one starts now, and one that was over before it was seen is dropped."""
        spec, known = self._spec, {(episode.subject, episode.started) for episode in self._before.open}
        ended = [episode for episode in self._ended if (episode.subject, episode.started) in known]
        gone = {subject: old for subject, old in self._redefined.items() if subject not in self._open}
        for old in gone.values():
            reason = EndReason.REDEFINED if old.rule.definitions else EndReason.UPGRADED
            ended.append(replace(old, ended=self._now, end_reason=reason.value))
        starts = dict(known - {(episode.subject, episode.started) for episode in ended})
        still_open = [replace(e, started=starts.get(e.subject, self._now)) for e in self._open.values()]
        # By then the evidence that a recovery set aside has left the counts.
        horizon = self._now - max(spec.windows.values()) - spec.matures_after - spec.complete_after
        cleared = tuple((subject, floor) for subject, floor in self._cleared.items() if floor > horizon)
        return replace(alarms, open=tuple(still_open), ended=tuple(ended), cleared=cleared)

    def _was_scanned(self, rule: Rule, attribute: str) -> bool:
        return any(old.same_limits(rule) and old.same_data(rule, attribute) for old in self._before.rules)

    def _follow_rule(self, episode: Episode, rules: Sequence[Rule]) -> None:
        """Ends an episode whose rule is gone or changed. An edit to anything that it does not read is no change."""
        subject = episode.subject
        rule = _rule_for(subject, rules, self._spec)
        if rule is None:
            moved = any(other.metric == subject.metric and other.covers(subject.scope) for other in rules)
            self._end(episode, EndReason.RULE_CHANGED if moved else EndReason.RULE_REMOVED, self._now)
        elif not episode.rule.same_limits(rule):
            self._end(episode, EndReason.RULE_CHANGED, self._now)
        elif not episode.rule.same_data(rule, subject.scope.attribute):
            self._redefined[subject] = self._open.pop(subject)
        else:
            self._open[subject] = replace(episode, rule=rule)

    def _end(self, episode: Episode, reason: EndReason, at: float) -> None:
        del self._open[episode.subject]
        self._ended.append(replace(episode, ended=max(at, episode.started), end_reason=reason.value))

    def _lapses_at(self, episode: Episode) -> float:
        return episode.confirmed + self._spec.windows[episode.rule.window]

    def _confirm(self, subject: AlarmSubject, rule: Rule, found: Confirmation) -> Episode:
        if episode := self._open.get(subject):
            since, confirmed = max(episode.evidence_from, found.since), max(episode.confirmed, found.at)
            self._open[subject] = replace(episode, confirmed=confirmed, evidence_from=since)
        else:
            self._open[subject] = Episode(
                subject=subject,
                rule=rule,
                began=found.began,
                started=found.at,
                confirmed=found.at,
                evidence_from=found.since,
                evidence_until=found.until,
                side=found.side,
                reference=found.reference,
                value=found.value,
                rows=found.rows,
                score=found.score,
            )
        return self._open[subject]

    def follow_groups(self, counts: Counts, retained: tuple[int, int]) -> None:
        """Ends the episodes of groups without rows in the retained buckets while others go on, as after a renaming."""

        def groups_in(bucket_counts: BucketCounts | None) -> set[str]:
            return (
                {bucket_counts.cells[i].group for i in np.unique(bucket_counts.cell[bucket_counts.between(*retained)])}
                if bucket_counts
                else set()
            )

        if not any(groups_in(counts.by_aggregation[TOTAL, segment]) for segment in counts.segments):
            # Without any rows nothing can be judged afresh, so what was open stays open.
            for subject, episode in self._redefined.items():
                self._open[subject] = replace(episode, rule=_rule_for(subject, self._rules, self._spec) or episode.rule)
            return
        for subject, episode in list(self._open.items()):
            aggregation = Aggregation(AggregationKind.OUTCOMES, subject.scope.attribute)
            if self._now >= self._lapses_at(episode) and aggregation not in counts.too_many_values:
                present = groups_in(counts.by_aggregation.get((aggregation, subject.scope.segment)))
                if not (subject.group in present if subject.group else present):
                    self._end(episode, EndReason.GROUP_LEFT, self._now)

    def follow_estimate(self, verdict: Verdict, span: tuple[float, float], rows: Floats, *, renew: bool) -> None:
        """A breach lasts while the estimate is past a limit. Without `renew`, a continuing one is not touched."""
        reference = verdict.table.groups[verdict.reference] if verdict.reference >= 0 else ""
        for group, subject in judged_subjects(verdict):
            value, episode = float(verdict.value[group]), self._open.get(subject)
            side = verdict.rule.side_nearest(value)
            if episode and not (verdict.past[group] and side == episode.side):
                self._end(episode, EndReason.CLEARED, self._now)
            if verdict.past[group] and (renew or subject not in self._open):
                shown = value if isfinite(value) else None
                found = Confirmation(side, self._now, span[0], *span, reference, shown, float(rows[group]), None)
                self._confirm(subject, verdict.rule, found)

    def follow_scans(self, history: History, rule: Rule) -> None:
        """Takes the looks that were not taken before. For a new or changed rule, that is all that the counts allow."""
        about = rule.metric, rule.window, history.attribute_counts.scope
        scanned = self._before.scanned if self._was_scanned(rule, history.attribute_counts.scope.attribute) else None
        for scan in scans(history, rule, scanned):
            for group, may_confirm in enumerate(map(np.any, scan.may_confirm.T)):
                subject = AlarmSubject(*about, scan.groups[group])
                looks = range(len(scan.times) if may_confirm or subject in self._open else 0)
                while looks:
                    step = self._follow_open if subject in self._open else self._follow_closed
                    looks = range(step(subject, scan, group, looks) + 1, looks.stop)

    def _follow_closed(self, subject: AlarmSubject, scan: Scan, group: int, looks: range) -> int:
        """Opens an episode at the first look that confirms one. Returns the last look that was dealt with."""
        floor = self._cleared.get(subject, -np.inf)
        confirmations = filter(None, (scan.confirmation(group, side, floor, looks) for side in scan.rule.limits))
        look, found = min(confirmations, key=lambda pair: pair[0], default=(looks[-1], None))
        if found:
            # Rows that arrive late may confirm a breach that newer ones have already overturned.
            if recovery := scan.recovery(group, found.side, found.since + 1, range(look, look + 1), found.reference):
                self._cleared[subject] = recovery[1]
            else:
                self._confirm(subject, scan.rule, found)
        return look

    def _follow_open(self, subject: AlarmSubject, scan: Scan, group: int, looks: range) -> int:
        """Follows an episode to the first look at which it might end, and returns that look."""
        episode = self._open[subject]
        overdue = (scan.judged[:, group] & (scan.times >= self._lapses_at(episode)))[looks.start :]
        looks = looks[: int(overdue.argmax()) + 1] if overdue.any() else looks
        recovery = scan.recovery(group, episode.side, episode.evidence_until, looks, episode.reference)
        last = recovery[0] if recovery else looks[-1]
        backwards, floor = range(last, looks.start - 1, -1), self._cleared.get(subject, -np.inf)
        confirmation = scan.confirmation(group, episode.side, floor, backwards, episode.reference)
        if confirmation:
            episode = self._confirm(subject, episode.rule, confirmation[1])
        # Old evidence goes on confirming a breach after it is over, so the more recent of the two prevails.
        if recovery and not (confirmation and confirmation[0] == last and confirmation[1].since >= recovery[1]):
            self._end(episode, EndReason.CLEARED, float(scan.times[last]))
            self._cleared[subject] = recovery[1]
        elif scan.judged[last, group] and scan.times[last] >= self._lapses_at(episode):
            self._end(episode, EndReason.LAPSED, float(scan.times[last]))
        return last

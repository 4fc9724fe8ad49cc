"""When a breach begins and when it ends. An episode is one breach from its start to its end."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from math import inf, isfinite
from typing import NamedTuple, Self

import numpy as np

from exporter.alarms.history import History
from exporter.alarms.rules import Rule, Side, Verdict
from exporter.alarms.scan import Confirmation, Scan, scans
from exporter.core.counts import (
    TOTAL,
    Aggregation,
    AggregationKind,
    BucketCounts,
    Counts,
    Floats,
    GroupTimeline,
    Lifetime,
)
from exporter.core.values import parts_of
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.measure import compares_groups
from exporter.metrics.metric_kinds import GroupMetric
from exporter.metrics.spec import ModelSpec, Scope


class AlarmSubject(NamedTuple):
    """The subject is what an alarm is about. It gives `fairness_breach` its labels."""

    metric: str
    window: str
    scope: Scope
    group: str

    @property
    def labels(self) -> dict[str, str]:
        labels = {"metric": self.metric, "window": self.window, **self.scope.labels}
        return labels | {"group": self.group} if self.group else labels


class EndReason(StrEnum):
    """These are the ways in which an episode can end, in the words that are stored and shown."""

    CLEARED = "cleared"
    LAPSED = "lapsed: not confirmed again for a whole window"
    GROUP_LEFT = "lapsed: the group has no predictions any more"
    RULE_CHANGED = "the rule was changed"
    RULE_REMOVED = "the rule was removed"
    REDEFINED = "the model's columns or groups changed"
    CORRECTED = "not confirmed again after its rows were changed in the source"
    UPGRADED = "not confirmed again after an upgrade"


@dataclass(frozen=True, kw_only=True)
class Episode:
    """An episode is one confirmed breach of one rule by one group. Times are epoch seconds."""

    subject: AlarmSubject
    rule: Rule
    side: Side = "min"  # which of the rule's limits was passed
    reference: str  # the group compared with; empty for a metric without one

    # These are times on the monitor's clock.
    started: float  # when it was first confirmed
    confirmed: float  # when it was last confirmed
    ended: float | None = None
    end_reason: str = ""

    # These describe the predictions that first confirmed it.
    began: float  # when they start
    evidence_until: float = 0  # when they end
    value: float | None  # the metric over them
    rows: float  # how many of them are the group's
    score: float | None  # of the scan

    evidence_from: float  # the latest time from which the predictions alone have confirmed it


class FeedbackSignal(NamedTuple):
    """This is the result of one test for a feedback loop. `group` is empty where it is about everyone."""

    name: str
    scope: Scope
    group: str
    holds: bool


@dataclass(frozen=True)
class Alarms:
    """The alarms are what one evaluation of a model hands to the next, and what the state database keeps."""

    open: tuple[Episode, ...] = ()
    ended: tuple[Episode, ...] = field(default=(), compare=False)  # by the evaluation that returned these alarms
    scanned: float = 0  # the end of the last bucket that was scanned
    rules: tuple[Rule, ...] = ()  # those in force at that scan
    cleared: tuple[tuple[AlarmSubject, float], ...] = ()  # predictions before this time are no longer evidence
    widening: tuple[tuple[AlarmSubject, bool], ...] = ()
    signals: tuple[FeedbackSignal, ...] = ()
    doubted: frozenset[AlarmSubject] = frozenset()  # breaches that the next evaluation must confirm afresh

    def after_small_change(self) -> Self:
        """Returns alarms whose next evaluation takes the latest look again."""
        return replace(self, scanned=self.scanned - 1)

    def after_large_change(self, since: float, until: float) -> Self:
        """Returns alarms whose next evaluation takes again every look that read predictions of these times."""
        doubted = {episode.subject for episode in self.open if episode.began < until and since < episode.confirmed}
        return replace(self, scanned=min(self.scanned - 1, since), doubted=frozenset(doubted))


def following_others(episodes: Sequence[Episode], rules: Sequence[Rule]) -> set[AlarmSubject]:
    """Returns the breaches that are another view of an earlier one's disparity, and so need no page of their own.

    Two breaches are of one disparity if they are about the same group, or one's group is a part of the other's. Of
    those that were confirmed together, the wider group leads, and then the rule that the config lists first.
    """
    order = {rule.metric: index for index, rule in reversed(list(enumerate(rules)))}
    parts = {each.subject: parts_of(each.subject.scope.attribute, each.subject.group) for each in episodes}
    ranked = sorted(
        (each.started, len(parts[each.subject]), order.get(each.subject.metric, 0), each.subject) for each in episodes
    )
    earlier: dict[Scope, set[frozenset[tuple[str, str]]]] = defaultdict(set)
    followers = set()
    for *_, subject in ranked:
        own, others = parts[subject], earlier[subject.scope._replace(attribute="")]
        if subject.group and any(own <= other or other <= own for other in others):
            followers.add(subject)
        others.add(own)
    return followers


def judged_subjects(verdict: Verdict) -> Iterator[tuple[int, AlarmSubject]]:
    """Returns the index and the subject of each group that the verdict judges."""
    rule, table = verdict.rule, verdict.table
    for group in np.flatnonzero(verdict.judged).tolist():
        yield group, AlarmSubject(rule.metric, rule.window, table.scope, table.groups[group])


class EpisodeTracker:
    """A tracker opens, continues and ends episodes during one evaluation.

    It starts from the earlier alarms, and at once ends the episodes whose rule is gone or changed. Its `follow` methods
    then apply the new counts. An episode that cannot be judged is left as it is.
    """

    def __init__(self, alarms: Alarms, spec: ModelSpec, rules: Sequence[Rule], now: float) -> None:
        self._earlier = alarms
        self._spec = spec
        self._rules = rules
        self._now = now
        self._open = {episode.subject: episode for episode in alarms.open}
        self._ended: list[Episode] = []
        # The config or the source has changed under these, so they go on only if the new counts confirm them too.
        self._doubted: dict[AlarmSubject, tuple[Episode, EndReason]] = {}
        self._cleared: dict[AlarmSubject, float] = {}
        for subject, floor in alarms.cleared:
            rule = self._rule_covering(subject)
            if rule and self._was_scanned(rule, subject.scope.attribute):
                self._cleared[subject] = floor
        for episode in alarms.open:
            self._follow_config(episode)

    @property
    def found(self) -> list[Episode]:
        """Returns the ended and the open episodes, with the times at which a running daemon would have seen them."""
        return [*self._ended, *self._open.values()]

    def applied_to(self, alarms: Alarms) -> Alarms:
        """Returns the alarms with these episodes, as a daemon publishes them.

        A new episode starts now, even if an earlier look confirmed it. One that was over before it was seen is dropped.
        """
        published = {(episode.subject, episode.started) for episode in self._earlier.open}
        ended = [episode for episode in self._ended if (episode.subject, episode.started) in published]
        for subject, (episode, reason) in self._doubted.items():
            if subject not in self._open:
                ended.append(replace(episode, ended=self._now, end_reason=reason.value))
        starts = dict(published - {(episode.subject, episode.started) for episode in ended})
        still_open = [
            replace(episode, started=starts.get(episode.subject, self._now)) for episode in self._open.values()
        ]
        # Predictions before the horizon have left the counts, so a recovery need no longer set them aside.
        spec = self._spec
        horizon = self._now - max(spec.windows.values()) - spec.matures_after - spec.complete_after
        cleared = tuple((subject, floor) for subject, floor in self._cleared.items() if floor > horizon)
        return replace(alarms, open=tuple(still_open), ended=tuple(ended), cleared=cleared)

    def follow_scans(self, history: History, rule: Rule) -> None:
        """Takes the looks that were not taken before. For a new rule or a doubted breach, it takes all of them."""
        scope = history.attribute_counts.scope
        is_doubted = any((each.metric, each.scope) == (rule.metric, scope) for each in self._doubted)
        scanned = self._earlier.scanned if self._was_scanned(rule, scope.attribute) and not is_doubted else None
        for scan in scans(history, rule, scanned):
            for group, name in enumerate(scan.groups):
                subject = AlarmSubject(rule.metric, rule.window, scope, name)
                if subject in self._open or scan.may_confirm[:, group].any():
                    self._follow_looks(subject, scan, group)

    def follow_estimate(self, verdict: Verdict, span: tuple[float, float], rows: Floats, *, renew: bool) -> None:
        """Follows a rule that is not scanned, whose breach lasts exactly while its estimate is past a limit.

        `span` and `rows` describe the predictions behind the verdict. Without `renew`, an episode that continues is not
        touched, so that it need not be stored again.
        """
        reference = verdict.table.groups[verdict.reference] if verdict.reference >= 0 else ""
        for group, subject in judged_subjects(verdict):
            value = float(verdict.value[group])
            side = verdict.rule.side_nearest(value)
            episode = self._open.get(subject)
            if episode and not (verdict.past[group] and side == episode.side):
                self._end(episode, EndReason.CLEARED, self._now)
            if verdict.past[group] and (renew or subject not in self._open):
                confirmation = Confirmation(
                    side=side,
                    at=self._now,
                    began=span[0],
                    since=span[0],
                    until=span[1],
                    reference=reference,
                    value=value if isfinite(value) else None,
                    rows=float(rows[group]),
                    score=None,
                )
                self._confirm(subject, verdict.rule, confirmation)

    def follow_groups(self, counts: Counts, retained: tuple[int, int]) -> None:
        """Ends the episodes of groups that have vanished, or have no retained rows while others go on."""
        if not any(_groups_in(counts.by_aggregation[TOTAL, segment], retained) for segment in counts.segments):
            # Without any rows nothing can be judged afresh, so what was open stays open.
            for subject, (episode, _) in self._doubted.items():
                self._open[subject] = replace(episode, rule=self._rule_for(subject) or episode.rule)
            return
        for subject, episode in list(self._open.items()):
            aggregation = Aggregation(AggregationKind.OUTCOMES, subject.scope.attribute)
            if (vanished_at := self._vanished_at(subject, counts)) <= self._now:
                self._end(episode, EndReason.GROUP_LEFT, vanished_at)
                continue
            if self._now < self._lapses_at(episode) or aggregation in counts.too_many_values:
                continue
            present = _groups_in(counts.by_aggregation.get((aggregation, subject.scope.segment)), retained)
            if not present or (subject.group and subject.group not in present):
                self._end(episode, EndReason.GROUP_LEFT, self._now)

    def _vanished_at(self, subject: AlarmSubject, counts: Counts) -> float:
        """Returns the time from which the scan no longer judges a subject's group, which is infinite for most."""
        timeline = counts.timelines.get((subject.scope.attribute, subject.scope.segment), GroupTimeline())
        metric, spec = CATALOGUE[subject.metric], self._spec
        if not (compares_groups(metric) or self._open[subject].rule.confirm):
            return inf  # the group's own number is still there, and would open the breach again
        needs_outcomes = isinstance(metric, GroupMetric) and metric.reads.matured
        delay = max(spec.complete_after, spec.matures_after if needs_outcomes else 0)
        return (timeline.lifetimes.get(subject.group, Lifetime()).vanished + 1) * counts.width + delay

    def _follow_config(self, episode: Episode) -> None:
        """Ends an episode whose rule is gone or changed. An edit to anything that it does not read is no change."""
        subject = episode.subject
        rule = self._rule_for(subject)
        if rule is None:
            new_window = any(other.metric == subject.metric and other.covers(subject.scope) for other in self._rules)
            self._end(episode, EndReason.RULE_CHANGED if new_window else EndReason.RULE_REMOVED, self._now)
        elif not episode.rule.same_limits(rule):
            self._end(episode, EndReason.RULE_CHANGED, self._now)
        elif not episode.rule.same_data(rule, subject.scope.attribute):
            reason = EndReason.REDEFINED if episode.rule.definitions else EndReason.UPGRADED
            self._doubted[subject] = self._open.pop(subject), reason
        elif subject in self._earlier.doubted:
            self._doubted[subject] = self._open.pop(subject), EndReason.CORRECTED
        else:
            self._open[subject] = replace(episode, rule=rule)

    def _follow_looks(self, subject: AlarmSubject, scan: Scan, group: int) -> None:
        """Goes through a scan's looks for one group, opening and ending as many episodes as they hold."""
        looks = range(len(scan.times))
        while looks:
            if subject in self._open:
                last = self._look_for_end(subject, scan, group, looks)
            else:
                last = self._look_for_start(subject, scan, group, looks)
            looks = range(last + 1, looks.stop)

    def _look_for_start(self, subject: AlarmSubject, scan: Scan, group: int, looks: range) -> int:
        """Opens an episode at the first look that confirms one, and returns the last look that was dealt with."""
        floor = self._cleared.get(subject, -np.inf)
        by_side = (scan.confirmation(group, side, floor, looks) for side in scan.rule.limits)
        first = min(filter(None, by_side), key=lambda confirmation: confirmation.look, default=None)
        if first is None:
            return looks[-1]
        # Rows that arrive late may confirm a breach that newer ones have already overturned.
        same_look = range(first.look, first.look + 1)
        if recovery := scan.recovery(group, first.side, first.since + 1, same_look, first.reference):
            self._cleared[subject] = recovery.since
        else:
            self._confirm(subject, scan.rule, first)
        return first.look

    def _look_for_end(self, subject: AlarmSubject, scan: Scan, group: int, looks: range) -> int:
        """Follows an open episode to the first look at which it might end, and returns that look."""
        episode = self._open[subject]
        might_lapse = (scan.judged[:, group] & (scan.times >= self._lapses_at(episode)))[looks.start :]
        if might_lapse.any():
            looks = looks[: int(might_lapse.argmax()) + 1]
        recovery = scan.recovery(group, episode.side, episode.evidence_until, looks, episode.reference)
        last = recovery.look if recovery else looks[-1]

        # Only the latest confirmation matters, so the looks are searched backwards.
        backwards = range(last, looks.start - 1, -1)
        floor = self._cleared.get(subject, -np.inf)
        confirmation = scan.confirmation(group, episode.side, floor, backwards, episode.reference)
        if confirmation:
            episode = self._confirm(subject, episode.rule, confirmation)

        # Old evidence goes on confirming a breach after it is over, so the more recent evidence prevails.
        if recovery and not (confirmation and confirmation.look == last and confirmation.since >= recovery.since):
            self._end(episode, EndReason.CLEARED, float(scan.times[last]))
            self._cleared[subject] = recovery.since
        elif scan.judged[last, group] and scan.times[last] >= self._lapses_at(episode):
            self._end(episode, EndReason.LAPSED, float(scan.times[last]))
        return last

    def _confirm(self, subject: AlarmSubject, rule: Rule, confirmation: Confirmation) -> Episode:
        """Opens an episode, or records that the open one was confirmed again, and returns it."""
        if episode := self._open.get(subject):
            self._open[subject] = replace(
                episode,
                confirmed=max(episode.confirmed, confirmation.at),
                evidence_from=max(episode.evidence_from, confirmation.since),
            )
        else:
            self._open[subject] = Episode(
                subject=subject,
                rule=rule.for_group(subject.scope, subject.group),
                side=confirmation.side,
                reference=confirmation.reference,
                started=confirmation.at,
                confirmed=confirmation.at,
                began=confirmation.began,
                evidence_until=confirmation.until,
                value=confirmation.value,
                rows=confirmation.rows,
                score=confirmation.score,
                evidence_from=confirmation.since,
            )
        return self._open[subject]

    def _end(self, episode: Episode, reason: EndReason, at: float) -> None:
        del self._open[episode.subject]
        self._ended.append(replace(episode, ended=max(at, episode.started), end_reason=reason.value))

    def _lapses_at(self, episode: Episode) -> float:
        return episode.confirmed + self._spec.windows[episode.rule.window]

    def _rule_for(self, subject: AlarmSubject) -> Rule | None:
        """Returns the rule that is now in force for the subject, with the limits of its group, if there is one."""
        rule = self._rule_covering(subject)
        return rule and rule.for_group(subject.scope, subject.group)

    def _rule_covering(self, subject: AlarmSubject) -> Rule | None:
        if subject.scope.feature and subject.scope.feature not in self._spec.features:
            return None
        for rule in self._rules:
            if (rule.metric, rule.window) == (subject.metric, subject.window) and rule.covers(subject.scope):
                return rule
        return None

    def _was_scanned(self, rule: Rule, attribute: str) -> bool:
        """Returns whether the earlier scans tested the same limits on the same data."""
        return any(old.same_limits(rule) and old.same_data(rule, attribute) for old in self._earlier.rules)


def _groups_in(counts: BucketCounts | None, buckets: tuple[int, int]) -> set[str]:
    """Returns the groups that have rows in these buckets."""
    if not counts:
        return set()
    return {counts.cells[cell].group for cell in np.unique(counts.cell[counts.between(*buckets)])}

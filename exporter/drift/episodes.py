"""When a breach begins and when it ends."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from math import isfinite

import numpy as np

from exporter.counts.counts import Counts
from exporter.drift.alarms import Alarms, Episode, Subject
from exporter.drift.rules import Rule, Verdict
from exporter.drift.scan import Confirmation, Scan
from exporter.fairness.spec import Spec
from exporter.tallies import Floats, Kind, Tally


class End(StrEnum):
    CLEARED = "cleared"
    LAPSED = "lapsed: not confirmed again for a whole window"
    GROUP_LEFT = "lapsed: the group has no predictions any more"
    RULE_CHANGED = "the rule was changed"
    RULE_REMOVED = "the rule was removed"


def judged_subjects(verdict: Verdict) -> Iterator[tuple[int, Subject]]:
    rule, table = verdict.rule, verdict.table
    for group in np.flatnonzero(verdict.judged).tolist():
        yield group, Subject(rule.metric, rule.window, table.scope, table.groups[group])


def _rule_for(subject: Subject, rules: Sequence[Rule], spec: Spec) -> Rule | None:
    if subject.scope.feature and subject.scope.feature not in spec.features:
        return None
    same = (rule for rule in rules if (rule.metric, rule.window) == (subject.metric, subject.window))
    return next((rule for rule in same if rule.covers(subject.scope)), None)


class Episodes:
    """The episodes during one step. Those that no verdict can judge are left as they are."""

    def __init__(self, alarms: Alarms, spec: Spec, now: float) -> None:
        self._spec, self._now = spec, now
        self._open = {episode.subject: episode for episode in alarms.open}
        self._cleared = dict(alarms.cleared)
        self._ended: list[Episode] = []

    def onto(self, alarms: Alarms) -> Alarms:
        spec = self._spec
        # By then the evidence that a recovery set aside has left the counts.
        horizon = self._now - max(spec.windows.values()) - spec.matures_after - spec.complete_after
        cleared = tuple((subject, floor) for subject, floor in self._cleared.items() if floor > horizon)
        return replace(alarms, open=tuple(self._open.values()), ended=tuple(self._ended), cleared=cleared)

    def _end(self, episode: Episode, reason: End) -> None:
        del self._open[episode.subject]
        self._ended.append(replace(episode, ended=self._now, end_reason=reason.value))

    def _overdue(self, episode: Episode) -> bool:
        return self._now - episode.confirmed >= self._spec.windows[episode.rule.window]

    def _confirm(self, subject: Subject, rule: Rule, found: Confirmation) -> None:
        if episode := self._open.get(subject):
            since = max(episode.evidence_from, found.since)
            self._open[subject] = replace(episode, confirmed=self._now, evidence_from=since)
            return
        self._open[subject] = Episode(
            subject=subject,
            rule=rule,
            started=self._now,
            confirmed=self._now,
            evidence_from=found.since,
            evidence_until=found.until,
            side=found.side,
            reference=found.reference,
            value=found.value,
            rows=found.rows,
            score=found.score,
        )

    def follow_rules(self, rules: Sequence[Rule]) -> None:
        """End the episodes of rules that are gone or changed. Covering more attributes is no change."""
        for episode in list(self._open.values()):
            rule = _rule_for(episode.subject, rules, self._spec)
            if rule is None:
                moved = any(r.metric == episode.rule.metric and r.covers(episode.subject.scope) for r in rules)
                self._end(episode, End.RULE_CHANGED if moved else End.RULE_REMOVED)
            elif replace(episode.rule, attributes=rule.attributes) != rule:
                self._end(episode, End.RULE_CHANGED)
            elif episode.rule != rule:
                self._open[episode.subject] = replace(episode, rule=rule)

    def follow_groups(self, counts: Counts) -> None:
        """End the episodes of groups that have left the counts while others go on, as after a renaming."""
        for subject, episode in list(self._open.items()):
            tally = Tally(Kind.OUTCOMES, subject.scope.attribute)
            if counts.sheets and tally not in counts.crowded and self._overdue(episode):
                sheet = counts.sheets.get((tally, subject.scope.segment))
                if not sheet or not any(subject.group in ("", cell.group) for cell in sheet.cells):
                    self._end(episode, End.GROUP_LEFT)

    def follow_estimate(self, verdict: Verdict, span: tuple[float, float], rows: Floats, *, renew: bool) -> None:
        """A breach while the estimate is past a limit. Without `renew`, a continuing one is not touched."""
        reference = verdict.table.groups[verdict.reference] if verdict.reference >= 0 else ""
        for group, subject in judged_subjects(verdict):
            value, episode = float(verdict.value[group]), self._open.get(subject)
            side = verdict.rule.side_nearest(value)
            if episode and not (verdict.past[group] and side == episode.side):
                self._end(episode, End.CLEARED)
            if verdict.past[group] and (renew or subject not in self._open):
                shown = value if isfinite(value) else None
                self._confirm(
                    subject,
                    verdict.rule,
                    Confirmation(side, *span, reference, shown, float(rows[group]), None),
                )

    def follow_scan(self, verdict: Verdict, scan: Scan) -> None:
        for group, subject in judged_subjects(verdict):
            if episode := self._open.get(subject):
                self._continue(episode, group, scan)
            for side in verdict.rule.limits if subject not in self._open else ():
                if found := scan.confirmation(group, side, self._cleared.get(subject, -np.inf)):
                    self._confirm(subject, verdict.rule, found)
                    break

    def _continue(self, episode: Episode, group: int, scan: Scan) -> None:
        subject = episode.subject
        found = scan.confirmation(group, episode.side, self._cleared.get(subject, -np.inf))
        recovered = scan.recovery(group, episode.side, episode.evidence_until, episode.reference)
        # Old evidence goes on confirming a breach after it is over, so the more recent of the two prevails.
        if recovered is not None and (found is None or found.since < recovered):
            self._end(episode, End.CLEARED)
            self._cleared[subject] = recovered
        elif found:
            self._confirm(subject, episode.rule, found)
        elif self._overdue(episode):
            self._end(episode, End.LAPSED)

"""The evaluation of a model: its counts go in, and everything that is known about it comes out.

These functions are pure. `run`, `audit`, `backfill`, `check` and the gate all call them, and every output is written
from their result.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import ceil

import numpy as np

from exporter.alarms.episodes import Alarms, AlarmSubject, Episode, EpisodeTracker, FeedbackSignal, judged_subjects
from exporter.alarms.feedback import VersionResult, feedback_signals, version_results
from exporter.alarms.history import History, TrendCache, span_of
from exporter.alarms.lifetimes import has_new_group, with_timelines
from exporter.alarms.panels import with_inferred_people
from exporter.alarms.rules import Acceptance, Rule, Verdict, judge
from exporter.alarms.trends import widening_towards_limit
from exporter.core.counts import BucketCounts, Counts, GroupTimeline, PeopleCounts
from exporter.metrics.attribute_counts import counts_by_attribute
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.measure import (
    MetricTable,
    WithheldNumbers,
    measure,
    metrics_of,
    non_answers,
    unusable_rows,
    withheld,
)
from exporter.metrics.metric_kinds import GroupMetric
from exporter.metrics.results import Reason
from exporter.metrics.spec import ModelSpec, Scope, Window, closed_windows, windows_at


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """An evaluation is everything that is known about one model at the time `at`."""

    spec: ModelSpec
    rules: tuple[Rule, ...]
    at: float
    width: int = 0  # of a bucket, in seconds
    closed_until: int | None = None  # the end of the last closed bucket, in a daemon's evaluation
    windows: tuple[Window, ...] = ()  # the shortest first
    tables: tuple[MetricTable, ...] = ()
    withheld: tuple[WithheldNumbers, ...] = ()
    unusable: dict[str, float] = field(default_factory=dict)  # rows by cause, in the longest window
    non_answers: dict[Scope, dict[str, int]] = field(default_factory=dict)  # rows by value, in the longest window
    verdicts: tuple[Verdict, ...] = ()
    breaches: tuple[Episode, ...] = ()  # the open ones, which outlast an outage
    widening: dict[AlarmSubject, bool] = field(default_factory=dict)  # absent where the trend cannot be tested
    signals: tuple[FeedbackSignal, ...] = ()
    versions: tuple[VersionResult, ...] = ()
    accepted: tuple[tuple[Rule, Acceptance], ...] = ()  # with those that have expired, which `rules` no longer hold
    people: PeopleCounts | None = None
    timelines: dict[tuple[str, str], GroupTimeline] = field(default_factory=dict)  # by attribute and segment

    @property
    def panels(self) -> list[str]:
        """The segments whose counts show that the same people recur, although the config names no `person`."""
        if not (self.people and self.people.inferred):
            return []
        return sorted({segment for _, segment in self.people.by_aggregation})

    @property
    def renamed(self) -> dict[Scope, dict[str, str]]:
        """The likely new name of each old one, in each plain attribute, where both are common enough to be shown."""
        found = {}
        for table in self.tables:
            scope, counts = table.scope, table.attribute_counts
            if counts and counts.timeline.renamed and not scope.class_ and " & " not in scope.attribute:
                found[scope] = {
                    old: new for old, new in counts.timeline.renamed.items() if {old, new} <= {*table.groups}
                }
        return {scope: names for scope, names in found.items() if names}


def assess(
    counts: Counts,
    spec: ModelSpec,
    configured: Sequence[Rule],
    windows: Sequence[Window],
    now: float,
    previous: Evaluation | None = None,
) -> Evaluation:
    """Returns the metrics and verdicts on the given windows, shortest first, without breaches or trends.

    `previous` may be any earlier evaluation. It only saves time, since results whose inputs are equal are reused.
    """
    rules = [rule.in_force_at(now) for rule in configured]
    tables = measure(counts, spec, windows, previous=previous.tables if previous else ())
    return Evaluation(
        spec=spec,
        rules=tuple(rules),
        at=now,
        width=counts.width,
        windows=tuple(windows),
        tables=tuple(tables),
        withheld=tuple(withheld(counts, spec, windows, tables)),
        unusable=unusable_rows(counts, spec, windows[-1]),
        non_answers=non_answers(counts, spec, windows[-1]),
        verdicts=tuple(judge(rules, tables, windows)),
        accepted=tuple((rule, acceptance) for rule in configured for acceptance in rule.accepted),
        people=counts.people,
        timelines=counts.timelines,
    )


@np.errstate(all="ignore")  # what is undefined comes out as NaN, which is never evidence
def evaluate(
    counts: Counts,
    spec: ModelSpec,
    rules: Sequence[Rule],
    alarms: Alarms,
    now: float,
    trend_cache: TrendCache | None = None,
    previous: Evaluation | None = None,
) -> tuple[Evaluation, Alarms]:
    """Returns the evaluation of the rolling windows at `now`, and the alarms to pass to the next call.

    The scans and trend tests run only if a bucket has closed, or a rule has changed, since those alarms. `previous` is
    the evaluation that returned them, and only saves time.
    """
    windows = windows_at(spec, counts.width, now)
    closed = closed_windows(spec, counts.width, counts.closed, now)
    closed_until = closed[-1].recent[1] * counts.width
    if previous and previous.closed_until == closed_until == alarms.scanned and not has_new_group(counts):
        people = previous.people if spec.may_hide_repeats else counts.people
        counts = replace(counts, people=people, timelines=previous.timelines)
    else:
        counts = with_what_they_show(counts, spec, _retained(windows)[0])
    evaluation = replace(assess(counts, spec, rules, windows, now, previous), closed_until=closed_until)
    rules = evaluation.rules
    judged_windows = windows
    if spec.complete_after:
        # A batch may be loaded one group at a time, so rules do not see it until it is due.
        judged_windows = closed
        tables = measure(counts, spec, closed, only={rule.metric for rule in rules})
        evaluation = replace(evaluation, verdicts=tuple(judge(rules, tables, closed)))

    scan_is_due = closed_until != alarms.scanned or evaluation.rules != alarms.rules
    tracker = EpisodeTracker(alarms, spec, rules, now)
    _follow_estimates(tracker, counts, evaluation.verdicts, judged_windows, now, renew=scan_is_due)
    if scan_is_due:
        alarms = replace(_scan(evaluation, closed, tracker, trend_cache), scanned=closed_until, rules=evaluation.rules)
        tracker.follow_groups(counts, _retained(windows))
    alarms = tracker.applied_to(alarms)

    versions = [
        result
        for table in evaluation.tables
        if table.attribute_counts
        for result in version_results(table.attribute_counts, windows[-1])
    ]
    evaluation = replace(
        evaluation,
        breaches=alarms.open,
        widening=dict(alarms.widening),
        signals=alarms.signals,
        versions=tuple(versions),
    )
    return evaluation, alarms


def with_what_they_show(counts: Counts, spec: ModelSpec, oldest: int) -> Counts:
    """Returns counts by bucket with their timelines, and with the people that they betray for want of a `person`.

    `oldest` is the first bucket that was counted.
    """
    return with_inferred_people(with_timelines(counts, spec, oldest), spec)


@np.errstate(all="ignore")
def find_breaches(counts: Counts, spec: ModelSpec, rules: Sequence[Rule], now: float, until: float) -> list[Episode]:
    """Returns the episodes, ended or open, of a daemon that watched these counts from their first bucket to `until`.

    The counts must come from `with_what_they_show`. A rule that is not scanned is judged only at the end, and it is the
    acceptances of that time that hold.
    """
    counts = counts.pooling_segments(spec.fewest_to_name)
    end = min(now, until)
    rules = [rule.in_force_at(end) for rule in rules]
    closed = closed_windows(spec, counts.width, counts.closed, now)
    windows = closed if spec.complete_after or until <= now else windows_at(spec, counts.width, now)
    tracker = EpisodeTracker(Alarms(), spec, rules, end)
    if unscanned := {rule.metric for rule in rules if not _is_scanned(rule)}:
        verdicts = list(judge(rules, measure(counts, spec, windows, only=unscanned), windows))
        _follow_estimates(tracker, counts, verdicts, windows, end, renew=True)
    for attribute_counts in counts_by_attribute(counts, spec):
        _follow_scans(tracker, History(attribute_counts, closed), rules)
    tracker.follow_groups(counts, _retained(windows))
    return tracker.found


def stale_evaluation(spec: ModelSpec, rules: Sequence[Rule], alarms: Alarms, now: float) -> Evaluation:
    """Returns what is left to say when the counts are stale: the limits, and the breaches that were confirmed."""
    stale = [
        WithheldNumbers(Scope(attribute.name), window, "", Reason.STALE)
        for attribute in spec.attributes
        for window in spec.windows
    ]
    accepted = tuple((rule, acceptance) for rule in rules for acceptance in rule.accepted)
    in_force = tuple(rule.in_force_at(now) for rule in rules)
    return Evaluation(spec=spec, rules=in_force, at=now, withheld=tuple(stale), breaches=alarms.open, accepted=accepted)


def _is_scanned(rule: Rule) -> bool:
    """Returns whether a scan confirms the rule's breaches. Otherwise its estimate alone decides.

    A metric of a whole attribute or feature has no interval, so it cannot be scanned.
    """
    return rule.confirm and isinstance(CATALOGUE[rule.metric], GroupMetric)


def _retained(windows: Sequence[Window]) -> tuple[int, int]:
    """Returns the buckets that any of the windows reads."""
    return windows[-1].matured[0], windows[-1].recent[1]


def _scan(
    evaluation: Evaluation, closed: list[Window], tracker: EpisodeTracker, trend_cache: TrendCache | None
) -> Alarms:
    """Feeds the scans to the tracker, and returns alarms that hold the results of the trend tests.

    It takes one attribute at a time, so that memory stays small.
    """
    verdicts: dict[Scope, list[Verdict]] = defaultdict(list)
    for verdict in evaluation.verdicts:
        if verdict.judged.any():
            verdicts[verdict.table.scope].append(verdict)
    widening: list[tuple[AlarmSubject, bool]] = []
    signals: list[FeedbackSignal] = []
    sum_periods = lru_cache(4)(BucketCounts.series)  # every class of an attribute reads the same bucket counts
    for table in evaluation.tables:
        if table.attribute_counts is None:
            continue
        history = History(table.attribute_counts, closed, trend_cache, sum_periods)
        signals += feedback_signals(history, table)
        _follow_scans(tracker, history, evaluation.rules)
        for verdict in verdicts[table.scope]:
            widens = widening_towards_limit(history, verdict)
            widening += [(subject, widens[group]) for group, subject in judged_subjects(verdict) if group in widens]
    return Alarms(widening=tuple(widening), signals=tuple(signals))


def _follow_scans(tracker: EpisodeTracker, history: History, rules: Sequence[Rule]) -> None:
    measured = {metric.name for metric in metrics_of(history.attribute_counts)}
    for rule in rules:
        if _is_scanned(rule) and rule.covers(history.attribute_counts.scope) and rule.metric in measured:
            tracker.follow_scans(history, rule)


def _follow_estimates(
    tracker: EpisodeTracker,
    counts: Counts,
    verdicts: Sequence[Verdict],
    windows: list[Window],
    now: float,
    *,
    renew: bool,
) -> None:
    for verdict in verdicts:
        if not _is_scanned(verdict.rule):
            assert verdict.result.rows is not None
            span = _prediction_times(counts, verdict, windows[verdict.row], now)
            tracker.follow_estimate(verdict, span, verdict.result.rows[verdict.row], renew=renew)


def _prediction_times(counts: Counts, verdict: Verdict, window: Window, now: float) -> tuple[float, float]:
    """Returns from when to when the predictions behind a verdict were made."""
    metric = CATALOGUE[verdict.rule.metric]
    start, stop = span_of(window, metric) if isinstance(metric, GroupMetric) else window.recent
    if verdict.table.scope.feature and counts.feature_counts:
        # Features are counted less often, so their window may be older.
        start -= ceil((now - counts.feature_counts.at) / counts.width)
    return start * counts.width, min(stop * counts.width, now)

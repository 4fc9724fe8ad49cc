"""Everything that is known about one model at one moment.

The one pure step, which serves `run`, `audit` and `backfill`.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import ceil

import numpy as np

from exporter.alarms.episodes import Alarms, AlarmSubject, Episode, EpisodeTracker, FeedbackSignal, judged_subjects
from exporter.alarms.history import History, TrendCache, span_of
from exporter.alarms.rules import Rule, Verdict, judge
from exporter.alarms.trends import VersionResult, loop_signals, version_results, widening_under
from exporter.core.counts import AggregationKind, BucketCounts, Counts, Floats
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
    spec: ModelSpec
    rules: tuple[Rule, ...]
    at: float
    width: int = 0
    windows: tuple[Window, ...] = ()
    tables: tuple[MetricTable, ...] = ()
    withheld: tuple[WithheldNumbers, ...] = ()
    unusable: dict[str, float] = field(default_factory=dict)
    non_answers: dict[Scope, dict[str, int]] = field(default_factory=dict)  # rows by value, in the longest window
    verdicts: tuple[Verdict, ...] = ()
    breaches: tuple[Episode, ...] = ()  # open ones, which outlast an outage
    widening: dict[AlarmSubject, bool] = field(default_factory=dict)  # absent where the trend cannot be tested
    signals: tuple[FeedbackSignal, ...] = ()
    versions: tuple[VersionResult, ...] = ()


def assess(counts: Counts, spec: ModelSpec, rules: Sequence[Rule], windows: Sequence[Window], now: float) -> Evaluation:
    """Guards, metrics and verdicts on the given windows, shortest first, without regard to the past."""
    tables = measure(counts, spec, windows)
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
    )


@np.errstate(all="ignore")  # what is undefined comes out as NaN, which is never evidence
def evaluate(
    counts: Counts, spec: ModelSpec, rules: Sequence[Rule], alarms: Alarms, now: float, memo: TrendCache | None = None
) -> tuple[Evaluation, Alarms]:
    """The rolling windows at `now`, and the alarms carried forward. Scans run when a bucket has closed."""
    windows = windows_at(spec, counts.width, now)
    closed = closed_windows(spec, counts.width, counts.closed, now)
    evaluation = assess(counts, spec, rules, windows, now)
    if spec.complete_after:
        # A batch may be loaded one group at a time, so rules do not see it until it is due.
        tables = measure(counts, spec, closed, only={rule.metric for rule in rules})
        evaluation = replace(evaluation, verdicts=tuple(judge(rules, tables, closed)))
    scanned = closed[-1].recent[1] * counts.width
    due = (scanned, evaluation.rules) != (alarms.scanned, alarms.rules)
    episodes = EpisodeTracker(alarms, spec, rules, now)
    _follow_estimates(episodes, counts, evaluation.verdicts, closed if spec.complete_after else windows, now, renew=due)
    if due:
        alarms = replace(_scan(evaluation, closed, episodes, memo), scanned=scanned, rules=evaluation.rules)
        episodes.follow_groups(counts, (windows[-1].matured[0], windows[-1].recent[1]))
    alarms = episodes.onto(alarms)
    return replace(
        evaluation,
        breaches=alarms.open,
        widening=dict(alarms.widening),
        signals=alarms.signals,
        versions=tuple(_versions(evaluation)),
    ), alarms


@np.errstate(all="ignore")
def find_breaches(counts: Counts, spec: ModelSpec, rules: Sequence[Rule], now: float, until: float) -> list[Episode]:
    """The episodes, ended or open, of a daemon that watched these counts from their first bucket up to `until`.

    A rule whose estimate decides is judged only at the end.
    """
    counts, end = counts.pooling_segments(spec.fewest_to_name), min(now, until)
    closed = closed_windows(spec, counts.width, counts.closed, now)
    windows = closed if spec.complete_after or until <= now else windows_at(spec, counts.width, now)
    episodes = EpisodeTracker(Alarms(), spec, rules, end)
    if unscanned := {rule.metric for rule in rules if not _is_scanned(rule)}:
        verdicts = list(judge(rules, measure(counts, spec, windows, only=unscanned), windows))
        _follow_estimates(episodes, counts, verdicts, windows, end, renew=True)
    for attribute_counts in counts_by_attribute(counts, spec):
        _follow_scans(episodes, History(attribute_counts, closed), rules)
    episodes.follow_groups(counts, (windows[-1].matured[0], windows[-1].recent[1]))
    return episodes.found


def _follow_estimates(
    episodes: EpisodeTracker,
    counts: Counts,
    verdicts: Sequence[Verdict],
    windows: list[Window],
    now: float,
    *,
    renew: bool,
) -> None:
    for verdict in verdicts:
        if not _is_scanned(verdict.rule):
            episodes.follow_estimate(verdict, *_basis(counts, verdict, windows, now), renew=renew)


def _follow_scans(episodes: EpisodeTracker, history: History, rules: Sequence[Rule]) -> None:
    measured = {metric.name for metric in metrics_of(history.attribute_counts)}
    for rule in rules:
        if _is_scanned(rule) and rule.covers(history.attribute_counts.scope) and rule.metric in measured:
            episodes.follow_scans(history, rule)


def _is_scanned(rule: Rule) -> bool:
    """A metric of a whole attribute or feature has no interval, so its estimate decides."""
    return rule.confirm and isinstance(CATALOGUE[rule.metric], GroupMetric)


def _basis(
    counts: Counts, verdict: Verdict, windows: Sequence[Window], now: float
) -> tuple[tuple[float, float], Floats]:
    """The times of the predictions behind a verdict, and how many of them each group has."""
    table, row = verdict.table, verdict.row
    metric, rows = CATALOGUE[verdict.rule.metric], verdict.result.rows
    assert rows is not None
    start, stop = span_of(windows[row], metric) if isinstance(metric, GroupMetric) else windows[row].recent
    if table.scope.feature and counts.feature_counts:
        start -= ceil((now - counts.feature_counts.at) / counts.width)
    return (start * counts.width, min(stop * counts.width, now)), rows[row]


def _scan(evaluation: Evaluation, closed: list[Window], episodes: EpisodeTracker, memo: TrendCache | None) -> Alarms:
    """Scan into the episodes and test the trends, one panel at a time so that memory stays small."""
    verdicts: dict[Scope, list[Verdict]] = defaultdict(list)
    for verdict in evaluation.verdicts:
        if verdict.judged.any():
            verdicts[verdict.table.scope].append(verdict)
    trends: list[tuple[AlarmSubject, bool]] = []
    signals: list[FeedbackSignal] = []
    series = lru_cache(4)(BucketCounts.series)  # every class reads the same sheet
    for table in evaluation.tables:
        if table.attribute_counts is None:
            continue
        history = History(table.attribute_counts, closed, memo, series)
        signals += loop_signals(history, table)
        _follow_scans(episodes, history, evaluation.rules)
        for verdict in verdicts[table.scope]:
            found = widening_under(history, verdict)
            trends += [(subject, found[group]) for group, subject in judged_subjects(verdict) if group in found]
    return Alarms(widening=tuple(trends), signals=tuple(signals))


def _versions(evaluation: Evaluation) -> Iterator[VersionResult]:
    for table in evaluation.tables:
        if table.attribute_counts and table.attribute_counts.bucket_counts(AggregationKind.VERSIONS):
            yield from version_results(table.attribute_counts, evaluation.windows[-1])


def stale_evaluation(spec: ModelSpec, rules: Sequence[Rule], alarms: Alarms, now: float) -> Evaluation:
    """What is left to say when the counts are stale: the limits, and the breaches that were confirmed."""
    stale = [
        WithheldNumbers(Scope(a.name), window, "", Reason.STALE) for a in spec.attributes for window in spec.windows
    ]
    return Evaluation(spec=spec, rules=tuple(rules), at=now, withheld=tuple(stale), breaches=alarms.open)

"""The one pure step, which serves `run`, `audit` and `backfill`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from math import ceil

import numpy as np

from exporter.counts.counts import Counts
from exporter.drift.alarms import Alarms, Episode, Signal, Subject
from exporter.drift.episodes import Episodes, judged_subjects
from exporter.drift.history import History, Memo, span_of
from exporter.drift.rules import Rule, Verdict, judge
from exporter.drift.signals import loop_signals
from exporter.drift.snapshot import Gauge, Snapshot
from exporter.drift.trend import widening_under
from exporter.drift.versions import version_gauges
from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.measure import Withheld, measure, metrics_of, non_answers, unusable_rows, withheld
from exporter.fairness.metric import GroupMetric
from exporter.fairness.panel import panels
from exporter.fairness.reading import Reason
from exporter.fairness.spec import Scope, Spec, Window, closed_windows, windows_at
from exporter.tallies import Floats, Kind, Sheet


def assess(counts: Counts, spec: Spec, rules: Sequence[Rule], windows: Sequence[Window], now: float) -> Snapshot:
    """Guards, metrics and verdicts on the given windows, shortest first, without regard to the past."""
    tables = measure(counts, spec, windows)
    return Snapshot(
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
    counts: Counts, spec: Spec, rules: Sequence[Rule], alarms: Alarms, now: float, memo: Memo | None = None
) -> tuple[Snapshot, Alarms]:
    """The rolling windows at `now`, and the alarms carried forward. Scans run when a bucket has closed."""
    windows = windows_at(spec, counts.width, now)
    closed = closed_windows(spec, counts.width, counts.closed, now)
    snapshot = assess(counts, spec, rules, windows, now)
    if spec.complete_after:
        # A batch may be loaded one group at a time, so rules do not see it until it is due.
        tables = measure(counts, spec, closed, only={rule.metric for rule in rules})
        snapshot = replace(snapshot, verdicts=tuple(judge(rules, tables, closed)))
    scanned = closed[-1].recent[1] * counts.width
    due = (scanned, snapshot.rules) != (alarms.scanned, alarms.rules)
    episodes = Episodes(alarms, spec, rules, now)
    _follow_estimates(episodes, counts, snapshot.verdicts, closed if spec.complete_after else windows, now, renew=due)
    if due:
        alarms = replace(_scan(snapshot, closed, episodes, memo), scanned=scanned, rules=snapshot.rules)
        episodes.follow_groups(counts, (windows[-1].matured[0], windows[-1].recent[1]))
    alarms = episodes.onto(alarms)
    signals = tuple(_gauges(snapshot, alarms.signals))
    return replace(snapshot, breaches=alarms.open, widening=dict(alarms.widening), signals=signals), alarms


@np.errstate(all="ignore")
def find_breaches(counts: Counts, spec: Spec, rules: Sequence[Rule], now: float, until: float) -> list[Episode]:
    """The episodes, ended or open, of a daemon that watched these counts from their first bucket up to `until`.

    A rule whose estimate decides is judged only at the end.
    """
    counts, end = counts.pooling_segments(spec.fewest_to_name), min(now, until)
    closed = closed_windows(spec, counts.width, counts.closed, now)
    windows = closed if spec.complete_after or until <= now else windows_at(spec, counts.width, now)
    episodes = Episodes(Alarms(), spec, rules, end)
    if unscanned := {rule.metric for rule in rules if not _is_scanned(rule)}:
        verdicts = list(judge(rules, measure(counts, spec, windows, only=unscanned), windows))
        _follow_estimates(episodes, counts, verdicts, windows, end, renew=True)
    for panel in panels(counts, spec):
        _follow_scans(episodes, History(panel, closed), rules)
    episodes.follow_groups(counts, (windows[-1].matured[0], windows[-1].recent[1]))
    return episodes.found


def _follow_estimates(
    episodes: Episodes, counts: Counts, verdicts: Sequence[Verdict], windows: list[Window], now: float, *, renew: bool
) -> None:
    for verdict in verdicts:
        if not _is_scanned(verdict.rule):
            episodes.follow_estimate(verdict, *_basis(counts, verdict, windows, now), renew=renew)


def _follow_scans(episodes: Episodes, history: History, rules: Sequence[Rule]) -> None:
    measured = {metric.name for metric in metrics_of(history.panel)}
    for rule in rules:
        if _is_scanned(rule) and rule.covers(history.panel.scope) and rule.metric in measured:
            episodes.follow_scans(history, rule)


def _is_scanned(rule: Rule) -> bool:
    """A metric of a whole attribute or feature has no interval, so its estimate decides."""
    return rule.confirm and isinstance(CATALOGUE[rule.metric], GroupMetric)


def _basis(
    counts: Counts, verdict: Verdict, windows: Sequence[Window], now: float
) -> tuple[tuple[float, float], Floats]:
    """The times of the predictions behind a verdict, and how many of them each group has."""
    table, row = verdict.table, verdict.row
    metric, rows = CATALOGUE[verdict.rule.metric], verdict.reading.rows
    assert rows is not None
    start, stop = span_of(windows[row], metric) if isinstance(metric, GroupMetric) else windows[row].recent
    if table.scope.feature and counts.profile:
        start -= ceil((now - counts.profile.at) / counts.width)
    return (start * counts.width, min(stop * counts.width, now)), rows[row]


def _scan(snapshot: Snapshot, closed: list[Window], episodes: Episodes, memo: Memo | None) -> Alarms:
    """Scan into the episodes and test the trends, one panel at a time so that memory stays small."""
    verdicts: dict[Scope, list[Verdict]] = defaultdict(list)
    for verdict in snapshot.verdicts:
        if verdict.judged.any():
            verdicts[verdict.table.scope].append(verdict)
    trends: list[tuple[Subject, bool]] = []
    signals: list[Signal] = []
    series = lru_cache(4)(Sheet.series)  # every class reads the same sheet
    for table in snapshot.tables:
        if table.panel is None:
            continue
        history = History(table.panel, closed, memo, series)
        signals += loop_signals(history, table)
        _follow_scans(episodes, history, snapshot.rules)
        for verdict in verdicts[table.scope]:
            found = widening_under(history, verdict)
            trends += [(subject, found[group]) for group, subject in judged_subjects(verdict) if group in found]
    return Alarms(widening=tuple(trends), signals=tuple(signals))


def _gauges(snapshot: Snapshot, signals: Sequence[Signal]) -> Iterator[Gauge]:
    for name, scope, group, holds in signals:
        labels = scope.labels | ({"group": group} if group else {}) | {"signal": name}
        yield Gauge("feedback_signal", labels, float(holds))
    for table in snapshot.tables:
        if table.panel and table.panel.sheet(Kind.VERSIONS):
            yield from version_gauges(table.panel, snapshot.windows[-1])


def withdrawn(spec: Spec, rules: Sequence[Rule], alarms: Alarms, now: float) -> Snapshot:
    """What is left to say when the counts are stale: the limits, and the breaches that were confirmed."""
    stale = [Withheld(Scope(a.name), window, "", Reason.STALE) for a in spec.attributes for window in spec.windows]
    return Snapshot(spec=spec, rules=tuple(rules), at=now, withheld=tuple(stale), breaches=alarms.open)

"""The one pure step, which serves `run`, `audit`, `backfill` and the retraining gate."""

from collections.abc import Sequence

from exporter.counts.counts import Counts
from exporter.drift.alarms import Alarms
from exporter.drift.rules import Rule, judge
from exporter.drift.snapshot import Snapshot
from exporter.fairness.measure import Withheld, measure, unusable_rows, withheld
from exporter.fairness.reading import Reason
from exporter.fairness.spec import Scope, Spec, Window, windows_at


def assess(
    counts: Counts, spec: Spec, rules: Sequence[Rule], windows: Sequence[Window], now: float
) -> Snapshot:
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
        verdicts=tuple(judge(rules, tables, windows)),
    )


def evaluate(
    counts: Counts, spec: Spec, rules: Sequence[Rule], alarms: Alarms, now: float
) -> tuple[Snapshot, Alarms]:
    """The rolling windows at `now`, and the alarms carried forward."""
    return assess(counts, spec, rules, windows_at(spec, counts.width, now), now), alarms


def withdrawn(spec: Spec, rules: Sequence[Rule], alarms: Alarms, now: float) -> Snapshot:
    """What is left to say when the counts are stale: the limits, and the breaches that were confirmed."""
    stale = [
        Withheld(Scope(a.name), window, "", Reason.STALE) for a in spec.attributes for window in spec.windows
    ]
    return Snapshot(spec=spec, rules=tuple(rules), at=now, withheld=tuple(stale), breaches=alarms.open)

"""Audits as plain records, which every output format is made from."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any

from exporter.audit.period import Audit
from exporter.drift.rules import findings
from exporter.durations import format_instant
from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.measure import Table
from exporter.fairness.metric import Count, GroupMetric, Statistic
from exporter.fairness.reading import Reason
from exporter.fairness.spec import Need
from exporter.values import MISSING

Record = dict[str, Any]

_MAY_BE_EXCLUDED = 0.02  # Local Law 144 lets an auditor leave out a category with less than this share


def report(audits: Sequence[Audit]) -> dict[str, list[Record]]:
    return {
        "groups": [group for audit in audits for group in group_records(audit)],
        "findings": [finding for audit in audits for finding in finding_records(audit)],
        "breaches": [breach for audit in audits for breach in breach_records(audit)],
        "columns": [column for audit in audits for column in column_records(audit)],
        "models": [model_record(audit) for audit in audits],
    }


def _number(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None


def _readings(table: Table, index: int) -> Record:
    """A small group's own rates are shown, and marked. It is never compared or judged."""
    record: Record = {}
    reasons = {}
    for name, reading in table.readings.items():
        metric, why = CATALOGUE[name], Reason(reading.why[0, index])
        shown = why is Reason.NONE or (why is Reason.SMALL_GROUP and isinstance(metric, Statistic))
        value = _number(reading.computed[0, index]) if shown else None
        record[name] = round(value or 0) if isinstance(metric, Count) else value
        if why >= Reason.SMALL_GROUP:
            reasons[name] = why.label
    return record | {"withheld": reasons}


def _names(provides: frozenset[Need]) -> list[str]:
    return [name for name, m in CATALOGUE.items() if isinstance(m, GroupMetric) and provides.issuperset(m.needs)]


def group_records(audit: Audit) -> Iterator[Record]:
    spec = audit.snapshot.spec
    for table in audit.snapshot.tables:
        if table.panel is None:
            continue
        # Without outcomes, their metrics are there as nulls, so that every model's records have one shape.
        blank = {} if table.scope.class_ else dict.fromkeys(_names(table.panel.provides | {Need.OUTCOMES}))
        bounds = {n: reading.interval() for n, reading in table.readings.items() if CATALOGUE[n].interval}
        references = {n: int(r.reference[0]) for n, r in table.readings.items() if r.reference is not None}
        records = []
        for index, group in enumerate(table.groups):
            record = {
                "model": spec.model,
                **table.scope.labels,
                "group": group,
                **blank,
                **_readings(table, index),
            }
            for name, sides in bounds.items():
                for side, bound in zip(("lower", "upper"), sides, strict=True):
                    record[f"{name}_{side}"] = None if record[name] is None else _number(bound[0, index])
            record["references"] = {n: table.groups[r] for n, r in references.items() if record[n] is not None}
            rows = record.get("logged_predictions", record.get("predictions"))
            small = record["withheld"].get("selection_rate") == Reason.SMALL_GROUP.label
            record["small"] = small if rows is None else rows < spec.min_group_size
            records.append(record)
        if not spec.multiclass:
            _add_local_law_144(audit, table, records)
        yield from records


def _add_local_law_144(audit: Audit, table: Table, records: list[Record]) -> None:
    """Impact ratios there are against the highest rate of any known category, whatever its size."""
    known = [record for record in records if record["group"] != MISSING]
    everyone = sum(record["predictions"] for record in records)
    unknown = everyone - sum(record["predictions"] for record in known)
    for record in records:
        record["unknown"] = unknown
        record["under_2_percent"] = record["group"] != MISSING and record["predictions"] < _MAY_BE_EXCLUDED * everyone
    rates = (
        {"impact_ratio": {r["group"]: r["favorable_rate"] for r in known}} if "favorable_rate" in table.readings else {}
    )
    if audit.scoring:
        for record in records:
            usable = Reason.UNUSABLE_ROWS.label != record["withheld"].get("group_share")
            record["scoring_rate"] = audit.scoring.get((table.scope, record["group"])) if usable else None
        higher_is_better = audit.snapshot.spec.positive_is_favorable
        rates["scoring_impact_ratio"] = {
            r["group"]: r["scoring_rate"] if higher_is_better else 1 - r["scoring_rate"]
            for r in known
            if r["scoring_rate"] is not None
        }
    # The highest rate is not known while any category's is withheld.
    unknowable = any(record["withheld"].get("group_share") == Reason.UNUSABLE_ROWS.label for record in known)
    assert table.panel is not None
    references = list(compress(table.groups, table.panel.unambiguous))
    for name, by_group in rates.items():
        highest = None if unknowable else max(filter(None, map(by_group.get, references)), default=None)
        for record in records:
            rate = by_group.get(record["group"])
            record[name] = round(rate / highest, 12) if highest and rate is not None else None
            if unknowable and record["group"] != MISSING:
                record["withheld"][name] = Reason.UNUSABLE_ROWS.label


def column_records(audit: Audit) -> Iterator[Record]:
    """Metrics of whole attributes and features."""
    for table in audit.snapshot.tables:
        if table.panel is None:
            yield {"model": audit.snapshot.spec.model, **table.scope.labels, **_readings(table, 0)}


def finding_records(audit: Audit) -> Iterator[Record]:
    for finding in findings(audit.snapshot.verdicts):
        yield {
            "model": audit.snapshot.spec.model,
            "metric": finding.rule.metric,
            "attribute": finding.scope.attribute,
            **finding.scope.labels,
            "group": finding.group,
            "value": _number(finding.value),
            "limit": finding.limit,
            "significant": finding.significant,
        }


def breach_records(audit: Audit) -> Iterator[Record]:
    for episode in audit.breaches:
        subject = episode.subject
        yield {
            "model": audit.snapshot.spec.model,
            "metric": subject.metric,
            "attribute": subject.scope.attribute,
            **subject.scope.labels,
            "group": subject.group,
            "reference": episode.reference or None,
            "began": format_instant(episode.began),
            "confirmed": format_instant(episode.started),
            "ended": episode.ended and format_instant(episode.ended),
            "value": episode.value,
            "limit": episode.rule.limits[episode.side],
            "window": subject.window,
        }


def model_record(audit: Audit) -> Record:
    snapshot = audit.snapshot
    record = {
        "model": snapshot.spec.model,
        "since": format_instant(audit.recent[0]),
        "until": format_instant(audit.recent[1]),
    }
    if Need.OUTCOMES in snapshot.spec.provides:
        record |= {
            "outcomes_since": format_instant(audit.matured[0]),
            "outcomes_until": format_instant(audit.matured[1]),
        }
    return {
        **record,
        "unusable_rows": {reason: round(rows) for reason, rows in snapshot.unusable.items()},
        "not_judged": [
            {"metric": e.rule.metric, "attribute": e.attribute, "reason": e.reason.label, "advice": e.advice}
            for e in audit.unjudged
        ],
        "non_answers": [
            {**scope.labels, "value": value, "rows": rows}
            for scope, by_value in snapshot.non_answers.items()
            for value, rows in by_value.items()
        ],
        "errors": list(audit.problems),
    }

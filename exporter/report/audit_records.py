"""Audits as plain records, which every output format is made from.

An audit as CSV.
"""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, TextIO

from exporter.alarms.rules import findings
from exporter.analysis.audit import Audit
from exporter.core.durations import format_instant
from exporter.core.values import MISSING
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.measure import MetricTable
from exporter.metrics.metric_kinds import Count, GroupMetric, Statistic
from exporter.metrics.results import Reason
from exporter.metrics.spec import Requirement

Record = dict[str, Any]

_MAY_BE_EXCLUDED = 0.02  # Local Law 144 lets an auditor leave out a category with less than this share

_KEYS = ("model", "segment", "attribute", "feature", "class", "group")
# Also after a semicolon or a line's end, where a spreadsheet that does not split on commas starts a new cell.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[-=+@\t\r\n\uff0b\uff0d\uff1d\uff20])")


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


def _results(table: MetricTable, index: int) -> Record:
    """A small group's own rates are shown, and marked. It is never compared or judged."""
    record: Record = {}
    reasons = {}
    for name, result in table.results.items():
        metric, why = CATALOGUE[name], Reason(result.why[0, index])
        shown = why is Reason.NONE or (why is Reason.SMALL_GROUP and isinstance(metric, Statistic))
        value = _number(result.computed[0, index]) if shown else None
        record[name] = round(value or 0) if isinstance(metric, Count) else value
        if why >= Reason.SMALL_GROUP:
            reasons[name] = why.label
    return record | {"withheld": reasons}


def _names(provides: frozenset[Requirement]) -> list[str]:
    return [name for name, m in CATALOGUE.items() if isinstance(m, GroupMetric) and provides.issuperset(m.needs)]


def group_records(audit: Audit) -> Iterator[Record]:
    spec = audit.evaluation.spec
    for table in audit.evaluation.tables:
        if table.attribute_counts is None:
            continue
        # Without outcomes, their metrics are there as nulls, so that every model's records have one shape.
        blank = (
            {}
            if table.scope.class_
            else dict.fromkeys(_names(table.attribute_counts.provides | {Requirement.OUTCOMES}))
        )
        bounds = {n: result.interval() for n, result in table.results.items() if CATALOGUE[n].interval}
        references = {n: int(r.reference[0]) for n, r in table.results.items() if r.reference is not None}
        records = []
        for index, group in enumerate(table.groups):
            record = {
                "model": spec.model,
                **table.scope.labels,
                "group": group,
                **blank,
                **_results(table, index),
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


def _add_local_law_144(audit: Audit, table: MetricTable, records: list[Record]) -> None:
    """Impact ratios there are against the highest rate of any known category, whatever its size."""
    known = [record for record in records if record["group"] != MISSING]
    everyone = sum(record["predictions"] for record in records)
    unknown = everyone - sum(record["predictions"] for record in known)
    for record in records:
        record["unknown"] = unknown
        record["under_2_percent"] = record["group"] != MISSING and record["predictions"] < _MAY_BE_EXCLUDED * everyone
    rates = (
        {"impact_ratio": {r["group"]: r["favorable_rate"] for r in known}} if "favorable_rate" in table.results else {}
    )
    if audit.scoring:
        for record in records:
            usable = Reason.UNUSABLE_ROWS.label != record["withheld"].get("group_share")
            record["scoring_rate"] = audit.scoring.get((table.scope, record["group"])) if usable else None
        higher_is_better = audit.evaluation.spec.positive_is_favorable
        rates["scoring_impact_ratio"] = {
            r["group"]: r["scoring_rate"] if higher_is_better else 1 - r["scoring_rate"]
            for r in known
            if r["scoring_rate"] is not None
        }
    # The highest rate is not known while any category's is withheld.
    unknowable = any(record["withheld"].get("group_share") == Reason.UNUSABLE_ROWS.label for record in known)
    assert table.attribute_counts is not None
    references = list(compress(table.groups, table.attribute_counts.unambiguous))
    for name, by_group in rates.items():
        highest = None if unknowable else max(filter(None, map(by_group.get, references)), default=None)
        for record in records:
            rate = by_group.get(record["group"])
            record[name] = round(rate / highest, 12) if highest and rate is not None else None
            if unknowable and record["group"] != MISSING:
                record["withheld"][name] = Reason.UNUSABLE_ROWS.label


def column_records(audit: Audit) -> Iterator[Record]:
    """Metrics of whole attributes and features."""
    for table in audit.evaluation.tables:
        if table.attribute_counts is None:
            yield {"model": audit.evaluation.spec.model, **table.scope.labels, **_results(table, 0)}


def finding_records(audit: Audit) -> Iterator[Record]:
    for finding in findings(audit.evaluation.verdicts):
        yield {
            "model": audit.evaluation.spec.model,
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
            "model": audit.evaluation.spec.model,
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
    evaluation = audit.evaluation
    record = {
        "model": evaluation.spec.model,
        "since": format_instant(audit.recent[0]),
        "until": format_instant(audit.recent[1]),
    }
    if Requirement.OUTCOMES in evaluation.spec.provides:
        record |= {
            "outcomes_since": format_instant(audit.matured[0]),
            "outcomes_until": format_instant(audit.matured[1]),
        }
    return {
        **record,
        "unusable_rows": {reason: round(rows) for reason, rows in evaluation.unusable.items()},
        "not_judged": [
            {"metric": e.rule.metric, "attribute": e.attribute, "reason": e.reason.label, "advice": e.advice}
            for e in audit.unjudged
        ],
        "non_answers": [
            {**scope.labels, "value": value, "rows": rows}
            for scope, by_value in evaluation.non_answers.items()
            for value, rows in by_value.items()
        ],
        "errors": list(audit.problems),
    }


def _cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    if isinstance(value, dict):
        value = "; ".join(f"{key}: {item}" for key, item in value.items())
    if isinstance(value, bool):
        return str(value).lower()
    return _FORMULA.sub("'", value) if isinstance(value, str) else value


def _subject(record: Record) -> tuple[str, ...]:
    return tuple(record.get(key) or "" for key in _KEYS)


def write_csv(audits: Sequence[Audit], out: TextIO) -> None:
    """One row a group, then one for each attribute or feature that has metrics of its own."""
    records = report(audits)
    rows = records["groups"] + records["columns"]
    unusable = {model["model"]: model["unusable_rows"] for model in records["models"]}
    findings: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for finding in sorted(records["findings"], key=lambda finding: finding["significant"]):
        findings[_subject(finding)][finding["metric"]] = "significant" if finding["significant"] else "not significant"
    breaches: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for breach in sorted(records["breaches"], key=lambda breach: not breach["ended"]):
        breaches[_subject(breach)][breach["metric"]] = f"ended {breach['ended']}" if breach["ended"] else "open"
    non_answers: dict[tuple[str, ...], dict[str, int]] = defaultdict(dict)
    for model in records["models"]:
        for entry in model["non_answers"]:
            non_answers[_subject(entry | {"model": model["model"], "group": MISSING})][entry["value"]] = entry["rows"]
    for row in rows:
        row["unusable_rows_of_model"] = {reason: number for reason, number in unusable[row["model"]].items() if number}
        row["findings"], row["breaches"] = findings[_subject(row)], breaches[_subject(row)]
        row["non_answers"] = non_answers[_subject(row)]
    names = dict.fromkeys(name for row in rows for name in row)
    first = [key for key in _KEYS if key in names or key in ("model", "attribute", "group")]
    writer = csv.DictWriter(out, list(dict.fromkeys([*first, *names])), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)

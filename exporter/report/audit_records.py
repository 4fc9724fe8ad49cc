"""Audits as flat records, for programs and spreadsheets: the fields of the JSON, and the same fields as CSV."""

import csv
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from exporter.alarms.episodes import Episode
from exporter.alarms.notices import notices
from exporter.alarms.rules import Finding
from exporter.analysis.audit import Audit
from exporter.analysis.earlier_findings import EarlierFinding
from exporter.analysis.group_figures import AttributeFigures, Figure, GroupFigures, finite
from exporter.core.durations import format_instant
from exporter.core.values import MISSING
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.spec import Scope
from exporter.report.accepted import AcceptedDisparity, accepted_disparities, terms
from exporter.report.renaming import notes_for_audit
from exporter.report.wording import significance

_Record = dict[str, Any]

_LEADING_COLUMNS = ("model", "segment", "attribute", "feature", "class", "group")
_ALWAYS_PRESENT = ("model", "attribute", "group")
# This matches where a spreadsheet would see the start of a formula. That includes after a semicolon or a line's end,
# where a spreadsheet that does not split on commas starts a new cell.
_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[-=+@\t\r\n\uff0b\uff0d\uff1d\uff20])")


def json_records(audits: Sequence[Audit]) -> dict[str, list[_Record]]:
    """Returns the document that `audit --format json` prints."""
    return {
        "groups": [record for audit in audits for _, record in _group_records(audit)],
        "findings": [_finding_record(audit, finding) for audit in audits for finding in audit.findings],
        "breaches": [_breach_record(audit, episode) for audit in audits for episode in audit.breaches],
        "accepted": [
            _accepted_record(audit, each)
            for audit in audits
            for each in accepted_disparities(audit.evaluation.verdicts)
        ],
        "notices": [
            {"model": audit.evaluation.spec.model, "text": text}
            for audit in audits
            for text in notices(audit.evaluation)
        ],
        "columns": [record for audit in audits for _, record in _column_records(audit)],
        "models": [_model_record(audit) for audit in audits],
    }


def _group_records(audit: Audit) -> Iterator[tuple[GroupFigures, _Record]]:
    """Yields each group with its record."""
    renamed = notes_for_audit(audit.evaluation)
    for attribute in audit.attributes:
        renaming = {"compared_since_renaming": True} if attribute.scope in renamed else {}
        for group in attribute.groups:
            yield group, _group_record(audit, attribute, group) | renaming


def _group_record(audit: Audit, attribute: AttributeFigures, group: GroupFigures) -> _Record:
    record: _Record = {"model": audit.evaluation.spec.model, **group.scope.labels, "group": group.group}
    # Without outcomes, their metrics are there as nulls, so that every model's records have one shape.
    record |= dict.fromkeys(attribute.possible_metrics)
    record |= _values(group.metrics)
    record["withheld"] = _reasons(group.all_figures)
    for name, figure in group.metrics.items():
        if CATALOGUE[name].interval:
            record[f"{name}_lower"] = figure.lower
            record[f"{name}_upper"] = figure.upper
    record["references"] = {
        name: figure.reference for name, figure in group.metrics.items() if figure.reference is not None
    }
    record["small"] = group.is_small
    if group.local_law_144:
        record["unknown"] = attribute.unknown
        record["under_2_percent"] = group.local_law_144.under_2_percent
        record |= _values(group.local_law_144.rates)
    return record


def _column_records(audit: Audit) -> Iterator[tuple[GroupFigures, _Record]]:
    """Yields each whole attribute or feature that has metrics of its own, with its record."""
    for column in audit.columns:
        labels = {"model": audit.evaluation.spec.model, **column.scope.labels}
        yield column, {**labels, **_values(column.metrics), "withheld": _reasons(column.metrics)}


def _values(figures: dict[str, Figure]) -> dict[str, float | None]:
    return {name: figure.value for name, figure in figures.items()}


def _reasons(figures: dict[str, Figure]) -> dict[str, str]:
    return {name: figure.withheld.label for name, figure in figures.items() if figure.withheld}


def _finding_record(audit: Audit, finding: Finding) -> _Record:
    return {
        "model": audit.evaluation.spec.model,
        "metric": finding.rule.metric,
        "attribute": finding.scope.attribute,
        **finding.scope.labels,
        "group": finding.group,
        "value": finite(finding.value),
        "limit": finding.limit,
        "significant": finding.significant,
        **({"until": format_instant(finding.until)} if isinstance(finding, EarlierFinding) else {}),
    }


def _accepted_record(audit: Audit, disparity: AcceptedDisparity) -> _Record:
    return {
        "model": audit.evaluation.spec.model,
        "metric": disparity.rule.metric,
        **disparity.scope.labels,
        "group": disparity.group,
        "value": finite(disparity.value),
        "limit": disparity.own_limit,
        "rule_limit": disparity.rule_limit,
        "reason": disparity.acceptance.reason,
        "by": disparity.acceptance.by,
        "until": format_instant(disparity.acceptance.until),
    }


def _breach_record(audit: Audit, episode: Episode) -> _Record:
    subject = episode.subject
    return {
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


def _model_record(audit: Audit) -> _Record:
    record: _Record = {"model": audit.evaluation.spec.model}
    record["since"], record["until"] = map(format_instant, audit.recent)
    if audit.has_outcomes:
        record["outcomes_since"], record["outcomes_until"] = map(format_instant, audit.matured)
    record["unusable_rows"] = audit.unusable_rows
    record["not_judged"] = [
        {"metric": each.rule.metric, "attribute": each.attribute, "reason": each.reason.label, "advice": each.advice}
        for each in audit.unjudged
    ]
    record["non_answers"] = [
        {**scope.labels, "value": value, "rows": rows}
        for scope, by_value in audit.evaluation.non_answers.items()
        for value, rows in by_value.items()
    ]
    record["errors"] = list(audit.problems)
    return record


def write_csv(audits: Sequence[Audit], out: TextIO) -> None:
    """Writes a row for each group, and then one for each attribute or feature that has metrics of its own."""
    rows = [row for audit in audits for row in _csv_rows(audit, _group_records(audit))]
    rows += [row for audit in audits for row in _csv_rows(audit, _column_records(audit))]
    names = dict.fromkeys(name for row in rows for name in row)
    leading = [name for name in _LEADING_COLUMNS if name in names or name in _ALWAYS_PRESENT]
    writer = csv.DictWriter(out, list(dict.fromkeys([*leading, *names])), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows({name: _csv_cell(value) for name, value in row.items()} for row in rows)


def _csv_rows(audit: Audit, records: Iterable[tuple[GroupFigures, _Record]]) -> Iterator[_Record]:
    """Yields the records, each with what the JSON says about it in other sections, since a CSV has only one."""
    # Where several are about one metric and group, the gravest is written last, and so is the one that stays.
    findings: dict[tuple[Scope, str], dict[str, str]] = defaultdict(dict)
    for finding in sorted(audit.findings, key=lambda finding: finding.significant):
        findings[finding.scope, finding.group][finding.rule.metric] = significance(finding)
    breaches: dict[tuple[Scope, str], dict[str, str]] = defaultdict(dict)
    for episode in sorted(audit.breaches, key=lambda episode: episode.ended is None):
        subject = episode.subject
        state = "open" if episode.ended is None else f"ended {format_instant(episode.ended)}"
        breaches[subject.scope, subject.group][subject.metric] = state
    accepted: dict[tuple[Scope, str], dict[str, str]] = defaultdict(dict)
    for each in accepted_disparities(audit.evaluation.verdicts):
        accepted[each.scope, each.group][each.rule.metric] = f"limit {each.own_limit:g} {terms(each.acceptance)}"
    all_notices = "; ".join(notices(audit.evaluation))
    unusable_rows = {reason: rows for reason, rows in audit.unusable_rows.items() if rows}
    for group, record in records:
        yield record | {
            "unusable_rows_of_model": unusable_rows,
            "findings": findings[group.scope, group.group],
            "breaches": breaches[group.scope, group.group],
            "non_answers": audit.evaluation.non_answers.get(group.scope, {}) if group.group == MISSING else {},
            "accepted": accepted[group.scope, group.group],
            "notices_of_model": all_notices,
        }


def _csv_cell(value: object) -> object:
    """Returns a field as one cell. Text that a spreadsheet would run as a formula gets an apostrophe to stay text."""
    if isinstance(value, dict):
        value = "; ".join(f"{key}: {item}" for key, item in value.items())
    if isinstance(value, bool):
        return str(value).lower()
    return _FORMULA_START.sub("'", value) if isinstance(value, str) else value

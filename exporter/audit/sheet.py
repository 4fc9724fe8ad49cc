"""An audit as CSV."""

import csv
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import TextIO

from exporter.audit.period import Audit
from exporter.audit.records import Record, report
from exporter.values import MISSING

_KEYS = ("model", "segment", "attribute", "feature", "class", "group")
# Also after a semicolon or a line's end, where a spreadsheet that does not split on commas starts a new cell.
_FORMULA = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[-=+@\t\r\n\uff0b\uff0d\uff1d\uff20])")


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

"""An audit as CSV."""

import csv
from collections.abc import Sequence
from typing import TextIO

from exporter.audit.period import Audit
from exporter.audit.records import report

_KEYS = ("model", "segment", "attribute", "feature", "class", "group")


def _cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    if isinstance(value, dict):
        value = "; ".join(f"{key}: {item}" for key, item in value.items())
    if isinstance(value, bool):
        return str(value).lower()
    return f"'{value}" if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r")) else value


def write_csv(audits: Sequence[Audit], out: TextIO) -> None:
    """One row a group, then one for each attribute or feature that has metrics of its own."""
    records = report(audits)
    rows = records["groups"] + records["columns"]
    unusable = {model["model"]: model["unusable_rows"] for model in records["models"]}
    for row in rows:
        row["unusable_rows_of_model"] = {reason: number for reason, number in unusable[row["model"]].items() if number}
        past = [f for f in records["findings"] if all((f.get(key) or "") == (row.get(key) or "") for key in _KEYS)]
        row["findings"] = {f["metric"]: "significant" if f["significant"] else "not significant" for f in past}
    names = dict.fromkeys(name for row in rows for name in row)
    first = [key for key in _KEYS if key in names or key in ("model", "attribute", "group")]
    writer = csv.DictWriter(out, list(dict.fromkeys([*first, *names])), quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    writer.writerows({name: _cell(value) for name, value in row.items()} for row in rows)

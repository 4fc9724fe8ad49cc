"""An audit as tables for a terminal."""

from collections.abc import Iterator, Sequence
from itertools import groupby

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from exporter.analysis.audit import Audit
from exporter.core.values import MISSING, printable
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.results import EXPLANATIONS, Reason
from exporter.report.audit_records import (
    Record,
    breach_records,
    column_records,
    finding_records,
    group_records,
    model_record,
)
from exporter.report.status import Status, combine, describe, rule_statuses, summaries_by_scope
from exporter.report.wording import caveats

_LOCAL_LAW_144 = ("scoring_rate", "impact_ratio", "scoring_impact_ratio")
_GAP = 3


def _figure(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:,.3f}"


def _place(record: Record) -> str:
    named = [f"{key} {record[key]}" for key in ("segment", "class", "feature") if key in record]
    return printable(", ".join(filter(None, [record.get("attribute"), *named])))


def _column(record: Record, names: list[str]) -> list[str]:
    """A group's name and figures, padded to one width."""
    cells = [printable(record["group"]) + "*" * record["small"] + "†" * record.get("under_2_percent", False)]
    for name in names:
        starred = record["withheld"].get(name) == Reason.SMALL_GROUP.label and record[name] is not None
        cells.append(_figure(record.get(name)) + "*" * starred)
    width = max(map(cell_len, cells)) + _GAP
    return [" " * (width - cell_len(cell)) + cell for cell in cells]


def _group_tables(records: list[Record], width: int) -> Iterator[str]:
    """Metrics down the side and groups across, in as many tables as the width needs."""
    names = [name for name in (*CATALOGUE, *_LOCAL_LAW_144) if any(r.get(name) is not None for r in records)]
    side = [name.ljust(max(map(len, names))) for name in ("", *names)]
    tables: list[list[str]] = []
    for column in (_column(record, names) for record in records):
        if not tables or cell_len(tables[-1][0] + column[0]) > width:
            tables.append(side)
        tables[-1] = [line + cell for line, cell in zip(tables[-1], column, strict=True)]
    for head, *lines in tables:
        yield "\n".join([head, "─" * cell_len(head), *lines, ""])


def _notes(groups: list[Record], model: Record) -> list[str]:
    reasons = sorted({reason for record in groups for reason in record["withheld"].values()})
    notes = [f"Withheld or marked, {label}: {EXPLANATIONS[Reason[label.upper()]]}" for label in reasons]
    if Reason.SMALL_GROUP.label in reasons:
        notes.append("* Too few rows: shown here, but never exported, compared or judged.")
    if any(record.get("under_2_percent") for record in groups):
        notes.append("† Under 2% of the predictions.")
    notes += [f"Left out, {reason}: {rows:,} rows." for reason, rows in model["unusable_rows"].items() if rows]
    for entry in model["non_answers"]:
        notes.append(f'Taken as {MISSING} in {_place(entry)}: "{entry["value"]}", {entry["rows"]:,} rows.')
    return notes


def _breach(record: Record) -> Text:
    whom = f" for {record['group']}" if record["group"] else ""
    against = f" against {record['reference']}" if record["reference"] else ""
    end = f"ended {record['ended']}" if record["ended"] else "still open"
    words = (
        f"Breach: {record['metric']}{whom} ({_place(record)}) was {_value(record)}{against} from {record['began']}, "
        f"past the limit {record['limit']:g}: confirmed {record['confirmed']}, {end}"
    )
    return Text(printable(words), style="yellow" if record["ended"] else "bold red")


def _conclusions(audit: Audit) -> list[Text]:
    """The gravest come last, where the terminal stops scrolling."""
    lines = [
        Text(printable(f"Could not be judged: {entry.rule.metric} by {entry.attribute or 'feature'}. {entry.advice}"))
        for entry in audit.unjudged
    ]
    lines += map(_finding, sorted(finding_records(audit), key=lambda record: record["significant"]))
    lines += map(_breach, sorted(breach_records(audit), key=lambda record: not record["ended"]))
    if not lines:
        standing = combine(summaries_by_scope(audit.evaluation, rule_statuses(audit.evaluation)).values())
        passed = standing.level is Status.WITHIN_LIMITS
        lines = [Text("No value is past a limit." if passed else printable(describe(standing, audit.evaluation.at)))]
    return [*(Text(printable(caveat), style="yellow") for caveat in caveats(audit.evaluation)), *lines]


def _value(record: Record) -> str:
    return "infinite" if record["value"] is None else _figure(record["value"])


def _finding(record: Record) -> Text:
    whom = printable(f" for {record['group']}") if record["group"] else ""
    weight = "significant" if record["significant"] else "not significant"
    words = (
        f"{record['metric']} is {_value(record)}{whom} ({_place(record)}), past the limit {record['limit']:g}: {weight}"
    )
    return Text(words, style="bold red" if record["significant"] else "yellow")


def print_tables(audits: Sequence[Audit], console: Console) -> None:
    for audit in audits:
        model, groups = model_record(audit), list(group_records(audit))
        console.print(Text(f"{model['model']}: predictions from {model['since']} to {model['until']}", style="bold"))
        if "outcomes_since" in model:
            console.print(Text(f"Outcomes of those from {model['outcomes_since']} to {model['outcomes_until']}"))
        console.line()
        if not groups:
            console.print(
                Text(f"No predictions in this period, so nothing is judged. {audit.advice}\n"), soft_wrap=True
            )
            continue
        for place, records in groupby(groups, _place):
            console.out(place, style="bold")
            console.out(*_group_tables(list(records), console.width), sep="\n")
        for record in column_records(audit):
            figures = ", ".join(f"{name} {_figure(record[name])}" for name in CATALOGUE if name in record)
            console.print(Text(f"{_place(record)}: {figures}"))
        for line in (*(Text(printable(note)) for note in _notes(groups, model)), "", *_conclusions(audit), ""):
            console.print(line, soft_wrap=True)

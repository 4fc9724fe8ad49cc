"""Audits as tables for a terminal, each followed by its notes and conclusions."""

import math
from collections.abc import Iterator, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from exporter.alarms.episodes import Episode
from exporter.alarms.notices import notices
from exporter.alarms.rules import Finding
from exporter.analysis.audit import Audit
from exporter.analysis.earlier_findings import EarlierFinding
from exporter.analysis.group_figures import GroupFigures
from exporter.core.durations import format_instant
from exporter.core.values import MISSING, printable
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.results import EXPLANATIONS, Reason
from exporter.report.accepted import accepted_disparities, count_accepted, is_past_own_limit
from exporter.report.renaming import notes_for_audit
from exporter.report.status import Status, describe, model_summary
from exporter.report.wording import caveats, place, significance

_ROW_ORDER = (*CATALOGUE, "scoring_rate", "impact_ratio", "scoring_impact_ratio")
_COLUMN_GAP = 3


def print_tables(audits: Sequence[Audit], console: Console) -> None:
    for audit in audits:
        _print_heading(audit, console)
        if not audit.attributes:
            message = f"No predictions in this period, so nothing is judged. {audit.advice}\n"
            console.print(*_warnings(audit), Text(message), sep="\n", soft_wrap=True)
            continue
        for attribute in audit.attributes:
            console.out(printable(place(attribute.scope)), style="bold")
            console.out(*_group_tables(attribute.groups, console.width), sep="\n")
        for column in audit.columns:
            values = [f"{name} {_number(column.metrics[name].value)}" for name in CATALOGUE if name in column.metrics]
            console.print(Text(f"{printable(place(column.scope))}: {', '.join(values)}"))
        notes = [Text(printable(note)) for note in _notes(audit)]
        for line in (*notes, "", *_conclusions(audit), ""):
            console.print(line, soft_wrap=True)


def _print_heading(audit: Audit, console: Console) -> None:
    since, until = map(format_instant, audit.recent)
    console.print(Text(f"{audit.evaluation.spec.model}: predictions from {since} to {until}", style="bold"))
    if audit.has_outcomes:
        since, until = map(format_instant, audit.matured)
        console.print(Text(f"Outcomes of those from {since} to {until}"))
    console.line()


def _number(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:,}" if isinstance(value, int) else f"{value:,.3f}"


def _group_tables(groups: Sequence[GroupFigures], width: int) -> Iterator[str]:
    """Yields tables with the metrics down the side and the groups across, as many as the terminal's width needs."""
    with_value = {name for group in groups for name, figure in group.all_figures.items() if figure.value is not None}
    metrics = [name for name in _ROW_ORDER if name in with_value]
    side = [name.ljust(max(map(len, metrics))) for name in ("", *metrics)]
    tables: list[list[str]] = []  # Each is a list of lines.
    for group in groups:
        column = _group_column(group, metrics)
        if not tables or cell_len(tables[-1][0] + column[0]) > width:
            tables.append(side)
        tables[-1] = [line + cell for line, cell in zip(tables[-1], column, strict=True)]
    for head, *lines in tables:
        yield "\n".join([head, "─" * cell_len(head), *lines, ""])


def _group_column(group: GroupFigures, metrics: Sequence[str]) -> list[str]:
    """Returns a group's name and figures, padded to one width."""
    heading = printable(group.group)
    if group.is_small:
        heading += "*"
    if group.is_under_2_percent:
        heading += "†"
    cells = [heading]
    figures = group.all_figures
    for figure in (figures[metric] for metric in metrics):
        is_marked = figure.withheld is Reason.SMALL_GROUP and figure.value is not None
        cells.append(_number(figure.value) + ("*" if is_marked else ""))
    width = max(map(cell_len, cells)) + _COLUMN_GAP
    return [" " * (width - cell_len(cell)) + cell for cell in cells]


def _notes(audit: Audit) -> Iterator[str]:
    """Yields the notes that explain the tables' marks and gaps, and say which rows were set aside."""
    groups = audit.groups
    reasons = {figure.withheld for group in groups for figure in group.all_figures.values() if figure.withheld}
    for reason in sorted(reasons, key=lambda reason: reason.label):
        yield f"Withheld or marked, {reason.label}: {EXPLANATIONS[reason]}"
    if Reason.SMALL_GROUP in reasons:
        yield "* Too few people: shown here, but never exported, compared or judged."
    if any(group.is_under_2_percent for group in groups):
        yield "† Under 2% of the predictions."
    yield from notes_for_audit(audit.evaluation).values()
    for cause, rows in audit.unusable_rows.items():
        if rows:
            yield f"Left out, {cause}: {rows:,} rows."
    for scope, by_value in audit.evaluation.non_answers.items():
        for value, rows in by_value.items():
            yield f'Taken as {MISSING} in {place(scope)}: "{value}", {rows:,} rows.'


def _warnings(audit: Audit) -> list[Text]:
    """Returns what the config leaves open, and what the counts suggest about it."""
    return [Text(printable(text), style="yellow") for text in (*caveats(audit.evaluation), *notices(audit.evaluation))]


def _conclusions(audit: Audit) -> list[Text]:
    """Returns the closing lines. The gravest come last, where the terminal stops scrolling."""
    evaluation = audit.evaluation
    lines = [
        Text(printable(f"Could not be judged: {entry.rule.metric} by {entry.attribute or 'feature'}. {entry.advice}"))
        for entry in audit.unjudged
    ]
    lines += map(_finding_line, sorted(audit.findings, key=lambda finding: finding.significant))
    lines += map(_breach_line, sorted(audit.breaches, key=lambda episode: episode.ended is None))
    accepted = accepted_disparities(evaluation.verdicts)
    if not lines:
        summary = model_summary(evaluation)
        if summary.status is Status.WITHIN_LIMITS:
            closing = "No value is past a limit."
        elif summary.status is Status.ACCEPTED:
            closing = f"{count_accepted(len(accepted))} There is no finding."
        else:
            closing = describe(summary, evaluation.at)
        lines = [Text(printable(closing))]
    accepted_lines = [Text(printable(f"Accepted: {each.description}"), style="blue") for each in accepted]
    return [*_warnings(audit), *accepted_lines, *lines]


def _finding_line(finding: Finding) -> Text:
    value = _number(finding.value) if math.isfinite(finding.value) else "infinite"
    for_group = f" for {finding.group}" if finding.group else ""
    until = f" until {format_instant(finding.until)}" if isinstance(finding, EarlierFinding) else ""
    limit = "its accepted limit" if is_past_own_limit(finding) else "the limit"
    words = (
        f"{finding.rule.metric} is {value}{for_group} ({place(finding.scope)}){until}, "
        f"past {limit} {finding.limit:g}: {significance(finding)}"
    )
    return Text(printable(words), style="bold red" if finding.significant else "yellow")


def _breach_line(episode: Episode) -> Text:
    subject = episode.subject
    value = "infinite" if episode.value is None else _number(episode.value)
    for_group = f" for {subject.group}" if subject.group else ""
    against = f" against {episode.reference}" if episode.reference else ""
    end = "still open" if episode.ended is None else f"ended {format_instant(episode.ended)}"
    words = (
        f"Breach: {subject.metric}{for_group} ({place(subject.scope)}) was {value}{against} "
        f"from {format_instant(episode.began)}, past the limit {episode.rule.limits[episode.side]:g}: "
        f"confirmed {format_instant(episode.started)}, {end}"
    )
    return Text(printable(words), style="bold red" if episode.ended is None else "yellow")

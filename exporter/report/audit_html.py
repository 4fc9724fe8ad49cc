"""An audit as one self-contained, printable HTML file.

Audit records as the HTML report's tables.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from exporter.alarms.episodes import Episode
from exporter.alarms.evaluation import Evaluation
from exporter.analysis.audit import Audit
from exporter.core.values import MISSING
from exporter.metrics.catalogue import CATALOGUE, SECTIONS
from exporter.metrics.results import Reason
from exporter.metrics.spec import ModelSpec, Requirement, Scope
from exporter.report.audit_records import Record, column_records, finding_records, group_records, model_record
from exporter.report.bias_sources import BiasSummary, GroupValue, sources
from exporter.report.html import Grid, GridCell, GridColumn, GridRow, IntervalValue, figure, render
from exporter.report.status import Status, combine, describe, rule_statuses, summaries_by_scope
from exporter.report.wording import (
    caveats,
    counted,
    definition,
    instant,
    length,
    limits,
    number,
    percent,
    place,
    round_number,
    rows_by_value,
    scope_of,
    title,
    whom,
)

Levels = dict[tuple[Scope, str, str], Status]  # of findings, by scope, group and metric

_ACROSS = 6  # columns that fit a printed page
LOCAL_LAW_144 = "Figures for Local Law 144"
_LAW_METRICS = {
    "predictions": CATALOGUE["predictions"].help,
    "favorable_rate": CATALOGUE["favorable_rate"].help,
    "impact_ratio": "The favorable rate, which the law calls selection rate, ÷ the highest of any known category.",
    "scoring_rate": "Share of scores above the overall median.",
    "scoring_impact_ratio": "The share of scores on the favorable side of the median ÷ the highest such share.",
}


@dataclass(frozen=True)
class ReportSection:
    name: str
    grids: list[tuple[str, Grid]]
    note: str = ""


@dataclass(frozen=True)
class ModelReport:
    name: str
    level: Status
    sentence: str
    basis: dict[str, str]
    breaches: Grid
    findings: Grid
    parts: list[ReportSection]
    sources: list[BiasSummary]


def html_report(audits: Sequence[Audit], errors: Sequence[str], now: float) -> bytes:
    """`errors` says what could not be audited, which the file must show to somebody who never saw the terminal."""
    chapters = [_chapter(audit) for audit in audits]
    tables = [table for chapter in chapters for part in chapter.parts for table in part.grids]
    return render(
        "report.html",
        chapters=chapters,
        errors=errors,
        now=now,
        has_local_law_144=any(heading == LOCAL_LAW_144 for heading, _ in tables),
        explained={label: text for _, grid in tables for label, text in grid.reasons.items()},
        definitions=dict(sorted({column.name: column.help for _, grid in tables for column in grid.columns}.items())),
    )


def _chapter(audit: Audit) -> ModelReport:
    evaluation = audit.evaluation
    groups, columns, findings = (list(of(audit)) for of in (group_records, column_records, finding_records))
    levels = {(scope_of(f), f["group"], f["metric"]): level_of(f) for f in sorted(findings, key=level_of)}
    parts = []
    for scope, members in groupby(groups, scope_of):
        records = list(members)
        unknown = records[0].get("unknown")
        note = "" if unknown is None else f"Unknown {scope.attribute}: {counted(unknown, 'prediction')}."
        parts.append(ReportSection(f"By {place(scope)}", list(group_grids(records, evaluation, levels)), note))
    if columns:
        parts.append(ReportSection("Whole attributes and features", list(column_grids(columns, levels))))

    def entries(metric: str) -> Iterator[GroupValue]:
        for record in (*groups, *columns):
            compared = record.get("group") != MISSING and not is_reference(record, metric)
            if metric in record and compared and evaluation.spec.has_direction(record.get("class", "")):
                yield GroupValue(scope_of(record), record.get("group", ""), number_of(record, metric))

    standing = combine(summaries_by_scope(evaluation, rule_statuses(evaluation)).values())
    in_breach = any(episode.ended is None for episode in audit.breaches)
    sentences = [*_breach_summary(audit), *_finding_summary(findings)]
    if not findings and not in_breach:
        sentences.insert(0, f"{describe(standing, evaluation.at)} {audit.advice}".rstrip())
    return ModelReport(
        name=evaluation.spec.model,
        level=Status.BREACH if in_breach else standing.level,
        sentence=" ".join([*sentences, *caveats(evaluation)]),
        basis=dict(_basis(audit)),
        breaches=breach_grid(audit.breaches, evaluation.spec),
        findings=finding_grid(findings, groups + columns, evaluation.spec),
        parts=parts,
        sources=sources(evaluation.spec, entries, None),
    )


def _breach_summary(audit: Audit) -> Iterator[str]:
    still_open = [episode for episode in audit.breaches if episode.ended is None]
    if still_open:
        metric, _, scope, group = still_open[0].subject
        more = f" So {'is 1 more check' if len(still_open) == 2 else f'are {len(still_open) - 1:,} more checks'}."
        yield (
            f"{about(metric, scope, group, audit.evaluation.spec)} is in breach at the end of the period, "
            f"on predictions since {instant(still_open[0].began)}.{more * (len(still_open) > 1)}"
        )
    if ended := len(audit.breaches) - len(still_open):
        yield f"{counted(ended, 'breach', 'breaches')} began and ended within the period."


def _finding_summary(findings: list[Record]) -> Iterator[str]:
    significant = sum(finding["significant"] for finding in findings)
    if findings:
        yield f"{counted(len(findings), 'value is', 'values are')} past a limit, {significant or 'none'} significantly."


def _direction(evaluation: Evaluation) -> str:
    spec = evaluation.spec
    if spec.multiclass:
        known = [
            f"{name} is {'good' if good else 'bad'} for the person." for name, good in spec.class_is_favorable.items()
        ]
        return " ".join(["Each class is compared with the rest.", *known])
    words = ("lower", "higher") if Requirement.REGRESSION in spec.provides else ("negative", "positive")
    return f"A {words[spec.positive_is_favorable]} prediction is good for the person."


def _basis(audit: Audit) -> Iterator[tuple[str, str]]:
    evaluation, spec, model = audit.evaluation, audit.evaluation.spec, model_record(audit)
    yield "Predictions", "From {} to {}.".format(*map(instant, audit.recent))
    if "outcomes_since" in model:
        wait = f" They take {length(spec.matures_after)} to mature." if spec.matures_after else ""
        yield "Outcomes", "Of predictions from {} to {}.".format(*map(instant, audit.matured)) + wait
    if segments := sorted({table.scope.segment for table in evaluation.tables} - {""}):
        yield "Segments", f"Each is compared within itself: {', '.join(segments)}."
    yield "Classes" if spec.multiclass else "Favorable", _direction(evaluation)
    rules = [
        f"{title(rule.metric, spec.has_direction(rule.class_))} {limits(rule)}, "
        f"by {', '.join(name or 'feature' for name in rule.attributes)}"
        + (f", for class {rule.class_}." if rule.class_ else ".")
        for rule in evaluation.rules
    ]
    yield "Rules", "\n".join(rules) or "None."
    named = [f"{attribute.name} = {attribute.reference}" for attribute in spec.attributes if attribute.reference]
    best_off = ["the best-off group on each metric"] if len(named) < len(spec.attributes) else []
    yield "References", "Against " + "; otherwise ".join(filter(None, [", ".join(named), *best_off])) + "."
    if Requirement.SAMPLE_RATE in spec.provides:
        yield "Sampling", "The log is a sample. Each row is weighted by 1 ÷ its sample rate."
    if spec.representative:
        yield "Missing outcomes", "Known outcomes stand in for the rest of their group and prediction."
    yield "Smallest group compared", f"{counted(spec.min_group_size, 'row')}."
    left_out = [f"{rows:,} for {reason}" for reason, rows in model["unusable_rows"].items() if rows]
    yield "Rows left out", f"{', '.join(left_out) or 'None'}."
    if taken := [f"In {place(scope)}: {rows_by_value(rows)}." for scope, rows in evaluation.non_answers.items()]:
        yield f"Taken as {MISSING}", "\n".join(taken)
    if unjudged := [f"{title(e.rule.metric)} by {e.attribute or 'feature'}. {e.advice}" for e in audit.unjudged]:
        yield "Could not be judged", "\n".join(unjudged)


def level_of(finding: Record) -> Status:
    return Status.SUSPECTED if finding["significant"] else Status.PAST_LIMIT


def number_of(record: Record, metric: str) -> IntervalValue:
    found = (record.get(metric + suffix) for suffix in ("", "_lower", "_upper"))
    value, lower, upper = (math.nan if value is None else value for value in found)
    unbounded = math.isnan(upper) and not math.isnan(lower)  # records hold no infinity
    return IntervalValue(
        value, lower, math.inf if unbounded else upper, Reason[record["withheld"].get(metric, "none").upper()]
    )


def is_reference(record: Record, metric: str) -> bool:
    return "group" in record and record["references"].get(metric) == record["group"]


def _grid(corner: str, records: Sequence[Record], notes: dict[str, str], levels: Levels, directed: bool = True) -> Grid:
    def row(record: Record) -> GridRow:
        scope, group = scope_of(record), record.get("group", "")
        figures = [
            figure(
                metric,
                number_of(record, metric),
                levels.get((scope, group, metric), Status.NO_RULE),
                is_reference=is_reference(record, metric),
            )
            for metric in notes
        ]
        return GridRow(group or place(scope), figures, " *" * record.get("small", False))

    columns = [
        GridColumn(title(metric, directed), note, definition(metric, directed)) for metric, note in notes.items()
    ]
    return Grid(corner, columns, [row(record) for record in records])


def _present(records: Sequence[Record], metric: str) -> bool:
    return any(record.get(metric) is not None or metric in record["withheld"] for record in records)


def group_grids(records: Sequence[Record], evaluation: Evaluation, levels: Levels) -> Iterator[tuple[str, Grid]]:
    """One attribute: its rules, and then every other metric. A table that continues another has no heading."""
    scope = scope_of(records[0])
    ruled: dict[str, list[str]] = {}
    for rule in evaluation.rules:
        if rule.covers(scope):
            ruled.setdefault(rule.metric, []).append(limits(rule))
    sections = {"Rules": list(ruled)} | {
        heading: [metric.name for metric in metrics if metric.name not in ruled]
        for heading, metrics in SECTIONS.items()
    }
    for heading, metrics in sections.items():
        shown = [metric for metric in metrics if _present(records, metric)]
        tables = math.ceil(len(shown) / _ACROSS)
        for index in range(tables):
            part = shown[index * len(shown) // tables : (index + 1) * len(shown) // tables]
            notes = {metric: "; ".join(ruled.get(metric, ())) for metric in part}
            yield (
                "" if index else heading,
                _grid(scope.attribute, records, notes, levels, evaluation.spec.has_direction(scope.class_)),
            )
    if "impact_ratio" in records[0] or "scoring_rate" in records[0]:
        yield LOCAL_LAW_144, _local_law_144(scope.attribute, records)


def _local_law_144(corner: str, records: Sequence[Record]) -> Grid:
    def shown(record: Record, metric: str) -> GridCell:
        if (value := record[metric]) is None:
            withheld = Reason.UNUSABLE_ROWS.label in (record["withheld"].get(name) for name in (metric, "group_share"))
            return GridCell(why=Reason.UNUSABLE_ROWS if withheld else Reason.UNDEFINED)
        return GridCell(percent(value) if metric == "scoring_rate" else number(metric, value))

    metrics = [metric for metric in _LAW_METRICS if metric in records[0]]
    return Grid(
        corner,
        [GridColumn(title(m), "selection rate" * (m == "favorable_rate"), _LAW_METRICS[m]) for m in metrics],
        [
            GridRow(record["group"], [shown(record, metric) for metric in metrics], " †" * record["under_2_percent"])
            for record in records
            if record["group"] != MISSING
        ],
    )


def column_grids(records: Sequence[Record], levels: Levels) -> Iterator[tuple[str, Grid]]:
    for metric in CATALOGUE:
        if having := [record for record in records if metric in record]:
            yield "", _grid("Attribute or feature", having, {metric: ""}, levels)


def about(metric: str, scope: Scope, group: str, spec: ModelSpec) -> str:
    return f"{title(metric, spec.has_direction(scope.class_))} for {whom(scope, group)}"


def breach_grid(episodes: Sequence[Episode], spec: ModelSpec) -> Grid:
    """The open ones first."""
    rows = []
    for episode in sorted(episodes, key=lambda episode: episode.ended is not None):
        metric, _, scope, group = episode.subject
        value = number(metric, math.inf if episode.value is None else episode.value)
        figures = [
            GridCell(value, level=Status.NO_RULE if episode.ended else Status.BREACH),
            GridCell(round_number(metric, episode.rule.limits[episode.side])),
            GridCell(episode.reference or "–"),
            *(GridCell(instant(moment)) for moment in (episode.began, episode.started)),
            GridCell(instant(episode.ended) if episode.ended else "Still open"),
        ]
        rows.append(GridRow(about(metric, scope, group, spec), figures))
    headings = "Value when confirmed", "Limit", "Against", "Evidence from", "Confirmed", "Ended"
    return Grid("Rule and group", list(map(GridColumn, headings)), rows)


def finding_grid(findings: Sequence[Record], records: Sequence[Record], spec: ModelSpec) -> Grid:
    """The significant ones first."""
    by_subject = {(scope_of(record), record.get("group", "")): record for record in records}
    rows = []
    for finding in sorted(findings, key=level_of, reverse=True):
        metric, subject = finding["metric"], (scope_of(finding), finding["group"])
        record = by_subject[subject]
        found = IntervalValue(math.inf) if finding["value"] is None else number_of(record, metric)
        figures = [
            figure(metric, found, level_of(finding)),
            GridCell(round_number(metric, finding["limit"])),
            GridCell(record.get("references", {}).get(metric, "–")),
        ]
        rows.append(GridRow(about(metric, *subject, spec), figures))
    return Grid("Rule and group", [GridColumn("Value"), GridColumn("Limit"), GridColumn("Against")], rows)

"""Audits as one self-contained, printable HTML file, with a chapter for each model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from exporter.alarms.evaluation import Evaluation
from exporter.alarms.notices import notices
from exporter.alarms.rules import Finding, Rule
from exporter.analysis.audit import Audit
from exporter.analysis.earlier_findings import EarlierFinding
from exporter.analysis.group_figures import AttributeFigures, Figure, GroupFigures
from exporter.core.values import MISSING
from exporter.metrics.catalogue import CATALOGUE, SECTIONS
from exporter.metrics.results import Reason
from exporter.metrics.spec import ModelSpec, Requirement, Scope
from exporter.report.accepted import accepted_disparities, count_accepted, is_past_own_limit, own_limits_note, terms
from exporter.report.bias_sources import BiasSummary, GroupValue, bias_summaries
from exporter.report.html import Grid, GridCell, GridColumn, GridRow, IntervalValue, metric_cell, render
from exporter.report.renaming import notes_for_audit
from exporter.report.status import Status, describe, model_summary
from exporter.report.wording import (
    caveats,
    counted,
    definition,
    duration,
    instant,
    limits,
    number,
    percent,
    place,
    round_number,
    rows_by_value,
    title,
    whom,
)

_FindingStatuses = dict[tuple[Scope, str, str], Status]  # By scope, group and metric.

_MAX_COLUMNS = 6  # So many fit across a printed page.
_LOCAL_LAW_144 = "Figures for Local Law 144"
_LOCAL_LAW_144_DEFINITIONS = {
    "predictions": CATALOGUE["predictions"].help,
    "favorable_rate": CATALOGUE["favorable_rate"].help,
    "impact_ratio": "The favorable rate, which the law calls selection rate, ÷ the highest of any known category.",
    "scoring_rate": "Share of scores above the median of all groups together, within each segment.",
    "scoring_impact_ratio": "The share of scores on the favorable side of the median ÷ the highest such share.",
}


class HeadedGrid(NamedTuple):
    """This is a table with its heading. A table that continues another has none."""

    heading: str
    grid: Grid


@dataclass(frozen=True)
class ReportSection:
    """A section holds the tables of one attribute, or those of the whole attributes and features."""

    name: str
    grids: list[HeadedGrid]
    note: str = ""
    renaming: str = ""  # What a renaming of the groups means for the numbers, if there was one.


@dataclass(frozen=True)
class Chapter:
    """A chapter is the part of the report that is about one model."""

    name: str
    status: Status
    sentence: str
    notices: list[str]
    basis: dict[str, str]  # What the numbers rest on, as terms and their descriptions.
    breaches: Grid
    findings: Grid
    accepted: list[str]  # A description of each accepted disparity.
    sections: list[ReportSection]
    bias_summaries: list[BiasSummary]


def html_report(audits: Sequence[Audit], errors: Sequence[str], now: float) -> bytes:
    """Returns the report. It shows `errors`, which say what could not be audited, to a reader who saw no terminal."""
    chapters = [_chapter(audit) for audit in audits]
    grids = [grid for chapter in chapters for section in chapter.sections for grid in section.grids]
    definitions = {column.name: column.help for _, grid in grids for column in grid.columns}
    return render(
        "report.html",
        chapters=chapters,
        errors=errors,
        now=now,
        has_acceptances=any(rule.accepted for audit in audits for rule in audit.evaluation.rules),
        has_local_law_144=any(heading == _LOCAL_LAW_144 for heading, _ in grids),
        explanations={label: text for _, grid in grids for label, text in grid.explanations.items()},
        definitions=dict(sorted(definitions.items())),
    )


def _chapter(audit: Audit) -> Chapter:
    evaluation = audit.evaluation
    summary = model_summary(evaluation)
    accepted = accepted_disparities(evaluation.verdicts)
    sentences = [*_breach_sentences(audit), *_finding_sentences(audit)]
    if not audit.findings and not audit.open_breaches:
        sentences.insert(0, f"{describe(summary, evaluation.at)} {audit.advice}".rstrip())
    elif accepted:
        sentences.append(count_accepted(len(accepted)))
    sentences += caveats(evaluation)

    # Where two rules find the same value, the graver finding comes later and so is the one that stays.
    statuses = {(each.scope, each.group, each.rule.metric): Status.ACCEPTED for each in accepted} | {
        (finding.scope, finding.group, finding.rule.metric): _status_of(finding)
        for finding in sorted(audit.findings, key=_status_of)
        if not isinstance(finding, EarlierFinding)  # its value is not the one in the group's row
    }
    renamings = notes_for_audit(evaluation)
    sections = [
        _attribute_section(attribute, evaluation, statuses, renamings.get(attribute.scope, ""))
        for attribute in audit.attributes
    ]
    if audit.columns:
        sections.append(_columns_section(audit.columns, statuses))
    return Chapter(
        name=evaluation.spec.model,
        status=Status.BREACH if audit.open_breaches else summary.status,
        sentence=" ".join(sentences),
        notices=notices(evaluation),
        basis=dict(_basis(audit)),
        breaches=_breach_grid(audit),
        findings=_finding_grid(audit),
        accepted=[each.description for each in accepted],
        sections=sections,
        bias_summaries=bias_summaries(evaluation.spec, partial(_compared_values, audit), None),
    )


def _status_of(finding: Finding) -> Status:
    return Status.SUSPECTED if finding.significant else Status.PAST_LIMIT


def _check_name(metric: str, scope: Scope, group: str, spec: ModelSpec) -> str:
    """Returns a name such as "Disparate impact for sex = female"."""
    return f"{title(metric, spec.has_direction(scope.class_))} for {whom(scope, group)}"


def _interval_value(figure: Figure) -> IntervalValue:
    """Returns a figure as a cell takes it. An interval that has only a lower bound runs to infinity."""
    value, lower, upper = (math.nan if each is None else each for each in (figure.value, figure.lower, figure.upper))
    if figure.lower is not None and figure.upper is None:
        upper = math.inf
    return IntervalValue(value, lower, upper, figure.withheld)


def _compared_values(audit: Audit, metric: str) -> Iterator[GroupValue]:
    """Yields the values of a metric that can show bias: not a reference's, (missing)'s, or a neutral class's."""
    for group in (*audit.groups, *audit.columns):
        figure = group.metrics.get(metric)
        if figure is None or group.group in (MISSING, figure.reference):
            continue
        if audit.evaluation.spec.has_direction(group.scope.class_):
            yield GroupValue(group.scope, group.group, _interval_value(figure))


def _breach_sentences(audit: Audit) -> Iterator[str]:
    if audit.open_breaches:
        first, *others = audit.open_breaches
        subject = first.subject
        check = _check_name(subject.metric, subject.scope, subject.group, audit.evaluation.spec)
        yield f"{check} is in breach at the end of the period, on predictions since {instant(first.began)}."
        if others:
            yield "So is 1 more check." if len(others) == 1 else f"So are {len(others):,} more checks."
    if ended := len(audit.breaches) - len(audit.open_breaches):
        yield f"{counted(ended, 'breach', 'breaches')} began and ended within the period."


def _finding_sentences(audit: Audit) -> Iterator[str]:
    if audit.findings:
        values_are = counted(len(audit.findings), "value is", "values are")
        significant = sum(finding.significant for finding in audit.findings)
        yield f"{values_are} past a limit, {significant or 'none'} significantly."


def _basis(audit: Audit) -> Iterator[tuple[str, str]]:
    """Yields what the numbers rest on, as terms and their descriptions."""
    evaluation = audit.evaluation
    spec = evaluation.spec
    yield "Predictions", "From {} to {}.".format(*map(instant, audit.recent))
    if audit.has_outcomes:
        wait = f" They take {duration(spec.matures_after)} to mature." if spec.matures_after else ""
        yield "Outcomes", "Of predictions from {} to {}.".format(*map(instant, audit.matured)) + wait
    if segments := sorted({table.scope.segment for table in evaluation.tables} - {""}):
        yield "Segments", f"Each is compared within itself: {', '.join(segments)}."
    yield "Classes" if spec.multiclass else "Favorable", _describe_direction(spec)
    yield "Rules", "\n".join(_describe_rule(rule, spec) for rule in evaluation.rules) or "None."
    if exceptions := list(dict.fromkeys(_describe_acceptances(evaluation))):
        yield "Own limits", "\n".join(exceptions)
    yield "References", _describe_references(spec)
    if Requirement.SAMPLE_RATE in spec.provides:
        yield "Sampling", "The log is a sample. Each row is weighted by 1 ÷ its sample rate."
    if spec.representative:
        yield "Missing outcomes", "Known outcomes stand in for the rest of their group and prediction."
    yield "Smallest group compared", _describe_smallest_group(evaluation)
    left_out = [f"{rows:,} for {reason}" for reason, rows in audit.unusable_rows.items() if rows]
    yield "Rows left out", f"{', '.join(left_out) or 'None'}."
    if evaluation.non_answers:
        lines = [f"In {place(scope)}: {rows_by_value(rows)}." for scope, rows in evaluation.non_answers.items()]
        yield f"Taken as {MISSING}", "\n".join(lines)
    if audit.unjudged:
        lines = [
            f"{title(each.rule.metric)} by {each.attribute or 'feature'}. {each.advice}" for each in audit.unjudged
        ]
        yield "Could not be judged", "\n".join(lines)


def _describe_direction(spec: ModelSpec) -> str:
    if spec.multiclass:
        directions = [
            f"{name} is {'good' if is_favorable else 'bad'} for the person."
            for name, is_favorable in spec.class_is_favorable.items()
        ]
        return " ".join(["Each class is compared with the rest.", *directions])
    if Requirement.REGRESSION in spec.provides:
        favorable = "higher" if spec.positive_is_favorable else "lower"
    else:
        favorable = "positive" if spec.positive_is_favorable else "negative"
    return f"A {favorable} prediction is good for the person."


def _describe_rule(rule: Rule, spec: ModelSpec) -> str:
    attributes = ", ".join(name or "feature" for name in rule.attributes)
    for_class = f", for class {rule.class_}" if rule.class_ else ""
    return f"{title(rule.metric, spec.has_direction(rule.class_))} {limits(rule)}, by {attributes}{for_class}."


def _describe_acceptances(evaluation: Evaluation) -> Iterator[str]:
    """Yields each acceptance that is in force, whether or not its group needs it at present."""
    segments = {None, *(table.scope.segment for table in evaluation.tables)}  # One segment's report names no other.
    for rule in evaluation.rules:
        for acceptance in rule.accepted:
            if acceptance.segment in segments:
                scope = Scope(acceptance.attribute, acceptance.segment or "", rule.class_)
                check = _check_name(rule.metric, scope, acceptance.group, evaluation.spec)
                yield f"{check}: {limits(rule.for_group(scope, acceptance.group))}, accepted {terms(acceptance)}"


def _describe_smallest_group(evaluation: Evaluation) -> str:
    people = counted(evaluation.spec.min_group_size, "person", "people")
    if Requirement.PERSON in evaluation.spec.provides:
        return f"{people}, however many rows they have."
    if evaluation.panels:
        return f"{people}. Where people seem to recur, their number is estimated from one round's rows."
    return f"{people}, taking each row to be a different person."


def _describe_references(spec: ModelSpec) -> str:
    named = [f"{attribute.name} = {attribute.reference}" for attribute in spec.attributes if attribute.reference]
    references = [", ".join(named)] if named else []
    if len(named) < len(spec.attributes):
        references.append("the best-off group on each metric")
    return f"Against {'; otherwise '.join(references)}."


def _breach_grid(audit: Audit) -> Grid:
    """Returns the table of breaches, with the open ones first."""
    rows = []
    for episode in sorted(audit.breaches, key=lambda episode: episode.ended is not None):
        metric, _, scope, group = episode.subject
        value = number(metric, math.inf if episode.value is None else episode.value)
        cells = [
            GridCell(value, status=Status.NO_RULE if episode.ended else Status.BREACH),
            GridCell(round_number(metric, episode.rule.limits[episode.side])),
            GridCell(episode.reference or "–"),
            GridCell(instant(episode.began)),
            GridCell(instant(episode.started)),
            GridCell(instant(episode.ended) if episode.ended else "Still open"),
        ]
        rows.append(GridRow(_check_name(metric, scope, group, audit.evaluation.spec), cells))
    headings = "Value when confirmed", "Limit", "Against", "Evidence from", "Confirmed", "Ended"
    return Grid("Rule and group", list(map(GridColumn, headings)), rows)


def _finding_grid(audit: Audit) -> Grid:
    """Returns the table of findings, with the significant ones first."""
    groups = {(group.scope, group.group): group for group in (*audit.groups, *audit.columns)}
    rows = []
    for finding in sorted(audit.findings, key=_status_of, reverse=True):
        metric = finding.rule.metric
        name = _check_name(metric, finding.scope, finding.group, audit.evaluation.spec)
        if isinstance(finding, EarlierFinding):
            figure, name = finding.figure, f"{name}, until {instant(finding.until)}"
        else:
            figure = groups[finding.scope, finding.group].metrics[metric]
        value = _interval_value(figure) if math.isfinite(finding.value) else IntervalValue(math.inf)
        cells = [
            metric_cell(metric, value, _status_of(finding)),
            GridCell(round_number(metric, finding.limit), note="own limit" if is_past_own_limit(finding) else ""),
            GridCell(figure.reference or "–"),
        ]
        rows.append(GridRow(name, cells))
    return Grid("Rule and group", [GridColumn("Value"), GridColumn("Limit"), GridColumn("Against")], rows)


def _attribute_section(
    attribute: AttributeFigures, evaluation: Evaluation, statuses: _FindingStatuses, renaming: str
) -> ReportSection:
    """Returns one attribute's tables: the metrics that have a rule, every other metric, and Local Law 144's."""
    scope, groups = attribute.scope, attribute.groups
    limits_by_metric: dict[str, list[str]] = {}
    rules = [rule for rule in evaluation.rules if rule.covers(scope)]
    for rule in rules:
        limits_by_metric.setdefault(rule.metric, []).append(limits(rule))
    metrics_by_heading = {"Rules": list(limits_by_metric)}
    for heading, metrics in SECTIONS.items():
        metrics_by_heading[heading] = [metric.name for metric in metrics if metric.name not in limits_by_metric]

    worth_showing = {
        name
        for group in groups
        for name, figure in group.metrics.items()
        if figure.value is not None or figure.withheld
    }
    has_direction = evaluation.spec.has_direction(scope.class_)
    grids = []
    for heading, names in metrics_by_heading.items():
        for index, part in enumerate(_split_to_fit([name for name in names if name in worth_showing])):
            notes = {name: "; ".join(limits_by_metric.get(name, ())) for name in part}
            grid = _metrics_grid(scope.attribute, groups, notes, statuses, has_direction, rules)
            grids.append(HeadedGrid(heading if index == 0 else "", grid))
    if groups[0].local_law_144 and groups[0].local_law_144.rates:
        grids.append(HeadedGrid(_LOCAL_LAW_144, _local_law_144_grid(attribute)))

    note = ""
    if attribute.unknown is not None:
        note = f"Unknown {scope.attribute}: {counted(attribute.unknown, 'prediction')}."
    return ReportSection(f"By {place(scope)}", grids, note, renaming)


def _split_to_fit(metrics: list[str]) -> list[list[str]]:
    """Returns the metrics in the fewest parts that each fit across a page, as even in length as they can be."""
    total = len(metrics)
    parts = math.ceil(total / _MAX_COLUMNS)
    return [metrics[index * total // parts : (index + 1) * total // parts] for index in range(parts)]


def _columns_section(columns: Sequence[GroupFigures], statuses: _FindingStatuses) -> ReportSection:
    """Returns a table for each metric of whole attributes and features."""
    grids = []
    for metric in CATALOGUE:
        measured = [column for column in columns if metric in column.metrics]
        if measured:
            grid = _metrics_grid("Attribute or feature", measured, {metric: ""}, statuses)
            grids.append(HeadedGrid("", grid))
    return ReportSection("Whole attributes and features", grids)


def _metrics_grid(
    corner: str,
    groups: Sequence[GroupFigures],
    notes: dict[str, str],
    statuses: _FindingStatuses,
    has_direction: bool = True,
    rules: Sequence[Rule] = (),
) -> Grid:
    """Returns a table with a row for each group. `notes` names the columns' metrics, each with its note."""

    def cell(group: GroupFigures, metric: str) -> GridCell:
        figure = group.metrics[metric]
        status = statuses.get((group.scope, group.group, metric), Status.NO_RULE)
        own_limits = (own_limits_note(rule, group.scope, group.group) for rule in rules if rule.metric == metric)
        note = "; ".join(dict.fromkeys(filter(None, own_limits)))
        is_reference = figure.reference == group.group
        return metric_cell(metric, _interval_value(figure), status, is_reference=is_reference, note=note)

    def row(group: GroupFigures) -> GridRow:
        cells = [cell(group, metric) for metric in notes]
        return GridRow(group.group or place(group.scope), cells, " *" if group.is_small else "")

    columns = [
        GridColumn(title(metric, has_direction), note, definition(metric, has_direction))
        for metric, note in notes.items()
    ]
    return Grid(corner, columns, [row(group) for group in groups])


def _local_law_144_grid(attribute: AttributeFigures) -> Grid:
    def cell(group: GroupFigures, metric: str) -> GridCell:
        figure = group.all_figures[metric]
        if figure.value is None:
            is_unusable = figure.withheld is Reason.UNUSABLE_ROWS or group.has_unusable_predictions
            return GridCell(why=Reason.UNUSABLE_ROWS if is_unusable else Reason.UNDEFINED)
        return GridCell(percent(figure.value) if metric == "scoring_rate" else number(metric, figure.value))

    metrics = [metric for metric in _LOCAL_LAW_144_DEFINITIONS if metric in attribute.groups[0].all_figures]
    notes = {"favorable_rate": "selection rate"}
    columns = [GridColumn(title(name), notes.get(name, ""), _LOCAL_LAW_144_DEFINITIONS[name]) for name in metrics]
    rows = [
        GridRow(group.group, [cell(group, metric) for metric in metrics], " †" if group.is_under_2_percent else "")
        for group in attribute.groups
        if group.group != MISSING
    ]
    return Grid(attribute.scope.attribute, columns, rows)

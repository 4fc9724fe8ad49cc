"""Audit records as the HTML report's tables."""

import math
from collections.abc import Iterator, Sequence

from exporter.audit.records import Record
from exporter.drift.alarms import Episode
from exporter.drift.snapshot import Snapshot
from exporter.fairness.catalogue import CATALOGUE, SECTIONS
from exporter.fairness.reading import Reason
from exporter.fairness.spec import Scope, Spec
from exporter.values import MISSING
from exporter.web.page.grid import Column, Figure, Grid, Number, Row, figure
from exporter.web.page.standing import Level
from exporter.web.page.wording import (
    definition,
    instant,
    limits,
    number,
    percent,
    place,
    round_number,
    scope_of,
    title,
    whom,
)

Levels = dict[tuple[Scope, str, str], Level]  # of findings, by scope, group and metric

_ACROSS = 6  # columns that fit a printed page
LOCAL_LAW_144 = "Figures for Local Law 144"
_LAW_METRICS = {
    "predictions": CATALOGUE["predictions"].help,
    "favorable_rate": CATALOGUE["favorable_rate"].help,
    "impact_ratio": "The favorable rate, which the law calls selection rate, ÷ the highest of any known category.",
    "scoring_rate": "Share of scores above the overall median.",
    "scoring_impact_ratio": "The share of scores on the favorable side of the median ÷ the highest such share.",
}


def level_of(finding: Record) -> Level:
    return Level.SUSPECTED if finding["significant"] else Level.PAST_LIMIT


def number_of(record: Record, metric: str) -> Number:
    found = (record.get(metric + suffix) for suffix in ("", "_lower", "_upper"))
    value, lower, upper = (math.nan if value is None else value for value in found)
    unbounded = math.isnan(upper) and not math.isnan(lower)  # records hold no infinity
    return Number(
        value, lower, math.inf if unbounded else upper, Reason[record["withheld"].get(metric, "none").upper()]
    )


def is_reference(record: Record, metric: str) -> bool:
    return "group" in record and record["references"].get(metric) == record["group"]


def _grid(corner: str, records: Sequence[Record], notes: dict[str, str], levels: Levels, directed: bool = True) -> Grid:
    def row(record: Record) -> Row:
        scope, group = scope_of(record), record.get("group", "")
        figures = [
            figure(
                metric,
                number_of(record, metric),
                levels.get((scope, group, metric), Level.NO_RULE),
                is_reference=is_reference(record, metric),
            )
            for metric in notes
        ]
        return Row(group or place(scope), figures, " *" * record.get("small", False))

    columns = [Column(title(metric, directed), note, definition(metric, directed)) for metric, note in notes.items()]
    return Grid(corner, columns, [row(record) for record in records])


def _present(records: Sequence[Record], metric: str) -> bool:
    return any(record.get(metric) is not None or metric in record["withheld"] for record in records)


def group_grids(records: Sequence[Record], snapshot: Snapshot, levels: Levels) -> Iterator[tuple[str, Grid]]:
    """One attribute: its rules, and then every other metric. A table that continues another has no heading."""
    scope = scope_of(records[0])
    ruled: dict[str, list[str]] = {}
    for rule in snapshot.rules:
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
                _grid(scope.attribute, records, notes, levels, snapshot.spec.has_direction(scope.class_)),
            )
    if "impact_ratio" in records[0] or "scoring_rate" in records[0]:
        yield LOCAL_LAW_144, _local_law_144(scope.attribute, records)


def _local_law_144(corner: str, records: Sequence[Record]) -> Grid:
    def shown(record: Record, metric: str) -> Figure:
        if (value := record[metric]) is None:
            withheld = Reason.UNUSABLE_ROWS.label in (record["withheld"].get(name) for name in (metric, "group_share"))
            return Figure(why=Reason.UNUSABLE_ROWS if withheld else Reason.UNDEFINED)
        return Figure(percent(value) if metric == "scoring_rate" else number(metric, value))

    metrics = [metric for metric in _LAW_METRICS if metric in records[0]]
    return Grid(
        corner,
        [Column(title(m), "selection rate" * (m == "favorable_rate"), _LAW_METRICS[m]) for m in metrics],
        [
            Row(record["group"], [shown(record, metric) for metric in metrics], " †" * record["under_2_percent"])
            for record in records
            if record["group"] != MISSING
        ],
    )


def column_grids(records: Sequence[Record], levels: Levels) -> Iterator[tuple[str, Grid]]:
    for metric in CATALOGUE:
        if having := [record for record in records if metric in record]:
            yield "", _grid("Attribute or feature", having, {metric: ""}, levels)


def about(metric: str, scope: Scope, group: str, spec: Spec) -> str:
    return f"{title(metric, spec.has_direction(scope.class_))} for {whom(scope, group)}"


def breach_grid(episodes: Sequence[Episode], spec: Spec) -> Grid:
    """The open ones first."""
    rows = []
    for episode in sorted(episodes, key=lambda episode: episode.ended is not None):
        metric, _, scope, group = episode.subject
        value = number(metric, math.inf if episode.value is None else episode.value)
        figures = [
            Figure(value, level=Level.NO_RULE if episode.ended else Level.BREACH),
            Figure(round_number(metric, episode.rule.limits[episode.side])),
            Figure(episode.reference or "–"),
            *(Figure(instant(moment)) for moment in (episode.began, episode.started)),
            Figure(instant(episode.ended) if episode.ended else "Still open"),
        ]
        rows.append(Row(about(metric, scope, group, spec), figures))
    headings = "Value when confirmed", "Limit", "Against", "Evidence from", "Confirmed", "Ended"
    return Grid("Rule and group", list(map(Column, headings)), rows)


def finding_grid(findings: Sequence[Record], records: Sequence[Record], spec: Spec) -> Grid:
    """The significant ones first."""
    by_subject = {(scope_of(record), record.get("group", "")): record for record in records}
    rows = []
    for finding in sorted(findings, key=level_of, reverse=True):
        metric, subject = finding["metric"], (scope_of(finding), finding["group"])
        record = by_subject[subject]
        found = Number(math.inf) if finding["value"] is None else number_of(record, metric)
        figures = [
            figure(metric, found, level_of(finding)),
            Figure(round_number(metric, finding["limit"])),
            Figure(record.get("references", {}).get(metric, "–")),
        ]
        rows.append(Row(about(metric, *subject, spec), figures))
    return Grid("Rule and group", [Column("Value"), Column("Limit"), Column("Against")], rows)

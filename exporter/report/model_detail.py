"""What the page shows of one snapshot, within bounds whatever its size.

The status page's tables: one attribute by group, and the rules on whole attributes and features.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from exporter.alarms.evaluation import Evaluation
from exporter.metrics.measure import MetricTable
from exporter.metrics.spec import Scope, Window
from exporter.report.bias_sources import BiasSummary, GroupValue, loop_tests, sources
from exporter.report.charts import Chart, chart
from exporter.report.html import Grid, GridCell, GridColumn, GridRow, figure, numbers
from exporter.report.status import RuleStatus, Status, StatusSummary, combine, rule_statuses, summaries_by_scope
from exporter.report.wording import definition, limits, place, title

# Unless one attribute is chosen.
MAX_SECTIONS = 3
MAX_ROWS = 12
MAX_RULES = 6
_MAX_KEPT = 8  # details of one snapshot

# Shown beside the rules, where the model has them.
_CONTEXT = ("favorable_rate", "accuracy", "mean_prediction", "mean_absolute_error", "predictions", "outcome_coverage")
_UNRULED = ("disparate_impact", "mean_prediction_gap")


class PageChoice(NamedTuple):
    """The part of a model to show. Where it is empty, the parts that stand worst."""

    segment: str = ""
    attribute: str = ""
    class_: str = ""


class Tab(NamedTuple):
    name: str
    choice: PageChoice
    level: Status
    shown: bool


@dataclass(frozen=True)
class AttributeSection:
    name: str
    choice: PageChoice
    charts: list[Chart]
    grid: Grid
    groups: int  # of which the grid may hold fewer
    abridged: bool


@dataclass(frozen=True)
class ModelDetail:
    segment: str
    standing: StatusSummary  # of the segment
    segments: list[Tab]
    attributes: list[Tab]
    sections: list[AttributeSection]
    columns: Grid
    sources: list[BiasSummary]


class DetailCache:
    """Remembers what was worked out from a snapshot. It does not hold the snapshot, and so dies with it."""

    def __init__(self, evaluation: Evaluation) -> None:
        self._judged = rule_statuses(evaluation)
        self._scopes = summaries_by_scope(evaluation, self._judged)
        self.standing = combine(self._scopes.values())
        self._details: dict[PageChoice, ModelDetail | None] = {}

    def detail(self, evaluation: Evaluation, choice: PageChoice) -> ModelDetail | None:
        """None where the snapshot has no numbers for the choice."""
        if choice not in self._details:
            if len(self._details) >= _MAX_KEPT:
                del self._details[next(iter(self._details))]
            self._details[choice] = self._detail(evaluation, choice)
        return self._details[choice]

    def _segments(self, evaluation: Evaluation) -> dict[str, StatusSummary]:
        parts: dict[str, list[StatusSummary]] = {table.scope.segment: [] for table in evaluation.tables}
        for scope, standing in self._scopes.items():
            # A rule that no segment can judge has no segment of its own.
            for segment in parts.keys() & {scope.segment} if scope.segment else parts:
                parts[segment].append(standing)
        merged = {segment: combine(found) for segment, found in parts.items()}
        return dict(sorted(merged.items(), key=lambda item: item[1].urgency, reverse=True))

    def _standing(self, scope: Scope) -> StatusSummary:
        return self._scopes.get(scope, StatusSummary())

    def _detail(self, evaluation: Evaluation, choice: PageChoice) -> ModelDetail | None:
        segments = self._segments(evaluation)
        segment = choice.segment or next(iter(segments), "")
        tables = [table for table in evaluation.tables if table.scope.segment == segment]
        counts_by_attribute = [table for table in tables if table.attribute_counts]
        if choice.attribute:
            shown = [
                t
                for t in counts_by_attribute
                if (t.scope.attribute, t.scope.class_) == (choice.attribute, choice.class_)
            ]
        else:
            # The sentence's attribute comes first. The others keep the config's order while they stand alike.
            worst = segments.get(segment, StatusSummary()).worst
            named = worst.scope if worst and worst.level > Status.NOT_JUDGED else None
            shown = sorted(counts_by_attribute, key=lambda t: (t.scope != named, -self._standing(t.scope).level))[
                :MAX_SECTIONS
            ]
        if not shown:
            return None
        scopes = {table.scope for table in shown}
        whole = [j for scope in {t.scope: 0 for t in tables} for j in self._judged.get(scope, ()) if _is_whole(j)]
        return ModelDetail(
            segment=segment,
            standing=segments[segment],
            segments=[Tab(name, PageChoice(name), s.level, name == segment) for name, s in segments.items() if name],
            attributes=[
                Tab(*_named(t.scope), self._standing(t.scope).level, t.scope in scopes) for t in counts_by_attribute
            ],
            sections=[self._section(evaluation, table, in_full=bool(choice.attribute)) for table in shown],
            columns=by_column(whole, MAX_ROWS),
            sources=sources(evaluation.spec, lambda metric: _entries(tables, metric), loop_tests(evaluation, segment)),
        )

    def _section(self, evaluation: Evaluation, table: MetricTable, *, in_full: bool) -> AttributeSection:
        judged = [j for j in self._judged.get(table.scope, ()) if not _is_whole(j)]
        shown = sorted(judged, key=lambda j: -j.standing.level)[: None if in_full else MAX_RULES]
        grid = by_group(table, shown, evaluation.windows[-1], None if in_full else MAX_ROWS)
        abridged = len(shown) < len(judged) or len(grid.rows) < len(table.groups)
        return AttributeSection(
            *_named(table.scope), [chart(evaluation, j) for j in shown], grid, len(table.groups), abridged
        )


def _is_whole(judgement: RuleStatus) -> bool:
    return judgement.verdict.table.attribute_counts is None


def _named(scope: Scope) -> tuple[str, PageChoice]:
    return place(scope._replace(segment="")), PageChoice(scope.segment, scope.attribute, scope.class_)


def _entries(tables: list[MetricTable], metric: str) -> Iterator[GroupValue]:
    for table in tables:
        if table.has_direction and (result := table.results.get(metric)):
            reference = -1 if result.reference is None else result.reference[-1]
            for index, (group, found) in enumerate(zip(table.groups, numbers(table, metric, -1), strict=True)):
                if table.attribute_counts is None or (table.attribute_counts.real[index] and index != reference):
                    yield GroupValue(table.scope._replace(segment=""), group, found)


def _figures(table: MetricTable, metric: str, row: int, levels: Sequence[int] = ()) -> list[GridCell]:
    references = table.results[metric].reference
    reference = -1 if references is None else references[row]
    return [
        figure(metric, found, Status(levels[group] if levels else 0), is_reference=group == reference)
        for group, found in enumerate(numbers(table, metric, row))
    ]


def _ruled(judgement: RuleStatus) -> list[GridCell]:
    verdict = judgement.verdict
    return _figures(verdict.table, verdict.rule.metric, judgement.verdict.row, judgement.levels.tolist())


def by_group(table: MetricTable, judged: Sequence[RuleStatus], longest: Window, most: int | None) -> Grid:
    """With `most`, only so many groups: the references, and those that stand worst."""
    columns = [(j.verdict.rule.metric, f"{limits(j.verdict.rule)}, {j.verdict.rule.window}", _ruled(j)) for j in judged]
    shown = {j.verdict.rule.metric for j in judged if j.verdict.rule.window == longest.name}
    directed = table.has_direction
    context = _CONTEXT if directed else ("selection_rate", *_CONTEXT[1:])
    columns += [
        (metric, longest.name, _figures(table, metric, -1))
        for metric in (context if judged else _UNRULED + context)
        if metric in table.results and metric not in shown
    ]
    order = list(range(len(table.groups)))
    if most and len(order) > most:
        order.sort(key=lambda g: max(((j.levels[g], j.excess[g]) for j in judged), default=(0, 0)), reverse=True)
        references = {j.verdict.reference for j in judged}
        order.sort(key=lambda group: group not in references)
    return Grid(
        table.scope.attribute,
        [GridColumn(title(metric, directed), note, definition(metric, directed)) for metric, note, _ in columns],
        [GridRow(table.groups[group], [figures[group] for *_, figures in columns]) for group in order[:most]],
    )


def by_column(judged: Sequence[RuleStatus], most: int) -> Grid:
    worst = sorted(judged, key=lambda j: (j.levels[0], j.excess[0]), reverse=True)[:most]
    rows = [
        GridRow(
            f"{title(j.verdict.rule.metric)} of {place(j.verdict.table.scope._replace(segment=''))}",
            [*_ruled(j), GridCell(f"{limits(j.verdict.rule)}, {j.verdict.rule.window}")],
        )
        for j in worst
    ]
    return Grid("Rule", [GridColumn("Value"), GridColumn("Limit")], rows)

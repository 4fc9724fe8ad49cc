"""What the status page shows of one model below its headline: tabs, charts, tables and signs of bias.

However large the model is, only its worst attributes, rules and groups are shown until the reader chooses one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from exporter.alarms.evaluation import Evaluation
from exporter.metrics.measure import MetricTable
from exporter.metrics.spec import Scope, Window
from exporter.report.accepted import accepted_disparities, own_limits_note
from exporter.report.bias_sources import BiasSummary, GroupValue, bias_summaries, feedback_signals
from exporter.report.charts import Chart, chart
from exporter.report.html import Grid, GridCell, GridColumn, GridRow, interval_values, metric_cell
from exporter.report.renaming import note_for_page, period_of
from exporter.report.status import RuleStatus, Status, StatusSummary, combine, rule_statuses, summaries_by_scope
from exporter.report.wording import definition, limits, place, title

# These bounds hold unless the reader has chosen one attribute.
MAX_SECTIONS = 3
MAX_ROWS = 12
MAX_RULES = 6

_MAX_CACHED_DETAILS = 8  # For each evaluation.
_UNREMARKABLE = (Status.WITHIN_LIMITS, Status.NOT_JUDGED)  # Such a check does not bring its attribute to the top.

# These are shown after the rules and the rate of predictions, where the model has them.
_CONTEXT_METRICS = ("accuracy", "mean_prediction", "mean_absolute_error", "predictions", "people", "outcome_coverage")
_METRICS_IN_PLACE_OF_RULES = ("disparate_impact", "mean_prediction_gap")


class PageChoice(NamedTuple):
    """A choice is the part of a model that the reader asked for. What it leaves empty defaults to the worst."""

    segment: str = ""
    attribute: str = ""
    class_: str = ""


class Tab(NamedTuple):
    """A tab is a link to one segment or attribute."""

    name: str
    choice: PageChoice
    status: Status
    is_shown: bool


@dataclass(frozen=True)
class AttributeSection:
    """A section shows one attribute, with a chart for each rule and a table by group."""

    name: str
    choice: PageChoice
    charts: list[Chart]
    grid: Grid
    group_count: int  # The grid may hold fewer.
    is_abridged: bool
    accepted: list[str]  # A description of each accepted disparity in the grid.
    renaming: str  # What a renaming of the groups means for the numbers, if there was one.


@dataclass(frozen=True)
class ModelDetail:
    """This is everything that the page shows for one choice, all of which is about one segment."""

    segment: str
    summary: StatusSummary
    segments: list[Tab]
    attributes: list[Tab]
    sections: list[AttributeSection]
    columns: Grid  # The rules on whole attributes and features.
    bias_summaries: list[BiasSummary]


class DetailCache:
    """Remembers what was worked out from one evaluation.

    It holds no reference to the evaluation, so that it can be dropped when the evaluation is.
    """

    def __init__(self, evaluation: Evaluation) -> None:
        self._rule_statuses = rule_statuses(evaluation)
        self._summaries = summaries_by_scope(evaluation, self._rule_statuses)
        self.summary = combine(self._summaries.values())
        self._details: dict[PageChoice, ModelDetail | None] = {}

    def detail(self, evaluation: Evaluation, choice: PageChoice) -> ModelDetail | None:
        """Returns what to show for a choice, or None if the evaluation has no numbers for it."""
        if choice not in self._details:
            if len(self._details) >= _MAX_CACHED_DETAILS:
                oldest = next(iter(self._details))
                del self._details[oldest]
            self._details[choice] = self._build_detail(evaluation, choice)
        return self._details[choice]

    def _build_detail(self, evaluation: Evaluation, choice: PageChoice) -> ModelDetail | None:
        segments = self._summaries_by_segment(evaluation)
        segment = choice.segment or next(iter(segments), "")
        tables = [table for table in evaluation.tables if table.scope.segment == segment]
        group_tables = [table for table in tables if table.attribute_counts]
        shown = self._tables_to_show(group_tables, choice, segments.get(segment, StatusSummary()))
        if not shown:
            return None
        shown_scopes = {table.scope for table in shown}
        column_rules = [
            rule_status
            for scope in dict.fromkeys(table.scope for table in tables)
            for rule_status in self._rule_statuses.get(scope, ())
            if not _is_by_group(rule_status)
        ]
        signals = feedback_signals(evaluation, segment)
        return ModelDetail(
            segment=segment,
            summary=segments[segment],
            segments=[
                Tab(name, PageChoice(name), summary.status, name == segment)
                for name, summary in segments.items()
                if name
            ],
            attributes=[
                Tab(_name_in_segment(scope), _choice_of(scope), self._status_of(scope), scope in shown_scopes)
                for scope in (table.scope for table in group_tables)
            ],
            sections=[self._section(evaluation, table, in_full=bool(choice.attribute)) for table in shown],
            columns=_columns_grid(column_rules),
            bias_summaries=bias_summaries(evaluation.spec, partial(_compared_values, tables), signals),
        )

    def _summaries_by_segment(self, evaluation: Evaluation) -> dict[str, StatusSummary]:
        """Returns each segment's summary, the most urgent first."""
        parts: dict[str, list[StatusSummary]] = {table.scope.segment: [] for table in evaluation.tables}
        for scope, summary in self._summaries.items():
            if not scope.segment:
                # A rule that no segment can judge has no segment of its own, so it counts in all of them.
                for summaries in parts.values():
                    summaries.append(summary)
            elif scope.segment in parts:
                parts[scope.segment].append(summary)
        combined = {segment: combine(summaries) for segment, summaries in parts.items()}
        return dict(sorted(combined.items(), key=lambda item: item[1].urgency, reverse=True))

    def _status_of(self, scope: Scope) -> Status:
        return self._summaries[scope].status if scope in self._summaries else Status.NO_RULE

    def _tables_to_show(
        self, tables: list[MetricTable], choice: PageChoice, summary: StatusSummary
    ) -> list[MetricTable]:
        """Returns the chosen attribute's table, or else the worst few of the segment that `summary` is about."""
        if choice.attribute:
            chosen = choice.attribute, choice.class_
            return [table for table in tables if (table.scope.attribute, table.scope.class_) == chosen]
        # The attribute that the sentence names comes first. Others with the same status keep the config's order.
        worst = summary.worst
        in_sentence = worst.scope if worst and worst.status not in _UNREMARKABLE else None
        ranked = sorted(tables, key=lambda table: (table.scope != in_sentence, -self._status_of(table.scope)))
        return ranked[:MAX_SECTIONS]

    def _section(self, evaluation: Evaluation, table: MetricTable, *, in_full: bool) -> AttributeSection:
        rules = list(filter(_is_by_group, self._rule_statuses.get(table.scope, ())))
        rules.sort(key=lambda rule_status: -rule_status.summary.status)
        shown = rules if in_full else rules[:MAX_RULES]
        grid = _groups_grid(table, shown, evaluation.windows[-1], None if in_full else MAX_ROWS)
        groups = {row.name for row in grid.rows}
        accepted = accepted_disparities(rule_status.verdict for rule_status in shown)
        return AttributeSection(
            name=_name_in_segment(table.scope),
            choice=_choice_of(table.scope),
            charts=[chart(evaluation, rule_status) for rule_status in shown],
            grid=grid,
            group_count=len(table.groups),
            is_abridged=len(shown) < len(rules) or len(grid.rows) < len(table.groups),
            accepted=[each.description for each in accepted if each.group in groups],
            renaming=note_for_page(table, evaluation),
        )


def _is_by_group(rule_status: RuleStatus) -> bool:
    """Returns whether a rule judges groups, as opposed to a whole attribute or feature."""
    return rule_status.verdict.table.attribute_counts is not None


def _name_in_segment(scope: Scope) -> str:
    return place(scope._replace(segment=""))


def _choice_of(scope: Scope) -> PageChoice:
    return PageChoice(scope.segment, scope.attribute, scope.class_)


def _compared_values(tables: list[MetricTable], metric: str) -> Iterator[GroupValue]:
    """Yields a metric's values in the longest window, for whole columns and for real groups but the reference."""
    for table in tables:
        if not table.has_direction or metric not in table.results:
            continue
        reference = _reference_index(table, metric, -1)
        for index, value in enumerate(interval_values(table, metric, -1)):
            if table.attribute_counts is None or (table.attribute_counts.is_real_group[index] and index != reference):
                yield GroupValue(table.scope._replace(segment=""), table.groups[index], value)


def _reference_index(table: MetricTable, metric: str, window: int) -> int:
    """Returns the index of the group that a metric compares with in a window, or -1 if it compares with none."""
    references = table.results[metric].reference
    return -1 if references is None else int(references[window])


def _groups_grid(table: MetricTable, rules: Sequence[RuleStatus], longest: Window, max_rows: int | None) -> Grid:
    """Returns a table by group, with a column for each rule and then some metrics for context."""

    def column(metric: str, note: str) -> GridColumn:
        return GridColumn(title(metric, table.has_direction), note, definition(metric, table.has_direction))

    columns = [column(rule_status.verdict.rule.metric, _limit_note(rule_status)) for rule_status in rules]
    cells_by_column = [_rule_cells(rule_status) for rule_status in rules]
    for metric in _context_metrics(table, rules, longest):
        columns.append(column(metric, period_of(table, metric, longest)))
        cells_by_column.append(_cells(table, metric, -1, [Status.NO_RULE] * len(table.groups)))
    rows = [
        GridRow(table.groups[group], [cells[group] for cells in cells_by_column])
        for group in _groups_to_show(len(table.groups), rules, max_rows)
    ]
    return Grid(table.scope.attribute, columns, rows)


def _context_metrics(table: MetricTable, rules: Sequence[RuleStatus], longest: Window) -> list[str]:
    """Returns the metrics to show over the longest window, without those that a rule's column already shows."""
    wanted = ["favorable_rate" if table.has_direction else "selection_rate", *_CONTEXT_METRICS]
    if not rules:
        wanted = [*_METRICS_IN_PLACE_OF_RULES, *wanted]
    ruled = {each.verdict.rule.metric for each in rules if each.verdict.rule.window == longest.name}
    return [metric for metric in wanted if metric in table.results and metric not in ruled]


def _groups_to_show(group_count: int, rules: Sequence[RuleStatus], max_rows: int | None) -> list[int]:
    """Returns the indices of all the groups if they fit, and otherwise of the references and the worst groups."""
    groups = list(range(group_count))
    if max_rows is None or group_count <= max_rows:
        return groups

    def urgency(group: int) -> tuple[int, float]:
        return max(((each.statuses[group], each.excess[group]) for each in rules), default=(0, 0))

    references = {rule_status.verdict.reference for rule_status in rules}
    groups.sort(key=lambda group: (group in references, urgency(group)), reverse=True)
    return groups[:max_rows]


def _columns_grid(rules: Sequence[RuleStatus]) -> Grid:
    """Returns a table of the rules on whole attributes and features, the worst first."""
    worst_first = sorted(rules, key=lambda each: (each.statuses[0], each.excess[0]), reverse=True)
    rows = []
    for rule_status in worst_first[:MAX_ROWS]:
        verdict = rule_status.verdict
        name = f"{title(verdict.rule.metric)} of {_name_in_segment(verdict.table.scope)}"
        rows.append(GridRow(name, [*_rule_cells(rule_status), GridCell(_limit_note(rule_status))]))
    return Grid("Rule", [GridColumn("Value"), GridColumn("Limit")], rows)


def _limit_note(rule_status: RuleStatus) -> str:
    return f"{limits(rule_status.verdict.rule)}, {rule_status.period}"


def _rule_cells(rule_status: RuleStatus) -> list[GridCell]:
    rule, table = rule_status.verdict.rule, rule_status.verdict.table
    statuses = [Status(code) for code in rule_status.statuses.tolist()]
    cells = _cells(table, rule.metric, rule_status.verdict.row, statuses)
    if not rule.accepted:
        return cells
    notes = (own_limits_note(rule, table.scope, group) for group in table.groups)
    return [replace(cell, note=note) for cell, note in zip(cells, notes, strict=True)]


def _cells(table: MetricTable, metric: str, window: int, statuses: Sequence[Status]) -> list[GridCell]:
    """Returns a metric's cell for each group, in the window with this index."""
    reference = _reference_index(table, metric, window)
    return [
        metric_cell(metric, value, statuses[group], is_reference=group == reference)
        for group, value in enumerate(interval_values(table, metric, window))
    ]

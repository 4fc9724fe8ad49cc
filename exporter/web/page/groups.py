"""The status page's tables: one attribute by group, and the rules on whole attributes and features."""

from collections.abc import Sequence

from exporter.fairness.measure import Table
from exporter.fairness.spec import Window
from exporter.web.page.grid import Column, Figure, Grid, Row, figure, numbers
from exporter.web.page.standing import Judgement, Level
from exporter.web.page.wording import definition, limits, place, title

# Shown beside the rules, where the model has them.
_CONTEXT = ("favorable_rate", "accuracy", "mean_prediction", "mean_absolute_error", "predictions", "outcome_coverage")
_UNRULED = ("disparate_impact", "mean_prediction_gap")


def _figures(table: Table, metric: str, row: int, levels: Sequence[int] = ()) -> list[Figure]:
    references = table.readings[metric].reference
    reference = -1 if references is None else references[row]
    return [
        figure(metric, found, Level(levels[group] if levels else 0), is_reference=group == reference)
        for group, found in enumerate(numbers(table, metric, row))
    ]


def _ruled(judgement: Judgement) -> list[Figure]:
    verdict = judgement.verdict
    return _figures(verdict.table, verdict.rule.metric, judgement.verdict.row, judgement.levels.tolist())


def by_group(table: Table, judged: Sequence[Judgement], longest: Window, most: int | None) -> Grid:
    """With `most`, only so many groups: the references, and those that stand worst."""
    columns = [(j.verdict.rule.metric, f"{limits(j.verdict.rule)}, {j.verdict.rule.window}", _ruled(j)) for j in judged]
    shown = {j.verdict.rule.metric for j in judged if j.verdict.rule.window == longest.name}
    directed = table.has_direction
    context = _CONTEXT if directed else ("selection_rate", *_CONTEXT[1:])
    columns += [
        (metric, longest.name, _figures(table, metric, -1))
        for metric in (context if judged else _UNRULED + context)
        if metric in table.readings and metric not in shown
    ]
    order = list(range(len(table.groups)))
    if most and len(order) > most:
        order.sort(key=lambda g: max(((j.levels[g], j.excess[g]) for j in judged), default=(0, 0)), reverse=True)
        references = {j.verdict.reference for j in judged}
        order.sort(key=lambda group: group not in references)
    return Grid(
        table.scope.attribute,
        [Column(title(metric, directed), note, definition(metric, directed)) for metric, note, _ in columns],
        [Row(table.groups[group], [figures[group] for *_, figures in columns]) for group in order[:most]],
    )


def by_column(judged: Sequence[Judgement], most: int) -> Grid:
    worst = sorted(judged, key=lambda j: (j.levels[0], j.excess[0]), reverse=True)[:most]
    rows = [
        Row(
            f"{title(j.verdict.rule.metric)} of {place(j.verdict.table.scope._replace(segment=''))}",
            [*_ruled(j), Figure(f"{limits(j.verdict.rule)}, {j.verdict.rule.window}")],
        )
        for j in worst
    ]
    return Grid("Rule", [Column("Value"), Column("Limit")], rows)

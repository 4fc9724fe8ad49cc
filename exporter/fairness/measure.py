"""From counts to a table of readings for each attribute."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from exporter.counts.counts import Counts
from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.guards import Guards
from exporter.fairness.metric import GroupMetric, Metric
from exporter.fairness.panel import Panel, over_windows, panels
from exporter.fairness.reading import Reading, Reason
from exporter.fairness.spec import Need, Scope, Spec, Window
from exporter.fairness.spread import SpreadMetric, spreads
from exporter.fairness.stack import Part, stacks
from exporter.tallies import CONFLICT, NO_RATE, TOTAL, UNKNOWN, UNLISTED, Kind, Tally
from exporter.values import RARE


@dataclass(frozen=True)
class Table:
    """Readings by [window, group]. A table about a whole attribute or feature has one group, named ""."""

    scope: Scope
    groups: tuple[str, ...]
    readings: dict[str, Reading]
    panel: Panel | None = None

    @property
    def has_direction(self) -> bool:
        return self.panel is None or self.panel.has_direction


@dataclass(frozen=True)
class Withheld:
    """One reason why numbers are absent. `group` is empty where that is so for all groups."""

    scope: Scope
    window: str
    group: str
    reason: Reason


def _wanted(metric: Metric, spec: Spec, provides: frozenset[Need]) -> bool:
    requested = spec.in_full or metric.name in spec.requested
    return provides.issuperset(metric.needs) and (requested or not metric.on_request)


def metrics_of(panel: Panel) -> list[GroupMetric]:
    return [
        metric
        for metric in CATALOGUE.values()
        if isinstance(metric, GroupMetric)
        and _wanted(metric, panel.spec, panel.provides)
        and (Need.BINARY in metric.needs or not panel.scope.class_)
        and (panel.has_direction or not metric.needs_direction or metric.name in panel.spec.requested)
        and Tally(metric.tally, panel.attribute.name) not in panel.counts.crowded
    ]


@np.errstate(all="ignore")  # what is undefined comes out as NaN, and is given a reason
def measure(counts: Counts, spec: Spec, windows: Sequence[Window], only: Container[str] = CATALOGUE) -> list[Table]:
    counts = counts.pooling_segments(spec.fewest_to_name)
    tables = [Table(panel.scope, panel.groups, {}, panel) for panel in panels(counts, spec)]
    readings_of = {table.scope: table.readings for table in tables}
    for stack in stacks([table.panel for table in tables if table.panel], over_windows(windows)):
        guards = Guards(stack)
        for metric in (metric for metric in metrics_of(stack.panel) if metric.name in only):
            reading = metric.read(stack, guards)
            for index, panel in enumerate(stack.panels):
                readings_of[panel.scope][metric.name] = Part.of(reading, index, panel)
    if counts.profile:
        metrics = [m for m in CATALOGUE.values() if isinstance(m, SpreadMetric) and _wanted(m, spec, spec.provides)]
        tables += [
            Table(spread.scope, ("",), readings)
            for spread in spreads(counts, counts.profile, spec, windows)
            if (readings := {m.name: m.read(spread, spec) for m in metrics if m.about(spread.scope)})
        ]
    return tables


def withheld(counts: Counts, spec: Spec, windows: Sequence[Window], tables: Sequence[Table]) -> Iterator[Withheld]:
    """Each reason why numbers are absent, once for each window and group."""
    for table in tables:
        seen = np.zeros((len(windows), len(table.groups), len(Reason)), dtype=bool)
        at = np.indices(seen.shape[:2], sparse=True)
        for reading in table.readings.values():
            seen[*at, reading.why] = True
        seen[..., : Reason.SMALL_GROUP] = False
        for window, group, reason in np.argwhere(seen).tolist():
            yield Withheld(table.scope, windows[window].name, table.groups[group], Reason(reason))
    scopes = sorted({Scope(tally.attribute, feature=tally.feature) for tally in counts.all_crowded})
    totals = [sheet for (tally, _), sheet in counts.sheets.items() if tally == TOTAL]
    for name, recent, _ in windows:
        yield from (Withheld(scope, name, "", Reason.TOO_MANY_GROUPS) for scope in scopes)
        if not any(len(sheet.bucket[sheet.between(*recent)]) for sheet in totals):
            yield from (Withheld(Scope(a.name), name, "", Reason.NO_PREDICTIONS) for a in spec.attributes)


def non_answers(counts: Counts, spec: Spec, window: Window) -> dict[Scope, dict[str, int]]:
    """For each attribute and segment, the window's rows of each value that was taken as (missing)."""
    found = {}
    for (tally, segment), sheet in counts.pooling_segments(spec.fewest_to_name).sheets.items():
        if tally.kind is Kind.NON_ANSWERS:
            rows = Counter[str]()
            for cell, number in zip(sheet.cells, sheet.total(*window.recent)[:, 0].tolist(), strict=True):
                rows[str(cell.level) if number >= spec.fewest_to_name else RARE] += round(number)
            if rows := +rows:
                found[Scope(tally.attribute, segment)] = dict(sorted(rows.items()))
    return dict(sorted(found.items()))


UNUSABLE_REASONS = {
    "missing_prediction": "The prediction, score or threshold is NULL or blank.",
    "unlisted_prediction": "The prediction is in neither list, or is not a number.",
    "invalid_sample_rate": "The sample rate is NULL, or not above 0 and at most 1.",
    "unlisted_label": "The label is in neither list, or is not a number.",
    "conflicting_outcomes": "The outcome rows disagree and cannot be ordered.",
    "unlisted_decision": "The decision is in neither list.",
}


def unusable_rows(counts: Counts, spec: Spec, window: Window) -> dict[str, float]:
    """Rows left out of a window, recent or matured, by reason."""
    by_prediction: dict[str | int, str] = {
        UNKNOWN: "missing_prediction",
        UNLISTED: "unlisted_prediction",
        NO_RATE: "invalid_sample_rate",
    }
    by_outcome: dict[str | int, str] = {UNLISTED: "unlisted_label", CONFLICT: "conflicting_outcomes"}
    needs = {"invalid_sample_rate": Need.SAMPLE_RATE, "unlisted_decision": Need.DECISION}
    needs |= dict.fromkeys(by_outcome.values(), Need.OUTCOMES)
    rows = {reason: 0.0 for reason in UNUSABLE_REASONS if reason not in needs or needs[reason] in spec.provides}
    for (tally, _), sheet in counts.sheets.items():
        if tally.attribute:
            continue
        totals = sheet.total(window.matured[0], window.recent[1])[:, 0].tolist()
        for cell, number in zip(sheet.cells, totals, strict=True):
            if tally.kind is Kind.DECISIONS:
                reason = "unlisted_decision" if cell.level == UNLISTED else None
            else:
                reason = (
                    (by_prediction.get(cell.prediction) or by_outcome.get(cell.outcome)) if tally == TOTAL else None
                )
            if reason:
                rows[reason] += number
    return rows

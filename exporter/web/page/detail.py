"""What the page shows of one snapshot, within bounds whatever its size."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from exporter.drift.snapshot import Snapshot
from exporter.fairness.measure import Table
from exporter.fairness.spec import Scope
from exporter.web.page.bias import Entry, Source, loop_tests, sources
from exporter.web.page.chart import Chart, chart
from exporter.web.page.grid import Grid, numbers
from exporter.web.page.groups import by_column, by_group
from exporter.web.page.standing import Judgement, Level, Standing, judgements, standings, together
from exporter.web.page.wording import place

# Unless one attribute is chosen.
MAX_SECTIONS = 3
MAX_ROWS = 12
MAX_RULES = 6
_MAX_KEPT = 8  # details of one snapshot


class Choice(NamedTuple):
    """The part of a model to show. Where it is empty, the parts that stand worst."""

    segment: str = ""
    attribute: str = ""
    class_: str = ""


class Tab(NamedTuple):
    name: str
    choice: Choice
    level: Level
    shown: bool


@dataclass(frozen=True)
class Section:
    name: str
    choice: Choice
    charts: list[Chart]
    grid: Grid
    groups: int  # of which the grid may hold fewer
    abridged: bool


@dataclass(frozen=True)
class Detail:
    segment: str
    standing: Standing  # of the segment
    segments: list[Tab]
    attributes: list[Tab]
    sections: list[Section]
    columns: Grid
    sources: list[Source]


class Digest:
    """Remembers what was worked out from a snapshot. It does not hold the snapshot, and so dies with it."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._judged = judgements(snapshot)
        self._scopes = standings(snapshot, self._judged)
        self.standing = together(self._scopes.values())
        self._details: dict[Choice, Detail | None] = {}

    def detail(self, snapshot: Snapshot, choice: Choice) -> Detail | None:
        """None where the snapshot has no numbers for the choice."""
        if choice not in self._details:
            if len(self._details) >= _MAX_KEPT:
                del self._details[next(iter(self._details))]
            self._details[choice] = self._detail(snapshot, choice)
        return self._details[choice]

    def _segments(self, snapshot: Snapshot) -> dict[str, Standing]:
        parts: dict[str, list[Standing]] = {table.scope.segment: [] for table in snapshot.tables}
        for scope, standing in self._scopes.items():
            # A rule that no segment can judge has no segment of its own.
            for segment in parts.keys() & {scope.segment} if scope.segment else parts:
                parts[segment].append(standing)
        merged = {segment: together(found) for segment, found in parts.items()}
        return dict(sorted(merged.items(), key=lambda item: item[1].urgency, reverse=True))

    def _standing(self, scope: Scope) -> Standing:
        return self._scopes.get(scope, Standing())

    def _detail(self, snapshot: Snapshot, choice: Choice) -> Detail | None:
        segments = self._segments(snapshot)
        segment = choice.segment or next(iter(segments), "")
        tables = [table for table in snapshot.tables if table.scope.segment == segment]
        panels = [table for table in tables if table.panel]
        if choice.attribute:
            shown = [t for t in panels if (t.scope.attribute, t.scope.class_) == (choice.attribute, choice.class_)]
        else:
            # The sentence's attribute comes first. The others keep the config's order while they stand alike.
            worst = segments.get(segment, Standing()).worst
            named = worst.scope if worst and worst.level > Level.NOT_JUDGED else None
            shown = sorted(panels, key=lambda t: (t.scope != named, -self._standing(t.scope).level))[:MAX_SECTIONS]
        if not shown:
            return None
        scopes = {table.scope for table in shown}
        whole = [j for scope in {t.scope: 0 for t in tables} for j in self._judged.get(scope, ()) if _is_whole(j)]
        return Detail(
            segment=segment,
            standing=segments[segment],
            segments=[Tab(name, Choice(name), s.level, name == segment) for name, s in segments.items() if name],
            attributes=[Tab(*_named(t.scope), self._standing(t.scope).level, t.scope in scopes) for t in panels],
            sections=[self._section(snapshot, table, in_full=bool(choice.attribute)) for table in shown],
            columns=by_column(whole, MAX_ROWS),
            sources=sources(snapshot.spec, lambda metric: _entries(tables, metric), loop_tests(snapshot, segment)),
        )

    def _section(self, snapshot: Snapshot, table: Table, *, in_full: bool) -> Section:
        judged = [j for j in self._judged.get(table.scope, ()) if not _is_whole(j)]
        shown = sorted(judged, key=lambda j: -j.standing.level)[: None if in_full else MAX_RULES]
        grid = by_group(table, shown, snapshot.windows[-1], None if in_full else MAX_ROWS)
        abridged = len(shown) < len(judged) or len(grid.rows) < len(table.groups)
        return Section(*_named(table.scope), [chart(snapshot, j) for j in shown], grid, len(table.groups), abridged)


def _is_whole(judgement: Judgement) -> bool:
    return judgement.verdict.table.panel is None


def _named(scope: Scope) -> tuple[str, Choice]:
    return place(scope._replace(segment="")), Choice(scope.segment, scope.attribute, scope.class_)


def _entries(tables: list[Table], metric: str) -> Iterator[Entry]:
    for table in tables:
        if table.has_direction and (reading := table.readings.get(metric)):
            reference = -1 if reading.reference is None else reading.reference[-1]
            for index, (group, found) in enumerate(zip(table.groups, numbers(table, metric, -1), strict=True)):
                if table.panel is None or (table.panel.real[index] and index != reference):
                    yield Entry(table.scope._replace(segment=""), group, found)

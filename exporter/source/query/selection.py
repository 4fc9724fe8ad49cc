"""A query written as a series of steps.

SQL for a set of predictions, each with its one outcome.

SQL that tells the segments of `split_by` apart, whichever way each one is spelled.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import IntEnum, auto
from typing import Any, NamedTuple

from exporter.config.model import Model
from exporter.core.counts import CONFLICT, NO_RATE, UNKNOWN
from exporter.source.connection import Database
from exporter.source.dialects.base import Dialect
from exporter.source.schema.expressions import UNSEEN, Dimension, as_stored, summable
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.tables import Table, enclosed
from exporter.source.schema.times import TimeColumn


def aliased(columns: dict[str, str]) -> str:
    return ", ".join(f"{sql} AS {name}" for name, sql in columns.items())


class WithClause:
    """Common table expressions, each read once, which engines inline. Nested, they overflow SQLite's parser."""

    def __init__(self) -> None:
        self._steps: list[str] = []

    def add(self, select: str, hint: str = "") -> str:
        """The step's name."""
        name = f"fairness_step_{len(self._steps)}"
        self._steps.append(f"{name} AS {hint}({select})")
        return name

    def sealed(self, last: str, hint: str) -> str:
        """A step to read several times, with the earlier ones inside it. Beside it, SQLite would store each of them."""
        select = self.ending(f"SELECT * FROM {last}")
        self._steps = [f"fairness_sealed AS {hint}({select})"]
        return "fairness_sealed"

    def ending(self, select: str) -> str:
        return f"WITH {', '.join(self._steps)} {select}"


class AsOf(NamedTuple):
    """Outcomes inserted before `watermark`, and those that no watermark will find: undated, or from `future` on."""

    watermark: int
    future: int


class IdRange(NamedTuple):
    low: int
    high: int
    dense: bool  # most ids in the range are those of the selected predictions


class Repeats(IntEnum):
    """What a prediction's outcome rows may be like. Each case covers those before it, and costs more."""

    NONE = auto()  # one row at the most
    AGREEING = auto()  # several, which are a conflict if they disagree
    CORRECTED = auto()  # several, of which the latest wins


@dataclass(frozen=True)
class Selection:
    schema: SourceSchema
    time: TimeColumn
    start: int
    stop: int
    as_of: AsOf | None = None
    changed: tuple[int, int] | None = None  # only predictions with an outcome inserted in this range
    newest: bool = False  # whether a count is to find the time of the latest prediction
    ids: IdRange | None = None
    size: int | None = None  # how many predictions there are, where that holds for the whole session
    repeats: Repeats = Repeats.CORRECTED

    @property
    def position(self) -> str:
        return self.time.position(self.start, self.stop)

    def of(self, table: Table, columns: str) -> str:
        """A SELECT of the rows that are involved, from the predictions or the outcomes."""
        conditions = self._outcome_conditions() if table is self.schema.outcomes else self._prediction_conditions()
        return table.select(columns, *conditions)

    def rows(self, columns: dict[str, str], *, outcomes: bool = True) -> str:
        """A SELECT of one row a prediction, with the given expressions on the predictions' table under their keys.

        It also has `t` (the time's position), `p` and `y` (codes of the prediction and outcome), `v` (a
        regression's outcome), `w` (the weight) and `ahead` (1 with an outcome dated in the future).
        """
        steps = WithClause()
        return steps.ending(self.rows_after(steps, columns, outcomes=outcomes))

    def rows_after(self, steps: WithClause, columns: dict[str, str], *, outcomes: bool) -> str:
        """The last step of `rows`, with the earlier ones added to `steps`."""
        schema = self.schema
        own = {"t": self.position, "p": schema.prediction.sql, **columns}
        shown = {name: f"p.{name}" for name in own} | {"y": str(UNKNOWN), "v": "0", "w": "1", "ahead": "0"}
        if isinstance(schema.weight, str):
            own["w"] = schema.weight
            shown |= {"p": f"CASE WHEN p.w IS NULL THEN {NO_RATE} ELSE p.p END", "w": "COALESCE(p.w, 0)"}
        elif schema.weight:
            cases = "".join(f" WHEN {code} THEN {schema.dialect.literal(w)}" for code, w in schema.weight.items())
            shown["w"] = f"CAST(CASE p.p{cases} ELSE 1e0 END AS {schema.dialect.double_type})"
        join = ""
        if outcomes and schema.outcomes and schema.id:
            own["k"] = schema.dialect.join_key(schema.id.sql, schema.id.type)
            shown |= {name: f"o.{name}" for name in self._outcome_columns() if name in shown}
            join = f" LEFT JOIN {self._outcomes(steps, schema.outcomes)} o ON o.k = p.k"
        elif outcomes and schema.label:
            own |= self._outcome_columns()
            shown |= {name: f"p.{name}" for name in self._outcome_columns()}
        return f"SELECT {aliased(shown)} FROM {steps.add(self.of(schema.predictions, aliased(own)))} p{join}"

    def _outcome_columns(self) -> dict[str, str]:
        schema = self.schema
        assert schema.label is not None
        columns = {"y": schema.label.sql}
        if schema.target:
            columns["v"] = summable(schema.dialect, schema.target)
        if self.as_of and (inserted := schema.inserted_at):
            position = inserted.position(self.start, self.as_of.future)
            columns["ahead"] = f"CASE WHEN {position} >= {inserted.literal(self.as_of.future)} THEN 1 ELSE 0 END"
        return columns

    def _outcomes(self, steps: WithClause, table: Table) -> str:
        """One row for each prediction id. A row without a label says nothing, and so contradicts nothing."""
        schema = self.schema
        assert schema.outcome_id is not None
        columns = {"k": schema.dialect.join_key(schema.outcome_id.sql, schema.outcome_id.type)}
        columns |= self._outcome_columns()
        if self.repeats is Repeats.NONE:
            known = columns | {"y": f"COALESCE({columns['y']}, {UNKNOWN})"}
            return steps.add(table.select(aliased(known), *self._outcome_conditions(joined=True)))
        if self.repeats is Repeats.CORRECTED and schema.inserted_at:
            rows = steps.add(self.of(table, aliased(columns | {"i": schema.inserted_at.order(self.start, self.stop)})))
            latest = "MAX(CASE WHEN y IS NOT NULL THEN i END) OVER (PARTITION BY k)"
            kept: dict[str, str] = {
                name: f"CASE WHEN i < latest THEN NULL ELSE {name} END" for name in ("y", "v") if name in columns
            }
            rows = steps.add(f"SELECT r.*, {latest} AS latest FROM {rows} r")
            rows = steps.add(f"SELECT {aliased({name: kept.get(name, name) for name in columns})} FROM {rows} r")
        else:
            rows = steps.add(self.of(table, aliased(columns)))
        agree = "MIN(y) = MAX(y)" + (" AND COALESCE(MAX(v) - MIN(v), 0) = 0" if "v" in columns else "")
        resolved = {name: f"MAX({name})" for name in columns} | {
            "k": "k",
            "y": f"CASE WHEN {agree} OR MIN(y) = {UNSEEN} THEN MIN(y)"
            f" WHEN MIN(y) IS NULL THEN {UNKNOWN} ELSE {CONFLICT} END",
        }
        return steps.add(f"SELECT {aliased(resolved)} FROM {rows} r GROUP BY k")

    def _changed_ids(self, changed: tuple[int, int]) -> str:
        schema = self.schema
        assert schema.outcomes and schema.outcome_id and schema.inserted_at  # noqa: PT018
        return schema.outcomes.select(schema.outcome_id.sql, schema.inserted_at.within(*changed))

    def _prediction_conditions(self) -> list[str]:
        conditions = [self.time.within(self.start, self.stop)]
        if self.changed and self.schema.id:
            conditions.append(f"{self.schema.id.sql} IN ({self._changed_ids(self.changed)})")
        return conditions

    def _outcome_conditions(self, *, joined: bool = False) -> list[str]:
        """Without a bound on the ids, every slice of predictions would read all the outcomes."""
        schema = self.schema
        assert schema.id and schema.outcome_id  # noqa: PT018
        key, conditions = schema.outcome_id.sql, []
        if self.ids:
            conditions.append(f"{key} BETWEEN {self.ids.low} AND {self.ids.high}")
        if self.changed:
            conditions.append(f"{key} IN ({self._changed_ids(self.changed)})")
        elif not (joined or (self.ids and self.ids.dense)):
            conditions.append(f"{key} IN ({self.of(schema.predictions, schema.id.sql)})")
        if self.as_of and (inserted := schema.inserted_at):
            position = inserted.position(self.start, self.as_of.future)
            before, future = (inserted.literal(moment) for moment in self.as_of)
            conditions.append(f"({position} < {before} OR {position} >= {future} OR {position} IS NULL)")
        return conditions


def _conditions(dialect: Dialect, segment: Dimension, stored: Iterable[Any]) -> dict[str, str]:
    """For each segment among the stored values, a condition that its rows meet."""
    spellings = defaultdict(list)
    for value in stored:
        spellings[segment.name(value)].append(value)
    conditions = {}
    for name, values in sorted(spellings.items()):
        listed = ", ".join(dialect.literal(value) for value in values if value is not None)
        tests = [f"{segment.sql} IN ({listed})"] * bool(listed) + [f"{segment.sql} IS NULL"] * (None in values)
        conditions[name] = f"({' OR '.join(tests)})"
    return conditions


def only_segment(database: Database, name: str, model: Model, segment: str) -> Model | None:
    """The model as it would be if its table held that segment's rows alone, or None if there are none."""
    assert model.split_by is not None
    table = Table(database, f"models.{name}.predictions", model.predictions)
    column = as_stored(table, table.column(f"models.{name}.split_by", model.split_by), model.max_segments)
    stored = [value for (value,) in database.rows(table.select(f"DISTINCT {column.sql}"), column.key)]
    if (where := _conditions(database.dialect, column, stored).get(segment)) is None:
        return None
    if model.predictions.where:
        where = f"{enclosed(model.predictions.where)} AND {where}"
    return model.model_copy(update={"predictions": model.predictions.model_copy(update={"where": where})})


def segment_number(selection: Selection) -> tuple[str, range]:
    """SQL for a number that stands for a selected row's segment, and the numbers that there are."""
    schema = selection.schema
    if schema.segment is None:
        return "0", range(1)
    table, segment = schema.predictions, schema.segment
    stored = table.database.rows(selection.of(table, f"DISTINCT {segment.sql}"), segment.key)
    conditions = _conditions(schema.dialect, segment, (value for (value,) in stored)).values()
    if not conditions:
        return "0", range(1)
    cases = "".join(f" WHEN {condition} THEN {number}" for number, condition in enumerate(conditions))
    return f"CASE{cases} ELSE -1 END", range(len(conditions))

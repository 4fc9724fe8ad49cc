"""Writes the SQL that selects the predictions of a time range, each with its one outcome and its segment.

The statements use these short names for their columns:

    t      the time of the prediction, in its sortable form
    p      the code of the prediction
    y      the code of the outcome
    v      the outcome of a regression
    w      the weight, 1 ÷ the sample rate
    k      the id on which predictions and outcomes are joined
    e      a prediction's id, in the form in which duplicates are found
    i      an outcome's `inserted_at`
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum, auto
from typing import Any, NamedTuple, Self

from exporter.config.model import ModelConfig
from exporter.core.counts import CONFLICT, DUPLICATE, NO_RATE, UNKNOWN, Counts
from exporter.core.durations import HOUR, MINUTE
from exporter.source.connection import Database
from exporter.source.dialects.base import Dialect
from exporter.source.schema.expressions import UNSEEN, Dimension, stored_dimension, summable
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.tables import Table, enclosed
from exporter.source.schema.times import TimeColumn

# A row that comes within this time of the last one with its id is the same prediction again. A day would be too long,
# since a daily batch may use the customer's number as its id.
REDELIVERY = 12 * HOUR


def aliased(columns: dict[str, str]) -> str:
    """Returns a select list in which each expression is named by its key."""
    return ", ".join(f"{sql} AS {name}" for name, sql in columns.items())


def masked_copies(step: str, kept: Sequence[str], masked: Sequence[str], sets: Sequence[Collection[str]]) -> str:
    """Returns a SELECT that copies each row of a step once for each grouping set, whose index is `s`.

    A copy has NULL in those of the `masked` columns that its set lacks.
    """
    each_set = " UNION ALL ".join(f"SELECT {index} AS i" for index in range(len(sets)))
    columns = {name: name for name in kept}
    for name in masked:
        indexes = ", ".join(str(index) for index, names in enumerate(sets) if name in names)
        columns[name] = f"CASE WHEN i IN ({indexes}) THEN {name} END"
    return f"SELECT i AS s, {aliased(columns)} FROM {step} c CROSS JOIN ({each_set}) each_set"


class WithClause:
    """Builds a query as a series of steps, which are common table expressions.

    Engines inline a step that is read only once. Nested subqueries would do as well, but overflow some parsers.
    """

    def __init__(self) -> None:
        self._steps: list[str] = []

    def add(self, select: str, hint: str = "") -> str:
        """Adds a step and returns its name. `hint` is a keyword such as the dialect's `materialized`."""
        name = f"fairness_step_{len(self._steps)}"
        self._steps.append(f"{name} AS {hint}({select})")
        return name

    def seal(self, last: str, hint: str) -> str:
        """Moves all the steps inside a new one that has the rows of `last`, and returns its name.

        The new step can be read several times. If the earlier ones stood beside it, an engine might store each of them.
        """
        select = self.statement(f"SELECT * FROM {last}")
        self._steps = [f"fairness_sealed AS {hint}({select})"]
        return "fairness_sealed"

    def statement(self, select: str) -> str:
        """Returns the whole query: the steps, and then the final SELECT."""
        return f"WITH {', '.join(self._steps)} {select}"


class RowSample(NamedTuple):
    """A sample is a small part of the predictions, which is the same part whenever it is read.

    It holds the first `seconds` of every `period`, which an index on the time finds quickly. Where times are bunched,
    as in a nightly batch, that is too many rows or none, so it takes whole periods and only one id in `modulus`.
    """

    period: int
    seconds: int
    modulus: int = 1

    def conditions(self, schema: SourceSchema, time: TimeColumn, start: int, stop: int) -> list[str]:
        """Returns the conditions that a prediction from `start` up to `stop` is in the sample."""
        dialect, conditions = schema.dialect, []
        is_sliced = self.seconds < self.period
        if is_sliced and time.iso_text and self.period % HOUR == 0 and self.seconds < HOUR:
            # The minutes and seconds of text can be compared without parsing it.
            minutes, seconds = divmod(self.seconds, MINUTE)
            conditions.append(f"SUBSTR({time.column.sql}, 15, 5) < '{minutes:02}:{seconds:02}'")
        if is_sliced and dialect.has_epoch:
            # Where no index is used, this spares most rows the long list of ranges below.
            second, period = (time.bucket(time.sortable(start, stop), start, stop, n) for n in (1, self.period))
            conditions.append(f"{second} - {self.period} * {period} < {self.seconds}")
        if is_sliced and ((dialect.has_indexes and time.sorts_exactly) or not dialect.has_epoch):
            begins = range(start - start % self.period, stop, self.period)
            conditions.append(f"({' OR '.join(time.within(begin, begin + self.seconds) for begin in begins)})")
        if self.modulus > 1:
            conditions.append(f"{schema.id_as_integer} % {self.modulus} = 0")
        return conditions


class IdRange(NamedTuple):
    """The least and the greatest id of the selected predictions."""

    low: int
    high: int
    dense: bool  # whether most ids in the range are those of the selected predictions


class OutcomeRepeats(IntEnum):
    """How many outcome rows a statement allows a prediction. Each case covers those before it, and costs more."""

    NONE = auto()  # one row at the most
    AGREEING = auto()  # several, which are a conflict if they disagree
    CORRECTED = auto()  # several, of which the latest wins


@dataclass(frozen=True)
class Selection:
    """A selection is a model's predictions from `start` up to `stop`, and the way to join their outcomes."""

    schema: SourceSchema
    time: TimeColumn
    start: int
    stop: int
    sample: RowSample | None = None  # selects only its rows
    with_outcomes: bool = True  # without them, every outcome is counted as UNKNOWN
    finds_newest: bool = False  # whether a count is to find the time of the latest prediction
    duplicates_since: int | None = None  # if set, a row is a DUPLICATE when an earlier one from then on has its id
    ids: IdRange | None = None
    size: int | None = None  # how many predictions there are, where that holds for the whole session
    repeats: OutcomeRepeats = OutcomeRepeats.CORRECTED

    @property
    def sortable_time(self) -> str:
        return self.time.sortable(self.start, self.stop)

    def without_duplicates(self, counts: Counts) -> Self:
        """Returns a selection that tells duplicates apart, if the counts of its rows hold any."""
        return replace(self, duplicates_since=self.start - REDELIVERY) if counts.has_duplicates else self

    def select_repeated_ids(self, since: int) -> str:
        """Returns a SELECT of how many ids repeat among the predictions from `since` up to `stop`."""
        schema = self.schema
        assert schema.id is not None
        ids = replace(self, start=since).select_from(schema.predictions, f"{schema.exact_id(schema.id)} AS e")
        return f"SELECT COUNT(e) - COUNT(DISTINCT e) FROM ({ids}) r"

    def select_from(self, table: Table, columns: str, *also: str) -> str:
        """Returns a SELECT from the predictions' or the outcomes' table, of the rows involved that meet `also`."""
        conditions = self._outcome_conditions() if table is self.schema.outcomes else self._prediction_conditions()
        return table.select(columns, *conditions, *also)

    def select_predictions(self, steps: WithClause, columns: dict[str, str], *, outcomes: bool) -> str:
        """Returns a SELECT of one row for each prediction, and adds the steps that it reads to `steps`.

        It has the columns t, p, y, v and w, and then `columns`, which are expressions on the predictions' table.
        Without `outcomes`, every y is UNKNOWN.
        """
        schema = self.schema
        # `inner` is read from the predictions' table, as `p`. `outer` is selected from that and the outcomes, `o`.
        inner = {"t": self.sortable_time, "p": schema.prediction.sql, **columns}
        outer = {name: f"p.{name}" for name in inner} | {"y": str(UNKNOWN), "v": "0", "w": "1"}
        if isinstance(schema.weight, str):
            inner["w"] = schema.weight
            outer["p"] = f"CASE WHEN p.w IS NULL THEN {NO_RATE} ELSE p.p END"
            outer["w"] = "COALESCE(p.w, 0)"
        elif schema.weight:
            cases = "".join(f" WHEN {code} THEN {schema.dialect.literal(w)}" for code, w in schema.weight.items())
            outer["w"] = f"CAST(CASE p.p{cases} ELSE 1e0 END AS {schema.dialect.double_type})"
        join = ""
        if outcomes and schema.outcomes and schema.id:
            inner["k"] = schema.dialect.join_key(schema.id.sql, schema.id.type)
            outer |= {name: f"o.{name}" for name in self._outcome_columns()}
            join = f" LEFT JOIN {self._one_outcome_per_id(steps, schema.outcomes)} o ON o.k = p.k"
        elif outcomes and schema.label:
            inner |= self._outcome_columns()
            outer |= {name: f"p.{name}" for name in self._outcome_columns()}
        return f"SELECT {aliased(outer)} FROM {self._predictions(steps, inner)} p{join}"

    def _predictions(self, steps: WithClause, columns: dict[str, str]) -> str:
        """Adds the steps that read these columns of the predictions, and returns the name of the last.

        Whether a row is a duplicate depends only on the rows shortly before it, so that buckets still add up.
        """
        schema, time = self.schema, self.time
        if self.duplicates_since is None:
            return steps.add(self.select_from(schema.predictions, aliased(columns)))
        assert schema.id is not None
        wider = replace(self, start=self.duplicates_since)
        second = time.bucket(wider.sortable_time, wider.start, wider.stop, 1) if schema.dialect.has_epoch else "0"
        # Rows that share an id but are about different people cannot be one prediction.
        dimensions = [*schema.attributes.values(), *filter(None, [schema.segment])]
        same = {"e": schema.exact_id(schema.id)} | {f"e{index}": each.sql for index, each in enumerate(dimensions)}
        read = columns | same | {"t": wider.sortable_time, "sec": second}
        rows = steps.add(wider.select_from(schema.predictions, aliased(read)))
        previous = f"LAG(sec) OVER (PARTITION BY {', '.join(same)} ORDER BY t, p)"
        rows = steps.add(f"SELECT r.*, sec - {previous} AS gap FROM {rows} r")
        code = f"CASE WHEN e IS NOT NULL AND gap <= {REDELIVERY} THEN {DUPLICATE} ELSE p END"
        marked = {name: name for name in columns} | {"p": code}
        return steps.add(f"SELECT {aliased(marked)} FROM {rows} r WHERE t >= {time.literal(self.start)}")

    def _outcome_columns(self) -> dict[str, str]:
        """Returns the expressions for y, and for the v of a regression."""
        schema = self.schema
        assert schema.label is not None
        columns = {"y": schema.label.sql}
        if schema.target:
            columns["v"] = summable(schema.dialect, schema.target)
        return columns

    def _one_outcome_per_id(self, steps: WithClause, table: Table) -> str:
        """Adds the steps that leave one outcome row for each prediction id, and returns the name of the last.

        A row without a label says nothing, and so contradicts nothing.
        """
        schema = self.schema
        assert schema.outcome_id is not None
        columns = {"k": schema.dialect.join_key(schema.outcome_id.sql, schema.outcome_id.type)}
        columns |= self._outcome_columns()
        if self.repeats is OutcomeRepeats.NONE:
            columns["y"] = f"COALESCE({columns['y']}, {UNKNOWN})"
            return steps.add(table.select(aliased(columns), *self._outcome_conditions(joined_directly=True)))
        if self.repeats is OutcomeRepeats.CORRECTED and schema.inserted_at:
            rows = self._without_superseded_labels(steps, table, columns, schema.inserted_at)
        else:
            rows = steps.add(self.select_from(table, aliased(columns)))
        agree = "MIN(y) = MAX(y)"
        if "v" in columns:
            agree += " AND COALESCE(MAX(v) - MIN(v), 0) = 0"
        merged = {name: f"MAX({name})" for name in columns}
        merged["k"] = "k"
        merged["y"] = (
            f"CASE WHEN {agree} OR MIN(y) = {UNSEEN} THEN MIN(y) WHEN MIN(y) IS NULL THEN {UNKNOWN} ELSE {CONFLICT} END"
        )
        return steps.add(f"SELECT {aliased(merged)} FROM {rows} r GROUP BY k")

    def _without_superseded_labels(
        self, steps: WithClause, table: Table, columns: dict[str, str], inserted_at: TimeColumn
    ) -> str:
        """Adds the steps that blank an outcome if its id has a later one, and returns the name of the last."""
        inserted = inserted_at.sortable_with_fraction(self.start, self.stop)
        rows = steps.add(self.select_from(table, aliased(columns | {"i": inserted})))
        latest = "MAX(CASE WHEN y IS NOT NULL THEN i END) OVER (PARTITION BY k)"
        rows = steps.add(f"SELECT r.*, {latest} AS latest FROM {rows} r")
        current = {
            name: f"CASE WHEN i < latest THEN NULL ELSE {name} END" if name in ("y", "v") else name for name in columns
        }
        return steps.add(f"SELECT {aliased(current)} FROM {rows} r")

    def _prediction_conditions(self) -> list[str]:
        sampled = self.sample.conditions(self.schema, self.time, self.start, self.stop) if self.sample else []
        return [*sampled, self.time.within(self.start, self.stop)]

    def _outcome_conditions(self, *, joined_directly: bool = False) -> list[str]:
        """Returns the conditions on the outcome rows.

        They bound the ids, or every slice of predictions would read all the outcomes. Rows that are `joined_directly`,
        with no grouping first, are bounded by the join itself.
        """
        schema = self.schema
        assert schema.id and schema.outcome_id  # noqa: PT018
        outcome_id = schema.outcome_id.sql
        conditions = []
        if self.ids:
            conditions.append(f"{outcome_id} BETWEEN {self.ids.low} AND {self.ids.high}")
        if not (joined_directly or (self.ids and self.ids.dense)):
            conditions.append(f"{outcome_id} IN ({self.select_from(schema.predictions, schema.id.sql)})")
        return conditions


def segment_number(selection: Selection) -> tuple[str, range]:
    """Returns SQL for a number that stands for a selected row's segment, and the numbers that there are."""
    schema = selection.schema
    if schema.segment is None:
        return "0", range(1)
    table, segment = schema.predictions, schema.segment
    rows = table.database.rows(selection.select_from(table, f"DISTINCT {segment.sql}"), segment.key)
    conditions = _segment_conditions(schema.dialect, segment, (value for (value,) in rows)).values()
    if not conditions:
        return "0", range(1)
    cases = "".join(f" WHEN {condition} THEN {number}" for number, condition in enumerate(conditions))
    return f"CASE{cases} ELSE -1 END", range(len(conditions))


def only_segment(database: Database, name: str, model: ModelConfig, segment: str) -> ModelConfig | None:
    """Returns the model as it would be if its table held one segment's rows alone, or None if there are none."""
    assert model.split_by is not None
    table = Table(database, f"models.{name}.predictions", model.predictions)
    split_by = stored_dimension(table, table.column(f"models.{name}.split_by", model.split_by), model.max_segments)
    stored = [value for (value,) in database.rows(table.select(f"DISTINCT {split_by.sql}"), split_by.key)]
    where = _segment_conditions(database.dialect, split_by, stored).get(segment)
    if where is None:
        return None
    if model.predictions.where:
        where = f"{enclosed(model.predictions.where)} AND {where}"
    predictions = model.predictions.model_copy(update={"where": where})
    return model.model_copy(update={"predictions": predictions})


def _segment_conditions(dialect: Dialect, split_by: Dimension, stored: Iterable[Any]) -> dict[str, str]:
    """Returns, for each segment among the stored values, a condition that its rows meet however they spell it."""
    spellings = defaultdict(list)
    for value in stored:
        spellings[split_by.name_of(value)].append(value)
    conditions = {}
    for segment, values in sorted(spellings.items()):
        tests = []
        if literals := [dialect.literal(value) for value in values if value is not None]:
            tests.append(f"{split_by.sql} IN ({', '.join(literals)})")
        if None in values:
            tests.append(f"{split_by.sql} IS NULL")
        conditions[segment] = f"({' OR '.join(tests)})"
    return conditions

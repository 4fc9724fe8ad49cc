"""Fetches the rows that a retraining job learns from. Nowhere else do rows leave the database."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from exporter.config.retrain import Retrain
from exporter.core.counts import ABSENT_NEGATIVE, NEGATIVE, POSITIVE, UNKNOWN, Counts, Floats, Ints
from exporter.core.errors import ConfigError
from exporter.core.values import intersect
from exporter.source.connection import Row
from exporter.source.dialects.base import ColumnType
from exporter.source.query.runner import with_size_and_ids
from exporter.source.query.selection import Selection, WithClause, aliased
from exporter.source.reader import Reader
from exporter.source.schema.expressions import Dimension, coded_binary, configured_dimension
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.tables import Column, Table

_MODULUS = 2**32
_GOLDEN_STRIDE = 2654435769  # the modulus ÷ the golden ratio


@dataclass(frozen=True)
class RowGroups:
    """The group that each row is in, for one attribute or intersection."""

    names: tuple[str, ...]  # sorted
    index: Ints  # for each row, the index of its group in `names`

    @classmethod
    def of(cls, values: Iterable[Any], name: Callable[[Any], str] = str) -> Self:
        """Returns the groups of rows that have these values. `name` is called once for each distinct value."""
        distinct: dict[Any, int] = {}
        value_of_row = np.array([distinct.setdefault(value, len(distinct)) for value in values], dtype=np.int64)
        value_names = [name(value) for value in distinct]
        indexes = {group: index for index, group in enumerate(sorted(set(value_names)))}
        group_of_value = np.array([indexes[group] for group in value_names], dtype=np.int64)
        return cls(tuple(indexes), group_of_value[value_of_row])


@dataclass(frozen=True)
class TrainingRows:
    """Rows to learn from, as one array for each column. Labels and predictions are 1 for the positive class."""

    features: dict[str, NDArray[Any]]  # floats, or text as objects; NaN where missing
    groups: dict[str, RowGroups]  # by attribute or intersection
    label: Ints  # UNKNOWN without a matured outcome
    prediction: Ints  # the live model's; UNKNOWN in a separate training set
    weight: Floats  # how many rows each one stands for
    time: Floats  # in epoch seconds; 0 in a separate training set
    person: Ints | None = None  # a number from 0 for each row's person, never their id; None where each row is a person

    def __len__(self) -> int:
        return len(self.label)

    def take(self, rows: NDArray[Any]) -> Self:
        """Returns the rows that an array of indexes or a mask picks."""
        return type(self)(
            features={name: values[rows] for name, values in self.features.items()},
            groups={name: RowGroups(groups.names, groups.index[rows]) for name, groups in self.groups.items()},
            label=self.label[rows],
            prediction=self.prediction[rows],
            weight=self.weight[rows],
            time=self.time[rows],
            person=None if self.person is None else self.person[rows],
        )


@dataclass(frozen=True)
class RowRequest:
    """A request names some of a span's usable predictions, and the share of them to fetch."""

    span: tuple[int, int]
    which: Literal["labelled", "unlabelled", "all"]  # only "labelled" rows are given their labels
    share: float
    counts: Counts = field(default_factory=lambda: Counts(0))  # these cover the span, and show if it has duplicates


def logged_rows(
    reader: Reader, retrain: Retrain, groupings: Sequence[str], requests: Sequence[RowRequest]
) -> TrainingRows:
    """Returns the requested predictions, each once however often it was delivered.

    Those of a request with a smaller share weigh more, to make up for it. The reader must have counted the spans,
    which teaches it every spelling there.
    """
    schema = reader.schema
    assert schema.time is not None
    columns = _TrainingColumns(schema, schema.predictions, schema.attributes, retrain)
    time_at, weight_at, prediction_at, outcome_at = range(-4, 0)  # t, w, p and y end each fetched row
    rows: list[Row] = []
    labels: list[int] = []
    weights: list[float] = []
    with reader.database.session(f"{schema.key}.retrain") as session:
        for request in requests:
            selection = Selection(schema, schema.time, *request.span).without_duplicates(request.counts)
            selection = with_size_and_ids(session, selection)
            steps = WithClause()
            # The join comes before the filter: a planner expects few rows to pass a test of codes, and would loop.
            select = selection.select_predictions(steps, columns.sql, outcomes=request.which != "all")
            joined = steps.add(select, schema.dialect.materialized)
            usable = f"SELECT * FROM {joined} WHERE {_request_condition(schema, request)}"
            sample = _sample(steps, usable, [*columns.sql, "t", "w", "p", "y"], order_by="t", share=request.share)
            fetched = session.rows(f"{sample} {schema.dialect.limit(retrain.max_rows)}")
            rows += fetched
            if request.which == "labelled":
                outcomes = (schema.outcome_meaning(row[outcome_at], row[prediction_at]) for row in fetched)
                labels += [int(outcome) % ABSENT_NEGATIVE for outcome in outcomes]  # an implied outcome is a label too
            else:
                labels += [UNKNOWN] * len(fetched)
            factor = max(other.share for other in requests) / request.share
            weights += [float(row[weight_at]) * factor for row in fetched]
    return TrainingRows(
        features=columns.features_of(rows),
        groups=columns.groups_of(rows, groupings),
        label=np.array(labels, dtype=np.int64),
        prediction=np.array([row[prediction_at] for row in rows], dtype=np.int64),
        weight=np.array(weights),
        time=np.array([schema.time.seconds(row[time_at]) for row in rows]),
        person=columns.people_of(rows),
    )


def _request_condition(schema: SourceSchema, request: RowRequest) -> str:
    """Returns the request's condition on `p` and `y`. An outcome may be stored, or implied by its absence."""
    classes = (NEGATIVE, POSITIVE)
    usable = f"p IN {classes}"
    implied = [f"(y IS NULL AND p = {code})" for code in classes if schema.outcome_meaning(None, code) != UNKNOWN]
    labelled = " OR ".join([f"y IN {classes}", *implied])
    if request.which == "labelled":
        return f"{usable} AND ({labelled})"
    if request.which == "unlabelled":
        return f"{usable} AND CASE WHEN {labelled} THEN 1 ELSE 0 END = 0"  # NOT would drop the rows where y is NULL
    return usable


def training_set_rows(reader: Reader, retrain: Retrain, groupings: Sequence[str]) -> TrainingRows:
    """Returns the labelled rows of the training set `retrain.data`, whose columns are named as the log's are."""
    schema, model, database = reader.schema, reader.model, reader.database
    assert retrain.data and model.outcomes  # noqa: PT018
    key = f"{schema.key}.retrain.data"
    table = Table(database, key, retrain.data)
    attributes = {
        name: configured_dimension(table, table.column(key, options.expression(name)), options, model.max_groups)
        for name, options in model.attributes.items()
        if any(name in model.groupings[grouping] for grouping in groupings)
    }
    columns = _TrainingColumns(schema, table, attributes, retrain)

    written_label = retrain.data.label or model.outcomes.label
    assert written_label is not None
    label_column = table.column(f"{key}.label", written_label)
    label = coded_binary(table.dialect, label_column, *schema.label_lists(model.outcomes))
    stored_labels = table.select(f"{label.stored} AS v")
    label.learn(row[0] for row in database.rows(schema.commonest(f"({stored_labels}) r"), key))

    usable = table.select(aliased(columns.sql | {"y": label.sql}), f"{label.sql} >= 0")
    [(total,)] = database.rows(f"SELECT COUNT(*) FROM ({usable}) r", key)
    if not total:
        raise ConfigError(f"{key}: no row has a label that is listed under outcomes.favorable or unfavorable")
    sample = _sample(WithClause(), usable, [*columns.sql, "y"], order_by="y", share=retrain.max_rows / total)
    rows = database.rows(f"{sample} {table.dialect.limit(retrain.max_rows)}", key)
    return TrainingRows(
        features=columns.features_of(rows),
        groups=columns.groups_of(rows, groupings),
        label=np.array([row[-1] for row in rows], dtype=np.int64),
        prediction=np.full(len(rows), UNKNOWN),
        weight=np.ones(len(rows)),
        time=np.zeros(len(rows)),
        person=columns.people_of(rows),
    )


def verify_features(schema: SourceSchema, retrain: Retrain) -> None:
    """Refuses now a feature or a training set that the first job would not find."""
    _TrainingColumns(schema, schema.predictions, {}, retrain)
    if retrain.data:
        table = Table(schema.predictions.database, f"{schema.key}.retrain.data", retrain.data)
        _TrainingColumns(schema, table, {}, retrain)


def _sample(steps: WithClause, select: str, columns: Iterable[str], *, order_by: str, share: float) -> str:
    """Returns a statement that fetches the columns from a share of a SELECT's rows.

    Row n is taken if the fractional part of n ÷ the golden ratio is below the share. That picks rows evenly, and falls
    in with no cycle in the data.
    """
    chosen = steps.add(select)
    if share < 1:
        numbered = steps.add(f"SELECT r.*, ROW_NUMBER() OVER (ORDER BY {order_by}) AS n FROM {chosen} r")
        chosen = f"{numbered} WHERE (n * {_GOLDEN_STRIDE}) % {_MODULUS} < {int(share * _MODULUS)}"
    return steps.statement(f"SELECT {', '.join(columns)} FROM {chosen}")


class _TrainingColumns:
    """The attributes, features and person of one table.

    `sql` selects them, and the methods read rows that begin with them.
    """

    def __init__(self, schema: SourceSchema, table: Table, attributes: dict[str, Dimension], retrain: Retrain) -> None:
        self._model = schema.model
        self._attributes = attributes
        self._options = retrain.features
        self._features = {name: table.column(f"{schema.key}.retrain.features", name) for name in retrain.features}
        self.sql = {f"a{index}": dimension.sql for index, dimension in enumerate(attributes.values())}
        for index, (name, column) in enumerate(self._features.items()):
            expression = table.dialect.number if self._is_number(name, column) else table.dialect.exact
            self.sql[f"f{index}"] = expression(column.sql, column.type)
        if person := _person_column(schema, table):
            self.sql["who"] = schema.exact_id(person)
            for name, column in self._features.items():
                if column.sql == person.sql:
                    raise ConfigError(
                        f'{schema.key}.retrain.features: "{name}" is predictions.person, '
                        "and a model must not hold people's ids; remove it"
                    )

    def _is_number(self, name: str, column: Column) -> bool:
        return column.type.numeric or column.type is ColumnType.BOOLEAN or self._options[name].categorical is False

    def features_of(self, rows: Sequence[Row]) -> dict[str, NDArray[Any]]:
        return {
            name: _feature_array([row[position] for row in rows], is_number=self._is_number(name, column))
            for position, (name, column) in enumerate(self._features.items(), len(self._attributes))
        }

    def people_of(self, rows: Sequence[Row]) -> Ints | None:
        """Returns a number for each row's person, or None without such a column. A row without an id gets its own."""
        if "who" not in self.sql:
            return None
        position = list(self.sql).index("who")
        numbers: dict[Any, int] = {}
        ids = (object() if row[position] in (None, "") else row[position] for row in rows)
        return np.array([numbers.setdefault(each, len(numbers)) for each in ids], dtype=np.int64)

    def groups_of(self, rows: Sequence[Row], groupings: Iterable[str]) -> dict[str, RowGroups]:
        """Returns the rows' groups for each of `groupings`, which name attributes and intersections."""
        by_attribute = {
            name: RowGroups.of((row[position] for row in rows), dimension.name_of)
            for position, (name, dimension) in enumerate(self._attributes.items())
        }
        return {
            grouping: _intersection([by_attribute[name] for name in self._model.groupings[grouping]])
            for grouping in groupings
        }


def _person_column(schema: SourceSchema, table: Table) -> Column | None:
    """Returns the column of `predictions.person` in the log, or in a separate training set if that has it too."""
    written = schema.model.predictions.person
    if not written or table is schema.predictions:
        return schema.person
    try:
        return table.column(f"{schema.key}.retrain.data", written)
    except ConfigError:
        return None


def _feature_array(values: list[Any], *, is_number: bool) -> NDArray[Any]:
    """Returns a feature's values as floats or as text. Text is kept as stored, since the model will be given that."""
    if is_number or _are_numbers_or_blank(values):
        return np.array([None if value == "" else value for value in values], dtype=float)
    texts: dict[Any, Any] = {
        value: value.decode(errors="replace") if isinstance(value, bytes) else str(value) for value in set(values)
    }
    texts[None] = np.nan
    return np.array(list(map(texts.__getitem__, values)), dtype=object)


def _are_numbers_or_blank(values: list[Any]) -> bool:
    """An untyped engine may call a column of numbers text, when the empty fields of a CSV file were loaded into it."""
    return all(isinstance(value, int | float | Decimal | None) or value == "" for value in values) and any(values)


def _intersection(attributes: list[RowGroups]) -> RowGroups:
    """Returns the groups that rows form by several attributes together."""

    def name(indexes: tuple[int, ...]) -> str:
        return intersect([groups.names[index] for groups, index in zip(attributes, indexes, strict=True)])

    return RowGroups.of(zip(*(groups.index.tolist() for groups in attributes), strict=True), name)

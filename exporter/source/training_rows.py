"""The rows that a retraining job learns from. Nowhere else do rows leave the database."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from exporter.config.retrain import Retrain
from exporter.core.counts import ABSENT_NEGATIVE, NEGATIVE, POSITIVE, UNKNOWN, Floats, Ints
from exporter.core.errors import ConfigError
from exporter.core.values import intersect
from exporter.source.connection import Row
from exporter.source.dialects.base import ColumnType
from exporter.source.query.selection import Selection, WithClause, aliased
from exporter.source.reader import Reader, with_bounds
from exporter.source.schema import expressions
from exporter.source.schema.expressions import Dimension, grouping
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.tables import Column, Table

_CIRCLE, _GOLDEN = 2**32, 2654435769


@dataclass(frozen=True)
class RowGroups:
    names: tuple[str, ...]
    index: Ints  # of each row's name

    @classmethod
    def of(cls, values: Iterable[Any], name: Callable[[Any], str] = str) -> Self:
        distinct: dict[Any, int] = {}
        index = np.array([distinct.setdefault(value, len(distinct)) for value in values], dtype=np.int64)
        named = list(map(name, distinct))
        places = {group: place for place, group in enumerate(sorted(set(named)))}
        return cls(tuple(places), np.array([places[group] for group in named], dtype=np.int64)[index])


@dataclass(frozen=True)
class TrainingRows:
    """These are rows, by column. Labels and predictions are 1 for the positive class."""

    features: dict[str, NDArray[Any]]  # floats, or text as objects; NaN where missing
    groups: dict[str, RowGroups]  # by attribute or intersection
    label: Ints  # UNKNOWN without a matured outcome
    prediction: Ints  # the live model's; UNKNOWN in a separate training set
    weight: Floats  # how many rows each one stands for
    time: Floats

    def __len__(self) -> int:
        return len(self.label)

    def take(self, rows: NDArray[Any]) -> Self:
        return type(self)(
            {name: values[rows] for name, values in self.features.items()},
            {name: RowGroups(groups.names, groups.index[rows]) for name, groups in self.groups.items()},
            *(column[rows] for column in (self.label, self.prediction, self.weight, self.time)),
        )


@dataclass(frozen=True)
class RowRequest:
    """A request names some of a span's usable predictions, and the share of them to fetch."""

    span: tuple[int, int]
    which: Literal["labelled", "unlabelled", "all"]  # only "labelled" rows are given their labels
    share: float


class _Columns:
    """The features and attributes of one table: their SQL, and the reading of what comes back."""

    def __init__(self, schema: SourceSchema, table: Table, attributes: dict[str, Dimension], retrain: Retrain) -> None:
        self._model, self._attributes, self._inputs = schema.model, attributes, retrain.features
        self._features = {name: table.column(f"{schema.key}.retrain.features", name) for name in retrain.features}
        self.sql = {f"a{i}": dimension.sql for i, dimension in enumerate(attributes.values())}
        for i, (name, column) in enumerate(self._features.items()):
            read = table.dialect.number if self._is_number(name, column) else table.dialect.exact
            self.sql[f"f{i}"] = read(column.sql, column.type)

    def _is_number(self, name: str, column: Column) -> bool:
        return column.type.numeric or column.type is ColumnType.BOOLEAN or self._inputs[name].categorical is False

    def read(
        self, rows: Sequence[Row], groupings: Iterable[str]
    ) -> tuple[dict[str, NDArray[Any]], dict[str, RowGroups]]:
        """From rows that begin with these columns."""
        features = {
            name: _feature([row[at] for row in rows], number=self._is_number(name, column))
            for at, (name, column) in enumerate(self._features.items(), len(self._attributes))
        }
        single = {
            name: RowGroups.of((row[at] for row in rows), dimension.name)
            for at, (name, dimension) in enumerate(self._attributes.items())
        }
        return features, {name: _crossed([single[p] for p in self._model.groupings[name]]) for name in groupings}


def verify_features(schema: SourceSchema, retrain: Retrain) -> None:
    """Refuse now a feature or training set that the first job would not find."""
    _Columns(schema, schema.predictions, {}, retrain)
    if retrain.data:
        table = Table(schema.predictions.database, f"{schema.key}.retrain.data", retrain.data)
        _Columns(schema, table, {}, retrain)


def _crossed(parts: list[RowGroups]) -> RowGroups:
    def name(places: tuple[int, ...]) -> str:
        return intersect([part.names[place] for part, place in zip(parts, places, strict=True)])

    return RowGroups.of(zip(*(part.index.tolist() for part in parts), strict=True), name)


def _feature(values: list[Any], *, number: bool) -> NDArray[Any]:
    """Text is kept as it is stored, since that is what the model will be given."""
    # SQLite calls a column of numbers text when a CSV file's empty fields were loaded into it.
    if number or (all(isinstance(v, int | float | Decimal | None) or v == "" for v in values) and any(values)):
        return np.array([None if value == "" else value for value in values], dtype=float)
    texts: dict[Any, Any] = {v: v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in set(values)}
    return np.array(list(map((texts | {None: np.nan}).__getitem__, values)), dtype=object)


def _sampled(steps: WithClause, rows: str, names: Iterable[str], order: str, share: float) -> str:
    """Strides of the golden ratio pick rows evenly, and fall in with no cycle in the data."""
    chosen = steps.add(rows)
    if share < 1:
        numbered = steps.add(f"SELECT r.*, ROW_NUMBER() OVER (ORDER BY {order}) AS n FROM {chosen} r")
        chosen = f"{numbered} WHERE (n * {_GOLDEN}) % {_CIRCLE} < {int(share * _CIRCLE)}"
    return steps.ending(f"SELECT {', '.join(names)} FROM {chosen}")


def _condition(schema: SourceSchema, request: RowRequest) -> str:
    """Returns the request's condition on `p` and `y`. An outcome may be stored, or implied by its absence."""
    sides = (NEGATIVE, POSITIVE)
    implied = [f"(y IS NULL AND p = {side})" for side in sides if schema.outcome(None, side) != UNKNOWN]
    labelled = " OR ".join([f"y IN {sides}", *implied])
    outcome = {"labelled": f" AND ({labelled})", "unlabelled": f" AND CASE WHEN {labelled} THEN 1 ELSE 0 END = 0"}
    return f"p IN {sides}{outcome.get(request.which, '')}"


def logged_rows(
    reader: Reader, retrain: Retrain, groupings: Sequence[str], requests: Sequence[RowRequest]
) -> TrainingRows:
    """Returns the requested predictions. Those of a request with a smaller share weigh more, to make up for it.

    The reader must have counted the spans, which teaches it every spelling there.
    """
    schema = reader.schema
    assert schema.time is not None
    columns = _Columns(schema, schema.predictions, schema.attributes, retrain)
    rows: list[Row] = []
    labels: list[int] = []
    weights: list[float] = []
    with reader.database.session(f"{schema.key}.retrain") as session:
        for request in requests:
            selection, steps = with_bounds(session, Selection(schema, schema.time, *request.span)), WithClause()
            # Joined before it is filtered: a planner expects few rows to pass a test of codes, and would loop on them.
            selected = selection.rows_after(steps, columns.sql, outcomes=request.which != "all")
            usable = f"SELECT * FROM {steps.add(selected, schema.dialect.once)} WHERE {_condition(schema, request)}"
            sample = _sampled(steps, usable, [*columns.sql, "t", "w", "p", "y"], "t", request.share)
            fetched = session.rows(f"{sample} {schema.dialect.first(retrain.max_rows)}")
            rows += fetched
            if request.which == "labelled":
                labels += [int(schema.outcome(row[-1], row[-2])) % ABSENT_NEGATIVE for row in fetched]
            else:
                labels += [UNKNOWN] * len(fetched)
            factor = max(other.share for other in requests) / request.share
            weights += [float(row[-3]) * factor for row in fetched]
    return TrainingRows(
        *columns.read(rows, groupings),
        label=np.array(labels, dtype=np.int64),
        prediction=np.array([row[-2] for row in rows], dtype=np.int64),
        weight=np.array(weights),
        time=np.array([schema.time.seconds(row[-4]) for row in rows]),
    )


def separate_rows(reader: Reader, retrain: Retrain, groupings: Sequence[str]) -> TrainingRows:
    """The labelled rows of `data`, whose columns are named as the log's are."""
    schema, model, database = reader.schema, reader.model, reader.database
    assert retrain.data and model.outcomes  # noqa: PT018
    key = f"{schema.key}.retrain.data"
    table = Table(database, key, retrain.data)
    attributes = {
        name: grouping(table, table.column(key, options.expression(name)), options, model.max_groups)
        for name, options in model.attributes.items()
        if any(name in model.groupings[used] for used in groupings)
    }
    columns = _Columns(schema, table, attributes, retrain)
    good, bad = model.outcomes.lists
    sides = (good, bad) if schema.favorable_code == POSITIVE else (bad, good)
    written = retrain.data.label or model.outcomes.label
    assert written is not None
    label = expressions.two_sided(table.dialect, table.column(f"{key}.label", written), *sides)
    label.learn(row[0] for row in database.rows(schema.commonest(f"({table.select(f'{label.stored} AS v')}) r"), key))
    usable = table.select(aliased(columns.sql | {"y": label.sql}), f"{label.sql} >= 0")
    [(total,)] = database.rows(f"SELECT COUNT(*) FROM ({usable}) r", key)
    if not total:
        raise ConfigError(f"{key}: no row has a label that is listed under outcomes.favorable or unfavorable")
    sample = _sampled(WithClause(), usable, [*columns.sql, "y"], "y", retrain.max_rows / total)
    rows = database.rows(f"{sample} {table.dialect.first(retrain.max_rows)}", key)
    return TrainingRows(
        *columns.read(rows, groupings),
        label=np.array([row[-1] for row in rows], dtype=np.int64),
        prediction=np.full(len(rows), UNKNOWN),
        weight=np.ones(len(rows)),
        time=np.zeros(len(rows)),
    )

"""The rows that a retraining job learns from. Nowhere else do rows leave the database."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from exporter.config.retrain import Retrain
from exporter.errors import ConfigError
from exporter.source import codes
from exporter.source.asking import bounded
from exporter.source.database import Row
from exporter.source.dialects.portable import Type
from exporter.source.dimensions import Dimension, grouping
from exporter.source.mapping import Mapping
from exporter.source.reader import Reader
from exporter.source.selection import Selection
from exporter.source.steps import Steps, aliased
from exporter.source.tables import Column, Table
from exporter.tallies import ABSENT_NEGATIVE, NEGATIVE, POSITIVE, UNKNOWN, Floats, Ints
from exporter.values import intersect

_CIRCLE, _GOLDEN = 2**32, 2654435769


@dataclass(frozen=True)
class Groups:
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
class Examples:
    """These are rows, by column. Labels and predictions are 1 for the positive class."""

    features: dict[str, NDArray[Any]]  # floats, or text as objects; NaN where missing
    groups: dict[str, Groups]  # by attribute or intersection
    label: Ints  # UNKNOWN without a matured outcome
    prediction: Ints  # the live model's; UNKNOWN in a separate training set
    weight: Floats  # how many rows each one stands for
    time: Floats

    def __len__(self) -> int:
        return len(self.label)

    def take(self, rows: NDArray[Any]) -> Self:
        return type(self)(
            {name: values[rows] for name, values in self.features.items()},
            {name: Groups(groups.names, groups.index[rows]) for name, groups in self.groups.items()},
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

    def __init__(self, mapping: Mapping, table: Table, attributes: dict[str, Dimension], retrain: Retrain) -> None:
        self._model, self._attributes, self._inputs = mapping.model, attributes, retrain.features
        self._features = {name: table.column(f"{mapping.key}.retrain.features", name) for name in retrain.features}
        self.sql = {f"a{i}": dimension.sql for i, dimension in enumerate(attributes.values())}
        for i, (name, column) in enumerate(self._features.items()):
            read = table.dialect.number if self._is_number(name, column) else table.dialect.exact
            self.sql[f"f{i}"] = read(column.sql, column.type)

    def _is_number(self, name: str, column: Column) -> bool:
        return column.type.numeric or column.type is Type.BOOLEAN or self._inputs[name].categorical is False

    def read(self, rows: Sequence[Row], groupings: Iterable[str]) -> tuple[dict[str, NDArray[Any]], dict[str, Groups]]:
        """From rows that begin with these columns."""
        features = {
            name: _feature([row[at] for row in rows], number=self._is_number(name, column))
            for at, (name, column) in enumerate(self._features.items(), len(self._attributes))
        }
        single = {
            name: Groups.of((row[at] for row in rows), dimension.name)
            for at, (name, dimension) in enumerate(self._attributes.items())
        }
        return features, {name: _crossed([single[p] for p in self._model.groupings[name]]) for name in groupings}


def verify_features(mapping: Mapping, retrain: Retrain) -> None:
    """Refuse now a feature or training set that the first job would not find."""
    _Columns(mapping, mapping.predictions, {}, retrain)
    if retrain.data:
        table = Table(mapping.predictions.database, f"{mapping.key}.retrain.data", retrain.data)
        _Columns(mapping, table, {}, retrain)


def _crossed(parts: list[Groups]) -> Groups:
    def name(places: tuple[int, ...]) -> str:
        return intersect([part.names[place] for part, place in zip(parts, places, strict=True)])

    return Groups.of(zip(*(part.index.tolist() for part in parts), strict=True), name)


def _feature(values: list[Any], *, number: bool) -> NDArray[Any]:
    """Text is kept as it is stored, since that is what the model will be given."""
    # SQLite calls a column of numbers text when a CSV file's empty fields were loaded into it.
    if number or (all(isinstance(v, int | float | Decimal | None) or v == "" for v in values) and any(values)):
        return np.array([None if value == "" else value for value in values], dtype=float)
    texts: dict[Any, Any] = {v: v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in set(values)}
    return np.array(list(map((texts | {None: np.nan}).__getitem__, values)), dtype=object)


def _sampled(steps: Steps, rows: str, names: Iterable[str], order: str, share: float) -> str:
    """Strides of the golden ratio pick rows evenly, and fall in with no cycle in the data."""
    chosen = steps.add(rows)
    if share < 1:
        numbered = steps.add(f"SELECT r.*, ROW_NUMBER() OVER (ORDER BY {order}) AS n FROM {chosen} r")
        chosen = f"{numbered} WHERE (n * {_GOLDEN}) % {_CIRCLE} < {int(share * _CIRCLE)}"
    return steps.ending(f"SELECT {', '.join(names)} FROM {chosen}")


def _condition(mapping: Mapping, request: RowRequest) -> str:
    """Returns the request's condition on `p` and `y`. An outcome may be stored, or implied by its absence."""
    sides = (NEGATIVE, POSITIVE)
    implied = [f"(y IS NULL AND p = {side})" for side in sides if mapping.outcome(None, side) != UNKNOWN]
    labelled = " OR ".join([f"y IN {sides}", *implied])
    outcome = {"labelled": f" AND ({labelled})", "unlabelled": f" AND CASE WHEN {labelled} THEN 1 ELSE 0 END = 0"}
    return f"p IN {sides}{outcome.get(request.which, '')}"


def logged_examples(
    reader: Reader, retrain: Retrain, groupings: Sequence[str], requests: Sequence[RowRequest]
) -> Examples:
    """Returns the requested predictions. Those of a request with a smaller share weigh more, to make up for it.

    The reader must have counted the spans, which teaches it every spelling there.
    """
    mapping = reader.mapping
    assert mapping.time is not None
    columns = _Columns(mapping, mapping.predictions, mapping.attributes, retrain)
    rows: list[Row] = []
    labels: list[int] = []
    weights: list[float] = []
    with reader.database.session(f"{mapping.key}.retrain") as session:
        for request in requests:
            selection, steps = bounded(session, Selection(mapping, mapping.time, *request.span)), Steps()
            # Joined before it is filtered: a planner expects few rows to pass a test of codes, and would loop on them.
            selected = selection.rows_after(steps, columns.sql, outcomes=request.which != "all")
            usable = f"SELECT * FROM {steps.add(selected, mapping.dialect.once)} WHERE {_condition(mapping, request)}"
            sample = _sampled(steps, usable, [*columns.sql, "t", "w", "p", "y"], "t", request.share)
            fetched = session.rows(f"{sample} {mapping.dialect.first(retrain.max_rows)}")
            rows += fetched
            if request.which == "labelled":
                labels += [int(mapping.outcome(row[-1], row[-2])) % ABSENT_NEGATIVE for row in fetched]
            else:
                labels += [UNKNOWN] * len(fetched)
            factor = max(other.share for other in requests) / request.share
            weights += [float(row[-3]) * factor for row in fetched]
    return Examples(
        *columns.read(rows, groupings),
        label=np.array(labels, dtype=np.int64),
        prediction=np.array([row[-2] for row in rows], dtype=np.int64),
        weight=np.array(weights),
        time=np.array([mapping.time.seconds(row[-4]) for row in rows]),
    )


def separate_examples(reader: Reader, retrain: Retrain, groupings: Sequence[str]) -> Examples:
    """The labelled rows of `data`, whose columns are named as the log's are."""
    mapping, model, database = reader.mapping, reader.model, reader.database
    assert retrain.data and model.outcomes  # noqa: PT018
    key = f"{mapping.key}.retrain.data"
    table = Table(database, key, retrain.data)
    attributes = {
        name: grouping(table, table.column(key, options.expression(name)), options, model.max_groups)
        for name, options in model.attributes.items()
        if any(name in model.groupings[used] for used in groupings)
    }
    columns = _Columns(mapping, table, attributes, retrain)
    good, bad = model.outcomes.lists
    sides = (good, bad) if mapping.favorable_code == POSITIVE else (bad, good)
    written = retrain.data.label or model.outcomes.label
    assert written is not None
    label = codes.two_sided(table.dialect, table.column(f"{key}.label", written), *sides)
    label.learn(row[0] for row in database.rows(mapping.commonest(f"({table.select(f'{label.stored} AS v')}) r"), key))
    usable = table.select(aliased(columns.sql | {"y": label.sql}), f"{label.sql} >= 0")
    [(total,)] = database.rows(f"SELECT COUNT(*) FROM ({usable}) r", key)
    if not total:
        raise ConfigError(f"{key}: no row has a label that is listed under outcomes.favorable or unfavorable")
    sample = _sampled(Steps(), usable, [*columns.sql, "y"], "y", retrain.max_rows / total)
    rows = database.rows(f"{sample} {table.dialect.first(retrain.max_rows)}", key)
    return Examples(
        *columns.read(rows, groupings),
        label=np.array([row[-1] for row in rows], dtype=np.int64),
        prediction=np.full(len(rows), UNKNOWN),
        weight=np.ones(len(rows)),
        time=np.zeros(len(rows)),
    )

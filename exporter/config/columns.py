"""The config sections that name columns: `predictions`, `outcomes`, `attributes` and `features`.

They say where a model's data is stored and how its values are read.
"""

import math
import re
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, field_validator, model_validator

from exporter.config.types import (
    ColumnOrSql,
    ConfigSection,
    Delay,
    IgnoreCase,
    KeyedError,
    Name,
    OneOrMany,
    Scalar,
    Sql,
    Zone,
)
from exporter.core.errors import suggest
from exporter.core.values import MISSING, RARE, is_non_answer, normalise, normalise_answer

_COLUMN: TypeAdapter[str | Sql] = TypeAdapter(ColumnOrSql)
_OPPOSITE = {frozenset({"1"}): frozenset({"0"}), frozenset({"0"}): frozenset({"1"})}


def _parse_number_or_column(value: object) -> float | str | Sql:
    """Returns a finite number if the value reads as one, and otherwise a column's name or an SQL expression."""
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        with suppress(ValueError):
            number = float(value)
            if math.isfinite(number):
                return number
        if re.fullmatch(r"\d*,\d+|[\d.]+ ?%", str(value)):  # "0,5" or "50%"
            raise ValueError("write a number with a decimal point, such as 0.5")
    return _COLUMN.validate_python(value)


def _parse_person(value: object) -> str | Sql | Literal[False]:
    """Returns the column that says who a row is about, or False, which says that nobody repeats."""
    if str(value).strip().lower() in ("false", "no", "off"):
        return False
    if value is True:
        raise ValueError("give the column that says who each row is about, or false if nobody repeats")
    return _COLUMN.validate_python(value)


def _parse_rate(value: object) -> float:
    rate = _parse_number_or_column(value)
    if not isinstance(rate, float) or not 0 < rate <= 1:
        raise ValueError("a sample rate is a number above 0 and at most 1, such as 0.1 for one row in ten")
    return rate


def _parse_sample_rate(value: object) -> dict[str, float] | float | str | Sql:
    """Returns a rate for each class, one rate for all rows, or the column that holds each row's rate."""
    if isinstance(value, dict) and set(value) != {"sql"}:
        return {normalise(name): _parse_rate(rate) for name, rate in value.items()}
    parsed = _parse_number_or_column(value)
    return _parse_rate(parsed) if isinstance(parsed, float) else parsed


def _opposed_lists(
    keys: tuple[str, str], first: tuple[Scalar, ...] | None, second: tuple[Scalar, ...] | None
) -> tuple[frozenset[str], frozenset[str]]:
    """Returns the normalised values of two opposed lists, such as `positive` and `negative`.

    If neither is given, they are 1 and 0. If only one is given and it means 1 or 0, the other is its opposite.
    """
    if first is None and second is None:
        return frozenset({"1"}), frozenset({"0"})
    first_values = frozenset(map(normalise_answer, first or ()))
    second_values = frozenset(map(normalise_answer, second or ()))
    if in_both := first_values & second_values:
        raise KeyedError(keys[1], f'"{min(in_both)}" is also under {keys[0]}; a value belongs to one list')
    if first is None:
        first_values = _OPPOSITE.get(second_values, frozenset())
    if second is None:
        second_values = _OPPOSITE.get(first_values, frozenset())
    return first_values, second_values


class Relation(ConfigSection):
    """A table, view or query, with an optional condition on its rows."""

    table: str | None = Field(None, min_length=1)
    query: str | None = Field(None, min_length=1)
    where: str | None = Field(None, min_length=1)

    @property
    def has_table_or_query(self) -> bool:
        return bool(self.table or self.query)

    @model_validator(mode="after")
    def _check_table_or_query(self) -> Self:
        if self.table and self.query:
            raise KeyedError("query", "give table or query, not both")
        return self


class Predictions(Relation):
    """The `predictions` section: where a model's predictions are logged, and what their values mean."""

    id: ColumnOrSql | None = None
    person: Annotated[str | Sql | Literal[False], PlainValidator(_parse_person)] | None = None
    time: ColumnOrSql
    timezone: Zone = "UTC"
    prediction: ColumnOrSql | None = None
    positive: OneOrMany[Scalar] | None = None
    negative: OneOrMany[Scalar] | None = None
    score: ColumnOrSql | None = None
    threshold: Annotated[float | str | Sql, PlainValidator(_parse_number_or_column)] | None = None
    version: ColumnOrSql | None = None
    decision: ColumnOrSql | None = None
    sample_rate: Annotated[dict[str, float] | float | str | Sql, PlainValidator(_parse_sample_rate)] | None = None
    complete_after: Delay = 0

    @property
    def value_lists(self) -> tuple[frozenset[str], frozenset[str]]:
        """The normalised values that mean a positive prediction, and those that mean a negative one."""
        return _opposed_lists(("positive", "negative"), self.positive, self.negative)

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if not self.has_table_or_query:
            raise KeyedError("table", "required; give the table or view of predictions, or a query")
        if self.prediction is not None and self.threshold is not None:
            raise KeyedError("threshold", "give prediction, or score with threshold, not both")
        if self.prediction is None and (self.score is None or self.threshold is None):
            raise KeyedError("prediction", "required; give the column of predictions, or score with threshold")
        for key, values in zip(("positive", "negative"), self.value_lists, strict=True):
            if not values:
                raise KeyedError(key, "required; list both the positive and the negative values")
        return self


class Outcomes(Relation):
    """The `outcomes` section: where the true labels are stored, what they mean, and when they are known.

    Without a table or query, the label is a column of the predictions.
    """

    id: ColumnOrSql | None = None
    label: ColumnOrSql | None = None
    favorable: OneOrMany[Scalar] | None = None
    unfavorable: OneOrMany[Scalar] | None = None
    matures_after: Delay
    inserted_at: ColumnOrSql | None = None
    absent_means: Annotated[Literal["unknown", "favorable", "unfavorable"], IgnoreCase] = "unknown"
    observed_when: Annotated[Literal["always", "favorable"], IgnoreCase] | None = None
    representative: bool = False

    @property
    def value_lists(self) -> tuple[frozenset[str], frozenset[str]]:
        """The normalised labels that are favorable, and those that are unfavorable."""
        return _opposed_lists(("favorable", "unfavorable"), self.favorable, self.unfavorable)

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        events_only = self.absent_means != "unknown"
        if self.has_table_or_query and self.id is None:
            raise KeyedError("id", "required; give the column that holds the prediction's id")
        for key in ("id", "inserted_at", "where"):
            if not self.has_table_or_query and getattr(self, key) is not None:
                raise KeyedError(key, "applies only to outcomes in a table of their own; add table, or remove it")
        if self.label is None and not (events_only and self.has_table_or_query):
            raise KeyedError("label", "required, unless the table holds only events and absent_means is set")
        if events_only and self.observed_when is None:
            raise KeyedError(
                "observed_when",
                "required with absent_means; write always if an event can follow either prediction, "
                "or favorable if the refused never get one",
            )
        if events_only and self.representative:
            raise KeyedError("representative", "cannot be combined with absent_means, which leaves no sample")
        return self

    def require_lists(self) -> None:
        """Raises an error unless the config says what the labels of a binary model mean."""
        if self.label is None:
            return
        if self.favorable is None and (self.absent_means != "favorable" or self.unfavorable is None):
            raise KeyedError("favorable", "required; list the labels that merit the favorable prediction")
        for key, values in zip(("favorable", "unfavorable"), self.value_lists, strict=True):
            if not values and self.absent_means != key:
                raise KeyedError(key, "required; list both the favorable and the unfavorable labels")


class Grouping(ConfigSection):
    """A column or SQL expression whose values, or bins of them, divide the rows into groups."""

    column: str | None = Field(None, min_length=1)
    sql: str | None = Field(None, min_length=1)
    bins: OneOrMany[float] | None = Field(None, min_length=1, max_length=100)

    def expression(self, name: str) -> str | Sql:
        """Returns the SQL expression or column to read, which by default is the column called `name`."""
        return Sql(sql=self.sql) if self.sql else self.column or name

    @property
    def bin_names(self) -> tuple[str, ...]:
        """The names of the bins. The edges [25, 65] give "<25", "25 to <65" and ">=65"."""
        if not self.bins:
            return ()
        edges = [normalise(edge) for edge in self.bins]
        return (f"<{edges[0]}", *(f"{low} to <{high}" for low, high in pairwise(edges)), f">={edges[-1]}")

    @model_validator(mode="after")
    def _check_expression_and_bins(self) -> Self:
        if self.column and self.sql:
            raise KeyedError("sql", "give column or sql, not both")
        if self.bins and any(low >= high for low, high in pairwise(self.bins)):
            raise KeyedError("bins", "the edges must rise, as in [25, 65]")
        return self


class Feature(Grouping):
    """An input of the model that is watched for proxies and for shift."""

    categorical: bool = False


class Attribute(Grouping):
    """A protected attribute, such as sex or race, whose groups are compared with each other."""

    map: dict[Name, Name] = Field({}, max_length=10_000)
    reference: Name | None = None
    population: dict[Name, Annotated[float, Field(gt=0, le=1)]] = {}

    @cached_property
    def configured_names(self) -> frozenset[str]:
        """The values and groups that the config names. None of them is ever taken as a non-answer."""
        return frozenset(filter(None, (*self.map, *self.map.values(), *self.population, self.reference)))

    def is_non_answer(self, name: str) -> bool:
        """Returns whether a normalised value, such as "unknown", counts as (missing) by its wording alone.

        That excludes a blank value, and any value that the config names.
        """
        return name != MISSING and name not in self.configured_names and is_non_answer(name)

    def group(self, name: str) -> str:
        """Returns the group that a normalised value or a bin belongs to."""
        if self.is_non_answer(name):
            return MISSING
        return self.map.get(name, name) or MISSING

    def configured_group(self, name: str) -> str:
        """Returns the group that the config means by `name`, which may be a stored value that `map` renames."""
        return name if name in self.map.values() else self.group(name)

    @field_validator("map", "population", mode="before")
    @classmethod
    def _check_distinct_keys(cls, entries: Any) -> Any:
        """Refuses two keys that normalise to the same name but are given different values."""
        if not isinstance(entries, dict):
            return entries
        seen: dict[str, str] = {}
        for key, value in entries.items():
            if seen.setdefault(normalise(key), normalise(value)) != normalise(value):
                raise ValueError(f'"{normalise(key)}" is given twice; case and spacing do not tell values apart')
        return entries

    @model_validator(mode="after")
    def _check_reference_and_population(self) -> Self:
        if self.reference in (MISSING, RARE):
            raise KeyedError("reference", f"{self.reference} is never a reference; name a real group")
        if sum(self.population.values()) > 1.02:  # published shares are rounded
            raise KeyedError("population", "the shares add up to more than 1")
        bins = [self.group(name) for name in self.bin_names]
        for key, names in (("reference", [self.reference]), ("population", list(self.population))):
            for name in names:
                if bins and name and self.configured_group(name) not in bins:
                    raise KeyedError(key, f'no bin "{name}"; {suggest(name, bins)}')
        return self


def options_by_name(value: object) -> object:
    """Returns a mapping from names to their options.

    The config may also give a single name, or a list of names and one-entry mappings.
    """
    if isinstance(value, dict):
        return value
    options: dict[object, object] = {}
    for item in value if isinstance(value, list) else [value]:
        options |= item if isinstance(item, dict) else {str(item): {}}
    return options


Attributes = Annotated[dict[str, Attribute], BeforeValidator(options_by_name)]
Features = Annotated[dict[str, Feature], BeforeValidator(options_by_name)]

"""Where a model's predictions and outcomes are stored, and how their values are read.

The columns that people are grouped by.
"""

import re
from contextlib import suppress
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, PlainValidator, TypeAdapter, field_validator, model_validator

from exporter.config.types import ColumnOrSql, ConfigSection, Delay, KeyedError, Many, Name, Scalar, Sql, Word, Zone
from exporter.core.errors import suggest
from exporter.core.values import MISSING, RARE, is_non_answer, normalise, normalise_answer

_COLUMN: TypeAdapter[str | Sql] = TypeAdapter(ColumnOrSql)


def _number_or_column(value: object) -> float | str | Sql:
    if isinstance(value, str | int | float) and not isinstance(value, bool):
        with suppress(ValueError):
            if abs(number := float(value)) < float("inf"):
                return number
        if re.fullmatch(r"\d*,\d+|[\d.]+ ?%", str(value)):
            raise ValueError("write a number with a decimal point, such as 0.5")
    return _COLUMN.validate_python(value)


def _sample_rate(value: object) -> dict[str, float] | float | str | Sql:
    def rate(number: object) -> float:
        if not isinstance(parsed := _number_or_column(number), float) or not 0 < parsed <= 1:
            raise ValueError("a sample rate is a number above 0 and at most 1, such as 0.1 for one row in ten")
        return parsed

    if isinstance(value, dict) and set(value) != {"sql"}:
        return {normalise(name): rate(number) for name, number in value.items()}
    parsed = _number_or_column(value)
    return rate(parsed) if isinstance(parsed, float) else parsed


def two_lists(
    keys: tuple[str, str], first: tuple[Scalar, ...] | None, second: tuple[Scalar, ...] | None
) -> tuple[frozenset[str], frozenset[str]]:
    """The names in two opposed lists. A list of 1/0-like values implies the other."""
    names = [frozenset(map(normalise_answer, values or ())) for values in (first, second)]
    if both := names[0] & names[1]:
        raise KeyedError(keys[1], f'"{min(both)}" is also under {keys[0]}; a value belongs to one list')
    if first is None and second is None:
        return frozenset("1"), frozenset("0")
    for side, values in enumerate((first, second)):
        if values is None and names[1 - side] in ({"0"}, {"1"}):
            names[side] = frozenset("01") - names[1 - side]
    return names[0], names[1]


class Relation(ConfigSection):
    """A table, view or query."""

    table: str | None = Field(None, min_length=1)
    query: str | None = Field(None, min_length=1)
    where: str | None = Field(None, min_length=1)

    @property
    def named(self) -> bool:
        return bool(self.table or self.query)

    @model_validator(mode="after")
    def _one_relation(self) -> Self:
        if self.table and self.query:
            raise KeyedError("query", "give table or query, not both")
        return self


class Predictions(Relation):
    id: ColumnOrSql | None = None
    time: ColumnOrSql
    timezone: Zone = "UTC"
    prediction: ColumnOrSql | None = None
    positive: Many[Scalar] | None = None
    negative: Many[Scalar] | None = None
    score: ColumnOrSql | None = None
    threshold: Annotated[float | str | Sql, PlainValidator(_number_or_column)] | None = None
    version: ColumnOrSql | None = None
    decision: ColumnOrSql | None = None
    sample_rate: Annotated[dict[str, float] | float | str | Sql, PlainValidator(_sample_rate)] | None = None
    complete_after: Delay = 0

    @property
    def lists(self) -> tuple[frozenset[str], frozenset[str]]:
        """The names of the positive and of the negative predictions."""
        return two_lists(("positive", "negative"), self.positive, self.negative)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if not self.named:
            raise KeyedError("table", "required; give the table or view of predictions, or a query")
        if self.prediction is not None and self.threshold is not None:
            raise KeyedError("threshold", "give prediction, or score with threshold, not both")
        if self.prediction is None and (self.score is None or self.threshold is None):
            raise KeyedError("prediction", "required; give the column of predictions, or score with threshold")
        for key, names in zip(("positive", "negative"), self.lists, strict=True):
            if not names:
                raise KeyedError(key, "required; list both the positive and the negative values")
        return self


class Outcomes(Relation):
    id: ColumnOrSql | None = None
    label: ColumnOrSql | None = None
    favorable: Many[Scalar] | None = None
    unfavorable: Many[Scalar] | None = None
    matures_after: Delay
    inserted_at: ColumnOrSql | None = None
    absent_means: Annotated[Literal["unknown", "favorable", "unfavorable"], Word] = "unknown"
    observed_when: Annotated[Literal["always", "favorable"], Word] | None = None
    representative: bool = False

    @property
    def lists(self) -> tuple[frozenset[str], frozenset[str]]:
        """The names of the favorable and of the unfavorable labels."""
        return two_lists(("favorable", "unfavorable"), self.favorable, self.unfavorable)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        events = self.absent_means != "unknown"
        if self.named and self.id is None:
            raise KeyedError("id", "required; give the column that holds the prediction's id")
        for key in ("id", "inserted_at", "where"):
            if not self.named and getattr(self, key) is not None:
                raise KeyedError(key, "applies only to outcomes in a table of their own; add table, or remove it")
        if self.label is None and not (events and self.named):
            raise KeyedError("label", "required, unless the table holds only events and absent_means is set")
        if events and self.observed_when is None:
            raise KeyedError(
                "observed_when",
                "required with absent_means; write always if an event can follow either prediction, "
                "or favorable if the refused never get one",
            )
        if events and self.representative:
            raise KeyedError("representative", "cannot be combined with absent_means, which leaves no sample")
        return self

    def require_lists(self) -> None:
        """Refuse labels of a yes/no model whose meaning is not stated."""
        if self.label is None:
            return
        if self.favorable is None and (self.absent_means != "favorable" or self.unfavorable is None):
            raise KeyedError("favorable", "required; list the labels that merit the favorable prediction")
        for key, names in zip(("favorable", "unfavorable"), self.lists, strict=True):
            if not names and self.absent_means != key:
                raise KeyedError(key, "required; list both the favorable and the unfavorable labels")


class Grouping(ConfigSection):
    column: str | None = Field(None, min_length=1)
    sql: str | None = Field(None, min_length=1)
    bins: Many[float] | None = Field(None, min_length=1, max_length=100)

    def expression(self, name: str) -> str | Sql:
        return Sql(sql=self.sql) if self.sql else self.column or name

    @property
    def bin_names(self) -> tuple[str, ...]:
        if not self.bins:
            return ()
        edges = [normalise(edge) for edge in self.bins]
        return (f"<{edges[0]}", *(f"{low} to <{high}" for low, high in pairwise(edges)), f">={edges[-1]}")

    @model_validator(mode="after")
    def _one_expression(self) -> Self:
        if self.column and self.sql:
            raise KeyedError("sql", "give column or sql, not both")
        if self.bins and any(low >= high for low, high in pairwise(self.bins)):
            raise KeyedError("bins", "the edges must rise, as in [25, 65]")
        return self


class Feature(Grouping):
    categorical: bool = False


class Attribute(Grouping):
    map: dict[Name, Name] = Field({}, max_length=10_000)
    reference: Name | None = None
    population: dict[Name, Annotated[float, Field(gt=0, le=1)]] = {}

    @cached_property
    def named(self) -> frozenset[str]:
        """The values and groups that the config names, and so takes at their word."""
        return frozenset(filter(None, (*self.map, *self.map.values(), *self.population, self.reference)))

    def is_non_answer(self, name: str) -> bool:
        """Whether a normalised value is taken as (missing) although it is not blank and `map` does not say so."""
        return name != MISSING and name not in self.named and is_non_answer(name)

    def group(self, name: str) -> str:
        """The group of a normalised value or a bin."""
        return MISSING if self.is_non_answer(name) else self.map.get(name, name) or MISSING

    def configured_group(self, name: str) -> str:
        """The group that the config means by `name`, which may be a stored value that `map` renames."""
        return name if name in self.map.values() else self.group(name)

    @field_validator("map", "population", mode="before")
    @classmethod
    def _distinct(cls, entries: Any) -> Any:
        seen: dict[str, str] = {}
        for key, value in entries.items() if isinstance(entries, dict) else ():
            if seen.setdefault(normalise(key), normalise(value)) != normalise(value):
                raise ValueError(f'"{normalise(key)}" is given twice; case and spacing do not tell values apart')
        return entries

    @model_validator(mode="after")
    def _groups_exist(self) -> Self:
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


def by_name(value: object) -> object:
    """A name, or a list of names and one-entry mappings, as a mapping of names to options."""
    if isinstance(value, dict):
        return value
    options: dict[object, object] = {}
    for item in value if isinstance(value, list) else [value]:
        options |= item if isinstance(item, dict) else {str(item): {}}
    return options


Attributes = Annotated[dict[str, Attribute], BeforeValidator(by_name)]
Features = Annotated[dict[str, Feature], BeforeValidator(by_name)]

"""Where a model's predictions and outcomes are stored, and how their values are read."""

import re
from contextlib import suppress
from typing import Annotated, Literal, Self

from pydantic import Field, PlainValidator, TypeAdapter, model_validator

from exporter.config.types import Column, Delay, KeyedError, Many, Scalar, Section, Sql, Word, Zone
from exporter.values import normalise, normalise_answer

_COLUMN: TypeAdapter[str | Sql] = TypeAdapter(Column)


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


class Relation(Section):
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
    id: Column | None = None
    time: Column
    timezone: Zone = "UTC"
    prediction: Column | None = None
    positive: Many[Scalar] | None = None
    negative: Many[Scalar] | None = None
    score: Column | None = None
    threshold: Annotated[float | str | Sql, PlainValidator(_number_or_column)] | None = None
    version: Column | None = None
    decision: Column | None = None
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
    id: Column | None = None
    label: Column | None = None
    favorable: Many[Scalar] | None = None
    unfavorable: Many[Scalar] | None = None
    matures_after: Delay
    inserted_at: Column | None = None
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

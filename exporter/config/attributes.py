"""The columns that people are grouped by."""

from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from exporter.config.types import KeyedError, Many, Name, Section, Sql
from exporter.errors import suggest
from exporter.values import MISSING, RARE, is_non_answer, normalise


class Grouping(Section):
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

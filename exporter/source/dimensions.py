"""The columns that rows are grouped by: as stored in SQL, and by their normalised names here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from exporter.config.attributes import Attribute, Grouping
from exporter.errors import ConfigError
from exporter.source.codes import comparable
from exporter.source.dialects.portable import Type
from exporter.source.tables import Column, Table
from exporter.values import MISSING, normalise


@dataclass(frozen=True)
class Dimension:
    key: str
    sql: str
    name: Callable[[Any], str]
    cap: int | None = None  # on distinct stored values; None where SQL itself bounds them
    textual: bool = False
    non_answer: Callable[[Any], str] = lambda _: ""  # the name of a stored value, if it is a non-answer


def as_stored(table: Table, column: Column, cap: int, rename: Callable[[str], str] | None = None) -> Dimension:
    def name(value: Any) -> str:
        if column.type is Type.SINGLE and value is not None:
            value = float(f"{value:.6g}")  # engines widen a 4-byte float differently
        return rename(normalise(value)) if rename else normalise(value) or MISSING

    textual = table.dialect.untyped or not (column.type.numeric or column.type is Type.BOOLEAN)
    return Dimension(column.key, table.dialect.exact(column.sql, column.type), name, cap, textual)


def binned(table: Table, column: Column, tests: list[str], name: Callable[[int], str]) -> Dimension:
    """The index of the first test, such as `< 25`, that a number passes."""
    number = table.dialect.number(column.sql, column.type)
    cases = "".join(f" WHEN {number} {test} THEN {index}" for index, test in enumerate([*tests, "IS NOT NULL"]))
    return Dimension(column.key, f"CASE{cases} END", lambda index: MISSING if index is None else name(int(index)))


def grouping(table: Table, column: Column, options: Grouping, cap: int) -> Dimension:
    if options.bins:
        _require_numbers(table, column)
        names = list(map(options.group if isinstance(options, Attribute) else str, options.bin_names))
        tests = [f"< {comparable(table.dialect, column, edge)}" for edge in options.bins]
        return binned(table, column, tests, names.__getitem__)
    if not isinstance(options, Attribute):
        return as_stored(table, column, cap)
    return replace(
        as_stored(table, column, cap + len(options.map), options.group),
        non_answer=lambda value: name if options.is_non_answer(name := normalise(value)) else "",
    )


def _require_numbers(table: Table, column: Column) -> None:
    """Refuse bins on a column whose values would mostly end up as missing."""
    if column.type.numeric:
        return
    dialect = table.dialect
    [(filled, numbers)] = table.database.rows(
        f"SELECT COUNT(NULLIF(TRIM({dialect.text('v')}), '')), COUNT({dialect.number('v', column.type)})"
        f" FROM {table.sample(column.sql)}",
        column.key,
    )
    if numbers < filled / 2:
        raise ConfigError(f"{column.key}: has bins, but its values are not numbers; use map, or convert them with sql")

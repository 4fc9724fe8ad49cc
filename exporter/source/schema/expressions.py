"""SQL that turns a stored prediction, label or decision into a small code.

The columns that rows are grouped by: as stored in SQL, and by their normalised names here.
"""

import math
import struct
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any

from exporter.config.columns import Attribute, Grouping
from exporter.core.counts import NEGATIVE, POSITIVE, UNKNOWN, UNLISTED
from exporter.core.errors import ConfigError
from exporter.core.values import MISSING, normalise, normalise_answer
from exporter.source.dialects.base import ColumnType, Dialect
from exporter.source.schema.tables import Column, Table

UNSEEN = -9  # a spelling that has not been looked at yet; below every other code
MAX_CLASSES = 100
_MAX_STRAYS = 500


class CodedColumn:
    """An expression that is a code, or NULL for a value that is NULL or blank."""

    def __init__(self, sql: str) -> None:
        self.sql = sql

    def meaning(self, code: int | None) -> str | int:
        return UNKNOWN if code is None else UNLISTED if code == UNSEEN else code


class CodedSpellings(CodedColumn):
    """Codes a column by the exact spellings met so far.

    Engines disagree on trimming, case and Unicode, and all are slow at them. So each new spelling is fetched
    once, read by `normalise`, and from then on compared as it is stored.
    """

    def __init__(self, dialect: Dialect, column: Column, read: Callable[[object], int | None]) -> None:
        self.column = column
        floating = column.type in (ColumnType.SINGLE, ColumnType.NUMBER) and not dialect.untyped
        self.stored = dialect.number(column.sql, column.type) if floating else dialect.exact(column.sql, column.type)
        self._dialect = dialect
        self._read = read
        self._spellings: dict[int | None, list[str]] = {}
        self._render()

    def learn(self, values: Iterable[Any]) -> bool:
        """Whether any of these stored values was new."""
        before = self.sql
        for value in values:
            if value is None or (isinstance(value, float) and not math.isfinite(value)):
                continue
            code, literal = self._read(value), self._dialect.literal(value)
            known = self._spellings.setdefault(code, [])
            if literal not in known and (code != UNLISTED or (len(known) < _MAX_STRAYS and len(literal) < 200)):
                known.append(literal)
        self._render()
        return self.sql != before

    def _render(self) -> None:
        cases = "".join(
            f" WHEN {self.stored} IN ({', '.join(known)}) THEN {'NULL' if code is None else code}"
            for code, known in self._spellings.items()
            if known
        )
        self.sql = f"CASE{cases} WHEN {self.stored} IS NOT NULL THEN {UNSEEN} END"


def two_sided(dialect: Dialect, column: Column, positive: frozenset[str], negative: frozenset[str]) -> CodedSpellings:
    codes: dict[str, int | None] = {
        "": None,
        **dict.fromkeys(positive, POSITIVE),
        **dict.fromkeys(negative, NEGATIVE),
    }
    return CodedSpellings(dialect, column, lambda value: codes.get(normalise_answer(value), UNLISTED))


class CodedClasses(CodedSpellings):
    """Numbers the classes of a multiclass model as they are met."""

    def __init__(self, dialect: Dialect, column: Column) -> None:
        self._names: list[str] = []
        super().__init__(dialect, column, self.code)

    def code(self, value: object) -> int | None:
        if not (name := normalise(value)):
            return None
        if name not in self._names:
            if len(self._names) == MAX_CLASSES:
                raise ConfigError(
                    f"{self.column.key}: holds more than the limit of {MAX_CLASSES} classes; "
                    "for numbers, write task: regression"
                )
            self._names.append(name)
        return self._names.index(name)

    def meaning(self, code: int | None) -> str | int:
        return self._names[code] if code is not None and code >= 0 else super().meaning(code)


def _not_a_number(dialect: Dialect, column: Column) -> str:
    """The code of a value that is no number: unlisted, unless it is NULL, blank or NaN."""
    if column.type.numeric and not dialect.untyped:
        return "NULL"
    return f"CASE WHEN TRIM({dialect.text(column.sql)}) <> '' THEN {UNLISTED} END"


def coded_numbers(dialect: Dialect, column: Column) -> CodedColumn:
    """For a regression, in which any number is usable."""
    return CodedColumn(
        f"CASE WHEN {summable(dialect, column)} IS NULL THEN {_not_a_number(dialect, column)} ELSE {POSITIVE} END"
    )


def summable(dialect: Dialect, column: Column) -> str:
    """A number whose fourth power neither overflows nor underflows, which is an error on PostgreSQL."""
    number = dialect.number(column.sql, column.type)
    return f"CASE WHEN ABS({number}) < 1e-60 THEN 0e0 WHEN ABS({number}) < 1e60 THEN {number} END"


def comparable(dialect: Dialect, column: Column, limit: float) -> str:
    """A limit in the column's own precision: a 4-byte 0.7 is less than an 8-byte one."""
    if column.type is ColumnType.SINGLE and abs(limit) < 1e38:
        [limit] = struct.unpack("f", struct.pack("f", limit))
    return dialect.literal(float(limit))


def _narrowed(dialect: Dialect, number: str) -> str:
    """Rounded to 4 bytes where it fits. Beyond that, the cast is an error on PostgreSQL and DuckDB."""
    single = f"CAST({number} AS {dialect.single_type})"
    return f"CASE WHEN ABS({number}) BETWEEN 1e-37 AND 1e38 THEN {single} ELSE {number} END"


def thresholded(dialect: Dialect, score: Column, threshold: Column | float) -> CodedColumn:
    number = dialect.number(score.sql, score.type)
    if isinstance(threshold, Column):
        limit = dialect.number(threshold.sql, threshold.type)
        if ColumnType.SINGLE in (score.type, threshold.type):
            number, limit = (_narrowed(dialect, side) for side in (number, limit))
    else:
        limit = comparable(dialect, score, threshold)
    return CodedColumn(
        f"CASE WHEN {number} >= {limit} THEN {POSITIVE} WHEN {number} < {limit} THEN {NEGATIVE}"
        f" WHEN {number} IS NULL THEN {_not_a_number(dialect, score)} END"
    )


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
        if column.type is ColumnType.SINGLE and value is not None:
            value = float(f"{value:.6g}")  # engines widen a 4-byte float differently
        return rename(normalise(value)) if rename else normalise(value) or MISSING

    textual = table.dialect.untyped or not (column.type.numeric or column.type is ColumnType.BOOLEAN)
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

"""Writes the two kinds of SQL expression that predictions are grouped by.

A coded column turns a stored prediction, label or decision into one of the small codes of `core.counts`. A dimension
is any other column of a GROUP BY, such as an attribute: SQL groups its values as stored, and Python names them.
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

UNSEEN = -9  # the code of a spelling that has not been looked at yet; it is below every other code
MAX_CLASSES = 100
# Unlisted spellings are written into every statement, so only so many, and only short ones, are remembered.
_MAX_UNLISTED = 500
_MAX_UNLISTED_LENGTH = 200


# Coded columns


class CodedColumn:
    """A coded column is SQL whose value is a code, or NULL where the stored value is NULL or blank."""

    def __init__(self, sql: str) -> None:
        self.sql = sql

    def meaning(self, code: int | None) -> str | int:
        """Returns what a fetched code stands for in a cell of the counts."""
        if code is None:
            return UNKNOWN
        return UNLISTED if code == UNSEEN else code


class CodedSpellings(CodedColumn):
    """Codes a column by the exact spellings that have been met so far. Any other spelling is UNSEEN.

    Engines disagree on trimming, case and Unicode, and all are slow at them. So each new spelling is fetched
    once, given its code by `code_of`, and from then on compared as it is stored.
    """

    def __init__(self, dialect: Dialect, column: Column, code_of: Callable[[object], int | None]) -> None:
        self.column = column
        if column.type in (ColumnType.SINGLE, ColumnType.NUMBER) and not dialect.untyped:
            self.stored = dialect.number(column.sql, column.type)
        else:
            self.stored = dialect.exact(column.sql, column.type)
        self._dialect = dialect
        self._code_of = code_of
        self._literals_by_code: dict[int | None, list[str]] = {}
        super().__init__(self._case_expression())

    def learn(self, values: Iterable[Any]) -> bool:
        """Adds fetched values of `stored` to the spellings that `sql` knows, and returns whether any was new."""
        for value in values:
            if value is None or (isinstance(value, float) and not math.isfinite(value)):
                continue
            code = self._code_of(value)
            literal = self._dialect.literal(value)
            known = self._literals_by_code.setdefault(code, [])
            has_room = code != UNLISTED or (len(known) < _MAX_UNLISTED and len(literal) < _MAX_UNLISTED_LENGTH)
            if has_room and literal not in known:
                known.append(literal)
        before = self.sql
        self.sql = self._case_expression()
        return self.sql != before

    def _case_expression(self) -> str:
        cases = "".join(
            f" WHEN {self.stored} IN ({', '.join(literals)}) THEN {'NULL' if code is None else code}"
            for code, literals in self._literals_by_code.items()
            if literals
        )
        return f"CASE{cases} WHEN {self.stored} IS NOT NULL THEN {UNSEEN} END"


class CodedClasses(CodedSpellings):
    """Codes the column of a multiclass model, by numbering its classes as they are met."""

    def __init__(self, dialect: Dialect, column: Column) -> None:
        self._classes: list[str] = []
        super().__init__(dialect, column, self.code)

    def code(self, value: object) -> int | None:
        """Returns the number of a value's class, which is added if it is new, or None for a blank value."""
        name = normalise(value)
        if not name:
            return None
        if name not in self._classes:
            if len(self._classes) == MAX_CLASSES:
                raise ConfigError(
                    f"{self.column.key}: holds more than the limit of {MAX_CLASSES} classes; "
                    "for numbers, write task: regression"
                )
            self._classes.append(name)
        return self._classes.index(name)

    def meaning(self, code: int | None) -> str | int:
        return self._classes[code] if code is not None and code >= 0 else super().meaning(code)


def coded_binary(
    dialect: Dialect, column: Column, positive: frozenset[str], negative: frozenset[str]
) -> CodedSpellings:
    """Returns a column coded as POSITIVE or NEGATIVE by two lists of normalised values, and otherwise as UNLISTED."""
    codes: dict[str, int | None] = {
        "": None,
        **dict.fromkeys(positive, POSITIVE),
        **dict.fromkeys(negative, NEGATIVE),
    }
    return CodedSpellings(dialect, column, lambda value: codes.get(normalise_answer(value), UNLISTED))


def coded_numbers(dialect: Dialect, column: Column) -> CodedColumn:
    """Returns the coded column of a regression, in which every usable number is POSITIVE."""
    number = summable(dialect, column)
    return CodedColumn(f"CASE WHEN {number} IS NULL THEN {_code_of_non_number(dialect, column)} ELSE {POSITIVE} END")


def coded_by_threshold(dialect: Dialect, score: Column, threshold: Column | float) -> CodedColumn:
    """Returns a score coded as POSITIVE at or above the threshold, and as NEGATIVE below it."""
    number = dialect.number(score.sql, score.type)
    if isinstance(threshold, Column):
        limit = dialect.number(threshold.sql, threshold.type)
        if ColumnType.SINGLE in (score.type, threshold.type):
            number, limit = _single_precision(dialect, number), _single_precision(dialect, limit)
    else:
        limit = comparable_literal(dialect, score, threshold)
    return CodedColumn(
        f"CASE WHEN {number} >= {limit} THEN {POSITIVE} WHEN {number} < {limit} THEN {NEGATIVE}"
        f" WHEN {number} IS NULL THEN {_code_of_non_number(dialect, score)} END"
    )


def _code_of_non_number(dialect: Dialect, column: Column) -> str:
    """Returns SQL for the code of a value that is no number: UNLISTED, unless it is NULL, blank or NaN."""
    if column.type.numeric and not dialect.untyped:
        return "NULL"
    return f"CASE WHEN TRIM({dialect.text(column.sql)}) <> '' THEN {UNLISTED} END"


# Numbers


def _single_precision(dialect: Dialect, number: str) -> str:
    """Returns a number rounded to 4 bytes if it fits in them. If it does not, the cast is an error on some engines."""
    single = f"CAST({number} AS {dialect.single_type})"
    return f"CASE WHEN ABS({number}) BETWEEN 1e-37 AND 1e38 THEN {single} ELSE {number} END"


def summable(dialect: Dialect, column: Column) -> str:
    """Returns a column as a number whose fourth power can be summed: a tiny one is 0, and a huge one NULL.

    Overflow and underflow are errors on some engines.
    """
    number = dialect.number(column.sql, column.type)
    return f"CASE WHEN ABS({number}) < 1e-60 THEN 0e0 WHEN ABS({number}) < 1e60 THEN {number} END"


def comparable_literal(dialect: Dialect, column: Column, limit: float) -> str:
    """Returns a limit as a literal in the column's own precision, since a 4-byte 0.7 is less than an 8-byte one."""
    if column.type is ColumnType.SINGLE and abs(limit) < 1e38:
        [limit] = struct.unpack("f", struct.pack("f", limit))
    return dialect.literal(float(limit))


# Dimensions


@dataclass(frozen=True)
class Dimension:
    """A dimension is an expression to group by, with the function that names each of its fetched values."""

    key: str  # where the config names it
    sql: str
    name_of: Callable[[Any], str]
    max_values: int | None = None  # the limit on its distinct stored values; None where the SQL itself bounds them
    textual: bool = False  # whether its values may be text, in which several spellings are one value
    non_answer_of: Callable[[Any], str] = lambda _: ""  # the name of a value that is a non-answer, and otherwise ""


def configured_dimension(table: Table, column: Column, options: Grouping, max_values: int) -> Dimension:
    """Returns the dimension of an attribute or a feature, with the `bins` and the `map` that the config gives it."""
    if options.bins:
        _require_numbers(table, column)
        names = list(options.bin_names)
        if isinstance(options, Attribute):
            names = [options.group(name) for name in names]
        tests = [f"< {comparable_literal(table.dialect, column, edge)}" for edge in options.bins]
        return binned_dimension(table, column, tests, names.__getitem__)
    if not isinstance(options, Attribute):
        return stored_dimension(table, column, max_values)

    def non_answer_of(value: Any) -> str:
        name = normalise(value)
        return name if options.is_non_answer(name) else ""

    dimension = stored_dimension(table, column, max_values + len(options.map), options.group)
    return replace(dimension, non_answer_of=non_answer_of)


def _require_numbers(table: Table, column: Column) -> None:
    """Refuses bins on a column whose values would mostly end up as missing."""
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


def stored_dimension(
    table: Table, column: Column, max_values: int, rename: Callable[[str], str] | None = None
) -> Dimension:
    """Returns the dimension of a column's values as they are stored. Each is named by `normalise`, then `rename`."""

    def name_of(value: Any) -> str:
        if column.type is ColumnType.SINGLE and value is not None:
            value = float(f"{value:.6g}")  # engines widen a 4-byte float differently
        name = normalise(value)
        if rename:
            return rename(name)
        return name or MISSING

    textual = table.dialect.untyped or not (column.type.numeric or column.type is ColumnType.BOOLEAN)
    return Dimension(column.key, table.dialect.exact(column.sql, column.type), name_of, max_values, textual)


def binned_dimension(table: Table, column: Column, tests: list[str], bin_name: Callable[[int], str]) -> Dimension:
    """Returns the dimension of a number's bin: the index of the first test, such as `< 25`, that it passes.

    A number that passes none is in one last bin.
    """
    number = table.dialect.number(column.sql, column.type)
    cases = "".join(f" WHEN {number} {test} THEN {index}" for index, test in enumerate([*tests, "IS NOT NULL"]))
    return Dimension(column.key, f"CASE{cases} END", lambda index: MISSING if index is None else bin_name(int(index)))

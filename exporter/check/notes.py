"""The notes that `check` reports, and functions for wording them."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from exporter.source.schema.tables import Column

_MAX_LISTED = 12


class NoteLevel(StrEnum):
    """How serious a note is. Only an error makes `check` fail."""

    FACT = "fact"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True)
class Note:
    """One finding of `check`, in words for the user."""

    level: NoteLevel
    text: str
    statement: str = ""  # SQL for the user to run


def fact(text: str) -> Note:
    return Note(NoteLevel.FACT, text)


def warning(text: str, statement: str = "") -> Note:
    return Note(NoteLevel.WARNING, text, statement)


def error(text: str) -> Note:
    return Note(NoteLevel.ERROR, text)


def join_with_and(items: Iterable[str], conjunction: str = "and") -> str:
    """Returns the items as "a, b and c". A long list is cut short, and ends as in "and 5 more"."""
    shown = list(items)
    if len(shown) > _MAX_LISTED:
        kept = _MAX_LISTED - 1
        shown = [*shown[:kept], f"{len(shown) - kept:,} more"]
    if len(shown) < 2:
        return "".join(shown)
    return f"{', '.join(shown[:-1])} {conjunction} {shown[-1]}"


def count_with_noun(number: float, noun: str) -> str:
    """Returns the number with its noun, as in "1 row" or "1,200 rows"."""
    plural = "" if number == 1 else "s"
    return f"{number:,.0f} {noun}{plural}"


def limits_in_words(least: float | None, most: float | None) -> str:
    """Returns the limits that are given, as in "at least 0.8 and at most 1.25"."""
    sides = {"at least": least, "at most": most}
    return " and ".join(f"{side} {limit:g}" for side, limit in sides.items() if limit is not None)


def column_name(column: Column) -> str:
    """Returns what to call a column in a sentence. An SQL expression has no name of its own."""
    return column.name or "the expression"

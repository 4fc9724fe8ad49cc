"""What a check says, and the phrases that its parts share."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from exporter.source.schema.tables import Column

_MAX_LISTED = 12


class NoteLevel(StrEnum):
    FACT = "fact"
    WARNING = "warning"
    ERROR = "error"


@dataclass(frozen=True)
class Note:
    level: NoteLevel
    text: str
    statement: str = ""  # SQL for the user to run


def fact(text: str) -> Note:
    return Note(NoteLevel.FACT, text)


def warning(text: str, statement: str = "") -> Note:
    return Note(NoteLevel.WARNING, text, statement)


def error(text: str) -> Note:
    return Note(NoteLevel.ERROR, text)


def listed(items: Iterable[str], last: str = "and") -> str:
    shown = list(items)
    if len(shown) > _MAX_LISTED:
        shown[_MAX_LISTED - 1 :] = [f"{len(shown) - _MAX_LISTED + 1:,} more"]
    return f"{', '.join(shown[:-1])} {last} {shown[-1]}" if len(shown) > 1 else "".join(shown)


def counted(number: float, noun: str) -> str:
    return f"{number:,.0f} {noun}{'s' * (number != 1)}"


def named(column: Column) -> str:
    return column.name or "the expression"

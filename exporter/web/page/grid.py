"""Tables of numbers by group, ready for the template."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.measure import Table
from exporter.fairness.reading import EXPLANATIONS, Reason
from exporter.web.page.standing import Level
from exporter.web.page.wording import number


class Number(NamedTuple):
    """NaN stands for what is absent."""

    value: float
    lower: float = math.nan
    upper: float = math.nan
    why: Reason = Reason.NONE


@dataclass(frozen=True)
class Figure:
    text: str = ""
    interval: str = ""
    why: Reason = Reason.NONE
    level: Level = Level.NO_RULE
    is_reference: bool = False


@dataclass(frozen=True)
class Column:
    name: str
    note: str = ""
    help: str = ""


@dataclass(frozen=True)
class Row:
    name: str
    figures: list[Figure]
    marks: str = ""


@dataclass(frozen=True)
class Grid:
    corner: str
    columns: list[Column]
    rows: list[Row]

    @property
    def reasons(self) -> dict[str, str]:
        """The explanation of each reason that the table gives, but for the one that its cell spells out."""
        given = {figure.why for row in self.rows for figure in row.figures}
        return {why.label: text for why, text in EXPLANATIONS.items() if why in given - {Reason.NOT_COMPARED}}


def numbers(table: Table, metric: str, row: int) -> list[Number]:
    """By group: what the gauges publish, and an infinite ratio, which a rule can judge."""
    reading = table.readings[metric]
    shown = reading.comparable[row].tolist()
    unbounded = ([math.nan] * len(shown),) * 2
    lower, upper = (side[row].tolist() for side in reading.interval()) if CATALOGUE[metric].interval else unbounded
    return [
        Number(value, lower[group], upper[group]) if shown[group] else Number(math.nan, why=Reason(why))
        for group, (value, why) in enumerate(zip(reading.computed[row].tolist(), reading.why[row], strict=True))
    ]


def figure(metric: str, found: Number, level: Level = Level.NO_RULE, *, is_reference: bool = False) -> Figure:
    text = "" if math.isnan(found.value) else number(metric, found.value)
    bounded = text and not is_reference and not math.isnan(found.lower) and not math.isnan(found.upper)
    interval = f"{number(metric, found.lower)} to {number(metric, found.upper)}" if bounded else ""
    return Figure(text, interval, found.why if found.why in EXPLANATIONS else Reason.NONE, level, is_reference)

"""Tables of numbers by group, ready for the template.

Templates to HTML that loads nothing and runs nothing.
"""

import base64
import hashlib
import math
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from exporter import __version__
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.measure import MetricTable
from exporter.metrics.results import EXPLANATIONS, Reason
from exporter.report import wording
from exporter.report.status import Status
from exporter.report.wording import number

_STYLE = (files(__package__) / "templates" / "style.css").read_text(encoding="utf-8")
_STYLE_HASH = base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()
POLICY = f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; base-uri 'none'; form-action 'none'"


class IntervalValue(NamedTuple):
    """NaN stands for what is absent."""

    value: float
    lower: float = math.nan
    upper: float = math.nan
    why: Reason = Reason.NONE


@dataclass(frozen=True)
class GridCell:
    text: str = ""
    interval: str = ""
    why: Reason = Reason.NONE
    level: Status = Status.NO_RULE
    is_reference: bool = False


@dataclass(frozen=True)
class GridColumn:
    name: str
    note: str = ""
    help: str = ""


@dataclass(frozen=True)
class GridRow:
    name: str
    figures: list[GridCell]
    marks: str = ""


@dataclass(frozen=True)
class Grid:
    corner: str
    columns: list[GridColumn]
    rows: list[GridRow]

    @property
    def reasons(self) -> dict[str, str]:
        """The explanation of each reason that the table gives, but for the one that its cell spells out."""
        given = {figure.why for row in self.rows for figure in row.figures}
        return {why.label: text for why, text in EXPLANATIONS.items() if why in given - {Reason.NOT_COMPARED}}


def numbers(table: MetricTable, metric: str, row: int) -> list[IntervalValue]:
    """By group: what the gauges publish, and an infinite ratio, which a rule can judge."""
    result = table.results[metric]
    shown = result.comparable[row].tolist()
    unbounded = ([math.nan] * len(shown),) * 2
    lower, upper = (side[row].tolist() for side in result.interval()) if CATALOGUE[metric].interval else unbounded
    return [
        IntervalValue(value, lower[group], upper[group]) if shown[group] else IntervalValue(math.nan, why=Reason(why))
        for group, (value, why) in enumerate(zip(result.computed[row].tolist(), result.why[row], strict=True))
    ]


def figure(
    metric: str, found: IntervalValue, level: Status = Status.NO_RULE, *, is_reference: bool = False
) -> GridCell:
    text = "" if math.isnan(found.value) else number(metric, found.value)
    bounded = text and not is_reference and not math.isnan(found.lower) and not math.isnan(found.upper)
    interval = f"{number(metric, found.lower)} to {number(metric, found.upper)}" if bounded else ""
    return GridCell(text, interval, found.why if found.why in EXPLANATIONS else Reason.NONE, level, is_reference)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals.update(style=Markup(_STYLE), policy=POLICY, version=__version__, Status=Status, say=wording)
    return environment


def render(template: str, **context: object) -> bytes:
    return _environment().get_template(template).render(context).encode(errors="replace")

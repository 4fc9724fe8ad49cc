"""What the status page and the HTML report share: the templates' renderer, and the tables that they lay out.

The HTML loads nothing and runs nothing, and its content security policy holds it to that.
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
CONTENT_SECURITY_POLICY = (
    f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; img-src data:; base-uri 'none'; form-action 'none'"
)


def render(template: str, **context: object) -> bytes:
    """Returns a template from the `templates` folder, filled in and encoded as UTF-8."""
    return _environment().get_template(template).render(context).encode(errors="replace")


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
    environment.globals.update(
        style=Markup(_STYLE),
        policy=CONTENT_SECURITY_POLICY,
        version=__version__,
        Reason=Reason,
        Status=Status,
        say=wording,
    )
    return environment


class IntervalValue(NamedTuple):
    """This is a value with its 95% interval, or the reason why it is withheld. What is absent is NaN."""

    value: float
    lower: float = math.nan
    upper: float = math.nan
    why: Reason = Reason.NONE


@dataclass(frozen=True)
class GridCell:
    """A cell holds text that is ready to show, or the reason why it has none."""

    text: str = ""
    interval: str = ""
    why: Reason = Reason.NONE
    status: Status = Status.NO_RULE
    is_reference: bool = False
    note: str = ""  # Such as the group's own limit, where that is not the column's.


@dataclass(frozen=True)
class GridColumn:
    """A column has a heading, a note below it, and help that shows on hover."""

    name: str
    note: str = ""
    help: str = ""


@dataclass(frozen=True)
class GridRow:
    """A row has a name, which footnote marks may follow, and a cell for each column."""

    name: str
    cells: list[GridCell]
    marks: str = ""


@dataclass(frozen=True)
class Grid:
    """A grid is a table as a template lays it out. `corner` is the heading above the names of the rows."""

    corner: str
    columns: list[GridColumn]
    rows: list[GridRow]

    @property
    def explanations(self) -> dict[str, str]:
        """Returns the explanation of each reason in the table, by label. "Not compared" explains itself."""
        reasons = {cell.why for row in self.rows for cell in row.cells} - {Reason.NOT_COMPARED}
        return {reason.label: text for reason, text in EXPLANATIONS.items() if reason in reasons}


def interval_values(table: MetricTable, metric: str, window: int) -> list[IntervalValue]:
    """Returns a metric's value for each group, in the window with this index.

    The values are those that the gauges publish, and also an infinite ratio, since a rule can judge one.
    """
    result = table.results[metric]
    lower = upper = [math.nan] * len(table.groups)
    if CATALOGUE[metric].interval:
        lower, upper = (side[window].tolist() for side in result.interval())
    is_shown = result.comparable[window].tolist()
    reasons = [Reason(code) for code in result.why[window].tolist()]
    values = []
    for group, value in enumerate(result.computed[window].tolist()):
        if is_shown[group]:
            values.append(IntervalValue(value, lower[group], upper[group]))
        else:
            values.append(IntervalValue(math.nan, why=reasons[group]))
    return values


def metric_cell(
    metric: str, estimate: IntervalValue, status: Status = Status.NO_RULE, *, is_reference: bool = False, note: str = ""
) -> GridCell:
    """Returns the cell for one value of a metric. The reference's cell shows no interval."""
    value, lower, upper, why = estimate
    text = interval = ""
    if not math.isnan(value):
        text = number(metric, value)
        if not (is_reference or math.isnan(lower) or math.isnan(upper)):
            interval = f"{number(metric, lower)} to {number(metric, upper)}"
    return GridCell(text, interval, why if why in EXPLANATIONS else Reason.NONE, status, is_reference, note)

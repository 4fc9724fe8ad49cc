"""Assembles a dashboard from rows of panels, with the variables, links and annotations that they all have."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .panels import DATASOURCE, Json
from .promql import EVERY_MODEL, MODEL, SEGMENT, SUBJECT, gauge, select

_GRID_WIDTH = 24
_TAG = "fairness-exporter"


@dataclass(frozen=True)
class Row:
    """A titled row of panels, which wrap onto as many lines as they need."""

    title: str
    panels: Sequence[Json]
    collapsed: bool = False


def dashboard(name: str, title: str, about: str, rows: Sequence[Row], variables: Sequence[Json] = ()) -> Json:
    """Returns a dashboard's JSON model. One with a `model` variable also marks that model's breaches and jobs."""
    common = [
        {"type": "datasource", "name": "datasource", "label": "Data source", "query": "prometheus"},
        variable("job", "Job", f"fairness_{EVERY_MODEL}"),
        variable("instance", "Instance", f'fairness_{EVERY_MODEL}{{job="$job"}}', several=True),
    ]
    links_to_others = {
        "type": "dashboards",
        "title": "Fairness",
        "tags": [_TAG],
        "icon": "dashboard",
        "tooltip": "",
        "asDropdown": False,
        "includeVars": True,
        "keepTime": True,
        "targetBlank": False,
    }
    shows_one_model = any(definition["name"] == "model" for definition in variables)
    return {
        "uid": f"fairness-{name}",
        "title": title,
        "description": about,
        "tags": [_TAG],
        "schemaVersion": 39,
        "time": {"from": "now-24h", "to": "now"},
        "refresh": "1m",
        "graphTooltip": 1,  # one crosshair for all charts
        "links": [links_to_others],
        "templating": {"list": [*common, *variables]},
        "annotations": {"list": _annotations() if shows_one_model else []},
        "panels": list(_lay_out(rows)),
    }


def variable(name: str, title: str, series: str, *, label: str = "", several: bool = False) -> Json:
    """Returns a variable that chooses among the values of a label of `series`, by default the label `name`.

    Where the label has no values the variable is empty, which matches an absent label.
    """
    definition: Json = {
        "type": "query",
        "name": name,
        "label": title,
        "datasource": DATASOURCE,
        "query": f"label_values({series}, {label or name})",
        "refresh": 2,  # when the time range changes
        "sort": 7,  # naturally: 7d before 30d
    }
    if several:
        definition |= {
            "multi": True,
            "includeAll": True,
            "current": {"text": "All", "value": "$__all"},
            "allValue": ".*",
        }
    return definition


# The variables of a dashboard that shows one model.
CHOOSE_MODEL = (
    variable("model", "Model", select(EVERY_MODEL)),
    variable("segment", "Segment", select("predictions", MODEL)),
    variable("attribute", "Attribute", select("predictions", MODEL)),
    variable("window", "Window", select("window_start_timestamp_seconds", MODEL)),
)


def _annotation(name: str, color: str, expression: str, **display: object) -> Json:
    # Grafana reads the query from `target` since 11.6.2 and 12.0.1, and before that from `expr`.
    query = {"expr": expression, "target": {"refId": "A", "expr": expression}}
    return {"datasource": DATASOURCE, "enable": True, "name": name, "iconColor": color, **query, **display}


def _annotations() -> list[Json]:
    """Returns the annotations that mark the chosen model's breaches and retraining jobs on every chart."""
    breached = f"{gauge('breach', SUBJECT, MODEL, SEGMENT)} == 1"
    job_times = f"1000 * {gauge('retrain_last_job_timestamp_seconds', 'status', MODEL)}"
    tags = "attribute,group,class,feature"  # in a text, an absent label would show as its name
    return [
        _annotation("Breaches", "red", breached, titleFormat="Breach of {{metric}}", tagKeys=tags),
        _annotation(
            "Retraining jobs", "blue", job_times, titleFormat="Retraining job: {{status}}", useValueForTime=True
        ),
    ]


def _lay_out(rows: Sequence[Row]) -> Iterator[Json]:
    """Yields each row's header and panels with their ids and positions, filling each line from the left."""
    ids = itertools.count(1)
    top = 0
    for row in rows:
        position = {"x": 0, "y": top, "w": _GRID_WIDTH, "h": 1}
        header = {"type": "row", "id": next(ids), "title": row.title, "gridPos": position, "collapsed": row.collapsed}
        placed = []
        x = 0
        y = bottom = top + 1
        for panel in row.panels:
            size = panel["gridPos"]
            if x + size["w"] > _GRID_WIDTH:
                x, y = 0, bottom
            placed.append({"id": next(ids), **panel, "gridPos": {"x": x, "y": y, **size}})
            x += size["w"]
            bottom = max(bottom, y + size["h"])
        if row.collapsed:  # Grafana keeps a collapsed row's panels inside its header
            yield {**header, "panels": placed}
            top += 1
        else:
            yield {**header, "panels": []}
            yield from placed
            top = bottom

"""Builds the JSON of each kind of panel: a stat, a chart, a timeline, a table, and the chart of any catalogue metric.

Every panel shows absent data as grey words, and never as green or as zero.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.distributions import DistributionMetric
from exporter.metrics.metric_kinds import Comparison, Count, Metric
from exporter.metrics.spec import Requirement
from exporter.report.wording import is_share, title

from .promql import ATTRIBUTE, MODEL, SEGMENT, WINDOW, gauge

Json = dict[str, Any]
Words = Mapping[int | str, tuple[str, str]]  # the text and the colour that stand for each value

DATASOURCE = {"type": "prometheus", "uid": "${datasource}"}
GREY = "#8e8e9e"
WITHHELD = "Withheld"
_LEGEND = {"showLegend": True, "displayMode": "list", "placement": "bottom", "calcs": []}


def _panel(kind: str, title: str, about: str, size: tuple[int, int], defaults: Json, **rest: Any) -> Json:
    """Returns what all kinds of panel have in common. `size` is the width and height in grid units."""
    # Grafana paints "no value" in the lowest step's colour, and its own lowest step is green.
    grey = {"mode": "absolute", "steps": [{"color": GREY, "value": None}]}
    return {
        "type": kind,
        "title": title,
        "description": about,
        "datasource": DATASOURCE,
        "gridPos": {"w": size[0], "h": size[1]},
        "fieldConfig": {
            "defaults": {"unit": "none", "thresholds": grey, **defaults},
            "overrides": rest.pop("overrides", []),
        },
        **rest,
    }


def _target(index: int, expression: str, *, instant: bool = False, **rest: str) -> Json:
    """Returns one query of a panel, which Grafana calls a target."""
    ref_id = chr(ord("A") + index)
    return {"refId": ref_id, "expr": expression, "instant": instant, "range": not instant, **rest}


def _range_targets(queries: Mapping[str, str]) -> list[Json]:
    return [
        _target(index, expression, legendFormat=legend) for index, (legend, expression) in enumerate(queries.items())
    ]


def override(name: str, properties: Json, matcher: str = "byName") -> Json:
    """Returns an override that sets `properties` on the fields that match `name`."""
    return {
        "matcher": {"id": matcher, "options": name},
        "properties": [{"id": key, "value": value} for key, value in properties.items()],
    }


def fixed_colour(name: str) -> Json:
    return {"mode": "fixed", "fixedColor": name}


def _value_mappings(words: Words) -> list[Json]:
    options = {str(value): {"text": text, "color": colour} for value, (text, colour) in words.items()}
    return [{"type": "value", "options": options}]


def as_words(words: Words) -> Json:
    """Returns the properties of a table column that shows its values as coloured words."""
    return {"mappings": _value_mappings(words), "custom.cellOptions": {"type": "color-text"}}


def stat(
    title: str, about: str, expression: str, *, alarm: str = "red", words: Words | None = None, width: int = 4
) -> Json:
    """Returns a panel that shows one value.

    The value is a count of bad things, green at 0 and in the `alarm` colour above it, or with `words` a status.
    """
    steps: list[Json] = [{"color": GREY, "value": None}]
    if not words:
        steps += [{"color": "green", "value": 0}, {"color": alarm, "value": 1}]
    defaults = {
        "noValue": "Unknown",
        "color": {"mode": "thresholds"},
        "thresholds": {"mode": "absolute", "steps": steps},
        "mappings": _value_mappings(words) if words else [],
    }
    options = {"colorMode": "background", "graphMode": "none", "reduceOptions": {"calcs": ["last"]}}
    targets = [_target(0, expression, instant=True)]
    return _panel("stat", title, about, (width, 4), defaults, options=options, targets=targets)


def chart(
    title: str,
    about: str,
    queries: Mapping[str, str],
    *,
    unit: str = "none",
    empty: str = WITHHELD,
    width: int = 12,
    overrides: Sequence[Json] = (),
) -> Json:
    """Returns a panel of lines over time. `queries` maps each legend to its expression.

    A line breaks where its number is withheld. One whose legend starts with "limit: " is red and dashed.
    """
    defaults = {
        "unit": unit,
        "noValue": empty,
        "color": {"mode": "palette-classic-by-name"},
        # Only "auto" draws a sample that stands alone, as backfilled ones do.
        "custom": {"drawStyle": "line", "lineWidth": 2, "spanNulls": False, "showPoints": "auto"},
    }
    limit = {"color": fixed_colour("red"), "custom.lineStyle": {"fill": "dash", "dash": [10, 10]}}
    return _panel(
        "timeseries",
        title,
        about,
        (width, 8),
        defaults,
        options={"legend": _LEGEND, "tooltip": {"mode": "multi", "sort": "desc"}},
        targets=_range_targets(queries),
        overrides=[override("/^limit: /", limit, "byRegexp"), *overrides],
    )


def timeline(title: str, about: str, queries: Mapping[str, str], words: Words, *, width: int = 24) -> Json:
    """Returns a panel with a strip of coloured statuses for each series. It is blank where nothing is known."""
    defaults = {
        "noValue": "Unknown",
        "color": fixed_colour(GREY),
        "mappings": _value_mappings(words),
        "custom": {"fillOpacity": 80, "lineWidth": 0},
    }
    options = {"mergeValues": True, "showValue": "auto", "legend": {**_LEGEND, "showLegend": False}}
    return _panel(
        "state-timeline", title, about, (width, 8), defaults, options=options, targets=_range_targets(queries)
    )


def table(
    title: str,
    about: str,
    labels: str,
    columns: Mapping[str, str],
    *,
    styles: Mapping[str, Json] | None = None,
    empty: str = WITHHELD,
    width: int = 24,
) -> Json:
    """Returns a table with a row for each set of `labels` and a column for each query, sorted by the first query."""
    targets = [
        _target(index, expression, instant=True, format="table") for index, expression in enumerate(columns.values())
    ]
    # Grafana calls the fields "Value #A" and so on when several queries answer, and "Value" when only one does.
    fields = [f"Value #{target['refId']}" for target in targets]
    first_column = next(iter(columns))
    organize = {
        "excludeByName": {"Time": True},
        "indexByName": {name: index for index, name in enumerate([*labels.split(", "), "Value", *fields])},
        "renameByName": {"Value": first_column, **dict(zip(fields, columns, strict=True))},
    }
    return _panel(
        "table",
        title,
        about,
        (width, 8),
        {"noValue": empty, "custom": {"filterable": True}},
        options={"showHeader": True, "sortBy": [{"displayName": first_column, "desc": True}]},
        targets=targets,
        transformations=[{"id": "merge", "options": {}}, {"id": "organize", "options": organize}],
        overrides=[
            # A label that only some rows have is blank in the others, not withheld.
            override("string", {"noValue": " "}, "byType"),
            *(override(name, properties) for name, properties in (styles or {}).items()),
        ],
    )


def metric_chart(name: str, *, hint: str = "", width: int = 8) -> Json:
    """Returns the chart of a catalogue metric, with a line for each group of the chosen attribute.

    It also draws the limit, if a rule on the chosen window sets one.
    """
    metric = CATALOGUE[name]
    if isinstance(metric, DistributionMetric):
        labels = "attribute, feature"
        of_attribute = gauge(name, labels, MODEL, SEGMENT, WINDOW, ATTRIBUTE)
        # Features by themselves have no attribute, and belong beside whichever one is chosen.
        of_features = gauge(name, labels, MODEL, SEGMENT, WINDOW, 'attribute=""')
        lines = f"{of_attribute} or {of_features}"
    else:
        labels = "group, class" if Requirement.BINARY in metric.needs else "group"
        lines = gauge(name, labels, MODEL, SEGMENT, WINDOW, ATTRIBUTE)
    legend = " ".join("{{" + label + "}}" for label in labels.split(", "))
    queries = {
        legend: lines,
        "limit: {{side}} {{class}}": gauge("limit", "side, class", MODEL, WINDOW, ATTRIBUTE, f'metric="{name}"'),
    }
    needs = [need.value for need in metric.needs]
    if metric.on_request:
        needs.append("its name under export")
    return chart(
        title(name),
        " ".join(filter(None, [metric.help, _what_is_bad(metric), hint])),
        queries,
        unit=_unit(metric),
        empty=f"{WITHHELD}, or not configured: needs {' and '.join(needs)}" if needs else WITHHELD,
        width=width,
    )


def _what_is_bad(metric: Metric) -> str:
    """Returns the sentence that tells a reader of the metric's chart what to worry about."""
    if isinstance(metric, Count):
        return "A sudden fall is bad: data has probably stopped arriving."
    if metric.worse is None:
        return "One group moving away from the others is a bad sign."
    if isinstance(metric, Comparison | DistributionMetric):
        return f"{metric.worse.capitalize()} is worse."
    return f"It is bad when one group is much {metric.worse} than the others."


def _unit(metric: Metric) -> str:
    if isinstance(metric, Count):
        return "short"
    return "percentunit" if is_share(metric.name) else "none"

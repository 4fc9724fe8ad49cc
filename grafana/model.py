"""One model, by group."""

from exporter.metrics.catalogue import CATALOGUE, SECTIONS
from exporter.metrics.distributions import DistributionMetric

from .bias import SHOWN
from .board import ATTRIBUTE, CHOOSE_MODEL, CLASS, MODEL, SEGMENT, Row, dashboard, variable
from .metrics import metric_chart
from .panels import Json, chart, colour, override, stat
from .promql import any_of, gauge, select
from .standing import WORDS, model_states, rules_table, withheld_table

_METRIC = 'metric="$metric"'
_RULE = (MODEL, ATTRIBUTE, _METRIC, 'window="$rule_window"', CLASS)


def _choose_rule() -> list[Json]:
    ungrouped = any_of(name for name, metric in CATALOGUE.items() if isinstance(metric, DistributionMetric))
    limits = select("limit", MODEL, ATTRIBUTE, _METRIC)
    groups = variable("group", "Group", select("rule_value", *_RULE, SEGMENT), several=True)
    return [
        variable("metric", "Rule", select("limit", MODEL, ATTRIBUTE, f"metric!~{ungrouped}")),
        variable("rule_window", "Rule's window", limits, label="window"),
        variable("class", "Rule's class", limits),
        groups,
    ]


def _band() -> Json:
    """Grafana fills between two series by their names, so each group gets a chart of its own."""
    scope = (*_RULE, SEGMENT, 'group=~"$group"')
    edge = {"color": colour("blue"), "custom.lineWidth": 0, "custom.showPoints": "never"}
    panel = chart(
        "$group: $metric over $rule_window",
        "The line is the group's value and the band its 95% interval. It is bad when the band crosses the "
        "dashed limit, and worse when all of it is past. A gap in the line is a withheld number.",
        {
            "value": gauge("rule_value", "group", *scope),
            "upper": gauge("rule_bound", "group", *scope, 'side="upper"'),
            "lower": gauge("rule_bound", "group", *scope, 'side="lower"'),
            "limit: {{side}}": gauge("limit", "side", *_RULE),
        },
        width=24,
        overrides=[
            override("value", {"color": colour("blue")}),
            override("upper", {**edge, "custom.fillBelowTo": "lower", "custom.fillOpacity": 20}),
            override("lower", edge),
        ],
    )
    return {**panel, "repeat": "group", "repeatDirection": "h", "maxPerRow": 3}


def model() -> Json:
    now = [
        stat(
            "$model",
            "The model's worst state, over all its rules and segments. Anything but green needs a look.",
            model_states(MODEL),
            words=WORDS,
            width=24,
        ),
        rules_table(
            "Rules",
            "Every rule and group, worst first. Red is a confirmed breach, which recent predictions can "
            "show while the whole window is still within the limit. "
            "A group with no row is withheld, for the reason in the table below.",
            MODEL,
            empty="No rule is being judged",
        ),
    ]
    rows = [
        Row("Now", now),
        Row("The chosen rule, by group", [_band()]),
        Row("Withheld", [withheld_table(MODEL)]),
    ]
    for title, metrics in SECTIONS.items():
        if charts := [metric_chart(metric.name) for metric in metrics if metric.name not in SHOWN]:
            rows.append(Row(f"{title}, by $attribute over $window", charts, collapsed=True))
    about = "Which group is worse off, by how much, and since when?"
    return dashboard("model", "Fairness: one model", about, rows, [*CHOOSE_MODEL, *_choose_rule()])

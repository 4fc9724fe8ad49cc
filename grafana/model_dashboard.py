"""The dashboard of one model: which group is worse off, by how much, and since when?"""

from exporter.metrics.catalogue import CATALOGUE, SECTIONS
from exporter.metrics.distributions import DistributionMetric

from .bias_and_feedback_dashboards import BIAS_METRICS
from .layout import CHOOSE_MODEL, Row, dashboard, variable
from .panels import Json, chart, fixed_colour, metric_chart, override, stat
from .promql import ATTRIBUTE, CLASS, MODEL, SEGMENT, any_of, gauge, select
from .status_panels import STATUS_WORDS, accepted_table, model_statuses, rules_table, withheld_table

_METRIC = 'metric="$metric"'
_RULE = (MODEL, ATTRIBUTE, _METRIC, 'window="$rule_window"', CLASS)


def model_dashboard() -> Json:
    now = [
        stat(
            "$model",
            "The model's worst state, over all its rules and segments. Anything but green needs a look.",
            model_statuses(MODEL),
            words=STATUS_WORDS,
            width=24,
        ),
        rules_table(
            "Rules",
            "Every rule and group, worst first. Red is a confirmed breach, which recent predictions can "
            "show while the whole window is still within the limit. An accepted disparity shows its own limit. "
            "A group with no row is withheld, or has vanished, as the table of what is withheld shows.",
            MODEL,
            empty="No rule is being judged",
        ),
    ]
    rows = [
        Row("Now", now),
        Row("The chosen rule, by group", [_interval_chart()]),
        Row("Withheld", [withheld_table(MODEL)]),
        Row("Accepted", [accepted_table(MODEL)]),
    ]
    # The metrics that point to a source of bias are charted on that dashboard instead.
    for title, metrics in SECTIONS.items():
        if charts := [metric_chart(metric.name) for metric in metrics if metric.name not in BIAS_METRICS]:
            rows.append(Row(f"{title}, by $attribute over $window", charts, collapsed=True))
    about = "Which group is worse off, by how much, and since when?"
    return dashboard("model", "Fairness: one model", about, rows, [*CHOOSE_MODEL, *_rule_variables()])


def _rule_variables() -> list[Json]:
    """Returns the variables that choose one rule, and the groups to chart under it."""
    ungrouped = any_of(name for name, metric in CATALOGUE.items() if isinstance(metric, DistributionMetric))
    limits = select("limit", MODEL, ATTRIBUTE, _METRIC)
    groups = variable("group", "Group", select("rule_value", *_RULE, SEGMENT), several=True)
    return [
        variable("metric", "Rule", select("limit", MODEL, ATTRIBUTE, f"metric!~{ungrouped}")),
        variable("rule_window", "Rule's window", limits, label="window"),
        variable("class", "Rule's class", limits),
        groups,
    ]


def _interval_chart() -> Json:
    """Returns the chart of the chosen rule's value, with its confidence interval as a band.

    Grafana fills between two series by their names, so the chart is repeated for each group.
    """
    scope = (*_RULE, SEGMENT, 'group=~"$group"')
    edge = {"color": fixed_colour("blue"), "custom.lineWidth": 0, "custom.showPoints": "never"}
    panel = chart(
        "$group: $metric over $rule_window",
        "The line is the group's value and the band its 95% interval. It is bad when the band crosses the "
        "dashed limit, and worse when all of it is past. An orange limit is that of an accepted disparity. "
        "A gap in the line is a withheld number.",
        {
            "value": gauge("rule_value", "group", *scope),
            "upper": gauge("rule_bound", "group", *scope, 'side="upper"'),
            "lower": gauge("rule_bound", "group", *scope, 'side="lower"'),
            "limit: {{side}}": gauge("limit", "side", *_RULE),
            "limit: accepted {{side}}": gauge("accepted_limit", "side", *scope),
        },
        width=24,
        overrides=[
            override("value", {"color": fixed_colour("blue")}),
            override("upper", {**edge, "custom.fillBelowTo": "lower", "custom.fillOpacity": 20}),
            override("lower", edge),
            override("/^limit: accepted/", {"color": fixed_colour("orange")}, "byRegexp"),
        ],
    )
    return {**panel, "repeat": "group", "repeatDirection": "h", "maxPerRow": 3}

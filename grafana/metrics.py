"""A chart for any entry of the metric catalogue."""

from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.distributions import DistributionMetric
from exporter.metrics.metric_kinds import Comparison, Count, Metric
from exporter.metrics.spec import Requirement
from exporter.report.wording import is_share, title

from .board import ATTRIBUTE, MODEL, SEGMENT, WINDOW
from .panels import WITHHELD, Json, chart
from .promql import gauge


def _what_is_bad(metric: Metric) -> str:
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


def metric_chart(name: str, *, hint: str = "", width: int = 8) -> Json:
    """Every group of the chosen attribute, with the limit if a rule on the chosen window sets one."""
    metric = CATALOGUE[name]
    # Features by themselves have no attribute, and belong beside whichever one is chosen.
    if isinstance(metric, DistributionMetric):
        labels, scope = "attribute, feature", [MODEL, SEGMENT, WINDOW]
        lines = f"{gauge(name, labels, *scope, ATTRIBUTE)} or " + gauge(name, labels, *scope, 'attribute=""')
    else:
        labels = "group, class" if Requirement.BINARY in metric.needs else "group"
        lines = gauge(name, labels, MODEL, SEGMENT, WINDOW, ATTRIBUTE)
    queries = {
        " ".join(f"{{{{{label}}}}}" for label in labels.split(", ")): lines,
        "limit: {{side}} {{class}}": gauge("limit", "side, class", MODEL, WINDOW, ATTRIBUTE, f'metric="{name}"'),
    }
    needs = [need.value for need in metric.needs] + ["its name under export"] * metric.on_request
    return chart(
        title(name),
        " ".join(filter(None, [metric.help, _what_is_bad(metric), hint])),
        queries,
        unit=_unit(metric),
        empty=f"{WITHHELD}, or not configured: needs {' and '.join(needs)}" if needs else WITHHELD,
        width=width,
    )

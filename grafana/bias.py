"""Where bias comes from: a row for each of its six sources."""

from .board import CHOOSE_MODEL, Row, dashboard
from .loops import loop_signals
from .metrics import metric_chart
from .panels import Json

_SOURCES = {
    "Historical: the outcomes themselves are skewed": {
        "base_rate_gap": "A model that learns from these outcomes inherits the gap.",
        "bias_amplification": "Above 0, the model adds to the gap that it was given.",
    },
    "Representation: a group is thin in the data": {
        "representation_ratio": "Well below 1, the model sees too few of this group.",
    },
    "Measurement: a feature stands in for a group": {
        "proxy_strength": "A strong proxy lets a model discriminate without seeing the attribute.",
    },
    "Deployment: the model meets people it was not built for": {
        "population_shift": "By convention, above 0.1 is a moderate shift and above 0.25 a large one.",
        "unseen_group_share": "Above 0, the model is scoring groups that it was never checked on.",
    },
    "Automation: reviewers pass the model's errors through": {
        "override_rate": "Near 0, the review changes nothing.",
        "error_pass_through_rate": "Near 100%, the review catches no errors.",
        "decision_disparate_impact": "If it is no better than disparate impact, the review mends nothing.",
    },
}
SHOWN = frozenset(name for hints in _SOURCES.values() for name in hints)


def bias() -> Json:
    rows = [
        Row(title, [metric_chart(name, hint=hint, width=24 // len(hints)) for name, hint in hints.items()])
        for title, hints in _SOURCES.items()
    ]
    rows.append(Row("Feedback: the model's decisions shape its next data", loop_signals()))
    about = "Six ways in which bias enters a system, each with a signal that points to it."
    return dashboard("bias", "Where bias comes from", about, rows, CHOOSE_MODEL)

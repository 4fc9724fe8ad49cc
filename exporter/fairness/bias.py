"""The ways in which bias enters a system, and the metrics that point to each."""

from typing import NamedTuple


class BiasSource(NamedTuple):
    name: str
    meaning: str
    hints: dict[str, str]  # by metric: how to read it


MEASURED = (
    BiasSource(
        "Historical",
        "the outcomes themselves are skewed",
        {
            "base_rate_gap": "above 0, a model inherits the gap",
            "bias_amplification": "above 0, the model adds to the gap",
        },
    ),
    BiasSource(
        "Representation",
        "a group is thin in the data",
        {"representation_ratio": "below 1, too few are seen"},
    ),
    BiasSource(
        "Measurement",
        "a feature stands in for a group",
        {"proxy_strength": "0 is no link, 1 a perfect one"},
    ),
    BiasSource(
        "Deployment",
        "the model meets people it was not built for",
        {
            "population_shift": "above 0.25 is a large shift",
            "unseen_group_share": "above 0, some were never checked",
        },
    ),
    BiasSource(
        "Automation",
        "reviewers pass the model's errors through",
        {
            "override_rate": "near 0, review changes nothing",
            "error_pass_through_rate": "near 100%, review catches nothing",
            "decision_disparate_impact": "below 1, a gap outlasts review",
        },
    ),
)
FEEDBACK = BiasSource("Feedback", "the model's decisions shape its next data", {})  # it shows in trends

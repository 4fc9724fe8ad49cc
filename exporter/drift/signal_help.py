"""Help texts of the gauges in `Snapshot.signals`, by name without the `fairness_` prefix."""

SIGNAL_HELP: dict[str, str] = {
    "feedback_signal": "1 while a trend consistent with a feedback loop holds; 0 where tested and not found.",
    "version_disparate_impact": "Disparate impact of one recent model version, in the longest window.",
    "version_disparate_impact_bound": "95% confidence bounds of fairness_version_disparate_impact.",
    "version_predictions": "Usable predictions of one recent model version, in the longest window.",
}

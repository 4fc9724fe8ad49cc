"""The name and help text of every gauge, without the `fairness_` prefix."""

from exporter.fairness.catalogue import CATALOGUE

PREFIX = "fairness_"

ALARM_GAUGES = {
    "breach": "1 while a breach is confirmed, outages included; 0 when judged and not; otherwise absent.",
    "suspected": "1 while the whole interval on the rule's window is past the limit.",
    "widening": "1 while the gap is growing.",
    "limit": "The configured limit of a rule.",
    "rule_value": "The value of a rule's metric on the rule's window.",
    "rule_bound": "The 95% interval of fairness_rule_value.",
    "rule_judged": "1 if the rule could be judged for some group of the attribute and segment, and 0 if for none.",
    "feedback_signal": "1 while a trend consistent with a feedback loop holds; 0 where tested and not found.",
    "version_disparate_impact": "Disparate impact of one recent model version, in the longest window.",
    "version_disparate_impact_bound": "95% confidence bounds of fairness_version_disparate_impact.",
    "version_predictions": "Usable predictions of one recent model version, in the longest window.",
}

DATA_GAUGES = {
    "withheld": "1 for each reason why numbers are absent.",
    "unusable_rows": "Rows left out of the longest window, recent or matured.",
    "non_answer_rows": "Rows in the longest window whose value, such as n/a, was taken as (missing).",
    "window_start_timestamp_seconds": "The earliest prediction time in the window.",
    "bucket_seconds": "The length of a bucket.",
    "complete_after_seconds": "How long after its time a prediction may be loaded.",
    "last_prediction_timestamp_seconds": "The time of the latest prediction.",
}

HEALTH_GAUGES = {
    "up": "1 if the last refresh worked, and 0 if it failed; absent until the first one ends.",
    "refresh_duration_seconds": "How long the last refresh took in all.",
    "refresh_interval_seconds": "The time between refreshes.",
    "last_refresh_timestamp_seconds": "When the last refresh that worked began.",
    "recount_age_seconds": "For how long the bucket longest unchecked has not been recounted.",
    "recount_every_seconds": "For how long a bucket should go unchecked at the most.",
    "load_progress_ratio": "How much of a long count is done; absent when none is under way.",
    "state_up": "1 if the state database could last be read and written.",
    "config_last_reload_successful": "0 if the last SIGHUP met a bad config, which left the old one running.",
    "build_info": "Always 1, with the version as a label.",
}

RETRAIN_GAUGES = {
    "retrain_jobs": "Retraining jobs, by their present status.",
    "retrain_last_job_timestamp_seconds": "When the model's newest retraining job reached its present status.",
    "retrain_given_up": "1 while a breach has outlasted three jobs, so that no more start.",
}

METRIC_GAUGES = {name: metric.help for name, metric in CATALOGUE.items()} | {
    f"{name}_bound": f"The 95% interval of {PREFIX}{name}." for name, metric in CATALOGUE.items() if metric.interval
}

HELP = METRIC_GAUGES | ALARM_GAUGES | DATA_GAUGES | HEALTH_GAUGES | RETRAIN_GAUGES

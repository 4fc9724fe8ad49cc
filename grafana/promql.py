"""The label lists, matchers and PromQL expressions that the dashboards and the alerts share."""

from collections.abc import Callable, Iterable

from exporter.alarms.health import MAX_QUIET, QUIET_BUCKETS

# The labels that identify a rule, and one group under a rule.
# `segment`, `class` and `feature` exist only on some models. Grouping by an absent label is harmless.
RULE = "segment, class, feature, metric, window, attribute"
SUBJECT = f"{RULE}, group"

# A gauge that every model has: before its first refresh, through an outage, and in backfilled history.
EVERY_MODEL = "complete_after_seconds"

# Matchers that follow a dashboard's variables.
TARGET = 'job="$job", instance=~"$instance"'
MODEL = 'model="$model"'
ATTRIBUTE = 'attribute="$attribute"'
WINDOW = 'window="$window"'
# These values come from the data, and Grafana's default escaping breaks one that has an apostrophe or a quote.
SEGMENT = "segment=${segment:doublequote}"
CLASS = "class=${class:doublequote}"


def any_of(values: Iterable[str]) -> str:
    """Returns a quoted regular expression that matches any of the values."""
    return '"' + "|".join(values) + '"'


def select(name: str, *matchers: str) -> str:
    """Returns a selector for the gauge `fairness_<name>` of the exporters that the dashboard's variables choose."""
    return f"fairness_{name}{{{', '.join([TARGET, *matchers])}}}"


def gauge(name: str, labels: str, *matchers: str, pick: str = "max") -> str:
    """Returns the selected gauge aggregated by `labels`, so that all replicas give one series."""
    return f"{pick} by ({labels}) ({select(name, *matchers)})"


def overdue(model_gauge: Callable[[str], str]) -> str:
    """Returns an expression for the seconds since the last prediction, for the models whose next one is overdue.

    The seconds are counted up to the last refresh, so that an outage or a slow schedule does not read as silence.
    `model_gauge` turns the name of a gauge into an expression with one series for each model.
    """
    last_refresh = model_gauge("last_refresh_timestamp_seconds")
    last_prediction = model_gauge("last_prediction_timestamp_seconds")
    bucket = model_gauge("bucket_seconds")
    quiet = f"clamp_max({QUIET_BUCKETS} * {bucket}, {MAX_QUIET})"
    return f"{last_refresh} - {last_prediction}\n> {model_gauge('complete_after_seconds')} + {bucket} + {quiet}"

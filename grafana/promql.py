"""Pieces of PromQL that several dashboards or alerts use."""

from collections.abc import Callable, Iterable

from exporter.alarms.health import MAX_QUIET, QUIET_BUCKETS

# `segment`, `class` and `feature` exist only on some models. Grouping by an absent label is harmless.
RULE = "segment, class, feature, metric, window, attribute"
SUBJECT = f"{RULE}, group"

# A gauge that every model has: before its first refresh, through an outage, and in backfilled history.
EVERY_MODEL = "complete_after_seconds"

TARGET = 'job="$job", instance=~"$instance"'


def any_of(values: Iterable[str]) -> str:
    return '"' + "|".join(values) + '"'


def select(name: str, *matchers: str) -> str:
    """A gauge of the exporters that a dashboard's variables have chosen."""
    return f"fairness_{name}{{{', '.join([TARGET, *matchers])}}}"


def gauge(name: str, labels: str, *matchers: str, pick: str = "max") -> str:
    """The same, with one series for all replicas."""
    return f"{pick} by ({labels}) ({select(name, *matchers)})"


def overdue(of_model: Callable[[str], str]) -> str:
    """The seconds since the last prediction, where the next is overdue. `of_model` selects a gauge by name.

    They are counted up to the last refresh, so that an outage or a slow schedule does not read as silence.
    """
    silence = f"{of_model('last_refresh_timestamp_seconds')} - {of_model('last_prediction_timestamp_seconds')}"
    bucket = of_model("bucket_seconds")
    quiet = f"clamp_max({QUIET_BUCKETS} * {bucket}, {MAX_QUIET})"
    return f"{silence}\n> {of_model('complete_after_seconds')} + {bucket} + {quiet}"

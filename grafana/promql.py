"""Pieces of PromQL that several dashboards or alerts use."""

from collections.abc import Iterable

# `segment`, `class` and `feature` exist only on some models. Grouping by an absent label is harmless.
RULE = "segment, class, feature, metric, window, attribute"
SUBJECT = f"{RULE}, group"

TARGET = 'job="$job", instance=~"$instance"'


def any_of(values: Iterable[str]) -> str:
    return '"' + "|".join(values) + '"'


def select(name: str, *matchers: str) -> str:
    """A gauge of the exporters that a dashboard's variables have chosen."""
    return f"fairness_{name}{{{', '.join([TARGET, *matchers])}}}"


def gauge(name: str, labels: str, *matchers: str, pick: str = "max") -> str:
    """The same, with one series for all replicas."""
    return f"{pick} by ({labels}) ({select(name, *matchers)})"

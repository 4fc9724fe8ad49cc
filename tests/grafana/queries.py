"""Runs a dashboard's queries as Grafana would, and finds the names that a query relies on."""

import re
import time
from collections import defaultdict
from dataclasses import dataclass

from tests.servers import Prometheus

# Only some models have these, so a query may group any gauge by them.
OPTIONAL_LABELS = {"segment", "class", "feature"}
# Prometheus adds these, in Kubernetes.
TARGET_LABELS = {"cluster", "namespace"}

_SELECTOR = re.compile(r"\b((?:fairness|process|scrape)_\w+|up\b)(?:\{([^}]*)\})?")
_QUOTED = re.compile(r"\$\{(\w+):doublequote\}")
_NEW_LABEL = re.compile(r'"(\w+)", "\$1"')  # made by label_replace
_GROUPING = re.compile(r"\b(?:by|on|without) \(([^)]*)\)")
_GROUPED_GAUGE = re.compile(r"\bby \(([^)]*)\) \((?:last_over_time\()?(fairness_\w+)")


def _names(text):
    return set(re.findall(r"\w+", text))


def plainly(query):
    """Returns the query with `"$name"` for each variable that Grafana quotes, so that only selectors have braces."""
    return _QUOTED.sub(r'"$\1"', query)


def interpolate(query, choice):
    """Returns the query with the chosen values in place of its variables, escaped as Grafana does.

    Without a format, Grafana puts two backslashes before an apostrophe, and none before a double quote.
    """
    query = re.sub(r"\$(\w+)", lambda found: choice[found[1]].replace("'", r"\\'"), query)
    return _QUOTED.sub(lambda found: '"' + choice[found[1]].replace('"', r"\"") + '"', query)


@dataclass(frozen=True)
class Recording:
    """What a Prometheus has scraped since `start`."""

    prometheus: Prometheus
    start: float

    def run(self, query):
        # The last step must not fall before the newest sample.
        return self.prometheus.query_range(query, self.start, time.time() + 1)

    def labels_by_gauge(self):
        known = defaultdict(set)
        for series in self.prometheus.api("series", **{"match[]": '{job!=""}'}):
            known[series["__name__"]] |= set(series)
        return dict(known)

    def choices(self, dashboard, instance):
        """Every way to set the variables, each from its own query given the ones before it."""
        choices = [{}]
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                choices = [
                    {**choice, variable["name"]: value}
                    for choice in choices
                    for value in self._options(variable, choice)
                    if variable["name"] != "instance" or value.replace("\\", "") == instance
                ]
        return choices

    def _options(self, variable, choice):
        series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
        values = self.prometheus.api(f"label/{label}/values", **{"match[]": interpolate(series, choice)})
        if variable.get("multi"):
            values = [re.escape(value).replace("\\", "\\\\") for value in values]
        return values or [""]

    def first_answer(self, query, choices):
        """The series that the query returns for the first choice that gives any."""
        distinct = dict.fromkeys(interpolate(query, choice) for choice in choices)
        return next(filter(None, map(self.run, distinct)), [])


def unknown_names(query, labels_by_gauge, shown=()):
    """Returns the gauges and labels that do not exist, of those in the query and those `shown` in its legend."""
    query, unknown, available = plainly(query), set(), set(TARGET_LABELS)
    available |= OPTIONAL_LABELS & set().union(*labels_by_gauge.values())
    available |= set(_NEW_LABEL.findall(query))
    optional = set(available)
    for gauge, matchers in _SELECTOR.findall(query):
        if gauge not in labels_by_gauge:
            unknown.add(gauge)
        available |= labels_by_gauge.get(gauge, set())
        unknown |= set(re.findall(r'(\w+)[=!]~?=?"', matchers)) - labels_by_gauge.get(gauge, set()) - optional
    for labels, gauge in _GROUPED_GAUGE.findall(query):
        unknown |= _names(labels) - labels_by_gauge.get(gauge, set()) - optional
    return unknown | (_names(" ".join([*_GROUPING.findall(query), *shown])) - available)

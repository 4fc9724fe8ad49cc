"""Where bias comes from: for each of its six sources, the clearest sign in the numbers."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

from exporter.drift.snapshot import Gauge
from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.reading import EXPLANATIONS, Reason
from exporter.fairness.spec import Need, Scope, Spec
from exporter.web.page.grid import Figure, Number, figure
from exporter.web.page.wording import title, whom

_SOURCES = {
    ("Historical", "The outcomes themselves are skewed."): ("base_rate_gap", "bias_amplification"),
    ("Representation", "A group is thin in the data."): ("representation_ratio",),
    ("Measurement", "A feature stands in for a group."): ("proxy_strength",),
    ("Deployment", "The model meets people it was not built for."): ("population_shift", "unseen_group_share"),
    ("Automation", "Reviewers pass the model's errors through."): (
        "override_rate",
        "error_pass_through_rate",
        "decision_disparate_impact",
    ),
}
_FEEDBACK = "Feedback", "The model's decisions shape its next data."
_HINTS = {
    "base_rate_gap": "0 is parity",
    "bias_amplification": "above 0, the model adds to the gap",
    "representation_ratio": "1 matches the population",
    "proxy_strength": "0 is no link, 1 a perfect one",
    "population_shift": "above 0.25 is large",
    "unseen_group_share": "groups absent from the baseline",
    "override_rate": "near 0, review changes nothing",
    "error_pass_through_rate": "near 100%, review catches nothing",
    "decision_disparate_impact": "1 is parity after review",
}


class Entry(NamedTuple):
    scope: Scope
    group: str
    number: Number


@dataclass(frozen=True)
class Sign:
    name: str
    whom: str
    figure: Figure
    hint: str = ""


@dataclass(frozen=True)
class Source:
    name: str
    meaning: str
    signs: list[Sign]
    note: str = ""


def sources(spec: Spec, entries: Callable[[str], Iterable[Entry]], signals: Iterable[Gauge] | None) -> list[Source]:
    """`entries` gives a metric's numbers. Without `signals`, trends were not tested."""
    provides = spec.provides | {Need.BINARY} if spec.multiclass else spec.provides
    found = []
    for heading, metrics in _SOURCES.items():
        signs = [_clearest(name, list(entries(name))) for name in metrics if provides >= set(CATALOGUE[name].needs)]
        lacking = " and ".join(need.value for need in CATALOGUE[metrics[0]].needs if need not in provides)
        found.append(Source(*heading, signs, "" if signs else f"Not measured: needs {lacking}."))
    return [*found, _feedback(signals)]


def _clearest(metric: str, entries: list[Entry]) -> Sign:
    """By the end of the interval nearest to fair, or a small group's noise would always come first."""
    known = [entry for entry in entries if not math.isnan(entry.number.value) and not entry.number.why]
    if not known:
        why = max((entry.number.why for entry in entries), default=Reason.NONE)
        return Sign(title(metric), EXPLANATIONS.get(why, "No data."), Figure("withheld"))

    def severity(entry: Entry) -> float:
        value, lower, upper, _ = entry.number
        if CATALOGUE[metric].worse == "higher":
            return value if math.isnan(lower) else lower
        return -(value if math.isnan(upper) else upper)

    scope, group, number = max(known, key=severity)
    return Sign(title(metric), whom(scope, group), figure(metric, number), _HINTS[metric])


def _feedback(signals: Iterable[Gauge] | None) -> Source:
    if signals is None:
        return Source(*_FEEDBACK, [], "Not measured: a loop shows as a trend, which the running exporter tests.")
    tested = [gauge for gauge in signals if gauge.name == "feedback_signal"]
    holding: dict[str, list[str]] = {}
    for _, labels, holds in tested:
        if holds:
            scope = Scope(labels.get("attribute", ""), class_=labels.get("class", ""))
            holding.setdefault(labels["signal"], []).append(whom(scope, labels["group"]) if "group" in labels else "")
    signs = [
        Sign(title(name), (who[0] + f" and {len(who) - 1} more" * (len(who) > 1)) if who[0] else "", Figure("seen"))
        for name, who in holding.items()
    ]
    if signs:
        return Source(*_FEEDBACK, signs, "Consistent with a feedback loop. Counts cannot prove one.")
    return Source(*_FEEDBACK, [], "No trend that suggests a loop was found." if tested else "Too little data to test.")

"""The ways in which bias enters a system, and the metrics that point to each.

Where bias comes from: for each of its six sources, the clearest sign in the numbers.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from exporter.alarms.episodes import FeedbackSignal
from exporter.alarms.evaluation import Evaluation
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.results import EXPLANATIONS, Reason
from exporter.metrics.spec import ModelSpec, Requirement, Scope
from exporter.report.html import GridCell, IntervalValue, figure
from exporter.report.wording import title, whom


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


class GroupValue(NamedTuple):
    scope: Scope
    group: str
    number: IntervalValue


@dataclass(frozen=True)
class BiasIndicator:
    name: str
    whom: str
    figure: GridCell
    hint: str = ""


@dataclass(frozen=True)
class BiasSummary:
    name: str
    meaning: str
    signs: list[BiasIndicator]
    note: str = ""


def sources(
    spec: ModelSpec, entries: Callable[[str], Iterable[GroupValue]], signals: Sequence[FeedbackSignal] | None
) -> list[BiasSummary]:
    """`entries` gives a metric's numbers. Without `signals`, trends were not tested."""
    provides = spec.provides | {Requirement.BINARY} if spec.multiclass else spec.provides
    found = []
    for source in MEASURED:
        lacking = {name: [need for need in CATALOGUE[name].needs if need not in provides] for name in source.hints}
        signs = [_clearest(name, hint, list(entries(name))) for name, hint in source.hints.items() if not lacking[name]]
        note = "" if signs else f"Not measured: needs {' and '.join(next(iter(lacking.values())))}."
        found.append(BiasSummary(*_heading(source), signs, note))
    return [*found, _feedback(signals)]


def _heading(source: BiasSource) -> tuple[str, str]:
    return source.name, f"{source.meaning.capitalize()}."


def _clearest(metric: str, hint: str, entries: list[GroupValue]) -> BiasIndicator:
    """By the end of the interval nearest to fair, or a small group's noise would always come first."""
    known = [entry for entry in entries if not math.isnan(entry.number.value) and not entry.number.why]
    if not known:
        why = max((entry.number.why for entry in entries), default=Reason.NONE)
        return BiasIndicator(title(metric), EXPLANATIONS.get(why, "No data."), GridCell("withheld"))

    def severity(entry: GroupValue) -> float:
        value, lower, upper, _ = entry.number
        if CATALOGUE[metric].worse == "higher":
            return value if math.isnan(lower) else lower
        return -(value if math.isnan(upper) else upper)

    scope, group, number = max(known, key=severity)
    return BiasIndicator(title(metric), whom(scope, group), figure(metric, number), hint)


def loop_tests(evaluation: Evaluation, segment: str) -> list[FeedbackSignal]:
    """A widening gap counts too: it is what most loops look like from outside."""
    tests = [FeedbackSignal("gap_widening", s.scope, s.group, holds) for s, holds in evaluation.widening.items()]
    tests += evaluation.signals
    return [test for test in tests if test.scope.segment == segment]


def _feedback(tested: Sequence[FeedbackSignal] | None) -> BiasSummary:
    if tested is None:
        return BiasSummary(
            *_heading(FEEDBACK), [], "Not measured: a loop shows as a trend, which the running exporter tests."
        )
    holding: dict[str, set[str]] = {}
    for name, scope, group, holds in tested:
        if holds:
            holding.setdefault(name, set()).add(whom(scope._replace(segment=""), group) if group else "everyone")
    signs = [
        BiasIndicator(title(name), min(who) + f" and {len(who) - 1} more" * (len(who) > 1), GridCell("seen"))
        for name, who in holding.items()
    ]
    if signs:
        return BiasSummary(*_heading(FEEDBACK), signs, "Consistent with a feedback loop. Counts cannot prove one.")
    return BiasSummary(
        *_heading(FEEDBACK), [], "No trend suggests a loop now." if tested else "Too little data to test."
    )

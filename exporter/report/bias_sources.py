"""The six ways in which bias enters a system, the metrics that point to each, and the clearest sign in a model."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from exporter.alarms.episodes import FeedbackSignal
from exporter.alarms.evaluation import Evaluation
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.results import EXPLANATIONS, Reason
from exporter.metrics.spec import ModelSpec, Requirement, Scope
from exporter.report.html import GridCell, IntervalValue, metric_cell
from exporter.report.wording import title, whom


class BiasSource(NamedTuple):
    """A source is one way in which bias enters a system."""

    name: str
    meaning: str
    hints: dict[str, str]  # For each metric that points to it, how to read that metric.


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
# Feedback has no metric of its own, since it shows in trends.
FEEDBACK = BiasSource("Feedback", "the model's decisions shape its next data", {})


class GroupValue(NamedTuple):
    """This is one group's value of a metric. For a whole attribute or feature, `group` is empty."""

    scope: Scope
    group: str
    estimate: IntervalValue


@dataclass(frozen=True)
class BiasSign:
    """A sign is a metric or a trend, shown for the group in which it points most clearly to bias."""

    name: str
    whom: str
    cell: GridCell
    hint: str = ""


@dataclass(frozen=True)
class BiasSummary:
    """A summary is what a model's numbers say about one source of bias."""

    name: str
    meaning: str
    signs: list[BiasSign]
    note: str = ""


def bias_summaries(
    spec: ModelSpec, values_of: Callable[[str], Iterable[GroupValue]], signals: Sequence[FeedbackSignal] | None
) -> list[BiasSummary]:
    """Returns a summary of each source. `values_of` gives a metric's values, and `signals` is None without trends."""
    provides = spec.provides | {Requirement.BINARY} if spec.multiclass else spec.provides
    summaries = []
    for source in MEASURED:
        signs = [
            _clearest_sign(metric, hint, list(values_of(metric)))
            for metric, hint in source.hints.items()
            if provides.issuperset(CATALOGUE[metric].needs)
        ]
        note = ""
        if not signs:
            first_metric = CATALOGUE[next(iter(source.hints))]
            lacking = [need for need in first_metric.needs if need not in provides]
            note = f"Not measured: needs {' and '.join(lacking)}."
        summaries.append(_summary(source, signs, note))
    return [*summaries, _feedback_summary(signals)]


def _summary(source: BiasSource, signs: list[BiasSign], note: str) -> BiasSummary:
    return BiasSummary(source.name, f"{source.meaning.capitalize()}.", signs, note)


def _clearest_sign(metric: str, hint: str, values: list[GroupValue]) -> BiasSign:
    """Returns the worst of a metric's values.

    They are ranked by the end of the interval that is nearest to fair, or a small group's noise would always win.
    """
    known = [each for each in values if not math.isnan(each.estimate.value) and not each.estimate.why]
    if not known:
        why = max((each.estimate.why for each in values), default=Reason.NONE)
        return BiasSign(title(metric), EXPLANATIONS.get(why, "No data."), GridCell("withheld"))

    def severity(candidate: GroupValue) -> float:
        value, lower, upper, _ = candidate.estimate
        if CATALOGUE[metric].worse == "higher":
            return value if math.isnan(lower) else lower
        return -(value if math.isnan(upper) else upper)

    worst = max(known, key=severity)
    return BiasSign(title(metric), whom(worst.scope, worst.group), metric_cell(metric, worst.estimate), hint)


def _feedback_summary(signals: Sequence[FeedbackSignal] | None) -> BiasSummary:
    if signals is None:
        return _summary(FEEDBACK, [], "Not measured: a loop shows as a trend, which the running exporter tests.")
    if not signals:
        return _summary(FEEDBACK, [], "Too little data to test.")
    groups_by_signal: dict[str, set[str]] = {}
    for signal in signals:
        if signal.holds:
            group = whom(signal.scope._replace(segment=""), signal.group) if signal.group else "everyone"
            groups_by_signal.setdefault(signal.name, set()).add(group)
    if not groups_by_signal:
        return _summary(FEEDBACK, [], "No trend suggests a loop now.")
    signs = []
    for name, groups in groups_by_signal.items():
        first, *others = sorted(groups)
        signs.append(BiasSign(title(name), f"{first} and {len(others)} more" if others else first, GridCell("seen")))
    return _summary(FEEDBACK, signs, "Consistent with a feedback loop. Counts cannot prove one.")


def feedback_signals(evaluation: Evaluation, segment: str) -> list[FeedbackSignal]:
    """Returns one segment's tests for a feedback loop. A widening gap is one, as most loops look so from outside."""
    widening = [
        FeedbackSignal("gap_widening", subject.scope, subject.group, holds)
        for subject, holds in evaluation.widening.items()
    ]
    return [signal for signal in (*widening, *evaluation.signals) if signal.scope.segment == segment]

"""Why a rule could judge no group of an attribute, and what is likely to mend that."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isfinite

from exporter.alarms.evaluation import Evaluation
from exporter.alarms.rules import Rule, Verdict
from exporter.core.counts import GroupTimeline, Lifetime
from exporter.core.errors import suggest
from exporter.core.values import AMBIGUOUS_GROUP
from exporter.metrics.results import EXPLANATIONS, Reason

_FIXES = {
    Reason.SMALL_GROUP: "Use a longer window, or merge groups with map or bins.",
    Reason.NO_OUTCOMES: "Check outcomes.id and matures_after.",
    Reason.UNUSABLE_ROWS: "List every value that occurs.",
    Reason.SELECTIVE_OUTCOMES: "If the refused never get an outcome, write observed_when: favorable.",
    Reason.OUTCOMES_FOLLOW_PREDICTIONS: "If the refused never get a real outcome, write observed_when: favorable.",
    Reason.TOO_MANY_GROUPS: "Merge them with map or bins.",
    Reason.NO_BASELINE: "Lengthen the baseline.",
}


@dataclass(frozen=True)
class UnjudgedRule:
    """This is a rule that judged no group of one of its attributes, in any segment."""

    rule: Rule
    attribute: str
    reason: Reason
    advice: str  # the reason in words, and the likely fix


def withheld_groups(verdict: Verdict) -> Iterator[tuple[str, Reason]]:
    """Returns the groups with rows that a rule should have judged and could not, each with the reason."""
    for group, judged, why in zip(verdict.table.groups, verdict.judged, verdict.why.tolist(), strict=True):
        if not judged and Reason(why).withholds and why != Reason.NOT_COMPARED:
            yield group, Reason(why)


def commonest_reason(verdicts: Sequence[Verdict]) -> Reason:
    """Returns the reason to mend first. A missing reference comes last, since it mostly follows from the others."""
    reasons = Counter(reason for verdict in verdicts for _, reason in withheld_groups(verdict))
    return max(reasons, key=lambda reason: (reason is not Reason.NO_REFERENCE, reasons[reason]), default=Reason.NONE)


def advice_on(reason: Reason) -> str:
    """Returns the reason in words, followed by its likely fix."""
    return f"{EXPLANATIONS[reason]} {_FIXES.get(reason, '')}".rstrip()


def unjudged_rules(evaluation: Evaluation) -> Iterator[UnjudgedRule]:
    """Returns each pair of a rule and an attribute of which no group was judged."""
    for rule in evaluation.rules:
        for attribute in rule.attributes:
            verdicts = [
                verdict
                for verdict in evaluation.verdicts
                if verdict.rule == rule and verdict.table.scope.attribute == attribute
            ]
            if not any(verdict.judged.any() for verdict in verdicts):
                yield UnjudgedRule(rule, attribute, *_diagnosis(evaluation, rule, attribute, verdicts))


def _has_vanished(group: str, timeline: GroupTimeline) -> bool:
    return isfinite(timeline.lifetimes.get(group, Lifetime()).vanished)


def _diagnosis(evaluation: Evaluation, rule: Rule, attribute: str, verdicts: Sequence[Verdict]) -> tuple[Reason, str]:
    """Returns the reason why the rule judged no group of the attribute, and advice on it."""
    of_everyone = {
        entry.reason for entry in evaluation.withheld if not entry.group and entry.scope.attribute == attribute
    }
    if not verdicts and Reason.TOO_MANY_GROUPS in of_everyone:
        return Reason.TOO_MANY_GROUPS, advice_on(Reason.TOO_MANY_GROUPS)
    if not verdicts and rule.class_ and evaluation.tables:
        classes = sorted({table.scope.class_ for table in evaluation.tables} - {""})
        return Reason.UNDEFINED, f'The class "{rule.class_}" never occurs; {suggest(rule.class_, classes)}'
    if all((verdict.why == Reason.NOT_PRESENT).all() for verdict in verdicts):
        return Reason.NO_PREDICTIONS, advice_on(Reason.NO_PREDICTIONS)
    counted = [verdict.table.attribute_counts for verdict in verdicts]
    if all(counts is not None and not counts.is_real_group.any() for counts in counted):
        return Reason.NOT_COMPARED, f"Every value of {attribute} is missing or rare. Check its column, bins and map."
    reason = commonest_reason(verdicts) or Reason.NO_REFERENCE
    groups = {group for verdict in verdicts for group in verdict.table.groups}
    withheld = [entry for verdict in verdicts for entry in withheld_groups(verdict)]
    compared = sorted({group for group, why in withheld if why is Reason.NO_REFERENCE})
    reference = next((spec.reference for spec in evaluation.spec.attributes if spec.name == attribute), None)
    if reference and any(_has_vanished(reference, counts.timeline) for counts in counted if counts):
        return Reason.NO_REFERENCE, f'The reference "{reference}" no longer gets predictions. Name another, or use map.'
    if compared and reference and reference not in groups:
        return Reason.NO_REFERENCE, f'The reference "{reference}" never occurs; {suggest(reference, compared)}'
    if reason is Reason.NO_REFERENCE and not reference and AMBIGUOUS_GROUP in compared:
        return reason, f'"{AMBIGUOUS_GROUP}" is best off, and may mean no answer. Say what it is with map or reference.'
    return reason, advice_on(reason)

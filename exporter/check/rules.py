"""Which rules this traffic lets us judge."""

from collections.abc import Iterator

from exporter.check.notes import Note, counted, fact, listed, warning
from exporter.drift.rules import Rule
from exporter.drift.snapshot import Snapshot
from exporter.drift.unjudged import advice_on, commonest_reason, unjudged_rules, withheld_groups
from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.metric import Comparison


def _title(rule: Rule) -> str:
    limits = " and ".join(f"{'at least' if side == 'min' else 'at most'} {at:g}" for side, at in rule.limits.items())
    return f"{rule.metric}{f' of class {rule.class_}' if rule.class_ else ''} {limits} over {rule.window}"


def _backwards(key: str, rule: Rule) -> Iterator[str]:
    metric = CATALOGUE[rule.metric]
    if isinstance(metric, Comparison) and rule.excludes(metric.parity):
        yield (
            f"{key}: {_title(rule)} is broken by a group that is treated equally, which scores {metric.parity}; "
            "swap min and max, or write a share as 0.8 and not 80"
        )


def describe_rules(snapshot: Snapshot) -> Iterator[Note]:
    key = f"models.{snapshot.spec.model}.rules"
    if not snapshot.rules:
        yield warning(f"{key}: there are none, so no alarm can be raised")
    unjudged = {(entry.rule, entry.attribute): entry.advice for entry in unjudged_rules(snapshot)}
    for rule in snapshot.rules:
        judged, faults = [], list(_backwards(key, rule))
        for attribute in rule.attributes:
            name = attribute or "feature"
            if advice := unjudged.get((rule, attribute)):
                faults.append(f"{key}: with this traffic, {_title(rule)} is never judged by {name}. {advice}")
                continue
            judged.append(name)
            verdicts = [v for v in snapshot.verdicts if v.rule == rule and v.table.scope.attribute == attribute]
            if left := {f'"{group}"' for verdict in verdicts for group, _ in withheld_groups(verdict)}:
                segments = {v.table.scope.segment for v in verdicts if any(withheld_groups(v))} - {""}
                where = f", in {counted(len(segments), 'segment')}" if segments else ""
                why = advice_on(commonest_reason(verdicts))
                faults.append(f"{key}: {_title(rule)} is not judged for {listed(sorted(left))} of {name}{where}. {why}")
        if judged:
            yield fact(f"The rule {_title(rule)} is judged by {listed(judged)}.")
        yield from map(warning, faults)

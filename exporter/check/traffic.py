"""What the counts show: how many predictions, in which groups, and whether the config names real ones.

Which rules this traffic lets us judge.
"""

from collections import Counter
from collections.abc import Iterator

from exporter.alarms.evaluation import Evaluation
from exporter.alarms.rules import Rule
from exporter.alarms.unjudged_rules import advice_on, commonest_reason, unjudged_rules, withheld_groups
from exporter.check.notes import Note, counted, error, fact, listed, warning
from exporter.config.resolve import ResolvedModel
from exporter.core.counts import ABSENT_NEGATIVE, NEGATIVE, POSITIVE, TOTAL, Aggregation, AggregationKind, Cell, Counts
from exporter.core.errors import suggest
from exporter.core.values import AMBIGUOUS_GROUP, MISSING
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.measure import UNUSABLE_REASONS
from exporter.metrics.metric_kinds import Comparison
from exporter.metrics.spec import AttributeSpec

_ENOUGH_TO_TELL = 100  # outcomes of each prediction
_CLEARLY_WORSE = 0.1


def rows_by_cell(counts: Counts, aggregation: Aggregation, span: tuple[int, int]) -> Counter[Cell]:
    """Over all segments."""
    rows = Counter[Cell]()
    for (kept, _), bucket_counts in counts.by_aggregation.items():
        if kept == aggregation:
            rows.update(
                dict(zip(bucket_counts.cells, map(round, bucket_counts.total(*span)[:, 0].tolist()), strict=True))
            )
    return +rows


def describe_traffic(resolved: ResolvedModel, counts: Counts, evaluation: Evaluation) -> Iterator[Note]:
    key, window = f"models.{resolved.name}", evaluation.windows[-1]
    recent, matured = (rows_by_cell(counts, TOTAL, span) for span in (window.recent, window.matured))
    positive = sum(rows for cell, rows in recent.items() if cell.prediction == POSITIVE)
    share = f", {positive / recent.total():.1%} of them positive" if recent and resolved.model.task == "binary" else ""
    segments = f", in {counted(len(counts.segments), 'segment')}" if resolved.model.split_by else ""
    yield fact(f"The {window.name} window holds {counted(recent.total(), 'prediction')}{share}{segments}.")
    if resolved.model.outcomes:
        stored = sum(rows for cell, rows in matured.items() if cell.labelled)
        yield fact(f"Of {counted(matured.total(), 'matured prediction')}, {stored:,} have an outcome stored.")
        if matured and not stored:
            yield warning(f"{key}.outcomes: no matured prediction has one; if they come later, lengthen matures_after")
        if resolved.model.task == "binary" and _worse_than_chance(matured):
            yield warning(
                f"{key}.outcomes: as they are read, the predictions are worse than chance; "
                "check that favorable, and the lists of predictions and labels, are the right way round"
            )
    for reason, rows in evaluation.unusable.items():
        if rows:
            yield warning(f"{key}: {counted(rows, 'row')} left out as {reason}. {UNUSABLE_REASONS[reason]}")
    for attribute in resolved.spec.attributes:
        groups = Counter[str]()
        everything = window.matured[0], window.recent[1]
        for cell, number in rows_by_cell(
            counts, Aggregation(AggregationKind.OUTCOMES, attribute.name), everything
        ).items():
            groups[cell.group] += number
        if groups:
            yield from _groups(resolved, attribute, groups)
        taken = {v for scope, rows in evaluation.non_answers.items() if scope.attribute == attribute.name for v in rows}
        if quoted := [f'"{value}"' for value in sorted(taken)]:
            yield fact(f"In {attribute.name}, these are taken as {MISSING} unless map names them: {listed(quoted)}.")


def _worse_than_chance(matured: Counter[Cell]) -> bool:
    known, positive = Counter[str | int](), Counter[str | int]()
    for cell, rows in matured.items():
        if isinstance(cell.outcome, int) and cell.outcome >= 0:
            known[cell.prediction] += rows
            positive[cell.prediction] += rows * (cell.outcome % ABSENT_NEGATIVE)
    if min(known[POSITIVE], known[NEGATIVE]) < _ENOUGH_TO_TELL:
        return False
    return positive[NEGATIVE] / known[NEGATIVE] - positive[POSITIVE] / known[POSITIVE] > _CLEARLY_WORSE


def _groups(resolved: ResolvedModel, attribute: AttributeSpec, groups: Counter[str]) -> Iterator[Note]:
    """A name rarer than min_group_size could identify someone, so it is counted and not shown."""
    total, name, reference = groups.total(), attribute.name, attribute.reference
    common = [g for g, rows in groups.most_common() if rows >= resolved.spec.min_group_size or g == MISSING]
    shares = [f'"{group}" {groups[group] / total:.1%}' for group in common]
    if rare := len(groups) - len(common):
        shares.append(counted(rare, "rare name"))
    against = f'"{reference}"' if reference else "the best-off"
    yield fact(f"The groups of {name} are {listed(shares)}. Each is compared with {against}.")
    if name not in resolved.model.attributes:
        return
    key, choices = f"models.{resolved.name}.attributes.{name}", [group for group in common if group != MISSING]
    if AMBIGUOUS_GROUP in common and AMBIGUOUS_GROUP not in attribute.named:
        yield warning(
            f'{key}: "{AMBIGUOUS_GROUP}" is compared as a group, but is never the reference by default; '
            f"map it to {MISSING} if it means no answer, or else to its full name"
        )
    if reference and reference not in groups:
        yield error(
            f'{key}.reference: "{reference}" never occurs, so nothing is compared; {suggest(reference, choices)}'
        )
    for group in attribute.population:
        if group not in groups:
            yield warning(f'{key}.population: "{group}" never occurs, so its share reads 0; {suggest(group, choices)}')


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


def describe_rules(evaluation: Evaluation) -> Iterator[Note]:
    key = f"models.{evaluation.spec.model}.rules"
    if not evaluation.rules:
        yield warning(f"{key}: there are none, so no alarm can be raised")
    unjudged = {(entry.rule, entry.attribute): entry.advice for entry in unjudged_rules(evaluation)}
    for rule in evaluation.rules:
        judged, faults = [], list(_backwards(key, rule))
        for attribute in rule.attributes:
            name = attribute or "feature"
            if advice := unjudged.get((rule, attribute)):
                faults.append(f"{key}: with this traffic, {_title(rule)} is never judged by {name}. {advice}")
                continue
            judged.append(name)
            verdicts = [v for v in evaluation.verdicts if v.rule == rule and v.table.scope.attribute == attribute]
            if left := {f'"{group}"' for verdict in verdicts for group, _ in withheld_groups(verdict)}:
                segments = {v.table.scope.segment for v in verdicts if any(withheld_groups(v))} - {""}
                where = f", in {counted(len(segments), 'segment')}" if segments else ""
                why = advice_on(commonest_reason(verdicts))
                faults.append(f"{key}: {_title(rule)} is not judged for {listed(sorted(left))} of {name}{where}. {why}")
        if judged:
            yield fact(f"The rule {_title(rule)} is judged by {listed(judged)}.")
        yield from map(warning, faults)

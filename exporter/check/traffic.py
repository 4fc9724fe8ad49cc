"""Notes on a model's traffic: how many predictions it has, in which groups, and which rules they let us judge."""

from collections import Counter
from collections.abc import Iterator

from exporter.alarms.evaluation import Evaluation
from exporter.alarms.rules import Rule
from exporter.alarms.unjudged_rules import advice_on, commonest_reason, unjudged_rules, withheld_groups
from exporter.check.notes import Note, count_with_noun, error, fact, join_with_and, limits_in_words, warning
from exporter.config.resolve import ResolvedModel
from exporter.core.counts import (
    ABSENT_POSITIVE,
    DUPLICATE,
    NEGATIVE,
    POSITIVE,
    TOTAL,
    Aggregation,
    AggregationKind,
    Cell,
    Counts,
    CountsByAggregation,
)
from exporter.core.durations import format_instant
from exporter.core.errors import suggest
from exporter.core.values import AMBIGUOUS_GROUP, MISSING
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.measure import UNUSABLE_REASONS
from exporter.metrics.metric_kinds import Comparison
from exporter.metrics.results import Reason
from exporter.metrics.spec import AttributeSpec
from exporter.metrics.worsening import Worsening

# Labels are suspected of being reversed only with this many outcomes for each prediction, and this wide a gap.
_MIN_OUTCOMES = 100
_REVERSED_GAP = 0.1


def describe_traffic(resolved: ResolvedModel, counts: Counts, evaluation: Evaluation) -> Iterator[Note]:
    """Yields the notes on the predictions, outcomes and groups of the longest window."""
    key, window = f"models.{resolved.name}", evaluation.windows[-1]
    recent = _rows_by_cell(counts.by_aggregation, window.recent)
    matured = _rows_by_cell(counts.by_aggregation, window.matured)
    positive = sum(rows for cell, rows in recent.items() if cell.prediction == POSITIVE)
    share = f", {positive / recent.total():.1%} of them positive" if recent and resolved.model.task == "binary" else ""
    segments = f", in {count_with_noun(len(counts.segments), 'segment')}" if resolved.model.split_by else ""
    yield fact(f"The {window.name} window holds {count_with_noun(recent.total(), 'prediction')}{share}{segments}.")
    if resolved.model.outcomes:
        stored = sum(rows for cell, rows in matured.items() if cell.labelled)
        yield fact(f"Of {count_with_noun(matured.total(), 'matured prediction')}, {stored:,} have an outcome stored.")
        if matured and not stored:
            yield warning(f"{key}.outcomes: no matured prediction has one; if they come later, lengthen matures_after")
        if resolved.model.task == "binary" and _worse_than_chance(matured):
            yield warning(
                f"{key}.outcomes: as they are read, the predictions are worse than chance; "
                "check that favorable, and the lists of predictions and labels, are the right way round"
            )
    for reason, rows in evaluation.unusable.items():
        if rows and reason != "invalid_time":  # the notes on the time column say more about those
            yield warning(f"{key}: {count_with_noun(rows, 'row')} left out as {reason}. {UNUSABLE_REASONS[reason]}")
    for attribute in resolved.spec.attributes:
        if groups := rows_by_group(counts, attribute.name):
            common = groups_to_name(counts, attribute.name, resolved.spec.min_group_size)
            yield from _describe_groups(resolved, attribute, groups, common)
        yield from _describe_non_answers(evaluation, attribute.name)


def rows_by_group(counts: Counts, attribute: str, segment: str | None = None) -> Counter[str]:
    """Counts the rows of each of an attribute's groups, in one segment or in all."""
    rows = Counter[str]()
    for name in counts.segments if segment is None else [segment]:
        if bucket_counts := counts.by_aggregation.get((Aggregation(AggregationKind.OUTCOMES, attribute), name)):
            for cell, number in bucket_counts.rows_by_cell().items():
                rows[cell.group] += round(number)
    return +rows


def groups_to_name(counts: Counts, attribute: str, fewest: int) -> list[str]:
    """Returns the groups with at least `fewest` people, the largest first. A rarer name could identify someone."""
    rows = rows_by_group(counts, attribute)
    people = rows
    if counts.people:
        people = Counter[str]()
        for segment in counts.segments:
            counted = counts.people.by_group(attribute, segment)
            # One person may be in several segments, so the largest number is taken and not the sum.
            people |= rows_by_group(counts, attribute, segment) if counted is None else Counter(counted)
    return [group for group, _ in rows.most_common() if people[group] >= fewest or group == MISSING]


def _rows_by_cell(by_aggregation: CountsByAggregation, span: tuple[int, int]) -> Counter[Cell]:
    """Counts everyone's rows in each cell over a span of buckets, in all segments and without the duplicates."""
    rows = Counter[Cell]()
    for (aggregation, _segment), bucket_counts in by_aggregation.items():
        if aggregation == TOTAL:
            totals = bucket_counts.total(*span)[:, 0].tolist()  # the first measure is the number of rows
            for cell, total in zip(bucket_counts.cells, totals, strict=True):
                if cell.prediction != DUPLICATE:
                    rows[cell] += round(total)
    return +rows  # drops the empty cells


def _worse_than_chance(matured: Counter[Cell]) -> bool:
    """Returns whether a positive outcome is clearly more common after a negative prediction than a positive one."""
    known, positive = Counter[str | int](), Counter[str | int]()
    for cell, rows in matured.items():
        if isinstance(cell.outcome, int) and cell.outcome >= 0:
            known[cell.prediction] += rows
            if cell.outcome in (POSITIVE, ABSENT_POSITIVE):
                positive[cell.prediction] += rows
    if min(known[POSITIVE], known[NEGATIVE]) < _MIN_OUTCOMES:
        return False
    return positive[NEGATIVE] / known[NEGATIVE] - positive[POSITIVE] / known[POSITIVE] > _REVERSED_GAP


def _describe_groups(
    resolved: ResolvedModel, attribute: AttributeSpec, groups: Counter[str], common: list[str]
) -> Iterator[Note]:
    """Yields the shares of an attribute's groups, and a note for each group in the config that never occurs.

    Only the `common` groups are named. The others are counted.
    """
    name, reference = attribute.name, attribute.reference
    total = groups.total()
    shares = [f'"{group}" {groups[group] / total:.1%}' for group in common]
    if rare := len(groups) - len(common):
        shares.append(count_with_noun(rare, "rare name"))
    against = f'"{reference}"' if reference else "the best-off"
    yield fact(f"The groups of {name} are {join_with_and(shares)}. Each is compared with {against}.")
    if name not in resolved.model.attributes:  # an intersection has no settings of its own to check
        return
    key = f"models.{resolved.name}.attributes.{name}"
    choices = [group for group in common if group != MISSING]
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


def _describe_non_answers(evaluation: Evaluation, attribute: str) -> Iterator[Note]:
    """Yields a note that lists the attribute's values that were taken as non-answers, if there are any."""
    values: set[str] = set()
    for scope, rows_by_value in evaluation.non_answers.items():
        if scope.attribute == attribute:
            values.update(rows_by_value)
    if values:
        quoted = [f'"{value}"' for value in sorted(values)]
        yield fact(f"In {attribute}, these are taken as {MISSING} unless map names them: {join_with_and(quoted)}.")


def describe_rules(evaluation: Evaluation) -> Iterator[Note]:
    """Yields, for each rule, the attributes that it is judged by, and then warnings about what it cannot judge."""
    key = f"models.{evaluation.spec.model}.rules"
    if not evaluation.rules:
        yield warning(f"{key}: there are none, so no alarm can be raised")
    unjudged = {(entry.rule, entry.attribute): entry for entry in unjudged_rules(evaluation)}
    for rule in evaluation.rules:
        judged = []
        warnings = list(_warn_if_parity_breaks(key, rule))
        for attribute in rule.attributes:
            name = attribute or "feature"
            if entry := unjudged.get((rule, attribute)):
                cause = "baseline" if entry.reason is Reason.NO_BASELINE else "traffic"
                warnings.append(
                    warning(f"{key}: with this {cause}, {_title(rule)} is never judged by {name}. {entry.advice}")
                )
            else:
                judged.append(name)
                warnings += _warn_of_withheld_groups(key, evaluation, rule, attribute)
        if judged:
            yield fact(f"The rule {_title(rule)} is judged by {join_with_and(judged)}.")
        yield from warnings


def describe_baseline(resolved: ResolvedModel, counts: Counts, evaluation: Evaluation) -> Iterator[Note]:
    """Yields the size of the baseline that `max_worsening` compares with, and warns if it is empty or unfinished."""
    baseline, key = resolved.model.baseline, f"models.{resolved.name}.baseline"
    has_rule = any(isinstance(CATALOGUE[rule.metric], Worsening) for rule in evaluation.rules)
    if not (has_rule and baseline and counts.feature_counts):
        return
    rows = _rows_by_cell(counts.feature_counts.baseline, (0, 2)).total()  # the matured rows, and the rest
    period = f"from {format_instant(baseline.since)} up to {format_instant(baseline.until)}"
    if not rows:
        yield warning(f"{key}: no prediction was made {period}, so max_worsening is never judged; move since and until")
        return
    yield fact(f"Worsening is measured against the {count_with_noun(rows, 'prediction')} {period}.")
    if baseline.until > evaluation.at:
        yield warning(f"{key}.until: is in the future, so a worsening before then becomes part of the baseline")


def _warn_if_parity_breaks(key: str, rule: Rule) -> Iterator[Note]:
    """Yields a warning if a group that is treated equally would break the rule."""
    metric = CATALOGUE[rule.metric]
    if isinstance(metric, Comparison) and rule.excludes(metric.parity):
        yield warning(
            f"{key}: {_title(rule)} is broken by a group that is treated equally, which scores {metric.parity}; "
            "swap min and max, or write a share as 0.8 and not 80"
        )


def _warn_of_withheld_groups(key: str, evaluation: Evaluation, rule: Rule, attribute: str) -> Iterator[Note]:
    """Yields a warning if the rule cannot judge some of the attribute's groups, with advice on the commonest reason."""
    verdicts = [v for v in evaluation.verdicts if v.rule == rule and v.table.scope.attribute == attribute]
    groups = sorted({f'"{group}"' for verdict in verdicts for group, _ in withheld_groups(verdict)})
    if not groups:
        return
    segments = {verdict.table.scope.segment for verdict in verdicts if any(withheld_groups(verdict))} - {""}
    where = f", in {count_with_noun(len(segments), 'segment')}" if segments else ""
    name = attribute or "feature"
    advice = advice_on(commonest_reason(verdicts))
    yield warning(f"{key}: {_title(rule)} is not judged for {join_with_and(groups)} of {name}{where}. {advice}")


def _title(rule: Rule) -> str:
    """Returns the rule in words, such as "disparate_impact at least 0.8 over 30d"."""
    of_class = f" of class {rule.class_}" if rule.class_ else ""
    return f"{rule.metric}{of_class} {limits_in_words(rule.min, rule.max)} over {rule.window}"

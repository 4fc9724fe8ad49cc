"""Notes on a model's traffic: how many predictions it has, in which groups, and which rules they let us judge."""

from collections import Counter
from collections.abc import Iterator

from exporter.alarms.evaluation import Evaluation
from exporter.alarms.rules import Rule
from exporter.alarms.unjudged_rules import advice_on, commonest_reason, unjudged_rules, withheld_groups
from exporter.check.notes import Note, count_with_noun, error, fact, join_with_and, warning
from exporter.config.resolve import ResolvedModel
from exporter.core.counts import ABSENT_POSITIVE, NEGATIVE, POSITIVE, TOTAL, Aggregation, AggregationKind, Cell, Counts
from exporter.core.errors import suggest
from exporter.core.values import AMBIGUOUS_GROUP, MISSING
from exporter.metrics.catalogue import CATALOGUE
from exporter.metrics.measure import UNUSABLE_REASONS
from exporter.metrics.metric_kinds import Comparison
from exporter.metrics.spec import AttributeSpec

# Labels are suspected of being reversed only with this many outcomes for each prediction, and this wide a gap.
_MIN_OUTCOMES = 100
_REVERSED_GAP = 0.1


def describe_traffic(resolved: ResolvedModel, counts: Counts, evaluation: Evaluation) -> Iterator[Note]:
    """Yields the notes on the predictions, outcomes and groups of the longest window."""
    key, window = f"models.{resolved.name}", evaluation.windows[-1]
    recent = _rows_by_cell(counts, TOTAL, window.recent)
    matured = _rows_by_cell(counts, TOTAL, window.matured)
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
    whole_span = (window.matured[0], window.recent[1])
    for attribute in resolved.spec.attributes:
        aggregation = Aggregation(AggregationKind.OUTCOMES, attribute.name)
        groups = Counter[str]()
        for cell, rows in _rows_by_cell(counts, aggregation, whole_span).items():
            groups[cell.group] += rows
        if groups:
            yield from _describe_groups(resolved, attribute, groups)
        yield from _describe_non_answers(evaluation, attribute.name)


def _rows_by_cell(counts: Counts, aggregation: Aggregation, span: tuple[int, int]) -> Counter[Cell]:
    """Counts the rows of each cell of an aggregation over a span of buckets, summed over all segments."""
    rows = Counter[Cell]()
    for (candidate, _segment), bucket_counts in counts.by_aggregation.items():
        if candidate == aggregation:
            totals = bucket_counts.total(*span)[:, 0].tolist()  # the first measure is the number of rows
            for cell, total in zip(bucket_counts.cells, totals, strict=True):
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


def _describe_groups(resolved: ResolvedModel, attribute: AttributeSpec, groups: Counter[str]) -> Iterator[Note]:
    """Yields the shares of an attribute's groups, and a note for each group in the config that never occurs.

    The name of a group with fewer than `min_group_size` rows could identify someone, so it is counted and not shown.
    """
    name, reference = attribute.name, attribute.reference
    total, min_size = groups.total(), resolved.spec.min_group_size
    common = [group for group, rows in groups.most_common() if rows >= min_size or group == MISSING]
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
    unjudged = {(entry.rule, entry.attribute): entry.advice for entry in unjudged_rules(evaluation)}
    for rule in evaluation.rules:
        judged = []
        warnings = list(_warn_if_parity_breaks(key, rule))
        for attribute in rule.attributes:
            name = attribute or "feature"
            if advice := unjudged.get((rule, attribute)):
                warnings.append(
                    warning(f"{key}: with this traffic, {_title(rule)} is never judged by {name}. {advice}")
                )
            else:
                judged.append(name)
                warnings += _warn_of_withheld_groups(key, evaluation, rule, attribute)
        if judged:
            yield fact(f"The rule {_title(rule)} is judged by {join_with_and(judged)}.")
        yield from warnings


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
    limits = [f"at least {limit:g}" if side == "min" else f"at most {limit:g}" for side, limit in rule.limits.items()]
    return f"{rule.metric}{of_class} {' and '.join(limits)} over {rule.window}"

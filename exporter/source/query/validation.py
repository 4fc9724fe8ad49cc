"""Checks counts against the config: for too many groups, segments or series, and for lists and rates that are wrong."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple, Protocol

from exporter.config.model import ModelConfig
from exporter.core.counts import (
    ABSENT_NEGATIVE,
    DUPLICATE,
    NEGATIVE,
    NO_RATE,
    POSITIVE,
    TOTAL,
    UNLISTED,
    Aggregation,
    AggregationKind,
    Cell,
    CountsByAggregation,
    CountsKey,
    classes_in,
)
from exporter.core.errors import ConfigError
from exporter.core.values import MISSING, normalise
from exporter.source.query.selection import Selection
from exporter.source.schema.expressions import CodedColumn, CodedSpellings
from exporter.source.schema.source_schema import MAX_VERSIONS, SourceSchema

MAX_SERIES = 50_000  # of one gauge, for one model
# Groups × strata and groups × versions, for one attribute. The statistics hold an array of that size for every span.
MAX_COMBINATIONS = {AggregationKind.STRATA: 10_000, AggregationKind.VERSIONS: 100_000}
# A list that was left to its default may match nothing, as long as no more than this share of values is unlisted.
_TOLERATED_UNLISTED = 0.1
_VALUES_SHOWN = 8
# Beyond this share of rows, and this number, repeats of an id are not deliveries of one prediction.
_MAX_DUPLICATE_SHARE = 0.9
_ENOUGH_DUPLICATES = 2000


# Too many values


class _HasCells(Protocol):
    """Bucket counts, or counts that are still being collected."""

    @property
    def cells(self) -> Collection[Cell]: ...


def aggregations_over_limit(schema: SourceSchema, by_aggregation: Mapping[CountsKey, _HasCells]) -> set[Aggregation]:
    """Returns the aggregations that have too many values over all the counts, although no one statement met that many.

    Too many segments, or too many series for a gauge, are an error.
    """
    model = schema.model
    if len({segment for _, segment in by_aggregation} - {MISSING}) > model.max_segments:
        raise too_many_segments(schema)

    groups: dict[Aggregation, set[str]] = defaultdict(set)
    levels: dict[Aggregation, set[str | int]] = defaultdict(set)
    group_counts = {}  # by attribute and segment
    for (aggregation, segment), counts in by_aggregation.items():
        names = {cell.group for cell in counts.cells}
        groups[aggregation] |= names
        levels[aggregation].update([cell.level for cell in counts.cells])
        if aggregation.kind is AggregationKind.OUTCOMES and aggregation.attribute:
            group_counts[aggregation.attribute, segment] = len(names)

    withheld = {
        aggregation.attribute for aggregation, names in groups.items() if len(names - {MISSING, ""}) > model.max_groups
    }
    withheld |= {name for name, attributes in model.groupings.items() if withheld.intersection(attributes)}

    # A group has one series, and in a multiclass model another for each class.
    series_per_group = {
        segment: 1 + len(classes_in(counts.cells))
        for (aggregation, segment), counts in by_aggregation.items()
        if aggregation == TOTAL
    }
    series = sum(
        count * series_per_group.get(segment, 1)
        for (attribute, segment), count in group_counts.items()
        if attribute not in withheld
    )
    if series * len(model.windows) > MAX_SERIES:
        raise ConfigError(
            f"{schema.key}: {len(model.windows)} windows of {series:,} groups, over all attributes, segments and "
            f"classes, are past the limit of {MAX_SERIES:,} series a gauge; merge groups, or split the model with where"
        )

    def has_too_many_levels(aggregation: Aggregation) -> bool:
        most = {AggregationKind.VERSIONS: MAX_VERSIONS, AggregationKind.STRATA: model.max_groups}.get(aggregation.kind)
        number = len(levels[aggregation] - {MISSING})
        combinations = number * len(groups[aggregation] - {MISSING})
        return most is not None and (number > most or combinations > MAX_COMBINATIONS[aggregation.kind])

    return {each for each in levels if each.attribute in withheld or has_too_many_levels(each)}


def too_many_segments(schema: SourceSchema) -> ConfigError:
    return ConfigError(
        f"{schema.key}.split_by: has more than {schema.model.max_segments} values; "
        "raise max_segments, or narrow the rows with where"
    )


def describe_too_many_values(model_name: str, model: ModelConfig, too_many_values: frozenset[Aggregation]) -> list[str]:
    """Returns one message for each column with too many values. None of the values is named."""
    key = f"models.{model_name}"
    messages = []

    withheld = {
        aggregation.attribute for aggregation in too_many_values if aggregation.kind is AggregationKind.OUTCOMES
    }
    fault = f"has more than {model.max_groups} groups and is withheld; merge them with bins or map, or raise max_groups"
    for name, attributes in model.groupings.items():
        if name not in withheld:
            continue
        if len(attributes) == 1:
            messages.append(f"{key}.attributes.{name}: {fault}")
        elif withheld.isdisjoint(attributes):  # otherwise the message about the attribute covers its intersection
            messages.append(f"{key}.intersections: {name} {fault}")

    other_columns = {
        (aggregation.kind, aggregation.feature)
        for aggregation in too_many_values
        if aggregation.attribute not in withheld
    }
    consequence = "so its metrics are withheld; merge them with {sql: ...}"
    for kind, feature in sorted(other_columns):
        combined = f"or more than {MAX_COMBINATIONS.get(kind, 0):,} combinations with an attribute's groups"
        if feature:
            messages.append(f"{key}.features.{feature}: has too many values, {consequence}")
        elif kind is AggregationKind.VERSIONS:
            messages.append(
                f"{key}.predictions.version: has more than {MAX_VERSIONS} values, {combined}, {consequence}"
            )
        elif kind is AggregationKind.STRATA:
            messages.append(
                f"{key}.control: has more than max_groups ({model.max_groups}) values, {combined}, {consequence}"
            )
    return messages


# Lists of values, and sample rates


class _ValueList(NamedTuple):
    """One of the config's lists of values, such as `predictions.positive`."""

    code: int  # the code that its values are given
    key: str
    written: object  # the list as the config has it; nothing if it is left to the default


def verify_values_and_rates(schema: SourceSchema, by_aggregation: CountsByAggregation, start: int, stop: int) -> None:
    """Refuses a list of values that matches nothing while unlisted values occur, and rates or ids that cannot be right.

    The counts are those of the predictions from `start` up to `stop`.
    """
    predictions, outcomes, decisions = _rows_by_code(by_aggregation)
    _verify_sample_rates(schema, predictions)
    if predictions[DUPLICATE] > max(_ENOUGH_DUPLICATES, _MAX_DUPLICATE_SHARE * predictions.total()):
        raise ConfigError(
            f"{schema.key}.predictions.id: {predictions[DUPLICATE]:,} of {predictions.total():,.0f} rows repeat an id, "
            "so it does not name one prediction; if it names a person, write it as predictions.person too"
        )

    span = (start, stop)
    prediction_lists = [
        _ValueList(POSITIVE, "positive", schema.model.predictions.positive),
        _ValueList(NEGATIVE, "negative", schema.model.predictions.negative),
    ]
    _verify_column(schema, span, "predictions", schema.prediction, predictions, prediction_lists)
    if not decisions[POSITIVE] + decisions[NEGATIVE]:
        _verify_column(schema, span, "predictions", schema.decision, decisions, prediction_lists)
    if schema.model.outcomes:
        outcome_lists = [
            _ValueList(schema.favorable_code, "favorable", schema.model.outcomes.favorable),
            _ValueList(1 - schema.favorable_code, "unfavorable", schema.model.outcomes.unfavorable),
        ]
        _verify_column(schema, span, "outcomes", schema.label, outcomes, outcome_lists)


def _rows_by_code(
    by_aggregation: CountsByAggregation,
) -> tuple[Counter[str | int], Counter[str | int], Counter[str | int]]:
    """Counts everyone's rows by their prediction, by their outcome, and by their decision."""
    predictions, outcomes, decisions = Counter[str | int](), Counter[str | int](), Counter[str | int]()
    for (aggregation, _), counts in by_aggregation.items():
        if aggregation.attribute:
            continue
        for cell, rows in counts.rows_by_cell().items():
            if aggregation == TOTAL:
                outcome = cell.outcome
                if isinstance(outcome, int) and outcome >= 0:
                    outcome %= ABSENT_NEGATIVE  # an outcome that is implied by its absence counts as a stored one
                predictions[cell.prediction] += rows
                outcomes[outcome] += rows
            else:
                decisions[cell.level] += rows
    return predictions, outcomes, decisions


def _verify_sample_rates(schema: SourceSchema, predictions: Counter[str | int]) -> None:
    key = f"{schema.key}.predictions.sample_rate"
    if predictions[NO_RATE] > predictions.total() / 2:
        raise ConfigError(f"{key}: most rates are NULL, or not above 0 and at most 1; one row in ten is 0.1")
    rates = schema.model.predictions.sample_rate
    if not isinstance(rates, dict):
        return
    # A rate without a class, beside a class without a rate, is likely to be misspelled.
    classes = {name for name in predictions if isinstance(name, str)}
    unmatched = set(rates) - classes
    if unmatched and classes - set(rates):
        raise ConfigError(f'{key}: no prediction is "{min(unmatched)}"; the classes are {", ".join(sorted(classes))}')


def _verify_column(
    schema: SourceSchema,
    span: tuple[int, int],
    section: str,
    coded: CodedColumn | None,
    rows: Counter[str | int],
    lists: list[_ValueList],
) -> None:
    """Refuses a column with unlisted values if one of its lists matches nothing, or if it holds no usable number."""
    unlisted = rows[UNLISTED]
    if not unlisted:
        return
    usable = rows[POSITIVE] + rows[NEGATIVE]
    if not isinstance(coded, CodedSpellings):
        if not usable:
            raise ConfigError(f"{schema.key}.{section}: no value is a number; convert them with {{sql: ...}}")
        return
    many_unlisted = unlisted > _TOLERATED_UNLISTED * (unlisted + usable)
    for value_list in lists:
        if not rows[value_list.code] and (value_list.written or many_unlisted):
            name = coded.column.name or coded.column.key
            keys = " or ".join(each.key for each in lists)
            raise ConfigError(
                f"{schema.key}.{section}.{value_list.key}: matches no value of {name}, "
                f"whose commonest values are {_commonest_values(schema, span, coded)}; list each under {keys}"
            )


def _commonest_values(schema: SourceSchema, span: tuple[int, int], coded: CodedSpellings) -> str:
    """Returns the commonest values of a column with their counts, in words for a message."""
    assert schema.time is not None
    table = next(table for table, column in schema.spelled_columns() if column is coded)
    values = Selection(schema, schema.time, *span).select_from(table, f"{coded.stored} AS v")
    sql = schema.commonest(f"({values}) r WHERE v IS NOT NULL", _VALUES_SHOWN)
    commonest = table.database.rows(sql, coded.column.key)
    return ", ".join(f'"{normalise(value)[:40]}" ({rows:,})' for value, rows in commonest)

"""Limits on how many groups, segments and series the counts may hold.

Lists and sample rates that the counts show to be wrong.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import Protocol

from exporter.config.model import Model
from exporter.core.counts import (
    ABSENT_NEGATIVE,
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

_Sides = dict[int, tuple[str, object]]  # by code: the list's key, and the list as written
_IMPLIED_STRAYS = 0.1  # where no list was written, a few stray values beside one side alone are no fault


class _HasCells(Protocol):
    @property
    def cells(self) -> Collection[Cell]: ...


def too_many_segments(schema: SourceSchema) -> ConfigError:
    return ConfigError(
        f"{schema.key}.split_by: has more than {schema.model.max_segments} values; "
        "raise max_segments, or narrow the rows with where"
    )


def with_too_many_values(schema: SourceSchema, by_aggregation: Mapping[CountsKey, _HasCells]) -> set[Aggregation]:
    """Those with too many values over all the counts, although no one statement met that many."""
    model = schema.model
    if len({segment for _, segment in by_aggregation} - {MISSING}) > model.max_segments:
        raise too_many_segments(schema)
    groups: dict[Aggregation, set[str]] = defaultdict(set)
    levels: dict[Aggregation, set[str | int]] = defaultdict(set)
    sizes = {}
    for (aggregation, segment), bucket_counts in by_aggregation.items():
        names = {cell.group for cell in bucket_counts.cells}
        groups[aggregation] |= names
        levels[aggregation].update([cell.level for cell in bucket_counts.cells])
        if aggregation.kind is AggregationKind.OUTCOMES and aggregation.attribute:
            sizes[aggregation.attribute, segment] = len(names)
    over = {
        aggregation.attribute for aggregation, names in groups.items() if len(names - {MISSING, ""}) > model.max_groups
    }
    over |= {name for name, parts in model.groupings.items() if over.intersection(parts)}
    counts_by_attribute = {
        segment: 1 + len(classes_in(bucket_counts.cells))
        for (aggregation, segment), bucket_counts in by_aggregation.items()
        if aggregation == TOTAL
    }
    served = sum(
        size * counts_by_attribute.get(segment, 1) for (name, segment), size in sizes.items() if name not in over
    )
    if served * len(model.windows) > MAX_SERIES:
        raise ConfigError(
            f"{schema.key}: {len(model.windows)} windows of {served:,} groups, over all attributes, segments and "
            f"classes, are past the limit of {MAX_SERIES:,} series a gauge; merge groups, or split the model with where"
        )
    caps = {AggregationKind.VERSIONS: MAX_VERSIONS, AggregationKind.STRATA: model.max_groups}
    return {t for t in groups if t.attribute in over or len(levels[t] - {MISSING}) > caps.get(t.kind, float("inf"))}


def describe_too_many_values(model_name: str, model: Model, too_many_values: frozenset[Aggregation]) -> list[str]:
    """One message for each column with too many values. None of the values is named."""
    key = f"models.{model_name}"
    whole = {aggregation.attribute for aggregation in too_many_values if aggregation.kind is AggregationKind.OUTCOMES}
    messages = [
        f"{key}.{'attributes.' if len(parts) == 1 else 'intersections: '}{name}{':' * (len(parts) == 1)} has more "
        f"than {model.max_groups} groups and is withheld; merge them with bins or map, or raise max_groups"
        for name, parts in model.groupings.items()
        if name in whole and (len(parts) == 1 or not whole.intersection(parts))
    ]
    own = {
        (aggregation.kind, aggregation.feature) for aggregation in too_many_values if aggregation.attribute not in whole
    }
    places = {
        AggregationKind.VERSIONS: f"predictions.version: has more than {MAX_VERSIONS} values",
        AggregationKind.STRATA: f"control: has more than max_groups ({model.max_groups}) values",
    }
    for kind, feature in sorted(own):
        if place := (f"features.{feature}: has too many values" if feature else places.get(kind)):
            messages.append(f"{key}.{place}, so its metrics are withheld; merge them with {{sql: ...}}")
    return messages


def verify_lists(schema: SourceSchema, by_aggregation: CountsByAggregation, start: int, stop: int) -> None:
    """Refuse a list that matches nothing while unlisted values occur."""
    predictions, outcomes, decisions = Counter[str | int](), Counter[str | int](), Counter[str | int]()
    for (aggregation, _), bucket_counts in by_aggregation.items():
        if not aggregation.attribute:
            for cell, rows in zip(
                bucket_counts.cells, bucket_counts.total(-(2**62), 2**62)[:, 0].tolist(), strict=True
            ):
                if aggregation == TOTAL:
                    predictions[cell.prediction] += int(rows)
                    known = isinstance(cell.outcome, int) and cell.outcome >= 0
                    outcomes[int(cell.outcome) % ABSENT_NEGATIVE if known else cell.outcome] += int(rows)
                else:
                    decisions[cell.level] += int(rows)
    written, labels = schema.model.predictions, schema.model.outcomes
    sides: _Sides = {POSITIVE: ("positive", written.positive), NEGATIVE: ("negative", written.negative)}
    check = _Lists(schema, start, stop)
    _verify_rates(schema, predictions)
    check.one("predictions", schema.prediction, predictions, sides)
    if not decisions[POSITIVE] + decisions[NEGATIVE]:
        check.one("predictions", schema.decision, decisions, sides)
    if labels:
        good = schema.favorable_code
        lists: _Sides = {good: ("favorable", labels.favorable), 1 - good: ("unfavorable", labels.unfavorable)}
        check.one("outcomes", schema.label, outcomes, lists)


def _verify_rates(schema: SourceSchema, predictions: Counter[str | int]) -> None:
    key, rates = f"{schema.key}.predictions.sample_rate", schema.model.predictions.sample_rate
    if predictions[NO_RATE] > predictions.total() / 2:
        raise ConfigError(f"{key}: most rates are NULL, or not above 0 and at most 1; one row in ten is 0.1")
    classes = {name for name in predictions if isinstance(name, str)}
    if isinstance(rates, dict) and classes - set(rates) and (unmet := set(rates) - classes):
        raise ConfigError(f'{key}: no prediction is "{min(unmet)}"; the classes are {", ".join(sorted(classes))}')


class _Lists:
    def __init__(self, schema: SourceSchema, start: int, stop: int) -> None:
        self._schema, self._range = schema, (start, stop)

    def one(self, section: str, coder: CodedColumn | None, rows: Counter[str | int], sides: _Sides) -> None:
        schema, strays = self._schema, rows[UNLISTED]
        if not strays:
            return
        usable = rows[POSITIVE] + rows[NEGATIVE]
        if not isinstance(coder, CodedSpellings):
            if not usable:
                raise ConfigError(f"{schema.key}.{section}: no value is a number; convert them with {{sql: ...}}")
            return
        for code, (key, written) in sides.items():
            if not rows[code] and (written or strays > _IMPLIED_STRAYS * (strays + usable)):
                names = " or ".join(name for name, _ in sides.values())
                raise ConfigError(
                    f"{schema.key}.{section}.{key}: matches no value of {coder.column.name or coder.column.key}, "
                    f"whose commonest values are {self._commonest(coder)}; list each under {names}"
                )

    def _commonest(self, words: CodedSpellings) -> str:
        schema = self._schema
        assert schema.time is not None
        table = next(table for table, known in schema.vocabularies() if known is words)
        values = Selection(schema, schema.time, *self._range).of(table, f"{words.stored} AS v")
        found = table.database.rows(schema.commonest(f"({values}) r WHERE v IS NOT NULL", 8), words.column.key)
        return ", ".join(f'"{normalise(value)[:40]}" ({rows:,})' for value, rows in found)

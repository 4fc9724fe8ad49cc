"""Simulated counts, and the product's view of them as time passes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from exporter.alarms.episodes import Alarms
from exporter.alarms.evaluation import Evaluation, assess, evaluate
from exporter.analysis.backfill import counts_held_at
from exporter.config.model import ModelConfig
from exporter.config.resolve import ResolvedModel, resolve_model
from exporter.core.counts import (
    NEGATIVE,
    POSITIVE,
    TOTAL,
    Aggregation,
    AggregationKind,
    BucketCounts,
    Cell,
    Counts,
    Floats,
    bucket_counts_from_entries,
)
from exporter.core.durations import HOUR
from exporter.metrics.spec import Window

MONTH = 720  # hours
OUTCOMES = {"label": "label", "favorable": [1], "matures_after": "0s"}
BY_GROUP = Aggregation(AggregationKind.OUTCOMES, "g")

Cells = Mapping[Cell, Floats]  # [bucket] of rows, or [bucket, measure]


def configured(predictions: Mapping[str, Any] | None = None, **keys: Any) -> ResolvedModel:
    """Returns a model with one attribute, `g`, and the product's defaults for whatever is not given."""
    columns = {"table": "predictions", "time": "ts", "prediction": "pred", **(predictions or {})}
    given = {"favorable": "positive", "predictions": columns, "attributes": {"g": {}}, **keys}
    return resolve_model("model", ModelConfig.model_validate(given))


def bucket_counts_of(cells: Cells) -> BucketCounts:
    values = np.stack([np.reshape(series, (len(series), -1)) for series in cells.values()], axis=1, dtype=float)
    bucket, cell = np.nonzero(values[..., 0])
    return bucket_counts_from_entries(list(cells), bucket, cell, values[bucket, cell])


def counts_of(cells: Cells, width: int = HOUR, segment: str = "") -> Counts:
    """Returns counts from bucket 0 on, with every bucket closed."""
    everyone: dict[Cell, Floats] = {}
    for cell, series in cells.items():
        everyone[cell._replace(group="")] = everyone.get(cell._replace(group=""), 0) + series
    by_aggregation = {(TOTAL, segment): bucket_counts_of(everyone), (BY_GROUP, segment): bucket_counts_of(cells)}
    closed = len(next(iter(cells.values())))
    return Counts(
        width,
        {key: bucket_counts for key, bucket_counts in by_aggregation.items() if bucket_counts.cells},
        closed=closed,
    )


def group_name(index: int) -> str:
    return f"g{index:02}"


def yes_no(favored: Floats, total: Floats) -> dict[Cell, Floats]:
    """Returns the counts of yes/no predictions from arrays by [bucket, group]."""
    return {
        Cell(group_name(group), prediction=prediction): rows[:, group]
        for group in range(total.shape[1])
        for prediction, rows in ((POSITIVE, favored), (NEGATIVE, total - favored))
    }


@dataclass(frozen=True)
class Traffic:
    """Traffic is Poisson arrivals that follow the time of day. Group 0 is the smallest, and the others are equal."""

    groups: int = 2
    smallest: float = 0.1
    per_day: float = 2000

    def expected(self, hours: int) -> Floats:
        """Returns the arrivals by [hour, group]."""
        smallest = min(self.smallest, 1 / self.groups)
        shares = np.array([smallest] + [(1 - smallest) / (self.groups - 1)] * (self.groups - 1))
        return np.outer(1 + 0.8 * np.sin(2 * np.pi * np.arange(hours) / 24), shares * self.per_day / 24)


def favorable_rates(ratio: Floats, groups: int, reference: float = 0.4) -> Floats:
    """Returns the rates by [hour, group], with group 0 at `ratio` times the rate of all the others."""
    return reference * np.column_stack([ratio] + [np.ones(len(ratio))] * (groups - 1))


def draw(rng: np.random.Generator, expected: Floats, rates: Floats) -> tuple[Floats, Floats]:
    """Returns the numbers of favorable and of all predictions."""
    total = rng.poisson(expected)
    return rng.binomial(total, rates), total


def watch(counts: Counts, model: ResolvedModel, looks: Iterable[int]) -> Iterator[tuple[int, Evaluation, Alarms]]:
    """Evaluates as each of these buckets opens, carrying the alarms along."""
    alarms = Alarms()
    for look in looks:
        now = look * counts.width
        evaluation, alarms = evaluate(counts_held_at(counts, model, now), model.spec, model.rules, alarms, now)
        yield look, evaluation, alarms


def reporting_all(model: ResolvedModel) -> ResolvedModel:
    """Returns the model with every metric that it can have, and with rare groups by name, as in `audit`."""
    return replace(model, spec=replace(model.spec, in_full=True))


def assessed(counts: Counts, model: ResolvedModel) -> Evaluation:
    """Returns the evaluation of all the counts as one window."""
    span = (0, counts.closed)
    return assess(counts, model.spec, model.rules, [Window(model.model.longest_window.name, span, span)], 0)

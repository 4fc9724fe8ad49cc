"""Recognises, from counts alone, a log in which the same people are scored again and again: a panel.

Between one round of scoring and the next, independent rows would change by chance in two ways: in each group's share
of the rows, and in each group's rate. In a panel both change far less. Either sign alone is not enough, since a batch
may have a fixed size for each group, and a rate may be steady by chance.
"""

from dataclasses import replace
from math import sqrt

import numpy as np

from exporter.core.counts import (
    POSITIVE,
    AggregationKind,
    BucketCounts,
    Cell,
    Counts,
    Floats,
    Measure,
    PeopleCounts,
    bucket_counts_from_entries,
)
from exporter.core.durations import DAY, HOUR
from exporter.metrics.intervals import z_score
from exporter.metrics.spec import ModelSpec, Requirement

# Each cycle is a period in seconds, and how many periods pass before a person's turn comes again.
_CYCLES = ((HOUR, 1), (DAY, 1), (DAY, 7))
_MAX_PERIODS = 240
_MIN_PEOPLE = 200  # in one cycle; fewer rows are too coarse to show either sign
_MIN_VARIANCE = 1  # of a count in one period, below which its changes are too coarse to weigh

# Nearly nothing but a panel has steady shares, so the rates need only bear that out.
_SHARES_TAIL = 0.001
_RATES_TAIL = 0.1

# A squared change counts for no more than this many variances, so that one real step does not hide a panel.
_CAP = 4
_MEAN_WITH_CAP = 0.92  # of a chi-square variable with one degree of freedom
_FREEDOM_PER_CHANGE = 0.95  # the cap narrows the spread, and the overlap of successive changes widens it again


def inferred_people(counts: Counts, spec: ModelSpec) -> PeopleCounts | None:
    """Returns the people of each segment that looks like a panel, or None if none does.

    They are the rows of one cycle, and each person's rows are taken to be all alike.
    """
    by_group = {key: each for key, each in counts.by_aggregation.items() if key[0].kind is AggregationKind.OUTCOMES}
    cycles: dict[str, tuple[int, int]] = {}
    for (aggregation, segment), bucket_counts in by_group.items():
        if aggregation.attribute and (cycle := _shortest_cycle(bucket_counts, counts, spec)):
            cycles[segment] = min(cycle, cycles.get(segment, cycle))
    people = {key: _one_cycle(each, counts, *cycles[key[1]]) for key, each in by_group.items() if key[1] in cycles}
    return PeopleCounts(0, people, recent=(0,), matured=(0,), inferred=True) if people else None


def _shortest_cycle(bucket_counts: BucketCounts, counts: Counts, spec: ModelSpec) -> tuple[int, int] | None:
    """Returns the period in buckets and the lag in periods at which one attribute's counts repeat, if they do."""
    for step, lag in dict.fromkeys((max(1, seconds // counts.width), lag) for seconds, lag in _CYCLES):
        rows, total, squares = _by_period(bucket_counts, counts.closed, step, spec)
        if lag == 1:  # the job may skip nights or weekends
            rows, total, squares = (each[rows.any(axis=1)] for each in (rows, total, squares))
        is_large_enough = len(rows) > lag and rows.sum() / len(rows) * lag >= _MIN_PEOPLE
        if is_large_enough and _has_steady_shares(rows, lag) and _has_steady_rates(rows, total, squares, lag):
            return step, lag
    return None


def _by_period(bucket_counts: BucketCounts, closed: int, step: int, spec: ModelSpec) -> tuple[Floats, Floats, Floats]:
    """Returns the rows, and Σ x and Σ x² of a number x that the model predicts, by [complete period, group]."""
    stop = closed // step * step
    start = max(-(-int(bucket_counts.bucket[0]) // step) * step, stop - _MAX_PERIODS * step)
    sums = bucket_counts.series(start, stop, step)
    names = [cell.group for cell in bucket_counts.cells]
    in_group = np.equal.outer(names, sorted(set(names))).astype(float)
    rows = sums[..., 0] @ in_group
    if Requirement.REGRESSION in spec.provides and Measure.WEIGHT not in spec.measures:
        total, squares = (
            sums[..., each.index_in(spec.measures)] @ in_group for each in (Measure.SCORE, Measure.SCORE_2)
        )
        return rows, total, squares
    commonest = bucket_counts.cells[int(bucket_counts.rows.argmax())].prediction if spec.multiclass else POSITIVE
    hits = (sums[..., 0] * [cell.prediction == commonest for cell in bucket_counts.cells]) @ in_group
    return rows, hits, hits


@np.errstate(all="ignore")
def _has_steady_shares(rows: Floats, lag: int) -> bool:
    everyone = rows.sum(axis=1, keepdims=True)
    share = rows.sum(axis=0) / rows.sum()
    variance = np.where(everyone * share * (1 - share) >= _MIN_VARIANCE, share * (1 - share) / everyone, np.nan)
    return _is_too_steady(_changes(rows / everyone, lag) ** 2 / (variance[lag:] + variance[:-lag]), _SHARES_TAIL)


@np.errstate(all="ignore")
def _has_steady_rates(rows: Floats, total: Floats, squares: Floats, lag: int) -> bool:
    """Tests each group's change against that of everyone, since a new model or a season moves all groups alike."""
    per_row = squares.sum(axis=0) / rows.sum(axis=0) - (total.sum(axis=0) / rows.sum(axis=0)) ** 2
    is_yes_or_no = np.array_equal(total, squares)
    is_fine_enough = rows * per_row >= _MIN_VARIANCE if is_yes_or_no else (rows > 0) & (per_row > 0)
    variance = np.where(is_fine_enough, per_row / rows, np.nan)
    change, variance = _changes(total / rows, lag), variance[lag:] + variance[:-lag]
    precision = np.nansum(1 / variance, axis=1, keepdims=True)
    common = np.nansum(change / variance, axis=1, keepdims=True) / precision
    left = variance - 1 / precision
    return _is_too_steady((change - common) ** 2 / np.where(left > 1e-9 * variance, left, np.nan), _RATES_TAIL)


def _changes(series: Floats, lag: int) -> Floats:
    return series[lag:] - series[:-lag]


def _is_too_steady(squared_changes: Floats, tail: float) -> bool:
    """Returns whether squared changes by [period, group], in variances, are significantly less than chance gives.

    The test is Wilson and Hilferty's form of the chi-square test. One group of each period follows from the others.
    """
    known = np.isfinite(squared_changes)
    freedom = _FREEDOM_PER_CHANGE * np.maximum(0, known.sum(axis=1) - 1).sum()
    if freedom < 1:
        return False
    ratio = np.minimum(squared_changes[known], _CAP).mean() / _MEAN_WITH_CAP
    spread = 2 / (9 * freedom)
    return bool(np.cbrt(ratio) < 1 - spread - z_score(tail) * sqrt(spread))


def _one_cycle(bucket_counts: BucketCounts, counts: Counts, step: int, lag: int) -> BucketCounts:
    """Returns each group's mean rows in one cycle, as the sums of so many people with one row each."""
    names, group_of_cell = np.unique([cell.group for cell in bucket_counts.cells], return_inverse=True)
    group, period = group_of_cell[bucket_counts.cell], bucket_counts.bucket // step
    closed = period < max(counts.closed // step, period[0] + 1)
    # Only the periods in which a group has rows count, so that one that is new or gone is not made smaller.
    present = np.unique(np.column_stack([group, period // lag])[closed], axis=0)
    cycles = np.bincount(present[:, 0], minlength=len(names))
    rows = np.bincount(group, bucket_counts.values[:, 0] * (closed | (cycles == 0)[group]), len(names))
    people = np.ceil(rows / np.maximum(1, cycles))
    # Σ nᵢ, the number of people and Σ nᵢ² are then equal. The sums of positive rows are not known, and are left at 0.
    values = np.column_stack([people, people, people, np.zeros((len(people), 3))])
    cells = [Cell(name) for name in names.tolist()]
    return bucket_counts_from_entries(cells, np.zeros(len(cells), dtype=int), np.arange(len(cells)), values)


def with_inferred_people(counts: Counts, spec: ModelSpec) -> Counts:
    """Returns the counts with the people that they betray, unless the config says who is who, or that none repeats."""
    return replace(counts, people=inferred_people(counts, spec)) if spec.may_hide_repeats else counts

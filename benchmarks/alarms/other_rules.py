"""False alarms of rules on other metrics, for a model exactly at the limit, and what they do catch."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from math import sqrt

import numpy as np
from numpy.random import Generator

from benchmarks.alarms.looks import first_breach
from benchmarks.alarms.report import Section, runs, share
from benchmarks.alarms.world import (
    MONTH,
    OUTCOMES,
    Traffic,
    bucket_counts_of,
    configured,
    counts_of,
    draw,
    group_name,
    yes_no,
)
from exporter.config.resolve import ResolvedModel
from exporter.core.counts import NEGATIVE, POSITIVE, Aggregation, AggregationKind, Cell, Counts, Floats

GRID = [Traffic(*values) for values in product((2, 5), (0.02, 0.4), (200, 2000))]
HOURS = 2 * MONTH
LOOKS = range(1, HOURS + 1)  # from a cold start, so 60 days

# Each has mean 0 and variance 1, and is given with its mean absolute value.
Noise = Callable[[Generator, int], Floats]
NOISES: dict[str, tuple[Noise, float]] = {
    "normal": (lambda rng, size: rng.normal(size=size), sqrt(2 / np.pi)),
    "lognormal": (lambda rng, size: (rng.lognormal(size=size) - sqrt(np.e)) / sqrt(np.e**2 - np.e), 0.584257),
}


def _first_differs(traffic: Traffic, first: float, others: float) -> Floats:
    return np.array([first] + [others] * (traffic.groups - 1))


def favored(rng: Generator, traffic: Traffic, first: float, others: float) -> Counts:
    return counts_of(yes_no(*draw(rng, traffic.expected(HOURS), _first_differs(traffic, first, others))))


def labelled(rng: Generator, traffic: Traffic, gap: float, coverage: float = 1) -> Counts:
    """Group 0's true positive rate is lower by `gap`. `coverage` is that of negative predictions."""
    cells, expected = {}, traffic.expected(HOURS)
    for outcome, rates in ((POSITIVE, _first_differs(traffic, 0.8 - gap, 0.8)), (NEGATIVE, 0.2)):
        for cell, rows in yes_no(*draw(rng, expected / 2, rates)).items():
            known = rng.binomial(rows, coverage if cell.prediction == NEGATIVE else 1)
            cells[cell._replace(outcome=outcome)] = known
            cells[cell] = cells.get(cell, 0) + rows - known
    return counts_of(cells)


def stratified(rng: Generator, traffic: Traffic, ratio: float) -> Counts:
    """There are five strata with rates from 2% to 50%. Group 0 is mostly in the hard ones, at `ratio` in each."""
    cells, everyone = {}, {}
    for stratum, (rate, part) in enumerate(zip((0.02, 0.05, 0.1, 0.3, 0.5), (0.4, 0.3, 0.15, 0.1, 0.05), strict=True)):
        expected = traffic.expected(HOURS) * _first_differs(traffic, part, 0.2)
        for cell, rows in yes_no(*draw(rng, expected, rate * _first_differs(traffic, ratio, 1))).items():
            cells[cell._replace(level=str(stratum))] = rows
            everyone[cell] = everyone.get(cell, 0) + rows
    counts = counts_of(everyone)
    return replace(
        counts,
        by_aggregation=counts.by_aggregation
        | {(Aggregation(AggregationKind.STRATA, "g"), ""): bucket_counts_of(cells)},
    )


def _summed(hour: np.ndarray, terms: list[Floats]) -> Floats:
    return np.column_stack([np.bincount(hour, term, HOURS) for term in terms])


def _hours(rng: Generator, traffic: Traffic) -> dict[str, np.ndarray]:
    """Returns the hour of each prediction, by group."""
    totals = rng.poisson(traffic.expected(HOURS))
    return {group_name(index): np.repeat(np.arange(HOURS), column) for index, column in enumerate(totals.T)}


def errors(rng: Generator, traffic: Traffic, noise: Noise, shift: float = 0, spread: float = 0) -> Counts:
    """In this regression, group 0's errors are lower by `shift`, and their deviation is wider by `spread`."""
    cells = {}
    for index, (group, hour) in enumerate(_hours(rng, traffic).items()):
        error = noise(rng, len(hour))
        error = error * (1 + spread) - shift if index == 0 else error
        square = error * error
        terms = [np.ones(len(hour)), error, square, error, np.abs(error), square, square * square]
        cells[Cell(group, prediction=POSITIVE, outcome=POSITIVE)] = _summed(hour, terms)
    return counts_of(cells)


def scores(rng: Generator, traffic: Traffic, gap: float) -> Counts:
    """The scores are of a rare outcome, and understate it for group 0 by `gap`."""
    cells = {}
    for index, (group, hour) in enumerate(_hours(rng, traffic).items()):
        score = 0.3 * rng.random(len(hour)) ** 4
        positive = rng.random(len(hour)) < score + gap * (index == 0)
        for outcome, among in ((POSITIVE, positive), (NEGATIVE, ~positive)):
            terms = [among, among, among * score, among * score**2]
            cells[Cell(group, prediction=NEGATIVE, outcome=outcome)] = _summed(hour, terms)
    return counts_of(cells)


@dataclass(frozen=True)
class Case:
    model: ResolvedModel
    world: Callable[[Generator, Traffic, float], Counts]  # by how many times the limit the model is off

    def rate(self, rng: Generator, times: float, each: int, grid: list[Traffic] = GRID) -> float:
        worlds = (self.world(rng, traffic, times) for traffic in grid for _ in range(each))
        return share(first_breach(counts, self.model, LOOKS) for counts in worlds)


def _ruled(
    metric: str,
    predictions: dict[str, str] | None = None,
    limit: dict[str, float] | None = None,
    **keys: object,
) -> ResolvedModel:
    return configured(predictions, rules=[{"metric": metric, **(limit or {"max": 0.1})}], **keys)


def _regression_cases(name: str, noise: Noise, absolute: float) -> dict[str, Case]:
    ruled = partial(_ruled, task="regression", outcomes={"label": "label", "matures_after": "0s"})
    shifted = lambda rng, traffic, times: errors(rng, traffic, noise, shift=0.1 * times)  # noqa: E731
    return {
        f"`mean_error` within ±0.1, {name}": Case(ruled("mean_error", limit={"min": -0.1, "max": 0.1}), shifted),
        f"`mean_error_gap` ≤ 0.1, {name}": Case(ruled("mean_error_gap"), shifted),
        f"`mean_absolute_error_gap` ≤ 0.1, {name}": Case(
            ruled("mean_absolute_error_gap"),
            lambda rng, t, times: errors(rng, t, noise, spread=0.1 * times / absolute),
        ),
        f"`root_mean_squared_error_gap` ≤ 0.1, {name}": Case(
            ruled("root_mean_squared_error_gap"),
            lambda rng, t, times: errors(rng, t, noise, spread=0.1 * times),
        ),
    }


CASES = {
    "`unfavorable_rate_ratio` ≤ 1.25, 1% flagged": Case(
        _ruled("unfavorable_rate_ratio", limit={"max": 1.25}, favorable="negative"),
        lambda rng, traffic, times: favored(rng, traffic, 0.01 * 1.25**times, 0.01),
    ),
    "`favorable_rate` ≥ 0.3": Case(
        _ruled("favorable_rate", limit={"min": 0.3}),
        lambda rng, traffic, times: favored(rng, traffic, 0.4 * 0.75**times, 0.4),
    ),
    "`equal_opportunity_gap` ≤ 0.1": Case(
        _ruled("equal_opportunity_gap", outcomes=OUTCOMES),
        lambda rng, t, times: labelled(rng, t, 0.1 * times),
    ),
    "The same, `representative`, 5% of refusals observed": Case(
        _ruled("equal_opportunity_gap", outcomes=OUTCOMES | {"representative": True}),
        lambda rng, traffic, times: labelled(rng, traffic, 0.1 * times, coverage=0.05),
    ),
    "`equalized_odds_gap` ≤ 0.1, with a reference": Case(
        _ruled("equalized_odds_gap", outcomes=OUTCOMES, attributes={"g": {"reference": "g01"}}),
        lambda rng, traffic, times: labelled(rng, traffic, 0.1 * times),
    ),
    "`calibration_gap` ≤ 0.02": Case(
        _ruled("calibration_gap", {"score": "score"}, {"max": 0.02}, outcomes=OUTCOMES),
        lambda rng, traffic, times: scores(rng, traffic, 0.02 * times),
    ),
    **{k: case for name, noise in NOISES.items() for k, case in _regression_cases(name, *noise).items()},
    "`conditional_disparate_impact` ≥ 0.8": Case(
        _ruled("conditional_disparate_impact", limit={"min": 0.8}, control="stratum"),
        lambda rng, traffic, times: stratified(rng, traffic, 0.8**times),
    ),
}


def other_rules(rng: Generator, scale: float) -> Section:
    each, few = runs(25, scale), runs(3, scale)
    rows = [[name, f"{case.rate(rng, 1, each):.1%}", f"{case.rate(rng, 3, few):.0%}"] for name, case in CASES.items()]
    header = [f"At the limit, {each * len(GRID)} runs", f"Three times as far from parity, {few * len(GRID)} runs"]
    return Section("Breaches of other rules in 60 days from a cold start", ["Rule", *header], rows)

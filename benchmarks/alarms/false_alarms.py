"""How often a model that meets its limit is confirmed in breach during 30 days of hourly looks."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
from numpy.random import Generator

from benchmarks.alarms.looks import first_breach
from benchmarks.alarms.report import Section, runs, share
from benchmarks.alarms.world import MONTH, Traffic, configured, counts_of, draw, favorable_rates, yes_no
from exporter.config.resolve import ResolvedModel
from exporter.core.counts import POSITIVE, Counts
from exporter.core.durations import DAY

GRID = [Traffic(*values) for values in product((2, 5, 10), (0.02, 0.1, 0.4), (200, 2000, 20000))]
HOURS = 2 * MONTH  # a month of history, and the month that is watched
PLAIN = configured()
SAMPLED = configured({"sample_rate": {1: 1, 0: 0.1}})
REFERENCED = configured(attributes={"g": {"reference": "g01"}})


def _steady(traffic: Traffic, ratio: float) -> tuple[np.ndarray, np.ndarray]:
    return traffic.expected(HOURS), favorable_rates(np.full(HOURS, ratio), traffic.groups)


def independent(rng: Generator, traffic: Traffic, ratio: float) -> Counts:
    return counts_of(yes_no(*draw(rng, *_steady(traffic, ratio))))


def repeated(rng: Generator, traffic: Traffic, ratio: float) -> Counts:
    """Each person is scored three times within the hour, with the same result."""
    expected, rates = _steady(traffic, ratio)
    return counts_of(yes_no(*(3 * rows for rows in draw(rng, expected / 3, rates))))


def batched(rng: Generator, traffic: Traffic, ratio: float) -> Counts:
    expected, rates = _steady(traffic, ratio)
    at_midnight = (np.arange(HOURS) % 24 == 0)[:, None]
    return counts_of(yes_no(*draw(rng, expected.mean(axis=0) * 24 * at_midnight, rates)))


def daily(rng: Generator, traffic: Traffic, ratio: float) -> Counts:
    hourly = draw(rng, *_steady(traffic, ratio))
    return counts_of(yes_no(*(rows.reshape(-1, 24, traffic.groups).sum(axis=1) for rows in hourly)), DAY)


def seasons(rng: Generator, hours: int) -> tuple[np.ndarray, np.ndarray]:
    """Returns factors by [hour, 1] on traffic and on everyone's favorable rate, for the hour, weekday and chance."""
    hour = np.arange(hours)[:, None]
    shocks = np.repeat(rng.normal(0, 0.05, hours // 24 + 1), 24)[:hours, None]
    rate = 1 + 0.15 * np.sin(2 * np.pi * hour / 24 + 1) + 0.15 * np.sin(2 * np.pi * hour / 168) + shocks
    return np.where(hour // 24 % 7 < 5, 1.2, 0.5), rate


def seasonal(rng: Generator, traffic: Traffic, ratio: float) -> Counts:
    (expected, rates), (volume, rate) = _steady(traffic, ratio), seasons(rng, HOURS)
    return counts_of(yes_no(*draw(rng, expected * volume, rates * rate)))


def sampled(rng: Generator, traffic: Traffic, ratio: float) -> Counts:
    """The log keeps every positive prediction and a tenth of the rest."""
    cells = {}
    for cell, rows in yes_no(*draw(rng, *_steady(traffic, ratio))).items():
        weight = 1 if cell.prediction == POSITIVE else 10
        cells[cell] = np.outer(rng.binomial(rows, 1 / weight), [1, weight, weight**2])
    return counts_of(cells)


World = Callable[[Generator, Traffic, float], Counts]
WARM, COLD = range(MONTH + 1, HOURS + 1), range(1, MONTH + 1)
# Each has its runs for each point of the grid.
CONDITIONS: dict[str, tuple[World, ResolvedModel, range, int]] = {
    "Independent predictions": (independent, PLAIN, WARM, 30),
    "Cold start": (independent, PLAIN, COLD, 12),
    "A configured reference": (independent, REFERENCED, WARM, 12),
    "Three scores a person": (repeated, PLAIN, WARM, 8),
    "One batch a day": (batched, PLAIN, WARM, 12),
    "Seasonality and shared shocks": (seasonal, PLAIN, WARM, 12),
    "A sampled log": (sampled, SAMPLED, WARM, 12),
    "Buckets of a day": (daily, configured(bucket="1d"), range(31, 61), 30),
    "A longest window of a day": (independent, configured(windows=["1d"]), WARM, 12),
}


def false_alarm_rate(rng: Generator, condition: str, ratio: float, each: int, grid: list[Traffic] = GRID) -> float:
    world, model, looks, _ = CONDITIONS[condition]
    simulate = partial(world, rng, ratio=ratio)
    return share(first_breach(simulate(traffic), model, looks) for traffic in grid for _ in range(each))


def false_alarms(rng: Generator, scale: float) -> Section:
    ratios, rows = (1.0, 0.85, 0.8), []
    for condition, (*_, full) in CONDITIONS.items():
        each = runs(full, scale)
        rates = [f"{false_alarm_rate(rng, condition, ratio, each):.1%}" for ratio in ratios]
        rows.append([condition, str(each * len(GRID)), *rates])
    return Section("False alarms in 30 days", ["Condition", "Runs a cell", *(f"Ratio {r}" for r in ratios)], rows)

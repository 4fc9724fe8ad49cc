"""How early `fairness_widening` warns of a slow drift, and how often it warns of none."""

import numpy as np
from numpy.random import Generator

from benchmarks.alarms.false_alarms import HOURS, seasons
from benchmarks.alarms.report import Section, runs, share
from benchmarks.alarms.world import MONTH, Traffic, assessed, configured, counts_of, draw, favorable_rates, yes_no
from exporter.alarms.history import History
from exporter.alarms.trends import widening_towards_limit
from exporter.core.counts import Counts
from exporter.metrics.spec import closed_windows

MODEL = configured()
DAYS = range(1, 30)  # the ramp crosses the limit on day 30


@np.errstate(all="ignore")
def first_warning(counts: Counts, days: range = DAYS) -> int | None:
    """Returns the day of the second month on which a group is first widening. The test changes only at midnight."""
    (verdict,) = assessed(counts, MODEL).verdicts
    for day in days:
        closed = MONTH + 24 * day
        windows = closed_windows(MODEL.spec, counts.width, closed, closed * counts.width)
        if any(widening_towards_limit(History(verdict.table.attribute_counts, windows), verdict).values()):
            return day
    return None


def ramp(rng: Generator, rows_a_day: int) -> Counts:
    ratio = np.interp(np.arange(HOURS), [MONTH, HOURS], [0.95, 0.8])
    return counts_of(yes_no(*draw(rng, Traffic(2, 0.1, 10 * rows_a_day).expected(HOURS), favorable_rates(ratio, 2))))


def steady(rng: Generator, groups: int, *, seasonal: bool = False, mix: bool = False, scores: int = 1) -> Counts:
    """The ratio stays at 0.9. With `mix`, the group's traffic triples over the month while the others' halves."""
    expected, rates = Traffic(groups, 0.1, 20000).expected(HOURS), favorable_rates(np.full(HOURS, 0.9), groups)
    if seasonal:
        volume, rate = seasons(rng, HOURS)
        expected, rates = expected * volume, rates * rate
    if mix:
        shift = np.interp(np.arange(HOURS), [MONTH, HOURS], [0, 1])[:, None]
        expected = expected * (1 + shift * np.where(np.arange(groups) == 0, 2, -0.5))
    return counts_of(yes_no(*(scores * rows for rows in draw(rng, expected / scores, rates))))


def ramps(rng: Generator, scale: float) -> Section:
    count, rows = runs(200, scale), []
    for size in (2000, 800):
        days = [first_warning(ramp(rng, size)) for _ in range(count)]
        median = np.median([day or np.inf for day in days])
        rows.append(
            [
                f"0.95 to 0.8 in 30 days, {size:,} of the group's rows a day",
                str(count),
                f"{share(days):.1%}",
                f"{median:.0f}",
            ]
        )
    for name, groups, options in (
        ("Steady", 2, {}),
        ("Seasonality, shocks and a shift in traffic mix", 2, {"seasonal": True, "mix": True}),
        ("The same, 5 groups", 5, {"seasonal": True, "mix": True}),
        ("Three scores a person", 2, {"scores": 3}),
    ):
        warned = share(first_warning(steady(rng, groups, **options), range(1, 31)) for _ in range(2 * count))
        rows.append([name, str(2 * count), f"{warned:.1%}", ""])
    return Section("Widening", ["Scenario", "Runs", "Warned (of a ramp: before it crosses)", "Median day"], rows)

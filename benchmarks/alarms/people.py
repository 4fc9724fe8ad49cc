"""The same people scored again and again: false alarms, intervals and power, with `person` and without."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from statistics import NormalDist

import numpy as np
from numpy.random import Generator

from benchmarks.alarms.detection import TRAFFIC, history, median_delay
from benchmarks.alarms.looks import first_breach
from benchmarks.alarms.report import Section, runs, share
from benchmarks.alarms.world import (
    BY_GROUP,
    MONTH,
    Traffic,
    assessed,
    bucket_counts_of,
    configured,
    counts_of,
    favorable_rates,
    group_name,
    yes_no,
)
from exporter.alarms.panels import inferred_people
from exporter.analysis.backfill import counts_held_at
from exporter.core.counts import Cell, Counts, Floats, PeopleCounts
from exporter.core.durations import HOUR

NAMED, UNNAMED, NONE_REPEATS = configured({"person": "who"}), configured(), configured({"person": False})
SHARES = {"five groups": (0.6, 0.2, 0.12, 0.06, 0.02), "two groups": (0.7, 0.3)}
HOURS_BETWEEN = {"hourly": 1, "daily": 24, "weekly": 168}
WINDOWS = (24, 168, MONTH)


@dataclass(frozen=True)
class Panel:
    """A panel is people who are all scored at the same moments. Every group but the first is at `ratio` against it."""

    people: int
    every: int  # hours
    turnover: float = 0  # the share of the people who are replaced in a month
    correlation: float = 1  # of one person's scores; the rest of a score is drawn afresh each time
    shares: tuple[float, ...] = SHARES["five groups"]
    rate: float = 0.4
    ratio: float = 0.85

    def rounds(self, rng: Generator, hours: int) -> Iterator[tuple[int, Floats, Floats, Floats]]:
        """Yields each round's hour, which places have a new person, and each place's group and prediction."""
        cut_offs = np.array(
            [NormalDist().inv_cdf(self.rate * (self.ratio if g else 1)) for g in range(len(self.shares))]
        )
        group, own = np.zeros(self.people, dtype=int), np.zeros(self.people)
        is_new = np.ones(self.people, dtype=bool)
        for hour in range(0, hours, self.every):
            group[is_new] = rng.choice(len(self.shares), is_new.sum(), p=self.shares)
            own[is_new] = rng.normal(0, self.correlation**0.5, is_new.sum())
            noise = rng.normal(0, (1 - self.correlation) ** 0.5, self.people) if self.correlation < 1 else 0
            yield hour, is_new, group, own + noise < cut_offs[group]
            is_new = rng.random(self.people) < self.turnover * self.every / MONTH


def simulate(rng: Generator, panel: Panel, hours: int, counted_at: range) -> tuple[Counts, dict[int, PeopleCounts]]:
    """Returns the counts by hour, and the people that the source would count in the windows that end at some hours."""
    groups = len(panel.shares)
    favored, total = np.zeros((2, hours, groups))
    is_new, group, positive = (
        np.zeros((-(-hours // panel.every), panel.people), dtype) for dtype in (bool, np.int8, bool)
    )
    for index, (hour, *arrays) in enumerate(panel.rounds(rng, hours)):
        is_new[index], group[index], positive[index] = arrays
        total[hour] = np.bincount(group[index], minlength=groups)
        favored[hour] = np.bincount(group[index], positive[index], groups)

    # A person is a run of rounds in one place. Running totals give each person's rows in any window.
    place, first = np.nonzero(is_new.T)
    stop = np.where(np.append(place[1:], -1) == place, np.append(first[1:], 0), len(is_new))
    positives_before = np.vstack([np.zeros(panel.people, np.int16), positive.cumsum(axis=0, dtype=np.int16)])

    def people_at(hour: int) -> PeopleCounts:
        sums = np.zeros((groups, len(WINDOWS), 6))
        for window, length in enumerate(WINDOWS):
            low, high = (np.clip(-(-edge // panel.every), first, stop) for edge in (hour - length, hour))
            n, k = (high - low) * 1.0, (positives_before[high, place] - positives_before[low, place]) * 1.0
            for index, term in enumerate((n, n > 0, n * n, k, k * k, k * n)):
                sums[:, window, index] = np.bincount(group[first, place], term, groups)
        counted = bucket_counts_of({Cell(group_name(g)): sums[g] for g in range(groups)})
        return PeopleCounts(hour * HOUR, {(BY_GROUP, ""): counted}, (0, 1, 2), (0, 1, 2))

    return counts_of(yes_no(favored, total)), {hour: people_at(hour) for hour in counted_at}


def first_breach_with_person(counts: Counts, people: dict[int, PeopleCounts], step: int) -> int | None:
    """Returns the first look that confirms a breach. Each look has the people of the last count before it."""
    found = (
        first_breach(replace(counts, people=counted), NAMED, range(hour, min(hour + step, counts.closed + 1)))
        for hour, counted in people.items()
    )
    return next(filter(None, found), None)


def first_breach_without_person(counts: Counts, looks: range) -> int | None:
    """Returns the first look that confirms a breach, when each look knows only the counts up to it.

    Recognising a panel can only lower a score, so it is tried only from a look that rows alone would confirm.
    """
    look = first_breach(counts, UNNAMED, looks)
    while look is not None and look < looks.stop:
        held = counts_held_at(counts, UNNAMED, look * counts.width)
        people = inferred_people(held, UNNAMED.spec)
        # Nothing changes until more rows come or a day is complete. Hourly rounds are weighed a day at a time, once
        # there are so many of them that one more cannot change what is recognised.
        buckets = counts.by_aggregation[BY_GROUP, ""].bucket
        until = min(look // 24 * 24 + 24, looks.stop)
        if len(np.unique(buckets[buckets < look])) < 100:
            until = min([until, *(buckets[buckets >= look][:1] + 1).tolist()])
        if found := first_breach(replace(counts, people=people), UNNAMED, range(look, until)):
            return found
        look = until
    return None


def _covers(counts: Counts, people: PeopleCounts, panel: Panel) -> list[bool]:
    """Returns for each judged group whether the interval of its rate, and that of its ratio, covers the truth."""
    [table] = assessed(replace(counts_held_at(counts, NAMED, counts.closed * HOUR), people=people), NAMED).tables
    ratios = np.array([1 if name == group_name(0) else panel.ratio for name in table.groups])
    covered = []
    for metric, truth in (("favorable_rate", panel.rate * ratios), ("disparate_impact", ratios)):
        lower, upper = table.results[metric].published_bounds[:, 0]
        judged = np.isfinite(lower) & table.attribute_counts.is_real_group & (ratios < 1)
        covered += ((lower <= truth) & (truth <= upper))[judged].tolist()
    return covered


def month_of(rng: Generator, panel: Panel, *, cold: bool) -> tuple[bool, bool, list[bool]]:
    """Returns whether a month has a breach with `person` and without it, and which intervals cover the truth."""
    start = 0 if cold else MONTH
    step = 24 if cold else 168  # far less often than the daemon counts them
    counts, people = simulate(rng, panel, start + MONTH, range(start + 1, start + MONTH + 1, step))
    named = first_breach_with_person(counts, people, step)
    unnamed = first_breach_without_person(counts, range(start + 1, start + MONTH + 1))
    return named is not None, unnamed is not None, _covers(counts, people[max(people)], panel)


def repeated_people(rng: Generator, scale: float) -> Section:
    each, rows = runs(2, scale), []
    for (name, every), turnover, correlation in product(HOURS_BETWEEN.items(), (0, 0.3), (1, 0.9)):
        sizes = (500, 5000, 50_000)
        panels = [
            Panel(size, every, turnover, correlation, shares, rate)
            for size, shares, rate in product(sizes, SHARES.values(), (0.4, 0.05))
        ]
        months = [month_of(rng, panel, cold=bool(run % 2)) for panel in panels for run in range(2 * each)]
        named, unnamed, covered = zip(*months, strict=True)
        figures = share(named), share(unnamed), share(flag for flags in covered for flag in flags)
        rows.append([name, f"{turnover:.0%}", str(correlation), str(len(months)), *(f"{x:.1%}" for x in figures)])
    header = ["Scored", "Turnover a month", "Correlation", "Months", "With person", "Without", "Intervals cover"]
    return Section("False breaches in a month at a ratio of 0.85", header, rows)


def people_power(rng: Generator, scale: float) -> Section:
    count, rows = runs(20, scale), []
    for name, every in HOURS_BETWEEN.items():
        panel = Panel(5000, every, shares=(0.9, 0.1), ratio=0.5)
        worlds = [simulate(rng, panel, MONTH, range(1, MONTH, 24)) for _ in range(count)]
        named = share(first_breach_with_person(counts, people, 24) for counts, people in worlds)
        unnamed = share(first_breach_without_person(counts, range(1, MONTH + 1)) for counts, _ in worlds)
        rows.append([name, str(count), f"{named:.0%}", f"{unnamed:.0%}"])
    return Section(
        "A ratio of 0.5 for 500 of 5,000 people is confirmed", ["Scored", "Runs", "With person", "Without"], rows
    )


def fixed_batches(rng: Generator, traffic: Traffic, ratio: Floats, *, by_group: bool) -> Counts:
    """Returns independent rows in one batch a day, of the same size in all or even for each group."""
    expected = traffic.expected(24).sum(axis=0)
    sizes = (
        np.rint(expected).astype(int)
        if by_group
        else rng.multinomial(int(traffic.per_day), expected / expected.sum(), len(ratio))
    )
    total = sizes * (np.arange(len(ratio)) % 24 == 0)[:, None]
    return counts_of(yes_no(rng.binomial(total, favorable_rates(ratio, traffic.groups)), total))


def not_panels(rng: Generator, scale: float) -> Section:
    count, watched, rows = runs(60, scale), range(MONTH + 1, 2 * MONTH + 1), []
    for traffic, to in product(TRAFFIC[1:3], (0.5, 0.7)):
        ratio = np.repeat([0.95, to], MONTH)
        worlds = {
            "all day": lambda traffic=traffic, to=to: history(rng, traffic, (MONTH, 0.95), (MONTH, to)),
            "a batch of fixed size": lambda traffic=traffic, ratio=ratio: fixed_batches(
                rng, traffic, ratio, by_group=False
            ),
            "fixed for each group": lambda traffic=traffic, ratio=ratio: fixed_batches(
                rng, traffic, ratio, by_group=True
            ),
        }
        for name, world in worlds.items():
            drawn = [world() for _ in range(count)]
            declared = median_delay([first_breach(counts, NONE_REPEATS, watched) for counts in drawn])
            default = median_delay([first_breach_without_person(counts, watched) for counts in drawn])
            rows.append([name, f"{traffic.per_day / 10:,.0f}", str(to), f"{declared:.0f} h", f"{default:.0f} h"])
    header = ["Independent rows", "The group's rows a day", "Step to", "With person: false", "By default"]
    return Section("Median delay where nobody repeats", header, rows)

"""How soon a real breach is confirmed, and how it ends."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from benchmarks.alarms.looks import episodes_during, first_breach, view_of_spans
from benchmarks.alarms.report import Section, runs, share
from benchmarks.alarms.world import MONTH, Traffic, configured, counts_of, draw, favorable_rates, yes_no
from exporter.alarms.episodes import EndReason
from exporter.core.counts import Counts, Floats
from exporter.metrics.catalogue import CATALOGUE

MODEL = configured()
WATCHED = np.arange(MONTH + 1, 2 * MONTH + 1)
WEEK, YEAR = 168, 8760
TRAFFIC = [Traffic(2, 0.1, 200), Traffic(2, 0.1, 2000), Traffic(2, 0.1, 20000), Traffic(2, 0.4, 20000)]


def history(rng: Generator, traffic: Traffic, *stages: tuple[int, float]) -> Counts:
    """Returns the counts of a model that goes through stages, each given as its hours and its ratio."""
    ratio = np.concatenate([np.full(hours, level) for hours, level in stages])
    return counts_of(yes_no(*draw(rng, traffic.expected(len(ratio)), favorable_rates(ratio, traffic.groups))))


def median_delay(looks: Sequence[int | None], since: int = MONTH) -> float:
    return float(np.median([np.inf if look is None else look - since for look in looks]))


def _hours(delay: float) -> str:
    return f"{delay:.0f} h" if np.isfinite(delay) else "over 30 days"


def step_delay(rng: Generator, traffic: Traffic, to: float, count: int) -> float:
    steps = (history(rng, traffic, (MONTH, 0.95), (MONTH, to)) for _ in range(count))
    return median_delay([first_breach(counts, MODEL, WATCHED) for counts in steps])


@np.errstate(all="ignore")
def weekly_interval_past(counts: Counts, z: float) -> Floats:
    """Returns for each look whether the product's interval on a 7-day window is past the limit."""
    (ratio,) = CATALOGUE["disparate_impact"].parts(view_of_spans(counts, MODEL, WATCHED - WEEK, WATCHED))
    return (ratio.upper(np.array([z]))[:, 0, 1] < 0.8) & (ratio.rows.min(axis=1) >= MODEL.spec.min_group_size)


def interval_delay(rng: Generator, traffic: Traffic, z: float, count: int) -> float:
    steps = (history(rng, traffic, (MONTH, 0.95), (MONTH, 0.5)) for _ in range(count))
    return median_delay([next(iter(WATCHED[weekly_interval_past(counts, z)]), None) for counts in steps])


def matched_z(rng: Generator, traffic: Traffic, count: int) -> tuple[float, float]:
    """Returns the scan's false-alarm rate at the limit, and the narrowest interval whose rate is no higher."""
    worlds = [history(rng, traffic, (2 * MONTH, 0.8)) for _ in range(count)]
    rate = share(first_breach(counts, MODEL, WATCHED) for counts in worlds)
    low, high = 1.0, 5.0
    for _ in range(7):
        z = (low + high) / 2
        alarming = [counts for counts in worlds if weekly_interval_past(counts, z).any()]
        if len(alarming) > rate * count:
            low, worlds = z, alarming  # a wider interval raises no alarm that this one did not
        else:
            high = z
    return rate, high


def steps(rng: Generator, scale: float) -> Section:
    count, rows = runs(100, scale), []
    for traffic in TRAFFIC:
        rate, z = matched_z(rng, traffic, 10 * count)
        slight, steep = (step_delay(rng, traffic, to, count) for to in (0.7, 0.5))
        plain, matched = (interval_delay(rng, traffic, width, count) for width in (1.96, z))
        faster = f"{matched / steep:.1f}×"
        name = f"{traffic.smallest:.0%}, {traffic.per_day:,.0f}"
        rows.append(
            [name, *map(_hours, (slight, steep, plain)), f"{_hours(matched)} (z = {z:.1f}, {rate:.1%})", faster]
        )
    header = ["Group's share, predictions a day", "Scan, to 0.7", "Scan, to 0.5", "95% interval, to 0.5"]
    header += ["Interval at the scan's false-alarm rate", "Scan is faster"]
    return Section(f"Median delay after a step from 0.95, {count} runs", header, rows)


def low_volume_delays(rng: Generator, smallest: float, ratio: float, count: int) -> list[int | None]:
    model = configured(windows=["365d"])
    worlds = (history(rng, Traffic(2, smallest, 20), (YEAR, ratio)) for _ in range(count))
    return [first_breach(counts, model, range(1, YEAR + 1)) for counts in worlds]


def low_volume(rng: Generator, scale: float) -> Section:
    count, rows = runs(100, scale), []
    for smallest in (0.1, 0.4):
        looks = low_volume_delays(rng, smallest, 0.5, count)
        wrong = share(low_volume_delays(rng, smallest, 0.8, 2 * count))
        rows.append([f"{smallest:.0%}", f"{share(looks):.0%}", f"{median_delay(looks, 0) / 24:.0f}", f"{wrong:.1%}"])
    header = [
        "Group's share",
        "Ratio 0.5: confirmed in the first year",
        "Median day",
        f"Ratio 0.8: confirmed ({2 * count} runs)",
    ]
    return Section(f"20 predictions a day, a 365d window, {count} runs", header, rows)


def episode_ends(rng: Generator, traffic: Traffic) -> tuple[int, int, float]:
    """Returns the episodes of 10 days at 0.5, how many cleared too early, and the hours that the last took."""
    began, recovered = MONTH, MONTH + 240
    counts = history(rng, traffic, (began, 0.95), (recovered - began, 0.5), (240, 0.95))
    episodes = episodes_during(counts, MODEL, range(began + 1, counts.closed + 1))
    ends = [episode.ended / counts.width for episode in episodes if episode.end_reason == EndReason.CLEARED]
    still_open = sum(episode.ended is None for episode in episodes)
    delay = np.inf if still_open or not ends else ends[-1] - recovered
    return len(ends) + still_open, sum(look <= recovered for look in ends), delay


def clearing(rng: Generator, scale: float) -> Section:
    count, rows = runs(8, scale), []
    for traffic in TRAFFIC[1:]:
        episodes, early, delays = zip(*(episode_ends(rng, traffic) for _ in range(count)), strict=True)
        name = f"{traffic.smallest:.0%}, {traffic.per_day:,.0f}"
        rows.append([name, str(sum(episodes)), str(sum(early)), _hours(float(np.median(delays)))])
    header = ["Group's share, predictions a day", "Episodes", "Cleared too early", "Median time to clear"]
    return Section(f"Ten days at 0.5, then back to 0.95, {count} runs", header, rows)

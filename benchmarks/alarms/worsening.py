"""How soon `max_worsening` confirms a fall from the model's own baseline, and how often it is wrong."""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.random import Generator

from benchmarks.alarms.detection import MODEL, WATCHED, history, median_delay
from benchmarks.alarms.looks import first_breach
from benchmarks.alarms.report import Section, runs, share
from benchmarks.alarms.world import MONTH, Traffic, configured
from exporter.core.counts import Counts, FeatureCounts

WORSENING = configured(
    rules=[{"metric": "disparate_impact", "max_worsening": 0.05}],
    baseline={"since": "1970-01-01", "until": "1970-01-02"},
)


def with_baseline(counts: Counts, days: int) -> Counts:
    """Returns the counts with their first days as the baseline."""
    early = counts.replacing(24 * days, counts.closed, {}).by_aggregation
    baseline = {key: replace(each, bucket=np.zeros_like(each.bucket)) for key, each in early.items()}
    return replace(counts, feature_counts=FeatureCounts(0, {}, {}, baseline, frozenset()))


def worsening(rng: Generator, scale: float) -> Section:
    count, rows = runs(200, scale), []
    for traffic, days in product((Traffic(2, 0.1, 2000), Traffic(5, 0.1, 2000)), (7, 30)):
        steps = [history(rng, traffic, (MONTH, 0.95), (MONTH, 0.7)) for _ in range(count)]
        fixed = median_delay([first_breach(counts, MODEL, WATCHED) for counts in steps])
        delay = median_delay([first_breach(with_baseline(counts, days), WORSENING, WATCHED) for counts in steps])
        steady = (history(rng, traffic, (2 * MONTH, 0.95)) for _ in range(2 * count))
        false = share(first_breach(with_baseline(counts, days), WORSENING, WATCHED) for counts in steady)
        rows.append([str(traffic.groups), f"{days}d", f"{fixed:.0f} h", f"{delay:.0f} h", f"{false:.1%}"])
    header = ["Groups", "Baseline", "With min: 0.8", "With max_worsening: 0.05", "False alarms a month"]
    return Section("A step from 0.95 to 0.7, with 200 of the group's rows a day", header, rows)

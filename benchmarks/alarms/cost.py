"""What the scans add to an evaluation, on large models."""

import time
import tracemalloc
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from benchmarks.alarms.report import Section
from benchmarks.alarms.world import OUTCOMES, configured, counts_of, group_name
from exporter.alarms.episodes import Alarms
from exporter.alarms.evaluation import evaluate
from exporter.config.resolve import ResolvedModel
from exporter.core.counts import Cell, Counts

# Groups, days in the longest window, and segments.
SHAPES = [(2, 30, 1), (100, 30, 1), (10, 365, 1), (100, 365, 1), (5, 30, 40)]


def large(rng: Generator, groups: int, days: int, segments: int) -> tuple[Counts, ResolvedModel]:
    """Returns counts and a model with the default rules, of which every other group breaches all three."""
    by_aggregation = {}
    for segment in range(segments):
        cells = {
            Cell(group_name(g), "", p, o): rng.poisson(
                [[8, 2], [2, 8]][p][o] if g % 2 else [[8, 7], [1, 3]][p][o], 24 * days
            )
            for g, p, o in np.ndindex(groups, 2, 2)
        }
        counts = counts_of(cells, segment=f"s{segment}")
        by_aggregation |= counts.by_aggregation
    return replace(counts, by_aggregation=by_aggregation), configured(
        outcomes=OUTCOMES, windows=["1d", "7d", f"{days}d"]
    )


def step(counts: Counts, model: ResolvedModel, alarms: Alarms) -> Alarms:
    return evaluate(counts, model.spec, model.rules, alarms, counts.closed * counts.width)[1]


def one_look_behind(alarms: Alarms, counts: Counts) -> Alarms:
    return replace(alarms, scanned=alarms.scanned - counts.width)


def peak_megabytes(counts: Counts, model: ResolvedModel, alarms: Alarms) -> float:
    tracemalloc.start()
    try:
        step(counts, model, alarms)
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


def _cpu_seconds(counts: Counts, model: ResolvedModel, alarms: Alarms) -> float:
    began = time.process_time()
    step(counts, model, alarms)
    return time.process_time() - began


def cost(rng: Generator, _scale: float) -> Section:
    rows = []
    for groups, days, segments in SHAPES:
        counts, model = large(rng, groups, days, segments)
        began = time.process_time()
        scanned = step(counts, model, Alarms())
        first = time.process_time() - began
        states = scanned, one_look_behind(scanned, counts)
        between, closing = (min(_cpu_seconds(counts, model, alarms) for _ in range(3)) for alarms in states)
        peaks = [f"{peak_megabytes(counts, model, alarms):.1f} MB" for alarms in states]
        rows.append([f"{groups}, {days}d, {segments}", f"{closing / between:.1f}×", f"{first:.1f} s", *peaks])
    header = ["Groups, window, segments", "CPU with a scan ÷ without", "CPU at a first start"]
    header += ["Peak memory without", "With"]
    return Section("One evaluation, with half of the groups in breach of three rules", header, rows)

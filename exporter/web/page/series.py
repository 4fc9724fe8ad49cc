"""A metric over time, worked out from the retained counts when somebody looks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from exporter.drift.history import span_of
from exporter.drift.rules import Verdict
from exporter.drift.snapshot import Snapshot
from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.guards import Guards
from exporter.fairness.metric import GroupMetric
from exporter.fairness.panel import View
from exporter.fairness.spec import closed_windows
from exporter.tallies import Floats, Sheet

_PERIODS = 60
_FEWEST_PERIODS = 6
_MAX_PAIRS = 1_000_000  # a comparison holds every pair of groups, in every stratum, for each period
_STEADY_ROWS = 1000  # behind a point, where the traffic allows


@dataclass(frozen=True)
class Series:
    """Arrays are [point, group], and NaN where withheld. Each point sums the `span` seconds before its time."""

    times: Floats
    span: float
    value: Floats
    lower: Floats
    upper: Floats


@np.errstate(all="ignore")  # what is undefined comes out as NaN, and leaves a gap
def series(snapshot: Snapshot, verdict: Verdict, groups: Sequence[int]) -> Series | None:
    """Over the longest window. Older counts are not kept, so a point sums a stretch shorter than that."""
    panel, metric, spec, width = verdict.table.panel, CATALOGUE[verdict.rule.metric], snapshot.spec, snapshot.width
    assert panel is not None
    assert isinstance(metric, GroupMetric)
    windows = closed_windows(spec, width, panel.counts.closed, snapshot.at) if spec.complete_after else snapshot.windows
    whole = start, stop = span_of(windows[-1], metric)
    sheet = panel.sheet()
    if sheet is None or not len(buckets := sheet.bucket[sheet.between(start, stop)]):
        return None
    age = stop - int(buckets[0])
    pairs = len(panel.groups) ** 2 * max(1, len(panel.levels(metric.tally)))
    step = max(1, round(age / max(_FEWEST_PERIODS, min(_PERIODS, _MAX_PAIRS // pairs))))
    periods = age // step
    rows = verdict.table.readings[metric.name].rows
    assert rows is not None
    share = np.clip(_STEADY_ROWS / rows[-1, list(groups)].min(), 1 / 15, 1 / 4)
    run = max(1, min(round(periods * share), spec.windows[verdict.rule.window] // (step * width)))

    def summer(sheet: Sheet, _: bool) -> Floats:
        sums = sliding_window_view(sheet.series(stop - periods * step, stop, step), run, axis=0).sum(axis=-1)
        # The guards take the last span for the longest, and hold what it shows against all the others.
        return np.concatenate([sums, sheet.total(*whole)[None]])

    view = View(panel, summer)
    reading = metric.read(view, Guards(view))
    times = np.minimum((stop - step * np.arange(periods - run, -1, -1)) * float(width), snapshot.at)
    value, lower, upper = (values[:-1, list(groups)] for values in (reading.value, *reading.interval()))
    return Series(times, run * step * width, value, lower, upper)

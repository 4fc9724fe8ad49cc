"""Disparate impact by model version, which shows a gap that grows from one retraining to the next."""

from collections.abc import Iterator

import numpy as np

from exporter.drift.history import History
from exporter.drift.snapshot import Gauge
from exporter.drift.trend import TAIL
from exporter.fairness import cube, formulas
from exporter.fairness.catalogue import CATALOGUE
from exporter.fairness.cube import Cube
from exporter.fairness.estimates import z_score
from exporter.fairness.guards import Guards
from exporter.fairness.metric import Comparison
from exporter.fairness.panel import Panel, View, over_windows
from exporter.fairness.reading import Reading
from exporter.fairness.spec import Window
from exporter.tallies import Kind
from exporter.values import MISSING

MAX_VERSIONS = 5
MIN_FALL = 0.05  # in the logarithm of disparate impact; two fits to like data differ by about as much


class _ByVersion(View):
    """One window, with the most recently used versions in place of spans, in the order of their first use."""

    def __init__(self, panel: Panel, window: Window) -> None:
        summer = over_windows([window])
        super().__init__(panel, summer)
        sheet, levels = panel.sheet(Kind.VERSIONS), panel.levels(Kind.VERSIONS)
        assert sheet is not None
        part = sheet.between(*window.recent)
        place = {version: index for index, version in enumerate(levels)}
        level = np.array([place[cell.level] for cell in sheet.cells])[sheet.cell[part]]
        first, last = np.full(len(levels), window.recent[1]), np.full(len(levels), window.recent[0] - 1)
        np.minimum.at(first, level, sheet.bucket[part])
        np.maximum.at(last, level, sheet.bucket[part])
        common = np.bincount(level, sheet.values[part, 0], len(levels)) >= max(1, panel.spec.fewest_to_name)
        recent = sorted(np.flatnonzero(common), key=lambda i: (last[i], first[i]))[-MAX_VERSIONS:]
        chosen = sorted(recent, key=lambda i: (first[i], last[i]))
        self.versions = [str(levels[i]) for i in chosen]
        counts = panel.cube(Kind.VERSIONS, summer, matured=False).by_level()
        self._counts = Cube(counts.data[chosen, 0], counts.measures)

    def cube(self, kind: Kind, *, matured: bool = False) -> Cube:
        return self._counts

    def disparate_impact(self) -> Reading:
        metric = CATALOGUE["disparate_impact"]
        assert isinstance(metric, Comparison)
        return metric.read(self, Guards(self))


def version_gauges(panel: Panel, window: Window) -> Iterator[Gauge]:
    view = _ByVersion(panel, window)
    if not view.versions:
        return
    reading, predictions = view.disparate_impact(), view.recent.sum(cube.PREDICTED)
    lower, upper = reading.interval()
    for name, side, values in (
        ("version_predictions", {}, np.where(predictions > 0, predictions, np.nan)),
        ("version_disparate_impact", {}, reading.value),
        ("version_disparate_impact_bound", {"side": "lower"}, lower),
        ("version_disparate_impact_bound", {"side": "upper"}, upper),
    ):
        for version, group in np.argwhere(np.isfinite(values)).tolist():
            labels = {"group": panel.groups[group], "version": view.versions[version], **side}
            yield Gauge(name, panel.scope.labels | labels, float(values[version, group]))


def gap_grows(history: History) -> dict[int, bool]:
    """Whether the newest version treats a group significantly worse than an earlier one did, by group."""
    view = _ByVersion(history.panel, history.longest)
    named = [index for index, version in enumerate(view.versions) if version not in ("", MISSING)]
    if len(named) < 2:
        return {}
    reading, rate = view.disparate_impact(), formulas.favorable_rate(view)
    judged = (reading.why == 0)[named]
    assert reading.reference is not None
    reference = reading.reference[named[-1]]
    compared = judged[:-1] & judged[:-1, [reference]] & judged[-1]
    # Half a hit and half a miss keep the logarithm finite.
    size = rate.size[named] + 1
    smoothed = (rate.value[named] * (size - 1) + 0.5) / size
    ratio = smoothed / smoothed[:, [reference]]
    noise = (1 - smoothed) / (smoothed * size)
    variance = noise + noise[:, [reference]]
    groups = np.arange(len(history.panel.groups))
    track = history.fine(formulas.favorable_rate, Kind.OUTCOMES, *history.longest.recent)
    dispersion = track.dispersion(groups, np.full_like(groups, reference), ratio=True)
    count = int(judged[-1].sum())
    z = z_score(TAIL / max(2, count * (count - 1)) / (len(named) - 1))
    # A ratio that falls from above 1 narrows the gap until it has passed its own mirror image.
    fall = -np.abs(np.log(ratio[:-1])) - np.log(ratio[-1])
    grows = compared & (fall - MIN_FALL > z * np.sqrt(dispersion * (variance[:-1] + variance[-1])))
    return {group: bool(grows[:, group].any()) for group in np.flatnonzero(compared.any(axis=0)).tolist()}

"""The chart of one rule on one attribute."""

from dataclasses import dataclass

import numpy as np

from exporter.drift.snapshot import Snapshot
from exporter.web.page.plot import Plot, plot
from exporter.web.page.series import series
from exporter.web.page.standing import Judgement, Level
from exporter.web.page.wording import definition, length, title

MAX_LINES = 4
_MAX_BANDS = 2  # more would blur into one, so then only the worst group has its band
_COLORS = 6  # in the style sheet


@dataclass(frozen=True)
class Chart:
    title: str
    help: str
    level: Level
    caption: str
    plot: Plot | None = None
    legend: tuple[tuple[str, int], ...] = ()  # each trace's group and color
    bands: int = 0


def chart(snapshot: Snapshot, judgement: Judgement) -> Chart:
    """Of the groups that stand worst. The reference would be a line at parity."""
    verdict = judgement.verdict
    rule, table = verdict.rule, verdict.table
    heading = (
        title(rule.metric, table.has_direction),
        definition(rule.metric, table.has_direction),
        judgement.standing.level,
    )
    judged = [group for group in judgement.worst_first if verdict.judged[group]]
    compared = [g for g in judged if g != verdict.reference or judgement.levels[g] > Level.WITHIN_LIMITS]
    if not (groups := compared[:MAX_LINES]):
        return Chart(*heading, "No chart: no group can be judged. The table says why.")
    found = series(snapshot, verdict, groups)
    if found is None or not np.isfinite(found.value).any():
        return Chart(*heading, "No chart: stretches shorter than the window hold too few rows.")
    caption = f"Each point covers {length(found.span)}"
    if verdict.reference >= 0:
        assert table.panel is not None
        best = "the best-off group" if table.has_direction else "the highest"
        caption += f", against {table.panel.attribute.reference or best}"
    if len(compared) > len(groups):
        caption += f". The worst {len(groups)} of {len(compared)} groups"
    bands = len(groups) if len(groups) <= _MAX_BANDS else 1
    if bands < len(groups):
        caption += f". The band is that of {table.groups[groups[0]]}"
    # A group keeps its color from chart to chart, while there are enough colors.
    colors = groups if max(judged) < _COLORS else range(len(groups))
    legend = tuple((table.groups[group], color) for group, color in zip(groups, colors, strict=True))
    breaches = [judgement.episodes[name].evidence_until for name, _ in legend if name in judgement.episodes]
    return Chart(*heading, caption + ".", plot(found, rule, breaches), legend, bands)

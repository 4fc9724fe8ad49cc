"""An audit's findings about groups that stopped or were renamed during its period.

At the period's end such a group is no longer compared. It was treated unfairly all the same, so it is judged on the
part of the period that it shared with the others.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from math import ceil, isfinite

from exporter.alarms.evaluation import Evaluation
from exporter.alarms.rules import Finding, findings
from exporter.analysis.group_figures import Figure, group_figures
from exporter.core.counts import GroupTimeline

_MAX_PARTS = 12  # each costs an evaluation; past this, a group is judged up to the end of a group that left earlier


@dataclass(frozen=True)
class EarlierFinding(Finding):
    """This is a finding about the start of the period, up to `until`."""

    until: int
    figure: Figure


def _last_shared(timeline: GroupTimeline, group: str | None) -> float | None:
    """Returns the bucket before which a vanished group can be compared, or None for any other group."""
    lifetime = timeline.lifetimes.get(group or "")
    if lifetime is None or not isfinite(lifetime.vanished):
        return None
    if timeline.shared_from and group in timeline.renamed:
        return min(lifetime.ended, timeline.shared_from)
    return lifetime.ended


def ends_of_parts(timelines: Iterable[GroupTimeline], width: int) -> list[int]:
    """Returns the times, in order, up to which the start of the period must be judged."""
    buckets = {
        bucket
        for timeline in timelines
        for bucket in (timeline.shared_from, *(_last_shared(timeline, group) for group in timeline.lifetimes))
    }
    ends = sorted(int(bucket) * width for bucket in buckets if bucket is not None)
    return ends[:: ceil(len(ends) / _MAX_PARTS) or 1]


def earlier_findings(
    part: Evaluation, until: int, ends: list[int], timelines: Mapping[tuple[str, str], GroupTimeline], width: int
) -> Iterator[EarlierFinding]:
    """Yields the findings of the part that ends at `until`, where it is the last in which their groups are compared."""
    for verdict in part.verdicts:
        table = verdict.table
        timeline = timelines.get((table.scope.attribute, table.scope.segment))
        if timeline is None or table.attribute_counts is None or not verdict.past.any():
            continue
        figures = {each.group: each.metrics[verdict.rule.metric] for each in group_figures(table, part.spec)}
        for finding in findings([verdict]):
            figure = figures[finding.group]
            compared = finding.group, figure.reference
            buckets = timeline.shared_from, *(_last_shared(timeline, group) for group in compared)
            if any(bucket and ends[bisect_right(ends, bucket * width) - 1] == until for bucket in buckets):
                yield EarlierFinding(**vars(finding), until=until, figure=figure)

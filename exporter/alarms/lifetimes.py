"""Finds the groups that begin or end partway through the counts, and the names that seem to have been changed.

Groups can be compared only over time that they share. If a release respells every group and also lowers everyone's
approval, the new names would otherwise be in breach against the old.
"""

from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import product
from math import inf, log
from typing import NamedTuple

import numpy as np

from exporter.core.counts import POSITIVE, AggregationKind, BucketCounts, Counts, Floats, GroupTimeline, Lifetime
from exporter.core.durations import DAY
from exporter.core.values import MISSING
from exporter.metrics.spec import ModelSpec

_MISSING_ROWS = 20  # an absence is not chance once the group would have had this many rows
_LONGER_THAN_USUAL = 2  # and once it is this many times as long as any before, as for a group that sleeps at night
_MIN_BUCKETS = 3  # with rows, before a group can be said to have ended
_MAX_OVERLAP = 7  # days for which an old name and its new one may both be in use
_LONGEST_BURST = 7  # days; a group that was seen for less may be a monthly batch, which is due again
_SIMILAR_SHARE = 2  # the factor within which the two have the same share of the rows
_MAJOR_RENAME = 0.1  # the share of the rows that must be renamed for all comparisons to start afresh
_STRAGGLERS = 0.1  # the part of its share that a replaced group may keep


def with_timelines(counts: Counts, spec: ModelSpec, oldest: int) -> Counts:
    """Returns the counts with a timeline for each attribute that needs one. `oldest` is the first retained bucket."""
    day = max(1, min(DAY, max(spec.windows.values()) // 2) // counts.width)
    timelines = {
        (aggregation.attribute, segment): timeline
        for (aggregation, segment), bucket_counts in counts.by_aggregation.items()
        if aggregation.kind is AggregationKind.OUTCOMES and aggregation.attribute
        if (timeline := _timeline(bucket_counts, counts.closed, oldest, day))
    }
    return replace(counts, timelines=timelines)


def has_new_group(counts: Counts) -> bool:
    """Returns whether some group has rows only in buckets that have not closed."""
    for (aggregation, _), each in counts.by_aggregation.items():
        if aggregation.kind is AggregationKind.OUTCOMES:
            only_open = each.rows == each.total(counts.closed, int(each.bucket[-1]) + 1)[:, 0]
            if only_open.any():
                groups = np.array([cell.group for cell in each.cells])
                if set(groups[only_open]) - set(groups[~only_open]):
                    return True
    return False


class _Presence(NamedTuple):
    """This is where one group's rows lie among everyone's. Time is told in everyone's rows, so nights hardly count."""

    name: str
    first: int  # bucket
    stop: int  # the bucket after its last
    share: float  # of everyone's rows, from `first` up to `stop`
    rows_before: float  # everyone's, as are the next three
    rows_after: float
    closed_rows_after: float
    longest_gap: float
    buckets: int
    positive_rate: float

    def is_missed(self, rows: float) -> bool:
        """Returns whether it is more than chance or habit that the group is not among so many rows."""
        return self.share * rows >= _MISSING_ROWS and rows > _LONGER_THAN_USUAL * self.longest_gap


def _presences(counts: BucketCounts, closed: int) -> Iterator[_Presence]:
    """Yields the presence of each group that is absent from enough rows, at either end, for that to mean something."""
    names, group_of_cell = np.unique([cell.group for cell in counts.cells], return_inverse=True)
    group, start = group_of_cell[counts.cell], int(counts.bucket[0])
    bucket = counts.bucket - start
    rows_until: Floats = np.concatenate([[0], np.bincount(bucket, counts.values[:, 0]).cumsum()])
    first, stop = np.full(len(names), len(rows_until)), np.zeros(len(names), dtype=int)
    np.minimum.at(first, group, bucket)
    np.maximum.at(stop, group, bucket + 1)
    share = np.bincount(group_of_cell, counts.rows) / (rows_until[stop] - rows_until[first])
    positives = np.bincount(group_of_cell, counts.rows * [cell.prediction == POSITIVE for cell in counts.cells])
    rate = positives / np.bincount(group_of_cell, counts.rows)
    before, after = rows_until[first], rows_until[-1] - rows_until[stop]
    closed_after = rows_until[np.clip(closed - start, 0, len(rows_until) - 1)] - rows_until[stop]
    for index in np.flatnonzero((share * np.maximum(before, after) >= _MISSING_ROWS) & (names != MISSING)).tolist():
        own = np.unique(bucket[group == index])
        gap = (rows_until[own[1:]] - rows_until[own[:-1] + 1]).max(initial=0)
        yield _Presence(
            name=str(names[index]),
            first=start + int(first[index]),
            stop=start + int(stop[index]),
            share=share[index],
            rows_before=before[index],
            rows_after=after[index],
            closed_rows_after=closed_after[index],
            longest_gap=gap,
            buckets=len(own),
            positive_rate=rate[index],
        )


def _timeline(counts: BucketCounts, closed: int, oldest: int, day: int) -> GroupTimeline | None:
    """Returns one attribute's timeline, or None if all its groups are there throughout. `day` is in buckets."""
    start, last = int(counts.bucket[0]), int(counts.bucket[-1])
    lifetimes: dict[str, Lifetime] = {}
    ended, begun = [], []
    for group in _presences(counts, closed):
        days_seen = (group.stop - group.first) / day
        may_be_older = group.first - oldest < day and last - start >= 3 * day  # its earlier rows may have expired
        came_with_the_log = group.first - start < day
        log_is_older = start - oldest < day < last - start
        lifetime = Lifetime()
        if group.is_missed(group.rows_before) and (log_is_older or not came_with_the_log):
            begun.append(group)
            lifetime = lifetime._replace(began=group.first)
        if group.is_missed(group.rows_after) and (may_be_older or (days_seen >= 1 and group.buckets >= _MIN_BUCKETS)):
            ended.append(group)
            was_regular = may_be_older or came_with_the_log or days_seen >= _LONGEST_BURST
            is_gone = was_regular and group.is_missed(group.closed_rows_after) and closed - group.stop >= day
            lifetime = lifetime._replace(ended=group.stop, vanished=group.stop + day - 1 if is_gone else inf)
        if lifetime != Lifetime():
            lifetimes[group.name] = lifetime

    renames = _renames(ended, begun, float(counts.rows.sum()), day)
    for old, _ in renames:
        lifetimes[old.name] = lifetimes[old.name]._replace(vanished=old.stop)
    is_major = sum(old.share for old, _ in renames) >= _MAJOR_RENAME
    shared_from = max(new.first for _, new in renames) if is_major else _regrouped_at(counts, begun, day)
    return GroupTimeline(lifetimes, {old.name: new.name for old, new in renames}, shared_from) if lifetimes else None


def _regrouped_at(counts: BucketCounts, begun: list[_Presence], day: int) -> int | None:
    """Returns the last bucket at which new groups took over from old ones that they cannot be paired with.

    That happens when groups are merged or split, and when a few rows go on arriving under the old names.
    """
    group_of_cell = np.unique([cell.group for cell in counts.cells], return_inverse=True)[1]
    for first in sorted({group.first for group in begun}, reverse=True):
        if sum(group.share for group in begun if first - day < group.first <= first) < _MAJOR_RENAME:
            continue
        before, after = (
            np.bincount(group_of_cell, counts.total(*span)[:, 0])
            for span in ((first - _MAX_OVERLAP * day, first), (first, int(counts.bucket[-1]) + 1))
        )
        expected = before / max(1, before.sum()) * after.sum()
        is_replaced = (expected >= _MISSING_ROWS) & (after <= _STRAGGLERS * expected)
        if expected[is_replaced].sum() >= _MAJOR_RENAME * after.sum():
            return first
    return None


def _renames(
    ended: list[_Presence], begun: list[_Presence], rows: float, day: int
) -> list[tuple[_Presence, _Presence]]:
    """Returns pairs of an old and a new group, of which one began as the other ended, with about the same share.

    `rows` are everyone's. Where several pairings are possible, as for M and F, the likeness of the names settles it,
    or else that of the rates, apart from any change in everyone's.
    """
    if not (ended and begun):
        return []
    common_change = np.mean([new.positive_rate for new in begun]) - np.mean([old.positive_rate for old in ended])
    scored = []
    for old, new in product(ended, begun):
        rows_between = new.rows_before + old.rows_after - rows
        takes_over = old.first < new.first and -_MAX_OVERLAP * day <= new.first - old.stop and new.stop > old.stop
        distance = abs(log(old.share / new.share))
        if takes_over and not old.is_missed(rows_between) and distance <= log(_SIMILAR_SHARE):
            likeness = SequenceMatcher(a=old.name, b=new.name).ratio() + (old.name[0] == new.name[0])
            distance += abs(new.positive_rate - old.positive_rate - common_change)
            scored.append((3 * distance - likeness, old, new))
    pairs: list[tuple[_Presence, _Presence]] = []
    for _, old, new in sorted(scored):
        if all(old is not taken_old and new is not taken_new for taken_old, taken_new in pairs):
            pairs.append((old, new))
    return pairs

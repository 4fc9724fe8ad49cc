"""The count cache, and the rules that say which of its buckets to recount.

Nothing here reads the source or the clock: the functions take a cache and the time, and return buckets.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from math import ceil
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from exporter.core.counts import Bools, Counts, Floats, Ints, rows_by_bucket
from exporter.core.durations import MINUTE
from exporter.source.dialects.base import TableVersion
from exporter.source.query.selection import RowSample

NEVER = 0.0  # the time of something that has not happened yet

FEW_ROWS = 20_000  # a source with fewer is recounted whole at every refresh, and so needs no probes

_CHEAP_GAP = 2000  # rows that cost less to recount than another statement does
_SWEEP_SHARE = 0.5  # of the interval, which one step of the sweep may take


class TableStates(NamedTuple):
    """These are the facts about a model's tables that are cheap enough to ask for at every refresh."""

    versions: tuple[TableVersion | None, ...]  # of the predictions, and then of the outcomes if they have a table
    no_outcomes: bool  # whether the table of outcomes is empty


@dataclass(frozen=True)
class CountCache:
    """A count cache holds a model's counts, with what is known about how current they are.

    The arrays have one entry for each retained bucket, from `first` on, and describe its last recount.
    """

    counts: Counts
    first: int = 0
    recounted_at: Floats = field(default_factory=lambda: np.zeros(0))
    # Whether the bucket had matured. No metric reads its outcomes before that, so they are not kept current.
    has_outcomes: Bools = field(default_factory=lambda: np.zeros(0, dtype=bool))
    digests: Floats = field(default_factory=lambda: np.zeros(0))  # of its part of the sample, just before the recount
    late_outcomes: Floats = field(default_factory=lambda: np.zeros(0))  # that `inserted_at` has pointed at since
    sample: RowSample | None = None  # None for a source that is recounted whole at every refresh
    newest: float | None = None  # the latest prediction
    refreshed: float = NEVER
    probed: float = NEVER
    whole_recount_at: float = NEVER  # when everything was last recounted at once
    whole_recount_seconds: float = 0.0  # and how long that took

    # These are not stored, so the first refresh after a restart takes every probe.
    tables: TableStates | None = None  # as they were just before the last probe
    explained_writes: float | None = None  # the inserts and deletes of predictions that the counts account for

    @property
    def stop(self) -> int:
        """Returns the bucket after the last one that is retained."""
        return self.first + len(self.recounted_at)

    @property
    def buckets(self) -> Ints:
        return np.arange(self.first, self.stop)

    @cached_property
    def rows(self) -> Floats:
        """The number of predictions in each bucket."""
        return rows_by_bucket(self.counts.by_aggregation, self.first, self.stop)

    @property
    def rows_per_second(self) -> float:
        """The mean rate of predictions since the first bucket that has any."""
        return float(self.rows.sum()) / max(1, len(np.trim_zeros(self.rows, "f"))) / self.counts.width

    @property
    def settled(self) -> Bools:
        """Which buckets were recounted after their last timely row had been committed."""
        width = self.counts.width
        return self.recounted_at >= (self.buckets + 1) * width + settling_time(width)

    def covering(self, first: int, stop: int) -> Self:
        """Returns a cache that retains exactly these buckets. Those that are new have never been recounted."""
        if (first, stop) == (self.first, self.stop):
            return self
        index = np.arange(first, stop) - self.first
        kept = (index >= 0) & (index < len(self.recounted_at))

        def shifted(old: NDArray[Any]) -> NDArray[Any]:
            new = np.zeros(len(index), old.dtype)
            new[kept] = old[index[kept]]
            return new

        return replace(
            self,
            counts=self.counts.replacing(min(self.first, first), first, {}).replacing(stop, max(self.stop, stop), {}),
            first=first,
            recounted_at=shifted(self.recounted_at),
            has_outcomes=shifted(self.has_outcomes),
            digests=shifted(self.digests),
            late_outcomes=shifted(self.late_outcomes),
        )


def settling_time(width: int) -> int:
    """Returns the seconds that a row may take from being stamped to being committed."""
    return min(5 * MINUTE, max(1, width // 2))


def closed_before(now: float, width: int, complete_after: int) -> int:
    """Returns the first bucket whose predictions are not all due yet."""
    return int((now - settling_time(width) - complete_after) // width)


@dataclass(frozen=True, kw_only=True)
class RefreshTiming:
    """A refresh's timing holds the durations, in seconds, that decide when a bucket is recounted."""

    width: int  # of a bucket
    interval: float  # between refreshes
    retention: int
    recount_every: int
    matures_after: int = 0
    complete_after: int = 0

    @property
    def settling(self) -> int:
        return settling_time(self.width)

    def retained(self, now: float) -> tuple[int, int]:
        """Returns the first bucket to retain, and the one after the last."""
        return int((now - self.retention) // self.width), int(now // self.width) + 1

    def closed(self, now: float) -> int:
        """Returns the first bucket that has not closed yet."""
        return closed_before(now, self.width, self.complete_after)

    def matured(self, buckets: Ints, now: float) -> Bools:
        """Returns which buckets have outcomes that the metrics read. Without a delay, even the open one does."""
        return ((buckets + 1) * self.width + self.matures_after <= now) | (self.matures_after == 0)

    def seconds(self, start: int, stop: int, now: float) -> tuple[int, int]:
        """Returns the span of some buckets in seconds, up to now. Predictions dated in the future wait their turn."""
        return start * self.width, min(stop * self.width, int(now) + 1)


def must_recount(cache: CountCache, timing: RefreshTiming, now: float) -> Bools:
    """Returns which buckets have to be recounted before any number is served."""
    # Alarms read a bucket from when it closes, and outcome metrics from when it matures.
    closes_at = (cache.buckets + 1) * timing.width + timing.settling + timing.complete_after
    closing = (cache.recounted_at < closes_at) & (closes_at <= now)
    maturing = timing.matured(cache.buckets, now) & ~cache.has_outcomes
    clock_went_back = cache.recounted_at > now
    overdue = now - cache.recounted_at > 2 * timing.recount_every
    wanted: Bools = ~cache.settled | closing | maturing | clock_went_back | overdue
    return wanted


def sweep_due(cache: CountCache, timing: RefreshTiming, now: float) -> Bools:
    """Returns the buckets whose turn has come in the sweep, which recounts every bucket within `recount_every`.

    One large count is cheaper than many small ones, by far where ids are scattered. So the sweep takes as few steps
    as the measured time of a whole recount allows, which is usually one.
    """
    steps = max(1, ceil(cache.whole_recount_seconds / (_SWEEP_SHARE * timing.interval)))
    due = (now - cache.recounted_at > timing.recount_every - (steps + 0.5) * timing.interval) & cache.settled
    if steps == 1:
        return np.full(len(due), due.any())
    oldest_first = np.flatnonzero(due)[np.argsort(cache.recounted_at[due], kind="stable")]
    rows = cache.rows[oldest_first]
    due[oldest_first[np.cumsum(rows) - rows > cache.rows.sum() / steps]] = False
    return due


def with_neighbours(buckets: Bools, rows: Floats, reach: int) -> Bools:
    """Returns the buckets, and up to `reach` more on each side of them. Empty buckets do not count towards that."""
    position = np.cumsum(rows > 0)
    centres = position[buckets]
    return centres.searchsorted(position - reach) < centres.searchsorted(position + reach, side="right")


def runs(wanted: Bools) -> list[tuple[int, int]]:
    """Returns the half-open ranges of the indexes that are wanted."""
    edges = np.flatnonzero(np.diff(wanted, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def bucket_ranges(wanted: Bools, rows: Floats) -> list[tuple[int, int]]:
    """Returns half-open ranges of indexes that cover the wanted buckets, joined across gaps that hold few rows."""
    rows_before = np.concatenate([[0], np.cumsum(rows)])
    ranges: list[tuple[int, int]] = []
    for start, stop in runs(wanted):
        if ranges and rows_before[start] - rows_before[ranges[-1][1]] < _CHEAP_GAP:
            start, _ = ranges.pop()
        ranges.append((start, stop))
    return ranges

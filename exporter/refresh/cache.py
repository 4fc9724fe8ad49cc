"""The count cache, and the rules that say which of its buckets to recount.

Nothing here reads the source or the clock: the functions take a cache and the time, and return buckets.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from exporter.core.counts import Bools, Counts, Floats, Ints
from exporter.core.durations import MINUTE

NEVER = 0.0  # the time of something that has not happened yet

_MAX_MOVED = 0.02  # the share of a matured bucket's predictions that may be moved before it is recounted
_CHEAP_GAP = 2000  # rows that cost less to recount than another statement does


@dataclass(frozen=True)
class CountCache:
    """A count cache holds a model's counts, with what is known about how current they are.

    The arrays have one entry for each retained bucket, from `first` on. A prediction is "moved" when a new outcome
    takes it from one cell to another without a recount of its bucket.
    """

    counts: Counts
    first: int = 0
    recounted_at: Floats = field(default_factory=lambda: np.empty(0))  # when it was last recounted
    moved: Floats = field(default_factory=lambda: np.empty(0))  # predictions moved since then
    # Whether it counted an outcome whose `inserted_at` was still in the future, and so might be counted again.
    has_future_outcome: Bools = field(default_factory=lambda: np.empty(0, dtype=bool))
    watermark: int | None = None  # the counts hold the outcomes inserted before it; None for all outcomes
    inserted_at_rewritten: bool = False  # `inserted_at` was seen to change, so it cannot find new outcomes
    newest: float | None = None  # the latest prediction
    refreshed: float = NEVER
    probed: float = NEVER  # when recent buckets' row counts were last compared
    whole_recount_at: float = NEVER  # when everything was last recounted at once
    whole_recount_seconds: float = 0.0  # and how long that took

    @property
    def stop(self) -> int:
        """Returns the bucket after the last one that is retained."""
        return self.first + len(self.recounted_at)

    @property
    def buckets(self) -> Ints:
        return np.arange(self.first, self.stop)

    def covering(self, first: int, stop: int) -> Self:
        """Returns a cache that retains exactly these buckets. Those that are new have never been recounted."""
        if (first, stop) == (self.first, self.stop):
            return self
        index = np.arange(first, stop) - self.first
        kept = (index >= 0) & (index < len(self.recounted_at))
        recounted_at = np.full(len(index), NEVER)
        moved = np.zeros(len(index))
        has_future_outcome = np.zeros(len(index), dtype=bool)
        for new, old in (
            (recounted_at, self.recounted_at),
            (moved, self.moved),
            (has_future_outcome, self.has_future_outcome),
        ):
            new[kept] = old[index[kept]]
        counts = self.counts.replacing(min(self.first, first), first, {}).replacing(stop, max(self.stop, stop), {})
        return replace(
            self,
            counts=counts,
            first=first,
            recounted_at=recounted_at,
            moved=moved,
            has_future_outcome=has_future_outcome,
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


def must_recount(cache: CountCache, timing: RefreshTiming, now: float) -> Bools:
    """Returns which buckets have to be recounted before any number is served."""
    end = (cache.buckets + 1.0) * timing.width
    unsettled = cache.recounted_at < end + timing.settling
    # Alarms read a bucket from when it closes, and outcome metrics from when it matures.
    closing = _passed_since_recount(cache, end + timing.settling + timing.complete_after, now)
    maturing = _passed_since_recount(cache, end + timing.matures_after, now)
    never_recounted = cache.recounted_at == NEVER
    clock_went_back = cache.recounted_at > now
    overdue = now - cache.recounted_at > 2 * timing.recount_every
    wanted: Bools = unsettled | closing | maturing | never_recounted | clock_went_back | overdue
    return wanted


def _passed_since_recount(cache: CountCache, moment: Floats, now: float) -> Bools:
    """Returns which buckets have reached their `moment` since they were last recounted."""
    return (cache.recounted_at < moment) & (moment <= now)


def moved_too_much(cache: CountCache, timing: RefreshTiming, rows: Floats, now: float) -> Bools:
    """Returns the matured buckets in which too large a share of the `rows` has been moved since the last recount.

    A move is right only if `inserted_at` is honest, so only a few may go unchecked in buckets that metrics read.
    """
    matured = (cache.buckets + 1) * timing.width + timing.matures_after <= now
    return matured & (cache.moved > _MAX_MOVED * rows)


def sweep_due(cache: CountCache, timing: RefreshTiming, buckets_per_slot: int, now: float) -> Bools:
    """Returns the buckets whose turn has come in the sweep, which recounts every bucket within `recount_every`.

    Each bucket has a fixed slot in a cycle shorter than `recount_every`, and neighbours have neighbouring slots. So
    the work is even and contiguous, and needs no cursor.
    """
    cycle = max(timing.recount_every - 1.5 * timing.interval, 1)
    retained = timing.retention // timing.width + 1
    first_in_slot = cache.buckets // buckets_per_slot * buckets_per_slot
    slot = (first_in_slot % retained) / retained * cycle  # in seconds from the start of a cycle
    return (now - slot) // cycle > (cache.recounted_at - slot) // cycle


def bucket_ranges(wanted: Bools, rows: Floats) -> list[tuple[int, int]]:
    """Returns half-open ranges of indexes that cover the wanted buckets, joined across gaps that hold few rows."""
    edges = np.flatnonzero(np.diff(wanted, prepend=False, append=False)).tolist()
    rows_before = np.concatenate([[0], np.cumsum(rows)])
    ranges: list[tuple[int, int]] = []
    for start, stop in zip(edges[::2], edges[1::2], strict=True):
        if ranges and rows_before[start] - rows_before[ranges[-1][1]] < _CHEAP_GAP:
            start, _ = ranges.pop()
        ranges.append((start, stop))
    return ranges

"""Counts together with what is known about how current they are.

Which buckets to recount now. Pure: a ledger and the time in, buckets out.
"""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from exporter.core.counts import Bools, Counts, Floats, Ints
from exporter.core.durations import MINUTE

NEVER = 0.0

_MAX_MOVED = 0.02
_CHEAP_GAP = 2000  # rows that cost less to recount than another statement does


@dataclass(frozen=True)
class CountCache:
    """The arrays have one entry for each retained bucket, from `first` on."""

    counts: Counts
    first: int = 0
    checked: Floats = field(default_factory=lambda: np.empty(0))  # when it was last recounted
    moved: Floats = field(default_factory=lambda: np.empty(0))  # predictions moved since then
    ahead: Bools = field(default_factory=lambda: np.empty(0, dtype=bool))  # it counted an outcome dated in the future
    watermark: int | None = None  # the counts hold the outcomes inserted before it; None for all outcomes
    rewritten: bool = False  # `inserted_at` was seen to change, so it cannot find new outcomes
    newest: float | None = None  # the latest prediction
    refreshed: float = NEVER
    probed: float = NEVER  # when recent buckets' row counts were last compared
    whole_at: float = NEVER  # when everything was last recounted at once
    whole_seconds: float = 0.0  # and how long that took

    @property
    def stop(self) -> int:
        return self.first + len(self.checked)

    @property
    def buckets(self) -> Ints:
        return np.arange(self.first, self.stop)

    def covering(self, first: int, stop: int) -> Self:
        """Retaining exactly these buckets. Those that are new have never been checked."""
        if (first, stop) == (self.first, self.stop):
            return self
        index = np.arange(first, stop) - self.first
        kept = (index >= 0) & (index < len(self.checked))
        checked, moved, ahead = (
            np.full(len(index), NEVER),
            np.zeros(len(index)),
            np.zeros(len(index), dtype=bool),
        )
        checked[kept], moved[kept], ahead[kept] = (old[index[kept]] for old in (self.checked, self.moved, self.ahead))
        counts = self.counts.replacing(min(self.first, first), first, {}).replacing(stop, max(self.stop, stop), {})
        return replace(self, counts=counts, first=first, checked=checked, moved=moved, ahead=ahead)


def settling_time(width: int) -> int:
    """How long a row may take from being stamped to being committed."""
    return min(5 * MINUTE, max(1, width // 2))


def closed_before(now: float, width: int, complete_after: int) -> int:
    """The first bucket whose predictions are not all due yet."""
    return int((now - settling_time(width) - complete_after) // width)


@dataclass(frozen=True, kw_only=True)
class RefreshTiming:
    width: int
    interval: float
    retention: int
    recount_every: int
    matures_after: int = 0
    complete_after: int = 0

    @property
    def settling(self) -> int:
        return settling_time(self.width)

    def retained(self, now: float) -> tuple[int, int]:
        return int((now - self.retention) // self.width), int(now // self.width) + 1

    def closed(self, now: float) -> int:
        return closed_before(now, self.width, self.complete_after)


def _passed_since_check(count_cache: CountCache, moment: Floats, now: float) -> Bools:
    return (count_cache.checked < moment) & (moment <= now)


def must_recount(count_cache: CountCache, timing: RefreshTiming, now: float) -> Bools:
    """Buckets without whose recount the numbers should not be served."""
    end = (count_cache.buckets + 1.0) * timing.width
    unsettled = count_cache.checked < end + timing.settling
    # Alarms read a bucket from when it closes, and outcome metrics from when it matures.
    closing = _passed_since_check(count_cache, end + timing.settling + timing.complete_after, now)
    maturing = _passed_since_check(count_cache, end + timing.matures_after, now)
    lost = (
        (count_cache.checked == NEVER)
        | (count_cache.checked > now)
        | (now - count_cache.checked > 2 * timing.recount_every)
    )
    wanted: Bools = unsettled | closing | maturing | lost
    return wanted


def overmoved(count_cache: CountCache, timing: RefreshTiming, rows: Floats, now: float) -> Bools:
    """Moves rest on `inserted_at` being honest, so few may stand unchecked where metrics read them."""
    matured = (count_cache.buckets + 1) * timing.width + timing.matures_after <= now
    return matured & (count_cache.moved > _MAX_MOVED * rows)


def sweep_due(count_cache: CountCache, timing: RefreshTiming, batch: int, now: float) -> Bools:
    """Each bucket has a fixed slot in a cycle shorter than `recount_every`, and neighbours have neighbouring slots.

    So the work is even and contiguous, and needs no cursor. `batch` buckets share a slot.
    """
    cycle = max(timing.recount_every - 1.5 * timing.interval, 1)
    size = timing.retention // timing.width + 1
    slot = (count_cache.buckets // batch * batch % size) / size * cycle
    return (now - slot) // cycle > (count_cache.checked - slot) // cycle


def bucket_ranges(wanted: Bools, rows: Floats) -> list[tuple[int, int]]:
    """Index ranges that cover the wanted buckets, joined across gaps that hold few rows."""
    edges = np.flatnonzero(np.diff(wanted, prepend=False, append=False)).tolist()
    before = np.concatenate([[0], np.cumsum(rows)])
    joined: list[tuple[int, int]] = []
    for start, stop in zip(edges[::2], edges[1::2], strict=True):
        if joined and before[start] - before[joined[-1][1]] < _CHEAP_GAP:
            start = joined.pop()[0]
        joined.append((start, stop))
    return joined

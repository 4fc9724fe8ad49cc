"""Measures how recounts have changed past buckets, and follows a large change until the source is quiet again.

A load can take many minutes, and may write one group or one outcome after another. The counts of a half-loaded table
can show any disparity at all, so no rule is scanned until the load is over.
"""

from dataclasses import dataclass, replace

import numpy as np

from exporter.core.counts import UNKNOWN, Bools, BucketCounts, Cell, Floats, Ints, Measure
from exporter.core.durations import MINUTE
from exporter.refresh.cache import CountCache

_QUIET_INTERVALS = 5  # without a large change, after which a load is taken to be over
_MAX_QUIET_SECONDS = 5 * MINUTE
# It takes a load to change rows this many times faster than the model predicts: on average, or in its busiest bucket.
_LOAD_SPEED = 6
_PEAK_MARGIN = 2
_MAX_UNSEEN_SECONDS = 10 * MINUTE  # after a longer time without a probe, the changes may still have come all at once
_LARGE_SHARE = 0.1  # of one bucket's rows
_FEW_ROWS = 20  # a change to fewer is never large
_ERRORS = (Measure.ERROR, Measure.ERROR_ABS, Measure.ERROR_2, Measure.ERROR_4)


def changed_rows(old: CountCache, new: CountCache, measures: tuple[Measure, ...]) -> Floats:
    """Returns about how many rows were added, removed or altered in each of the new cache's buckets.

    What is meant to change does not count: the rows of a bucket that had not settled, and the outcomes of one that had
    not matured.
    """
    old = old.covering(new.first, new.stop)
    compared = old.settled & ((new.recounted_at != old.recounted_at) | (new.recounted_at == new.refreshed))
    if not compared.any():
        return np.zeros(len(compared))
    with_outcomes = old.has_outcomes & new.has_outcomes
    withheld = old.counts.too_many_values | new.counts.too_many_values
    before, after = old.counts.by_aggregation, new.counts.by_aggregation
    by_aggregation: dict[object, Floats] = {}
    for key in before.keys() | after.keys():
        if (aggregation := key[0]) not in withheld:
            sides = _ComparedBuckets(new.first, compared, with_outcomes, measures).gained_and_lost(
                before.get(key), after.get(key)
            )
            by_aggregation[aggregation] = by_aggregation.get(aggregation, 0) + sides
    # A row that moves to another cell is both gained and lost, and every aggregation counts the same rows.
    changed: Floats = np.max([np.zeros((2, len(compared))), *by_aggregation.values()], axis=(0, 1))
    return changed


@dataclass(frozen=True)
class _ComparedBuckets:
    """These are the buckets to compare, and those of them in which outcomes count. The arrays start at `first`."""

    first: int
    compared: Bools
    with_outcomes: Bools
    measures: tuple[Measure, ...]

    def gained_and_lost(self, before: BucketCounts | None, after: BucketCounts | None) -> Floats:
        """Returns the rows that cells have gained and those that they have lost, by [gained or lost, bucket]."""
        numbers: dict[Cell, int] = {}
        (old_keys, old_values), (new_keys, new_values) = self._entries(before, numbers), self._entries(after, numbers)
        keys, index = np.unique(np.concatenate([old_keys, new_keys]), return_inverse=True)
        old, new = np.zeros((2, len(keys), len(self.measures)))
        np.add.at(old, index[: len(old_keys)], old_values)
        np.add.at(new, index[len(old_keys) :], new_values)

        gained = new[:, 0] - old[:, 0]
        # The rows that a cell keeps may have changed too, such as in their scores, which its means show.
        kept = np.minimum(old[:, 0], new[:, 0])
        is_size = np.array([measure is not Measure.ERROR for measure in self.measures])  # signed errors cancel out
        old_means, new_means = (sums[:, is_size] / np.maximum(1, sums[:, :1]) for sums in (old, new))
        share = (abs(new_means - old_means) / np.maximum(abs(new_means) + abs(old_means), 1e-300)).max(
            axis=1, initial=0
        )
        altered = np.where(share > 1e-9, np.ceil(share * kept), 0)
        bucket, size = keys % len(self.compared), len(self.compared)
        return np.array([np.bincount(bucket, side.clip(0) + altered, size) for side in (gained, -gained)])

    def _entries(self, counts: BucketCounts | None, numbers: dict[Cell, int]) -> tuple[Ints, Floats]:
        """Returns a number for the cell and bucket of each compared entry, and its sums. It adds cells to `numbers`."""
        if counts is None:
            return np.zeros(0, dtype=int), np.zeros((0, len(self.measures)))
        entries = np.flatnonzero(self.compared[counts.bucket - self.first])
        bucket, cell = counts.bucket[entries] - self.first, counts.cell[entries]
        as_stored, without_outcome = (
            np.array([numbers.setdefault(each, len(numbers)) for each in cells])
            for cells in (counts.cells, [each._replace(outcome=UNKNOWN) for each in counts.cells])
        )
        has_outcome = self.with_outcomes[bucket]
        number = np.where(has_outcome, as_stored[cell], without_outcome[cell])
        is_kept = has_outcome[:, None] | np.array([measure not in _ERRORS for measure in self.measures])
        return number * len(self.compared) + bucket, counts.values[entries] * is_kept


@dataclass(frozen=True)
class LargeChange:
    """A large change is a load, a correction or a purge in the closed buckets from `start` up to `stop`."""

    start: int
    stop: int
    quiet_at: float  # it is over if a recount from this time on finds little more
    rows: float = 0  # that have changed since `quiet_at` was last put off

    def buckets_in(self, cache: CountCache) -> Bools:
        """Returns which of a cache's buckets the change covers."""
        return (self.start <= cache.buckets) & (cache.buckets < self.stop)

    def is_over(self, cache: CountCache) -> bool:
        """Returns whether the cache has counted the change's buckets since they went quiet."""
        return bool((cache.recounted_at[self.buckets_in(cache)] >= self.quiet_at).all())


def follow_change(
    change: LargeChange | None, changed: Floats, old: CountCache, cache: CountCache, interval: float
) -> LargeChange | None:
    """Returns the large change that is under way, given the last one and the rows that have changed since `old`.

    Only a load puts off the end of a change. Rows that are always a little late are too slow for that, so they cannot
    keep the rules from being scanned.
    """
    if not changed.any():
        return change
    quiet_seconds = min(_QUIET_INTERVALS * interval, _MAX_QUIET_SECONDS)
    quiet_at = cache.refreshed + quiet_seconds
    load_speed = min(_LOAD_SPEED * cache.rows_per_second, _PEAK_MARGIN * cache.rows.max() / cache.counts.width)
    buckets = cache.buckets[changed > 0]
    start, stop, rows = int(buckets[0]), int(buckets[-1]) + 1, float(changed.sum())
    if change is None:
        unseen_for = min(max(interval, cache.refreshed - old.probed), _MAX_UNSEEN_SECONDS)
        in_altered_buckets = changed[changed >= _LARGE_SHARE * cache.rows].sum()
        is_large = rows >= max(_FEW_ROWS, load_speed * unseen_for) or in_altered_buckets >= _FEW_ROWS
        return LargeChange(start, stop, quiet_at) if is_large else None
    start, stop = min(start, change.start), max(stop, change.stop)
    is_still_loading = change.rows + rows >= max(_FEW_ROWS, load_speed * max(quiet_seconds, interval))
    if is_still_loading or change.quiet_at > quiet_at:  # the latter if the clock has gone back
        return LargeChange(start, stop, quiet_at)
    if cache.refreshed >= change.quiet_at:
        return change  # to widen it now would call for yet another recount
    return replace(change, start=start, stop=stop, rows=change.rows + rows)

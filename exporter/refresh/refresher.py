"""Brings a count cache up to date, at a cost in proportion to what has changed.

The `Refresher` chooses the steps of each refresh. A `RefreshPass` carries them out: it recounts buckets, compares row
counts, and moves predictions whose outcome has changed.
"""

import logging
import time
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from exporter.config.model import aggregations_of
from exporter.core.counts import Bools, CountResult, Counts, Floats, rows_by_bucket
from exporter.core.durations import DAY, HOUR
from exporter.refresh.cache import CountCache, RefreshTiming, bucket_ranges, moved_too_much, must_recount, sweep_due
from exporter.source.query.selection import AsOf
from exporter.source.query.validation import aggregations_over_limit, verify_values_and_rates
from exporter.source.reader import Progress, Reader

log = logging.getLogger(__name__)

_PROBE_BUCKETS = 24  # how many of the latest closed buckets have their row count compared with the source's
_PROBE_INTERVALS = 5  # between two such comparisons
_SWEEP_SHARE = 0.5  # the share of the interval after which the rest of a sweep's backlog waits
_SLOW_SWEEP = 0.2  # seconds, below which a timing says little
_CATCH_UPS = 5  # how many are timed before they are compared with a whole recount
_REMEMBERED_INTERVALS = 60  # after which catch-ups are timed again, since the source may only have been busy


@dataclass(frozen=True)
class WholeRecountLimits:
    """A source counts as small, and is recounted whole at every refresh, while it is within any of these limits."""

    rows: float = 20_000
    share_of_interval: float = 0.02  # the time that a whole recount takes, as a share of the interval
    # The same time as a share of a catch-up's, which takes several statements that may each cost as much as the whole.
    share_of_catching_up: float = 1.0


class Refresher:
    """A refresher keeps one model's count cache current, either by a whole recount or by catching up on changes."""

    def __init__(self, reader: Reader, interval: float, small: WholeRecountLimits = WholeRecountLimits()) -> None:
        self.reader = reader
        self._interval = interval
        self._small = small
        self._buckets_per_slot = 1  # in the sweep
        self._catch_ups: deque[tuple[float, float]] = deque(maxlen=_CATCH_UPS)  # when, and for how many seconds
        self._warm = False  # a first load is in small slices, so it overstates the time of a whole recount

    def timing(self, cache: CountCache) -> RefreshTiming:
        """Returns the timing of this cache's refreshes. The sweep is slower by default if new outcomes are moved."""
        model = self.reader.model
        return RefreshTiming(
            width=cache.counts.width,
            interval=self._interval,
            retention=model.retention,
            recount_every=model.recount_every or (HOUR if cache.watermark is None else 12 * HOUR),
            matures_after=model.matures_after,
            complete_after=model.predictions.complete_after,
        )

    def refresh(
        self, cache: CountCache | None, now: float, progress: Progress | None = None, *, whole: bool = False
    ) -> CountCache:
        """Returns a new cache that is current at `now`. The old one is untouched, so a failure loses nothing."""
        reader = self.reader
        if cache is None or cache.counts.width != reader.width:
            cache = CountCache(Counts(reader.width))
        timing = self.timing(cache)
        work = RefreshPass(reader, cache.covering(*timing.retained(now)), timing, now, progress)
        moving = reader.can_find_new_outcomes and not cache.inserted_at_rewritten
        if whole or (cache.whole_recount_at and self._is_small(work)):
            work.recount_all(moving=False)
            self._warm = True
        elif self._needs_reload(work, moving=moving):
            work.recount_all(moving=moving)
            if moving and self._is_small(work):
                work.recount_all(moving=False)
        else:
            began = time.monotonic()
            self._catch_up(work)
            self._catch_ups.append((now, time.monotonic() - began))
        return work.finish()

    def _is_small(self, work: RefreshPass) -> bool:
        """Returns whether the source is best recounted whole at every refresh."""
        limits = self._small
        affordable_seconds = limits.share_of_interval * self._interval
        lately = [seconds for at, seconds in self._catch_ups if work.now - at < _REMEMBERED_INTERVALS * self._interval]
        if len(lately) == _CATCH_UPS:
            overstatement = 1 if self._warm else 2
            affordable_seconds = max(affordable_seconds, min(lately) * limits.share_of_catching_up * overstatement)
        return (
            work.cache.whole_recount_seconds < affordable_seconds
            or float(work.rows().sum()) < limits.rows
            or work.timing.recount_every <= 2 * self._interval
        )

    @staticmethod
    def _needs_reload(work: RefreshPass, *, moving: bool) -> bool:
        """Returns whether the cache has to be counted afresh before it can be caught up."""
        cache = work.cache
        # A withheld attribute gets another chance each day, since its stray values may have left the window.
        retry_withheld = bool(cache.counts.too_many_values) and work.now - cache.whole_recount_at > DAY
        was_moving = cache.watermark is not None
        return not cache.whole_recount_at or retry_withheld or moving != was_moving

    def _catch_up(self, work: RefreshPass) -> None:
        """Recounts the buckets that may have changed, moves new outcomes, and takes the sweep a step further."""
        wanted = must_recount(work.cache, work.timing, work.now) | work.probe()
        if work.cache.watermark is not None:
            wanted |= work.move()
        work.recount(wanted)
        self._sweep(work)
        if work.cache.inserted_at_rewritten and work.cache.watermark is not None:
            log.warning(
                "%s.outcomes.inserted_at changes after a row is inserted, or outcomes are deleted, so it no longer "
                "finds new outcomes: they are found by recounting, hourly unless recount_every is set",
                self.reader.schema.key,
            )
            work.recount_all(moving=False)

    def _sweep(self, work: RefreshPass) -> None:
        """Recounts the buckets whose slot has come, those unchecked for longest first, within a time budget."""
        began = time.monotonic()
        budget = _SWEEP_SHARE * self._interval
        rows = work.rows()
        seconds_per_row = work.cache.whole_recount_seconds / max(rows.sum(), 1)
        due = np.flatnonzero(sweep_due(work.cache, work.timing, self._buckets_per_slot, work.now))
        due = due[np.argsort(work.cache.recounted_at[due], kind="stable")]
        # Each portion should take half of the budget.
        portions = np.cumsum(rows[due]) * seconds_per_row // (budget / 2)
        swept = np.zeros(len(rows), dtype=bool)
        for portion in np.unique(portions):
            wanted = np.isin(np.arange(len(rows)), due[portions == portion])
            work.recount(wanted)
            swept |= wanted
            if time.monotonic() - began > budget:
                break
        # Where a slice costs far more than its rows explain (no index, scattered ids), take fewer, larger ones.
        seconds = time.monotonic() - began
        if _SLOW_SWEEP < seconds < budget / 2 and seconds > 3 * seconds_per_row * rows[swept].sum():
            doubled = 2 * max(self._buckets_per_slot, int(swept.sum()))
            self._buckets_per_slot = min(doubled, max(1, len(rows) // 4))


class RefreshPass:
    """A pass is one refresh in progress. Each of its steps replaces `cache` with a more current one.

    The arrays that its methods take and return are by retained bucket.
    """

    def __init__(
        self, reader: Reader, cache: CountCache, timing: RefreshTiming, now: float, progress: Progress | None
    ) -> None:
        self.reader = reader
        self.cache = cache
        self.timing = timing
        self.now = now
        self._progress = progress

    def rows(self) -> Floats:
        """Returns the number of predictions that the cache holds in each bucket."""
        return rows_by_bucket(self.cache.counts.by_aggregation, self.cache.first, self.cache.stop)

    def recount_all(self, *, moving: bool) -> None:
        """Counts every bucket afresh. With `moving`, it sets a watermark from which later outcomes can be moved."""
        began = time.monotonic()
        old = self.cache
        watermark = max(old.watermark or 0, int(self.now) - self.timing.settling) if moving else None
        counts = Counts(old.counts.width, feature_counts=old.counts.feature_counts)
        self.cache = replace(old, counts=counts, watermark=watermark, moved=np.zeros_like(old.moved))
        self._recount_range(0, len(old.recounted_at))
        self.cache = replace(
            self.cache, whole_recount_at=self.now, probed=self.now, whole_recount_seconds=time.monotonic() - began
        )

    def recount(self, wanted: Bools) -> None:
        """Counts the wanted buckets afresh."""
        for low, high in bucket_ranges(wanted, self.rows()):
            self._recount_range(low, high)

    def _recount_range(self, low: int, high: int) -> None:
        """Counts afresh the buckets from index `low` up to `high`, and notices if `inserted_at` was rewritten."""
        old = self.cache
        start, stop = old.first + low, old.first + high
        fresh = self._count(start, stop, old.watermark)
        recounted_at = old.recounted_at.copy()
        recounted_at[low:high] = self.now
        moved = old.moved.copy()
        moved[low:high] = 0
        has_future_outcome = old.has_future_outcome.copy()
        has_future_outcome[low:high] = np.isin(np.arange(start, stop), list(fresh.future_outcome_buckets))
        inserted_at_rewritten = old.inserted_at_rewritten
        if old.moved[low:high].any():
            # An outcome that is stamped anew is moved a second time, so the cache holds more outcomes than the source.
            cached, actual = old.counts.by_aggregation, fresh.by_aggregation
            same_rows = rows_by_bucket(cached, start, stop) == rows_by_bucket(actual, start, stop)
            cached_outcomes = rows_by_bucket(cached, start, stop, with_outcome=True)
            actual_outcomes = rows_by_bucket(actual, start, stop, with_outcome=True)
            suspect = (old.moved[low:high] > 0) & ~old.has_future_outcome[low:high] & ~has_future_outcome[low:high]
            inserted_at_rewritten |= bool((suspect & same_rows & (cached_outcomes > actual_outcomes)).any())
        previous_newest = min(old.newest, self.now) if old.newest else None
        self.cache = replace(
            old,
            counts=old.counts.replacing(start, stop, fresh.by_aggregation).with_too_many_values(fresh.too_many_values),
            recounted_at=recounted_at,
            moved=moved,
            has_future_outcome=has_future_outcome,
            inserted_at_rewritten=inserted_at_rewritten,
            newest=max(filter(None, (fresh.newest, previous_newest)), default=None),
        )

    def probe(self) -> Bools:
        """Returns the recent buckets whose row count has changed, to find back-dated rows long before the sweep."""
        cache, timing = self.cache, self.timing
        changed = np.zeros(len(cache.recounted_at), dtype=bool)
        if 0 <= self.now - cache.probed < _PROBE_INTERVALS * timing.interval:
            return changed
        self.cache = replace(cache, probed=self.now)
        closed = timing.closed(self.now)
        start = max(cache.first, closed - _PROBE_BUCKETS)
        stop = int((min(cache.refreshed, self.now) - timing.settling) // timing.width)
        if start >= stop:
            return changed
        # Back-dated rows may reach further back than the part of them that is noticed.
        wider_start = max(cache.first, closed - 3 * _PROBE_BUCKETS)
        wider = slice(wider_start - cache.first, stop - cache.first)
        cached = self.rows()[wider]
        if self.reader.count_rows(*self._time_range(start, stop)) != cached[start - wider_start :].sum():
            actual = self.reader.rows_by_bucket(*self._time_range(wider_start, stop), timing.width)
            changed[wider] = cached != [actual.get(bucket, 0) for bucket in range(wider_start, stop)]
        return changed

    def move(self) -> Bools:
        """Moves the predictions whose outcome has changed to their new cells, and advances the watermark.

        Returns the buckets in which the moves cannot be trusted, and which must therefore be recounted.
        """
        old = self.cache
        assert old.watermark is not None
        watermark = max(old.watermark, int(self.now) - self.timing.settling)
        self.cache = replace(old, watermark=watermark)
        if watermark == old.watermark:
            return np.zeros_like(old.has_future_outcome)
        changed = (old.watermark, watermark)
        before = self._count(old.first, old.stop, old.watermark, changed)
        after = self._count(old.first, old.stop, watermark, changed)
        rows_out = rows_by_bucket(before.by_aggregation, old.first, old.stop)
        rows_in = rows_by_bucket(after.by_aggregation, old.first, old.stop)
        counts, overdrawn = old.counts.with_rows_moved(before.by_aggregation, after.by_aggregation)
        counts = counts.with_too_many_values(before.too_many_values | after.too_many_values)
        self.cache = replace(self.cache, counts=counts, moved=old.moved + rows_out)
        # Nothing can leave a cell that it was not counted in.
        doubtful = np.isin(old.buckets, [*before.future_outcome_buckets, *after.future_outcome_buckets, *overdrawn])
        doubtful |= (rows_out != rows_in) | (old.has_future_outcome & (rows_out > 0))
        return doubtful | moved_too_much(self.cache, self.timing, self.rows(), self.now)

    def finish(self) -> CountCache:
        """Returns the refreshed cache, once its values have been checked against the config."""
        cache, schema = self.cache, self.reader.schema
        counts = cache.counts.with_too_many_values(aggregations_over_limit(schema, cache.counts.by_aggregation))
        verify_values_and_rates(schema, counts.by_aggregation, *self._time_range(cache.first, cache.stop))
        if not counts.by_aggregation or not schema.fully_resolved:
            self.reader.forget_schema()
        return replace(cache, counts=replace(counts, closed=self.timing.closed(self.now)), refreshed=self.now)

    def _count(
        self, start: int, stop: int, watermark: int | None, changed: tuple[int, int] | None = None
    ) -> CountResult:
        """Returns the source's counts in these buckets, with the outcomes that were inserted before `watermark`.

        With `changed`, it counts only the predictions that had an outcome inserted between those two times.
        """
        as_of = None
        if watermark is not None:
            future = max(int(self.now) + self.timing.settling + 1, self.cache.watermark or 0)
            as_of = AsOf(watermark, future)
        withheld = self.cache.counts.too_many_values
        wanted = [aggregation for aggregation in aggregations_of(self.reader.model) if aggregation not in withheld]
        since, until = self._time_range(start, stop)
        return self.reader.count(
            wanted, since, until, self.timing.width, as_of=as_of, changed=changed, progress=self._progress
        )

    def _time_range(self, start: int, stop: int) -> tuple[int, int]:
        """Returns the span of some buckets in seconds, up to now. Predictions dated in the future wait their turn."""
        return start * self.timing.width, min(stop * self.timing.width, int(self.now) + 1)

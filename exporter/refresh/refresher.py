"""The things that one refresh can do to a ledger: recount buckets, compare row counts, and move outcomes.

Brings a ledger up to date for the cost of what changed.
"""

import logging
import time
from collections import deque
from dataclasses import dataclass, replace

import numpy as np

from exporter.config.model import aggregations_of
from exporter.core.counts import Bools, CountResult, Counts, Floats, rows_by_bucket
from exporter.core.durations import DAY, HOUR
from exporter.refresh import cache
from exporter.refresh.cache import CountCache, RefreshTiming
from exporter.source.query.selection import AsOf
from exporter.source.query.validation import verify_lists, with_too_many_values
from exporter.source.reader import Progress, Reader

_PROBE_BUCKETS = 24
_PROBE_INTERVALS = 5

log = logging.getLogger(__name__)

_SWEEP_SHARE = 0.5  # of the interval, after which the rest of a backlog waits
_SLOW_SWEEP = 0.2  # seconds, below which a timing says little
_CATCH_UPS = 5  # that are timed before they are compared with a whole recount
_REMEMBERED_INTERVALS = 60  # after which they are timed again, since the source may only have been busy


class RefreshPass:
    """One refresh in progress."""

    def __init__(
        self, reader: Reader, count_cache: CountCache, timing: RefreshTiming, now: float, progress: Progress | None
    ) -> None:
        self.reader, self.count_cache, self.timing, self.now = reader, count_cache, timing, now
        self._progress = progress

    def rows(self) -> Floats:
        return rows_by_bucket(self.count_cache.counts.by_aggregation, self.count_cache.first, self.count_cache.stop)

    def _seconds(self, start: int, stop: int) -> tuple[int, int]:
        """The time range of some buckets. Predictions dated in the future wait for their time."""
        return start * self.timing.width, min(stop * self.timing.width, int(self.now) + 1)

    def _count(
        self, start: int, stop: int, watermark: int | None, changed: tuple[int, int] | None = None
    ) -> CountResult:
        count_cache, settling = self.count_cache, self.timing.settling
        as_of = None
        if watermark is not None:
            as_of = AsOf(watermark, max(int(self.now) + settling + 1, count_cache.watermark or 0))
        aggregations = [
            aggregation
            for aggregation in aggregations_of(self.reader.model)
            if aggregation not in count_cache.counts.too_many_values
        ]
        seconds = self._seconds(start, stop)
        return self.reader.count(
            aggregations, *seconds, self.timing.width, as_of=as_of, changed=changed, progress=self._progress
        )

    def recount_all(self, *, moving: bool) -> None:
        began, old = time.monotonic(), self.count_cache
        watermark = max(old.watermark or 0, int(self.now) - self.timing.settling) if moving else None
        counts = Counts(old.counts.width, feature_counts=old.counts.feature_counts)
        self.count_cache = replace(old, counts=counts, watermark=watermark, moved=np.zeros_like(old.moved))
        self._recount(0, len(old.checked))
        self.count_cache = replace(
            self.count_cache, whole_at=self.now, probed=self.now, whole_seconds=time.monotonic() - began
        )

    def recount(self, wanted: Bools) -> None:
        for start, stop in cache.bucket_ranges(wanted, self.rows()):
            self._recount(start, stop)

    def _recount(self, low: int, high: int) -> None:
        old = self.count_cache
        start, stop = old.first + low, old.first + high
        fresh = self._count(start, stop, old.watermark)
        checked, moved, ahead = old.checked.copy(), old.moved.copy(), old.ahead.copy()
        checked[low:high], moved[low:high] = self.now, 0
        ahead[low:high] = np.isin(np.arange(start, stop), list(fresh.ahead))
        twice = False
        if old.moved[low:high].any():
            (rows, labelled), (true_rows, true_labelled) = (
                [rows_by_bucket(by_aggregation, start, stop, with_outcome=flag) for flag in (False, True)]
                for by_aggregation in (old.counts.by_aggregation, fresh.by_aggregation)
            )
            suspect = (old.moved[low:high] > 0) & ~old.ahead[low:high] & ~ahead[low:high]
            twice = bool((suspect & (rows == true_rows) & (labelled > true_labelled)).any())
        self.count_cache = replace(
            old,
            counts=old.counts.replacing(start, stop, fresh.by_aggregation).without(fresh.too_many_values),
            checked=checked,
            moved=moved,
            ahead=ahead,
            rewritten=old.rewritten or twice,
            newest=max(filter(None, (fresh.newest, old.newest and min(old.newest, self.now))), default=None),
        )

    def probe(self) -> Bools:
        """Recent buckets whose row count has changed: a back-dated batch is found long before the sweep."""
        count_cache, timing = self.count_cache, self.timing
        changed = np.zeros(len(count_cache.checked), dtype=bool)
        if 0 <= self.now - count_cache.probed < _PROBE_INTERVALS * timing.interval:
            return changed
        self.count_cache = replace(count_cache, probed=self.now)
        stop = int((min(count_cache.refreshed, self.now) - timing.settling) // timing.width)
        start, wider = (max(count_cache.first, timing.closed(self.now) - n * _PROBE_BUCKETS) for n in (1, 3))
        if start >= stop:
            return changed
        stored = self.rows()[wider - count_cache.first : stop - count_cache.first]
        if self.reader.rows(*self._seconds(start, stop)) != stored[start - wider :].sum():
            # The batch may reach further back than the part of it that was noticed.
            actual = self.reader.rows_by_bucket(*self._seconds(wider, stop), timing.width)
            found = [actual.get(bucket, 0) for bucket in range(wider, stop)]
            changed[wider - count_cache.first : stop - count_cache.first] = stored != found
        return changed

    def move(self) -> Bools:
        """Move predictions whose outcome changed to their new cell. Returns the buckets to recount in their turn."""
        count_cache = self.count_cache
        assert count_cache.watermark is not None
        changed = count_cache.watermark, max(count_cache.watermark, int(self.now) - self.timing.settling)
        self.count_cache = replace(count_cache, watermark=changed[1])
        if changed[0] == changed[1]:
            return np.zeros_like(count_cache.ahead)
        before, after = (self._count(count_cache.first, count_cache.stop, watermark, changed) for watermark in changed)
        moved, moved_after = (
            rows_by_bucket(side.by_aggregation, count_cache.first, count_cache.stop) for side in (before, after)
        )
        counts, overdrawn = count_cache.counts.moving(before.by_aggregation, after.by_aggregation)
        # Nothing can leave a cell that it was not counted in.
        doubtful = np.isin(count_cache.buckets, [*before.ahead, *after.ahead, *overdrawn])
        counts = counts.without(before.too_many_values | after.too_many_values)
        self.count_cache = replace(self.count_cache, counts=counts, moved=count_cache.moved + moved)
        doubtful |= (moved != moved_after) | (count_cache.ahead & (moved > 0))
        return doubtful | cache.overmoved(self.count_cache, self.timing, self.rows(), self.now)

    def finish(self) -> CountCache:
        count_cache, schema = self.count_cache, self.reader.schema
        counts = count_cache.counts.without(with_too_many_values(schema, count_cache.counts.by_aggregation))
        verify_lists(schema, counts.by_aggregation, *self._seconds(count_cache.first, count_cache.stop))
        if not counts.by_aggregation or not schema.settled:
            self.reader.forget()
        return replace(count_cache, counts=replace(counts, closed=self.timing.closed(self.now)), refreshed=self.now)


@dataclass(frozen=True)
class WholeRecountLimits:
    """A source is recounted whole at every refresh while it is within any limit."""

    rows: float = 20_000
    share_of_interval: float = 0.02
    share_of_catching_up: float = 1.0  # which takes several statements, and each may cost as much as the whole


class Refresher:
    def __init__(self, reader: Reader, interval: float, small: WholeRecountLimits = WholeRecountLimits()) -> None:
        self.reader = reader
        self._interval = interval
        self._small = small
        self._batch = 1
        self._catch_ups: deque[tuple[float, float]] = deque(maxlen=_CATCH_UPS)  # when, and for how many seconds
        self._warm = False  # a first load is in cautious slices, so it overstates a whole recount

    def timing(self, count_cache: CountCache) -> RefreshTiming:
        model = self.reader.model
        return RefreshTiming(
            width=count_cache.counts.width,
            interval=self._interval,
            retention=model.retention,
            recount_every=model.recount_every or (HOUR if count_cache.watermark is None else 12 * HOUR),
            matures_after=model.matures_after,
            complete_after=model.predictions.complete_after,
        )

    def refresh(
        self, count_cache: CountCache | None, now: float, progress: Progress | None = None, *, whole: bool = False
    ) -> CountCache:
        """A new ledger. The old one is untouched, so a failure at any point loses nothing."""
        reader = self.reader
        if count_cache is None or count_cache.counts.width != reader.width:
            count_cache = CountCache(Counts(reader.width))
        timing = self.timing(count_cache)
        step = RefreshPass(reader, count_cache.covering(*timing.retained(now)), timing, now, progress)
        moving = reader.can_move and not count_cache.rewritten
        if whole or (count_cache.whole_at and self._is_small(step)):
            step.recount_all(moving=False)
            self._warm = True
        elif self._needs_reload(step, moving=moving):
            step.recount_all(moving=moving)
            if moving and self._is_small(step):
                step.recount_all(moving=False)
        else:
            began = time.monotonic()
            self._catch_up(step)
            self._catch_ups.append((now, time.monotonic() - began))
        return step.finish()

    def _is_small(self, step: RefreshPass) -> bool:
        small, worthwhile = self._small, self._small.share_of_interval * self._interval
        lately = [seconds for at, seconds in self._catch_ups if step.now - at < _REMEMBERED_INTERVALS * self._interval]
        if len(lately) == _CATCH_UPS:
            worthwhile = max(worthwhile, min(lately) * small.share_of_catching_up * (1 if self._warm else 2))
        quick = step.count_cache.whole_seconds < worthwhile
        return quick or step.rows().sum() < small.rows or step.timing.recount_every <= 2 * self._interval

    @staticmethod
    def _needs_reload(step: RefreshPass, *, moving: bool) -> bool:
        count_cache = step.count_cache
        # A withheld attribute gets another chance each day, since its stray values may have left the window.
        retry = bool(count_cache.counts.too_many_values) and step.now - count_cache.whole_at > DAY
        return not count_cache.whole_at or retry or moving != (count_cache.watermark is not None)

    def _catch_up(self, step: RefreshPass) -> None:
        timing, now = step.timing, step.now
        wanted = cache.must_recount(step.count_cache, timing, now) | step.probe()
        if step.count_cache.watermark is not None:
            wanted |= step.move()
        step.recount(wanted)
        self._sweep(step)
        if step.count_cache.rewritten and step.count_cache.watermark is not None:
            log.warning(
                "%s.outcomes.inserted_at changes after a row is inserted, or outcomes are deleted, so it no longer "
                "finds new outcomes: they are found by recounting, hourly unless recount_every is set",
                self.reader.schema.key,
            )
            step.recount_all(moving=False)

    def _sweep(self, step: RefreshPass) -> None:
        """Recount the buckets whose slot has come, those unchecked for longest first, within a time budget."""
        began, budget = time.monotonic(), _SWEEP_SHARE * self._interval
        rows = step.rows()
        usual = step.count_cache.whole_seconds / max(rows.sum(), 1)
        due = np.flatnonzero(cache.sweep_due(step.count_cache, step.timing, self._batch, step.now))
        due = due[np.argsort(step.count_cache.checked[due], kind="stable")]
        # Each portion should take half of the budget.
        portions = np.cumsum(rows[due]) * usual // (budget / 2)
        swept = np.zeros(len(rows), dtype=bool)
        for portion in np.unique(portions):
            wanted = np.isin(np.arange(len(rows)), due[portions == portion])
            step.recount(wanted)
            swept |= wanted
            if time.monotonic() - began > budget:
                break
        # Where a slice costs far more than its rows explain (no index, scattered ids), take fewer, larger ones.
        if _SLOW_SWEEP < (seconds := time.monotonic() - began) < budget / 2 and seconds > 3 * usual * rows[swept].sum():
            self._batch = min(2 * max(self._batch, int(swept.sum())), max(1, len(rows) // 4))

"""Brings a count cache up to date, at a cost in proportion to what has changed.

The `Refresher` chooses the steps of each refresh, and a `RefreshPass` carries them out. Every count comes from a
recount of its bucket, so nothing can be counted twice.
"""

import time
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from exporter.config.model import aggregations_of, measures_of
from exporter.core.counts import Bools, Counts
from exporter.core.durations import MINUTE
from exporter.refresh.cache import (
    FEW_ROWS,
    NEVER,
    CountCache,
    RefreshTiming,
    TableStates,
    bucket_ranges,
    must_recount,
    sweep_due,
    with_neighbours,
)
from exporter.refresh.changes import LargeChange, changed_rows
from exporter.refresh.probes import (
    Prober,
    inserts_and_deletes,
    much_rewritten,
    much_written,
    nothing_written,
    writes_are_explained,
)
from exporter.source.query.validation import aggregations_over_limit, verify_values_and_rates
from exporter.source.reader import Duplicates, Progress, Reader

# A source is small, and is recounted whole at every refresh, if it has few rows or is quick to count.
_FEW_ROWS_IF_QUICK = 1_000_000
_QUICK_SHARE = 0.02  # of the interval

_PROBE_INTERVALS = 8  # between two probes, at the most
_MAX_PROBE_SECONDS = 8 * MINUTE
_NOTABLE_CHANGE = 0.001  # the share of a bucket's rows whose change sends the search on to its neighbours
_WIDESPREAD = 1 / 3  # the share of all rows from which one whole recount is cheaper than a search
_MANY_LATE_OUTCOMES = 0.01  # the share of a bucket's rows from which late outcomes never wait for their recount

# These steps can be costly, so each waits for so many times as long as it last took.
_ROW_COUNT_REST = 50
_WHOLE_RECOUNT_REST = 50
_LATE_OUTCOMES_REST = 1500


class Refresher:
    """A refresher keeps one count cache current. With `is_shared`, each segment of that cache is a model of its own."""

    def __init__(self, reader: Reader, interval: float, *, is_shared: bool = False) -> None:
        self.reader = reader
        self._interval = interval
        self._is_shared = is_shared
        self._next_row_count = NEVER  # the earliest time at which to count the rows of every bucket
        self._next_late_outcomes = NEVER  # and at which to recount buckets for a few late outcomes

    def timing(self, cache: CountCache) -> RefreshTiming:
        """Returns the timing of this cache's refreshes."""
        model = self.reader.model
        return RefreshTiming(
            width=cache.counts.width,
            interval=self._interval,
            retention=model.retention,
            recount_every=model.recount_every,
            matures_after=model.matures_after,
            complete_after=model.predictions.complete_after,
        )

    def refresh(
        self,
        cache: CountCache | None,
        now: float,
        progress: Progress | None = None,
        *,
        whole: bool = False,
        changes: Collection[LargeChange] = (),
    ) -> CountCache:
        """Returns a new cache that is current at `now`. The old one is untouched, so a failure loses nothing.

        `changes` are those that are still under way, during which every refresh probes.
        """
        reader = self.reader
        if cache is None or cache.counts.width != reader.width:
            cache = CountCache(Counts(reader.width))
        timing = self.timing(cache)
        cache = cache.covering(*timing.retained(now))
        work = RefreshPass(reader, cache, timing, now, progress, is_shared=self._is_shared)
        if whole or self._is_small(cache, timing):
            work.recount_all(with_sample=False)
        elif cache.sample is None or sweep_due(cache, timing, now).all():
            work.recount_all()
        else:
            self._catch_up(work, [change for change in changes if not change.is_over(cache)])
        return work.finish()

    def _is_small(self, cache: CountCache, timing: RefreshTiming) -> bool:
        """Returns whether the source is best recounted whole at every refresh."""
        if timing.recount_every <= 2 * self._interval:
            return True
        is_quick = cache.whole_recount_seconds < _QUICK_SHARE * self._interval
        few_rows = _FEW_ROWS_IF_QUICK if is_quick else FEW_ROWS
        return cache.whole_recount_at != NEVER and float(cache.rows.sum()) < few_rows

    def _catch_up(self, work: RefreshPass, changes: Collection[LargeChange]) -> None:
        """Recounts the buckets that are due, probes the others if it is time to, and searches around what changed."""
        before, prober, now = work.cache, work.prober, work.now
        tables = prober.table_states()
        due = must_recount(before, work.timing, now) | sweep_due(before, work.timing, now)
        for change in changes:
            if now >= change.quiet_at:  # the last rows of a load may have been too few for any probe
                due |= with_neighbours(change.buckets_in(before), before.rows, work.sample_spacing)
        work.recount(due)

        cycle = min(_PROBE_INTERVALS * self._interval, _MAX_PROBE_SECONDS)
        if nothing_written(before.tables, tables):
            work.search()
        elif changes or much_written(before.tables, tables) or prober.newest_rows_are_gone(before, work.cache):
            self._probe(work, tables, expect_change=True)
        elif not 0 <= now - before.probed <= cycle - self._interval / 2:
            self._probe(work, tables, expect_change=False)
        else:
            work.search()

    def _probe(self, work: RefreshPass, tables: TableStates, *, expect_change: bool) -> None:
        """Takes the probes, and recounts what they point at."""
        cache, prober, now = work.cache, work.prober, work.now
        suspects = prober.with_other_samples(cache) | prober.with_other_events(cache)
        suspects |= self._probe_row_counts(work, tables, expect_change=expect_change or bool(suspects.any()))
        late_outcomes = cache.late_outcomes + prober.late_outcomes(cache)
        work.cache = replace(work.cache, late_outcomes=late_outcomes, probed=now, tables=tables)

        # No sample shows that a withheld attribute has been mended, and it may miss rows that the engine saw rewritten.
        may_have_missed = cache.counts.too_many_values or (much_rewritten(cache.tables, tables) and not suspects.any())
        if may_have_missed and now - cache.whole_recount_at > _WHOLE_RECOUNT_REST * cache.whole_recount_seconds:
            work.recount_all()
        work.search(suspects | (late_outcomes > _MANY_LATE_OUTCOMES * cache.rows))

        if now >= self._next_late_outcomes and work.cache.late_outcomes.any():
            began = time.monotonic()
            work.search(work.cache.late_outcomes > 0)
            self._next_late_outcomes = now + _LATE_OUTCOMES_REST * (time.monotonic() - began)

    def _probe_row_counts(self, work: RefreshPass, tables: TableStates, *, expect_change: bool) -> Bools:
        """Returns the buckets that have gained or lost rows. Only the recent ones are counted while all seems well."""
        began, time_column = time.monotonic(), self.reader.schema.time
        is_in_doubt = work.now >= self._next_row_count and not writes_are_explained(work.cache, tables)
        everywhere = expect_change or is_in_doubt
        suspects = work.prober.with_other_row_counts(work.cache, everywhere=everywhere)
        if everywhere or (time_column and time_column.sorts_exactly):  # an index then finds those rows at once
            work.count_rows_without_time()
        if everywhere:
            work.cache = replace(work.cache, explained_writes=inserts_and_deletes(tables))
            self._next_row_count = work.now + _ROW_COUNT_REST * (time.monotonic() - began)
        return suspects


class RefreshPass:
    """A pass is one refresh in progress. Each of its steps replaces `cache` with a more current one.

    The arrays that its methods take are by retained bucket.
    """

    def __init__(
        self,
        reader: Reader,
        cache: CountCache,
        timing: RefreshTiming,
        now: float,
        progress: Progress | None,
        *,
        is_shared: bool,
    ) -> None:
        self.cache = cache
        self.timing = timing
        self.now = now
        self.prober = Prober(reader, timing, now, progress, is_shared=is_shared)
        self._reader = reader
        self._before = cache
        self._progress = progress
        self._recounted = np.zeros(len(cache.recounted_at), dtype=bool)

    @property
    def sample_spacing(self) -> int:
        """The number of buckets from one slice of the sample to the next."""
        return self.cache.sample.period // self.timing.width if self.cache.sample else 1

    def recount_all(self, *, with_sample: bool = True) -> None:
        """Counts every bucket afresh. With `with_sample`, it first takes a new sample for later probes."""
        size = len(self._recounted)
        counts = Counts(self.timing.width, feature_counts=self.cache.counts.feature_counts)
        self.cache = replace(self.cache, counts=counts, sample=None, tables=None, explained_writes=None)
        self._mark_recounted(0, size)
        if with_sample:
            tables = self.prober.table_states()
            rows = self._reader.count_rows(*self._seconds(0, size))
            if rows >= FEW_ROWS:
                sample, digests = self.prober.new_sample(self.cache, rows)
                written = inserts_and_deletes(tables)
                self.cache = replace(
                    self.cache, sample=sample, digests=digests, tables=tables, explained_writes=written
                )
        began = time.monotonic()
        self._count(0, size)
        seconds = time.monotonic() - began
        self.cache = replace(self.cache, whole_recount_at=self.now, probed=self.now, whole_recount_seconds=seconds)
        if self.cache.sample and self.cache.counts.too_many_values:  # later samples leave those attributes out
            self.cache = replace(self.cache, digests=self.prober.digests(self.cache, self.cache.settled))
        self.count_rows_without_time()

    def recount(self, wanted: Bools) -> None:
        """Counts the wanted buckets afresh."""
        for low, high in bucket_ranges(wanted, self.cache.rows):
            rows_before = self.cache.rows.sum()
            was_settled = self.cache.settled[low:high].all()
            self._mark_recounted(low, high)
            # The sample is taken first. A write between the two is then seen by the next probe, and not lost.
            sampled = np.zeros_like(wanted)
            sampled[low:high] = self.cache.settled[low:high]
            digests = np.where(sampled, self.prober.digests(self.cache, sampled), self.cache.digests)
            self.cache = replace(self.cache, digests=digests)
            self._count(low, high, with_outcomes=bool(self.cache.has_outcomes[low:high].any()))
            if self.cache.explained_writes is not None and not was_settled:
                explained = self.cache.explained_writes + float(self.cache.rows.sum() - rows_before)
                self.cache = replace(self.cache, explained_writes=explained)

    def search(self, suspects: Bools | bool = False) -> None:
        """Recounts the suspects, and then the neighbours of each bucket that has changed, until none of those has."""
        began, reach = time.monotonic(), self.sample_spacing
        searched = np.zeros_like(self._recounted)
        while not self._recounted.all():
            cache = replace(self.cache, refreshed=self.now)
            changed = changed_rows(self._before, cache, measures_of(self._reader.model))
            found = (changed > _NOTABLE_CHANGE * self._before.rows) & ~searched
            searched |= found
            wanted = (suspects | with_neighbours(found, self.cache.rows, reach)) & ~self._recounted
            if not wanted.any():
                return
            rows = self.cache.rows
            is_widespread = rows[with_neighbours(wanted, rows, 1)].sum() > _WIDESPREAD * rows.sum()
            if is_widespread or time.monotonic() - began > max(1, cache.whole_recount_seconds / 2):
                self.recount_all()
            else:
                self.recount(wanted)
            reach *= 2 if found.any() else 1

    def count_rows_without_time(self) -> None:
        """Counts the rows that no bucket can hold, because their time is NULL or unreadable."""
        without_time = self._reader.count_without_time(*self._seconds(0, len(self._recounted)))
        self.cache = replace(self.cache, counts=replace(self.cache.counts, without_time=without_time))

    def finish(self) -> CountCache:
        """Returns the refreshed cache, once its values have been checked against the config."""
        cache, schema = self.cache, self._reader.schema
        counts = cache.counts.with_too_many_values(aggregations_over_limit(schema, cache.counts.by_aggregation))
        verify_values_and_rates(schema, counts.by_aggregation, *self._seconds(0, len(self._recounted)))
        if not counts.by_aggregation or not schema.fully_resolved:
            self._reader.forget_schema()
        return replace(cache, counts=replace(counts, closed=self.timing.closed(self.now)), refreshed=self.now)

    def _mark_recounted(self, low: int, high: int) -> None:
        """Records that the buckets from index `low` up to `high` are being recounted now."""
        cache = self.cache
        self._recounted[low:high] = True
        self.cache = replace(
            cache,
            recounted_at=np.where(self._recounted, self.now, cache.recounted_at),
            has_outcomes=np.where(self._recounted, self.timing.matured(cache.buckets, self.now), cache.has_outcomes),
            late_outcomes=np.where(self._recounted, 0, cache.late_outcomes),
        )

    def _count(self, low: int, high: int, *, with_outcomes: bool = True) -> None:
        """Puts the source's counts in place of those of the buckets from index `low` up to `high`."""
        old = self.cache
        withheld = old.counts.too_many_values
        wanted = [aggregation for aggregation in aggregations_of(self._reader.model) if aggregation not in withheld]
        # An open bucket is counted at every refresh, so it is compared with earlier ones only once it has settled.
        duplicates = Duplicates.AMONG_ALL if old.settled[low:high].any() else Duplicates.WITHIN_RANGE
        fresh = self._reader.count(
            wanted,
            *self._seconds(low, high),
            self.timing.width,
            with_outcomes=with_outcomes,
            duplicates=duplicates,
            progress=self._progress,
        )
        counts = old.counts.replacing(old.first + low, old.first + high, fresh.by_aggregation)
        previous_newest = min(old.newest, self.now) if old.newest else None
        self.cache = replace(
            old,
            counts=counts.with_too_many_values(fresh.too_many_values),
            newest=max(filter(None, (fresh.newest, previous_newest)), default=None),
        )

    def _seconds(self, low: int, high: int) -> tuple[int, int]:
        return self.timing.seconds(self.cache.first + low, self.cache.first + high, self.now)

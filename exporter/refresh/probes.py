"""Finds out cheaply which past buckets have changed in the source.

Each probe sees what the others miss:

    table versions   that nothing was written at all, or that a great deal was
    row counts       predictions that were loaded late or deleted, and so too outcomes if they are rare events
    a sample         rows that were updated in place, and outcomes that were added or deleted, whatever their times
    `inserted_at`    single outcomes that arrive after their bucket has matured

A probe only points at buckets. Every count comes from a recount, so a probe that is wrong costs time and no more.
"""

import re
import zlib
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import chain, count
from math import ceil, isqrt

import numpy as np

from exporter.config.model import aggregations_of
from exporter.core.counts import ABSENT_NEGATIVE, TOTAL, Bools, Cell, CountsByAggregation, Floats, rows_by_bucket
from exporter.core.durations import DAY, HOUR, MINUTE
from exporter.refresh.cache import FEW_ROWS, CountCache, RefreshTiming, TableStates, runs
from exporter.source.dialects.base import WriteCounters
from exporter.source.query.selection import RowSample
from exporter.source.reader import MAX_SAMPLED_PERIODS, Duplicates, Progress, Reader

# A change to a day's worth of rows, however they are spread, is expected to touch this many rows of the sample.
_SAMPLED_PER_DAY = 240
_SCARCE_PER_DAY = 16  # and a change to a day's worth of a rare outcome, or of a small model's rows, this many
_MAX_SAMPLED_SHARE = 0.03
_MAX_PERIOD = 12 * HOUR  # from one slice to the next
_MAX_STATEMENTS = 4  # that a slice in every bucket may take
_DUE_SHARE = 0.95, 1.3  # the least and the most that slices may hold of the rows that their length calls for
_WORTH_RESAMPLING = 1.5  # times as many rows as a sample has
_WORTH_THINNING = 3  # times as many rows as it needs
_FEW_EVENTS = 0.01  # the share of the predictions below which those that have an outcome are cheap to count
_HEAVY_WRITES = 0.01  # the share of a table's rows whose writing brings the next probe forward
_UNEXPLAINED_SECONDS = 5 * MINUTE  # the counters lag a little, so they may differ from the counts by this much traffic
_RECENT_BUCKETS = 24  # the closed buckets whose rows are always counted, since most late rows are only a little late
# With a subquery, a function or the clock in its SQL, a model's rows can change although its own tables do not.
_KEYS_WITH_SQL = {"predictions", "outcomes", "attributes", "split_by", "control"}
_READS_MORE_THAN_ITS_TABLES = re.compile(r"\w\(|\b(select|(current_|local)(date|time|timestamp))\b", re.IGNORECASE)


def nothing_written(before: TableStates | None, now: TableStates) -> bool:
    """Returns whether the engine vouches that the tables are as they were."""
    return before == now and None not in now.versions


def much_written(before: TableStates | None, now: TableStates) -> bool:
    """Returns whether a table has been emptied, filled, replaced or heavily written to."""
    if before is None or before.no_outcomes != now.no_outcomes or much_rewritten(before, now):
        return True
    return any(new.inserted - old.inserted > _HEAVY_WRITES * new.live for old, new, _ in _counters(before, now))


def much_rewritten(before: TableStates | None, now: TableStates) -> bool:
    """Returns whether the engine has seen a table replaced, or many of its rows updated or deleted."""
    return any(
        is_replaced or abs(new.updated + new.deleted - old.updated - old.deleted) > _HEAVY_WRITES * new.live
        for old, new, is_replaced in (_counters(before, now) if before else ())
    )


def _counters(before: TableStates, now: TableStates) -> Iterator[tuple[WriteCounters, WriteCounters, bool]]:
    """Yields the old and the new counters of each table that has them, and whether it has been replaced."""
    for old, new in zip(before.versions, now.versions, strict=True):
        if old and new and old.counters and new.counters:
            yield old.counters, new.counters, old.storage != new.storage


def inserts_and_deletes(tables: TableStates) -> int | None:
    """Returns how many predictions the engine has seen inserted or deleted, if it counts them."""
    version = tables.versions[0]
    return version.counters.inserted + version.counters.deleted if version and version.counters else None


def writes_are_explained(cache: CountCache, tables: TableStates) -> bool:
    """Returns whether the newest buckets have gained as many rows as were inserted, and nothing was deleted."""
    written = inserts_and_deletes(tables)
    if written is None or cache.explained_writes is None or much_written(cache.tables, tables):
        return False
    return abs(written - cache.explained_writes) <= _UNEXPLAINED_SECONDS * cache.rows_per_second


class Prober:
    """A prober takes the probes of one refresh. The arrays that it takes and returns are by retained bucket."""

    def __init__(
        self, reader: Reader, timing: RefreshTiming, now: float, progress: Progress | None, *, is_shared: bool
    ) -> None:
        self._is_shared = is_shared  # whether each segment is a model of its own
        self._reader = reader
        self._timing = timing
        self._now = now
        self._progress = progress

    def table_states(self) -> TableStates:
        """Returns the present state of the model's tables."""
        schema = self._reader.schema
        tables = [table for table in (schema.predictions, schema.outcomes) if table]
        counted = schema.model.model_dump(include=_KEYS_WITH_SQL, warnings=False)
        self_contained = not _READS_MORE_THAN_ITS_TABLES.search(repr(counted).replace("\\n", " "))
        versions = tuple(table.version() if self_contained else None for table in tables)
        return TableStates(versions, no_outcomes=bool(schema.outcomes and schema.outcomes.is_empty()))

    # Row counts

    def newest_rows_are_gone(self, before: CountCache, cache: CountCache) -> bool:
        """Returns whether the last bucket that had rows has fewer now, as it does when a table is emptied."""
        if not before.rows.any():
            return False
        last = int(np.flatnonzero(before.rows)[-1])
        is_fresh = cache.recounted_at[last] == self._now
        rows = cache.rows[last] if is_fresh else self._reader.count_rows(*self._seconds(cache, last, last + 1))
        return bool(rows < before.rows[last])

    def with_other_row_counts(self, cache: CountCache, *, everywhere: bool) -> Bools:
        """Returns the buckets whose number of predictions has changed, among the recent ones or `everywhere`."""
        changed = np.zeros(len(cache.rows), dtype=bool)
        low = 0 if everywhere else max(0, self._timing.closed(self._now) - _RECENT_BUCKETS - cache.first)
        high = int(cache.settled.sum())
        if low < high and self._reader.count_rows(*self._seconds(cache, low, high)) != cache.rows[low:high].sum():
            actual = _by_bucket(cache, self._reader.rows_by_bucket(*self._seconds(cache, low, high)))
            changed[low:high] = actual[low:high] != cache.rows[low:high]
        return changed

    def with_other_events(self, cache: CountCache) -> Bools:
        """Returns the matured buckets that have gained or lost outcomes, where those are too rare for the sample."""
        watched = cache.has_outcomes & (cache.recounted_at != self._now)
        cached = rows_by_bucket(cache.counts.by_aggregation, cache.first, cache.stop, with_outcome=True)
        if not self._reader.schema.outcomes or cached[watched].sum() >= _FEW_EVENTS * cache.rows[watched].sum():
            return np.zeros_like(watched)
        span = self._seconds(cache, 0, int(np.flatnonzero(watched)[-1]) + 1)
        return watched & (_by_bucket(cache, self._reader.labelled_by_bucket(*span)) != cached)

    def late_outcomes(self, cache: CountCache) -> Floats:
        """Returns how many outcomes `inserted_at` shows to have reached each matured bucket since the last probe."""
        watched = cache.has_outcomes & (cache.recounted_at != self._now)
        inserted_at = self._reader.schema.inserted_at
        if not watched.any() or inserted_at is None or inserted_at.dates:  # a date is too coarse for this
            return np.zeros(len(watched))
        span = self._seconds(cache, 0, int(np.flatnonzero(watched)[-1]) + 1)
        inserted = int(min(cache.probed, self._now)) - self._timing.settling, int(self._now) + 1
        return _by_bucket(cache, self._reader.labelled_by_bucket(*span, inserted)) * watched

    # The sample

    def with_other_samples(self, cache: CountCache) -> Bools:
        """Returns the buckets whose part of the sample is no longer what it was at their recount."""
        compared = cache.settled & (cache.recounted_at != self._now)
        return compared & ~np.isclose(self.digests(cache, compared), cache.digests, rtol=0, atol=1e-8)

    def digests(self, cache: CountCache, wanted: Bools) -> Floats:
        """Returns a number that stands for each wanted bucket's part of the sample, and 0 for the others."""
        return _digests(cache, self._sampled_counts(cache, wanted))

    def new_sample(self, cache: CountCache, rows: int) -> tuple[RowSample, Floats]:
        """Returns a sample of a source with so many rows that is large enough to show a change, and its digests."""
        days, rows = max(30, self._timing.retention / DAY), max(1, rows)
        share = min(_MAX_SAMPLED_SHARE, _SAMPLED_PER_DAY * days / rows)
        sample = self._sample_of(cache, rows, share)
        counted = self._sampled_counts(cache, cache.settled, sample)

        # This first sample shows which kinds of row are too scarce in it.
        scarce = _shares_of_outcomes(counted) if self._reader.model.task == "binary" else []
        if self._is_shared:
            scarce += [each for each in _shares_of_segments(counted) if each * rows >= FEW_ROWS / 2]
        needed = min(_MAX_SAMPLED_SHARE, _SCARCE_PER_DAY * days / max(1, min(scarce, default=1) * rows))
        if needed > _WORTH_RESAMPLING * share:
            sample = self._sample_of(cache, rows, needed)
            counted = self._sampled_counts(cache, cache.settled, sample)
        return sample, _digests(cache, counted)

    def _sample_of(self, cache: CountCache, rows: int, share: float) -> RowSample:
        """Returns a sample of about this share of the rows: in slices of time if some will do, and otherwise by id."""
        width = self._timing.width
        slices = (each for each in self._possible_slices(cache, share) if self._holds_its_share(cache, rows, each))
        sample = next(slices, RowSample(width, width))
        excess = sample.seconds / sample.period / share
        can_thin = excess > _WORTH_THINNING and self._reader.schema.id_as_integer
        return sample._replace(modulus=_prime_from(excess)) if can_thin else sample

    def _possible_slices(self, cache: CountCache, share: float) -> list[RowSample]:
        """Returns ways to take this share of the time, the cheapest first. Each slice lies within one bucket."""
        width, buckets, time = self._timing.width, len(cache.rows), self._reader.schema.time
        if time is None or time.dates:
            return []
        # One statement covers a slice in every few buckets. Traffic that keeps office hours may need one in each.
        spacing = max(1, min(ceil(buckets / MAX_SAMPLED_PERIODS), _MAX_PERIOD // width, int(1 / share)))
        periods = [spacing * width, width] if spacing <= _MAX_STATEMENTS else [spacing * width]
        # Times that are rounded to the minute need slices of a whole minute.
        slices = (
            RowSample(period, min(width, max(least, ceil(share * period))))
            for least in (1, MINUTE)
            for period in periods
        )
        return list(dict.fromkeys(slices))

    def _holds_its_share(self, cache: CountCache, rows: int, sample: RowSample) -> bool:
        """Returns whether slices hold the rows that their length calls for. If not, a batch may lie between them."""
        start, stop = self._seconds(cache, 0)
        step = MAX_SAMPLED_PERIODS * sample.period
        found = sum(
            self._reader.count_rows(begin, min(stop, begin + step), sample) for begin in range(start, stop, step)
        )
        least, most = _DUE_SHARE
        return least < found / (rows * sample.seconds / sample.period) < most

    def _sampled_counts(
        self, cache: CountCache, wanted: Bools, sample: RowSample | None = None
    ) -> list[CountsByAggregation]:
        """Counts the sample in the wanted buckets, with the outcomes of those in which they are kept current."""
        reader, sample = self._reader, sample or cache.sample
        withheld = cache.counts.too_many_values
        aggregations = [aggregation for aggregation in aggregations_of(reader.model) if aggregation not in withheld]
        return [
            reader.count(
                aggregations,
                *self._seconds(cache, low, high),
                self._timing.width,
                sample=sample,
                duplicates=Duplicates.NONE,
                with_outcomes=with_outcomes,
                progress=self._progress,
            ).by_aggregation
            for with_outcomes in (True, False)
            for low, high in runs(wanted & (cache.has_outcomes == with_outcomes))
        ]

    def _seconds(self, cache: CountCache, low: int, high: int | None = None) -> tuple[int, int]:
        """Returns the span in seconds of the buckets from index `low` up to `high`, or else up to the last."""
        return self._timing.seconds(cache.first + low, cache.stop if high is None else cache.first + high, self._now)


def _by_bucket(cache: CountCache, numbers: Mapping[int, int]) -> Floats:
    return np.array([numbers.get(bucket, 0) for bucket in range(cache.first, cache.stop)], dtype=float)


def _digests(cache: CountCache, counted: list[CountsByAggregation]) -> Floats:
    """Returns for each bucket a sum over its cells, in which each cell has an arbitrary weight of its own.

    It is a number and not a hash, because an engine's sums of floats differ in their last digits from run to run.
    """
    digests = np.zeros(len(cache.recounted_at))
    for by_aggregation in counted:
        for (aggregation, segment), counts in by_aggregation.items():
            names = [repr((*map(str, aggregation), segment, *cell)) for cell in counts.cells]
            weights = np.array([1 + zlib.crc32(name.encode()) / 2**32 for name in names])
            terms = weights[counts.cell] * np.arcsinh(counts.values).sum(axis=1)  # so that no huge sum hides the rest
            digests += np.bincount(counts.bucket - cache.first, terms, len(digests))
    return digests


def _totals(by_aggregation: CountsByAggregation) -> Iterator[tuple[str, Cell, int]]:
    """Yields the segment, the cell and the rows of each of everyone's cells."""
    for (aggregation, segment), counts in by_aggregation.items():
        if aggregation == TOTAL:
            yield from ((segment, cell, rows) for cell, rows in counts.rows_by_cell().items())


def _shares_of_outcomes(counted: list[CountsByAggregation]) -> list[float]:
    """Returns the share of the matured rows that has each of the two outcomes, or nothing if none has either."""
    total, by_outcome = 0, [0, 0]
    for _, cell, rows in _totals(counted[0] if counted else {}):  # the matured rows come first
        total += rows
        if isinstance(cell.outcome, int) and cell.outcome >= 0:
            by_outcome[cell.outcome % ABSENT_NEGATIVE] += rows
    return [rows / total for rows in by_outcome] if any(by_outcome) else []


def _shares_of_segments(counted: list[CountsByAggregation]) -> list[float]:
    by_segment = Counter[str]()
    for segment, _, rows in chain.from_iterable(map(_totals, counted)):
        by_segment[segment] += rows
    return [rows / by_segment.total() for rows in by_segment.values()]


def _prime_from(least: float) -> int:
    """Returns the first prime from `least` on. Ids that rise in steps still fill every remainder of a prime."""
    return next(n for n in count(max(7, ceil(least))) if all(n % factor for factor in range(2, isqrt(n) + 1)))

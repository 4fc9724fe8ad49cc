"""Finds out cheaply which past buckets have changed in the source.

Each probe sees what the others miss:

    table versions   that nothing was written at all, or that a great deal was
    row counts       predictions that were loaded late or deleted
    a sample         rows that were updated in place, and outcomes that were added or deleted, whatever their times
    `inserted_at`    single outcomes that arrive after their bucket has matured

A probe only points at buckets. Every count comes from a recount, so a probe that is wrong costs time and no more.
"""

import re
import zlib
from collections.abc import Mapping
from itertools import count
from math import ceil, isqrt

import numpy as np

from exporter.config.model import aggregations_of
from exporter.core.counts import ABSENT_NEGATIVE, TOTAL, Bools, CountsByAggregation, Floats
from exporter.core.durations import DAY, HOUR, MINUTE
from exporter.refresh.cache import CountCache, RefreshTiming, TableStates, runs
from exporter.source.query.selection import RowSample
from exporter.source.reader import MAX_SAMPLED_PERIODS, Duplicates, Progress, Reader

# A change to a day's worth of rows, however they are spread, is expected to touch this many rows of the sample.
_SAMPLED_PER_DAY = 240
_RARE_OUTCOMES_PER_DAY = 12  # and a change to a day's worth of the rarer outcome, this many
_MAX_SAMPLED_SHARE = 0.03
_MAX_PERIOD = 12 * HOUR
_HEAVY_WRITES = 0.01  # the share of a table's rows whose writing brings the next probe forward
_UNEXPLAINED_SECONDS = 5 * MINUTE  # the counters lag a little, so they may differ from the counts by this much traffic
_RECENT_BUCKETS = 24  # the closed buckets whose rows are always counted, since most late rows are only a little late
# With these, a model's rows can change although its own tables do not.
_READS_MORE_THAN_ITS_TABLES = re.compile(r"\b(select|now|current_\w+|localtimestamp)\b", re.IGNORECASE)


def nothing_written(before: TableStates | None, now: TableStates) -> bool:
    """Returns whether the engine vouches that the tables are as they were."""
    return before == now and None not in now.versions


def much_written(before: TableStates | None, now: TableStates) -> bool:
    """Returns whether a table has been emptied, filled, replaced or heavily written to."""
    if before is None or before.no_outcomes != now.no_outcomes:
        return True
    for old, new in zip(before.versions, now.versions, strict=True):
        if old and new and old.counters and new.counters:
            written = sum(new.counters[:3]) - sum(old.counters[:3])
            if old.storage != new.storage or abs(written) > _HEAVY_WRITES * new.counters.live:
                return True
    return False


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

    def __init__(self, reader: Reader, timing: RefreshTiming, now: float, progress: Progress | None) -> None:
        self._reader = reader
        self._timing = timing
        self._now = now
        self._progress = progress

    def table_states(self) -> TableStates:
        """Returns the present state of the model's tables."""
        schema = self._reader.schema
        tables = [table for table in (schema.predictions, schema.outcomes) if table]
        counted = schema.model.model_dump(exclude={"rules", "retrain", "features", "baseline"}, warnings=False)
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

    def late_outcomes(self, cache: CountCache) -> Floats:
        """Returns how many outcomes `inserted_at` shows to have reached each matured bucket since the last probe."""
        watched = cache.has_outcomes & (cache.recounted_at != self._now)
        if not watched.any():
            return np.zeros(len(watched))
        span = self._seconds(cache, 0, int(np.flatnonzero(watched)[-1]) + 1)
        inserted = int(min(cache.probed, self._now)) - self._timing.settling, int(self._now) + 1
        return _by_bucket(cache, self._reader.new_outcomes_by_bucket(*span, inserted)) * watched

    # The sample

    def with_other_samples(self, cache: CountCache) -> Bools:
        """Returns the buckets whose part of the sample is no longer what it was at their recount."""
        compared = cache.settled & (cache.recounted_at != self._now)
        return compared & ~np.isclose(self.digests(cache, compared), cache.digests, rtol=0, atol=1e-8)

    def digests(self, cache: CountCache, wanted: Bools) -> Floats:
        """Returns a number that stands for each wanted bucket's part of the sample, and 0 for the others."""
        return _digests(cache, self._sampled_counts(cache, wanted))

    def new_sample(self, cache: CountCache, rows: int, models: int) -> tuple[RowSample, Floats]:
        """Returns a sample of a source with so many rows that is large enough to show a change, and its digests.

        `models` is the number of models whose rows are counted together, each of which needs its share.
        """
        days = max(30, self._timing.retention / DAY)
        share = min(_MAX_SAMPLED_SHARE, _SAMPLED_PER_DAY * max(1, models / 10) * days / max(1, rows))
        sample = self._sample_of(cache, rows, share)
        counted = self._sampled_counts(cache, cache.settled, sample)
        if self._reader.model.task == "binary" and (rarer := _share_of_rarer_outcome(counted)) is not None:
            needed = min(_MAX_SAMPLED_SHARE, _RARE_OUTCOMES_PER_DAY * days / max(1, rarer * rows))
            if needed > 1.5 * share:
                sample = self._sample_of(cache, rows, needed)
                counted = self._sampled_counts(cache, cache.settled, sample)
        return sample, _digests(cache, counted)

    def _sample_of(self, cache: CountCache, rows: int, share: float) -> RowSample:
        """Returns a sample of about this share of the rows, in slices of time if those hold their due part of them."""
        reader, width = self._reader, self._timing.width
        # Periods are long enough for one statement to cover them all, and each slice lies within one bucket.
        buckets = min(ceil(len(cache.rows) / MAX_SAMPLED_PERIODS), _MAX_PERIOD // width, int(1 / share))
        period = width * max(1, buckets)
        sample, sampled = RowSample(width, width), rows
        if reader.schema.time and not reader.schema.time.dates:
            seconds = ceil(share * period)
            # Times may be rounded to the minute.
            for sliced in dict.fromkeys(RowSample(period, min(width, max(n, seconds))) for n in (1, MINUTE)):
                start, stop = self._seconds(cache, max(0, len(cache.rows) - MAX_SAMPLED_PERIODS * period // width))
                found = reader.count_rows(start, stop, sliced)
                covered = rows if start == cache.first * width else reader.count_rows(start, stop)
                if 0.6 < found / max(1, covered) * period / sliced.seconds < 1.5:
                    sample, sampled = sliced, rows * sliced.seconds // period
                    break
        excess = sampled / max(1, share * rows)
        return sample._replace(modulus=_prime_from(excess)) if excess > 3 and reader.schema.id_as_integer else sample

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


def _share_of_rarer_outcome(counted: list[CountsByAggregation]) -> float | None:
    """Returns the share of the sample that has the rarer outcome, or None if it holds no row whose outcome was read."""
    rows, by_outcome = 0, [0, 0]
    for (aggregation, _), counts in counted[0].items() if counted else ():
        if aggregation == TOTAL:
            for cell, number in counts.rows_by_cell().items():
                rows += number
                if isinstance(cell.outcome, int) and cell.outcome >= 0:
                    by_outcome[cell.outcome % ABSENT_NEGATIVE] += number
    return min(by_outcome) / rows if any(by_outcome) else None


def _prime_from(least: float) -> int:
    """Returns the first prime from `least` on. Ids that rise in steps still fill every remainder of a prime."""
    return next(n for n in count(max(7, ceil(least))) if all(n % factor for factor in range(2, isqrt(n) + 1)))

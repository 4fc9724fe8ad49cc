"""Replays a model's history through `evaluate`, to find what the daemon would have served."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

from exporter.alarms.episodes import Alarms
from exporter.alarms.evaluation import Evaluation, evaluate
from exporter.alarms.history import TrendCache
from exporter.config.model import aggregations_of
from exporter.config.resolve import ResolvedModel
from exporter.core.counts import Counts, bucket_counts_from_entries
from exporter.core.durations import HOUR, format_duration, format_instant
from exporter.core.errors import ConfigError
from exporter.metrics.spec import windows_at
from exporter.source.connection import Database
from exporter.source.features import count_features, feature_interval
from exporter.source.people import people_are_outgrown, with_people_of_windows
from exporter.source.query.validation import aggregations_over_limit, describe_too_many_values, verify_values_and_rates
from exporter.source.reader import Progress, Reader

log = logging.getLogger(__name__)

HEAD_BLOCK = 3 * HOUR  # Prometheus may still be writing this much, and backfilled blocks must not overlap it.
MAX_STEPS = 200_000
_FEATURE_COUNTS_PER_WINDOW = 30


@dataclass(frozen=True)
class BackfillRange:
    """This is the range to replay, in epoch seconds. Without a step, each model steps by its own bucket."""

    since: int
    until: int
    step: int | None = None

    def times(self, width: int) -> range:
        """Returns the times to write samples at. They are multiples of the step, where Grafana's queries fall."""
        step = self.step or width
        times = range(math.ceil(self.since / step) * step, self.until + 1, step)
        span = f"from {format_instant(self.since)} to {format_instant(self.until)}"
        if not times:
            raise ConfigError(f"--step: no step of {format_duration(step)} falls {span}; shorten it")
        if len(times) > MAX_STEPS:
            raise ConfigError(
                f"--step: {len(times):,} steps of {format_duration(step)} {span} are past the limit of "
                f"{MAX_STEPS:,}; lengthen it, or start later"
            )
        return times


def backfill_range(since: int, until: int | None, step: int | None, now: int) -> BackfillRange:
    """Returns the range to replay. By default it ends before the samples that Prometheus may still be writing."""
    period = BackfillRange(since, now - HEAD_BLOCK if until is None else min(until, now), step)
    if step == 0:
        raise ConfigError("--step: must be 1s at the least")
    if period.since > period.until:
        default = f", since --until defaults to {format_duration(HEAD_BLOCK)} ago" if until is None else ""
        raise ConfigError(f"--since: must be before {format_instant(period.until)}{default}")
    if period.until > now - HEAD_BLOCK:
        log.warning(
            "--until: the last %s overlap what a running Prometheus is still writing", format_duration(HEAD_BLOCK)
        )
    return period


def evaluations(
    resolved: ResolvedModel, database: Database, replay: BackfillRange, progress: Progress
) -> Iterator[tuple[Evaluation, list[int]]]:
    """Yields each evaluation with the times at which it held. All times in a bucket get the one from its start."""
    reader = Reader(database, resolved.name, resolved.model)
    width = reader.width
    times = replay.times(width)
    past_counts = _PastCounts(resolved, reader, replay.until)
    alarms = Alarms()
    trend_cache: TrendCache = {}
    logged_problems: set[str] = set()
    for now, times_in_bucket in groupby(times, lambda time: time // width * width):
        counts = past_counts.at(now)
        evaluation, alarms = evaluate(counts, resolved.spec, resolved.rules, alarms, now, trend_cache)
        problems = set(describe_too_many_values(resolved.name, resolved.model, counts.all_too_many_values))
        for problem in sorted(problems - logged_problems):
            log.error("%s", problem)
        logged_problems |= problems
        for episode in alarms.open:
            if episode.started == now:
                log.info("%s: breach from %s: %s", resolved.name, format_instant(now), episode.subject.labels)
        yield evaluation, list(times_in_bucket)
        progress((now - times[0]) / (times[-1] - times[0] + 1))


class _PastCounts:
    """Gives a model's counts at rising times. It reads ahead by one retention, so memory does not grow with history."""

    def __init__(self, resolved: ResolvedModel, reader: Reader, until: int) -> None:
        self._resolved = resolved
        self._reader = reader
        self._until = until
        self._counts = Counts(reader.width)
        self._read_until: int | None = None

    def at(self, now: int) -> Counts:
        """Returns the counts that the daemon would have had at `now`, which must not be before the last call's."""
        if self._read_until is None or self._read_until < now:
            self._read_ahead(now)
        counts = counts_held_at(self._counts, self._resolved, now)
        counts = counts.with_too_many_values(aggregations_over_limit(self._reader.schema, counts.by_aggregation))
        model, width = self._resolved.model, counts.width
        # Counting features or people reads a whole window from the source, so it is done only now and then.
        interval = max(feature_interval(model), model.longest_window.seconds // _FEATURE_COUNTS_PER_WINDOW)
        windows = windows_at(self._resolved.spec, width, now)
        if counts.feature_counts is None or now - counts.feature_counts.at >= interval:
            starts = {window.name: window.recent[0] * width for window in windows}
            self._counts = replace(self._counts, feature_counts=count_features(self._reader, counts, starts, now))
        people = counts.people
        if people is None or now - people.at >= interval or people_are_outgrown(counts, model.min_group_size):
            people = with_people_of_windows(self._reader, counts, windows, now - 1).people
            self._counts = replace(self._counts, people=people)
        return replace(counts, feature_counts=self._counts.feature_counts, people=people)

    def _read_ahead(self, now: int) -> None:
        """Drops the counts that have expired by `now`, and counts up to one retention after it."""
        model, width = self._resolved.model, self._counts.width
        kept = counts_held_at(self._counts, self._resolved, now)
        oldest = (now - model.retention) // width * width
        start = oldest if self._read_until is None else max(oldest, self._read_until)
        stop = min(now + model.retention, self._until) // width * width
        self._read_until = stop
        aggregations = [each for each in aggregations_of(model) if each not in kept.too_many_values]
        fresh = self._reader.count(aggregations, start, stop, width)
        merged = kept.replacing(start // width, stop // width, fresh.by_aggregation)
        self._counts = merged.with_too_many_values(fresh.too_many_values)
        verify_values_and_rates(self._reader.schema, self._counts.by_aggregation, oldest, stop)


def counts_held_at(counts: Counts, resolved: ResolvedModel, now: int) -> Counts:
    """Returns the part of the counts that the daemon would have held at `now`, which is the edge of a bucket."""
    oldest_bucket = (now - resolved.model.retention) // counts.width
    by_aggregation = {}
    for key, bucket_counts in counts.by_aggregation.items():
        part = bucket_counts.between(oldest_bucket, now // counts.width)
        if part.start < part.stop:
            by_aggregation[key] = bucket_counts_from_entries(
                list(bucket_counts.cells),
                bucket_counts.bucket[part],
                bucket_counts.cell[part],
                bucket_counts.values[part],
            )
    return replace(counts, by_aggregation=by_aggregation, closed=(now - resolved.spec.complete_after) // counts.width)

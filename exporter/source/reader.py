"""Counts one model's predictions in the database, in slices of time that each keep within the statement timeout."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from enum import Enum, auto
from typing import Any

import numpy as np

from exporter.config.model import ModelConfig
from exporter.core.counts import Aggregation, CountResult, Counts
from exporter.core.durations import DAY
from exporter.core.errors import ConfigError, StatementTimeoutError
from exporter.source.connection import Database
from exporter.source.query.collecting import Collector
from exporter.source.query.counting import CountingStatement
from exporter.source.query.runner import QueryRunner, TooManyValuesError
from exporter.source.query.selection import REDELIVERY, RowSample, Selection
from exporter.source.query.validation import aggregations_over_limit
from exporter.source.schema.expressions import Dimension
from exporter.source.schema.inspection import ids_may_repeat
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.times import TimeColumn, edges_reached

Progress = Callable[[float], None]  # called with the share done, between statements; it may raise to stop the count

_FIRST_SLICE = 1 / 32  # the share of the range that a slice covers until the source's speed is known
_MAX_GROWTH = 32  # how many times longer a slice may be than the one before
_MAX_COMPARED_BUCKETS = 1024  # in one statement, on an engine that finds buckets by comparison for want of `epoch`
MAX_SAMPLED_PERIODS = 300  # in one statement, in which each is a condition of its own
_MAX_TIMEOUTS = 4  # how many slices in a row may time out


class Duplicates(Enum):
    """This says where a count looks for an earlier row with a prediction's id."""

    NONE = auto()  # nowhere
    WITHIN_RANGE = auto()  # only among the counted rows, which is much cheaper for a short range
    AMONG_ALL = auto()


class Reader:
    """A reader counts the predictions of one model. Between counts it remembers their schema and the source's speed."""

    def __init__(self, database: Database, name: str, model: ModelConfig, *, start_small: bool = True) -> None:
        """With `start_small`, the first statement counts a small slice. Otherwise it tries the whole range."""
        self.database = database
        self.name = name
        self.model = model
        self._schema: SourceSchema | None = None
        self._ids_may_repeat: bool | None = None
        self._query_runner = QueryRunner()
        self._last_statement: CountingStatement | None = None
        self._slice_length: float | None = None if start_small else float("inf")  # in seconds of predictions

    @property
    def schema(self) -> SourceSchema:
        """The source schema, which is resolved when it is first asked for."""
        if self._schema is None:
            self._schema = SourceSchema(self.database, self.name, self.model)
        return self._schema

    def forget_schema(self) -> None:
        """Drops the source schema, so that the columns are looked at afresh next time."""
        self._schema = self._ids_may_repeat = None

    @property
    def width(self) -> int:
        """The width of the model's buckets in seconds, which is whole days if its times are dates."""
        dates = bool(self.schema.time and self.schema.time.dates)
        width = self.model.bucket_width(dates=dates)
        if dates and (width % DAY or self.model.windows[0].seconds < width):
            raise ConfigError(
                f"{self.schema.key}.bucket: the time column holds dates, so buckets and windows are whole days"
            )
        return width

    def count(
        self,
        aggregations: Sequence[Aggregation],
        start: int,
        stop: int,
        cut: int | Sequence[int],
        *,
        splits: Sequence[int] = (),
        sample: RowSample | None = None,
        with_outcomes: bool = True,
        duplicates: Duplicates = Duplicates.AMONG_ALL,
        feature: Dimension | None = None,
        progress: Progress | None = None,
    ) -> CountResult:
        """Counts the predictions from `start` up to `stop` by bucket, the latest slice first.

        `cut` is the width of a bucket in seconds, or else a list of times, in which case a prediction's bucket is the
        number of them that it has reached. The number of `splits` that it has reached is added to its bucket, so that
        a bucket in which a split falls is counted as two.

        With a `sample`, only its rows are counted. Unless `with_outcomes`, every outcome is counted as unknown, which
        saves the join. `feature` is the dimension that aggregations of a feature group by.
        """
        collector = Collector()
        column = self.schema.time
        if column is None:
            return collector.result()
        usual_length = self._slice_length or (stop - start) * _FIRST_SLICE
        length = float("inf") if sample else usual_length
        end = stop  # all from here on has been counted
        timeouts = 0
        while end > start:
            length = min(length, self._longest_slice(cut, sample))
            begin = start if length >= end - start else end - max(1, int(length))
            remaining = [aggregation for aggregation in aggregations if aggregation not in collector.too_many_values]
            statement = self._statement(remaining, feature)
            finds_newest = collector.newest is None
            selection = Selection(self.schema, column, begin, end, sample, with_outcomes, finds_newest)
            selection = replace(selection, duplicates_since=self._duplicates_since(begin, duplicates))
            began = time.monotonic()
            try:
                fetched = self._count_slice(collector, statement, selection, cut, splits)
            except TooManyValuesError as error:
                collector.too_many_values |= error.aggregations
            except StatementTimeoutError:
                timeouts += 1
                if timeouts == _MAX_TIMEOUTS or end - begin == 1:
                    raise
                length = (end - begin) / 8
            else:
                length = self._next_length(length, end - begin, time.monotonic() - began, fetched)
                timeouts = 0
                end = begin
                if end > start:
                    collector.too_many_values |= aggregations_over_limit(self.schema, collector.pending)
            if with_outcomes and not sample:  # the others are too quick to show the speed of a full count
                self._slice_length = length
            if progress:
                progress((stop - end) / (stop - start))
            if collector.too_many_values.issuperset(aggregations):
                break
        return collector.result()

    def _duplicates_since(self, start: int, duplicates: Duplicates) -> int | None:
        """Returns the time from which to look for an earlier row with the same id, or None if there is no need to."""
        if duplicates is Duplicates.NONE:
            return None
        if self._ids_may_repeat is None:
            self._ids_may_repeat = ids_may_repeat(self.schema)
        return start - REDELIVERY * (duplicates is Duplicates.AMONG_ALL) if self._ids_may_repeat else None

    def _longest_slice(self, cut: int | Sequence[int], sample: RowSample | None) -> float:
        """Returns the seconds that one statement may cover, where its text grows with them."""
        limits = [float("inf")]
        if isinstance(cut, int) and not self.database.dialect.has_epoch:
            limits.append(cut * _MAX_COMPARED_BUCKETS)
        if sample and sample.seconds < sample.period:
            limits.append(sample.period * MAX_SAMPLED_PERIODS)
        return min(limits)

    def _statement(self, aggregations: list[Aggregation], feature: Dimension | None) -> CountingStatement:
        """Returns the statement for some aggregations. The last one is reused if it fits, as it caches its keys."""
        if feature:
            return CountingStatement(self.schema, aggregations, feature)
        statement = self._last_statement
        if statement is None or statement.schema is not self.schema or statement.aggregations != aggregations:
            statement = self._last_statement = CountingStatement(self.schema, aggregations)
        return statement

    def _count_slice(
        self,
        collector: Collector,
        statement: CountingStatement,
        selection: Selection,
        cut: int | Sequence[int],
        splits: Sequence[int],
    ) -> int:
        """Counts one slice into the collector, and returns the number of rows that were fetched."""
        bucket, buckets = _bucketing(selection.time, selection.start, selection.stop, cut)
        if splits:
            splits_reached, _ = _bucketing(selection.time, selection.start, selection.stop, splits)
            bucket = f"{bucket} + {splits_reached}"
            buckets = range(buckets.start, buckets.stop + len(splits))
        with self.database.session(self.schema.key) as session:
            rows = self._query_runner.rows(session, statement, selection, bucket)
        collector.add(statement, selection, rows, buckets)
        return len(rows)

    def _next_length(self, length: float, covered: int, seconds_taken: float, fetched: int) -> float:
        """Returns the length of slice that should take the dialect's target time.

        The last slice was allowed `length`, and `covered` less than that if it reached the start of the range. A slice
        that is past the target yet far from the timeout still grows: where every statement scans the whole table,
        small slices only multiply the work.
        """
        dialect = self.database.dialect
        safe_seconds = self.database.timeout / 4
        growth = min(dialect.slice_seconds, safe_seconds) / max(seconds_taken, 1e-3)
        if growth < 1 and seconds_taken < safe_seconds / 2:
            growth = 1.5
        growth = min(growth, _MAX_GROWTH, dialect.slice_rows / max(fetched, 1))
        if covered < length and growth >= 1:
            return max(length, covered * growth)
        return covered * growth

    def rows_by_bucket(self, start: int, stop: int, *conditions: str) -> dict[int, int]:
        """Returns how many predictions that meet the conditions each bucket holds."""
        column = self.schema.time
        if column is None:
            return {}
        selection = Selection(self.schema, column, start, stop)
        times = selection.select_from(self.schema.predictions, f"{selection.sortable_time} AS t", *conditions)
        bucket, _ = _bucketing(column, start, stop, self.width)
        sql = f"SELECT b, COUNT(*) FROM (SELECT {bucket} AS b FROM ({times}) r) r GROUP BY b"
        return {int(number): rows for number, rows in self.database.rows(sql, self.schema.key)}

    def labelled_by_bucket(self, start: int, stop: int, inserted: tuple[int, int] | None = None) -> dict[int, int]:
        """Returns how many predictions in each bucket have an outcome, or one whose `inserted_at` is in a range."""
        schema = self.schema
        assert schema.id and schema.outcomes and schema.outcome_id and schema.label  # noqa: PT018
        wanted = f"{schema.label.sql} IS NOT NULL"
        if inserted and schema.inserted_at:
            wanted = schema.inserted_at.within(*inserted)
        ids = schema.outcomes.select(schema.outcome_id.sql, wanted)
        return self.rows_by_bucket(start, stop, f"{schema.id.sql} IN ({ids})")

    def count_rows(self, start: int, stop: int, sample: RowSample | None = None) -> int:
        """Returns how many predictions there are, which is several times cheaper than to ask by bucket."""
        column = self.schema.time
        if column is None:
            return 0
        sql = Selection(self.schema, column, start, stop, sample).select_from(self.schema.predictions, "COUNT(*)")
        return int(self.database.rows(sql, self.schema.key)[0][0])

    def count_without_time(self, start: int, stop: int) -> dict[str, int]:
        """Returns, by segment, how many of all the table's rows have a time that is NULL or unreadable."""
        by_segment = Counter[str]()
        if column := self.schema.time:
            faulty = f"({column.column.sql} IS NULL OR {column.unreadable(start, stop)})"
            for segment, rows in self._by_segment("COUNT(v)", "1", faulty):
                by_segment[segment] += rows
        return dict(by_segment)

    def newest_by_segment(self, start: int, stop: int) -> list[tuple[str, float]]:
        """Returns each segment that has predictions in a range, with the time of its latest one."""
        column = self.schema.time
        assert column is not None
        found = self._by_segment("MAX(v)", column.sortable(start, stop), column.within(start, stop))
        return [(segment, column.seconds(newest)) for segment, newest in found]

    def _by_segment(self, aggregate: str, value: str, condition: str) -> list[tuple[str, Any]]:
        """Returns an aggregate of the value `v` over the rows that meet a condition, for each stored segment."""
        schema, segment = self.schema, self.schema.segment
        rows = schema.predictions.select(f"{segment.sql if segment else 0} AS s, {value} AS v", condition)
        found = self.database.rows(f"SELECT s, {aggregate} FROM ({rows}) r GROUP BY s", schema.key)
        return [(segment.name_of(stored) if segment else "", result) for stored, result in found]


def _bucketing(column: TimeColumn, start: int, stop: int, cut: int | Sequence[int]) -> tuple[str, range]:
    """Returns SQL for the bucket of the time `t`, and the buckets that there can be."""
    if isinstance(cut, int):
        return column.bucket("t", start, stop, cut), range(start // cut, (stop - 1) // cut + 1)
    return edges_reached("t", [column.literal(edge) for edge in cut], 0), range(len(cut) + 1)


def count_between(
    reader: Reader, aggregations: Sequence[Aggregation], edges: Sequence[int], progress: Progress | None = None
) -> Counts:
    """Returns counts in which bucket i holds the predictions from edge i up to the next.

    It serves the commands that count once and keep no count cache.
    """
    counted = reader.count(aggregations, edges[0], edges[-1], edges[1:-1], progress=progress)
    return _checked_counts(reader, counted, edges)


def _checked_counts(reader: Reader, counted: CountResult, edges: Sequence[int]) -> Counts:
    """Returns the counts of a result without those that have too many values, and with the rows that have no time."""
    too_many_values = counted.too_many_values | aggregations_over_limit(reader.schema, counted.by_aggregation)
    counts = Counts(0, counted.by_aggregation, without_time=reader.count_without_time(edges[0], edges[-1]))
    return counts.with_too_many_values(too_many_values)


def count_between_and_by_bucket(
    reader: Reader, aggregations: Sequence[Aggregation], edges: Sequence[int], progress: Progress | None = None
) -> tuple[Counts, Counts]:
    """Returns what `count_between` does, and from the same pass over the rows, counts in the model's own buckets."""
    width = reader.width
    # Only an edge that falls inside a bucket needs the database to test each row against it.
    splits = [edge for edge in edges[1:-1] if edge % width]
    buckets_at_edges = np.array([edge // width for edge in edges[1:-1] if not edge % width])
    counted = reader.count(aggregations, edges[0], edges[-1], width, splits=splits, progress=progress)
    # Each counted bucket is the model's own plus the number of splits reached. These are the first after each split.
    first_buckets = np.array([split // width + reached for reached, split in enumerate(splits, 1)])
    checked = _checked_counts(reader, counted, edges)
    between, by_bucket = {}, {}
    for key, counts in checked.by_aggregation.items():
        splits_reached = first_buckets.searchsorted(counts.bucket, side="right")
        bucket = counts.bucket - splits_reached
        between[key] = replace(counts, bucket=splits_reached + buckets_at_edges.searchsorted(bucket, side="right"))
        by_bucket[key] = replace(counts, bucket=bucket)
    return replace(checked, by_aggregation=between), replace(checked, width=width, by_aggregation=by_bucket)

"""Counts one model's predictions, in slices that keep within the statement timeout.

Runs a counting statement in the cheapest form whose answer can be shown to be right.

One count between given times, for the commands that keep no counts.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from exporter.config.model import Model
from exporter.core.counts import CONFLICT, Aggregation, CountResult, Counts
from exporter.core.durations import DAY
from exporter.core.errors import ConfigError, StatementTimeoutError
from exporter.source.connection import Database, Row, Session
from exporter.source.dialects.base import ColumnType
from exporter.source.query.collecting import Collector
from exporter.source.query.counting import CountingStatement
from exporter.source.query.selection import AsOf, IdRange, Repeats, Selection
from exporter.source.query.validation import with_too_many_values
from exporter.source.schema.expressions import UNSEEN, Dimension
from exporter.source.schema.source_schema import SourceSchema
from exporter.source.schema.times import TimeColumn, ladder

Progress = Callable[[float], None]  # called with the share done, between statements; it may raise to stop

_FIRST_SLICE = 1 / 32  # of the range, until the source's speed is known
_MAX_LADDER = 1024  # buckets in one statement, on an engine without `epoch`
_MAX_TIMEOUTS = 4  # in a row

_MAX_RETRIES = 3  # in new spellings, for one statement


class Reader:
    def __init__(self, database: Database, name: str, model: Model, *, cautious: bool = True) -> None:
        """`cautious` starts with a small slice. Otherwise the first statement tries the whole range."""
        self.database = database
        self.name = name
        self.model = model
        self._schema: SourceSchema | None = None
        self._query_runner = QueryRunner()
        self._usual: CountingStatement | None = None
        self._slice: float | None = None if cautious else float("inf")  # seconds of predictions

    @property
    def schema(self) -> SourceSchema:
        if self._schema is None:
            self._schema = SourceSchema(self.database, self.name, self.model)
        return self._schema

    def forget(self) -> None:
        """Look at the columns afresh next time."""
        self._schema = None

    @property
    def width(self) -> int:
        dates = bool(self.schema.time and self.schema.time.dates)
        width = self.model.bucket_width(dates=dates)
        if dates and (width % DAY or self.model.windows[0].seconds < width):
            raise ConfigError(
                f"{self.schema.key}.bucket: the time column holds dates, so buckets and windows are whole days"
            )
        return width

    @property
    def can_move(self) -> bool:
        """Whether new outcomes can be found by `inserted_at`. A date is too coarse for that."""
        return self.schema.inserted_at is not None and not self.schema.inserted_at.dates

    def count(
        self,
        aggregations: Sequence[Aggregation],
        start: int,
        stop: int,
        cut: int | Sequence[int],
        *,
        splits: Sequence[int] = (),
        as_of: AsOf | None = None,
        changed: tuple[int, int] | None = None,
        feature: Dimension | None = None,
        progress: Progress | None = None,
    ) -> CountResult:
        """The predictions from `start` up to `stop`, in buckets of `cut` seconds, the latest slice first.

        Where `cut` is a list of times, a prediction's bucket is the number of them that it has reached. The number
        of `splits` that it has reached is added to its bucket, so that a bucket which one falls in is counted as two.
        """
        collector = Collector()
        column = self.schema.time
        if column is None:
            return collector.result()
        size = float("inf") if changed else self._slice or (stop - start) * _FIRST_SLICE
        end, timeouts = stop, 0
        while end > start:
            if isinstance(cut, int) and not self.database.dialect.has_epoch:
                size = min(size, cut * _MAX_LADDER)
            begin = start if size >= end - start else end - max(1, int(size))
            statement = self._statement([t for t in aggregations if t not in collector.too_many_values], feature)
            newest = collector.newest is None or column.iso_text  # the newest of text shows any that is no time
            selection = Selection(self.schema, column, begin, end, as_of, changed, newest=newest)
            began = time.monotonic()
            try:
                fetched = self._count_slice(collector, statement, selection, cut, splits)
            except TooManyValuesError as error:
                collector.too_many_values |= error.aggregations
            except StatementTimeoutError:
                timeouts += 1
                if timeouts == _MAX_TIMEOUTS or end - begin == 1:
                    raise
                size = (end - begin) / 8
            else:
                size, timeouts = self._next_size(size, end - begin, time.monotonic() - began, fetched), 0
                end = begin
                if end > start:
                    collector.too_many_values |= with_too_many_values(self.schema, collector.drafts)
            if not changed:
                self._slice = size
            if progress:
                progress((stop - end) / (stop - start))
            if collector.too_many_values.issuperset(aggregations):
                break
        return collector.result()

    def _statement(self, aggregations: list[Aggregation], feature: Dimension | None) -> CountingStatement:
        if feature:
            return CountingStatement(self.schema, aggregations, feature)
        if not (self._usual and self._usual.schema is self.schema and self._usual.aggregations == aggregations):
            self._usual = CountingStatement(self.schema, aggregations)
        return self._usual

    def _next_size(self, size: float, covered: int, seconds: float, fetched: int) -> float:
        """The slice that should take the dialect's target time.

        A slice that is past the target yet far from the timeout still grows: where every statement scans the
        whole table, small slices only multiply the work.
        """
        dialect, safe = self.database.dialect, self.database.timeout / 4
        growth = min(dialect.slice_seconds, safe) / max(seconds, 1e-3)
        if growth < 1 and seconds < safe / 2:
            growth = 1.5
        growth = min(growth, 32, dialect.slice_rows / max(fetched, 1))
        return max(size, covered * growth) if covered < size and growth >= 1 else covered * growth

    def _count_slice(
        self,
        collector: Collector,
        statement: CountingStatement,
        selection: Selection,
        cut: int | Sequence[int],
        splits: Sequence[int],
    ) -> int:
        bucket, buckets = _bucketing(selection.time, selection.start, selection.stop, cut)
        if splits:
            reached, _ = _bucketing(selection.time, selection.start, selection.stop, splits)
            bucket, buckets = f"{bucket} + {reached}", range(buckets.start, buckets.stop + len(splits))
        with self.database.session(self.schema.key) as session:
            rows = self._query_runner.rows(session, statement, selection, bucket)
        collector.add(statement, selection, rows, buckets)
        return len(rows)

    def rows_by_bucket(self, start: int, stop: int, width: int) -> dict[int, int]:
        """How many predictions each bucket holds. An index on the time is enough to answer."""
        if (column := self.schema.time) is None:
            return {}
        rows = Selection(self.schema, column, start, stop).of(
            self.schema.predictions, f"{column.position(start, stop)} AS t"
        )
        bucket, _ = _bucketing(column, start, stop, width)
        sql = f"SELECT b, COUNT(*) FROM (SELECT {bucket} AS b FROM ({rows}) r) r GROUP BY b"
        return {int(b): number for b, number in self.database.rows(sql, self.schema.key)}

    def rows(self, start: int, stop: int) -> int:
        """How many predictions there are, which is several times cheaper than to ask by bucket."""
        if (column := self.schema.time) is None:
            return 0
        sql = Selection(self.schema, column, start, stop).of(self.schema.predictions, "COUNT(*)")
        return int(self.database.rows(sql, self.schema.key)[0][0])


def _bucketing(column: TimeColumn, start: int, stop: int, cut: int | Sequence[int]) -> tuple[str, range]:
    """SQL for the bucket of `t`, and the buckets that there can be."""
    if isinstance(cut, int):
        return column.bucket("t", start, stop, cut), range(start // cut, (stop - 1) // cut + 1)
    return ladder("t", [column.literal(edge) for edge in cut], 0), range(len(cut) + 1)


class TooManyValuesError(Exception):
    """The statement must be asked again without these tallies."""

    def __init__(self, aggregations: set[Aggregation]) -> None:
        self.aggregations = aggregations


def with_bounds(session: Session, selection: Selection) -> Selection:
    """With its size and the range of its ids, where the engine holds those still for the session."""
    schema = selection.schema
    if not (schema.id and schema.outcome_id and schema.dialect.snapshots) or selection.changed:
        return selection
    if schema.outcomes:  # the next statement reads them, under the snapshot that this one takes
        session.lock([table.select("1", "1 = 0") for table in (schema.predictions, schema.outcomes)])
    ends = f", MIN({schema.id.sql}), MAX({schema.id.sql})" if schema.id.type is ColumnType.INTEGER else ""
    [(size, *ids)] = session.rows(selection.of(schema.predictions, f"COUNT(*){ends}"))
    if not ids or not all(isinstance(end, int) for end in ids):
        return replace(selection, size=size)
    return replace(selection, size=size, ids=IdRange(ids[0], ids[1], dense=ids[1] - ids[0] < 3 * size + 1000))


class QueryRunner:
    """Remembers how untidy a model's outcomes have been, so that a cheaper form fails only once."""

    def __init__(self) -> None:
        self._repeats = Repeats.NONE

    def rows(self, session: Session, statement: CountingStatement, selection: Selection, bucket: str) -> list[Row]:
        schema, retries = selection.schema, 0
        if statement.outcomes:
            selection = with_bounds(session, selection)
        if selection.size == 0:
            return []
        cheapest = Repeats.NONE if selection.size and schema.dialect.joins_without_index else Repeats.AGREEING
        while True:
            selection = replace(selection, repeats=max(self._repeats, cheapest))
            session.prefer_hashing(on=selection.repeats is not Repeats.CORRECTED)
            rows = session.rows(statement.sql(selection, bucket))
            if rows and (too_many_values := statement.too_many_values(rows[0])):
                raise TooManyValuesError(too_many_values)
            if not rows or rows[0][statement.places.bucket] is None:
                return []
            unseen_values = statement.unseen_values(rows)
            if selection.size not in (None, statement.total(rows)):
                if selection.repeats is Repeats.NONE:
                    self._repeats = Repeats.AGREEING
                else:
                    selection = replace(selection, ids=None, size=None)  # a file has changed since it was bounded
            elif retries < _MAX_RETRIES and _learn(session, selection, unseen_values):
                retries += 1
            elif (
                selection.repeats is Repeats.AGREEING
                and schema.inserted_at
                and unseen_values & {("y", CONFLICT), ("y", UNSEEN)}
            ):
                self._repeats = Repeats.CORRECTED
            else:
                return rows


def _learn(session: Session, selection: Selection, unseen_values: set[tuple[str, int]]) -> bool:
    """Look at the spellings that a statement did not know. Returns whether any was learned."""
    schema = selection.schema
    coders = {"p": schema.prediction, "y": schema.label, "decision": schema.decision}
    unseen = [coders[name] for name, code in unseen_values if code == UNSEEN]
    learned = False
    for table, words in schema.vocabularies():
        if words in unseen:
            coded = selection.of(table, f"{words.stored} AS v, {words.sql} AS code")
            found = session.rows(schema.commonest(f"({coded}) r WHERE code = {UNSEEN}"))
            learned |= words.learn(row[0] for row in found)
    return learned


def count_between(
    reader: Reader, aggregations: Sequence[Aggregation], edges: Sequence[int], progress: Progress | None = None
) -> Counts:
    """Bucket i holds the predictions from edge i up to the next."""
    counted = reader.count(aggregations, edges[0], edges[-1], edges[1:-1], progress=progress)
    return Counts(0, counted.by_aggregation).without(
        counted.too_many_values | with_too_many_values(reader.schema, counted.by_aggregation)
    )


def count_between_and_by_bucket(
    reader: Reader, aggregations: Sequence[Aggregation], edges: Sequence[int], progress: Progress | None = None
) -> tuple[Counts, Counts]:
    """What `count_between` gives, and from the same reading of the rows, their counts in the model's own buckets."""
    width, splits = reader.width, edges[1:-1]
    counted = reader.count(aggregations, edges[0], edges[-1], width, splits=splits, progress=progress)
    firsts = np.array([split // width + number for number, split in enumerate(splits, 1)])
    between, by_bucket = {}, {}
    for key, bucket_counts in counted.by_aggregation.items():
        reached = firsts.searchsorted(bucket_counts.bucket, side="right")
        between[key], by_bucket[key] = (
            replace(bucket_counts, bucket=reached),
            replace(bucket_counts, bucket=bucket_counts.bucket - reached),
        )
    too_many_values = counted.too_many_values | with_too_many_values(reader.schema, counted.by_aggregation)
    return Counts(0, between).without(too_many_values), Counts(width, by_bucket).without(too_many_values)

"""Counts one model's predictions, in slices that keep within the statement timeout."""

import time
from collections.abc import Callable, Sequence

from exporter.config.model import Model
from exporter.durations import DAY
from exporter.errors import ConfigError, StatementTimeoutError
from exporter.source.asking import Asker, CrowdedError
from exporter.source.collecting import Collector
from exporter.source.counting import Statement
from exporter.source.crowding import crowded_tallies
from exporter.source.database import Database
from exporter.source.dimensions import Dimension
from exporter.source.mapping import Mapping
from exporter.source.selection import AsOf, Selection
from exporter.source.times import TimeColumn, ladder
from exporter.tallies import Counted, Tally

Progress = Callable[[float], None]  # called with the share done, between statements; it may raise to stop

_FIRST_SLICE = 1 / 32  # of the range, until the source's speed is known
_MAX_LADDER = 1024  # buckets in one statement, on an engine without `epoch`
_MAX_TIMEOUTS = 4  # in a row


class Reader:
    def __init__(self, database: Database, name: str, model: Model, *, cautious: bool = True) -> None:
        """`cautious` starts with a small slice. Otherwise the first statement tries the whole range."""
        self.database = database
        self.name = name
        self.model = model
        self._mapping: Mapping | None = None
        self._asker = Asker()
        self._usual: Statement | None = None
        self._slice: float | None = None if cautious else float("inf")  # seconds of predictions

    @property
    def mapping(self) -> Mapping:
        if self._mapping is None:
            self._mapping = Mapping(self.database, self.name, self.model)
        return self._mapping

    def forget(self) -> None:
        """Look at the columns afresh next time."""
        self._mapping = None

    @property
    def width(self) -> int:
        dates = bool(self.mapping.time and self.mapping.time.dates)
        width = self.model.bucket_width(dates=dates)
        if dates and (width % DAY or self.model.windows[0].seconds < width):
            raise ConfigError(
                f"{self.mapping.key}.bucket: the time column holds dates, so buckets and windows are whole days"
            )
        return width

    @property
    def can_move(self) -> bool:
        """Whether new outcomes can be found by `inserted_at`. A date is too coarse for that."""
        return self.mapping.inserted_at is not None and not self.mapping.inserted_at.dates

    def count(
        self,
        tallies: Sequence[Tally],
        start: int,
        stop: int,
        cut: int | Sequence[int],
        *,
        splits: Sequence[int] = (),
        as_of: AsOf | None = None,
        changed: tuple[int, int] | None = None,
        feature: Dimension | None = None,
        progress: Progress | None = None,
    ) -> Counted:
        """The predictions from `start` up to `stop`, in buckets of `cut` seconds, the latest slice first.

        Where `cut` is a list of times, a prediction's bucket is the number of them that it has reached. The number
        of `splits` that it has reached is added to its bucket, so that a bucket which one falls in is counted as two.
        """
        collector = Collector()
        column = self.mapping.time
        if column is None:
            return collector.result()
        size = float("inf") if changed else self._slice or (stop - start) * _FIRST_SLICE
        end, timeouts = stop, 0
        while end > start:
            if isinstance(cut, int) and not self.database.dialect.has_epoch:
                size = min(size, cut * _MAX_LADDER)
            begin = start if size >= end - start else end - max(1, int(size))
            statement = self._statement([t for t in tallies if t not in collector.crowded], feature)
            newest = collector.newest is None or column.iso_text  # the newest of text shows any that is no time
            selection = Selection(self.mapping, column, begin, end, as_of, changed, newest=newest)
            began = time.monotonic()
            try:
                fetched = self._count_slice(collector, statement, selection, cut, splits)
            except CrowdedError as error:
                collector.crowded |= error.tallies
            except StatementTimeoutError:
                timeouts += 1
                if timeouts == _MAX_TIMEOUTS or end - begin == 1:
                    raise
                size = (end - begin) / 8
            else:
                size, timeouts = self._next_size(size, end - begin, time.monotonic() - began, fetched), 0
                end = begin
                if end > start:
                    collector.crowded |= crowded_tallies(self.mapping, collector.drafts)
            if not changed:
                self._slice = size
            if progress:
                progress((stop - end) / (stop - start))
            if collector.crowded.issuperset(tallies):
                break
        return collector.result()

    def _statement(self, tallies: list[Tally], feature: Dimension | None) -> Statement:
        if feature:
            return Statement(self.mapping, tallies, feature)
        if not (self._usual and self._usual.mapping is self.mapping and self._usual.tallies == tallies):
            self._usual = Statement(self.mapping, tallies)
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
        statement: Statement,
        selection: Selection,
        cut: int | Sequence[int],
        splits: Sequence[int],
    ) -> int:
        bucket, buckets = _bucketing(selection.time, selection.start, selection.stop, cut)
        if splits:
            reached, _ = _bucketing(selection.time, selection.start, selection.stop, splits)
            bucket, buckets = f"{bucket} + {reached}", range(buckets.start, buckets.stop + len(splits))
        with self.database.session(self.mapping.key) as session:
            rows = self._asker.rows(session, statement, selection, bucket)
        collector.add(statement, selection, rows, buckets)
        return len(rows)

    def rows_by_bucket(self, start: int, stop: int, width: int) -> dict[int, int]:
        """How many predictions each bucket holds. An index on the time is enough to answer."""
        if (column := self.mapping.time) is None:
            return {}
        rows = Selection(self.mapping, column, start, stop).of(
            self.mapping.predictions, f"{column.position(start, stop)} AS t"
        )
        bucket, _ = _bucketing(column, start, stop, width)
        sql = f"SELECT b, COUNT(*) FROM (SELECT {bucket} AS b FROM ({rows}) r) r GROUP BY b"
        return {int(b): number for b, number in self.database.rows(sql, self.mapping.key)}

    def rows(self, start: int, stop: int) -> int:
        """How many predictions there are, which is several times cheaper than to ask by bucket."""
        if (column := self.mapping.time) is None:
            return 0
        sql = Selection(self.mapping, column, start, stop).of(self.mapping.predictions, "COUNT(*)")
        return int(self.database.rows(sql, self.mapping.key)[0][0])


def _bucketing(column: TimeColumn, start: int, stop: int, cut: int | Sequence[int]) -> tuple[str, range]:
    """SQL for the bucket of `t`, and the buckets that there can be."""
    if isinstance(cut, int):
        return column.bucket("t", start, stop, cut), range(start // cut, (stop - 1) // cut + 1)
    return ladder("t", [column.literal(edge) for edge in cut], 0), range(len(cut) + 1)

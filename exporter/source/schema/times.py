"""Writes the SQL that compares and buckets times, however a column stores them.

A column may hold timestamps with or without a time zone, dates, epoch numbers, or ISO 8601 text. Times in Python are
epoch seconds, and a range runs from `start` up to but not including `stop`.
"""

import re
from bisect import bisect_left
from calendar import monthrange
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from exporter.core.durations import DAY, HOUR
from exporter.core.errors import ConfigError
from exporter.source.dialects.base import ColumnType, Dialect
from exporter.source.schema.tables import Column, Table

EPOCH_UNITS = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}
# An epoch's unit can be told between 1973 and 2096. Numbers such as 20260301 and 20260301120000 fall outside.
EARLIEST_EPOCH = 10**8
LATEST_EPOCH = 4 * 10**9

_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d([.,]\d+)?)? ?(Z|z|UTC|[+-]\d\d(:?\d\d)?)?)?")
_STRAY_SHARE = 0.1  # of a sample, at each end of its order, that has no say in how the column is read
_WIDEST_OFFSET = 15 * HOUR
_TRANSITION_BLOCK = 256 * DAY  # a zone's changes of offset are searched for, and cached, in blocks this long


@dataclass(frozen=True)
class TimeColumn:
    """A column of times, with the form in which it stores them."""

    table: Table
    column: Column
    zone: str = "UTC"  # of the times that do not state their own
    scale: int = 0  # for an epoch number, its units in a second; otherwise 0
    dates: bool = False  # whether it holds whole days, which are taken as UTC days

    @property
    def dialect(self) -> Dialect:
        return self.table.dialect

    @property
    def iso_text(self) -> bool:
        return self.column.type is ColumnType.TEXT and not self.scale

    @property
    def sorts_exactly(self) -> bool:
        """Whether an index on the column can find a few seconds. Text sorts only roughly as its times do."""
        return self.column.type is not ColumnType.TEXT

    def sortable(self, start: int, stop: int) -> str:
        """Returns SQL that sorts as the time does, and can be compared with a `literal`.

        That is the bare column, unless the column is text. It is exact for the times from `start` to `stop`, and NULL
        for text that is no time.
        """
        if self.iso_text:
            return self.parsed(start, stop)
        if self.column.type is ColumnType.TEXT:
            return self.dialect.number(self.column.sql, ColumnType.TEXT)
        return self.column.sql

    def sortable_with_fraction(self, start: int, stop: int) -> str:
        """Returns SQL like `sortable`, but exact to fractions of a second."""
        if not self.iso_text:
            return self.sortable(start, stop)
        after_seconds = f"REPLACE(SUBSTR({self.column.sql}, 20), ',', '.')"
        fraction = f"CASE WHEN {after_seconds} LIKE '.%' THEN {self.dialect.parse_fraction(after_seconds)} ELSE 0 END"
        return f"({self.parsed(start, stop)} + {fraction})"

    def literal(self, seconds: int) -> str:
        """Returns a time as a literal to compare with `sortable`. For a column of dates, it is rounded up to a day."""
        if self.scale or self.iso_text:
            return str(seconds * (self.scale or 1))
        if self.column.type is ColumnType.DATE:
            return f"DATE '{_format_utc(seconds + DAY - 1, '%Y-%m-%d')}'"
        zoned = self.column.type is ColumnType.INSTANT
        moment = seconds if zoned or self.zone == "UTC" else _wall_time(self.zone, seconds)
        return self.dialect.timestamp_literal(_format_utc(moment, "%Y-%m-%d %H:%M:%S"), zoned=zoned)

    def seconds(self, fetched: Any) -> float:
        """Returns the epoch seconds of a fetched value of `sortable`."""
        if isinstance(fetched, datetime):
            zone = UTC if self.column.type is ColumnType.INSTANT else ZoneInfo(self.zone)
            return (fetched if fetched.tzinfo else fetched.replace(tzinfo=zone)).timestamp()
        if isinstance(fetched, date):
            return (fetched - date(1970, 1, 1)).days * DAY
        return float(fetched) / (self.scale or 1)

    def within(self, start: int, stop: int) -> str:
        """Returns the condition that the time is in a range, in a form that an index on the column can serve."""
        sortable = self.sortable(start, stop)
        if self.iso_text:
            return f"{_iso_near(self.column.sql, start, stop)} AND {sortable} BETWEEN {start} AND {stop - 1}"
        return f"{sortable} >= {self.literal(start)} AND {sortable} < {self.literal(stop)}"

    def unreadable(self, start: int, stop: int) -> str:
        """Returns the condition that a value is not NULL, and yet is no plausible time in the column's form.

        Text that sorts before `start` is judged by its shape alone, which is much quicker than to parse it.
        """
        sql = self.column.sql
        if not self.iso_text:
            value = self.sortable(start, stop)
            implausible = f"{value} < {self.literal(EARLIEST_EPOCH)} OR {value} >= {self.literal(LATEST_EPOCH)}"
            return f"({implausible} OR {sql} IS NOT NULL AND {value} IS NULL)" if value != sql else f"({implausible})"
        # CASE keeps every engine from parsing text before it has seen the shape.
        return (
            f"CASE WHEN NOT ({self.shaped_like_a_date}) THEN 1 WHEN {sql} < {_below_hour(start - DAY)} THEN 0"
            f" WHEN {sql} IS NOT NULL AND {self.parsed(start, stop)} IS NULL THEN 1 END = 1"
        )

    @property
    def shaped_like_a_date(self) -> str:
        """The condition that ISO text starts with something like a date."""
        sql = self.column.sql
        return (
            f"{sql} LIKE '____-__-__%' AND {sql} BETWEEN '1000-01-01' AND '2999-12-31'"
            f" AND SUBSTR({sql}, 6, 2) BETWEEN '01' AND '12' AND SUBSTR({sql}, 9, 2) BETWEEN '01' AND '31'"
        )

    def bucket(self, sortable: str, start: int, stop: int, width: int) -> str:
        """Returns SQL for the bucket of a time in the range, which is floor(epoch seconds ÷ `width`)."""
        if self.scale or self.iso_text:
            return self.dialect.floor_divide(sortable, width * (self.scale or 1))
        first, last = start // width, (stop - 1) // width
        if first == last or not self.dialect.has_epoch:
            edges = [self.literal(bucket * width) for bucket in range(first + 1, last + 1)]
            return edges_reached(sortable, edges, first)
        epoch = self.dialect.epoch(sortable)
        if self.column.type is ColumnType.LOCAL:
            epoch = self._to_utc(epoch, start, stop)
        return self.dialect.floor_divide(epoch, width)

    def parsed(self, start: int, stop: int) -> str:
        """Returns SQL for the whole epoch seconds of ISO text, which is NULL for text that is no time."""
        epoch = _iso_epoch(self.dialect, self.column.sql, start, stop)
        if self.zone == "UTC":
            return epoch
        from_local = self._to_utc(epoch, start, stop)
        return f"CASE WHEN {self.dialect.has_offset(self.column.sql)} THEN {epoch} ELSE {from_local} END"

    def _to_utc(self, wall: str, start: int, stop: int) -> str:
        """Returns SQL for the epoch seconds of a wall time in the column's zone, which is given in seconds too."""
        if self.zone == "UTC":
            return wall
        transitions = _transitions_near(self.zone, start, stop)
        if not transitions:
            return f"({wall} - ({_utc_offset(self.zone, start)}))"
        cases = "".join(
            f" WHEN {wall} < {change.at + change.offset_before} THEN {wall} - ({change.offset_before})"
            f" WHEN {wall} < {change.first_wall_time} THEN {change.at - 1}"
            for change in transitions
        )
        return f"CASE{cases} ELSE {wall} - ({transitions[-1].offset_after}) END"


def time_column(table: Table, column: Column, zone: str) -> TimeColumn | None:
    """Returns a column with the form in which it stores times, or None while it has no value to tell that by."""
    dialect = table.dialect
    if column.type in (ColumnType.INSTANT, ColumnType.LOCAL, ColumnType.DATE):
        return TimeColumn(table, column, zone, dates=column.type is ColumnType.DATE)
    if not column.type.numeric and column.type is not ColumnType.TEXT:
        raise ConfigError(f"{column.key}: not a timestamp, date, ISO 8601 text or epoch number; name another column")

    # Zero and empty text stand for a time that was never set.
    if dialect.untyped:
        value = f"NULLIF(NULLIF({column.sql}, ''), 0)"
    elif column.type.numeric:
        value = f"NULLIF({column.sql}, 0)"
    else:
        value = f"NULLIF({column.sql}, '')"
    # A stray value may sort anywhere, so the ends of the sample are left out: one value or more, unless it is tiny.
    ranks = "ROW_NUMBER() OVER (ORDER BY v) AS i, COUNT(*) OVER () AS n"
    trimmed = f"n < 3 OR (i > 1 AND i < n AND i > n * {_STRAY_SHARE} AND i <= n * {1 - _STRAY_SHARE})"
    ends = f"MIN(CASE WHEN {trimmed} THEN v END), MAX(CASE WHEN {trimmed} THEN v END)"
    with_time_of_day = f"COUNT(CASE WHEN {dialect.text('v')} LIKE '____-__-_____:%' THEN 1 END)"
    sql = f"SELECT {ends}, {with_time_of_day} FROM (SELECT v, {ranks} FROM {table.sample(value)}) r"
    [(least, greatest, timestamps)] = table.database.rows(sql, column.key)
    if least is None:
        return None

    scale = _scale_of(column, least)
    starts_alike = not scale and _ISO_TIME.match(str(greatest))  # a fault after its date is that one row's
    if not starts_alike and scale != _scale_of(column, greatest):
        raise ConfigError(
            f'{column.key}: holds times in more than one form, such as "{least}" and "{greatest}"; '
            "convert them with {sql: ...}"
        )
    if not scale and not dialect.has_epoch:
        raise ConfigError(f"{column.key}: times stored as text need a tested engine; cast them with {{sql: ...}}")
    dates = not scale and not timestamps
    return TimeColumn(table, column, "UTC" if dates else zone, scale, dates)


def _scale_of(column: Column, value: object) -> int:
    """Returns the units in a second of an epoch number, or 0 for ISO text. Any other value is refused."""
    if isinstance(value, str) and _ISO_TIME.fullmatch(value.rstrip()):
        return 0
    text = str(value)
    if re.fullmatch(r"[\d.]+(e\+\d+)?", text, re.IGNORECASE) and text.count(".") < 2:
        for scale in EPOCH_UNITS:
            if EARLIEST_EPOCH <= float(text) / scale < LATEST_EPOCH:
                return scale
    raise ConfigError(
        f'{column.key}: "{text[:40]}" is neither ISO 8601 (2026-03-01 12:00:00) nor epoch seconds or '
        "milliseconds; convert it with {sql: ...}"
    )


def edges_reached(sql: str, edges: Sequence[str], first: int) -> str:
    """Returns SQL for `first` plus the number of sorted edges that a value has reached, as a binary search."""
    if not edges:
        return str(first)
    middle = len(edges) // 2
    below = edges_reached(sql, edges[:middle], first)
    above = edges_reached(sql, edges[middle + 1 :], first + middle + 1)
    return f"CASE WHEN {sql} < {edges[middle]} THEN {below} ELSE {above} END"


def _format_utc(seconds: int, pattern: str) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(pattern)


# ISO 8601 text sorts only roughly as its times do: it may have an offset, and either a space or a T before the hour.


def _iso_near(text: str, start: int, stop: int) -> str:
    """Returns a condition that holds for every time in the range, and for some beside it. An index can serve it."""
    return f"{text} >= {_below_hour(start - _WIDEST_OFFSET)} AND {text} < {_above_hour(stop + _WIDEST_OFFSET)}"


def _below_hour(seconds: int) -> str:
    """Returns a literal that no text of this hour or a later one sorts below, since a space sorts below T."""
    return _format_utc(seconds, "'%Y-%m-%d %H'")


def _above_hour(seconds: int) -> str:
    """Returns a literal that all text of this hour or an earlier one sorts below."""
    return _format_utc(seconds + HOUR, "'%Y-%m-%dT%H'")


def _iso_epoch(dialect: Dialect, text: str, start: int, stop: int) -> str:
    """Returns the dialect's `parse_time`, made NULL for days near the range that do not exist, such as February 30."""
    first = datetime.fromtimestamp(start - 2 * DAY, UTC)
    last = datetime.fromtimestamp(stop + 2 * DAY, UTC)
    cases = ""
    for months in range(first.year * 12 + first.month - 1, last.year * 12 + last.month - 1):
        year, month = months // 12, months % 12 + 1
        _, days = monthrange(year, month)
        if days < 31:
            cases += f" WHEN {text} BETWEEN '{year}-{month:02}-{days + 1}' AND '{year}-{month:02}-32' THEN NULL"
    return f"CASE{cases} ELSE {dialect.parse_time(text)} END" if cases else dialect.parse_time(text)


# Wall times are worked out here, because a server may lack the tables of time zones. A wall time that occurs twice is
# read as the first. One that the clocks skipped is read as the moment before they jumped. Later wall times are then
# never earlier instants, so a range of instants is a range of wall times.


class Transition(NamedTuple):
    """A transition is an instant at which a zone changes its offset from UTC. All its fields are in seconds."""

    at: int
    offset_before: int
    offset_after: int

    @property
    def first_wall_time(self) -> int:
        """The first wall time that is read with the new offset."""
        return self.at + max(self.offset_before, self.offset_after)


def _wall_time(zone: str, instant: int) -> int:
    """Returns the earliest wall time that is read as `instant` or later."""
    passed = [change.first_wall_time for change in _transitions_near(zone, instant, instant) if change.at <= instant]
    return max([instant + _utc_offset(zone, instant), *passed])


def _transitions_near(zone: str, start: float, stop: float) -> list[Transition]:
    """Returns the transitions from two days before `start` to two days after `stop`."""
    low, high = start - 2 * DAY, stop + 2 * DAY
    blocks = range(int(low // _TRANSITION_BLOCK), int(high // _TRANSITION_BLOCK) + 1)
    return [change for block in blocks for change in _transitions_in(zone, block) if low <= change.at <= high]


@lru_cache(maxsize=256)
def _transitions_in(zone: str, block: int) -> tuple[Transition, ...]:
    transitions = []
    for day in range(block * _TRANSITION_BLOCK, (block + 1) * _TRANSITION_BLOCK, DAY):
        before, after = _utc_offset(zone, day), _utc_offset(zone, day + DAY)
        if before != after:
            second = bisect_left(range(day, day + DAY + 1), True, key=lambda t: _utc_offset(zone, t) != before)
            transitions.append(Transition(day + second, before, after))
    return tuple(transitions)


def _utc_offset(zone: str, instant: float) -> int:
    offset = datetime.fromtimestamp(instant, ZoneInfo(zone)).utcoffset()
    return int(offset.total_seconds()) if offset else 0

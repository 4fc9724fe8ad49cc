"""SQL for a time column in any of its stored forms.

SQL for times that are stored as ISO 8601 text, which sorts only roughly as the times do.

Wall-clock times in a zone, worked out here because a server may lack the zone tables.

A wall time that occurs twice is read as the first. One that the clocks skipped is read as the moment before
they jumped. Later wall times are then never earlier instants, so a range of instants is a range of wall times.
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

_ISO = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d([.,]\d+)?)? ?(Z|z|UTC|[+-]\d\d(:?\d\d)?)?)?")
EPOCH_UNITS = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}
# The position of text that is no time is this plus the start of the range. It is later than any time, so the
# newest position of a count shows that the count met some, at no cost for the other rows.
_UNREADABLE = 10**12

_WIDEST_OFFSET = 15 * HOUR

_STRETCH = 256 * DAY


def ladder(sql: str, edges: Sequence[str], first: int) -> str:
    """`first` plus the number of edges that a value has reached, found by halving."""
    if not edges:
        return str(first)
    middle = len(edges) // 2
    below, above = ladder(sql, edges[:middle], first), ladder(sql, edges[middle + 1 :], first + middle + 1)
    return f"CASE WHEN {sql} < {edges[middle]} THEN {below} ELSE {above} END"


@dataclass(frozen=True)
class TimeColumn:
    """A `position` sorts as the time does and compares with a `literal`: the bare column, unless that is text."""

    table: Table
    column: Column
    zone: str = "UTC"
    scale: int = 0  # of an epoch: units in a second
    dates: bool = False  # whole days, which are taken as UTC days

    @property
    def dialect(self) -> Dialect:
        return self.table.dialect

    @property
    def iso_text(self) -> bool:
        return self.column.type is ColumnType.TEXT and not self.scale

    def position(self, start: int, stop: int) -> str:
        """Exact for times from `start` to `stop`."""
        if self.iso_text:
            unreadable = f"CASE WHEN {self.column.sql} <> '' THEN {_UNREADABLE + start} END"
            return f"COALESCE({self.parsed(start, stop)}, {unreadable})"
        return (
            self.dialect.number(self.column.sql, ColumnType.TEXT)
            if self.column.type is ColumnType.TEXT
            else self.column.sql
        )

    def order(self, start: int, stop: int) -> str:
        """The position, down to fractions of a second. NULL for text that is no time."""
        if not self.iso_text:
            return self.position(start, stop)
        rest = f"REPLACE(SUBSTR({self.column.sql}, 20), ',', '.')"
        fraction = f"CASE WHEN {rest} LIKE '.%' THEN {self.dialect.fraction(rest)} ELSE 0 END"
        return f"({self.parsed(start, stop)} + {fraction})"

    def literal(self, seconds: int) -> str:
        if self.scale or self.iso_text:
            return str(seconds * (self.scale or 1))
        if self.column.type is ColumnType.DATE:
            return f"DATE '{format_utc(seconds + DAY - 1, '%Y-%m-%d')}'"
        zoned = self.column.type is ColumnType.INSTANT
        moment = seconds if zoned or self.zone == "UTC" else wall_time(self.zone, seconds)
        return self.dialect.timestamp(format_utc(moment, "%Y-%m-%d %H:%M:%S"), zoned=zoned)

    def seconds(self, position: Any) -> float:
        """Epoch seconds of a fetched position. Text that is no time is refused, since no window could hold its row."""
        if isinstance(position, datetime):
            zone = UTC if self.column.type is ColumnType.INSTANT else ZoneInfo(self.zone)
            return (position if position.tzinfo else position.replace(tzinfo=zone)).timestamp()
        if isinstance(position, date):
            return (position - date(1970, 1, 1)).days * DAY
        if self.iso_text and position >= _UNREADABLE:
            raise self._unreadable(int(position) - _UNREADABLE)
        return float(position) / (self.scale or 1)

    def _unreadable(self, start: int) -> ConfigError:
        text, stop = self.column.sql, start + 20 * 365 * DAY
        sql = self.table.select(f"MIN({text})", iso_near(text, start, stop), f"{self.parsed(start, stop)} IS NULL")
        [(value,)] = self.table.database.rows(sql, self.column.key)
        return ConfigError(
            f'{self.column.key}: "{str(value)[:40]}" is not an ISO 8601 time that exists; '
            "leave such rows out with where, or convert them with {sql: ...}"
        )

    def within(self, start: int, stop: int) -> str:
        """A condition that an index on the column can serve. It lets in text that is no time, but sorts near."""
        if not self.iso_text:
            position = self.position(start, stop)
            return f"{position} >= {self.literal(start)} AND {position} < {self.literal(stop)}"
        exact = f"COALESCE({self.parsed(start, stop)}, {start}) BETWEEN {start} AND {stop - 1}"
        if inside := iso_inside(self.column.sql, start, stop):
            exact = f"({inside} OR {exact})"  # only text near the ends is parsed
        return f"{iso_near(self.column.sql, start, stop)} AND {exact}"

    def bucket(self, position: str, start: int, stop: int, width: int) -> str:
        """The bucket of a position from `start` to `stop`."""
        first, last = start // width, (stop - 1) // width
        if self.scale or self.iso_text:
            return self.dialect.quotient(position, width * (self.scale or 1))
        if first == last or not self.dialect.has_epoch:
            return ladder(position, [self.literal(b * width) for b in range(first + 1, last + 1)], first)
        epoch = self.dialect.epoch(position)
        return self.dialect.quotient(
            self._utc(epoch, start, stop) if self.column.type is ColumnType.LOCAL else epoch, width
        )

    def _utc(self, wall: str, start: int, stop: int) -> str:
        if self.zone == "UTC":
            return wall
        changes = transitions(self.zone, start, stop)
        cases = "".join(
            f" WHEN {wall} < {t.at + t.before} THEN {wall} - ({t.before}) WHEN {wall} < {t.wall} THEN {t.at - 1}"
            for t in changes
        )
        final = f"{wall} - ({changes[-1].after if changes else offset(self.zone, start)})"
        return f"CASE{cases} ELSE {final} END" if cases else f"({final})"

    def parsed(self, start: int, stop: int) -> str:
        """Whole epoch seconds of ISO text, or NULL."""
        epoch = iso_epoch(self.dialect, self.column.sql, start, stop)
        if self.zone == "UTC":
            return epoch
        local = self._utc(epoch, start, stop)
        return f"CASE WHEN {self.dialect.has_offset(self.column.sql)} THEN {epoch} ELSE {local} END"


def time_column(table: Table, column: Column, zone: str) -> TimeColumn | None:
    """How a column stores times, or None while it has no value to tell by."""
    dialect = table.dialect
    if column.type in (ColumnType.INSTANT, ColumnType.LOCAL, ColumnType.DATE):
        return TimeColumn(table, column, zone, dates=column.type is ColumnType.DATE)
    if not column.type.numeric and column.type is not ColumnType.TEXT:
        raise ConfigError(f"{column.key}: not a timestamp, date, ISO 8601 text or epoch number; name another column")
    unset = "0" if column.type.numeric else "''"
    value = f"NULLIF(NULLIF({column.sql}, ''), 0)" if dialect.untyped else f"NULLIF({column.sql}, {unset})"
    [(*ends, longest)] = table.database.rows(
        f"SELECT MIN(v), MAX(v), MAX(LENGTH({dialect.text('v')})) FROM {table.sample(value)}", column.key
    )
    if ends[0] is None:
        return None
    scales = {_scale(column, end) for end in ends}
    if len(scales) > 1:
        raise ConfigError(
            f'{column.key}: holds times in more than one form, such as "{ends[0]}" and "{ends[1]}"; '
            "convert them with {sql: ...}"
        )
    scale = scales.pop()
    if not scale and not dialect.has_epoch:
        raise ConfigError(f"{column.key}: times stored as text need a tested engine; cast them with {{sql: ...}}")
    dates = not scale and longest == len("2000-01-01")
    return TimeColumn(table, column, "UTC" if dates else zone, scale, dates)


def _scale(column: Column, value: object) -> int:
    """Units in a second, or 0 for ISO text."""
    if isinstance(value, str) and _ISO.fullmatch(value.rstrip()):
        return 0
    if re.fullmatch(r"[\d.]+(e\+\d+)?", str(value), re.IGNORECASE) and str(value).count(".") < 2:
        # From 1973 to 2096, so that numbers such as 20260301 and 20260301120000 are not taken for epochs.
        for scale in EPOCH_UNITS:
            if 1e8 <= float(str(value)) / scale < 4e9:
                return scale
    raise ConfigError(
        f'{column.key}: "{str(value)[:40]}" is neither ISO 8601 (2026-03-01 12:00:00) nor epoch seconds or '
        "milliseconds; convert it with {sql: ...}"
    )


def format_utc(seconds: int, pattern: str) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime(pattern)


def _lowest(seconds: int) -> str:
    """Text of an earlier hour sorts below this, and that of this hour does not: a space sorts below T."""
    return format_utc(seconds, "'%Y-%m-%d %H'")


def _highest(seconds: int) -> str:
    """Text of a later hour sorts from this on, and that of this hour does not."""
    return format_utc(seconds + HOUR, "'%Y-%m-%dT%H'")


def iso_near(text: str, start: int, stop: int) -> str:
    """True for every time from `start` up to `stop`, and for some beside them. An index can serve it."""
    return f"{text} >= {_lowest(start - _WIDEST_OFFSET)} AND {text} < {_highest(stop + _WIDEST_OFFSET)}"


def iso_inside(text: str, start: int, stop: int) -> str | None:
    """True only for times from `start` up to `stop`, whatever their offset. None where the range is too short."""
    first, last = _highest(start + _WIDEST_OFFSET), _lowest(stop - _WIDEST_OFFSET)
    return f"{text} >= {first} AND {text} < {last}" if first < last else None


def iso_epoch(dialect: Dialect, text: str, start: int, stop: int) -> str:
    """`parse_time`, but NULL also for the days that do not exist, such as February 30, near the range."""
    first, last = (datetime.fromtimestamp(moment, UTC) for moment in (start - 2 * DAY, stop + 2 * DAY))
    cases = ""
    for index in range(first.year * 12 + first.month - 1, last.year * 12 + last.month - 1):
        year, month = index // 12, index % 12 + 1
        if (days := monthrange(year, month)[1]) < 31:
            cases += f" WHEN {text} BETWEEN '{year}-{month:02}-{days + 1}' AND '{year}-{month:02}-32' THEN NULL"
    return f"CASE{cases} ELSE {dialect.parse_time(text)} END" if cases else dialect.parse_time(text)


class Transition(NamedTuple):
    at: int
    before: int  # offsets from UTC, in seconds
    after: int

    @property
    def wall(self) -> int:
        """The first wall time that is read with the new offset."""
        return self.at + max(self.before, self.after)


def offset(zone: str, instant: float) -> int:
    shift = datetime.fromtimestamp(instant, ZoneInfo(zone)).utcoffset()
    return int(shift.total_seconds()) if shift else 0


@lru_cache(maxsize=256)
def _transitions_in(zone: str, stretch: int) -> tuple[Transition, ...]:
    found = []
    for day in range(stretch * _STRETCH, (stretch + 1) * _STRETCH, DAY):
        before, after = offset(zone, day), offset(zone, day + DAY)
        if before != after:
            second = bisect_left(range(day, day + DAY + 1), True, key=lambda t: offset(zone, t) != before)
            found.append(Transition(day + second, before, after))
    return tuple(found)


def transitions(zone: str, start: float, stop: float) -> list[Transition]:
    """The changes of offset from two days before `start` to two days after `stop`."""
    low, high = start - 2 * DAY, stop + 2 * DAY
    stretches = range(int(low // _STRETCH), int(high // _STRETCH) + 1)
    return [t for stretch in stretches for t in _transitions_in(zone, stretch) if low <= t.at <= high]


def wall_time(zone: str, instant: int) -> int:
    """The earliest wall time that is read as `instant` or later."""
    return max(
        [
            instant + offset(zone, instant),
            *(t.wall for t in transitions(zone, instant, instant) if t.at <= instant),
        ]
    )

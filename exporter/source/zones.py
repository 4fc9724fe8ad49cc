"""Wall-clock times in a zone, worked out here because a server may lack the zone tables.

A wall time that occurs twice is read as the first. One that the clocks skipped is read as the moment before
they jumped. Later wall times are then never earlier instants, so a range of instants is a range of wall times.
"""

from bisect import bisect_left
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from exporter.durations import DAY

_STRETCH = 256 * DAY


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

"""Turns a model's `schedule` into the times of its runs. The cronsim library reads the cron fields."""

import re
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from apscheduler.triggers.base import BaseTrigger
from cronsim import CronSim, CronSimError

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_FIELD_MEANINGS = (
    "a minute from 0 to 59",
    "an hour from 0 to 23",
    "a day from 1 to 31",
    "a month from 1 to 12",
    "a weekday from 0 to 7",
)
_RANGE_UP_TO_SUNDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|0*[1-7])-(?:sun|0+)\b")


class CronSchedule(BaseTrigger):  # type: ignore[misc]
    """An APScheduler trigger that fires when cron would, in UTC.

    APScheduler's own cron trigger counts weekdays from Monday, drops a step after a name, and needs both day fields
    to match where cron needs either.
    """

    def __init__(self, expression: str) -> None:
        self._expression = expression

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        """Returns the first run after the previous one. Without a previous one, it is the first at or after `now`."""
        after = previous_fire_time or now - timedelta(microseconds=1)
        return next(CronSim(self._expression, after.astimezone(UTC)))


def cron_trigger(text: str) -> CronSchedule:
    """Returns the trigger for five cron fields or a shorthand such as `@daily`. Other text raises ValueError."""
    fields = _SHORTHANDS.get(text.strip().lower(), text.lower()).split()
    if len(fields) != 5:
        raise ValueError(f'"{text}" is not five cron fields, such as "0 6 * * *"')
    # cronsim takes "sun" for 0, and so would refuse "fri-sun" as a falling range.
    fields[4] = _RANGE_UP_TO_SUNDAY.sub(r"\1-7", fields[4])
    # cronsim's errors do not quote what is wrong, so each item of each field is tried by itself.
    for position, meaning in enumerate(_FIELD_MEANINGS):
        for item in fields[position].split(","):
            alone = ["*"] * 5
            alone[position] = item
            if not _ever_runs(alone):
                raise ValueError(f'"{item}" is not {meaning}, or a rising range of them')
    if not _ever_runs(fields):
        raise ValueError(f'"{text}" names a day that never comes')
    return CronSchedule(" ".join(fields))


def _ever_runs(fields: list[str]) -> bool:
    try:
        next(CronSim(" ".join(fields), datetime.now(UTC)))
    except CronSimError, StopIteration:
        return False
    return True


def cron_period(text: str, now: datetime) -> float:
    """Returns the longest gap between two runs in the coming year, in seconds.

    It is the longest gap and not the usual one, so that a weekend or a month off is not taken for an outage.
    """
    trigger, day = cron_trigger(text), timedelta(days=1)

    def runs(start: datetime, step: timedelta, span: timedelta) -> list[datetime]:
        """Returns runs that are at least `step` apart, up to and including the first one past the span."""
        found = [trigger.get_next_fire_time(None, start)]
        while found[-1] < found[0] + span:
            found.append(trigger.get_next_fire_time(None, found[-1] + step))
        return found

    # Every day with runs has them at the same times, so one day is walked run by run, and the year day by day.
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    first_of_each_day = runs(midnight, step=day, span=366 * day)
    one_day = runs(first_of_each_day[0], step=timedelta(minutes=1), span=day)[:-1]
    first_to_last = one_day[-1] - one_day[0]
    gaps_within_a_day = [later - earlier for earlier, later in pairwise(one_day)]
    gaps_between_days = [later - earlier - first_to_last for earlier, later in pairwise(first_of_each_day)]
    return max(gaps_within_a_day + gaps_between_days).total_seconds()

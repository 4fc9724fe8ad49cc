"""Cron schedules, read as cron reads them."""

from datetime import UTC, datetime, timedelta

from apscheduler.triggers.base import BaseTrigger
from apscheduler.triggers.combining import OrTrigger
from apscheduler.triggers.cron import CronTrigger

_DAYS = ("sun", "mon", "tue", "wed", "thu", "fri", "sat", "sun")


def _weekdays(field: str) -> str:
    """Days by name: cron counts from Sunday, and APScheduler from Monday."""
    days: set[str] = set()
    for part in field.lower().split(","):
        span, _, step = part.partition("/")
        ends = [_DAYS.index(end) if end in _DAYS else int(end) for end in span.replace("*", "0-6").split("-")]
        first, last = ends[0], ends[-1] or (7 if ends[0] else 0)
        if not 0 <= first <= last <= 7:
            raise ValueError(f'"{part}" is not a day of the week')
        days.update(_DAYS[first : last + 1 : int(step or 1)])
    return ",".join(sorted(days))


def cron_trigger(text: str) -> BaseTrigger:
    """The trigger for five cron fields, in UTC."""
    try:
        minute, hour, day, month, weekday = text.split()
        days = [{"day": day}, {"day_of_week": _weekdays(weekday)}]
        # Where both day fields are restricted, cron runs when either matches.
        if day.startswith("*") or weekday.startswith("*"):
            days = [days[0] | days[1]]
        trigger = OrTrigger([CronTrigger(minute=minute, hour=hour, month=month, timezone=UTC, **d) for d in days])
    except ValueError as error:
        raise ValueError(f'"{text}" is not five cron fields, such as "0 6 * * *" ({error})') from None
    if trigger.get_next_fire_time(None, datetime.now(UTC)) is None:
        raise ValueError(f'"{text}" names a day that never comes')
    return trigger


def cron_period(text: str, now: datetime) -> float:
    """The longest gap between runs over the coming eight days, so that a weekend off is not taken for an outage."""
    trigger, longest = cron_trigger(text), timedelta()
    run = trigger.get_next_fire_time(None, now)
    until = run + timedelta(days=8)
    while run < until:
        following = trigger.get_next_fire_time(None, run + timedelta(seconds=1))
        longest, run = max(longest, following - run), following
    return longest.total_seconds()

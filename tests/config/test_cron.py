"""When a `schedule` runs, and which ones are refused."""

from datetime import UTC, datetime, timedelta

import pytest

from exporter.config.cron import cron_period, cron_trigger

START = datetime(2026, 6, 1, 0, 1, tzinfo=UTC)  # a Monday


def runs(text, number):
    trigger, moment, found = cron_trigger(text), START, []
    for _ in range(number):
        moment = trigger.get_next_fire_time(None, moment + timedelta(seconds=1))
        found.append(f"{moment:%a %m-%d %H:%M}")
    return found


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0 6 * * 0", ["Sun 06-07 06:00"]),
        ("0 6 * * 7", ["Sun 06-07 06:00"]),
        ("0 6 * * 1", ["Mon 06-01 06:00", "Mon 06-08 06:00"]),
        ("0 6 * * SAT-SUN", ["Sat 06-06 06:00", "Sun 06-07 06:00", "Sat 06-13 06:00"]),
        ("0 6 * * fri-sun/2", ["Fri 06-05 06:00", "Sun 06-07 06:00", "Fri 06-12 06:00"]),
        ("0 6 * * 6-0", ["Sat 06-06 06:00", "Sun 06-07 06:00", "Sat 06-13 06:00"]),
        ("0 6 * * sun-sun", ["Sun 06-07 06:00", "Sun 06-14 06:00"]),
        ("0 6 * * */2", ["Tue 06-02 06:00", "Thu 06-04 06:00", "Sat 06-06 06:00", "Sun 06-07 06:00"]),
        ("0 6 3 * fri", ["Wed 06-03 06:00", "Fri 06-05 06:00"]),  # either day field
        ("0 6 */2 * mon", ["Mon 06-01 06:00", "Mon 06-15 06:00"]),  # both, when one starts with *
        ("0 6 30 2 mon", ["Mon 02-01 06:00"]),
        ("0 0 1 jan-dec/3 *", ["Wed 07-01 00:00", "Thu 10-01 00:00"]),
        ("5/25 0 * * *", ["Mon 06-01 00:05", "Mon 06-01 00:30", "Mon 06-01 00:55"]),
        ("*/60 09,17 * * *", ["Mon 06-01 09:00", "Mon 06-01 17:00"]),
        ("0 0 29 2 *", ["Tue 02-29 00:00"]),
        ("@weekly", ["Sun 06-07 00:00"]),
    ],
)
def test_a_schedule_runs_when_cron_would(text, expected):
    assert runs(text, len(expected)) == expected


def test_a_run_that_is_due_at_this_instant_happens_once():
    trigger, due = cron_trigger("@hourly"), START.replace(minute=0)
    assert trigger.get_next_fire_time(None, due) == due
    assert trigger.get_next_fire_time(due, due) == due + timedelta(hours=1)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("0 0 6 * * *", "not five cron fields"),
        ("60 * * * *", '"60" is not a minute from 0 to 59'),
        ("*/0 * * * *", "is not a minute"),
        ("0 22-2 * * *", "a rising range"),
        ("0 0 last * *", "is not a day"),
        ("0 0 * * 8", "is not a weekday"),
        ("0 0 31 4,6 *", "never comes"),
    ],
)
def test_a_wrong_schedule_is_refused(text, words):
    with pytest.raises(ValueError, match=words):
        cron_trigger(text)


@pytest.mark.parametrize(
    ("text", "minutes"),
    [
        ("* * * * *", 1),
        ("*/25 * * * *", 25),
        ("0 0,1,20 * * *", 19 * 60),
        ("0 6 * * 1-5", 3 * 1440),
        ("*/30 9-16 * * 1-5", 2 * 1440 + 16.5 * 60),
        ("0 6 1-15 * *", 17 * 1440),
        ("0 6 * 1-9 *", 93 * 1440),
        ("@monthly", 31 * 1440),
        ("0 0 29 2 *", 1461 * 1440),
    ],
)
def test_the_period_is_the_longest_pause(text, minutes):
    assert cron_period(text, START) == minutes * 60

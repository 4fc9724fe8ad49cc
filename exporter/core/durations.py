"""Parses and formats durations and instants, as people write them in the config and on the command line."""

import re
from datetime import UTC, date, datetime

MINUTE, HOUR, DAY = 60, 3600, 86400
MAX_YEARS = 20

_SPELLINGS = {
    1: "s sec secs second seconds",
    MINUTE: "m min mins minute minutes",
    HOUR: "h hr hrs hour hours",
    DAY: "d day days",
    7 * DAY: "w wk wks week weeks",
    365 * DAY: "y yr yrs year years",
}
_SECONDS_IN = {unit: seconds for seconds, spellings in _SPELLINGS.items() for unit in spellings.split()}
_NUMBER_AND_UNIT = r"(\d{1,12}(?:\.\d{1,6})?)\s*([A-Za-z]+)\s*"


def parse_duration(value: object) -> int:
    """Returns the seconds in a duration such as `90s`, `1h30m` or `30 days`, or raises ValueError."""
    text = str(value).strip()
    if text == "0":
        return 0
    if not re.fullmatch(f"(?:{_NUMBER_AND_UNIT}){{1,6}}", text):
        raise ValueError(f'"{text}" is not a duration; write a number with a unit, such as 90s, 5m, 12h or 30d')
    seconds = 0.0
    for number, unit in re.findall(_NUMBER_AND_UNIT, text):
        if unit == "M" or unit.lower().startswith("mo"):
            raise ValueError(f'"{text}" is ambiguous; write days for months (30d), or m for minutes')
        if unit.lower() not in _SECONDS_IN:
            raise ValueError(f'"{text}" has an unknown unit; use s, m, h, d, w or y')
        seconds += float(number) * _SECONDS_IN[unit.lower()]
    if abs(seconds - round(seconds)) > 1e-6:
        raise ValueError(f'"{text}" is not a whole number of seconds')
    if seconds > MAX_YEARS * 365 * DAY:
        raise ValueError(f'"{text}" is past the limit of {MAX_YEARS} years')
    return round(seconds)


def format_duration(seconds: int) -> str:
    """Returns the duration in the largest unit, up to days, that holds it exactly: `90m` for 5400."""
    for size, unit in ((DAY, "d"), (HOUR, "h"), (MINUTE, "m")):
        if seconds and seconds % size == 0:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def parse_instant(value: object) -> int:
    """Returns the epoch seconds of an ISO 8601 date or time, which is in UTC unless it says otherwise."""
    text = str(value).strip()
    try:
        # Python takes any character for the T, and so would read 2026-03-01+02:00 as two in the morning.
        date.fromisoformat(re.split("[Tt ]", text)[0])
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f'"{text}" is not an ISO 8601 time; write 2026-03-01 or 2026-03-01T12:00:00Z') from None
    if moment.microsecond:
        raise ValueError(f'"{text}" has a fraction of a second; give whole seconds')
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return int(moment.timestamp())


def format_instant(seconds: float) -> str:
    """Returns epoch seconds as an ISO 8601 time in UTC, such as `2026-03-01T12:00:00Z`."""
    return datetime.fromtimestamp(int(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

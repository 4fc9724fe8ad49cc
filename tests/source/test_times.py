"""The same instants give the same buckets, however they are stored and whatever zone the server is in."""

import random
import time
from collections import Counter
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from exporter.analysis.audit import Period
from exporter.core.counts import TOTAL, rows_by_bucket
from exporter.core.errors import ConfigError
from exporter.source.dialects.base import Dialect
from exporter.source.reader import Reader
from tests.stores import DAY, HOUR, NOW, Raw, at, never_small

START = int(NOW) // DAY * DAY - 3 * DAY
STOP = START + 2 * DAY
# On and just before the edges of buckets and of the range, where rounding and offsets show.
INSTANTS = [START + s for s in (-1, -0.001, 0, 1799, 1801, HOUR - 0.001, HOUR, DAY - 1, DAY, 2 * DAY - 0.001, 2 * DAY)]
BERLIN, KOLKATA = ZoneInfo("Europe/Berlin"), timezone(timedelta(hours=5, minutes=30))


def iso(seconds, zone=UTC, sep="T"):
    return datetime.fromtimestamp(seconds, zone).isoformat(sep, "milliseconds")


def zoned(engine):
    """Returns the engine's type for a timestamp with a zone, and how an instant is stored in it."""
    if engine == "mariadb":
        return "TIMESTAMP(6) NULL", lambda s: Raw(f"FROM_UNIXTIME({s})")
    if engine == "trino":
        return "TIMESTAMP(6) WITH TIME ZONE", lambda s: Raw(f"TIMESTAMP '{iso(s, KOLKATA, ' ')}'")
    return "TIMESTAMPTZ" if engine != "sqlite" else "TEXT", lambda s: iso(s, KOLKATA, " ")


def forms(engine):
    """Returns each form of time by name: the column's type, how an instant is stored, and the zone to configure."""
    west = timezone(timedelta(hours=-11))
    return {
        "zoned": (*zoned(engine), "Asia/Tokyo"),
        "local": ("time", at, "UTC"),
        "berlin": ("time", lambda s: datetime.fromtimestamp(s, BERLIN).replace(tzinfo=None), "Europe/Berlin"),
        "text_t": ("text", lambda s: iso(s)[:-6], "UTC"),
        "text_space": ("text", lambda s: iso(s, sep=" ")[:19], "UTC"),
        "text_z": ("text", lambda s: iso(s)[:-6] + "Z", "Europe/Berlin"),
        "text_east": ("text", lambda s: iso(s, KOLKATA), "UTC"),
        "text_compact": ("text", lambda s: iso(s, KOLKATA)[:-3] + "30", "UTC"),
        "text_hours": ("text", lambda s: iso(s, west, " ")[:-3], "Asia/Tokyo"),
        "text_minutes": ("text", lambda s: iso(s)[:16] + "Z", "UTC"),
        "text_nines": ("text", lambda s: iso(s)[:23] + "999", "UTC"),
        "text_berlin": ("text", lambda s: iso(s, BERLIN)[:19], "Europe/Berlin"),
        "seconds": ("int", int, "Asia/Tokyo"),
        "float_seconds": ("float", float, "UTC"),
        "millis": ("int", lambda s: round(s * 1000), "UTC"),
        "micros": ("int", lambda s: round(s * 1000) * 1000, "UTC"),
        "text_seconds": ("text", lambda s: str(int(s)), "UTC"),
    }


def buckets(store, column, zone="UTC", start=START, stop=STOP, width=HOUR):
    resolved, database = store.open({"outcomes": None, "predictions": {"id": None, "time": column, "timezone": zone}})
    counted = Reader(database, "m", resolved.model, start_small=False).count([TOTAL], start, stop, width)
    rows = rows_by_bucket(counted.by_aggregation, start // width, stop // width)
    return {start // width + index: number for index, number in enumerate(rows.tolist()) if number}


def expected(instants, width=HOUR):
    return Counter(int(s // width) for s in instants if START <= s < STOP)


@pytest.fixture
def far_from_utc(store, monkeypatch):
    database = store.url.rpartition("/")[2]
    if store.engine == "postgres":
        store.execute(f"ALTER DATABASE {database} SET timezone = 'America/St_Johns'")
    if store.engine == "mariadb":
        store.execute("SET GLOBAL time_zone = '-03:30'")
    monkeypatch.setenv("TZ", "Pacific/Chatham")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()
    if store.engine == "mariadb":
        store.execute("SET GLOBAL time_zone = DEFAULT")


@pytest.mark.usefixtures("far_from_utc")
def test_every_form_of_time_falls_in_the_same_buckets(store):
    stored = forms(store.engine)
    rows = [("a", 1, *(write(s) for _, write, _ in stored.values())) for s in INSTANTS]
    columns = {"g": "text", "pred": "int"} | {name: kind for name, (kind, _, _) in stored.items()}
    store.create("predictions", columns, [*rows, ("a", 1, *[None] * len(stored))])
    found = {name: buckets(store, name, zone) for name, (_, _, zone) in stored.items()}
    assert found == dict.fromkeys(stored, expected(INSTANTS))


@pytest.mark.usefixtures("far_from_utc")
def test_dates_are_utc_days_and_set_the_bucket(store):
    days = [at(s).date() for s in INSTANTS]
    rows = [("a", 1, str(day) if store.engine == "sqlite" else Raw(f"DATE '{day}'"), str(day)) for day in days]
    store.create("predictions", {"g": "text", "pred": "int", "ts": "DATE", "written": "text"}, rows)
    for column in ("ts", "written"):
        assert buckets(store, column, "Asia/Tokyo", width=DAY) == expected(INSTANTS, DAY)
    model = {"outcomes": None, "predictions": {"id": None}}
    assert store.watch(model).refresh().value("fairness_bucket_seconds") == DAY
    with pytest.raises(ConfigError, match="bucket: the time column holds dates"):
        store.audit(model | {"bucket": "1h"})


@pytest.mark.parametrize("night", ["2025-10-26", "2026-03-29"])
def test_each_wall_time_counts_once_when_the_clocks_change(store, night):
    midnight = datetime.fromisoformat(night)
    walls = [midnight + timedelta(minutes=30 * step) for step in range(10)]
    store.create("predictions", {"g": "text", "pred": "int", "ts": "time"}, [("a", 1, wall) for wall in walls])
    start = int(midnight.replace(tzinfo=UTC).timestamp()) - 3 * HOUR
    whole = buckets(store, "ts", "Europe/Berlin", start, start + 9 * HOUR)
    hourly = [buckets(store, "ts", "Europe/Berlin", t, t + HOUR) for t in range(start, start + 9 * HOUR, HOUR)]
    assert whole == {bucket: rows for part in hourly for bucket, rows in part.items()}
    # In autumn the repeated hour is read as its first run; in spring the skipped one joins the hour before.
    by_hour = [whole.get(start // HOUR + hour, 0) for hour in range(1, 7)]
    assert by_hour == ([2, 2, 2, 0, 2, 2] if night == "2025-10-26" else [0, 2, 4, 2, 2, 0])


def test_since_is_included_and_until_is_not(store):
    store.create("predictions", {"g": "text", "pred": "int", "ts": "time"}, [("a", 1, at(s)) for s in INSTANTS])
    groups = store.groups(
        {"outcomes": None, "predictions": {"id": None}}, period=Period(None, START + 1799, START + DAY)
    )
    assert groups["a"]["predictions"] == 5


@pytest.mark.parametrize("value", ["01/02/2026", "20260301", "yesterday"])
def test_a_time_that_could_be_misread_is_refused(sqlite, value):
    sqlite.create("predictions", {"id": "int", "g": "text", "pred": "int", "label": "int", "ts": "text"})
    sqlite.insert("predictions", [(1, "a", 1, 1, value)])
    with pytest.raises(ConfigError, match=f'predictions.time: "{value}" is neither'):
        sqlite.audit()


def test_seconds_mixed_with_milliseconds_are_refused(sqlite):
    rows = [(1, "a", 1, 1, START), (2, "a", 1, 1, START * 1000)]
    sqlite.create("predictions", {"id": "int", "g": "text", "pred": "int", "label": "int", "ts": "int"}, rows)
    with pytest.raises(ConfigError, match="more than one form"):
        sqlite.audit()


@pytest.mark.parametrize("store", ["postgres"], indirect=True)
def test_an_engine_without_a_dialect_gets_the_same_buckets_from_portable_sql(store, monkeypatch):
    monkeypatch.setattr("exporter.source.connection.dialect_of", lambda _: Dialect)
    rows = [("a", 1, at(s), round(s * 1000)) for s in INSTANTS]
    store.create("predictions", {"g": "text", "pred": "int", "ts": "time", "millis": "int"}, rows)
    assert buckets(store, "ts") == buckets(store, "millis") == expected(INSTANTS)
    assert store.groups({"outcomes": None, "predictions": {"id": None}})["a"]["predictions"] == len(INSTANTS)


# In February of a year that is no leap year.
MARCH = int(datetime(2026, 3, 1, tzinfo=UTC).timestamp())
SPELLINGS = {
    "2026-02-28": -DAY,
    "2026-02-28 23:59": -60,
    "2026-02-28T23:59:59,9999": -1,
    "2026-02-28 23:59:59.99951 UTC": -1,
    "2026-02-28T23:59:59.999999999Z": -1,
    "2026-02-28T24:00:00z": 0,
    "2026-03-01T02:00+02": 0,
    "2026-03-01 05:29:59.9999 +0530 ": -1,
    "2026-03-01T14:00:07+14:00": 7,
    "2026-02-28 12:00:09-12": 9,
}
NO_TIMES = [
    "2026-02-29 12:00:00",
    "2026-02-30",
    "2026-02-28 25:00:00",
    "2026-02-28T12:61:00Z",
    "2026-02-28 01:05:00 PM",
    "2026-02-28 12:00:00 CET",
    "2026-02-28 12:00:00+ab",
    "2026-02-28 noon",
]


def texts(store, values):
    """Stores the values as times, between two sound ones by which the column is known to hold ISO text."""
    rows = [("a", 1, text, number) for number, text in enumerate(values)]
    rows += [("a", 1, f"{year}-01-01 00:00:00", -1) for year in (2020, 2030)]
    store.create("predictions", {"g": "text", "pred": "int", "ts": "text", "n": "int"}, rows)


def test_every_spelling_of_a_time_is_the_same_second(store):
    texts(store, SPELLINGS)
    found = buckets(store, "ts", start=MARCH - DAY, stop=MARCH + 10, width=1)
    assert found == Counter(MARCH + seconds for seconds in SPELLINGS.values())


def test_text_that_is_no_time_is_an_unusable_row(store):
    strays = [*NO_TIMES, "N/A", "-1", "1772323200000", "03/01/2026", "2026/02/28", "", None]
    texts(store, [*strays, *["2026-02-28 12:00:00"] * 100])
    report = store.audit({"outcomes": None, "predictions": {"id": None}}, now=MARCH + DAY)
    assert report["groups"][0]["predictions"] == 100
    assert report["models"][0]["unusable_rows"]["invalid_time"] == len(strays)


@pytest.mark.parametrize(
    ("kind", "good", "stray"),
    [
        ("text", "2026-02-28 12:00:00", "N/A"),
        ("text", "2026-02-28 12:00:00", "-1"),
        ("text", "2026-02-28 12:00:00", "2026-02-28 25:00:00"),
        ("text", "2026-02-28", "not available"),
        ("text", str(MARCH - HOUR), "N/A"),
        ("int", MARCH - HOUR, -1),
        ("int", MARCH - HOUR, (MARCH - HOUR) * 1000),
        ("int", (MARCH - HOUR) * 1000, MARCH - HOUR),
    ],
)
@pytest.mark.parametrize("store", ["sqlite", "postgres", "mariadb", "duckdb"], indirect=True)
def test_one_stray_time_among_the_first_rows_takes_nothing_down(store, kind, good, stray):
    store.create("predictions", {"g": "text", "pred": "int", "ts": kind}, [("a", 1, ts) for ts in (stray, *[good] * 4)])
    scrape = store.watch({"outcomes": None, "predictions": {"id": None}}, MARCH + HOUR).refresh()
    assert scrape.value("fairness_predictions", window="7d") == 4
    assert scrape.value("fairness_unusable_rows", reason="invalid_time") == 1
    assert scrape.value("fairness_bucket_seconds") == (DAY if good == "2026-02-28" else HOUR)


@pytest.mark.parametrize("zone", ["UTC", "Pacific/Kiritimati"])
def test_no_offset_takes_text_out_of_a_range_or_into_it(store, zone):
    instants = [edge + step * 1800 + shift for edge in (START, STOP) for step in range(-64, 64) for shift in (0, -1)]
    zones = [timezone(timedelta(hours=hours)) for hours in (-12, 0, 14)]
    written = [iso(s, offset, sep) for s in instants for offset in zones for sep in "T "]
    written += [iso(s, ZoneInfo(zone), sep)[:19] for s in instants for sep in "T "]
    texts(store, written)
    assert buckets(store, "ts", zone) == expected(instants * 8)


def test_sqlite_floors_every_time_to_its_second(sqlite):
    rng = random.Random(1)
    seconds = [rng.randrange(10**8, 4 * 10**9) for _ in range(2000)]
    rows = [(s, f"{at(s)}{fraction}") for s in seconds for fraction in ("", ".001", ".999", ".9989", ".999999")]
    sqlite.create("predictions", {"n": "int", "ts": "text"}, rows)
    database = sqlite.open()[1]
    parsed = database.dialect.parse_time("ts")
    assert database.rows(f"SELECT COUNT(*) FROM predictions WHERE {parsed} = n") == [(len(rows),)]


@pytest.mark.parametrize("store", ["sqlite", "postgres"], indirect=True)
def test_local_text_times_serve_a_refresh_across_a_change_of_the_clocks(store, monkeypatch):
    """This is the most deeply nested statement there is, and it must fit SQLite's parser."""
    never_small(monkeypatch)
    now = MARCH + 35 * DAY
    local = [iso(now + shift, BERLIN)[:19] for shift in (-10 * DAY, 60)]
    store.create("predictions", {"id": "int", "ts": "text", "g": "text", "pred": "int"}, [(1, local[0], "a", 1)])
    store.create("outcomes", {"pid": "int", "label": "int", "loaded": "text"}, [(1, 0, local[0])])
    outcomes = {"table": "outcomes", "id": "pid", "inserted_at": "loaded"}
    watch = store.watch({"predictions": {"timezone": "Europe/Berlin"}, "outcomes": outcomes}, now)
    assert watch.refresh().value("fairness_accuracy", window="30d") == 0
    store.insert("outcomes", [(1, 1, local[1])])
    assert watch.refresh(600).value("fairness_accuracy", window="30d") == 1

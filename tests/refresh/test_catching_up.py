"""Rules are scanned again when past rows change, but never on rows that are half loaded."""

from datetime import date

import pytest

from exporter.alarms.episodes import EndReason
from exporter.report.status import Status, headline, model_summary
from exporter.state.database import StateDatabase
from tests.stores import DAY, HOUR, NOW, at

MODEL = {"outcomes": None, "predictions": {"id": None, "person": False}, "min_group_size": 30}
COLUMNS = {"ts": "int", "g": "text", "pred": "int"}


def days(first, last, *, rate_of_b=0.5, per_day=480):
    """Returns the predictions from `first` days ago to `last` days ago, of which group a gets half approved."""
    return [
        (int(NOW - first * DAY + i * DAY / per_day), group, int(i * 0.618 % 1 < rate))
        for i in range(int((first - last) * per_day))
        for group, rate in (("a", 0.5), ("b", rate_of_b))
    ]


def minutes(watch, number):
    """Refreshes once a minute, and returns a letter for each: c for catching up, B for a breach, or else a dot."""
    scrapes = [watch.refresh(60) for _ in range(number)]
    return "".join(
        "B"
        if any(each.value for each in scrape.select("fairness_breach"))
        else ".c"[int(scrape.value("fairness_catching_up"))]
        for scrape in scrapes
    )


@pytest.fixture(params=["small", "large"])
def watch_of(request, sqlite):
    if request.param == "large":
        request.getfixturevalue("large")

    def watch_of(rows, model=MODEL, columns=COLUMNS, **options):
        sqlite.create("predictions", columns, rows)
        watch = sqlite.watch(model, **options)
        watch.refresh()
        return watch

    return watch_of


@pytest.mark.parametrize("confirm", [True, False])
def test_a_fair_load_that_writes_refusals_first_opens_no_breach(sqlite, watch_of, confirm):
    rules = [{"metric": "disparate_impact", "min": 0.8, "window": "7d", "confirm": confirm}]
    watch = watch_of(days(20, 6) + days(1, 0), MODEL | {"rules": rules})
    late = sorted(days(6, 1), key=lambda row: (row[1], row[2]))
    seen = ""
    for part in range(10):
        sqlite.insert("predictions", late[part * 480 : (part + 1) * 480])
        seen += minutes(watch, 3)
    seen += minutes(watch, 5)
    assert seen.strip(".") == "c" * len(seen.strip("."))
    assert seen[8] + seen[-1] == "c."
    assert watch.scrape().value("fairness_predictions", window="30d", group="b") == 20 * 480


def test_a_load_at_three_times_the_usual_traffic_is_still_waited_for(sqlite, watch_of):
    watch = watch_of(days(5, 0.5, per_day=5760) + days(0.4, 0, per_day=5760), MODEL | {"windows": ["1d"]})
    late = sorted(days(0.5, 0.4, per_day=5760), key=lambda row: (row[1], row[2]))
    seen = ""
    for start in range(0, len(late), 24):
        sqlite.insert("predictions", late[start : start + 24])
        seen += minutes(watch, 1)
    assert set(seen.lstrip(".")) == {"c"}


def test_changed_predictions_of_a_regression_are_a_large_change_although_some_rows_go(sqlite, watch_of):
    rows = [(seconds, group, 100.0 + approved) for seconds, group, approved in days(5, 0)]
    watch = watch_of(rows, MODEL | {"task": "regression"}, COLUMNS | {"pred": "float"})
    changed = f"g = 'a' AND ts BETWEEN {NOW - 3 * DAY} AND {NOW - 2 * DAY}"
    sqlite.execute(f"UPDATE predictions SET pred = pred * 0.3 WHERE {changed}")
    sqlite.execute(f"DELETE FROM predictions WHERE {changed} AND ts % {HOUR} = 0")
    assert "c" in minutes(watch, 8)


def test_the_page_is_not_green_while_it_catches_up(sqlite, watch_of):
    watch = watch_of(days(20, 6) + days(1, 0))
    sqlite.insert("predictions", days(6, 1))
    watch.refresh(8 * 60)
    state = watch.publisher.model_states()["m"]
    shown = headline(state, model_summary(state.evaluation), watch.now)
    assert shown.status is Status.CATCHING_UP
    assert "half-loaded" in shown.sentence


def test_an_unfair_late_load_is_a_breach_before_another_bucket_closes(sqlite, watch_of):
    watch = watch_of(days(20, 5) + days(0.1, 0))
    sqlite.insert("predictions", days(5, 0.1, rate_of_b=0.25))
    assert minutes(watch, 14).strip(".B") == "ccccc"
    assert minutes(watch, 1) == "B"


def test_a_nightly_batch_of_dates_is_scanned_when_it_lands(sqlite, watch_of):
    def dated(rows):
        return [(str(at(seconds).date()), *rest) for seconds, *rest in rows]

    rows, yesterday = dated(days(20, 0)), str(date(2026, 6, 14))
    watch = watch_of(
        [row for row in rows if row[0] < yesterday], columns=COLUMNS | {"ts": "text"}, now=NOW - 10.5 * HOUR
    )
    sqlite.insert("predictions", [row for row in dated(days(3, 0, rate_of_b=0.05)) if row[0] == yesterday])
    assert minutes(watch, 14).endswith("B")


def test_a_breach_ends_when_the_rows_behind_it_are_corrected(sqlite, watch_of):
    watch = watch_of(days(20, 3) + days(3, 0, rate_of_b=0.1))
    [breach] = watch.monitor.alarms.open
    sqlite.execute(f"DELETE FROM predictions WHERE ts >= {int(NOW - 3 * DAY)}")
    sqlite.insert("predictions", days(3, 0))
    ended = [episode for _ in range(14) if watch.refresh(60) for episode in watch.monitor.alarms.ended]
    assert [(each.started, each.end_reason) for each in ended] == [(breach.started, EndReason.CORRECTED)]


@pytest.mark.parametrize("comes_back", [True, False])
def test_a_breach_outlasts_a_reload_as_the_same_episode(sqlite, watch_of, comes_back):
    rows = days(20, 3) + days(3, 0, rate_of_b=0.1)
    watch = watch_of(rows)
    [breach] = watch.monitor.alarms.open
    sqlite.execute("DELETE FROM predictions")
    seen = minutes(watch, 2)
    sqlite.insert("predictions", rows * comes_back)
    assert seen + minutes(watch, 8) == "B" * 10
    assert not watch.monitor.health.catching_up
    assert [each.started for each in watch.monitor.alarms.open] == [breach.started]


def test_a_restart_does_not_forget_that_a_load_is_under_way(sqlite, watch_of):
    state = StateDatabase("sqlite:///state.db", sqlite.folder)
    watch = watch_of(days(20, 5) + days(0.1, 0), state=state)
    sqlite.insert("predictions", days(5, 0.1, rate_of_b=0.25))
    watch.refresh(8 * 60)
    watch.monitor.retire()
    assert minutes(sqlite.watch(MODEL, watch.now, state), 6) == "cccccB"
    state.close()


def test_rows_that_are_always_late_do_not_keep_the_rules_from_being_scanned(sqlite, watch_of):
    rows = days(10, 1, per_day=2880) + days(1, 0, rate_of_b=0.1, per_day=2880)
    watch = watch_of([row for row in rows if row[0] < NOW - 23.5 * HOUR], now=NOW - 21.5 * HOUR)
    seen = ""
    for _ in range(120):
        sqlite.insert("predictions", [row for row in rows if 0 <= row[0] - (watch.now - 2 * HOUR) < 60])
        seen += minutes(watch, 1)
    assert "c" * 7 not in seen
    assert seen.endswith("B")

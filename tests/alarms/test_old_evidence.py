"""An alarm is about the present, whether the daemon has just started, lost its state or had its config edited."""

from dataclasses import replace

import numpy as np
import pytest

from benchmarks.alarms.detection import history
from benchmarks.alarms.world import Traffic, configured, watch
from exporter.alarms.episodes import EndReason
from exporter.alarms.evaluation import find_breaches
from exporter.state.alarms import recent_episodes, save_alarms
from exporter.state.database import StateDatabase
from tests.stores import DAY, HOUR, NOW, merged

COLUMNS = {"id": "int", "ts": "int", "g": "text", "h": "text", "v": "text", "pred": "int", "label": "int"}
MODEL = {
    "outcomes": None,
    "predictions": {"person": False},
    "min_group_size": 30,
    "rules": [{"metric": "disparate_impact", "min": 0.8}],
}
UNRELATED_EDITS = [
    {"attributes": {"h": {}}},
    {"attributes": {"h": {}}, "intersections": [["g", "h"]]},
    {"predictions": {"version": "v"}},
    {"predictions": {"score": "id"}, "control": "h"},
    {"outcomes": {"label": "label"}},
    {"rules": [{"metric": "favorable_rate", "min": 0.01}, *MODEL["rules"]]},
    {"bucket": "2h"},
]


def days(ages, favored):
    """Each day, group a has `favored` of 200 approved, and group b 100."""
    return [
        (1000 * age + i, int(NOW - age * DAY - HOUR), group, "xy"[i % 2], "v1", int(i < approved), i % 2)
        for age in ages
        for group, approved in (("a", favored), ("b", 100))
        for i in range(200)
    ]


def breach(scrape):
    return scrape.value("fairness_breach", metric="disparate_impact", attribute="g", group="a")


@pytest.fixture
def state(tmp_path):
    state = StateDatabase("sqlite:///state.db", tmp_path)
    yield state
    state.close()


def episodes_by_g(state):
    return [episode for episode in recent_episodes(state, "m") if episode.subject.scope.attribute == "g"]


def test_a_first_start_opens_no_breach_on_evidence_that_later_rows_overturned(sqlite, state):
    sqlite.create("predictions", COLUMNS, days(range(12, 29), 30) + days(range(12), 100))
    scrape = sqlite.watch(MODEL, state=state).refresh()
    assert scrape.value("fairness_suspected", group="a") == 1  # the whole window is still past the limit
    assert breach(scrape) == 0
    assert recent_episodes(state, "m") == []


def test_old_rows_that_are_loaded_late_open_no_breach(sqlite):
    sqlite.create("predictions", COLUMNS, days(range(12), 100))
    running = sqlite.watch(MODEL)
    running.refresh()
    sqlite.insert("predictions", days(range(12, 29), 30))
    assert [breach(running.refresh(after=HOUR)) for _ in range(3)] == [0, 0, 0]


@pytest.mark.parametrize("edit", UNRELATED_EDITS, ids=str)
def test_an_unrelated_edit_neither_ends_a_breach_nor_brings_one_back(sqlite, state, edit):
    sqlite.create("predictions", COLUMNS, days(range(9, 20), 30) + days(range(9), 100))
    edited = MODEL | edit
    assert breach(sqlite.watch(MODEL, NOW - 10 * DAY, state).refresh()) == 1
    assert breach(sqlite.watch(edited, NOW - 10 * DAY + 60, state).refresh()) == 1
    assert [(episode.started, episode.ended) for episode in episodes_by_g(state)] == [(NOW - 10 * DAY, None)]

    assert breach(sqlite.watch(MODEL, NOW - 60, state).refresh()) == 0
    assert breach(sqlite.watch(edited, NOW, state).refresh()) == 0
    assert [episode.end_reason for episode in episodes_by_g(state)] == [EndReason.CLEARED]


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"attributes": {"g": {"map": {"c": "b"}}}}, ""),
        ({"predictions": {"where": "id >= 0"}}, ""),
        ({"attributes": {"g": {"reference": "a"}}}, EndReason.REDEFINED),
        ({"favorable": "negative"}, EndReason.REDEFINED),
    ],
)
def test_an_edit_to_what_a_rule_reads_keeps_the_breach_only_if_the_new_numbers_confirm_it(sqlite, state, edit, reason):
    sqlite.create("predictions", COLUMNS, days(range(5), 30))
    sqlite.watch(MODEL, state=state).refresh()
    assert breach(sqlite.watch(merged(MODEL, edit) | {"outcomes": None}, NOW + 60, state).refresh()) == (not reason)
    [episode] = [episode for episode in episodes_by_g(state) if episode.subject.group == "a"]
    assert (episode.started, episode.end_reason) == (NOW, reason)


def test_a_breach_against_a_value_that_is_now_a_non_answer_ends(sqlite, state):
    rows = [(*row[:2], "unknown", *row[3:5], 1, 1) for row in days([1], 0)]
    sqlite.create("predictions", COLUMNS, days(range(5), 100) + rows)
    as_a_group = MODEL | {"attributes": {"g": {"map": {"unknown": "unknown"}}}}
    assert breach(sqlite.watch(as_a_group, state=state).refresh()) == 1
    assert breach(sqlite.watch(MODEL, NOW + 60, state).refresh()) == 0


@pytest.mark.parametrize("seed", range(6))
def test_all_looks_at_once_give_the_episodes_of_one_look_at_a_time(seed):
    rng, model = np.random.default_rng(seed), configured(windows=["2d"])
    stages = [(int(rng.integers(10, 70)), ratio) for ratio in (0.4, 0.8, 0.8, 0.8, 1, 0.6, 1, 0.5)]
    counts = history(rng, Traffic(3, 0.3, 4000), *stages)
    one_by_one = []
    for _, _, alarms in watch(counts, model, range(1, counts.closed + 1)):
        one_by_one += alarms.ended
    now = counts.closed * HOUR

    def story(episodes):
        return sorted((e.started, e.subject, e.began, e.value, e.ended or 0, e.end_reason) for e in episodes)

    assert story(find_breaches(counts, model.spec, model.rules, now, now)) == story([*one_by_one, *alarms.open])
    assert one_by_one


@pytest.mark.parametrize(
    ("rows", "end_reason"),
    [(days(range(20), 30), ""), (days(range(12, 20), 30) + days(range(12), 100), EndReason.UPGRADED), ([], "")],
    ids=["still unfair", "fair since", "no rows"],
)
def test_a_breach_that_the_first_release_stored_is_judged_afresh(sqlite, state, rows, end_reason):
    sqlite.create("predictions", COLUMNS, days(range(20), 30))
    earlier = sqlite.watch(MODEL)
    earlier.refresh()
    [episode] = earlier.monitor.alarms.open
    rule = replace(episode.rule, definitions=())
    stored = replace(episode, rule=rule, evidence_until=NOW - HOUR / 2)
    save_alarms(state, "m", replace(earlier.monitor.alarms, open=(stored,), rules=(rule,)), [])
    sqlite.execute("DELETE FROM predictions")
    sqlite.insert("predictions", rows)
    assert breach(sqlite.watch(MODEL, NOW + 60, state).refresh()) == (not end_reason)
    assert [(found.started, found.end_reason) for found in episodes_by_g(state)] == [(NOW, end_reason)]

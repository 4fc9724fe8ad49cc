"""Breaches through the monitor and the state database."""

import pytest

from exporter.alarms.episodes import EndReason
from exporter.state.alarms import recent_episodes
from exporter.state.database import StateDatabase
from tests.stores import DAY, HOUR, NOW, at

SHORT = {"outcomes": None, "predictions": {"id": None, "person": False}, "windows": ["1d"]}


def predictions(time, favored):
    """Group b has 100 of 200 favored."""
    return [(0, at(time), group, int(i < k)) for group, k in (("a", favored), ("b", 100)) for i in range(200)]


def breach(scrape):
    return scrape.value("fairness_breach", group="a")


@pytest.fixture
def state(sqlite, tmp_path):
    """With one breach in it."""
    state = StateDatabase("sqlite:///state.db", tmp_path)
    sqlite.create("predictions", {"id": "int", "ts": "time", "g": "text", "pred": "int"}, predictions(NOW - HOUR, 20))
    assert breach(sqlite.watch(SHORT, state=state).refresh()) == 1
    yield state
    state.close()


def test_a_breach_survives_a_restart_even_when_its_evidence_has_left_the_window(sqlite, state):
    restarted = sqlite.watch(SHORT, NOW + 3 * DAY, state)
    assert breach(restarted.scrape()) == breach(restarted.refresh()) == 1
    (episode,) = recent_episodes(state, "m")
    assert (episode.started, episode.ended, episode.reference, episode.value) == (NOW, None, "b", 0.2)


def test_a_cleared_breach_does_not_return_after_a_restart(sqlite, state):
    sqlite.insert("predictions", predictions(NOW + HOUR, 120))
    assert breach(sqlite.watch(SHORT, NOW + 2 * HOUR, state).refresh()) == 0
    sqlite.execute("DELETE FROM predictions WHERE ts > '2026-06-15 13'")
    assert breach(sqlite.watch(SHORT, NOW + 9 * HOUR, state).refresh()) == 0
    assert [episode.end_reason for episode in recent_episodes(state, "m")] == [EndReason.CLEARED]
    assert breach(sqlite.watch(SHORT, NOW + 9 * HOUR).refresh()) == 1


@pytest.mark.parametrize(("limit", "expected"), [(0.1, 0), (0.7, 1)])
def test_a_changed_rule_ends_its_episode_in_the_state(sqlite, state, limit, expected):
    changed = SHORT | {"rules": [{"metric": "disparate_impact", "min": limit}]}
    assert breach(sqlite.watch(changed, NOW + 60, state).refresh()) == expected
    stored = [(episode.rule.min, episode.ended, episode.end_reason) for episode in recent_episodes(state, "m")]
    assert stored == [(limit, None, "")] * expected + [(0.8, NOW + 60, EndReason.RULE_CHANGED)]

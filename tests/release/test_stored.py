"""What release 0.1.0 stored opens whole."""

import json

import pandas as pd
import pytest
import skops.io

from exporter.retrain.trainer.artifacts import load_earlier
from exporter.state.alarms import recent_episodes
from exporter.state.database import StateDatabase
from exporter.state.jobs import JobStatus, Trigger, create_job, earliest_breach_start, recent_jobs
from tests.release import frozen
from tests.stores import NOW


@pytest.fixture(params=["sqlite", "postgres"])
def state(request, tmp_path):
    on_sqlite = request.param == "sqlite"
    url = frozen.sqlite_state(tmp_path) if on_sqlite else frozen.postgres_state(request.getfixturevalue("postgres"))
    state = StateDatabase(url, tmp_path)
    yield state
    state.close()


def plain(value):
    """As JSON would hold it: tuples are lists."""
    return json.loads(json.dumps(value))


def assert_same_rule(rule, stored):
    assert plain({name: getattr(rule, name) for name in stored}) == stored


def assert_same_episode(episode, stored):
    assert_same_rule(episode.rule, stored.pop("rule"))
    assert plain({name: getattr(episode, name) for name in stored}) == stored


def test_the_counts_are_served_without_the_source(state, tmp_path):
    publisher, _ = frozen.started(frozen.config_without_log(tmp_path), state)
    golden = frozen.series(frozen.unpacked("metrics-after-restart.txt"))
    assert len({dict(labels)["model"] for name, labels in golden if name == "fairness_predictions"}) == 5
    assert frozen.unintended_changes(golden, frozen.series(publisher.exposition())) == []


def test_the_alarms_open_whole(state, tmp_path):
    _, monitors = frozen.started(frozen.config_without_log(tmp_path), state)
    for row in frozen.stored_rows("fairness_alarms"):
        alarms, stored = monitors[row["model"]].alarms, json.loads(row["alarms"])
        for episode, written in zip(alarms.open, stored.pop("open"), strict=True):
            assert_same_episode(episode, written)
        for rule, written in zip(alarms.rules, stored.pop("rules"), strict=True):
            assert_same_rule(rule, written)
        assert plain({name: getattr(alarms, name) for name in stored}) == stored


def test_the_episodes_open_whole_and_an_open_one_is_found_by_its_subject(state):
    episodes = [episode for model in ("loans", "credit") for episode in recent_episodes(state, model)]
    by_group = {episode.subject.group: episode for episode in episodes}
    assert sorted(episode.end_reason for episode in episodes) == ["", "", "cleared"]
    for row in frozen.stored_rows("fairness_episodes"):
        episode = by_group[json.loads(row["subject"])[-1]]
        assert_same_episode(episode, json.loads(row["episode"]))
        assert earliest_breach_start(state, row["model"], [episode.subject]) == (
            float("inf") if row["ended"] else row["started"]
        )


def test_every_job_opens_whole_and_another_can_follow(state):
    jobs, rows = recent_jobs(state, None)[::-1], frozen.stored_rows("fairness_jobs")
    assert len({job.status for job in jobs}) == 8
    for job, row in zip(jobs, rows, strict=True):
        stored = {name: value for name, value in row.items() if name not in ("number", "heartbeat")}
        assert {name: getattr(job, name) for name in stored} == stored | {"details": json.loads(row["details"])}
    following = create_job(state, "fraud", Trigger.COMMAND, NOW, lambda _: "")
    assert recent_jobs(state, None)[0] == following


def test_the_model_predicts_what_it_predicted(tmp_path, monkeypatch):
    monkeypatch.chdir(frozen.FROZEN)
    [job] = [
        j
        for j in recent_jobs(StateDatabase(frozen.sqlite_state(tmp_path), tmp_path), None)
        if j.status is JobStatus.ACCEPTED
    ]
    card = json.loads((frozen.FROZEN / job.artifact).with_suffix(".json").read_text())
    rows = pd.DataFrame(json.loads(frozen.unpacked("predicted.json")))
    assert set(rows["prediction"]) == {0, 1}
    for model in (skops.io.load(card["artifact"], trusted=card["trusted_types"]), load_earlier(job)):
        assert model.predict(rows[list(card["features"])]).tolist() == rows["prediction"].tolist()

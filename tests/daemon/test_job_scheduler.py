"""When retraining jobs start, and when they come to rest."""

import json
import logging
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from exporter.core.durations import format_instant
from exporter.daemon.job_scheduler import JobCause, JobScheduler, given_up, reason_to_wait
from exporter.state.database import StateDatabase
from exporter.state.jobs import (
    LEASE_SECONDS,
    Job,
    JobStatus,
    Trigger,
    create_job,
    interrupt_abandoned_jobs,
    recent_jobs,
    save_job,
)
from tests.retrain.lending import RULE, SAVE_JOB, TRAINED, accepting, log, people, request_for
from tests.stores import DAY, HOUR, NOW, merged


def ended(status, at):
    return Job(id=str(at), model="m", trigger=Trigger.BREACH, status=status, created=at, finished=at + 1)


def starts(status, evidence_from):
    """Returns the times at which jobs start during one long episode, if each ends in this status."""
    jobs = []
    for now in range(0, 2000, 10):
        if not reason_to_wait(JobCause(0, evidence_from(now)), 100, now, jobs):
            jobs.insert(0, ended(status, now))
    return [job.created for job in reversed(jobs)]


@pytest.mark.parametrize("status", [JobStatus.REJECTED, JobStatus.FAILED, JobStatus.INTERRUPTED, JobStatus.ACCEPTED])
def test_the_cooldown_doubles_and_the_third_job_is_the_last(status):
    assert starts(status, lambda now: now) == [0, 200, 600]


@pytest.mark.parametrize("status", [JobStatus.PROMOTED, JobStatus.HANDED_OFF])
def test_after_a_delivery_only_fresh_evidence_starts_a_job(status):
    assert starts(status, lambda now: -1) == [0]
    assert starts(status, lambda now: now - 10) == [0, 100, 200]
    assert starts(status, lambda now: now - 300) == [0, 310, 620]


def test_a_third_promotion_is_given_its_chance_and_a_new_episode_starts_anew():
    jobs = [ended(JobStatus.PROMOTED, at) for at in (300, 200, 100)]
    assert not given_up(JobCause(0, 250), jobs)
    assert given_up(JobCause(0, 350), jobs)
    assert not reason_to_wait(JobCause(500, 450), 100, 500, jobs)


class Replica:
    """A daemon's monitor and jobs, on a clock that the test moves."""

    def __init__(self, store, changes, url="sqlite:///state.db", now=NOW):
        self.state = StateDatabase(url, store.folder)
        self.watch = store.watch(changes, now, self.state)
        self.job_scheduler = JobScheduler(self.state, self.watch.publisher, lambda: self.watch.now)
        self.job_scheduler.apply_config(request_for(store, changes, base={}).config, {"m": self.watch.monitor})

    def step(self, after=0):
        self.watch.refresh(after)
        self.job_scheduler.tick()
        self.job_scheduler.wait(120)
        self.job_scheduler.tick()
        return self.watch.scrape()

    def statuses(self):
        return [job.status for job in recent_jobs(self.state, "m")]


def commanded(code="pass", **retrain):
    return {"min_group_size": 30, "rules": [RULE], "retrain": {"command": [sys.executable, "-c", code], **retrain}}


def test_with_outcomes_that_take_two_weeks_a_promotion_is_not_followed_by_a_job_a_day(sqlite):
    rows = people(45_000)
    for row in rows:
        row["ts"] = int(NOW - 30 * DAY + row["id"] * 50 * DAY / len(rows))
        if row["ts"] > NOW:
            row["pred"] = row["label"]
    log(sqlite, rows)
    changes = {
        "outcomes": {"matures_after": "14d"},
        "rules": [{"metric": "equal_opportunity_gap", "max": 0.04}],
        "retrain": {"promote": [sys.executable, "-c", "pass"]},
    }
    replica = Replica(sqlite, merged(TRAINED, changes))
    breached = [replica.step(DAY if day else 0).value("fairness_breach", group="b") for day in range(20)]
    assert breached[:14] == [1] * 14
    assert replica.statuses() == ["promoted"]


def test_replicas_start_one_job_between_them_and_a_restart_in_the_cooldown_starts_none(sqlite, postgres):
    log(sqlite, people())
    url, changes = postgres.create_database(), commanded("raise SystemExit(3)")
    replicas = [Replica(sqlite, changes, url, NOW + skew) for skew in (0, 1, 2, 3)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(Replica.step, replicas))
    assert replicas[0].statuses() == ["failed"]
    restarted = Replica(sqlite, changes, url, NOW + HOUR)
    assert restarted.step().value("fairness_breach", group="b") == 1
    assert restarted.statuses() == ["failed"]
    for replica in (*replicas, restarted):
        replica.state.close()


def test_giving_up_is_shown_and_outlasts_a_restart(sqlite):
    log(sqlite, people())
    changes = commanded("raise SystemExit(3)", cooldown="1h")
    replica = Replica(sqlite, changes)
    scrapes = [replica.step(HOUR) for _ in range(9)]
    assert [s.value("fairness_retrain_jobs", status="failed") for s in scrapes] == [1, 1, 2, 2, 2, 2, 3, 3, 3]
    assert [s.value("fairness_retrain_given_up") for s in scrapes] == [0] * 6 + [1] * 3
    scrape = Replica(sqlite, changes, now=NOW + 2 * DAY).step()
    assert scrape.value("fairness_retrain_given_up") == 1
    assert {s.labels["status"]: s.value for s in scrape.select("fairness_retrain_jobs")} == {
        status: 3 if status == "failed" else 0 for status in JobStatus
    }
    assert scrape.value("fairness_retrain_last_job_timestamp_seconds", status="failed") == NOW + 7 * HOUR


def test_no_job_starts_while_the_rule_cannot_be_judged(sqlite):
    log(sqlite, people())
    replica = Replica(sqlite, commanded())
    replica.watch.refresh()
    sqlite.execute("ALTER TABLE predictions RENAME TO away")
    assert replica.step(60).value("fairness_breach", group="b") == 1
    assert replica.statuses() == []
    sqlite.execute("ALTER TABLE away RENAME TO predictions")
    replica.step(60)
    assert replica.statuses() == ["handed_off"]


def test_with_a_manual_trigger_only_an_alert_starts_a_job_and_its_repeats_start_none(sqlite):
    log(sqlite, people())
    replica = Replica(sqlite, commanded(trigger="manual", cooldown="1h"))
    replica.step()
    assert replica.statuses() == []
    assert replica.job_scheduler.request("m", NOW).trigger == "alert"
    replica.step()
    replica.step(DAY)
    assert "not confirmed on predictions made since" in replica.job_scheduler.request("m", NOW)


def handed_breaches(store):
    """Returns the metric, group and limit of each breach that the command SAVE_JOB was given."""
    job = json.loads((store.folder / "job.json").read_text())
    return [(breach["metric"], breach["group"], breach["limit"]) for breach in job["breaches"]]


def test_a_steady_accepted_disparity_starts_no_job_until_it_expires(sqlite):
    log(sqlite, people())
    replica = Replica(sqlite, commanded(SAVE_JOB) | accepting("b", 0.5, until=NOW + 2 * HOUR))
    for after in (0, HOUR):
        assert replica.step(after).value("fairness_accepted", group="b") == 1
    assert replica.statuses() == []
    replica.step(HOUR)
    assert replica.statuses() == ["handed_off"]
    assert handed_breaches(sqlite) == [("disparate_impact", "b", 0.8)]


def test_an_accepted_disparity_past_its_own_limit_starts_a_job(sqlite):
    log(sqlite, people())
    replica = Replica(sqlite, commanded(SAVE_JOB) | accepting("b", 0.75))
    replica.step()
    assert replica.statuses() == ["handed_off"]
    assert handed_breaches(sqlite) == [("disparate_impact", "b", 0.75)]


@pytest.mark.parametrize(
    ("changes", "jobs"), [(TRAINED, 0), (commanded(), 1), (TRAINED | {"predictions": {"person": "who"}}, 1)]
)
def test_the_trainer_does_not_start_on_a_panel_without_person(sqlite, caplog, changes, jobs):
    caplog.set_level(logging.INFO)
    rows = [
        row | {"id": 1000 * day + row["id"], "who": row["id"], "ts": row["ts"] - day * DAY}
        for day in range(15)
        for row in people(1000)
    ]
    log(sqlite, rows, who="int")
    replica = Replica(sqlite, changes)
    assert replica.step().value("fairness_breach", group="b") == 1
    assert len(replica.statuses()) == jobs
    assert ("the gate needs predictions.person" in caplog.text) == (not jobs)


def worsened(store):
    """Logs a model that was fair in its baseline ten days ago and is not now, and returns that baseline."""
    now = people()
    then = [row | {"id": -1 - row["id"], "ts": row["ts"] - 10 * DAY} for row in people(seed=2)]
    log(store, [row | {"pred": int(row["x"] > 0)} for row in then] + now)
    baseline = {"since": format_instant(NOW - 11 * DAY), "until": format_instant(NOW - 9 * DAY)}
    return {"baseline": baseline, "windows": ["1d"]}


def test_a_breach_of_max_worsening_is_handed_off(sqlite):
    rules = {"rules": [{"metric": "disparate_impact", "max_worsening": 0.05}]}
    replica = Replica(sqlite, commanded(SAVE_JOB) | worsened(sqlite) | rules)
    replica.step()
    assert replica.statuses() == ["handed_off"]
    assert handed_breaches(sqlite) == [("disparate_impact_worsening", "b", 0.05)]


def test_a_model_with_max_worsening_is_retrained_on_its_other_rule(sqlite):
    rules = {"rules": [{"metric": "disparate_impact", "max_worsening": 0.05}, RULE]}
    replica = Replica(sqlite, TRAINED | worsened(sqlite) | rules)
    replica.step()
    assert replica.statuses() == ["accepted"]
    [card] = [json.loads(path.read_text()) for path in (sqlite.folder / "models").glob("*.json")]
    assert (card["target"], card["rules_not_checked"]) == ("disparate_impact", ["disparate_impact_worsening"])


def test_a_job_without_a_heartbeat_is_interrupted_and_one_with_is_left_alone(tmp_path):
    state = StateDatabase("sqlite:///state.db", tmp_path)
    dead, alive = (create_job(state, model, Trigger.BREACH, 0, lambda _: "") for model in ("dead", "alive"))
    assert save_job(state, replace(alive, status=JobStatus.RUNNING), LEASE_SECONDS)
    interrupt_abandoned_jobs(state, LEASE_SECONDS + 1)
    assert [job.status for job in recent_jobs(state, None)] == ["running", "interrupted"]
    assert not save_job(state, dead, LEASE_SECONDS + 2)
    assert "is still running" in create_job(state, "alive", Trigger.COMMAND, LEASE_SECONDS + 2, lambda _: "")

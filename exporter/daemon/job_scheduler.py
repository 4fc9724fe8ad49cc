"""Starts the daemon's retraining jobs and publishes their gauges.

The pure functions at the end say when a job may start. They make sure that jobs cannot repeat for ever.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile
from typing import NamedTuple

from exporter.alarms.episodes import Episode
from exporter.config.schema import Config
from exporter.core.durations import format_instant
from exporter.core.errors import StateError
from exporter.daemon.http.retrain_route import NoRetrainingError
from exporter.daemon.monitor import Monitor
from exporter.daemon.publisher import Publisher
from exporter.prometheus.gauges import Gauge
from exporter.retrain.request import JobRequest
from exporter.retrain.runner import JobRunner
from exporter.state.database import StateDatabase
from exporter.state.jobs import (
    ACTIVE_STATUSES,
    Job,
    JobStatus,
    Trigger,
    count_jobs,
    create_job,
    earliest_breach_start,
    interrupt_abandoned_jobs,
    recent_jobs,
)

log = logging.getLogger(__name__)

MAX_JOBS = 3  # in one episode

_GAUGE_TOPIC = "retraining"
_STOP_WAIT_SECONDS = 10
_DELIVERED = (JobStatus.PROMOTED, JobStatus.HANDED_OFF)


class JobCause(NamedTuple):
    """An episode that calls for a job."""

    started: float
    evidence_from: float  # the predictions made since then confirm the breach by themselves


class JobScheduler:
    """Starts a job when a model's target is in breach or a POST asks for one, and runs each job in a thread."""

    def __init__(self, state: StateDatabase, publisher: Publisher, clock: Callable[[], float] = time.time) -> None:
        self._state = state
        self._publisher = publisher
        self._clock = clock
        self._runner = JobRunner(state, clock)
        self._lock = threading.Lock()
        self._models: dict[str, tuple[Config, Monitor]] = {}  # those with a `retrain` section
        self._threads: list[threading.Thread] = []
        self._logged_reasons: dict[str, str] = {}  # the last reason against a job, by model

    def apply_config(self, config: Config, monitors: Mapping[str, Monitor]) -> None:
        """Takes on the models of a new config. A job that is under way finishes with the config it started with."""
        with self._lock:
            models = {name: (config, monitor) for name, monitor in monitors.items() if monitor.resolved.model.retrain}
            for name in self._models.keys() - models.keys():
                self._publisher.post_gauges(name, _GAUGE_TOPIC, [])
            self._models = models

    def tick(self) -> None:
        """Starts the jobs that are due. Without the state database none starts, and the monitors report the outage."""
        try:
            if self._models:
                interrupt_abandoned_jobs(self._state, self._clock())
            for name, (config, monitor) in self._models.items():
                self._start_if_in_breach(name, config, monitor)
                self._publish_gauges(name, monitor)
        except StateError:
            for name in self._models:
                self._publisher.post_gauges(name, _GAUGE_TOPIC, [])

    def request(self, name: str, firing_since: float | None) -> Job | str:
        """Starts a job for a POST and returns it, or returns the reason why none starts.

        `firing_since` is given if an alert asks for the job. It meets the same cooldown and limits as a breach.
        """
        if name not in self._models:
            raise NoRetrainingError
        config, monitor = self._models[name]
        now = self._clock()
        interrupt_abandoned_jobs(self._state, now)
        if firing_since is None:
            job_or_reason = self._start(config, monitor, Trigger.REQUEST, JobCause(now, now))
        else:
            since = min(firing_since, now)
            cause = self._breach_cause(monitor) or JobCause(since, since)
            job_or_reason = self._start(config, monitor, Trigger.ALERT, cause)
        self._publish_gauges(name, monitor)
        return job_or_reason

    def stop(self) -> None:
        """Stops the running jobs, and starts no more."""
        with self._lock:
            self._models = {}
        self._runner.stop()
        self.wait(_STOP_WAIT_SECONDS)

    def wait(self, timeout: float) -> None:
        """Waits up to `timeout` seconds for each job that this daemon has started."""
        for thread in self._threads:
            thread.join(timeout)

    def _start_if_in_breach(self, name: str, config: Config, monitor: Monitor) -> None:
        retrain = monitor.resolved.model.retrain
        if not retrain or retrain.trigger != "breach":
            return
        cause = self._breach_cause(monitor)
        if cause is None:
            return
        job_or_reason = self._start(config, monitor, Trigger.BREACH, cause)
        if isinstance(job_or_reason, str) and job_or_reason != self._logged_reasons.get(name):
            log.info("%s: no job starts: %s", name, job_or_reason)
            self._logged_reasons[name] = job_or_reason

    def _breach_cause(self, monitor: Monitor) -> JobCause | None:
        """Returns the open breaches of the model's targets as one cause, or None if there are none."""
        breaches = _target_breaches(monitor)
        if not breaches:
            return None
        seen_by_any_replica = earliest_breach_start(
            self._state, monitor.resolved.name, (episode.subject for episode in breaches)
        )
        return JobCause(
            started=min(seen_by_any_replica, *(episode.started for episode in breaches)),
            evidence_from=max(episode.evidence_from for episode in breaches),
        )

    def _start(self, config: Config, monitor: Monitor, trigger: Trigger, cause: JobCause) -> Job | str:
        """Starts a job and returns it, or returns the reason why none may start."""
        resolved = monitor.resolved
        now = self._clock()
        breaches = _target_breaches(monitor)
        assert resolved.model.retrain is not None
        if trigger is not Trigger.REQUEST and not _can_judge(monitor, breaches):
            return f"{resolved.targets[0].metric} cannot be judged at present"
        if trigger is not Trigger.REQUEST and monitor.evaluation.panels and resolved.model.retrain.features:
            return "the same people seem to be scored again and again, and the gate needs predictions.person for that"
        earlier_jobs = tuple(recent_jobs(self._state, resolved.name))
        objection = partial(reason_to_wait, cause, resolved.model.retrain.cooldown, now)
        job_or_reason = create_job(self._state, resolved.name, trigger, now, objection)
        if isinstance(job_or_reason, str):
            return job_or_reason
        job = job_or_reason
        request = JobRequest(job, config, resolved.in_force_at(now), breaches, earlier_jobs)
        thread = threading.Thread(target=self._runner.run, args=[request], name=f"job {job.id}", daemon=True)
        with self._lock:
            thread.start()
            self._threads = [*(other for other in self._threads if other.is_alive()), thread]
        return job

    def _publish_gauges(self, name: str, monitor: Monitor) -> None:
        gauges = list(self._gauges(name, monitor))
        with self._lock:
            if name in self._models:  # a reload may have removed it meanwhile
                self._publisher.post_gauges(name, _GAUGE_TOPIC, gauges)

    def _gauges(self, name: str, monitor: Monitor) -> Iterator[Gauge]:
        jobs = recent_jobs(self._state, name)
        cause = self._breach_cause(monitor)
        for status, number in count_jobs(self._state, name).items():
            yield Gauge("retrain_jobs", {"status": status}, number)
        if jobs:
            yield Gauge("retrain_last_job_timestamp_seconds", {"status": jobs[0].status}, jobs[0].changed_at)
        yield Gauge("retrain_given_up", {}, float(cause is not None and given_up(cause, jobs)))


def _target_breaches(monitor: Monitor) -> tuple[Episode, ...]:
    """Returns the open breaches of the rules that retraining aims to meet."""
    return tuple(episode for episode in monitor.evaluation.breaches if monitor.resolved.is_target(episode.rule))


def _can_judge(monitor: Monitor, breaches: Sequence[Episode]) -> bool:
    """Returns whether the last refresh judged a group in breach, on whole counts. With no breach, any will do."""
    judged = {
        (verdict.table.scope, group)
        for verdict in monitor.evaluation.verdicts
        if monitor.resolved.is_target(verdict.rule)
        for group, is_judged in zip(verdict.table.groups, verdict.judged, strict=True)
        if is_judged
    }
    in_breach = {(episode.subject.scope, episode.subject.group) for episode in breaches}
    relevant = judged & in_breach if in_breach else judged
    return bool(monitor.health.up and not monitor.health.catching_up and relevant)


def reason_to_wait(cause: JobCause, cooldown: int, now: float, jobs: Sequence[Job]) -> str:
    """Returns why no job may start now, or "" if one may. `jobs` are the model's, the newest first.

    The wait after the last job is cooldown × 2^n, where n counts the latest jobs in a row that delivered no model.
    Only the jobs of this episode count, or the last job alone if the episode has had none.
    """
    if not jobs:
        return ""
    if given_up(cause, jobs):
        return f"{MAX_JOBS} jobs have not ended this breach"
    if delivery := _untested_delivery(cause, jobs):
        return f"the breach is not confirmed on predictions made since job {delivery.id} was {delivery.status}"
    counted = _jobs_in_episode(cause, jobs) or jobs[:1]
    undelivered = list(takewhile(lambda job: job.status not in _DELIVERED, counted))
    until = jobs[0].created + cooldown * 2 ** len(undelivered)
    return f"the cooldown after job {jobs[0].id} lasts until {format_instant(until)}" if now < until else ""


def given_up(cause: JobCause, jobs: Sequence[Job]) -> bool:
    """Returns whether the episode has had all its jobs, to no avail. `jobs` are the model's, the newest first."""
    if len(_jobs_in_episode(cause, jobs)) < MAX_JOBS:
        return False
    latest = jobs[0]
    return latest.status not in ACTIVE_STATUSES and latest != _untested_delivery(cause, jobs)


def _jobs_in_episode(cause: JobCause, jobs: Sequence[Job]) -> list[Job]:
    return [job for job in jobs if job.created >= cause.started]


def _untested_delivery(cause: JobCause, jobs: Sequence[Job]) -> Job | None:
    """Returns the last job that delivered a model, unless that model's own predictions have confirmed the breach."""
    delivery = next((job for job in jobs if job.status in _DELIVERED), None)
    return delivery if delivery and cause.evidence_from < delivery.changed_at else None

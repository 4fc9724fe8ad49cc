"""Starts the daemon's retraining jobs, and shows them.

When a job may start, so that retraining comes to rest. Pure: the jobs so far in, a reason to wait out.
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
    ACTIVE,
    Job,
    JobStatus,
    Trigger,
    count_jobs,
    create_job,
    first_seen,
    interrupt_abandoned,
    recent_jobs,
)

log = logging.getLogger(__name__)

_TOPIC = "retraining"
_STOP_WAIT = 10

MAX_JOBS = 3  # in one episode
_DELIVERED = (JobStatus.PROMOTED, JobStatus.HANDED_OFF)


class JobCause(NamedTuple):
    """An episode that calls for a job."""

    started: float
    evidence_from: float  # the predictions made since then confirm it by themselves


def _during(cause: JobCause, jobs: Sequence[Job]) -> list[Job]:
    return [job for job in jobs if job.created >= cause.started]


def _awaited(cause: JobCause, jobs: Sequence[Job]) -> Job | None:
    """The job whose model has not yet been shown to be in breach itself."""
    delivered = next((job for job in jobs if job.status in _DELIVERED), None)
    return delivered if delivered and cause.evidence_from < delivered.changed else None


def given_up(cause: JobCause, jobs: Sequence[Job]) -> bool:
    """`jobs` are the model's, the newest first."""
    return len(_during(cause, jobs)) >= MAX_JOBS and jobs[0].status not in ACTIVE and _awaited(cause, jobs) != jobs[0]


def reason_to_wait(cause: JobCause, cooldown: int, now: float, jobs: Sequence[Job]) -> str:
    """Why no job may start now, or nothing."""
    if not jobs:
        return ""
    if given_up(cause, jobs):
        return f"{MAX_JOBS} jobs have not ended this breach"
    if awaited := _awaited(cause, jobs):
        return f"the breach is not confirmed on predictions made since job {awaited.id} was {awaited.status}"
    fruitless = len(list(takewhile(lambda job: job.status not in _DELIVERED, _during(cause, jobs) or jobs[:1])))
    until = jobs[0].created + cooldown * 2**fruitless
    return f"the cooldown after job {jobs[0].id} lasts until {format_instant(until)}" if now < until else ""


class JobScheduler:
    def __init__(self, state: StateDatabase, publisher: Publisher, clock: Callable[[], float] = time.time) -> None:
        self._state, self._publisher, self._clock = state, publisher, clock
        self._runner = JobRunner(state, clock)
        self._lock = threading.Lock()
        self._models: dict[str, tuple[Config, Monitor]] = {}
        self._threads: list[threading.Thread] = []
        self._held: dict[str, str] = {}

    def follow(self, config: Config, monitors: Mapping[str, Monitor]) -> None:
        """A job that is under way finishes with the config that it started with."""
        with self._lock:
            models = {name: (config, monitor) for name, monitor in monitors.items() if monitor.resolved.model.retrain}
            for name in self._models.keys() - models.keys():
                self._publisher.post_gauges(name, _TOPIC, [])
            self._models = models

    def tick(self) -> None:
        """Start the jobs that are due. Without the state none starts, and each monitor says that it is down."""
        try:
            if self._models:
                interrupt_abandoned(self._state, self._clock())
            for name, (config, monitor) in self._models.items():
                retrain = monitor.resolved.model.retrain
                if retrain and retrain.trigger == "breach" and (cause := self._cause(monitor)):
                    self._note(name, self._start(config, monitor, Trigger.BREACH, cause))
                self._show(name, monitor)
        except StateError:
            for name in self._models:
                self._publisher.post_gauges(name, _TOPIC, [])

    def request(self, name: str, firing_since: float | None) -> Job | str:
        """A job for a POST, or the reason against one. An alert is held to every rule that a breach is."""
        if name not in self._models:
            raise NoRetrainingError
        (config, monitor), now = self._models[name], self._clock()
        interrupt_abandoned(self._state, now)
        if firing_since is None:
            result = self._start(config, monitor, Trigger.REQUEST, JobCause(now, now))
        else:
            since = min(firing_since, now)
            result = self._start(config, monitor, Trigger.ALERT, self._cause(monitor) or JobCause(since, since))
        self._show(name, monitor)
        return result

    def stop(self) -> None:
        with self._lock:
            self._models = {}
        self._runner.stop()
        self.wait(_STOP_WAIT)

    def wait(self, timeout: float) -> None:
        """For the jobs that this daemon has started."""
        for thread in self._threads:
            thread.join(timeout)

    def _cause(self, monitor: Monitor) -> JobCause | None:
        if not (breaches := _breaches(monitor)):
            return None
        stored = first_seen(self._state, monitor.resolved.name, (episode.subject for episode in breaches))
        return JobCause(min(stored, *(e.started for e in breaches)), max(e.evidence_from for e in breaches))

    def _start(self, config: Config, monitor: Monitor, trigger: Trigger, cause: JobCause) -> Job | str:
        resolved, now, breaches = monitor.resolved, self._clock(), _breaches(monitor)
        assert resolved.model.retrain is not None
        if trigger is not Trigger.REQUEST and not _can_judge(monitor, breaches):
            return f"{resolved.targets[0].metric} cannot be judged at present"
        earlier = tuple(recent_jobs(self._state, resolved.name))
        job = create_job(
            self._state,
            resolved.name,
            trigger,
            now,
            partial(reason_to_wait, cause, resolved.model.retrain.cooldown, now),
        )
        if isinstance(job, Job):
            request = JobRequest(job, config, resolved, breaches, earlier)
            thread = threading.Thread(target=self._runner.run, args=[request], name=f"job {job.id}", daemon=True)
            with self._lock:
                thread.start()
                self._threads = [*(other for other in self._threads if other.is_alive()), thread]
        return job

    def _note(self, name: str, result: Job | str) -> None:
        if isinstance(result, str) and result != self._held.get(name):
            log.info("%s: no job starts: %s", name, result)
            self._held[name] = result

    def _show(self, name: str, monitor: Monitor) -> None:
        gauges = list(self._gauges(name, monitor))
        with self._lock:
            if name in self._models:
                self._publisher.post_gauges(name, _TOPIC, gauges)

    def _gauges(self, name: str, monitor: Monitor) -> Iterator[Gauge]:
        jobs, cause = recent_jobs(self._state, name), self._cause(monitor)
        for status, number in count_jobs(self._state, name).items():
            yield Gauge("retrain_jobs", {"status": status}, number)
        for job in jobs[:1]:
            yield Gauge("retrain_last_job_timestamp_seconds", {"status": job.status}, job.changed)
        yield Gauge("retrain_given_up", {}, float(cause is not None and given_up(cause, jobs)))


def _breaches(monitor: Monitor) -> tuple[Episode, ...]:
    return tuple(episode for episode in monitor.evaluation.breaches if episode.rule in monitor.resolved.targets)


def _can_judge(monitor: Monitor, breaches: Sequence[Episode]) -> bool:
    """Whether the last refresh worked and judged a group in breach, or with no breach, any group."""
    judged = {
        (verdict.table.scope, group)
        for verdict in monitor.evaluation.verdicts
        if verdict.rule in monitor.resolved.targets
        for group, is_judged in zip(verdict.table.groups, verdict.judged, strict=True)
        if is_judged
    }
    wanted = {(episode.subject.scope, episode.subject.group) for episode in breaches} or judged
    return bool(monitor.health.up and judged & wanted)

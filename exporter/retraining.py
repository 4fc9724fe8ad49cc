"""Starts the daemon's retraining jobs, and shows them."""

import logging
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial

from exporter.config.schema import Config
from exporter.drift.alarms import Episode
from exporter.drift.snapshot import Gauge
from exporter.errors import StateError
from exporter.monitor import Monitor
from exporter.retrain.order import Order
from exporter.retrain.rest import Cause, given_up, hold
from exporter.retrain.runner import Runner
from exporter.state.database import State
from exporter.state.jobs import Job, Trigger, count_jobs, create_job, first_seen, interrupt_abandoned, recent_jobs
from exporter.web.board import Board
from exporter.web.trigger import NoRetrainingError

log = logging.getLogger(__name__)

_TOPIC = "retraining"
_STOP_WAIT = 10


class Retraining:
    def __init__(self, state: State, board: Board, clock: Callable[[], float] = time.time) -> None:
        self._state, self._board, self._clock = state, board, clock
        self._runner = Runner(state, clock)
        self._lock = threading.Lock()
        self._models: dict[str, tuple[Config, Monitor]] = {}
        self._threads: list[threading.Thread] = []
        self._held: dict[str, str] = {}

    def follow(self, config: Config, monitors: Mapping[str, Monitor]) -> None:
        """A job that is under way finishes with the config that it started with."""
        with self._lock:
            models = {name: (config, monitor) for name, monitor in monitors.items() if monitor.wired.model.retrain}
            for name in self._models.keys() - models.keys():
                self._board.post_gauges(name, _TOPIC, [])
            self._models = models

    def tick(self) -> None:
        """Start the jobs that are due. Without the state none starts, and each monitor says that it is down."""
        try:
            if self._models:
                interrupt_abandoned(self._state, self._clock())
            for name, (config, monitor) in self._models.items():
                retrain = monitor.wired.model.retrain
                if retrain and retrain.trigger == "breach" and (cause := self._cause(monitor)):
                    self._note(name, self._start(config, monitor, Trigger.BREACH, cause))
                self._show(name, monitor)
        except StateError:
            for name in self._models:
                self._board.post_gauges(name, _TOPIC, [])

    def request(self, name: str, firing_since: float | None) -> Job | str:
        """A job for a POST, or the reason against one. An alert is held to every rule that a breach is."""
        if name not in self._models:
            raise NoRetrainingError
        (config, monitor), now = self._models[name], self._clock()
        interrupt_abandoned(self._state, now)
        if firing_since is None:
            result = self._start(config, monitor, Trigger.REQUEST, Cause(now, now))
        else:
            since = min(firing_since, now)
            result = self._start(config, monitor, Trigger.ALERT, self._cause(monitor) or Cause(since, since))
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

    def _cause(self, monitor: Monitor) -> Cause | None:
        if not (breaches := _breaches(monitor)):
            return None
        stored = first_seen(self._state, monitor.wired.name, (episode.subject for episode in breaches))
        return Cause(min(stored, *(e.started for e in breaches)), max(e.evidence_from for e in breaches))

    def _start(self, config: Config, monitor: Monitor, trigger: Trigger, cause: Cause) -> Job | str:
        wired, now, breaches = monitor.wired, self._clock(), _breaches(monitor)
        assert wired.model.retrain is not None
        if trigger is not Trigger.REQUEST and not _can_judge(monitor, breaches):
            return f"{wired.targets[0].metric} cannot be judged at present"
        earlier = tuple(recent_jobs(self._state, wired.name))
        job = create_job(self._state, wired.name, trigger, now, partial(hold, cause, wired.model.retrain.cooldown, now))
        if isinstance(job, Job):
            order = Order(job, config, wired, breaches, earlier)
            thread = threading.Thread(target=self._runner.run, args=[order], name=f"job {job.id}", daemon=True)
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
                self._board.post_gauges(name, _TOPIC, gauges)

    def _gauges(self, name: str, monitor: Monitor) -> Iterator[Gauge]:
        jobs, cause = recent_jobs(self._state, name), self._cause(monitor)
        for status, number in count_jobs(self._state, name).items():
            yield Gauge("retrain_jobs", {"status": status}, number)
        for job in jobs[:1]:
            yield Gauge("retrain_last_job_timestamp_seconds", {"status": job.status}, job.changed)
        yield Gauge("retrain_given_up", {}, float(cause is not None and given_up(cause, jobs)))


def _breaches(monitor: Monitor) -> tuple[Episode, ...]:
    return tuple(episode for episode in monitor.snapshot.breaches if episode.rule in monitor.wired.targets)


def _can_judge(monitor: Monitor, breaches: Sequence[Episode]) -> bool:
    """Whether the last refresh worked and judged a group in breach, or with no breach, any group."""
    judged = {
        (verdict.table.scope, group)
        for verdict in monitor.snapshot.verdicts
        if verdict.rule in monitor.wired.targets
        for group, is_judged in zip(verdict.table.groups, verdict.judged, strict=True)
        if is_judged
    }
    wanted = {(episode.subject.scope, episode.subject.group) for episode in breaches} or judged
    return bool(monitor.health.up and judged & wanted)

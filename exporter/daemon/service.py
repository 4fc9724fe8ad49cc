"""The scheduler, signals and lifetime of `run`."""

import logging
import signal
import sys
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from exporter.config.cron import cron_period, cron_trigger
from exporter.config.load import load_config
from exporter.config.resolve import resolve_models
from exporter.config.schema import MAX_MODELS, Config
from exporter.core.errors import ExporterError, StateError
from exporter.daemon.http.app import Users, make_app
from exporter.daemon.http.retrain_route import TriggerRoute
from exporter.daemon.http.server import Server, tls_context
from exporter.daemon.job_scheduler import JobScheduler
from exporter.daemon.monitor import Monitor
from exporter.daemon.publisher import Publisher
from exporter.prometheus.gauges import Gauge
from exporter.source.connection import Database, open_sources
from exporter.state.database import NewerStateError, StateDatabase

log = logging.getLogger(__name__)

_TICK = 0.1
_MAX_SILENCE = 60  # seconds without the scheduler's heartbeat, after which the daemon is not healthy
_JOBS_EVERY = 5  # seconds at the most, between looks at the retraining jobs
_SET_AT_START = ("listen", "state")


class Daemon:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.config = load_config(path)
        self.publisher = Publisher()
        self.monitors: dict[str, Monitor] = {}
        self.state = StateDatabase(self.config.state.get_secret_value(), self.config.folder)
        self._databases: dict[str, Database] = {}
        self._process = CollectorRegistry()
        ProcessCollector(registry=self._process)
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            # Threads are made on demand. There can be one for each model, so that a hung one delays no other.
            executors={"default": ThreadPoolExecutor(2 * MAX_MODELS + 3)},
            job_defaults={"coalesce": True, "max_instances": 1, "misfire_grace_time": None},
        )
        self._heartbeat = time.monotonic()
        self._stopping = self._reloading = False
        self._users = Users()
        self._retraining = JobScheduler(self.state, self.publisher)
        self._token: str | None = None
        routes = [TriggerRoute(lambda: self._token, self._retraining.request)]
        app = make_app(self.publisher, self._alive, routes, users=self._users, state=self.state)
        self.server = Server(app, self.config.listen)

    def run(self, *, hangup_reloads: bool = True) -> None:
        """Until SIGTERM or SIGINT. Handlers only set a flag."""
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: setattr(self, "_stopping", True))
        signal.signal(signal.SIGHUP, lambda *_: setattr(self, "_reloading" if hangup_reloads else "_stopping", True))
        # SIGHUP was held back until now. Threads and jobs, which inherit the mask, start after this.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP, signal.SIGTERM, signal.SIGINT])
        self.start()
        try:
            while not self._stopping:
                time.sleep(_TICK)
                if self._reloading:
                    self._reloading = False
                    self.reload()
        finally:
            self.stop()

    def start(self) -> None:
        sys.setswitchinterval(0.0005)  # a scrape waits this long, several times over, for a busy refresh
        try:
            self.state.check_rows()
        except NewerStateError:
            raise
        except StateError:
            pass  # each monitor says so, and tries again at every refresh
        self._apply(self.config)
        self._note_reload(worked=True)
        self._scheduler.add_job(self._beat, "interval", seconds=1)
        self._scheduler.add_job(self._post_process, "interval", seconds=15, next_run_time=datetime.now(UTC))
        look = min(self.config.interval, _JOBS_EVERY)
        self._scheduler.add_job(self._retraining.tick, "interval", seconds=look, next_run_time=datetime.now(UTC))
        self._scheduler.start()
        self.server.start()
        log.info("serving %d model(s) on %s", len(self.monitors), self.server.url)

    def stop(self) -> None:
        self._scheduler.shutdown(wait=False)
        self._retraining.stop()
        for monitor in self.monitors.values():
            monitor.retire()
        for database in set(self._databases.values()):
            database.close()
        self.server.stop()
        self.state.close()
        log.info("stopped")

    def reload(self) -> None:
        try:
            config = load_config(self._path)
            for key in _SET_AT_START:
                if getattr(config, key) != getattr(self.config, key):
                    raise ExporterError(f"{key}: a change takes a restart")
            self._apply(config)
        except ExporterError as error:
            log.error("%s. The old config is still running", str(error).rstrip("."))
            self._note_reload(worked=False)
        else:
            log.info("reloaded %s", self._path)
            self._note_reload(worked=True)

    def _note_reload(self, *, worked: bool) -> None:
        self.publisher.post_gauges("", "reload", [Gauge("config_last_reload_successful", {}, float(worked))])

    def _apply(self, config: Config) -> None:
        """Whatever can fail comes first. A model whose settings are unchanged runs on undisturbed."""
        tls, token = tls_context(config.tls_server_config), config.read_retrain_token()
        resolved, databases = resolve_models(config), open_sources(config)
        self.server.tls, self._token = tls, token
        self._users.replace(config.basic_auth_users)
        old, retired = self.config, set(self._databases.values())
        for name in self.monitors.keys() & config.models.keys():
            source = config.source_of(name)
            if source == old.source_of(name) and config.sources[source] == old.sources[source]:
                databases |= {other: self._databases[name] for other in databases if config.source_of(other) == source}
        for name, monitor in list(self.monitors.items()):
            same = name in resolved and monitor.resolved == resolved[name] and databases[name] is self._databases[name]
            if not same or config.interval_of(name) != old.interval_of(name):
                self._scheduler.remove_job(str(id(monitor)))
                self.monitors.pop(name).retire(None if name in resolved else "the model was removed from the config")
                if name not in resolved:
                    self.publisher.remove(name)
        for database in retired - set(databases.values()):
            database.close()
        self.config, self._databases = config, databases
        for name in [name for name in resolved if name not in self.monitors]:
            schedule = resolved[name].model.schedule
            interval = cron_period(schedule, datetime.now(UTC)) if schedule else config.interval_of(name)
            monitor = self.monitors[name] = Monitor(
                resolved[name], databases[name], self.publisher, interval, self.state
            )
            monitor.restore()
            self._schedule(monitor, schedule)
        self._retraining.follow(config, self.monitors)

    def _schedule(self, monitor: Monitor, schedule: str | None) -> None:
        now = datetime.now(UTC)
        job = {"args": [monitor], "id": str(id(monitor))}
        if schedule is None:
            self._scheduler.add_job(
                self._refresh, "interval", seconds=monitor.health.interval, next_run_time=now, **job
            )
            return
        # A restart costs no query unless a run was missed.
        trigger, first = cron_trigger(schedule), now
        if monitor.evaluation.windows:
            first = max(now, trigger.get_next_fire_time(None, datetime.fromtimestamp(monitor.evaluation.at + 1, UTC)))
        self._scheduler.add_job(self._refresh, trigger, next_run_time=first, **job)

    def _refresh(self, monitor: Monitor) -> None:
        # In a thread that does not hold up the exit: the server ends a statement whose connection has gone.
        worker = threading.Thread(target=monitor.refresh, name=monitor.resolved.name, daemon=True)
        worker.start()
        while worker.is_alive() and self._scheduler.running:
            worker.join(1)
        job = self._scheduler.running and self._scheduler.get_job(str(id(monitor)))
        if job and monitor.resolved.model.schedule and monitor.failures:
            retry = datetime.now(UTC) + timedelta(seconds=self.config.interval * 2 ** min(monitor.failures - 1, 12))
            job.modify(next_run_time=min(retry, job.next_run_time))

    def _beat(self) -> None:
        self._heartbeat = time.monotonic()
        for monitor in list(self.monitors.values()):
            monitor.expire()

    def _post_process(self) -> None:
        self.publisher.post_footer(generate_latest(self._process))

    def _alive(self) -> bool:
        return time.monotonic() - self._heartbeat < _MAX_SILENCE

"""The daemon behind `run`: its start, its timetable, its reloads and its stop."""

import logging
import signal
import sys
import threading
import time
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from pathlib import Path

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest

from exporter.config.cron import cron_period, cron_trigger
from exporter.config.load import load_config
from exporter.config.resolve import ResolvedModel, resolve_models
from exporter.config.schema import MAX_MODELS, Config
from exporter.core.errors import ExporterError, StateError
from exporter.daemon.http.app import Users, make_app
from exporter.daemon.http.retrain_route import RetrainRoute
from exporter.daemon.http.server import Server, tls_context
from exporter.daemon.job_scheduler import JobScheduler
from exporter.daemon.monitor import Monitor, share_scans
from exporter.daemon.publisher import Publisher
from exporter.prometheus.gauges import Gauge
from exporter.source.connection import Database, open_sources
from exporter.state.database import NewerStateError, StateDatabase

log = logging.getLogger(__name__)

_SIGNAL_POLL_SECONDS = 0.1
_MAX_SILENCE_SECONDS = 60  # without the scheduler's heartbeat, after which the daemon is not healthy
_JOB_POLL_SECONDS = 5  # the longest wait between two checks for retraining jobs that are due
_KEYS_THAT_NEED_A_RESTART = ("listen", "state")


class Daemon:
    """Runs a monitor for each model in a config file, the retraining jobs and the HTTP server."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.config = load_config(path)
        self.publisher = Publisher()
        self.monitors: dict[str, Monitor] = {}
        self.state = StateDatabase(self.config.state.get_secret_value(), self.config.folder)
        self._databases: dict[str, Database] = {}  # by model; models with the same source share one
        self._process_metrics = CollectorRegistry()
        ProcessCollector(registry=self._process_metrics)
        self._scheduler = BackgroundScheduler(
            timezone=UTC,
            # Threads are made on demand. There can be one for each model, so that a hung one delays no other.
            executors={"default": ThreadPoolExecutor(2 * MAX_MODELS + 3)},
            job_defaults={"coalesce": True, "max_instances": 1, "misfire_grace_time": None},
        )
        self._last_heartbeat = time.monotonic()
        self._stop_requested = False
        self._reload_requested = False
        self._users = Users()
        self._job_scheduler = JobScheduler(self.state, self.publisher)
        self._retrain_token: str | None = None
        routes = [RetrainRoute(lambda: self._retrain_token, self._job_scheduler.request)]
        app = make_app(self.publisher, self._is_alive, routes, users=self._users, state=self.state)
        self.server = Server(app, self.config.listen)

    def run(self, *, hangup_reloads: bool = True) -> None:
        """Runs until SIGTERM or SIGINT. The signal handlers only set a flag, on which the loop here acts."""
        signal.signal(signal.SIGTERM, self._request_stop)
        signal.signal(signal.SIGINT, self._request_stop)
        signal.signal(signal.SIGHUP, self._request_reload if hangup_reloads else self._request_stop)
        # SIGHUP was held back until now. Threads and jobs, which inherit the mask, start after this.
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP, signal.SIGTERM, signal.SIGINT])
        self.start()
        try:
            while not self._stop_requested:
                time.sleep(_SIGNAL_POLL_SECONDS)
                if self._reload_requested:
                    self._reload_requested = False
                    self.reload()
        finally:
            self.stop()

    def _request_stop(self, *_: object) -> None:
        self._stop_requested = True

    def _request_reload(self, *_: object) -> None:
        self._reload_requested = True

    def start(self) -> None:
        """Restores the stored state, and starts refreshing and serving in other threads."""
        sys.setswitchinterval(0.0005)  # a scrape waits this long, several times over, for a busy refresh
        try:
            self.state.check_rows()
        except NewerStateError:
            raise
        except StateError:
            pass  # each monitor reports it, and tries again at every refresh
        self._apply(self.config)
        self._publish_reload(worked=True)
        now = datetime.now(UTC)
        job_poll_seconds = min(self.config.interval, _JOB_POLL_SECONDS)
        self._scheduler.add_job(self._heartbeat, "interval", seconds=1)
        self._scheduler.add_job(self._publish_process_metrics, "interval", seconds=15, next_run_time=now)
        self._scheduler.add_job(self._job_scheduler.tick, "interval", seconds=job_poll_seconds, next_run_time=now)
        self._scheduler.start()
        self.server.start()
        log.info("serving %d model(s) on %s", len(self.monitors), self.server.url)

    def stop(self) -> None:
        """Stops the jobs, saves every model's state and closes every connection."""
        self._scheduler.shutdown(wait=False)
        self._job_scheduler.stop()
        for monitor in self.monitors.values():
            monitor.retire()
        for database in set(self._databases.values()):
            database.close()
        self.server.stop()
        self.state.close()
        log.info("stopped")

    def reload(self) -> None:
        """Reads the config file again. If anything is wrong with it, the old config stays in use."""
        try:
            config = load_config(self._path)
            for key in _KEYS_THAT_NEED_A_RESTART:
                if getattr(config, key) != getattr(self.config, key):
                    raise ExporterError(f"{key}: a change takes a restart")
            self._apply(config)
        except ExporterError as error:
            log.error("%s. The old config is still running", str(error).rstrip("."))
            self._publish_reload(worked=False)
        else:
            log.info("reloaded %s", self._path)
            self._publish_reload(worked=True)

    def _publish_reload(self, *, worked: bool) -> None:
        self.publisher.post_gauges("", "reload", [Gauge("config_last_reload_successful", {}, float(worked))])

    def _apply(self, config: Config) -> None:
        """Puts a config into effect. A model whose settings are unchanged runs on undisturbed."""
        # Whatever can fail comes first, so that a bad config changes nothing.
        tls = tls_context(config.tls_server_config)
        retrain_token = config.read_retrain_token()
        models = resolve_models(config)
        databases = open_sources(config) | self._reusable_databases(config)

        self.server.tls = tls
        self._retrain_token = retrain_token
        self._users.replace(config.basic_auth_users)
        self._retire_changed_monitors(config, models, databases)
        for database in set(self._databases.values()) - set(databases.values()):
            database.close()
        self.config = config
        self._databases = databases
        started = [self._restored_monitor(resolved) for name, resolved in models.items() if name not in self.monitors]
        share_scans(started)
        for monitor in started:
            self.monitors[monitor.resolved.name] = monitor
            self._schedule(monitor)
        self._job_scheduler.apply_config(config, self.monitors)

    def _reusable_databases(self, config: Config) -> dict[str, Database]:
        """Returns, by model, the open databases whose source is the same in a new config."""
        by_source = {}
        for name in self.monitors.keys() & config.models.keys():
            source = config.source_of(name)
            if source == self.config.source_of(name) and config.sources[source] == self.config.sources[source]:
                by_source[source] = self._databases[name]
        sources = {name: config.source_of(name) for name in config.models}
        return {name: by_source[source] for name, source in sources.items() if source in by_source}

    def _retire_changed_monitors(
        self, config: Config, models: Mapping[str, ResolvedModel], databases: Mapping[str, Database]
    ) -> None:
        """Retires the monitor of each model that a new config removes or changes."""
        for name, monitor in list(self.monitors.items()):
            removed = name not in models
            unchanged = (
                not removed
                and monitor.resolved == models[name]
                and databases[name] is self._databases[name]
                and config.interval_of(name) == self.config.interval_of(name)
            )
            if unchanged:
                continue
            self._scheduler.remove_job(_task_id(monitor))
            del self.monitors[name]
            monitor.retire("the model was removed from the config" if removed else None)
            if removed:
                self.publisher.remove(name)

    def _restored_monitor(self, resolved: ResolvedModel) -> Monitor:
        name, schedule = resolved.name, resolved.model.schedule
        interval = cron_period(schedule, datetime.now(UTC)) if schedule else self.config.interval_of(name)
        monitor = Monitor(resolved, self._databases[name], self.publisher, interval, self.state)
        monitor.restore()
        return monitor

    def _schedule(self, monitor: Monitor) -> None:
        schedule, interval = monitor.resolved.model.schedule, monitor.health.interval
        first_run = datetime.now(UTC)
        task = {"args": [monitor], "id": _task_id(monitor)}
        if schedule is None:
            self._scheduler.add_job(self._refresh, "interval", seconds=interval, next_run_time=first_run, **task)
            return
        trigger = cron_trigger(schedule)
        if monitor.evaluation.windows:
            # The stored counts are being served, so a restart costs no query unless a run was missed.
            after_stored_run = datetime.fromtimestamp(monitor.evaluation.at + 1, UTC)
            first_run = max(first_run, trigger.get_next_fire_time(None, after_stored_run))
        self._scheduler.add_job(self._refresh, trigger, next_run_time=first_run, **task)

    def _refresh(self, monitor: Monitor) -> None:
        """Refreshes a model. If one on a schedule fails, it is tried again early, after a wait that doubles."""
        # A daemon thread does not hold up the exit, and the database ends a statement whose connection has gone.
        worker = threading.Thread(target=monitor.refresh, name=monitor.resolved.name, daemon=True)
        worker.start()
        while worker.is_alive() and self._scheduler.running:
            worker.join(1)
        task = self._scheduler.get_job(_task_id(monitor)) if self._scheduler.running else None
        if task and monitor.resolved.model.schedule and monitor.failures:
            wait = timedelta(seconds=self.config.interval * 2 ** min(monitor.failures - 1, 12))
            task.modify(next_run_time=min(datetime.now(UTC) + wait, task.next_run_time))

    def _heartbeat(self) -> None:
        """Shows that the scheduler is running, and withdraws the numbers that have gone stale."""
        self._last_heartbeat = time.monotonic()
        for monitor in list(self.monitors.values()):
            monitor.expire()

    def _is_alive(self) -> bool:
        return time.monotonic() - self._last_heartbeat < _MAX_SILENCE_SECONDS

    def _publish_process_metrics(self) -> None:
        self.publisher.post_footer(generate_latest(self._process_metrics))


def _task_id(monitor: Monitor) -> str:
    """Returns APScheduler's id for a monitor's refreshes. It is not the model's name, which a successor shares."""
    return str(id(monitor))

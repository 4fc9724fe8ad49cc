"""Everything that fairness-exporter does, as Python functions. Each command parses its arguments, calls one and prints.

Times are ISO 8601 text, and lengths are text such as `7d`. A mistake in them, in the config or in the data raises an
`ExporterError` whose message names the cause. Each function imports what it needs when it is called, so that importing
this module is quick.
"""

# The annotations name types that are slow to import, so they must stay text when a signature is inspected.
from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from exporter.core.durations import parse_duration, parse_instant
from exporter.core.errors import ConfigError, ExporterError, suggest

if TYPE_CHECKING:
    from threading import Event

    from exporter.analysis.audit import AuditReport
    from exporter.check.notes import Note
    from exporter.config.resolve import ResolvedModel
    from exporter.config.schema import Config
    from exporter.source.connection import Database
    from exporter.state.database import StateDatabase
    from exporter.state.jobs import Job


DEFAULT_CONFIG = Path("fairness.yaml")

# It is told when a piece of work begins, and returns the function to call with the share of that work that is done.
BeginWork = Callable[[str], Callable[[float], None]]


def _silently(_work: str) -> Callable[[float], None]:
    return lambda _share: None


def audit(
    config: str | Path = DEFAULT_CONFIG,
    *,
    model: str | None = None,
    segment: str | None = None,
    window: str | None = None,
    since: str | None = None,
    until: str | None = None,
    progress: BeginWork = _silently,
) -> AuditReport:
    """Returns the audit of every model, or of one, read straight from the source.

    The period is a `window` that ends now, or runs from `since` up to `until`. By default it is each model's longest
    window. A model that cannot be audited is named in the report's `errors`, and the others go on.
    """
    from exporter.analysis.audit import Period, audit_models

    if window is not None and (since or until):
        raise ConfigError("give --window, or --since and --until, not both")
    period = Period(
        _parsed("--window", window, parse_duration),
        _parsed("--since", since, parse_instant),
        _parsed("--until", until, parse_instant),
    )
    if period.window == 0:
        raise ConfigError("--window: must be 1s at the least")
    _, models, databases = _open_models(config, model)
    return audit_models(models, databases, period, time.time(), segment, progress)


def audit_records(report: AuditReport) -> dict[str, list[dict[str, Any]]]:
    """Returns an audit as the lists of flat records that `audit --format json` prints, each fit for a DataFrame."""
    from exporter.report.audit_records import json_records

    return json_records(report.audits)


class ConfigCheck(NamedTuple):
    """This is the result of `check`. A model's notes are found as they are iterated, so they can be shown at once."""

    notes_by_model: dict[str, Iterator[Note]]
    unconfirmed_lines: list[int]  # of the config, where a guess of `init` is still marked CONFIRM


def check(
    config: str | Path = DEFAULT_CONFIG, *, model: str | None = None, progress: BeginWork = _silently
) -> ConfigCheck:
    """Returns how the config reads the live data, and what is wrong with either. It writes nothing."""
    from exporter.check.notes import error
    from exporter.check.review import check_model
    from exporter.config.load import load_config
    from exporter.config.resolve import resolve_model
    from exporter.daemon.http.server import tls_context
    from exporter.init.yaml_entries import unconfirmed_lines
    from exporter.source.connection import open_source

    settings = load_config(Path(config))
    _open_state(settings).close()  # This reads the URL, and connects to nothing.
    tls_context(settings.tls_server_config)
    settings.read_retrain_token()
    databases: dict[str, Database] = {}

    def notes_on(name: str) -> Iterator[Note]:
        source = settings.source_of(name)
        try:
            resolved = resolve_model(name, settings.models[name])
            if source not in databases:
                databases[source] = open_source(settings, source)
            yield from check_model(resolved, databases[source], int(time.time()), progress(f"{name}: checking"))
        except ExporterError as fault:
            yield error(str(fault))

    notes = {name: notes_on(name) for name in _chosen(settings.models, model)}
    return ConfigCheck(notes, unconfirmed_lines(Path(config).read_bytes()))


def init(
    url: str, table: str, *, outcomes_table: str | None = None, password_file: Path | None = None
) -> tuple[str, list[str]]:
    """Returns a starter config for a table of predictions, and the steps that are left for the user to take."""
    from exporter.init.draft import draft_config

    for option, name in (("--table", table), ("--outcomes-table", outcomes_table)):
        if name is not None and not name.strip():
            raise ConfigError(f"{option}: give the name of a table")
    return draft_config(url, table, outcomes_table, password_file, Path.cwd(), int(time.time()))


def run(config: str | Path = DEFAULT_CONFIG) -> None:
    """Runs the daemon until it gets SIGTERM or SIGINT. It must be called from the main thread."""
    from exporter.daemon.service import Daemon

    Daemon(Path(config)).run()


def run_once(config: str | Path = DEFAULT_CONFIG, *, progress: BeginWork = _silently) -> tuple[bytes, bool]:
    """Returns what `/metrics` would serve after one full count, and whether that went without an error.

    It neither reads nor writes the state database.
    """
    from exporter.daemon.monitor import Monitor, share_scans
    from exporter.daemon.publisher import Publisher

    settings, models, databases = _open_models(config, None)
    publisher, worked = Publisher(), True
    monitors = {
        name: Monitor(model, databases[name], publisher, settings.interval_of(name)) for name, model in models.items()
    }
    share_scans(monitors.values())
    for name, monitor in monitors.items():
        progress(f"{name}: refreshing")
        worked &= monitor.refresh(whole=True) and not monitor.health.problems
    return publisher.exposition(), worked


def retrain(
    model: str, config: str | Path = DEFAULT_CONFIG, *, stop: Event | None = None, progress: BeginWork = _silently
) -> Job:
    """Runs a retraining job now, whatever the cooldown, and returns it once it has ended. `stop` interrupts it."""
    from exporter.config.load import load_config
    from exporter.config.resolve import resolve_models
    from exporter.retrain.request import JobRequest
    from exporter.retrain.runner import JobRunner
    from exporter.state.alarms import load_alarms
    from exporter.state.jobs import Trigger, create_job, interrupt_abandoned_jobs, recent_jobs

    settings = load_config(Path(config))
    resolved = _chosen(resolve_models(settings), model)[model]
    if resolved.model.retrain is None:
        raise ConfigError(f"models.{model}.retrain: required; give it features, a command or a webhook")
    state, now = _open_state(settings), time.time()
    interrupt_abandoned_jobs(state, now)
    breaches = tuple(episode for episode in load_alarms(state, model).open if resolved.is_target(episode.rule))
    earlier = tuple(recent_jobs(state, model))
    job = create_job(state, model, Trigger.COMMAND, now, lambda _: "")
    if isinstance(job, str):
        raise ExporterError(f"{model}: {job}; wait for it to end")
    progress(f"{model}: job {job.id} is running")
    return JobRunner(state, stopping=stop).run(JobRequest(job, settings, resolved.in_force_at(now), breaches, earlier))


def jobs(config: str | Path = DEFAULT_CONFIG, *, model: str | None = None, limit: int = 50) -> list[Job]:
    """Returns the retraining jobs of every model, or of one, the newest first."""
    from exporter.config.load import load_config
    from exporter.state.jobs import interrupt_abandoned_jobs, recent_jobs

    settings = load_config(Path(config))
    _chosen(settings.models, model)
    state = _open_state(settings)
    interrupt_abandoned_jobs(state, time.time())
    return recent_jobs(state, model, limit)


def backfill(
    output: BinaryIO,
    config: str | Path = DEFAULT_CONFIG,
    *,
    since: str,
    until: str | None = None,
    step: str | None = None,
    model: str | None = None,
    job: str = "fairness-exporter",
    instance: str | None = None,
    progress: BeginWork = _silently,
) -> None:
    """Writes what the daemon would have served in the past, as OpenMetrics with a scrape's `job` and `instance`."""
    from exporter.analysis.backfill import backfill_range, evaluations
    from exporter.prometheus.exposition import write_openmetrics

    start, stop = _parsed("--since", since, parse_instant), _parsed("--until", until, parse_instant)
    assert start is not None
    period = backfill_range(start, stop, _parsed("--step", step, parse_duration), int(time.time()))
    settings, models, databases = _open_models(config, model)
    history = chain.from_iterable(
        evaluations(resolved, databases[name], period, progress(f"{name}: replaying"))
        for name, resolved in models.items()
    )
    write_openmetrics(history, {"job": job, "instance": instance or str(settings.listen)}, output)


def dashboards(
    folder: str | Path,
    *,
    prometheus_url: str | None = None,
    datasource: str | None = None,
    runbook_url: str | None = None,
) -> list[Path]:
    """Writes the Grafana dashboards and the alert rules into a folder, and returns the paths of the files."""
    # The package is mapped from grafana/ at install time, which mypy cannot follow.
    from exporter.grafana.files import files, write  # type: ignore[import-not-found]

    if prometheus_url and datasource:
        raise ExporterError("--datasource names a data source that has its own URL; leave out --prometheus-url")
    for option, url in (("--prometheus-url", prometheus_url), ("--runbook-url", runbook_url)):
        if url is not None and not url.startswith(("http://", "https://")):
            raise ExporterError(f"{option}: write a URL that starts with http:// or https://")
    texts = files(prometheus_url, datasource, runbook_url)
    try:
        write(texts, Path(folder))
    except OSError as error:
        raise ExporterError(f"cannot write {error.filename}: {error.strerror}; choose another DIR") from None
    return [Path(folder, name) for name in texts]


def demo(listen: str = "127.0.0.1:19780", *, folder: Path | None = None, state: str | None = None) -> None:
    """Simulates a lender and monitors it until it is stopped. Without a folder, its files are temporary."""
    from exporter.config.schema import parse_address
    from exporter.demo.run import run_demo

    address = _parsed("--listen", listen, parse_address)
    with ExitStack() as stack:
        folder = folder or Path(stack.enter_context(TemporaryDirectory(prefix="fairness-demo-")))
        run_demo(folder.absolute(), str(address), state)


def _parsed[T](option: str, text: str | None, parse: Callable[[str], T]) -> T | None:
    try:
        return None if text is None else parse(text)
    except ValueError as error:
        raise ConfigError(f"{option}: {error}") from None


def _chosen[T](models: Mapping[str, T], name: str | None) -> dict[str, T]:
    """Returns the model of that name, or all of them without one."""
    if name is not None and name not in models:
        raise ConfigError(f'no model "{name}" in the config; {suggest(name, models)}')
    return {key: model for key, model in models.items() if name in (None, key)}


def _open_models(config: str | Path, model: str | None) -> tuple[Config, dict[str, ResolvedModel], dict[str, Database]]:
    """Returns the config, the chosen models, and each model's source."""
    from exporter.config.load import load_config
    from exporter.config.resolve import resolve_models
    from exporter.source.connection import open_sources

    settings = load_config(Path(config))
    return settings, _chosen(resolve_models(settings), model), open_sources(settings)


def _open_state(settings: Config) -> StateDatabase:
    from exporter.state.database import StateDatabase

    return StateDatabase(settings.state.get_secret_value(), settings.folder)

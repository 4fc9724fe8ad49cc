"""The commands. Each parses its arguments, calls `exporter.api` and prints what that returns."""

import atexit
import gc
import importlib
import os
import signal
import sys
import threading
from pathlib import Path
from typing import Annotated

import typer

from exporter import __version__, api
from exporter.cli.output import (
    AuditFormat,
    JobFormat,
    ProgressLogger,
    print_audit,
    print_check,
    print_error,
    print_job,
    print_jobs,
    start_logging,
)
from exporter.core.errors import ExporterError
from exporter.core.values import printable

FINE, FINDING, ERROR, NOT_JUDGED = 0, 1, 2, 3
_JOB_EXIT_STATUSES = {"accepted": FINE, "promoted": FINE, "handed_off": FINE, "rejected": FINDING}

ConfigFile = Annotated[Path, typer.Option("--config", "-c", metavar="FILE", help="The config file.")]
OneModel = Annotated[str | None, typer.Option("--model", metavar="NAME", help="Only this model.")]
JobOutput = Annotated[JobFormat, typer.Option("--format", case_sensitive=False)]

app = typer.Typer(
    help="Monitors the fairness of production models from their SQL logs, and exports it to Prometheus.",
    epilog="Exit status: 0 fine; 1 a significant finding, an open breach or a candidate not accepted; 2 an error; "
    "3 a rule that could judge nothing.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


@app.command()
def demo(
    listen: Annotated[str, typer.Option(metavar="ADDR", help="HOST:PORT to serve on.")] = "127.0.0.1:19780",
    folder: Annotated[
        Path | None, typer.Option("--dir", metavar="DIR", help="Keep its files here. Default: a temporary folder.")
    ] = None,
    state: Annotated[str | None, typer.Option(metavar="URL", help="The state database. Default: SQLite.")] = None,
) -> None:
    """Simulate a lender in SQLite and monitor it live, with no set-up."""
    api.demo(listen, folder=folder, state=state)


@app.command()
def init(
    url: Annotated[
        str, typer.Argument(metavar="URL", help="Such as postgresql://user@host/db, or duckdb:// for files.")
    ],
    table: Annotated[str, typer.Option(metavar="NAME", help="The table, view or file of predictions.")],
    outcomes_table: Annotated[
        str | None, typer.Option(metavar="NAME", help="The table of outcomes, if they have their own.")
    ] = None,
    password_file: Annotated[Path | None, typer.Option(metavar="FILE", help="Holds the database's password.")] = None,
) -> None:
    """Inspect a table and print a starter config."""
    with ProgressLogger("inspecting the table"):
        text, steps = api.init(url, table, outcomes_table=outcomes_table, password_file=password_file)
    sys.stdout.buffer.write(text.encode())
    sys.stdout.flush()
    for step in steps:
        print(printable(step), file=sys.stderr)


@app.command()
def check(config: ConfigFile = api.DEFAULT_CONFIG, model: OneModel = None) -> None:
    """Check the config against the live data, and say how it is read."""
    with ProgressLogger() as progress:
        errors = print_check(api.check(config, model=model, progress=progress.begin), config)
    raise typer.Exit(ERROR if errors else FINE)


@app.command()
def run(
    config: ConfigFile = api.DEFAULT_CONFIG,
    once: Annotated[bool, typer.Option("--once", help="Refresh, print the exposition and exit.")] = False,
) -> None:
    """Run the daemon."""
    if not once:
        api.run(config)
        return
    with ProgressLogger() as progress:
        exposition, worked = api.run_once(config, progress=progress.begin)
    sys.stdout.buffer.write(exposition)
    raise typer.Exit(FINE if worked else ERROR)


@app.command()
def audit(
    config: ConfigFile = api.DEFAULT_CONFIG,
    model: OneModel = None,
    segment: Annotated[str | None, typer.Option(metavar="NAME", help="Only this value of split_by.")] = None,
    window: Annotated[str | None, typer.Option(metavar="LENGTH", help="Such as 7d. Default: the longest.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="ISO 8601, included. UTC by default.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="ISO 8601, not included.")] = None,
    output: Annotated[AuditFormat, typer.Option("--format", case_sensitive=False)] = AuditFormat.TABLE,
) -> None:
    """Report on a period, straight from the source."""
    with ProgressLogger() as progress:
        report = api.audit(
            config, model=model, segment=segment, window=window, since=since, until=until, progress=progress.begin
        )
    print_audit(report, output)
    if report.errors:
        raise typer.Exit(ERROR)
    raise typer.Exit(FINDING if report.failed else NOT_JUDGED if report.has_unjudged_rule else FINE)


@app.command()
def retrain(
    model: Annotated[str, typer.Argument(metavar="MODEL")],
    config: ConfigFile = api.DEFAULT_CONFIG,
    output: JobOutput = JobFormat.TABLE,
) -> None:
    """Run a retraining job now, whatever the cooldown, and wait for it."""
    stop = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stop.set())
    with ProgressLogger() as progress:
        job = api.retrain(model, config, stop=stop, progress=progress.begin)
    print_job(job, output)
    raise typer.Exit(_JOB_EXIT_STATUSES.get(job.status, ERROR))


@app.command()
def jobs(
    config: ConfigFile = api.DEFAULT_CONFIG,
    model: OneModel = None,
    limit: Annotated[int, typer.Option(min=1, max=100_000, metavar="N", help="How many of the newest.")] = 50,
    output: JobOutput = JobFormat.TABLE,
) -> None:
    """List retraining jobs, the newest first."""
    print_jobs(api.jobs(config, model=model, limit=limit), output)


@app.command()
def backfill(
    since: Annotated[str, typer.Option(metavar="TIME", help="ISO 8601. UTC by default.")],
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Default: 3 hours ago.")] = None,
    step: Annotated[str | None, typer.Option(metavar="LENGTH", help="Between samples. Default: the bucket.")] = None,
    config: ConfigFile = api.DEFAULT_CONFIG,
    model: OneModel = None,
    job: Annotated[str, typer.Option(metavar="NAME", help="The label of your scrape job.")] = "fairness-exporter",
    instance: Annotated[
        str | None, typer.Option(metavar="HOST:PORT", help="The label of its target. Default: listen.")
    ] = None,
) -> None:
    """Print history as OpenMetrics, for promtool tsdb create-blocks-from."""
    with ProgressLogger() as progress:
        api.backfill(
            sys.stdout.buffer,
            config,
            since=since,
            until=until,
            step=step,
            model=model,
            job=job,
            instance=instance,
            progress=progress.begin,
        )


@app.command()
def dashboards(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Created if it does not exist.")],
    prometheus_url: Annotated[
        str | None,
        typer.Option(metavar="URL", help="Where Grafana finds Prometheus. Default: http://prometheus:9090."),
    ] = None,
    datasource: Annotated[
        str | None, typer.Option(metavar="UID", help="Use this existing Grafana data source instead.")
    ] = None,
    runbook_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Where you publish docs/alerts.md, for alerts to link to.")
    ] = None,
) -> None:
    """Write the Grafana dashboards and the alert rules."""
    for path in api.dashboards(folder, prometheus_url=prometheus_url, datasource=datasource, runbook_url=runbook_url):
        print(path)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fairness-exporter {__version__}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    start_logging()
    _load_numpy()


def _load_numpy() -> None:
    """Imports NumPy without its pool of BLAS threads, which small arrays never repay.

    The setting is removed again, so that the user's own commands do not inherit it.
    """
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        importlib.import_module("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]


def run_command_line() -> None:
    """Runs the command that the arguments name. Every error ends with status 2, since 1 would read as a finding."""
    atexit.register(gc.freeze)  # Collecting the libraries' objects at exit would take a tenth of a short command.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # The locale may lack a character.
    try:
        app(prog_name="fairness-exporter")
    except SystemExit as ending:
        if isinstance(ending.__context__, BrokenPipeError):  # Typer and Rich give a closed pipe status 1.
            sys.exit(ERROR)
        raise
    except ExporterError as error:
        print_error(str(error))
        sys.exit(ERROR)
    except Exception:  # noqa: BLE001 - Python's own exit status would be 1
        sys.excepthook(*sys.exc_info())
        sys.exit(ERROR)

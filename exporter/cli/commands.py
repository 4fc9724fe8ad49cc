"""The list of commands, and their exit statuses. Each imports what it needs when it runs, so that --help is quick."""

import atexit
import gc
import importlib
import os
import sys
from typing import Annotated

import typer

from exporter import __version__
from exporter.cli import audit, backfill, check, dashboards, demo, init, retrain, run
from exporter.cli.console import ERROR, start_logging
from exporter.errors import ExporterError
from exporter.values import printable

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
app.command()(demo.demo)
app.command()(init.init)
app.command()(check.check)
app.command()(run.run)
app.command()(audit.audit)
app.command()(retrain.retrain)
app.command()(retrain.jobs)
app.command()(backfill.backfill)
app.command()(dashboards.dashboards)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fairness-exporter {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    start_logging()
    _load_numpy()


def _load_numpy() -> None:
    """Without a pool of BLAS threads, which small arrays never repay. The user's commands inherit no such limit."""
    if "OPENBLAS_NUM_THREADS" not in os.environ:
        os.environ["OPENBLAS_NUM_THREADS"] = "1"
        importlib.import_module("numpy")
        del os.environ["OPENBLAS_NUM_THREADS"]


def run_command_line() -> None:
    atexit.register(gc.freeze)  # collecting the libraries' objects at exit would be a tenth of a short command
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]  # for a name that the locale lacks
    try:
        app(prog_name="fairness-exporter")
    except SystemExit as ending:
        if isinstance(ending.__context__, BrokenPipeError):  # Typer and Rich give it 1, which would read as a finding
            sys.exit(ERROR)
        raise
    except ExporterError as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        sys.exit(ERROR)
    except Exception:  # noqa: BLE001 - Python's own exit status, 1, would read as a finding
        sys.excepthook(*sys.exc_info())
        sys.exit(ERROR)

"""`audit`."""

import json
import sys
import time
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from exporter.cli.console import DEFAULT_CONFIG, ERROR, FINDING, NOT_JUDGED, ConfigFile, OneModel, chosen, parsed
from exporter.cli.progress import Ticker
from exporter.durations import parse_duration, parse_instant
from exporter.errors import ConfigError, ExporterError
from exporter.values import printable

if TYPE_CHECKING:
    from exporter.audit.period import Audit


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    HTML = "html"


def audit(
    config: ConfigFile = DEFAULT_CONFIG,
    model: OneModel = None,
    segment: Annotated[str | None, typer.Option(metavar="NAME", help="Only this value of split_by.")] = None,
    window: Annotated[str | None, typer.Option(metavar="LENGTH", help="Such as 7d. Default: the longest.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="ISO 8601, included. UTC by default.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="ISO 8601, not included.")] = None,
    output: Annotated[Format, typer.Option("--format", case_sensitive=False)] = Format.TABLE,
) -> None:
    """Report on a period, straight from the source."""
    from exporter.audit import period as auditing
    from exporter.config.load import load_config
    from exporter.source.database import open_sources
    from exporter.wiring import wire_all

    if window is not None and (since or until):
        raise ConfigError("give --window, or --since and --until, not both")
    period = auditing.Period(
        parsed("--window", window, parse_duration),
        parsed("--since", since, parse_instant),
        parsed("--until", until, parse_instant),
    )
    if period.window == 0:
        raise ConfigError("--window: must be 1s at the least")
    settings = load_config(config)
    models, databases = chosen(wire_all(settings), model), open_sources(settings)
    if segment is not None and not (models := {n: wired for n, wired in models.items() if wired.model.split_by}):
        raise ConfigError("--segment: applies only to a model with split_by")
    errors: list[str] = []
    absent: list[str] = []
    audits, now = [], time.time()
    with Ticker() as ticker:
        for name, wired in models.items():
            try:
                progress = ticker.begin(f"{name}: counting")
                audits.append(auditing.audit(wired, databases[name], period, now, segment, progress))
                errors += audits[-1].problems
            except auditing.NoSuchSegmentError as error:
                absent.append(str(error))  # a customer need not use every model
            except ExporterError as error:
                errors.append(str(error))
    errors = list(dict.fromkeys(errors or (absent if not audits else ())))
    if audits:
        _print(audits, output, errors, now)
    for message in errors:
        print(f"error: {printable(message)}", file=sys.stderr)
    unjudged = [(done.snapshot.spec.model, entry) for done in audits for entry in done.unjudged]
    for name, entry in unjudged if output is not Format.TABLE else ():
        message = f"{name}: {entry.rule.metric} by {entry.attribute or 'feature'}. {entry.advice}"
        print(f"not judged: {printable(message)}", file=sys.stderr)
    failed = any(done.failed for done in audits)
    raise typer.Exit(ERROR if errors else FINDING if failed else NOT_JUDGED if unjudged else 0)


def _print(audits: "list[Audit]", output: Format, errors: list[str], now: float) -> None:
    if output is Format.JSON:
        from exporter.audit.records import report

        print(json.dumps(report(audits), indent=2, allow_nan=False))
    elif output is Format.CSV:
        from exporter.audit.sheet import write_csv

        write_csv(audits, sys.stdout)
    elif output is Format.HTML:
        from exporter.audit.page import html_report

        sys.stdout.buffer.write(html_report(audits, errors, now))
    else:
        from rich.console import Console

        from exporter.audit.terminal import print_tables

        print_tables(audits, Console(highlight=False))

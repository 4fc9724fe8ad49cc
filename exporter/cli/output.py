"""What the commands print: results on standard output, and logs, progress and errors on standard error."""

import json
import logging
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from exporter.core.durations import format_instant
from exporter.core.values import printable

if TYPE_CHECKING:
    from exporter.analysis.audit import AuditReport
    from exporter.api import ConfigCheck
    from exporter.state.jobs import Job

log = logging.getLogger(__name__)

_PROGRESS_SECONDS = 5


class AuditFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    HTML = "html"


class JobFormat(StrEnum):
    TABLE = "table"
    JSON = "json"


class _LogFormatter(logging.Formatter):
    """Writes times in UTC, and spells out control characters so that no value can forge a line."""

    converter = staticmethod(time.gmtime)

    def formatMessage(self, record: logging.LogRecord) -> str:  # noqa: N802
        return printable(super().formatMessage(record))


def start_logging() -> None:
    """Sends our own log to standard error, and only the errors of libraries."""
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_LogFormatter("%(asctime)s %(levelname)s %(message)s", "%Y-%m-%dT%H:%M:%SZ"))
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("exporter").setLevel(logging.INFO)
    logging.getLogger("sqlalchemy").setLevel(logging.CRITICAL)  # It logs drivers' errors with their secrets.


class ProgressLogger:
    """Logs what is under way every few seconds, from a thread of its own, since one statement may take all the time."""

    def __init__(self, work: str = "starting") -> None:
        self._work, self._share = work, 0.0
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._log_until_done, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def begin(self, work: str) -> Callable[[float], None]:
        """Returns the function to call with the share of this work that is done."""
        self._work, self._share = work, 0.0
        return lambda share: setattr(self, "_share", share)

    def _log_until_done(self) -> None:
        began = time.monotonic()
        while not self._done.wait(_PROGRESS_SECONDS):
            share = f", {self._share:.0%} done" if 0 < self._share < 1 else ""
            log.info("%s%s (%.0f s so far)", self._work, share, time.monotonic() - began)


def print_error(message: str) -> None:
    print(f"error: {printable(message)}", file=sys.stderr)


def print_audit(report: AuditReport, output: AuditFormat) -> None:
    """Prints the report, and then on standard error what a file that goes elsewhere would hide from the user."""
    from exporter.alarms.notices import notices

    if report.audits:
        _print_audits(report, output)
    for message in report.errors:
        print_error(message)
    for audit in report.audits if output is not AuditFormat.TABLE else ():
        for notice in notices(audit.evaluation):
            print(f"notice: {printable(notice)}", file=sys.stderr)
        for entry in audit.unjudged:
            rule = f"{entry.rule.metric} by {entry.attribute or 'feature'}"
            print(printable(f"not judged: {audit.evaluation.spec.model}: {rule}. {entry.advice}"), file=sys.stderr)


def _print_audits(report: AuditReport, output: AuditFormat) -> None:
    """Each format imports only its own libraries."""
    if output is AuditFormat.JSON:
        from exporter.report.audit_records import json_records

        print(json.dumps(json_records(report.audits), indent=2, allow_nan=False))
    elif output is AuditFormat.CSV:
        from exporter.report.audit_records import write_csv

        write_csv(report.audits, sys.stdout)
    elif output is AuditFormat.HTML:
        from exporter.report.audit_html import html_report

        sys.stdout.buffer.write(html_report(report.audits, report.errors, report.made_at))
    else:
        from rich.console import Console

        from exporter.report.audit_terminal import print_tables

        print_tables(report.audits, Console(highlight=False))


def print_check(check: ConfigCheck, config: Path) -> int:
    """Prints each note as it is found, and returns the number of errors."""
    from exporter.check.notes import NoteLevel, count_with_noun, join_with_and

    found = Counter[NoteLevel]()
    for name, notes in check.notes_by_model.items():
        print(f"{name}:", flush=True)
        for note in notes:
            found[note.level] += 1
            if note.level is NoteLevel.ERROR:
                print_error(note.text)
                continue
            print(f"  {'warning: ' if note.level is NoteLevel.WARNING else ''}{printable(note.text)}", flush=True)
            if note.statement:
                print(f"    {printable(note.statement)}", flush=True)
    if lines := check.unconfirmed_lines:
        found[NoteLevel.WARNING] += 1
        place = f"{'lines' if len(lines) > 1 else 'line'} {join_with_and(map(str, lines))}"
        print(f"warning: {config} still has guesses marked CONFIRM, on {place}")
    print(
        f"{count_with_noun(found[NoteLevel.ERROR], 'error')}, {count_with_noun(found[NoteLevel.WARNING], 'warning')}."
    )
    return found[NoteLevel.ERROR]


def print_job(job: Job, output: JobFormat) -> None:
    print(json.dumps(_job_record(job), indent=2) if output is JobFormat.JSON else _job_text(job))


def print_jobs(jobs: Sequence[Job], output: JobFormat) -> None:
    if output is JobFormat.JSON:
        print(json.dumps(list(map(_job_record, jobs)), indent=2))
    else:
        print("\n\n".join(map(_job_text, jobs)) or "No job has run.")


def _job_record(job: Job) -> dict[str, Any]:
    times = {"created": job.created, "started": job.started, "finished": job.finished}
    return {
        "id": job.id,
        "model": job.model,
        "status": job.status,
        "reason": job.reason,
        "artifact": job.artifact,
        "trigger": job.trigger,
        **{name: moment and format_instant(moment) for name, moment in times.items()},
        "live": job.details.get("live"),
        "candidate": job.details.get("candidate"),
    }


def _job_text(job: Job) -> str:
    lines = [f"{job.id}  {job.model}  {job.status}  {format_instant(job.changed_at)}  (started by: {job.trigger})"]
    lines += [f"  {text}" for text in (job.reason, job.artifact) if text]
    if live := job.details.get("live"):
        lines.append(f"  {'':32}{'live':>10}{'candidate':>10}")
        for name in live:
            values = (job.details[side][name] for side in ("live", "candidate"))
            lines.append(f"  {name:32}" + "".join(f"{'-':>10}" if v is None else f"{v:10.3f}" for v in values))
    return "\n".join(map(printable, lines))
